//! All that a compile in place rests on: the files that it opened, and its lookups as the disk answers them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use super::answers::{changed_meanwhile, changed_since};
use super::probes::Names;
use super::roots::Roots;
use crate::base::{Digest, Error, Result, unique};
use crate::compiler::gcc::{GccFlags, PREDEFINED};
use crate::compiler::text::{TIME_MACROS, mentions};
use crate::includes::{
    CommandLine, Directives, Files, HeaderName, Lookups, Opened, Pieces, directory_of, join, spliced,
};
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

/// The files that a compile opened, with their directives.
pub struct Scanned<'a> {
    finder: Finder<'a>,
    /// In the finder's order.
    directives: Vec<Directives>,
    defines: Directives,
    /// The error for a compile whose preprocessed text holds a time, if a macro may have put it there.
    pub if_timed: Option<Error>,
}

struct Header<'a> {
    spelt: &'a str,
    size: u64,
    /// The paths by which a lookup reaches it.
    reached_as: BTreeSet<String>,
}

impl Header<'_> {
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

fn on_disk(directory: &str) -> &str {
    if directory.is_empty() { "." } else { directory }
}

/// A depfile leaves out `./`.
pub fn is_spelt_alike(one: &str, other: &str) -> bool {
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

impl Scanned<'_> {
    /// The files that take an `#include` from a macro. A depfile hides the name if it led through a link in a system
    /// directory or to a `#pragma once` copy, so only the preprocessor's `-dI` tells it for certain.
    pub fn computing(&self) -> impl Iterator<Item = &str> {
        let files = self.finder.files.iter().zip(&self.directives);
        files.filter(|(_, directives)| directives.has_computed_include).map(|(file, _)| file.spelt)
    }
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

    /// `opened` are the source and its headers. An error says why the compile can have no record.
    pub fn scan<'a>(&'a self, opened: &'a [String]) -> Result<Scanned<'a>> {
        let mut times = TimeMacros { named_in: None, pieces: Pieces::of(TIME_MACROS) };
        let (mut finder, mut directives) = (Finder::new(self), Vec::new());
        for spelt in unique([&self.source].into_iter().chain(opened)) {
            directives.push(scan(spelt, &finder.open(spelt)?, &mut times)?);
        }
        let defines = scan(COMMAND_LINE, &self.defines, &mut times)?;
        let timed = times.named_in.or(times.pieces.may_be_pasted().then(|| self.source.clone()));
        let if_timed = timed.map(|path| never("it uses __DATE__, __TIME__ or __TIMESTAMP__", &path));
        Ok(Scanned { finder, directives, defines, if_timed })
    }

    /// `unnamed` are among the opened files, and were included by generated code.
    pub fn reads(&self, scanned: Scanned, unnamed: &[String], expanded: &[HeaderName], roots: &Roots) -> Result<Reads> {
        let Scanned { mut finder, directives, defines, .. } = scanned;
        let opened =
            finder.files.iter().zip(&directives).map(|(file, directives)| Opened { path: file.spelt, directives });
        let opened = Vec::from_iter(opened);
        finder.was_read(&self.source)?;
        let lookups = Lookups::of(
            &opened,
            &CommandLine { forced: &self.forced, defines: &defines, unnamed, expanded },
            &mut finder,
        )?;
        if let Some(at) = lookups.computed_test_in {
            let path = opened.get(at).map_or(COMMAND_LINE, |file| file.path);
            return Err(never("a macro gives __has_include its argument", path));
        }
        for (name, beside) in &lookups.tests {
            self.directories.iter().chain(beside).try_for_each(|directory| self.check_was_absent(directory, name))?;
        }
        // A macro may also have given a whole path.
        for (at, file) in opened.iter().enumerate().filter(|_| !lookups.directories.is_empty()) {
            if file.path.starts_with('/') && finder.files[at].reached_as.is_empty() {
                finder.was_read(file.path)?;
            }
        }
        let (Finder { files, copies, .. }, Lookups { names, directories, paths, .. }) = (finder, lookups);
        let directories = self.directories.iter().cloned().chain(directories).collect();
        let mut reads = Reads { files: copies, names, directories, paths, ..Reads::default() };
        self.refuse_precompiled_headers(opened[0].directives, &defines, &mut reads)?;
        let real = |directory: &String| Some((directory.clone(), std::fs::canonicalize(directory).ok()?));
        let real_directories: Vec<(String, PathBuf)> = self.directories.iter().filter_map(real).collect();
        for file in files {
            let (path, links) = file.path_and_links(&real_directories)?;
            reads.questions.extend(links.into_iter().map(|link| Question::RealPath(roots.hide(link))));
            reads.files.insert(path.to_owned());
        }
        reads.paths.retain(|path| !reads.files.contains(path));
        for paths in [&mut reads.files, &mut reads.paths, &mut reads.directories] {
            *paths = paths.iter().map(|path| roots.hide(path)).collect();
        }
        let needed = self.directories.iter().filter(|_| self.needs_directories);
        reads.questions.extend(needed.map(|directory| Question::Exists(roots.hide(directory))));
        Ok(reads)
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

    /// gcc tries `NAME.gch` for what the command line and the source itself include, and lists nothing that it holds.
    fn refuse_precompiled_headers(&self, source: &Directives, defines: &Directives, reads: &mut Reads) -> Result<()> {
        let mut names: BTreeSet<&String> = source.included.iter().map(|one| &one.name).chain(&self.forced).collect();
        let (predefined, taken) = (PREDEFINED.to_owned(), reads.names.clone());
        names.insert(&predefined);
        if source.has_computed_include {
            names.extend(taken.iter().chain(source.defined.iter().chain(&defines.defined).map(|one| &one.name)));
        }
        for name in names.into_iter().map(|name| format!("{name}.gch")) {
            let besides = [directory_of(&self.source), ""].map(|directory| join(directory, &name));
            let on_path = self.directories.iter().map(|directory| join(directory, &name));
            if let Some(path) = on_path.chain(besides.clone()).find(|path| Path::new(path).exists()) {
                return Err(never("it has a precompiled header", &path));
            }
            reads.paths.extend(besides);
            reads.names.insert(name);
        }
        Ok(())
    }
}

/// Tells which of the opened files each path leads to.
struct Finder<'a> {
    search: &'a Search,
    files: Vec<Header<'a>>,
    by_inode: HashMap<(u64, u64), Vec<usize>>,
    /// The content of the files of each size that has been asked about.
    by_size: HashMap<u64, HashSet<Option<Digest>>>,
    /// `#pragma once` reads a copy of a header, and then leaves it unlisted.
    copies: BTreeSet<String>,
}

impl<'a> Finder<'a> {
    fn new(search: &'a Search) -> Self {
        Self { search, files: Vec::new(), by_inode: HashMap::new(), by_size: HashMap::new(), copies: BTreeSet::new() }
    }

    fn open(&mut self, spelt: &'a str) -> Result<Vec<u8>> {
        let metadata = std::fs::metadata(spelt).map_err(|_| changed_meanwhile(spelt))?;
        if !metadata.is_file() {
            return Err(never("it reads a pipe or a device", spelt));
        }
        self.by_inode.entry((metadata.dev(), metadata.ino())).or_default().push(self.files.len());
        self.files.push(Header { spelt, size: metadata.len(), reached_as: BTreeSet::new() });
        Ok(fs_err::read(spelt)?)
    }

    fn reach(&mut self, path: &str) -> bool {
        let Some(metadata) = std::fs::metadata(path).ok().filter(|found| found.is_file()) else { return false };
        if let Some(indexes) = self.by_inode.get(&(metadata.dev(), metadata.ino())) {
            for index in indexes {
                self.files[*index].reached_as.insert(path.to_owned());
            }
            return true;
        }
        let (size, digest) = (metadata.len(), |path: &str| Digest::of_file(path.as_ref()).ok());
        let alike = || self.files.iter().filter(|file| file.size == size).map(|file| digest(file.spelt)).collect();
        let alike = self.by_size.entry(size).or_insert_with(alike);
        // One that has changed meanwhile may have been a copy.
        let is_copy =
            changed_since(&metadata, self.search.started) || !alike.is_empty() && alike.contains(&digest(path));
        if is_copy {
            self.copies.insert(path.to_owned());
        }
        is_copy
    }
}

impl Files for Finder<'_> {
    fn was_read(&mut self, path: &str) -> Result<bool> {
        Ok(self.reach(path))
    }

    fn taken(&mut self, names: &BTreeSet<String>, directories: &[String]) -> HashSet<String> {
        let (names, mut taken) = (Names::new(names), HashSet::new());
        for directory in unique(self.search.directories.iter().chain(directories)) {
            let present = names.present_in(directory).into_iter().map(|(name, _)| name.to_owned());
            taken.extend(present.filter(|name| self.reach(&join(directory, name))));
        }
        taken
    }

    /// From either spelling of a directory, or from the working directory.
    fn names_of(&self, paths: &[&str], directories: &[String]) -> Vec<String> {
        let mut names = Vec::from_iter(paths.iter().filter(|path| !path.starts_with('/')).map(|path| path.to_string()));
        for spelt in self.search.directories.iter().chain(directories).filter(|_| !paths.is_empty()) {
            for directory in std::fs::canonicalize(spelt).into_iter().chain([spelt.into()]) {
                let below = paths.iter().filter_map(|path| Path::new(path).strip_prefix(&directory).ok()?.to_str());
                names.extend(below.map(str::to_owned));
            }
        }
        names
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::exec::Answers;
    use crate::includes::suite::{self, INCLUDE, MAIN, Preprocessor, TOOLCHAIN};
    use crate::launcher::Compiler;
    use crate::launcher::answers::Disk;
    use crate::sources::testing::Folder;

    fn compile(project: &Path) -> (String, Option<Reads>) {
        let [own, locked] = [project.to_owned(), project.join(TOOLCHAIN)].map(|top| top.canonicalize().unwrap());
        let [spelt, toolchain] = [&own, &locked].map(|top| top.display().to_string());
        let directories = Vec::from_iter(INCLUDE.iter().map(|one| format!("{spelt}/{one}")).chain([toolchain.clone()]));
        let started = SystemTime::now() + Duration::from_secs(5);
        let search = Search::begin(&format!("{spelt}/{MAIN}"), &directories, &GccFlags::default(), started);
        let (output, listed) = Preprocessor::run([(&spelt, own), (&toolchain, locked)]).unwrap();
        match search.reads(search.scan(&listed).unwrap(), &[], &[], &Roots::default()) {
            Ok(reads) => (output, Some(reads)),
            Err(error) => {
                assert_eq!(error.to_string(), "a macro gives __has_include its argument");
                (output, None)
            }
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 250, ..crate::base::seeded() })]

        #[test]
        fn an_equal_key_gives_an_equal_output(case in suite::cases()) {
            let folder = Folder::with(&[]);
            let disk = || Disk::new(&folder.store, &Compiler::develops_nvcc("".as_ref()), Arc::default(), folder.project(), "");
            let key = |reads: &Reads| disk().facts(reads).unwrap().map(|facts| facts.key());
            case.check(&folder.project(), || compile(&folder.project()), key);
        }
    }
}
