//! Git inputs, through the user's own git, so that its keys, helpers and proxies apply.

use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Fetcher, Package, Registry, folder};
use crate::base::{RelPath, Result, Sha256, blocking, os, ui, unique};
use crate::store::Store;

/// git's modes.
const PROGRAM: &str = "100755";
const LINK: &str = "120000";
const SUBMODULE: &str = "160000";

/// Settings that would otherwise make a checkout differ between machines, or run something. A link is checked
/// out as a file that holds its target.
const PLAIN: [&str; 6] = [
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=false",
    "core.longpaths=true",
    "core.hooksPath=/dev/null",
    "core.attributesFile=/dev/null",
];

fn git(folder: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let mut command = Command::new("git");
    command.current_dir(folder).args(PLAIN.iter().flat_map(|setting| ["-c", setting])).args(arguments);
    // Under a git hook these would point the commands at the user's own repository.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"] {
        command.env_remove(name);
    }
    command.env("GIT_LFS_SKIP_SMUDGE", "1").env("GIT_ATTR_NOSYSTEM", "1");
    let output =
        os::output_of_tool(&mut command).map_err(|error| failed!("cannot run git: {error}").help("install git"))?;
    if !output.status.success() {
        return Err(failed!("git {} failed", arguments[0]).with_output(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(output.stdout)
}

/// Checks out a branch, a tag or a commit with its submodules, and returns the commit.
fn check_out(folder: &Path, address: &str, reference: &str) -> Result<String> {
    fs_err::create_dir(folder)?;
    git(folder, &["init", "-q"])?;
    git(folder, &["remote", "add", "--", "origin", address])?;
    let commit = match git(folder, &["fetch", "-q", "--depth=1", "--", "origin", reference]) {
        Ok(_) => "FETCH_HEAD",
        Err(error) if !reference.chars().all(|c| c.is_ascii_hexdigit()) => return Err(error),
        // Not every server gives out a single commit, and none takes a short name for one.
        Err(_) => git(folder, &["fetch", "-q", "--tags", "origin"]).map(|_| reference)?,
    };
    git(folder, &["checkout", "-q", "--detach", commit]).map_err(|error| match os::IS_WINDOWS {
        true => error.help("if it has a file name that Windows forbids, lock it under WSL2"),
        false => error,
    })?;
    let submodules = ["submodule", "-q", "update", "--init", "--recursive"];
    if git(folder, &[&submodules[..], &["--depth=1"]].concat()).is_err() {
        // git would use the shallow clones again, which lack the commits behind their tips.
        git(folder, &["submodule", "-q", "deinit", "--force", "--all"])?;
        drop(fs_err::remove_dir_all(folder.join(".git/modules")));
        git(folder, &submodules)?;
    }
    Ok(String::from_utf8(git(folder, &["rev-parse", "HEAD"])?)?.trim().to_owned())
}

/// An entry of git's index.
struct Tracked {
    /// From the top of the checkout.
    path: RelPath,
    mode: String,
    object: String,
    /// The repository or the submodule that has it, and its path there.
    repository: PathBuf,
    name: String,
}

/// Modes come from the index, as Windows' files have none.
fn tracked(top: &Path, within: &RelPath, all: &mut Vec<Tracked>) -> Result<()> {
    let repository = top.join(within);
    let index = git(&repository, &["ls-files", "--stage", "-z"])?;
    for (facts, name) in String::from_utf8_lossy(&index).split('\0').filter_map(|line| line.split_once('\t')) {
        let ([mode, object, ..], path) = (&Vec::from_iter(facts.split(' '))[..], within.join(name)?) else { continue };
        if *mode != SUBMODULE {
            let [mode, object, name] = [mode, object, name].map(str::to_owned);
            all.push(Tracked { path, mode, object, repository: repository.clone(), name });
        } else if top.join(&path).join(".git").exists() {
            tracked(top, &path, all)?;
        }
    }
    Ok(())
}

/// Replaces the pointers of a checkout and its submodules with their files.
fn pull_large_files(top: &Path, pointers: &[RelPath]) -> Result<()> {
    let mut all = Vec::new();
    tracked(top, &RelPath::default(), &mut all)?;
    for repository in unique(all.iter().filter(|one| pointers.contains(&one.path)).map(|one| &one.repository)) {
        git(repository, &["lfs", "install", "--local", "--skip-repo"])
            .map_err(|error| error.help("install git-lfs"))?;
        // The empty lists override any settings that would leave files out.
        git(repository, &["lfs", "pull", "--include=", "--exclude="])?;
    }
    Ok(())
}

/// Copies a checkout into the store, and returns the hash and the size of what was copied.
fn import(store: &Store, top: &Path) -> Result<(Sha256, u64)> {
    let (mut all, mut tree) = (Vec::new(), store.new_tree()?);
    tracked(top, &RelPath::default(), &mut all)?;
    let mut spellings = HashMap::<String, usize>::new();
    for one in &all {
        *spellings.entry(one.path.as_str().to_uppercase()).or_default() += 1;
    }
    for Tracked { path, mode, object, repository, name } in &all {
        // Where case is ignored, the checkout has only one of two such files. A name that is not UTF-8 was changed.
        let is_on_disk = spellings[&path.as_str().to_uppercase()] == 1 && !name.contains(char::REPLACEMENT_CHARACTER);
        let mut content: Box<dyn Read> = match (is_on_disk, mode.as_str()) {
            (true, _) => Box::new(fs_err::File::open(top.join(path))?),
            (_, LINK) => Box::new(Cursor::new(git(repository, &["cat-file", "blob", object])?)),
            _ => Box::new(Cursor::new(git(repository, &["cat-file", "--filters", &format!("--path={name}"), object])?)),
        };
        if mode != LINK {
            tree.add_file(path, content, mode == PROGRAM)?;
            continue;
        }
        let mut target = Vec::new();
        content.read_to_end(&mut target)?;
        let target = String::from_utf8_lossy(&target);
        // A link that leaves the repository is left out.
        if path.parent().join(&target).is_ok() {
            tree.add_link(path, &target)?;
        }
    }
    let (sha256, size) = folder::measure(&tree.listing);
    tree.finish(sha256).map(|_| (sha256, size))
}

impl Fetcher {
    /// Brings a checkout into the store, with its Git LFS content unless `pinned` is the hash without that.
    pub async fn pin_git(&self, name: &str, address: &str, reference: &str, pinned: Option<Sha256>) -> Result<Package> {
        if self.net.offline {
            return Err(self.net.advise(failed!("{address} is not in the store, and --offline forbids fetching it")));
        }
        ui::status("Fetching", format!("{address} {reference}"));
        let local = self.project().join(address);
        let from = if local.is_dir() { local.to_string_lossy().into_owned() } else { address.to_owned() };
        let (temp, reference) = (self.store.temp(), reference.to_owned());
        let (store, top) = (self.store.clone(), temp.to_path_buf());
        let (commit, mut tree) =
            blocking(move || Ok((check_out(&top, &from, &reference)?, import(&store, &top)?))).await?;
        let pointers_in =
            |sha256| self.store.tree(sha256)?.map_or(Ok(Vec::new()), |root| self.pointers_in(&root, Registry::Git));
        let pointers = pointers_in(tree.0)?;
        if !pointers.is_empty() && pinned != Some(tree.0) {
            let (store, top, doing) =
                (self.store.clone(), temp.to_path_buf(), format!("cannot fetch {} from Git LFS", pointers[0]));
            let pulled = blocking(move || pull_large_files(&top, &pointers).and_then(|()| import(&store, &top))).await;
            tree = pulled.map_err(|error| error.context(doing))?;
            if let Some(left) = pointers_in(tree.0)?.first() {
                let error = failed!("Git LFS left a pointer in place of {left}");
                return Err(error.help("check the file out by hand, and take that directory as a `path` input"));
            }
        }
        Ok(Package::new(Registry::Git, name, commit, address.to_owned(), tree.1, tree.0))
    }
}
