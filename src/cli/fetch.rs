use std::collections::BTreeMap;

use clap::Args;

use super::{Context, system};
use crate::base::{Platform, Result, ui};
use crate::fetch::Prefix;
use crate::lock::{Lock, Resolution};
use crate::setup::environment::windows_toolkit;

#[derive(Args)]
#[command(after_help = "Example:\n  cudabuild fetch && cudabuild realize --offline")]
pub struct Fetch {}

fn in_one_toolkit(lock: &Lock, resolution: &Resolution) -> Vec<(String, Prefix)> {
    let libraries = resolution.libraries.keys().map(|name| format!("libraries/{name}"));
    let tools = resolution.tools.keys().map(|name| format!("tools/{name}"));
    let names = strings!["toolchain", "runtime"].into_iter().chain(libraries).chain(tools);
    names.map(|name| (name, windows_toolkit(lock, resolution))).collect()
}

impl Fetch {
    pub async fn run(self, context: &Context) -> Result<()> {
        let ((lock, setup), fetcher) = (context.setup().await?, context.fetcher()?);
        let prefixes = match setup.resolution.slot.platform {
            Platform::Windows => in_one_toolkit(&lock, &setup.resolution),
            _ => system::prefixes(&lock, &setup)?,
        };
        let folders = futures::future::try_join_all(prefixes.iter().map(|(_, prefix)| fetcher.prefix(prefix))).await?;
        let mut places: BTreeMap<String, _> = prefixes.into_iter().map(|(name, _)| name).zip(folders).collect();
        for (name, input) in &lock.inputs {
            places.insert(format!("inputs/{name}"), fetcher.input(&lock.packages[&input.package]).await?);
        }
        if context.global.json {
            return ui::json(&places);
        }
        ui::out(ui::table(&places.iter().map(|(name, folder)| strings![name, folder.display()]).collect::<Vec<_>>()));
        Ok(())
    }
}
