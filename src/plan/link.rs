//! How a target's objects become an archive, a shared library or a program.

use std::sync::Arc;

use serde::Serialize;

use super::flag_use;
use super::flags::response_file;
use super::graph::{DRIVER, Dependencies};
use super::phases::{OBJECTS, STEM};
use super::python::torch_for_link;
use super::request::PLANNER;
use super::sources::Roots;
use super::toolchain::{Compiler, LockedLibrary, Toolchain};
use crate::base::{Digest, Platform, Result};
use crate::config::{Target, TargetKind};
use crate::cuda::Arches;
use crate::exec::{Artifact, Keep, Label, Mount, Step, limits, request_key};
use crate::fetch::open::room_for_search_path;
use crate::inputs::{FlagUse, SourceFile};
use crate::inspect::Built;

const LIST: &str = "tmp/inputs";

#[derive(Serialize)]
pub struct Link {
    pub target: String,
    pub compiler: Arc<Compiler>,
    is_archive: bool,
    /// Its path under `result/`.
    pub output: String,
    pub soname: Option<String>,
    floor: Option<Mount>,
    /// The `RUNPATH` of what is linked with `-shared`.
    search_path: Option<String>,
    /// The locked libraries by name, the driver's stub among them.
    pub libraries: Vec<String>,
    locked: Vec<LockedLibrary>,
    /// What a program that is built elsewhere passes to its linker to use this target's dependencies.
    pub library_flags: Vec<String>,
    /// nvcc's flags for the device link, if there is relocatable code.
    device: Option<Vec<String>>,
    /// The files, and the directories of objects, that the device link leaves out.
    not_device_linked: Vec<String>,
    /// The static libraries whose objects it takes in their place. It follows from `not_device_linked`.
    #[serde(skip)]
    pub opened_archives: Vec<String>,
    /// Whether it loads anything beyond glibc. If not, it carries its own C++ runtime.
    pub is_dynamic: bool,
    flags: Vec<String>,
    /// It follows from the flags and the inputs.
    #[serde(skip)]
    flag_use: Arc<FlagUse>,
    processor: Option<Digest>,
    pub inputs: Vec<(String, Artifact)>,
}

/// A link, once its objects are known.
#[derive(Serialize)]
pub struct LinkRequest<'a> {
    pub link: &'a Link,
    /// Objects and libraries, by their paths under `result/`.
    pub files: Vec<(String, Artifact)>,
    /// The cuDNN and the torch that it is built against, for `doctor` and `run` to read back.
    pub built: Built,
}

/// Points the parts of a flag that name a declared file, or its directory, at where that lies in the step's root.
fn relocated(flag: &str, owner: &Target, inputs: &[SourceFile]) -> String {
    let place = |part: &str| {
        let (option, path) = ["-L", "-T", "@"]
            .iter()
            .find_map(|option| Some((*option, part.strip_prefix(option)?)))
            .unwrap_or(("", part));
        let (input, rest) = Roots::split(path);
        let input = [Roots::split(&owner.name).0, input]
            .into_iter()
            .filter(|name| !name.is_empty())
            .collect::<Vec<_>>()
            .join(":");
        let top = Roots::top(&input);
        let path = top.parse::<crate::base::RelPath>().ok()?.join(rest).ok()?.to_string();
        let names =
            |file: &SourceFile| file.path == path || option == "-L" && file.path.starts_with(&format!("{path}/"));
        inputs.iter().any(names).then(|| format!("{option}{path}"))
    };
    let parts = flag.split_inclusive([',', '=']).map(|part| {
        let bare = part.trim_end_matches([',', '=']);
        place(bare).map_or(part.to_owned(), |moved| moved + &part[bare.len()..])
    });
    parts.collect()
}

/// nvcc's flags for the device link of `parts`, if any has relocatable code.
fn device_flags(target: &Target, parts: &[&Target], arches: impl Fn(&Target) -> Arches) -> Result<Option<Vec<String>>> {
    let relocatable: Vec<&Target> = parts.iter().copied().filter(|one| one.rdc).collect();
    let Some(first) = relocatable.first() else { return Ok(None) };
    let mut common = arches(first);
    for one in &relocatable {
        let own = arches(one).capabilities();
        common.codes.retain(|code| own.contains(&code.capability));
    }
    if common.codes.is_empty() {
        let error = invalid!("the relocatable parts of `{}` have no capability in common", target.name);
        return Err(relocatable.iter().fold(error, |error, one| error.at(&one.origin, "")));
    }
    let mut flags = strings!["-dlink", "-Xcompiler", "-fPIC"];
    let has_flag = |wanted: &&str| relocatable.iter().flat_map(|one| &one.nvcc_flags).any(|flag| flag.value == *wanted);
    flags.extend(["-G", "-lineinfo"].into_iter().find(has_flag).map(str::to_owned));
    if relocatable.iter().any(|one| one.lto) {
        flags.push("-dlto".to_owned());
    }
    Ok(Some([flags, common.gencode("sm")].concat()))
}

/// The static libraries that hold an object which another holds too. nvlink takes every member of an archive, so it
/// gets their objects one by one.
fn overlapping_archives(dependencies: &Dependencies) -> Vec<String> {
    let archives = || dependencies.absorbed().filter(|dep| dep.kind == TargetKind::StaticLibrary);
    let holds = |archive: &Target, object: &Target| archive.deps.iter().any(|held| held.value == object.name);
    let mut shared: Vec<&Target> =
        dependencies.absorbed().filter(|dep| dep.kind == TargetKind::Object && dep.rdc).collect();
    shared.retain(|object| archives().filter(|archive| holds(archive, object)).count() > 1);
    archives()
        .filter(|archive| shared.iter().any(|object| holds(archive, object)))
        .map(|one| one.name.clone())
        .collect()
}

/// An object that an archive holds is not given to nvlink twice.
fn not_device_linked(dependencies: &Dependencies, opened: &[String]) -> Vec<String> {
    let mut paths = Vec::new();
    for dep in &dependencies.below {
        if !dependencies.is_absorbed(dep) || opened.contains(&dep.name) {
            paths.extend(Link::output_of(dep));
        } else if dep.kind == TargetKind::StaticLibrary {
            paths.extend(dep.deps.iter().map(|held| format!("obj/{}/", held.replace(':', "@"))));
        }
    }
    paths
}

impl Link {
    /// A target's file under `result/`. `None` for the kinds that are not linked.
    pub fn output_of(target: &Target) -> Option<String> {
        if let Some(extension) = &target.extension {
            return Some(format!("python/{}", extension.path()));
        }
        let directory = match target.kind {
            TargetKind::StaticLibrary | TargetKind::SharedLibrary => "lib",
            kind if kind.is_program() => "bin",
            _ => return None,
        };
        Some(format!("{directory}/{}", target.output_name()))
    }

    /// The compiled targets whose files a target's link takes, dependants first.
    pub fn taken<'a>(target: &Target, dependencies: &Dependencies<'a>) -> Vec<&'a Target> {
        let takes = |dep: &&Target| match (target.kind, dep.kind) {
            (TargetKind::StaticLibrary, kind) => {
                kind == TargetKind::Object && target.deps.iter().any(|named| named.value == dep.name)
            }
            (_, TargetKind::Object) => dependencies.is_absorbed(dep),
            (_, kind) => matches!(kind, TargetKind::StaticLibrary | TargetKind::SharedLibrary),
        };
        dependencies.below.iter().copied().filter(takes).collect()
    }

    /// The targets whose link settings count: itself and those that end up inside it. An archive has none.
    pub fn parts<'a>(target: &'a Target, dependencies: &Dependencies<'a>) -> Vec<&'a Target> {
        if target.kind == TargetKind::StaticLibrary {
            return Vec::new();
        }
        [target].into_iter().chain(dependencies.absorbed()).collect()
    }

    /// `arches` gives a target's architectures.
    pub fn new(
        roots: &Roots,
        toolchain: &Toolchain,
        target: &Target,
        dependencies: &Dependencies,
        arches: impl Fn(&Target) -> Arches,
    ) -> Result<Self> {
        let output = Self::output_of(target).ok_or_else(|| failed!("`{}` is not linked", target.name))?;
        let (is_archive, parts) = (target.kind == TargetKind::StaticLibrary, Self::parts(target, dependencies));
        let mut inputs = Vec::new();
        for pattern in parts.iter().flat_map(|one| &one.link_inputs) {
            inputs.extend(roots.expand(pattern, &[])?);
        }
        let mut generated = Vec::new();
        if !is_archive {
            generated.extend(dependencies.absorbed().flat_map(|dep| roots.linkable(dep)).filter(|one| !one.is_shared));
            generated.extend(dependencies.below.iter().flat_map(|dep| roots.linkable(dep)).filter(|one| one.is_shared));
        }
        inputs.extend(generated.iter().map(|one| one.file.clone()));
        inputs.sort_by(|a, b| a.path.cmp(&b.path));
        inputs.dedup_by(|a, b| a.path == b.path);

        let mut flags: Vec<String> = Vec::new();
        for part in &parts {
            flags.extend(part.link_flags.iter().map(|flag| relocated(flag, part, &inputs)));
        }
        for one in &generated {
            // A library with no soname would be recorded under the path that it was given by.
            flags.extend(match one.file.path.rsplit_once('/') {
                Some((directory, name)) if one.is_shared => strings![format!("-L{directory}"), format!("-l:{name}")],
                _ => strings![one.file.path],
            });
        }
        let read = |path: &str| inputs.iter().find(|file| file.path == path).map(|file| file.read()).transpose();
        let flag_use = flag_use::of_gcc(&flags, &read)?;

        let libraries = dependencies.libraries.clone();
        let mut locked: Vec<LockedLibrary> =
            libraries.iter().filter_map(|name| toolchain.shipped(name)).cloned().collect();
        let torch = torch_for_link(toolchain, target, dependencies)?;
        // torch has loaded the CUDA runtime by then, and a second one would keep errors of its own.
        let shared_runtime = toolchain.shared_runtime || torch.is_some();
        locked.extend(torch);
        let is_shared = |one: &Target| one.kind == TargetKind::SharedLibrary;
        let search_path = search_path(toolchain, target);
        let loads_anything = toolchain.shared_runtime
            || locked.iter().any(|library| !library.is_static)
            || generated.iter().any(|one| one.is_shared)
            || search_path.is_some()
            || dependencies.below.iter().any(|dep| is_shared(dep));
        let mut device = device_flags(target, &parts, arches)?;
        if let Some(flags) = &mut device {
            flags.extend(toolchain.compress.clone());
        }
        let opened_archives = if device.is_some() { overlapping_archives(dependencies) } else { Vec::new() };
        let file_name = output.rsplit('/').next().unwrap_or_default().to_owned();
        Ok(Self {
            target: target.name.clone(),
            compiler: toolchain.compiler.clone(),
            soname: is_shared(target).then(|| target.soname.clone().unwrap_or(file_name)),
            floor: search_path.is_some().then(|| toolchain.floor.clone()),
            library_flags: library_flags(shared_runtime, &libraries, &locked),
            not_device_linked: if device.is_some() {
                not_device_linked(dependencies, &opened_archives)
            } else {
                Vec::new()
            },
            opened_archives,
            is_dynamic: !is_archive && loads_anything,
            processor: flag_use.is_native.then(limits::processor).transpose()?,
            flag_use: Arc::new(flag_use),
            inputs: inputs
                .iter()
                .map(|file| Ok((file.path.clone(), Artifact::source(file)?)))
                .collect::<Result<_>>()?,
            is_archive,
            search_path,
            output,
            libraries,
            locked,
            device,
            flags,
        })
    }

    pub fn label(&self) -> Label {
        Label::of_target(&self.target, if self.is_archive { "archive" } else { "link" })
    }

    pub fn written(&self) -> String {
        format!("out/{}", self.output.rsplit('/').next().unwrap_or_default())
    }

    /// nvcc's arguments for the device link, with a placeholder for the objects.
    pub fn device_arguments(&self) -> Option<Vec<String>> {
        Some([self.device.clone()?, strings![OBJECTS, "-o", format!("out/{STEM}.o")]].concat())
    }

    pub fn is_device_linked(&self, path: &str) -> bool {
        !self.not_device_linked.iter().any(|left| left == path || left.ends_with('/') && path.starts_with(left))
    }
}

/// `None` unless it is linked with `-shared`. What may go into a wheel has room for that one's path.
fn search_path(toolchain: &Toolchain, target: &Target) -> Option<String> {
    let own = match &target.extension {
        Some(extension) => format!("$ORIGIN/{}lib", "../".repeat(extension.module.split('.').count())),
        None if target.kind == TargetKind::SharedLibrary => "$ORIGIN".to_owned(),
        None => return None,
    };
    Some(if toolchain.has_extensions { format!("{own}:{}", room_for_search_path()) } else { own })
}

fn library_flags(shared_runtime: bool, names: &[String], locked: &[LockedLibrary]) -> Vec<String> {
    let mut libraries: Vec<&str> = locked.iter().flat_map(|library| &library.link).map(String::as_str).collect();
    if names.iter().any(|name| name == DRIVER) {
        libraries.push("cuda");
    }
    let runtime = if shared_runtime { "cudart" } else { "cudart_static" };
    libraries.extend(["cudadevrt", runtime, "stdc++", "m", "dl", "rt", "pthread"]);
    libraries.into_iter().map(|name| format!("-l{name}")).collect()
}

impl LinkRequest<'_> {
    /// It covers the device link too.
    pub fn key(&self) -> Result<Digest> {
        request_key(&(PLANNER, self))
    }

    pub fn step(self) -> Result<Step> {
        let Self { link, mut files, built } = self;
        let (compiler, outputs) = (&link.compiler, vec![(link.written(), Keep::Stored)]);
        files.push((LIST.to_owned(), response_file(files.iter().map(|(path, _)| path))));
        if link.is_archive {
            // `q` keeps members that share a name.
            let argv = strings![compiler.program("ar"), "qcsD", link.written(), format!("@{LIST}")];
            return Ok(Step { inputs: files, outputs, ..compiler.step(link.label(), argv) });
        }
        let depfile = "tmp/linked.d";
        let mut argv = compiler.gcc("g++");
        argv.extend(strings!["-o", link.written(), "-Wl,--as-needed,--enable-new-dtags"]);
        argv.extend(link.soname.iter().map(|soname| format!("-Wl,-soname,{soname}")));
        argv.extend(match &link.search_path {
            Some(path) => strings!["-shared", format!("-Wl,-rpath,{path}")],
            None if link.is_dynamic => strings!["-Wl,-rpath,$ORIGIN/../lib,--allow-shlib-undefined"],
            None => strings!["-static-libstdc++", "-static-libgcc"],
        });
        if built.cudnn.is_some() || built.torch.is_some() {
            argv.extend(strings!["-Xlinker", format!("--package-metadata={}", serde_json::to_string(&built)?)]);
        }
        // An ARM build of cuDNN has parts with no RUNPATH. They inherit an RPATH, and so find their siblings.
        if built.cudnn.is_some() && compiler.platform == Platform::ArmLinux {
            argv.push("-Wl,--disable-new-dtags".to_owned());
        }
        argv.extend(link.floor.iter().map(|floor| format!("-L{}", floor.path)));
        for directory in link.locked.iter().flat_map(|library| &library.lib).chain(&compiler.cuda_lib) {
            argv.extend([format!("-L{directory}"), format!("-Wl,-rpath-link,{directory}")]);
        }
        // Stubs come last, or they would stand in for the real libraries.
        argv.extend(compiler.cuda_lib.iter().map(|directory| format!("-L{directory}/stubs")));
        argv.extend(strings!["-Wl,--start-group", format!("@{LIST}")]);
        argv.extend(link.flags.iter().cloned());
        argv.extend(link.library_flags.iter().filter(|flag| !["-lstdc++", "-lm"].contains(&flag.as_str())).cloned());
        argv.push(format!("-Wl,--end-group,--dependency-file={depfile}"));
        files.extend(link.inputs.iter().cloned());
        let mut step = compiler.step(link.label(), argv);
        step.mounts.extend(link.locked.iter().map(|library| library.mount.clone()).chain(link.floor.clone()));
        Ok(Step { inputs: files, outputs, depfiles: strings![depfile], flags: link.flag_use.clone(), ..step })
    }
}
