//! What the names of NVIDIA's DLLs tell.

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

/// What a program links to load it: `cublasLt` for `cublasLt64_13.dll`.
pub fn link_name(dll: &str) -> Option<&str> {
    let stem = dll.strip_suffix(".dll").filter(|stem| !stem.contains('.'))?;
    Some(stem.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_'))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_era_names_its_runtime_in_its_own_way() {
        let names = ["cudart64_92.dll", "cudart64_110.dll", "CUDART64_13.DLL", "cublas64_13.dll"];
        assert_eq!(crate::base::list(names.into_iter().filter_map(super::runtime_version)), "9, 11, 13");
    }

    #[test]
    fn the_version_is_not_part_of_the_name() {
        let dlls = ["cudnn64_9.dll", "nvJitLink_130_0.dll", "cutensor.dll", "nvrtc64_130_0.alt.dll", "nvcc.exe"];
        assert_eq!(crate::base::list(dlls.into_iter().filter_map(super::link_name)), "cudnn, nvJitLink, cutensor");
    }
}
