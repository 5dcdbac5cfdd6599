//! Keeps a build directory from going on with a toolchain or with capabilities that the project has left.
//!
//! Every depfile lists the stamp of the settings that its object was compiled with. Entering `develop` makes the stamps
//! of today's settings old, and the project's others new. So make and ninja compile again what others built, and
//! either get today's settings or insist on the old ones, which is refused.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::build_folder::AFRESH;
use super::gpus::Gpus;
use crate::base::{Digest, Result, files};
use crate::compiler::gcc::GCC;
use crate::compiler::nvcc::{NVCC, Narrowing, NvccArguments};
use crate::compiler::{Args, Effects};
use crate::launcher::Compiler;
use crate::project::Setup;
use crate::store::{Store, access};

/// A stamp is an empty header.
const STAMP: &str = "h";

#[derive(Serialize, Deserialize)]
pub struct Guard {
    prefix: PathBuf,
    host_stamp: PathBuf,
    pub nvcc_stamp: PathBuf,
    gpus: Gpus,
    pub narrowing: Option<Narrowing>,
}

/// The path of a small file that build directories name. Garbage collection leaves it.
pub fn kept_file(store: &Store, key: &str, extension: &str) -> Result<PathBuf> {
    let directory = store.root().join("develop");
    access::create_directory(&directory)?;
    Ok(directory.join(format!("{:.16}.{extension}", Digest::of(key))))
}

/// An unchanged file keeps its time.
pub fn write_if_changed(store: &Store, path: &Path, text: &str) -> Result<()> {
    if std::fs::read_to_string(path).is_ok_and(|old| old == text) { Ok(()) } else { store.write(path, text.as_bytes()) }
}

fn files_in(directory: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let paths = fs_err::read_dir(directory)?.flatten().map(|entry| entry.path());
    Ok(paths.filter(|path| path.extension().is_some_and(|end| end == extension)).collect())
}

fn make_old(store: &Store, stamp: &Path) -> Result<()> {
    if stamp.metadata().and_then(|file| file.modified()).ok() != Some(files::fixed_time(0)) {
        let new = store.temp();
        fs_err::File::create(&*new)?.set_modified(files::fixed_time(0))?;
        store.install(&new, stamp)?;
    }
    Ok(())
}

/// gcc uses a precompiled header only if nothing is included before it.
fn may_find_precompiled_header(args: &Args) -> bool {
    let named = args.iter().filter(|arg| arg.is_input() || arg.has(Effects::SEARCHES | Effects::INCLUDES));
    let directories = named
        .map(|arg| Path::new(&arg.value))
        .filter_map(|path| if path.is_file() { path.parent() } else { Some(path) });
    directories.chain([Path::new(".")]).any(|directory| files_in(directory, "gch").is_ok_and(|found| !found.is_empty()))
}

/// Older Mesons have ninja read a depfile beside each object, and never ask nvcc for it.
pub fn mesons_depfile(arguments: &[OsString]) -> Option<[OsString; 3]> {
    let call = NvccArguments::read(arguments).expanded(files::read_arguments);
    let object = call.args.last("-o").filter(|object| object.contains(".p/") && Path::new("meson-private").is_dir())?;
    let depfile = (call.args.has_any(&["-c"]) && call.cuda_source().is_some()).then(|| format!("{object}.d"));
    depfile.filter(|_| !call.args.has(Effects::DEPFILE)).map(|depfile| ["-MD", "-MF", &depfile].map(OsString::from))
}

fn stamp_in(directory: &Path, settings: &str) -> PathBuf {
    directory.join(format!("{:.16}.{STAMP}", Digest::of(settings)))
}

/// Makes these old, and the others in their directory new.
fn enter_stamps(store: &Store, directory: &Path, stamps: &[PathBuf]) -> Result<()> {
    access::create_directory(directory)?;
    stamps.iter().try_for_each(|stamp| make_old(store, stamp))?;
    files_in(directory, STAMP)?
        .iter()
        .filter(|other| !stamps.contains(other))
        .try_for_each(|other| store.write(other, b""))
}

/// That of an object which was narrowed under `launch`. It knows no project, so all builds share them.
pub fn launch_stamp(store: &Store, narrowing: Option<&Narrowing>) -> PathBuf {
    stamp_in(&store.root().join("develop/narrowed.stamps"), &serde_json::json!(narrowing).to_string())
}

/// Has make and ninja compile again what was narrowed for other GPUs. Returns the stamp of these.
pub fn enter_launch(store: &Store, narrowing: Option<&Narrowing>) -> Result<PathBuf> {
    let stamp = launch_stamp(store, narrowing);
    enter_stamps(store, &stamp.with_file_name(""), std::slice::from_ref(&stamp)).map(|()| stamp)
}

/// The flags that bring a stamp into a depfile which the real compiler writes.
pub fn stamp_flags(stamp: &Path, compiler: &Compiler, arguments: &[OsString]) -> Vec<OsString> {
    // nvcc would split the path at a comma.
    let can_include = stamp.exists() && !stamp.to_string_lossy().contains(',');
    let (dialect, words) = (if compiler.is_nvcc() { &NVCC } else { &GCC }, arguments.iter());
    let args = dialect.parse_all(words.map(|word| word.to_string_lossy()));
    match can_include && args.has(Effects::DEPFILE) && (compiler.is_nvcc() || !may_find_precompiled_header(&args)) {
        true => vec!["-include".into(), stamp.into()],
        false => Vec::new(),
    }
}

impl Guard {
    /// `more` is whatever else decides what the compilers do.
    pub fn enter(store: &Store, setup: &Setup, prefix: &Path, more: &[String], is_for_wheels: bool) -> Result<Self> {
        let (config, cuda) = (&setup.config, &setup.resolution.cuda);
        let (arches, compress) = (&config.arches(cuda), config.compress_flag(cuda));
        let directory = kept_file(store, &format!("{:?} {is_for_wheels}", config.root), "stamps")?;
        let of_host = format!("{prefix:?} {more:?}");
        let of_nvcc = format!("{of_host} {:?} {compress:?} {}", arches.gencode("sm"), config.narrow);
        let stamps = [of_host, of_nvcc].map(|settings| stamp_in(&directory, &settings));
        enter_stamps(store, &directory, &stamps)?;
        // These stamps say nothing of the capabilities. What lists one is compiled again once it is gone.
        for vague in files_in(&store.root().join("develop"), "toolchain")? {
            files::remove(&vague)?;
        }
        let [host_stamp, nvcc_stamp] = stamps;
        let gpus = Gpus::new(arches, (!is_for_wheels).then(|| directory.join("warned-1")));
        Ok(Self {
            prefix: prefix.to_owned(),
            host_stamp,
            nvcc_stamp,
            gpus,
            narrowing: config.narrow.then(|| Narrowing::new(arches)),
        })
    }

    pub fn stamp(&self, compiler: &Compiler) -> &Path {
        if compiler.is_nvcc() { &self.nvcc_stamp } else { &self.host_stamp }
    }

    /// The arguments that a call of nvcc is to run with.
    pub fn nvcc_arguments(&self, given: &[OsString]) -> Result<Vec<OsString>> {
        let mut arguments = self.gpus.complete(given)?;
        arguments.extend(mesons_depfile(given).into_iter().flatten());
        Ok(arguments)
    }

    /// `prefix` is that of a compiler that was called.
    pub fn check(&self, prefix: &Path) -> Result<()> {
        if prefix == self.prefix {
            return Ok(());
        }
        let error = failed!("this build directory was configured with another toolchain than `develop` has now");
        Err(error.help(format!("the lock or the variant has changed, so {AFRESH}")))
    }
}
