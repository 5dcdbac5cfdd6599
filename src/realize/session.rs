//! One run of `realize`: plans each configuration, builds them in one graph, and writes their results.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::build::{Build, Node};
use super::messages::{Logs, Messages};
use super::result::{self, Item, Items};
use crate::base::{Digest, Facts, Kind, Platform, Result, list, locked, ui, unique};
use crate::config::{Config, Target, TargetKind};
use crate::exec::{Artifact, Budget, Engine, Found, Label, PROJECT, Workspace};
use crate::lock::{Lock, Resolution};
use crate::plan::{Compile, Graph, Link, Roots, Toolchain};
use crate::store::{Id, Root, Stamps};

/// How often a build starts over when files move under it.
const ATTEMPTS: usize = 4;
const RUNTIMES: [&str; 5] = ["libcudart.", "libstdc++.", "libgcc_s.", "libgomp.", "libatomic."];

/// A configuration that is ready to build.
pub struct Setup {
    pub name: String,
    pub config: Config,
    pub resolution: Resolution,
    pub out_dir: PathBuf,
}

pub struct Request {
    pub targets: Vec<String>,
    pub keep_going: bool,
    pub dry_run: bool,
    /// The folder that paths in messages are relative to.
    pub here: PathBuf,
    pub module_id: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Report {
    /// By target. Where several variants are built, a variant's are under `VARIANT/TARGET`.
    pub outputs: BTreeMap<String, Output>,
    /// The user's files that the outputs were made from.
    pub inputs: BTreeSet<PathBuf>,
    pub steps: Steps,
    /// The records of every target that took part.
    #[serde(skip)]
    pub records: Vec<Id>,
    /// With `--dry-run`, the targets that are out of date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<Vec<String>>,
}

#[derive(Serialize)]
pub struct Output {
    pub path: PathBuf,
    pub digest: Digest,
    pub files: Vec<PathBuf>,
    pub link: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Steps {
    pub run: usize,
    pub cached: u64,
    pub downloaded: u64,
    pub packages_fetched: u64,
    pub run_by_kind: BTreeMap<String, usize>,
}

struct Planned<'a> {
    setup: &'a Setup,
    build: Arc<Build>,
    roots: Roots,
    /// What the result holds: the targets asked for, and the shared libraries that they load.
    wanted: Vec<String>,
}

pub async fn realize(engine: &Arc<Engine>, lock: &Lock, setups: &[Setup], request: &Request) -> Result<Report> {
    let Some(project) = setups.first().map(|setup| &setup.config.root) else { return Ok(Report::default()) };
    let stamps = Arc::new(Stamps::load(&engine.store, project));
    let mut attempts = 1;
    let outcome = loop {
        match attempt(engine, lock, setups, request, &stamps).await {
            Err(error) if error.kind() == Kind::Stale && attempts < ATTEMPTS => ui::status("Restarting", error),
            outcome => break outcome,
        }
        attempts += 1;
    };
    let saved = stamps.save(&engine.store).and(engine.history.save(&engine.store));
    let mut report = outcome?;
    saved?;
    let runs = locked(&engine.history.runs);
    runs.iter().for_each(|run| *report.steps.run_by_kind.entry(run.label.kind.clone()).or_default() += 1);
    (report.steps.run, report.steps.cached) = (runs.len(), engine.cached.load(Relaxed));
    report.steps.downloaded = engine.caches.downloaded.load(Relaxed);
    report.steps.packages_fetched = engine.fetcher.downloaded.load(Relaxed);
    Ok(report)
}

async fn attempt(
    engine: &Arc<Engine>,
    lock: &Lock,
    setups: &[Setup],
    request: &Request,
    stamps: &Arc<Stamps>,
) -> Result<Report> {
    let (window, progress) = (Budget::new(2 * engine.options.jobs + 2, 0), ui::count_bar("Compiling", 0));
    let mut all = Vec::new();
    for setup in setups {
        all.push(plan(engine, lock, setup, request, stamps, (&window, &progress)).await?);
    }
    let name = |planned: &Planned, target: &str| match planned.setup.name.as_str() {
        variant if setups.len() > 1 && variant != "default" => format!("{variant}/{target}"),
        _ => target.to_owned(),
    };
    let work = || all.iter().flat_map(|planned| planned.wanted.iter().map(move |target| (planned, target)));
    let mut report = Report::default();
    if request.dry_run {
        let pending = report.pending.insert(Vec::new());
        for (planned, target) in work() {
            pending.extend(planned.build.peek(target).await?.is_none().then(|| name(planned, target)));
        }
        return Ok(report);
    }
    let made = all[0].build.all(work().map(|(planned, target)| planned.build.make(target))).await;
    progress.finish_and_clear();
    if engine.options.check {
        made?;
        return super::check::verdict(engine, &setups[0].config.root, &setups[0].out_dir).await.map(|()| report);
    }
    let mut below = Vec::new();
    for planned in all.iter().filter(|_| made.is_ok()) {
        below.push(planned.replay_below().await?);
    }
    save_logs(
        engine,
        &setups[0].config.root,
        all.iter().flat_map(|planned| locked(&planned.build.logs).clone()).collect(),
    )?;
    let mut made = made?.into_iter();
    for (planned, (inputs, records)) in all.iter().zip(below) {
        let found: Vec<Arc<Found>> = made.by_ref().take(planned.wanted.len()).collect();
        let (items, linked) = planned.items(&found).await?;
        result::write(engine, stamps, &planned.setup.out_dir, &items).await?;
        report.records.extend(&records);
        let (toolchain, inputs_pinned) =
            (&planned.build.toolchain, lock.packages(lock.inputs.values().map(|input| &input.package)));
        let mounts = toolchain.libraries.values().map(|library| &library.mount).chain([&toolchain.tools]);
        let toolchain = mounts
            .map(|mount| mount.id.to_string())
            .chain(inputs_pinned.iter().map(|one| one.sha256.to_string()))
            .collect();
        engine.store.put_root(&Root { mark: planned.setup.out_dir.join(result::MARK), records, linked, toolchain })?;
        for (target, found) in planned.wanted.iter().zip(&found) {
            report.outputs.insert(name(planned, target), planned.output(target, found));
        }
        report.inputs.extend(inputs);
        let edited =
            if locked(&engine.history.runs).is_empty() { Vec::new() } else { planned.roots.workspace.edited() };
        if !edited.is_empty() {
            let names = list(edited.iter().map(|path| path.strip_prefix(&request.here).unwrap_or(path).display()));
            ui::warn(
                failed!("{names} changed during the build, and the result holds the earlier text")
                    .help("run `cudabuild realize` again"),
            );
        }
    }
    Ok(report)
}

fn save_logs(engine: &Engine, project: &Path, logs: Logs) -> Result<()> {
    let path = engine.store.project_file(project, "logs");
    let old: Logs = engine.store.load(&path).unwrap_or_default();
    let new: Logs = old.clone().into_iter().chain(logs).collect();
    if new == old { Ok(()) } else { engine.store.save(&path, &new) }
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

async fn plan<'a>(
    engine: &Arc<Engine>,
    lock: &Lock,
    setup: &'a Setup,
    request: &Request,
    stamps: &Arc<Stamps>,
    shared: (&Budget, &indicatif::ProgressBar),
) -> Result<Planned<'a>> {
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
    for target in &needed {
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
        let link = Link::new(&roots, &toolchain, target, &below, &absorbed, &libraries, arches)?;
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
    Ok(Planned { setup, build: Arc::new(build), roots, wanted })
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

impl Planned<'_> {
    /// Shows the messages of every target, the cached dependencies too, and lists their inputs and records.
    async fn replay_below(&self) -> Result<(Vec<PathBuf>, Vec<Id>)> {
        let (mut inputs, mut records) = (Vec::new(), Vec::new());
        let store = self.build.engine.store.root();
        for (name, node) in &self.build.nodes {
            let Some(found) = node.known().or(self.build.peek(name).await?) else { continue };
            self.build.replay(name, &found.record);
            records.extend(&found.ids);
            let read = found.reads.files.iter().filter_map(|path| node.compile.view.file(path));
            let own = read
                .chain(node.link.iter().flat_map(|link| &link.inputs))
                .filter(|file| !file.on_disk.starts_with(store));
            inputs.extend(own.map(|file| {
                file.path.strip_prefix(&format!("{PROJECT}/")).map_or(file.on_disk.clone(), PathBuf::from)
            }));
        }
        Ok((inputs, records))
    }

    /// What the result holds, and the trees that it links into.
    async fn items(&self, found: &[Arc<Found>]) -> Result<(Items, Vec<String>)> {
        let (toolchain, fetcher) = (&self.build.toolchain, &self.build.engine.fetcher);
        let (mut items, mut linked) = (Items::new(), Vec::new());
        let links: Vec<&Link> = self.wanted.iter().filter_map(|name| self.build.nodes[name].link.as_ref()).collect();
        let dynamic = || links.iter().filter(|link| link.is_dynamic);
        let libraries = unique(dynamic().flat_map(|link| &link.libraries))
            .into_iter()
            .filter_map(|name| toolchain.libraries.get(name));
        let loaded = libraries.filter(|library| !library.is_static).map(|library| &*library.mount.prefix);
        for prefix in loaded.chain(dynamic().next().map(|_| &toolchain.runtime)) {
            let root = fetcher.prefix(prefix).await?;
            linked.push(prefix.id().to_string());
            for entry in toolchain
                .lib_folders
                .iter()
                .filter_map(|folder| std::fs::read_dir(root.join(folder)).ok())
                .flatten()
                .flatten()
            {
                let name = entry.file_name().to_string_lossy().into_owned();
                // An installed toolkit is one package, and only its runtime is wanted of it here.
                let is_wanted =
                    !std::ptr::eq(prefix, &toolchain.runtime) || RUNTIMES.iter().any(|start| name.starts_with(start));
                if is_wanted && (name.ends_with(".so") || name.contains(".so.")) && entry.path().is_file() {
                    items.entry(format!("lib/{name}")).or_insert(Item::Link(entry.path()));
                }
            }
        }
        for link in &links {
            let file = link.output.rsplit('/').next().unwrap_or_default();
            items.extend(
                link.soname
                    .iter()
                    .filter(|soname| *soname != file)
                    .map(|soname| (format!("lib/{soname}"), Item::Link(file.into()))),
            );
        }
        let built = found.iter().flat_map(|found| &found.record.outputs);
        items.extend(built.map(|(path, file)| (path.clone(), Item::File(Artifact::stored(*file, Arc::default())))));
        Ok((items, linked))
    }

    fn output(&self, target: &str, found: &Found) -> Output {
        let (out_dir, outputs, link) = (&self.setup.out_dir, &found.record.outputs, &self.build.nodes[target].link);
        let facts = Facts(outputs.iter().map(|(path, file)| (path.clone(), file.digest)).collect());
        let folder =
            || outputs.keys().next().map(|path| path.split('/').take(2).collect::<PathBuf>()).unwrap_or_default();
        Output {
            path: out_dir.join(link.as_ref().map_or_else(folder, |link| link.output.as_str().into())),
            digest: outputs.values().next().filter(|_| link.is_some()).map_or(facts.key(), |file| file.digest),
            files: outputs.keys().map(|path| out_dir.join(path)).collect(),
            link: link.iter().flat_map(|link| link.library_flags(&self.build.toolchain)).collect(),
        }
    }
}
