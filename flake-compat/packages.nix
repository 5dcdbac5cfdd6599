# The lock's archives as fixed-output derivations.
{
  lock,
  resolution,
  mirrors,
  # Whole addresses by package id, for the sources whose index names each file's.
  addresses,
}:
let
  storeName = text: builtins.concatStringsSep "" (map (part: if builtins.isList part then "-" else part) (builtins.split "[^A-Za-z0-9+._-]+" text));

  address =
    id: package:
    if package.source == "url" then
      package.path
    else if mirrors ? ${package.source} && !(package ? index) then
      "${builtins.head (builtins.match "(.*[^/])/*" mirrors.${package.source})}/${package.path}"
    else
      addresses.${id} or (throw "there is no address for ${id}; pass it in `addresses`, or mirrors.${package.source}, or run `cudabuild flake export` online with the public index");

  download =
    id: package:
    derivation rec {
      name = storeName (baseNameOf package.path);
      system = "builtin";
      builder = "builtin:fetchurl";
      url = address id package;
      urls = [ url ];
      outputHashMode = "flat";
      outputHashAlgo = "sha256";
      outputHash = package.sha256;
      preferLocalBuild = true;
      impureEnvVars = [ "http_proxy" "https_proxy" "all_proxy" "no_proxy" ];
    }
    // {
      pname = package.name;
      inherit (package) version;
    };

  fetch =
    id:
    let
      package = lock.packages.${id};
    in
    if package.source == "git" then
      builtins.fetchGit { url = package.path; rev = package.version; submodules = true; allRefs = true; }
    else
      download id package;

  idsIn = components: builtins.concatMap (one: one.packages) (builtins.attrValues components);
  idsOf = one: one.toolchain ++ one.runtime ++ idsIn one.libraries ++ idsIn one.tools;
  # A folder on one machine is nothing that Nix could fetch.
  archives = builtins.filter (id: lock.packages.${id}.source != "path") (idsOf resolution);
  byName = builtins.listToAttrs (map (id: { inherit (lock.packages.${id}) name; value = id; }) archives);
  # A cross build has some packages for both machines. The name is the first one's, and the other adds its platform.
  nameOf =
    id:
    let
      package = lock.packages.${id};
      platform = if builtins.elem id (idsIn resolution.tools) then resolution.build else resolution.platform;
    in
    if byName.${package.name} == id then
      package.name
    else
      "${package.name}-${if resolution.platform != resolution.build then platform else package.version}";
in
{
  inherit fetch idsOf storeName;
  packages = builtins.listToAttrs (map (id: { name = nameOf id; value = fetch id; }) archives);
  inputs = builtins.mapAttrs (_: input: fetch input.package) lock.inputs;
}
