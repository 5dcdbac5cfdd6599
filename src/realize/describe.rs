//! Plans a project for commands that only look at it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::build::{Build, Session};
use super::request::BuildRequest;
use crate::base::{Result, files};
use crate::compile::KnownStep;
use crate::compiler::{Args, Effects};
use crate::config::{TORCH, Target};
use crate::exec::Engine;
use crate::lock::Lock;
use crate::plan::declared;
use crate::project::Setup;
use crate::store::Stamps;

async fn open(engine: &Arc<Engine>, lock: &Arc<Lock>, setup: &Arc<Setup>, targets: &[&Target]) -> Result<Arc<Build>> {
    let stamps = Arc::new(Stamps::load(&engine.store, &setup.config.root));
    Build::new(&Session::new(engine, lock, &BuildRequest::default(), stamps), setup, targets).await
}

/// The steps of the named targets, or of all, as far as they are known with nothing run.
pub async fn step_graph(
    engine: &Arc<Engine>,
    lock: &Arc<Lock>,
    setup: &Arc<Setup>,
    names: &[String],
) -> Result<Vec<KnownStep>> {
    let targets = setup.select(names)?;
    let build = open(engine, lock, setup, &targets).await?;
    engine.schedule(false, async |task| build.known_steps(task, &targets, false).await).await
}

/// Each source on disk, whether it is CUDA, and the flags that say how to read it. `top` is a prefix that holds
/// the locked libraries and Python, though not torch's own headers.
pub async fn source_flags(
    engine: &Arc<Engine>,
    lock: &Arc<Lock>,
    setup: &Arc<Setup>,
    top: &Path,
) -> Result<BTreeMap<PathBuf, (bool, Args)>> {
    let targets = setup.select(&Vec::from_iter(setup.config.targets.keys().cloned()))?;
    let build = open(engine, lock, setup, &targets).await?;
    let (commands, compiled): (Vec<&Target>, Vec<&Target>) = targets.iter().partition(|one| one.command.is_some());
    let commands: Vec<_> = commands.into_iter().map(|one| build.command(one)).collect();
    let plans: Vec<_> = compiled.into_iter().map(|one| build.compile_plan(one)).collect();
    let (generated, plans) = engine
        .schedule(false, async |task| Ok((task.wait_all(&commands).await?, task.wait_all(&plans).await?)))
        .await?;

    let torch = match build.toolchain.libraries.get(TORCH).filter(|_| build.toolchain.torch.is_some()) {
        Some(headers) => Some((headers.mount.path.as_str(), engine.fetcher.prefix(&headers.mount.prefix).await?)),
        None => None,
    };
    let roots = build.roots.places.values().chain(generated.iter().map(|result| &result.outputs));
    let mut places: Vec<(&str, &Path)> = roots.map(|place| (place.path.as_str(), place.on_disk.as_path())).collect();
    if let Some((path, headers)) = &torch {
        places.push((path, headers));
    }
    places.extend(build.toolchain.python.iter().map(|(_, headers)| (headers.mount.path.as_str(), top)));
    places.extend(build.toolchain.libraries.values().map(|library| (library.mount.path.as_str(), top)));
    let on_disk = |path: &str| {
        let plain = PathBuf::from(declared(path).unwrap_or(path.to_owned()));
        let moved = places.iter().find_map(|(inside, folder)| Some(folder.join(plain.strip_prefix(inside).ok()?)));
        moved.map_or(path.to_owned(), |path| path.display().to_string())
    };
    let has_path = Effects::SEARCHES | Effects::INCLUDES;
    let mut sources = BTreeMap::new();
    for request in plans.iter().flat_map(|plan| &plan.units).map(|unit| &unit.request) {
        let flags = request.language_flags(&mut |path, _| Ok(files::read_arguments(&on_disk(path))))?;
        let flags = flags.0.into_iter().map(|arg| if arg.has(has_path) { arg.with_values(on_disk) } else { arg });
        sources.insert(request.source.on_disk.clone(), (request.device_code().is_some(), flags.collect()));
    }
    Ok(sources)
}
