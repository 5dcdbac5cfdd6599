use std::collections::BTreeMap;

use clap::Args;

use super::Context;
use crate::base::{Result, ui};
use crate::launcher;

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild stats\n  cudabuild stats --zero")]
pub struct Stats {
    /// Set the counts to zero, after printing them
    #[arg(long)]
    zero: bool,
}

fn print_counts(title: &str, counts: &BTreeMap<String, u64>) {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    if !counts.is_empty() {
        ui::out(format!("\n{title}"));
    }
    for (name, count) in counts {
        ui::out(format!("{count:>8}  {name}"));
    }
}

impl Stats {
    pub fn run(self, context: &Context) -> Result<()> {
        let stats = launcher::Stats::read(&context.fetcher()?.store, self.zero)?;
        if context.global.json {
            return ui::json(&stats);
        }
        ui::out(format!("{:>8}  calls", stats.calls));
        for (count, name) in [
            (stats.hits, "hits"),
            (stats.partial, "partial hits, which reused some phases"),
            (stats.misses, "misses"),
            (stats.passed, "passed to the compiler"),
        ] {
            ui::out(format!("{count:>8}  {name} ({}%)", count * 100 / stats.calls.max(1)));
        }
        let saved = humantime::format_duration(std::time::Duration::from_secs(stats.seconds_saved.round() as u64));
        ui::out(format!("\nReuse saved {saved} of compiling."));
        print_counts(&format!("Architectures dropped, in {} calls:", stats.narrowed), &stats.dropped);
        print_counts("Why calls were not narrowed:", &stats.why_not_narrowed);
        print_counts("Why calls missed, in whole or in part:", &stats.why_missed);
        print_counts("Why calls were passed:", &stats.why_passed);
        print_counts("Phases run:", &stats.run_by_kind);
        Ok(())
    }
}
