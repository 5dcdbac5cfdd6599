//! What the file system holds, asked one name at a time. Each answer stands for the whole build.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::FileType;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::file::{DiskFile, SourceFile};
use crate::base::{Result, files, guard, os};
use crate::store::{Provenance, Stamps, Store};

pub(super) type Listing = Vec<(OsString, FileType)>;

/// A directory, whichever links lead to it.
pub(super) struct Directory {
    pub real: PathBuf,
    entries: Mutex<HashMap<String, Entry>>,
    listing: OnceLock<std::io::Result<Listing>>,
}

#[derive(Clone)]
pub(super) enum Entry {
    Missing,
    File(Arc<DiskFile>),
    /// By its real path.
    Directory(Arc<Path>),
}

/// A directory as steps name it, and as it lies on disk.
#[derive(Clone)]
pub struct Place {
    pub path: String,
    pub on_disk: PathBuf,
    provenance: Arc<Provenance>,
    pub(super) directory: Arc<Directory>,
}

impl Place {
    /// `rest` leads from here to `disk`.
    pub(super) fn file(&self, rest: &str, disk: Arc<DiskFile>) -> SourceFile {
        let (path, on_disk) = (format!("{}/{rest}", self.path), self.on_disk.join(rest));
        SourceFile { path, on_disk, provenance: self.provenance.clone(), disk }
    }

    pub(super) fn below(&self, rest: &str, directory: Arc<Directory>) -> Self {
        let (path, on_disk) = (format!("{}/{rest}", self.path), self.on_disk.join(rest));
        Self { path, on_disk, provenance: self.provenance.clone(), directory }
    }
}

impl Directory {
    pub fn listing(&self) -> Result<&Listing, &std::io::Error> {
        let list = || {
            let mut listing = Listing::new();
            for entry in std::fs::read_dir(&self.real)? {
                let entry = entry?;
                match entry.file_type() {
                    Ok(kind) => listing.push((entry.file_name(), kind)),
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(listing)
        };
        self.listing.get_or_init(list).as_ref()
    }
}

pub struct Workspace {
    pub stamps: Arc<Stamps>,
    store: Arc<Store>,
    directories: Mutex<HashMap<Arc<Path>, Arc<Directory>>>,
    files: Mutex<HashMap<PathBuf, Arc<DiskFile>>>,
    unreadable: Mutex<BTreeMap<PathBuf, String>>,
}

impl Workspace {
    pub fn new(store: Arc<Store>, stamps: Arc<Stamps>) -> Self {
        Self { stamps, store, directories: Mutex::default(), files: Mutex::default(), unreadable: Mutex::default() }
    }

    /// The directory `on_disk`, which steps know as `path`.
    pub fn root(&self, path: String, on_disk: PathBuf, provenance: Arc<Provenance>) -> Result<Place> {
        let directory = self.directory(&files::real_path(&on_disk)?);
        Ok(Place { path, on_disk, provenance, directory })
    }

    pub(super) fn directory(&self, real: &Path) -> Arc<Directory> {
        let mut directories = guard(&self.directories);
        if let Some(known) = directories.get(real) {
            return known.clone();
        }
        let new = Arc::new(Directory { real: real.to_owned(), entries: Mutex::default(), listing: OnceLock::new() });
        directories.insert(real.into(), new.clone());
        new
    }

    fn disk_file(&self, real: PathBuf) -> Arc<DiskFile> {
        let mut files = guard(&self.files);
        let serial = files.len() as u64;
        let new = |real: &PathBuf| DiskFile::new(real.clone(), serial, self.stamps.clone(), self.store.clone());
        files.entry(real).or_insert_with_key(|real| Arc::new(new(real))).clone()
    }

    fn inspect(&self, mut path: PathBuf) -> std::io::Result<Entry> {
        let mut metadata = std::fs::symlink_metadata(&path)?;
        if metadata.is_symlink() {
            path = dunce::canonicalize(&path)?;
            metadata = std::fs::metadata(&path)?;
        }
        Ok(match metadata {
            _ if metadata.is_dir() => Entry::Directory(path.into()),
            _ if metadata.is_file() => Entry::File(self.disk_file(path)),
            _ => Entry::Missing,
        })
    }

    /// A link counts as what it points to.
    pub(super) fn entry(&self, directory: &Directory, name: &str) -> Result<Entry> {
        if let Some(known) = guard(&directory.entries).get(name) {
            return Ok(known.clone());
        }
        let entry = match self.inspect(directory.real.join(name)) {
            Ok(entry) => entry,
            Err(error) if os::is_link_loop(&error) => Entry::Missing,
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => Entry::Missing,
                ErrorKind::InvalidFilename | ErrorKind::InvalidInput => Entry::Missing,
                ErrorKind::PermissionDenied => {
                    guard(&self.unreadable).insert(directory.real.clone(), error.to_string());
                    Entry::Missing
                }
                _ => return Err(failed!("cannot read {}: {error}", directory.real.join(name).display())),
            },
        };
        Ok(guard(&directory.entries).entry(name.to_owned()).or_insert(entry).clone())
    }

    /// The same for a name from the directory's listing, which has already told its kind.
    pub(super) fn listed_entry(&self, directory: &Directory, name: &str, kind: FileType) -> Result<Entry> {
        let entry = if kind.is_file() {
            Entry::File(self.disk_file(directory.real.join(name)))
        } else if kind.is_dir() {
            Entry::Directory(directory.real.join(name).into())
        } else {
            return self.entry(directory, name);
        };
        Ok(guard(&directory.entries).entry(name.to_owned()).or_insert(entry).clone())
    }

    /// `rest` has no `.` or `..` part.
    fn descend(&self, from: &Place, rest: &str) -> Result<Entry> {
        let mut entry = Entry::Directory(from.directory.real.as_path().into());
        for name in rest.split('/').filter(|name| !name.is_empty()) {
            let Entry::Directory(real) = entry else { return Ok(Entry::Missing) };
            entry = self.entry(&self.directory(&real), name)?;
        }
        Ok(entry)
    }

    pub fn file(&self, from: &Place, rest: &str) -> Result<Option<SourceFile>> {
        match self.descend(from, rest)? {
            Entry::File(disk) => Ok(Some(from.file(rest, disk))),
            _ => Ok(None),
        }
    }

    pub fn place(&self, from: &Place, rest: &str) -> Result<Option<Place>> {
        match self.descend(from, rest)? {
            _ if rest.is_empty() => Ok(Some(from.clone())),
            Entry::Directory(real) => Ok(Some(from.below(rest, self.directory(&real)))),
            _ => Ok(None),
        }
    }

    /// The directories in which a lookup was refused, each with the reason.
    pub fn unreadable(&self) -> Vec<String> {
        guard(&self.unreadable).iter().map(|(path, why)| format!("{}: {why}", path.display())).collect()
    }
}
