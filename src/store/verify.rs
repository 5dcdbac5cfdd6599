//! Checks every entry of the store against its name.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::blobs::expand;
use super::{Entry, Shelf, Store};
use crate::base::{Digest, Result, files};

/// Digests by inode, as trees share most of their files.
pub(super) type Seen = HashMap<u64, Option<Digest>>;

fn digest_of(path: &Path, seen: &mut Seen) -> Option<Digest> {
    let metadata = std::fs::symlink_metadata(path).ok().filter(|found| found.is_file())?;
    *seen.entry(metadata.ino()).or_insert_with(|| Digest::of_file(path).ok())
}

impl Store {
    pub(super) fn is_tree_intact(&self, tree: &Path, seen: &mut Seen) -> bool {
        let root = tree.join("root");
        let Ok(listing) = self.listing(&root) else { return false };
        let count =
            walkdir::WalkDir::new(&root).into_iter().flatten().filter(|entry| !entry.file_type().is_dir()).count();
        let is_intact = |(path, entry): (&crate::base::RelPath, &Entry)| match (entry, root.join(path)) {
            (Entry::File(file), path) => {
                digest_of(&path, seen) == Some(file.digest)
                    && path.metadata().is_ok_and(|found| files::is_executable(&found) == file.executable)
            }
            (Entry::Link(target), path) => std::fs::read_link(path).is_ok_and(|found| found == Path::new(target)),
        };
        count == listing.len() && listing.iter().all(is_intact)
    }

    /// Returns how many entries were checked, and the damaged ones. Removing those is all the repair that is
    /// needed, as the next build makes or fetches them again.
    pub fn verify(&self, repair: bool) -> Result<(usize, Vec<PathBuf>)> {
        let (mut seen, mut checked, mut damaged) = (Seen::new(), 0, Vec::new());
        for shelf in [Shelf::Blobs, Shelf::Records, Shelf::Reads, Shelf::Trees, Shelf::Files] {
            for path in self.entries(shelf) {
                let named = path.file_name().and_then(|name| name.to_str()?.get(..64)?.parse::<Digest>().ok());
                let is_intact = named.is_some_and(|digest| match shelf {
                    Shelf::Blobs => std::fs::File::open(&path).is_ok_and(|blob| {
                        expand(blob, digest, u64::MAX, std::io::sink()).is_ok_and(|found| found.is_some())
                    }),
                    Shelf::Trees => self.is_tree_intact(&path, &mut seen),
                    Shelf::Files => digest_of(&path, &mut seen) == Some(digest),
                    _ => Self::peek::<serde::de::IgnoredAny>(&path).is_some(),
                });
                checked += 1;
                damaged.extend((!is_intact && path.exists()).then_some(path));
            }
        }
        for path in damaged.iter().filter(|_| repair) {
            self.discard(path, SystemTime::now() + Duration::from_secs(1 << 30))?;
        }
        Ok((checked, damaged))
    }
}
