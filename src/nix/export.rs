//! The files of an exported flake. The project's own strings go into JSON, so that Nix never evaluates them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::base::{Result, Sha256, list_some, secrets, ui, unique};
use crate::config::{Config, Location, Target};
use crate::fetch::{Fetcher, Registry};
use crate::lock::Lock;
use crate::project::Setup;

const MARK: &str = "# Written by `cudabuild flake export`.";
pub const FOLDER: &str = "nix/cudabuild";
pub const PROJECT: &str = "nix/cudabuild/project.json";

macro_rules! sources {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../flake-compat/", $name)))),*] };
}

const OUTPUTS: &str = "\n  outputs = { self }: import ./nix/cudabuild/outputs.nix;\n}\n";
/// The digest of what earlier exports had in its place.
const EARLIER_OUTPUTS: &str = "94363e9d49622825615a86bde572ccd8ab02a5e96b645a9e50a945f105f33da9";

/// Whether a `flake.nix` is an export that nobody has added to, and so may be written over.
pub fn is_exported_flake(text: &str) -> bool {
    let text = text.replace("\r\n", "\n");
    let parts = text.strip_prefix(&format!("{MARK}\n{{\n")).and_then(|rest| rest.split_once('\n'));
    parts.is_some_and(|(description, outputs)| {
        description.ends_with("as cudabuild.lock pins it\";")
            && (outputs == OUTPUTS || Sha256::of(outputs).to_string() == EARLIER_OUTPUTS)
    })
}

fn nix_string(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace("${", "\\${");
    format!("\"{}\"", escaped.replace('\n', "\\n").replace('\r', "\\r"))
}

fn relative(path: &Path, base: &Path) -> PathBuf {
    let shared = path.components().zip(base.components()).take_while(|(a, b)| a == b).count();
    base.components().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}

/// The inputs that the project's own files do not bring, and that Nix cannot fetch. Each has its path from the project,
/// if that is the same in every checkout.
fn directories(config: &Config) -> Result<BTreeMap<&str, Option<PathBuf>>> {
    let root = fs_err::canonicalize(&config.root)?;
    let mut found = BTreeMap::new();
    for (name, input) in config.inputs.iter().filter(|(_, input)| input.followed.is_none()) {
        let importer = name.rsplit_once(':').and_then(|(importer, _)| found.get(importer));
        match &input.location {
            Location::Path(path) if !input.is_in_a_fetched_tree() => {
                let Ok(real) = root.join(path).canonicalize() else { continue };
                let is_absolute =
                    importer.map_or(!name.contains(':') && Path::new(path).is_absolute(), Option::is_none);
                if is_absolute || importer.is_some() || !real.starts_with(&root) {
                    found.insert(name.as_str(), (!is_absolute).then(|| relative(&real, &root)));
                }
            }
            Location::Git { address, .. } if !address.starts_with('/') && !address.contains(':') => {
                found.insert(name.as_str(), None);
            }
            _ => {}
        }
    }
    Ok(found)
}

fn variant(setup: &Setup, lock: &Lock) -> Result<Value> {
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
    let own = config.targets.values().filter(|target| !target.name.contains(':') && setup.builds(target));
    let program = |target: &Target| target.kind.is_program().then(|| target.output_name());
    let pins = config.inputs.iter().filter(|(_, input)| input.followed.is_none());
    let pins = pins.filter_map(|(name, input)| Some((name, lock.input(name, input)?.1.id())));
    let mut settings = json!({
        "resolution": locked.slot.name, "capabilities": arches.capabilities(), "forwardCompat": arches.forward_compat,
        "withPtx": with_ptx(true), "onlyPtx": with_ptx(false),
        "targets": BTreeMap::from_iter(own.map(|target| (&target.name, program(target)))),
        "runsTargets": setup.has_target_tools(),
        "inputs": BTreeMap::from_iter(pins),
        "directories": directories(config)?,
    });
    if let [only] = config.platforms[..] {
        settings["platform"] = json!(only);
    }
    Ok(settings)
}

/// The URL of each PyPI and crates.io archive, which only their indexes know.
async fn addresses(fetcher: &Fetcher, lock: &Lock) -> BTreeMap<String, String> {
    let (mut found, mut withheld) = (BTreeMap::new(), Vec::new());
    for (id, package) in lock.packages.iter().filter(|(_, one)| matches!(one.source, Registry::Pypi | Registry::Crates))
    {
        match fetcher.address(package).await {
            Ok(url) if secrets::has_hidden_path(&url) => withheld.push(&package.name),
            Ok(url) => drop(found.insert(id.clone(), crate::fetch::shown(&url))),
            Err(error) => ui::warn(error.context(format!("the flake cannot fetch {}", package.name))),
        }
    }
    if !withheld.is_empty() {
        let names = list_some(unique(withheld), 5);
        let warning = invalid!("the flake has no address for {names}, as the path of your index may hold a token");
        ui::warn(warning.help("pass `addresses` or `mirrors` to the Nix function, or export with the public index"));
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
    let variants: BTreeMap<_, _> =
        setups.iter().map(|setup| Ok((&setup.name, variant(setup, lock)?))).collect::<Result<_>>()?;
    let project = json!({
        "version": 1,
        "variants": variants,
        "sources": sources,
        "addresses": addresses(fetcher, lock).await,
        "gpus": config.tables.gpus.iter().map(row).collect::<BTreeMap<_, _>>(),
    });
    let description = nix_string(format!("{} CUDA toolchain, as cudabuild.lock pins it", config.name).trim_start());
    let code = sources!("default.nix" "flags.nix" "nixpkgs.nix" "outputs.nix" "packages.nix" "targets.nix");
    let mut files = BTreeMap::from(code.map(|(name, text)| (format!("{FOLDER}/{name}"), text.to_owned())));
    files.insert(PROJECT.to_owned(), serde_json::to_string_pretty(&project)? + "\n");
    files.insert("flake.nix".to_owned(), format!("{MARK}\n{{\n  description = {description};\n{OUTPUTS}"));
    Ok(files)
}
