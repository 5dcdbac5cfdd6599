//! The user's files: listed once, digested once, and copied before any tool reads them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use crate::base::{Digest, Error, Hashing, Kind, Result, files, guard};
use crate::cache::SecretKey;
use crate::store::{MARK, Stamps};

/// Where the project's files, and each input's, lie in a step's root.
pub const PROJECT: &str = "project";
pub const INPUTS: &str = "inputs";

const CODE: &str = "h hh hpp hxx h++ cuh inl inc ipp tcc tpp def cu c cc cpp cxx c++ C";
/// Never included, and often large. gcc would take a `.gch` in place of a header without listing it.
const BINARY: &str =
    "o a so gch pch pyc rlib whl zip gz xz zst tar pt pth onnx safetensors gguf npy npz nsys-rep ncu-rep";
/// A file of no known kind is left out above this size.
const LARGEST_OTHER: u64 = 4 << 20;
/// A folder that holds one of these was made by a tool, and is left out unless it is declared itself.
const GENERATED: [&str; 5] = ["CACHEDIR.TAG", MARK, "pyvenv.cfg", "CMakeCache.txt", "conda-meta"];

fn has_extension(name: &str, among: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| among.split(' ').any(|known| known == extension))
}

pub(super) fn is_code(name: &str) -> bool {
    has_extension(name, CODE)
}

pub(super) fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub struct SourceFile {
    /// In a step's root.
    pub path: String,
    pub on_disk: PathBuf,
    /// Whose word it rests on, if a command made it.
    pub(super) signers: Arc<BTreeSet<String>>,
    /// The first digest seen. All keys of one build agree on it.
    digest: OnceLock<Digest>,
    stamps: Arc<Stamps>,
}

impl SourceFile {
    pub fn digest(&self) -> Result<Digest> {
        if let Some(digest) = self.digest.get() {
            return Ok(*digest);
        }
        let digest = self.stamps.digest(&self.on_disk).map_err(|error| self.or_gone(error))?;
        Ok(*self.digest.get_or_init(|| digest))
    }

    /// Whether it is no longer what the build read.
    pub fn is_edited(&self) -> bool {
        self.digest.get().is_some_and(|seen| self.stamps.digest(&self.on_disk).ok() != Some(*seen))
    }

    pub fn size(&self) -> u64 {
        std::fs::metadata(&self.on_disk).map_or(0, |metadata| metadata.len())
    }

    pub fn is_secret_key(&self) -> bool {
        SecretKey::is_in(&self.on_disk, self.size())
    }

    /// The very bytes that keys are made from.
    pub fn read(&self) -> Result<Vec<u8>> {
        let bytes = fs_err::read(&self.on_disk).map_err(|error| self.or_gone(error.into()))?;
        let digest = Digest::of(&bytes);
        if *self.digest.get_or_init(|| digest) == digest { Ok(bytes) } else { Err(self.changed()) }
    }

    fn changed(&self) -> Error {
        Error::new(Kind::Stale, format!("{} changed during the build", self.on_disk.display()))
    }

    fn or_gone(&self, error: Error) -> Error {
        if self.on_disk.exists() { error } else { self.changed() }
    }

    /// Copies the very bytes that keys were made from, or fails.
    pub(super) fn copy_to(&self, to: &Path) -> Result<()> {
        let mut from = fs_err::File::open(&self.on_disk).map_err(|error| self.or_gone(error.into()))?;
        let mut writer = Hashing::new(fs_err::File::create(to)?);
        if SecretKey::is_in(to, std::io::copy(&mut from, &mut writer)?) {
            let error = invalid!("{} is a secret key, which no step may read", self.on_disk.display());
            return Err(error.help("move it out of the project"));
        }
        let (digest, copy) = writer.finish();
        if *self.digest.get_or_init(|| digest) != digest {
            return Err(self.changed());
        }
        // `#pragma once` takes two headers with equal times and contents for one file, so each path gets its own time.
        let [a, b, c, ..] = Digest::of(&self.path).0;
        Ok(copy.set_modified(files::fixed_time(u32::from_le_bytes([a, b, c, 0]).into()))?)
    }
}

type Files = Arc<Vec<Arc<SourceFile>>>;

/// Which files a listing holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Kinds {
    /// Those that a compile may include.
    Text,
    All,
}

/// Lists each folder at most once in a build.
pub struct Workspace {
    pub stamps: Arc<Stamps>,
    files: Mutex<HashMap<String, Arc<SourceFile>>>,
    folders: Mutex<HashMap<String, Files>>,
    /// The folders that were listed. A new file in or under one may change the build.
    pub listed: Mutex<BTreeSet<PathBuf>>,
    /// The folders that could not be listed, by their paths in a step's root, with the reason.
    pub unreadable: Mutex<BTreeMap<String, String>>,
    /// The signers of each command's outputs, by their folder in a step's root.
    pub signers: BTreeMap<String, Arc<BTreeSet<String>>>,
}

impl Workspace {
    pub fn new(stamps: Arc<Stamps>) -> Self {
        Self {
            stamps,
            files: Mutex::default(),
            folders: Mutex::default(),
            listed: Mutex::default(),
            unreadable: Mutex::default(),
            signers: BTreeMap::new(),
        }
    }

    pub fn file(&self, path: String, on_disk: PathBuf) -> Arc<SourceFile> {
        let new = || {
            let made = self.signers.iter().find(|(folder, _)| Path::new(&path).starts_with(folder));
            let signers = made.map(|(_, signers)| signers.clone()).unwrap_or_default();
            Arc::new(SourceFile {
                path: path.clone(),
                on_disk,
                signers,
                digest: OnceLock::new(),
                stamps: self.stamps.clone(),
            })
        };
        guard(&self.files).entry(path.clone()).or_insert_with(new).clone()
    }

    /// The files in and under a folder, in order. Links count as what they point to.
    pub fn folder(&self, path: &str, on_disk: &Path) -> Result<Files> {
        if let Some(files) = guard(&self.folders).get(path) {
            return Ok(files.clone());
        }
        let (start, folders) = (format!("{path}/"), guard(&self.folders));
        let above =
            path.rmatch_indices('/').find_map(|(at, _)| folders.get(&path[..at])).map_or(&[][..], |files| files);
        let within = above[above.partition_point(|file| file.path < start)..]
            .iter()
            .take_while(|file| file.path.starts_with(&start));
        let mut files: Vec<_> = within.cloned().collect();
        drop(folders);
        // The listing of a folder above has this one's files, unless it left them out.
        if files.is_empty() {
            self.walk(path, on_disk, Kinds::Text, &mut Vec::new(), &mut files)?;
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(guard(&self.folders).entry(path.to_owned()).or_insert(Arc::new(files)).clone())
    }

    pub fn files(&self, path: &str, on_disk: &Path, kinds: Kinds) -> Result<Files> {
        if kinds == Kinds::Text {
            return self.folder(path, on_disk);
        }
        let mut files = Vec::new();
        self.walk(path, on_disk, kinds, &mut Vec::new(), &mut files)?;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Arc::new(files))
    }

    fn walk(
        &self,
        path: &str,
        on_disk: &Path,
        kinds: Kinds,
        above: &mut Vec<(u64, u64)>,
        files: &mut Vec<Arc<SourceFile>>,
    ) -> Result<()> {
        let entries = match fs_err::read_dir(on_disk) {
            Ok(entries) => entries
                .flatten()
                .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.file_type().ok()?))),
            Err(error) if above.is_empty() => return Err(error.into()),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                guard(&self.unreadable).insert(path.to_owned(), error.to_string());
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        };
        let identity = fs_err::metadata(on_disk).map(|metadata| (metadata.dev(), metadata.ino()))?;
        let entries: Vec<(String, std::fs::FileType)> = entries.collect();
        let is_generated = entries.iter().any(|(name, _)| GENERATED.contains(&name.as_str()));
        if above.contains(&identity) || is_generated && !above.is_empty() {
            return Ok(());
        }
        if above.is_empty() {
            guard(&self.listed).insert(on_disk.components().collect());
        }
        above.push(identity);
        for (name, kind) in entries {
            let place = on_disk.join(&name);
            let kind = if kind.is_symlink() {
                std::fs::metadata(&place).map_or(kind, |target| target.file_type())
            } else {
                kind
            };
            let may_be_included = || {
                let is_fit = |size| size <= LARGEST_OTHER && !SecretKey::is_in(&place, size);
                !has_extension(&name, BINARY) && std::fs::metadata(&place).is_ok_and(|file| is_fit(file.len()))
            };
            let is_precompiled = kinds == Kinds::Text && name.ends_with(".gch");
            if kind.is_dir() && !name.starts_with('.') && name != "node_modules" && !is_precompiled {
                self.walk(&format!("{path}/{name}"), &place, kinds, above, files)?;
            } else if kind.is_file()
                && (is_code(&name) || !name.starts_with('.') && (kinds == Kinds::All || may_be_included()))
            {
                files.push(self.file(format!("{path}/{name}"), place));
            }
        }
        above.pop();
        Ok(())
    }
}
