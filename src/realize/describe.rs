//! The sources of a project as an editor needs them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::prepare::prepare;
use super::{Request, Setup};
use crate::base::{Result, ui};
use crate::exec::{Budget, Engine};
use crate::lock::Lock;
use crate::plan::Roots;
use crate::store::Stamps;

/// Each source on disk, with the flags that say how to read it. `top` is a prefix that holds the locked libraries.
pub async fn source_flags(
    engine: &Arc<Engine>,
    lock: &Lock,
    setup: &Setup,
    top: &Path,
) -> Result<BTreeMap<PathBuf, Vec<String>>> {
    let (stamps, shared) =
        (Arc::new(Stamps::load(&engine.store, &setup.config.root)), (&Budget::new(1, 0), &ui::count_bar("", 0)));
    let request = Request { targets: setup.config.targets.keys().cloned().collect(), ..Request::default() };
    let prepared = prepare(engine, lock, setup, &request, &stamps, shared).await?;
    let mut places: Vec<(String, &Path)> =
        prepared.roots.folders.iter().map(|(name, folder)| (Roots::top(name), folder.as_path())).collect();
    places.extend(prepared.build.toolchain.libraries.values().map(|library| (library.mount.path.clone(), top)));
    let on_disk = |flag: String| {
        let (option, path) = flag.split_at(if flag.starts_with("-I") { 2 } else { 0 });
        let moved =
            places.iter().find_map(|(inside, folder)| Some(folder.join(Path::new(path).strip_prefix(inside).ok()?)));
        moved.map_or(flag.clone(), |path| format!("{option}{}", path.display()))
    };
    let units =
        prepared.build.nodes.values().flat_map(|node| node.compile.units.iter().map(|unit| (&node.compile, unit)));
    Ok(units
        .map(|(compile, unit)| {
            (unit.source.on_disk.clone(), compile.language_flags(unit).into_iter().map(on_disk).collect())
        })
        .collect())
}
