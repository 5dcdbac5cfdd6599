//! The nodes of `command` targets.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::build::Build;
use super::outcomes::{CommandResult, TargetResult, result_folder};
use crate::base::{Error, Facts, Kind, Result, ui};
use crate::config::{Target, TargetKind};
use crate::exec::{Label, Mount, Step, StepResult, TracedRecord};
use crate::plan::{CommandRequest, Linkable, Program, Roots};
use crate::schedule::{Node, Task};
use crate::sources::SourceFile;
use crate::store::Store;

/// A guess for a command that has never run. Sources may be waiting for it, so it had better start early.
const FIRST_RUN: Duration = Duration::from_secs(60);

/// A command's outputs as a tree of the store.
fn lay_out(store: &Store, result: &TargetResult, start: usize) -> Result<PathBuf> {
    let named =
        result.files.iter().map(|(path, file)| (format!("out/{} {}", &path[start..], file.executable), file.digest));
    let id = Facts(named.collect()).key();
    if let Some(folder) = store.tree(id)? {
        return Ok(folder);
    }
    let mut tree = store.new_tree()?;
    for (path, artifact) in result.artifacts() {
        let temp = artifact.to_temp(store)?;
        tree.add_file(&path[start..].parse()?, fs_err::File::open(&*temp)?, artifact.file.executable)?;
    }
    tree.finish(id)
}

fn advised(error: Error) -> Error {
    let signs = ["not found", "No such file", "Permission denied", "cannot start"];
    if error.kind() == Kind::Failed && signs.iter().any(|sign| format!("{error}{}", error.output()).contains(sign)) {
        return error
            .help("a command sees only the files in its `sources`, the toolchain, and its `tools`")
            .help("for cp, mkdir and the like, add coreutils = \"*\" under [tools], and name it in `tools`");
    }
    error
}

impl Build {
    pub fn command(self: &Arc<Self>, target: &Target) -> Node<Arc<CommandResult>> {
        self.node(&self.commands, target, Self::run_command)
    }

    pub fn command_lookup(self: &Arc<Self>, target: &Target) -> Node<Option<Arc<CommandResult>>> {
        self.node(&self.command_lookups, target, Self::look_up_command)
    }

    /// Whether every command that a target needs has a record, so that the target can be planned with nothing run.
    pub async fn has_commands_cached(self: &Arc<Self>, task: &mut Task, target: &Target) -> Result<bool> {
        let below = self.setup.graph.commands_below(target).into_iter().filter(|one| self.setup.builds(one));
        let nodes: Vec<_> = below.map(|one| self.command_lookup(one)).collect();
        Ok(task.wait_all(&nodes).await?.iter().all(Option::is_some))
    }

    /// The build that makes the programs which commands run.
    pub fn for_tools(self: &Arc<Self>) -> &Arc<Self> {
        self.native.as_ref().unwrap_or(self)
    }

    /// An executable target, and the shared libraries and commands below it.
    fn loaded_by<'a>(&'a self, tool: &Target) -> Vec<&'a Target> {
        let mut below = self.setup.dependencies(tool).below;
        below.retain(|dep| matches!(dep.kind, TargetKind::SharedLibrary | TargetKind::Command));
        [&**self.setup.graph.target(&tool.name)].into_iter().chain(below).collect()
    }

    /// `results` are those of `loaded_by`.
    async fn program(
        self: &Arc<Self>,
        task: &mut Task,
        tool: &Target,
        results: &[Arc<TargetResult>],
    ) -> Result<Program> {
        let mut program = Program::default();
        for (target, result) in self.loaded_by(tool).into_iter().zip(results) {
            for (path, file) in result.artifacts() {
                let name = target.soname.as_deref().unwrap_or(path.rsplit('/').next().unwrap_or_default());
                match target.kind {
                    TargetKind::Executable => program.files.push((path, file)),
                    TargetKind::Command if !super::deliver::libraries::is_shared(name) => {}
                    _ => program.files.push((format!("lib/{name}"), file)),
                }
            }
        }
        let link = task.wait(&self.link_plan(tool)).await?;
        if link.is_dynamic {
            let locked = link.libraries.iter().filter_map(|name| self.toolchain.libraries.get(name));
            program.libraries.extend(locked.map(|library| library.mount.clone()));
            program.libraries.push(Mount::new("runtime", self.toolchain.runtime.clone()));
        }
        for mount in &program.libraries {
            program
                .library_path
                .extend(self.toolchain.lib_folders.iter().map(|folder| format!("{}/{folder}", mount.path)));
        }
        Ok(program)
    }

    async fn command_step(
        self: &Arc<Self>,
        task: &mut Task,
        target: &Target,
        programs: &[Program],
    ) -> Result<(Step, Vec<SourceFile>)> {
        let setup = &self.setup;
        let command = target.command.as_ref().ok_or_else(|| failed!("`{}` is not a command", target.name))?;
        let named = setup.graph.commands_named(target.source_paths());
        let sources = self.roots_with(task, target, &named).await?.matched(target)?;
        let request = CommandRequest {
            lock: &self.session.lock,
            resolution: &setup.resolution,
            target,
            command,
            arches: &setup.arches(target),
            compress: self.toolchain.compress.as_deref(),
            sources: &sources,
            programs,
        };
        Ok((self.engine.with_sandbox(request.step()?).await?, sources))
    }

    async fn look_up_command(
        self: Arc<Self>,
        mut task: Task,
        target: Arc<Target>,
    ) -> Result<Option<Arc<CommandResult>>> {
        if !self.has_commands_cached(&mut task, &target).await? {
            return Ok(None);
        }
        let (native, mut programs) = (self.for_tools(), Vec::new());
        for tool in self.setup.graph.tools(&target) {
            native.setup.expect_built(tool, &target)?;
            let nodes: Vec<_> = native.loaded_by(tool).into_iter().map(|one| native.lookup(one)).collect();
            let Some(results) = task.wait_all(&nodes).await?.into_iter().collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            programs.push(native.program(&mut task, tool, &results).await?);
        }
        let (step, sources) = self.command_step(&mut task, &target, &programs).await?;
        let Some(result) = self.engine.peek(&step).await? else { return Ok(None) };
        let files: Vec<_> = result.outputs.values().map(|artifact| artifact.file).collect();
        if !self.engine.records.obtain(&files).await? {
            return Ok(None);
        }
        self.engine.records.count_hit();
        self.command_result(&mut task, &target, result, sources).await.map(Some)
    }

    async fn run_command(self: Arc<Self>, mut task: Task, target: Arc<Target>) -> Result<Arc<CommandResult>> {
        if let Some(cached) = task.wait(&self.command_lookup(&target)).await? {
            return Ok(cached);
        }
        let label = Label::of_target(&target.name, "command");
        task.set_cost(self.engine.last_duration(&label).unwrap_or(FIRST_RUN));
        let (native, tools) = (self.for_tools(), self.setup.graph.tools(&target));
        let tool_nodes = |tool| native.loaded_by(tool).into_iter().map(|one| native.result(one)).collect::<Vec<_>>();
        let needs = self.setup.graph.needs(&target).into_iter().filter(|one| self.setup.builds(one));
        let mut first: Vec<_> = needs.map(|one| self.command(one).any()).collect();
        for tool in &tools {
            native.setup.expect_built(tool, &target)?;
            first.extend(tool_nodes(tool).iter().map(Node::any));
        }
        task.join(&first).await?;

        let mut programs = Vec::new();
        for tool in &tools {
            let results = task.wait_all(&tool_nodes(tool)).await?;
            programs.push(native.program(&mut task, tool, &results).await?);
        }
        let (step, sources) = self.command_step(&mut task, &target, &programs).await?;
        let result = match self.engine.cached(&step).await? {
            Some(result) => result,
            None => {
                ui::status("Generating", &target.name);
                let made = self.engine.execute(&mut task, step).await;
                made.map_err(|error| self.failure(&target.name, "", advised(error)))?
            }
        };
        self.command_result(&mut task, &target, result, sources).await
    }

    async fn command_result(
        &self,
        task: &mut Task,
        target: &Target,
        result: StepResult,
        sources: Vec<SourceFile>,
    ) -> Result<Arc<CommandResult>> {
        let folder = result_folder(&target.name);
        let TracedRecord { logs, trace, .. } = TracedRecord::new(Default::default(), &result.log, result.trace);
        let mut made = TargetResult { logs, trace, ..TargetResult::default() };
        for (path, artifact) in &result.outputs {
            made.files.insert(path.replacen("out", &folder, 1), self.engine.keep(task, artifact).await?);
        }
        let (start, workspace) = (folder.len() + 1, &self.session.walker.workspace);
        let on_disk = lay_out(&self.engine.store, &made, start)?;
        let outputs = workspace.root(Roots::top(&target.name), on_disk, Arc::new(made.trace.provenance.clone()))?;
        let mut linkable = Vec::new();
        for path in made.files.keys().filter(|path| [".a", ".o", ".so"].iter().any(|end| path.ends_with(end))) {
            let file = workspace.file(&outputs, &path[start..])?;
            linkable.extend(file.map(|file| Linkable { file, is_shared: path.ends_with(".so") }));
        }
        Ok(Arc::new(CommandResult {
            target: Arc::new(made),
            sources,
            outputs: Arc::new(outputs),
            linkable: linkable.into(),
        }))
    }
}
