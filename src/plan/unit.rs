//! What to compile: one unit for each output of each source.

use std::sync::Arc;

use super::flags::{Flags, checked};
use super::phases::{DEFINES, INCLUDES, SOURCE, STEM};
use super::sources::short_names;
use super::{Names, PLANNER, Sources, Toolchain};
use crate::base::{Digest, Facts, Result, Spanned, unique};
use crate::config::{Config, Target, TargetKind};
use crate::cuda::Arches;
use crate::exec::{FlagUse, Keep, Label, Mount, PROJECT, SourceFile, Step, View, limits};

const TIMESTAMP: [&str; 2] = ["-Wno-builtin-macro-redefined", "-D__TIMESTAMP__=\"Tue Jan  1 00:00:00 1980\""];
const DEPFILE: &str = "tmp/read.d";

/// The settings that a target's units share.
pub struct Compile {
    pub target: String,
    pub view: Arc<View>,
    pub units: Vec<Unit>,
    pub defines: Vec<String>,
    pub includes: Vec<String>,
    pub libraries: Vec<Mount>,
    pub share_ptx: bool,
    nvcc: Flags,
    cxx: Flags,
    c: Flags,
    project: String,
    /// Stands in for every module id, to compare with a plain nvcc call.
    pub fixed_module_id: Option<String>,
}

pub struct Unit {
    pub source: Arc<SourceFile>,
    /// Its output's path under `result/`.
    pub output: String,
    /// For CUDA, what nvcc is to make, as in `-c` and the `-gencode` flags.
    pub mode: Option<Arc<[String]>>,
}

impl Compile {
    /// `below` are the targets whose public settings reach this one, and `libraries` those that any of them uses.
    pub fn new(
        config: &Config,
        toolchain: &Toolchain,
        target: &Target,
        below: &[&Target],
        libraries: &[String],
        arches: &Arches,
        sources: Sources,
    ) -> Result<Self> {
        let libraries = || libraries.iter().filter_map(|name| toolchain.libraries.get(name));
        let public = below.iter().rev().chain([&target]).flat_map(|one| &one.public_defines);
        let defines: std::collections::BTreeMap<_, _> =
            public.chain(&target.defines).map(|(name, text)| (name, text)).collect();
        let system = libraries().flat_map(|library| &library.include).flat_map(|folder| strings!["-isystem", folder]);
        // Results name sources as the project does.
        let common = strings!["-fPIC", format!("-ffile-prefix-map={PROJECT}/=")];
        let standard =
            |standard: &Option<String>| standard.iter().map(|standard| format!("-std={standard}")).collect::<Vec<_>>();
        let host = |std, flags| {
            let words = [common.clone(), strings!["-O2"], standard(std), checked(flags, false)?].concat();
            Flags::new(words, &sources.view, false)
        };
        let nvcc = checked(&[&[Spanned::by_default("-O2".to_owned())], target.nvcc_flags.as_slice()].concat(), true)?;
        let std = standard(&target.std).into_iter().map(|flag| flag.replace("gnu++", "c++"));
        let has_std = nvcc.iter().any(|flag| flag.starts_with("-std") || flag.starts_with("--std"));
        let nvcc = [strings!["-Xcompiler", common.join(",")], std.filter(|_| !has_std).collect(), nvcc].concat();
        Ok(Self {
            target: target.name.clone(),
            units: units(target, arches, &sources)?,
            defines: defines
                .into_iter()
                .map(|(name, text)| format!("-D{name}={text}"))
                .chain(TIMESTAMP.map(str::to_owned))
                .collect(),
            includes: sources.include.iter().map(|folder| format!("-I{folder}")).chain(system).collect(),
            libraries: libraries().map(|library| library.mount.clone()).collect(),
            nvcc: Flags::new(nvcc, &sources.view, true)?,
            cxx: host(&target.std, &target.cxx_flags)?,
            c: host(&target.c_std, &target.c_flags)?,
            share_ptx: target.share_ptx.unwrap_or(config.share_ptx),
            view: sources.view,
            project: config.name.clone(),
            fixed_module_id: None,
        })
    }

    pub fn asks_for_native(&self) -> bool {
        [&self.nvcc, &self.cxx, &self.c].into_iter().any(Flags::asks_for_native)
    }

    pub fn spell_out_native(&mut self, expansion: &[String]) -> Result<()> {
        for flags in [&mut self.nvcc, &mut self.cxx, &mut self.c] {
            *flags = flags.with_native_spelt_out(expansion, &self.view)?;
        }
        Ok(())
    }

    fn shared_facts(&self, toolchain: &Toolchain) -> Result<Facts> {
        let mut facts = Facts::default();
        facts.words("the planner", [PLANNER, toolchain.platform.name()]).add("the toolchain", toolchain.tools.id);
        facts.words("the toolkit's layout", toolchain.cuda_include.iter().chain([&toolchain.nvcc]));
        if [&self.nvcc, &self.cxx, &self.c].iter().any(|flags| flags.uses.is_native) {
            facts.add("the processor", limits::processor()?);
        }
        facts
            .words("the defines", &self.defines)
            .words("the include folders", &self.includes)
            .words("the nvcc flags", &self.nvcc.words);
        if self.share_ptx {
            facts.words("share-ptx", ["on"]);
        }
        for library in &self.libraries {
            facts.add(&library.path, library.id);
        }
        Ok(facts)
    }

    /// The key from the top of all the units together, less what they read.
    pub fn key(&self, toolchain: &Toolchain) -> Result<Digest> {
        let mut facts = self.shared_facts(toolchain)?;
        facts.words("the C++ flags", &self.cxx.words).words("the C flags", &self.c.words);
        facts.words("the module ids", [&self.project, &self.target].into_iter().chain(&self.fixed_module_id));
        let modes = unique(self.units.iter().filter_map(|unit| unit.mode.as_ref()));
        for mode in modes {
            facts.words("the architectures", mode.iter());
        }
        for unit in &self.units {
            facts.add(format!("{}\0{}", unit.source.path, unit.output), unit.source.digest()?);
        }
        Ok(facts.key())
    }

    /// The same for one CUDA unit.
    pub fn unit_key(&self, toolchain: &Toolchain, unit: &Unit) -> Result<Digest> {
        let mut facts = self.shared_facts(toolchain)?;
        facts
            .words("the architectures", unit.mode.iter().flat_map(|mode| mode.iter()))
            .words("the module id", [self.module_id(unit)]);
        Ok(facts.add(&unit.source.path, unit.source.digest()?).key())
    }

    /// Differs between the objects of a link, and stays the same across edits and architectures.
    pub fn module_id(&self, unit: &Unit) -> String {
        let own = || module_id(&unit.stem(), &[&self.project, &self.target, &unit.source.path]);
        self.fixed_module_id.clone().unwrap_or_else(own)
    }

    pub fn label(&self, unit: &Unit, kind: &str, arch: &str) -> Label {
        Label {
            target: self.target.clone(),
            source: unit.source.path.clone(),
            kind: kind.to_owned(),
            arch: arch.to_owned(),
        }
    }

    /// nvcc's arguments for a CUDA unit, with placeholders.
    pub fn nvcc_arguments(&self, unit: &Unit) -> Vec<String> {
        let files = strings![format!("-D{DEFINES}"), format!("-I{INCLUDES}"), SOURCE, "-o", unit.written(STEM)];
        [&self.nvcc.words, unit.mode.as_deref().unwrap_or_default(), &files].concat()
    }

    fn flags(&self, unit: &Unit) -> &Flags {
        if unit.mode.is_some() {
            &self.nvcc
        } else if unit.is_c() {
            &self.c
        } else {
            &self.cxx
        }
    }

    /// For every step that gets some of the unit's flags.
    pub fn flag_use(&self, unit: &Unit) -> Arc<FlagUse> {
        self.flags(unit).uses.clone()
    }

    /// Lets a call of gcc read the target's folders and libraries, and has it list what it read.
    pub fn reading(&self, unit: &Unit, mut step: Step) -> Step {
        // The preprocessor gets `-Wp` flags after all others, and heeds the last. So this one wins over any `-MMD` or
        // `-MF` of the user's, however it is spelt and in whichever response file.
        step.argv.extend(strings!["-MD", "-MF", DEPFILE, format!("-Wp,-MD,{DEPFILE}")]);
        self.with_view(unit, step)
    }

    fn with_view(&self, unit: &Unit, mut step: Step) -> Step {
        step.flags = self.flag_use(unit);
        step.depfiles.push(DEPFILE.to_owned());
        step.mounts.extend(self.libraries.iter().cloned());
        Step { view: Some(self.view.clone()), source: Some(unit.source.clone()), ..step }
    }

    /// The flags that say how a unit is to be read.
    pub fn language_flags(&self, unit: &Unit) -> Vec<String> {
        let defines = self.defines.iter().filter(|flag| !TIMESTAMP.contains(&flag.as_str()));
        defines.chain(&self.includes).chain(&self.flags(unit).words).cloned().collect()
    }

    /// The compiler and flags of a C or C++ unit.
    pub fn host_command(&self, toolchain: &Toolchain, unit: &Unit) -> Vec<String> {
        let compiler = if unit.is_c() { "gcc" } else { "g++" };
        let cuda = toolchain.cuda_include.iter().flat_map(|folder| strings!["-isystem", folder]).collect();
        [toolchain.gcc(compiler), self.defines.clone(), self.includes.clone(), cuda, self.flags(unit).words.clone()]
            .concat()
    }

    pub fn host_step(&self, toolchain: &Toolchain, unit: &Unit) -> Step {
        // The assembler reads files too, for `.incbin`.
        let (output, assembled) = (unit.written(&unit.stem()), "tmp/assembled.d");
        let rest = strings![
            format!("-frandom-seed={}", unit.source.path),
            format!("-Wa,-I{PROJECT},--MD,{assembled}"),
            "-c",
            unit.source.path,
            "-o",
            output
        ];
        let step = toolchain.step(self.label(unit, "compile", ""), [self.host_command(toolchain, unit), rest].concat());
        self.reading(unit, Step { outputs: vec![(output, Keep::Stored)], depfiles: strings![assembled], ..step })
    }

    /// A CUDA unit as one nvcc call, for a plan that is not understood.
    pub fn whole_step(&self, toolchain: &Toolchain, unit: &Unit) -> Step {
        let (stem, options) = (unit.stem(), "tmp/options");
        // nvcc hands its arguments to a shell, so the source goes by a plain name and the rest by file.
        let source = format!("tmp/{stem}.cu");
        let names = Names { source: &source, stem: &stem, ..Names::default() };
        let arguments =
            self.nvcc_arguments(unit).into_iter().filter(|one| !one.ends_with(DEFINES) && !one.ends_with(INCLUDES));
        let argv = toolchain.nvcc().into_iter().chain(arguments.map(|one| names.fill(&one))).chain(strings![
            "-Xcompiler",
            format!("@{options}"),
            "-MD",
            "-MF",
            DEPFILE
        ]);
        let step = toolchain.step(self.label(unit, "nvcc", ""), argv.collect());
        let inputs = vec![
            (
                options.to_owned(),
                super::link::response_file(self.defines.iter().chain(&self.includes).chain(&strings!["-I."])),
            ),
            (source.clone(), crate::exec::Artifact::inline(format!("#include <{}>\n", unit.source.path))),
        ];
        let outputs = vec![(unit.written(&stem), Keep::Stored)];
        self.with_view(
            unit,
            Step {
                inputs,
                outputs,
                shell: true,
                heavy: true,
                reads_all: true,
                vouched: [crate::cache::LOCAL_ONLY.to_owned()].into(),
                ..step
            },
        )
    }
}

/// An id in nvcc's form, which differs wherever `identity` does.
pub fn module_id(stem: &str, identity: &[&str]) -> String {
    let hash = Facts::default().words("", identity).key().to_string();
    let name: String = format!("{stem}_cu").chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    format!("_{}_{}_{name}_{}", &hash[..8], name.len(), &hash[8..16])
}

/// A source's stem, in characters that are safe in nvcc's generated code.
pub fn stem_of(source: &str) -> String {
    let name = source.rsplit('/').next().unwrap_or_default();
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    stem.chars().map(|c| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' }).collect()
}

impl Unit {
    fn is_c(&self) -> bool {
        self.source.path.ends_with(".c")
    }

    pub fn stem(&self) -> String {
        stem_of(&self.source.path)
    }

    /// Where its last step writes.
    pub fn written(&self, stem: &str) -> String {
        format!("out/{stem}.{}", self.output.rsplit('.').next().unwrap_or_default())
    }
}

fn units(target: &Target, arches: &Arches, sources: &Sources) -> Result<Vec<Unit>> {
    let (name, code) = (target.name.replace(':', "@"), if target.lto { "lto" } else { "sm" });
    let mode = |flag: &str, gencode: Vec<String>| -> Arc<[String]> {
        [flag.to_owned()].into_iter().chain(target.rdc.then(|| "-rdc=true".to_owned())).chain(gencode).collect()
    };
    let each = |kind: &str, capabilities: Vec<crate::cuda::Capability>| {
        let one = |capability: crate::cuda::Capability| {
            let arch = if kind == "ptx" { capability.virtual_() } else { capability.real() };
            let gencode = format!("-gencode=arch={},code={arch}", capability.virtual_());
            (format!("{kind}/{name}/{arch}"), mode(&format!("-{kind}"), vec![gencode]))
        };
        capabilities.into_iter().map(one).collect::<Vec<_>>()
    };
    let (extension, modes) = match target.kind {
        TargetKind::Ptx => ("ptx", each("ptx", arches.capabilities())),
        TargetKind::Cubin => ("cubin", each("cubin", arches.cubins())),
        TargetKind::Fatbin => ("fatbin", vec![(format!("fatbin/{name}"), mode("-fatbin", arches.gencode(code)))]),
        _ => ("o", vec![(format!("obj/{name}"), mode("-c", arches.gencode(code)))]),
    };
    let is_header =
        |path: &str| [".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc"].iter().any(|end| path.ends_with(end));
    let files: Vec<&Arc<SourceFile>> = sources.files.iter().filter(|file| !is_header(&file.path)).collect();
    let mut units = Vec::new();
    for (file, short) in files.iter().zip(short_names(&files.iter().map(|file| file.path.as_str()).collect::<Vec<_>>()))
    {
        let is_cuda = file.path.ends_with(".cu");
        let is_host = [".c", ".cc", ".cpp", ".cxx", ".c++", ".C"].iter().any(|end| file.path.ends_with(end));
        if !is_cuda && (!is_host || target.kind.is_device_only()) {
            let error =
                invalid!("target `{}` cannot compile {}", target.name, file.on_disk.display()).at(&target.origin, "");
            return Err(error.help(if is_host {
                "this kind takes only .cu files"
            } else {
                "sources end in .cu, .c, .cc, .cpp or .cxx; narrow the glob, or use `exclude`"
            }));
        }
        let unit = |(folder, mode): &(String, Arc<[String]>)| Unit {
            source: Arc::clone(file),
            output: format!("{folder}/{short}.{extension}"),
            mode: is_cuda.then(|| mode.clone()),
        };
        units.extend(modes.iter().map(unit));
    }
    Ok(units)
}
