//! Runs a command where it can reach only its own root. Both modes give the same bytes.
//!
//! Each command starts under a fresh copy of this program, which has one thread and so can enter a sandbox,
//! leads a process group, and dies with its parent.
#![allow(unsafe_code)]

mod helper;
mod job;
pub mod jobserver;
mod namespaces;
mod open;
mod portable;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Stdio;
use std::sync::Mutex;

pub use helper::main as helper_main;
use job::JOB;
pub use job::{Exit, LOG, Mode, ROOT, SandboxJob};
pub use open::FROM_ELSEWHERE;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::base::os::own_command;
use crate::base::{Digest, Result, guard, ui};
use crate::store::Store;

/// The first argument of the helper.
pub const HELPER: &str = "__step";

static GROUPS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());

struct Group(i32);

fn kill(group: i32) {
    let _ = Pid::from_raw(group).map(|group| kill_process_group(group, Signal::KILL));
}

impl Drop for Group {
    fn drop(&mut self) {
        if guard(&GROUPS).remove(&self.0) {
            kill(self.0);
        }
    }
}

/// For a process that outlives its parent, whose locks and pipes it must not hold. Comes before it opens anything.
pub fn close_inherited_files() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
}

/// Has glibc keep freed memory for the next large buffer. A compile passes dozens of texts through this process, and
/// new pages for each cost half a percent of the whole compile.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in
        [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20), (libc::M_ARENA_MAX, 1)]
    {
        // SAFETY: it takes no pointer, and no other thread has started.
        unsafe { libc::mallopt(setting, value) };
    }
}

pub fn stop_all() {
    std::mem::take(&mut *guard(&GROUPS)).into_iter().for_each(kill);
}

/// Dropping the future kills the command and all that it started.
pub async fn run(job: &SandboxJob, folder: &Path) -> Result<Exit> {
    fs_err::write(folder.join(JOB), serde_json::to_vec(job)?)?;
    let mut command = tokio::process::Command::from(own_command(HELPER));
    command.arg(folder).arg(std::process::id().to_string()).env_clear().process_group(0);
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let group = Group(child.id().unwrap_or(0) as i32);
    guard(&GROUPS).insert(group.0);
    let output = child.wait_with_output().await?;
    match serde_json::from_slice::<Result<Exit, String>>(&output.stdout) {
        Ok(report) => {
            guard(&GROUPS).remove(&group.0);
            report.map_err(|why| failed!("{why}"))
        }
        Err(_) => Ok(Exit { signal: std::os::unix::process::ExitStatusExt::signal(&output.status), ..Exit::default() }),
    }
}

/// Whether a command in this mode is kept from the machine's files.
pub fn confines(mode: Mode) -> bool {
    mode == Mode::Namespaces || mode == Mode::Portable && portable::has_landlock()
}

/// Differs wherever the same command could see something else.
pub fn identity(mode: Mode) -> Result<Digest> {
    match mode {
        Mode::Namespaces => Ok(Digest::of("namespaces")),
        Mode::Portable | Mode::Open => portable::identity(),
    }
}

pub fn is_forced() -> bool {
    std::env::var_os("CUDABUILD_SANDBOX").is_some_and(|mode| !mode.is_empty())
}

/// Why namespaces do not work here, if they do not.
pub async fn try_namespaces(store: &Store) -> Result<()> {
    let folder = store.temp();
    let (root, mounts) = (folder.join("root"), vec![("probe".to_owned(), store.root().to_owned())]);
    fs_err::create_dir_all(&root)?;
    let job = SandboxJob {
        mode: Mode::Namespaces,
        root,
        mounts,
        argv: Vec::new(),
        env: BTreeMap::new(),
        shell: false,
        folder: None,
    };
    run(&job, &folder).await?.failure().map_or(Ok(()), |how| Err(failed!("the sandbox {how}")))
}

/// The mode that builds use here, and why.
async fn decide(store: &Store) -> Result<(Mode, String)> {
    let forced = "CUDABUILD_SANDBOX says so".to_owned();
    match std::env::var("CUDABUILD_SANDBOX").unwrap_or_default().as_str() {
        "portable" => Ok((Mode::Portable, forced)),
        "namespaces" => match try_namespaces(store).await {
            Ok(()) => Ok((Mode::Namespaces, forced)),
            Err(error) => Err(error.context("user namespaces do not work here").help("unset CUDABUILD_SANDBOX")),
        },
        "" => Ok(match try_namespaces(store).await {
            Ok(()) => (Mode::Namespaces, "user namespaces work here".to_owned()),
            Err(error) => (Mode::Portable, format!("user namespaces do not work here ({error})")),
        }),
        other => Err(invalid!("CUDABUILD_SANDBOX cannot be `{other}`").suggest(other, ["namespaces", "portable"])),
    }
}

pub async fn choose(store: &Store) -> Result<Mode> {
    let (mode, why) = decide(store).await?;
    if ui::verbose() && mode == Mode::Portable && !is_forced() {
        ui::status("Sandbox", format!("portable, as {why}"));
    }
    Ok(mode)
}

/// The name of the mode that builds use here, and why.
pub async fn describe(store: &Store) -> Result<(&'static str, String)> {
    Ok(match decide(store).await? {
        (Mode::Namespaces, why) => ("namespaces", why),
        (_, why) if portable::has_landlock() => ("portable", format!("{why}; Landlock confines each step")),
        (_, why) => ("portable", format!("{why}; with no Landlock, reads from outside are found only afterwards")),
    })
}
