use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use clap::Args;

use super::sharing::Sharing;
use super::watch::{Watch, pass_on};
use super::{Context, develop};
use crate::base::{Result, list, ui};
use crate::config::{Config, MANIFEST};

/// Most build systems name each source themselves, so only the slow ones are worth a line more.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild task\n  cudabuild task build\n  cudabuild task build -- -v")]
pub struct Task {
    /// A task from the manifest's [tasks] [default: list them]
    name: Option<String>,
    /// Arguments for its last command
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
    /// Write timings.html and a Chrome trace beside the manifest
    #[arg(long)]
    timings: bool,
    // Last, because its help heading also applies to every field after it.
    #[command(flatten)]
    sharing: Sharing,
}

fn print_tasks(context: &Context, config: &Config) -> Result<()> {
    let tasks = config
        .tasks
        .0
        .iter()
        .map(|(name, task)| (name, task, Vec::from_iter(task.after.iter().map(|one| one.as_str()))));
    if context.global.json {
        let entries =
            tasks.map(|(name, task, after)| (name.clone(), serde_json::json!({ "run": task.written, "after": after })));
        return ui::json(&serde_json::Map::from_iter(entries));
    }
    let rows = Vec::from_iter(tasks.map(|(name, task, after)| {
        let after = if after.is_empty() { String::new() } else { format!("(after {})", list(after)) };
        strings![name, format!("{}  {after}", task.written.replace('\n', "; ")).trim()]
    }));
    match rows.is_empty() {
        true => ui::status("Note", format!("{MANIFEST} has no tasks; add one under [tasks], as in build = \"make\"")),
        false => ui::out(ui::table(&rows)),
    }
    Ok(())
}

impl Task {
    pub async fn run(self, context: &Context) -> Result<()> {
        let config = context.project()?.configure(&context.selection())?;
        let Some(wanted) = &self.name else { return print_tasks(context, &config) };
        let tasks = config.tasks.in_order(wanted)?;
        if !tasks[wanted.as_str()].takes_arguments() && !self.arguments.is_empty() {
            return Err(invalid!("task `{wanted}` ends in no command to take arguments")
                .help("write \"$@\" where they belong, or name the task that they are for"));
        }
        let mut watch = Watch::new(context, &config.root, self.timings, Some(PATIENCE))?;
        let (environment, mut status) = (develop::enter(context, &self.sharing).await?, 0);
        for (name, task) in tasks {
            let arguments = if name == wanted { &self.arguments[..] } else { &[] };
            let argv = task.argv(name, &environment.values, !arguments.is_empty())?;
            let Some((program, words)) = argv.split_first() else { continue };
            ui::status("Running", format!("task {name}: {}", task.written.lines().next().unwrap_or_default()));
            let mut command = Command::new(program);
            command.args(words).args(arguments).current_dir(&config.root).env("PWD", &config.root);
            status = watch.run(command.envs(&environment.variables)).await?;
            if status != 0 {
                ui::error(&failed!("task `{name}` failed with status {status}"));
                break;
            }
        }
        watch.finish()?;
        pass_on(status)
    }
}
