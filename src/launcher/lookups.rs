//! From the files that a compile opened to all that its result rests on: those files, and the lookups that failed.
//!
//! Each name is looked for in every directory of the include path, so neither their order nor `#include_next` matters.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use super::disk::{changed_meanwhile, changed_since};
use super::present::{Names, join};
use super::roots::Roots;
use crate::base::{Error, Result, unique};
use crate::compiler::gcc::{GccFlags, PREDEFINED};
use crate::compiler::text::{TIME_MACROS, mentions};
use crate::inputs::{Directives, HeaderName, Pieces, Presence, spliced};
use crate::store::{Question, Reads};

const COMMAND_LINE: &str = "the command line";

/// Where a compile looks for headers.
pub struct Search {
    source: String,
    /// With those that do not exist.
    directories: Vec<String>,
    forced: Vec<String>,
    /// The command's `-D` flags, as if a header held them.
    defines: Vec<u8>,
    /// gcc reports an include directory that does not exist.
    needs_directories: bool,
    started: SystemTime,
    /// What the directories held before the compile. A file that was only tested for leaves no other trace if it goes.
    listings: HashMap<String, HashSet<OsString>>,
}

pub struct Found {
    pub reads: Reads,
    /// The error for a compile whose preprocessed text holds a time, if a macro may have put it there.
    pub if_timed: Option<Error>,
}

struct Opened<'a> {
    spelt: &'a str,
    size: u64,
    directives: Directives,
    /// The paths by which a lookup reaches it.
    reached_as: BTreeSet<String>,
}

impl Opened<'_> {
    /// A path to read it by, and the links that explain its name. gcc names a system header by its real path, if that is
    /// shorter.
    fn path_and_links<'a>(&'a self, real_directories: &'a [(String, PathBuf)]) -> Result<(&'a str, Vec<&'a str>)> {
        let (alike, others): (Vec<&String>, Vec<_>) =
            self.reached_as.iter().partition(|path| is_spelt_alike(path, self.spelt));
        let explains = |path: &str, (directory, real): &(String, PathBuf)| {
            Path::new(path).strip_prefix(directory).is_ok_and(|rest| real.join(rest) == Path::new(self.spelt))
        };
        let explained = others.iter().flat_map(|path| {
            real_directories.iter().filter(|one| explains(path, one)).map(|(directory, _)| (*path, directory.as_str()))
        });
        let (paths, links): (Vec<&String>, Vec<&str>) = explained.unzip();
        match (alike.first().or(paths.first()), others.first()) {
            (Some(path), _) => Ok((path, links)),
            (None, Some(path)) => Ok((path, vec![path])),
            (None, None) => Err(never("it is not known how a header was found", self.spelt)),
        }
    }
}

pub fn directory_of(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some(("", _)) => "/",
        Some((directory, _)) => directory,
        None => "",
    }
}

fn on_disk(directory: &str) -> &str {
    if directory.is_empty() { "." } else { directory }
}

/// The ways to name a file from these directories, or from the working directory.
fn names_of(path: &str, directories: &[String]) -> Vec<String> {
    let below = |directory: &String| Some(Path::new(path).strip_prefix(directory).ok()?.to_str()?.to_owned());
    directories.iter().filter_map(below).chain(Some(path.to_owned()).filter(|path| !path.starts_with('/'))).collect()
}

/// A depfile leaves out `./`.
fn is_spelt_alike(one: &str, other: &str) -> bool {
    let parts = |path| Path::new(path).components().filter(|part| *part != Component::CurDir);
    parts(one).eq(parts(other))
}

fn never(why: &str, path: &str) -> Error {
    failed!("{why}").with_output(path)
}

/// What the files so far say of them.
struct TimeMacros {
    named_in: Option<String>,
    pieces: Pieces<'static>,
}

fn scan(path: &str, bytes: &[u8], times: &mut TimeMacros) -> Result<Directives> {
    let (text, directives) = (spliced(bytes), Directives::scan(bytes, true));
    if TIME_MACROS.iter().any(|name| memchr::memmem::find(&text, name.as_bytes()).is_some()) {
        times.named_in.get_or_insert(path.to_owned());
    }
    times.pieces.look_in(&text);
    if directives.has_incbin && mentions(&text, &[".incbin", ".include"]) {
        return Err(never("the assembler reads a file for it", path));
    }
    if directives.has_dependency {
        return Err(never("it has #pragma GCC dependency", path));
    }
    Ok(directives)
}

impl Search {
    /// Must come before the compile.
    pub fn begin(source: &str, directories: &[String], flags: &GccFlags, started: SystemTime) -> Self {
        let list = |directory: &str| {
            let entries = std::fs::read_dir(on_disk(directory)).into_iter().flatten().flatten();
            (directory.to_owned(), entries.map(|entry| entry.file_name()).collect())
        };
        let listings = directories.iter().map(String::as_str).chain([directory_of(source)]).map(list).collect();
        let (source, directories, forced) = (source.to_owned(), directories.to_vec(), flags.forced());
        let (defines, needs_directories) = (flags.defines().into(), flags.needs_directories());
        Self { source, directories, forced, defines, needs_directories, started, listings }
    }

    /// `opened` are the source and its headers. `unnamed` are among them, and were included by generated code. An error
    /// says why the compile can have no record.
    pub fn reads(&self, opened: &[String], unnamed: &[String], roots: &Roots) -> Result<Found> {
        let mut finder = Finder::new(self, opened)?;
        finder.follow_includes(unnamed);
        finder.follow_macros();
        finder.follow_tests()?;
        finder.refuse_precompiled_headers()?;
        let Finder { mut reads, files, directories, times, .. } = finder;
        let real = |directory: &String| Some((directory.clone(), std::fs::canonicalize(directory).ok()?));
        let real_directories: Vec<(String, PathBuf)> = self.directories.iter().filter_map(real).collect();
        for file in files {
            let (path, links) = file.path_and_links(&real_directories)?;
            reads.questions.extend(links.into_iter().map(|link| Question::RealPath(roots.hide(link))));
            reads.files.insert(path.to_owned());
        }
        reads.paths.retain(|path| !reads.files.contains(path));
        reads.directories = directories.into_iter().collect();
        for paths in [&mut reads.files, &mut reads.paths, &mut reads.directories] {
            *paths = paths.iter().map(|path| roots.hide(path)).collect();
        }
        let needed = self.directories.iter().filter(|_| self.needs_directories);
        reads.questions.extend(needed.map(|directory| Question::Exists(roots.hide(directory))));
        let timed = times.named_in.or(times.pieces.may_be_pasted().then(|| self.source.clone()));
        Ok(Found { reads, if_timed: timed.map(|path| never("it uses __DATE__, __TIME__ or __TIMESTAMP__", &path)) })
    }

    /// Fails if the file may have been there when the compile started.
    fn check_was_absent(&self, directory: &str, name: &str) -> Result<()> {
        let path = join(directory, name);
        let mut missing = Path::new(&path);
        if missing.exists() {
            return Ok(());
        }
        while let Some(parent) = missing.parent() {
            let above = parent.to_string_lossy();
            let Ok(metadata) = std::fs::metadata(on_disk(&above)) else {
                missing = parent;
                continue;
            };
            // A listing is empty if its directory was missing too.
            let first = Path::new(name).iter().next().unwrap_or_default();
            let was_absent =
                self.listings.get(directory).is_some_and(|listing| first != ".." && !listing.contains(first));
            return if was_absent || !changed_since(&metadata, self.started) {
                Ok(())
            } else {
                Err(changed_meanwhile(&path))
            };
        }
        Ok(())
    }
}

struct Finder<'a> {
    search: &'a Search,
    files: Vec<Opened<'a>>,
    /// The include path, and the directory of each file that may have any name tried beside it.
    directories: Vec<String>,
    defines: Directives,
    times: TimeMacros,
    by_inode: HashMap<(u64, u64), Vec<usize>>,
    reads: Reads,
}

impl<'a> Finder<'a> {
    fn new(search: &'a Search, opened: &'a [String]) -> Result<Self> {
        let (mut files, mut by_inode) = (Vec::new(), HashMap::<_, Vec<usize>>::new());
        let mut times = TimeMacros { named_in: None, pieces: Pieces::of(TIME_MACROS) };
        for spelt in unique([&search.source].into_iter().chain(opened)) {
            let metadata = std::fs::metadata(spelt).map_err(|_| changed_meanwhile(spelt))?;
            if !metadata.is_file() {
                return Err(never("it reads a pipe or a device", spelt));
            }
            let bytes = fs_err::read(spelt)?;
            by_inode.entry((metadata.dev(), metadata.ino())).or_default().push(files.len());
            files.push(Opened {
                spelt,
                directives: scan(spelt, &bytes, &mut times)?,
                size: metadata.len(),
                reached_as: BTreeSet::new(),
            });
        }
        let defines = scan(COMMAND_LINE, &search.defines, &mut times)?;
        let computing = files.iter().filter(|file| file.directives.has_computed_include);
        let besides = computing.map(|file| on_disk(directory_of(file.spelt)).to_owned());
        let directories = unique(search.directories.iter().cloned().chain(besides));
        let mut finder = Self { search, files, directories, defines, times, by_inode, reads: Reads::default() };
        finder.reach(&search.source);
        Ok(finder)
    }

    /// Whether the compile read the file at `path`. `#pragma once` reads a copy of a header, and then leaves it unlisted.
    fn reach(&mut self, path: &str) -> bool {
        let Some(metadata) = std::fs::metadata(path).ok().filter(|found| found.is_file()) else { return false };
        if let Some(indexes) = self.by_inode.get(&(metadata.dev(), metadata.ino())) {
            for index in indexes {
                self.files[*index].reached_as.insert(path.to_owned());
            }
            return true;
        }
        let is_same =
            |file: &Opened| file.size == metadata.len() && std::fs::read(file.spelt).ok() == std::fs::read(path).ok();
        // One that has changed meanwhile may have been a copy.
        let is_copy = changed_since(&metadata, self.search.started) || self.files.iter().any(is_same);
        if is_copy {
            self.reads.files.insert(path.to_owned());
        }
        is_copy
    }

    /// `includes` are names, each with the directory that is tried before the include path. One that leads to no file
    /// which was read stands in a branch that was not taken.
    fn follow(&mut self, includes: BTreeSet<(String, Option<String>)>) {
        let is_absolute = |name: &str| name.starts_with('/').then(String::new);
        let mut searched = Vec::new();
        for (name, beside) in includes {
            let beside = beside.or(is_absolute(&name)).map(|directory| join(&directory, &name));
            match beside {
                Some(path) if self.reach(&path) => _ = self.reads.paths.insert(path),
                _ if name.starts_with('/') => {}
                _ => searched.push((name, beside)),
            }
        }
        let names: BTreeSet<String> = searched.iter().map(|(name, _)| name.clone()).collect();
        let (names, mut taken) = (Names::new(&names), HashSet::new());
        for directory in self.directories.clone() {
            taken.extend(
                names
                    .present_in(&directory)
                    .into_iter()
                    .map(|(name, _)| name)
                    .filter(|name| self.reach(&join(&directory, name))),
            );
        }
        for (name, beside) in searched.into_iter().filter(|(name, _)| taken.contains(name.as_str())) {
            self.reads.names.insert(name);
            self.reads.paths.extend(beside);
        }
    }

    fn both_spellings(&self) -> Vec<String> {
        let real = |directory: &String| Some(std::fs::canonicalize(directory).ok()?.to_str()?.to_owned());
        self.directories.iter().flat_map(|directory| real(directory).into_iter().chain([directory.clone()])).collect()
    }

    fn follow_includes(&mut self, unnamed: &[String]) {
        let mut includes = BTreeSet::from([(PREDEFINED.to_owned(), None)]);
        self.reads.names.insert(PREDEFINED.to_owned());
        includes.extend(self.search.forced.iter().map(|name| (name.clone(), Some(".".to_owned()))));
        for file in &self.files {
            let beside = |name: &HeaderName| name.is_quoted.then(|| directory_of(file.spelt).to_owned());
            includes.extend(file.directives.included.iter().map(|name| (name.name.clone(), beside(name))));
        }
        let directories = self.both_spellings();
        includes.extend(unnamed.iter().flat_map(|path| names_of(path, &directories)).map(|name| (name, None)));
        self.follow(includes);
    }

    /// `#include MACRO` may have named any of the files, in any way.
    fn follow_macros(&mut self) {
        if !self.files.iter().any(|file| file.directives.has_computed_include) {
            return;
        }
        let directories = self.both_spellings();
        let mut names: BTreeSet<String> =
            self.files.iter().flat_map(|file| names_of(file.spelt, &directories)).collect();
        let directives = self.files.iter().map(|file| &file.directives).chain([&self.defines]);
        names.extend(directives.flat_map(|one| &one.defined).map(|one| one.name.clone()));
        self.follow(names.into_iter().map(|name| (name, None)).collect());
        let unreached = self.files.iter().filter(|file| file.reached_as.is_empty() && file.spelt.starts_with('/'));
        self.follow(unreached.map(|file| (file.spelt.to_owned(), None)).collect());
    }

    fn follow_tests(&mut self) -> Result<()> {
        let all = Vec::from_iter(self.files.iter().map(|file| &file.directives).chain([&self.defines]));
        let path = |at: usize| self.files.get(at).map_or(COMMAND_LINE, |file| file.spelt);
        let Presence { named, computed_in } = Presence::of(&all);
        if let Some(at) = computed_in {
            return Err(never("a macro gives __has_include its argument", path(at)));
        }
        let mut tested = BTreeSet::new();
        for (header, tester) in &named {
            // A quoted name in a macro is looked for beside whichever file uses the macro.
            let testers = tester.map_or(0..self.files.len(), |at| at..at + 1).filter(|_| header.is_quoted);
            let besides = testers.map(|at| Some(directory_of(path(at))));
            tested.extend(besides.chain([None]).map(|beside| (&header.name, beside)));
        }
        for (name, beside) in tested {
            for directory in self.search.directories.iter().map(String::as_str).chain(beside) {
                self.search.check_was_absent(directory, name)?;
            }
            if name.starts_with('/') { &mut self.reads.paths } else { &mut self.reads.names }.insert(name.clone());
            self.reads.paths.extend(beside.map(|directory| join(directory, name)));
        }
        Ok(())
    }

    /// gcc tries `NAME.gch` for what the command line and the source itself include, and lists nothing that it holds.
    fn refuse_precompiled_headers(&mut self) -> Result<()> {
        let source = &self.files[0].directives;
        let mut names: BTreeSet<&String> =
            source.included.iter().map(|one| &one.name).chain(&self.search.forced).collect();
        let (predefined, taken) = (PREDEFINED.to_owned(), self.reads.names.clone());
        names.insert(&predefined);
        if source.has_computed_include {
            names.extend(taken.iter().chain(source.defined.iter().chain(&self.defines.defined).map(|one| &one.name)));
        }
        for name in names.into_iter().map(|name| format!("{name}.gch")) {
            let besides = [directory_of(&self.search.source), ""].map(|directory| join(directory, &name));
            let on_path = self.search.directories.iter().map(|directory| join(directory, &name));
            if let Some(path) = on_path.chain(besides.clone()).find(|path| Path::new(path).exists()) {
                return Err(never("it has a precompiled header", &path));
            }
            self.reads.paths.extend(besides);
            self.reads.names.insert(name);
        }
        Ok(())
    }
}
