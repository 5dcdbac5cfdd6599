//! An engine whose steps are answered by a function, for tests that need no toolchain.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::artifact::{Artifact, Location};
use super::engine::{Engine, Options};
use super::executor::{Attempt, AttemptOutcome, Executor, Finished};
use super::history::Run;
use super::label::Label;
use super::step::{Keep, Step};
use crate::base::{Result, guard};
use crate::config::Settings;
use crate::fetch::Fetcher;
use crate::store::{Reads, Store};

/// What a fake run does.
pub enum Act {
    /// Writes its program's name and then its inputs to each output.
    Copy,
    Write(&'static str),
    Fail,
    RunOutOfMemory,
    AskForAFile,
}

/// A store that several engines share, as processes do.
pub struct Machine {
    home: tempfile::TempDir,
    /// The programs that have run.
    runs: Mutex<Vec<String>>,
    /// What the next runs do. After those, they copy.
    script: Mutex<Vec<Act>>,
}

struct Fake(Arc<Machine>, Arc<Store>);

pub fn step(program: &str, keep: Keep) -> Step {
    let label = Label { source: "project/k.cu".to_owned(), ..Label::of_target("t", program) };
    Step { label, argv: strings![program], outputs: vec![("out".to_owned(), keep)], ..Step::default() }
}

impl Machine {
    pub fn new(script: impl IntoIterator<Item = Act>) -> Arc<Self> {
        let script = Mutex::new(Vec::from_iter(script));
        Arc::new(Self { home: tempfile::tempdir().unwrap(), runs: Mutex::default(), script })
    }

    pub fn engine(self: &Arc<Self>, options: Options) -> Arc<Engine> {
        let fetcher = Fetcher::new(Settings { store: self.home.path().into(), ..Settings::default() }, true).unwrap();
        let fake = Arc::new(Fake(self.clone(), fetcher.store.clone()));
        Engine::with_executor(Arc::new(fetcher), "project".as_ref(), options, Some(fake))
    }

    /// Since it was last asked.
    pub fn runs(&self) -> Vec<String> {
        std::mem::take(&mut guard(&self.runs))
    }
}

#[async_trait]
impl Executor for Fake {
    async fn execute(&self, job: &Arc<Attempt>) -> Result<AttemptOutcome> {
        let (Self(machine, store), step) = (self, &job.step);
        guard(&machine.runs).push(step.argv[0].clone());
        let act = if guard(&machine.script).is_empty() { Act::Copy } else { guard(&machine.script).remove(0) };
        // Others get to ask for the same step meanwhile.
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        let mut text = step.argv[0].clone().into_bytes();
        match act {
            Act::Copy => step.inputs.iter().try_for_each(|(_, input)| input.stream_to(store, &mut text))?,
            Act::Write(other) => text = other.into(),
            Act::Fail => return Ok(AttemptOutcome::Failed(failed!("it refuses"))),
            Act::RunOutOfMemory => return Ok(AttemptOutcome::OutOfMemory(failed!("it was killed"))),
            Act::AskForAFile => {
                return Ok(AttemptOutcome::NeedsFiles(crate::sources::Wanted {
                    every_name: true,
                    ..Default::default()
                }));
            }
        }
        let mut outputs = super::Outputs::new();
        for (path, keep) in &step.outputs {
            let artifact = match keep {
                Keep::Transient => Artifact::written(store, &text)?,
                _ => Artifact::new(store.put_bytes(&text)?, Location::Store),
            };
            outputs.insert(path.clone(), artifact);
        }
        let run = Some(Run { label: step.label.clone(), ..Run::default() });
        let (log, reads, provenance) = (format!("{} ran", step.argv[0]), Reads::default(), Default::default());
        Ok(AttemptOutcome::Finished(Box::new(Finished { outputs, log, reads, provenance, run })))
    }
}
