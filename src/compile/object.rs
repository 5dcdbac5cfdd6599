//! What one compile or link gave, and its record.

use std::collections::BTreeMap;

use super::dry_run::DryRun;
use super::log::merge_logs;
use super::site::Compiled;
use crate::base::Result;
use crate::exec::{CacheQuery, Engine, StepResult, Trace, TracedRecord};
use crate::schedule::Task;
use crate::store::FileRef;

/// The name of the main output in a record. The others have their endings for names.
const OUTPUT: &str = "output";

/// Its files are in the store.
#[derive(Clone)]
pub struct ObjectResult {
    pub file: FileRef,
    /// The files that flags made beside it, by the endings that take the place of its extension, as in `.gcno`.
    other_files: BTreeMap<String, FileRef>,
    pub log: String,
    pub trace: Trace,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn without_extension(path: &str) -> &str {
    file_name(path).rsplit_once('.').map_or(path, |(_, extension)| &path[..path.len() - extension.len() - 1])
}

/// A name of the user's choosing is kept whole, after a dot. It is the same for every source of a target.
fn ending(other: &str, output: &str) -> String {
    let own = file_name(other).strip_prefix(file_name(without_extension(output))).filter(|end| end.starts_with('.'));
    own.map_or_else(|| format!(".{}", file_name(other)), str::to_owned)
}

impl ObjectResult {
    pub fn from_record(mut record: TracedRecord) -> Result<Self> {
        let damaged = || failed!("a record lacks its output").help("run `cudabuild store verify --repair`");
        let file = record.outputs.remove(OUTPUT).ok_or_else(damaged)?;
        Ok(Self { file, log: record.log().to_owned(), other_files: record.outputs, trace: record.trace })
    }

    /// `output` is the main one among the step's outputs.
    pub async fn of_step(task: &mut Task, engine: &Engine, result: StepResult, output: &str) -> Result<Self> {
        let (file, mut other_files) = (engine.keep(task, &result.output(output)?).await?, BTreeMap::new());
        for (path, artifact) in result.outputs.iter().filter(|(path, _)| *path != output) {
            other_files.insert(ending(path, output), engine.keep(task, artifact).await?);
        }
        Ok(Self { file, other_files, log: result.log, trace: result.trace })
    }

    /// The same for all the steps of a plan, and the dry run that gave it.
    pub(super) async fn of_plan(
        task: &mut Task,
        engine: &Engine,
        dry_run: Option<&DryRun>,
        compiled: Compiled,
        output: &str,
    ) -> Result<Self> {
        let Compiled { output: file, other_files: mut outputs, mut log, mut trace, .. } = compiled;
        outputs.insert(output.to_owned(), file);
        if let Some(dry_run) = dry_run {
            trace.absorb(&dry_run.trace);
            log = merge_logs([dry_run.log.as_str(), &log]);
        }
        Self::of_step(task, engine, StepResult { outputs, log, trace }, output).await
    }

    /// The files that flags made, by their paths when the main one is at `path`.
    pub fn files_beside(&self, path: &str) -> impl Iterator<Item = (String, FileRef)> {
        self.other_files.iter().map(move |(ending, file)| (format!("{}{ending}", without_extension(path)), *file))
    }

    pub async fn save(self, engine: &Engine, query: &CacheQuery<'_>) -> Result<Self> {
        Self::from_record(engine.records.save(query, self.into_record()).await?)
    }

    pub(super) fn into_record(mut self) -> TracedRecord {
        self.other_files.insert(OUTPUT.to_owned(), self.file);
        TracedRecord::new(self.other_files, &self.log, self.trace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_named_after_its_output() {
        let cases = [
            ("out/k.gcno", "out/k.o", ".gcno"),
            ("out/k.o.json", "out/k.o", ".o.json"),
            ("app.map", "out/app", ".map"),
            ("kernels.txt", "a.b/k.o", ".kernels.txt"),
        ];
        for (other, output, wanted) in cases {
            assert_eq!(ending(other, output), wanted);
        }
        assert_eq!(["a.b/app", "a/k.x.o"].map(without_extension), ["a.b/app", "a/k.x"]);
    }
}
