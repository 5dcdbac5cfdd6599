//! What became of the launcher's calls, counted in one file of the store.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::Result;
use crate::exec::Run;
use crate::store::Store;

/// The name holds the format's version.
const FILE: &str = "launcher-stats-1.json";
const MOST_REASONS: usize = 100;

/// Each but the first has its reason.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallOutcome {
    Hit,
    /// Some of its phases were reused.
    Partial(String),
    Miss(String),
    /// The real compiler took it.
    Passed(String),
}

/// What narrowing did to a call.
#[derive(Default)]
pub struct Narrowed {
    pub dropped: Vec<String>,
    pub why_not: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stats {
    pub calls: u64,
    pub hits: u64,
    pub partial: u64,
    pub misses: u64,
    pub passed: u64,
    pub run_by_kind: BTreeMap<String, u64>,
    /// For the partial hits too.
    pub why_missed: BTreeMap<String, u64>,
    pub why_passed: BTreeMap<String, u64>,
    /// What the reused work took when it was done, added up over all cores.
    pub seconds_saved: f64,
    /// The calls that lost an architecture.
    pub narrowed: u64,
    pub dropped: BTreeMap<String, u64>,
    pub why_not_narrowed: BTreeMap<String, u64>,
}

fn count(reasons: &mut BTreeMap<String, u64>, why: &str) {
    let why: String = why.lines().next().unwrap_or_default().chars().take(200).collect();
    let fits = reasons.len() < MOST_REASONS || reasons.contains_key(&why);
    *reasons.entry(if fits { why } else { "other reasons".to_owned() }).or_default() += 1;
}

impl Stats {
    /// With `zero`, counting starts again.
    pub fn read(store: &Store, zero: bool) -> Result<Self> {
        store.change_counts(FILE, |stats: &mut Self| {
            let old = std::mem::take(stats);
            if !zero {
                *stats = old.clone();
            }
            old
        })
    }

    pub fn add(store: &Store, outcome: &CallOutcome, narrowed: &Narrowed, runs: &[Run], saved: Duration) -> Result<()> {
        store.change_counts(FILE, |stats: &mut Self| {
            stats.calls += 1;
            *match outcome {
                CallOutcome::Hit => &mut stats.hits,
                CallOutcome::Partial(_) => &mut stats.partial,
                CallOutcome::Miss(_) => &mut stats.misses,
                CallOutcome::Passed(_) => &mut stats.passed,
            } += 1;
            match outcome {
                CallOutcome::Hit => {}
                CallOutcome::Partial(why) | CallOutcome::Miss(why) => count(&mut stats.why_missed, why),
                CallOutcome::Passed(why) => count(&mut stats.why_passed, why),
            }
            for run in runs {
                *stats.run_by_kind.entry(run.label.kind.clone()).or_default() += 1;
            }
            stats.seconds_saved += saved.as_secs_f64();
            stats.narrowed += u64::from(!narrowed.dropped.is_empty());
            narrowed.dropped.iter().for_each(|code| count(&mut stats.dropped, code));
            narrowed.why_not.iter().for_each(|why| count(&mut stats.why_not_narrowed, why));
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_at_once_are_all_counted_and_reasons_are_bounded() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        fs_err::write(store.root().join(FILE), "damaged").unwrap();
        let runs = [Run { label: crate::exec::Label::of_target("", "cicc"), ..Run::default() }];
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let add = |at| {
                    Stats::add(&store, &CallOutcome::Miss(format!("{at}")), &Narrowed::default(), &runs, Duration::ZERO)
                        .unwrap()
                };
                scope.spawn(move || (thread * 50..thread * 50 + 50).for_each(add));
            }
        });
        let stats = Stats::read(&store, true).unwrap();
        assert_eq!(
            [stats.calls, stats.misses, stats.run_by_kind["cicc"], stats.why_missed["other reasons"]],
            [200, 200, 200, 100]
        );
        assert_eq!(Stats::read(&store, false).unwrap().calls, 0);
    }
}
