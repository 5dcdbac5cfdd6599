//! The toolchain file that keeps CMake from finding the machine's libraries, whose headers the locked gcc cannot see.

use std::path::{Path, PathBuf};

use super::guard::{kept_file, write_if_changed};
use crate::base::{Platform, Result};
use crate::store::Store;

const BODY: &str = include_str!("toolchain.cmake");

pub fn write_toolchain_file(store: &Store, prefix: &Path) -> Result<PathBuf> {
    let sysroot = prefix.join(Platform::here().triple()).join("sysroot").display().to_string();
    let escaped: String =
        sysroot.chars().flat_map(|c| "\\\"$;".contains(c).then_some('\\').into_iter().chain([c])).collect();
    let text = format!("set(_cudabuild_sysroot \"{escaped}\")\n{BODY}");
    let path = kept_file(store, &text, "cmake")?;
    write_if_changed(store, &path, &text).map(|()| path)
}
