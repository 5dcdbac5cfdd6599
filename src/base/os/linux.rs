//! Files, processes and the user's directories on Linux.

use std::fs::{File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

pub use fs_err::os::unix::fs::symlink;
pub use fs_err::rename;
use rustix::fs::{AtFlags, CWD, RenameFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::{Errno, FdFlags};
use tokio::signal::unix::{SignalKind, signal};

/// Each is a variable, and the directory that serves without it. The user's are below the home directory.
pub const USER_SETTINGS: (&str, &str) = ("XDG_CONFIG_HOME", ".config");
pub const USER_CACHES: (&str, &str) = ("XDG_CACHE_HOME", ".cache");
pub const MACHINE_SETTINGS: (&str, &str) = ("XDG_CONFIG_DIRS", "/etc/xdg");
pub const PIP_SETTINGS: &str = "pip.conf";
/// Within a virtual environment.
pub const VENV_PYTHON: &str = "bin/python";
pub const PYTHON: &str = "python3";
pub const EXAMPLE_TOOLKIT: &str = "/usr/local/cuda";
/// The first argument of the process that starts a detached one, and ends.
pub const DETACH: &str = "__detach";

/// Where NVIDIA's installers and the distributions put toolkits.
pub fn usual_toolkits() -> Vec<PathBuf> {
    let entries = ["/usr/local", "/opt"].into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"cuda")).map(|one| one.path()).collect()
}

/// The paths that a word of the command line stands for. The shell has expanded it already.
pub fn expand_wildcards(word: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(vec![word.to_owned()])
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Changes whenever the machine starts.
pub fn boot_id() -> Vec<u8> {
    std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs_err::set_permissions(path, Permissions::from_mode(mode))
}

/// `None` on a system whose files have none.
pub fn mode(metadata: &Metadata) -> Option<u32> {
    Some(metadata.mode() & 0o777)
}

/// The mode with the setgid and sticky bits.
pub fn mode_and_group(metadata: &Metadata) -> Option<(u32, u32)> {
    Some((metadata.mode() & 0o7777, metadata.gid()))
}

pub fn set_group(path: &Path, group: u32) -> io::Result<()> {
    std::os::unix::fs::lchown(path, None, Some(group))
}

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// One that exists is left as it is.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The bytes in a file's disk blocks.
pub fn disk_size(metadata: &Metadata) -> u64 {
    metadata.blocks() * 512
}

/// A temporary file in `directory` with the mode and the owner of `old`, or else with those of any new file.
pub fn file_to_replace(directory: &Path, old: &Path) -> io::Result<tempfile::NamedTempFile> {
    let new = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?;
    if let Ok(old) = std::fs::metadata(old) {
        // Only root may change a file's owner, and some file systems have no modes.
        let _ = std::os::unix::fs::fchown(&new, Some(old.uid()), Some(old.gid()));
        let _ = new.as_file().set_permissions(old.permissions());
    }
    Ok(new)
}

pub fn set_modified(path: &Path, time: SystemTime) -> io::Result<()> {
    fs_err::File::open(path)?.set_modified(time)
}

/// Sets the modification time of a file or a directory to now.
pub fn touch(path: &Path) -> io::Result<()> {
    // Unlike an explicit time, "now" may be set by anyone with write access, and uses the file server's clock.
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    Ok(rustix::fs::utimensat(CWD, path, &Timestamps { last_access: now, last_modification: now }, AtFlags::empty())?)
}

/// Fails if `to` exists, and on a file system that cannot promise that.
pub fn rename_to_new(from: &Path, to: &Path) -> io::Result<()> {
    Ok(rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)?)
}

pub fn open_lock_file(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    options.custom_flags(libc::O_NOFOLLOW).open(path)
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buffer, offset)
}

/// Equal for the hard links to one file. `metadata` is that of `path`.
pub fn inode(_path: &Path, metadata: &Metadata) -> io::Result<u64> {
    Ok(metadata.ino())
}

pub fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    Ok(std::fs::metadata(path).ok().map(|now| now.ino()) == Some(file.metadata()?.ino()))
}

pub fn link_count(path: &Path) -> io::Result<u64> {
    Ok(std::fs::metadata(path)?.nlink())
}

/// Numbers of which an edit changes at least one. `ctime` cannot be set back, so an edit that keeps `mtime` shows.
pub fn stamp(metadata: &Metadata) -> [u64; 7] {
    let [a, b, c, d] = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
    [metadata.dev(), metadata.ino(), metadata.len(), a as u64, b as u64, c as u64, d as u64]
}

/// When the `stamp` last changed, in seconds since 1970.
pub fn changed_at(metadata: &Metadata) -> i64 {
    metadata.ctime()
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

pub fn is_link_loop(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::LOOP)
}

/// Keeps a file open for as long as the program that `exec` starts, or any of its children, runs.
pub fn keep_across_exec(file: File) -> io::Result<()> {
    // Scripts reuse the low descriptors.
    let inherited = rustix::io::fcntl_dupfd_cloexec(&file, 100).unwrap_or(file.into());
    rustix::io::fcntl_setfd(&inherited, FdFlags::empty())?;
    std::mem::forget(inherited);
    Ok(())
}

/// Has `command` take the place of this process, and returns only if it cannot start.
pub fn exec(command: &mut Command) -> io::Error {
    command.exec()
}

/// This program again, with no terminal and no pipe.
pub fn in_background<A: AsRef<std::ffi::OsStr>>(arguments: &[A]) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("cudabuild").args(arguments).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Runs this program again as a process that is not our child, and holds none of our files.
pub fn start_detached(arguments: &[&str]) -> io::Result<()> {
    let status = in_background(&[&[DETACH], arguments].concat()).status()?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}

static CHILD_TAKES_CTRL_C: AtomicBool = AtomicBool::new(false);

/// As a shell does while it waits for a command, which may be a debugger.
pub fn leave_ctrl_c_to_child(is_left: bool) {
    CHILD_TAKES_CTRL_C.store(is_left, Relaxed);
}

/// Listens from now on. The future gives the exit status for the first signal.
pub fn interruption() -> io::Result<impl Future<Output = u8>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => if !CHILD_TAKES_CTRL_C.load(Relaxed) { return 130 },
                _ = terminate.recv() => return 143,
            }
        }
    })
}

/// Whether the terminal takes ANSI colours.
pub fn enable_colors() -> bool {
    true
}
