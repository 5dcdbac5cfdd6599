//! Makes each library that a wheel's binaries need loadable once the wheel is installed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::archive::{Content, DATA, Member, Wheel};
use super::surroundings::Surroundings;
use crate::base::{Result, ui, unique};
use crate::fetch::open::room_for_search_path;
use crate::inspect::{Linkage, Manylinux};

const DRIVER: [&str; 2] = ["libcuda.so.1", "libnvidia-ml.so.1"];

pub struct Binary {
    /// Its path in the wheel.
    pub name: String,
    pub file: PathBuf,
    pub linkage: Linkage,
}

#[derive(Default)]
pub struct Loading {
    pub binaries: Vec<Binary>,
    /// NVIDIA's wheels that must be installed too.
    pub requires: BTreeSet<String>,
}

/// The directory that a file of the wheel is installed in, from `site-packages`.
fn directory_of(name: &str) -> &str {
    let name =
        ["platlib/", "purelib/"].iter().find_map(|kind| name.strip_prefix(DATA)?.strip_prefix(kind)).unwrap_or(name);
    name.rsplit_once('/').map_or("", |(directory, _)| directory)
}

fn from_origin(from: &str, to: &str) -> String {
    let [from, to] = [from, to].map(|path| Vec::from_iter(path.split('/').filter(|part| !part.is_empty())));
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    [&["$ORIGIN"][..], &vec![".."; from.len() - shared], &to[shared..]].concat().join("/")
}

/// The entries of a search path that lead somewhere in `site-packages`. `depth` is that of the file's directory.
fn kept_entries(search_path: &str, depth: usize) -> Vec<String> {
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

    /// Bundles what nothing else brings, and gives each binary the search path that finds it all.
    pub fn arrange(wheel: &mut Wheel, surroundings: &Surroundings) -> Result<Self> {
        let (mut loading, mut next) = (Self::default(), 0);
        let mut inside: BTreeMap<String, String> = BTreeMap::new();
        for (name, member) in &wheel.members {
            loading.add(name, member)?;
            inside.insert(name.rsplit('/').next().unwrap_or_default().to_owned(), directory_of(name).to_owned());
        }
        while let Some(binary) = loading.binaries.get(next) {
            let (name, needed, old) =
                (binary.name.clone(), binary.linkage.needed.clone(), binary.linkage.search_path.clone());
            // `import torch` loads the first kind, so a binary with no room for their directories can do without.
            let (mut torchs, mut others) = (Vec::new(), Vec::new());
            for soname in needed.iter().filter(|one| !Manylinux::has_library(one) && !DRIVER.contains(&one.as_str())) {
                if let Some(directory) = inside.get(soname) {
                    others.push(directory.clone());
                } else if surroundings.torch.contains_key(soname) {
                    torchs.push("torch/lib".to_owned());
                } else if let Some(nvidias) = surroundings.nvidia_wheel(soname) {
                    if nvidias.requirement.is_some() { &mut others } else { &mut torchs }.push(nvidias.directory);
                    loading.requires.extend(nvidias.requirement);
                } else {
                    let (directory, member) = (format!("{}.libs", wheel.name), to_bundle(&name, soname, surroundings)?);
                    loading.add(&format!("{directory}/{soname}"), &member)?;
                    wheel.members.insert(format!("{directory}/{soname}"), member);
                    inside.insert(soname.clone(), directory.clone());
                    others.push(directory);
                }
            }
            if let Some(member) = wheel.members.get_mut(&name) {
                set_search_path(&name, member, old, [&others, &torchs])?;
            }
            next += 1;
        }
        Ok(loading)
    }
}

fn to_bundle(user: &str, soname: &str, surroundings: &Surroundings) -> Result<Member> {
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
    Member::of_file(&file)
}

/// Overwrites the old text, so that nothing in the file moves.
fn set_search_path(
    name: &str,
    member: &mut Member,
    old: Option<(String, std::ops::Range<usize>)>,
    directories: [&[String]; 2],
) -> Result<()> {
    let (own, (old, place)) = (directory_of(name), old.unwrap_or_default());
    let kept = kept_entries(&old, own.split('/').filter(|part| !part.is_empty()).count());
    let text = |directories: &[String]| {
        unique(kept.iter().cloned().chain(directories.iter().map(|to| from_origin(own, to)))).join(":")
    };
    let Some(new) = [text(&directories.concat()), text(directories[0])]
        .into_iter()
        .find(|new| new.is_empty() || new.len() < place.len())
    else {
        let error = failed!("{name} cannot find its libraries in {}", directories[0].join(" and "));
        return Err(
            error.help(format!("build it with the locked gcc, or link it with -Wl,-rpath,'{}'", text(directories[0])))
        );
    };
    if new != old {
        // An empty entry would mean the working directory.
        let new = if new.is_empty() && place.len() > "$ORIGIN".len() { "$ORIGIN" } else { &new };
        let mut bytes = member.bytes()?.into_owned();
        bytes[place.clone()].fill(0);
        bytes[place][..new.len()].copy_from_slice(new.as_bytes());
        member.content = Content::Bytes(bytes);
    }
    Ok(())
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
