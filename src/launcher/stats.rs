//! What became of the launcher's calls, counted in one file of the store.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::Result;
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

    /// `runs` are the kinds of the phases that ran.
    pub fn add(store: &Store, outcome: &CallOutcome, runs: &[String]) -> Result<()> {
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
            for kind in runs {
                *stats.run_by_kind.entry(kind.clone()).or_default() += 1;
            }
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
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let add = |at| Stats::add(&store, &CallOutcome::Miss(format!("{at}")), &["cicc".into()]).unwrap();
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
