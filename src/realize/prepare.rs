//! Turns one configuration into a build that is ready to run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::build::{Build, Node};
use super::export::Export;
use super::generate::{generate, result_folder};
use super::messages::Messages;
use super::node::Planner;
use super::{Request, Setup};
use crate::base::{Result, ui, unique};
use crate::config::{Config, Target, TargetKind};
use crate::exec::{Budget, Engine, Workspace};
use crate::lock::Lock;
use crate::plan::{Graph, Roots, Toolchain};
use crate::store::Stamps;

pub struct Prepared<'a> {
    pub setup: &'a Setup,
    pub build: Arc<Build>,
    pub roots: Roots,
    /// What the result holds: the targets asked for, and the libraries that they load or must be linked with.
    pub wanted: Vec<String>,
    /// In a dry run, the targets that wait for a command that is out of date.
    pub blocked: Vec<String>,
    pub exports: BTreeMap<String, Export>,
}

async fn roots(
    engine: &Engine,
    lock: &Lock,
    config: &Config,
    targets: &[&Target],
    stamps: &Arc<Stamps>,
) -> Result<Roots> {
    let used: BTreeSet<&str> = targets.iter().flat_map(|one| one.paths()).map(|path| Roots::split(path).0).collect();
    let mut folders = BTreeMap::from([(String::new(), config.root.clone())]);
    for name in config.inputs.keys() {
        let folder = if used.contains(name.as_str()) {
            lock.input_folder(&engine.fetcher, config, name).await?
        } else {
            PathBuf::new()
        };
        folders.insert(name.clone(), folder);
    }
    Ok(Roots { folders, workspace: Workspace::new(stamps.clone()), linkable: BTreeMap::new() })
}

pub async fn prepare<'a>(
    engine: &Arc<Engine>,
    lock: &Lock,
    setup: &'a Setup,
    request: &Request,
    stamps: &Arc<Stamps>,
    shared: (&Budget, &indicatif::ProgressBar),
) -> Result<Prepared<'a>> {
    let (config, resolution) = (&setup.config, &setup.resolution);
    let (graph, toolchain) = (Graph::new(config)?, Toolchain::new(config, lock, resolution));
    let is_built = |target: &&Target| setup.builds(target);
    let (selected, skipped): (Vec<&Target>, Vec<&Target>) =
        graph.select(&request.targets)?.into_iter().partition(is_built);
    for target in skipped {
        if target.capabilities.only.is_none() {
            return Err(invalid!("target `{}` has no capability left", target.name)
                .at(&target.origin, "")
                .help("add one to `capabilities`"));
        }
        ui::status("Skipping", format!("{}: none of its `only-capabilities` is being built", target.name));
    }
    let needed: Vec<&Target> = graph.closure(&selected).into_iter().filter(is_built).collect();
    let mut roots = roots(engine, lock, config, &needed, stamps).await?;
    let mut generated = generate(engine, (lock, setup, request), (&graph, &needed), &mut roots).await?;
    let is_ready = |target: &&Target| {
        graph
            .closure(&[target])
            .iter()
            .filter(|one| one.command.is_some())
            .all(|one| !is_built(one) || roots.folders.contains_key(&one.name))
    };
    let (selected, blocked): (Vec<&Target>, Vec<&Target>) = selected.into_iter().partition(is_ready);
    let needed: Vec<&Target> = needed.into_iter().filter(is_ready).collect();
    let (mut nodes, mut exports) = (BTreeMap::<String, Node>::new(), BTreeMap::new());
    let planner = Planner { engine, setup, graph: &graph, roots: &roots, toolchain: &toolchain };
    for target in needed.iter().rev() {
        let mut node = match generated.remove(&target.name) {
            Some(generated) => planner.generated(target, generated)?,
            None => planner.compiled(target, &nodes).await?,
        };
        node.compile.fixed_module_id = request.module_id.clone();
        let is_offered = !target.kind.is_program() && selected.iter().any(|one| one.name == target.name);
        if let Some(link) = node.link.as_ref().filter(|_| is_offered && !target.name.contains(':')) {
            exports.insert(target.name.clone(), planner.export(target, link, &nodes)?);
        }
        nodes.insert(target.name.clone(), node);
    }
    check_distinct(config, &nodes)?;
    let is_carried = |target: &&&Target| {
        let (link, folder) = (&nodes[&target.name].link, result_folder(&target.name) + "/");
        let is_its = |path: &String| link.as_ref().map_or(path.starts_with(&folder), |link| link.output == *path);
        target.kind == TargetKind::SharedLibrary
            || roots.linkable.get(&target.name).into_iter().flatten().any(|file| file.path.ends_with(".so"))
            || exports.values().flat_map(|export: &Export| &export.libraries).any(is_its)
    };
    let wanted = unique(selected.iter().chain(needed.iter().filter(is_carried)).map(|target| target.name.clone()));
    let build = Build {
        engine: engine.clone(),
        messages: Messages::new(&roots, engine.store.root(), &request.here),
        logs: Mutex::default(),
        keep_going: request.keep_going,
        window: shared.0.clone(),
        progress: shared.1.clone(),
        plans: Mutex::default(),
        toolchain,
        nodes,
    };
    let blocked = blocked.iter().map(|target| target.name.clone()).collect();
    Ok(Prepared { setup, build: Arc::new(build), roots, wanted, blocked, exports })
}

fn check_distinct(config: &Config, nodes: &BTreeMap<String, Node>) -> Result<()> {
    let mut outputs = BTreeMap::new();
    for link in nodes.values().filter_map(|node| node.link.as_ref()) {
        if let Some(other) = outputs.insert(&link.output, &link.target) {
            let error = invalid!("targets `{other}` and `{}` both make {}", link.target, link.output);
            return Err(error
                .at(&config.targets[&link.target].origin, "")
                .help("give one of them another `file-name`"));
        }
    }
    Ok(())
}
