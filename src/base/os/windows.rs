//! Files, processes and the user's directories on Windows. `linux.rs` says what each function is for.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::windows::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use winapi_util::file::information;

pub const USER_SETTINGS: (&str, &str) = ("APPDATA", r"AppData\Roaming");
pub const USER_CACHES: (&str, &str) = ("LOCALAPPDATA", r"AppData\Local");
pub const MACHINE_SETTINGS: (&str, &str) = ("PROGRAMDATA", r"C:\ProgramData");
pub const PIP_SETTINGS: &str = "pip.ini";
pub const VENV_PYTHON: &str = r"Scripts\python.exe";
pub const PYTHON: &str = "python";
pub const EXAMPLE_TOOLKIT: &str = "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v12.9";

const FILE_READ_ATTRIBUTES: u32 = 0x80;
const FILE_WRITE_ATTRIBUTES: u32 = 0x100;
const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
const ERROR_TOO_MANY_OPEN_FILES: i32 = 4;
const ERROR_ACCESS_DENIED: i32 = 5;
const ERROR_SHARING_VIOLATION: i32 = 32;
const ERROR_CANT_RESOLVE_FILENAME: i32 = 1921;

static HAS_CHILD: AtomicBool = AtomicBool::new(false);

pub fn usual_toolkits() -> Vec<PathBuf> {
    let programs = PathBuf::from(std::env::var_os("ProgramFiles").unwrap_or(r"C:\Program Files".into()));
    let entries = std::fs::read_dir(programs.join(r"NVIDIA GPU Computing Toolkit\CUDA")).into_iter().flatten();
    entries.flatten().map(|entry| entry.path()).collect()
}

/// Neither shell expands `*` and `?`, which no name can hold. A name can hold brackets, so those stay text.
pub fn expand_wildcards(word: &Path) -> io::Result<Vec<PathBuf>> {
    let pattern = word.to_string_lossy();
    if word.exists() || !pattern.contains(['*', '?']) {
        return Ok(vec![word.to_owned()]);
    }
    let options = glob::MatchOptions { case_sensitive: false, ..glob::MatchOptions::new() };
    let found = glob::glob_with(&pattern.replace('[', "[[]"), options).map_err(io::Error::other)?;
    let paths: Vec<PathBuf> = found.collect::<Result<_, _>>().map_err(io::Error::other)?;
    if paths.is_empty() { Err(io::Error::other("no file matches it")) } else { Ok(paths) }
}

pub fn host_name() -> String {
    std::env::var("COMPUTERNAME").unwrap_or_default()
}

pub fn boot_id() -> Vec<u8> {
    let key = r"SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters";
    let count = windows_registry::LOCAL_MACHINE.open(key).and_then(|key| key.get_u32("BootId"));
    count.map(|count| count.to_string().into_bytes()).unwrap_or_default()
}

/// Files get no read-only mark, since it would keep every hard link to them from being replaced.
pub fn set_mode(_path: &Path, _mode: u32) -> io::Result<()> {
    Ok(())
}

pub fn mode(_metadata: &Metadata) -> Option<u32> {
    None
}

pub fn mode_and_group(_metadata: &Metadata) -> Option<(u32, u32)> {
    None
}

pub fn set_group(_path: &Path, _group: u32) -> io::Result<()> {
    Ok(())
}

pub fn user_id() -> u32 {
    0
}

/// It inherits its parent's access list, which in a user's profile is private.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path)
}

pub fn disk_size(metadata: &Metadata) -> u64 {
    metadata.len()
}

pub fn start_detached(_arguments: &[&str]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Only an administrator may make one.
pub fn symlink(_target: impl AsRef<Path>, _link: impl AsRef<Path>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn file_to_replace(directory: &Path, _old: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::NamedTempFile::new_in(directory)
}

/// Tries for two seconds. Virus scanners open every new file for a moment, and a removed file keeps its name until its
/// last handle is closed.
fn when_not_in_use<T>(action: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for doubling in 0..10 {
        match action() {
            Err(error) if matches!(error.raw_os_error(), Some(ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION)) => {
                std::thread::sleep(Duration::from_millis(2 << doubling));
            }
            done => return done,
        }
    }
    action()
}

pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    let (from, to) = (from.as_ref(), to.as_ref());
    if to.is_dir() {
        return fs_err::rename(from, to);
    }
    when_not_in_use(|| std::fs::rename(from, to)).map_err(|error| {
        let message = format!("cannot move {} to {}; is either in use? {error}", from.display(), to.display());
        io::Error::new(error.kind(), message)
    })
}

/// Works for a directory, and for a file that another program has open.
fn open_attributes(path: &Path, access: u32) -> io::Result<File> {
    File::options().access_mode(access).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

pub fn set_modified(path: &Path, time: SystemTime) -> io::Result<()> {
    open_attributes(path, FILE_WRITE_ATTRIBUTES)?.set_modified(time)
}

pub fn touch(path: &Path) -> io::Result<()> {
    set_modified(path, SystemTime::now())
}

pub fn rename_to_new(_from: &Path, _to: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn open_lock_file(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    when_not_in_use(|| options.open(path))
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(buffer, offset)
}

pub fn inode(path: &Path, _metadata: &Metadata) -> io::Result<u64> {
    Ok(information(open_attributes(path, FILE_READ_ATTRIBUTES)?)?.file_index())
}

pub fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let now = open_attributes(path, FILE_READ_ATTRIBUTES).and_then(information);
    Ok(now.ok().map(|now| now.file_index()) == Some(information(file)?.file_index()))
}

pub fn link_count(path: &Path) -> io::Result<u64> {
    Ok(information(open_attributes(path, FILE_READ_ATTRIBUTES)?)?.number_of_links())
}

pub fn stamp(metadata: &Metadata) -> [u64; 3] {
    [metadata.len(), metadata.creation_time(), metadata.last_write_time()]
}

pub fn changed_at(metadata: &Metadata) -> i64 {
    let since = metadata.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    since.map_or(0, |since| since.as_secs() as i64)
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ERROR_TOO_MANY_OPEN_FILES)
}

pub fn is_link_loop(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ERROR_CANT_RESOLVE_FILENAME)
}

pub fn keep_across_exec(file: File) -> io::Result<()> {
    std::mem::forget(file);
    Ok(())
}

pub fn output_of_tool(tool: &mut Command) -> io::Result<std::process::Output> {
    tool.stdin(std::process::Stdio::null()).output()
}

/// This process stays, and ends as the program does.
pub fn exec(command: &mut Command) -> io::Error {
    HAS_CHILD.store(true, SeqCst);
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}

/// The console sends Ctrl-C to all its processes. After `exec`, it is the program's alone.
pub fn interruption() -> io::Result<impl Future<Output = u8>> {
    let (mut control_c, mut control_break) = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);
    Ok(async move {
        loop {
            tokio::select! {
                _ = control_c.recv() => {}
                _ = control_break.recv() => {}
            }
            if !HAS_CHILD.load(SeqCst) {
                return 130;
            }
        }
    })
}

pub fn enable_colors() -> bool {
    anstyle_query::windows::enable_ansi_colors() == Some(true)
}
