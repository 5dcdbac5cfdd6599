//! Keeps a build directory from going on with a toolchain that the lock has left.
//!
//! Every depfile lists a stamp, which is rewritten when the toolchain changes. So make and ninja compile again, and
//! either find the new compiler on `PATH` or call the old one by its path, which is refused.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Result, ui};
use crate::store::Store;

/// CMake and Meson compile these to learn about a compiler, and show nothing that it prints.
const PROBES: [&str; 5] = ["CompilerId", "CMakeScratch", "CMakeTmp", "/share/cmake", "meson-private"];

#[derive(Serialize, Deserialize)]
pub struct Guard {
    prefix: PathBuf,
    pub stamp: String,
    /// The project's capabilities, as `-gencode` flags.
    flags: String,
}

/// The path of a small file that build directories name. Garbage collection leaves it.
pub fn kept_file(store: &Store, key: &str, extension: &str) -> Result<PathBuf> {
    let directory = store.root().join("develop");
    crate::store::access::create_directory(&directory)?;
    Ok(directory.join(format!("{:.16}.{extension}", Digest::of(key))))
}

/// An unchanged file keeps its time.
pub fn write_if_changed(store: &Store, path: &Path, text: &str) -> Result<()> {
    if std::fs::read_to_string(path).is_ok_and(|old| old == text) { Ok(()) } else { store.write(path, text.as_bytes()) }
}

impl Guard {
    /// `configuration` tells the project and its variant from all others.
    pub fn enter(store: &Store, configuration: &str, prefix: &Path, flags: String) -> Result<Self> {
        let stamp = kept_file(store, configuration, "toolchain")?;
        write_if_changed(store, &stamp, &format!("{}\n", prefix.display()))?;
        Ok(Self { prefix: prefix.to_owned(), stamp: stamp.display().to_string(), flags })
    }

    /// `prefix` is that of a compiler that was called.
    pub fn check(&self, prefix: &Path) -> Result<()> {
        if prefix == self.prefix {
            return Ok(());
        }
        let error = failed!("this build directory was configured with another toolchain than `develop` has now");
        Err(error.help(
            "the lock or the variant has changed, so configure afresh: delete the directory, or run \
            `cmake --fresh` or `meson setup --wipe`",
        ))
    }

    /// Warns once for each project, toolchain and list of capabilities.
    pub fn warn_of_default_architecture(&self, source: &str) {
        let directory = std::env::current_dir().unwrap_or_default().join(source).display().to_string();
        let told = Path::new(&self.stamp)
            .with_extension(format!("{:.16}", Digest::of(format!("{:?} {}", self.prefix, self.flags))));
        if !PROBES.iter().any(|name| directory.contains(name)) && std::fs::File::create_new(told).is_ok() {
            let warning = failed!(
                "{source} is compiled with no architecture, so it gets nvcc's default (sm_52, or sm_75 \
                from CUDA 13) and not the manifest's capabilities"
            );
            ui::warn(warning.help(format!("pass nvcc {}, which `cudabuild flags` prints", self.flags)));
        }
    }
}
