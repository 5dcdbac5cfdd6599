//! Atomic file operations, and other helpers for files.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::{Result, guard, os};

/// The modification time of every file that a step sees: 1980-01-01.
pub const EPOCH: u64 = 315_532_800;

pub fn fixed_time(offset: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(EPOCH + offset)
}

/// For a directory whose path goes into JSON or a command line.
pub fn expect_utf8(path: &Path) -> Result<()> {
    match path.to_str() {
        Some(_) => Ok(()),
        None => Err(invalid!("the path {path:?} is not UTF-8").help("rename it, or use another")),
    }
}

/// With no links in it, and on Windows in the form that other programs take.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    Ok(dunce::simplified(&fs_err::canonicalize(path)?).to_owned())
}

/// The text of a compiler's file of arguments. A pipe can be read only once, and that is for the compiler to do.
pub fn read_arguments(path: &str) -> Option<String> {
    Path::new(path).is_file().then(|| std::fs::read_to_string(path).ok())?
}

pub fn create_parent(path: &Path) -> Result<()> {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => Ok(fs_err::create_dir_all(parent)?),
        _ => Ok(()),
    }
}

/// The temporary files of the drafts that are being written.
static DRAFTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// New content for a file outside the store. `commit` renames it over that file, keeping the mode and the owner.
pub struct Draft {
    // First, so that it is removed while any lock on `file` is still held.
    temp: tempfile::TempPath,
    pub file: std::fs::File,
    place: PathBuf,
}

impl Draft {
    pub fn new(path: &Path) -> io::Result<Self> {
        let place = dunce::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = place.parent().unwrap_or(&place);
        std::fs::create_dir_all(folder)?;
        let (file, temp) = os::file_to_replace(folder, &place)?.into_parts();
        guard(&DRAFTS).insert(temp.to_path_buf());
        Ok(Self { file, temp, place })
    }

    /// For a large file. Its directory has one such draft at a time, so the next takes over what a killed process left.
    #[cfg(unix)]
    pub fn at_known_name(path: &Path) -> io::Result<Self> {
        let place = std::path::absolute(path)?;
        let temp = place.with_file_name(".cudabuild-draft");
        std::fs::create_dir_all(temp.with_file_name(""))?;
        loop {
            let file = os::open_lock_file(std::fs::File::options().write(true).create(true).truncate(false), &temp)?;
            file.lock()?;
            if os::is_at(&file, &temp)? {
                file.set_len(0)?;
                guard(&DRAFTS).insert(temp.clone());
                return Ok(Self { file, temp: tempfile::TempPath::try_from_path(temp)?, place });
            }
        }
    }

    pub fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        guard(&DRAFTS).remove(&*self.temp);
        let temp = self.temp.keep().map_err(|error| error.error)?;
        os::rename(&temp, &self.place).inspect_err(|_| drop(std::fs::remove_file(&temp)))
    }
}

/// Removes unfinished drafts before an exit that runs no destructors.
pub fn remove_drafts() {
    for path in guard(&DRAFTS).iter() {
        let _ = std::fs::remove_file(path);
    }
}

pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut draft = Draft::new(path)?;
        draft.file.write_all(bytes)?;
        draft.commit()
    };
    write().map_err(|error| failed!("cannot write {}: {error}", path.display()))
}

/// Writes a new file. Fails if the path exists, even as a symbolic link.
pub fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    Ok(fs_err::File::create_new(path)?.write_all(bytes)?)
}

/// Renames a file to the first free name of `NAME.orig`, `NAME.orig2` and so on, and returns that.
pub fn set_aside(path: &Path) -> Result<PathBuf> {
    let mut aside = path.with_added_extension("orig");
    let mut count = 1;
    while aside.symlink_metadata().is_ok() {
        count += 1;
        aside = path.with_added_extension(format!("orig{count}"));
    }
    Ok(fs_err::rename(path, &aside).map(|()| aside)?)
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    Ok(os::set_mode(path, mode)?)
}

/// Sets mode 755 or 644.
pub fn set_executable(path: &Path, executable: bool) -> Result<()> {
    set_mode(path, if executable { 0o755 } else { 0o644 })
}

pub fn is_executable(metadata: &std::fs::Metadata) -> bool {
    os::mode(metadata).is_some_and(|mode| mode & 0o100 != 0)
}

/// Hard-links, or copies where the file system cannot.
pub fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    if std::fs::hard_link(from, to).is_err() {
        remove(to)?;
        fs_err::copy(from, to)?;
        os::set_modified(to, fs_err::metadata(from)?.modified()?)?;
    }
    Ok(())
}

/// Removes a file, a link or a directory. Its absence is no error.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match std::fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs_err::remove_dir_all(path),
        Ok(_) => fs_err::remove_file(path),
        Err(_) => Ok(()),
    };
    match removed {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
