//! The user's own compiler flags.

use std::sync::Arc;

use serde::Serialize;

use super::flag_use;
use crate::base::{Result, Spanned};
use crate::compiler::gcc::{self, GCC};
use crate::compiler::nvcc::NVCC;
use crate::compiler::{Arg, Dialect, Effects, Language};
use crate::exec::Artifact;
use crate::sources::{FlagUse, View};

/// One compiler's flags, and what they make it consult.
#[derive(Clone, Serialize)]
pub struct Flags {
    pub words: Vec<String>,
    /// It follows from the words, and from files that reach a cache key as reads.
    #[serde(skip)]
    pub uses: Arc<FlagUse>,
    is_nvcc: bool,
}

fn dialect(is_nvcc: bool) -> &'static Dialect {
    if is_nvcc { &NVCC } else { &GCC }
}

impl Flags {
    pub fn new(words: Vec<String>, view: &View, is_nvcc: bool) -> Result<Self> {
        let read = |path: &str| view.file(path)?.map(|file| file.read()).transpose();
        let uses = flag_use::of(dialect(is_nvcc), &words, &read)?;
        Ok(Self { words, uses: Arc::new(uses), is_nvcc })
    }

    /// Whether a flag in the manifest itself asks about this machine's processor.
    pub fn asks_for_native(&self) -> bool {
        self.uses.is_native && self.words.iter().any(|flag| flag.contains("=native"))
    }

    /// Replaces `-march=native` and its kin, so that other machines can run the step and use its result.
    pub fn with_native_spelt_out(&self, expansion: &[String], view: &View) -> Result<Self> {
        let mut flags = self.words.clone();
        for (flag, start) in [("-march=native", "-m"), ("-mcpu=native", "-m"), ("-mtune=native", "-mtune=")] {
            let words: Vec<String> = expansion.iter().filter(|word| word.starts_with(start)).cloned().collect();
            let replace = |arg: Arg| match arg.words == [flag] {
                true => words.clone(),
                false => arg.words.iter().map(|word| word.replace(flag, &words.join(","))).collect(),
            };
            flags = dialect(self.is_nvcc).parse(flags).0.into_iter().flat_map(replace).collect();
        }
        Self::new(flags, view, self.is_nvcc)
    }
}

pub fn response_file<'a>(arguments: impl IntoIterator<Item = &'a String>) -> Artifact {
    Artifact::inline(gcc::response_file(arguments))
}

/// Each flag, with the word that starts it.
fn parsed(flags: &[Spanned<String>], is_nvcc: bool) -> impl Iterator<Item = (Arg, &Spanned<String>)> {
    let mut at = 0;
    dialect(is_nvcc).parse(flags.iter().map(|flag| &flag.value)).0.into_iter().map(move |arg| {
        let first = &flags[at];
        at += arg.words.len();
        (arg, first)
    })
}

/// What to write in place of a flag that cudabuild sets itself, or that would name a path outside the sandbox.
fn setting_for(arg: &Arg) -> Option<&'static str> {
    match arg.name() {
        _ if arg.has(Effects::ARCHITECTURE) => Some("`capabilities`"),
        "-rdc" | "-dc" => Some("`rdc = true`"),
        "-dlto" => Some("`lto = true`"),
        "-ccbin" => Some("`gcc` under [host]"),
        "-c" | "-S" | "-o" | "-E" | "-ptx" | "-cubin" | "-fatbin" | "-shared" => Some("the target's `kind`"),
        "-optix-ir" => Some("kind = \"optix-ir\""),
        "-I" | "-I-" | "-isystem" => Some("`include`"),
        _ => None,
    }
}

pub fn checked(flags: &[Spanned<String>], is_nvcc: bool) -> Result<Vec<String>> {
    let mut kept: Vec<Arg> = Vec::new();
    for (arg, flag) in parsed(flags, is_nvcc) {
        if let Some(instead) = setting_for(&arg) {
            let error = invalid!("`{}` cannot be given as a flag", flag.value);
            return Err(error.at(&flag.origin, "").help(format!("use {instead}")));
        }
        // nvcc warns of a second level, which overlays are bound to add.
        if is_nvcc && arg.is(&["-O"]) {
            kept.retain(|earlier| !earlier.is(&["-O"]));
        }
        // Phases are scheduled one by one, so threads would only multiply the memory.
        if !arg.is(&["-t"]) {
            kept.push(arg);
        }
    }
    Ok(kept.into_iter().flat_map(|arg| arg.words).collect())
}

/// nvcc's `-x cu`, in any spelling.
pub fn language_flag(flags: &[Spanned<String>]) -> Option<&Spanned<String>> {
    let chooses_cuda = |arg: &Arg| arg.is(&["-x"]) && arg.value == Language::Cuda.name() || arg.words == ["-x cu"];
    parsed(flags, true).find(|(arg, _)| chooses_cuda(arg)).map(|(_, flag)| flag)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(line: &str, is_nvcc: bool) -> Result<Vec<String>> {
        checked(&Vec::from_iter(line.split(' ').map(|flag| Spanned::by_default(flag.to_owned()))), is_nvcc)
    }

    #[test]
    fn only_nvccs_own_level_and_threads_are_dropped() {
        let line = "-O2 -Xptxas -O1 --threads 4 -t=2 -t2 --optimize 1 -O0";
        assert_eq!(check(line, true).unwrap(), ["-Xptxas", "-O1", "-O0"]);
    }

    #[test]
    fn a_flag_is_refused_in_every_spelling_and_never_as_a_value() {
        for flag in ["-dc", "--device-c", "--compile", "--output-file=x", "--system-include x", "-Ix", "--shared"] {
            assert!(check(flag, true).is_err() && check(&format!("-Xcompiler {flag}"), true).is_ok(), "{flag}");
        }
        assert!(["-isystemx", "--include-directory=x", "-ox"].iter().all(|flag| check(flag, false).is_err()));
    }
}
