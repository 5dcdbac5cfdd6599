//! Checks that a resolution is consistent. A merge or an edit can leave valid JSON that the solver would never write.

use std::collections::BTreeSet;

use super::format::{Component, FILE, Lock, Resolution};
use super::solve::spec_name;
use crate::base::{Error, Version};
use crate::config::TORCH;
use crate::cuda::Tables;
use crate::fetch::{Package, Registry};

const NVCC: [&str; 3] = ["cuda-nvcc-tools", "cuda_nvcc", "nvidia-cuda-nvcc"];
const CUDART: [&str; 3] = ["cuda-cudart", "cuda_cudart", "nvidia-cuda-runtime"];

fn described<'a>(lock: &'a Lock, ids: impl IntoIterator<Item = &'a String>) -> Vec<&'a Package> {
    ids.into_iter().filter_map(|id| lock.packages.get(id)).collect()
}

fn version_of(packages: &[&Package], name: &str) -> Option<Version> {
    packages.iter().find(|package| package.name == name).map(|package| package.numbers())
}

/// Whether a library from another source takes the place of this conda package.
fn is_stood_in_for(name: &str, among: &[&Package]) -> bool {
    let Ok(tables) = Tables::load(None) else { return false };
    let others = among.iter().filter(|package| package.source != Registry::CondaForge);
    others
        .filter_map(|one| tables.library_in(&one.name))
        .any(|library| tables.libraries[library].conda_names().contains(&name))
}

/// The first dependency of `packages` that `among` lacks.
fn unmet(packages: &[&Package], among: &[&Package]) -> Option<String> {
    let names: BTreeSet<&str> = among.iter().map(|package| package.name.as_str()).collect();
    // Virtual packages start with `__`, and a spec with a condition may not apply.
    let is_plain = |spec: &&String| !spec.starts_with("__") && !spec.contains(['[', ';']);
    let is_missing = |name: &String| {
        !names.contains(name.as_str())
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_.-".contains(c))
            && !is_stood_in_for(name, among)
    };
    packages.iter().find_map(|package| {
        let missing = package.depends.iter().filter(is_plain).map(|spec| spec_name(spec)).find(is_missing)?;
        Some(format!("lacks {missing}, which {} needs", package.name))
    })
}

fn wrong(what: &str, label: Option<&Version>, real: &Version) -> Option<String> {
    Some(format!("says {what} {}, but has {real}", label.map_or("null".to_owned(), Version::to_string)))
}

impl Resolution {
    /// Checks for the top-level packages that every toolchain and runtime has, as no dependency reveals their absence.
    fn lacks_a_root(&self, toolchain: &[&Package], runtime: &[&Package]) -> Option<String> {
        let target = self.slot.platform.conda();
        let build = self.slot.build.conda();
        let mut roots = strings![format!("gxx_impl_{target}"), format!("sysroot_{target}"), format!("sysroot_{build}")];
        if self.source == "conda-forge" {
            roots.extend(strings!["cuda-nvcc-impl", format!("cuda-driver-dev_{target}")]);
        }
        // A source may have no bash, and nothing else brings readline.
        if version_of(toolchain, "readline").is_some() {
            roots.push("bash".to_owned());
        }
        let has = |packages: &[&Package], names: &[&str]| {
            packages.iter().any(|package| package.source == Registry::Path || names.contains(&package.name.as_str()))
        };
        let missing = match roots.iter().find(|name| version_of(toolchain, name).is_none()) {
            Some(name) => name,
            None if !has(toolchain, &NVCC) => "nvcc",
            None if !has(runtime, &CUDART) => "the CUDA runtime",
            None if version_of(runtime, "libstdcxx").is_none() => "libstdcxx",
            None => return None,
        };
        Some(format!("lacks {missing}"))
    }

    fn nvcc(&self, lock: &Lock) -> Option<Version> {
        let toolchain = described(lock, &self.toolchain);
        NVCC.iter().find_map(|name| version_of(&toolchain, name))
    }

    /// The release that its nvcc belongs to, with that nvcc, if the label names another.
    fn real_release(&self, lock: &Lock) -> Option<(Version, Version)> {
        let nvcc = self.nvcc(lock)?;
        let is_other_minor = nvcc.first(2) != self.cuda.first(2);
        // Only conda-forge's patch releases are told by the tables.
        if !is_other_minor && (self.source != "conda-forge" || self.cuda.precision() < 3) {
            return None;
        }
        let (tables, runtime) = (Tables::load(None).ok()?, described(lock, &self.runtime));
        let cudart = CUDART.iter().find_map(|name| version_of(&runtime, name));
        let release = tables.release_of(&nvcc, |one| Some(one) == cudart.as_ref());
        let labelled = tables.toolkit(&self.cuda).and_then(|row| row.releases.get(&self.cuda));
        let is_other_patch = release.precision() > 2 && labelled.is_some_and(|(its, _)| *its != nvcc);
        (is_other_minor || is_other_patch).then_some((release, nvcc))
    }

    fn wrong_host(&self, toolchain: &[&Package]) -> Option<String> {
        let target = self.slot.platform.conda();
        for name in [format!("gxx_impl_{target}"), format!("gcc_impl_{target}")] {
            let gcc = version_of(toolchain, &name)?;
            if self.gcc.as_ref() != Some(&gcc) {
                return wrong("gcc", self.gcc.as_ref(), &gcc);
            }
        }
        let sysroot = version_of(toolchain, &format!("sysroot_{target}"))?;
        if self.glibc.as_ref().is_none_or(|glibc| *glibc < sysroot) {
            return wrong("glibc", self.glibc.as_ref(), &sysroot);
        }
        None
    }

    fn wrong_label(&self, lock: &Lock) -> Option<String> {
        if let Some((_, nvcc)) = self.real_release(lock) {
            return wrong("CUDA", Some(&self.cuda), &nvcc);
        }
        for (name, component) in self.libraries.iter().chain(&self.tools) {
            // A directory's package has no version of its own, and a library's may be listed with the toolchain.
            let is_it = |one: &&Package| {
                Version::leading(&one.version) == component.version || one.numbers() == component.version
            };
            let is_folder = described(lock, &component.packages).iter().any(|one| one.source == Registry::Path);
            let holders = component.packages.iter().chain(&self.toolchain).chain(&self.runtime);
            if !is_folder && !described(lock, holders).iter().any(is_it) {
                return Some(format!("says {name} {}, but has no such package", component.version));
            }
        }
        None
    }

    /// Another version of a declared library, which a program may load in its place. Of torch's, only headers are used.
    fn second_version(&self, lock: &Lock) -> Option<String> {
        if self.libraries.len() < 2 {
            return None;
        }
        let tables = Tables::load(None).ok()?;
        let ids = self.libraries.iter().filter(|(name, _)| *name != TORCH).flat_map(|(_, one)| &one.packages);
        described(lock, ids).into_iter().find_map(|package| {
            let name = tables.library_in(&package.name)?;
            let (declared, other) = (self.libraries.get(name)?, package.numbers());
            let is_second = other != declared.version && !declared.packages.contains(&package.id());
            is_second.then(|| format!("has both {} {} and {other}", tables.title(name), declared.version))
        })
    }

    /// NVIDIA's archives and wheels declare no dependencies, so a lost one shows only as an unreferenced package.
    fn lost_archive(&self, lock: &Lock, orphans: &[&Package]) -> Option<String> {
        let own = described(lock, self.package_ids());
        let was_ours = |orphan: &&&Package| {
            own.iter().any(|one| one.source == orphan.source) && version_of(&own, &orphan.name).is_none()
        };
        let mut archives = orphans.iter().filter(|one| matches!(one.source, Registry::Nvidia | Registry::Pypi));
        archives.find(was_ours).map(|orphan| format!("lacks {}", orphan.name))
    }

    /// What is wrong with it, if anything.
    fn damage(&self, lock: &Lock, orphans: &[&Package]) -> Option<String> {
        if let Some(id) = self.package_ids().find(|id| !lock.packages.contains_key(*id)) {
            return Some(format!("names {id}, which the lock does not describe"));
        }
        let wrong_version = || self.wrong_label(lock).or_else(|| self.second_version(lock));
        if !self.slot.platform.can_be_built() {
            return wrong_version();
        }
        let toolchain = described(lock, &self.toolchain);
        let runtime = described(lock, &self.runtime);
        let mut names = BTreeSet::new();
        if let Some(twice) = toolchain.iter().find(|one| one.source == Registry::CondaForge && !names.insert(&one.name))
        {
            return Some(format!("lists {} twice", twice.name));
        }
        let incomplete = |component: &Component| {
            let own = described(lock, &component.packages);
            unmet(&own, &[&own[..], &toolchain, &runtime].concat())
        };
        self.lacks_a_root(&toolchain, &runtime)
            .or_else(|| unmet(&toolchain, &toolchain))
            .or_else(|| unmet(&runtime, &runtime))
            .or_else(|| self.libraries.values().chain(self.tools.values()).find_map(incomplete))
            .or_else(|| self.wrong_host(&toolchain))
            .or_else(wrong_version)
            .or_else(|| self.lost_archive(lock, orphans))
    }

    /// Marks it to be solved again, preferring the packages that the lock still has.
    fn reopen(&mut self, lock: &Lock) {
        if let Some((release, _)) = self.real_release(lock) {
            self.cuda = release;
        }
        let place = |package: &Package| (package.name.clone(), package.path.split('/').next().map(str::to_owned));
        let mut held: BTreeSet<_> = described(lock, self.package_ids()).into_iter().map(place).collect();
        let others = lock.orphans().into_iter().chain(lock.packages.values());
        self.toolchain.extend(others.filter(|package| held.insert(place(package))).map(Package::id));
        self.is_stale = true;
    }
}

impl Lock {
    /// Describes the first damaged resolution. If the lock may change, each damaged one is marked to be solved again.
    pub(super) fn find_damage(&mut self, may_move: bool) -> Option<Error> {
        let orphans = self.orphans();
        let settled = self.resolutions.iter().enumerate().filter(|(_, one)| !one.is_stale);
        let damaged: Vec<(usize, String)> =
            settled.filter_map(|(at, one)| Some((at, one.damage(self, &orphans)?))).collect();
        let (first, why) = damaged.first().map(|(at, why)| (&self.resolutions[*at].slot, why))?;
        let error = failed!("{FILE} is damaged: `{}` on {} {why}", first.name, first.platform);
        if may_move {
            let before = self.clone();
            for (at, _) in &damaged {
                self.resolutions[*at].reopen(&before);
            }
        }
        Some(error)
    }

    /// The packages that no resolution or input refers to.
    fn orphans(&self) -> Vec<&Package> {
        let used: BTreeSet<&String> = self.package_ids().collect();
        self.packages.iter().filter(|(id, _)| !used.contains(id)).map(|(_, package)| package).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Text;

    fn examples() -> Vec<Lock> {
        let paths = std::fs::read_dir("examples").unwrap().map(|entry| entry.unwrap().path().join("cudabuild.lock"));
        paths.map(|path| Lock::parse(&Text::read(&path, "lock").unwrap()).unwrap()).collect()
    }

    fn is_damaged(lock: &Lock, at: usize) -> bool {
        lock.resolutions[at].damage(lock, &lock.orphans()).is_some()
    }

    #[test]
    fn a_solved_lock_is_whole_until_it_loses_any_line_of_a_toolchain() {
        for lock in examples() {
            assert!((0..lock.resolutions.len()).all(|at| !is_damaged(&lock, at)));
            for line in 0..lock.resolutions[0].toolchain.len() {
                let mut damaged = lock.clone();
                let lost = damaged.resolutions[0].toolchain.remove(line);
                assert!(is_damaged(&damaged, 0), "{lost}");
            }
        }
    }

    #[test]
    fn a_label_must_be_its_packages_version() {
        let lock = examples().into_iter().find(|lock| lock.resolutions[0].cudnn().is_some()).unwrap();
        let edits: [fn(&mut Resolution); 6] = [
            |one| one.gcc = Some(Version::leading("9.9")),
            |one| one.gcc = None,
            |one| one.glibc = Some(Version::leading("2.17")),
            |one| one.cuda = Version::leading("12.1"),
            |one| one.cuda = Version::leading("12.9.0"),
            |one| one.libraries.get_mut("cudnn").unwrap().version = Version::leading("8.1"),
        ];
        for edit in edits {
            let mut damaged = lock.clone();
            edit(&mut damaged.resolutions[0]);
            assert!(is_damaged(&damaged, 0));
        }
    }
}
