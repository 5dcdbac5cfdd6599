//! Turns one configuration into a build that is ready to run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::build::{Build, Node};
use super::messages::Messages;
use super::{Request, Setup};
use crate::base::{Facts, Platform, Result, ui, unique};
use crate::config::{Config, Target, TargetKind};
use crate::cuda::headers;
use crate::exec::{Budget, Engine, Label, Workspace};
use crate::inspect::Built;
use crate::lock::{Lock, Resolution};
use crate::plan::{Compile, Graph, Link, Roots, Toolchain};
use crate::store::Stamps;

pub struct Prepared<'a> {
    pub setup: &'a Setup,
    pub build: Arc<Build>,
    pub roots: Roots,
    /// What the result holds: the targets asked for, and the shared libraries that they load.
    pub wanted: Vec<String>,
}

async fn roots(
    engine: &Engine,
    lock: &Lock,
    config: &Config,
    targets: &[&Target],
    stamps: &Arc<Stamps>,
) -> Result<Roots> {
    let paths = targets
        .iter()
        .flat_map(|one| [&one.sources, &one.exclude, &one.include, &one.public_include, &one.link_inputs])
        .flatten();
    let used: BTreeSet<&str> = paths.map(|path| Roots::split(path).0).collect();
    let mut folders = BTreeMap::from([(String::new(), config.root.clone())]);
    for name in config.inputs.keys() {
        let folder = if used.contains(name.as_str()) {
            lock.input_folder(&engine.fetcher, config, name).await?
        } else {
            PathBuf::new()
        };
        folders.insert(name.clone(), folder);
    }
    Ok(Roots { folders, workspace: Workspace::new(stamps.clone()) })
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
    let roots = roots(engine, lock, config, &needed, stamps).await?;
    let mut nodes = BTreeMap::new();
    for target in needed.iter().rev() {
        let below: Vec<&Target> = graph.below(target).into_iter().filter(is_built).collect();
        let absorbed: Vec<&Target> = graph.absorbed(target).into_iter().filter(is_built).collect();
        let named = [target].into_iter().chain(&below).flat_map(|one| &one.deps).map(|dep| dep.value.clone());
        let libraries =
            unique(named.filter(|name| toolchain.libraries.contains_key(name) || name == crate::plan::DRIVER));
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
        nodes.insert(target.name.clone(), Node::new(compile, link));
    }
    let mut outputs = BTreeMap::new();
    for link in nodes.values().filter_map(|node| node.link.as_ref()) {
        if let Some(other) = outputs.insert(&link.output, &link.target) {
            let error = invalid!("targets `{other}` and `{}` both make {}", link.target, link.output);
            return Err(error
                .at(&config.targets[&link.target].origin, "")
                .help("give one of them another `file-name`"));
        }
    }
    let loaded = needed.iter().filter(|target| target.kind == TargetKind::SharedLibrary);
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
    let wanted = unique(selected.iter().chain(loaded).map(|target| target.name.clone()));
    Ok(Prepared { setup, build: Arc::new(build), roots, wanted })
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
    let done = engine.run(step).await?;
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
