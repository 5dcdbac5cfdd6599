//! What the name of a shared library or a DLL tells.

use super::manylinux::Manylinux;
use crate::base::Result;
use crate::cuda::{Tables, dlls};

const DRIVER: [&str; 3] = ["cuda", "nvcuda", "nvml"];
/// NVIDIA's libraries that hold no device code.
const FOR_THE_HOST: &str = "cudart nvrtc nvjitlink nvfatbin nvtoolsext";
/// Besides manylinux's, the runtimes that a machine may lack without any doubt about device code.
const RUNTIMES: &str = "gomp omp quadmath gfortran itm asan hwasan tsan lsan ubsan ld64 numa python";
const OF_WINDOWS: &str = "advapi32 bcrypt bcryptprimitives cfgmgr32 comctl32 comdlg32 crypt32 dbghelp gdi32 imm32 \
    iphlpapi kernel32 msvcrt ntdll ole32 oleaut32 psapi rpcrt4 secur32 setupapi shell32 shlwapi ucrtbase user32 userenv \
    version winmm ws2_32";
/// Their names end with a version.
const OF_MSVC: [&str; 4] = ["concrt", "msvcp", "vcomp", "vcruntime"];

/// As after `-l`, less the hash that a wheel's tools add: `cublas` for `libcublas-0123abcd.so.12`.
fn stem(name: &str) -> &str {
    let stem = dlls::link_name(name).unwrap_or_else(|| {
        let stem = name.split(".so").next().unwrap_or_default().trim_end_matches(".a").trim_end_matches(".lib");
        stem.strip_prefix("lib").unwrap_or(stem)
    });
    let is_hash = |end: &str| end.len() >= 8 && end.bytes().all(|byte| byte.is_ascii_hexdigit());
    stem.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(stem, |(start, _)| start)
}

/// Whether it is a library of NVIDIA's driver, or a renamed copy of one.
pub fn is_driver(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_library = name.contains(".so") || name.ends_with(".dll");
    is_library && (DRIVER.contains(&stem(&name)) || name.starts_with("libnvidia-"))
}

/// Whether the driver installs a library by just this name.
pub fn comes_with_driver(name: &str) -> bool {
    is_driver(name) && name.to_ascii_lowercase().contains(&format!("{}.", stem(&name.to_ascii_lowercase())))
}

/// Whether every system that the program is for has it.
pub fn is_systems(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_listed = OF_WINDOWS.split(' ').any(|known| lower.strip_suffix(".dll") == Some(known))
        || dlls::link_name(&lower).is_some_and(|stem| OF_MSVC.contains(&stem));
    Manylinux::has_library(name) || is_listed || lower.starts_with("api-ms-win-") || name.starts_with("libc.musl-")
}

pub fn has_no_device_code(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    FOR_THE_HOST.split(' ').any(|known| known == stem(&name))
}

/// One that is found is read like any other, as a project may have its own by that name.
pub fn may_be_absent(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    RUNTIMES.split(' ').any(|known| known == stem(&name)) || name.starts_with("libpython3.")
}

/// Whether it is a file of NVIDIA's, whose code for run time is made for the GPU at hand.
pub fn is_nvidias(tables: &Tables, name: &str) -> Result<bool> {
    let (own, file) = (stem(name).trim_end_matches("_static"), name.split('.').next().unwrap_or_default());
    let mut links = tables.libraries.values().filter(|known| known.is_nvidias()).flat_map(|known| &known.link);
    let is_known = links.any(|link| link == own || tables.opens(&format!("lib{link}"), file));
    Ok(is_known || own == "cudart" || is_driver(name) || tables.picker_of_fatbins(name)?.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_driver_is_not_the_machines() {
        let kind = |name: &str| (is_driver(name), comes_with_driver(name));
        assert_eq!(["libcuda.so.1", "libnvidia-ml.so.1", "NVCUDA.dll"].map(kind), [(true, true); 3]);
        assert_eq!(["libcuda-1a2b3c4d.so.580.65.06", "libnvidia-ml-0123abcd.so.1"].map(kind), [(true, false); 2]);
        assert_eq!(["libcudart.so.12", "libcuda_utils.so", "cuda"].map(kind), [(false, false); 3]);
    }

    #[test]
    fn a_name_that_only_starts_like_nvidias_is_not_trusted() {
        let tables = Tables::load(None).unwrap();
        let is_trusted = |name: &str| {
            is_nvidias(&tables, name).unwrap() || has_no_device_code(name) || may_be_absent(name) || is_systems(name)
        };
        for name in ["libcufft.so.11", "libnvrtc-builtins.so.12.9", "cudart64_13.dll", "KERNEL32.dll", "libgomp.so.1"] {
            assert!(is_trusted(name), "{name}");
        }
        for name in ["libcustom.so", "libcublas_wrapper.so", "kernels.dll", "kernel.dll", "libpython_ops.so"] {
            assert!(!is_trusted(name), "{name}");
        }
        assert!(!has_no_device_code("libcudart.utils.so"));
    }
}
