# The project's targets and its toolchain, which cudabuild builds from the locked archives.
{
  lock,
  resolution,
  project,
  variant,
  # These come from packages.nix.
  fetch,
  idsOf,
  storeName,
  # And these from the caller.
  program,
  overrideInputs,
  capabilities,
  forwardCompat,
}:
let
  inherit (builtins) attrNames attrValues filter listToAttrs mapAttrs pathExists;
  system = resolution.build;
  settings = project.variants.${variant};
  root = ../..;

  own = ./builder + "/${system}";
  copied = builtins.path { path = own; name = "cudabuild-builder"; };
  command =
    if program != null then
      [ "${program}" ]
    else if !pathExists (own + "/cudabuild") then
      throw "nix/cudabuild/builder has no cudabuild for ${system}; run `cudabuild flake export` on such a machine and `git add nix`, or pass `cudabuild`"
    else if pathExists (own + "/loader") then
      [ "${copied}/loader" "--library-path" copied "${copied}/cudabuild" ]
    else
      [ "${copied}/cudabuild" ];

  # Results and the export itself are left out, so that writing them rebuilds nothing.
  sourceOf =
    directory:
    builtins.path {
      path = directory;
      name = "source";
      filter =
        path: type:
        let
          name = baseNameOf path;
          isResult = if type == "directory" then pathExists (path + "/.cudabuild-result") else type == "symlink" && builtins.match "result(-.*)?" name != null;
        in
        !isResult && name != ".git" && !builtins.elem path (map toString [ ./. (root + "/flake.nix") (root + "/flake.lock") ]);
    };

  # A cross build makes the programs that its commands run from the manifest's own resolution.
  isNative = one: one.name == "default" && one.build == system && one.platform == system;
  hasTools = settings.runsTargets && resolution.platform != system;
  native = if hasTools then filter isNative lock.resolutions else [ ];
  needed = key: (if hasTools then project.variants.default.${key} else { }) // settings.${key};

  unreachable = name: throw "Nix cannot reach the input `${name}`; pass it as overrideInputs.\"${name}\", or make it a git input with a URL";
  nearby = name: path: if path != null && pathExists (root + "/${path}") then root + "/${path}" else unreachable name;
  directories = mapAttrs (_: path: sourceOf (if builtins.isAttrs path then "${path}" else path)) (mapAttrs nearby (needed "directories") // overrideInputs);
  pinned = attrValues (removeAttrs (needed "inputs") (attrNames directories));
  archive =
    id:
    if lock.packages.${id}.source == "path" then
      throw "Nix cannot fetch ${lock.packages.${id}.path}, which is installed on one machine; choose another `source`"
    else
      { name = id; value = fetch id; };

  build =
    name: goal:
    derivation {
      inherit system;
      name = storeName name;
      builder = builtins.head command;
      args = builtins.tail command ++ [ "__nix" ];
      passAsFile = [ "recipe" ];
      recipe = builtins.toJSON {
        version = 1;
        inherit command goal directories capabilities forwardCompat;
        inherit (resolution) platform;
        variant = if variant == "default" then null else variant;
        source = sourceOf root;
        archives = listToAttrs (map archive (builtins.concatMap idsOf ([ resolution ] ++ native) ++ pinned));
      };
    };

  title = name: if variant == "default" then name else "${variant}-${name}";
  target = name: mainProgram: build (title name) { targets = [ name ]; } // { meta = if mainProgram == null then { } else { inherit mainProgram; }; };
  toolchain = build (title "cuda-toolchain") "toolchain";
in
{
  inherit toolchain;
  targets = mapAttrs target settings.targets;
  result = build (title "result") { targets = [ ]; };
  # `nix develop` takes only a derivation that bash builds, and has that read $stdenv/setup.
  devShell = derivation {
    inherit system;
    name = storeName (title "cuda-shell");
    builder = "${toolchain}/nix-support/bin/bash";
    args = [ "-c" "echo $stdenv >$out" ];
    stdenv = "${toolchain}/nix-support";
    outputs = [ "out" ];
  };
}
