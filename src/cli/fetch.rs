use std::collections::BTreeMap;

use clap::Args;

use super::{Context, system};
use crate::base::{Platform, Result, ui};
use crate::project::environment::windows_toolkit;

#[derive(Args)]
#[command(after_help = "Example:\n  cudabuild fetch && cudabuild realize --offline")]
pub struct Fetch {}

impl Fetch {
    pub async fn run(self, context: &Context) -> Result<()> {
        let ((lock, setup), fetcher) = (context.setup().await?, context.fetcher()?);
        let mut prefixes = system::prefixes(&lock, &setup)?;
        if setup.resolution.slot.platform == Platform::Windows {
            prefixes.push(("toolkit".to_owned(), windows_toolkit(&lock, &setup.resolution)));
        }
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
