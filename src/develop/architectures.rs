//! The project's capabilities, and the programs under `develop` that will read them.

use std::path::Path;
use std::process::Command;

use crate::base::{Version, ui};
use crate::config::PYPROJECT;
use crate::cuda::{Arches, Readers};
use crate::project::Setup;
use crate::project::environment::readers;

/// The version of the CMake on `PATH`.
fn installed_cmake() -> Option<Version> {
    let said = Command::new("cmake").arg("--version").output().ok()?.stdout;
    Some(Version::leading(String::from_utf8_lossy(&said).split_whitespace().nth(2)?))
}

/// A CMake, Meson or make project has no use for the variables of PyTorch and candle, unless it has their files too.
fn may_be_read(variable: &str, root: &Path, is_for_wheels: bool) -> bool {
    let has = |files: &[&str]| files.iter().any(|name| root.join(name).exists());
    let has_own_system = has(&["CMakeLists.txt", "meson.build", "Makefile"]);
    match variable {
        "CUDA_COMPUTE_CAP" => !is_for_wheels && (!has_own_system || has(&["Cargo.toml"])),
        "TORCH_CUDA_ARCH_LIST" => !has_own_system || has(&["setup.py", PYPROJECT]),
        _ => true,
    }
}

/// Warns of each variable that cannot express the list.
pub fn architectures(setup: &Setup, is_for_wheels: bool) -> (Arches, Readers) {
    let arches = setup.config.arches(&setup.resolution.cuda);
    let mut readers = readers(&setup.resolution);
    if readers.cmake.is_none() && arches.has_family() {
        readers.cmake = installed_cmake();
    }
    for one in arches.spellings(&readers) {
        if !one.losses.is_empty() && may_be_read(one.variable, &setup.config.root, is_for_wheels) {
            ui::warn(failed!("{}={}: {}", one.variable, one.value, one.losses.join("; ")));
        }
    }
    (arches, readers)
}
