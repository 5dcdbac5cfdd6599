//! Tells which compiles belong to one build: those below one command that `develop`, or a shell in it, started.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::launcher::Compiler;
use crate::store::access;

/// Builds may overlap, so the last few are remembered.
const REMEMBERED: usize = 16;

pub(super) fn words_of(process: &str, file: &str) -> Vec<String> {
    let bytes = std::fs::read(format!("/proc/{process}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

/// Its parent, and when it started.
fn lineage(process: &str) -> Option<(String, String)> {
    let stat = words_of(process, "stat").pop()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.nth(1)?.to_owned(), fields.nth(17)?.to_owned()))
}

/// As it was when the process started.
pub(super) fn variable_of(process: &str, name: &str) -> Option<String> {
    words_of(process, "environ").iter().find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

/// This process, and then each one above it.
pub(super) fn ancestors() -> impl Iterator<Item = String> {
    std::iter::successors(Some(std::process::id().to_string()), |process| Some(lineage(process)?.0))
}

fn is_part_of_a_build(process: &str) -> bool {
    let is_prompt = words_of(process, "cmdline").split_first().is_some_and(|(program, arguments)| {
        (program.ends_with("sh") || program.ends_with("nu")) && arguments.iter().all(|one| one.starts_with('-'))
    });
    !is_prompt && variable_of(process, Compiler::DEVELOP).is_some()
}

fn this_build() -> Option<String> {
    let above = ancestors().skip(1).take_while(|process| is_part_of_a_build(process));
    let first = above.last().unwrap_or_else(|| std::process::id().to_string());
    Some(format!("{first} {}", lineage(&first)?.1))
}

fn add(list: &Path, build: &str) -> io::Result<bool> {
    let mut file = std::fs::File::options().read(true).write(true).create(true).truncate(false).open(list)?;
    access::share(list);
    file.lock()?;
    let mut old = String::new();
    file.read_to_string(&mut old)?;
    if old.lines().any(|line| line == build) {
        return Ok(false);
    }
    let new = Vec::from_iter([build].into_iter().chain(old.lines()).take(REMEMBERED)).join("\n");
    file.write_all_at(new.as_bytes(), 0)?;
    file.set_len(new.len() as u64).map(|()| true)
}

/// Whether no other compile of this build has asked. The file `list` holds the builds that have.
pub fn is_first_in_this_build(list: &Path) -> bool {
    this_build().is_none_or(|build| add(list, &build).unwrap_or(true))
}
