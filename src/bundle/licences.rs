//! Finds the licences of a bundle's binaries, by the package or the project that each came from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::contents::{Contents, Entry, file_name};
use crate::base::{Result, list_some, ui};
use crate::inspect::{Linkage, is_system_folder};
use crate::realize::is_licence;
use crate::store::{self, Listing, Store};

/// A package's name, and its licence files.
type Found = (String, Vec<PathBuf>);

/// How far above a file its project's or its installation's top may be.
const LEVELS: usize = 5;

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn licences_in(top: &Path) -> Vec<PathBuf> {
    let all = walkdir::WalkDir::new(top)
        .max_depth(4)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .map(|entry| entry.into_path());
    all.filter(|path| {
        path.is_file() && path.strip_prefix(top).is_ok_and(|within| is_licence(&within.to_string_lossy()))
    })
    .collect()
}

fn of_locked(file: &Path, locked: &[(String, PathBuf, Listing)]) -> Option<Found> {
    let (name, size) = (file_name(file), file.metadata().ok()?.len());
    let holds = |listing: &Listing| {
        listing.iter().any(|(path, entry)| {
            matches!(entry, store::Entry::File(one) if one.size == size && path.name().starts_with(&name))
        })
    };
    let (package, root, listing) = locked.iter().find(|(.., listing)| holds(listing))?;
    Some((
        package.clone(),
        listing.keys().filter(|path| is_licence(path.as_str())).map(|path| root.join(path)).collect(),
    ))
}

fn of_conda(file: &Path) -> Option<Found> {
    let top = file.ancestors().find(|top| top.join("conda-meta").is_dir())?;
    let within = serde_json::Value::from(file.strip_prefix(top).ok()?.to_str()?);
    let records =
        entries(&top.join("conda-meta")).filter_map(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok());
    let record: serde_json::Value =
        { records }.find(|one: &serde_json::Value| one["files"].as_array().is_some_and(|all| all.contains(&within)))?;
    Some((record["name"].as_str()?.to_owned(), licences_in(record["extracted_package_dir"].as_str()?.as_ref())))
}

fn of_wheel(file: &Path) -> Option<Found> {
    let top = file.ancestors().find(|top| top.ends_with("site-packages") || top.ends_with("dist-packages"))?;
    let line = format!("{},", file.strip_prefix(top).ok()?.display());
    let lists_it = |info: &PathBuf| {
        std::fs::read_to_string(info.join("RECORD")).is_ok_and(|all| all.lines().any(|one| one.starts_with(&line)))
    };
    let info = entries(top).find(lists_it)?;
    Some((file_name(&info).split('-').next()?.to_owned(), licences_in(&info)))
}

fn of_debian(file: &Path) -> Option<Found> {
    // A package lists its files by the paths from before /lib became a link.
    let spellings = [file.to_owned(), Path::new("/").join(file.strip_prefix("/usr").ok()?)];
    let said = String::from_utf8(Command::new("dpkg-query").arg("-S").args(spellings).output().ok()?.stdout).ok()?;
    let package = said.lines().find(|line| !line.starts_with("diversion"))?.split([':', ',']).next()?;
    let copyright = Path::new("/usr/share/doc").join(package).join("copyright");
    copyright.is_file().then(|| (package.to_owned(), vec![copyright]))
}

/// Stricter than for a package: among a user's files, `license.cpp` is source, and `license.txt` may be a key.
fn is_projects_licence(name: &str) -> bool {
    const FIRST: [&str; 7] = ["LICENSE", "LICENCE", "License", "Licence", "COPYING", "COPYING3", "EULA"];
    const LATER: [&str; 12] =
        ["txt", "md", "rst", "mit", "apache", "bsd", "gpl", "lgpl", "mpl", "lesser", "lib", "clause"];
    let mut words = name.split(['.', '-', '_']);
    words.next().is_some_and(|first| FIRST.contains(&first))
        && words.all(|word| word.parse::<u8>().is_ok() || LATER.contains(&word.to_lowercase().as_str()))
}

fn of_directory_above(file: &Path, store: &Store) -> Option<Found> {
    if file.starts_with(store.root()) || is_system_folder(file.parent()?) {
        return None;
    }
    let is_common = |top: &Path| top.components().count() < 3 || Some(top) == std::env::home_dir().as_deref();
    file.ancestors().skip(1).take(LEVELS).take_while(|top| !is_common(top)).find_map(|top| {
        let found = Vec::from_iter(entries(top).filter(|path| path.is_file() && is_projects_licence(&file_name(path))));
        (!found.is_empty()).then(|| (file_name(top), found))
    })
}

/// `locked` are the names and the directories of the project's packages.
pub fn add_licences(contents: &mut Contents, store: &Store, locked: Vec<(String, PathBuf)>) -> Result<()> {
    let locked: Vec<_> = locked
        .into_iter()
        .map(|(name, root)| Ok((name, root.clone(), store.listing(&root)?)))
        .collect::<Result<_>>()?;
    let (mut all, mut unknown) = (BTreeMap::new(), Vec::new());
    for (place, file) in contents.files().filter(|(_, file)| Linkage::read(file).is_ok_and(|linkage| linkage.is_some()))
    {
        let of_package =
            of_locked(file, &locked).or_else(|| of_wheel(file)).or_else(|| of_conda(file)).or_else(|| of_debian(file));
        match of_package.or_else(|| of_directory_above(file, store)).filter(|(_, files)| !files.is_empty()) {
            Some((package, files)) => {
                all.extend(
                    files.into_iter().map(|path| (format!("share/licenses/{package}/{}", file_name(&path)), path)),
                );
            }
            None if contents.given.contains_key(place) => {}
            None => unknown.push(place.name().to_owned()),
        }
    }
    if !unknown.is_empty() {
        let warning = failed!("no licence was found for {}", list_some(unknown, 10));
        ui::warn(warning.help("before you pass the bundle on, add theirs under share/licenses/"));
    }
    for (place, path) in all {
        contents.entries.entry(place.parse()?).or_insert(Entry::File(path));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn sources_and_keys_are_no_licences() {
        for name in ["LICENSE", "License.txt", "LICENCE.md", "LICENSE-APACHE-2.0", "COPYING.LESSER", "EULA.txt"] {
            assert!(super::is_projects_licence(name), "{name}");
        }
        for name in ["license.cpp", "license.txt", "License.h", "LICENSE.key", "LICENSE_KEY.txt", "LicenseServer"] {
            assert!(!super::is_projects_licence(name), "{name}");
        }
    }
}
