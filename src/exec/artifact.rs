//! A file that one step hands to another: known by its digest, with a way to its bytes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use tokio::sync::OnceCell;

use crate::base::{Digest, Error, Facts, Kind, Result, files};
use crate::remote::Blob;
use crate::schedule::Node;
use crate::sources::SourceFile;
use crate::store::{FileRef, Provenance, Store, Temp};

/// By their paths in a step's root.
pub type Outputs = BTreeMap<String, Artifact>;

#[derive(Clone)]
pub struct Artifact {
    pub file: FileRef,
    pub(super) provenance: Arc<Provenance>,
    pub(super) location: Location,
    /// Runs the step that made it again, with its path among that step's outputs.
    pub(super) rerun: Option<(Node<Arc<Outputs>>, String)>,
}

#[derive(Clone)]
pub(super) enum Location {
    Store,
    Inline(Arc<[u8]>),
    Source(SourceFile),
    /// A temporary file, which lasts while an artifact refers to it.
    Temp(Arc<Temp>),
    /// A record names it. The store or a cache may have it.
    Recorded,
    /// A record names it, and its bytes were not kept. A running build may still hold them.
    Discarded,
    Remote(Arc<RemoteBlob>),
}

/// An output that stays on the cluster until this machine needs its bytes.
pub(super) struct RemoteBlob {
    pub blob: Blob,
    /// `None` if the cluster has lost it.
    pub downloaded: OnceCell<Result<Option<Artifact>>>,
}

/// In a cache key, an artifact is its content.
impl Serialize for Artifact {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (self.file.digest, self.file.executable).serialize(to)
    }
}

impl Artifact {
    pub(super) fn new(file: FileRef, location: Location) -> Self {
        Self { file, provenance: Arc::default(), location, rerun: None }
    }

    pub fn stored(file: FileRef, provenance: Arc<Provenance>) -> Self {
        Self { provenance, ..Self::new(file, Location::Store) }
    }

    pub fn inline(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes: Vec<u8> = bytes.into();
        let file = FileRef { digest: Digest::of(&bytes), size: bytes.len() as u64, executable: false, private: false };
        Self::new(file, Location::Inline(bytes.into()))
    }

    pub(super) fn temporary(temp: Temp) -> Result<Self> {
        Ok(Self::new(FileRef::of(&temp)?, Location::Temp(Arc::new(temp))))
    }

    /// Takes a file from its place, which is in the store's scratch directory.
    pub fn moved(store: &Store, path: &Path) -> Result<Self> {
        let temp = store.temp();
        fs_err::rename(path, &*temp)?;
        Self::temporary(temp)
    }

    pub fn copied(store: &Store, path: &Path) -> Result<Self> {
        let temp = store.temp();
        std::io::copy(&mut fs_err::File::open(path)?, &mut fs_err::File::create(&*temp)?)?;
        Self::temporary(temp)
    }

    pub fn written(store: &Store, bytes: &[u8]) -> Result<Self> {
        let temp = store.temp();
        fs_err::write(&*temp, bytes)?;
        Self::temporary(temp)
    }

    /// Its digest only stands in for the real one, which needs the bytes. It reaches no record.
    pub(super) fn remote(blob: Blob, executable: bool) -> Self {
        let digest = Facts::default().add("on the cluster", blob.hash).key();
        let location = Location::Remote(Arc::new(RemoteBlob { blob, downloaded: OnceCell::new() }));
        Self::new(FileRef { digest, size: blob.size, executable, private: false }, location)
    }

    pub fn source(source: &SourceFile) -> Result<Self> {
        let file = FileRef { digest: source.digest()?, size: source.size(), executable: false, private: false };
        Ok(Self { provenance: source.provenance.clone(), ..Self::new(file, Location::Source(source.clone())) })
    }

    /// The same, with its executable bit.
    pub fn source_with_mode(source: &SourceFile) -> Result<Self> {
        let mut artifact = Self::source(source)?;
        artifact.file.executable = files::is_executable(&fs_err::metadata(&source.on_disk)?);
        Ok(artifact)
    }

    pub fn derived_from(self, other: &Self) -> Self {
        Self { provenance: other.provenance.clone(), ..self }
    }

    pub fn as_source(&self) -> Option<&SourceFile> {
        if let Location::Source(source) = &self.location { Some(source) } else { None }
    }

    /// Whether a step of this process has just written it, and the store does not keep it.
    pub fn is_temporary(&self) -> bool {
        matches!(self.location, Location::Temp(_))
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.location, Location::Remote(_))
    }

    /// Writes its bytes to a new file. A step's output must have been through `Engine::materialize`.
    pub fn write_to(&self, store: &Store, to: &Path) -> Result<()> {
        match &self.location {
            Location::Inline(bytes) => {
                fs_err::write(to, bytes)?;
                if self.file.executable { files::set_executable(to, true) } else { Ok(()) }
            }
            Location::Temp(temp) => files::link_or_copy(temp, to),
            Location::Source(source) => {
                source.copy_to(to)?;
                files::set_executable(to, self.file.executable)
            }
            _ if store.copy_blob(&self.file, to)? => Ok(()),
            _ => Err(self.damaged()),
        }
    }

    fn damaged(&self) -> Error {
        Error::new(Kind::Stale, format!("the store's copy of {:.12} was damaged", self.file.digest))
    }

    /// The same for any stream, which gets wrong bytes if this fails.
    pub fn stream_to(&self, store: &Store, to: &mut impl std::io::Write) -> Result<()> {
        match &self.location {
            Location::Store if store.read_blob(&self.file, &mut *to)? => Ok(()),
            Location::Store => Err(self.damaged()),
            _ => Ok(std::io::copy(&mut fs_err::File::open(&*self.to_temp(store)?)?, to).map(drop)?),
        }
    }

    /// Makes sure that the store has its bytes.
    pub fn keep(&self, store: &Store) -> Result<FileRef> {
        if !matches!(self.location, Location::Store) {
            store.put_file(&self.to_temp(store)?)?;
        }
        Ok(self.file)
    }

    pub fn to_temp(&self, store: &Store) -> Result<Temp> {
        let temp = store.temp();
        self.write_to(store, &temp).map(|()| temp)
    }
}
