# The fields of `cudabuild flags --json`, which are those of nixpkgs' formatCapabilities.
{
  gpus,
  cudaVersion,
  platform,
  capabilities,
  # Those of the capabilities that get PTX beside their cubin, and instead of it.
  withPtx,
  onlyPtx,
  forwardCompat,
}:
let
  inherit (builtins) elem filter;
  unique = builtins.foldl' (kept: one: if elem one kept then kept else kept ++ [ one ]) [ ];
  byKey = keys: value: builtins.listToAttrs (map (name: { inherit name; value = value name; }) keys);
  release = builtins.head (builtins.match "([0-9]+\\.[0-9]+).*" cudaVersion);
  isFrom = first: builtins.compareVersions release first >= 0;
  isUntil = last: builtins.compareVersions release last <= 0;

  gpu = capability: gpus.${builtins.replaceStrings [ "a" "f" ] [ "" "" ] capability} or { };
  isJetson = capability: (gpu capability).jetson or false;
  numbers = builtins.sort (a: b: builtins.compareVersions a b < 0) (builtins.attrNames gpus);
  current = filter (one: isFrom gpus.${one}.first && isUntil (gpus.${one}.last or release)) numbers;
  suffixed = one: key: suffix: if gpus.${one} ? ${key} && isFrom gpus.${one}.${key} then [ (one + suffix) ] else [ ];
  supported = builtins.concatMap (one: [ one ] ++ suffixed one "arch" "a" ++ suffixed one "family" "f") current;
  isDefault = one: gpus.${one}.default or true && !isJetson one && isUntil (gpus.${one}.default-until or release);
  defaults = filter isDefault current;

  chosen = if capabilities == [ ] then defaults else capabilities;
  last = builtins.elemAt chosen (builtins.length chosen - 1);
  cubins = filter (one: !elem one onlyPtx) chosen;
  ptx = unique (filter (one: elem one (withPtx ++ onlyPtx)) chosen ++ (if forwardCompat then [ last ] else [ ]));
  arch = kind: one: "${kind}_${builtins.replaceStrings [ "." ] [ "" ] one}";
  flag = kind: one: "-gencode=arch=${arch "compute" one},code=${arch kind one}";
  gencode = map (flag "sm") cubins ++ map (flag "compute") ptx;
  nameOf = one: if elem one supported then (gpu one).name else arch "sm" one;

  jetsons = filter isJetson chosen;
  isTegra = jetsons != [ ] && !isFrom "13.0";
  redist = {
    x86_64-linux = "linux-x86_64";
    aarch64-linux = if isTegra then "linux-aarch64" else "linux-sbsa";
    ppc64le-linux = "linux-ppc64le";
    x86_64-windows = "windows-x86_64";
  };
in
if jetsons != [ ] && (platform != "aarch64-linux" || isTegra && jetsons != chosen) then
  throw "Jetson capabilities (${toString jetsons}) need aarch64-linux, and before CUDA 13 no others; this is ${toString chosen} on ${platform}"
else
  {
    inherit cudaVersion gencode;
    cudaCapabilities = chosen;
    enableForwardCompat = forwardCompat;
    archNames = unique (map nameOf chosen);
    realArches = map (arch "sm") cubins;
    virtualArches = map (arch "compute") chosen;
    arches = map (arch "sm") cubins ++ map (arch "compute") ptx;
    gencodeString = toString gencode;
    isJetsonBuild = jetsons != [ ];
    jetsonTargets = jetsons;
    redistArch = redist.${platform} or "unsupported";
    supportedCapabilities = supported;
    defaultCapabilities = defaults;
    jetsonComputeCapabilities = filter isJetson supported;
    cudaComputeCapabilityToName = byKey supported nameOf;
    cudaArchNameToVersions = byKey (map nameOf supported) (name: filter (one: nameOf one == name) supported);
  }
