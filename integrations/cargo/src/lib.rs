//! Builds CUDA kernels with `cudabuild` from a `build.rs`.
//!
//! ```no_run
//! fn main() -> Result<(), cudabuild_build::Error> {
//!     cudabuild_build::Build::new().target("kernels").run()
//! }
//! ```
//!
//! A library is linked into the crate. A `ptx` target becomes constants, for
//! `include!(concat!(env!("OUT_DIR"), "/NAME.rs"))`.

mod constants;
mod link;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt, fs};

use serde_json::Value;

/// Says what went wrong, and what to do. `Debug` prints the same, as that is what `main` shows.
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// One call of `cudabuild realize`.
#[derive(Debug, Default)]
pub struct Build {
    folder: PathBuf,
    targets: Vec<String>,
    arguments: Vec<OsString>,
}

fn variable(name: &str) -> Result<String, Error> {
    env::var(name).map_err(|_| Error(format!("{name} is not set; call this from a build.rs")))
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl Build {
    /// Every target of the `cudabuild.toml` beside `Cargo.toml`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The directory of `cudabuild.toml`, relative to the crate's.
    pub fn folder(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.folder = folder.as_ref().to_owned();
        self
    }

    /// Builds only the targets that are named.
    pub fn target(&mut self, name: &str) -> &mut Self {
        self.targets.push(name.to_owned());
        self
    }

    /// One more argument for `cudabuild realize`, such as `--locked` or `--overlay=hopper`.
    pub fn arg(&mut self, argument: impl Into<OsString>) -> &mut Self {
        self.arguments.push(argument.into());
        self
    }

    /// Builds into `OUT_DIR`, and tells Cargo what to link and when to run again.
    pub fn run(&self) -> Result<(), Error> {
        let out_dir = variable("OUT_DIR")?;
        let project = Path::new(&variable("CARGO_MANIFEST_DIR")?).join(&self.folder);
        if !project.join("cudabuild.toml").is_file() {
            return Err(Error(format!("{} has no cudabuild.toml; run `cudabuild init` there", project.display())));
        }
        // Each call has its own directory, so that one build script can make several.
        let name: String = format!("{:?}{:?}{:?}", self.folder, self.targets, self.arguments);
        let hash = name.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let result = Path::new(&out_dir).join(format!("cudabuild-{hash:08x}"));
        let report = self.realize(&project, &result)?;
        watch(&project, Path::new(&out_dir), &report);
        let outputs = || report["outputs"].as_object().into_iter().flatten();
        for line in link::lines(&result, outputs().map(|(_, output)| output)) {
            println!("cargo:{line}");
        }
        for (name, output) in outputs() {
            let files: Vec<&str> = texts(&output["files"]).filter(|file| file.ends_with(".ptx")).collect();
            if !files.is_empty() {
                let path = Path::new(&out_dir).join(format!("{name}.rs"));
                let folder = output["path"].as_str();
                fs::write(&path, constants::source(folder.unwrap_or_default(), &files))
                    .map_err(|error| Error(format!("cannot write {}: {error}", path.display())))?;
            }
        }
        Ok(())
    }

    fn realize(&self, project: &Path, result: &Path) -> Result<Value, Error> {
        println!("cargo:rerun-if-env-changed=CUDABUILD");
        let program = env::var_os("CUDABUILD").unwrap_or("cudabuild".into());
        let platform = format!("{}-{}", variable("CARGO_CFG_TARGET_ARCH")?, variable("CARGO_CFG_TARGET_OS")?);
        let mut command = Command::new(&program);
        command.arg("-C").arg(project).args(["realize", "--json", "--with-libraries", "--platform", &platform]);
        command.arg("--out-dir").arg(result).args(&self.arguments).args(&self.targets).stderr(Stdio::inherit());
        let help = "install cudabuild on PATH, or set CUDABUILD to its path";
        let output = command.output().map_err(|error| Error(format!("cannot start {program:?}: {error}; {help}")))?;
        if !output.status.success() {
            return Err(Error("cudabuild failed; its message is above".to_owned()));
        }
        serde_json::from_slice(&output.stdout)
            .map_err(|error| Error(format!("cannot read cudabuild's report: {error}")))
    }
}

/// Directories are watched as well as files, since a new file may match a glob or shadow a header.
fn watch(project: &Path, out_dir: &Path, report: &Value) {
    let settings = ["cudabuild.toml", "cudabuild.lock", "overlays"];
    let paths = settings.into_iter().chain(texts(&report["inputs"])).chain(texts(&report["folders"]));
    for path in paths.map(|path| project.join(path)).filter(|path| path.exists()) {
        if out_dir.starts_with(&path) {
            let folder = path.display();
            println!("cargo:warning={folder} contains both kernels and Cargo's output, so build.rs reruns on every build; give the kernels a directory of their own");
        }
        println!("cargo:rerun-if-changed={}", path.display());
    }
}
