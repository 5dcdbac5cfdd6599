//! Tells the command that started a build what its calls are doing, through a file that each of them appends to.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::compiler::Compiler;
use crate::base::Result;
use crate::compiler::Language;
use crate::compiler::gcc::GCC;
use crate::compiler::nvcc::NVCC;
use crate::exec::{Label, Run};
use crate::store::{Store, Temp};

/// A list of files, as one watched build may start another.
const VARIABLE: &str = "CUDABUILD_JOURNALS";

#[derive(Clone, Serialize, Deserialize)]
pub struct Started {
    pub process: u32,
    pub time: Duration,
    pub directory: PathBuf,
    /// The compiler comes first.
    pub arguments: Vec<String>,
    /// Those that it compiles.
    pub sources: Vec<String>,
    output: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Event {
    Started(Started),
    Ran(Vec<Run>),
}

/// The times in a journal count from 1970.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A build goes on though its watcher has gone.
fn append(event: &Event) {
    let Ok(line) = serde_json::to_string(event) else { return };
    for path in std::env::split_paths(&std::env::var_os(VARIABLE).unwrap_or_default()) {
        if let Ok(mut file) = std::fs::File::options().append(true).open(path) {
            let _ = file.lock().and_then(|()| file.write_all(format!("{line}\n").as_bytes()));
        }
    }
}

impl Started {
    /// `None` if nobody watches.
    pub fn announce(compiler: &Compiler, arguments: &[OsString]) -> Option<Self> {
        std::env::var_os(VARIABLE)?;
        let words = Vec::from_iter(arguments.iter().map(|word| word.to_string_lossy().into_owned()));
        let args = if compiler.is_nvcc() { &NVCC } else { &GCC }.parse(&words);
        let is_source = |input: &&str| {
            !args.has_any(&["-E", "-M", "-MM"]) && (Language::of(input).is_some() || args.last("-x") == Some("cu"))
        };
        let started = Self {
            process: std::process::id(),
            time: now(),
            directory: std::env::current_dir().ok()?,
            sources: args.inputs().filter(is_source).map(str::to_owned).collect(),
            output: args.last("-o").map(str::to_owned),
            arguments: [strings![compiler.path.display()], words.clone()].concat(),
        };
        append(&Event::Started(started.clone()));
        Some(started)
    }

    pub fn ran(&self, runs: &[Run]) {
        let placed = |run: &Run| {
            let source = self.directory.join(&run.label.source).display().to_string();
            Run { label: Label { source, ..run.label.clone() }, ..run.clone() }
        };
        append(&Event::Ran(runs.iter().map(placed).collect()));
    }

    /// For a call that the real compiler has taken. One that only asks it something is left out.
    pub fn ran_whole(&self) {
        let (kind, source) = match (self.sources.first(), &self.output) {
            (Some(source), _) => ("uncached", source.clone()),
            (None, Some(output)) => ("link", output.clone()),
            (None, None) => return,
        };
        let label = Label { source, kind: kind.to_owned(), ..Label::default() };
        self.ran(&[Run { label, start: self.time, duration: now().saturating_sub(self.time), ..Run::default() }]);
    }
}

pub struct Journal {
    path: Temp,
    reader: BufReader<fs_err::File>,
    /// The start of a line that is still being written.
    line: Vec<u8>,
    pub calls: Vec<Started>,
    pub runs: Vec<Run>,
}

impl Journal {
    pub fn new(store: &Store) -> Result<Self> {
        let path = store.temp();
        fs_err::write(&*path, "")?;
        let reader = BufReader::new(fs_err::File::open(&*path)?);
        Ok(Self { path, reader, line: Vec::new(), calls: Vec::new(), runs: Vec::new() })
    }

    /// What has a build's calls write here.
    pub fn variable(&self) -> (&'static str, OsString) {
        let mut list = self.path.as_os_str().to_owned();
        list.extend(std::env::var_os(VARIABLE).into_iter().flat_map(|outer| [":".into(), outer]));
        (VARIABLE, list)
    }

    /// Takes in what has been written since the last time.
    pub fn read(&mut self) {
        while self.reader.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            match serde_json::from_slice(&std::mem::take(&mut self.line)) {
                Ok(Event::Started(call)) => self.calls.push(call),
                Ok(Event::Ran(runs)) => self.runs.extend(runs),
                Err(_) => {}
            }
        }
    }
}
