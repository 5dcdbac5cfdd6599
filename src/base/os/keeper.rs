//! Runs a program outside any sandbox, so that nothing which it starts outlives cudabuild, however that ends.
//!
//! A fresh copy of this program stands between the two. It adopts all orphans, as ninja and daemons leave their
//! process groups. The program stays in cudabuild's group, and so keeps its terminal and its job control.
#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use tokio::process::Child;

use super::own_command::own_command;
use crate::base::{Result, ui};

/// The keeper's first argument.
pub const KEEPER: &str = "__keep";
/// Its second: whether to kill what a program leaves behind when it exits.
const KILL: &str = "kill";
const SPARE: &str = "spare";
const NOT_STARTED: u8 = 127;
/// How long a program gets to remove its temporary files.
const GRACE: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(5);

/// A keeper with the arguments, the variables and the directory of `inner`, to be given its streams and then to `run`.
pub fn around(inner: &Command) -> Command {
    keeper_for(inner, KILL)
}

/// The same for one of the user's own tools. Unless it is stopped, what it leaves stays, as that may be a credential
/// cache or a shared ssh connection.
pub fn around_tool(tool: &Command) -> Command {
    keeper_for(tool, SPARE)
}

/// Runs such a tool with no input.
pub fn output_of_tool(tool: &mut Command) -> io::Result<Output> {
    let output = around_tool(tool).stdin(Stdio::null()).output()?;
    if output.status.code() == Some(NOT_STARTED.into()) {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(output)
}

fn keeper_for(inner: &Command, leftovers: &str) -> Command {
    let mut command = own_command(KEEPER);
    command.arg(leftovers).arg(std::process::id().to_string()).arg(inner.get_program()).args(inner.get_args());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if let Some(directory) = inner.get_current_dir() {
        command.current_dir(directory);
    }
    command
}

struct StopOnDrop(Option<Pid>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let _ = self.0.map(|keeper| process::kill_process(keeper, Signal::TERM));
    }
}

/// `wait` must wait for the child. Dropping the future stops the program and all that it started.
pub async fn run<T>(command: Command, wait: impl AsyncFnOnce(Child) -> io::Result<T>) -> Result<T> {
    let child = tokio::process::Command::from(command).spawn()?;
    let mut stop = StopOnDrop(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let ended = wait(child).await?;
    stop.0 = None;
    Ok(ended)
}

pub async fn output(inner: &Command) -> Result<Output> {
    let mut command = around(inner);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    run(command, Child::wait_with_output).await
}

fn signal_set(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: a set is plain numbers, and these calls write only to it.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, *signal);
        }
        set
    }
}

fn children() -> Vec<Pid> {
    let own = std::process::id().to_string();
    let child = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        (String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)? == own).then_some(pid)
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

/// Collects the children that have ended. Gives the status of `program` if it is among them.
fn reap(program: Pid) -> Option<WaitStatus> {
    let ended = std::iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok().flatten());
    ended.filter(|(pid, _)| *pid == program).last().map(|(_, status)| status)
}

/// The children of each killed process become this one's. One of another user's cannot be killed, and is left.
fn kill_all_below() {
    while process::wait(WaitOptions::NOHANG).is_ok() {
        let mut killed = children();
        killed.retain(|child| process::kill_process(*child, Signal::KILL).is_ok());
        if killed.is_empty() {
            return;
        }
        for child in killed {
            let _ = process::waitpid(Some(child), WaitOptions::empty());
        }
    }
}

/// `None` if it was stopped.
fn keep(parent: &OsStr, mut command: Command) -> Result<Option<WaitStatus>> {
    let (awaited, mut inherited) = (signal_set(&[libc::SIGCHLD, libc::SIGTERM]), signal_set(&[]));
    // The others go to the whole group. What they mean is for cudabuild and the program to decide.
    let blocked = signal_set(&[libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT]);
    // SAFETY: this process has one thread, both sets outlive the calls, and `sigprocmask` may be called after `fork`.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_BLOCK, &blocked, &mut inherited);
        command.pre_exec(move || {
            libc::sigprocmask(libc::SIG_SETMASK, &inherited, std::ptr::null_mut());
            Ok(())
        });
    }
    // An emulator may refuse this. Only orphans are then lost.
    let _ = process::set_child_subreaper(Some(process::getpid()));
    process::set_parent_process_death_signal(Some(Signal::TERM))?;
    if process::getppid().is_none_or(|now| *now.as_raw_pid().to_string() != *parent) {
        return Ok(None);
    }
    let program = Pid::from_child(&command.spawn()?);
    // A SIGKILL for the group must leave this process to clean up. Were it to stay in the session, the program's exit could
    // orphan that group, and the kernel then sends SIGHUP if any member is stopped.
    let _ = process::setsid();
    // SAFETY: the set outlives the call, and no details are asked for.
    while unsafe { libc::sigwaitinfo(&awaited, std::ptr::null_mut()) } != libc::SIGTERM {
        if let Some(status) = reap(program) {
            return Ok(Some(status));
        }
    }
    let (_, start) = (process::kill_process(program, Signal::TERM), Instant::now());
    while reap(program).is_none() && start.elapsed() < GRACE {
        std::thread::sleep(POLL);
    }
    Ok(None)
}

/// Takes the arguments that `keeper_for` gives, and ends as the program did.
pub fn main(arguments: &[OsString]) -> ExitCode {
    let [leftovers, parent, program, arguments @ ..] = arguments else { return ExitCode::from(2) };
    let mut command = Command::new(program);
    command.args(arguments);
    let ended = keep(parent, command);
    if leftovers == KILL || !matches!(ended, Ok(Some(status)) if status.exited()) {
        kill_all_below();
    }
    match ended.map(|status| status.map(|status| (status.exit_status(), status.terminating_signal()))) {
        Ok(Some((Some(code), _))) => ExitCode::from(code as u8),
        // As a shell does. Raising the signal again could dump a core.
        Ok(Some((None, signal))) => ExitCode::from(128 + signal.unwrap_or(0) as u8),
        Ok(None) => ExitCode::from(128 + libc::SIGTERM as u8),
        Err(error) => {
            ui::once(&format!("cudabuild: cannot start {}: {error}", program.display()));
            ExitCode::from(NOT_STARTED)
        }
    }
}
