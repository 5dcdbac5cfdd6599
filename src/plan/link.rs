//! How a target's objects become an archive, a shared library or a program.

use std::sync::Arc;

use super::phases::STEM;
use super::{DRIVER, PLANNER, Roots, Toolchain, flag_use};
use crate::base::{Digest, Facts, Result};
use crate::config::{Target, TargetKind};
use crate::cuda::Arches;
use crate::exec::{Artifact, FlagUse, Keep, Kinds, Label, SourceFile, Step};
use crate::inspect::Built;

const LIST: &str = "tmp/inputs";

pub struct Link {
    pub target: String,
    pub kind: TargetKind,
    /// Its path under `result/`.
    pub output: String,
    pub soname: Option<String>,
    /// The targets whose files it takes, dependants first, and whether their code ends up inside it.
    pub deps: Vec<(String, bool)>,
    pub libraries: Vec<String>,
    /// nvcc's flags for the device link, if there is relocatable code.
    pub device: Option<Vec<String>>,
    /// Whether it loads anything beyond glibc. If not, it carries its own C++ runtime.
    pub is_dynamic: bool,
    /// The cuDNN headers that it is built against, for `doctor` and `run` to read back.
    pub built: Built,
    flags: Vec<String>,
    flag_use: Arc<FlagUse>,
    pub inputs: Vec<Arc<SourceFile>>,
}

/// gcc's and binutils' `@file`, which has no limit on length.
pub fn response_file<'a>(arguments: impl IntoIterator<Item = &'a String>) -> Artifact {
    let quote = |argument: &String| format!("\"{}\"\n", argument.replace('\\', "\\\\").replace('"', "\\\""));
    Artifact::inline(arguments.into_iter().map(quote).collect::<String>())
}

/// Points the parts of a flag that name a declared file, or its folder, at where that lies in the step's root.
fn relocated(flag: &str, owner: &Target, inputs: &[Arc<SourceFile>]) -> String {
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
            |file: &Arc<SourceFile>| file.path == path || option == "-L" && file.path.starts_with(&format!("{path}/"));
        inputs.iter().any(names).then(|| format!("{option}{path}"))
    };
    let parts = flag.split_inclusive([',', '=']).map(|part| {
        let bare = part.trim_end_matches([',', '=']);
        place(bare).map_or(part.to_owned(), |moved| moved + &part[bare.len()..])
    });
    parts.collect()
}

impl Link {
    /// `None` for the kinds whose units are their results. `arches` gives a target's architectures.
    pub fn new(
        roots: &Roots,
        toolchain: &Toolchain,
        target: &Target,
        below: &[&Target],
        absorbed: &[&Target],
        libraries: &[String],
        arches: impl Fn(&Target) -> Arches,
    ) -> Result<Option<Self>> {
        let name = target.name.rsplit(':').next().unwrap_or_default();
        let (folder, usual) = match target.kind {
            TargetKind::StaticLibrary => ("lib", format!("lib{name}.a")),
            TargetKind::SharedLibrary => ("lib", format!("lib{name}.so")),
            kind if kind.is_program() => ("bin", name.to_owned()),
            _ => return Ok(None),
        };
        let file = target.file_name.clone().unwrap_or(usual);
        let is_inside = |dep: &Target| absorbed.iter().any(|one| one.name == dep.name);
        let takes = |dep: &&&Target| match (target.kind, dep.kind) {
            (TargetKind::StaticLibrary, kind) => {
                kind == TargetKind::Object && target.deps.iter().any(|named| named.value == dep.name)
            }
            (_, TargetKind::Object) => is_inside(dep),
            (_, kind) => matches!(kind, TargetKind::StaticLibrary | TargetKind::SharedLibrary),
        };
        let is_archive = target.kind == TargetKind::StaticLibrary;
        let parts = || [&target].into_iter().chain(absorbed).filter(|_| !is_archive);
        let relocatable: Vec<&Target> = parts().copied().filter(|one| one.rdc).collect();
        let device = relocatable.first().map(|first| {
            let mut common = arches(first);
            common
                .codes
                .retain(|code| relocatable.iter().all(|one| arches(one).capabilities().contains(&code.capability)));
            if common.codes.is_empty() {
                let error = invalid!("the relocatable parts of `{}` have no capability in common", target.name);
                return Err(relocatable.iter().fold(error, |error, one| error.at(&one.origin, "")));
            }
            let flags = || relocatable.iter().flat_map(|one| &one.nvcc_flags).map(|flag| flag.as_str());
            let debug = ["-G", "-lineinfo"].into_iter().find(|wanted| flags().any(|flag| flag == *wanted));
            let lto = relocatable.iter().any(|one| one.lto).then_some("-dlto");
            Ok(["-dlink", "-Xcompiler", "-fPIC"]
                .into_iter()
                .chain(debug)
                .chain(lto)
                .map(str::to_owned)
                .chain(common.gencode("sm"))
                .collect())
        });
        let mut inputs = Vec::new();
        for pattern in parts().flat_map(|one| &one.link_inputs) {
            inputs.extend(roots.expand(pattern, Kinds::All, &[])?);
        }
        let made = |dep: &Target| roots.linkable.get(&dep.name).into_iter().flatten();
        let shared = below.iter().flat_map(|dep| made(dep)).filter(|file| file.path.ends_with(".so"));
        let fixed = absorbed.iter().flat_map(|dep| made(dep)).filter(|file| !file.path.ends_with(".so"));
        let generated: Vec<Arc<SourceFile>> = fixed.chain(shared).filter(|_| !is_archive).cloned().collect();
        // A library with no soname would be recorded under the path that it was given by.
        let named = generated.iter().flat_map(|file| match file.path.rsplit_once('/') {
            Some((folder, name)) if name.ends_with(".so") => strings![format!("-L{folder}"), format!("-l:{name}")],
            _ => strings![file.path],
        });
        inputs.extend(generated.iter().cloned());
        inputs.sort_by(|a, b| a.path.cmp(&b.path));
        inputs.dedup_by(|a, b| a.path == b.path);
        let own = parts().flat_map(|one| one.link_flags.iter().map(|flag| relocated(flag, one, &inputs)));
        let flags: Vec<String> = own.chain(named).collect();
        let read = |path: &str| inputs.iter().find(|file| file.path == path).map(|file| file.read()).transpose();
        // A link sees only its inputs, all of which are in its key.
        let flag_use = FlagUse { reads: Default::default(), ..flag_use::of_gcc(&flags, &read)? };
        let loads = |name: &String| toolchain.libraries.get(name).is_some_and(|library| !library.is_static);
        let is_shared = |one: &&Target| one.kind == TargetKind::SharedLibrary;
        Ok(Some(Self {
            target: target.name.clone(),
            kind: target.kind,
            output: format!("{folder}/{file}"),
            soname: is_shared(&target).then(|| target.soname.clone().unwrap_or(file)),
            deps: below.iter().filter(takes).map(|dep| (dep.name.clone(), is_inside(dep))).collect(),
            libraries: libraries.to_vec(),
            device: device.transpose()?,
            built: Built::default(),
            is_dynamic: !is_archive
                && (toolchain.shared_runtime
                    || libraries.iter().any(loads)
                    || generated.iter().any(|file| file.path.ends_with(".so"))
                    || below.iter().chain([&target]).any(is_shared)),
            flags,
            flag_use: Arc::new(flag_use),
            inputs,
        }))
    }

    pub fn label(&self, kind: &str, arch: &str) -> Label {
        Label { target: self.target.clone(), source: String::new(), kind: kind.to_owned(), arch: arch.to_owned() }
    }

    pub fn written(&self) -> String {
        format!("out/{}", self.output.rsplit('/').next().unwrap_or_default())
    }

    /// The key from the top, which covers the device link too.
    pub fn key(&self, toolchain: &Toolchain, files: &[(String, Artifact)]) -> Result<Digest> {
        let mut facts = Facts::default();
        facts.words("the planner", [PLANNER]).words("the device link", self.device.iter().flatten());
        facts.words("the parts", self.deps.iter().map(|(name, is_inside)| format!("{name} {is_inside}")));
        Ok(facts.add("the link", self.step(toolchain, files.to_vec())?.facts()?.key()).key())
    }

    /// nvcc's arguments for the device link, with a placeholder for the objects.
    pub fn device_arguments(&self) -> Option<Vec<String>> {
        self.device
            .as_ref()
            .map(|flags| [flags.clone(), strings![super::phases::OBJECTS, "-o", format!("out/{STEM}.o")]].concat())
    }

    /// What a program that is built elsewhere passes to its linker to use this target's dependencies.
    pub fn library_flags(&self, toolchain: &Toolchain) -> Vec<String> {
        let named =
            self.libraries.iter().filter_map(|name| toolchain.libraries.get(name)).flat_map(|library| &library.link);
        let driver = self.libraries.iter().any(|name| name == DRIVER).then_some("cuda");
        let runtime = if toolchain.shared_runtime { "cudart" } else { "cudart_static" };
        let all =
            named.map(String::as_str).chain(driver).chain(["cudadevrt", runtime, "stdc++", "m", "dl", "rt", "pthread"]);
        all.map(|name| format!("-l{name}")).collect()
    }

    /// `files` are objects and libraries, by their paths under `result/`.
    pub fn step(&self, toolchain: &Toolchain, mut files: Vec<(String, Artifact)>) -> Result<Step> {
        let list = response_file(files.iter().map(|(path, _)| path));
        files.push((LIST.to_owned(), list));
        let outputs = vec![(self.written(), Keep::Stored)];
        if self.kind == TargetKind::StaticLibrary {
            // `q` keeps members that share a name.
            let argv = strings![toolchain.program("ar"), "qcsD", self.written(), format!("@{LIST}")];
            return Ok(Step { inputs: files, outputs, ..toolchain.step(self.label("archive", ""), argv) });
        }
        let depfile = "tmp/linked.d";
        let libraries = || self.libraries.iter().filter_map(|name| toolchain.libraries.get(name));
        let mut argv = toolchain.gcc("g++");
        argv.extend(strings!["-o", self.written(), "-Wl,--as-needed,--enable-new-dtags"]);
        argv.extend(match &self.soname {
            Some(soname) => strings!["-shared", format!("-Wl,-soname,{soname},-rpath,$ORIGIN")],
            None if self.is_dynamic => strings!["-Wl,-rpath,$ORIGIN/../lib,--allow-shlib-undefined"],
            None => strings!["-static-libstdc++", "-static-libgcc"],
        });
        if self.built.cudnn.is_some() {
            argv.extend(strings!["-Xlinker", format!("--package-metadata={}", serde_json::to_string(&self.built)?)]);
            // An ARM build of cuDNN has parts with no RUNPATH. They inherit an RPATH, and so find their siblings.
            argv.extend(
                (toolchain.platform == crate::base::Platform::ArmLinux).then(|| "-Wl,--disable-new-dtags".to_owned()),
            );
        }
        let folders: Vec<&String> = libraries().flat_map(|library| &library.lib).chain(&toolchain.cuda_lib).collect();
        argv.extend(folders.iter().flat_map(|folder| [format!("-L{folder}"), format!("-Wl,-rpath-link,{folder}")]));
        // Stubs come last, or they would stand in for the real libraries.
        argv.extend(toolchain.cuda_lib.iter().map(|folder| format!("-L{folder}/stubs")));
        argv.extend(strings!["-Wl,--start-group", format!("@{LIST}")]);
        argv.extend(self.flags.iter().cloned());
        argv.extend(
            self.library_flags(toolchain).into_iter().filter(|flag| !["-lstdc++", "-lm"].contains(&flag.as_str())),
        );
        argv.push(format!("-Wl,--end-group,--dependency-file={depfile}"));
        for input in &self.inputs {
            files.push((input.path.clone(), Artifact::source(input)?));
        }
        let mut step = toolchain.step(self.label("link", ""), argv);
        step.mounts.extend(libraries().map(|library| library.mount.clone()));
        Ok(Step { inputs: files, outputs, depfiles: strings![depfile], flags: self.flag_use.clone(), ..step })
    }
}
