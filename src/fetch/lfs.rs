//! Finds the pointers that Git LFS leaves in place of files, which no build may take for their content.

use std::path::Path;

use super::{Fetcher, Package, Registry};
use crate::base::{RelPath, Result, list_some};
use crate::store::{Entry, Listing};

/// Those of a pointer with up to three extensions. Only files of such a size are read.
const SIZES: std::ops::Range<u64> = 120..440;

fn is_pointer(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let has =
        |key: &str, is_value: fn(&str) -> bool| text.lines().any(|line| line.strip_prefix(key).is_some_and(is_value));
    text.starts_with("version https://")
        && has("oid sha256:", |hash| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
        && has("size ", |size| size.parse::<u64>().is_ok())
}

/// In a checkout, only those below a `.gitattributes` that uses LFS count. An archive may have left that file out.
fn pointers(root: &Path, listing: &Listing, is_checkout: bool) -> Result<Vec<RelPath>> {
    let files = || {
        listing.iter().filter_map(|(path, entry)| if let Entry::File(file) = entry { Some((path, file)) } else { None })
    };
    let mut folders = if is_checkout { Vec::new() } else { vec![RelPath::default()] };
    for (path, _) in files().filter(|(path, _)| is_checkout && path.name() == ".gitattributes") {
        if memchr::memmem::find(&fs_err::read(root.join(path))?, b"filter=lfs").is_some() {
            folders.push(path.parent());
        }
    }
    let is_below = |path: &RelPath| folders.iter().any(|folder| Path::new(path.as_str()).starts_with(folder.as_str()));
    let mut found = Vec::new();
    for (path, _) in files().filter(|(path, file)| SIZES.contains(&file.size) && is_below(path)) {
        if is_pointer(&fs_err::read(root.join(path))?) {
            found.push(path.clone());
        }
    }
    Ok(found)
}

impl Fetcher {
    pub(super) fn pointers_in(&self, root: &Path, source: Registry) -> Result<Vec<RelPath>> {
        pointers(root, &self.store.listing(root)?, source == Registry::Git)
    }

    /// False too if the store does not have the package.
    pub fn has_pointers(&self, package: &Package) -> Result<bool> {
        self.stored(package)?.map_or(Ok(false), |root| Ok(!self.pointers_in(&root, package.source)?.is_empty()))
    }

    pub(super) fn refuse_pointers(&self, package: &Package, root: &Path) -> Result<()> {
        let found = self.pointers_in(root, package.source)?;
        if found.is_empty() {
            return Ok(());
        }
        let error = failed!("input `{}` has Git LFS pointers in place of {}", package.name, list_some(found, 3));
        Err(error.help(match package.source {
            Registry::Git => "run `cudabuild lock`, which pins the same commit with their content",
            _ => "take it with `git = ...`, which fetches their content, or from an archive that has that",
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_pointer_is_known_and_a_text_that_quotes_one_is_not(hash in "[0-9a-f]{64}", size: u64, end in "\r?\n") {
            let pointer = format!("version https://git-lfs.github.com/spec/v1{end}oid sha256:{hash}{end}size {size}{end}");
            assert!(is_pointer(pointer.as_bytes()) && SIZES.contains(&(pointer.len() as u64)));
            assert!(!is_pointer(format!("For example:\n{pointer}").as_bytes()));
        }
    }
}
