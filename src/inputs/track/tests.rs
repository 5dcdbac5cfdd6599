//! Holds snapshots and keys against a small preprocessor, which knows includes, macros as names, and `__has_include`.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::base::Digest;
use crate::inputs::testing::Folder;
use crate::inputs::{FlagUse, Reading};

const INCLUDE: [&str; 2] = ["first", "second"];

/// `roots` maps the first part of a path to a directory on disk.
struct Preprocessor<'a> {
    roots: BTreeMap<&'a str, PathBuf>,
    output: String,
    listed: Vec<String>,
    entered: Vec<PathBuf>,
}

impl Preprocessor<'_> {
    fn on_disk(&self, path: &str) -> PathBuf {
        let (top, rest) = path.split_once('/').unwrap();
        self.roots[top].join(rest)
    }

    fn find(&self, from: &str, name: &str) -> Option<String> {
        let beside = name.starts_with('"').then(|| from.rsplit_once('/').unwrap().0);
        let directories = beside.into_iter().chain(["project/first", "project/second", "toolchain"]);
        let paths = directories.map(|directory| format!("{directory}/{}", &name[1..name.len() - 1]));
        paths.into_iter().find(|path| self.on_disk(path).is_file())
    }

    /// `#include QUOTED(a.h)` stands for a macro that no scan can expand.
    fn read(&mut self, path: String) -> Result<(), String> {
        let real = self.on_disk(&path).canonicalize().unwrap();
        if self.entered.contains(&real) {
            return Ok(());
        }
        self.entered.push(real.clone());
        self.listed.push(path.clone());
        for line in std::fs::read_to_string(real).unwrap().lines() {
            if let Some(name) = line.strip_prefix("#include ") {
                let name = name.replace("QUOTED(", "\"").replace(')', "\"");
                let missing =
                    format!("{path}:1:1: fatal error: {}: No such file or directory", &name[1..name.len() - 1]);
                self.read(self.find(&path, &name).ok_or(missing)?)?;
            } else if let Some(name) = line.strip_prefix("#if __has_include(") {
                let name = name[..name.len() - 1].replace("QUOTED(", "\"").replace(')', "\"");
                self.output += if self.find(&path, &name).is_some() { "yes " } else { "no " };
            } else if line.starts_with("#error") {
                return Err(line.to_owned());
            } else {
                self.output += line;
            }
        }
        Ok(())
    }
}

fn preprocess(folder: &Folder, project: PathBuf) -> (Result<String, String>, Vec<String>) {
    let roots = [(PROJECT, project), ("toolchain", folder.project().join("../toolchain"))].into();
    let mut preprocessor = Preprocessor { roots, output: String::new(), listed: Vec::new(), entered: Vec::new() };
    match preprocessor.read("project/src/main.c".to_owned()) {
        Ok(()) => (Ok(preprocessor.output), preprocessor.listed),
        Err(log) => (Err(log), Vec::new()),
    }
}

struct Compiled {
    output: String,
    reads: Reads,
    staged: Vec<String>,
    runs: usize,
}

/// Runs the preprocessor on snapshots, as the engine runs a compiler.
fn compile(folder: &Folder) -> Result<Compiled, String> {
    let view = folder.view(&INCLUDE);
    let source = view.file("project/src/main.c").unwrap();
    let (reading, mut wanted) = (Reading::new(view, source, &FlagUse::default(), &[]), Wanted::default());
    let (tracker, mounts) = (Tracker::default(), [("toolchain".to_owned(), folder.project().join("../toolchain"))]);
    for runs in 1.. {
        let (snapshot, root) = (Snapshot::take(&reading, &wanted).unwrap(), folder.store.temp());
        snapshot.write(&root).unwrap();
        match preprocess(folder, root.join(PROJECT)) {
            (Ok(output), listed) => match tracker.track(&snapshot, &mounts, &listed).unwrap() {
                Tracked::Reads(reads, _) => {
                    let staged = snapshot.files().map(|(path, _)| path["project/".len()..].to_owned()).collect();
                    return Ok(Compiled { output, reads: *reads, staged, runs });
                }
                Tracked::FellShort(more) => assert!(wanted.add(&more), "it would run for ever"),
            },
            (Err(log), listed) => {
                if !wanted.add(&tracker.explain_failure(&snapshot, &mounts, &listed, &log).unwrap()) {
                    return Err(log);
                }
            }
        }
    }
    unreachable!()
}

fn key(folder: &Folder, reads: &Reads) -> Option<Digest> {
    folder.view(&INCLUDE).facts(reads).unwrap().map(|facts| facts.key())
}

fn project(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::with(&[("first/.keep", ""), ("second/.keep", ""), ("../toolchain/.keep", "")]);
    files.iter().for_each(|(path, text)| folder.write(path, text));
    folder
}

#[test]
fn only_what_is_included_is_staged_and_in_one_run() {
    let folder = project(&[
        ("src/main.c", "#include \"a.h\"\n#include <stdio.h>"),
        ("second/a.h", "#include \"../shared/t.tbl\""),
        ("shared/t.tbl", "table"),
        ("src/build.log", ""),
        ("first/types.h", "not the toolchain's"),
        ("../toolchain/stdio.h", "#include <bits/types.h>"),
        ("../toolchain/bits/types.h", ""),
    ]);
    let compiled = compile(&folder).unwrap();
    assert_eq!((compiled.staged, compiled.runs), (strings!["second/a.h", "shared/t.tbl", "src/main.c"], 1));
    let before = key(&folder, &compiled.reads);
    ["src/build.log", "first/types.h", "first/b.h", "shared/a.h"].iter().for_each(|path| folder.write(path, "new"));
    assert_eq!(key(&folder, &compiled.reads), before);
}

#[test]
fn a_header_that_shadows_a_locked_one_costs_one_more_run() {
    let folder = project(&[
        ("src/main.c", "#include <stdio.h>"),
        ("../toolchain/stdio.h", "#include <bits/types.h>"),
        ("../toolchain/bits/types.h", "theirs"),
        ("second/bits/types.h", "ours"),
    ]);
    let compiled = compile(&folder).unwrap();
    assert_eq!((&*compiled.output, compiled.runs), ("ours", 2));
}

#[test]
fn two_dots_leave_a_links_target() {
    let folder = project(&[
        ("src/main.c", "#include <lib/a.h>"),
        ("deep/lib/a.h", "#include \"../b.h\""),
        ("deep/b.h", "beside the target"),
        ("first/b.h", "beside the link"),
    ]);
    folder.link("first/lib", "../deep/lib");
    assert_eq!(compile(&folder).unwrap().output, "beside the target");
}

#[test]
fn a_link_and_a_copy_have_different_keys() {
    let folder = project(&[("src/main.c", "#include \"a.h\"\n#include <a.h>"), ("src/a.h", "a"), ("first/a.h", "a")]);
    let reads = compile(&folder).unwrap().reads;
    let before = key(&folder, &reads);
    std::fs::remove_file(folder.project().join("first/a.h")).unwrap();
    folder.link("first/a.h", "../src/a.h");
    assert_ne!(key(&folder, &reads), before);
}

const NAME: &str = "(sub/)?[a-c]\\.h";

fn text(is_locked: bool) -> impl Strategy<Value = String> {
    let computed = if is_locked { String::new() } else { format!("|QUOTED\\({NAME}\\)") };
    let name = format!("(\"{NAME}\"|<{NAME}>{computed})");
    prop::string::string_regex(&format!("((#include {name}|#if __has_include\\({name}\\)|[0-9])\n){{0,3}}")).unwrap()
}

fn own_file() -> impl Strategy<Value = (String, String)> {
    (prop::string::string_regex(&format!("(src|first|second)/{NAME}")).unwrap(), text(false))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, ..crate::base::seeded() })]

    #[test]
    fn a_snapshot_gives_what_the_disk_gives_and_an_equal_key_an_equal_output(
        main in text(false),
        own in prop::collection::vec(own_file(), 0..6),
        locked in prop::collection::vec(text(true), 6),
        edits in prop::collection::vec(own_file(), 3),
    ) {
        let folder = project(&[("src/main.c", &main)]);
        for (name, text) in ["a.h", "b.h", "c.h", "sub/a.h", "sub/b.h", "sub/c.h"].iter().zip(&locked) {
            folder.write(&format!("../toolchain/{name}"), text);
        }
        own.iter().for_each(|(path, text)| folder.write(path, text));
        let compiled = compile(&folder).unwrap();
        prop_assert_eq!(Ok(compiled.output.clone()), preprocess(&folder, folder.project()).0);
        let before = key(&folder, &compiled.reads);
        for (path, text) in &edits {
            folder.write(path, text);
            if key(&folder, &compiled.reads) == before {
                prop_assert_eq!(Ok(compiled.output.clone()), preprocess(&folder, folder.project()).0);
            }
        }
    }
}
