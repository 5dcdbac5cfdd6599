//! The files of a project that go into its sdist. What git ignores never does, whether or not git can be asked.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::{Result, list, ui};
use crate::store::{MARK, secret_key};

/// A directory that holds one of these was made by a tool.
const MADE: [&str; 4] = [MARK, "pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt"];

fn is_made(path: &Path) -> bool {
    path.ends_with(".git") || path.ends_with("__pycache__") || MADE.iter().any(|mark| path.join(mark).exists())
}

fn listed_by_git(directory: &Path) -> Option<Vec<PathBuf>> {
    let ask = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let output = std::process::Command::new("git").args(ask).current_dir(directory).output().ok()?;
    let names = output.stdout.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    // Within a submodule that is not checked out, git lists the directory itself.
    let paths = names.map(|name| directory.join(OsStr::from_bytes(name))).filter(|path| path != directory);
    output.status.success().then(|| paths.collect())
}

/// The file that a repository's own configuration names as `core.excludesFile`.
fn own_excludes(repository: &Path) -> Option<PathBuf> {
    let text = std::fs::read_to_string(repository.join(".git/config")).ok()?;
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    let value = settings.rfind(|(key, _)| key.trim().eq_ignore_ascii_case("excludesfile"))?.1.trim().trim_matches('"');
    let at_home = value.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    Some(at_home.unwrap_or_else(|| repository.join(value))).filter(|path| path.exists())
}

/// By git's rules, without git. `repository` is the one whose ignore files above `directory` count too.
fn listed_by_rules(directory: &Path, repository: Option<&Path>) -> Result<Vec<PathBuf>> {
    let mut walk = ignore::WalkBuilder::new(directory);
    walk.hidden(false).ignore(false).parents(repository.is_some()).require_git(repository.is_some());
    walk.current_dir(repository.unwrap_or(directory)).filter_entry(|entry| !is_made(entry.path()));
    let unclear = |error: &ignore::Error| {
        invalid!("cannot tell which files git ignores: {error}")
            .help("mend that file, or make `git ls-files` work here")
    };
    if let Some(error) = repository.and_then(own_excludes).and_then(|path| walk.add_ignore(path)) {
        return Err(unclear(&error));
    }
    let mut paths = Vec::new();
    for entry in walk.build() {
        let entry = entry.map_err(|error| unclear(&error))?;
        if let Some(error) = entry.error() {
            return Err(unclear(error));
        }
        if entry.file_type().is_some_and(|kind| !kind.is_dir()) {
            paths.push(entry.into_path());
        }
    }
    Ok(paths)
}

/// Files, links, and the directories of other repositories. `directory` has no links in it.
fn listed(directory: &Path) -> Result<Vec<PathBuf>> {
    let repository = directory.ancestors().find(|top| top.join(".git").exists());
    let paths = match (listed_by_git(directory), repository) {
        (Some(paths), _) => paths,
        (None, Some(repository)) => {
            ui::status(
                "Note",
                "`git ls-files` fails, so the sdist leaves out ignored files even if they are committed",
            );
            listed_by_rules(directory, Some(repository))?
        }
        (None, None) => Vec::new(),
    };
    // It is in no repository, or in one that ignores all of it, as a home directory's may.
    if paths.is_empty() { listed_by_rules(directory, None) } else { Ok(paths) }
}

/// Adds each file below the real `directory`: its `name` in the sdist, and its real path. `above` led there.
fn add(directory: &Path, name: &Path, above: &[&Path], found: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
    let above = [above, &[directory]].concat();
    for path in listed(directory)? {
        let is_source = !path.ancestors().take_while(|one| *one != directory).any(is_made);
        let Some(real) = path.canonicalize().ok().filter(|_| is_source) else { continue };
        let name = name.join(path.strip_prefix(directory)?);
        if real.is_file() {
            found.push((name, real));
        } else if real.is_dir() && !above.iter().any(|one| one.starts_with(&real)) {
            add(&real, &name, &above, found)?;
        }
    }
    Ok(())
}

/// From `root`, in order.
pub fn sources(root: &Path) -> Result<Vec<PathBuf>> {
    let (root, mut found) = (fs_err::canonicalize(root)?, Vec::new());
    add(&root, "".as_ref(), &[], &mut found)?;
    let own: HashSet<PathBuf> = found.iter().map(|(name, _)| root.join(name)).collect();
    found.retain(|(name, _)| !name.starts_with("dist") && name != Path::new("PKG-INFO"));
    found.sort();
    found.dedup();
    let may_be_secret = |(name, real): &mut (PathBuf, PathBuf)| {
        let links_to_ignored = real.starts_with(&root) && !own.contains(real);
        links_to_ignored
            || name.ends_with(".env")
            || real.metadata().is_ok_and(|file| secret_key::is_in(real, file.len()))
    };
    let left_out = list(found.extract_if(.., may_be_secret).map(|(name, _)| name.display().to_string()));
    if !left_out.is_empty() {
        ui::warn(invalid!("the sdist leaves out {left_out}, which may hold secrets"));
    }
    Ok(found.into_iter().map(|(name, _)| name).collect())
}
