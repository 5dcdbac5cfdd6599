//! Runs a command's future until it ends or is interrupted.

use super::interrupt;
use crate::base::Result;

pub enum Threads {
    /// For the launcher, whose hits take less time than starting threads would be worth.
    One,
    Several,
}

/// `None` if a signal came first.
pub fn run<T>(threads: Threads, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    let interrupted = interrupt::watch()?;
    let runtime = match threads {
        Threads::One => tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        Threads::Several => {
            let count = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
            tokio::runtime::Builder::new_multi_thread().worker_threads(count).enable_all().build()?
        }
    };
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = Box::pin(work) => outcome.map(Some),
            _ = interrupted => Ok(None),
        }
    });
    interrupt::stop_children();
    // Dropping the runtime waits for blocking work. `shutdown_background` detaches threads as they end, and glibc's
    // `pthread_detach` may then read a stack that has been unmapped. So the threads end with the process.
    std::mem::forget(runtime);
    outcome
}
