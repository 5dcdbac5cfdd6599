//! `compile_commands.json` in clang's dialect, which is all that clangd reads.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::base::{Platform, Result};
use crate::fetch::open::{FOR_CLANG, HOME};
use crate::launcher::read_options;

/// The flags that affect parsing: nvcc's or gcc's spelling of each, and clang's.
const KEPT: [(&str, &str); 12] = [
    ("-D", "-D"),
    ("--define-macro", "-D"),
    ("-U", "-U"),
    ("--undefine-macro", "-U"),
    ("-I", "-I"),
    ("--include-path", "-I"),
    ("-isystem", "-isystem"),
    ("--system-include", "-isystem"),
    ("-include", "-include"),
    ("--pre-include", "-include"),
    ("--std", "-std="),
    ("-std", "-std="),
];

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

fn kept_flags(arguments: &[String], folder: &Path, depth: usize) -> Result<Vec<String>> {
    let mut kept = Vec::new();
    let mut rest = arguments.iter();
    while let Some(argument) = rest.next() {
        let mut value_of = |name: &str| match argument.strip_prefix(name)? {
            "" => rest.next().cloned(),
            joined => Some(joined.strip_prefix('=').unwrap_or(joined).to_owned()),
        };
        if let Some(files) = value_of("--options-file").or_else(|| value_of("-optf"))
            && depth < 8
        {
            for file in files.split(',') {
                kept.extend(kept_flags(&read_options(&folder.join(file))?, folder, depth + 1)?);
            }
        } else if let Some(flags) = value_of("-Xcompiler") {
            kept.extend(kept_flags(&Vec::from_iter(flags.split(',').map(str::to_owned)), folder, depth + 1)?);
        } else {
            kept.extend(KEPT.iter().find_map(|(name, clangs)| Some(format!("{clangs}{}", value_of(name)?))));
        }
    }
    Ok(kept)
}

impl Clang {
    /// `top` is a prefix that holds the locked gcc and CUDA.
    pub fn new(top: &Path, platform: Platform) -> Result<Self> {
        let triple = platform.triple();
        let gcc = top.join(format!("bin/{}-g++", platform.triple()));
        let said = Command::new(gcc).args(["-E", "-v", "-x", "c++", "/dev/null"]).env("LC_ALL", "C").output()?.stderr;
        let said = String::from_utf8_lossy(&said);
        let searched =
            said.lines().skip_while(|line| !line.contains("<...>")).filter_map(|line| line.strip_prefix(" /"));
        let home = top.join(HOME).display().to_string();
        Ok(Self {
            standard_library: searched
                .filter(|one| one.contains("/c++"))
                .map(|one| format!("-isystem/{one}"))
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
        let is_cuda =
            entry.file.extension().is_some_and(|end| end == "cu") || given.windows(2).any(|two| two == ["-x", "cu"]);
        let cxx = [strings!["clang++", "-nostdinc++"], self.standard_library.clone()].concat();
        let is_c = !is_cuda && entry.file.extension().is_some_and(|end| end == "c");
        let mut arguments = if is_c { strings!["clang"] } else { cxx };
        if is_cuda {
            arguments.extend(strings!["-xcuda", "--cuda-host-only", "-nocudalib", "--no-cuda-version-check"]);
            arguments.extend([format!("--cuda-path={}", self.home), format!("-idirafter{}/{FOR_CLANG}", self.home)]);
            arguments.extend(strings!["-Wno-unknown-cuda-version", "-std=c++17"]);
        }
        arguments.extend(kept_flags(&given, &entry.directory, 0)?);
        arguments.extend(self.target.iter().cloned().chain(strings!["-c", entry.file.display()]));
        Ok(Entry { arguments, command: None, ..entry })
    }
}
