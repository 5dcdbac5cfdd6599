//! Which program a call names.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::probes::inode;
use super::wrapper::wrapped;
use crate::base::{Result, files};
use crate::compiler::gcc::GCC;
use crate::compiler::{Effects, Language};
use crate::store::Store;
use crate::toolchain::for_develop::{HOME, NOTE};

/// How much of a script is read.
const LONGEST_SCRIPT: u64 = 16 << 10;
const MOST_SCRIPTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Nvcc,
    Gcc,
}

/// As in `nvcc`, `g++-13` or `x86_64-conda-linux-gnu-cc`.
fn family(program: &Path) -> Option<Family> {
    let name = program.file_name()?.to_str()?.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
    match name.rsplit('-').next()? {
        "nvcc" => Some(Family::Nvcc),
        "gcc" | "g++" | "cc" | "c++" => Some(Family::Gcc),
        _ => None,
    }
}

pub fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && files::is_executable(&file))
}

/// The name of the file that a link leads to.
fn real_name(path: &Path) -> Option<OsString> {
    Some(path.is_symlink().then(|| path.canonicalize().ok())??.file_name()?.to_owned())
}

/// A link to cudabuild that stands in for a compiler.
fn is_our_link(path: &Path) -> bool {
    is_named_like_a_compiler(path.as_os_str())
        && (real_name(path).is_some_and(|name| name == "cudabuild") || inode(path) == inode("/proc/self/exe"))
}

fn programs_named(name: &Path, first: &[String]) -> impl Iterator<Item = PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = Vec::from_iter(first.iter().map(PathBuf::from).chain(std::env::split_paths(&path)));
    let paths = directories.into_iter().map(move |directory| Path::new(".").join(directory).join(name));
    paths.filter(|path| is_program(path))
}

fn is_cache(path: &Path) -> bool {
    real_name(path).is_some_and(|name| name == "ccache" || name == "sccache")
}

/// The first of each name that is nvcc or gcc, passing over caches and the scripts in the store.
pub fn compilers_on_path(store: &Store) -> Vec<PathBuf> {
    let (path, mut found) = (std::env::var_os("PATH").unwrap_or_default(), BTreeMap::new());
    let directories = std::env::split_paths(&path).filter(|one| one.is_absolute() && !one.starts_with(store.root()));
    for entry in directories.flat_map(std::fs::read_dir).flatten().flatten() {
        let path = entry.path();
        if family(&path).is_some() && is_program(&path) && !is_cache(&path) && !is_our_link(&path) {
            found.entry(entry.file_name()).or_insert(path);
        }
    }
    found.into_values().filter(|path| Compiler::find(path, &[]).is_ok_and(|one| one.is_cached())).collect()
}

/// What one of our links stands for. Another cache's link would find ours again.
fn behind_link(link: &Path, first: &[String]) -> Option<PathBuf> {
    let place = |path: &Path| Path::new(".").join(path).parent()?.canonicalize().ok();
    let all = Vec::from_iter(programs_named(link.file_name()?.as_ref(), first));
    let (before, after) = all.split_at(all.iter().position(|path| place(path) == place(link)).unwrap_or(0));
    // What comes before it on `PATH` may have called it, unless that is the compiler itself.
    let is_real = |path: &&PathBuf| {
        path.canonicalize().is_ok_and(|real| family(&real).is_some()) && matches!(read_script(path), Ok(None))
    };
    after.iter().chain(before.iter().filter(is_real)).find(|path| !is_our_link(path) && !is_cache(path)).cloned()
}

/// As a shell finds it, with `first` before the directories of `PATH`.
fn find_program(name: &Path, first: &[String]) -> Option<PathBuf> {
    let found = match name.as_os_str().as_encoded_bytes().contains(&b'/') {
        true => is_program(name).then(|| name.to_owned())?,
        false => programs_named(name, first).next()?,
    };
    if is_our_link(&found) { behind_link(&found, first) } else { Some(found) }
}

/// Of any maker, or a program that stands before one.
pub fn is_named_like_a_compiler(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
    ["cc", "++", "cxx", "clang", "ccache", "nvcc_wrapper", "fortran"].iter().any(|end| name.ends_with(end))
        || ["icx", "icpx", "icpc", "nvc"].contains(&name)
}

/// Whether the first word of a command line asks for the launcher. A bare word that is no compiler is more likely a
/// mistyped command.
pub fn is_compiler(word: &OsStr) -> bool {
    let is_path = word.as_encoded_bytes().contains(&b'/');
    let is_named = family(word.as_ref()).is_some()
        || (is_path || is_named_like_a_compiler(word)) && find_program(word.as_ref(), &[]).is_some();
    is_named && !word.as_encoded_bytes().starts_with(b"-")
}

/// Whether a program of another name is on `PATH`, and gets a compiler's arguments.
pub fn is_compile(program: &OsStr, arguments: &[OsString]) -> bool {
    let args = GCC.parse(arguments.iter().map(|word| word.to_string_lossy()));
    let has_source = args.inputs().any(|input| Language::of(input).is_some());
    let has_object = args.inputs().any(|input| input.ends_with(".o"));
    let is_compile = has_source && args.has(Effects::MODE) || (has_source || has_object) && args.has_any(&["-o"]);
    // `install` has flags of those names too.
    is_compile && program != "install" && find_program(program.as_ref(), &[]).is_some()
}

/// `None` for a compiled program.
pub fn read_script(program: &Path) -> Result<Option<String>> {
    let (mut file, mut bytes) = (fs_err::File::open(program)?, Vec::new());
    file.by_ref().take(4).read_to_end(&mut bytes)?;
    if bytes == b"\x7fELF" {
        return Ok(None);
    }
    file.take(LONGEST_SCRIPT).read_to_end(&mut bytes)?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

/// The prefix of `develop` that holds a program.
fn develop_prefix(program: &Path) -> Option<&Path> {
    program.ancestors().find(|top| top.ends_with("root") && top.join(HOME).join(NOTE).exists())
}

#[derive(Clone)]
pub struct Compiler {
    /// What the call starts, with known scripts seen through. gcc behaves by this name, so links are not followed.
    pub path: PathBuf,
    /// The prefix of `develop` that holds it.
    pub prefix: Option<PathBuf>,
    is_script: bool,
}

impl Compiler {
    /// The variable that `develop` sets.
    pub const DEVELOP: &str = "CUDABUILD_DEVELOP";
    /// The variable that `launch` sets.
    pub const LAUNCH: &str = "CUDABUILD_LAUNCH";
    /// Set for a compiler that the launcher starts. If that one calls a wrapper, the call is not the user's.
    pub const INSIDE: &str = "CUDABUILD_INSIDE_COMPILER";

    /// `first` are directories to search before `PATH`.
    pub fn find(word: &Path, first: &[String]) -> Result<Self> {
        let missing =
            || invalid!("there is no program `{}`", word.display()).help("install it, or give its whole path");
        let mut path = find_program(word, first).ok_or_else(missing)?;
        for _ in 0..MOST_SCRIPTS {
            let prefix = develop_prefix(&path).map(Path::to_owned);
            // A program that cannot be read can still be run.
            let Some(script) = read_script(&path).unwrap_or(Some(String::new())) else {
                return Ok(Self { path, prefix, is_script: false });
            };
            let is_develops_nvcc = path.ends_with("nvcc") && std::env::var_os(Self::DEVELOP).is_some();
            match prefix.filter(|_| is_develops_nvcc) {
                Some(top) => return Ok(Self::develops_nvcc(&top)),
                None => match wrapped(&script).map(PathBuf::from).filter(|inner| is_program(inner)) {
                    Some(inner) => path = inner,
                    None => break,
                },
            }
        }
        Ok(Self { path, prefix: None, is_script: true })
    }

    pub fn develops_nvcc(top: &Path) -> Self {
        let apart_from_gcc = top.join("cuda/bin/nvcc");
        let path = if apart_from_gcc.exists() { apart_from_gcc } else { top.join("bin/nvcc") };
        Self { path, prefix: Some(top.to_owned()), is_script: false }
    }

    pub(super) fn is_script(&self) -> bool {
        self.is_script
    }

    pub fn is_nvcc(&self) -> bool {
        !self.is_script && family(&self.path) == Some(Family::Nvcc)
    }

    pub fn is_cached(&self) -> bool {
        self.family().is_ok()
    }

    /// An error if its calls cannot be cached.
    pub(super) fn family(&self) -> Result<Family> {
        let named = family(&self.path).ok_or_else(|| failed!("the compiler is not nvcc or gcc"))?;
        if self.is_script {
            return Err(failed!("the compiler is an unknown script"));
        }
        if family(&fs_err::canonicalize(&self.path)?) != Some(named) {
            return Err(failed!("the compiler is a link to another program"));
        }
        Ok(named)
    }

    /// The directory that it was installed into, unless that is the same on every machine.
    pub(super) fn installation(&self) -> Option<PathBuf> {
        if self.prefix.is_some() {
            return self.prefix.clone();
        }
        let real = self.path.canonicalize().ok()?;
        let top = real.parent().filter(|bin| bin.ends_with("bin"))?.parent()?;
        (!["/", "/usr", "/usr/local"].iter().any(|usual| top == Path::new(usual))).then(|| top.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compiler_may_have_any_path_prefix_or_version() {
        for name in
            ["gcc", "/usr/bin/c++", "g++-13", "g++12", "x86_64-conda-linux-gnu-cc", "aarch64-linux-gnu-gcc-12.2"]
        {
            assert_eq!(family(name.as_ref()), Some(Family::Gcc), "{name}");
        }
        assert_eq!(["nvcc", "/a/nvcc-12.9"].map(|name| family(name.as_ref())), [Some(Family::Nvcc); 2]);
        for name in ["clang++", "mpicc", "nvc++", "gcc-ar", "/gcc/ld"] {
            assert_eq!(family(name.as_ref()), None, "{name}");
        }
    }

    #[test]
    fn a_command_or_a_mistyped_one_is_no_compiler() {
        assert!(["nvcc", "/bin/sh"].iter().all(|word| is_compiler(word.as_ref())));
        assert!(!["test", "sh", "--no-cc", "/bin", "no/such"].iter().any(|word| is_compiler(word.as_ref())));
        let compiles = |line: &str| {
            let words = Vec::from_iter(line.split(' ').map(OsString::from));
            is_compile(&words[0], &words[1..])
        };
        assert!(["env -c a.cu", "env a.o -o app", "env g++ -E a.c"].into_iter().all(compiles));
        assert!(!["rm a.c", "rm -f a.o", "install -c a.c b", "sh -c true", "no-such -c a.c"].into_iter().any(compiles));
    }
}
