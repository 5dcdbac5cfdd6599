//! What a project's Makefiles ask for: where the toolkit is, which GPU, and which libraries.

use std::collections::BTreeMap;

use super::cmake_options::turns_cuda_on;
use super::conditions::{Branches, Truth};
use super::guess::Guess;
use super::tree::{Tree, extension, file_name};
use crate::base::{Version, ui, unique};
use crate::cuda::Tables;

/// In the order in which make looks for them.
const NAMES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
/// `develop` sets these.
const PROVIDED: [&str; 5] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "NVCC", "CUDACXX"];
pub const USUAL_TOOLKITS: [&str; 2] = ["/usr/local/cuda", "/opt/cuda"];

struct Assignment<'a> {
    name: &'a str,
    value: &'a str,
    /// With `?=`, the environment can replace it.
    is_default: bool,
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn assignment(line: &str) -> Option<Assignment<'_>> {
    let (start, value) = line.split_once('=')?;
    let name = start.trim_end_matches([':', '?', '+']).trim();
    let name = ["override ", "export "].iter().fold(name, |name, word| name.trim_start_matches(word).trim_start());
    is_name(name).then_some(Assignment {
        name,
        value: value.trim().trim_matches('"'),
        is_default: start.ends_with('?'),
    })
}

/// The variable that `$(NAME)` or `${NAME}` stands for.
fn reference(text: &str) -> Option<&str> {
    Some(text.strip_prefix('$')?.strip_prefix(['(', '{'])?.strip_suffix([')', '}'])?).filter(|name| is_name(name))
}

/// The first variable within the reference that `text` starts with, as in `$(subst .,,$(NAME))`.
fn first_variable(text: &str) -> Option<&str> {
    let inner = text.strip_prefix('$')?;
    let end = inner.find([')', '}'])? + 2;
    // In `$(MAJOR)$(MINOR)`, neither is the whole number.
    reference(&text[text[..end].rfind('$')?..end])
        .filter(|_| !text[end..].starts_with(|c: char| c == '$' || c.is_ascii_digit()))
}

fn is_toolkit(path: &str) -> bool {
    USUAL_TOOLKITS
        .iter()
        .any(|usual| path.trim_end_matches('/').strip_prefix(usual).is_some_and(|rest| !rest.contains(['/', ' '])))
}

/// For a line that gives a path where a toolkit is usually installed.
pub fn warn_of_toolkit(path: &str, usual: &str, line: &str, help: &str) {
    ui::warn(failed!("{path} names {usual} itself, so it may use an installed toolkit: {line}").help(help));
}

fn paths(tree: &Tree) -> impl Iterator<Item = &str> {
    tree.paths().filter(|path| {
        NAMES.contains(&file_name(path)) || extension(path) == "mk" || file_name(path).starts_with("Makefile.")
    })
}

/// Whether a hand-written Makefile at the top, or one below it, runs nvcc.
pub fn is_project(tree: &Tree) -> bool {
    let top = NAMES.iter().find(|name| tree.has(name)).map(|name| tree.text(name));
    let mentions_nvcc = |path: &str| tree.text(path).to_lowercase().contains("nvcc");
    top.is_some_and(|text| !text.starts_with("# CMAKE generated")) && paths(tree).any(mentions_nvcc)
}

struct Makefiles<'a> {
    /// By their paths, without comments.
    lines: Vec<(&'a str, Vec<&'a str>)>,
    assignments: BTreeMap<&'a str, Vec<Assignment<'a>>>,
    /// The variables that must be 1 for it to use CUDA.
    switches: Vec<&'a str>,
}

impl<'a> Makefiles<'a> {
    fn new(texts: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let code = |line: &'a str| line.split('#').next().unwrap_or_default().trim();
        let lines = Vec::from_iter(texts.map(|(path, text)| (path, Vec::from_iter(text.lines().map(code)))));
        let mut assignments = BTreeMap::<&str, Vec<Assignment>>::new();
        for one in lines.iter().flat_map(|(_, lines)| lines).filter_map(|line| assignment(line)) {
            assignments.entry(one.name).or_default().push(one);
        }
        let mut files = Self { lines, assignments, switches: Vec::new() };
        files.switches =
            unique(files.lines.iter().flat_map(|(_, lines)| lines).filter_map(|line| files.switch_in(line)));
        files
    }

    /// As in `ifeq ($(GPU), 1)` or `ifdef USE_CUDA`, if that does not hold.
    fn switch_in(&self, line: &'a str) -> Option<&'a str> {
        let compared = || {
            let (one, other) =
                line.strip_prefix("ifeq")?.trim().strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
            reference(one.trim()).filter(|_| other.trim() == "1")
        };
        let name = line.strip_prefix("ifdef ").map(str::trim).or_else(compared).filter(|name| is_name(name))?;
        (turns_cuda_on(&name.to_uppercase().replace("GPU", "CUDA")) && self.holds(line)? == Some(false)).then_some(name)
    }

    /// In a plain `make`, if that is sure.
    fn value_of(&self, name: &str) -> Option<&'a str> {
        match self.assignments.get(name).map_or(&[][..], Vec::as_slice) {
            _ if self.switches.contains(&name) => Some("1"),
            [] => Some(""),
            [first, rest @ ..] => rest.iter().all(|other| other.value == first.value).then_some(first.value),
        }
    }

    fn value(&self, word: &'a str) -> Option<&'a str> {
        let word = word.trim().trim_matches(['"', '\'']);
        reference(word).map_or(Some(word), |name| self.value_of(name)).filter(|value| !value.contains('$'))
    }

    fn holds(&self, line: &'a str) -> Option<Truth> {
        let (word, rest) = line.split_at(line.find([' ', '\t', '(']).unwrap_or(line.len()));
        let are_equal = || {
            let (one, other) = rest.trim().strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
            Some(self.value(one)? == self.value(other)?)
        };
        let is_on = self.switches.contains(&rest.trim());
        let is_defined = || (is_on || !self.assignments.contains_key(rest.trim())).then_some(is_on);
        match word {
            "ifeq" => Some(are_equal()),
            "ifneq" => Some(are_equal().map(|is| !is)),
            "ifdef" => Some(is_defined()),
            "ifndef" => Some(is_defined().map(|is| !is)),
            _ => None,
        }
    }

    /// The lines that a plain `make` may read, each with its file.
    fn live_lines(&self) -> Vec<(&'a str, &'a str)> {
        let mut live = Vec::new();
        for (path, lines) in &self.lines {
            let mut branches = Branches::default();
            for line in lines.iter().copied() {
                match (self.holds(line), line.strip_prefix("else").map(str::trim)) {
                    (Some(truth), _) => branches.open(truth),
                    (_, Some("")) => branches.next(Some(true)),
                    (_, Some(rest)) if rest.starts_with("if") => branches.next(self.holds(rest).flatten()),
                    _ if line == "endif" => branches.close(),
                    _ if branches.is_taken() != Some(false) => live.push((*path, line)),
                    _ => {}
                }
            }
        }
        live
    }

    /// As in `ARCH = sm_35`, with `-arch=$(ARCH)`.
    fn is_one_architecture(&self, name: &str) -> bool {
        let is_its_flag = |line: &&str| {
            let mut values = line.split("-arch").skip(1);
            values.any(|rest| first_variable(rest.trim_start_matches(['=', ' '])) == Some(name))
        };
        let number = self.value_of(name).and_then(|value| value.strip_prefix("sm_"));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
            && self.lines.iter().flat_map(|(_, lines)| lines).any(is_its_flag)
    }

    /// The variables that lead to nvcc or name the GPU, with the values for a manifest.
    fn settings(&self, is_for_one_gpu: bool) -> BTreeMap<&'a str, &'static str> {
        let mut found = BTreeMap::new();
        for (_, line) in self.live_lines() {
            for (end, _) in line.match_indices("/bin/nvcc") {
                found.extend(
                    line[..end].rfind('$').and_then(|at| reference(&line[at..end])).map(|name| (name, "{cuda}")),
                );
            }
            let after_arch = ["sm_", "compute_"].iter().flat_map(|start| line.split(start).skip(1));
            let is_one_gpu = |one: &Assignment| {
                one.value.replace('.', "").parse::<u32>().is_ok() || one.value.starts_with("$(shell")
            };
            let is_number = |name: &&str| self.assignments.get(name).is_some_and(|all| all.iter().all(is_one_gpu));
            let host = line
                .split("-ccbin")
                .nth(1)
                .and_then(|rest| reference(rest.trim_start_matches('=').split_whitespace().next()?));
            let is_path = |name: &&str| self.value_of(name).is_some_and(|value| value.starts_with('/'));
            found.extend(host.filter(is_path).map(|name| (name, "g++")));
            let numbers = after_arch.filter_map(first_variable).filter(is_number);
            found.extend(numbers.filter(|_| is_for_one_gpu).map(|name| (name, "{capabilities:digits}")));
            match assignment(line) {
                Some(one) if is_toolkit(one.value) => drop(found.insert(one.name, "{cuda}")),
                Some(one) if one.value.starts_with('/') && one.value.ends_with("/bin/nvcc") => {
                    found.insert(one.name, "{cuda}/bin/nvcc");
                }
                Some(one) if is_for_one_gpu && self.is_one_architecture(one.name) => {
                    found.insert(one.name, "sm_{capabilities:digits}");
                }
                _ => {}
            }
        }
        found
    }
}

/// Returns the command that builds it.
pub fn read(tree: &Tree, tables: &Tables, guess: &mut Guess) -> String {
    let files = Makefiles::new(paths(tree).map(|path| (path, tree.text(path))));
    let (settings, mut command) = (files.settings(guess.is_for_one_gpu), "make".to_owned());
    let top = NAMES.iter().find(|name| tree.has(name)).map_or("", |name| tree.text(name));
    // A switch may bring a rule before the usual first one.
    if !files.switches.is_empty() && top.lines().any(|line| line.starts_with("all:")) {
        command += " all";
    }
    command.extend(files.switches.iter().map(|name| format!(" {name}=1")));
    for (name, value) in &settings {
        let assignments = files.assignments.get(name).map_or(&[][..], Vec::as_slice);
        if assignments.iter().any(|one| !one.is_default && (!one.value.contains('$') || value.contains("digits"))) {
            command += &format!(" {name}={value}");
        } else if !PROVIDED.contains(name) && assignments.iter().all(|one| one.is_default) {
            guess.env.insert(name.to_string(), value.to_string());
        }
    }
    for (path, line) in files.live_lines() {
        for library in line.split([' ', '\t', '=', ',']).filter_map(|word| word.strip_prefix("-l")) {
            guess.add_linked(tables, library);
        }
        let Some(usual) = USUAL_TOOLKITS.iter().find(|usual| line.contains(*usual)) else { continue };
        if let Some(version) = line.split_once(&format!("{usual}-")).map(|(_, rest)| Version::leading(rest)) {
            guess.state_cuda(&version.first(version.precision().min(2)).to_string(), path);
        }
        if !assignment(line).is_some_and(|one| settings.contains_key(one.name)) {
            warn_of_toolkit(path, usual, line, "write $(CUDA_HOME) there");
        }
    }
    guess.tools.insert("make", "*".to_owned());
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    fn makefiles(text: &str) -> Makefiles<'_> {
        Makefiles::new([("Makefile", text)].into_iter())
    }

    #[test]
    fn a_branch_for_an_option_that_is_off_is_not_read() {
        let text = "MPI ?= 0\nN = $(shell a)\nifeq ($(MPI), 1)\na\nelse ifdef NCCL\nb\nelse\nc # d\nendif\nifneq ($(N),)\ne\nendif";
        let live = Vec::from_iter(makefiles(text).live_lines().into_iter().map(|(_, line)| line));
        assert_eq!(live[2..], ["c", "e"]);
    }

    #[test]
    fn a_switch_for_cuda_counts_as_on() {
        let files = makefiles("GPU=0\nifeq ($(GPU), 1)\na\nendif\nifdef use_cuda\nb\nendif\nifdef NO_GPU\nc\nendif");
        assert_eq!(files.switches, ["GPU", "use_cuda"]);
        assert_eq!(Vec::from_iter(files.live_lines().into_iter().map(|(_, line)| line)), ["GPU=0", "a", "b"]);
    }

    #[test]
    fn the_variables_that_lead_to_nvcc_are_found() {
        let text = "override CC := ${TOP}/bin/nvcc\nA=/opt/cuda-12.4/\nB = /usr/local/cuda/lib64\nN = /x/bin/nvcc\nSM ?= 7.5\n\
            F += -arch=compute_$(subst .,,${SM}) $(foreach s,$(ALL),code=sm_$(s))";
        let expected = [("A", "{cuda}"), ("N", "{cuda}/bin/nvcc"), ("SM", "{capabilities:digits}"), ("TOP", "{cuda}")];
        assert_eq!(makefiles(text).settings(true), expected.into());
        assert!(!makefiles(text).settings(false).contains_key("SM"));
        let text = "A = 7\nB = 5\nC = sm_35\nD = sm_70\nF = -code=sm_$(A)$(B) -arch $(C)";
        assert_eq!(makefiles(text).settings(true), [("C", "sm_{capabilities:digits}")].into());
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn only_plain_names_are_ever_set(text in "(ifeq|else|endif|/bin/nvcc|sm_|A|é|1|[$(){}=?,; \n]){0,24}") {
            assert!(makefiles(&text).settings(true).keys().all(|name| is_name(name)));
        }
    }
}
