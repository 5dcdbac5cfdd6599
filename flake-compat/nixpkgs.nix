# Makes nixpkgs' own CUDA packages follow the lock: its releases of CUDA and cuDNN, and its capabilities.
{ resolution, flags }:
let
  inherit (builtins) concatStringsSep filter;
  first = count: version: builtins.genList (builtins.elemAt (builtins.splitVersion version ++ [ "0" "0" ])) count;
  versioned = name: version: concatStringsSep "_" ([ name ] ++ first 2 version);
  set = versioned "cudaPackages" resolution.cuda;

  # The fourth number counts NVIDIA's builds, and differs between the platforms and sources of one release.
  wanted = resolution.libraries.cudnn.version;
  cudnnOf =
    packages:
    let
      # An attribute that nixpkgs has dropped stays as one that throws.
      has = name: packages ? ${name} && (builtins.tryEval packages.${name}.version).success;
      offered = map (name: packages.${name}) (filter has [ "cudnn" (versioned "cudnn" wanted) ]);
      fitting = filter (one: first 3 one.version == first 3 wanted) offered;
      others = if offered == [ ] then "no cuDNN" else "cuDNN ${concatStringsSep " and " (map (one: one.version) offered)}";
    in
    if fitting != [ ] then
      builtins.head fitting
    else
      throw "cudabuild.lock has cuDNN ${wanted}, and this nixpkgs' ${set} has ${others}; use a nixpkgs with that release, or lock the one that it has";
in
{
  config = {
    cudaSupport = true;
    inherit (flags) cudaCapabilities;
    # nixpkgs can ask for PTX in no other way.
    cudaForwardCompat = flags.arches != flags.realArches;
  };
  overlay =
    final: _:
    let
      packages = final.${set} or (throw "this nixpkgs has no ${set}, which cudabuild.lock asks for; use one that has");
    in
    {
      # `cudnn_8_9` may be defined in terms of `cudnn`, so the choice is made in the set as it was.
      cudaPackages = if resolution.libraries ? cudnn then packages.overrideScope (_: _: { cudnn = cudnnOf packages; }) else packages;
    };
}
