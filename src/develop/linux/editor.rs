//! `compile_commands.json` in clang's dialect, which is all that clangd reads.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::base::{Platform, Result};
use crate::compiler::gcc::{GCC, SearchPaths};
use crate::compiler::nvcc::NVCC;
use crate::compiler::{Arg, Dialect, Language};
use crate::toolchain::for_develop::{FOR_CLANG, HOME};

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
    /// Whether `Clang::translate` made it.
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

/// The flags that affect parsing, as clang spells them.
fn kept_flags(dialect: &Dialect, arguments: Vec<String>, folder: &Path) -> Result<Vec<String>> {
    let args = dialect.flatten(arguments, &mut |path, _| Ok(std::fs::read_to_string(folder.join(path)).ok()))?;
    let for_clang = |arg: &Arg| match arg.name() {
        "-D" | "-U" => vec![format!("{}{}", arg.name(), arg.value)],
        "-I" | "-isystem" | "-include" => arg.values().map(|path| format!("{}{path}", arg.name())).collect(),
        "-std" => vec![format!("-std={}", arg.value)],
        _ => Vec::new(),
    };
    Ok(args.iter().flat_map(for_clang).collect())
}

impl Clang {
    /// `top` is a prefix that holds the locked gcc and CUDA.
    pub fn new(top: &Path, platform: Platform) -> Result<Self> {
        let triple = platform.triple();
        let gcc = top.join(format!("bin/{}-g++", platform.triple()));
        let said = Command::new(gcc).args(SearchPaths::question("c++")).env("LC_ALL", "C").output()?.stderr;
        let searched = SearchPaths::parse(&String::from_utf8_lossy(&said)).unwrap_or_default().include;
        let home = top.join(HOME).display().to_string();
        Ok(Self {
            standard_library: searched
                .iter()
                .filter(|one| one.contains("/c++"))
                .map(|one| format!("-isystem{one}"))
                .collect(),
            target: strings![
                format!("--target={triple}"),
                format!("--sysroot={}/{triple}/sysroot", top.display()),
                format!("-isystem{home}/include"),
                format!("-isystem{home}/include/cccl"),
                format!("-idirafter{}/include", top.display())
            ],
            home,
        })
    }

    pub fn translate(&self, entry: Entry) -> Result<Entry> {
        let given = entry.command.as_deref().and_then(shlex::split).unwrap_or(entry.arguments);
        let language = Language::of(&entry.file.to_string_lossy());
        let is_cuda = language == Some(Language::Cuda) || NVCC.parse(&given).last("-x") == Some(Language::Cuda.name());
        let calls_nvcc = given.iter().take(2).any(|program| program.ends_with("nvcc"));
        let cxx = [strings!["clang++", "-nostdinc++"], self.standard_library.clone()].concat();
        let is_c = !is_cuda && language == Some(Language::C);
        let mut arguments = if is_c { strings!["clang"] } else { cxx };
        if is_cuda {
            arguments.extend(strings!["-xcuda", "--cuda-host-only", "-nocudalib", "--no-cuda-version-check"]);
            arguments.extend([format!("--cuda-path={}", self.home), format!("-idirafter{}/{FOR_CLANG}", self.home)]);
            arguments.extend(strings!["-Wno-unknown-cuda-version", "-std=c++17"]);
        }
        arguments.extend(kept_flags(if is_cuda || calls_nvcc { &NVCC } else { &GCC }, given, &entry.directory)?);
        arguments.extend(self.target.iter().cloned().chain(strings!["-c", entry.file.display()]));
        Ok(Entry { arguments, command: None, ..entry })
    }
}
