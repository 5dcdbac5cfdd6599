//! Who may use a store. Its one directory keeps out all but its owner, unless the top is setgid or group-writable.
//!
//! Such a directory gives its group, and the group's rights, to all that is made in it. The umask is left alone, as it
//! belongs to the user's outputs and to the programs that we start.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use crate::base::{Result, os};

const SETGID: u32 = 0o2000;
const STICKY: u32 = 0o1000;
/// How long to give another user to share a file that has just been made.
const TRIES: usize = 100;
const PAUSE: Duration = Duration::from_millis(5);

/// What a shared directory gives.
#[derive(Clone, Copy)]
struct Gift {
    mode: u32,
    group: u32,
}

impl Gift {
    fn of(directory: &Path) -> Option<Self> {
        let (mode, group) = os::mode_and_group(&std::fs::metadata(directory).ok()?)?;
        // One like /tmp lets anybody add files, and nobody change another's.
        let others = if mode & (STICKY | 0o002) == 0o002 { 0o007 } else { 0 };
        (mode & (SETGID | 0o020) != 0 && mode & 0o070 != 0)
            .then_some(Self { mode: mode & (SETGID | 0o070 | others), group })
    }

    fn to(path: &Path) -> Option<Self> {
        Self::of(path.parent()?)
    }

    /// Only an owner can give, so failures are no errors. Read-only files are packages', which anybody may read.
    fn give(self, path: &Path) {
        let Ok(metadata) = path.symlink_metadata() else { return };
        let Some((mode, group)) = os::mode_and_group(&metadata) else { return };
        if metadata.is_symlink() || mode & 0o200 == 0 {
            return;
        }
        if group != self.group {
            let _ = os::set_group(path, self.group);
        }
        let as_owner = ((mode >> 6) & 0o7) * 0o011;
        let wanted = mode | (self.mode & (as_owner | if metadata.is_dir() { SETGID } else { 0 }));
        if wanted != mode {
            let _ = os::set_mode(path, wanted);
        }
    }

    fn give_all(self, path: &Path) {
        for entry in walkdir::WalkDir::new(path).follow_root_links(false).into_iter().flatten() {
            self.give(entry.path());
        }
    }
}

pub fn is_shared(directory: &Path) -> bool {
    Gift::of(directory).is_some()
}

/// Gives a new file or directory what its parent gives.
pub fn share(path: &Path) {
    if let Some(gift) = Gift::to(path) {
        gift.give(path);
    }
}

/// The same, and to all below it.
pub fn share_all(path: &Path) {
    if let Some(gift) = Gift::to(path) {
        gift.give_all(path);
    }
}

/// Makes a directory and any parents. Another user never finds one that is not yet shared.
pub fn create_directory(path: &Path) -> Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_directory(parent)?;
    if !is_shared(parent) {
        return Ok(fs_err::create_dir_all(path)?);
    }
    let draft = tempfile::tempdir_in(parent)?;
    share(draft.path());
    match os::rename_to_new(draft.path(), path) {
        Err(_) if !path.is_dir() => fs_err::create_dir_all(path).map(|()| share(path))?,
        _ => {}
    }
    Ok(())
}

/// For an `open` that creates its file if need be.
pub(super) fn open_shared(path: &Path, open: impl Fn() -> io::Result<File>) -> io::Result<File> {
    let is_new = || path.metadata().is_ok_and(|file| file.len() == 0);
    for _ in 0..TRIES {
        match open() {
            Ok(file) => {
                share(path);
                return Ok(file);
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied && is_new() => std::thread::sleep(PAUSE),
            Err(_) => break,
        }
    }
    open()
}

/// Makes a store's top and its one directory, `root`. One that exists is opened or closed to match its top.
pub(super) fn create_root(top: &Path, root: &Path) -> Result<()> {
    let is_new = !root.is_dir();
    if is_new {
        let cannot = |error: &dyn std::fmt::Display| failed!("cannot create {}: {error}", top.display());
        crate::base::files::create_parent(top).map_err(|error| cannot(&error))?;
        os::create_private_directory(top).map_err(|error| cannot(&error))?;
        create_directory(root)?;
    }
    let gift = Gift::of(top).map(|gift| Gift { mode: gift.mode | SETGID, ..gift });
    let wanted = 0o700 | gift.map_or(0, |gift| gift.mode);
    let mode = || os::mode(&std::fs::metadata(root).ok()?);
    let is_right = || mode().is_none_or(|mode| mode == wanted & 0o777);
    // Another's store, or one on a file system with no modes, stays as it is.
    if (is_new || !is_right()) && os::set_mode(root, wanted).is_ok() && is_right() {
        gift.iter().for_each(|gift| gift.give_all(root));
    }
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn mode(path: &Path) -> u32 {
        os::mode_and_group(&path.metadata().unwrap()).unwrap().0
    }

    #[test]
    fn the_top_decides_who_gets_in() {
        let folder = tempfile::tempdir().unwrap();
        let (top, root) = (folder.path(), folder.path().join("root"));
        for (of_top, of_root) in [
            (0o755, 0o700),
            (0o2700, 0o700),
            (0o2755, 0o2750),
            (0o775, 0o2770),
            (0o777, 0o2777),
            (0o1777, 0o2770),
            (0o705, 0o700),
        ] {
            os::set_mode(top, of_top).unwrap();
            create_root(top, &root).unwrap();
            assert_eq!(mode(&root), of_root, "{of_top:o}");
        }
    }

    #[test]
    fn a_new_top_is_private_even_in_a_shared_directory() {
        let folder = tempfile::tempdir().unwrap();
        os::set_mode(folder.path(), 0o2775).unwrap();
        let top = folder.path().join("top");
        create_root(&top, &top.join("root")).unwrap();
        assert_eq!([mode(&top) & 0o777, mode(&top.join("root")) & 0o777], [0o700; 2]);
    }
}
