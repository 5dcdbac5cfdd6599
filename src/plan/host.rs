//! The host compile of a CUDA source in three steps, of which only the last and cheapest needs the fatbin.

use crate::compiler::Effects;
use crate::compiler::gcc::GCC;
use crate::compiler::nvcc::Wire;
use crate::compiler::text::FatbinSource;
use crate::exec::{Artifact, Keep, Step};

/// The flags that a compile of preprocessed text needs. `None` if one may read or write another file, or if the object's
/// bytes would differ.
fn after_preprocessing(flags: &[String]) -> Option<Vec<String>> {
    let mut args = GCC.parse(flags);
    args.0.retain(|arg| !arg.has(Effects::PREPROCESSOR) && !arg.is(&["-c"]));
    // Without optimisation gcc adds a `nop` wherever a debugger could stop, and macros change where that is.
    args.last("-O").filter(|level| !["0", "g"].contains(level))?;
    args.iter().all(|arg| arg.has(Effects::SELF_CONTAINED) && !arg.value.contains("native")).then(|| args.words())
}

/// Its paths are those in the root of the whole host step.
#[derive(Clone)]
pub struct HostParts {
    /// The file that hands the fatbin to gcc.
    pub fatbin_source: String,
    pub fatbin: Wire,
    pub stub: (String, Wire),
    /// `fatbinary` with no images. It tells the form of `fatbin_source` before any device code is ready.
    pub empty_fatbin: Step,
    /// The name that gcc would record for the main file.
    pub file_name: String,
    pub object: String,
    /// gcc with the flags for preprocessed text, in a step that has no files yet.
    gcc: Step,
}

impl HostParts {
    pub const TEXT: &str = "out/host.ii";
    pub const ASSEMBLY: &str = "out/host.s";

    /// `None` if the flags or the commands do not allow it. Debug information records the length of the fatbin.
    pub(super) fn new(mut gcc: Step, host: &Step, inputs: &[(String, Wire)], earlier: &[&Step]) -> Option<Self> {
        let [_, flags @ .., source, _, object] = host.argv.as_slice() else { return None };
        let flags = after_preprocessing(flags).filter(|_| source.ends_with(".cudafe1.cpp"))?;
        let input = |end| inputs.iter().find(|(path, _)| path.ends_with(end)).cloned();
        let (fatbin_source, Wire { step: fatbin_step, .. }) = input(".fatbin.c")?;
        let fatbinary = earlier[fatbin_step];
        let (fatbin, _) = fatbinary.outputs.iter().find(|(path, _)| path.ends_with(".fatbin"))?;
        let empty_fatbin = Step {
            label: fatbinary.label.with("empty-fatbin", ""),
            argv: fatbinary.argv.iter().filter(|flag| !flag.starts_with("--image")).cloned().collect(),
            outputs: vec![(fatbin_source.clone(), Keep::Stored)],
            ..fatbinary.clone()
        };
        gcc.argv.extend(flags);
        Some(Self {
            fatbin: Wire { step: fatbin_step, output: fatbin.clone() },
            stub: input(".stub.c")?,
            fatbin_source,
            empty_fatbin,
            file_name: source.rsplit('/').next()?.to_owned(),
            object: object.clone(),
            gcc,
        })
    }

    /// The whole host step, stopped after the preprocessor.
    pub fn preprocess(&self, host: &Step) -> Step {
        let change = |argument: &String| match argument.as_str() {
            "-c" => "-E".to_owned(),
            _ if *argument == self.object => Self::TEXT.to_owned(),
            _ => argument.clone(),
        };
        Step {
            label: host.label.with("host-preprocess", ""),
            argv: host.argv.iter().map(change).collect(),
            outputs: vec![(Self::TEXT.to_owned(), Keep::Transient)],
            keeps_other_files: false,
            ..host.clone()
        }
    }

    pub fn compile(&self, text: Artifact) -> Step {
        let mut step = self.gcc.with_input(Self::TEXT, text);
        step.argv.extend(strings!["-frandom-seed=0", "-S", Self::TEXT, "-o", Self::ASSEMBLY]);
        Step { outputs: vec![(Self::ASSEMBLY.to_owned(), Keep::Stored)], ..step }
    }

    pub fn assemble(&self, assembly: Artifact, fatbin: Artifact) -> Step {
        let mut step = self.gcc.with_input(Self::ASSEMBLY, assembly).with_input(FatbinSource::FATBIN, fatbin);
        step.argv.extend(strings!["-c", Self::ASSEMBLY, "-o", self.object]);
        // The assembly names the fatbin by its path in the root.
        if let Some(installed) = &mut step.installed {
            installed.directory = None;
        }
        Step { label: step.label.with("assemble", ""), ..step }
    }
}
