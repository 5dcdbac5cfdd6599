//! The libraries and the symbol versions that every Linux system with a given glibc has. The figures are those of
//! auditwheel's manylinux policies.

use crate::base::{Platform, Version};

const FAMILIES: [&str; 5] = ["GLIBCXX", "CXXABI", "GCC", "ZLIB", "LIBATOMIC"];
/// Each glibc that raises a limit, with the newest version of each of `FAMILIES` on x86-64, and then `GCC` on ARM.
const LIMITS: [(&str, [&str; 5], &str); 11] = [
    ("2.5", ["3.4.8", "1.3.1", "4.2.0", "0", "0"], "4.2.0"),
    ("2.12", ["3.4.13", "1.3.3", "4.3.0", "1.2.2.4", "0"], "4.3.0"),
    ("2.17", ["3.4.19", "1.3.7", "4.8.0", "1.2.5.2", "0"], "4.7.0"),
    ("2.24", ["3.4.22", "1.3.10", "4.8.0", "1.2.5.2", "1.2"], "4.7.0"),
    ("2.26", ["3.4.22", "1.3.10", "4.8.0", "1.2.5.2", "1.2"], "7.0.0"),
    ("2.27", ["3.4.24", "1.3.11", "7.0.0", "1.2.9", "1.2"], "7.0.0"),
    ("2.31", ["3.4.28", "1.3.12", "7.0.0", "1.2.9", "1.2"], "7.0.0"),
    ("2.34", ["3.4.29", "1.3.13", "7.0.0", "1.2.9", "1.2"], "11.0"),
    ("2.35", ["3.4.30", "1.3.13", "12.0.0", "1.2.9", "1.2"], "11.0"),
    ("2.37", ["3.4.30", "1.3.13", "12.0.0", "1.2.12", "1.2"], "11.0"),
    ("2.39", ["3.4.33", "1.3.15", "14.0.0", "1.2.12", "1.2"], "14.0.0"),
];
/// The minor glibc versions that have a policy, until each one has.
const SPARSE_POLICIES: [u32; 8] = [5, 12, 17, 24, 26, 27, 28, 31];
/// Symbol versions with no number, and the first glibc whose policy has each. No policy has `GLIBC_PRIVATE`.
const NAMED: [(&str, u32); 4] =
    [("CXXABI_TM_1", 17), ("CXXABI_FLOAT128", 24), ("GLIBC_ABI_DT_RELR", 36), ("GLIBC_PRIVATE", u32::MAX)];
const LIBRARIES: [&str; 26] = [
    "ld-linux-aarch64.so.1",
    "ld-linux-x86-64.so.2",
    "libGL.so.1",
    "libICE.so.6",
    "libSM.so.6",
    "libX11.so.6",
    "libXext.so.6",
    "libXrender.so.1",
    "libanl.so.1",
    "libatomic.so.1",
    "libc.so.6",
    "libdl.so.2",
    "libexpat.so.1",
    "libgcc_s.so.1",
    "libglib-2.0.so.0",
    "libgobject-2.0.so.0",
    "libgthread-2.0.so.0",
    "libm.so.6",
    "libmvec.so.1",
    "libnsl.so.1",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libstdc++.so.6",
    "libutil.so.1",
    "libz.so.1",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Manylinux {
    pub glibc: Version,
    pub platform: Platform,
}

impl Manylinux {
    pub fn new(glibc: &Version, platform: Platform) -> Self {
        Self { glibc: glibc.first(2), platform }
    }

    /// The oldest policy that allows all of these symbol versions.
    pub fn oldest_for(versions: &[&str], platform: Platform) -> Option<Self> {
        let named = NAMED.iter().filter(|(name, _)| versions.contains(name)).map(|(_, minor)| *minor);
        let first = named.chain((platform != Platform::X86Linux).then_some(17)).max().unwrap_or(0);
        let minors = SPARSE_POLICIES.into_iter().chain(34..100).filter(|minor| *minor >= first);
        let mut policies = minors.map(|minor| Self::new(&Version::from_parts(vec![2, minor]), platform));
        policies.find(|policy| versions.iter().all(|version| policy.allows(version)))
    }

    /// The oldest glibc among the tags in a wheel's name.
    pub fn promised_by(name: &str) -> Option<Version> {
        let glibc = |tag: &str| match tag.split('_').collect::<Vec<_>>()[..] {
            ["manylinux1", ..] => "2.5".parse().ok(),
            ["manylinux2010", ..] => "2.12".parse().ok(),
            ["manylinux2014", ..] => "2.17".parse().ok(),
            ["manylinux", major, minor, ..] => format!("{major}.{minor}").parse().ok(),
            _ => None,
        };
        name.split(['-', '.']).filter_map(glibc).min()
    }

    pub fn tag(&self) -> String {
        format!("manylinux_{}_{}_{}", self.glibc.major(), self.glibc.part(1), self.platform.machine())
    }

    pub fn has_library(soname: &str) -> bool {
        LIBRARIES.contains(&soname)
    }

    fn limit(&self, family: &str) -> Option<Version> {
        if family == "GLIBC" {
            return Some(self.glibc.clone());
        }
        let row = LIMITS.iter().rfind(|(glibc, ..)| Version::leading(glibc) <= self.glibc);
        let (_, limits, gcc_on_arm) = row.unwrap_or(&LIMITS[0]);
        let limit = limits[FAMILIES.iter().position(|known| *known == family)?];
        Some(Version::leading(if family == "GCC" && self.platform == Platform::ArmLinux { gcc_on_arm } else { limit }))
    }

    /// For a symbol version such as `GLIBCXX_3.4.30`. Those of other libraries are not its concern.
    pub fn allows(&self, version: &str) -> bool {
        match version.split_once('_') {
            Some(("GLIBC", "ABI_DT_RELR")) => self.glibc >= Version::leading("2.36"),
            Some((family, number)) => self.limit(family).is_none_or(|limit| Version::leading(number) <= limit),
            None => true,
        }
    }

    /// What the manifest must say for versions that this does not allow.
    pub fn advice(&self, versions: &[&str]) -> String {
        let mut later =
            (self.glibc.part(1)..100).map(|minor| Self::new(&Version::from_parts(vec![2, minor]), self.platform));
        match later.find(|policy| versions.iter().all(|version| policy.allows(version))) {
            Some(policy) => format!("set glibc = \"{}\" under [host], which leaves out older systems", policy.glibc),
            None => "no manylinux release has it, so set an older `gcc` under [host]".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_tag_is_one_that_auditwheel_has() {
        let tag = |versions: &[&str], platform| Manylinux::oldest_for(versions, platform).map(|policy| policy.tag());
        for (versions, glibc) in [
            (&["GLIBC_2.2.5"][..], "2_5"),
            (&["GLIBC_2.14"], "2_17"),
            (&["GLIBC_2.14", "CXXABI_1.3.15"], "2_39"),
            (&["GLIBC_2.32"], "2_34"),
            (&["CXXABI_FLOAT128"], "2_24"),
        ] {
            assert_eq!(tag(versions, Platform::X86Linux), Some(format!("manylinux_{glibc}_x86_64")));
        }
        assert_eq!(tag(&[], Platform::ArmLinux).unwrap(), "manylinux_2_17_aarch64");
        assert_eq!(
            [tag(&["GLIBC_PRIVATE"], Platform::X86Linux), tag(&["GLIBCXX_3.4.99"], Platform::X86Linux)],
            [None, None]
        );
    }

    #[test]
    fn a_glibc_sets_every_limit() {
        let policy = Manylinux::new(&Version::leading("2.28"), Platform::X86Linux);
        for allowed in
            ["GLIBC_2.28", "GLIBC_2.2.5", "GLIBCXX_3.4.24", "CXXABI_1.3.11", "CXXABI_TM_1", "libcudart.so.12"]
        {
            assert!(policy.allows(allowed), "{allowed}");
        }
        for (refused, glibc) in [
            ("GLIBC_2.29", "2.29"),
            ("GLIBCXX_3.4.25", "2.31"),
            ("GLIBCXX_3.4.30", "2.35"),
            ("CXXABI_1.3.15", "2.39"),
            ("GCC_12.0.0", "2.35"),
            ("GLIBC_ABI_DT_RELR", "2.36"),
        ] {
            assert!(!policy.allows(refused) && policy.advice(&[refused]).contains(glibc), "{refused}");
        }
        assert!(policy.advice(&["GLIBCXX_3.4.30", "GLIBCXX_3.4.34"]).contains("older `gcc`"));
        assert_eq!(policy.tag(), "manylinux_2_28_x86_64");
    }
}
