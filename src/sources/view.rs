//! The files that one target may include, and how they answer the lookups that a compile once made.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

use super::file::SourceFile;
use super::glob::Walker;
use super::workspace::{Directory, Entry, Place};
use crate::base::{Digest, Facts, Kind, Result, guard};
use crate::compiler::{Language, is_header};
use crate::includes::may_answer;
use crate::store::Reads;

/// Where the project's files, and each input's, lie in a step's root.
pub const PROJECT: &str = "project";
pub const INPUTS: &str = "inputs";

const BINARY: [&str; 22] = [
    "o",
    "a",
    "so",
    "gch",
    "pch",
    "pyc",
    "rlib",
    "whl",
    "zip",
    "gz",
    "xz",
    "zst",
    "tar",
    "pt",
    "pth",
    "onnx",
    "safetensors",
    "gguf",
    "npy",
    "npz",
    "nsys-rep",
    "ncu-rep",
];
/// A flag that may lead to any file is not taken to lead to one of an unknown kind above this size.
const LARGEST_OTHER: u64 = 4 << 20;

/// A file, as a tool's way of spelling its path leads to it.
#[derive(Clone)]
pub struct Located {
    /// Its `path` is where a step's root must hold it, for that spelling to work there.
    pub file: SourceFile,
    /// That path, or the spelling itself if a `..` in it leaves a link.
    pub name: String,
    /// The directories that the spelling enters and leaves again.
    pub detours: Vec<String>,
}

impl Located {
    pub fn plain(file: SourceFile) -> Self {
        Self { name: file.path.clone(), file, detours: Vec::new() }
    }

    pub fn directory(&self) -> &str {
        self.name.rsplit_once('/').map_or("", |(directory, _)| directory)
    }
}

/// A path that a tool may have tried, and the file there.
pub type Hit = (String, Located);

pub struct View {
    walker: Arc<Walker>,
    /// The project and the inputs that the target names. It may include any file under them.
    roots: Vec<Arc<Place>>,
    pub include: Vec<Arc<Place>>,
    /// The directories of its sources.
    own: Vec<Arc<Place>>,
    searched: Mutex<HashMap<String, Arc<[Hit]>>>,
    nearby: OnceLock<Result<Vec<SourceFile>>>,
}

impl View {
    pub fn new(walker: Arc<Walker>, roots: Vec<Arc<Place>>, include: Vec<Arc<Place>>, own: Vec<Arc<Place>>) -> Self {
        Self { walker, roots, include, own, searched: Mutex::default(), nearby: OnceLock::new() }
    }

    /// The include directories, and those of the sources.
    pub fn declared(&self) -> impl Iterator<Item = &Arc<Place>> {
        self.include.iter().chain(&self.own)
    }

    /// Follows a path from a step's root as the kernel would on the user's disk, where `..` leaves a link's target.
    pub(super) fn locate(&self, spelt: &str) -> Result<Option<Located>> {
        let workspace = &self.walker.workspace;
        let relative = spelt.strip_prefix("/proc/self/cwd/").unwrap_or(spelt);
        if relative.starts_with('/') {
            return Ok(None);
        }
        let mut parts = relative.split('/').filter(|part| !part.is_empty() && *part != ".").peekable();
        // The way down so far. The step's root and `inputs/` are no directories of the user's.
        let (mut names, mut directories, mut root) = (Vec::new(), Vec::new(), None::<&Arc<Place>>);
        let (mut detours, mut has_left_a_link) = (Vec::new(), false);
        while let Some(part) = parts.next() {
            if part == ".." {
                detours.push(names.join("/"));
                if names.pop().is_none() {
                    return Ok(None);
                }
                let left: Option<Arc<Directory>> = directories.pop();
                if let (Some(left), Some(above)) = (left, directories.last_mut()) {
                    let parent = workspace.directory(left.real.parent().unwrap_or(&left.real));
                    has_left_a_link |= !Arc::ptr_eq(&parent, above);
                    *above = parent;
                }
                continue;
            }
            names.push(part);
            let (Some(directory), Some(top)) = (directories.last(), root) else {
                let path = names.join("/");
                root = self.roots.iter().find(|root| root.path == path);
                match root {
                    Some(root) => directories.push(root.directory.clone()),
                    None if path == INPUTS => {}
                    None => return Ok(None),
                }
                continue;
            };
            match workspace.entry(directory, part)? {
                Entry::Directory(real) => directories.push(workspace.directory(&real)),
                Entry::File(disk) if parts.peek().is_none() => {
                    let file = top.file(&names[names.len() - directories.len()..].join("/"), disk);
                    let name = if has_left_a_link { relative.to_owned() } else { file.path.clone() };
                    return Ok(Some(Located { file, name, detours }));
                }
                _ => return Ok(None),
            }
        }
        Ok(None)
    }

    pub fn file(&self, path: &str) -> Result<Option<SourceFile>> {
        Ok(self.locate(path)?.map(|located| located.file))
    }

    pub(super) fn hit(&self, path: String) -> Result<Option<Hit>> {
        Ok(self.locate(&path)?.map(|located| (path, located)))
    }

    /// Every file that `name` finds on the include path, in the `directories` that flags add, or in the step's root.
    pub(super) fn search<'a>(&self, name: &str, directories: impl IntoIterator<Item = &'a String>) -> Result<Vec<Hit>> {
        let known = guard(&self.searched).get(name).cloned();
        let mut hits = match known {
            Some(hits) => hits.to_vec(),
            None => {
                let mut hits = Vec::new();
                hits.extend(self.hit(name.to_owned())?);
                let first = name.split('/').next().unwrap_or_default();
                let is_plain = first != "." && first != "..";
                let include: &[Arc<Place>] = if name.starts_with('/') { &[] } else { &self.include };
                for place in include {
                    if !is_plain || !matches!(self.walker.workspace.entry(&place.directory, first)?, Entry::Missing) {
                        hits.extend(self.hit(format!("{}/{name}", place.path))?);
                    }
                }
                guard(&self.searched).insert(name.to_owned(), hits.as_slice().into());
                hits
            }
        };
        for directory in directories {
            hits.extend(self.hit(format!("{directory}/{name}"))?);
        }
        Ok(hits)
    }

    /// Every file under the declared directories. Only a compile that may have looked anywhere pays for this.
    fn nearby(&self) -> Result<&[SourceFile]> {
        let list = || {
            let mut files = BTreeMap::new();
            for place in self.declared() {
                files
                    .extend(self.walker.all(place, &|_| true)?.files.into_iter().map(|file| (file.path.clone(), file)));
            }
            Ok(files.into_values().collect())
        };
        self.nearby.get_or_init(list).as_deref().map_err(Clone::clone)
    }

    /// The files that a flag may make a tool read: those whose paths start with `start`, or for "" any that is text.
    pub(super) fn starting_with(&self, start: &str, reads: &Reads) -> Result<Vec<SourceFile>> {
        if start.is_empty() {
            let is_text = |file: &&SourceFile| match file.path.rsplit_once('.').map_or("", |(_, extension)| extension) {
                extension if extension == "def" || is_header(&file.path) || Language::of(&file.path).is_some() => true,
                extension if BINARY.contains(&extension) => false,
                _ => may_answer(&file.path, reads) && file.size() <= LARGEST_OTHER && !file.is_secret_key(),
            };
            return Ok(self.nearby()?.iter().filter(is_text).cloned().collect());
        }
        let mut files = Vec::new();
        for root in &self.roots {
            let rest = match start.strip_prefix(&root.path) {
                Some(rest) if rest.is_empty() || rest.starts_with('/') => rest.trim_start_matches('/'),
                _ => continue,
            };
            let above = rest.rsplit_once('/').map_or("", |(above, _)| above);
            if let Some(place) = self.walker.workspace.place(root, above)? {
                files.extend(self.walker.all(&place, &|path| path.starts_with(start))?.files);
            }
        }
        files.retain(|file| !file.is_secret_key());
        Ok(files)
    }

    /// The files that the lookups in `reads` find today.
    pub(super) fn hits(&self, reads: &Reads) -> Result<Vec<Hit>> {
        let mut hits = Vec::new();
        for name in &reads.names {
            hits.extend(self.search(name, &reads.directories)?);
        }
        for path in &reads.paths {
            hits.extend(self.hit(path.clone())?);
        }
        let mut listed = Vec::new();
        for start in &reads.prefixes {
            listed.extend(self.starting_with(start, reads)?);
        }
        if reads.any_name {
            listed.extend(self.nearby()?.iter().filter(|file| may_answer(&file.path, reads)).cloned());
        }
        hits.extend(listed.into_iter().map(|file| (file.path.clone(), Located::plain(file))));
        Ok(hits)
    }

    /// How this view answers what a compile once asked. `None` if a file that it read is gone.
    pub fn facts(&self, reads: &Reads) -> Result<Option<Facts>> {
        let mut facts = Facts::default();
        // `#pragma once` skips a file that it has met by another path, so which paths share a file matters.
        let mut first_paths = HashMap::new();
        for path in &reads.files {
            let Some(file) = self.file(path)? else { return Ok(None) };
            // Whether an unreadable file is still included is for the compiler to say.
            let digest = match file.digest() {
                Ok(digest) => digest,
                Err(error) if error.kind() == Kind::Stale => return Err(error),
                Err(_) => return Ok(None),
            };
            facts.add(path, digest);
            let first = *first_paths.entry(file.identity()).or_insert(path);
            if first != path {
                facts.words(&format!("the link {path}"), [first]);
            }
        }
        let mut unread = BTreeMap::new();
        for (path, located) in self.hits(reads)? {
            if !reads.files.contains(&path) {
                unread.insert(path, first_paths.get(&located.file.identity()).map_or(Digest([0; 32]), Digest::of));
            }
        }
        facts.0.extend(unread);
        // Two lists may meet the same files, and only the list says which absences were checked.
        let lookups =
            (&reads.names, &reads.paths, &reads.directories, &reads.prefixes, reads.any_name, reads.has_incbin);
        facts.add("the paths looked up", Digest::of(serde_json::to_vec(&lookups)?));
        Ok(Some(facts))
    }
}
