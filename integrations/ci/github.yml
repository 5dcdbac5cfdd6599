# Copy to .github/workflows/, and keep `realize` or `launcher`. docs/integrations.md lists the variables and secrets.
name: build
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
env:
  CACHE_URL: ${{ vars.CACHE_URL }}
  PUBLIC_KEY: ${{ vars.PUBLIC_KEY }}
  AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
  AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}

jobs:
  install:
    runs-on: ubuntu-24.04
    steps:
      - id: cache
        uses: actions/cache@v4
        with:
          path: tool
          key: cudabuild-${{ vars.CUDABUILD_REVISION }}
      - if: steps.cache.outputs.cache-hit != 'true'
        env:
          REPOSITORY: ${{ vars.CUDABUILD_REPOSITORY }}
          REVISION: ${{ vars.CUDABUILD_REVISION }}
        run: rustup update stable && cargo install --locked --root tool --git "$REPOSITORY" --rev "$REVISION" cudabuild
      - uses: actions/upload-artifact@v4
        with:
          name: cudabuild
          path: tool/bin/cudabuild

  realize:
    needs: install
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: cudabuild
          path: ${{ runner.temp }}/bin
      - run: chmod +x "$RUNNER_TEMP/bin/cudabuild" && echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
      - env:
          SIGNING_KEY: ${{ github.event_name == 'push' && secrets.SIGNING_KEY || '' }}
        run: |
          set -- --locked --cache "$CACHE_URL" --trust "$PUBLIC_KEY"
          if [ -n "$SIGNING_KEY" ]; then
            (umask 077 && printenv SIGNING_KEY >"$RUNNER_TEMP/signing.key")
            set -- "$@" --push --key "$RUNNER_TEMP/signing.key"
          fi
          cudabuild lock --check
          cudabuild realize "$@"
          cudabuild inspect result --gpu A100 --require-device-code

  launcher:
    needs: install
    runs-on: ubuntu-24.04
    container: nvidia/cuda:12.9.1-devel-ubuntu24.04
    steps:
      - run: apt-get update && apt-get install -y ca-certificates cmake git ninja-build
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: cudabuild
          path: /usr/local/bin
      - run: chmod +x /usr/local/bin/cudabuild
      - env:
          SIGNING_KEY: ${{ github.event_name == 'push' && secrets.SIGNING_KEY || '' }}
        run: |
          export CUDABUILD_CONFIG="$RUNNER_TEMP/cudabuild.toml" CUDABUILD_BASE_DIR="$PWD"
          printf "[[caches]]\nurl = '%s'\ntrust = ['%s']\n" "$CACHE_URL" "$PUBLIC_KEY" >"$CUDABUILD_CONFIG"
          if [ -n "$SIGNING_KEY" ]; then
            (umask 077 && printenv SIGNING_KEY >"$RUNNER_TEMP/signing.key")
            printf "key = 'signing.key'\npush = true\n" >>"$CUDABUILD_CONFIG"
          fi
          cmake -B build -G Ninja -DCMAKE_CUDA_ARCHITECTURES=80 -DCMAKE_CUDA_COMPILER_LAUNCHER=cudabuild \
            -DCMAKE_C_COMPILER_LAUNCHER=cudabuild -DCMAKE_CXX_COMPILER_LAUNCHER=cudabuild
          cmake --build build
          cudabuild stats
