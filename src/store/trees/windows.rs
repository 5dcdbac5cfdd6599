//! A tree on Windows, whose directory may differ from its package.

use std::path::{Path, PathBuf};

use super::TreeWriter;
use crate::base::{RelPath, Result, list_some, ui};
use crate::store::Store;
use crate::store::listing::{Entry, files_behind};
use crate::store::windows_names::nameless_path;

/// Next to the `root` of a tree that differs: the package's own listing.
const ORIGINAL: &str = "original";
/// How many files the links of one tree may stand for.
const MOST_LINKED: usize = 100_000;

fn is_link(entry: &Entry) -> bool {
    matches!(entry, Entry::Link(_))
}

impl Store {
    /// A tree's entries as its package had them, each with the place of its content.
    pub fn original(&self, root: &Path) -> Result<Vec<(RelPath, Entry, PathBuf)>> {
        let listing = Self::peek(&root.with_file_name(ORIGINAL))?.map_or_else(|| self.listing(root), Ok)?;
        let place = |path: &RelPath| Some(nameless_path(root, path)).filter(|one| one.exists());
        let entry = |(path, entry): (RelPath, Entry)| (path.clone(), entry, place(&path).unwrap_or(root.join(path)));
        Ok(listing.into_iter().map(entry).collect())
    }
}

impl TreeWriter<'_> {
    /// Puts files in the place of links, and makes `listing` that of the directory.
    pub(super) fn adapt_to_windows(&mut self) -> Result<()> {
        let original = self.listing.clone();
        let mut missing = Vec::new();
        for link in Vec::from_iter(self.links().map(|(path, _)| path.clone())) {
            self.listing.remove(&link);
            self.names.iter_mut().for_each(|names| names.release(&link));
            let (found, directories) = files_behind(&original, &link)?;
            missing.extend(directories);
            if self.listing.len() + found.len() > original.len() + MOST_LINKED {
                missing.push(link);
                continue;
            }
            for (path, source, file) in found.into_iter().filter(|(path, ..)| original.get(path).is_none_or(is_link)) {
                let from = self.path_of(&source);
                self.share_file(&path, &from, file)?;
            }
        }
        for (path, entry) in std::mem::take(&mut self.listing) {
            match self.names.as_mut().and_then(|names| names.on_disk(&path)) {
                Some(name) => drop(self.listing.insert(name, entry)),
                None => missing.push(path),
            }
        }
        if !missing.is_empty() {
            let warning = failed!("Windows cannot hold every name of a package, so it lacks {}", list_some(missing, 8));
            ui::warn(warning.help("its hash is not affected; if a build needs those, run it under WSL2"));
        }
        if self.listing == original { Ok(()) } else { self.store.save(&self.temp.join(ORIGINAL), &original) }
    }
}

#[cfg(test)]
mod tests;
