//! Runs `command` targets. They go before all else, since the other targets' globs depend on what they write.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::try_join_all;

use super::messages::Messages;
use super::{Request, Setup};
use crate::base::{Error, Facts, Kind, Result, ui};
use crate::config::Target;
use crate::exec::{Done, Engine, Found, SourceFile};
use crate::lock::Lock;
use crate::plan::{Graph, Roots, command_step};

pub struct Generated {
    /// With its outputs under their paths in `result/`.
    pub found: Found,
    pub sources: Vec<Arc<SourceFile>>,
}

/// Where a command's outputs lie under `result/`.
pub fn result_folder(target: &str) -> String {
    format!("gen/{}", target.replace(':', "@"))
}

/// The outputs as a folder of the store, to be read like any input.
async fn laid_out(engine: &Arc<Engine>, done: &Done) -> Result<PathBuf> {
    let named = done.outputs.iter().map(|(path, one)| (format!("{path} {}", one.file.executable), one.file.digest));
    let id = Facts(named.collect()).key();
    if let Some(folder) = engine.store.tree(id)? {
        return Ok(folder);
    }
    let mut tree = engine.store.new_tree()?;
    for (path, artifact) in &done.outputs {
        let (temp, within) = (engine.store.temp(), path.strip_prefix("out/").unwrap_or(path));
        engine.stage(artifact, &temp).await?;
        tree.add_file(&within.parse()?, fs_err::File::open(&*temp)?, artifact.file.executable)?;
    }
    tree.finish(id)
}

fn advised(error: Error) -> Error {
    let signs = ["not found", "No such file", "Permission denied", "cannot start"];
    if error.kind() == Kind::Failed && signs.iter().any(|sign| format!("{error}{}", error.output()).contains(sign)) {
        return error
            .help("a command sees only the files in its `sources`, the toolchain, and its `tools`")
            .help("for cp, mkdir and their kin, add coreutils = \"*\" under [tools], and name it in `tools`");
    }
    error
}

/// `None` in a dry run that finds it out of date.
async fn run(
    engine: &Arc<Engine>,
    (lock, setup, request): (&Lock, &Setup, &Request),
    roots: &Roots,
    target: &Target,
) -> Result<Option<(Generated, PathBuf)>> {
    let (Some(command), resolution) = (&target.command, &setup.resolution) else { return Ok(None) };
    let (sources, arches) = (roots.matched(target)?, setup.arches(target));
    let step = engine.with_sandbox(command_step(lock, resolution, (target, command), &arches, &sources)?).await?;
    if engine.lookup(&step.question()?).await?.is_none() {
        if request.dry_run {
            return Ok(None);
        }
        ui::status("Generating", &target.name);
    }
    let explain =
        |error| Messages::new(roots, engine.store.root(), &request.here).explain(advised(error), &target.name);
    let done = engine.run(step).await.map_err(explain)?;
    let (folder, mut found) = (laid_out(engine, &done).await?, done.found);
    found.record.outputs.clear();
    for (path, artifact) in &done.outputs {
        let place = path.replacen("out", &result_folder(&target.name), 1);
        found.record.outputs.insert(place, engine.keep(artifact).await?);
    }
    found.reads.files = sources.iter().map(|file| file.path.clone()).collect();
    Ok(Some((Generated { found, sources }, folder)))
}

/// Runs the commands among `targets`, and adds their outputs to `roots`. A dry run leaves out those that are
/// out of date, with all that wait for them.
pub async fn generate(
    engine: &Arc<Engine>,
    context: (&Lock, &Setup, &Request),
    (graph, targets): (&Graph<'_>, &[&Target]),
    roots: &mut Roots,
) -> Result<BTreeMap<String, Generated>> {
    let mut waiting: Vec<&Target> = targets.iter().copied().filter(|one| one.command.is_some()).collect();
    let mut made = BTreeMap::new();
    loop {
        let is_ready = |one: &&Target| graph.closure(&[one]).iter().skip(1).all(|below| made.contains_key(&below.name));
        let ready: Vec<&Target>;
        (ready, waiting) = waiting.into_iter().partition(is_ready);
        if ready.is_empty() {
            return Ok(made);
        }
        let outcomes = try_join_all(ready.iter().map(|target| run(engine, context, roots, target))).await?;
        for (target, outcome) in ready.into_iter().zip(outcomes) {
            let Some((generated, folder)) = outcome else { continue };
            let (start, top) = (result_folder(&target.name).len() + 1, Roots::top(&target.name));
            roots.workspace.signers.insert(top.clone(), Arc::new(generated.found.record.signers.clone()));
            let paths = generated.found.record.outputs.keys().map(|path| &path[start..]);
            let linkable = paths.filter(|path| [".a", ".o", ".so"].iter().any(|end| path.ends_with(end)));
            let files = linkable.map(|path| roots.workspace.file(format!("{top}/{path}"), folder.join(path)));
            roots.linkable.insert(target.name.clone(), files.collect());
            roots.folders.insert(target.name.clone(), folder);
            made.insert(target.name.clone(), generated);
        }
    }
}
