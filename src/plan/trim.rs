//! Which compiles get trimmed headers, and the steps that this adds.

use std::sync::Arc;

use crate::base::{Version, replaced};
use crate::compiler::gcc::GCC;
use crate::compiler::nvcc::{CICC, Script, value_after};
use crate::compiler::text::{EMPTIED, LAYOUT_WARNINGS, NO_LAUNCH, RunsWhole, Side, TRIMMER, trim};
use crate::compiler::{Arg, Args, Effects, PhaseKind};
use crate::config::Trimming;
use crate::cuda::Tested;
use crate::exec::{Artifact, Keep, Label, Step, StepResult};

/// A CUDA source's text is trimmed from this size on. The toolkit's own headers stay below it.
const LARGE: u64 = 2 << 20;

/// What a text's preprocessor is followed by.
#[derive(Clone)]
pub struct Trim {
    side: Side,
    least_size: u64,
    /// The directories of libraries' headers, unless the preprocessor's step gives them as `LIBRARIES`.
    pub libraries: Vec<String>,
}

/// Whether a flag of gcc's is known to ask nothing of the declarations that nothing uses.
fn allows_trimming(arg: &Arg) -> bool {
    let harmless = Effects::SELF_CONTAINED | Effects::PREPROCESSOR | Effects::DEBUG | Effects::DEPFILE | Effects::MODE;
    let harmless = harmless | Effects::TEXT | Effects::SEARCHES | Effects::SYSROOT | Effects::TO_LINKER;
    let others = ["-o", "-B", "-pipe", "-nostdinc", "--param", "-gno-", "-l", "-L", "-shared"];
    let is_known = arg.has(harmless) || arg.is(&others) || arg.is_input() && !arg.value.starts_with('@');
    let is_refused = arg.has(Effects::WHOLE_HEADERS | Effects::UNCACHED | Effects::WRITES | Effects::RECORDS_OUTPUT);
    is_known && !is_refused || arg.is(&["-E"])
}

fn is_tested(releases: &[Version], release: Option<Version>) -> bool {
    release.is_some_and(|release| releases.iter().any(|tested| release.starts_with(tested)))
}

/// The host compiler's release, as nvcc tells it to its front end.
fn gcc_release(script: &Script) -> Option<Version> {
    let number: u32 = script.phases.iter().find_map(|phase| value_after(&phase.argv, "--gnu_version"))?.parse().ok()?;
    let is_clang = script.phases.iter().any(|phase| phase.argv.iter().any(|flag| flag.starts_with("--clang")));
    (!is_clang).then(|| Version::from_parts(vec![number / 10_000, number / 100 % 100, number % 100]))
}

impl Trim {
    pub const KIND: &str = "trim";
    pub const LIBRARIES: &str = "tmp/libraries";
    const OUTPUT: &str = "out/trimmed.ii";

    /// For the host's text. Every phase's flags count, as the stub that one text gives is compiled with another.
    pub(super) fn for_cuda(trimming: Trimming, script: &Script, tested: &Tested, libraries: &[&str]) -> Option<Self> {
        let allows = |kind: PhaseKind, argv: &[String]| match kind {
            PhaseKind::Cicc => !CICC.parse(argv).has(Effects::WHOLE_HEADERS),
            _ => !kind.runs_host_compiler() || GCC.parse_all(&argv[1..]).iter().all(allows_trimming),
        };
        let is_allowed = is_tested(&tested.trim_nvcc, script.release())
            && is_tested(&tested.trim_gcc, gcc_release(script))
            && script.phases.iter().any(|phase| phase.kind == PhaseKind::Cicc)
            && script.phases.iter().all(|phase| allows(phase.kind, &phase.argv));
        let least_size = match trimming {
            Trimming::Never => return None,
            Trimming::WhereItPays => LARGE,
            Trimming::Always => 0,
        };
        is_allowed.then(|| Self {
            side: Side::Host,
            least_size,
            libraries: libraries.iter().map(|one| one.to_string()).collect(),
        })
    }

    pub(super) fn for_device(&self) -> Self {
        Self { side: Side::Device, ..self.clone() }
    }

    /// The list of the libraries' directories for the text that a preprocessor made.
    pub fn libraries_of(&self, made: &StepResult) -> Artifact {
        made.output(Self::LIBRARIES).unwrap_or_else(|_| Artifact::inline(self.libraries.join("\n")))
    }

    pub fn read(libraries: &[u8]) -> Vec<String> {
        String::from_utf8_lossy(libraries).lines().map(str::to_owned).collect()
    }

    /// `None` for a text that is too small. The step's output is empty if the text must stay whole, and its log says why.
    pub fn step(&self, preprocessor: &Label, made: &StepResult, text: Artifact) -> Option<Step> {
        if text.file.size < self.least_size {
            return None;
        }
        let (side, libraries) = (self.side, self.libraries_of(made));
        let work = move |inputs: Vec<Vec<u8>>| match trim(&inputs[0], side, &Self::read(&inputs[1])) {
            Ok(trimmed) => (trimmed, String::new()),
            Err(RunsWhole(why)) => (Vec::new(), why),
        };
        Some(Step {
            label: preprocessor.with(Self::KIND, &preprocessor.arch),
            argv: strings![Self::KIND, TRIMMER, format!("{side:?}")],
            inputs: vec![("out/whole.ii".to_owned(), text), (Self::LIBRARIES.to_owned(), libraries)],
            outputs: vec![(Self::OUTPUT.to_owned(), Keep::Transient)],
            built_in: Some(Arc::new(work)),
            ..Step::default()
        })
    }

    /// Follows `cudafe++` once any text is trimmed. The assembler then refuses host code that uses a kernel which `cicc` lacks.
    pub fn guard(cudafe: &Label, made: &StepResult) -> Option<Step> {
        let (path, code) = made.outputs.iter().find(|(path, _)| path.ends_with(".cpp"))?;
        Some(Step {
            label: cudafe.with("trim-guard", ""),
            argv: strings!["trim-guard", TRIMMER],
            inputs: vec![("out/unguarded.cpp".to_owned(), code.clone())],
            outputs: vec![(path.clone(), Keep::Transient)],
            built_in: Some(Arc::new(|inputs| (replaced(&inputs[0], NO_LAUNCH, EMPTIED.as_bytes()), String::new()))),
            ..Step::default()
        })
    }

    /// The text that a run of its step gave, or why there is none.
    pub fn text(made: &StepResult) -> Result<Artifact, RunsWhole> {
        made.output(Self::OUTPUT).ok().filter(|text| text.file.size > 0).ok_or_else(|| made.log.as_str().into())
    }
}

/// A C++ source as three steps: the preprocessor, the trim, and a compile of the text.
///
/// Only the preprocessor can tell how large a text is, and a small source would not win that run back. So by default this
/// is for the sources that can include libtorch's headers, or a Python package's.
#[derive(Clone)]
pub struct TrimmedCompile {
    pub trim: Trim,
    /// With debug information, the object depends on where each line stands.
    pub records_lines: bool,
    /// gcc is asked for warnings that it gives only for the source itself.
    pub warns_of_layout: bool,
    flags: Vec<String>,
}

impl TrimmedCompile {
    pub const TEXT: &str = "out/source.ii";
    pub const OBJECT: &str = "out/trimmed.o";

    /// `None` if the flags do not allow it.
    pub fn new(flags: &Args, libraries: &[&str]) -> Option<Self> {
        let all = GCC.parse_all(flags.words());
        // A header that comes first may be precompiled.
        let is_allowed = all.iter().all(|arg| {
            allows_trimming(arg) && !arg.has(Effects::INCLUDES) && !(arg.is(&["-m"]) && arg.value.contains("native"))
        });
        let warns_of_layout = all.values("-W").any(|name| LAYOUT_WARNINGS.iter().any(|end| name.ends_with(end)));
        let is_for_preprocessor =
            |arg: &Arg| arg.has(Effects::PREPROCESSOR | Effects::DEPFILE | Effects::SYSROOT | Effects::TO_COMPILER);
        let hands_on_only_those =
            flags.with(Effects::TO_COMPILER).all(|arg| GCC.parse(GCC.handed_on(arg)).iter().all(is_for_preprocessor));
        (is_allowed && hands_on_only_those && !flags.has_any(&["-B"])).then(|| Self {
            trim: Trim {
                side: Side::Gcc,
                least_size: 0,
                libraries: libraries.iter().map(|one| one.to_string()).collect(),
            },
            records_lines: all.has(Effects::DEBUG),
            warns_of_layout,
            flags: flags.words_without(is_for_preprocessor),
        })
    }

    /// The flags with which the preprocessor leaves the code as it was written. OpenMP's pragmas would garble that.
    pub fn as_written(&self) -> &'static [&'static str] {
        match GCC.parse(&self.flags).has_any(&["-fopenmp"]) {
            true => &["-fdirectives-only", "-w", "-fno-openmp", "-D_OPENMP=201511"],
            false => &["-fdirectives-only", "-w"],
        }
    }

    pub fn is_tested(tested: &Tested, gcc: &Version) -> bool {
        is_tested(&tested.trim_gcc, Some(gcc.clone()))
    }

    /// For the compile of the text at one path to the object at another.
    pub fn arguments(&self, text: &str, object: &str) -> Vec<String> {
        [self.flags.clone(), strings!["-Wfatal-errors", "-c", "-x", "c++-cpp-output", text, "-o", object]].concat()
    }

    /// `gcc` is a step that starts the compiler, with no flags and no files. This one stops at any warning.
    pub fn compile(&self, mut gcc: Step, text: Artifact) -> Step {
        gcc.argv.extend([self.arguments(Self::TEXT, Self::OBJECT), strings!["-Werror"]].concat());
        Step { outputs: vec![(Self::OBJECT.to_owned(), Keep::Stored)], ..gcc.with_input(Self::TEXT, text) }
    }
}
