//! Finds the user's MSVC, and tells whether a toolkit's nvcc accepts it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::base::{Error, Version};

const COMPILER: &str = "cl.exe";

pub struct Msvc {
    pub compiler: PathBuf,
    /// `PATH`, `INCLUDE` and `LIB`, each ending with the user's own. Empty where the user's shell has them already.
    pub variables: BTreeMap<String, String>,
}

/// The values of `_MSC_VER` that pass the test in a toolkit's `crt/host_config.h`.
fn accepted(header: &str) -> Option<Range<u32>> {
    header.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["#if", "_MSC_VER", "<", first, "||", "_MSC_VER", ">=", end] => Some(first.parse().ok()?..end.parse().ok()?),
        _ => None,
    })
}

impl Msvc {
    /// That of the developer prompt; else the newest Visual Studio's; else any on `PATH`.
    pub fn find() -> Option<Self> {
        let Some(tool) = find_msvc_tools::find_tool("x86_64", COMPILER) else {
            return Some(Self { compiler: which::which_global(COMPILER).ok()?, variables: BTreeMap::new() });
        };
        let variables =
            tool.env().into_iter().map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        Some(Self { compiler: tool.path().to_owned(), variables: variables.collect() })
    }

    pub fn missing() -> Error {
        failed!("there is no MSVC here, and nvcc needs its {COMPILER} even to compile PTX")
            .help("install Visual Studio or its Build Tools, with \"Desktop development with C++\"")
    }

    /// The toolset's, from a path such as `MSVC\14.44.35207\bin\Hostx64\x64\cl.exe`.
    pub fn version(&self) -> Option<Version> {
        let version: Version = self.compiler.ancestors().nth(4)?.file_name()?.to_str()?.parse().ok()?;
        (version.major() == 14).then(|| version.first(2))
    }

    /// Why the nvcc in `toolkit` would refuse it.
    pub fn mismatch(&self, toolkit: &Path, cuda: &Version) -> Option<Error> {
        let header = std::fs::read(toolkit.join("include/crt/host_config.h")).ok()?;
        self.mismatch_with(&accepted(&String::from_utf8_lossy(&header))?, cuda)
    }

    fn mismatch_with(&self, accepted: &Range<u32>, cuda: &Version) -> Option<Error> {
        let version = self.version()?;
        let number = version.part(1).saturating_add(1900);
        if accepted.contains(&number) {
            return None;
        }
        let [oldest, newest] = [accepted.start, accepted.end - 1].map(|one| format!("14.{}", one.saturating_sub(1900)));
        let is_too_new = number >= accepted.end;
        let how = if is_too_new { "new" } else { "old" };
        let error = failed!("MSVC {version} is too {how} for CUDA {cuda}, whose nvcc takes {oldest} to {newest}")
            .note(format!("it is {}", self.compiler.display()));
        if !is_too_new {
            return Some(error.help("update Visual Studio, or set an older `version` under [cuda]"));
        }
        Some(error.help("set a newer `version` under [cuda]").help(
            "or add an older MSVC in the Visual Studio Installer, and run `vcvars64.bat -vcvars_ver=VERSION` first",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_toolkits_header_decides() {
        let range = accepted("#if _MSC_VER >= 1500\r\n#if _MSC_VER < 1910 || _MSC_VER >= 1940\r\n").unwrap();
        let said = |toolset: &str| {
            let compiler = format!("VC/Tools/MSVC/{toolset}/bin/Hostx64/x64/cl.exe").into();
            let msvc = Msvc { compiler, variables: BTreeMap::new() };
            msvc.mismatch_with(&range, &Version::leading("12.1")).map(|error| error.to_string())
        };
        assert_eq!([said("14.10.25017"), said("14.39.33519"), said("portable")], [None, None, None]);
        assert_eq!(
            said("14.40.33807").unwrap(),
            "MSVC 14.40 is too new for CUDA 12.1, whose nvcc takes 14.10 to 14.39"
        );
        assert!(said("14.0.1").unwrap().contains("too old"));
    }
}
