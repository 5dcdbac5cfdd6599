# Copy to .gitlab-ci.yml, and keep `realize` or `launcher`. docs/integrations.md lists the variables.
install:
  image: rust:1-bookworm
  cache:
    key: cudabuild-$CUDABUILD_REVISION
    paths: [.tool]
  script:
    - test -x .tool/bin/cudabuild || cargo install --locked --root .tool --git "$CUDABUILD_REPOSITORY" --rev "$CUDABUILD_REVISION" cudabuild
  artifacts:
    paths: [.tool/bin/cudabuild]
    expire_in: 1 day

realize:
  needs: [install]
  image: buildpack-deps:bookworm-scm
  before_script:
    - install .tool/bin/cudabuild /usr/local/bin
  script:
    - |
      set -- --locked --cache "$CACHE_URL" --trust "$PUBLIC_KEY"
      if [ -n "$SIGNING_KEY" ]; then
        set -- "$@" --push --key "$SIGNING_KEY"
      fi
      cudabuild lock --check
      cudabuild realize "$@"
      cudabuild inspect result --gpu A100 --require-device-code

launcher:
  needs: [install]
  image: nvidia/cuda:12.9.1-devel-ubuntu24.04
  before_script:
    - install .tool/bin/cudabuild /usr/local/bin
    - apt-get update && apt-get install -y ca-certificates cmake ninja-build
  script:
    - |
      CUDABUILD_CONFIG=$(mktemp)
      export CUDABUILD_CONFIG CUDABUILD_BASE_DIR="$PWD"
      printf "[[caches]]\nurl = '%s'\ntrust = ['%s']\n" "$CACHE_URL" "$PUBLIC_KEY" >"$CUDABUILD_CONFIG"
      if [ -n "$SIGNING_KEY" ]; then
        printf "key = '%s'\npush = true\n" "$SIGNING_KEY" >>"$CUDABUILD_CONFIG"
      fi
      cmake -B build -G Ninja -DCMAKE_CUDA_ARCHITECTURES=80 -DCMAKE_CUDA_COMPILER_LAUNCHER=cudabuild \
        -DCMAKE_C_COMPILER_LAUNCHER=cudabuild -DCMAKE_CXX_COMPILER_LAUNCHER=cudabuild
      cmake --build build
      cudabuild stats
