use super::*;
use crate::base::Digest;
use crate::includes::suite::{self, INCLUDE, Preprocessor};
use crate::sources::testing::Folder;
use crate::sources::{FlagUse, Reading};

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
        match Preprocessor::run([(PROJECT, root.join(PROJECT)), ("toolchain", mounts[0].1.clone())]) {
            Ok((output, listed)) => match tracker.track(&snapshot, &mounts, &listed).unwrap() {
                Tracked::Reads(reads, _) => {
                    let staged = snapshot.files().map(|(path, _)| path["project/".len()..].to_owned()).collect();
                    return Ok(Compiled { output, reads: *reads, staged, runs });
                }
                Tracked::FellShort(more) => assert!(wanted.add(&more), "it would run for ever"),
            },
            Err(log) => {
                if !wanted.add(&tracker.explain_failure(&snapshot, &mounts, &[], &log).unwrap()) {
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

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 250, ..crate::base::seeded() })]

    #[test]
    fn a_snapshot_gives_what_the_disk_gives_and_an_equal_key_an_equal_output(case in suite::cases()) {
        let folder = Folder::with(&[]);
        let compile = || compile(&folder).map(|compiled| (compiled.output, Some(compiled.reads))).unwrap();
        case.check(&folder.project(), compile, |reads| key(&folder, reads));
    }
}
