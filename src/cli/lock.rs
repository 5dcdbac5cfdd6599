use clap::Args;
use serde_json::json;

use super::Context;
use crate::base::{Result, ui};
use crate::lock::{FILE, Locker, Update};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  cudabuild lock\n  cudabuild lock --update cudnn\n  cudabuild lock --update --dry-run\n  cudabuild lock --check"
)]
pub struct Lock {
    /// Fail if the lock is out of date, and change nothing
    #[arg(long, conflicts_with = "update")]
    check: bool,
    /// Update to the newest versions: of everything, or of cuda, gcc, a library, a tool, an input or a package
    #[arg(long, value_name = "NAME", num_args = 0..)]
    update: Option<Vec<String>>,
    /// Print what would change, and write nothing
    #[arg(long, conflicts_with = "check")]
    dry_run: bool,
}

impl Lock {
    pub async fn run(self, context: &Context) -> Result<()> {
        let project = context.project()?;
        let selection = context.selection();
        let update = match self.update {
            _ if self.check || context.global.locked => Update::Never,
            Some(names) => Update::Newest(names),
            None => Update::AsNeeded,
        };
        let only_checks = update == Update::Never;
        let mut locker = Locker::open(context.fetcher()?, &project, update).await?;
        if only_checks {
            locker.check_is_whole()?;
        }
        if selection.is_plain() && context.global.platform.is_none() {
            locker.lock_project().await?;
        } else {
            let config = locker.configure(&selection).await?;
            locker.resolution(&config, &selection, context.platform(&config)).await?;
        }
        let has_changed = locker.has_changed()?;
        let changes: Vec<String> = locker.changes().iter().map(|(verb, text)| format!("{verb:>11} {text}")).collect();
        if !has_changed {
            ui::status("Checked", format!("{FILE} is up to date"));
        } else if self.dry_run || !selection.input_overrides.is_empty() {
            if !context.global.json {
                changes.iter().for_each(ui::out);
            }
            ui::status("Note", format!("{FILE} would change, and was not written"));
        } else {
            locker.save()?;
        }
        if context.global.json {
            let summary = |one: &crate::lock::Resolution| {
                let libraries: std::collections::BTreeMap<_, _> =
                    one.libraries.iter().map(|(name, library)| (name, &library.version)).collect();
                json!({
                    "name": one.slot.name, "platform": one.slot.platform, "build": one.slot.build, "redist": one.redist, "cuda": one.cuda,
                    "cudnn": one.cudnn(), "gcc": one.gcc, "glibc": one.glibc, "drivers": one.drivers, "libraries": libraries,
                })
            };
            let resolutions: Vec<_> = locker.lock.resolutions.iter().map(summary).collect();
            let changes: Vec<&str> = changes.iter().map(|line| line.trim()).collect();
            ui::json(&json!({ "resolutions": resolutions, "changed": has_changed, "changes": changes }))?;
        }
        Ok(())
    }
}
