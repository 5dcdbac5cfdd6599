//! NVIDIA's DLLs: their names, and where Windows would find them.

use std::path::{Path, PathBuf};

use crate::base::Version;

pub const DRIVER: &str = "nvcuda.dll";

const STARTS: &str = "cublas cudart cudnn cufft cupti curand cusolver cusparse cutensor npp nvblas nvcuda nvfatbin \
    nvjitlink nvjpeg nvml nvrtc nvtoolsext nvvm";

pub fn is_nvidias(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with(".dll") && STARTS.split(' ').any(|start| name.starts_with(start))
}

/// The major CUDA version of the runtime. Up to CUDA 11, a minor one follows it: `cudart64_110.dll`.
pub fn runtime_version(name: &str) -> Option<Version> {
    let number: u32 = name.to_ascii_lowercase().strip_prefix("cudart64_")?.strip_suffix(".dll")?.parse().ok()?;
    Some(Version::from_parts(vec![if number >= 50 { number / 10 } else { number }]))
}

/// Beside the program, in the system's directory, or on `PATH`.
pub fn find(name: &str, program: Option<&Path>) -> Option<PathBuf> {
    let system = std::env::var_os("SystemRoot").map(|root| Path::new(&root).join("System32"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let near = program.and_then(Path::parent).map(Path::to_owned).into_iter().chain(system);
    near.chain(std::env::split_paths(&path)).map(|directory| directory.join(name)).find(|file| file.is_file())
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_era_names_its_runtime_in_its_own_way() {
        let names = ["cudart64_92.dll", "cudart64_110.dll", "CUDART64_13.DLL", "cublas64_13.dll"];
        assert_eq!(crate::base::list(names.into_iter().filter_map(super::runtime_version)), "9, 11, 13");
    }
}
