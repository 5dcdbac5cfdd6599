//! Removes a cache's oldest entries.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt, stream};

use super::Backend;
use super::backend::{INDEX_OF_PARTS, Listed};
use crate::base::{Digest, Result};
use crate::store::Limits;

const DIRECTORIES: [&str; 4] = ["blobs", "records", "reads", "packages"];
const AT_ONCE: usize = 8;

/// One file, or all the parts of a large one.
struct Entry {
    files: Vec<String>,
    size: u64,
    modified: SystemTime,
}

/// The entry that a file belongs to. `None` for a file that cudabuild did not write.
fn entry_of(name: &str) -> Option<&str> {
    let (entry, end) = name.split_at(name.find('.').unwrap_or(name.len()));
    entry.split_once('/')?.1.parse::<Digest>().ok()?;
    let is_part = match end.split('.').collect::<Vec<_>>()[..] {
        ["", tag, number] => tag.len() == 16 && u64::from_str_radix(tag, 16).is_ok() && number.parse::<u64>().is_ok(),
        _ => false,
    };
    (end.is_empty() || end == INDEX_OF_PARTS || is_part).then_some(entry)
}

/// The oldest come first.
fn entries(files: &[Listed]) -> Vec<Entry> {
    let mut entries = BTreeMap::new();
    for file in files {
        let Some(name) = entry_of(&file.name) else { continue };
        let entry = entries.entry(name).or_insert(Entry { files: Vec::new(), size: 0, modified: file.modified });
        // The index goes first, so that no reader is led to a part that is gone.
        entry.files.insert(if file.name.ends_with(INDEX_OF_PARTS) { 0 } else { entry.files.len() }, file.name.clone());
        entry.size += file.size;
        entry.modified = entry.modified.max(file.modified);
    }
    let mut entries = Vec::from_iter(entries.into_values());
    entries.sort_by_key(|entry| entry.modified);
    entries
}

/// Removes entries until the limits hold. Returns how many went, and their size.
pub async fn prune(backend: &Backend, limits: &Limits) -> Result<(usize, u64)> {
    let mut files = Vec::new();
    for directory in DIRECTORIES {
        files.extend(backend.list(directory).await.map_err(|error| error.context(format!("cannot list {backend}")))?);
    }
    let mut entries = entries(&files);
    let mut size: u64 = entries.iter().map(|entry| entry.size).sum();
    entries.retain(|entry| {
        let goes = limits.is_exceeded(entry.modified, size);
        size -= if goes { entry.size } else { 0 };
        goes
    });
    let delete = async |entry: &Entry| {
        for file in &entry.files {
            backend.delete(file).await.map_err(|error| error.context(format!("cannot prune {backend}")))?;
        }
        Result::<()>::Ok(())
    };
    stream::iter(&entries).map(delete).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    Ok((entries.len(), entries.iter().map(|entry| entry.size).sum()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_go_together_and_other_files_stay() {
        let name = format!("blobs/{}", Digest::of("x"));
        let ends = [".0123456789abcdef.0", ".parts", ".0123456789abcdef.1", ".bak", ".1.2", "/x", "x"];
        let files = ends.map(|end| Listed { name: format!("{name}{end}"), size: 1, modified: SystemTime::UNIX_EPOCH });
        let [entry] = &entries(&files)[..] else { panic!() };
        assert_eq!((entry.size, &entry.files[0]), (3, &format!("{name}.parts")));
    }
}
