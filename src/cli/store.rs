use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::json;

use super::Context;
use crate::base::{Platform, Result, os, parse_size, ui};
use crate::lock::{Locker, Update};
use crate::store::{Limits, Shelf, pool};

#[derive(Subcommand)]
#[command(after_help = "Examples:\n  cudabuild store gc --max-size 20G\n  cudabuild store export bundle.tar")]
pub enum Store {
    /// Remove what no result or running build needs, but for recent compile entries; with limits, enough to meet them
    #[command(after_help = "Example:\n  cudabuild store gc --older-than 30d")]
    Gc {
        /// Also remove the compile entries that were used in the last 30 days
        #[arg(long, conflicts_with_all = ["max_size", "older_than"])]
        all: bool,
        #[command(flatten)]
        limits: LimitOptions,
    },
    /// Check every entry against its digest
    #[command(after_help = "Example:\n  cudabuild store verify --repair")]
    Verify {
        /// Remove damaged entries, so that the next build rebuilds or downloads them
        #[arg(long)]
        repair: bool,
    },
    /// Print the store's path, size and contents
    #[command(after_help = "Example:\n  cudabuild store info --json")]
    Info,
    /// Write the locked packages to one bundle file, for an offline machine
    #[command(after_help = "Example:\n  cudabuild store export toolchain.bundle")]
    Export { file: PathBuf },
    /// Import a bundle from `store export` into the store
    #[command(after_help = "Example:\n  cudabuild store import toolchain.bundle")]
    Import { file: PathBuf },
}

#[derive(Args)]
pub struct LimitOptions {
    /// Remove the oldest entries until the total is at most SIZE, as in 20G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Remove entries older than this, as in 30d
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
}

impl LimitOptions {
    pub fn limits(&self) -> Limits {
        Limits { max_size: self.max_size, older_than: self.older_than }
    }
}

impl Store {
    pub async fn run(self, context: &Context) -> Result<()> {
        let fetcher = context.fetcher()?;
        let store = &fetcher.store;
        let report = |json: serde_json::Value, text: String| {
            if context.global.json {
                return ui::json(&json);
            }
            ui::out(text);
            Ok(())
        };
        match self {
            Self::Gc { all, limits } => {
                let done = if all { store.collect_all() } else { store.collect(&limits.limits()) }?;
                if limits.max_size.is_some_and(|most| done.size > most) {
                    ui::warn(
                        failed!("results and running builds need more than --max-size")
                            .help("remove the result directories that you no longer need"),
                    );
                }
                report(
                    json!(done),
                    format!(
                        "removed {} entries, {}; {} remain",
                        done.removed,
                        ui::size(done.freed),
                        ui::size(done.size)
                    ),
                )
            }
            Self::Verify { repair } => {
                let (checked, damaged) = store.verify(repair)?;
                let lines = damaged
                    .iter()
                    .map(|path| format!("{} {}\n", if repair { "removed" } else { "damaged" }, path.display()));
                report(
                    json!({ "checked": checked, "damaged": damaged }),
                    format!("{}checked {checked} entries", lines.collect::<String>()),
                )?;
                if !damaged.is_empty() && !repair {
                    let error = failed!("{} entries are damaged", damaged.len());
                    return Err(error.help("run `cudabuild store verify --repair`"));
                }
                Ok(())
            }
            Self::Info => {
                let items = store.items()?;
                let roots = store.roots()?;
                let pool = pool(&items);
                let mut shelves = BTreeMap::from([(
                    Shelf::Files.name(),
                    (pool.len(), pool.keys().map(|file| file.size).sum::<u64>()),
                )]);
                for item in &items {
                    let (count, size) = shelves.entry(item.shelf.name()).or_default();
                    *count += 1;
                    *size += item.size;
                }
                let size: u64 = shelves.values().map(|(_, size)| size).sum();
                let results: Vec<_> =
                    roots.iter().filter(|root| root.mark.exists()).filter_map(|root| root.mark.parent()).collect();
                let mut rows = vec![strings!["store", store.root().display()], strings!["size", ui::size(size)]];
                let limit = fetcher.settings.max_cache_size;
                rows.push(strings!["max-cache-size", if limit == 0 { "none".to_owned() } else { ui::size(limit) }]);
                rows.extend(
                    shelves.iter().map(|(name, (count, size))| strings![name, format!("{count}, {}", ui::size(*size))]),
                );
                rows.extend(results.iter().map(|folder| strings!["result", folder.display()]));
                let shelves: BTreeMap<_, _> = shelves
                    .into_iter()
                    .map(|(name, (count, size))| (name, json!({ "count": count, "size": size })))
                    .collect();
                report(
                    json!({ "path": store.root(), "size": size, "max_cache_size": limit, "shelves": shelves, "results": results }),
                    ui::table(&rows),
                )
            }
            Self::Export { file } => {
                let project = context.project()?;
                let mut locker = Locker::open(
                    fetcher,
                    &project,
                    if context.global.locked { Update::Never } else { Update::AsNeeded },
                )
                .await?;
                locker.lock_project().await?;
                locker.save()?;
                let lock = &locker.lock;
                let global = &context.global;
                let wanted = lock.resolutions.iter().filter(|one| {
                    let is_for_this_system =
                        one.slot.platform.can_be_built() && !os::IS_WINDOWS || one.slot.platform == Platform::here();
                    global.platform.map_or(is_for_this_system, |platform| platform == one.slot.platform)
                        && global.variant.as_ref().is_none_or(|variant| *variant == one.slot.name)
                });
                let ids =
                    wanted.flat_map(|one| one.package_ids()).chain(lock.inputs.values().map(|input| &input.package));
                let packages = lock.packages(std::collections::BTreeSet::from_iter(ids));
                let count = packages.len();
                fetcher.export(packages, &file).await?;
                report(json!({ "packages": count }), format!("wrote {count} packages to {}", file.display()))
            }
            Self::Import { file } => {
                let count = fetcher.import(&file).await?;
                report(json!({ "packages": count }), format!("the store now has the bundle's {count} packages"))
            }
        }
    }
}
