//! The locked libraries that a result links to.

use std::path::Path;

use super::audit::audit_library;
use super::prepare::Prepared;
use super::result::{Item, Items};
use crate::base::{Result, unique};

/// What is wanted of the runtime's packages. An installed toolkit is one package, and holds much more.
const RUNTIMES: [&str; 5] = ["libcudart.", "libstdc++.", "libgcc_s.", "libgomp.", "libatomic."];

pub fn is_shared(name: &str) -> bool {
    name.ends_with(".so") || name.contains(".so.")
}

impl Prepared<'_> {
    /// Links to the libraries of a prefix.
    fn link_to(&self, root: &Path, is_wanted: impl Fn(&str) -> bool, items: &mut Items) {
        let folders =
            self.build.toolchain.lib_folders.iter().filter_map(|folder| std::fs::read_dir(root.join(folder)).ok());
        for entry in folders.flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_wanted(&name) && entry.path().is_file() {
                items.entry(format!("lib/{name}")).or_insert(Item::Link(entry.path()));
            }
        }
    }

    /// The locked libraries that the results load, and the trees that hold them.
    pub async fn loaded(&self) -> Result<(Items, Vec<String>)> {
        let (toolchain, fetcher) = (&self.build.toolchain, &self.build.engine.fetcher);
        let (config, locked) = (&self.setup.config, &self.setup.resolution);
        let (mut items, mut trees) = (Items::new(), Vec::new());
        let dynamic = || self.links().filter(|link| link.is_dynamic);
        for name in unique(dynamic().flat_map(|link| &link.libraries)) {
            let Some(library) = toolchain.libraries.get(name).filter(|library| !library.is_static) else { continue };
            let root = fetcher.prefix(&library.mount.prefix).await?;
            let request = crate::lock::Request { config, platform: locked.slot.platform, build: locked.slot.build };
            audit_library(&self.build, &config.tables, name, &root, &request.chosen(&locked.cuda))?;
            self.link_to(&root, is_shared, &mut items);
            trees.push(library.mount.id.to_string());
        }
        if dynamic().next().is_some() {
            let root = fetcher.prefix(&toolchain.runtime).await?;
            self.link_to(
                &root,
                |name| is_shared(name) && RUNTIMES.iter().any(|start| name.starts_with(start)),
                &mut items,
            );
            trees.push(toolchain.runtime.id().to_string());
        }
        Ok((items, trees))
    }

    /// What a linker outside cudabuild needs for the wanted libraries, and the trees that hold it.
    pub async fn linkable(&self, items: &mut Items) -> Result<Vec<String>> {
        let (toolchain, engine) = (&self.build.toolchain, &self.build.engine);
        let named = unique(self.links().flat_map(|link| &link.libraries));
        let libraries: Vec<_> = named.into_iter().filter_map(|name| toolchain.libraries.get(name)).collect();
        for library in &libraries {
            let root = engine.fetcher.prefix(&library.mount.prefix).await?;
            let ending = |name: &str| if library.is_static { name.ends_with(".a") } else { is_shared(name) };
            self.link_to(&root, ending, items);
        }
        let root = engine.fetcher.prefix(&toolchain.tools.prefix).await?;
        for path in engine.store.listing(&root)?.keys() {
            let is_in = |folder: &str| {
                toolchain.cuda_lib.iter().any(|lib| format!("{lib}{folder}") == format!("toolchain/{}", path.parent()))
            };
            let folder = match path.name() {
                "libstdc++.a" if path.as_str().contains(toolchain.platform.triple()) => "lib/cxx",
                "libcuda.so" if is_in("/stubs") => "lib/stubs",
                name if is_in("")
                    && ["libcudart", "libcudadevrt", "libculibos"].iter().any(|start| name.starts_with(start)) =>
                {
                    "lib"
                }
                _ => continue,
            };
            items.entry(format!("{folder}/{}", path.name())).or_insert(Item::Link(root.join(path)));
        }
        let mounts = libraries.iter().map(|library| &library.mount).chain([&toolchain.tools]);
        Ok(mounts.map(|mount| mount.id.to_string()).collect())
    }
}
