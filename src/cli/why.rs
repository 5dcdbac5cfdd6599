use clap::Args;

use super::Context;
use crate::base::{Result, ui};
use crate::lock::{Request, why};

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
        let request = Request { config, platform: slot.platform, build: slot.build };
        let known = config.libraries.keys().chain(config.targets.keys()).map(String::as_str).chain(["cuda", "gcc"]);
        let lines = match config.targets.contains_key(&self.name) && !config.libraries.contains_key(&self.name) {
            true => Some(reruns(context, config, &self.name)?),
            false => why(request, &lock, &setup.resolution, &self.name)?,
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

/// Why each step of a target and of its dependencies ran, in the last build that ran any.
fn reruns(context: &Context, config: &crate::config::Config, name: &str) -> Result<Vec<String>> {
    let (store, graph) = (&context.fetcher()?.store, crate::plan::Graph::new(config)?);
    let (targets, history) = (
        graph.closure(&[&config.targets[name]]),
        crate::exec::History::new(store.project_file(&config.root, "history")),
    );
    let is_ours = |run: &&crate::exec::Run| {
        !run.because.is_empty() && targets.iter().any(|target| target.name == run.label.target)
    };
    let mut runs: Vec<_> = history.past(store).values().filter(is_ours).collect();
    runs.sort_by_key(|run| (run.label.source.is_empty(), &run.label.source, run.start));
    let lines = runs.iter().map(|run| format!("{}: {}", run.label, crate::base::list(&run.because)));
    Ok([format!("{} steps of `{name}` ran in the last build that ran any", runs.len())]
        .into_iter()
        .chain(lines)
        .collect())
}
