//! How a target's objects become an archive, a shared library or a program.

use std::sync::Arc;

use serde::Serialize;

use super::device_link::{DeviceLink, Prebuilt, holds, object_directory};
use super::flags::response_file;
use super::python::torch_for_link;
use super::request::PLANNER;
use super::sources::Roots;
use super::toolchain::{Compiler, LockedLibrary, Toolchain};
use super::{flag_use, runtimes};
use crate::base::{Digest, Platform, Result};
use crate::compiler::gcc::GCC;
use crate::config::{Target, TargetKind};
use crate::cuda::{Arches, DRIVER};
use crate::exec::{Artifact, Keep, Label, Mount, Needs, Step, limits, request_key};
use crate::inspect::Built;
use crate::project::Dependencies;
use crate::project::split_path;
use crate::sources::{FlagUse, SourceFile};
use crate::toolchain::for_develop::room_for_search_path;

const LIST: &str = "tmp/inputs";
const REPLACEABLE: &str = "tmp/replaceable";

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
    pub locked: Vec<LockedLibrary>,
    /// What a program that is built elsewhere passes to its linker to use this target's dependencies.
    pub library_flags: Vec<String>,
    /// `None` if nothing that it takes could hold relocatable device code.
    pub device: Option<DeviceLink>,
    /// For an archive, the directories of the objects that it holds.
    members: Vec<String>,
    /// gcc's libraries that its flags make it load, as in `libasan`.
    pub runtimes: Vec<&'static str>,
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
        let (input, rest) = split_path(path);
        let input = [split_path(&owner.name).0, input]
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

impl Link {
    /// The compiled targets whose files a target's link takes, dependants first.
    pub fn taken<'a>(target: &Target, dependencies: &Dependencies<'a>) -> Vec<&'a Target> {
        let takes = |dep: &&Target| match (target.kind, dep.kind) {
            (TargetKind::StaticLibrary, kind) if target.device_link => {
                kind != TargetKind::Command && dependencies.is_absorbed(dep)
            }
            (TargetKind::StaticLibrary, _) => holds(target, dep),
            (_, TargetKind::Object) => dependencies.is_absorbed(dep),
            (_, kind) => matches!(kind, TargetKind::StaticLibrary | TargetKind::SharedLibrary),
        };
        dependencies.below.iter().copied().filter(takes).collect()
    }

    /// The targets whose link settings count: itself and those that end up inside it. An archive has none,
    /// unless it does a device link.
    pub fn parts<'a>(target: &'a Target, dependencies: &Dependencies<'a>) -> Vec<&'a Target> {
        if target.kind == TargetKind::StaticLibrary && !target.device_link {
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
        let output = target.linked_path().ok_or_else(|| failed!("`{}` is not linked", target.name))?;
        let (is_archive, parts) = (target.kind == TargetKind::StaticLibrary, Self::parts(target, dependencies));
        let mut inputs = Vec::new();
        for pattern in parts.iter().flat_map(|one| &one.link_inputs) {
            inputs.extend(roots.expand(pattern, &[])?);
        }
        let mut generated = Vec::new();
        if !parts.is_empty() {
            generated.extend(dependencies.absorbed().flat_map(|dep| roots.linkable(dep)).filter(|one| !one.is_shared));
            generated.extend(dependencies.below.iter().flat_map(|dep| roots.linkable(dep)).filter(|one| one.is_shared));
        }
        inputs.extend(generated.iter().map(|one| one.file.clone()));
        inputs.sort_by(|a, b| a.path.cmp(&b.path));
        inputs.dedup_by(|a, b| a.path == b.path);

        let mut flags = if is_archive { Vec::new() } else { runtimes::link_flags(target, dependencies) };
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
        let flag_use = flag_use::of(&GCC, &flags, &read).map_err(|error| error.at(&target.origin, ""))?;
        let words = flag_use.words.clone();
        let runtimes = if is_archive { Vec::new() } else { runtimes::loaded_with(&words) };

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
            || runtimes.iter().any(|name| runtimes::is_sanitizer(name))
            || dependencies.below.iter().any(|dep| is_shared(dep));
        let prebuilt = Prebuilt::new(&words, &inputs, &locked);
        let device = DeviceLink::new(toolchain, &parts, dependencies, prebuilt, arches)?;
        let held = dependencies.below.iter().copied().filter(|dep| holds(target, dep));
        let members = [target].into_iter().chain(held).filter(|_| is_archive).map(object_directory).collect();
        let file_name = output.rsplit('/').next().unwrap_or_default().to_owned();
        Ok(Self {
            target: target.name.clone(),
            compiler: toolchain.compiler.clone(),
            soname: is_shared(target).then(|| target.soname.clone().unwrap_or(file_name)),
            floor: search_path.is_some().then(|| toolchain.floor.clone()),
            library_flags: library_flags(shared_runtime, &libraries, &locked),
            members,
            runtimes,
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

    /// Whether it makes a shared library whose flags leave it to us which functions bind within it.
    pub fn leaves_binding_open(&self) -> bool {
        let chooses = |flag: &String| flag.contains("-Bsymbolic") || flag.contains("--dynamic-list");
        self.search_path.is_some() && !self.flags.iter().any(chooses)
    }

    pub fn written(&self) -> String {
        format!("out/{}", self.output.rsplit('/').next().unwrap_or_default())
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

    /// With `replaceable`, a shared library's other functions bind within it. The loader would otherwise give two
    /// libraries one stub for a kernel of one name, and with it one library's device code.
    pub fn step(self, replaceable: Option<&[String]>) -> Result<Step> {
        let Self { link, mut files, built } = self;
        let (compiler, outputs) = (&link.compiler, vec![(link.written(), Keep::Stored)]);
        if link.is_archive {
            let is_member = |path: &str| link.members.iter().any(|directory| path.starts_with(directory));
            files.retain(|(path, _)| is_member(path) || path == DeviceLink::OBJECT);
        }
        files.push((LIST.to_owned(), response_file(files.iter().map(|(path, _)| path))));
        if link.is_archive {
            // `q` keeps members that share a name.
            let argv = strings![compiler.program("ar"), "qcsD", link.written(), format!("@{LIST}")];
            let needs = Needs::Files(strings!["toolchain/lib/bfd-plugins"]);
            return Ok(Step { inputs: files, outputs, needs, ..compiler.step(link.label(), argv) });
        }
        let depfile = "tmp/linked.d";
        let mut argv = compiler.gcc("g++");
        argv.extend(strings!["-o", link.written(), "-Wl,--as-needed,--enable-new-dtags"]);
        argv.extend(link.soname.iter().map(|soname| format!("-Wl,-soname,{soname}")));
        argv.extend(match &link.search_path {
            Some(path) => strings!["-shared", format!("-Wl,-rpath,{path}")],
            None if link.is_dynamic => strings!["-Wl,-rpath,$ORIGIN/../lib,--allow-shlib-undefined"],
            None if link.runtimes.is_empty() => strings!["-static-libstdc++", "-static-libgcc"],
            None => strings!["-static-libstdc++", "-static-libgcc", "-Wl,-rpath,$ORIGIN/../lib"],
        });
        argv.extend(replaceable.map(|_| "-Wl,-Bsymbolic-functions".to_owned()));
        if let Some(names) = replaceable.filter(|names| !names.is_empty()) {
            let names: String =
                names.iter().filter(|name| !name.contains('"')).map(|name| format!("\"{name}\";\n")).collect();
            files.push((REPLACEABLE.to_owned(), Artifact::inline(format!("{{\n{names}}};\n"))));
            argv.push(format!("-Wl,--export-dynamic-symbol-list={REPLACEABLE}"));
        }
        if built.cudnn.is_some() || built.torch.is_some() {
            argv.extend(strings!["-Xlinker", format!("--package-metadata={}", serde_json::to_string(&built)?)]);
        }
        // An ARM build of cuDNN has parts with no RUNPATH. They inherit an RPATH, and so find their siblings.
        if built.cudnn.is_some() && compiler.platform == Platform::ArmLinux {
            argv.push("-Wl,--disable-new-dtags".to_owned());
        }
        argv.extend(link.floor.iter().map(|floor| format!("-L{}", floor.path)));
        let directories = || link.locked.iter().flat_map(|library| &library.lib).chain(&compiler.cuda_lib);
        for directory in directories() {
            argv.extend([format!("-L{directory}"), format!("-Wl,-rpath-link,{directory}")]);
        }
        // Stubs come last, or they would stand in for the real libraries.
        argv.extend(directories().map(|directory| format!("-L{directory}/stubs")));
        argv.extend(strings!["-Wl,--start-group", format!("@{LIST}")]);
        argv.extend(link.flags.iter().cloned());
        argv.extend(link.library_flags.iter().filter(|flag| !["-lstdc++", "-lm"].contains(&flag.as_str())).cloned());
        argv.push(format!("-Wl,--end-group,--dependency-file={depfile}"));
        files.extend(link.inputs.iter().cloned());
        let mut step = compiler.step(link.label(), argv);
        step.mounts.extend(link.locked.iter().map(|library| library.mount.clone()).chain(link.floor.clone()));
        let (depfiles, flags) = (strings![depfile], link.flag_use.clone());
        let needs = Needs::Link(runtimes::linked_with(&flags.words));
        Ok(Step { inputs: files, outputs, needs, keeps_other_files: true, depfiles, flags, ..step })
    }
}
