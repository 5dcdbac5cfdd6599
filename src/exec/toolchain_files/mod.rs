//! The part of the locked prefixes that one step can reach. A worker lays out every input of every step, and a toolchain
//! has eight thousand files.
//!
//! A name is always selected in every directory that the tool may search. So each lookup on a worker finds what it would
//! find here, or nothing, and a step that fails there runs again here.

mod contents;
mod gcc;
mod headers;
mod libraries;
mod mounted;

use std::sync::Arc;

pub use contents::{Contents, Kind};
use gcc::Gcc;
use mounted::{Mounted, Place};

use super::needs::Needs;
use super::step::Step;
use crate::base::{Result, unique};
use crate::compiler::gcc::PREDEFINED;
use crate::sources::{Snapshot, missing_names};
use crate::store::Store;
use crate::toolchain::LOADER;

pub const SHELL: &str = "tools/bin/bash";
/// What gcc's driver starts, or hands to the linker, in a link.
const LINKERS: [&str; 7] = ["collect2", "ld", "ld.bfd", "nm", "strip", "lto-wrapper", "liblto_plugin.so"];

pub struct Selection {
    mounted: Mounted,
    /// Whether it holds `SHELL`.
    pub has_shell: bool,
}

/// A selection in progress.
struct Selector<'a> {
    mounted: Mounted,
    store: &'a Store,
    snapshot: Option<&'a Snapshot>,
    /// The arguments, and the words of their response files.
    words: Vec<&'a str>,
    /// What those name.
    directories: Vec<Place>,
    files: Vec<Place>,
}

impl Selector<'_> {
    fn select_compiler(&mut self, driver: &str, headers: &[&str]) -> Result<()> {
        let gcc = Gcc::select(self.store, &mut self.mounted, driver)?;
        gcc.select_programs(&mut self.mounted, &[gcc.compiler]);
        if !self.words.contains(&"-E") {
            gcc.select_programs(&mut self.mounted, &["as"]);
        }
        // Any word may follow an `-include`.
        let given = headers.iter().chain(&self.words).chain(&[PREDEFINED]);
        let mut names: Vec<String> = given.map(|name| name.to_string()).collect();
        if let Some(snapshot) = self.snapshot {
            names.extend(snapshot.header_names()?);
        }
        headers::select(&mut self.mounted, [self.directories.as_slice(), &gcc.include].concat(), &names, &self.files)
    }

    fn select_linker(&mut self, driver: &str) -> Result<()> {
        let gcc = Gcc::select(self.store, &mut self.mounted, driver)?;
        gcc.select_programs(&mut self.mounted, &LINKERS);
        if self.words.iter().any(|word| word.starts_with("-flto")) {
            gcc.select_programs(&mut self.mounted, &["lto1", "as"]);
        }
        for directory in &gcc.libraries {
            self.mounted.select_matching(*directory, |name| name.ends_with(".o"));
        }
        self.directories.extend(gcc.libraries);
        Ok(())
    }

    fn select(mut self, step: &Step) -> Result<Selection> {
        let mut libraries = libraries::asked_for(&self.words);
        match &step.needs {
            Needs::Nothing => {}
            Needs::Files(paths) => self.mounted.select_files(paths),
            Needs::Survey { gcc, files } => {
                self.mounted.select_files(files);
                self.mounted.select_every_directory();
                self.select_compiler(gcc, &[])?;
            }
            Needs::Compile(headers) => self.select_compiler(&step.argv[0], headers)?,
            Needs::Link(implied) => {
                self.select_linker(&step.argv[0])?;
                libraries.extend(implied.iter().map(|name| name.to_string()));
            }
        }
        libraries::select_linked(&mut self.mounted, &self.directories, libraries)?;
        let has_shell = self.mounted.select_path(SHELL).is_some();
        libraries::select_loaded(&mut self.mounted, LOADER)?;
        Ok(Selection { mounted: self.mounted, has_shell })
    }
}

impl Selection {
    /// `mounts` are by their paths in the step's root.
    pub fn of(
        store: &Store,
        step: &Step,
        mounts: Vec<(String, Arc<Contents>)>,
        snapshot: Option<&Snapshot>,
    ) -> Result<Self> {
        let mut mounted = Mounted::new(mounts);
        let words: Vec<&str> = step.argv.iter().chain(&step.flags.words).map(String::as_str).collect();
        let named = unique(words.iter().flat_map(|word| mounted.select_named_in(word)).collect::<Vec<_>>());
        let (directories, files) = named.iter().partition(|one| mounted.is_directory(**one));
        Selector { mounted, store, snapshot, words, directories, files }.select(step)
    }

    /// By their paths in the step's root.
    pub fn entries(&self) -> impl Iterator<Item = (String, &Kind)> {
        self.mounted.selected().map(|place| (self.mounted.path(place), self.mounted.kind(place)))
    }

    /// A header or a library that a tool says it did not find, and that it may find here.
    pub fn lacked(&self, log: &str) -> Option<String> {
        missing_names(log).map(str::to_owned).chain(libraries::missed(log)).find(|name| self.mounted.holds_back(name))
    }

    /// Whether one of the files that a compile opened may have tested for a header that no scan can name.
    pub fn may_have_missed_a_test(&self, opened: &[String]) -> Result<bool> {
        headers::has_blind_test(&self.mounted, opened)
    }
}
