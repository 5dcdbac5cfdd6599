//! Takes some files of a large wheel without the rest. The lock has the hash of the wheel's `RECORD`, which has each
//! file's.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use zip::ZipArchive;

use super::wheel_metadata::{in_dist_info, read_members};
use super::{Fetcher, Package, Part};
use crate::base::{RelPath, Result, Sha256, blocking, ui};
use crate::store::{Entry, Store, TreeWriter};

/// What an extension links, and what those libraries let it use.
const TORCH_LIBRARIES: [&str; 7] = [
    "libc10.so",
    "libc10_cuda.so",
    "libtorch.so",
    "libtorch_cpu.so",
    "libtorch_cuda.so",
    "libtorch_python.so",
    "libgomp",
];

impl Part {
    fn holds(self, path: &str) -> bool {
        match self {
            Self::Headers => path.contains("/include/") && !path.ends_with(".py"),
            Self::Libraries => path
                .strip_prefix("torch/lib/")
                .is_some_and(|name| TORCH_LIBRARIES.iter().any(|start| name.starts_with(start))),
        }
    }
}

/// The hash and the size of each file of a part.
fn listed(record: &[u8], part: Part) -> Result<BTreeMap<String, (Sha256, u64)>> {
    let mut files = BTreeMap::new();
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(record).deserialize() {
        let (path, hash, size): (String, String, Option<u64>) = row?;
        if part.holds(&path) {
            let bytes = URL_SAFE_NO_PAD.decode(hash.trim_start_matches("sha256=").trim_end_matches('='))?;
            let hash = bytes.try_into().map_err(|_| failed!("its RECORD has no SHA-256 for {path}"))?;
            files.insert(path, (Sha256(hash), size.unwrap_or(0)));
        }
    }
    Ok(files)
}

fn add_if_intact(
    tree: &mut TreeWriter,
    path: &RelPath,
    content: impl Read,
    (sha256, size): (Sha256, u64),
) -> Result<bool> {
    tree.add_file(path, content.take(size), false)?;
    Ok(Sha256::of_file(&tree.root().join(path))? == sha256)
}

/// `installed` are directories that may hold the same files, which saves downloading them.
fn extract(
    store: &Store,
    mut wheel: ZipArchive<impl Read + Seek>,
    package: &Package,
    installed: &[PathBuf],
) -> Result<PathBuf> {
    let Some((part, Some(pinned))) = package.part else { return Err(failed!("the lock has no hash of its RECORD")) };
    let record = read_members(&mut wheel, |path| in_dist_info(path) == Some("RECORD"))?.into_values().next();
    let record =
        record.filter(|bytes| Sha256::of(bytes) == pinned).ok_or_else(|| failed!("its RECORD is not the lock's"))?;
    let (mut tree, mut missing) = (store.new_tree()?, Vec::new());
    for (name, expected) in listed(&record, part)? {
        let path: RelPath = name.parse()?;
        let copies = installed.iter().filter_map(|directory| std::fs::File::open(directory.join(&path)).ok());
        let mut copies = copies.filter(|copy| copy.metadata().is_ok_and(|found| found.len() == expected.1));
        if !copies.any(|copy| add_if_intact(&mut tree, &path, copy, expected).unwrap_or(false)) {
            missing.push((wheel.index_for_name(&name).ok_or_else(|| failed!("it lacks {name}"))?, path, expected));
        }
    }
    missing.sort_by_key(|(index, ..)| *index);
    let size = missing
        .iter()
        .filter_map(|(index, ..)| wheel.by_index_data(*index).ok())
        .map(|one| one.compressed_size())
        .sum();
    let what = format!("the {part} of {} {}", package.name, package.version);
    if missing.is_empty() {
        ui::status("Copied", format!("{what} from a Python environment"));
    } else {
        ui::status("Fetching", format!("{what} ({})", ui::size(size)));
    }
    let bar = ui::transfer_bar(&package.name, missing.iter().map(|(_, _, (_, size))| size).sum());
    for (index, path, expected) in missing {
        if !add_if_intact(&mut tree, &path, bar.wrap_read(wheel.by_index(index)?), expected)? {
            return Err(failed!("{path} does not match its RECORD"));
        }
    }
    tree.finish(package.tree_name())
}

fn cut_out(store: &Store, whole: &Path, part: Part, name: String) -> Result<PathBuf> {
    let mut tree = store.new_tree()?;
    for (path, entry) in store.listing(whole)?.into_iter().filter(|(path, _)| part.holds(path.as_str())) {
        match entry {
            Entry::File(file) => tree.share_file(&path, &whole.join(&path), file)?,
            Entry::Link(target) => tree.add_link(&path, &target)?,
        }
    }
    tree.finish(name)
}

impl Fetcher {
    /// The `site-packages` of the active Python environment, and of the project's.
    fn installed(&self) -> Vec<PathBuf> {
        let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
        let prefixes = active.chain([self.project().join(".venv")]);
        let versions = prefixes.filter_map(|prefix| std::fs::read_dir(prefix.join("lib")).ok()).flatten().flatten();
        let found = versions.map(|entry| entry.path().join("site-packages")).filter(|directory| directory.is_dir());
        self.site_packages.get().cloned().into_iter().chain(found).collect()
    }

    async fn by_ranges(&self, package: &Package) -> Result<Option<PathBuf>> {
        let _slot = self.slots.acquire().await?;
        let (store, owned, installed) = (self.store.clone(), package.clone(), self.installed());
        let work = move |wheel| extract(&store, wheel, &owned, &installed);
        self.net.with_zip(&self.address(package).await?, package.size, work).await
    }

    pub(super) async fn unpacked_part(&self, package: &Package, part: Part) -> Result<PathBuf> {
        let (name, whole) = (package.tree_name(), Package { part: None, ..package.clone() });
        let _held = self.store.lock(&name, &package.name).await?;
        if let Some(tree) = self.store.tree(&name)? {
            return Ok(tree);
        }
        let is_kept =
            self.settings.downloads.as_ref().is_some_and(|kept| kept.join(package.sha256.to_string()).exists());
        if !is_kept && !self.net.offline && package.part != Some((part, None)) && self.stored(&whole)?.is_none() {
            match self.by_ranges(package).await {
                Ok(Some(tree)) => {
                    self.downloaded.fetch_add(1, Relaxed);
                    return Ok(tree);
                }
                Ok(None) => ui::status("Note", format!("the index gives only all of {}", package.file_name())),
                Err(why) => ui::status("Note", format!("all of {} is needed, as {why}", package.file_name())),
            }
        }
        let (root, store) = (Box::pin(self.unpacked(&whole)).await?, self.store.clone());
        blocking(move || cut_out(&store, &root, part, name)).await
    }
}
