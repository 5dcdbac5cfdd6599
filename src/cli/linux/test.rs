use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Stdio;

use clap::Args;

use super::Context;
use super::realize::{Building, Goal};
use super::run::Launcher;
use crate::base::{Result, list, ui};
use crate::config::TargetKind;

const SKIP: i32 = 77;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  cudabuild test\n  cudabuild test gemm -- --quick\n\nA test that exits with 77 is skipped."
)]
pub struct Test {
    /// The tests to run [default: all]
    targets: Vec<String>,
    /// Arguments for each test
    #[arg(last = true)]
    arguments: Vec<OsString>,
    #[command(flatten)]
    build: Building,
}

impl Test {
    pub async fn run(self, context: &Context) -> Result<()> {
        let launcher = Launcher::new(context).await?;
        let all: Vec<String> = launcher
            .config
            .targets
            .values()
            .filter(|one| one.kind == TargetKind::Test)
            .map(|one| one.name.clone())
            .collect();
        if let Some(name) = self.targets.iter().find(|name| !all.contains(name)) {
            return Err(invalid!("there is no test `{name}`").suggest(name, all.iter().map(String::as_str)));
        }
        let names = if self.targets.is_empty() { all } else { self.targets };
        if names.is_empty() {
            return Err(invalid!("the project has no tests").help("add a target with kind = \"test\""));
        }
        let built = self.build.build(context, std::slice::from_ref(&launcher.selection), &names, Goal::Run).await?;
        let mut outcomes = BTreeMap::from(["passed", "failed", "skipped"].map(|outcome| (outcome, Vec::new())));
        // One at a time, as they share the GPU.
        for name in &names {
            let (outcome, said) = match built.program(name) {
                None => ("skipped", "it is not built for these capabilities".to_owned()),
                Some(program) => {
                    let mut command = tokio::process::Command::from(launcher.command(&program)?);
                    let output = command
                        .args(&self.arguments)
                        .envs(built.coverage_variables())
                        .current_dir(&launcher.config.root)
                        .stdin(Stdio::null())
                        .kill_on_drop(true)
                        .output()
                        .await?;
                    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
                    match output.status.code() {
                        Some(0) => ("passed", if ui::verbose() { said } else { String::new() }),
                        Some(SKIP) => ("skipped", said),
                        _ => ("failed", format!("{said}{}", output.status)),
                    }
                }
            };
            ui::once(&format!(
                "{name}: {outcome}{}",
                said.lines().map(|line| format!("\n  {line}")).collect::<String>()
            ));
            outcomes.entry(outcome).or_default().push(name);
        }
        if context.global.json {
            ui::json(&outcomes)?;
        } else {
            ui::out(list(
                ["passed", "failed", "skipped"].map(|outcome| format!("{} {outcome}", outcomes[outcome].len())),
            ));
        }
        if outcomes["failed"].is_empty() {
            Ok(())
        } else {
            Err(failed!("these tests failed: {}", list(&outcomes["failed"])))
        }
    }
}
