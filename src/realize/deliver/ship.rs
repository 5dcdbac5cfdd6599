//! `--copy-to`: a result that runs elsewhere with only a driver. NVIDIA's files are copied as they are.

use std::collections::BTreeSet;

use super::libraries::{CUDNN_VERSION, Tree, is_shared, stem};
use super::result::{Item, Items};
use super::unloaded::{locked_library, never_loaded};
use crate::base::{Result, Version, list, ui};
use crate::fetch::{Fetcher, Package};
use crate::inspect;
use crate::lock::Lock;
use crate::plan::Toolchain;
use crate::plan::runtimes::is_sanitizer;
use crate::project::Setup;
use crate::store::Store;

pub fn is_licence(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default().to_uppercase();
    let is_named = ["LICENSE", "EULA", "COPYING"].iter().any(|start| name.starts_with(start));
    path.starts_with("info/licenses/")
        || path.starts_with("share/licenses/")
        || path.contains(".dist-info/licenses/")
        || is_named && path.matches('/').count() <= 1
}

fn add_headers(items: &mut Items, tree: &Tree, folder: &str) {
    let folder = tree.root.join(folder);
    for entry in walkdir::WalkDir::new(&folder).follow_links(true).into_iter().flatten() {
        if let (Some(file), Ok(rest)) = (tree.file(entry.path()), entry.path().strip_prefix(&folder)) {
            items.insert(format!("include/{}", rest.display()), Item::Copy(file));
        }
    }
}

/// A link may have taken in an object that `develop` built with `-DCUDABUILD_KERNELS`.
fn refuse_partial(store: &Store, result: &Items) -> Result<()> {
    for (path, item) in result {
        let Item::File(artifact) = item else { continue };
        // A file that cannot be inspected holds no device code.
        if inspect::read(&artifact.to_temp(store)?).is_ok_and(|units| inspect::is_partial(&units)) {
            return Err(invalid!("{path} cannot be shipped, as it holds code that was built with only some kernels")
                .help("build what it links without --kernels or -DCUDABUILD_KERNELS"));
        }
    }
    Ok(())
}

/// Whether it is gcc's, the toolkit's or a known library's. The names in those binaries, and the tables, tell all that
/// they load.
fn is_understood(setup: &Setup, toolchain: &Toolchain, package: &Package) -> bool {
    let (tables, name) = (&setup.config.tables, package.name.as_str());
    toolchain.runtime.packages.iter().chain(&toolchain.sanitizers.packages).any(|one| one.name == name)
        || tables.library_in(name).is_some()
        || tables.libraries.values().any(|known| known.conda_names().contains(&name))
}

fn leave_out(items: &mut Items, result: &Items, stems: &BTreeSet<String>) {
    items.retain(|path, _| locked_library(result, path).is_none_or(|(stem, _)| !stems.contains(stem)));
    if !stems.is_empty() {
        ui::status("Left out", format!("the libraries that nothing loads: {}", list(stems)));
    }
}

/// Gives a result its own copies of the libraries that it loads, the licences, and what cuDNN reads at run time.
/// `libraries` are those that the result links.
pub async fn shippable(
    fetcher: &Fetcher,
    lock: &Lock,
    setup: &Setup,
    toolchain: &Toolchain,
    libraries: &[&String],
    result: &Items,
) -> Result<Items> {
    refuse_partial(&fetcher.store, result)?;
    let locked = &setup.resolution;
    let ids = libraries
        .iter()
        .filter(|name| toolchain.shipped(name).is_some())
        .filter_map(|name| locked.libraries.get(*name))
        .flat_map(|library| &library.packages)
        .chain(&locked.runtime);
    let mut packages: Vec<Package> = lock.packages(ids);
    if result.keys().any(|path| path.strip_prefix("lib/").is_some_and(|name| is_sanitizer(stem(name)))) {
        packages.extend(toolchain.sanitizers.packages.clone());
    }
    let (mut items, mut families) = (result.clone(), Vec::new());
    for package in &packages {
        let tree = Tree::at(&fetcher.store, fetcher.unpacked(package).await?)?;
        if !is_understood(setup, toolchain, package) {
            let libraries = tree.listing.keys().map(|path| path.name()).filter(|name| is_shared(name));
            families.push(libraries.map(|name| stem(name).to_owned()).collect());
        }
        for path in tree.listing.keys().filter(|path| is_licence(path.as_str())) {
            let place = format!("share/licenses/{}/{}", package.name, path.name());
            items.extend(tree.file(path).map(|file| (place, Item::Copy(file))));
        }
    }
    leave_out(&mut items, result, &never_loaded(&fetcher.store, &setup.config.tables, result, &families)?);
    for item in items.values_mut() {
        if let Item::Shared(file) = item {
            *item = Item::Copy(file.clone());
        }
    }
    let cudnn = match locked.cudnn() {
        Some(cudnn) if libraries.iter().any(|name| *name == "cudnn") => cudnn,
        _ => return Ok(items),
    };
    let header = Tree::of(fetcher, &toolchain.libraries["cudnn"].mount.prefix).await?.file(CUDNN_VERSION);
    items.extend(header.map(|header| (CUDNN_VERSION.to_owned(), Item::Copy(header))));
    if *cudnn >= Version::leading("9.24") {
        let tree = Tree::of(fetcher, &toolchain.compiler.tools.prefix).await?;
        for folder in toolchain.compiler.cuda_include.iter().filter(|folder| folder.ends_with("include")) {
            add_headers(&mut items, &tree, folder.trim_start_matches("toolchain/"));
        }
        ui::status(
            "Note",
            format!("cuDNN {} reads CUDA's headers at run time: set CUDA_HOME to the copied directory", cudnn.first(3)),
        );
    }
    Ok(items)
}
