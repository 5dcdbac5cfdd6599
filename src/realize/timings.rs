//! Build timings, as a self-contained HTML page and a Chrome trace.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use crate::base::{Result, files, list, ui};
use crate::exec::{Label, Run};

const PAGE: &str = "timings.html";
const TRACE: &str = "trace.json";
const STYLE: &str = include_str!("timings.css");
const WIDTH: f64 = 1200.0;
const LANE: usize = 30;
const ROWS: usize = 200;

fn escape(text: impl ToString) -> String {
    text.to_string().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// For each run, the first lane that is free when it starts. `runs` are in the order of their starts.
fn lanes(runs: &[Run]) -> Vec<usize> {
    let mut free_at: Vec<Duration> = Vec::new();
    let place = |run: &Run| {
        let lane = free_at.iter().position(|time| *time <= run.start).unwrap_or(free_at.len());
        free_at.resize(free_at.len().max(lane + 1), Duration::ZERO);
        free_at[lane] = run.start + run.duration;
        lane
    };
    runs.iter().map(place).collect()
}

/// The longest chain of steps in which each needs an output of the one before. No number of cores beats it.
fn critical_path(runs: &[Run]) -> Vec<usize> {
    let mut makers = HashMap::new();
    let mut chains = Vec::<(Duration, Option<usize>)>::new();
    for (at, run) in runs.iter().enumerate() {
        let before = run
            .facts
            .iter()
            .filter_map(|(_, digest)| makers.get(digest).copied())
            .max_by_key(|maker: &usize| chains[*maker].0);
        chains.push((before.map_or(Duration::ZERO, |maker| chains[maker].0) + run.duration, before));
        makers.extend(run.outputs.iter().map(|digest| (*digest, at)));
    }
    let last = (0..runs.len()).max_by_key(|at| chains[*at].0);
    let mut path: Vec<usize> = std::iter::successors(last, |at| chains[*at].1).collect();
    path.reverse();
    path
}

fn class(label: &Label) -> String {
    label.kind.chars().filter(char::is_ascii_alphabetic).collect()
}

#[derive(Default)]
struct Row {
    name: String,
    steps: usize,
    time: Duration,
    peak_memory: u64,
}

fn table(title: &str, rows: impl Iterator<Item = Row>) -> String {
    let cells = |Row { name, steps, time, peak_memory }| {
        format!("<tr><td>{}<td>{steps}<td>{:.2} s<td>{}", escape(name), time.as_secs_f64(), ui::size(peak_memory))
    };
    format!(
        "<section><h2>{title}</h2><table><tr><th><th>steps<th>time<th>peak memory{}</table></section>",
        rows.take(ROWS).map(cells).collect::<String>()
    )
}

fn totals(title: &str, runs: &[Run], name: impl Fn(&Label) -> String) -> String {
    let mut groups = BTreeMap::<String, Row>::new();
    for run in runs {
        let row =
            groups.entry(name(&run.label)).or_insert_with_key(|name| Row { name: name.clone(), ..Row::default() });
        row.steps += 1;
        row.time += run.duration;
        row.peak_memory = row.peak_memory.max(run.memory);
    }
    let mut rows: Vec<Row> = groups.into_values().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.time));
    table(title, rows.into_iter())
}

fn page(runs: &[Run], lanes: &[usize]) -> String {
    let critical = critical_path(runs);
    let seconds = Duration::as_secs_f64;
    let end = runs.iter().map(|run| seconds(&(run.start + run.duration))).fold(0.001, f64::max);
    let height = lanes.iter().max().map_or(0, |last| last + 1) * LANE;
    let is_critical: HashSet<usize> = critical.iter().copied().collect();
    let bar = |(at, run): (usize, &Run)| {
        let x = seconds(&run.start) / end * WIDTH;
        let y = lanes[at] * LANE + 2;
        let width = seconds(&run.duration) / end * WIDTH;
        let name: String =
            run.label.subject().rsplit('/').next().unwrap_or_default().chars().take((width / 7.5) as usize).collect();
        format!(
            "<g><title>{}: {:.2} s, {}</title><rect class=\"{}{}\" x=\"{x:.1}\" y=\"{y}\" width=\"{:.1}\" height=\"{}\"/><text x=\"{:.1}\" y=\"{}\">{}</text></g>",
            escape(&run.label),
            seconds(&run.duration),
            ui::size(run.memory),
            class(&run.label),
            if is_critical.contains(&at) { " critical" } else { "" },
            width.max(0.5),
            LANE - 4,
            x + 3.0,
            y + 17,
            escape(if name.len() > 3 { name.as_str() } else { "" }),
        )
    };
    let tick = |at: u32| {
        format!(
            "<text class=\"tick\" x=\"{}\" y=\"{}\">| {:.1} s</text>",
            WIDTH * f64::from(at) / 8.0,
            height + 15,
            end * f64::from(at) / 8.0
        )
    };
    let kinds: BTreeMap<&str, String> = runs.iter().map(|run| (run.label.kind.as_str(), class(&run.label))).collect();
    let legend: String =
        kinds.iter().map(|(kind, class)| format!("<span class=\"{class}\">{}</span>", escape(kind))).collect();
    let arch = |label: &Label| {
        if label.arch.is_empty() { "shared by all".to_owned() } else { label.arch.replace("compute_", "sm_") }
    };
    let path = critical.iter().map(|at| &runs[*at]).map(|run| Row {
        name: run.label.to_string(),
        steps: 1,
        time: run.duration,
        peak_memory: run.memory,
    });
    format!(
        "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><title>cudabuild timings</title><style>{STYLE}</style><h1>Build timings</h1>\
         <p>{} steps ran in {end:.1} s, and used {:.1} s of CPU time. The critical path, outlined, is {:.1} s: more cores cannot beat that.\
         <p class=\"legend\">{legend}</p><svg viewBox=\"0 0 {WIDTH} {}\">{}{}</svg><main>{}{}{}{}</main></html>\n",
        runs.len(),
        runs.iter().map(|run| seconds(&run.cpu)).sum::<f64>().abs(),
        critical.iter().map(|at| seconds(&runs[*at].duration)).sum::<f64>().abs(),
        height + 20,
        runs.iter().enumerate().map(bar).collect::<String>(),
        (0..8).map(tick).collect::<String>(),
        table("Critical path", path),
        totals("By file", runs, |label| label.subject().to_owned()),
        totals("By phase", runs, |label| label.kind.clone()),
        totals("By architecture", runs, arch),
    )
}

/// Fails if the files that `write_timings` replaces are another tool's, as PyTorch's `trace.json` may be.
pub fn check_timings_fit(folder: &Path) -> Result<()> {
    let is_page = |text: &str| text.contains("<title>cudabuild timings</title>");
    let is_trace = |text: &str| {
        text == r#"{"traceEvents":[]}"# || text.starts_with(r#"{"traceEvents":[{"#) && text.contains(r#""cpu_us":"#)
    };
    let mut foreign = Vec::new();
    for (name, is_ours) in [(PAGE, is_page as fn(&str) -> bool), (TRACE, is_trace)] {
        let path = folder.join(name);
        if path.is_symlink() || path.exists() && !std::fs::read_to_string(&path).is_ok_and(|text| is_ours(&text)) {
            foreign.push(path.display().to_string());
        }
    }
    if foreign.is_empty() {
        return Ok(());
    }
    Err(invalid!("--timings would replace what cudabuild did not write: {}", list(foreign)).help("move that away"))
}

pub fn write_timings(mut runs: Vec<Run>, folder: &Path) -> Result<()> {
    check_timings_fit(folder)?;
    runs.sort_by_key(|run| run.start);
    let lanes = lanes(&runs);
    let event = |(run, lane): (&Run, &usize)| {
        let about = json!({ "target": run.label.target, "source": run.label.subject(), "arch": run.label.arch, "memory": run.memory, "cpu_us": run.cpu.as_micros() });
        json!({ "name": run.label.to_string(), "cat": run.label.kind, "ph": "X", "pid": 1, "tid": lane, "ts": run.start.as_micros(), "dur": run.duration.as_micros(), "args": about })
    };
    let trace = json!({ "traceEvents": runs.iter().zip(&lanes).map(event).collect::<Vec<_>>() });
    files::replace(&folder.join(TRACE), trace.to_string().as_bytes())?;
    files::replace(&folder.join(PAGE), page(&runs, &lanes).as_bytes())?;
    ui::status("Wrote", format!("{} and {TRACE}", folder.join(PAGE).display()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_critical_path_follows_outputs_and_not_lanes() {
        let run = |start, length, needs: &[u64], makes: u64| Run {
            start: Duration::from_secs(start),
            duration: Duration::from_secs(length),
            facts: needs.iter().map(|digest| (String::new(), *digest)).collect(),
            outputs: vec![makes],
            ..Run::default()
        };
        let runs = [run(0, 1, &[], 1), run(0, 4, &[], 2), run(1, 5, &[1], 3), run(6, 1, &[2, 3], 4)];
        assert_eq!((critical_path(&runs), lanes(&runs)), (vec![0, 2, 3], vec![0, 1, 0, 0]));
    }
}
