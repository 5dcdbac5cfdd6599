//! Writes the targets for loose sources.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::guess::{Guess, plain, quoted};
use super::programs::{Program, Unit, programs, relocatable};
use super::tree::{Tree, directory, extension};
use crate::base::unique;
use crate::cuda::{DRIVER, Tables};
use crate::project::short_names;

/// More files than this in one directory are written as a glob.
const MOST_LISTED: usize = 3;

pub struct Writer<'a> {
    tree: &'a Tree,
    tables: &'a Tables,
    /// The start of the paths that lie in the manifest's directory. The others are those of an input.
    own: &'a str,
    units: &'a [Unit<'a>],
    relocatable: BTreeSet<usize>,
    input: String,
    /// The targets' names so far.
    taken: HashSet<String>,
    text: String,
}

impl<'a> Writer<'a> {
    pub fn new(tree: &'a Tree, tables: &'a Tables, own: &'a str, units: &'a [Unit<'a>]) -> Self {
        let input = plain(&tree.root.file_name().unwrap_or_default().to_string_lossy());
        let (taken, text) = Default::default();
        Self { tree, tables, own, units, relocatable: relocatable(units), input, taken, text }
    }

    /// A path as the manifest has it.
    fn written(&self, path: &str, is_through_input: bool) -> String {
        match format!("{path}/")
            .strip_prefix(self.own)
            .filter(|_| !is_through_input)
            .map(|rest| rest.trim_end_matches('/'))
        {
            Some("") => ".".to_owned(),
            // What stands before a colon would be taken for an input.
            Some(rest) if rest.contains(':') => format!("./{rest}"),
            Some(rest) => rest.to_owned(),
            None => format!("{}:{}", self.input, if path.is_empty() { "." } else { path }),
        }
    }

    /// `paths`, with a glob for all the many files of one kind in a directory.
    fn shortened(&self, paths: &[&str]) -> Vec<String> {
        let shorten = |path: &&str| {
            let is_like = |other: &&str| directory(other) == directory(path) && extension(other) == extension(path);
            let count = paths.iter().copied().filter(is_like).count();
            let is_plain = !directory(path).contains(['*', '?', '[', ']', '{', '}', '\\']);
            if count > MOST_LISTED && is_plain && count == self.tree.sources().filter(is_like).count() {
                format!("{}/*.{}", directory(path), extension(path)).trim_start_matches('/').to_owned()
            } else {
                path.to_string()
            }
        };
        unique(paths.iter().map(shorten))
    }

    /// A name that no other target has, and no library that `deps` could mean.
    fn free_name(&mut self, wanted: &str, guess: &Guess) -> String {
        let wanted = plain(wanted);
        let mut names = [wanted.clone()].into_iter().chain((2..).map(|count| format!("{wanted}-{count}")));
        let is_library = |name: &str| guess.libraries.contains(name) || self.tables.libraries.contains_key(name);
        let name = names.find(|name| !self.taken.contains(name) && !is_library(name)).unwrap_or_default();
        self.taken.insert(name.clone());
        name
    }

    fn add(&mut self, name: &str, kind: &str, members: &[usize], more_deps: &[&String]) {
        let units = || members.iter().map(|at| &self.units[*at]);
        // A relative include can leave the project only if the source is read from the input.
        let is_through_input = units().any(|unit| unit.reached.leaves_project);
        let paths = |is_misnamed: bool| {
            let is_chosen = |unit: &&Unit| (unit.language() == "cu" && extension(unit.path) != "cu") == is_misnamed;
            let paths = self.shortened(&Vec::from_iter(units().filter(is_chosen).map(|unit| unit.path)));
            Vec::from_iter(paths.iter().map(|path| self.written(path, is_through_input)))
        };
        let include = unique(units().flat_map(|unit| &unit.reached.include));
        let mut deps = Vec::from_iter(more_deps.iter().map(|name| name.to_string()));
        deps.extend(
            BTreeSet::from_iter(units().flat_map(|unit| &unit.reached.libraries)).iter().map(|one| one.to_string()),
        );
        deps.extend(units().any(Unit::calls_driver).then(|| DRIVER.to_owned()));
        let has_openmp = |language: &str| units().any(|unit| unit.language() == language && unit.calls_openmp());
        let openmp = |language: &str, flag: &str| Vec::from_iter(has_openmp(language).then(|| flag.to_owned()));
        let asked = units().filter(|unit| unit.language() == "cu").flat_map(|unit| &unit.reached.nvcc_flags);
        let nvcc_flags = unique(asked.map(|flag| flag.to_string()).chain(openmp("cu", "-Xcompiler=-fopenmp")));
        let lists = [
            ("sources", paths(false)),
            ("cuda-sources", paths(true)),
            ("include", include.into_iter().map(|path| self.written(path, is_through_input)).collect()),
            ("deps", deps),
            ("nvcc-flags", nvcc_flags),
            ("cxx-flags", openmp("cpp", "-fopenmp")),
            ("c-flags", openmp("c", "-fopenmp")),
        ];
        let mut text = format!("\n[targets.{name}]\nkind = \"{kind}\"\n");
        for (key, list) in lists.iter().filter(|(_, list)| !list.is_empty()) {
            text += &format!("{key} = {}\n", quoted(list));
        }
        if members.iter().any(|at| self.relocatable.contains(at)) {
            text += "rdc = true\n";
        }
        self.text += &text;
    }

    /// The sources that the same several programs use make one library, which is compiled once. Returns the programs'
    /// names.
    fn add_programs(&mut self, programs: &[Program], guess: &Guess) -> Vec<String> {
        let mut by_users = BTreeMap::<Vec<usize>, Vec<usize>>::new();
        for unit in 0..self.units.len() {
            let users = (0..programs.len()).filter(|at| programs[*at].parts.contains(&unit));
            by_users.entry(users.collect()).or_default().push(unit);
        }
        let mains = Vec::from_iter(programs.iter().map(|one| &self.units[one.main].path[self.own.len()..]));
        let wanted = if programs.len() == 1 { strings![guess.name] } else { short_names(&mains) };
        let names = Vec::from_iter(wanted.iter().map(|name| self.free_name(name, guess)));
        let mut libraries = Vec::new();
        for (users, members) in by_users.iter().filter(|(users, _)| users.len() > 1) {
            let name = self.free_name(&short_names(&[self.units[members[0]].path])[0], guess);
            self.add(&name, "static-library", members, &[]);
            libraries.push((users, name));
        }
        for (at, (program, name)) in programs.iter().zip(&names).enumerate() {
            let members = [&[program.main][..], by_users.get(&vec![at]).map_or(&[], Vec::as_slice)].concat();
            let deps = Vec::from_iter(libraries.iter().filter(|(users, _)| users.contains(&at)).map(|(_, name)| name));
            self.add(name, "executable", &members, &deps);
        }
        names
    }

    /// A program for each `main`. With none, a library of all the sources.
    pub fn write(mut self, guess: &mut Guess) {
        let (units, programs) = (self.units, programs(self.units));
        let is_used =
            |at: &usize| programs.is_empty() || programs.iter().any(|one| one.main == *at || one.parts.contains(at));
        let (used, unused): (Vec<usize>, Vec<usize>) = (0..units.len()).partition(is_used);
        guess.libraries.extend(used.iter().flat_map(|at| &units[*at].reached.libraries));
        guess.unused = unused.iter().map(|at| units[*at].path[self.own.len()..].to_owned()).collect();
        (guess.found, guess.next) = match (programs.len(), self.add_programs(&programs, guess)) {
            (0, _) => {
                let name = self.free_name(&guess.name, guess);
                self.add(&name, "static-library", &used, &[]);
                ("no `main`, so the sources make a library".to_owned(), strings!["cudabuild realize"])
            }
            (1, _) => ("one program".to_owned(), strings!["cudabuild run"]),
            (count, names) => {
                // The likeliest to be the main one: in CUDA, near the top, and built from the most files.
                let rank = |(program, _): &(&Program, &String)| {
                    let Unit { path, reached, .. } = &units[program.main];
                    let is_included =
                        units.iter().any(|other| other.path != *path && other.reached.files.contains(path));
                    (
                        extension(path) != "cu",
                        path.matches('/').count(),
                        !is_included,
                        std::cmp::Reverse(reached.files.len()),
                    )
                };
                let first = programs.iter().zip(&names).min_by_key(rank).map_or("", |(_, name)| name);
                (
                    format!("{count} programs; `cudabuild realize` builds them all"),
                    strings![format!("cudabuild realize {first}")],
                )
            }
        };
        if self.text.contains(&format!("\"{}:", self.input)) && !self.own.is_empty() {
            let up = vec![".."; self.own.matches('/').count()].join("/");
            guess.targets = format!("\n[inputs.{}]\npath = \"{up}\"\n", self.input);
        }
        guess.targets += &self.text;
    }
}
