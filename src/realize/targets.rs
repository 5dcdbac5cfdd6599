//! The nodes that look a target up and build it: the whole target's record first, then its objects', then their steps'.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::build::Build;
use super::deliver::libraries::is_shared;
use super::outcomes::TargetResult;
use super::prebuilt::Unlinked;
use crate::base::{Kind, Result, Version, blocking, ui};
use crate::compile::{ObjectResult, merge_logs};
use crate::config::{TORCH, Target};
use crate::cuda::headers;
use crate::exec::{Artifact, CacheQuery, Label, TracedRecord};
use crate::inspect::{Built, BuiltTorch, Functions};
use crate::plan::{Compile, CompileRequest, DeviceLink, Link, LinkRequest};
use crate::schedule::{Node, Task};

/// A guess for a link that has never run.
const FIRST_LINK: Duration = Duration::from_millis(100);

fn objects_query<'a>(target: &Target, compile: &'a Compile) -> CacheQuery<'a> {
    let label = Label::of_target(&target.name, "objects");
    CacheQuery { label, base: compile.key, view: Some(&*compile.view), is_intermediate: false }
}

fn link_query(request: &LinkRequest) -> Result<CacheQuery<'static>> {
    let label = Label::of_target(&request.link.target, "output");
    Ok(CacheQuery { label, base: request.key()?, view: None, is_intermediate: false })
}

/// All that a target's link takes.
struct Parts {
    compile: Arc<Compile>,
    link: Arc<Link>,
    objects: Arc<TargetResult>,
    deps: Vec<Arc<TargetResult>>,
}

impl Parts {
    fn cudnn_frontend(&self) -> Option<Version> {
        [&self.objects].into_iter().chain(&self.deps).find_map(|part| part.cudnn_frontend.clone())
    }

    /// The link's output, with the logs and the reads of the target's compiles.
    fn linked(&self, output: ObjectResult) -> Arc<TargetResult> {
        let mut other_files = self.objects.other_files.clone();
        other_files.extend(output.files_beside(&self.link.output));
        let record = TracedRecord::new([(self.link.output.clone(), output.file)].into(), &output.log, output.trace);
        let TracedRecord { outputs: files, mut logs, mut trace, .. } = record;
        logs.extend(self.objects.logs.clone());
        trace.absorb(&self.objects.trace);
        for dep in &self.deps {
            trace.provenance.absorb(&dep.trace.provenance);
            other_files.extend(dep.other_files.clone());
        }
        Arc::new(TargetResult { files, other_files, logs, trace, cudnn_frontend: self.cudnn_frontend() })
    }
}

impl Build {
    /// A target's record, if it and all below it have one. No file's bytes are needed for this.
    pub fn lookup(self: &Arc<Self>, target: &Target) -> Node<Option<Arc<TargetResult>>> {
        self.node(&self.lookups, target, Self::look_up)
    }

    /// A target's record, with its files in the store.
    pub fn result(self: &Arc<Self>, target: &Target) -> Node<Arc<TargetResult>> {
        self.node(&self.results, target, Self::build)
    }

    fn object_lookup(self: &Arc<Self>, target: &Target) -> Node<Option<Arc<TargetResult>>> {
        self.node(&self.object_lookups, target, Self::look_up_objects)
    }

    /// The targets whose files a link takes.
    pub fn taken_by(&self, target: &Target) -> Vec<&Target> {
        Link::taken(target, &self.setup.dependencies(target))
    }

    async fn look_up_objects(
        self: Arc<Self>,
        mut task: Task,
        target: Arc<Target>,
    ) -> Result<Option<Arc<TargetResult>>> {
        let compile = task.wait(&self.compile_plan(&target)).await?;
        let found = self.engine.records.lookup(&objects_query(&target, &compile)).await?;
        found.map(|record| self.objects_result(&compile, record)).transpose()
    }

    fn objects_result(&self, compile: &Compile, record: TracedRecord) -> Result<Arc<TargetResult>> {
        let mut cudnn_frontend = None;
        if let Some(path) = record.trace.reads.files.iter().find(|path| path.ends_with("/cudnn_frontend_version.h"))
            && let Some(header) = compile.view.file(path)?
        {
            cudnn_frontend = headers::cudnn_frontend(&String::from_utf8_lossy(&header.read()?));
        }
        let outputs: HashSet<&String> = compile.units.iter().map(|unit| &unit.output).collect();
        let (files, other_files) = record.outputs.into_iter().partition(|(path, _)| outputs.contains(path));
        Ok(Arc::new(TargetResult { files, other_files, logs: record.logs, trace: record.trace, cudnn_frontend }))
    }

    async fn look_up(self: Arc<Self>, mut task: Task, target: Arc<Target>) -> Result<Option<Arc<TargetResult>>> {
        if target.command.is_some() {
            return Ok(task.wait(&self.command_lookup(&target)).await?.map(|result| result.target.clone()));
        }
        if !self.has_commands_cached(&mut task, &target).await? {
            return Ok(None);
        }
        let Some(objects) = task.wait(&self.object_lookup(&target)).await? else { return Ok(None) };
        if target.linked_path().is_none() {
            return Ok(Some(objects));
        }
        let nodes: Vec<_> = self.taken_by(&target).into_iter().map(|dep| self.lookup(dep)).collect();
        let Some(deps) = task.wait_all(&nodes).await?.into_iter().collect() else { return Ok(None) };
        let (compile, link) =
            (task.wait(&self.compile_plan(&target)).await?, task.wait(&self.link_plan(&target)).await?);
        let parts = Parts { compile, link, objects, deps };
        let found = self.engine.records.lookup(&link_query(&self.link_request(&parts))?).await?;
        Ok(found.map(ObjectResult::from_record).transpose()?.map(|output| parts.linked(output)))
    }

    async fn build(self: Arc<Self>, mut task: Task, target: Arc<Target>) -> Result<Arc<TargetResult>> {
        if target.command.is_some() {
            return Ok(task.wait(&self.command(&target)).await?.target.clone());
        }
        if let Some(found) = task.wait(&self.lookup(&target)).await?
            && self.engine.records.obtain(found.all_files()).await?
        {
            self.engine.records.count_hit();
            self.replay(&target, &found.logs);
            return Ok(found);
        }
        Box::pin(self.build_parts(&mut task, &target)).await
    }

    async fn build_parts(self: &Arc<Self>, task: &mut Task, target: &Arc<Target>) -> Result<Arc<TargetResult>> {
        let (build, shared) = (self.clone(), target.clone());
        let objects = Node::new(Duration::ZERO, |task| build.compile_all(task, shared));
        if target.linked_path().is_none() {
            return task.wait(&objects).await;
        }
        let last = ["link", "archive"]
            .iter()
            .find_map(|kind| self.engine.last_duration(&Label::of_target(&target.name, kind)));
        task.set_cost(last.unwrap_or(FIRST_LINK));
        let (link, deps) = (self.link_plan(target), self.taken_by(target));
        let deps: Vec<_> = deps.into_iter().map(|dep| self.result(dep)).collect();
        let all: Vec<_> = deps.iter().map(Node::any).chain([objects.any(), link.any()]).collect();
        task.join(&all).await?;
        let parts = Parts {
            compile: task.wait(&self.compile_plan(target)).await?,
            link: task.wait(&link).await?,
            objects: task.wait(&objects).await?,
            deps: task.wait_all(&deps).await?,
        };
        let output = Box::pin(self.link(task, &parts)).await.map_err(|error| self.failure(&target.name, "", error))?;
        let linked = parts.linked(output);
        self.replay(target, &linked.logs);
        Ok(linked)
    }

    async fn compile_all(self: Arc<Self>, mut task: Task, target: Arc<Target>) -> Result<Arc<TargetResult>> {
        if let Some(found) = task.wait(&self.object_lookup(&target)).await?
            && self.engine.records.obtain(found.all_files()).await?
        {
            self.engine.records.count_hit();
            self.replay(&target, &found.logs);
            return Ok(found);
        }
        let compile = task.wait(&self.compile_plan(&target)).await?;
        self.session.progress.inc_length(compile.units.len() as u64);
        let mut nodes = Vec::new();
        for unit in &compile.units {
            let (build, request) = (self.clone(), unit.request.clone());
            nodes.push(Node::new(self.session.service.weight(&request), |task| build.compile_one(task, request)));
        }
        let mut record = TracedRecord::default();
        for (unit, object) in compile.units.iter().zip(task.wait_all(&nodes).await?) {
            record.outputs.extend(object.files_beside(&unit.output));
            record.outputs.insert(unit.output.clone(), object.file);
            record.trace.absorb(&object.trace);
            if !object.log.is_empty() {
                let known = record.logs.entry(unit.request.source.path.clone()).or_default();
                *known = merge_logs([known.as_str(), &object.log]);
            }
        }
        let record = self.engine.records.save(&objects_query(&target, &compile), record).await?;
        self.replay(&target, &record.logs);
        self.objects_result(&compile, record)
    }

    async fn compile_one(self: Arc<Self>, mut task: Task, request: Arc<CompileRequest>) -> Result<Arc<ObjectResult>> {
        let (target, source, progress) = (&request.target, &request.source.path, &self.session.progress);
        let announce = || {
            let source = self.messages.localize(source);
            if ui::interactive() {
                progress.set_message(source)
            } else if ui::is_new(&format!("{target} {source}")) {
                ui::status("Compiling", source)
            }
        };
        let object = self.session.service.compile(&mut task, &request, announce).await;
        let object = object.map_err(|error| self.failure(target, source, error))?;
        self.messages.show(&object.log);
        progress.inc(1);
        Ok(Arc::new(object))
    }

    /// A target's objects go in the order of its sources, and then its dependencies' files.
    fn link_request<'a>(&self, parts: &'a Parts) -> LinkRequest<'a> {
        let own: BTreeMap<String, Artifact> = parts.objects.artifacts().collect();
        let own =
            parts.compile.units.iter().filter_map(|unit| Some((unit.output.clone(), own.get(&unit.output)?.clone())));
        let mut files: Vec<_> = own.chain(parts.deps.iter().flat_map(|dep| dep.artifacts())).collect();
        // An archive's member is taken only for a symbol that no object defines.
        files.sort_by_key(|(path, _)| !path.starts_with("obj/"));
        let (locked, libraries) = (&self.setup.resolution, &parts.link.libraries);
        let mut built = Built::default();
        if libraries.iter().any(|name| name == "cudnn") {
            let frontend =
                libraries.iter().find(|name| name.ends_with("frontend")).and_then(|name| locked.libraries.get(name));
            built.cudnn = locked.cudnn().map(|version| version.first(3));
            built.cudnn_frontend = parts.cudnn_frontend().or(frontend.map(|one| one.version.clone()));
        }
        if let Some(torch) = self.toolchain.torch.as_ref().filter(|_| libraries.iter().any(|name| name == TORCH)) {
            let extension = &self.setup.graph.target(&parts.link.target).extension;
            let has_stable_abi = extension.as_ref().is_some_and(|one| *one.torch_stable_abi);
            built.torch =
                Some(BuiltTorch { version: torch.version.first(2), cuda: locked.cuda.first(2), has_stable_abi });
        }
        LinkRequest { link: &parts.link, files, built }
    }

    /// `files` are those of the link's targets. `None` if nothing needs a device link.
    async fn link_device(
        self: &Arc<Self>,
        task: &mut Task,
        (link, device): (&Link, &DeviceLink),
        files: &[(String, Artifact)],
        unlinked: Unlinked,
    ) -> Result<Option<ObjectResult>> {
        if !device.is_certain && unlinked.is_empty() {
            return Ok(None);
        }
        let mut files = files.to_vec();
        for name in &device.opened_archives {
            let (build, archive) = (self.clone(), self.setup.graph.target(name).clone());
            let objects = Node::new(Duration::ZERO, |task| build.compile_all(task, archive));
            files.extend(task.wait(&objects).await?.artifacts());
        }
        files.retain(|(path, _)| device.takes(path));
        files.extend(unlinked.files);
        self.session.service.link_device(task, (link, device), &files, &unlinked.archives).await.map(Some)
    }

    /// The functions of a shared library that another binary may replace. `None` if that is all of them.
    async fn replaceable(&self, request: &LinkRequest<'_>) -> Result<Option<Vec<String>>> {
        if !request.link.leaves_binding_open() {
            return Ok(None);
        }
        let files = request.files.iter().chain(&request.link.inputs);
        let files = files.filter(|(path, _)| !is_shared(path.rsplit('/').next().unwrap_or_default()));
        let (store, files) = (self.engine.store.clone(), Vec::from_iter(files.map(|(_, file)| file.clone())));
        blocking(move || {
            let mut functions = Functions::default();
            files.iter().try_for_each(|file| functions.add(&file.to_temp(&store)?))?;
            Ok(functions.replaceable())
        })
        .await
    }

    async fn link(self: &Arc<Self>, task: &mut Task, parts: &Parts) -> Result<ObjectResult> {
        let (engine, link, mut request) = (&self.engine, &parts.link, self.link_request(parts));
        let query = link_query(&request)?;
        if let Some(record) = engine.records.lookup_with_outputs(&query).await? {
            return ObjectResult::from_record(record);
        }
        ui::status("Linking", &link.output);
        let mut unlinked = Unlinked::find(&engine.fetcher, &self.setup.config.tables, link).await?;
        // A program may not use the members of an archive that hold such code. A shared library would not tell.
        let unusable = unlinked.unusable.take();
        let device = match (&link.device, &unusable) {
            (Some(device), None) => self.link_device(task, (link, device), &request.files, unlinked).await?,
            (Some(device), Some(error)) if device.is_certain || !link.output.starts_with("bin/") => {
                return Err(error.clone());
            }
            _ => None,
        };
        let replaceable = self.replaceable(&request).await?;
        if let Some(device) = &device {
            let object = Artifact::stored(device.file, Arc::new(device.trace.provenance.clone()));
            request.files.insert(0, (DeviceLink::OBJECT.to_owned(), object));
        }
        let result = engine.run(task, request.step(replaceable.as_deref())?).await;
        let result = result.map_err(|error| unusable.filter(|_| error.kind() == Kind::Failed).unwrap_or(error))?;
        let mut output = ObjectResult::of_step(task, engine, result, &link.written()).await?;
        output.log = merge_logs([device.as_ref().map_or("", |device| &device.log), &output.log]);
        if let Some(device) = &device {
            output.trace.absorb(&device.trace);
        }
        output.save(engine, &query).await
    }
}
