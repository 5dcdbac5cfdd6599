use clap::Args;

use super::Context;
use crate::base::{Result, ui};
use crate::realize::Logs;

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild log\n  cudabuild log src/kernel.cu")]
pub struct Log {
    /// A target or a source file [default: all]
    name: Option<String>,
}

impl Log {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = &context.fetcher()?.store;
        let project = context.project()?;
        let logs = store.load::<Logs>(&store.project_file(&project.root, "logs"))?;
        let mut logs =
            logs.ok_or_else(|| failed!("this project has not been built").help("run `cudabuild realize`"))?;
        if let Some(name) = &self.name {
            if !logs.contains_key(name) && !name.contains('.') {
                return Err(
                    invalid!("no target `{name}` has been built").suggest(name, logs.keys().map(String::as_str))
                );
            }
            for (target, sources) in &mut logs {
                sources.retain(|source, _| {
                    target == name
                        || source
                            .strip_suffix(name)
                            .is_some_and(|start| start.is_empty() || start.ends_with(['/', ':']))
                });
            }
        }
        if context.global.json {
            return ui::json(&logs);
        }
        for log in logs.values().flat_map(|sources| sources.values()) {
            ui::out(log.trim_end());
        }
        Ok(())
    }
}
