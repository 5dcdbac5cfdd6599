//! What the user sees: results on stdout; progress, warnings and errors on stderr.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, AtomicI8, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use codespan_reporting::diagnostic::Severity;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::Error;

static VERBOSITY: AtomicI8 = AtomicI8::new(0);
static IS_LOGGED: AtomicBool = AtomicBool::new(false);
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static SAID: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);
static STDOUT_ERROR: OnceLock<std::io::Error> = OnceLock::new();

pub fn set_verbosity(level: i8) {
    VERBOSITY.store(level, Relaxed);
    if level < 0 {
        BARS.set_draw_target(ProgressDrawTarget::hidden());
    }
}

/// For a terminal that only collects a log, as Nix's does.
pub fn never_redraw() {
    IS_LOGGED.store(true, Relaxed);
    BARS.set_draw_target(ProgressDrawTarget::hidden());
}

pub fn verbose() -> bool {
    VERBOSITY.load(Relaxed) > 0
}

pub fn interactive() -> bool {
    !IS_LOGGED.load(Relaxed)
        && std::io::stderr().is_terminal()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn color() -> bool {
    interactive() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && super::os::enable_colors()
}

/// Prints to stdout. A failed write makes the command fail when it ends.
pub fn out(text: impl std::fmt::Display) {
    note_write(writeln!(std::io::stdout().lock(), "{text}"));
}

/// Records the outcome of a write to stdout. A closed pipe is not an error.
pub fn note_write(outcome: std::io::Result<()>) {
    if let Err(error) = outcome
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        let _ = STDOUT_ERROR.set(error);
    }
}

pub fn check_stdout() -> super::Result<()> {
    note_write(std::io::stdout().flush());
    match STDOUT_ERROR.get() {
        Some(error) => Err(failed!("cannot write to standard output: {error}")),
        None => Ok(()),
    }
}

pub fn json(value: &impl serde::Serialize) -> super::Result<()> {
    out(serde_json::to_string_pretty(value)?);
    Ok(())
}

fn say(text: &str) {
    BARS.suspend(|| drop(std::io::stderr().lock().write_all(format!("{text}\n").as_bytes())));
}

/// Cuts the middle out of very long lines, such as a quoted line of generated code.
pub fn clipped(text: &str) -> String {
    const KEPT: usize = 2000;
    let clip = |line: &str| {
        if line.len() <= 2 * KEPT {
            return line.to_owned();
        }
        let head = line.floor_char_boundary(KEPT);
        let tail = line.ceil_char_boundary(line.len() - KEPT);
        format!("{} [{} left out] {}", &line[..head], size((tail - head) as u64), &line[tail..])
    };
    text.split_inclusive('\n').map(clip).collect()
}

/// Whether this process has not printed `text` before.
pub fn is_new(text: &str) -> bool {
    super::guard(&SAID).insert(text.to_owned())
}

pub fn once(text: &str) {
    if is_new(text) {
        say(text);
    }
}

fn status_line(verb: &str, text: impl std::fmt::Display) -> String {
    let style = if color() { AnsiColor::Green.on_default().bold() } else { Style::new() };
    format!("{style}{verb:>11}{style:#} {}", super::secrets::masked(&text.to_string()))
}

pub fn status(verb: &str, text: impl std::fmt::Display) {
    if VERBOSITY.load(Relaxed) >= 0 {
        say(&status_line(verb, text));
    }
}

/// How long a wait may last before `waiting` is called.
pub fn patience() -> Duration {
    Duration::from_secs(if VERBOSITY.load(Relaxed) < 0 { 10 } else { 1 })
}

/// Prints once what is being waited for. `--quiet` only delays that, as a silent wait looks like a hang.
pub fn waiting(what: impl std::fmt::Display) {
    once(&status_line("Waiting", format!("for {what}")));
}

/// Awaits `work`, and prints a waiting message if it takes long.
pub async fn wait_for<T>(what: impl std::fmt::Display, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(done) = tokio::time::timeout(3 * patience(), &mut work).await {
        return done;
    }
    waiting(what);
    work.await
}

pub fn warn(warning: Error) {
    once(&clipped(&warning.render(Severity::Warning, color())));
}

pub fn error(error: &Error) {
    once(&clipped(&error.render(Severity::Error, color())));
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

pub fn activity_bar(verb: &str) -> ProgressBar {
    bar(0, "{prefix:>11} [{elapsed}] {wide_msg}").with_prefix(verb.to_owned())
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// Lines of cells, padded into columns.
pub fn table(rows: &[Vec<String>]) -> String {
    // A longer cell overflows its column, so that it does not pad every other row to its length.
    const WIDEST: usize = 100;
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            let length = cell.chars().count();
            if length <= WIDEST {
                *width = length.max(*width);
            }
        }
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_huge_cell_does_not_widen_its_column() {
        let huge = "x".repeat(70_000);
        let rows = [strings!["a", "1"], strings![huge, "2"], strings!["ccc", "3"]];
        assert_eq!(super::table(&rows), format!("a    1\n{huge}  2\nccc  3"));
    }
}
