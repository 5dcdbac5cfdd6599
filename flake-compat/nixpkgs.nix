# Makes nixpkgs' own CUDA packages follow the lock: its release of CUDA, and its capabilities.
{ resolution, flags }:
let
  release = builtins.match "([0-9]+)\\.([0-9]+).*" resolution.cuda;
  set = "cudaPackages_${builtins.concatStringsSep "_" release}";
in
{
  config = {
    cudaSupport = true;
    inherit (flags) cudaCapabilities;
    # nixpkgs can ask for PTX in no other way.
    cudaForwardCompat = flags.arches != flags.realArches;
  };
  overlay = final: _: {
    cudaPackages = final.${set} or (throw "this nixpkgs has no ${set}, which cudabuild.lock asks for; use one that has");
  };
}
