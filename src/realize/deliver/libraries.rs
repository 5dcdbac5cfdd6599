//! The locked libraries that a result loads or is linked with.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use super::command_programs::CommandProgram;
use super::result::{Item, Items};
use crate::base::{Result, unique};
use crate::config::Target;
use crate::fetch::Fetcher;
use crate::plan::Link;
use crate::plan::runtimes::{is_gccs, is_sanitizer};
use crate::realize::build::Build;
use crate::store::{Listing, Packaged, Store};
use crate::toolchain::Prefix;

/// What is wanted of the runtime's packages. An installed toolkit is one package, and holds much more.
const RUNTIMES: [&str; 5] = ["libcudart", "libstdc++", "libgcc_s", "libgomp", "libatomic"];
/// Wheels do not put cuDNN's version in their files' names, so `doctor` and `run` read it here.
pub const CUDNN_VERSION: &str = "include/cudnn_version.h";

pub fn is_shared(name: &str) -> bool {
    name.ends_with(".so") || name.contains(".so.")
}

/// A shared library's name without its extension and its version, as in `libcublas`.
pub fn stem(name: &str) -> &str {
    name.split_once(".so").map_or(name, |(stem, _)| stem)
}

fn is_one_of(name: &str, stems: &[&str]) -> bool {
    is_shared(name) && stems.contains(&stem(name))
}

/// A package or a prefix in the store.
pub struct Tree {
    pub root: PathBuf,
    pub listing: Listing,
}

impl Tree {
    pub fn at(store: &Store, root: PathBuf) -> Result<Self> {
        Ok(Self { listing: store.listing(&root)?, root })
    }

    pub async fn of(fetcher: &Fetcher, prefix: &Prefix) -> Result<Self> {
        Self::at(&fetcher.store, fetcher.prefix(prefix).await?)
    }

    pub fn file(&self, path: impl AsRef<Path>) -> Option<Packaged> {
        Packaged::find(&self.root, &self.listing, path.as_ref())
    }

    /// Puts a library into `folder` under its real name, with a link if `path` has another.
    fn add_library(&self, path: &Path, folder: &str, items: &mut Items) {
        let Some(file) = self.file(path) else { return };
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (place, real_name) = (format!("{folder}/{}", name(path)), name(&file.path));
        if items.contains_key(&place) {
            return;
        }
        let real = items.entry(format!("{folder}/{real_name}")).or_insert(Item::Shared(file.clone()));
        let item = if real.digest() == file.file.digest { Item::Link(real_name.into()) } else { Item::Shared(file) };
        items.entry(place).or_insert(item);
    }
}

impl Build {
    fn add_libraries(&self, tree: &Tree, is_wanted: impl Fn(&str) -> bool, items: &mut Items) -> Result<()> {
        for folder in self.toolchain.lib_folders.iter().map(|folder| tree.root.join(folder)).filter(|one| one.is_dir())
        {
            for entry in fs_err::read_dir(folder)? {
                let entry = entry?;
                if is_wanted(&entry.file_name().to_string_lossy()) {
                    tree.add_library(&entry.path(), "lib", items);
                }
            }
        }
        Ok(())
    }

    /// The locked libraries that the results load, and the trees that hold them.
    pub async fn loaded(&self, links: &[Arc<Link>], programs: &[CommandProgram<'_>]) -> Result<(Items, Vec<String>)> {
        let (toolchain, fetcher, setup) = (&self.toolchain, &self.engine.fetcher, &self.setup);
        let (mut items, mut trees) = (Items::new(), Vec::new());
        let dynamic = links.iter().filter(|link| link.is_dynamic).map(|link| &**setup.graph.target(&link.target));
        let mut users = IndexMap::<String, Vec<&Target>>::new();
        let mut is_dynamic = false;
        for target in dynamic.chain(programs.iter().map(|program| program.target)) {
            is_dynamic = true;
            for name in setup.dependencies(target).libraries {
                users.entry(name).or_default().push(target);
            }
        }
        for (name, users) in &users {
            let Some(library) = toolchain.shipped(name).filter(|library| !library.is_static) else { continue };
            let tree = Tree::of(fetcher, &library.mount.prefix).await?;
            self.audit_library(name, &tree.root, users)?;
            self.add_libraries(&tree, is_shared, &mut items)?;
            if name == "cudnn"
                && let Some(header) = tree.file(CUDNN_VERSION)
            {
                items.insert(CUDNN_VERSION.to_owned(), Item::Shared(header));
            }
            trees.push(library.mount.id.to_string());
        }
        let needed = programs.iter().flat_map(|program| &program.linkage.needed).map(|name| stem(name));
        let linked = links.iter().flat_map(|link| link.runtimes.iter().copied());
        let asked: Vec<&str> = unique(needed.filter(|name| is_gccs(name)).chain(linked));
        let usual = if is_dynamic { &RUNTIMES[..] } else { &[] };
        if !usual.is_empty() || !asked.is_empty() {
            let is_runtime = |name: &str| is_one_of(name, usual) || is_one_of(name, &asked);
            self.add_libraries(&Tree::of(fetcher, &toolchain.runtime).await?, is_runtime, &mut items)?;
            trees.push(toolchain.runtime.id().to_string());
        }
        if asked.iter().any(|name| is_sanitizer(name)) {
            let tree = Tree::of(fetcher, &toolchain.sanitizers).await?;
            for path in
                tree.listing.keys().filter(|path| path.name().contains(".so.") && is_one_of(path.name(), &asked))
            {
                tree.add_library(path.as_ref(), "lib", &mut items);
            }
            trees.push(toolchain.sanitizers.id().to_string());
        }
        Ok((items, trees))
    }

    /// What a linker outside cudabuild needs for the wanted libraries, and the trees that hold it.
    pub async fn linkable(&self, links: &[Arc<Link>], items: &mut Items) -> Result<Vec<String>> {
        let (toolchain, fetcher) = (&self.toolchain, &self.engine.fetcher);
        let named = unique(links.iter().flat_map(|link| &link.libraries));
        let libraries: Vec<_> = named.into_iter().filter_map(|name| toolchain.shipped(name)).collect();
        for library in &libraries {
            let ending = |name: &str| if library.is_static { name.ends_with(".a") } else { is_shared(name) };
            let tree = Tree::of(fetcher, &library.mount.prefix).await?;
            self.add_libraries(&tree, ending, items)?;
            // NVSHMEM's device code comes only as an archive, and NVML only as a stub.
            for name in library.link.iter().filter(|_| !library.is_static) {
                if items.contains_key(&format!("lib/lib{name}.so")) {
                    continue;
                }
                let find = |end: String| tree.listing.keys().find(|path| path.as_str().ends_with(&end));
                if let Some(stub) = find(format!("/stubs/lib{name}.so")) {
                    tree.add_library(stub.as_ref(), "lib/stubs", items);
                } else if let Some(archive) = find(format!("/lib{name}.a")) {
                    tree.add_library(archive.as_ref(), "lib", items);
                }
            }
        }
        let tree = Tree::of(fetcher, &toolchain.compiler.tools.prefix).await?;
        for path in tree.listing.keys() {
            let is_in = |folder: &str| {
                toolchain
                    .compiler
                    .cuda_lib
                    .iter()
                    .any(|lib| format!("{lib}{folder}") == format!("toolchain/{}", path.parent()))
            };
            let folder = match path.name() {
                "libstdc++.a" if path.as_str().contains(toolchain.compiler.platform.triple()) => "lib/cxx",
                "libcuda.so" if is_in("/stubs") => "lib/stubs",
                name if is_in("")
                    && ["libcudart", "libcudadevrt", "libculibos"].iter().any(|start| name.starts_with(start)) =>
                {
                    "lib"
                }
                _ => continue,
            };
            tree.add_library(path.as_ref(), folder, items);
        }
        let mounts = libraries.iter().map(|library| &library.mount).chain([&toolchain.compiler.tools]);
        Ok(mounts.map(|mount| mount.id.to_string()).collect())
    }
}
