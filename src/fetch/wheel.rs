//! A wheel that an index lists, and the machines and Pythons that it suits.

use pep440_rs::VersionSpecifiers;
use pep508_rs::{MarkerEnvironment, MarkerEnvironmentBuilder};
use url::Url;

use super::Package;
use crate::base::{Platform, Result, Version};

#[derive(Clone)]
pub struct Wheel {
    pub package: Package,
    pub version: pep440_rs::Version,
    pub published: Option<String>,
    /// A lock may hold it, but no new lock takes it.
    pub is_yanked: bool,
    pub(super) requires_python: Option<VersionSpecifiers>,
    pub(super) url: Url,
}

/// What markers are judged by, for CPython 3.`minor` on `platform`.
pub fn marker_environment(platform: Platform, minor: u32) -> Result<MarkerEnvironment> {
    let (version, is_windows) = (format!("3.{minor}"), platform == Platform::Windows);
    Ok(MarkerEnvironment::try_from(MarkerEnvironmentBuilder {
        implementation_name: "cpython",
        implementation_version: &version,
        os_name: if is_windows { "nt" } else { "posix" },
        platform_machine: if is_windows { "AMD64" } else { platform.machine() },
        platform_python_implementation: "CPython",
        platform_release: "",
        platform_system: if is_windows { "Windows" } else { "Linux" },
        platform_version: "",
        python_full_version: &version,
        python_version: &version,
        sys_platform: if is_windows { "win32" } else { "linux" },
    })?)
}

impl Wheel {
    /// One of the three sets of tags that end its name, counted from the end.
    fn tags(&self, from_end: usize) -> impl Iterator<Item = &str> {
        self.package.path.trim_end_matches(".whl").rsplit('-').nth(from_end).unwrap_or_default().split('.')
    }

    /// Of one version's wheels, an installer takes the greatest: a later build, and then one with compiled code.
    pub fn rank(&self) -> (u32, bool, String) {
        let parts: Vec<&str> = self.package.file_name().split('-').collect();
        let build = if parts.len() == 6 { Version::leading(parts[2]).major() } else { 0 };
        (build, self.tags(0).any(|tag| tag != "any"), self.package.path.clone())
    }

    pub fn runs_on(&self, platform: Platform, glibc: &Version) -> bool {
        let machine = format!("_{}", platform.machine());
        self.tags(0).any(|tag| {
            match (platform, tag.strip_suffix(&machine).and_then(|tag| tag.strip_prefix("manylinux"))) {
                _ if tag == "any" => true,
                (Platform::Windows, _) => tag == "win_amd64",
                (_, Some(floor)) => {
                    floor.strip_prefix('_').is_none_or(|floor| Version::leading(&floor.replace('_', ".")) <= *glibc)
                }
                _ => tag == format!("linux{machine}"),
            }
        })
    }

    /// Whether CPython 3.`minor` would install it.
    pub fn fits_python(&self, minor: u32) -> bool {
        let own = format!("cp3{minor}");
        let is_at_most = |digits: &str| digits.is_empty() || digits.parse().is_ok_and(|oldest: u32| oldest <= minor);
        let fits = |python: &str, abi: &str| match abi {
            "none" => python == own || python.strip_prefix("py3").is_some_and(is_at_most),
            "abi3" => python.strip_prefix("cp3").is_some_and(is_at_most),
            _ => python == own && abi == own,
        };
        let latest = pep440_rs::Version::new([3, minor.into(), 99]);
        self.tags(2).any(|python| self.tags(1).any(|abi| fits(python, abi)))
            && self.requires_python.as_ref().is_none_or(|range| range.contains(&latest))
    }
}
