//! The files of an exported flake. The project's own strings go into JSON, so that Nix never evaluates them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::base::{Result, ui};
use crate::fetch::{Fetcher, Registry};
use crate::lock::Lock;
use crate::realize::Setup;

const MARK: &str = "# Written by `cudabuild flake export`.";
pub const FOLDER: &str = "nix/cudabuild";
pub const PROJECT: &str = "nix/cudabuild/project.json";

macro_rules! sources {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../flake-compat/", $name)))),*] };
}

const OUTPUTS: &str = r#"
  outputs =
    { self }:
    let
      cudabuild = import ./nix/cudabuild;
      lock = builtins.fromJSON (builtins.readFile ./cudabuild.lock);
      bySystem = pick: builtins.listToAttrs (map (one: { name = one.build; value = pick (cudabuild { system = one.build; }); }) own);
      own = builtins.filter (one: one.name == "default") lock.resolutions;
    in
    {
      lib = { inherit cudabuild; flags = bySystem (one: one.flags); config = bySystem (one: one.config); };
      packages = bySystem (one: one.packages);
      overlays.default = final: prev: (cudabuild { system = prev.stdenv.buildPlatform.system; }).overlay final prev;
    };
}
"#;

/// Whether a `flake.nix` is an export that nobody has added to, and so may be written over.
pub fn is_exported_flake(text: &str) -> bool {
    let text = text.replace("\r\n", "\n");
    let description = text.strip_prefix(&format!("{MARK}\n{{\n")).and_then(|rest| rest.strip_suffix(OUTPUTS));
    description.is_some_and(|line| line.lines().count() == 1 && line.ends_with("as cudabuild.lock pins it\";\n"))
}

fn nix_string(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace("${", "\\${");
    format!("\"{}\"", escaped.replace('\n', "\\n").replace('\r', "\\r"))
}

fn variant(setup: &Setup) -> Value {
    let config = &setup.config;
    let locked = &setup.resolution;
    let arches = config.arches(&locked.cuda);
    let with_ptx = |cubin: bool| {
        arches
            .codes
            .iter()
            .filter(|code| code.ptx && code.cubin == cubin)
            .map(|code| code.capability)
            .collect::<Vec<_>>()
    };
    let mut settings = json!({
        "resolution": locked.slot.name, "capabilities": arches.capabilities(), "forwardCompat": arches.forward_compat,
        "withPtx": with_ptx(true), "onlyPtx": with_ptx(false),
    });
    if let [only] = config.platforms[..] {
        settings["platform"] = json!(only);
    }
    settings
}

/// The URL of each PyPI and crates.io archive, which only their indexes know.
async fn addresses(fetcher: &Fetcher, lock: &Lock) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for (id, package) in lock.packages.iter().filter(|(_, one)| matches!(one.source, Registry::Pypi | Registry::Crates))
    {
        match fetcher.address(package).await {
            Ok(url) => drop(found.insert(id.clone(), crate::fetch::shown(&url))),
            Err(error) => ui::warn(error.context(format!("the flake cannot fetch {}", package.name))),
        }
    }
    found
}

/// The files' contents, by their paths in the project. The first setup is the manifest without a variant.
pub async fn files(fetcher: &Fetcher, lock: &Lock, setups: &[Setup]) -> Result<BTreeMap<String, String>> {
    let config = &setups[0].config;
    let row = |(capability, gpu): (_, &crate::cuda::Gpu)| {
        let mut row = json!({
            "name": gpu.name, "first": gpu.first, "last": gpu.last, "jetson": gpu.jetson, "default": gpu.default,
            "arch": gpu.arch, "family": gpu.family, "default-until": gpu.default_until,
        });
        if let Some(fields) = row.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        (capability, row)
    };
    let home = |source: Registry| Ok((source.name(), fetcher.home(source)?.to_string()));
    let sources: BTreeMap<_, _> =
        [Registry::CondaForge, Registry::Nvidia].into_iter().map(home).collect::<Result<_>>()?;
    let project = json!({
        "version": 1,
        "variants": setups.iter().map(|setup| (&setup.name, variant(setup))).collect::<BTreeMap<_, _>>(),
        "sources": sources,
        "addresses": addresses(fetcher, lock).await,
        "gpus": config.tables.gpus.iter().map(row).collect::<BTreeMap<_, _>>(),
    });
    let description = nix_string(format!("{} CUDA toolchain, as cudabuild.lock pins it", config.name).trim_start());
    let code = sources!("default.nix" "flags.nix" "nixpkgs.nix" "packages.nix");
    let mut files = BTreeMap::from(code.map(|(name, text)| (format!("{FOLDER}/{name}"), text.to_owned())));
    files.insert(PROJECT.to_owned(), serde_json::to_string_pretty(&project)? + "\n");
    files.insert("flake.nix".to_owned(), format!("{MARK}\n{{\n  description = {description};\n{OUTPUTS}"));
    Ok(files)
}
