//! From the files that a compile opened to every place where a new file could change its result.
//!
//! A depfile lists only what was found, so the lookups that failed are worked out from the directives of those files. Each
//! name counts in every directory of the include path, so neither their order nor `#include_next` matters.

use std::collections::{BTreeSet, HashSet};

use super::directives::{Directives, HeaderName};
use super::presence::Presence;
use crate::base::{Result, unique};
use crate::compiler::gcc::PREDEFINED;

pub struct Opened<'a> {
    pub path: &'a str,
    pub directives: &'a Directives,
}

pub struct CommandLine<'a> {
    /// The headers of `-include` and `-imacros`.
    pub forced: &'a [String],
    /// Its `-D` flags, as if a header held them.
    pub defines: &'a Directives,
    /// The opened files that something other than these directives may have included, such as generated code.
    pub unnamed: &'a [String],
    /// The names that macros gave `#include`, if the preprocessor was asked.
    pub expanded: &'a [HeaderName],
}

/// The files as the compile met them. Each method may err on the side of more. `directories` extend the include path.
pub trait Files {
    /// Whether the compile read the file at this path.
    fn was_read(&mut self, path: &str) -> Result<bool>;

    /// Those of `names` that led to a file which was read. The others stand in branches that were not taken.
    fn taken(&mut self, names: &BTreeSet<String>, directories: &[String]) -> HashSet<String>;

    /// The names by which the include path reaches these opened files.
    fn names_of(&self, paths: &[&str], directories: &[String]) -> Vec<String>;
}

/// A name, and the directory that is tried before the include path.
pub type Lookup = (String, Option<String>);

#[derive(Default)]
pub struct Lookups {
    /// Each was looked for on the include path, and in `directories`.
    pub names: BTreeSet<String>,
    /// Those of the files that take an `#include` from a macro.
    pub directories: Vec<String>,
    /// The other paths that were tried.
    pub paths: BTreeSet<String>,
    /// The lookups among these that only tested for a file, and so left no trace if it was there.
    pub tests: BTreeSet<Lookup>,
    /// The place of a file that tests for a name which macros build, so that any file may matter. The command line comes last.
    pub computed_test_in: Option<usize>,
}

pub fn directory_of(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some(("", _)) => "/",
        Some((directory, _)) => directory,
        None => "",
    }
}

pub fn join(directory: &str, name: &str) -> String {
    if name.starts_with('/') || directory.is_empty() {
        name.to_owned()
    } else if directory.ends_with('/') {
        format!("{directory}{name}")
    } else {
        format!("{directory}/{name}")
    }
}

fn lookup(header: &HeaderName, file: &Opened) -> Lookup {
    (header.name.clone(), header.is_quoted.then(|| directory_of(file.path).to_owned()))
}

impl Lookups {
    pub fn of(opened: &[Opened], command: &CommandLine, files: &mut impl Files) -> Result<Self> {
        let computing = opened.iter().filter(|file| file.directives.has_computed_include);
        let directories =
            computing.map(|file| Some(directory_of(file.path)).filter(|one| !one.is_empty()).unwrap_or("."));
        let directories = unique(directories.map(str::to_owned));
        let mut found = Self { names: [PREDEFINED.to_owned()].into(), directories, ..Self::default() };
        let all = Vec::from_iter(opened.iter().map(|file| file.directives).chain([command.defines]));

        let mut includes = BTreeSet::from([(PREDEFINED.to_owned(), None)]);
        includes.extend(command.forced.iter().map(|name| (name.clone(), Some(".".to_owned()))));
        for file in opened {
            includes.extend(file.directives.included.iter().map(|header| lookup(header, file)));
        }
        let mut unnamed = Vec::from_iter(command.unnamed.iter().map(String::as_str));
        // `#include MACRO` may have named any of the files, in any way.
        if !found.directories.is_empty() {
            unnamed.extend(opened.iter().map(|file| file.path));
            includes.extend(
                all.iter()
                    .flat_map(|one| &one.defined)
                    .chain(command.expanded)
                    .map(|header| (header.name.clone(), None)),
            );
        }
        includes.extend(files.names_of(&unnamed, &found.directories).into_iter().map(|name| (name, None)));
        found.add_includes(includes, files)?;
        found.add_tests(opened, &all);
        Ok(found)
    }

    fn add_includes(&mut self, includes: BTreeSet<Lookup>, files: &mut impl Files) -> Result<()> {
        let mut searched = Vec::new();
        for (name, beside) in includes {
            let is_absolute = name.starts_with('/');
            match beside.or(is_absolute.then(String::new)).map(|directory| join(&directory, &name)) {
                Some(path) if files.was_read(&path)? => _ = self.paths.insert(path),
                _ if is_absolute => {}
                beside => searched.push((name, beside)),
            }
        }
        let taken = files.taken(&searched.iter().map(|(name, _)| name.clone()).collect(), &self.directories);
        for (name, beside) in searched.into_iter().filter(|(name, _)| taken.contains(name)) {
            self.names.insert(name);
            self.paths.extend(beside);
        }
        Ok(())
    }

    /// `all` are the directives of `opened`, and then the command line's.
    fn add_tests(&mut self, opened: &[Opened], all: &[&Directives]) {
        let Presence { mut named, computed_in } = Presence::of(all);
        for (at, file) in opened.iter().enumerate().filter(|(_, file)| file.directives.has_dependency) {
            named.extend(file.directives.tested.iter().map(|header| (header.clone(), Some(at))));
        }
        for (header, tester) in &named {
            // A quoted name in a macro is looked for beside whichever file uses the macro.
            let testers = tester.and_then(|at| opened.get(at..=at)).unwrap_or(opened);
            self.tests.extend(testers.iter().filter(|_| header.is_quoted).map(|file| lookup(header, file)));
            self.tests.insert((header.name.clone(), None));
        }
        for (name, beside) in &self.tests {
            if name.starts_with('/') { &mut self.paths } else { &mut self.names }.insert(name.clone());
            self.paths.extend(beside.iter().map(|directory| join(directory, name)));
        }
        self.computed_test_in = computed_in;
    }
}
