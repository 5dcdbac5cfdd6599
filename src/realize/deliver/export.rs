//! What another build system needs to use a library of `result/`: its headers, a CMake package and a pkg-config file.

use std::collections::BTreeMap;

use super::result::{Item, Items};
use crate::base::Result;
use crate::config::{Define, Target, TargetKind};
use crate::exec::Artifact;
use crate::plan::{Link, Roots};
use crate::project::Dependencies;
use crate::realize::outcomes::result_folder;

pub struct Export {
    name: String,
    /// Under `result/`, in the order of a link: the library, and those of the project that it needs.
    pub libraries: Vec<String>,
    flags: Vec<String>,
    defines: Vec<String>,
    /// Those that CMake would split or drop, as the text of a header.
    awkward_defines: String,
    headers: BTreeMap<String, Artifact>,
    is_relocatable: bool,
}

/// A quoted argument in which nothing is a variable, a list or a generator expression.
fn for_cmake(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace(';', "\\\\;");
    escaped.replace("$<", "$<1:$><").replace('$', "\\$")
}

/// CMake takes brackets and `;` for parts of a list, and drops a define with `#` or with parameters.
fn is_awkward((name, text): &Define) -> bool {
    name.contains('(') || text.contains(['[', ']', ';', '#']) || text.ends_with('\\')
}

fn directive((name, text): &Define) -> String {
    // A last backslash would join the next line.
    format!("#define {name} {text}{}\n", if text.ends_with('\\') { "/**/" } else { "" })
}

fn for_pkg_config(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_=+/.,:@".contains(c);
    text.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("\\{c}") }).collect()
}

impl Export {
    pub fn new(roots: &Roots, target: &Target, link: &Link, dependencies: &Dependencies) -> Result<Self> {
        let is_archive = target.kind == TargetKind::StaticLibrary;
        let (mut libraries, mut headers) = (vec![link.output.clone()], BTreeMap::new());
        for dep in &dependencies.below {
            let needs_static = is_archive && dependencies.is_absorbed(dep);
            if needs_static || dep.kind == TargetKind::SharedLibrary {
                libraries.extend(dep.linked_path());
            }
            for made in roots.linkable(dep).iter().filter(|made| needs_static || made.is_shared) {
                libraries.push(made.file.path.replacen(&Roots::top(&dep.name), &result_folder(&dep.name), 1));
            }
        }
        // The device link is in the first archive, and the objects of those after it call it.
        if is_archive && target.device_link && libraries.len() > 1 {
            libraries.push(link.output.clone());
        }
        let all = || [target].into_iter().chain(dependencies.below.iter().copied());
        for directory in all().flat_map(|one| &one.public_include) {
            for (path, file) in roots.headers(directory)?.iter() {
                if !headers.contains_key(path) {
                    headers.insert(path.clone(), Artifact::source(file)?);
                }
            }
        }
        let defines: BTreeMap<_, _> = all().rev().flat_map(|one| one.public_defines.iter().cloned()).collect();
        let (awkward, defines): (Vec<Define>, Vec<Define>) = defines.into_iter().partition(is_awkward);
        Ok(Self {
            awkward_defines: awkward.iter().map(directive).collect(),
            name: target.name.clone(),
            flags: if is_archive { link.library_flags.clone() } else { Vec::new() },
            defines: defines.iter().map(|(name, text)| format!("{name}={text}")).collect(),
            is_relocatable: is_archive && target.rdc && !target.device_link,
            libraries,
            headers,
        })
    }

    fn cmake(&self) -> String {
        let name = &self.name;
        let list = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(";");
        let path = |path: &String| format!("${{_top}}/{}", for_cmake(path));
        let kind = if self.flags.is_empty() { "SHARED" } else { "STATIC" };
        let libraries = &mut self.libraries[1..].iter().map(path).chain(self.flags.iter().map(|flag| for_cmake(flag)));
        let forced = |header: String| format!("SHELL:-include \\\"{}\\\"", path(&header));
        let properties = [
            ("IMPORTED_LOCATION", path(&self.libraries[0])),
            ("INTERFACE_INCLUDE_DIRECTORIES", list(&mut self.include().iter().map(path))),
            ("INTERFACE_COMPILE_DEFINITIONS", list(&mut self.defines.iter().map(|define| for_cmake(define)))),
            ("INTERFACE_COMPILE_OPTIONS", self.defines_header().map(forced).unwrap_or_default()),
            ("INTERFACE_LINK_LIBRARIES", list(libraries)),
            ("INTERFACE_LINK_DIRECTORIES", "${_top}/lib;${_cuda}".to_owned()),
            ("CUDA_SEPARABLE_COMPILATION", self.is_relocatable.to_string()),
            ("IMPORTED_LINK_INTERFACE_LANGUAGES", if self.is_relocatable { "CUDA" } else { "" }.to_owned()),
        ];
        let properties: String = properties.iter().map(|(key, value)| format!("\n    {key} \"{value}\"")).collect();
        let toolkit = "if(NOT EXISTS \"${_top}/lib/libcudart_static.a\")\n  include(CMakeFindDependencyMacro)\n  \
            find_dependency(CUDAToolkit)\n  set(_cuda \"${CUDAToolkit_LIBRARY_DIR}\")\nendif()\n";
        format!(
            "get_filename_component(_top \"${{CMAKE_CURRENT_LIST_DIR}}/../../..\" ABSOLUTE)\nset(_cuda)\n{}\
             if(NOT TARGET {name}::{name})\n  add_library({name}::{name} {kind} IMPORTED)\n  \
             set_target_properties({name}::{name} PROPERTIES{properties})\nendif()\n",
            if self.flags.is_empty() { "" } else { toolkit }
        )
    }

    fn pkg_config(&self) -> String {
        let path = |path: &String| format!("${{prefix}}/{}", for_pkg_config(path));
        let include = self.include().into_iter().map(|folder| format!("-I{}", path(&folder)));
        let forced = self.defines_header().map(|header| format!("-include {}", path(&header)));
        let compile: Vec<String> = include
            .chain(forced)
            .chain(self.defines.iter().map(|define| format!("-D{}", for_pkg_config(define))))
            .collect();
        let link: Vec<String> =
            self.libraries.iter().map(path).chain(self.flags.iter().map(|flag| for_pkg_config(flag))).collect();
        format!(
            "prefix=${{pcfiledir}}/../..\n\nName: {0}\nDescription: {0}, built by cudabuild\nVersion: 0\n\
             Cflags: {1}\nLibs: -L${{prefix}}/lib {2}\n",
            self.name,
            compile.join(" "),
            link.join(" ")
        )
    }

    fn include(&self) -> Option<String> {
        (!self.headers.is_empty()).then(|| format!("include/{}", self.name))
    }

    fn defines_header(&self) -> Option<String> {
        (!self.awkward_defines.is_empty()).then(|| format!("include/{}.defines.h", self.name))
    }

    pub fn items(&self) -> Items {
        let name = &self.name;
        let headers = self.headers.iter().map(|(path, file)| (format!("include/{name}/{path}"), file.clone()));
        let packages = [
            (format!("lib/cmake/{name}/{name}Config.cmake"), Artifact::inline(self.cmake())),
            (format!("lib/pkgconfig/{name}.pc"), Artifact::inline(self.pkg_config())),
        ];
        let defines = self.defines_header().map(|path| (path, Artifact::inline(self.awkward_defines.clone())));
        headers.chain(defines).chain(packages).map(|(path, file)| (path, Item::File(file))).collect()
    }
}
