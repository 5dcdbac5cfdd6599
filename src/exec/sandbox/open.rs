//! For an installed program, which is confined to nothing.

use std::os::fd::AsRawFd;
use std::process::Command;

use super::job::SandboxJob;
use crate::base::Result;

const ROOT_DESCRIPTOR: i32 = 9;
/// How a program that starts elsewhere names its root. Tools write their files' names into outputs, so it never varies.
pub const FROM_ELSEWHERE: &str = "/proc/self/fd/9/";

pub fn enter(job: &SandboxJob, command: &mut Command) -> Result<()> {
    let Some(directory) = &job.folder else {
        command.current_dir(&job.root);
        return Ok(());
    };
    let root = fs_err::File::open(&job.root)?;
    let high = rustix::io::fcntl_dupfd_cloexec(root.file(), ROOT_DESCRIPTOR + 1)?;
    drop(root);
    let in_child = move || {
        // SAFETY: `dup2` takes no pointer, and the child does nothing more before it starts the program.
        match unsafe { libc::dup2(high.as_raw_fd(), ROOT_DESCRIPTOR) } {
            -1 => Err(std::io::Error::last_os_error()),
            _ => Ok(()),
        }
    };
    // SAFETY: this process has one thread, and `dup2` may be called after `fork`.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command.current_dir(directory), in_child) };
    Ok(())
}
