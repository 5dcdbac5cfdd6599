//! Writes a bundle as a result directory, with each binary's search path leading within it.

use std::collections::BTreeMap;
use std::path::Path;

use super::contents::{Contents, Entry, LIB, file_name};
use crate::base::{Digest, RelPath, Result, files, list_some, os, unique};
use crate::inspect::Linkage;
use crate::realize::is_shared;
use crate::store::{Mark, ResultFolder, Store};
use crate::wheel::{Changes, from_origin, kept_entries, relink};

/// The bundle's directories that hold the user's files from those on a binary's search path.
fn moved_folders(contents: &Contents, binary: &Path, search_path: &str) -> Vec<RelPath> {
    let origin = binary.with_file_name("").display().to_string();
    let entries = search_path.split(':').map(|entry| entry.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin));
    let given = Vec::from_iter(
        contents.files().filter(|(place, _)| contents.given.contains_key(*place) && is_shared(place.name())),
    );
    let mut moved = Vec::new();
    for folder in entries.filter_map(|entry| Path::new(&entry).canonicalize().ok()) {
        moved.extend(given.iter().filter(|(_, path)| path.parent() == Some(&folder)).map(|(place, _)| place.parent()));
    }
    moved
}

/// `None` for a library that finds all as it is. NVIDIA's do, and their licence asks that they stay unchanged.
fn changes(contents: &Contents, place: &RelPath, from: &Path, linkage: &Linkage) -> Option<Changes> {
    let (here, old) = (place.parent(), linkage.search_path.clone().unwrap_or_default().0);
    let with_paths = linkage.needed.iter().filter(|name| name.contains('/'));
    let needed: BTreeMap<String, String> = with_paths.map(|path| (path.clone(), file_name(path.as_ref()))).collect();
    let shipped = linkage.needed.iter().filter_map(|name| contents.libraries.get(&file_name(name.as_ref())));
    let mut wanted = Vec::from_iter(shipped.map(|library| from_origin(here.as_str(), library.parent().as_str())));
    let kept = kept_entries(&old, place.as_str().matches('/').count());
    let is_given = contents.given.contains_key(place);
    let is_relative = old.split(':').all(|entry| entry.starts_with('$')) || old.is_empty();
    let finds = |folder: &String| kept.iter().any(|entry| entry.trim_end_matches('/') == folder);
    if !is_given && is_relative && needed.is_empty() && wanted.iter().all(finds) {
        return None;
    }
    // For what it opens as it runs.
    wanted.extend(moved_folders(contents, from, &old).iter().map(|folder| from_origin(here.as_str(), folder.as_str())));
    let all = contents.libraries.values().map(|library| library.parent());
    wanted.extend(
        all.filter(|folder| folder.as_str() == LIB || *folder == here)
            .map(|folder| from_origin(here.as_str(), folder.as_str())),
    );
    let search_path = unique(wanted.into_iter().chain(kept)).join(":");
    // A program that is linked statically has no loader to read it.
    (search_path != old && !linkage.needed.is_empty() || !needed.is_empty()).then(|| Changes {
        needed,
        search_path,
        ..Changes::default()
    })
}

fn write_file(contents: &Contents, place: &RelPath, from: &Path, to: &Path) -> Result<()> {
    let linkage = Linkage::read(from)?;
    match linkage.as_ref().and_then(|linkage| Some((changes(contents, place, from, linkage)?, linkage))) {
        Some((changes, linkage)) => {
            let relinked = relink(fs_err::read(from)?, linkage.search_path.clone().unwrap_or_default().1, &changes);
            fs_err::write(to, relinked.map_err(|error| error.context(format!("cannot rewrite {}", from.display())))?)?;
        }
        None => drop(fs_err::copy(from, to)?),
    }
    let usual = if files::is_executable(&fs_err::metadata(from)?) { 0o755 } else { 0o644 };
    files::set_mode(to, usual & contents.given.get(place).unwrap_or(&usual))
}

/// People edit a bundle's settings and scripts where they lie. A binary that was stripped there is no loss.
fn keep_edits(folder: &ResultFolder, out_dir: &Path, new: &BTreeMap<RelPath, Digest>) -> Result<()> {
    let would_be_lost = |(place, digest): &(&RelPath, &Digest)| {
        let path = out_dir.join(place);
        folder.is_edited(place)
            && Linkage::read(&path).is_ok_and(|linkage| linkage.is_none())
            && Digest::of_file(&path).is_ok_and(|now| now != **digest)
    };
    let edited =
        Vec::from_iter(new.iter().filter(would_be_lost).map(|(place, _)| out_dir.join(place).display().to_string()));
    if edited.is_empty() {
        return Ok(());
    }
    Err(invalid!("the bundle would replace your changes to {}", list_some(edited, 10))
        .help("make them in the original too, or move that file away"))
}

/// Returns its size.
pub async fn write(contents: &Contents, store: &Store, out_dir: &Path) -> Result<u64> {
    let (mut folder, mut digests, mut size) = (ResultFolder::open(store, out_dir).await?, BTreeMap::new(), 0);
    for (place, entry) in &contents.entries {
        let to = folder.stage(place)?;
        let digest = match entry {
            Entry::File(from) => write_file(contents, place, from, &to).and_then(|()| Digest::of_file(&to))?,
            Entry::Link(target) => os::symlink(target, &to).map(|()| Mark::link_digest(target))?,
        };
        size += fs_err::symlink_metadata(&to)?.len();
        digests.insert(place.clone(), digest);
    }
    keep_edits(&folder, out_dir, &digests)?;
    let mark = Mark::new(digests);
    folder.check_room(contents.entries.keys(), &mark)?;
    folder.commit(mark).map(|()| size)
}
