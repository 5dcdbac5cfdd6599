//! Windows packages, laid out as NVIDIA's installer does: `bin`, `include`, `lib\x64` and `nvvm`.

use std::path::{Path, PathBuf};

use rattler_conda_types::package::FileMode;

use super::{entry_points, for_develop, import_library};
use crate::base::{RelPath, Result, replaced};
use crate::cuda::dlls;
use crate::fetch::{Package, Registry};
use crate::store::{Entry, Store, TreeWriter};

/// The conda prefix of the packages that are not NVIDIA's: tools, and other libraries.
pub const CONDA: &str = "conda";

fn as_installed(path: &[&str]) -> Vec<String> {
    let moved = |to: &str, rest: &[&str]| format!("{to}/{}", rest.join("/"));
    match path {
        [] => Vec::new(),
        ["bin", "x86_64", rest @ ..] => vec![moved("bin/x64", rest)],
        ["cccl", "lib", rest @ ..] => vec![moved("lib", rest)],
        ["lib", name] if name.ends_with(".lib") => vec![moved("lib/x64", &[name])],
        ["lib", name] if name.ends_with(".dll") => vec![moved("bin", &[name])],
        // conda's `nvcc.profile` names the first place, and everything else the second.
        ["include", "targets", "x64", rest @ ..] => vec![path.join("/"), moved("include", rest)],
        _ => vec![path.join("/")],
    }
}

fn places(package: &Package, path: &RelPath) -> Vec<String> {
    let parts: Vec<&str> = path.as_str().split('/').collect();
    match (package.source, &parts[..]) {
        (Registry::CondaForge, ["info", ..]) => Vec::new(),
        (Registry::CondaForge, ["Library", rest @ ..]) if for_develop::is_nvidias(package) => as_installed(rest),
        (Registry::CondaForge, ["site-packages", ..]) => vec![format!("{CONDA}/Lib/{path}")],
        (Registry::CondaForge, ["python-scripts", rest @ ..]) => vec![format!("{CONDA}/Scripts/{}", rest.join("/"))],
        (Registry::CondaForge, _) => vec![format!("{CONDA}/{path}")],
        (Registry::Pypi, [first, ..]) if first.ends_with(".dist-info") => Vec::new(),
        (Registry::Pypi, ["include", ..]) => as_installed(&parts),
        (Registry::Pypi, ["nvidia", _, rest @ ..]) => as_installed(rest),
        (Registry::Pypi | Registry::Nvidia, [_, rest @ ..]) => as_installed(rest),
        _ => as_installed(&parts),
    }
}

fn add_python_programs(tree: &mut TreeWriter, list: &Path) -> Result<()> {
    const START: &[u8] = b"@\"%~dp0..\\python.exe\" \"%~dpn0-script.py\" %*\r\n";
    for (name, text) in entry_points::scripts(list)? {
        tree.add_file(&format!("{CONDA}/Scripts/{name}-script.py").parse()?, text.as_bytes(), false)?;
        tree.add_file(&format!("{CONDA}/Scripts/{name}.cmd").parse()?, START, false)?;
    }
    Ok(())
}

/// `roots` are the unpacked packages, and `location` is the tree's final path.
pub(super) fn assemble<'a>(
    store: &'a Store,
    packages: &[Package],
    roots: &[PathBuf],
    location: &Path,
) -> Result<TreeWriter<'a>> {
    let mut tree = store.new_tree()?;
    let mut wheel_dlls = Vec::new();
    for (package, root) in packages.iter().zip(roots) {
        let placeholders = for_develop::placeholders(root);
        let prefix = location.join(if for_develop::is_nvidias(package) { "" } else { CONDA });
        let prefix = prefix.display().to_string().replace('\\', "/");
        for (path, entry) in store.listing(root)? {
            let from = root.join(&path);
            if entry_points::is_of_noarch_package(&path) {
                add_python_programs(&mut tree, &from)?;
            }
            // On Windows, conda leaves binaries as they are.
            let text = placeholders.get(path.as_str()).filter(|one| one.file_mode == FileMode::Text);
            let rewritten =
                text.map(|one| fs_err::read(&from).map(|old| replaced(&old, &one.placeholder, prefix.as_bytes())));
            let rewritten = rewritten.transpose()?;
            for place in places(package, &path) {
                let place: RelPath = place.parse()?;
                match (&entry, &rewritten) {
                    (Entry::Link(target), _) => tree.add_link(&place, target)?,
                    (Entry::File(_), Some(bytes)) => drop(tree.add_file(&place, bytes.as_slice(), false)?),
                    (Entry::File(file), None) => tree.share_file(&place, &from, *file)?,
                }
                if package.source == Registry::Pypi {
                    wheel_dlls.extend(dlls::link_name(place.name()).map(|name| (name.to_owned(), place.clone())));
                }
            }
        }
    }
    for (name, dll) in wheel_dlls {
        let place = format!("lib/x64/{name}.lib").parse()?;
        if !tree.listing.contains_key(&place) {
            let bytes = import_library::write(&tree.path_of(&dll))?;
            tree.add_file(&place, bytes.as_slice(), false)?;
        }
    }
    Ok(tree)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Sha256;

    #[test]
    fn every_source_ends_up_in_the_installers_directories() {
        use Registry::{CondaForge, Nvidia, Path, Pypi};
        for (source, name, path, expected) in [
            (Pypi, "", "nvidia/cu13/bin/x86_64/cudart64_13.dll", "bin/x64/cudart64_13.dll"),
            (Pypi, "", "nvidia/cudnn/include/cudnn.h", "include/cudnn.h"),
            (Pypi, "", "nvidia/cu13/cccl/lib/cmake/cub/cub-config.cmake", "lib/cmake/cub/cub-config.cmake"),
            (Pypi, "", "nvidia/__init__.py", ""),
            (Pypi, "", "x-1.dist-info/RECORD", ""),
            (Nvidia, "", "cuda_cudart-archive/lib/x64/cuda.lib", "lib/x64/cuda.lib"),
            (Nvidia, "", "libcutensor-archive/lib/cutensor.dll", "bin/cutensor.dll"),
            (CondaForge, "cudnn", "Library/lib/cudnn.lib", "lib/x64/cudnn.lib"),
            (CondaForge, "cuda-nvvm-tools", "Library/nvvm/bin/cicc.exe", "nvvm/bin/cicc.exe"),
            (CondaForge, "cuda-cccl_win-64", "Library/include/targets/x64/a", "include/targets/x64/a, include/a"),
            (CondaForge, "libcurl", "Library/bin/libcurl.dll", "conda/Library/bin/libcurl.dll"),
            (CondaForge, "meson", "site-packages/m.py", "conda/Lib/site-packages/m.py"),
            (Path, "", "bin/nvcc.exe", "bin/nvcc.exe"),
        ] {
            let package = Package::new(source, name, "1", String::new(), 0, Sha256([0; 32]));
            assert_eq!(crate::base::list(places(&package, &path.parse().unwrap())), expected, "{path}");
        }
    }
}
