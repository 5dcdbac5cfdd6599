//! gcc's libraries that a flag calls for, such as those of the sanitizers and of OpenMP.

use crate::base::unique;
use crate::compiler::gcc::GCC;
use crate::compiler::nvcc::NVCC;
use crate::compiler::{Arg, Effects};
use crate::config::{TORCH, Target};
use crate::project::Dependencies;

const ALWAYS_LINKED: [&str; 10] =
    ["libc", "libm", "libdl", "librt", "libpthread", "libstdc++", "libgcc", "libgcc_s", "libgcc_eh", "libgcov"];
/// Each library, with the starts of the link flags that load it.
const LOADED: [(&str, &[&str]); 4] = [
    ("libgomp", &["-fopenmp", "-fopenacc", "-ftree-parallelize-loops=", "-lgomp"]),
    ("libatomic", &["-latomic"]),
    ("libquadmath", &["-lquadmath"]),
    ("libitm", &["-fgnu-tm", "-litm"]),
];
/// Each library, with its name after `-fsanitize=`. Any other name there is a check of `libubsan`.
const SANITIZERS: [(&str, &str); 5] = [
    ("libasan", "address"),
    ("libhwasan", "hwaddress"),
    ("libtsan", "thread"),
    ("liblsan", "leak"),
    ("libubsan", "undefined"),
];

pub fn is_sanitizer(library: &str) -> bool {
    SANITIZERS.iter().any(|(known, _)| *known == library)
}

pub fn is_gccs(library: &str) -> bool {
    is_sanitizer(library) || LOADED.iter().any(|(known, _)| *known == library)
}

fn compile_flags(target: &Target) -> impl Iterator<Item = Arg> {
    let all = [(&NVCC, &target.nvcc_flags), (&GCC, &target.cxx_flags), (&GCC, &target.c_flags)];
    all.into_iter().flat_map(|(dialect, flags)| dialect.parse_all(flags.iter().map(|flag| &flag.value)).0)
}

/// The compile flags that a link must repeat. A sanitizer must be in the program even if only a shared library has it.
pub fn link_flags(target: &Target, dependencies: &Dependencies) -> Vec<String> {
    // An extension uses the OpenMP that torch has loaded, and a second one would ignore torch's settings.
    let has_torchs = target.extension.is_some() && dependencies.libraries.iter().any(|name| name == TORCH);
    let mut flags = Vec::new();
    for one in dependencies.below.iter().rev().copied().chain([target]) {
        let is_inside = one.name == target.name || dependencies.is_absorbed(one);
        let is_needed = |arg: &Arg| {
            arg.has(Effects::LINK_NEEDS)
                && (is_inside || arg.is(&["-fsanitize="]))
                && !(has_torchs && arg.is(&["-fopenmp"]))
        };
        flags.extend(compile_flags(one).filter(is_needed).flat_map(|arg| arg.words));
    }
    unique(flags)
}

/// The libraries that these link flags make a program load.
pub fn loaded_with(words: &[String]) -> Vec<&'static str> {
    let mut found = Vec::new();
    for word in words {
        let loads = |starts: &[&str]| starts.iter().any(|start| word.starts_with(start));
        found.extend(LOADED.iter().filter(|(_, starts)| loads(starts)).map(|(library, _)| *library));
        for check in word.strip_prefix("-fsanitize=").into_iter().flat_map(|list| list.split(',')) {
            found.push(SANITIZERS.iter().find(|(_, name)| *name == check).map_or("libubsan", |(library, _)| library));
        }
        let is_named = |library: &&str| word.strip_prefix("-l") == library.strip_prefix("lib");
        found.extend(SANITIZERS.iter().map(|(library, _)| *library).filter(is_named));
    }
    unique(found)
}

/// The libraries that gcc may add to a link with these flags.
pub fn linked_with(words: &[String]) -> Vec<&'static str> {
    [ALWAYS_LINKED.into(), loaded_with(words)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flag_loads_its_library() {
        let loaded = |line: &str| loaded_with(&shlex::split(line).unwrap());
        assert_eq!(loaded("-fsanitize=address,shift -fopenmp -lgomp"), ["libasan", "libubsan", "libgomp"]);
        assert_eq!(loaded("-ltsan -latomic"), ["libtsan", "libatomic"]);
        assert!(loaded("--coverage -lm -fsanitize-recover=all").is_empty());
    }
}
