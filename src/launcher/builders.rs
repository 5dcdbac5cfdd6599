//! The folders that Python's installers and JIT builders compile in. Their places differ from one run or machine to the
//! next, and mean nothing to the user, so `launch` makes them base directories.

use std::path::{Path, PathBuf};

/// How pip, `python -m build` and uv start the names of their folders, which lie side by side.
const OF_INSTALLERS: [&str; 9] = [
    "pip-install-",
    "pip-wheel-",
    "pip-download-",
    "pip-req-build-",
    "pip-build-env-",
    "build-env-",
    "build-via-sdist-",
    "sdists-v",
    "builds-v",
];
/// The variable that moves each JIT builder's folder, and how its usual path ends.
const OF_JIT_BUILDERS: [(&str, &str); 3] = [
    ("TORCH_EXTENSIONS_DIR", "torch_extensions"),
    ("FLASHINFER_WORKSPACE_BASE", ".cache/flashinfer"),
    ("DG_JIT_CACHE_DIR", ".deep_gemm"),
];

fn beside_installer(path: &Path) -> Option<&Path> {
    let is_its = |folder: &&Path| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        OF_INSTALLERS.iter().any(|start| name.starts_with(start))
    };
    path.ancestors().filter(is_its).last()?.parent()
}

fn of_jit_builder(path: &Path) -> Option<&Path> {
    OF_JIT_BUILDERS.iter().find_map(|(variable, usual)| {
        let named = std::env::var_os(variable).filter(|named| Path::new(named).file_name().is_some());
        let named = named.and_then(|named| std::fs::canonicalize(named).ok());
        path.ancestors().find(|folder| folder.ends_with(usual) || Some(*folder) == named.as_deref())
    })
}

/// `own` are a call's directory and its sources.
pub fn base_dir(own: &[&Path], flags: &[String]) -> Option<PathBuf> {
    let searched = flags.iter().filter_map(|flag| Some(Path::new(&flag[flag.find('/')?..])));
    let of_own =
        own.iter().filter(|path| path.is_absolute()).find_map(|path| beside_installer(path).or(of_jit_builder(path)));
    of_own.or_else(|| searched.filter_map(beside_installer).next()).map(Path::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_builders_folder_is_a_base() {
        let base = |directory: &str, flag: &str| base_dir(&[directory.as_ref()], &[flag.to_owned()]);
        assert_eq!(base("/tmp/pip-install-x/app_1/build", "-O2").unwrap(), Path::new("/tmp"));
        assert_eq!(base("/work", "-I/c/uv/builds-v0/.tmp1/include").unwrap(), Path::new("/c/uv"));
        assert_eq!(base("/c/torch_extensions/py312/k", "-O2").unwrap(), Path::new("/c/torch_extensions"));
        assert_eq!(base("/tmp/flashinfer/build", "-I/tmp/include"), None);
    }
}
