use clap::Args;

use super::{Context, system};
use crate::base::{Result, ui};
use crate::lock::{LockRequest, why};

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild why cudnn\n  cudabuild why kernels")]
pub struct Why {
    /// cuda, gcc, a library, a package or a target
    name: String,
}

impl Why {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (lock, setup) = context.unsaved_setup().await?;
        let (config, slot) = (&setup.config, &setup.resolution.slot);
        let request = LockRequest::new(config, slot.platform, slot.build);
        let known = config.libraries.keys().chain(config.targets.keys()).map(String::as_str).chain(["cuda", "gcc"]);
        let lines = if config.targets.contains_key(&self.name) && !config.libraries.contains_key(&self.name) {
            Some(system::reruns(context, &setup, &self.name)?)
        } else {
            why(context.fetcher()?, request, (&lock, &setup.resolution), &self.name).await?
        };
        let lines = lines.ok_or_else(|| {
            invalid!("there is no target or locked package `{}`", self.name).suggest(&self.name, known)
        })?;
        if context.global.json {
            return ui::json(&serde_json::json!({ "name": self.name, "reasons": lines }));
        }
        ui::out(lines.join("\n  "));
        Ok(())
    }
}
