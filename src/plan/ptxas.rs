//! What the compile service must know of a `ptxas` step to run it kernel by kernel.

use super::phases::Phase;
use crate::base::Version;
use crate::exec::{Artifact, Keep, Step};

/// The flags that treat each kernel by itself, in both spellings. The value of one in `WITH_VALUE` may be the next word.
const WITHOUT_VALUE: [[&str; 2]; 10] = [
    ["-lineinfo", "--generate-line-info"],
    ["-v", "--verbose"],
    ["-w", "--disable-warnings"],
    ["-Werror", "--warning-as-error"],
    ["-warn-spills", "--warn-on-spills"],
    ["-warn-lmem-usage", "--warn-on-local-memory-usage"],
    ["-suppress-stack-size-warning", "--suppress-stack-size-warning"],
    ["-disable-optimizer-consts", "--disable-optimizer-constants"],
    ["-no-bb-merge", "--dont-merge-basicblocks"],
    ["-m64", "--machine=64"],
];
const WITH_VALUE: [[&str; 2]; 11] = [
    ["-arch", "--gpu-name"],
    ["-O", "--opt-level"],
    ["-Ofc", "--Ofast-compile"],
    ["-fmad", "--fmad"],
    ["-maxrregcount", "--maxrregcount"],
    ["-regUsageLevel", "--register-usage-level"],
    ["-allow-expensive-optimizations", "--allow-expensive-optimizations"],
    ["-dlcm", "--def-load-cache"],
    ["-dscm", "--def-store-cache"],
    ["-flcm", "--force-load-cache"],
    ["-fscm", "--force-store-cache"],
];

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

fn first_unknown<'a>(mut flags: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    while let Some(flag) = flags.next() {
        let name = flag.split('=').next().unwrap_or_default();
        let is_level = flag.strip_prefix("-O").is_some_and(|level| level.parse::<u8>().is_ok());
        if WITH_VALUE.as_flattened().contains(&flag.as_str()) {
            flags.next();
        } else if !is_level
            && !WITH_VALUE.as_flattened().contains(&name)
            && !WITHOUT_VALUE.as_flattened().contains(&flag.as_str())
        {
            return Some(flag);
        }
    }
    None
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
            unknown_flag: first_unknown(phase.argv[1..].iter().filter(is_flag)).cloned(),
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
        let unknown = |line: &str| first_unknown(Vec::from_iter(line.split(' ').map(str::to_owned)).iter()).cloned();
        assert_eq!(unknown("-arch=sm_80 -m64 -v -O2 --fmad false -maxrregcount=64 --Ofast-compile=max"), None);
        for flag in ["-c", "--compile-only", "-e=k", "-g", "-Onew", "--sanitize=memcheck", "-v2"] {
            assert_eq!(unknown(&format!("-m64 {flag} -v")).as_deref(), Some(flag));
        }
    }
}
