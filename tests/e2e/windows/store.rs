//! The store among Windows' rules for files.

use std::io::BufRead;
use std::path::Path;
use std::process::{Child, Stdio};

use super::sources::with_small_toolkit;
use super::wine::{self, cudabuild, windows_path};
use crate::support::*;

/// A program that has a file open until it is dropped.
struct Holder(Child);

impl Holder {
    fn of(project: &Project, file: &Path) -> Self {
        let mut command = wine::program(project, &["hold", &windows_path(file)]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = std::io::BufReader::new(child.stdout.take().unwrap()).lines().next();
        assert_eq!(said.unwrap().unwrap(), "open");
        Self(child)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn files_in_use_are_neither_lost_nor_in_the_way() {
    let Some((project, _server)) = with_small_toolkit("nvidia") else { return };
    let toolkit = wine::fetched(&project, "toolkit");
    let (lock, manifest) = (project.text("cudabuild.lock"), project.text("cudabuild.toml"));
    let holder = Holder::of(&project, &project.path("cudabuild.lock"));
    project.add_to_manifest("project.exclude-newer = 2030-01-01\n");
    cudabuild(&project, &["lock"]).fails(1, &["cudabuild.lock", "in use"]);
    assert_eq!((project.text("cudabuild.lock"), project.files("").len()), (lock, 2));
    drop(holder);
    cudabuild(&project, &["lock"]).ok();

    // A running `develop` keeps its toolkit, even when the project is gone.
    let collect = format!("del cudabuild.toml && {} store gc && nvcc --version", wine::exe());
    assert!(wine::develop(&project, &["cmd", "/c", &collect]).ok().stdout.contains("release 13.0"));
    let holder = Holder::of(&project, &toolkit.join("include/cuda.h"));
    cudabuild(&project, &["store", "gc"]).ok();
    cudabuild(&project, &["store", "verify"]).ok();
    drop(holder);
    cudabuild(&project, &["store", "gc"]).ok();
    assert!(!toolkit.exists());

    project.write("cudabuild.toml", manifest);
    std::fs::remove_file(wine::fetched(&project, "toolkit").join("bin/nvcc.exe")).unwrap();
    wine::develop(&project, &["nvcc", "--version"]).ok().says(&["was changed or lost"]);
}

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn several_commands_share_condas_index() {
    let manifest = "cuda = { version = '13.0', source = 'pypi' }\ntools.python = '3.12'\n";
    let Some(project) = wine::project(manifest) else { return };
    let lock = || cudabuild(&project, &["lock", "--update"]).ok();
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(lock))));
    cudabuild(&project, &["lock", "--check"]).ok();
}

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn a_deep_store_works_and_an_archive_stays_inside_it() {
    let Some((mut project, _server)) = with_small_toolkit("nvidia") else { return };
    let mut archive = zip::ZipWriter::new(std::fs::File::create(project.path("../in.zip")).unwrap());
    let long = format!("{}/k.h", ["a-directory-with-a-long-name"; 10].join("/"));
    for name in ["k.h", "K.H", r"..\..\..\..\escaped", "k.h:escaped", "aux.h", &long] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, name.as_bytes()).unwrap();
    }
    archive.finish().unwrap();
    project.add_to_manifest(&format!("inputs.in.url = 'file:///Z:{}/in.zip'\n", project.home.path().display()));
    project.store = project.home.path().join("é".repeat(60)).join("deep".repeat(25));
    cudabuild(&project, &["lock"]).ok().says(&["K.H", "aux.h"]);
    let input = wine::fetched(&project, "inputs/in");
    for name in ["k.h", &long] {
        assert_eq!(std::fs::read_to_string(input.join(name)).unwrap(), name);
    }
    let mut all = walkdir::WalkDir::new(project.home.path()).into_iter().flatten();
    assert!(!all.any(|entry| entry.file_name().to_string_lossy().contains("escaped")));
    cudabuild(&project, &["develop", "--print-env"]).ok().says(&["cl.exe takes 259"]);
    cudabuild(&project, &["store", "verify"]).ok();
}
