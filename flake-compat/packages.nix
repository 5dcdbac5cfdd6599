# The lock's archives as fixed-output derivations, by package name.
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
    else if mirrors ? ${package.source} then
      "${builtins.head (builtins.match "(.*[^/])/*" mirrors.${package.source})}/${package.path}"
    else
      addresses.${id} or (throw "there is no address for ${id}; pass mirrors.${package.source}, or run `cudabuild flake export` online");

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

  components = builtins.attrValues resolution.libraries ++ builtins.attrValues resolution.tools;
  ids = resolution.toolchain ++ resolution.runtime ++ builtins.concatMap (one: one.packages) components;
  # A folder on one machine is nothing that Nix could fetch.
  archives = builtins.filter (id: lock.packages.${id}.source != "path") ids;
in
{
  packages = builtins.listToAttrs (map (id: { name = lock.packages.${id}.name; value = fetch id; }) archives);
  inputs = builtins.mapAttrs (_: input: fetch input.package) lock.inputs;
}
