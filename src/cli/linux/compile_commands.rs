use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;

use super::Context;
use super::sharing::Sharing;
use crate::base::{Result, Text, files, ui};
use crate::develop::editor::{Clang, Entry};
use crate::exec::{Engine, Options};
use crate::realize::source_flags;

const FILE: &str = "compile_commands.json";

#[derive(Args)]
#[command(
    after_help = "Examples:\n  cudabuild compile-commands\n  cudabuild compile-commands --from build/compile_commands.json"
)]
pub struct CompileCommands {
    /// Translate another build system's file, instead of describing the manifest's targets
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

fn is_ours(path: &Path) -> bool {
    let entries = std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice::<Vec<Entry>>(&bytes).ok());
    !path.is_symlink() && entries.is_some_and(|entries| entries.iter().all(Entry::is_translated))
}

impl CompileCommands {
    pub async fn run(self, context: &Context) -> Result<()> {
        Sharing::default().open(context, Some(&context.project()?.configure(&context.selection())?))?;
        let (lock, setup) = context.setup().await?;
        let (lock, setup) = (Arc::new(lock), Arc::new(setup));
        let (root, top) = (&setup.config.root, super::develop::prefix(context, &lock, &setup, false).await?);
        let clang = Clang::new(&top, setup.resolution.slot.platform)?;
        let entries: Vec<Entry> = match &self.from {
            Some(path) => {
                let text = Text::read(path, &path.display().to_string())?;
                let given: Vec<Entry> = serde_json::from_str(&text.body).map_err(|error| {
                    invalid!("this is not a compilation database").at(&text.line(error.line()), error.to_string())
                })?;
                given.into_iter().map(|entry| clang.translate(entry)).collect::<Result<_>>()?
            }
            None => {
                let engine = Engine::new(context.fetcher()?.clone(), root, Options::default());
                let entry = |(file, (is_cuda, flags))| clang.entry(root.clone(), file, is_cuda, &flags);
                source_flags(&engine, &lock, &setup, &top).await?.into_iter().map(entry).collect()
            }
        };
        if context.global.json {
            return ui::json(&entries);
        }
        if root.join(FILE).symlink_metadata().is_ok() && !is_ours(&root.join(FILE)) {
            let aside = files::set_aside(&root.join(FILE))?;
            ui::warn(failed!("cudabuild did not write the {FILE} that was here, so it is now {}", aside.display()));
        }
        files::replace(&root.join(FILE), (serde_json::to_string_pretty(&entries)? + "\n").as_bytes())?;
        ui::status("Wrote", format!("{FILE}, with {} sources", entries.len()));
        Ok(())
    }
}
