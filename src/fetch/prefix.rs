//! Lays a set of packages over one another as a single folder.

use std::path::PathBuf;

use futures::future::try_join_all;

use super::{Fetcher, Package, Registry, seal};
use crate::base::{Digest, Facts, Platform, RelPath, Result, blocking};
use crate::store::Entry;

/// Raise this when the same packages would be laid out differently.
const LAYOUT: &str = "1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    /// The packages' files as they are.
    Plain,
    /// A toolchain whose programs run on its own loader and libc, from a step's root.
    Sealed(Platform),
}

#[derive(Clone, Debug)]
pub struct Prefix {
    pub packages: Vec<Package>,
    pub flavour: Flavour,
}

impl Prefix {
    /// Follows from the lock alone, so keys need no download.
    pub fn id(&self) -> Digest {
        let packages = self
            .packages
            .iter()
            .map(|package| format!("{} {} {}", package.source.name(), package.name, package.sha256));
        Facts::default().words("layout", [LAYOUT, &format!("{:?}", self.flavour)]).words("packages", packages).key()
    }

    /// Where a package's file goes, if anywhere.
    fn place(&self, package: &Package, path: &RelPath) -> Option<RelPath> {
        match package.source {
            Registry::CondaForge => Some(path.clone()).filter(|path| !path.as_str().starts_with("info/")),
            Registry::Crates => Some(path.clone()),
        }
    }
}

impl Fetcher {
    pub async fn prefix(&self, prefix: &Prefix) -> Result<PathBuf> {
        let id = prefix.id();
        if let Some(tree) = self.store.tree(id) {
            return Ok(tree);
        }
        let _held = self.store.lock(id).await?;
        if let Some(tree) = self.store.tree(id) {
            return Ok(tree);
        }
        let mut largest_first: Vec<&Package> = prefix.packages.iter().collect();
        largest_first.sort_by_key(|package| std::cmp::Reverse(package.size));
        try_join_all(largest_first.into_iter().map(|package| self.unpacked(package))).await?;
        let roots = try_join_all(prefix.packages.iter().map(|package| self.unpacked(package))).await?;
        let (store, prefix) = (self.store.clone(), prefix.clone());
        blocking(move || {
            let mut tree = store.new_tree()?;
            for (package, root) in prefix.packages.iter().zip(roots) {
                for (path, entry) in store.listing(&root)? {
                    let Some(place) = prefix.place(package, &path) else { continue };
                    match entry {
                        Entry::Link(target) => tree.add_link(&place, &target)?,
                        Entry::File(file) => match seal::rewrite(prefix.flavour, package, &root.join(&path), file)? {
                            Some(bytes) => drop(tree.add_file(&place, bytes.as_slice(), file.executable)?),
                            None => tree.share_file(&place, &root.join(&path), file)?,
                        },
                    }
                }
            }
            if let Flavour::Sealed(platform) = prefix.flavour {
                seal::add_loader(&mut tree, platform)?;
            }
            tree.finish(id)
        })
        .await
    }
}
