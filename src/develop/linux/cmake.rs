//! The toolchain file that keeps CMake from finding the machine's libraries, whose headers the locked gcc cannot see.

use std::path::{Path, PathBuf};

use super::guard::{kept_file, write_if_changed};
use crate::base::{Platform, Result, unique};
use crate::cuda::Tables;
use crate::store::Store;
use crate::toolchain::for_develop::{HOME, Host};

const FOR_LOCKED_GCC: &str = include_str!("locked_gcc.cmake");
const BODY: &str = include_str!("toolchain.cmake");

fn set(name: &str, value: &str) -> String {
    let escaped: String =
        value.chars().flat_map(|c| "\\\"$;".contains(c).then_some('\\').into_iter().chain([c])).collect();
    format!("set(_cudabuild_{name} \"{escaped}\")\n")
}

/// For each target of FindCUDAToolkit whose library the prefix lacks, the entry that would lock it.
fn unlocked_targets(prefix: &Path, tables: &Tables) -> String {
    let has_file =
        |name: String| ["lib64", "lib64/stubs"].iter().any(|lib| prefix.join(HOME).join(lib).join(&name).exists());
    let mut text = String::new();
    for (name, known) in tables.libraries.iter().filter(|(_, known)| known.is_in_toolkit()) {
        let Some(first) = known.link.first() else { continue };
        for target in unique(known.link.iter().chain([name])) {
            if !has_file(format!("lib{first}.so")) {
                text += &set(&format!("lacks_{target}"), &format!("{name} = \"*\""));
            }
            if known.conda_static.is_some() && !has_file(format!("lib{first}_static.a")) {
                text += &set(&format!("lacks_{target}_static"), &format!("{name} = {{ static = true }}"));
            }
        }
    }
    text
}

pub fn write_toolchain_file(store: &Store, prefix: &Path, host: Host, tables: &Tables) -> Result<PathBuf> {
    let sysroot = prefix.join(Platform::here().triple()).join("sysroot").display().to_string();
    let for_locked_gcc = if host == Host::System { String::new() } else { set("sysroot", &sysroot) + FOR_LOCKED_GCC };
    let text = format!(
        "{for_locked_gcc}{}{}{BODY}",
        set("top", &prefix.display().to_string()),
        unlocked_targets(prefix, tables)
    );
    let path = kept_file(store, &text, "cmake")?;
    write_if_changed(store, &path, &text).map(|()| path)
}
