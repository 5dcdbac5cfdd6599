//! What a project's CMake files ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cmake_options::{Definition, architecture_lists, switch_that_is_off, switches};
use super::cmake_syntax::{Command, parse};
use super::conditions::{Branches, Truth, combine};
use super::guess::Guess;
use super::make::{USUAL_TOOLKITS, warn_of_toolkit};
use super::tree::{Tree, directory, extension, file_name};
use crate::base::{Result, Text, Version, ui};
use crate::cuda::{Provider, Tables};

pub const LISTS: &str = "CMakeLists.txt";
const OTHER_SYSTEMS: [&str; 6] = ["WIN32", "MSVC", "APPLE", "ANDROID", "MINGW", "EMSCRIPTEN"];

/// Whether this is a top-level file, and not that of a directory in a larger project.
pub fn is_project(text: &Arc<Text>) -> Result<bool> {
    Ok(parse(text)?.iter().any(|command| command.name == "project"))
}

struct Project<'a> {
    tree: &'a Tree,
    tables: &'a Tables,
    files: &'a BTreeMap<&'a str, Vec<Command>>,
    off: BTreeSet<&'a str>,
}

/// The versions that a `find_package` takes, by the words after the package's name.
fn wanted_versions(words: &[&str]) -> Option<String> {
    let version = words.first().filter(|word| word.starts_with(|c: char| c.is_ascii_digit()))?;
    // The third number is that of nvcc's build, and not of a release.
    let short = |text: &str| Vec::from_iter(text.split('.').take(2)).join(".");
    Some(match version.split_once("...") {
        Some((oldest, end)) => match end.strip_prefix('<') {
            Some(end) => format!(">={},<{}", short(oldest), short(end)),
            None => format!(">={},<={}", short(oldest), short(end)),
        },
        None if words.contains(&"EXACT") => short(version),
        None => format!(">={}", short(version)),
    })
}

impl Project<'_> {
    fn holds(&self, words: &[&str]) -> Truth {
        if words.contains(&"OR") || words.contains(&"(") {
            return None;
        }
        let is_off = |name: &str| self.off.contains(name) || OTHER_SYSTEMS.contains(&name);
        let part = |words: &[&str]| match words {
            [name] if is_off(name) => Some(false),
            ["NOT", name] if is_off(name) => Some(true),
            _ => None,
        };
        combine(words.split(|word| *word == "AND").map(part), false)
    }

    /// A file's commands that may run, each with whether it surely does.
    fn live_commands(&self, path: &str) -> Vec<(&Command, bool)> {
        let (mut live, mut branches) = (Vec::new(), Branches::default());
        for command in self.files.get(path).into_iter().flatten() {
            match command.name.as_str() {
                "if" => branches.open(self.holds(&command.words())),
                "function" | "macro" => branches.open(None),
                "elseif" => branches.next(self.holds(&command.words())),
                "else" => branches.next(Some(true)),
                "endif" | "endfunction" | "endmacro" => branches.close(),
                _ if branches.is_taken() == Some(false) => {}
                _ => live.push((command, branches.is_taken().is_some())),
            }
        }
        live
    }

    /// A directory may be added by any computed name, so NVIDIA's libraries count in every file.
    fn add_nvidias(&self, path: &str, guess: &mut Guess) {
        for (command, is_sure) in self.live_commands(path) {
            let (name, arguments) = (&command.name, command.words());
            if let ("find_package", ["CUDA" | "CUDAToolkit", rest @ ..]) = (name.as_str(), &arguments[..])
                && let Some(range) = wanted_versions(rest).filter(|_| path.matches('/').count() <= 1)
            {
                guess.state_cuda(&range, path);
            }
            if let Some(library) = name.strip_prefix("cuda_add_").and_then(|rest| rest.strip_suffix("_to_target")) {
                guess.add_linked(self.tables, library);
            }
            if let ("set", ["CMAKE_CUDA_COMPILER", nvcc]) = (name.as_str(), &arguments[..])
                && let Some(usual) = USUAL_TOOLKITS.iter().find(|usual| is_sure && nvcc.starts_with(*usual))
            {
                warn_of_toolkit(path, usual, &format!("set({})", arguments.join(" ")), "remove that line");
            }
            // A module that defines these targets uses none.
            if name != "link_libraries" && arguments.first().is_some_and(|first| first.starts_with("CUDA::")) {
                continue;
            }
            for word in &arguments {
                let variable = word.strip_prefix("${CUDA_").and_then(|rest| Some(rest.rsplit_once("_LIBRAR")?.0));
                let linked = name.ends_with("link_libraries").then(|| word.trim_start_matches("-l"));
                let package = (name == "find_package" && arguments.contains(&"REQUIRED")).then_some(arguments[0]);
                if let Some(library) = word.strip_prefix("CUDA::").or(variable).or(linked).or(package) {
                    guess.add_linked(self.tables, library);
                }
            }
        }
    }

    /// A module counts only if a file may include it.
    fn is_read(&self, path: &str) -> bool {
        let module = |path: &str| file_name(path).trim_end_matches(".cmake").to_owned();
        let may_name_it = |word: &String| match file_name(word).contains("${") {
            true => !word.contains('/') || file_name(directory(word)) == file_name(directory(path)),
            false => module(word) == module(path),
        };
        let included =
            self.files.values().flatten().filter(|one| one.name == "include").filter_map(|one| one.arguments.first());
        file_name(path) == LISTS || { included }.any(may_name_it)
    }

    /// Sources include the headers of a package that only an option asks for, and are built only with that option.
    fn remove_optional(&self, guess: &mut Guess) {
        let package = |command: &Command| {
            let name = command.arguments.first().filter(|_| command.name == "find_package")?;
            Some(Provider::of_name(self.tables, name)?.name.as_str())
        };
        let live = Vec::from_iter(
            self.files.keys().flat_map(|path| self.live_commands(path)).filter_map(|(one, _)| package(one)),
        );
        for name in self.files.values().flatten().filter_map(package).filter(|name| !live.contains(name)) {
            guess.libraries.remove(name);
        }
    }

    /// Other packages count only where the configure surely stops without them.
    fn add_required(&self, guess: &mut Guess) {
        let (mut pending, mut seen) = (vec![LISTS], BTreeSet::new());
        while let Some(path) = pending.pop() {
            if !seen.insert(path) {
                continue;
            }
            for (command, _) in self.live_commands(path).into_iter().filter(|(_, is_sure)| *is_sure) {
                match (command.name.as_str(), &command.words()[..]) {
                    ("add_subdirectory", [name, ..]) => {
                        pending.extend(self.tree.find(directory(path), &format!("{name}/{LISTS}")));
                    }
                    ("find_package", [package, rest @ ..]) if rest.contains(&"REQUIRED") => match *package {
                        "Python" | "Python3" => drop(guess.tools.entry("python").or_insert("3.12".to_owned())),
                        "PkgConfig" => drop(guess.tools.insert("pkg-config", "*".to_owned())),
                        // Under `develop`, torch is the one in the user's own environment.
                        "Torch" => {}
                        package => guess.add_required(self.tables, package),
                    },
                    _ => {}
                }
            }
        }
    }
}

/// The versions of CMake that take a project. CMake 4 refuses one in which any directory asks for less than 3.5.
fn cmake_range<'a>(commands: impl Iterator<Item = &'a Command>) -> String {
    let minimums = commands.filter(|command| command.name == "cmake_minimum_required");
    let ranges = Vec::from_iter(minimums.filter_map(|command| command.words().get(1).copied()));
    let policy = |range: &&str| Version::leading(range.rsplit("...").next().unwrap_or_default());
    let is_old = ranges.iter().map(policy).any(|policy| policy.major() > 0 && policy < Version::leading("3.5"));
    if is_old && ranges.iter().all(|range| Version::leading(range).major() < 4) { "3" } else { "*" }.to_owned()
}

/// Adds the libraries and the tools. Returns the variables that turn CUDA on and name the GPUs.
pub fn read(tree: &Tree, tables: &Tables, guess: &mut Guess) -> Result<Vec<Definition>> {
    let is_read =
        |path: &&str| file_name(path) == LISTS || extension(path) == "cmake" && !file_name(path).starts_with("Find");
    let (mut paths, mut files) = (Vec::from_iter(tree.paths().filter(is_read)), BTreeMap::new());
    paths.sort_by_key(|path| (path.matches('/').count(), *path != LISTS));
    for path in paths.iter().copied() {
        let commands = match parse(&tree.as_written(path)) {
            // CMake may never read this one.
            Err(error) if path != LISTS => {
                ui::warn(error.context("the manifest may lack what a file needs"));
                Vec::new()
            }
            commands => commands?,
        };
        files.insert(path, commands);
    }
    let near = Vec::from_iter(paths.iter().filter(|path| path.matches('/').count() <= 1).map(|path| &files[path][..]));
    let switches = switches(&near);
    let mut off: BTreeSet<&str> = files.values().flatten().filter_map(switch_that_is_off).collect();
    off.retain(|name| !switches.iter().any(|(on, _)| on == name));
    let project = Project { tree, tables, files: &files, off };
    project.remove_optional(guess);
    for path in paths.iter().filter(|path| project.is_read(path)) {
        project.add_nvidias(path, guess);
    }
    project.add_required(guess);
    let range = cmake_range(files.values().flatten());
    guess.tools.extend([("cmake", range), ("ninja", "*".to_owned())]);
    Ok([switches, architecture_lists(&near)].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_become_ranges() {
        let range = |all: &str| {
            let text = String::from_iter(all.split(' ').map(|one| format!("cmake_minimum_required(VERSION {one})\n")));
            cmake_range(parse(&Text::new("t", text)).unwrap().iter())
        };
        assert_eq!(["2.8", "2.8...3.20", "3.18", "3.18 3.0", "4.0 3.0"].map(range), ["3", "*", "*", "3", "*"]);
        let wanted = |words: &str| wanted_versions(&Vec::from_iter(words.split(' '))).unwrap_or_default();
        assert_eq!(
            ["12.6.85 EXACT", "11.0 REQUIRED", "12.1...<13", "12...12.8", "${V}"].map(wanted),
            ["12.6", ">=11.0", ">=12.1,<13", ">=12,<=12.8", ""]
        );
    }
}
