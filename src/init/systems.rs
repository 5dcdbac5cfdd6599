//! A project that has a build system: what its files ask for, and the commands that run it with the locked toolchain.

use super::cmake::{self, LISTS};
use super::cmake_options::{Definition, turns_cuda_on};
use super::guess::Guess;
use super::includes::{Follower, Reached};
use super::make;
use super::tree::{Tree, file_name};
use crate::base::tree::Node;
use crate::base::{Result, ui};
use crate::config::{PYPROJECT, TORCH};
use crate::cuda::Tables;

const MESON: &str = "meson.build";
const CARGO: &str = "Cargo.toml";
const SETUP: &str = "setup.py";
/// The Python back ends that compile, other than setuptools.
const COMPILING_BACK_ENDS: [&str; 4] = ["scikit_build_core", "mesonpy", "maturin", "py_build_cmake"];

#[derive(Clone, Copy)]
pub enum System {
    Python,
    CMake,
    Meson,
    Cargo,
    Make,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).filter(|word| !word.is_empty())
}

/// The lines that are not comments, in Python, Meson, TOML or Rust.
fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.starts_with('#') && !line.starts_with("//"))
}

/// The words between quotes.
fn quoted_words(line: &str) -> impl Iterator<Item = &str> {
    line.split(['"', '\'']).skip(1).step_by(2).flat_map(words).map(|word| word.strip_prefix("-l").unwrap_or(word))
}

fn table(tree: &Tree, path: &str) -> Result<toml::Value> {
    let text = tree.as_written(path);
    // Our own parser's error has the line and the fix.
    Node::parse(&text)?;
    Ok(toml::Value::Table(text.body.parse()?))
}

fn texts(list: Option<&toml::Value>) -> impl Iterator<Item = &str> {
    list.and_then(toml::Value::as_array).into_iter().flatten().filter_map(toml::Value::as_str)
}

fn at<'a>(value: &'a toml::Value, path: [&str; 2]) -> Option<&'a toml::Value> {
    value.get(path[0])?.get(path[1])
}

/// A build directory that is not there yet. One that is has recorded other compilers.
fn build_directory(tree: &Tree) -> String {
    let names =
        ["build".to_owned(), "build-locked".to_owned()].into_iter().chain((2..).map(|n| format!("build-locked{n}")));
    names.into_iter().find(|name| tree.root.join(name).symlink_metadata().is_err()).unwrap_or_default()
}

fn with_flags(command: &str, flags: impl IntoIterator<Item = String>) -> String {
    flags.into_iter().fold(command.to_owned(), |command, flag| format!("{command} {flag}")).trim_start().to_owned()
}

fn as_flags(definitions: &[Definition]) -> impl Iterator<Item = String> {
    definitions.iter().map(|(name, value)| format!("-D{name}={value}"))
}

fn back_end(project: &toml::Value) -> &str {
    at(project, ["build-system", "build-backend"]).and_then(toml::Value::as_str).unwrap_or_default()
}

/// Some `setup.py` files download a wheel in place of a build, unless a variable of such a name has a certain value.
fn forcing_variable(line: &str) -> Option<(String, String)> {
    let name = quoted_words(line).find(|word| word.ends_with("FORCE_BUILD") && !word.contains('-'))?;
    let value = line.split_once("==").and_then(|(_, rest)| quoted_words(rest).next()).unwrap_or("1");
    (line.contains("environ") || line.contains("getenv")).then(|| (name.to_owned(), value.to_owned()))
}

fn read_python(tree: &Tree, tables: &Tables, guess: &mut Guess) -> Result<()> {
    let project = table(tree, PYPROJECT)?;
    let is_imported = code_lines(tree.text(SETUP))
        .any(|line| matches!(words(line).take(2).collect::<Vec<_>>()[..], ["import" | "from", TORCH]));
    if is_imported || texts(at(&project, ["build-system", "requires"])).any(|one| words(one).next() == Some(TORCH)) {
        guess.libraries.insert(TORCH);
    }
    for word in code_lines(tree.text(SETUP)).flat_map(quoted_words) {
        guess.add_linked(tables, word);
    }
    let range = at(&project, ["project", "requires-python"]).and_then(toml::Value::as_str).unwrap_or_default();
    let range: pep440_rs::VersionSpecifiers = range.parse().unwrap_or_default();
    let minor =
        [12, 13, 14, 11, 10].into_iter().find(|minor| range.contains(&pep440_rs::Version::new([3, *minor, 99])));
    guess.tools.insert("python", format!("3.{}", minor.unwrap_or(12)));
    guess.env.extend(code_lines(tree.text(SETUP)).filter_map(forcing_variable));
    if tree.has(LISTS)
        && [SETUP, PYPROJECT].iter().any(|path| ["cmake", "scikit"].iter().any(|word| tree.text(path).contains(word)))
    {
        let definitions = cmake::read(tree, tables, guess)?;
        if back_end(&project) == "scikit_build_core.build" {
            guess
                .config_settings
                .extend(definitions.into_iter().map(|(name, value)| (format!("cmake.define.{name}"), value)));
        } else if !definitions.is_empty() {
            guess.env.insert("CMAKE_ARGS".to_owned(), with_flags("", as_flags(&definitions)));
        }
    }
    guess.next = strings!["cudabuild wheel"];
    Ok(())
}

fn read_meson(tree: &Tree, tables: &Tables, guess: &mut Guess) {
    for path in tree.paths().filter(|path| file_name(path) == MESON && !path.starts_with("subprojects/")) {
        // A call may go on over several lines.
        let text = Vec::from_iter(code_lines(tree.text(path))).join(" ");
        for (at, _) in text.match_indices("dependency(").chain(text.match_indices("find_library(")) {
            let call = text[at..].split(')').next().unwrap_or_default();
            if call.replace(' ', "").contains("required:") && !call.replace(' ', "").contains("required:true") {
                continue;
            }
            for word in quoted_words(call) {
                guess.add_linked(tables, word);
            }
            if let Some(name) = quoted_words(call).next().filter(|_| path == MESON) {
                guess.add_required(tables, name);
            }
        }
    }
    let mut flags = Vec::new();
    let options = ["meson.options", "meson_options.txt"].map(|path| tree.text(path)).concat();
    for call in options.split("option(").skip(1) {
        if let Some(name) = quoted_words(call).next().filter(|name| turns_cuda_on(name)) {
            let is_feature = quoted_words(call).any(|word| word == "feature");
            flags.push(format!("-D{name}={}", if is_feature { "enabled" } else { "true" }));
        }
    }
    // Meson reads no variable for the architectures.
    if !["arch_flags", "-gencode", "-arch"].iter().any(|word| tree.text(MESON).contains(word)) {
        flags.push("-Dcuda_args={capabilities:gencode}".to_owned());
    }
    guess.tools.extend([("meson", "*".to_owned()), ("ninja", "*".to_owned())]);
    let build = build_directory(tree);
    guess.add_tasks(Some(with_flags(&format!("meson setup {build}"), flags)), format!("meson compile -C {build}"));
}

/// cudarc's feature `cuda-12060` is for 12.6.
fn version_of_feature(feature: &str) -> Option<String> {
    let number: u32 =
        feature.rsplit('/').next()?.strip_prefix("cuda-")?.parse().ok().filter(|number| *number > 1000)?;
    Some(format!("{}.{}", number / 1000, number % 1000 / 10))
}

fn read_cargo(tree: &Tree, tables: &Tables, guess: &mut Guess) -> Result<()> {
    for path in tree.paths().filter(|path| file_name(path) == "build.rs") {
        let linking = code_lines(tree.text(path)).filter(|line| line.contains("rustc-link-lib"));
        for word in linking.flat_map(quoted_words) {
            guess.add_linked(tables, word);
        }
    }
    for path in tree.paths().filter(|path| file_name(path) == CARGO) {
        let warn =
            |error: &crate::base::Error| ui::warn(error.clone().context("the manifest may lack what a file needs"));
        let Ok(manifest) = table(tree, path).inspect_err(warn) else { continue };
        let cudarc = at(&manifest, ["dependencies", "cudarc"])
            .or(at(&manifest, ["workspace", "dependencies"]).and_then(|all| all.get("cudarc")));
        for feature in texts(cudarc.and_then(|cudarc| cudarc.get("features"))) {
            guess.add_linked(tables, feature);
            version_of_feature(feature).inspect(|version| guess.state_cuda(version, path));
        }
    }
    let has_feature = at(&table(tree, CARGO)?, ["features", "cuda"]).is_some();
    guess.add_tasks(None, if has_feature { "cargo build --features cuda" } else { "cargo build" }.to_owned());
    Ok(())
}

fn read_cmake(tree: &Tree, tables: &Tables, guess: &mut Guess) -> Result<()> {
    let (definitions, build) = (cmake::read(tree, tables, guess)?, build_directory(tree));
    guess.add_tasks(
        Some(with_flags(&format!("cmake -B {build} -G Ninja"), as_flags(&definitions))),
        format!("cmake --build {build}"),
    );
    if make::is_project(tree) {
        let command = make::read(tree, tables, guess);
        guess.tasks.push(("make", command));
    }
    Ok(())
}

/// Whether a crate's `build.rs` builds the manifest's targets.
pub fn is_built_by_our_crate(tree: &Tree) -> Result<bool> {
    Ok(at(&table(tree, CARGO)?, ["build-dependencies", "cudabuild-build"]).is_some())
}

impl System {
    /// A `pyproject.toml` alone is often for a project's scripts, and compiles nothing.
    pub fn of(tree: &Tree) -> Result<Option<Self>> {
        let project = table(tree, PYPROJECT)?;
        let has_extension = ["ext_modules", "cmake_args"].iter().any(|word| tree.text(SETUP).contains(word));
        Ok(if has_extension || COMPILING_BACK_ENDS.iter().any(|name| back_end(&project).starts_with(name)) {
            Some(Self::Python)
        } else if cmake::is_project(&tree.as_written(LISTS))? {
            Some(Self::CMake)
        } else if tree.text(MESON).contains("project(") {
            Some(Self::Meson)
        } else if tree.has(CARGO) {
            (!is_built_by_our_crate(tree)?).then_some(Self::Cargo)
        } else {
            make::is_project(tree).then_some(Self::Make)
        })
    }

    pub fn read(self, tree: &Tree, tables: &Tables, guess: &mut Guess) -> Result<()> {
        let (mut follower, mut reached) = (Follower::new(tree, None), Reached::default());
        for source in tree.sources() {
            follower.follow(source, &mut reached);
        }
        // Other headers are often those of a back end that is off, so only the build files can ask for their libraries.
        let is_for_cuda = |name: &&str| tables.libraries.contains_key(*name) && *name != "zlib";
        guess.libraries.extend(reached.libraries.into_iter().filter(is_for_cuda));
        guess.found = match self {
            Self::Python => {
                read_python(tree, tables, guess)?;
                "a Python package"
            }
            Self::CMake => {
                read_cmake(tree, tables, guess)?;
                "a CMake project"
            }
            Self::Meson => {
                read_meson(tree, tables, guess);
                "a Meson project"
            }
            Self::Cargo => {
                read_cargo(tree, tables, guess)?;
                "a Cargo project"
            }
            Self::Make => {
                let command = make::read(tree, tables, guess);
                guess.add_tasks(None, command);
                "a Makefile"
            }
        }
        .to_owned();
        Ok(())
    }
}
