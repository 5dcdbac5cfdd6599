//! Ctrl-C and SIGTERM. A thread of their own watches for them, so they work whatever the command is doing.

use std::sync::OnceLock;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::base::{Result, files, os};

/// How long a command gets to stop by itself. The next command cleans up after one that did not.
const GRACE: Duration = Duration::from_millis(100);

static STATUS: OnceLock<u8> = OnceLock::new();

/// For a command that has run one of the user's, and is to end as that did.
pub fn end_with(status: u8) {
    let _ = STATUS.set(status);
}

/// The exit status for the signal that was received, or from `end_with`.
pub fn status() -> Option<u8> {
    STATUS.get().copied()
}

/// Kills the steps that still run.
pub fn stop_children() {
    #[cfg(unix)]
    crate::exec::sandbox::stop_all();
}

/// The receiver completes on the first signal.
pub fn watch() -> Result<oneshot::Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let interruption = {
        let _inside = runtime.enter();
        os::interruption()?
    };
    let (sender, receiver) = oneshot::channel();
    let watcher = std::thread::Builder::new().spawn(move || {
        let status = runtime.block_on(interruption);
        let _ = STATUS.set(status);
        let _ = sender.send(());
        std::thread::sleep(GRACE);
        stop_children();
        files::remove_drafts();
        std::process::exit(status.into());
    })?;
    // No thread is ever detached; `runtime::run` says why.
    std::mem::forget(watcher);
    Ok(receiver)
}
