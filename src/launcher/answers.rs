//! Answers what a compile once asked of this machine, from the files where they lie.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::io::ErrorKind::NotFound;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use memchr::{memmem, memrchr};
use rustix::fs::CWD;

use super::compiler::Compiler;
use super::probes::{Inode, Names, find};
use super::real_paths::RealPaths;
use super::roots::Roots;
use crate::base::{Digest, Error, Facts, Kind, Result, ui};
use crate::exec::{Answers, limits};
use crate::includes::join;
use crate::store::{Question, Reads, Shelf, Stamps, Store, is_untouched};

/// A file system that keeps no fractions of a second may round a time down by this much.
const COARSE: Duration = Duration::from_secs(2);
const MESSAGE_VARIABLES: [&str; 8] =
    ["LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "GCC_COLORS", "GCC_URLS", "GCC_EXTRA_DIAGNOSTIC_OUTPUT"];

pub struct Disk {
    pub roots: Arc<Roots>,
    /// As compilers record it.
    pub directory: PathBuf,
    compiler: PathBuf,
    /// Where the store keeps its toolchains.
    trees: PathBuf,
    /// Of the files that this command reads.
    pub sources: Stamps,
    /// Of the compiler's own files, which all its commands share.
    programs: Stamps,
    /// Once a compile has run, the time when it started. Any answer that changed since then is an error.
    since: OnceLock<SystemTime>,
    was_asked: AtomicBool,
}

pub fn changed_since(metadata: &Metadata, time: SystemTime) -> bool {
    let changed = SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    changed + if metadata.ctime_nsec() == 0 { COARSE } else { Duration::ZERO } > time
}

pub fn changed_meanwhile(path: &str) -> Error {
    Error::new(Kind::Stale, "a file changed during the compile".to_owned()).with_output(path)
}

impl Disk {
    /// `command` tells the calls that read the same files from the others.
    pub fn new(store: &Store, compiler: &Compiler, roots: Arc<Roots>, directory: PathBuf, command: &str) -> Self {
        let installed = format!(
            "programs of {} in {:?}",
            compiler.path.display(),
            roots.get(0).filter(|_| !roots.unmapped().is_empty())
        );
        Self {
            sources: Stamps::load(store, format!("sources of {command}").as_ref()),
            programs: Stamps::load(store, installed.as_ref()),
            compiler: compiler.path.clone(),
            trees: store.shelf(Shelf::Trees),
            since: OnceLock::new(),
            was_asked: AtomicBool::new(false),
            roots,
            directory,
        }
    }

    pub fn save_stamps(&self, store: &Store) -> Result<()> {
        self.sources.save(store).and(self.programs.save(store))
    }

    /// Whether any lookup has found a list of reads to check.
    pub fn was_asked(&self) -> bool {
        self.was_asked.load(Relaxed)
    }

    pub fn expect_no_change_since(&self, time: SystemTime) {
        let _ = self.since.set(time);
    }

    /// Comes after the file is read, so that it covers what was read.
    fn check(&self, path: &str) -> Result<()> {
        let Some(since) = self.since.get() else { return Ok(()) };
        let is_same = |found: std::io::Result<Metadata>| found.is_ok_and(|found| !changed_since(&found, *since));
        if is_same(std::fs::symlink_metadata(path)) && is_same(std::fs::metadata(path))
            || self.was_only_linked_to(path.as_ref(), *since).unwrap_or(false)
        {
            return Ok(());
        }
        Err(changed_meanwhile(path))
    }

    /// Toolchains share their files by hard links, so laying one out changes the `ctime` of another's. A write would have
    /// changed the file's fixed time, and a replacement its directory.
    fn was_only_linked_to(&self, path: &Path, since: SystemTime) -> std::io::Result<bool> {
        let (named, real) = (path.symlink_metadata()?, path.canonicalize()?);
        let is_same_link = !named.is_symlink() || !changed_since(&named, since);
        let is_packaged = real.starts_with(self.trees.canonicalize()?) && is_untouched(&real.metadata()?);
        Ok(is_same_link && is_packaged && !changed_since(&real.parent().unwrap_or(&real).metadata()?, since))
    }

    /// A directory that was renamed, or a link that was replaced, leaves the times of the files below as they were.
    fn check_directories<'a>(&self, files: impl Iterator<Item = &'a String>) -> Result<()> {
        let Some(since) = self.since.get() else { return Ok(()) };
        for directory in files.flat_map(|file| Path::new(file).ancestors().skip(1)).collect::<HashSet<_>>() {
            let Ok(found) = std::fs::symlink_metadata(directory) else { continue };
            // A new entry sets both times of a directory, and a rename only one.
            let was_moved = (found.ctime(), found.ctime_nsec()) != (found.mtime(), found.mtime_nsec());
            if changed_since(&found, *since) && (found.is_symlink() || was_moved) {
                return Err(changed_meanwhile(&directory.to_string_lossy()));
            }
        }
        Ok(())
    }

    /// `None` if there is no such file. An installer writes its directory into gcc's specs, which does not count.
    pub fn compiler_file(&self, path: &str) -> Result<Option<Digest>> {
        let Some(metadata) = std::fs::metadata(path).ok().filter(Metadata::is_file) else { return Ok(None) };
        let hash = |file: &mut fs_err::File| {
            if !path.ends_with("specs") {
                return Ok(Digest::of_reader(file)?);
            }
            let mut text = Vec::new();
            file.read_to_end(&mut text)?;
            Ok(Digest::of(self.roots.hide_bytes(&text)))
        };
        let digest = self.programs.digest_with(path.as_ref(), &metadata, hash)?;
        self.check(path).map(|()| Some(digest))
    }

    /// For the program that a shell finds by `name`, with `first` before `PATH`.
    pub fn question_of_program(&self, name: &str, first: &[String]) -> Question {
        let searched = first.iter().filter(|_| !name.contains('/'));
        Question::Program {
            name: self.roots.hide(name),
            directories: searched.map(|one| self.roots.hide(one)).collect(),
        }
    }

    pub fn program(&self, name: &str, directories: &[String]) -> Result<String> {
        let directories: Vec<String> = directories.iter().map(|directory| self.roots.show(directory)).collect();
        let Ok(found) = Compiler::find(self.roots.show(name).as_ref(), &directories) else { return Ok(String::new()) };
        let path = found.path.to_string_lossy();
        // gcc finds its other programs from where it really lies.
        let real = self.roots.hide(&fs_err::canonicalize(&found.path)?.to_string_lossy());
        Ok(format!("{} {real} {:?}", self.roots.hide(&path), self.compiler_file(&path)?.map(|digest| digest.0)))
    }

    /// nvcc's own answer, as nothing else tells for certain what it takes `native` for.
    fn gpus(&self) -> Result<String> {
        let query = fs_err::canonicalize(&self.compiler)?.with_file_name("__nvcc_device_query");
        let said = Command::new(query).stdin(Stdio::null()).stderr(Stdio::null()).output()?;
        Ok(format!("{} {}", said.status, String::from_utf8_lossy(&said.stdout)))
    }

    fn libraries(&self, names: &BTreeSet<String>, cached: &BTreeSet<String>) -> Result<String> {
        let mut facts = Facts::default();
        let path = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
        for directory in path.split([':', ';']).filter(|_| !path.is_empty()) {
            for (name, _) in Names::new(names).present_in(if directory.is_empty() { "." } else { directory }) {
                self.compiler_file(&join(directory, name))?.map(|digest| facts.add(name, digest));
            }
        }
        // The list changes with every package that is installed, so only these names' paths count.
        let list = if cached.is_empty() { Vec::new() } else { std::fs::read("/etc/ld.so.cache").unwrap_or_default() };
        for name in cached {
            for end in memmem::find_iter(&list, &format!("/{name}\0")) {
                facts.add(name, Digest::of(&list[memrchr(0, &list[..end]).unwrap_or(0)..end]));
            }
        }
        Ok(facts.key().to_string())
    }

    fn answer(&self, question: &Question) -> Result<String> {
        let show = |path: &str| self.roots.show(path);
        Ok(match question {
            Question::CompilerFile(path) => {
                self.compiler_file(&show(path))?.map(|one| one.to_string()).unwrap_or_default()
            }
            Question::Program { name, directories } => self.program(name, directories)?,
            Question::Libraries { names, cached } => self.libraries(names, cached)?,
            Question::Exists(path) => Path::new(&show(path)).exists().to_string(),
            Question::RealPath(path) => {
                self.roots.hide(&std::fs::canonicalize(show(path)).unwrap_or_default().to_string_lossy())
            }
            Question::Time(path) => time_and_size(&show(path)),
            Question::Root(index) => self.roots.get(*index).unwrap_or_default().to_owned(),
            Question::WorkingDirectory => self.directory.display().to_string(),
            Question::Processor => limits::processor()?.to_string(),
            Question::Gpus => self.gpus()?,
            Question::MessageStyle => format!("{} {:?}", ui::interactive(), MESSAGE_VARIABLES.map(std::env::var_os)),
        })
    }

    /// `None` if one is gone. `inodes` gets those of the files, in order.
    fn contents(&self, paths: &[String], inodes: &mut Vec<Inode>) -> Result<Option<Vec<u8>>> {
        let (mut all, mut copies) = (Vec::with_capacity(paths.len() * 48), HashMap::with_capacity(paths.len()));
        let mut real_paths = RealPaths::new(self.roots.all());
        for (place, path) in paths.iter().enumerate() {
            let Some((metadata, shorter)) = real_paths.look_at(path).filter(|(found, _)| found.is_file()) else {
                return Ok(None);
            };
            let hash = |file: &mut fs_err::File| Ok(Digest::of_reader(file)?);
            let Ok(digest) = self.sources.digest_with(path.as_ref(), &metadata, hash) else { return Ok(None) };
            self.check(path)?;
            // `#pragma once` takes two files for one if they have the same content and the same time.
            let first_copy = *copies.entry((digest, (metadata.len() > 0).then(|| metadata.mtime()))).or_insert(place);
            inodes.push((metadata.dev(), metadata.ino()));
            all.extend(digest.0);
            all.extend(first_copy.to_le_bytes());
            all.extend(shorter.map(|real| self.roots.hide(&real.to_string_lossy())).unwrap_or_default().bytes());
            all.push(b'\n');
        }
        self.check_directories(paths.iter())?;
        Ok(Some(all))
    }

    /// What each lookup finds: nothing, one of the files that were read, or another.
    fn lookups(&self, reads: &Reads, paths: &[String], inodes: &[Inode]) -> Result<Vec<u8>> {
        // Of two names of one file, the first stands for both.
        let read =
            HashMap::<&Inode, usize>::from_iter(inodes.iter().enumerate().map(|(place, inode)| (inode, place)).rev());
        let names = Names::new(&reads.names)
            .having_seen(paths.iter().map(String::as_str).zip(inodes.iter().copied()).collect());
        let mut found: BTreeMap<&str, Vec<(&str, Inode)>> = BTreeMap::new();
        // One directory is often on the path under several names.
        let (mut by_inode, mut obstacles, mut repeats) = (HashMap::new(), Vec::new(), Vec::new());
        for directory in &reads.directories {
            let shown = self.roots.show(directory);
            let inside = std::fs::metadata(join(&shown, "."));
            // gcc passes over a missing directory in silence, but not over a file or a directory that it may not search.
            obstacles.extend(inside.as_ref().is_err_and(|error| error.kind() != NotFound).then_some(directory));
            let inode = inside.ok().map(|found| (found.dev(), found.ino()));
            let (first, present) = by_inode.entry(inode).or_insert_with(|| (directory, names.present_in(&shown)));
            // gcc drops one of two names of a directory, which changes the order of the search.
            repeats.extend(inode.filter(|_| *first != directory).map(|_| (directory, *first)));
            found.insert(directory, present.clone());
        }
        let paths = reads.paths.iter().filter_map(|path| Some((path.as_str(), find(CWD, &self.roots.show(path))?)));
        found.entry("").or_default().extend(paths);
        let (mut answers, mut checked) = (Vec::new(), Vec::new());
        for (directory, names) in &found {
            answers.push((directory, Vec::from_iter(names.iter().map(|(name, inode)| (name, read.get(inode))))));
            if self.since.get().is_some() {
                checked.extend(names.iter().map(|(name, _)| self.roots.show(&join(directory, name))));
            }
        }
        checked.iter().try_for_each(|path| self.check(path))?;
        self.check_directories(checked.iter())?;
        Ok(serde_json::to_vec(&(answers, obstacles, repeats))?)
    }
}

/// What `ptxas` records of a source.
pub fn time_and_size(path: &str) -> String {
    std::fs::metadata(path).map(|file| format!("{} {}", file.mtime(), file.len())).unwrap_or_default()
}

impl Answers for Disk {
    fn facts(&self, reads: &Reads) -> Result<Option<Facts>> {
        self.was_asked.store(true, Relaxed);
        let (paths, mut inodes) = (Vec::from_iter(reads.files.iter().map(|path| self.roots.show(path))), Vec::new());
        let Some(contents) = self.contents(&paths, &mut inodes)? else { return Ok(None) };
        let answers: Vec<String> = reads.questions.iter().map(|one| self.answer(one)).collect::<Result<_>>()?;
        let mut facts = Facts::default();
        facts.add("what was asked", Digest::of(serde_json::to_vec(reads)?)).add("the files", Digest::of(contents));
        facts.add("the lookups", Digest::of(self.lookups(reads, &paths, &inodes)?)).words("the answers", answers);
        Ok(Some(facts))
    }
}
