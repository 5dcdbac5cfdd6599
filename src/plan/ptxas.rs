//! What the compile service must know of a `ptxas` step to run it kernel by kernel.

use crate::base::Version;
use crate::compiler::Effects;
use crate::compiler::nvcc::{PTXAS, Phase};
use crate::exec::{Artifact, Keep, Step};

/// Its paths are those in the step's root.
#[derive(Clone, Debug)]
pub struct Ptxas {
    pub ptx: String,
    pub cubin: String,
    /// How many words follow the program's name.
    arguments: usize,
    /// The first flag whose effect on a part is not known.
    pub unknown_flag: Option<String>,
    /// The releases whose cubins can be joined. The program need not be of nvcc's own.
    pub tested: Vec<Version>,
}

fn first_unknown<'a>(flags: impl Iterator<Item = &'a String>) -> Option<String> {
    PTXAS.parse(flags).iter().find(|arg| !arg.has(Effects::BY_KERNEL)).map(|arg| arg.words[0].clone())
}

impl Ptxas {
    /// A part's names are the same for every source, so that its kernels can serve any.
    const PART: &str = "out/part.ptx";
    const PARTS_CUBIN: &str = "out/part.cubin";

    /// `fill` gives a path of the dry run its real name. `None` if it does not make one cubin of one PTX file.
    pub(super) fn new(phase: &Phase, fill: impl Fn(&str) -> String, tested: &[Version]) -> Option<Self> {
        let ([ptx], [cubin]) = (phase.inputs.as_slice(), phase.outputs.as_slice()) else { return None };
        let is_flag = |word: &&String| ![&ptx.local, &cubin.local].contains(word) && *word != "-o";
        Some(Self {
            ptx: fill(&ptx.local),
            cubin: fill(&cubin.local),
            arguments: phase.argv.len() - 1,
            unknown_flag: first_unknown(phase.argv[1..].iter().filter(is_flag)),
            tested: tested.to_vec(),
        })
    }

    /// The same command for other PTX.
    pub fn part(&self, whole: &Step, kind: &str, ptx: Artifact) -> Step {
        let rename = |word: &String| match word {
            _ if *word == self.ptx => Self::PART.to_owned(),
            _ if *word == self.cubin => Self::PARTS_CUBIN.to_owned(),
            _ => word.clone(),
        };
        let others = whole.inputs.iter().filter(|(path, _)| *path != self.ptx).cloned();
        Step {
            label: whole.label.with(kind, &whole.label.arch),
            argv: whole.argv.iter().map(rename).collect(),
            inputs: others.chain([(Self::PART.to_owned(), ptx)]).collect(),
            outputs: vec![(Self::PARTS_CUBIN.to_owned(), Keep::Stored)],
            heavy: false,
            ..whole.clone()
        }
    }

    /// Has the program print its release.
    pub fn version(&self, whole: &Step) -> Step {
        let argv = [&whole.argv[..whole.argv.len() - self.arguments], &["--version".to_owned()]].concat();
        let label = whole.label.with("ptxas-version", "");
        Step { label, argv, inputs: Vec::new(), outputs: Vec::new(), heavy: false, ..whole.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_that_treat_each_kernel_by_itself_are_known() {
        let unknown = |line: &str| first_unknown(Vec::from_iter(line.split(' ').map(str::to_owned)).iter());
        assert_eq!(unknown("-arch=sm_80 -m64 -v -O2 --fmad false -maxrregcount=64 --Ofast-compile=max"), None);
        for flag in ["-c", "--compile-only", "-e=k", "-g", "-Onew", "--sanitize=memcheck", "-v2"] {
            assert_eq!(unknown(&format!("-m64 {flag} -v")).as_deref(), Some(flag));
        }
    }
}
