use clap::Args;

use super::Context;
use crate::base::{Result, ui};
use crate::lock::{Request, why};

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild why cudnn\n  cudabuild why cuda")]
pub struct Why {
    /// cuda, gcc, a library or a package
    name: String,
}

impl Why {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (lock, setup) = context.setup().await?;
        let (config, slot) = (&setup.config, &setup.resolution.slot);
        let request = Request { config, platform: slot.platform, build: slot.build };
        let known = config.libraries.keys().map(String::as_str).chain(["cuda", "gcc"]);
        let lines = why(request, &lock, &setup.resolution, &self.name)?;
        let lines = lines.ok_or_else(|| invalid!("the lock holds no `{}`", self.name).suggest(&self.name, known))?;
        if context.global.json {
            return ui::json(&serde_json::json!({ "name": self.name, "reasons": lines }));
        }
        ui::out(lines.join("\n  "));
        Ok(())
    }
}
