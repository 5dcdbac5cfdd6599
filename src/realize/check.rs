//! `realize --check`: what to do when a rebuild differs from the records.

use std::path::Path;
use std::sync::Arc;

use super::deliver::result::{self, Item, Items};
use crate::base::{Result, guard};
use crate::exec::{Artifact, Engine};
use crate::store::Stamps;

/// Fails if anything differed, after keeping both outputs of the first step that did.
pub async fn verdict(engine: &Arc<Engine>, project: &Path, out_dir: &Path) -> Result<()> {
    let differences = std::mem::take(&mut *guard(&engine.records.differences));
    let Some(first) = differences.first() else { return Ok(()) };
    let (mut items, mut kept) = (Items::new(), false);
    // Preprocessed text is not stored, so a difference there is shown by the first outputs that are.
    for difference in &differences {
        for (side, outputs, other) in
            [("cached", &difference.cached, &difference.rebuilt), ("rebuilt", &difference.rebuilt, &difference.cached)]
        {
            for (path, file) in outputs.iter().filter(|(path, file)| other.get(*path) != Some(file)) {
                if !kept && engine.records.obtain([file]).await? {
                    let name = path.trim_start_matches("out/");
                    items.insert(format!("{side}/{name}"), Item::File(Artifact::stored(*file, Arc::default())));
                }
            }
        }
        kept = ["cached/", "rebuilt/"].iter().all(|side| items.keys().any(|path| path.starts_with(side)));
    }
    let folder = out_dir.with_file_name(format!("{}-check", out_dir.file_name().unwrap_or_default().to_string_lossy()));
    result::write(engine, &Stamps::load(&engine.store, project), &folder, &items).await?;
    Err(failed!("the rebuild differs from the records, first at {}", first.label)
        .help(format!("both outputs are in {}, under cached/ and rebuilt/", folder.display()))
        .help("if the record came from a cache, stop trusting its key; otherwise that step is not reproducible"))
}
