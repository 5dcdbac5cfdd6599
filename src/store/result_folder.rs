//! Updates a result directory in place, renaming one file at a time.
//!
//! New files are first staged in a hidden directory inside it. Writing the new mark (the list of outputs) next to them
//! commits the update, and whoever holds the lock next completes it.

use std::path::{Path, PathBuf};

use super::result_mark::Reading;
use super::{Held, MARK, Mark, Store};
use crate::base::{Digest, Error, RelPath, Result, files, list, os, ui, unique};

const LOCK: &str = ".cudabuild-lock";
const STAGING: &str = ".cudabuild-update";
/// Under `STAGING`.
const NEW_FILES: &str = "new";
const NEW_MARK: &str = "mark";

pub struct ResultFolder {
    path: PathBuf,
    /// What is there now.
    pub mark: Mark,
    /// The mark was damaged, so the directory may contain old outputs that it does not list.
    pub is_uncertain: bool,
    _locks: Vec<Held>,
}

/// The ancestors of a path, outermost first.
fn folders_of(path: &RelPath) -> impl DoubleEndedIterator<Item = &str> {
    path.as_str().match_indices('/').map(|(at, _)| &path.as_str()[..at])
}

/// Whether a path exists in `base` itself, and not beyond a symbolic link.
fn lies_in(base: &Path, path: &RelPath) -> bool {
    let is_folder = |folder: &str| base.join(folder).symlink_metadata().is_ok_and(|found| found.is_dir());
    folders_of(path).all(is_folder) && base.join(path).symlink_metadata().is_ok()
}

/// False if something is already at `to`.
fn rename_to_new(from: &Path, to: &Path) -> Result<bool> {
    match os::rename_to_new(from, to) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(false),
        // NFS and a few others cannot do that.
        Err(_) if to.symlink_metadata().is_ok() => Ok(false),
        Err(_) => Ok(fs_err::rename(from, to).map(|()| true)?),
    }
}

impl ResultFolder {
    /// The mark of a directory that is not being updated. It takes no lock, and writes nothing.
    pub fn peek(path: &Path) -> Option<Mark> {
        match Mark::read(&path.join(MARK)) {
            Ok(Reading::Whole(mark)) if !Self::is_being_updated(path) => Some(mark),
            _ => None,
        }
    }

    pub fn is_being_updated(path: &Path) -> bool {
        [STAGING, LOCK].iter().any(|name| path.join(name).symlink_metadata().is_ok())
    }

    /// Refuses a directory that has the user's files and no mark. A mark hides its directory from every source glob.
    pub fn check_is_ours(path: &Path) -> Result<()> {
        let is_foreign = |entry: std::fs::DirEntry| ![LOCK, STAGING].iter().any(|name| entry.file_name() == *name);
        let is_taken = match std::fs::read_dir(path) {
            Ok(entries) => entries.flatten().any(is_foreign),
            Err(_) => path.symlink_metadata().is_ok(),
        };
        if is_taken && path.join(MARK).symlink_metadata().is_err() {
            let error = invalid!("{} exists, and cudabuild did not make it", path.display());
            return Err(error.help("move it away, or choose a new or empty directory with --out-dir"));
        }
        Ok(())
    }

    /// Creates the directory if needed, locks it, and completes any interrupted update.
    pub async fn open(store: &Store, path: &Path) -> Result<Self> {
        Self::check_is_ours(path)?;
        fs_err::create_dir_all(path)?;
        let path = fs_err::canonicalize(path)?;
        // The lock in the directory keeps out the users of other stores, on file systems that have locks.
        let mut locks = vec![store.lock(Digest::of_name(&path), path.display()).await?];
        match Held::take(&path.join(LOCK), &path.display().to_string()).await {
            Ok(lock) => locks.push(lock),
            Err(_) => files::remove(&path.join(LOCK))?,
        }
        Self::read(path, locks)
    }

    /// The caller must have exclusive access to the directory.
    pub(super) fn read(path: PathBuf, locks: Vec<Held>) -> Result<Self> {
        let mut folder = Self { path, mark: Mark::new(Default::default()), is_uncertain: false, _locks: locks };
        let is_new = match Mark::read(&folder.path.join(MARK))? {
            Reading::Whole(mark) => {
                folder.mark = mark;
                false
            }
            Reading::Damaged => {
                let warning =
                    failed!("{} is damaged, so outputs of earlier builds may stay", folder.path.join(MARK).display());
                ui::warn(warning.help("remove any that you no longer need"));
                folder.is_uncertain = true;
                false
            }
            Reading::Missing => true,
        };
        if let Reading::Whole(decided) = Mark::read(&folder.staging().join(NEW_MARK))?
            && !folder.staging().is_symlink()
        {
            folder.apply(decided)?;
        }
        files::remove(&folder.staging())?;
        if is_new {
            folder.commit(folder.mark.clone())?;
        }
        Ok(folder)
    }

    fn staging(&self) -> PathBuf {
        self.path.join(STAGING)
    }

    pub fn has(&self, path: &RelPath) -> bool {
        lies_in(&self.path, path)
    }

    /// Whether an old output is there, and someone has changed it.
    pub fn is_edited(&self, path: &RelPath) -> bool {
        self.mark.files.contains(path) && self.has(path) && !self.mark.is_as_written(&self.path, path)
    }

    /// Where to write the next content of `path`.
    pub fn stage(&self, path: &RelPath) -> Result<PathBuf> {
        let place = self.staging().join(NEW_FILES).join(path);
        files::create_parent(&place).map(|()| place)
    }

    /// Whether a file is an old output that `new` drops, and that nobody has changed.
    fn may_remove(&self, path: &RelPath, new: &Mark) -> bool {
        self.mark.files.contains(path)
            && !new.files.contains(path)
            && self.has(path)
            && self.mark.is_as_written(&self.path, path)
    }

    /// The old outputs that must go before `path` can be written, or else the user's file that is in its way.
    fn way_to(&self, path: &RelPath, new: &Mark) -> Result<Vec<RelPath>, PathBuf> {
        let removable = |place: PathBuf| {
            let within = place.strip_prefix(&self.path).ok().and_then(|within| within.to_str()?.parse().ok());
            within.filter(|within| self.may_remove(within, new)).ok_or(place)
        };
        for folder in folders_of(path).map(|folder| self.path.join(folder)) {
            if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                return Ok(vec![removable(folder)?]);
            }
        }
        let place = self.path.join(path);
        match place.symlink_metadata() {
            Ok(found) if found.is_dir() => {
                let is_leaf = |entry: &walkdir::DirEntry| {
                    !entry.file_type().is_dir()
                        || !entry.path().read_dir().is_ok_and(|mut inner| inner.next().is_some())
                };
                walkdir::WalkDir::new(place)
                    .into_iter()
                    .flatten()
                    .filter(is_leaf)
                    .map(|entry| removable(entry.into_path()))
                    .collect()
            }
            Ok(_) if !self.mark.files.contains(path) => Err(place),
            _ => Ok(Vec::new()),
        }
    }

    fn in_the_way(places: Vec<PathBuf>) -> Error {
        let names = list(unique(places).iter().map(|place| place.display()));
        invalid!("an output would replace what cudabuild did not write: {names}")
            .help("move that away, or give the target another name or `file-name`")
    }

    /// Fails if a file of the user's is where one of `paths` belongs.
    pub fn check_room<'a>(&self, paths: impl Iterator<Item = &'a RelPath>, new: &Mark) -> Result<()> {
        let blocked: Vec<PathBuf> = paths.filter_map(|path| self.way_to(path, new).err()).collect();
        if blocked.is_empty() { Ok(()) } else { Err(Self::in_the_way(blocked)) }
    }

    /// Moves the staged files into place, and removes the old outputs that `new` does not list.
    pub fn commit(&mut self, new: Mark) -> Result<()> {
        self.decide(&new)?;
        let blocked = self.apply(new)?;
        if blocked.is_empty() { Ok(()) } else { Err(Self::in_the_way(blocked)) }
    }

    fn decide(&self, new: &Mark) -> Result<()> {
        let draft = self.staging().join("draft");
        files::create_parent(&draft)?;
        fs_err::write(&draft, serde_json::to_vec(new)?)?;
        Ok(fs_err::rename(draft, self.staging().join(NEW_MARK))?)
    }

    /// Idempotent, so it can resume after a crash. Returns the user's files that have blocked an output since the
    /// check.
    fn apply(&mut self, mut new: Mark) -> Result<Vec<PathBuf>> {
        let staging = self.staging();
        let mut blocked = Vec::new();
        let mut moves = Vec::new();
        for path in &new.files {
            let staged = RelPath::default().join(NEW_FILES)?.join(path.as_str())?;
            if lies_in(&staging, &staged) {
                moves.push((path.clone(), staging.join(staged)));
            }
        }
        // Libraries go before the links that name them, and both before the programs that load them.
        moves.sort_by_cached_key(|(path, staged)| (path.as_str().starts_with("bin/"), staged.is_symlink()));
        for (path, staged) in moves {
            if let Err(place) = self.install(&path, &staged, &new)? {
                blocked.push(place);
                new.forget(&path);
            }
        }
        for path in self.mark.files.difference(&new.files) {
            if self.may_remove(path, &new) {
                self.remove(path)?;
            } else if !self.has(path) {
                self.prune(path);
            } else if !self.path.join(path).is_dir() {
                let warning =
                    failed!("{} is no longer built, and is kept since it was changed", self.path.join(path).display());
                ui::warn(warning.help("remove it if you do not need it"));
            }
        }
        if !blocked.is_empty() {
            self.decide(&new)?;
        }
        fs_err::rename(staging.join(NEW_MARK), self.path.join(MARK))?;
        self.mark = new;
        files::remove(&staging).map(|()| blocked)
    }

    /// The inner error is the user's file that is in the way.
    fn install(&self, path: &RelPath, staged: &Path, new: &Mark) -> Result<Result<(), PathBuf>> {
        let place = self.path.join(path);
        match self.way_to(path, new) {
            Ok(old) => old.iter().try_for_each(|old| self.remove(old))?,
            Err(place) => return Ok(Err(place)),
        }
        files::create_parent(&place)?;
        if self.mark.files.contains(path) {
            fs_err::rename(staged, &place)?;
        } else if !rename_to_new(staged, &place)? {
            return Ok(Err(place));
        }
        Ok(Ok(()))
    }

    fn remove(&self, path: &RelPath) -> Result<()> {
        fs_err::remove_file(self.path.join(path))?;
        self.prune(path);
        Ok(())
    }

    /// Removes the directories that held only this old output.
    fn prune(&self, path: &RelPath) {
        for folder in folders_of(path).rev().filter_map(|folder| folder.parse::<RelPath>().ok()) {
            if self.has(&folder) && std::fs::remove_dir(self.path.join(folder)).is_err() {
                break;
            }
        }
    }
}

impl Drop for ResultFolder {
    /// Discards an uncommitted update.
    fn drop(&mut self) {
        if !self.staging().join(NEW_MARK).exists() {
            let _ = files::remove(&self.staging());
        }
    }
}
