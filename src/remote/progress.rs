//! Whether a cluster's workers are doing anything for this build.

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::base::guard;

#[derive(Default)]
pub struct Progress {
    last: Mutex<Option<Instant>>,
    /// A file whose time stands for the progress of the build's other processes.
    shared: OnceLock<PathBuf>,
}

impl Progress {
    pub fn share_through(&self, file: PathBuf) {
        let _ = self.shared.set(file);
    }

    /// A worker runs a step, or has just ended one.
    pub(super) fn note(&self) {
        *guard(&self.last) = Some(Instant::now());
        if let Some(file) = self.shared.get() {
            let _ = std::fs::write(file, "running");
            crate::store::access::share(file);
        }
    }

    /// How long there has been none, at most since `since`.
    pub(super) fn stalled(&self, since: Instant) -> Duration {
        let own = guard(&self.last).map_or(since, |last| last.max(since)).elapsed();
        let others = self.shared.get().and_then(|file| file.metadata().ok()?.modified().ok()?.elapsed().ok());
        others.map_or(own, |others| others.min(own))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_not_stalled_while_those_of_other_processes_run() {
        let (folder, minute) = (tempfile::tempdir().unwrap(), Duration::from_secs(60));
        let [waiting, running] = [(); 2].map(|()| Progress::default());
        for progress in [&waiting, &running] {
            progress.share_through(folder.path().join("progress"));
        }
        let since = Instant::now() - minute;
        assert!(waiting.stalled(since) >= minute);
        running.note();
        assert!(waiting.stalled(since) < minute);
    }
}
