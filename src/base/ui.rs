//! What the user sees: results on stdout; progress, warnings and errors on stderr.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicI8, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use codespan_reporting::diagnostic::Severity;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::Error;

static VERBOSITY: AtomicI8 = AtomicI8::new(0);
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static SAID: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);

pub fn set_verbosity(level: i8) {
    VERBOSITY.store(level, Relaxed);
    if level < 0 {
        BARS.set_draw_target(ProgressDrawTarget::hidden());
    }
}

pub fn verbose() -> bool {
    VERBOSITY.load(Relaxed) > 0
}

pub fn interactive() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn color() -> bool {
    interactive() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Prints a result. A closed pipe is the reader's choice, not an error.
pub fn out(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout().lock(), "{text}");
}

pub fn json(value: &impl serde::Serialize) -> super::Result<()> {
    out(serde_json::to_string_pretty(value)?);
    Ok(())
}

fn say(text: &str) {
    BARS.suspend(|| drop(std::io::stderr().lock().write_all(format!("{text}\n").as_bytes())));
}

/// Whether this process has not said `text` before.
pub fn is_new(text: &str) -> bool {
    super::locked(&SAID).insert(text.to_owned())
}

pub fn once(text: &str) {
    if is_new(text) {
        say(text);
    }
}

pub fn status(verb: &str, text: impl std::fmt::Display) {
    if VERBOSITY.load(Relaxed) >= 0 {
        say(&if color() { format!("\x1b[1;32m{verb:>11}\x1b[0m {text}") } else { format!("{verb:>11} {text}") });
    }
}

pub fn warn(warning: Error) {
    once(&warning.render(Severity::Warning, color()));
}

pub fn error(error: &Error) {
    once(&error.render(Severity::Error, color()));
}

fn bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::hidden().with_style(style.progress_chars("=> "));
    bar.set_length(length);
    BARS.add(bar.with_finish(indicatif::ProgressFinish::AndClear))
}

pub fn transfer_bar(name: &str, bytes: u64) -> ProgressBar {
    bar(bytes, "{msg:32!} [{bar:24}] {bytes}/{total_bytes} {bytes_per_sec}").with_message(name.to_owned())
}

pub fn count_bar(verb: &str, count: u64) -> ProgressBar {
    bar(count, "{prefix:>11} [{bar:24}] {pos}/{len} {wide_msg}").with_prefix(verb.to_owned())
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// Lines of cells, padded into columns.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column).unwrap_or(0)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
