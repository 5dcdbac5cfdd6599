//! A toolchain for other build systems: its programs run from any directory, beside a `CUDA_HOME` made of links.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rattler_conda_types::package::{FileMode, PackageFile, PathsEntry, PathsJson, PrefixPlaceholder};

use super::for_sandbox;
use super::old_libstdcxx::{self, FLOOR};
use crate::base::{Platform, RelPath, Result, Version, replaced};
use crate::fetch::{Package, Registry};
use crate::inspect::Manylinux;
use crate::store::TreeWriter;

/// The directory that is laid out as NVIDIA's installer would.
pub const HOME: &str = "cuda-home";
/// In `HOME`, the file that holds `Layout::note`.
pub const NOTE: &str = "cudabuild.json";
/// In `HOME`, empty stand-ins for the headers that clang includes and a toolkit may lack.
pub const FOR_CLANG: &str = "clang";
pub const CLANGS_HEADERS: [&str; 2] = ["curand_mtgp32_kernel.h", "texture_fetch_functions.h"];

/// Links to the C++ runtime that programs load. It is newer than gcc's own, and a locked library may need it.
const RUNTIME: &str = "runtime";
const NO_PIP: &str =
    "[externally-managed]\nError=This Python lies in cudabuild's store. Run `python -m venv .venv`, and use that.\n";
const NVIDIA_PACKAGES: [&str; 8] = ["cuda-", "cudnn", "cutensor", "cusparselt", "nccl", "libcu", "libnv", "libnpp"];
const OTHER_PACKAGES: [&str; 2] = ["libcurl", "libcups"];
const GCC_PROGRAMS: &[&str] =
    &["cc", "c++", "gcc", "g++", "cpp", "ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip"];

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub platform: Platform,
    pub build: Platform,
    /// The toolkit's directory under `targets/`.
    pub target: &'static str,
    pub cuda: Version,
    /// The real nvcc.
    pub nvcc: &'static str,
    pub glibc: Version,
    pub user: User,
}

/// Whom a prefix is for. Its files hold the path at which that one sees it.
#[derive(Clone, Debug, PartialEq)]
pub enum User {
    /// A command target, which sees it at a fixed path if its sandbox allows, and else in the store.
    Command { fixed_path: Option<&'static str> },
    /// The launcher knows it by its note.
    Develop { note: String, host: Host },
}

/// What compiles and links the host code under `develop`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    Locked,
    /// The same, and what it links gets no path of the store.
    ForWheels,
    /// The machine's gcc, which the locked one must not hide.
    System,
}

/// A search path that leads nowhere new, and is long enough to be overwritten when the file is shipped.
pub fn room_for_search_path() -> String {
    format!("$ORIGIN{}", "/.".repeat(250))
}

/// The files of a conda package that contain its build prefix.
pub fn placeholders(root: &Path) -> BTreeMap<String, PrefixPlaceholder> {
    let paths = PathsJson::from_package_directory(root).map(|listed| listed.paths).unwrap_or_default();
    let named = |one: PathsEntry| Some((one.relative_path.to_str()?.replace('\\', "/"), one.prefix_placeholder?));
    paths.into_iter().filter_map(named).collect()
}

pub fn is_nvidias(package: &Package) -> bool {
    let is_among = |starts: &[&str]| starts.iter().any(|start| package.name.starts_with(start));
    package.source != Registry::CondaForge || is_among(&NVIDIA_PACKAGES) && !is_among(&OTHER_PACKAGES)
}

/// Each C string keeps its length, so that nothing in a binary moves.
fn replaced_in_strings(bytes: &[u8], old: &str, new: &[u8]) -> Vec<u8> {
    let mut done = Vec::with_capacity(bytes.len());
    for string in bytes.split_inclusive(|byte| *byte == 0) {
        let end = done.len() + string.len();
        let fits = string.len() > old.len() && new.len() <= old.len();
        if fits {
            done.extend(replaced(string, old, new))
        } else {
            done.extend(string)
        }
        done.resize(end, 0);
    }
    done
}

impl Layout {
    pub fn note(&self) -> Option<&str> {
        if let User::Develop { note, .. } = &self.user { Some(note) } else { None }
    }

    fn has_locked_host(&self) -> bool {
        matches!(self.user, User::Develop { host: Host::Locked, .. })
    }

    /// The new content of a file that must be rewritten. `location` is the prefix's final path.
    pub fn rewrite(
        &self,
        path: &Path,
        placeholder: Option<&PrefixPlaceholder>,
        location: &Path,
    ) -> Result<Option<Vec<u8>>> {
        if path.ends_with("specs") && path.to_string_lossy().contains("/lib/gcc/") {
            return Ok(Some(self.specs(&fs_err::read_to_string(path)?, location).into_bytes()));
        }
        let Some(PrefixPlaceholder { placeholder: old, file_mode, .. }) = placeholder else { return Ok(None) };
        let mut bytes = fs_err::read(path)?;
        let new = location.as_os_str().as_encoded_bytes();
        // The kernel truncates a long shebang line, and a sandbox has no fixed path to put there.
        if let Some(script) = bytes.strip_prefix(format!("#!{old}/bin/").as_bytes()) {
            let has_flags = script.iter().take_while(|byte| **byte != b'\n').any(|byte| *byte == b' ');
            bytes = [if has_flags { "#!/usr/bin/env -S " } else { "#!/usr/bin/env " }.as_bytes(), script].concat();
        }
        Ok(Some(match file_mode {
            FileMode::Binary => replaced_in_strings(&bytes, old, new),
            FileMode::Text => replaced(&bytes, old, new),
        }))
    }

    /// Adds the locked libraries to gcc's include and library search paths. `%R` is its sysroot.
    fn specs(&self, specs: &str, location: &Path) -> String {
        let top = "%R/../..";
        let home = format!("%R/../../{HOME}");
        let rpath = match self.user {
            User::Command { .. } | User::Develop { host: Host::ForWheels, .. } => {
                format!("%{{!static:%{{!r:-rpath {}}}}}", room_for_search_path())
            }
            User::Develop { .. } => format!("%{{!static:%{{!r:-rpath {top}/lib}}}}"),
        };
        // Headers write their paths into a binary, as in `assert`. The last map that fits counts.
        let map = |(from, to): (&Path, &str)| {
            format!(" -ffile-prefix-map={}={to}", from.to_string_lossy().replace('%', "%%"))
        };
        let maps = match (&self.user, location.ancestors().nth(2)) {
            (User::Develop { host: Host::ForWheels, .. }, Some(trees)) => {
                format!("*cc1:\n+{}\n\n", [(trees, "locked"), (location, "toolchain")].map(map).concat())
            }
            _ => String::new(),
        };
        let (include, lib) = if self.platform == self.build {
            (format!("-idirafter {top}/include"), format!("-L{top}/lib -rpath-link {top}/lib"))
        } else {
            Default::default()
        };
        let for_programs =
            if self.has_locked_host() { format!(" %{{!shared:-L{top}/{RUNTIME}}}") } else { String::new() };
        format!(
            "{}\n\n*cpp:\n+ -idirafter {home}/include {include}\n\n\
             *link:\n+ %{{shared:-L{top}/{FLOOR}}}{for_programs}\n\n\
             *link_libgcc:\n+ -L{home}/lib64 -rpath-link {home}/lib64 {lib} -L{home}/lib64/stubs {rpath}\n\n{maps}",
            for_sandbox::without_rpath(specs).trim_end(),
        )
    }

    /// Where a file of NVIDIA's belongs in `HOME`.
    fn at_home(&self, path: &str, is_nvidias: bool) -> Option<String> {
        let within = path.strip_prefix("cuda/").unwrap_or(path);
        let within = within.strip_prefix(&format!("targets/{}/", self.target)).unwrap_or(within);
        if !is_nvidias && within == path {
            return None;
        }
        match within.split_once('/')? {
            ("bin", "nvcc" | "nvcc.profile") => None,
            ("lib" | "lib64", rest) => Some(format!("lib64/{rest}")),
            ("bin" | "include" | "nvvm" | "extras", _) => Some(within.to_owned()),
            _ => None,
        }
    }

    /// Calls cudabuild inside `develop`, and anywhere else the real nvcc with the locked gcc.
    fn nvcc_script(&self, location: &Path, place: &str) -> Result<String> {
        let top = match self.note() {
            Some(_) => shlex::try_quote(&location.to_string_lossy())?.into_owned(),
            None => format!("${{0%/*}}{}", "/..".repeat(place.matches('/').count())),
        };
        Ok(format!(
            "#!/bin/sh\ntop={top}\n\
             if [ -n \"${{CUDABUILD_DEVELOP-}}\" ] && [ -x \"${{CUDABUILD-}}\" ]; then\n  \
             exec \"$CUDABUILD\" __nvcc \"$top\" -- \"$@\"\nfi\n\
             PATH=$top/{HOME}/bin:$PATH exec \"$top/{}\" \"$@\"\n",
            self.nvcc
        ))
    }

    /// `nvidias` are the files that came from NVIDIA's packages.
    pub fn populate(&self, tree: &mut TreeWriter, nvidias: &BTreeSet<RelPath>, location: &Path) -> Result<()> {
        let up = |place: &str| "../".repeat(place.matches('/').count() + 1);
        let mut links = Vec::new();
        for path in tree.listing.keys() {
            if let Some(place) = self.at_home(path.as_str(), nvidias.contains(path)) {
                links.push((format!("{}{path}", up(&place)), place));
            }
        }
        if self.platform == self.build && !matches!(self.user, User::Develop { host: Host::System, .. }) {
            for name in GCC_PROGRAMS {
                links.push((format!("../../bin/{}-{name}", self.platform.triple()), format!("bin/{name}")));
            }
        }
        links.push(("lib64".to_owned(), "lib".to_owned()));
        links.extend(
            ["include", "lib"].map(|name| (format!("../../{name}"), format!("targets/{}/{name}", self.target))),
        );
        for (target, place) in links {
            tree.add_link(&format!("{HOME}/{place}").parse()?, &target)?;
        }
        for name in ["libstdc++.so", "libgcc_s.so.1"].into_iter().filter(|_| self.has_locked_host()) {
            if tree.listing.contains_key(&format!("lib/{name}").parse()?) {
                tree.add_link(&format!("{RUNTIME}/{name}").parse()?, &format!("../lib/{name}"))?;
            }
        }
        let version = serde_json::json!({ "cuda": { "name": "CUDA SDK", "version": self.cuda } });
        // CMake looks for nvcc under `targets/`, where conda's link to it finds no nvcc.profile.
        for place in [format!("{HOME}/bin/nvcc"), format!("targets/{}/bin/nvcc", self.target)] {
            tree.add_file(&place.parse()?, self.nvcc_script(location, &place)?.as_bytes(), true)?;
        }
        let mut texts = vec![("version.json".to_owned(), version.to_string())];
        if let Some(note) = self.note() {
            texts.push((NOTE.to_owned(), note.to_owned()));
        }
        texts.extend(CLANGS_HEADERS.map(|name| (format!("{FOR_CLANG}/{name}"), String::new())));
        for (place, text) in texts {
            tree.add_file(&format!("{HOME}/{place}").parse()?, text.as_bytes(), false)?;
        }
        let python =
            tree.listing.keys().find(|path| path.as_str().starts_with("lib/python3") && path.name() == "os.py");
        if let Some(library) = python.map(RelPath::parent) {
            tree.add_file(&library.join("EXTERNALLY-MANAGED")?, NO_PIP.as_bytes(), false)?;
        }
        for (name, bytes) in
            old_libstdcxx::files(tree.root(), &tree.listing, &Manylinux::new(&self.glibc, self.platform))?
        {
            tree.add_file(&format!("{FLOOR}/{name}").parse()?, bytes.as_slice(), false)?;
        }
        for_sandbox::add_loader(tree, self.build)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_keeps_its_size_and_its_strings_their_tails() {
        let new = replaced_in_strings(b"a\0/long/old/lib:/long/old/x\0b", "/long/old", b"/new");
        assert_eq!(new, b"a\0/new/lib:/new/x\0\0\0\0\0\0\0\0\0\0\0b");
        assert_eq!(replaced_in_strings(b"/old/x\0", "/old", b"/much/longer"), b"/old/x\0");
    }
}
