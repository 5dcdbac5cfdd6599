//! The device link of a program or a library: what nvlink takes, and which of the user's flags it gets.

use indexmap::IndexMap;
use serde::Serialize;

use super::toolchain::{LockedLibrary, Toolchain};
use crate::base::Result;
use crate::compiler::Effects;
use crate::compiler::gcc::LINKER;
use crate::compiler::nvcc::{NVCC, OBJECTS, STEM};
use crate::config::{Target, TargetKind};
use crate::cuda::{Arches, Capability};
use crate::project::Dependencies;
use crate::sources::SourceFile;

/// The files of a link that no target compiled. Only their symbols tell whether they need a device link.
#[derive(Default, Serialize)]
pub struct Prebuilt {
    /// The objects and the archives among the link's inputs that its flags name.
    pub files: Vec<String>,
    /// What follows `-l`, which may be an archive of a locked library.
    pub names: Vec<String>,
}

#[derive(Serialize)]
pub struct DeviceLink {
    flags: Vec<String>,
    /// Whether a target among its parts has `rdc`. If not, only a prebuilt file can call for it.
    pub is_certain: bool,
    pub prebuilt: Prebuilt,
    /// Those that it makes cubins for.
    pub capabilities: Vec<Capability>,
    /// The targets' files, and the directories of objects, that it leaves out.
    left_out: Vec<String>,
    /// The static libraries whose objects it takes in their place. It follows from `left_out`.
    #[serde(skip)]
    pub opened_archives: Vec<String>,
}

/// Whether a static library has a target's objects among its members.
pub fn holds(archive: &Target, object: &Target) -> bool {
    object.kind == TargetKind::Object && archive.deps.iter().any(|held| held.value == object.name)
}

pub fn object_directory(target: &Target) -> String {
    format!("obj/{}/", target.name.replace(':', "@"))
}

/// Those of `flags` that concern the device link, each once and in one spelling.
fn concerning<'a>(flags: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut kept = IndexMap::new();
    for arg in NVCC.parse(flags).with(Effects::DEVICE_LINK) {
        let spelt = if arg.value.is_empty() { arg.name().to_owned() } else { format!("{}={}", arg.name(), arg.value) };
        kept.insert(if arg.has(Effects::LIST) { spelt.clone() } else { arg.name().to_owned() }, spelt);
    }
    // nvcc warns of the two together.
    if kept.contains_key("-G") {
        kept.shift_remove("-lineinfo");
    }
    kept.into_values().collect()
}

/// The static libraries that hold an object which another holds too. nvlink takes every member of an archive, so it
/// gets their objects one by one.
fn overlapping_archives(dependencies: &Dependencies) -> Vec<String> {
    let archives = || dependencies.absorbed().filter(|dep| dep.kind == TargetKind::StaticLibrary);
    let mut shared: Vec<&Target> = dependencies.absorbed().filter(|dep| dep.rdc).collect();
    shared.retain(|object| archives().filter(|archive| holds(archive, object)).count() > 1);
    archives()
        .filter(|archive| shared.iter().any(|object| holds(archive, object)))
        .map(|one| one.name.clone())
        .collect()
}

/// An object that an archive holds is not given to nvlink twice.
fn left_out(dependencies: &Dependencies, opened: &[String]) -> Vec<String> {
    let mut paths = Vec::new();
    for dep in &dependencies.below {
        if !dependencies.is_absorbed(dep) || opened.contains(&dep.name) {
            paths.extend(dep.linked_path());
        } else if dep.kind == TargetKind::StaticLibrary {
            let held = dependencies.below.iter().filter(|object| holds(dep, object));
            paths.extend(held.map(|object| object_directory(object)));
        }
    }
    paths
}

impl Prebuilt {
    /// `words` are the link's flags.
    pub fn new(words: &[String], inputs: &[SourceFile], locked: &[LockedLibrary]) -> Self {
        let flags = LINKER.parse(words);
        let asked = Vec::from_iter(flags.values("-l"));
        let is_named = |file: &&SourceFile| {
            let name = file.path.rsplit('/').next().unwrap_or_default();
            words.contains(&file.path) || asked.iter().any(|asked| Self::archive_name(asked) == name)
        };
        let files = inputs.iter().filter(|file| file.path.ends_with(".a") || file.path.ends_with(".o"));
        let mut names: Vec<String> = locked.iter().flat_map(|library| library.link.clone()).collect();
        if !locked.is_empty() {
            names.extend(asked.iter().map(|name| name.to_string()));
        }
        Self { files: files.filter(is_named).map(|file| file.path.clone()).collect(), names }
    }

    /// The archive that `-l` followed by `name` finds.
    pub fn archive_name(name: &str) -> String {
        name.strip_prefix(':').map_or_else(|| format!("lib{name}.a"), str::to_owned)
    }
}

impl DeviceLink {
    /// Its output's path among the link's files.
    pub const OBJECT: &str = "obj/device_link.o";

    /// The first of `parts` is the target that is linked, and `arches` gives a target's architectures.
    pub fn new(
        toolchain: &Toolchain,
        parts: &[&Target],
        dependencies: &Dependencies,
        prebuilt: Prebuilt,
        arches: impl Fn(&Target) -> Arches,
    ) -> Result<Option<Self>> {
        let relocatable: Vec<&Target> = parts.iter().copied().filter(|one| one.rdc).collect();
        let has_prebuilt = !prebuilt.files.is_empty() || !prebuilt.names.is_empty();
        let Some(target) = parts.first().filter(|_| has_prebuilt || !relocatable.is_empty()) else { return Ok(None) };
        let mut common = arches(relocatable.first().unwrap_or(target));
        for one in &relocatable {
            let own = arches(one).capabilities();
            common.codes.retain(|code| own.contains(&code.capability));
        }
        if common.codes.is_empty() {
            let error = invalid!("the relocatable parts of `{}` have no capability in common", target.name);
            return Err(relocatable.iter().fold(error, |error, one| error.at(&one.origin, "")));
        }
        // The target's own flags come last, so they win.
        let own = relocatable.iter().rev().chain([target]).flat_map(|one| &one.nvcc_flags).map(|flag| flag.as_str());
        let mut flags = strings!["-dlink", "-Xcompiler", "-fPIC"];
        flags.extend(concerning(toolchain.compress.as_deref().into_iter().chain(own)));
        if relocatable.iter().any(|one| one.lto) {
            flags.push("-dlto".to_owned());
        }
        flags.extend(common.gencode("sm"));
        let opened_archives = overlapping_archives(dependencies);
        let left_out = left_out(dependencies, &opened_archives);
        Ok(Some(Self {
            flags,
            is_certain: !relocatable.is_empty(),
            prebuilt,
            capabilities: common.cubins(),
            left_out,
            opened_archives,
        }))
    }

    /// nvcc's arguments, with a placeholder for the objects.
    pub fn arguments(&self) -> Vec<String> {
        [self.flags.clone(), strings![OBJECTS, "-o", format!("out/{STEM}.o")]].concat()
    }

    /// For a file of a target.
    pub fn takes(&self, path: &str) -> bool {
        !self.left_out.iter().any(|left| left == path || left.ends_with('/') && path.starts_with(left))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_that_concern_it_are_kept_and_the_last_value_wins() {
        let line = "-O3 --maxrregcount 64 -Xptxas -v -Xcompiler -w -lineinfo --ptxas-options=-v -Xptxas=-O1 -G \
            -maxrregcount=32 --use_fast_math -Xnvlink";
        assert_eq!(
            concerning(line.split_whitespace()),
            ["-maxrregcount=32", "-Xptxas=-v", "-Xptxas=-O1", "-G", "-Xnvlink"]
        );
    }
}
