//! The nodes that plan a target's compiles and its link. Each waits only for the commands whose outputs it names.

use std::sync::Arc;

use super::build::Build;
use crate::base::{Platform, Result, ui};
use crate::config::{Target, TargetKind};
use crate::exec::{Label, Step};
use crate::plan::{Compile, CompileSettings, Link, PythonSettings, Roots, TargetFlags};
use crate::schedule::{Node, Task};
use crate::sources::FlagUse;

impl Build {
    pub fn compile_plan(self: &Arc<Self>, target: &Target) -> Node<Arc<Compile>> {
        self.node(&self.compiles, target, Self::plan_compile)
    }

    pub fn link_plan(self: &Arc<Self>, target: &Target) -> Node<Arc<Link>> {
        self.node(&self.links, target, Self::plan_link)
    }

    /// The project and its inputs, with the outputs of `commands`.
    pub async fn roots_with(self: &Arc<Self>, task: &mut Task, user: &Target, commands: &[&Target]) -> Result<Roots> {
        let mut nodes = Vec::new();
        for command in commands {
            self.setup.expect_built(command, user)?;
            nodes.push(self.command(command));
        }
        let mut roots = self.roots.clone();
        for (command, result) in commands.iter().zip(task.wait_all(&nodes).await?) {
            roots.add_command(&command.name, result.outputs.clone(), result.linkable.clone());
        }
        Ok(roots)
    }

    async fn plan_compile(self: Arc<Self>, mut task: Task, target: Arc<Target>) -> Result<Arc<Compile>> {
        let (setup, dependencies) = (&self.setup, self.setup.dependencies(&target));
        let paths = target.source_paths().chain(Roots::include_path(&target, &dependencies.below));
        let commands = setup.graph.commands_named(paths);
        let sources = self.roots_with(&mut task, &target, &commands).await?.sources(&target, &dependencies.below)?;
        let arches = setup.arches(&target);
        if let Some(warning) = arches.surprise()
            && !matches!(target.kind, TargetKind::Ptx | TargetKind::Cubin | TargetKind::OptixIr)
        {
            ui::warn(warning);
        }
        let python = PythonSettings::new(&self.toolchain, &target, &dependencies)?;
        let mut flags = TargetFlags::new(&self.toolchain, &target, &python, &sources.view)?;
        if flags.asks_for_native() {
            flags.spell_out_native(&Box::pin(self.native_flags(&mut task)).await?, &sources.view)?;
        }
        let settings = CompileSettings {
            config: &setup.config,
            toolchain: &self.toolchain,
            target: &target,
            dependencies: &dependencies,
            arches: &arches,
            fixed_module_id: self.session.request.module_id.as_deref(),
            kernels: &self.session.request.kernels,
            trimming: self.session.engine.fetcher.settings.trimming,
            result_name: &setup.result_name,
            sources,
            flags,
            python,
        };
        settings.plan().map(Arc::new)
    }

    async fn plan_link(self: Arc<Self>, mut task: Task, target: Arc<Target>) -> Result<Arc<Link>> {
        let (setup, dependencies) = (&self.setup, self.setup.dependencies(&target));
        let parts = Link::parts(&target, &dependencies);
        let mut commands = setup.graph.commands_named(parts.iter().flat_map(|part| &part.link_inputs));
        if !parts.is_empty() {
            commands.extend(dependencies.below.iter().filter(|dep| dep.command.is_some()));
        }
        let roots = self.roots_with(&mut task, &target, &commands).await?;
        Link::new(&roots, &self.toolchain, &target, &dependencies, |one| setup.arches(one)).map(Arc::new)
    }

    /// What `-march=native` means on this machine, according to the locked gcc.
    async fn native_flags(&self, task: &mut Task) -> Result<Vec<String>> {
        let compiler = &self.toolchain.compiler;
        if compiler.platform != Platform::here() {
            let error = invalid!("`=native` has no meaning in a cross build");
            return Err(error.help("name the processor, as in -mcpu=cortex-a78"));
        }
        let flag = if compiler.platform == Platform::X86Linux { "-march=native" } else { "-mcpu=native" };
        let argv = [compiler.gcc("g++"), strings!["-###", "-E", flag, "-x", "c++", "/dev/null"]].concat();
        let flags = Arc::new(FlagUse { is_native: true, ..FlagUse::default() });
        let result =
            self.engine.run(task, Step { flags, ..compiler.step(Label::of_target("", "probe"), argv) }).await?;
        let words = result.log.lines().find(|line| line.contains("cc1plus")).and_then(shlex::split).unwrap_or_default();
        Ok(words.into_iter().filter(|word| word.starts_with("-m")).collect())
    }
}
