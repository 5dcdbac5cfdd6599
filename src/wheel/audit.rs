//! Checks that a wheel's binaries will load wherever its tags and its requirements say.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::loading::Binary;
use super::surroundings::Surroundings;
use crate::base::{Platform, Result, list};
use crate::inspect::{self, Linkage, Manylinux, Symbol, demangled};

const SHOWN: usize = 10;

fn listed<'a>(symbols: impl IntoIterator<Item = &'a Symbol>) -> String {
    let mut names: Vec<String> = symbols.into_iter().map(|one| demangled(&one.name)).collect();
    names.sort();
    let more = (names.len() > SHOWN).then(|| format!("and {} more", names.len() - SHOWN));
    names.into_iter().take(SHOWN).chain(more).map(|line| format!("  {line}\n")).collect()
}

pub struct Audit<'a> {
    surroundings: &'a Surroundings<'a>,
    binaries: &'a [Binary],
    read: HashMap<PathBuf, Option<Rc<Linkage>>>,
}

/// What the binaries take from torch.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum TorchUse {
    Nothing,
    StableAbi,
    Anything,
}

impl<'a> Audit<'a> {
    pub fn new(surroundings: &'a Surroundings<'a>, binaries: &'a [Binary]) -> Self {
        Self { surroundings, binaries, read: HashMap::new() }
    }

    fn linkage(&mut self, path: &Path) -> Result<Option<Rc<Linkage>>> {
        if !self.read.contains_key(path) {
            self.read.insert(path.to_owned(), Linkage::read(path)?.map(Rc::new));
        }
        Ok(self.read[path].clone())
    }

    fn check_versions(&self, binary: &Binary) -> Result<()> {
        let (policy, linkage) = (&self.surroundings.policy, &binary.linkage);
        let machine =
            if policy.platform == Platform::ArmLinux { object::elf::EM_AARCH64 } else { object::elf::EM_X86_64 };
        if linkage.machine != machine.0 {
            return Err(
                failed!("{} is not built for {}", binary.name, policy.platform).help("leave it out of the package")
            );
        }
        let too_new = linkage
            .versions
            .iter()
            .filter(|(version, library)| Manylinux::has_library(library) && !policy.allows(version));
        let too_new: Vec<&String> = too_new.map(|(version, _)| version).collect();
        let Some(advice) = too_new
            .iter()
            .map(|version| policy.advice(version))
            .max_by_key(|advice| (advice.starts_with("no"), advice.clone()))
        else {
            return Ok(());
        };
        let symbols = linkage
            .undefined
            .iter()
            .filter(|one| one.version.as_ref().is_some_and(|version| too_new.contains(&version)));
        Err(failed!("{} needs {}, which {} lacks", binary.name, list(&too_new), policy.tag())
            .with_output(listed(symbols))
            .help(advice))
    }

    /// The libraries that are loaded with a binary, as far as they are at hand.
    fn loaded_with(&mut self, binary: &Binary) -> Result<Vec<(String, Rc<Linkage>)>> {
        let python = self.surroundings.python.clone();
        let mut loaded = Vec::from_iter(self.linkage(&python)?.map(|linkage| ("python".to_owned(), linkage)));
        let of_wheel = self.binaries.iter().flat_map(|one| &one.linkage.needed);
        let mut pending: Vec<String> = of_wheel
            .chain(&binary.linkage.needed)
            .chain(loaded.iter().flat_map(|(_, one)| &one.needed))
            .cloned()
            .collect();
        while let Some(name) = pending.pop() {
            if loaded.iter().all(|(known, _)| *known != name)
                && let Some(path) = self.surroundings.find(&name)
                && let Some(linkage) = self.linkage(&path)?
            {
                pending.extend(linkage.needed.iter().cloned());
                loaded.push((name, linkage));
            }
        }
        Ok(loaded)
    }

    /// Returns the symbols that it takes from torch's libraries.
    fn check_symbols(&mut self, binary: &'a Binary) -> Result<Vec<&'a Symbol>> {
        // The linker gives a symbol a version only from a library that has it.
        let plain = binary.linkage.undefined.iter().filter(|one| one.version.is_none());
        let (mut open, mut of_torch): (HashMap<&str, &Symbol>, _) =
            (plain.map(|one| (one.name.as_str(), one)).collect(), Vec::new());
        for defined in self.binaries.iter().flat_map(|one| &one.linkage.defined) {
            open.remove(defined.name.as_str());
        }
        for (name, library) in self.loaded_with(binary)? {
            let found = library.defined.iter().filter_map(|one| open.remove(one.name.as_str()));
            let is_torchs = name.starts_with("libtorch") || name.starts_with("libc10");
            of_torch.extend(found.filter(|_| is_torchs));
        }
        if open.is_empty() {
            return Ok(of_torch);
        }
        let locked = &self.surroundings.setup.resolution;
        let torch = locked.torch_version().map(|version| format!("torch {version}, ")).unwrap_or_default();
        let python = locked.python().cloned().unwrap_or_default().first(2);
        let error = failed!(
            "{} uses symbols that {torch}Python {python} and its libraries lack, so it would not import",
            binary.name
        );
        Err(error
            .with_output(listed(open.into_values()))
            .help("add the source that defines them, or link the library that has them, as with `deps`"))
    }

    /// `is_abi3` is what the wheel's tag claims, and `stable` are the binaries that claim torch's stable ABI.
    pub fn run(mut self, is_abi3: bool, stable: &HashSet<String>) -> Result<TorchUse> {
        let mut most = TorchUse::Nothing;
        for binary in self.binaries {
            let name = &binary.name;
            if inspect::read(&binary.file).is_ok_and(|units| inspect::is_partial(&units)) {
                let error =
                    invalid!("{name} cannot be shipped, as it holds code that was built with only some kernels");
                return Err(error.help("build it without --kernels or -DCUDABUILD_KERNELS"));
            }
            self.check_versions(binary)?;
            if is_abi3 && binary.linkage.needed.iter().any(|library| library == "libtorch_python.so") {
                let error =
                    failed!("{name} links libtorch_python.so, which is built for one Python, so it is not abi3");
                return Err(
                    error.help("register its operators with TORCH_LIBRARY and not with pybind11, or do without abi3")
                );
            }
            let of_torch = self.check_symbols(binary)?;
            let unstable: Vec<&Symbol> = of_torch.iter().copied().filter(|one| one.name.starts_with("_Z")).collect();
            if stable.contains(name) && !unstable.is_empty() {
                let error = failed!("{name} uses symbols outside torch's stable ABI").with_output(listed(unstable));
                return Err(
                    error.help("keep to <torch/csrc/stable/> and <torch/headeronly/>, or remove `torch-stable-abi`")
                );
            }
            let needs_torch = binary.linkage.needed.iter().any(|library| self.surroundings.torch.contains_key(library));
            let own = match () {
                () if stable.contains(name) => TorchUse::StableAbi,
                () if needs_torch || !of_torch.is_empty() => TorchUse::Anything,
                () => TorchUse::Nothing,
            };
            most = if own > most { own } else { most };
        }
        Ok(most)
    }
}
