//! `compile_commands.json` in clang's dialect, which is all that clangd reads.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::guard::{kept_file, write_if_changed};
use crate::base::{Platform, Result, files};
use crate::compiler::gcc::{GCC, SearchPaths};
use crate::compiler::nvcc::NVCC;
use crate::compiler::{Arg, Args, Effects, Language};
use crate::store::{Store, access};
use crate::toolchain::for_develop::{CLANGS_HEADERS, FOR_CLANG, HOME};

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub directory: PathBuf,
    pub file: PathBuf,
    #[serde(default)]
    pub arguments: Vec<String>,
    #[serde(default, skip_serializing)]
    pub command: Option<String>,
}

impl Entry {
    /// Whether `Clang` made it.
    pub fn is_translated(&self) -> bool {
        let has_home = |flag: &String| flag.starts_with("-isystem") && flag.ends_with(&format!("/{HOME}/include/cccl"));
        self.arguments.first().is_some_and(|program| program.starts_with("clang"))
            && self.arguments.iter().any(has_home)
    }
}

pub struct Clang {
    home: String,
    target: Vec<String>,
    standard_library: Vec<String>,
}

/// As nvcc splits one: a comma may be quoted or escaped, and the quotes stay.
fn split_list(list: &str) -> Vec<String> {
    let (mut values, mut value, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut characters = list.chars();
    while let Some(character) = characters.next() {
        is_quoted ^= character == '"';
        match character {
            '\\' => value.extend(characters.next()),
            ',' if !is_quoted => values.push(std::mem::take(&mut value)),
            _ => value.push(character),
        }
    }
    values.into_iter().chain([value]).collect()
}

/// A flag that affects parsing, as clang spells it.
fn for_clang(arg: &Arg) -> Vec<String> {
    match arg.name() {
        "-std" => vec![format!("-std={}", arg.value)],
        name if arg.is(&["-D", "-U"]) || arg.has(Effects::SEARCHES | Effects::INCLUDES) => {
            let values = if arg.has(Effects::LIST) { split_list(&arg.value) } else { strings![arg.value] };
            values.iter().filter(|value| !value.is_empty()).map(|value| format!("{name}{value}")).collect()
        }
        _ => Vec::new(),
    }
}

fn ask(gcc: &Path, flag: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&Command::new(gcc).arg(flag).output()?.stdout).trim().to_owned())
}

/// Lays an installed toolkit out in the store as clang expects one. With no `nvcc` it is empty.
pub fn home_for(store: &Store, nvcc: Option<&Path>) -> Result<PathBuf> {
    let top = nvcc.and_then(|nvcc| Some(nvcc.canonicalize().ok()?.ancestors().nth(2)?.to_owned())).unwrap_or_default();
    let home = kept_file(store, &top.to_string_lossy(), "toolkit")?.join(HOME);
    access::create_directory(&home.join(FOR_CLANG))?;
    CLANGS_HEADERS.iter().try_for_each(|name| write_if_changed(store, &home.join(FOR_CLANG).join(name), ""))?;
    let targets = std::fs::read_dir(top.join("targets")).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut places = [top.clone()].into_iter().chain(targets).chain(["/usr".into()]);
    if let Some(own) = places.find(|place| nvcc.is_some() && place.join("include/cuda_runtime.h").exists()) {
        for (real, name) in [(&top, "bin"), (&top, "nvvm"), (&own, "include"), (&own, "lib")] {
            // It fails if an earlier run has made it.
            let _ = std::os::unix::fs::symlink(real.join(name), home.join(name));
        }
    }
    Ok(home)
}

/// Whether a program of another name is handed nvcc's own flags, as a script around nvcc is.
fn is_for_nvcc(word: &str) -> bool {
    let starts =
        ["-arch=sm_", "-arch=compute_", "-gencode", "--generate-code", "-extended-lambda", "-expt-extended-lambda"];
    starts
        .iter()
        .any(|start| word.starts_with(start) || word.strip_prefix('-').is_some_and(|rest| rest.starts_with(start)))
}

impl Clang {
    /// `top` is a prefix that holds the locked gcc and CUDA.
    pub fn of_prefix(top: &Path, platform: Platform) -> Result<Self> {
        let mut clang = Self::new(&top.join(format!("bin/{}-g++", platform.triple())), &top.join(HOME))?;
        clang.target.push(format!("-idirafter{}/include", top.display()));
        Ok(clang)
    }

    /// `home` is a toolkit.
    pub fn new(gcc: &Path, home: &Path) -> Result<Self> {
        let question = Command::new(gcc).args(SearchPaths::question("c++")).env("LC_ALL", "C").output();
        let said = question.map_err(|error| failed!("cannot start {}: {error}", gcc.display()))?.stderr;
        let searched = SearchPaths::parse(&String::from_utf8_lossy(&said)).unwrap_or_default().include;
        let (home, sysroot) = (home.display().to_string(), ask(gcc, "-print-sysroot")?);
        let mut target = strings![format!("--target={}", ask(gcc, "-dumpmachine")?)];
        target.extend(std::fs::canonicalize(sysroot).map(|sysroot| format!("--sysroot={}", sysroot.display())));
        target.extend([format!("-isystem{home}/include"), format!("-isystem{home}/include/cccl")]);
        let standard_library =
            searched.iter().filter(|one| one.contains("/c++")).map(|one| format!("-isystem{one}")).collect();
        Ok(Self { standard_library, target, home })
    }

    pub fn translate(&self, entry: Entry) -> Result<Entry> {
        let given = entry.command.as_deref().and_then(shlex::split).unwrap_or(entry.arguments);
        let calls = |name: &str| {
            given.iter().take(2).any(|word| word.rsplit('/').next().is_some_and(|one| one.starts_with(name)))
        };
        let is_cuda = Language::of(&entry.file.to_string_lossy()) == Some(Language::Cuda)
            || NVCC.parse(&given).last("-x") == Some(Language::Cuda.name())
            || calls("nvcc_wrapper")
            || !calls("nvcc") && given.iter().any(|word| is_for_nvcc(word));
        let dialect = if calls("nvcc") || is_cuda && !calls("clang") { &NVCC } else { &GCC };
        let read = |path: &str| files::read_arguments(&entry.directory.join(path).to_string_lossy());
        let flags = dialect.flatten(given, &mut |path, _| Ok(read(path)))?;
        Ok(self.entry(entry.directory, entry.file, is_cuda, &flags))
    }

    pub fn entry(&self, directory: PathBuf, file: PathBuf, is_cuda: bool, flags: &Args) -> Entry {
        let cxx = [strings!["clang++", "-nostdinc++"], self.standard_library.clone()].concat();
        let is_c = !is_cuda && Language::of(&file.to_string_lossy()) == Some(Language::C);
        let mut arguments = if is_c { strings!["clang"] } else { cxx };
        if is_cuda {
            arguments.extend(strings!["-xcuda", "--cuda-host-only", "-nocudalib", "--no-cuda-version-check"]);
            arguments.extend([format!("--cuda-path={}", self.home), format!("-idirafter{}/{FOR_CLANG}", self.home)]);
            arguments.extend(strings!["-Wno-unknown-cuda-version", "-std=c++17"]);
        }
        // nvcc's own lists come after the flags that it hands on.
        let (lists, others): (Vec<&Arg>, Vec<_>) = flags.iter().partition(|arg| arg.has(Effects::LIST));
        arguments.extend(others.into_iter().chain(lists).flat_map(for_clang));
        arguments.extend(self.target.iter().cloned().chain(strings!["-c", file.display()]));
        Entry { directory, file, arguments, command: None }
    }
}
