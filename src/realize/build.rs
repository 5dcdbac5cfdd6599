//! One configuration's part of the build's graph. Each target has a few nodes, made when first asked for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::advice::Advice;
use super::messages::{Logs, Messages};
use super::outcomes::{CommandResult, TargetResult};
use super::request::BuildRequest;
use crate::base::{Error, Kind, Result, guard, ui};
use crate::compile::Service;
use crate::config::{Target, TargetKind};
use crate::exec::Engine;
use crate::lock::Lock;
use crate::plan::{Compile, Link, Roots, Toolchain};
use crate::project::Setup;
use crate::project::split_path;
use crate::schedule::{Node, Task};
use crate::sources::{Walker, Workspace};
use crate::store::Stamps;

/// One kind of node, by target.
pub struct Nodes<T>(Mutex<HashMap<String, Node<T>>>);

impl<T> Default for Nodes<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Nodes<T> {
    /// `None` unless the target's node has succeeded.
    pub fn value(&self, target: &str) -> Option<T> {
        guard(&self.0).get(target)?.value()
    }
}

/// What all the configurations of one run share.
pub struct Session {
    pub engine: Arc<Engine>,
    pub service: Service,
    pub lock: Arc<Lock>,
    pub request: BuildRequest,
    pub walker: Arc<Walker>,
    pub progress: indicatif::ProgressBar,
    pub logs: Mutex<Logs>,
}

impl Session {
    pub fn new(engine: &Arc<Engine>, lock: &Arc<Lock>, request: &BuildRequest, stamps: Arc<Stamps>) -> Arc<Self> {
        Arc::new(Self {
            engine: engine.clone(),
            service: Service::new(engine.clone()),
            lock: lock.clone(),
            request: request.clone(),
            walker: Arc::new(Walker::new(Workspace::new(engine.store.clone(), stamps))),
            progress: ui::count_bar("Compiling", 0),
            logs: Mutex::default(),
        })
    }
}

pub struct Build {
    pub session: Arc<Session>,
    pub engine: Arc<Engine>,
    pub setup: Arc<Setup>,
    pub toolchain: Toolchain,
    /// The project and its inputs. A target adds the commands that it names.
    pub roots: Roots,
    pub messages: Messages,
    /// In a cross build, the one that makes the programs that commands run.
    pub native: Option<Arc<Build>>,
    pub compiles: Nodes<Arc<Compile>>,
    pub links: Nodes<Arc<Link>>,
    /// A lookup runs nothing, and gives `None` where a record is missing.
    pub object_lookups: Nodes<Option<Arc<TargetResult>>>,
    pub lookups: Nodes<Option<Arc<TargetResult>>>,
    pub command_lookups: Nodes<Option<Arc<CommandResult>>>,
    pub commands: Nodes<Arc<CommandResult>>,
    pub results: Nodes<Arc<TargetResult>>,
}

impl Build {
    /// Fetches the inputs that `targets`, and all below them, name.
    pub async fn new(session: &Arc<Session>, setup: &Arc<Setup>, targets: &[&Target]) -> Result<Arc<Self>> {
        let (config, engine, lock) = (&setup.config, &session.engine, &session.lock);
        let needed: Vec<&Target> = setup.graph.closure(targets).into_iter().filter(|one| setup.builds(one)).collect();
        let used: BTreeSet<&str> = needed.iter().flat_map(|one| one.paths()).map(|path| split_path(path).0).collect();
        let mut roots = Roots::new(session.walker.clone(), config.inputs.keys().cloned());
        let root = |name: &str, on_disk| session.walker.workspace.root(Roots::top(name), on_disk, Arc::default());
        roots.places.insert(String::new(), Arc::new(root("", config.root.clone())?));
        for (name, input) in config.inputs.iter().filter(|(name, _)| used.contains(name.as_str())) {
            let unusable = |error: Error| invalid!("cannot read input `{name}`: {error}").at(&input.origin, "");
            let place = root(name, lock.input_folder(&engine.fetcher, config, name).await?).map_err(unusable)?;
            roots.places.insert(name.clone(), Arc::new(place));
        }
        let mut native = None;
        if let Some(other) = &setup.native {
            let tools = needed.iter().flat_map(|one| setup.graph.tools(one)).map(|tool| tool.name.clone());
            let names: Vec<String> = tools.collect();
            let tools = if names.is_empty() { Vec::new() } else { other.graph.select(&names)? };
            native = Some(Box::pin(Self::new(session, other, &tools)).await?);
        }
        Ok(Arc::new(Self {
            session: session.clone(),
            engine: engine.clone(),
            setup: setup.clone(),
            toolchain: Toolchain::new(config, lock, &setup.resolution),
            messages: Messages::new(config, &roots, engine.store.root(), &session.request.here),
            roots,
            native,
            compiles: Nodes::default(),
            links: Nodes::default(),
            object_lookups: Nodes::default(),
            lookups: Nodes::default(),
            command_lookups: Nodes::default(),
            commands: Nodes::default(),
            results: Nodes::default(),
        }))
    }

    /// The one node of this kind for a target.
    pub fn node<T, F>(
        self: &Arc<Self>,
        nodes: &Nodes<T>,
        target: &Target,
        work: fn(Arc<Self>, Task, Arc<Target>) -> F,
    ) -> Node<T>
    where
        T: Clone + Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut nodes = guard(&nodes.0);
        if let Some(node) = nodes.get(&target.name) {
            return node.clone();
        }
        let (build, shared) = (self.clone(), self.setup.graph.target(&target.name).clone());
        let node = Node::new(Duration::ZERO, move |task| work(build, task, shared));
        nodes.insert(target.name.clone(), node.clone());
        node
    }

    /// The compiled targets that a result holds: those asked for, and the libraries that they load or must be linked with.
    pub fn wanted<'a>(&'a self, selected: &[&'a Target]) -> Result<Vec<&'a Target>> {
        let setup = &self.setup;
        let mut needed = setup.graph.closure_less_tools(selected);
        needed.retain(|target| setup.builds(target));
        check_distinct(&needed)?;
        let chosen: BTreeSet<&str> = selected.iter().map(|target| target.name.as_str()).collect();
        needed.retain(|target| !chosen.contains(target.name.as_str()));
        let mut absorbed = BTreeSet::new();
        if needed.iter().any(|target| target.kind == TargetKind::StaticLibrary) {
            for archive in
                selected.iter().filter(|target| target.kind == TargetKind::StaticLibrary && is_exported(target))
            {
                absorbed.extend(setup.dependencies(archive).absorbed().map(|dep| dep.name.as_str()));
            }
        }
        needed.retain(|target| match target.kind {
            TargetKind::StaticLibrary => absorbed.contains(target.name.as_str()),
            kind => kind == TargetKind::SharedLibrary,
        });
        Ok([selected, &needed].concat())
    }

    /// Shows what the tools said, whether they ran now or earlier.
    pub fn replay(&self, target: &Target, logs: &BTreeMap<String, String>) {
        let mut kept = BTreeMap::new();
        for (source, log) in logs {
            // A command prints its progress too, which `log` keeps.
            if target.command.is_none() || ui::verbose() {
                self.messages.show(log);
            }
            kept.insert(self.messages.localize(source), self.messages.localize(log));
        }
        guard(&self.session.logs).entry(target.name.clone()).or_default().extend(kept);
    }

    /// Explains a step's error, and keeps its output for `log`. `source` is "" for a step of the whole target.
    pub fn failure(&self, target: &str, source: &str, error: Error) -> Error {
        let advice = Advice { setup: &self.setup, roots: &self.roots, target: self.setup.graph.target(target), source };
        let help = if error.kind() == Kind::Failed { advice.on(error.output()) } else { Vec::new() };
        let error = self.messages.explain(error, if source.is_empty() { target } else { source });
        let error = help.into_iter().fold(error, Error::help);
        let mut logs = guard(&self.session.logs);
        logs.entry(target.to_owned()).or_default().insert(self.messages.localize(source), error.output().to_owned());
        if self.session.request.keep_going && error.kind() != Kind::Stale {
            ui::error(&error);
        }
        error
    }
}

/// Whether a result offers a target that was asked for to other build systems.
pub fn is_exported(target: &Target) -> bool {
    matches!(target.kind, TargetKind::StaticLibrary | TargetKind::SharedLibrary) && !target.name.contains(':')
}

fn check_distinct(targets: &[&Target]) -> Result<()> {
    let mut makers = HashMap::new();
    for target in targets {
        let Some(output) = target.linked_path() else { continue };
        if let Some(other) = makers.insert(output.clone(), *target) {
            let (first, second) = if other.name < target.name { (other, *target) } else { (*target, other) };
            let error = invalid!("targets `{}` and `{}` both make {output}", first.name, second.name);
            return Err(error.at(&second.origin, "").help("give one of them another `file-name`"));
        }
    }
    Ok(())
}
