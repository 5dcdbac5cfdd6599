use std::os::unix::ffi::OsStrExt;

use super::*;
use crate::sources::testing::Folder;

fn find(folder: &Folder, glob: &str) -> Matches {
    let (walker, project) = folder.open();
    walker.find(&project, (glob, &Origin::default()), &|_| true).unwrap()
}

fn paths(folder: &Folder, glob: &str) -> Vec<String> {
    find(folder, glob).files.iter().map(|file| file.path["project/".len()..].to_owned()).collect()
}

#[test]
fn a_glob_reaches_only_the_directories_that_it_could_match_in() {
    for (pattern, reaches) in [
        ("**/*.cu", true),
        ("src/*/*.cu", true),
        ("{a/b,c}/*.cu", true),
        ("src/*.cu", false),
        ("src/*", false),
        ("lib/**", false),
    ] {
        assert_eq!(Pattern::new(pattern, &Origin::default()).unwrap().may_reach("src/private"), reaches, "{pattern}");
    }
}

#[test]
fn a_leading_dot_must_be_written() {
    let folder = Folder::with(&[("a.c", ""), ("._a.c", ""), (".git/b.c", "")]);
    assert_eq!(paths(&folder, "**/*.c"), ["a.c"]);
    assert_eq!([paths(&folder, ".*.c"), paths(&folder, "**/.git/*.c")], [["._a.c"], [".git/b.c"]]);
}

#[test]
fn build_directories_are_reported_and_an_in_source_build_hides_nothing() {
    let folder = Folder::with(&[
        ("build/CMakeCache.txt", ""),
        ("build/made.c", ""),
        ("target/CACHEDIR.TAG", ""),
        ("target/x.c", ""),
        ("vendor/CMakeCache.txt", ""),
        ("vendor/CMakeLists.txt", ""),
        ("vendor/CMakeFiles/id.c", ""),
        ("vendor/v.c", ""),
    ]);
    assert_eq!([paths(&folder, "**/*.c"), paths(&folder, "**/build/*.c")], [["vendor/v.c"], ["build/made.c"]]);
    let passed_over = find(&folder, "**/*.c").build_directories;
    assert_eq!(Vec::from_iter(passed_over.into_iter().map(|(_, route)| route)), ["build/"]);
}

#[test]
fn a_match_that_is_not_utf8_is_reported_and_another_file_is_not() {
    let folder = Folder::with(&[]);
    for path in [&b"caf\xe9.c"[..], b"caf\xe9.txt", b"d\xe9/in.c"] {
        crate::base::files::replace(&folder.project().join(std::ffi::OsStr::from_bytes(path)), b"").unwrap();
    }
    assert_eq!(["*.c", "**/*.c", "*.h"].map(|glob| find(&folder, glob).not_utf8.len()), [1, 2, 0]);
}

#[test]
fn directories_that_link_to_one_another_are_walked_once_for_each_link() {
    let folder = Folder::with(&[]);
    for from in 0..10 {
        folder.write(&format!("d{from}/x.h"), "");
        (0..10).for_each(|to| folder.link(&format!("d{from}/l{to}"), &format!("../d{to}")));
    }
    assert_eq!(paths(&folder, "**/*.h").len(), 100);
}
