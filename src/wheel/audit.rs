//! Checks that a wheel's binaries will load wherever its tags and its requirements say.

use std::collections::HashSet;

use super::loading::Binary;
use super::stable_abi::StableAbi;
use super::surroundings::Surroundings;
use crate::base::{Platform, Result, list};
use crate::inspect::{self, Linkage, Manylinux, Symbol, demangled, is_torchs, load_all};

const SHOWN: usize = 10;

fn listed<'a>(symbols: impl IntoIterator<Item = &'a Symbol>) -> String {
    lines(symbols.into_iter().map(|one| demangled(&one.name)).collect())
}

fn lines(mut names: Vec<String>) -> String {
    names.sort();
    let more = (names.len() > SHOWN).then(|| format!("and {} more", names.len() - SHOWN));
    names.into_iter().take(SHOWN).chain(more).map(|line| format!("  {line}\n")).collect()
}

/// What the binaries take from torch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TorchUse {
    Nothing,
    StableAbi,
    Anything,
}

fn check_platform(Binary { name, linkage, .. }: &Binary, policy: &Manylinux) -> Result<()> {
    let machine = if policy.platform == Platform::ArmLinux { object::elf::EM_AARCH64 } else { object::elf::EM_X86_64 };
    if linkage.machine != machine.0 {
        return Err(failed!("{name} is not built for {}", policy.platform).help("leave it out of the package"));
    }
    let of_platform = linkage.versions.iter().filter(|(_, library)| Manylinux::has_library(library));
    let too_new: Vec<&str> =
        of_platform.map(|(version, _)| version.as_str()).filter(|one| !policy.allows(one)).collect();
    if too_new.is_empty() {
        return Ok(());
    }
    let symbols =
        linkage.undefined.iter().filter(|one| one.version.as_deref().is_some_and(|one| too_new.contains(&one)));
    let error = failed!("{name} needs {}, which {} lacks", list(&too_new), policy.tag());
    Err(error.with_output(listed(symbols)).help(policy.advice(&too_new)))
}

fn check_is_whole(Binary { name, file, .. }: &Binary) -> Result<()> {
    if inspect::read(file).is_ok_and(|units| inspect::is_partial(&units)) {
        let error = invalid!("{name} cannot be shipped, as it holds code that was built with only some kernels");
        return Err(error.help("build it without --kernels or -DCUDABUILD_KERNELS"));
    }
    Ok(())
}

fn undefined(name: &str, symbols: Vec<&Symbol>, surroundings: &Surroundings) -> crate::base::Error {
    let locked = &surroundings.setup.resolution;
    let torch = locked.torch_version().map(|version| format!("torch {version}, ")).unwrap_or_default();
    let python = locked.python().cloned().unwrap_or_default().first(2);
    failed!("{name} would not import, as it uses symbols that {torch}Python {python} and its own libraries lack")
        .with_output(listed(symbols))
        .help("add the source that defines them, or link the library that has them, as with `deps`")
}

/// `of_python` are the symbols that the binary takes from Python.
fn check_stable_abi(
    Binary { name, linkage, .. }: &Binary,
    of_python: &[&Symbol],
    promise: &StableAbi,
    tags: &str,
) -> Result<()> {
    if linkage.needed.iter().any(|library| library == "libtorch_python.so") {
        let error = failed!("{name} links libtorch_python.so, which is built for one Python, so it is not abi3");
        return Err(error.help("register its operators with TORCH_LIBRARY and not with pybind11, or do without abi3"));
    }
    let error =
        failed!("the wheel is tagged {tags}, but {name} would not load in every Python from {}", promise.oldest);
    let breaches = promise.breaches(of_python);
    if !breaches.is_empty() {
        let limit = format!("-DPy_LIMITED_API=0x03{:02X}0000", promise.oldest.part(1));
        return Err(error.with_output(lines(breaches)).help(format!("compile it with {limit}, or do without abi3")));
    }
    if name.contains(".cpython-") && name.ends_with(".so") {
        return Err(error.help("only one Python imports a file of that name, so have the build name it NAME.abi3.so"));
    }
    Ok(())
}

/// `tags` are the wheel's, and `stable` are the binaries that claim torch's stable ABI.
pub fn audit(
    binaries: &[Binary],
    surroundings: &Surroundings,
    tags: &[String; 3],
    stable: &HashSet<String>,
) -> Result<TorchUse> {
    let python = Linkage::read(&surroundings.python)?.unwrap_or_default();
    let own = || binaries.iter().map(|one| &one.linkage).chain([&python]);
    let loaded = load_all(own().flat_map(|one| &one.needed), |name| surroundings.find(name))?;
    let promise = StableAbi::promised_by(tags, &surroundings.setup.resolution.python().cloned().unwrap_or_default())?;
    let mut most = TorchUse::Nothing;
    for binary in binaries {
        let Binary { name, linkage, .. } = binary;
        check_is_whole(binary)?;
        check_platform(binary, &surroundings.policy)?;
        if let Some(promise) = &promise {
            let mut of_python = linkage.undefined_by(binaries.iter().map(|one| &one.linkage));
            of_python.retain(|one| one.name.trim_start_matches('_').starts_with("Py"));
            check_stable_abi(binary, &of_python, promise, &tags[..2].join("-"))?;
        }
        let lacking = linkage.undefined_by(own().chain(loaded.values()));
        if !lacking.is_empty() {
            return Err(undefined(name, lacking, surroundings));
        }
        let others = loaded.iter().filter(|(library, _)| !is_torchs(library)).map(|(_, linkage)| linkage);
        let mut of_torch = linkage.undefined_by(own().chain(others));
        if stable.contains(name) {
            // The stable ABI is a C interface.
            of_torch.retain(|one| one.name.starts_with("_Z"));
            if !of_torch.is_empty() {
                let error = failed!("{name} uses symbols outside torch's stable ABI").with_output(listed(of_torch));
                return Err(
                    error.help("keep to <torch/csrc/stable/> and <torch/headeronly/>, or remove `torch-stable-abi`")
                );
            }
            most = most.max(TorchUse::StableAbi);
        } else if !of_torch.is_empty() || linkage.needed.iter().any(|library| surroundings.torch.contains_key(library))
        {
            most = TorchUse::Anything;
        }
    }
    Ok(most)
}
