//! The file that lists what cudabuild wrote in a result directory. Anything else there is the user's.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::is_untouched;
use crate::base::{Digest, RelPath, Result};

pub const MARK: &str = ".cudabuild-result";
const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    version: u32,
    pub files: BTreeSet<RelPath>,
    /// Each file's digest when it was written. The first release did not record this.
    #[serde(default)]
    pub digests: BTreeMap<RelPath, Digest>,
}

pub(super) enum Reading {
    Missing,
    Damaged,
    Whole(Mark),
}

impl Mark {
    pub fn new(digests: BTreeMap<RelPath, Digest>) -> Self {
        Self { version: VERSION, files: digests.keys().cloned().collect(), digests }
    }

    pub fn link_digest(target: &Path) -> Digest {
        Digest::of([b"a link to ", target.as_os_str().as_encoded_bytes()].concat())
    }

    pub(super) fn read(path: &Path) -> Result<Reading> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let bytes = match fs_err::read(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(Reading::Missing);
            }
            read => read?,
        };
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(mark) if mark.version == VERSION => Ok(Reading::Whole(mark)),
            _ => match serde_json::from_slice(&bytes) {
                Ok(Head { version }) if version > VERSION => {
                    let error =
                        invalid!("{} has format {version}, and this cudabuild reads format {VERSION}", path.display());
                    Err(error.help("upgrade cudabuild, or choose another directory with --out-dir"))
                }
                _ => Ok(Reading::Damaged),
            },
        }
    }

    pub(super) fn forget(&mut self, path: &RelPath) {
        self.files.remove(path);
        self.digests.remove(path);
    }

    /// Whether `path` in `folder` still holds what was written there.
    pub(super) fn is_as_written(&self, folder: &Path, path: &RelPath) -> bool {
        let place = folder.join(path);
        let Ok(metadata) = place.symlink_metadata() else { return false };
        match self.digests.get(path) {
            _ if metadata.is_dir() => false,
            None => true,
            Some(digest) if metadata.is_symlink() => {
                place.read_link().is_ok_and(|target| Self::link_digest(&target) == *digest)
            }
            Some(digest) => {
                is_untouched(&metadata) || metadata.is_file() && Digest::of_file(&place).is_ok_and(|now| now == *digest)
            }
        }
    }
}
