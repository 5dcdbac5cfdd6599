//! What a key produced, and which files a compile read.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{FileRef, Shelf, Store, found};
use crate::base::{Digest, Result};

/// How many lists of reads are kept for one compile.
const LISTS: usize = 8;
const LARGEST_DOCUMENT: u64 = 64 << 20;

/// Where a result may be used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reuse {
    #[default]
    Anywhere,
    /// It is never pushed: `--kernels`, an unsplit nvcc call or a command with no sandbox made it.
    ThisMachine,
    /// It was made from files that no key covers.
    Never,
}

/// What a result inherits from all that it was built from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The keys, clusters and unsigned caches that it rests on. Empty if all of it was made here.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub signers: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Reuse::is_anywhere")]
    pub reuse: Reuse,
    /// A step was skipped on evidence that it would repeat an earlier output, and has not run since to prove it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unconfirmed: bool,
}

impl Reuse {
    fn is_anywhere(&self) -> bool {
        *self == Self::Anywhere
    }
}

impl Provenance {
    pub fn signed_by(signer: impl Into<String>) -> Self {
        Self { signers: [signer.into()].into(), ..Self::default() }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.signers.extend(other.signers.iter().cloned());
        self.reuse = self.reuse.max(other.reuse);
        self.is_unconfirmed |= other.is_unconfirmed;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub outputs: BTreeMap<String, FileRef>,
    /// What the tools printed, by the source that it concerns.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub logs: BTreeMap<String, String>,
    /// How long a launched compile took.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub milliseconds: Option<u64>,
    #[serde(flatten)]
    pub provenance: Provenance,
    /// It came from a cache as it is, so its one signer made it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_downloaded: bool,
}

/// A record's key, and the key of its lists of reads. They are equal if it reads from no view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id {
    pub base: Digest,
    pub key: Digest,
}

/// What else a launched compile depended on. A cache may supply these, so none runs a program that it names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Question {
    /// The content of one of the compiler's own files, or its absence.
    CompilerFile(String),
    /// The program of this name, in these directories or else on `PATH`.
    Program {
        name: String,
        directories: Vec<String>,
    },
    /// What the loader finds for these names in `LD_LIBRARY_PATH`, and what its own list has for those in `cached`.
    Libraries {
        names: BTreeSet<String>,
        cached: BTreeSet<String>,
    },
    Exists(String),
    /// Where a path leads, with its links followed.
    RealPath(String),
    /// A file's modification time.
    Time(String),
    /// The place of a directory whose name the key leaves out.
    Root(usize),
    WorkingDirectory,
    Processor,
    Gpus,
    /// The language and the colours of messages.
    MessageStyle,
}

/// What a compile asked of the user's directories.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reads {
    /// The files that it read.
    pub files: BTreeSet<String>,
    /// The names that it may have looked for on the include path. A new file there may shadow a header.
    pub names: BTreeSet<String>,
    /// The directories that its flags add to that path.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub directories: BTreeSet<String>,
    /// The other paths that it may have tried, as beside a file with `#include "name"`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub paths: BTreeSet<String>,
    /// The assembler may be told to read a file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_incbin: bool,
    /// It built a `__has_include` argument with macros, so any file's presence may matter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub any_name: bool,
    /// Flags name these, so a new file whose path starts with one may be read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub prefixes: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub questions: BTreeSet<Question>,
}

impl Reads {
    pub fn absorb(&mut self, other: &Self) {
        let Self { files, names, directories, paths, has_incbin, any_name, prefixes, questions } = other;
        for (mine, theirs) in [
            (&mut self.files, files),
            (&mut self.names, names),
            (&mut self.directories, directories),
            (&mut self.paths, paths),
            (&mut self.prefixes, prefixes),
        ] {
            let new: Vec<String> = theirs.difference(mine).cloned().collect();
            mine.extend(new);
        }
        self.questions.extend(questions.iter().cloned());
        self.has_incbin |= has_incbin;
        self.any_name |= any_name;
    }
}

/// JSON in zstd, whose checksum turns any damage into a miss.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(value)?;
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    encoder.include_checksum(true)?;
    encoder.set_pledged_src_size(Some(json.len() as u64))?;
    encoder.write_all(&json)?;
    Ok(encoder.finish()?)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let mut json = Vec::new();
    zstd::Decoder::with_buffer(bytes).ok()?.take(LARGEST_DOCUMENT).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

impl Store {
    pub fn load<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        if self.claim(path) { Self::peek(path) } else { Ok(None) }
    }

    /// Reads a document without marking it as used.
    pub(super) fn peek<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
        Ok(found(path, std::fs::read(path))?.and_then(|bytes| decode(&bytes)))
    }

    pub fn save(&self, path: &Path, value: &impl Serialize) -> Result<()> {
        self.write(path, &encode(value)?)
    }

    pub fn record(&self, key: Digest) -> Result<Option<Record>> {
        self.load(&self.path(Shelf::Records, key))
    }

    pub fn put_record(&self, id: Id, record: &Record, reads: &Reads) -> Result<()> {
        self.save(&self.path(Shelf::Records, id.key), record)?;
        if id.base == id.key { Ok(()) } else { self.add_reads(id.base, reads) }
    }

    pub(super) fn parts_path(&self, key: Digest) -> std::path::PathBuf {
        self.path(Shelf::Records, format!("{key}.parts"))
    }

    /// Notes the records that one was made from, for pushing and for garbage collection.
    pub fn put_parts(&self, key: Digest, parts: &[Id]) -> Result<()> {
        if parts.is_empty() { Ok(()) } else { self.save(&self.parts_path(key), &parts) }
    }

    /// These records and all that they were made from.
    pub fn closure(&self, top: &[Id]) -> Result<Vec<Id>> {
        let (mut all, mut pending) = (BTreeSet::new(), top.to_vec());
        while let Some(id) = pending.pop() {
            if all.insert(id) {
                pending.extend(Self::peek::<Vec<Id>>(&self.parts_path(id.key))?.unwrap_or_default());
            }
        }
        Ok(all.into_iter().collect())
    }

    /// Newest first.
    pub fn reads(&self, key: Digest) -> Result<Vec<Reads>> {
        Ok(self.load(&self.path(Shelf::Reads, key))?.unwrap_or_default())
    }

    fn add_reads(&self, key: Digest, reads: &Reads) -> Result<()> {
        let known = self.reads(key)?;
        if known.contains(reads) {
            return Ok(());
        }
        let lists: Vec<&Reads> = [reads].into_iter().chain(&known).take(LISTS).collect();
        self.save(&self.path(Shelf::Reads, key), &lists)
    }
}
