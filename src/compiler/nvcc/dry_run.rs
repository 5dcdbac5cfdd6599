//! Reads `nvcc --dryrun` as a list of phases, each with the files that it takes and makes.
//!
//! nvcc is asked about a placeholder source, so that one dry run serves every file with the same flags and no
//! name or define of the user's passes through its quoting.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::flags::{CICC, PTXAS};
use crate::base::Version;
use crate::compiler::{Effects, PhaseKind};
use crate::cuda::Capability;

pub const STEM: &str = "CUDABUILD_FILE";
pub const SOURCE: &str = "CUDABUILD_FOLDER/CUDABUILD_FILE.cu";
pub const DEFINES: &str = "CUDABUILD_DEFINES";
pub const INCLUDES: &str = "CUDABUILD_INCLUDES";
pub const OBJECTS: &str = "CUDABUILD_OBJECTS.o";
/// The flags that tell NVIDIA's front end the source's name, and its absolute path.
pub const SOURCE_NAME: &str = "--orig_src_file_name";
pub const SOURCE_PATH: &str = "--orig_src_path_name";

/// Whether a user's word would be taken for one of the placeholders.
pub fn has_placeholder(word: &str) -> bool {
    [STEM, DEFINES, INCLUDES, OBJECTS].iter().any(|placeholder| word.contains(placeholder))
}

/// A file between phases: its name in the plan, and its name inside this phase's own root.
///
/// nvcc puts the architecture into names only when there are several. Taking it out again lets a phase
/// keep its key when the list grows.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub local: String,
}

/// An earlier step's output.
#[derive(Clone, Debug, PartialEq)]
pub struct Wire {
    pub step: usize,
    pub output: String,
}

impl PhaseKind {
    /// Whether this call of the phase writes the paths and lines of the sources into its output.
    pub fn records_lines(self, argv: &[String]) -> bool {
        match self {
            Self::Cicc => CICC.parse(argv).has(Effects::DEBUG),
            Self::Ptxas => PTXAS.parse(argv).has(Effects::DEBUG),
            _ => false,
        }
    }

    fn of(argv: &[String]) -> Option<Self> {
        let program = argv.first()?.rsplit('/').next()?;
        let has = |flag: &str| argv.iter().any(|argument| argument == flag);
        if is_compiler(program) && has("-E") {
            return Some(Self::Preprocess);
        }
        if is_compiler(program) && has("-c") {
            return Some(Self::Host);
        }
        [Self::Cudafe, Self::Cicc, Self::Ptxas, Self::Fatbinary, Self::Nvlink]
            .into_iter()
            .find(|kind| kind.name() == program)
    }
}

/// An architecture as nvcc names it: `compute_80`, `sm_80` or `lto_80`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Arch {
    Virtual(Capability),
    Real(Capability),
    Lto(Capability),
}

impl Arch {
    pub fn capability(self) -> Capability {
        let (Self::Virtual(capability) | Self::Real(capability) | Self::Lto(capability)) = self;
        capability
    }

    fn parse(text: &str) -> Option<Self> {
        let (form, number) = text.split_once('_')?;
        let capability = number.parse().ok()?;
        match form {
            "compute" => Some(Self::Virtual(capability)),
            "sm" => Some(Self::Real(capability)),
            "lto" => Some(Self::Lto(capability)),
            _ => None,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let form = match self {
            Self::Virtual(_) => "compute",
            Self::Real(_) => "sm",
            Self::Lto(_) => "lto",
        };
        write!(f, "{form}_{}", self.capability().compact())
    }
}

#[derive(Clone, Debug)]
pub struct Phase {
    pub kind: PhaseKind,
    pub arch: Option<Arch>,
    pub argv: Vec<String>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Where it expects the module id.
    pub module_id: Option<String>,
}

#[derive(Debug, Default)]
pub struct Script {
    /// What nvcc sets for its phases.
    pub variables: BTreeMap<String, String>,
    pub phases: Vec<Phase>,
}

/// What fills the placeholders.
#[derive(Default)]
pub struct Names<'a> {
    pub source: &'a str,
    pub stem: &'a str,
    pub defines: &'a [String],
    pub includes: &'a [String],
    pub objects: &'a [String],
}

/// The files under `out/` that an argument names, as in `--image3=kind=elf,file=out/k.cubin`.
fn files_in(argument: &str) -> impl Iterator<Item = &str> {
    argument.split([',', '=', '"']).filter(|part| part.strip_prefix("out/").is_some_and(|name| name.starts_with(STEM)))
}

fn without_arch(text: &str) -> String {
    let (before, name) = match text.split_once(STEM) {
        Some(parts) if !text.contains(SOURCE) => parts,
        _ => return text.to_owned(),
    };
    let parts: Vec<&str> =
        name.split('.').filter(|part| !part.starts_with("compute_") && !part.starts_with("sm_")).collect();
    format!("{before}{STEM}{}", parts.join("."))
}

fn is_compiler(program: &str) -> bool {
    let name = program.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
    ["g++", "c++", "cc"].iter().any(|end| name.ends_with(end))
}

pub fn value_after<'a>(argv: &'a [String], flag: &str) -> Option<&'a str> {
    let joined = argv.iter().find_map(|argument| argument.strip_prefix(flag)?.strip_prefix('='));
    joined.or_else(|| Some(argv.get(argv.iter().position(|argument| argument == flag)? + 1)?.as_str()))
}

pub fn set_value(argv: &mut [String], flag: &str, value: &str) {
    if let Some(old) = argv.iter_mut().skip_while(|argument| *argument != flag).nth(1) {
        value.clone_into(old);
    }
}

fn arch_of(kind: PhaseKind, argv: &[String]) -> Option<Arch> {
    if let Some(arch) = value_after(argv, "-arch").or(value_after(argv, "--arch")) {
        return Arch::parse(arch);
    }
    let number = value_after(argv, "-D__CUDA_ARCH__")?.strip_suffix('0')?;
    if kind == PhaseKind::Preprocess { Some(Arch::Virtual(number.parse().ok()?)) } else { None }
}

/// What the earlier lines of a dry run have made.
#[derive(Default)]
struct Made {
    names: BTreeSet<String>,
    /// Files that the host compile includes without naming them.
    included: Vec<Port>,
}

impl Made {
    fn phase(&mut self, kind: PhaseKind, argv: &[String]) -> Option<Phase> {
        let renames = match kind {
            PhaseKind::Preprocess | PhaseKind::Cudafe | PhaseKind::Cicc => true,
            // With debug information, ptxas writes its files' names into the cubin.
            PhaseKind::Ptxas => !kind.records_lines(argv),
            _ => false,
        };
        let local = |name: &str| if renames { without_arch(name) } else { name.to_owned() };
        let port = |name: &str| Port { name: name.to_owned(), local: local(name) };
        let module_id = value_after(argv, "--module_id_file_name");
        let mut inputs = if kind == PhaseKind::Host { self.included.clone() } else { Vec::new() };
        let mut outputs = Vec::new();
        for name in argv.iter().flat_map(|argument| files_in(argument)).filter(|name| Some(*name) != module_id) {
            // Every nvlink writes the same list of modules.
            if self.names.contains(name) && Some(name) != value_after(argv, "--register-link-binaries") {
                inputs.retain(|known| known.name != name);
                inputs.push(port(name));
            } else if !name.ends_with(".gpu") && !name.ends_with(".cudafe1.c") {
                outputs.push(port(name));
            }
        }
        if !inputs.iter().all(|input| self.names.contains(&input.name)) {
            return None;
        }
        if let (PhaseKind::Cudafe, Some(stub)) = (kind, value_after(argv, "--stub_file_name")) {
            self.included.push(port(&format!("out/{stub}")));
        }
        self.included.extend(value_after(argv, "--embedded-fatbin").map(port));
        self.names.extend(outputs.iter().map(|port| port.name.clone()));
        Some(Phase {
            kind,
            arch: arch_of(kind, argv),
            argv: argv.iter().map(|argument| local(argument)).collect(),
            inputs,
            outputs,
            module_id: module_id.map(str::to_owned),
        })
    }
}

impl Script {
    /// The error says which line was not understood.
    pub fn parse(dry_run: &str) -> Result<Self, String> {
        let (mut script, mut made) = (Self::default(), Made::default());
        for line in dry_run.lines().filter_map(|line| line.strip_prefix("#$ ")) {
            let unknown = || format!("`{}`", line.trim());
            if let Some((name, value)) = line.split_once('=')
                && name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
            {
                script.variables.insert(name.to_owned(), value.trim().to_owned());
                continue;
            }
            let mut argv = shlex::split(line).ok_or_else(unknown)?;
            if argv.first().is_some_and(|program| program.rsplit('/').next() == Some("rm")) {
                continue;
            }
            let kind = PhaseKind::of(&argv).ok_or_else(unknown)?;
            if !kind.runs_host_compiler() && !script.variables.contains_key("_HERE_") {
                return Err(unknown());
            }
            if kind == PhaseKind::Nvlink {
                argv = argv.iter().map(|argument| argument.replace("toolchain/", "tools/")).collect();
            }
            // Each phase takes the module id that it is given.
            argv.retain(|argument| argument != "--gen_module_id_file");
            set_value(&mut argv, SOURCE_PATH, &format!("/proc/self/cwd/{SOURCE}"));
            script.phases.push(made.phase(kind, &argv).ok_or_else(unknown)?);
        }
        if script.phases.is_empty() { Err("an empty plan".to_owned()) } else { Ok(script) }
    }

    pub fn defined(&self, name: &str) -> Option<&str> {
        let mut preprocessors = self.phases.iter().filter(|phase| phase.kind == PhaseKind::Preprocess);
        preprocessors.find_map(|phase| value_after(&phase.argv, &format!("-D{name}")))
    }

    pub fn release(&self) -> Option<Version> {
        let part = |name| self.defined(&format!("__CUDACC_VER_{name}__"));
        [part("MAJOR")?, part("MINOR")?, part("BUILD")?].join(".").parse().ok()
    }

    /// Removes a macro's definitions from every phase, and returns their values, less the empty ones.
    pub fn take_define(&mut self, name: &str) -> Vec<String> {
        let (start, mut values) = (format!("{name}="), BTreeSet::new());
        for phase in self.phases.iter_mut().filter(|phase| phase.kind.runs_host_compiler()) {
            let mut kept: Vec<String> = Vec::new();
            for argument in std::mem::take(&mut phase.argv) {
                let is_apart = kept.last().is_some_and(|flag| flag == "-D");
                let definition = if is_apart { Some(argument.as_str()) } else { argument.strip_prefix("-D") };
                match definition.and_then(|definition| definition.strip_prefix(&start)) {
                    Some(value) => {
                        values.insert(value.to_owned());
                        kept.pop_if(|_| is_apart);
                    }
                    None => kept.push(argument),
                }
            }
            phase.argv = kept;
        }
        values.into_iter().filter(|value| !value.is_empty()).collect()
    }
}

impl Names<'_> {
    pub fn fill(&self, text: &str) -> String {
        text.split(SOURCE).map(|part| part.replace(STEM, self.stem)).collect::<Vec<_>>().join(self.source)
    }

    /// Only the preprocessor gets the include path and the defines. Its output is all that later phases read.
    pub fn command(&self, phase: &Phase) -> Vec<String> {
        let mut argv: Vec<String> = Vec::new();
        for argument in &phase.argv {
            let expansion = match argument.trim_start_matches("-D").trim_start_matches("-I") {
                DEFINES => self.defines,
                INCLUDES => self.includes,
                OBJECTS => {
                    argv.extend_from_slice(self.objects);
                    continue;
                }
                _ => {
                    argv.push(self.fill(argument));
                    continue;
                }
            };
            argv.pop_if(|flag| !argument.starts_with('-') && matches!(flag.as_str(), "-D" | "-I"));
            if phase.kind == PhaseKind::Preprocess {
                argv.extend_from_slice(expansion);
            }
        }
        argv
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_found_by_name_and_lose_their_architecture() {
        let plan = "#$ _HERE_=toolchain/bin\n\
            #$ g++ -E -D \"CUDABUILD_DEFINES\" -D__CUDA_ARCH__=800 CUDABUILD_FOLDER/CUDABUILD_FILE.cu -o out/CUDABUILD_FILE.compute_80.ii\n\
            #$ cicc out/CUDABUILD_FILE.compute_80.ii --some-new-flag -o out/CUDABUILD_FILE.compute_80.ptx\n\
            #$ ptxas -arch=compute_80 out/CUDABUILD_FILE.compute_80.ptx\n";
        let script = Script::parse(plan).unwrap();
        let names =
            Names { source: "project/$(a b).cu", stem: "k", defines: &["-DX=`a`,b".to_owned()], ..Names::default() };
        assert_eq!(
            names.command(&script.phases[0]),
            ["g++", "-E", "-DX=`a`,b", "-D__CUDA_ARCH__=800", "project/$(a b).cu", "-o", "out/k.ii"]
        );
        assert_eq!(script.phases[1].inputs[0].local, "out/CUDABUILD_FILE.ii");
        assert!(script.phases[2].outputs.is_empty());
        assert_eq!(script.phases[0].arch.unwrap().to_string(), "compute_80");
    }

    #[test]
    fn a_define_is_taken_in_either_spelling() {
        let mut script = Script::parse("#$ g++ -E -D \"K=a b\" -DK=c -D K= -D KK=d -I K=e k.cu").unwrap();
        assert_eq!(script.take_define("K"), ["a b", "c"]);
        assert_eq!(script.phases[0].argv, ["g++", "-E", "-D", "KK=d", "-I", "K=e", "k.cu"]);
    }

    #[test]
    fn an_unknown_line_is_not_guessed_at() {
        assert_eq!(Script::parse("#$ newtool out/CUDABUILD_FILE.x").unwrap_err(), "`newtool out/CUDABUILD_FILE.x`");
        assert!(Script::parse("#$ g++ -E \"unclosed").is_err());
    }
}
