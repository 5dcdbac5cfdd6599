//! The user's files as steps see them: listed once, digested once, and copied before any tool reads them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use crate::base::{Digest, Error, Facts, Hashing, Kind, Result, blocking, files, locked};
use crate::store::{Reads, Stamps, Store, Temp};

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
const GENERATED: [&str; 5] = ["CACHEDIR.TAG", ".cudabuild-result", "pyvenv.cfg", "CMakeCache.txt", "conda-meta"];

fn has_extension(name: &str, among: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| among.split(' ').any(|known| known == extension))
}

pub(super) fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub struct SourceFile {
    /// In a step's root.
    pub path: String,
    pub on_disk: PathBuf,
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
        std::io::copy(&mut from, &mut writer)?;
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
}

impl Workspace {
    pub fn new(stamps: Arc<Stamps>) -> Self {
        Self { stamps, files: Mutex::default(), folders: Mutex::default(), listed: Mutex::default() }
    }

    pub fn file(&self, path: String, on_disk: PathBuf) -> Arc<SourceFile> {
        let new = || {
            Arc::new(SourceFile { path: path.clone(), on_disk, digest: OnceLock::new(), stamps: self.stamps.clone() })
        };
        locked(&self.files).entry(path.clone()).or_insert_with(new).clone()
    }

    /// The files in and under a folder, in order. Links count as what they point to.
    pub fn folder(&self, path: &str, on_disk: &Path) -> Result<Files> {
        if let Some(files) = locked(&self.folders).get(path) {
            return Ok(files.clone());
        }
        let (start, folders) = (format!("{path}/"), locked(&self.folders));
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
        Ok(locked(&self.folders).entry(path.to_owned()).or_insert(Arc::new(files)).clone())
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
        let identity = fs_err::metadata(on_disk).map(|metadata| (metadata.dev(), metadata.ino()))?;
        let entries = match fs_err::read_dir(on_disk) {
            Ok(entries) => entries
                .flatten()
                .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.file_type().ok()?))),
            Err(error) if above.is_empty() => return Err(error.into()),
            Err(_) => return Ok(()),
        };
        let entries: Vec<(String, std::fs::FileType)> = entries.collect();
        let is_generated = entries.iter().any(|(name, _)| GENERATED.contains(&name.as_str()));
        if above.contains(&identity) || is_generated && !above.is_empty() {
            return Ok(());
        }
        if above.is_empty() {
            locked(&self.listed).insert(on_disk.components().collect());
        }
        above.push(identity);
        for (name, kind) in entries {
            let (is_code, place) = (has_extension(&name, CODE), on_disk.join(&name));
            let kind = if kind.is_symlink() {
                std::fs::metadata(&place).map_or(kind, |target| target.file_type())
            } else {
                kind
            };
            let is_small = || {
                !has_extension(&name, BINARY) && std::fs::metadata(&place).is_ok_and(|file| file.len() <= LARGEST_OTHER)
            };
            if kind.is_dir() && !name.starts_with('.') && name != "node_modules" {
                self.walk(&format!("{path}/{name}"), &place, kinds, above, files)?;
            } else if kind.is_file() && (is_code || !name.starts_with('.') && (kinds == Kinds::All || is_small())) {
                files.push(self.file(format!("{path}/{name}"), place));
            }
        }
        above.pop();
        Ok(())
    }
}

/// The files that one target may include.
pub struct View {
    pub(super) files: BTreeMap<String, Arc<SourceFile>>,
    /// Files and folders, by the last part of their paths.
    by_name: HashMap<String, Vec<String>>,
    twins: OnceLock<BTreeSet<String>>,
    snapshot: tokio::sync::OnceCell<Result<Temp>>,
}

impl View {
    pub fn new(files: impl IntoIterator<Item = Arc<SourceFile>>) -> Self {
        let files: BTreeMap<_, _> = files.into_iter().map(|file| (file.path.clone(), file)).collect();
        let mut by_name = HashMap::<String, Vec<String>>::with_capacity(files.len());
        let mut last = "";
        for path in files.keys() {
            let ends = path.match_indices('/').map(|(at, _)| at).filter(|at| !last.starts_with(&path[..=*at]));
            for part in ends.map(|at| &path[..at]).chain([path.as_str()]) {
                by_name.entry(last_part(part).to_owned()).or_default().push(part.to_owned());
            }
            last = path;
        }
        Self { files, by_name, twins: OnceLock::new(), snapshot: tokio::sync::OnceCell::new() }
    }

    pub fn file(&self, path: &str) -> Option<&Arc<SourceFile>> {
        self.files.get(path)
    }

    /// A file with this name, in any folder.
    pub fn named(&self, name: &str) -> Option<&Arc<SourceFile>> {
        self.by_name.get(name)?.iter().find_map(|path| self.files.get(path))
    }

    /// Whether a file may have `#pragma once`, and another has the same bytes. Only their times tell gcc which is which.
    pub(super) fn is_twin(&self, path: &str) -> bool {
        let find = || {
            let mut alike = HashMap::<_, Vec<&Arc<SourceFile>>>::new();
            self.files.values().for_each(|file| alike.entry(file.digest().ok()).or_default().push(file));
            let has_once = |file: &SourceFile| {
                std::fs::read(&file.on_disk).map_or(true, |text| memchr::memmem::find(&text, b"once").is_some())
            };
            let twins = alike.into_values().filter(|files| files.len() > 1 && has_once(files[0]));
            twins.flatten().map(|file| file.path.clone()).collect()
        };
        self.twins.get_or_init(find).contains(path)
    }

    /// How this view answers what a compile once asked. `None` if a file that it read is gone.
    pub fn facts(&self, reads: &Reads) -> Result<Option<Facts>> {
        let mut facts = Facts::default();
        for path in &reads.files {
            let Some(file) = self.files.get(path) else { return Ok(None) };
            facts.add(path, file.digest()?);
        }
        let named = reads.names.iter().filter_map(|name| self.by_name.get(name)).flatten();
        let is_header = |path: &&String| has_extension(path, CODE) || !last_part(path).contains('.');
        let any = self.files.keys().take_while(|_| reads.any_name).filter(is_header);
        for path in named.chain(any).filter(|path| !reads.files.contains(*path)) {
            facts.add(path, Digest([0; 32]));
        }
        // Two lists may meet the same files, and only the list says which absences were checked.
        facts.words("the names looked up", reads.names.iter().map(String::as_str).chain(reads.any_name.then_some("*")));
        Ok(Some(facts))
    }

    /// A private copy, which no edit can reach while a tool reads it.
    pub(super) async fn snapshot(&self, store: &Store) -> Result<&Path> {
        let copy = || async {
            let (temp, files) = (store.temp(), self.files.values().cloned().collect::<Vec<_>>());
            blocking(move || {
                [PROJECT, INPUTS].iter().try_for_each(|top| fs_err::create_dir_all(temp.join(top)))?;
                let mut made = PathBuf::new();
                for file in files {
                    let to = temp.join(&file.path);
                    if to.parent() != Some(&made) {
                        files::create_parent(&to)?;
                        made = to.with_file_name("");
                    }
                    file.copy_to(&to)?;
                }
                Ok(temp)
            })
            .await
        };
        self.snapshot.get_or_init(copy).await.as_ref().map(|temp| temp.as_path()).map_err(Error::clone)
    }
}
