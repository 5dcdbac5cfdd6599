use std::collections::BTreeMap;

use clap::Args;

use super::{Context, system};
use crate::base::{Platform, Result, list, ui};
use crate::project::environment::windows_toolkit;

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild fetch && cudabuild realize --offline\n  cudabuild fetch tools/ninja")]
pub struct Fetch {
    /// Fetch only these, by the names that `fetch` prints
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

impl Fetch {
    pub async fn run(self, context: &Context) -> Result<()> {
        let ((lock, setup), fetcher) = (context.setup().await?, context.fetcher()?);
        let mut prefixes = match setup.resolution.slot.platform {
            Platform::Windows => vec![("toolkit".to_owned(), windows_toolkit(&lock, &setup.resolution))],
            _ => system::prefixes(&lock, &setup)?,
        };
        let inputs = Vec::from_iter(lock.inputs.iter().map(|(name, input)| (format!("inputs/{name}"), input)));
        let known = Vec::from_iter(prefixes.iter().map(|one| &*one.0).chain(inputs.iter().map(|one| &*one.0)));
        if let Some(name) = self.names.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(invalid!("the lock has no `{name}`").help(format!("it has {}", list(known))));
        }
        let is_wanted = |name: &String| self.names.is_empty() || self.names.contains(name);
        prefixes.retain(|(name, _)| is_wanted(name));
        let folders = futures::future::try_join_all(prefixes.iter().map(|(_, prefix)| fetcher.prefix(prefix))).await?;
        let mut places: BTreeMap<String, _> = prefixes.into_iter().map(|(name, _)| name).zip(folders).collect();
        for (name, input) in inputs.into_iter().filter(|(name, _)| is_wanted(name)) {
            places.insert(name, fetcher.input(&lock.packages[&input.package]).await?);
        }
        if context.global.json {
            return ui::json(&places);
        }
        ui::out(ui::table(&places.iter().map(|(name, folder)| strings![name, folder.display()]).collect::<Vec<_>>()));
        Ok(())
    }
}
