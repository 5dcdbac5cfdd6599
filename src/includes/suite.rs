//! Holds a kind of key against a small preprocessor, on random projects: a header that comes or goes must change the
//! key if it changes the output. The sandbox's view and the real disk both take it.

use std::path::{Path, PathBuf};

use proptest::prelude::*;

use crate::base::{Digest, files};
use crate::store::Reads;

pub const MAIN: &str = "src/main.c";
/// The project's include directories. The toolchain's comes after them.
pub const INCLUDE: [&str; 2] = ["first", "second"];
/// From the project.
pub const TOOLCHAIN: &str = "../toolchain";

/// It enters each file once. `QUOTED(a.h)` and `ANGLED(a.h)` stand for macros that no scan can expand.
pub struct Preprocessor<'a> {
    /// How it spells the project and the toolchain, and where each is on disk.
    roots: [(&'a str, PathBuf); 2],
    output: String,
    listed: Vec<String>,
    entered: Vec<PathBuf>,
}

impl<'a> Preprocessor<'a> {
    /// The output and the depfile's list, or else the error.
    pub fn run(roots: [(&'a str, PathBuf); 2]) -> Result<(String, Vec<String>), String> {
        let main = format!("{}/{MAIN}", roots[0].0);
        let mut preprocessor = Self { roots, output: String::new(), listed: Vec::new(), entered: Vec::new() };
        if let Some(predefined) = preprocessor.find(&main, "<stdc-predef.h>") {
            preprocessor.read(predefined)?;
        }
        preprocessor.read(main)?;
        Ok((preprocessor.output, preprocessor.listed))
    }

    fn on_disk(&self, path: &str) -> PathBuf {
        self.roots.iter().find_map(|(spelt, real)| Some(real.join(Path::new(path).strip_prefix(spelt).ok()?))).unwrap()
    }

    fn find(&self, from: &str, name: &str) -> Option<String> {
        let beside = name.starts_with('"').then(|| from.rsplit_once('/').unwrap().0.to_owned());
        let own = INCLUDE.map(|directory| format!("{}/{directory}", self.roots[0].0));
        let directories = beside.into_iter().chain(own).chain([self.roots[1].0.to_owned()]);
        let mut paths = directories.map(|directory| format!("{directory}/{}", &name[1..name.len() - 1]));
        paths.find(|path| self.on_disk(path).is_file())
    }

    fn read(&mut self, path: String) -> Result<(), String> {
        let real = self.on_disk(&path).canonicalize().unwrap();
        if self.entered.contains(&real) {
            return Ok(());
        }
        self.entered.push(real.clone());
        self.listed.push(path.clone());
        let expand = |name: &str| match name.strip_suffix(')').and_then(|call| call.split_once('(')) {
            Some(("QUOTED", name)) => format!("\"{name}\""),
            Some((_, name)) => format!("<{name}>"),
            None => name.to_owned(),
        };
        for line in std::fs::read_to_string(real).unwrap().lines() {
            if let Some(name) = line.strip_prefix("#include ").map(expand) {
                let missing =
                    format!("{path}:1:1: fatal error: {}: No such file or directory", &name[1..name.len() - 1]);
                self.read(self.find(&path, &name).ok_or(missing)?)?;
            } else if let Some((_, name)) = line.strip_prefix("#if ").and_then(|test| test.split_once('(')) {
                self.output +=
                    if self.find(&path, &expand(&name[..name.len() - 1])).is_some() { "yes " } else { "no " };
            } else if line.starts_with("#error") {
                return Err(line.to_owned());
            } else {
                self.output += line;
            }
        }
        Ok(())
    }
}

/// Paths from the project, with their texts.
#[derive(Debug)]
pub struct Case(Vec<(String, String)>);

/// The toolchain has each of these, so that every compile passes, and lacks some that are tested for.
const NAME: &str = "(sub/)?[ab]\\.h";
const TESTED: &str = "(sub/)?[abc]\\.h";

fn matching(pattern: &str) -> impl Strategy<Value = String> + use<> {
    prop::string::string_regex(pattern).unwrap()
}

fn text(is_locked: bool) -> impl Strategy<Value = String> {
    let plain = |name: &str| format!("\"{name}\"|<{name}>");
    let computed = |name: &str| format!("(QUOTED|ANGLED)\\({name}\\)");
    let included = [plain(NAME), plain(NAME), computed(NAME)].join("|");
    let tested =
        [plain(TESTED), plain(TESTED), plain(TESTED), if is_locked { plain(TESTED) } else { computed(TESTED) }];
    let test = format!("#if (__has_include|HAS)\\(({})\\)", tested.join("|"));
    matching(&format!("((#include ({included})|#include ({included})|{test}|[0-9])\n){{1,3}}"))
}

pub fn cases() -> impl Strategy<Value = Case> {
    let own = prop::collection::vec((matching(&format!("(src|first|second)/{TESTED}")), text(false)), 0..6);
    (text(false), own, prop::collection::vec(text(true), 4)).prop_map(|(main, own, locked)| {
        let names = ["a.h", "b.h", "sub/a.h", "sub/b.h", "stdc-predef.h"].map(|name| format!("{TOOLCHAIN}/{name}"));
        let locked = locked.into_iter().chain(["#define HAS(x) __has_include(x)".to_owned()]);
        Case(names.into_iter().zip(locked).chain(own).chain([(MAIN.to_owned(), main)]).collect())
    })
}

fn write(path: &Path, text: &str) {
    files::create_parent(path).unwrap();
    std::fs::write(path, text).unwrap();
}

impl Case {
    /// `compile` gives the output, and what it read if it may have a record.
    pub fn check(
        &self,
        project: &Path,
        compile: impl FnOnce() -> (String, Option<Reads>),
        key: impl Fn(&Reads) -> Option<Digest>,
    ) {
        INCLUDE.iter().for_each(|directory| std::fs::create_dir_all(project.join(directory)).unwrap());
        self.0.iter().for_each(|(path, text)| write(&project.join(path), text));
        let roots = || [("project", project.to_owned()), ("toolchain", project.join(TOOLCHAIN))];
        let plain = || Preprocessor::run(roots()).map(|(output, _)| output);
        let (output, reads) = compile();
        assert_eq!(Ok(&output), plain().as_ref());
        let Some(reads) = reads else { return };
        let before = key(&reads);
        write(&project.join("first/unrelated.md"), "");
        assert!(before.is_some() && key(&reads) == before, "a file that nothing names changes the key");
        let directories =
            ["src", "first", "second"].into_iter().flat_map(|top| ["", "/sub"].map(|sub| format!("{top}{sub}")));
        for name in directories.flat_map(|directory| ["a", "b", "c"].map(|stem| format!("{directory}/{stem}.h"))) {
            let (path, aside) = (project.join(&name), project.join("../aside"));
            let is_removed = std::fs::rename(&path, &aside).is_ok();
            if !is_removed {
                write(&path, "new");
            }
            assert!(plain().as_ref() == Ok(&output) || key(&reads) != before, "{name} is missed by {reads:?}");
            if is_removed { std::fs::rename(aside, path) } else { std::fs::remove_file(path) }.unwrap();
        }
    }
}
