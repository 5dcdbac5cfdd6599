//! Reads `nvcc --dryrun` as a graph of phases.
//!
//! nvcc is asked about a placeholder source, so that one dry run serves every file with the same flags and no
//! name or define of the user's passes through its quoting.

use std::collections::BTreeMap;
use std::time::Duration;

use petgraph::graph::{DiGraph, NodeIndex};

use super::Toolchain;

pub const STEM: &str = "CUDABUILD_FILE";
pub const SOURCE: &str = "CUDABUILD_FOLDER/CUDABUILD_FILE.cu";
pub const DEFINES: &str = "CUDABUILD_DEFINES";
pub const INCLUDES: &str = "CUDABUILD_INCLUDES";
pub const OBJECTS: &str = "CUDABUILD_OBJECTS.o";

/// A file between phases: its name in the plan, and its name inside this phase's own root.
///
/// nvcc puts the architecture into names only when there are several. Taking it out again lets a phase
/// keep its key when the list grows.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub local: String,
}

#[derive(Clone, Debug)]
pub struct Phase {
    pub kind: &'static str,
    pub arch: String,
    pub argv: Vec<String>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Where it expects the module id.
    pub module_id: Option<String>,
}

#[derive(Debug, Default)]
pub struct Script {
    pub env: BTreeMap<String, String>,
    pub phases: Vec<Phase>,
    /// From each phase to those that use its outputs.
    graph: DiGraph<(), ()>,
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
    let Some((before, name)) = text.split_once(STEM).filter(|_| !text.contains(SOURCE)) else { return text.to_owned() };
    let parts: Vec<&str> =
        name.split('.').filter(|part| !part.starts_with("compute_") && !part.starts_with("sm_")).collect();
    format!("{before}{STEM}{}", parts.join("."))
}

fn is_compiler(program: &str) -> bool {
    let name = program.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
    ["g++", "c++", "cc"].iter().any(|end| name.ends_with(end))
}

fn value_after<'a>(argv: &'a [String], flag: &str) -> Option<&'a str> {
    let joined = argv.iter().find_map(|argument| argument.strip_prefix(flag)?.strip_prefix('='));
    joined.or_else(|| Some(argv.get(argv.iter().position(|argument| argument == flag)? + 1)?.as_str()))
}

impl Script {
    /// The error says which line was not understood.
    pub fn parse(dry_run: &str) -> Result<Self, String> {
        let (mut script, mut variables) = (Self::default(), BTreeMap::new());
        let mut made = BTreeMap::<String, NodeIndex>::new();
        // Files that the host compile includes without naming them.
        let mut included: Vec<Port> = Vec::new();
        for line in dry_run.lines().filter_map(|line| line.strip_prefix("#$ ")) {
            let unknown = || format!("`{}`", line.trim());
            if let Some((name, value)) =
                line.split_once('=').filter(|(name, _)| name.chars().all(|c| c.is_ascii_uppercase() || c == '_'))
            {
                variables.insert(name, value.trim());
                continue;
            }
            let mut argv = shlex::split(line).filter(|argv| !argv.is_empty()).ok_or_else(unknown)?;
            let has = |flag: &str| argv.iter().any(|argument| argument == flag);
            let kind = match argv[0].rsplit('/').next().unwrap_or_default() {
                "rm" => continue,
                "cudafe++" => "cudafe++",
                "cicc" => "cicc",
                "ptxas" => "ptxas",
                "fatbinary" => "fatbinary",
                "nvlink" => "nvlink",
                name if is_compiler(name) && has("-E") => "preprocess",
                name if is_compiler(name) && has("-c") => "host",
                _ => return Err(unknown()),
            };
            if !matches!(kind, "preprocess" | "host") {
                let bin = variables.get("_HERE_").ok_or_else(unknown)?;
                let nvvm = variables.get("CICC_PATH").map_or(format!("{bin}/../nvvm/bin"), |path| path.to_string());
                let program = format!("{}/{kind}", if kind == "cicc" { &nvvm } else { *bin });
                argv.splice(..1, Toolchain::on_locked_loader(&program.replacen("toolchain/", "tools/", 1)));
            }
            if kind == "nvlink" {
                argv.iter_mut().for_each(|argument| *argument = argument.replace("toolchain/", "tools/"));
            }
            argv.retain(|argument| argument != "--gen_module_id_file");
            if let Some(at) = argv.iter().position(|argument| argument == "--orig_src_path_name") {
                *argv.get_mut(at + 1).ok_or_else(unknown)? = format!("/proc/self/cwd/{SOURCE}");
            }

            // With debug information, ptxas writes its files' names into the cubin.
            let is_debug =
                argv.iter().any(|argument| matches!(argument.as_str(), "-g" | "--generate-line-info" | "-lineinfo"));
            let renames = matches!(kind, "preprocess" | "cudafe++" | "cicc") || kind == "ptxas" && !is_debug;
            let local = |name: &str| if renames { without_arch(name) } else { name.to_owned() };
            let module_id = value_after(&argv, "--module_id_file_name").map(str::to_owned);
            let (mut inputs, mut outputs) = (if kind == "host" { included.clone() } else { Vec::new() }, Vec::new());
            for name in
                argv.iter().flat_map(|argument| files_in(argument)).filter(|name| Some(*name) != module_id.as_deref())
            {
                let port = Port { name: name.to_owned(), local: local(name) };
                // Every nvlink writes the same list of modules.
                if made.contains_key(name) && Some(name) != value_after(&argv, "--register-link-binaries") {
                    inputs.retain(|known| known.name != name);
                    inputs.push(port);
                } else if !name.ends_with(".gpu") && !name.ends_with(".cudafe1.c") {
                    outputs.push(port);
                }
            }
            let stub =
                value_after(&argv, "--stub_file_name").filter(|_| kind == "cudafe++").map(|name| format!("out/{name}"));
            let embedded = value_after(&argv, "--embedded-fatbin").map(str::to_owned);
            included.extend(stub.into_iter().chain(embedded).map(|name| Port { local: local(&name), name }));

            let node = script.graph.add_node(());
            for input in &inputs {
                script.graph.update_edge(*made.get(&input.name).ok_or_else(unknown)?, node, ());
            }
            made.extend(outputs.iter().map(|port| (port.name.clone(), node)));
            let defined = || {
                value_after(&argv, "-D__CUDA_ARCH__")
                    .filter(|_| kind == "preprocess")
                    .map(|arch| format!("compute_{}", &arch[..arch.len().max(1) - 1]))
            };
            let arch = value_after(&argv, "-arch")
                .or(value_after(&argv, "--arch"))
                .map(str::to_owned)
                .or_else(defined)
                .unwrap_or_default();
            script.phases.push(Phase {
                kind,
                arch,
                argv: argv.iter().map(|argument| local(argument)).collect(),
                inputs,
                outputs,
                module_id,
            });
        }
        let libdevice = variables.get_key_value("NVVMIR_LIBRARY_DIR");
        script.env.extend(libdevice.map(|(name, path)| (name.to_string(), path.replacen("toolchain/", "tools/", 1))));
        if script.phases.is_empty() { Err("an empty plan".to_owned()) } else { Ok(script) }
    }

    /// For each phase, the longest path from its start to the end.
    pub fn remaining(&self, duration: impl Fn(&Phase) -> Duration) -> Vec<Duration> {
        let mut remaining = vec![Duration::ZERO; self.phases.len()];
        for node in self.graph.node_indices().rev() {
            let after = self.graph.neighbors(node).map(|next| remaining[next.index()]).max().unwrap_or_default();
            remaining[node.index()] = duration(&self.phases[node.index()]) + after;
        }
        remaining
    }
}

impl Names<'_> {
    pub fn fill(&self, text: &str) -> String {
        text.split(SOURCE).map(|part| part.replace(STEM, self.stem)).collect::<Vec<_>>().join(self.source)
    }

    /// Only the preprocessor gets the folders and the defines. Its output is all that later phases read.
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
            argv.extend(expansion.iter().filter(|_| phase.kind == "preprocess").cloned());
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
        assert_eq!(script.remaining(|_| Duration::from_secs(1)), [3, 2, 1].map(Duration::from_secs));
    }

    #[test]
    fn an_unknown_line_is_not_guessed_at() {
        assert_eq!(Script::parse("#$ newtool out/CUDABUILD_FILE.x").unwrap_err(), "`newtool out/CUDABUILD_FILE.x`");
        assert!(Script::parse("#$ g++ -E \"unclosed").is_err());
    }
}
