//! The files that one run of a compiler is given: what a scan of include lines reaches from its source.
//!
//! A scan cannot expand macros, so it may fall short. That shows after the run, which then starts again with more.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::file::SourceFile;
use super::reading::Reading;
use super::view::{INPUTS, Located, PROJECT};
use crate::base::{Result, files};
use crate::includes::{HeaderName, suffixes};
use crate::store::Reads;

/// Links can give one header endless paths.
const MOST_PATHS_SCANNED: usize = 8;
const PLACEHOLDER: &str = "cudabuild_placeholder_";

/// What a step needs beyond its scan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub files: BTreeSet<String>,
    /// It may test for any file's presence.
    pub every_name: bool,
}

impl Wanted {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && !self.every_name
    }

    /// False if that adds nothing.
    pub fn add(&mut self, more: &Self) -> bool {
        let before = (self.files.len(), self.every_name);
        self.files.extend(more.files.iter().cloned());
        self.every_name |= more.every_name;
        before != (self.files.len(), self.every_name)
    }
}

pub enum Staged<'a> {
    Copy(&'a SourceFile),
    /// Stands in for a file whose presence alone was thought to matter, and fails any compile that includes it.
    Placeholder(String),
}

struct Member {
    located: Located,
    has_content: bool,
    is_scanned: bool,
}

pub struct Snapshot {
    pub(super) reading: Reading,
    members: BTreeMap<String, Member>,
    directories: BTreeSet<String>,
    /// It names every file in the declared directories.
    pub has_every_name: bool,
}

/// A scan in progress.
#[derive(Default)]
struct Scan {
    pending: Vec<Located>,
    seen: HashSet<String>,
    paths_of: HashMap<u64, usize>,
    /// Names in macros, and the directories of the files that take an `#include` from a macro.
    macro_names: BTreeSet<String>,
    computing: BTreeSet<String>,
}

impl Snapshot {
    pub fn take(reading: &Reading, wanted: &Wanted) -> Result<Self> {
        let (view, asked) = (&reading.view, &reading.asked);
        let directories = view.include.iter().map(|place| place.path.clone()).collect();
        let mut snapshot =
            Self { reading: reading.clone(), members: BTreeMap::new(), directories, has_every_name: false };
        let mut scan = Scan { macro_names: asked.names.clone(), ..Scan::default() };
        let mut tested = Reads { any_name: asked.any_name || wanted.every_name, ..asked.clone() };
        if let Some(source) = &reading.source {
            source.private_copy()?;
            scan.pending.push(Located::plain(source.clone()));
        }
        for name in &reading.forced_includes {
            scan.pending.extend(view.search(name, &asked.directories)?.into_iter().map(|(_, located)| located));
        }
        for path in &wanted.files {
            scan.pending.extend(view.locate(path)?);
        }
        for path in &asked.files {
            snapshot.add_path(path.clone())?;
        }
        for start in &asked.prefixes {
            for file in view.starting_with(start, asked)? {
                snapshot.add(Located::plain(file), true)?;
            }
        }
        while !scan.pending.is_empty() {
            while let Some(located) = scan.pending.pop() {
                snapshot.scan(located, &mut scan, &mut tested)?;
            }
            if scan.computing.is_empty() {
                break;
            }
            for name in &scan.macro_names {
                let hits = view.search(name, asked.directories.iter().chain(&scan.computing))?;
                scan.pending.extend(hits.into_iter().map(|(_, one)| one).filter(|one| !scan.seen.contains(&one.name)));
            }
        }
        tested.names.append(&mut scan.macro_names);
        for (_, located) in view.hits(&tested)? {
            snapshot.add(located, false)?;
        }
        snapshot.has_every_name = tested.any_name;
        Ok(snapshot)
    }

    /// A file that cannot be copied matters only if the compiler opens it.
    fn add(&mut self, mut located: Located, with_content: bool) -> Result<&mut Member> {
        self.directories.extend(located.detours.drain(..));
        let has_content = with_content && located.file.private_copy().is_ok();
        let new = || Member { located: located.clone(), has_content, is_scanned: false };
        let member = self.members.entry(located.file.path.clone()).or_insert_with(new);
        if member.located.file.identity() != located.file.identity() {
            let error = failed!("cannot give a compiler both {} and {}", member.located.name, located.name);
            return Err(error.help("a `..` after a symbolic link makes their paths the same; include one without it"));
        }
        member.has_content |= has_content;
        Ok(member)
    }

    fn add_path(&mut self, path: String) -> Result<()> {
        if let Some(located) = self.reading.view.locate(&path)? {
            self.add(located, true)?;
        }
        Ok(())
    }

    /// Adds a file, and queues what it includes. What it only tests for goes to `tested`.
    fn scan(&mut self, located: Located, scan: &mut Scan, tested: &mut Reads) -> Result<()> {
        let member = self.add(located.clone(), true)?;
        if !scan.seen.insert(located.name.clone()) || !member.has_content {
            return Ok(());
        }
        member.is_scanned = true;
        let paths = scan.paths_of.entry(located.file.identity()).or_default();
        *paths += 1;
        if *paths > MOST_PATHS_SCANNED {
            return Ok(());
        }
        let (directives, directory) = (located.file.directives()?, located.directory());
        let view = self.reading.view.clone();
        for HeaderName { name, is_quoted } in &directives.included {
            match view.locate(&format!("{directory}/{name}"))? {
                Some(beside) if *is_quoted => scan.pending.push(beside),
                _ => scan.pending.extend(view.search(name, &tested.directories)?.into_iter().map(|(_, one)| one)),
            }
        }
        for HeaderName { name, .. } in directives.tested.iter().chain(&directives.defined) {
            tested.paths.insert(format!("{directory}/{name}"));
            tested.names.insert(name.clone());
        }
        for name in &directives.assembled {
            self.add_path(name.clone())?;
            self.add_path(format!("{PROJECT}/{name}"))?;
        }
        scan.macro_names.extend(directives.defined.iter().map(|one| one.name.clone()));
        if directives.has_computed_include {
            scan.computing.insert(directory.to_owned());
        }
        tested.any_name |= directives.has_computed_test;
        tested.names.extend(directives.note_extensions.iter().cloned());
        Ok(())
    }

    /// Whether a tool that spelt a file's path so would have found it.
    pub(super) fn holds(&self, located: &Located) -> bool {
        let has_directory = |path: &String| {
            let start = format!("{path}/");
            self.directories.range(path.clone()..).any(|known| known == path || known.starts_with(&start))
                || self.members.range(start.clone()..).next().is_some_and(|(known, _)| known.starts_with(&start))
        };
        self.members.contains_key(&located.file.path) && located.detours.iter().all(has_directory)
    }

    pub(super) fn with_content(&self) -> impl Iterator<Item = &Located> {
        self.members.values().filter(|member| member.has_content).map(|member| &member.located)
    }

    pub(super) fn has_content(&self, path: &str) -> bool {
        self.members.get(path).is_some_and(|member| member.has_content)
    }

    /// False for a file that only a flag or the assembler names.
    pub(super) fn is_scanned(&self, path: &str) -> bool {
        self.members.get(path).is_some_and(|member| member.is_scanned)
    }

    /// The directories of the files that it holds.
    pub(super) fn source_directories(&self) -> BTreeSet<String> {
        let scanned = self.members.values().filter(|member| member.is_scanned);
        scanned.map(|member| member.located.directory().to_owned()).collect()
    }

    /// The files whose placeholders a compiler's messages quote.
    pub(super) fn placeholders_in<'a>(&'a self, log: &'a str) -> impl Iterator<Item = &'a Located> {
        let number = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        let member = move |rest| self.members.values().nth(number(rest)?);
        log.split(PLACEHOLDER).skip(1).filter_map(member).map(|member| &member.located)
    }

    pub fn directories(&self) -> impl Iterator<Item = &str> {
        [PROJECT, INPUTS].into_iter().chain(self.directories.iter().map(String::as_str).filter(|path| !path.is_empty()))
    }

    /// By their paths in a step's root.
    pub fn files(&self) -> impl Iterator<Item = (&str, Staged<'_>)> {
        self.members.iter().enumerate().map(|(number, (path, member))| {
            if member.has_content {
                (path.as_str(), Staged::Copy(&member.located.file))
            } else {
                (path.as_str(), Staged::Placeholder(format!("#error {PLACEHOLDER}{number}\n")))
            }
        })
    }

    /// The names under which a compile of these files may look for a header, or find one of them.
    pub fn header_names(&self) -> Result<BTreeSet<String>> {
        let mut names = self.reading.asked.names.clone();
        for (path, member) in &self.members {
            names.extend(suffixes(path).map(str::to_owned));
            if member.is_scanned {
                names.extend(member.located.file.directives()?.names().map(|header| header.name.clone()));
            }
        }
        Ok(names)
    }

    /// Whether two files with the same bytes may have `#pragma once`. Only their times tell gcc whether they are one.
    pub fn has_twins(&self) -> Result<bool> {
        let mut digests = HashSet::new();
        for file in self.members.values().filter(|member| member.is_scanned).map(|member| &member.located.file) {
            if !digests.insert(file.digest()?)
                && memchr::memmem::find(&fs_err::read(file.private_copy()?)?, b"once").is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn write(&self, top: &Path) -> Result<()> {
        let parents = self.members.keys().filter_map(|path| Some(path.rsplit_once('/')?.0));
        for directory in self.directories().chain(parents).collect::<BTreeSet<_>>() {
            fs_err::create_dir_all(top.join(directory))?;
        }
        for (path, staged) in self.files() {
            match staged {
                Staged::Copy(file) => files::link_or_copy(file.private_copy()?, &top.join(path))?,
                Staged::Placeholder(text) => fs_err::write(top.join(path), text)?,
            }
        }
        Ok(())
    }
}
