//! `--copy-to`: a result that runs elsewhere with only a driver. NVIDIA's files are copied as they are.

use std::path::{Path, PathBuf};

use super::Setup;
use super::result::{Item, Items};
use crate::base::{Result, Version, ui};
use crate::fetch::{Fetcher, Package};
use crate::lock::Lock;
use crate::plan::Toolchain;

fn is_licence(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default().to_uppercase();
    let is_named = ["LICENSE", "EULA", "COPYING"].iter().any(|start| name.starts_with(start));
    path.starts_with("info/licenses/")
        || path.contains(".dist-info/licenses/")
        || is_named && path.matches('/').count() <= 1
}

fn add_folder(items: &mut Items, from: &Path, to: &str) {
    for entry in
        walkdir::WalkDir::new(from).follow_links(true).into_iter().flatten().filter(|entry| entry.file_type().is_file())
    {
        let rest = entry.path().strip_prefix(from).unwrap_or(entry.path());
        items.insert(format!("{to}/{}", rest.display()), Item::Copy(entry.path().to_owned()));
    }
}

/// Turns a result's links into the store into files, and adds the licences and what cuDNN reads at run time.
/// `libraries` are those that the result links.
pub async fn shippable(
    fetcher: &Fetcher,
    lock: &Lock,
    setup: &Setup,
    toolchain: &Toolchain,
    libraries: &[&String],
    result: &Items,
) -> Result<Items> {
    let mut items = result.clone();
    for (path, item) in result {
        let Item::Link(target) = item else { continue };
        if target.is_absolute() {
            let real = fs_err::canonicalize(target)?;
            let name = PathBuf::from(real.file_name().unwrap_or_default());
            items.insert(path.clone(), Item::Link(name.clone()));
            items.insert(format!("lib/{}", name.display()), Item::Copy(real));
        }
    }
    let locked = &setup.resolution;
    let ids = libraries
        .iter()
        .filter_map(|name| locked.libraries.get(*name))
        .flat_map(|library| &library.packages)
        .chain(&locked.runtime);
    let packages: Vec<Package> = lock.packages(ids);
    for package in &packages {
        let root = fetcher.unpacked(package).await?;
        for path in fetcher
            .store
            .listing(&root)?
            .into_keys()
            .filter(|path| is_licence(path.as_str()) && root.join(path).is_file())
        {
            items.insert(format!("share/licenses/{}/{}", package.name, path.name()), Item::Copy(root.join(&path)));
        }
    }
    let Some(cudnn) = locked.cudnn().filter(|_| libraries.iter().any(|name| *name == "cudnn")) else {
        return Ok(items);
    };
    // Wheels do not put the version in their files' names, so `doctor` reads it here.
    let header = fetcher.prefix(&toolchain.libraries["cudnn"].mount.prefix).await?.join("include/cudnn_version.h");
    items.extend(header.is_file().then(|| ("include/cudnn_version.h".to_owned(), Item::Copy(header))));
    if *cudnn >= Version::leading("9.24") {
        let root = fetcher.prefix(&toolchain.tools.prefix).await?;
        let homes = toolchain.cuda_include.iter().filter(|folder| folder.ends_with("include"));
        homes.for_each(|folder| add_folder(&mut items, &root.join(folder.trim_start_matches("toolchain/")), "include"));
        ui::status(
            "Note",
            format!("cuDNN {} reads CUDA's headers at run time: set CUDA_HOME to the copied folder", cudnn.first(3)),
        );
    }
    Ok(items)
}
