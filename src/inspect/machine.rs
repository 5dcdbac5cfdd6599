//! What this machine has: GPUs, a driver, and installed toolkits.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::loader::{Loader, find_dll};
use crate::base::{Version, os, unique};
use crate::config::{detect_gpus, query_gpus};
use crate::cuda::{Capability, dlls, headers};

#[derive(Serialize)]
pub struct Machine {
    pub gpus: Vec<(String, Capability)>,
    pub driver: Option<Version>,
    pub driver_library: Option<PathBuf>,
    pub toolkits: Vec<Installed>,
}

#[derive(Serialize)]
pub struct Installed {
    pub version: Version,
    pub path: PathBuf,
    pub found_by: &'static str,
}

/// Reads 35.4.1 from `# R35 (release), REVISION: 4.1, GCID: …`.
fn l4t_release(text: &str) -> Option<Version> {
    let major = Version::leading(text.strip_prefix("# R")?);
    format!("{major}.{}", Version::leading(text.split_once("REVISION: ")?.1)).parse().ok()
}

impl Machine {
    pub fn look() -> Self {
        let rows = query_gpus("compute_cap,driver_version,name");
        let rows: Vec<Vec<&str>> =
            rows.iter().map(|row| row.splitn(3, ", ").collect()).filter(|row: &Vec<&str>| row.len() == 3).collect();
        let mut gpus: Vec<_> = rows.iter().filter_map(|row| Some((row[2].to_owned(), row[0].parse().ok()?))).collect();
        if gpus.is_empty() {
            gpus.extend(detect_gpus().unwrap_or_default().into_iter().map(|capability| ("GPU".to_owned(), capability)));
        }
        let kernel = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
        let jetson = std::fs::read_to_string("/etc/nv_tegra_release").unwrap_or_default();
        let driver = rows
            .iter()
            .map(|row| row[1])
            .chain(kernel.split_whitespace())
            .find_map(|word| word.parse::<Version>().ok().filter(|one| one.precision() > 1))
            .or_else(|| l4t_release(&jetson));
        let driver_library =
            if os::IS_WINDOWS { find_dll(dlls::DRIVER, None) } else { Loader::new(&[]).find("libcuda.so.1", &[]) };
        Self { gpus, driver, driver_library, toolkits: Self::toolkits() }
    }

    /// The toolkit of the `nvcc` on `PATH` comes first.
    pub fn toolkits() -> Vec<Installed> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let on_path = std::env::split_paths(&path).filter_map(|folder| {
            let nvcc = folder.join("nvcc").with_extension(std::env::consts::EXE_EXTENSION);
            Some((dunce::canonicalize(nvcc).ok()?.ancestors().nth(2)?.to_owned(), "PATH"))
        });
        let named = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"]
            .into_iter()
            .filter_map(|name| Some((PathBuf::from(std::env::var_os(name)?), name)));
        let usual = os::usual_toolkits().into_iter().map(|path| (path, "the usual folders"));
        let found: Vec<(PathBuf, &str)> = on_path
            .chain(named)
            .chain(usual)
            .filter_map(|(path, by)| Some((dunce::canonicalize(path).ok()?, by)))
            .collect();
        let first = |path: &Path| found.iter().find(|(other, _)| other == path).map_or("", |(_, by)| by);
        let installed = |path: &PathBuf| {
            Some(Installed { version: headers::cuda_in(path)?, path: path.clone(), found_by: first(path) })
        };
        unique(found.iter().map(|(path, _)| path)).into_iter().filter_map(installed).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_jetson_without_nvidia_smi_names_its_release() {
        let release = super::l4t_release("# R35 (release), REVISION: 4.1, GCID: 33958178, BOARD: t186ref\n");
        assert_eq!((release.unwrap().to_string(), super::l4t_release("")), ("35.4.1".to_owned(), None));
    }
}
