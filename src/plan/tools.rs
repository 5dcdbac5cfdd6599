//! Where the programs of nvcc's phases come from: a locked toolchain, or the places where they are installed.

use std::collections::BTreeMap;

use super::toolchain::Compiler;
use crate::compiler::PhaseKind;
use crate::compiler::nvcc::{SOURCE_NAME, SOURCE_PATH, Script, set_value};
use crate::config::PYTHON;
use crate::exec::{Installed, Label, Needs, Step};
use crate::sources::INPUTS;
use crate::toolchain::on_locked_loader;

const LIBDEVICE: &str = "NVVMIR_LIBRARY_DIR";
/// What the stub and the fatbin's source include.
const GENERATED_INCLUDES: [&str; 2] = ["crt/host_runtime.h", "fatbinary_section.h"];

#[derive(Clone, Copy)]
pub enum Tools<'a> {
    Locked(&'a Compiler),
    Installed(&'a InstalledTools),
}

pub struct InstalledTools {
    /// NVIDIA's programs.
    pub programs: BTreeMap<PhaseKind, Installed>,
    /// `None` for a host compiler that is not known by its content.
    pub gcc: Option<Installed>,
    /// What the front end is told of the source.
    pub source_name: String,
    pub source_path: String,
}

impl InstalledTools {
    /// Where a cluster finds `cicc`'s library.
    pub const LIBDEVICE: &str = "installed/nvvm/libdevice";

    /// A program's name in a step's command, and its path on a cluster.
    pub fn path(kind: PhaseKind) -> String {
        format!("installed/{}bin/{}", if kind == PhaseKind::Cicc { "nvvm/" } else { "" }, kind.name())
    }

    fn step(&self, kind: PhaseKind, label: Label, argv: Vec<String>) -> Step {
        let mut step = Step { label, argv, ..Step::default() };
        if let Some(program) = self.programs.get(&kind) {
            step.argv[0] = Self::path(kind);
            set_value(&mut step.argv, SOURCE_NAME, &self.source_name);
            set_value(&mut step.argv, SOURCE_PATH, &self.source_path);
            step.env.insert(LIBDEVICE.to_owned(), Self::LIBDEVICE.to_owned());
            step.installed = Some(program.clone());
        }
        step
    }
}

/// NVIDIA's programs start from `tools/`, on the locked loader.
fn locked_step(compiler: &Compiler, script: &Script, kind: PhaseKind, label: Label, mut argv: Vec<String>) -> Step {
    if kind.runs_host_compiler() {
        return Step { needs: Needs::Compile(&GENERATED_INCLUDES), ..compiler.step(label, argv) };
    }
    let in_tools = |path: &str| path.replacen("toolchain/", "tools/", 1);
    let bin = script.variables.get("_HERE_").cloned().unwrap_or_default();
    let nvvm = script.variables.get("CICC_PATH").cloned().unwrap_or(format!("{bin}/../nvvm/bin"));
    let program = format!("{}/{}", if kind == PhaseKind::Cicc { &nvvm } else { &bin }, kind.name());
    argv.splice(..1, on_locked_loader(&in_tools(&program)));
    let env = script.variables.get(LIBDEVICE).map(|path| (LIBDEVICE.to_owned(), in_tools(path)));
    let needs = match kind {
        PhaseKind::Cicc | PhaseKind::Nvlink => {
            Needs::Files(["libdevice", "lib64"].map(|name| in_tools(&format!("{nvvm}/../{name}"))).into())
        }
        _ => Needs::Nothing,
    };
    Step { needs, mounts: vec![compiler.tools.clone()], env: env.into_iter().collect(), ..compiler.step(label, argv) }
}

impl Tools<'_> {
    pub(super) fn step(self, script: &Script, kind: PhaseKind, label: Label, argv: Vec<String>) -> Step {
        match self {
            Self::Locked(compiler) => locked_step(compiler, script, kind, label, argv),
            Self::Installed(tools) => tools.step(kind, label, argv),
        }
    }

    /// The directories of libraries' headers in a step's root. Installed ones are known only after preprocessing.
    pub(super) fn libraries(self) -> &'static [&'static str] {
        match self {
            Self::Locked(_) => &["toolchain", "libraries", PYTHON, INPUTS],
            Self::Installed(_) => &[],
        }
    }

    /// The host step with no flags and no files, for text that is already preprocessed.
    pub(super) fn gcc_for_text(self, host: &Step) -> Option<Step> {
        let (argv, installed) = match self {
            Self::Locked(compiler) => (compiler.gcc("g++"), None),
            Self::Installed(tools) => (strings!["gcc"], Some(tools.gcc.clone()?)),
        };
        Some(Step { argv, installed, inputs: Vec::new(), ..host.clone() })
    }
}
