# The outputs of an exported flake.
let
  inherit (builtins) attrNames concatMap filter listToAttrs;
  cudabuild = import ./.;
  lock = builtins.fromJSON (builtins.readFile ../../cudabuild.lock);
  inherit (builtins.fromJSON (builtins.readFile ./project.json)) variants;
  bySystem = pick: listToAttrs (map (one: { name = one.build; value = pick one.build; }) (filter (one: one.name == "default") lock.resolutions));

  # Each variant, for each platform that `system` builds it for. The first is what `realize` builds there.
  builds =
    system:
    concatMap (
      variant:
      let
        isIt = one: one.name == variants.${variant}.resolution && one.build == system;
        platforms = filter (one: builtins.elem one [ "x86_64-linux" "aarch64-linux" ]) (map (one: one.platform) (filter isIt lock.resolutions));
        usual = if builtins.elem system platforms then system else builtins.head platforms;
      in
      map (platform: {
        inherit variant platform;
        prefix = if variant == "default" then "" else "${variant}-";
        suffix = if platform == usual then "" else "-${platform}";
        all = cudabuild { inherit system variant platform; };
      }) platforms
    ) ([ "default" ] ++ filter (one: one != "default") (attrNames variants));

  named = build: map (name: { name = build.prefix + name + build.suffix; value = build.all.targets.${name}; }) (attrNames build.all.targets);
  targets = system: listToAttrs (concatMap named (builds system));
  isWhole = build: build.prefix + build.suffix == "" && build.all.targets != { };
  whole = system: listToAttrs (map (build: { name = "default"; value = build.all.result; }) (filter isWhole (builds system)));
  shells = system: map (build: { name = build.variant; value = build.all.devShell; }) (filter (build: build.platform == system) (builds system));
in
{
  lib = {
    inherit cudabuild;
    flags = bySystem (system: (cudabuild { inherit system; }).flags);
    config = bySystem (system: (cudabuild { inherit system; }).config);
  };
  packages = bySystem (system: whole system // targets system // (cudabuild { inherit system; }).packages);
  legacyPackages = bySystem (system: { targets = targets system; });
  devShells = bySystem (system: listToAttrs (shells system));
  overlays.default = final: prev: (cudabuild { system = prev.stdenv.buildPlatform.system; }).overlay final prev;
}
