use std::collections::BTreeMap;

use clap::Args;

use super::Context;
use crate::base::{Result, ui};
use crate::fetch::{Prefix, PrefixKind};
use crate::plan::Toolchain;
use crate::wheel::site_prefix;

#[derive(Args)]
#[command(after_help = "Example:\n  cudabuild fetch && cudabuild realize --offline")]
pub struct Fetch {}

impl Fetch {
    pub async fn run(self, context: &Context) -> Result<()> {
        let ((lock, setup), fetcher) = (context.setup().await?, context.fetcher()?);
        let toolchain = Toolchain::new(&setup.config, &lock, &setup.resolution);
        let mut prefixes = vec![
            ("toolchain".to_owned(), (*toolchain.compiler.tools.prefix).clone()),
            ("runtime".to_owned(), toolchain.runtime),
        ];
        prefixes.extend(
            toolchain.libraries.into_values().map(|library| (library.mount.path, (*library.mount.prefix).clone())),
        );
        let for_link = toolchain.torch.map(|torch| (*torch.libraries.mount.prefix).clone());
        prefixes.extend(
            for_link
                .filter(|_| setup.resolution.backend.is_none())
                .map(|prefix| ("libraries/torch/lib".to_owned(), prefix)),
        );
        prefixes.extend(site_prefix(&lock, &setup).map(|prefix| ("backend".to_owned(), prefix)));
        for (name, tool) in &setup.resolution.tools {
            prefixes.push((
                format!("tools/{name}"),
                Prefix { packages: lock.packages(&tool.packages), kind: PrefixKind::Plain },
            ));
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
