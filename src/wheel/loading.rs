//! Makes each library that a wheel's binaries need loadable once the wheel is installed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::archive::{Content, DATA, Member, Wheel};
use super::relink::{Changes, relink};
use super::scripts::move_programs_into_site_packages;
use super::surroundings::{Supplier, Surroundings};
use crate::base::{Digest, Result, ui, unique};
use crate::inspect::{Linkage, Manylinux, comes_with_driver, is_torchs};
use crate::toolchain::for_develop::room_for_search_path;

pub struct Binary {
    /// Its path in the wheel.
    pub name: String,
    /// It is as it was built, and so is `linkage`.
    pub file: PathBuf,
    pub linkage: Linkage,
}

#[derive(Default)]
pub struct Loading {
    pub binaries: Vec<Binary>,
    /// NVIDIA's wheels that must be installed too.
    pub requires: BTreeSet<String>,
    /// The paths in the wheel of the libraries that were added to it.
    pub bundled: Vec<String>,
    /// The directories of the files that it came with, by their names.
    own: BTreeMap<String, Vec<String>>,
    /// The new name of each bundled library, by its old one.
    renamed: BTreeMap<String, String>,
    /// By file name, the new SONAME of each library that it came with and that a path alone cannot stand for.
    sonames: BTreeMap<String, String>,
}

/// The directory that a file of the wheel is installed in, from `site-packages`.
fn directory_of(name: &str) -> &str {
    let name =
        ["platlib/", "purelib/"].iter().find_map(|kind| name.strip_prefix(DATA)?.strip_prefix(kind)).unwrap_or(name);
    name.rsplit_once('/').map_or("", |(directory, _)| directory)
}

/// Installers put each directory of `.data/` in a place of their own choice. `None` for `site-packages`.
fn scheme_of(directory: &str) -> Option<&str> {
    directory.strip_prefix(DATA)?.split('/').next()
}

pub fn from_origin(from: &str, to: &str) -> String {
    let [from, to] = [from, to].map(|path| Vec::from_iter(path.split('/').filter(|part| !part.is_empty())));
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    [&["$ORIGIN"][..], &vec![".."; from.len() - shared], &to[shared..]].concat().join("/")
}

/// The entries of a search path that stay within the tree that a file lies in. `depth` is that of its directory.
pub fn kept_entries(search_path: &str, depth: usize) -> Vec<String> {
    let stays_inside = |entry: &&str| {
        let entry = entry.replace("${ORIGIN}", "$ORIGIN");
        let from = format!("{}x", "x/".repeat(depth)).parse::<crate::base::RelPath>().map(|file| file.parent());
        entry
            .strip_prefix("$ORIGIN")
            .zip(from.ok())
            .is_some_and(|(rest, from)| from.join(rest.trim_start_matches('/')).is_ok())
    };
    let room = room_for_search_path();
    search_path
        .split(':')
        .filter(|entry| *entry != room)
        .filter(stays_inside)
        .map(|entry| entry.trim_end_matches("/.").to_owned())
        .collect()
}

impl Loading {
    fn add(&mut self, name: &str, member: &Member) -> Result<()> {
        if let Content::File(file) = &member.content
            && let Some(linkage) = Linkage::read(file)?
        {
            self.binaries.push(Binary { name: name.to_owned(), file: file.clone(), linkage });
        }
        Ok(())
    }

    /// Returns its new name. A process has one library of each name, so no other wheel may have that.
    fn bundle(&mut self, wheel: &mut Wheel, user: &str, soname: &str, surroundings: &Surroundings) -> Result<String> {
        if let Some(name) = self.renamed.get(soname) {
            return Ok(name.clone());
        }
        let file = to_bundle(user, soname, surroundings)?;
        let name = unique_name(wheel, soname, &file)?;
        let (path, member) = (format!("{}/{name}", bundle_directory(wheel)), Member::of_file(&file)?);
        self.add(&path, &member)?;
        wheel.members.insert(path.clone(), member);
        self.bundled.push(path);
        self.renamed.insert(soname.to_owned(), name.clone());
        Ok(name)
    }

    /// Symbol versions are matched by name. And a link in a package becomes a copy in its wheel, of which the process must
    /// load only one, whichever it is asked for. Those get one more, under their common new name.
    fn give_sonames(&mut self, wheel: &mut Wheel) -> Result<()> {
        let linkages = || self.binaries.iter().map(|one| &one.linkage);
        let needed = BTreeSet::from_iter(linkages().flat_map(|one| &one.needed).map(String::as_str));
        let versioned = BTreeSet::from_iter(linkages().flat_map(|one| &one.versions).map(|one| &*one.1));
        let (mut alike, mut added) = (BTreeMap::<Digest, Vec<&Binary>>::new(), Vec::new());
        for binary in self.binaries.iter().filter(|one| self.own[file_name(&one.name)].len() == 1) {
            alike.entry(Digest::of_file(&binary.file)?).or_default().push(binary);
        }
        for copies in alike.into_values() {
            let Some(used) = copies.iter().find(|one| needed.contains(file_name(&one.name))) else { continue };
            if used.name.starts_with(DATA) || copies.len() == 1 && !versioned.contains(file_name(&used.name)) {
                continue;
            }
            let soname = unique_name(wheel, file_name(&used.name), &used.file)?;
            self.sonames.extend(copies.iter().map(|one| (file_name(&one.name).to_owned(), soname.clone())));
            added.extend((copies.len() > 1).then(|| (used.name.clone(), soname)));
        }
        for (original, soname) in added {
            let (path, member) = (Path::new(&original).with_file_name(&soname), wheel.members[&original].clone());
            self.add(&path.to_string_lossy(), &member)?;
            wheel.members.insert(path.to_string_lossy().into_owned(), member);
            self.own.insert(soname.clone(), vec![directory_of(&original).to_owned()]);
            self.sonames.insert(soname.clone(), soname);
        }
        Ok(())
    }

    /// What makes the binary at this place find its libraries.
    fn changes(
        &mut self,
        at: usize,
        wheel: &mut Wheel,
        surroundings: &Surroundings,
        is_for_any_torch: bool,
    ) -> Result<Changes> {
        let Binary { name, linkage, .. } = &self.binaries[at];
        let (name, needed, old) =
            (name.clone(), linkage.needed.clone(), linkage.search_path.clone().unwrap_or_default().0);
        let (here, mut changes, mut directories) = (directory_of(&name), Changes::default(), Vec::new());
        for soname in needed.iter().filter(|one| !Manylinux::has_library(one) && !comes_with_driver(one)) {
            if let Some((new, places)) = self.sonames.get(soname).and_then(|new| self.own.get_key_value(new)) {
                changes.needed.insert(soname.clone(), new.clone());
                directories.extend(places.clone());
            } else if let Some(places) = self.own.get(soname) {
                // The package may count on the file's name, so it is asked for by its path, which is no other
                // wheel's. glibc matches symbol versions only to a name, so that is then asked for too.
                if let [only] = &places[..]
                    && !here.starts_with(DATA)
                    && !only.starts_with(DATA)
                {
                    let (path, new) = (format!("{}/{soname}", from_origin(here, only)), self.sonames.get(soname));
                    changes.needed.insert(soname.clone(), new.unwrap_or(&path).clone());
                    changes.loaded_first.extend(new.map(|_| (soname.clone(), path)));
                }
                directories.extend(places.iter().find(|place| *place == here).or(places.last()).cloned());
            } else if surroundings.torch.contains_key(soname) && (is_torchs(soname) || !is_for_any_torch) {
                directories.push("torch/lib".to_owned());
            } else {
                match surroundings.supplier(soname) {
                    Some(Supplier::Wheel { requirement, directory }) => {
                        self.requires.insert(requirement);
                        directories.push(directory);
                    }
                    Some(Supplier::JetPack) => {}
                    None => {
                        changes.needed.insert(soname.clone(), self.bundle(wheel, &name, soname, surroundings)?);
                        directories.push(bundle_directory(wheel));
                    }
                }
            }
        }
        if let Some(other) = directories.iter().find(|other| scheme_of(other) != scheme_of(here)) {
            let error = failed!("{name} needs a library in {other}, and no path leads there in every installation");
            return Err(error.help("install both into the package, or link the library statically"));
        }
        let kept = kept_entries(&old, here.split('/').filter(|part| !part.is_empty()).count());
        changes.search_path =
            unique(kept.into_iter().chain(directories.iter().map(|to| from_origin(here, to)))).join(":");
        let bundled = self.bundled.contains(&name).then(|| file_name(&name).to_owned());
        changes.soname = bundled.or_else(|| self.sonames.get(file_name(&name)).cloned());
        Ok(changes)
    }

    /// Bundles what nothing else brings, and has each binary find it all. `is_for_any_torch` says that later releases
    /// of torch must do too, whose other libraries are not known.
    pub fn arrange(wheel: &mut Wheel, surroundings: &Surroundings, is_for_any_torch: bool) -> Result<Self> {
        let (mut loading, mut next) = (Self::default(), 0);
        move_programs_into_site_packages(wheel)?;
        for (name, member) in &wheel.members {
            loading.add(name, member)?;
            loading.own.entry(file_name(name).to_owned()).or_default().push(directory_of(name).to_owned());
        }
        loading.give_sonames(wheel)?;
        while next < loading.binaries.len() {
            let changes = loading.changes(next, wheel, surroundings, is_for_any_torch)?;
            let Binary { name, linkage, .. } = &loading.binaries[next];
            let (old, room) = linkage.search_path.clone().unwrap_or_default();
            let is_changed = changes.search_path != old || changes.soname.is_some() || !changes.needed.is_empty();
            if let Some(member) = wheel.members.get_mut(name).filter(|_| is_changed) {
                let relinked = relink(member.bytes()?.into_owned(), room, &changes);
                member.content =
                    Content::Bytes(relinked.map_err(|error| error.context(format!("cannot rewrite {name}")))?);
            }
            next += 1;
        }
        Ok(loading)
    }
}

fn unique_name(wheel: &Wheel, soname: &str, file: &Path) -> Result<String> {
    let hash = Digest::of(format!("{} {}", wheel.name, Digest::of_file(file)?));
    let (stem, end) = soname.split_at(soname.find(".so").unwrap_or(soname.len()));
    Ok(format!("{stem}-{hash:.12}{end}"))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn bundle_directory(wheel: &Wheel) -> String {
    format!("{}.libs", wheel.name)
}

fn to_bundle(user: &str, soname: &str, surroundings: &Surroundings) -> Result<PathBuf> {
    if soname.starts_with("libpython") {
        return Err(failed!("{user} links {soname}, which most Pythons lack")
            .help("do not link it; Python itself has the symbols"));
    }
    let Some(file) = surroundings.find(soname).filter(|_| !soname.contains('/')) else {
        let error =
            failed!("{user} needs {soname}, which neither the wheel, the lock nor {} has", surroundings.policy.tag());
        return Err(error.help("add its package under [libraries], or link it statically"));
    };
    ui::status("Bundling", soname);
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_paths_stay_within_site_packages() {
        assert_eq!(from_origin("pkg/ops", "torch/lib"), "$ORIGIN/../../torch/lib");
        assert_eq!(from_origin("pkg/ops", "pkg/lib"), "$ORIGIN/../lib");
        assert_eq!([from_origin("", "x.libs"), from_origin("pkg", "pkg")], ["$ORIGIN/x.libs", "$ORIGIN"]);
        let old = format!("/store/lib:$ORIGIN/../../lib:${{ORIGIN}}/../other:$ORIGIN/.:{}", room_for_search_path());
        assert_eq!(kept_entries(&old, 1), ["${ORIGIN}/../other", "$ORIGIN"]);
        assert_eq!(directory_of(".data/platlib/pkg/x.so"), "pkg");
    }
}
