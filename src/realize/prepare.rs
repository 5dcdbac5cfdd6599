//! Turns one configuration into a build that is ready to run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::build::{Build, Node};
use super::export::Export;
use super::generate::{Generated, generate, result_folder};
use super::messages::Messages;
use super::{Request, Setup};
use crate::base::{Facts, Platform, Result, ui, unique};
use crate::config::{Config, Target, TargetKind};
use crate::cuda::headers;
use crate::exec::{Budget, Engine, Label, View, Workspace};
use crate::inspect::Built;
use crate::lock::{Lock, Resolution};
use crate::plan::{Compile, Graph, Link, Roots, Sources, Toolchain};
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
    let arches = |target: &Target| target.capabilities.expand(&config.tables, &resolution.cuda);
    let is_built = |target: &&Target| !arches(target).codes.is_empty();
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
    for target in needed.iter().rev() {
        let below: Vec<&Target> = graph.below(target).into_iter().filter(is_built).collect();
        let absorbed: Vec<&Target> = graph.absorbed(target).into_iter().filter(is_built).collect();
        let named = [target].into_iter().chain(&below).flat_map(|one| &one.deps).map(|dep| dep.value.clone());
        let libraries =
            unique(named.filter(|name| toolchain.libraries.contains_key(name) || name == crate::plan::DRIVER));
        if let Some(Generated { found, sources }) = generated.remove(&target.name) {
            let sources = Sources { files: Vec::new(), include: Vec::new(), view: Arc::new(View::new(sources)) };
            let compile = Compile::new(config, &toolchain, target, &[], &[], &arches(target), sources)?;
            nodes.insert(target.name.clone(), Node::generated(compile, found));
            continue;
        }
        if !matches!(target.kind, TargetKind::Ptx | TargetKind::Cubin) {
            arches(target).surprise().into_iter().for_each(ui::warn);
        }
        let mut compile = Compile::new(
            config,
            &toolchain,
            target,
            &below,
            &libraries,
            &arches(target),
            roots.sources(target, &below)?,
        )?;
        compile.fixed_module_id = request.module_id.clone();
        if compile.asks_for_native() {
            compile.spell_out_native(&native_flags(engine, &toolchain).await?);
        }
        let mut link = Link::new(&roots, &toolchain, target, &below, &absorbed, &libraries, arches)?;
        if let Some(link) = link.as_mut().filter(|_| libraries.iter().any(|name| name == "cudnn")) {
            let below = below.iter().filter_map(|dep| nodes.get(&dep.name)).map(|node: &Node| &node.compile);
            link.built = cudnn_headers(resolution, &libraries, [&compile].into_iter().chain(below));
        }
        let is_offered = !target.kind.is_program() && selected.iter().any(|one| one.name == target.name);
        if let Some(link) = link.as_ref().filter(|_| is_offered && !target.name.contains(':')) {
            let is_absorbed = |dep: &Target| absorbed.iter().any(|one| one.name == dep.name);
            let below: Vec<_> =
                below.iter().map(|dep| (*dep, nodes[&dep.name].link.as_ref(), is_absorbed(dep))).collect();
            exports.insert(target.name.clone(), Export::new(&roots, &toolchain, (target, link), &below)?);
        }
        nodes.insert(target.name.clone(), Node::new(compile, link));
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

/// What `-march=native` means on this machine, according to the locked gcc.
async fn native_flags(engine: &Arc<Engine>, toolchain: &Toolchain) -> Result<Vec<String>> {
    if toolchain.platform != Platform::here() {
        return Err(
            invalid!("`=native` has no meaning in a cross build").help("name the processor, as in -mcpu=cortex-a78")
        );
    }
    let flag = if toolchain.platform == Platform::X86Linux { "-march=native" } else { "-mcpu=native" };
    let argv = [toolchain.gcc("g++"), strings!["-###", "-E", flag, "-x", "c++", "/dev/null"]].concat();
    let mut step = toolchain.step(Label { kind: "probe".to_owned(), ..Label::default() }, argv);
    let processor = fs_err::read_to_string("/proc/cpuinfo")?;
    let stable = |line: &&str| {
        ["vendor_id", "cpu family", "model", "flags", "Features", "CPU "].iter().any(|start| line.starts_with(start))
    };
    step.env.insert(
        "PROCESSOR".to_owned(),
        Facts::default().words("", unique(processor.lines().filter(stable))).key().to_string(),
    );
    let done = engine.run(crate::exec::Step { is_local: true, ..step }).await?;
    let words = done.log().lines().find(|line| line.contains("cc1plus")).and_then(shlex::split).unwrap_or_default();
    Ok(words.into_iter().filter(|word| word.starts_with("-m")).collect())
}

/// The versions of cuDNN, and of its frontend among the project's headers or the locked libraries.
fn cudnn_headers<'a>(
    resolution: &Resolution,
    libraries: &[String],
    mut compiles: impl Iterator<Item = &'a Compile>,
) -> Built {
    let header = compiles.find_map(|one| one.view.named("cudnn_frontend_version.h"));
    let own = header.and_then(|file| headers::cudnn_frontend(&std::fs::read_to_string(&file.on_disk).ok()?));
    let locked =
        libraries.iter().find(|name| name.ends_with("frontend")).and_then(|name| resolution.libraries.get(name));
    Built {
        cudnn: resolution.cudnn().map(|version| version.first(3)),
        cudnn_frontend: own.or(locked.map(|one| one.version.clone())),
    }
}
