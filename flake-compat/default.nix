# Reads a cudabuild.lock. It needs no nixpkgs and no network to evaluate. See docs/nix.md.
let
  readJSON = path: builtins.fromJSON (builtins.readFile path);
  # `cudabuild flake export` writes this file beside a copy of the folder.
  isExported = builtins.pathExists ./project.json;
  project = if isExported then readJSON ./project.json else { };
in
{
  lockFile ? ../../cudabuild.lock,
  variant ? "default",
  # Where the tools run, and where the results do.
  system ? builtins.currentSystem,
  platform ? null,
  # These two replace the project's. An empty list means the toolkit's default set.
  cudaCapabilities ? null,
  cudaForwardCompat ? null,
  # Addresses by source, as in { conda-forge = "https://mirror.example.org/conda-forge"; }.
  mirrors ? { },
  # Whole addresses of wheels and crates, by their keys in the lock's `packages`.
  addresses ? { },
  # The cudabuild program that builds the targets, in place of the exported copy.
  cudabuild ? null,
  # Directories by input, as --override-input takes them.
  overrideInputs ? { },
}:
let
  lock = readJSON lockFile;
  settings = project.variants.${variant} or { };
  target = if platform != null then platform else settings.platform or system;
  named = builtins.filter (one: one.name == settings.resolution or variant) lock.resolutions;
  fitting = builtins.filter (one: one.build == system && one.platform == target) named;
  resolution =
    if lock.version > 2 then
      throw "cudabuild.lock has format ${toString lock.version}; run `cudabuild flake export` again"
    else if fitting == [ ] then
      throw "cudabuild.lock has no variant `${variant}` that builds for ${target} on ${system}; add the platform to project.platforms and run `cudabuild lock`"
    else
      builtins.head fitting;

  asked = if cudaCapabilities != null then { capabilities = cudaCapabilities; } else settings;
  lockedDefaults = builtins.filter (one: builtins.isString one && one != "") (builtins.split " " resolution.gpus.default or "");
  flags = import ./flags.nix {
    gpus = project.gpus or (builtins.fromTOML (builtins.readFile ../lock/gpus.toml)).gpu;
    cudaVersion = resolution.cuda;
    platform = target;
    capabilities = if asked.capabilities or [ ] == [ ] then lockedDefaults else asked.capabilities;
    withPtx = asked.withPtx or [ ];
    onlyPtx = asked.onlyPtx or [ ];
    forwardCompat = if cudaForwardCompat != null then cudaForwardCompat else asked.forwardCompat or true;
  };

  archives = import ./packages.nix {
    inherit lock resolution;
    mirrors = project.sources or { } // mirrors;
    addresses = project.addresses or { } // addresses;
  };
  built = import ./targets.nix {
    inherit lock resolution project variant overrideInputs;
    inherit (archives) fetch idsOf storeName;
    program = cudabuild;
    capabilities = if cudaCapabilities == null then null else toString flags.cudaCapabilities;
    forwardCompat = cudaForwardCompat;
  };
in
{
  inherit resolution flags;
  inherit (archives) packages inputs;
}
// import ./nixpkgs.nix { inherit resolution flags; }
// (if project ? variants.${variant} then built else { })
