//! CMake and Meson keep the architectures that they were configured with. A note in their directory says which
//! capabilities the project had then.

use std::path::{Path, PathBuf};

use crate::base::files;

pub const AFRESH: &str = "configure afresh: delete the directory, or run `cmake --fresh` or `meson setup --wipe`";

const IDENTIFYING: &str = "CompilerIdCUDA";
const NOTE: &str = "cudabuild-capabilities-1";
/// CMake and Meson compile in these to learn about a compiler, and show nothing that it prints.
const PROBES: [&str; 5] = ["CompilerId", "CMakeScratch", "CMakeTmp", "/share/cmake", "meson-private"];

pub fn is_probe(source: &Path) -> bool {
    PROBES.iter().any(|name| source.to_string_lossy().contains(name))
}

/// The directory that configuring afresh empties, if `top` is a build directory.
fn private_directory(top: &Path) -> Option<PathBuf> {
    let of_cmake = top.join("CMakeCache.txt").exists().then(|| top.join("CMakeFiles"));
    of_cmake.or_else(|| Some(top.join("meson-private")).filter(|directory| directory.is_dir()))
}

fn has_identified_nvcc(directory: &Path) -> bool {
    std::fs::read_dir(directory).into_iter().flatten().flatten().any(|entry| entry.path().join(IDENTIFYING).exists())
}

/// Whether a call in `here` belongs to a build directory that was configured for other `flags`, or for unknown ones.
/// The first call of a configure leaves the note.
pub fn is_outdated(here: &Path, flags: &str) -> bool {
    // CMake identifies the compiler in CMakeFiles/VERSION/CompilerIdCUDA, before it first writes its cache.
    let of_new_cache =
        here.ancestors().nth(3).filter(|top| here.ends_with(IDENTIFYING) && private_directory(top).is_none());
    let directory =
        of_new_cache.map(|top| top.join("CMakeFiles")).or_else(|| here.ancestors().find_map(private_directory));
    let Some(directory) = directory else { return false };
    match std::fs::read_to_string(directory.join(NOTE)) {
        Ok(noted) if of_new_cache.is_none() => noted != flags,
        Err(_) if of_new_cache.is_none() && has_identified_nvcc(&directory) => true,
        _ => {
            // A directory that cannot be written to fails the compile itself.
            let _ = files::replace(&directory.join(NOTE), flags.as_bytes());
            false
        }
    }
}
