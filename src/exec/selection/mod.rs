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

pub use contents::{Contents, Kind};
use gcc::Gcc;
use headers::Headers;
use mounted::{Mounted, Place};

use std::sync::Arc;

use super::executor::Job;
use crate::base::{Result, unique};
use crate::fetch::LOADER;

pub const SHELL: &str = "tools/bin/bash";
/// What gcc's driver starts, or hands to the linker, in a link.
const LINKERS: [&str; 7] = ["collect2", "ld", "ld.bfd", "nm", "strip", "lto-wrapper", "liblto_plugin.so"];

/// What a step takes from its mounts, besides the files that its arguments name and the libraries of its `-l` flags.
#[derive(Clone, Debug, Default)]
pub enum Needs {
    #[default]
    Nothing,
    /// A directory stands for the files in it.
    Files(Vec<String>),
    /// It tests which directories exist, and has this gcc preprocess an empty file.
    Survey { gcc: String, files: Vec<String> },
    /// Its program is gcc, and its generated inputs include these headers.
    Compile(&'static [&'static str]),
    /// Its program is gcc, which adds these libraries by itself.
    Link(Vec<&'static str>),
}

pub struct Selection {
    mounted: Mounted,
    /// The directories that the arguments name.
    directories: Vec<Place>,
    headers: Headers,
    /// Whether it holds `SHELL`.
    pub has_shell: bool,
}

impl Selection {
    /// `contents` are those of the job's prefixes, in their order.
    pub fn of(job: &Job, contents: Vec<Arc<Contents>>) -> Result<Self> {
        let step = &job.step;
        let mut mounted = Mounted::new(job.prefixes.iter().map(|(path, _)| path.clone()).zip(contents).collect());
        let words: Vec<&str> = step.argv.iter().chain(&step.flags.words).map(String::as_str).collect();
        let named = unique(words.iter().flat_map(|word| mounted.select_named_in(word)).collect::<Vec<_>>());
        let (directories, files): (Vec<Place>, Vec<Place>) = named.iter().partition(|one| mounted.is_directory(**one));
        let has_shell = mounted.select_path(SHELL).is_some();
        let mut selection = Self { mounted, directories, headers: Headers::default(), has_shell };
        let mut libraries = libraries::asked_for(&words);
        match &step.needs {
            Needs::Nothing => {}
            Needs::Files(paths) => selection.mounted.select_files(paths),
            Needs::Survey { gcc, files } => {
                selection.mounted.select_files(files);
                selection.mounted.select_every_directory();
                selection.select_compiler(job, gcc, &words, &[], &[])?;
            }
            Needs::Compile(headers) => selection.select_compiler(job, &step.argv[0], &words, headers, &files)?,
            Needs::Link(implied) => {
                selection.select_linker(&step.argv[0], &words)?;
                libraries.extend(implied.iter().map(|name| name.to_string()));
            }
        }
        libraries::select_linked(&mut selection.mounted, &selection.directories, libraries)?;
        libraries::select_loaded(&mut selection.mounted, LOADER)?;
        Ok(selection)
    }

    fn select_compiler(
        &mut self,
        job: &Job,
        driver: &str,
        words: &[&str],
        names: &[&str],
        files: &[Place],
    ) -> Result<()> {
        let gcc = Gcc::select(&mut self.mounted, driver)?;
        gcc.select_programs(&mut self.mounted, &[gcc.compiler]);
        if !words.contains(&"-E") {
            gcc.select_programs(&mut self.mounted, &["as"]);
        }
        let mut names: Vec<String> =
            names.iter().chain(words).chain(&[gcc::PREDEFINED]).map(|name| name.to_string()).collect();
        if let Some(snapshot) = &job.snapshot {
            names.extend(snapshot.header_names()?);
        }
        let directories = [self.directories.as_slice(), &gcc.include].concat();
        self.headers = Headers::select(&mut self.mounted, directories, names, files)?;
        Ok(())
    }

    fn select_linker(&mut self, driver: &str, words: &[&str]) -> Result<()> {
        let gcc = Gcc::select(&mut self.mounted, driver)?;
        gcc.select_programs(&mut self.mounted, &LINKERS);
        if words.iter().any(|word| word.starts_with("-flto")) {
            gcc.select_programs(&mut self.mounted, &["lto1", "as"]);
        }
        for directory in &gcc.libraries {
            self.mounted.select_matching(*directory, |name| name.ends_with(".o"));
        }
        self.directories.extend(gcc.libraries);
        Ok(())
    }

    /// By their paths in the step's root.
    pub fn entries(&self) -> impl Iterator<Item = (String, &Kind)> {
        self.mounted.selected().map(|place| (self.mounted.path(place), self.mounted.kind(place)))
    }

    /// A header or a library that a tool says it did not find, and that it would have found here.
    pub fn lacked(&self, log: &str) -> Option<String> {
        let is_held_back = |directories: &[Place], name: &str| {
            directories.iter().filter_map(|one| self.mounted.find(*one, name)).any(|one| !self.mounted.is_selected(one))
        };
        let header = crate::inputs::missing_names(log).find(|name| is_held_back(&self.headers.directories, name));
        header.map(str::to_owned).or_else(|| libraries::missed(log).find(|name| is_held_back(&self.directories, name)))
    }

    /// Whether one of the files that a compile opened may have tested for a header that no scan can name.
    pub fn may_have_missed_a_test(&self, opened: &[String]) -> Result<bool> {
        headers::has_blind_test(&self.mounted, opened)
    }
}
