//! Runs Windows programs in a project, under the Wine that `.ci/windows` has started.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::*;

/// `None`, as a [`skip`], without Wine.
pub fn project(manifest: &str) -> Option<Project> {
    if std::env::var_os("CUDABUILD_TEST_WINDOWS").is_none() {
        skip("only .ci/windows sets up Wine");
        return None;
    }
    let project = Project::isolated();
    project.write("cudabuild.toml", manifest);
    Some(project)
}

pub fn exe() -> String {
    windows_path(std::env::var("CUDABUILD_TEST_WINDOWS").unwrap())
}

pub fn windows_path(path: impl AsRef<Path>) -> String {
    format!("Z:{}", path.as_ref().display()).replace('/', "\\")
}

pub fn linux_path(path: &str) -> PathBuf {
    path.trim_start_matches(r"\\?\").strip_prefix("Z:").unwrap().replace('\\', "/").into()
}

pub fn program(project: &Project, words: &[&str]) -> Command {
    let mut command = project.program("wine");
    command.args(words).env("CUDABUILD_STORE", windows_path(&project.store)).stdin(Stdio::null());
    command
}

pub fn cudabuild(project: &Project, arguments: &[&str]) -> Ran {
    run(program(project, &[&exe()]).args(arguments))
}

pub fn develop(project: &Project, command: &[&str]) -> Ran {
    cudabuild(project, &[&["develop", "--"], command].concat())
}

pub fn fetched(project: &Project, name: &str) -> PathBuf {
    linux_path(cudabuild(project, &["fetch", "--json"]).ok().json()[name].as_str().unwrap())
}
