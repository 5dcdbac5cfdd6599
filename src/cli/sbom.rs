use std::collections::BTreeSet;

use clap::Args;
use serde_json::{Value, json};

use super::Context;
use crate::base::{Result, ui};
use crate::fetch::{Package, Registry};

#[derive(Args)]
#[command(after_help = "Example:\n  cudabuild sbom > sbom.cdx.json")]
pub struct Sbom {}

fn purl(package: &Package) -> String {
    let escape = |text: &str| {
        text.bytes()
            .map(|byte| {
                if byte.is_ascii_alphanumeric() || b".-_".contains(&byte) {
                    (byte as char).to_string()
                } else {
                    format!("%{byte:02X}")
                }
            })
            .collect::<String>()
    };
    let name = escape(&package.name);
    let version = escape(&package.version);
    match package.source {
        Registry::CondaForge => {
            let (subdir, file) = package.path.split_once('/').unwrap_or_default();
            let build =
                file.trim_end_matches(".conda").trim_end_matches(".tar.bz2").rsplit('-').next().unwrap_or_default();
            format!("pkg:conda/{name}@{version}?build={}&channel=conda-forge&subdir={}", escape(build), escape(subdir))
        }
        Registry::Pypi => format!("pkg:pypi/{name}@{version}"),
        Registry::Crates => format!("pkg:cargo/{name}@{version}"),
        _ => format!("pkg:generic/{name}@{version}"),
    }
}

impl Sbom {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (lock, setup) = context.setup().await?;
        let locked = &setup.resolution;
        let inputs = || lock.inputs.values().map(|input| &input.package);
        let libraries = locked.libraries.values().flat_map(|library| &library.packages);
        let shipped: BTreeSet<&String> = libraries.chain(&locked.runtime).chain(inputs()).collect();
        let packages = lock.packages(BTreeSet::from_iter(locked.package_ids().chain(inputs())));
        let component = |package: &Package| {
            let scope = if shipped.contains(&package.id()) { "required" } else { "excluded" };
            let mut hashes = Vec::new();
            if !package.is_folder() {
                hashes.push(json!({ "alg": "SHA-256", "content": package.sha256 }));
            }
            let licenses: Vec<Value> =
                package.license.iter().map(|name| json!({ "license": { "name": name } })).collect();
            json!({
                "type": "library", "bom-ref": package.id(), "name": package.name, "version": package.version,
                "scope": scope, "purl": purl(package), "hashes": hashes, "licenses": licenses,
            })
        };
        let needs = |package: &Package| {
            let is_needed =
                |other: &&Package| package.depends.iter().any(|spec| spec.split(' ').next() == Some(&other.name));
            json!({ "ref": package.id(), "dependsOn": packages.iter().filter(is_needed).map(Package::id).collect::<Vec<_>>() })
        };
        let name = if setup.config.name.is_empty() { "project" } else { &setup.config.name };
        let dependencies: Vec<Value> =
            [json!({ "ref": "project", "dependsOn": shipped })].into_iter().chain(packages.iter().map(needs)).collect();
        ui::json(&json!({
            "bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1,
            "metadata": { "component": { "type": "application", "bom-ref": "project", "name": name } },
            "components": packages.iter().map(component).collect::<Vec<_>>(), "dependencies": dependencies,
        }))
    }
}
