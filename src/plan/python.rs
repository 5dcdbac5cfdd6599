//! What a target gets for being a Python extension, or for using torch.

use super::toolchain::{LockedLibrary, Toolchain};
use crate::base::{Result, Version};
use crate::config::{TORCH, Target};
use crate::project::Dependencies;

/// What torch passes to nvcc for every extension. A `-U` in `nvcc-flags` undoes a macro.
const TORCH_NVCC_FLAGS: [&str; 5] = [
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "--expt-relaxed-constexpr",
];
const FIRST_STABLE_ABI: &str = "2.9";

/// They come before the target's own settings.
#[derive(Default)]
pub struct PythonSettings {
    pub std: Option<String>,
    pub defines: Vec<(String, String)>,
    pub nvcc_flags: Vec<String>,
    pub cxx_flags: Vec<String>,
    pub headers: Option<LockedLibrary>,
}

fn uses_torch(dependencies: &Dependencies) -> bool {
    dependencies.libraries.iter().any(|name| name == TORCH)
}

impl PythonSettings {
    pub fn new(toolchain: &Toolchain, target: &Target, dependencies: &Dependencies) -> Result<Self> {
        let (torch, extension) =
            (toolchain.torch.as_ref().filter(|_| uses_torch(dependencies)), target.extension.as_ref());
        let mut settings = Self::default();
        if torch.is_some() || extension.is_some() {
            settings.headers = toolchain.python.as_ref().map(|(_, headers)| headers.clone());
        }
        if let Some(torch) = torch {
            settings.std = Some(format!("c++{}", torch.facts.std));
            settings.defines.extend(torch.facts.defines.clone());
            settings.nvcc_flags.extend(TORCH_NVCC_FLAGS.map(str::to_owned));
        }
        let Some(extension) = extension else { return Ok(settings) };
        let Some((python, _)) = &toolchain.python else {
            let error =
                invalid!("the extension `{}` cannot be built for another platform", target.name).at(&target.origin, "");
            return Err(error.help(format!("build it on {}", toolchain.compiler.platform)));
        };
        let mut define = |name: &str, value: String| settings.defines.push((name.to_owned(), value));
        if extension.abi3 {
            define("Py_LIMITED_API", format!("0x{:02X}{:02X}0000", python.major(), python.part(1)));
        }
        let stable_abi = &extension.torch_stable_abi;
        match torch.map(|torch| &torch.version) {
            Some(version) if **stable_abi && *version < Version::leading(FIRST_STABLE_ABI) => {
                let error = invalid!("torch {version} has no stable ABI").at(&stable_abi.origin, "");
                return Err(error.help(format!("set torch = \">={FIRST_STABLE_ABI}\", or remove this key")));
            }
            Some(version) if **stable_abi => {
                define("TORCH_TARGET_VERSION", format!("0x{:02X}{:02X}000000000000", version.major(), version.part(1)));
                // torch's C interface declares its functions for CUDA streams only with this.
                define("USE_CUDA", "1".to_owned());
            }
            None if **stable_abi => {
                return Err(invalid!("`{}` does not use torch", target.name)
                    .at(&stable_abi.origin, "")
                    .help("add \"torch\" to `deps`"));
            }
            _ => {}
        }
        if torch.is_some() {
            define("TORCH_EXTENSION_NAME", extension.name().to_owned());
            // With it <torch/torch.h> includes Python.h, which would have every Python compile the kernels anew.
            settings.cxx_flags.extend(links_torch_python(target).then(|| "-DTORCH_API_INCLUDE_EXTENSION_H".to_owned()));
        }
        Ok(settings)
    }
}

/// That library is built for one Python and one torch.
fn links_torch_python(target: &Target) -> bool {
    target.extension.as_ref().is_some_and(|extension| !extension.abi3 && !*extension.torch_stable_abi)
}

/// torch as a link takes it, if the target uses it.
pub fn torch_for_link(
    toolchain: &Toolchain,
    target: &Target,
    dependencies: &Dependencies,
) -> Result<Option<LockedLibrary>> {
    let Some(torch) = toolchain.torch.as_ref().filter(|_| uses_torch(dependencies)) else { return Ok(None) };
    if target.kind.is_program() {
        let error =
            invalid!("the program `{}` cannot use torch's wheel, whose libraries only Python loads", target.name);
        return Err(error
            .at(&target.origin, "")
            .help("for a C++ program, write torch = { package = \"libtorch\" } under [libraries]"));
    }
    let mut library = torch.libraries.clone();
    if library.link.is_empty() {
        library.link = strings!["c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda"];
        library.link.extend(links_torch_python(target).then(|| "torch_python".to_owned()));
    }
    Ok(Some(library))
}
