//! Runs another build system, and follows the calls that it makes of the launcher.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::Context;
use crate::base::os::keeper;
use crate::base::{Result, os, ui};
use crate::develop::is_probe;
use crate::exec::Run;
use crate::launcher::{Journal, Started, now};
use crate::realize::{check_timings_fit, write_timings};

const POLL: Duration = Duration::from_millis(250);

pub struct Watch {
    journal: Journal,
    started: Duration,
    /// Sources are named from here, and the timings lie here.
    folder: PathBuf,
    has_timings: bool,
    /// A source is named once its compile has taken this long.
    patience: Option<Duration>,
    /// How many calls are past that.
    considered: usize,
}

impl Watch {
    pub fn new(context: &Context, folder: &Path, has_timings: bool, patience: Option<Duration>) -> Result<Self> {
        if has_timings {
            check_timings_fit(folder)?;
        }
        let (journal, folder) = (Journal::new(&context.fetcher()?.store)?, fs_err::canonicalize(folder)?);
        Ok(Self { journal, started: now(), folder, has_timings, patience, considered: 0 })
    }

    pub fn variable(&self) -> (&'static str, OsString) {
        self.journal.variable()
    }

    pub fn calls(&self) -> &[Started] {
        &self.journal.calls
    }

    fn shown(&self, path: &Path) -> String {
        let path = path.canonicalize().unwrap_or(path.to_owned());
        path.strip_prefix(&self.folder).unwrap_or(&path).display().to_string()
    }

    fn name_slow_compiles(&mut self, patience: Duration) {
        while let Some(call) = self.journal.calls.get(self.considered).filter(|call| call.time + patience <= now()) {
            let is_running = Path::new(&format!("/proc/{}", call.process)).exists();
            let sources = call.sources.iter().map(|source| call.directory.join(source));
            for source in sources.filter(|source| is_running && !is_probe(source)).map(|source| self.shown(&source)) {
                // A wrapper's call and the compiler's own are the same compile.
                if ui::is_new(&format!("compiling {source}")) {
                    ui::status("Compiling", source);
                }
            }
            self.considered += 1;
        }
    }

    async fn follow(&mut self) -> Infallible {
        loop {
            tokio::time::sleep(POLL).await;
            self.journal.read();
            if let Some(patience) = self.patience {
                self.name_slow_compiles(patience);
            }
        }
    }

    /// `work` must give its programs `variable`.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let done = tokio::select! {
            done = work => done,
            never = self.follow() => match never {},
        };
        self.journal.read();
        done
    }

    /// Gives the exit status. The program has the terminal, so Ctrl-C is for it to answer.
    pub async fn run(&mut self, command: &mut Command) -> Result<u8> {
        let command = keeper::around_tool(command.envs([self.variable()]));
        os::leave_ctrl_c_to_child(true);
        let status = self.during(keeper::run(command, async |mut child| child.wait().await)).await;
        os::leave_ctrl_c_to_child(false);
        let status = status?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }

    /// Adds steps that this process ran, with the time at which their starts are 0.
    pub fn add(&mut self, zero: Duration, runs: Vec<Run>) {
        self.journal.runs.extend(runs.into_iter().map(|run| Run { start: zero + run.start, ..run }));
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.has_timings {
            return Ok(());
        }
        let mut runs = std::mem::take(&mut self.journal.runs);
        for run in &mut runs {
            run.start = run.start.saturating_sub(self.started);
            if run.label.source.starts_with('/') {
                run.label.source = self.shown(run.label.source.as_ref());
            }
        }
        write_timings(runs, &self.folder)
    }
}

/// Has this process end as the user's command did.
pub fn pass_on(status: u8) -> Result<()> {
    if status != 0 {
        crate::cli::interrupt::end_with(status);
    }
    Ok(())
}

/// Runs a command in this process's place, or with `timings` writes them there afterwards.
pub async fn exec(context: &Context, command: &mut Command, timings: Option<&Path>, help: &str) -> Result<()> {
    let Some(folder) = timings else {
        let error = context.exec(command);
        return Err(invalid!("cannot start `{}`: {error}", command.get_program().display()).help(help));
    };
    let mut watch = Watch::new(context, folder, true, None)?;
    let status = watch.run(command).await?;
    watch.finish()?;
    pass_on(status)
}
