//! Holds a kind of key against a small preprocessor, on random projects: if no edit changes the key, none may change the
//! output. The sandbox's view and the real disk both take it.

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

/// A path and its text, or `None` to remove it.
type Edit = (String, Option<String>);

#[derive(Debug)]
pub struct Case {
    files: Vec<Edit>,
    edits: Vec<Edit>,
}

const NAME: &str = "(sub/)?[a-c]\\.h";

fn matching(pattern: &str) -> impl Strategy<Value = String> + use<> {
    prop::string::string_regex(pattern).unwrap()
}

fn text(is_locked: bool) -> impl Strategy<Value = String> {
    let (plain, computed) = (format!("\"{NAME}\"|<{NAME}>"), format!("(QUOTED|ANGLED)\\({NAME}\\)"));
    let (included, tested) = (format!("{plain}|{plain}|{computed}"), if is_locked { &plain } else { &computed });
    let test = format!("#if (__has_include|HAS)\\(({plain}|{plain}|{plain}|{tested})\\)");
    matching(&format!("((#include ({included})|{test}|[0-9]|[0-9])\n){{0,3}}"))
}

pub fn cases() -> impl Strategy<Value = Case> {
    let edit = || (matching(&format!("(src|first|second)/{NAME}")), prop::option::weighted(0.8, text(false)));
    let (own, edits) = (prop::collection::vec(edit(), 0..6), prop::collection::vec(edit(), 5));
    (text(false), own, prop::collection::vec(text(true), 6), edits).prop_map(|(main, own, locked, edits)| {
        let names = ["a.h", "b.h", "c.h", "sub/a.h", "sub/b.h", "sub/c.h", "stdc-predef.h"];
        let locked = locked.into_iter().chain(["#define HAS(x) __has_include(x)".to_owned()]);
        let locked = names.iter().zip(locked).map(|(name, text)| (format!("{TOOLCHAIN}/{name}"), Some(text)));
        Case { files: locked.chain(own).chain([(MAIN.to_owned(), Some(main))]).collect(), edits }
    })
}

fn apply(project: &Path, (path, text): &Edit) {
    files::create_parent(&project.join(path)).unwrap();
    files::remove(&project.join(path)).unwrap();
    if let Some(text) = text {
        std::fs::write(project.join(path), text).unwrap();
    }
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
        self.files.iter().for_each(|file| apply(project, file));
        let roots = || [("project", project.to_owned()), ("toolchain", project.join(TOOLCHAIN))];
        let plain = || Preprocessor::run(roots()).map(|(output, _)| output);
        let (output, reads) = compile();
        assert_eq!(Ok(&output), plain().as_ref());
        let Some(reads) = reads else { return };
        let before = key(&reads);
        apply(project, &("first/unrelated.md".to_owned(), Some(String::new())));
        assert!(before.is_some() && key(&reads) == before, "a file that nothing names changes the key");
        for edit in &self.edits {
            apply(project, edit);
            assert!(key(&reads) != before || plain().as_ref() == Ok(&output), "{edit:?} is missed by {reads:?}");
        }
    }
}
