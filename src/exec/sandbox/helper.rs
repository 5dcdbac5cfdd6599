//! The process between cudabuild and a tool.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use rustix::process::{Signal, getpgrp, getpid, getppid, set_parent_process_death_signal};

use super::job::{Exit, JOB, LOG, Mode, ROOT, SandboxJob};
use super::{namespaces, open, portable};
use crate::base::{Result, ui};

/// Takes the job's folder and the parent's process id, and reports on stdout.
pub fn main(arguments: &[std::ffi::OsString]) -> ExitCode {
    let [folder, parent] = arguments else { return ExitCode::from(2) };
    let report = supervise(Path::new(folder), &parent.to_string_lossy()).map_err(|error| error.to_string());
    ui::out(serde_json::to_string(&report).unwrap_or_default());
    // With no PID namespace, nothing else ends what the command left running.
    if getpgrp() == getpid() {
        kill_group(0);
    }
    ExitCode::SUCCESS
}

extern "C" fn kill_group(_: i32) {
    // SAFETY: `kill` may be called in a signal handler, and takes no pointer.
    unsafe { libc::kill(0, libc::SIGKILL) };
}

fn supervise(folder: &Path, parent: &str) -> Result<Exit> {
    let job: SandboxJob = serde_json::from_slice(&fs_err::read(folder.join(JOB))?)?;
    let log = fs_err::File::create(folder.join(LOG))?.into_parts().0;
    let program = job.argv.first().map_or("", String::as_str);
    let mut command = Command::new(program);
    let root = if job.mode == Mode::Namespaces { "/work".into() } else { job.root.to_string_lossy() };
    let env = job.env.iter().map(|(name, value)| (name, value.replace(ROOT, &root)));
    command.args(job.argv.iter().skip(1)).envs(env).stdout(log.try_clone()?).stderr(log);
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    match job.mode {
        Mode::Namespaces => namespaces::enter(&job, folder, &mut command)?,
        Mode::Portable => portable::enter(&job)?,
        Mode::Open => open::enter(&job, &mut command)?,
    }

    // SAFETY: the handler does nothing but call `kill`.
    unsafe { libc::signal(libc::SIGTERM, kill_group as extern "C" fn(i32) as libc::sighandler_t) };
    // Entering a namespace clears this setting, so it comes after.
    set_parent_process_death_signal(Some(Signal::TERM))?;
    if getppid().is_none_or(|now| now.as_raw_pid().to_string() != parent) {
        return Err(failed!("cudabuild has gone"));
    }

    let status = command.status().map_err(|error| failed!("cannot start `{program}`: {error}"))?;
    // SAFETY: `rusage` is plain numbers, and `getrusage` writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let (cpu, memory) = (time(usage.ru_utime) + time(usage.ru_stime), usage.ru_maxrss as u64 * 1024);
    Ok(Exit { code: status.code(), signal: status.signal(), cpu, memory })
}
