//! Packages that are directories and not archives: installed toolkits and git checkouts. Their hash is of their
//! listing.

use std::path::Path;

use super::{Fetcher, Package, Registry};
use crate::base::{Digest, RelPath, Result, Sha256, Version, blocking, files};
use crate::store::{Entry, FileRef, Listing, Stamps, Store};

/// The parts of an installation that a build can use. Profilers and samples are gigabytes more.
const INSTALLED: [&str; 7] = ["bin", "include", "lib", "lib64", "nvvm", "targets", "version.json"];

/// A link that leaves the directory counts as what it points to, if `follow`; otherwise it is left out.
fn list(
    root: &Path,
    within: &RelPath,
    follow: bool,
    digest: &dyn Fn(&Path) -> Result<Digest>,
    listing: &mut Listing,
) -> Result<()> {
    if within.as_str().matches('/').count() > 40 {
        return Err(invalid!("the symbolic links under {} form a loop", root.display()));
    }
    for entry in fs_err::read_dir(root.join(within))? {
        let (name, on_disk) = entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))?;
        let is_licence = ["LICENSE", "EULA"].iter().any(|start| name.starts_with(start));
        if name == ".git" || follow && within.is_empty() && !is_licence && !INSTALLED.contains(&name.as_str()) {
            continue;
        }
        let path = within.join(&name)?;
        let target = std::fs::read_link(&on_disk).ok().map(|target| target.to_string_lossy().into_owned());
        match (target, std::fs::metadata(&on_disk)) {
            (Some(target), _) if within.join(&target).is_ok() => drop(listing.insert(path, Entry::Link(target))),
            (Some(_), _) if !follow => {}
            (_, Ok(found)) if found.is_dir() => list(root, &path, follow, digest, listing)?,
            (_, Ok(found)) if found.is_file() => {
                let file = FileRef {
                    digest: digest(&on_disk)?,
                    size: found.len(),
                    executable: files::is_executable(&found),
                    private: false,
                };
                listing.insert(path, Entry::File(file));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The hash and the size of a listing.
pub fn measure(listing: &Listing) -> (Sha256, u64) {
    let line = |(path, entry): (&RelPath, &Entry)| match entry {
        Entry::File(file) => format!("{path}\0{}\0{}\0", if file.executable { "program" } else { "file" }, file.digest),
        Entry::Link(target) => format!("{path}\0link\0{target}\0"),
    };
    let size = listing.values().map(|entry| if let Entry::File(file) = entry { file.size } else { 0 }).sum();
    (Sha256::of(listing.iter().map(line).collect::<String>()), size)
}

/// Copies a directory into the store, and returns the hash and the size of what was copied.
pub(super) fn import(store: &Store, root: &Path, is_installed: bool) -> Result<(Sha256, u64)> {
    let mut listing = Listing::new();
    let mut tree = store.new_tree()?;
    list(root, &RelPath::default(), is_installed, &|_| Ok(Digest([0; 32])), &mut listing)?;
    for (path, entry) in listing {
        match entry {
            Entry::File(file) => drop(tree.add_file(&path, fs_err::File::open(root.join(&path))?, file.executable)?),
            Entry::Link(target) => tree.add_link(&path, &target)?,
        }
    }
    let (sha256, size) = measure(&tree.listing);
    tree.finish(sha256).map(|_| (sha256, size))
}

impl Fetcher {
    /// Takes a git package from a checkout that something else made.
    pub fn adopt_checkout(&self, package: &Package, checkout: &Path) -> Result<()> {
        if import(&self.store, checkout, false)?.0 != package.sha256 {
            return Err(failed!("{} is not what the lock pins for {}", checkout.display(), package.name)
                .help("Nix fetches no Git LFS content; pass a whole checkout of such an input in `overrideInputs`"));
        }
        Ok(())
    }

    /// An installed directory as it is now. Files whose metadata has not changed are not read again.
    pub async fn pin_folder(&self, name: &str, version: &Version, path: &str) -> Result<Package> {
        let store = self.store.clone();
        let root = self.project().join(path);
        let (sha256, size) = blocking(move || {
            let stamps = Stamps::load(&store, &root);
            let mut listing = Listing::new();
            list(&root, &RelPath::default(), true, &|file| stamps.digest(file), &mut listing)?;
            stamps.save(&store).map(|()| measure(&listing))
        })
        .await?;
        Ok(Package::new(Registry::Path, name, version, path.to_owned(), size, sha256))
    }
}
