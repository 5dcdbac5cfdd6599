//! One source to compile. A request holds all that its steps are planned from, and its cache key is the request itself.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::flags::{Flags, response_file};
use super::steps::{Planner, Role, StepGraph};
use super::toolchain::Compiler;
use super::tools::Tools;
use super::trim::TrimmedCompile;
use crate::base::{Digest, Facts, Result};
use crate::compiler::gcc::{self, GCC};
use crate::compiler::nvcc::{Arch, DEFINES, INCLUDES, NVCC, Names, SOURCE, STEM, Script, has_placeholder, set_value};
use crate::compiler::text::{Distinction, TRIMMER, source_tokens};
use crate::compiler::{Args, PhaseKind, Reader};
use crate::config::{TORCH, Trimming};
use crate::cuda::Tested;
use crate::exec::{Artifact, Keep, Label, Mount, Needs, Step, request_key};
use crate::includes::spliced;
use crate::sources::{PROJECT, Reading, SourceFile, View};
use crate::store::{Provenance, Reuse};

/// Raise this when the same request would be planned as other steps.
pub(super) const PLANNER: &str = "11";

pub(super) const TIMESTAMP: [&str; 2] =
    ["-Wno-builtin-macro-redefined", "-D__TIMESTAMP__=\"Tue Jan  1 00:00:00 1980\""];
const DEPFILE: &str = "tmp/read.d";
const ASSEMBLER_DEPFILE: &str = "tmp/assembled.d";

/// What a target's sources in one language share.
#[derive(Serialize)]
pub struct CompileOptions {
    pub compiler: Arc<Compiler>,
    pub defines: Vec<String>,
    pub includes: Vec<String>,
    pub libraries: Vec<Mount>,
    pub flags: Flags,
    /// This machine's, if a flag asks about it.
    pub processor: Option<Digest>,
    pub share_ptx: bool,
    pub trimming: Trimming,
    pub tested: Tested,
}

/// Options with their key, which is worked out once for all the sources.
pub struct SharedOptions {
    options: CompileOptions,
    key: Digest,
}

impl SharedOptions {
    pub fn new(options: CompileOptions) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { key: request_key(&(TRIMMER, &options))?, options }))
    }
}

impl Serialize for SharedOptions {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.key.serialize(to)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum OutputKind {
    Object,
    Ptx,
    Cubin,
    Fatbin,
    OptixIr,
}

impl OutputKind {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Object => "o",
            Self::Ptx => "ptx",
            Self::Cubin => "cubin",
            Self::Fatbin => "fatbin",
            Self::OptixIr => "optixir",
        }
    }

    fn nvcc_flag(self) -> String {
        match self {
            Self::Object => "-c".to_owned(),
            Self::OptixIr => "-optix-ir".to_owned(),
            other => format!("-{}", other.extension()),
        }
    }
}

#[derive(Serialize)]
pub struct DeviceCode {
    pub kind: OutputKind,
    pub is_relocatable: bool,
    pub arches: Vec<Arch>,
    /// What `--kernels` asks for.
    pub kernels: Vec<String>,
}

#[derive(Serialize)]
pub enum CompileAs {
    C,
    Cxx,
    Cuda { code: Arc<DeviceCode>, module: Module },
}

/// The module id differs between the objects of a link, and stays the same across most edits and all architectures.
#[derive(Serialize)]
pub enum Module {
    Fixed(String),
    /// The project, the target and the path. Two projects may have one name, so the source's code counts too.
    Of([String; 3]),
}

#[derive(Serialize)]
pub struct CompileRequest {
    pub(super) options: Arc<SharedOptions>,
    pub(super) language: CompileAs,
    /// The object's path from the project's directory, if it records that. A debugger and the program then look for
    /// its `.dwo` and its `.gcda` in the result.
    pub(super) final_path: Option<String>,
    #[serde(serialize_with = "path_and_digest")]
    pub source: SourceFile,
    /// What is read from it joins the key after the run.
    #[serde(skip)]
    pub view: Arc<View>,
    /// For messages alone.
    #[serde(skip)]
    pub target: String,
}

fn path_and_digest<S: Serializer>(source: &SourceFile, to: S) -> Result<S::Ok, S::Error> {
    (&source.path, source.digest().map_err(serde::ser::Error::custom)?).serialize(to)
}

impl CompileRequest {
    pub fn key(&self) -> Result<Digest> {
        request_key(&(PLANNER, self))
    }

    fn options(&self) -> &CompileOptions {
        &self.options.options
    }

    pub fn label(&self, kind: &str) -> Label {
        Label { source: self.source.path.clone(), ..Label::of_target(&self.target, kind) }
    }

    /// `None` for C and C++.
    pub fn device_code(&self) -> Option<&DeviceCode> {
        if let CompileAs::Cuda { code, .. } = &self.language { Some(code) } else { None }
    }

    fn written_as(&self, stem: &str) -> String {
        format!("out/{stem}.{}", self.device_code().map_or(OutputKind::Object, |code| code.kind).extension())
    }

    fn usual_path(&self) -> String {
        self.written_as(&stem_of(&self.source.path))
    }

    /// Where its last step writes.
    pub fn written(&self) -> String {
        self.final_path.clone().unwrap_or_else(|| self.usual_path())
    }

    pub fn needs_whole_nvcc(&self) -> bool {
        self.options().flags.uses.needs_whole_nvcc
    }

    /// The flags that tell an editor how to read the source.
    pub fn language_flags(&self, read: Reader) -> Result<Args> {
        let CompileOptions { defines, includes, flags, .. } = self.options();
        let defines = defines.iter().filter(|flag| !TIMESTAMP.contains(&flag.as_str()));
        let dialect = if self.device_code().is_some() { &NVCC } else { &GCC };
        Ok(Args([GCC.parse(defines.chain(includes)).0, dialect.flatten(&flags.words, read)?.0].concat()))
    }

    /// nvcc's arguments, with placeholders for the source, the defines and the include path.
    fn nvcc_arguments(&self) -> Vec<String> {
        let mut arguments = self.options().flags.words.clone();
        if let Some(DeviceCode { kind, is_relocatable, arches, .. }) = self.device_code() {
            arguments.push(kind.nvcc_flag());
            if *is_relocatable {
                arguments.push("-rdc=true".to_owned());
            }
            let gencode = |arch: &Arch| format!("-gencode=arch={},code={arch}", arch.capability().virtual_());
            arguments.extend(arches.iter().map(gencode));
        }
        arguments.extend(strings![
            format!("-D{DEFINES}"),
            format!("-I{INCLUDES}"),
            SOURCE,
            "-o",
            self.written_as(STEM)
        ]);
        arguments
    }

    /// It is the same step for every source with the same flags.
    pub fn dry_run(&self) -> Step {
        let flags = self.options().flags.uses.clone();
        let step = Step { flags, ..self.options().compiler.dry_run(&self.target, &self.nvcc_arguments()) };
        if step.flags.names_files() { self.with_files(step, None) } else { step }
    }

    /// From the source alone, as its preprocessed text may be on a cluster or gone. A macro counts if the source names it.
    fn distinction(&self) -> Result<Distinction> {
        let source = spliced(&self.source.read()?);
        let named = HashSet::<&[u8]>::from_iter(source_tokens(&source).map(|token| token.text));
        let (own, flags) = (GCC.parse(&self.options().defines), NVCC.parse(&self.options().flags.words));
        let is_used = |define: &&str| named.contains(define.split('=').next().unwrap_or_default().as_bytes());
        let lines = gcc::as_header(own.values("-D").chain(flags.values("-D")).filter(is_used));
        Ok(Distinction::of(&[lines.as_bytes(), &source].concat()))
    }

    pub fn plan(&self, script: &Script, provenance: &Provenance) -> Result<StepGraph> {
        let (options, stem) = (self.options(), stem_of(&self.source.path));
        let (defines, includes) = (&options.defines, &options.includes);
        if let Some(flag) = options.flags.words.iter().find(|flag| has_placeholder(flag)) {
            let error =
                invalid!("target `{}` has the flag {flag}, with a name that cudabuild keeps for itself", self.target);
            return Err(error.help("use a name that does not start with CUDABUILD_"));
        }
        let id = match &self.language {
            CompileAs::Cuda { module: Module::Fixed(id), .. } => id.clone(),
            CompileAs::Cuda { module: Module::Of(names), .. } => {
                module_id(&stem, &names.each_ref().map(String::as_str), &self.distinction()?)
            }
            CompileAs::C | CompileAs::Cxx => String::new(),
        };
        let call = Planner {
            tools: Tools::Locked(&options.compiler),
            label: self.label(""),
            names: Names { source: &self.source.path, stem: &stem, defines, includes, objects: &[] },
            module_id: Some(&id),
            objects: &[],
            output: self.usual_path(),
            share_ptx: options.share_ptx,
            trimming: options.trimming,
            tested: &options.tested,
            kernels: self.device_code().map_or(&[], |code| &code.kernels),
            flags: options.flags.uses.clone(),
            provenance,
        };
        let mut graph = call.plan(script)?;
        let last = &mut graph.steps[graph.output.step];
        if last.kind == PhaseKind::Host {
            last.step.keeps_other_files = true;
            if options.flags.uses.writes_files || self.final_path.is_some() {
                set_value(&mut last.step.argv, "-o", &self.written());
                // Without it, gcc stamps coverage notes with the time.
                last.step.argv.push(format!("-frandom-seed={}", self.source.path));
                last.step.outputs = vec![(self.written(), Keep::Stored)];
                last.role = Role::Plain;
                graph.output.output = self.written();
            }
        }
        Ok(graph)
    }

    fn with_files(&self, mut step: Step, source: Option<SourceFile>) -> Step {
        step.flags = self.options().flags.uses.clone();
        step.reading = Some(Reading::new(self.view.clone(), source, &step.flags, &step.argv));
        step.mounts.extend(self.options().libraries.iter().cloned());
        step
    }

    /// The preprocessor gets `-Wp` flags after all others, and heeds the last. So this one wins over any `-MMD` or
    /// `-MF` of the user's, however it is spelt and in whichever response file.
    fn with_depfile(mut step: Step) -> Step {
        step.argv.extend(strings!["-MD", "-MF", DEPFILE, format!("-Wp,-MD,{DEPFILE}")]);
        step.depfiles.push(DEPFILE.to_owned());
        step
    }

    /// The assembler reads files too, for `.incbin`.
    fn with_assembler_depfile(mut step: Step) -> Step {
        step.argv.push(format!("-Wa,-I{PROJECT},--MD,{ASSEMBLER_DEPFILE}"));
        step.depfiles.push(ASSEMBLER_DEPFILE.to_owned());
        step
    }

    /// Lets a call of gcc read the source and what it includes, and has it list what it read.
    pub fn reading_source(&self, step: Step) -> Step {
        self.with_files(Self::with_depfile(step), Some(self.source.clone()))
    }

    /// The host compile of a CUDA source reads no header, so it gets files only if a flag or `.incbin` may name one.
    pub fn reading_for_host_phase(&self, step: Step, has_incbin: bool) -> Step {
        if !has_incbin && !self.options().flags.uses.names_files() {
            return step;
        }
        self.with_files(Self::with_depfile(Self::with_assembler_depfile(step)), None)
    }

    /// The same for the preprocessor of that compile.
    pub fn reading_for_host_preprocessor(&self, step: Step) -> Step {
        if self.options().flags.uses.names_files() { self.with_files(Self::with_depfile(step), None) } else { step }
    }

    fn host_flags(&self) -> Vec<String> {
        let CompileOptions { compiler, defines, includes, flags, .. } = self.options();
        let toolkit = compiler.cuda_include.iter().flat_map(|directory| strings!["-isystem", directory]);
        let seed = format!("-frandom-seed={}", self.source.path);
        defines.iter().chain(includes).cloned().chain(toolkit).chain(flags.words.clone()).chain([seed]).collect()
    }

    /// Starts the compiler of a C or C++ source.
    pub fn gcc(&self, kind: PhaseKind) -> Step {
        let compiler = &self.options().compiler;
        let argv = compiler.gcc(if matches!(self.language, CompileAs::C) { "gcc" } else { "g++" });
        Step { needs: Needs::Compile(&[]), ..compiler.step(self.label(kind.name()), argv) }
    }

    /// The one step of a C or C++ source.
    pub fn host_step(&self) -> Step {
        let mut step = self.gcc(PhaseKind::Compile);
        step.argv.extend([self.host_flags(), strings!["-c", self.source.path, "-o", self.written()]].concat());
        let step = Step { outputs: vec![(self.written(), Keep::Stored)], keeps_other_files: true, ..step };
        self.reading_source(Self::with_assembler_depfile(step))
    }

    /// `None` unless it is a C++ source whose headers may be trimmed.
    pub fn trimmed_compile(&self) -> Option<TrimmedCompile> {
        let CompileOptions { compiler, libraries, flags, trimming, tested, .. } = self.options();
        let is_wanted =
            trimming.is_wanted(|| libraries.iter().any(|mount| mount.path.rsplit('/').next() == Some(TORCH)));
        let is_open =
            matches!(self.language, CompileAs::Cxx) && !tested.trim_gcc.is_empty() && !flags.uses.names_files();
        (is_wanted && is_open)
            .then(|| TrimmedCompile::new(&GCC.parse(self.host_flags()), Tools::Locked(compiler).libraries()))?
    }

    /// The first step of that, with more flags.
    pub fn preprocess_step(&self, more: &[&str]) -> Step {
        let (mut step, text) = (self.gcc(PhaseKind::Preprocess), TrimmedCompile::TEXT);
        step.argv.extend(
            [
                self.host_flags(),
                more.iter().map(|flag| flag.to_string()).collect(),
                strings!["-E", self.source.path, "-o", text],
            ]
            .concat(),
        );
        self.reading_source(Step { outputs: vec![(text.to_owned(), Keep::Transient)], ..step })
    }

    /// A CUDA source as one nvcc call, for a plan that is not understood or a flag that needs it.
    pub fn unsplit_step(&self) -> Step {
        let CompileOptions { compiler, defines, includes, flags, .. } = self.options();
        // nvcc hands its arguments to a shell, so the source goes by a plain name and the rest by file.
        let stem = stem_of(&self.source.path);
        let (source, options) = (format!("tmp/{stem}.cu"), "tmp/options");
        let names = Names { source: &source, stem: &stem, ..Names::default() };
        let arguments =
            self.nvcc_arguments().into_iter().filter(|one| !one.ends_with(DEFINES) && !one.ends_with(INCLUDES));
        let mut argv =
            compiler.nvcc(if NVCC.parse(&flags.words).has_any(&["-keep", "-save-temps"]) { "out" } else { "tmp" });
        argv.extend(arguments.map(|one| names.fill(&one)));
        argv.extend(strings!["-Xcompiler", format!("@{options}"), "-MD", "-MF", DEPFILE]);
        let step = Step {
            inputs: vec![
                (options.to_owned(), response_file(defines.iter().chain(includes).chain(&strings!["-I."]))),
                (source.clone(), Artifact::inline(format!("#include <{}>\n", self.source.path))),
            ],
            outputs: vec![(self.usual_path(), Keep::Stored)],
            keeps_other_files: true,
            depfiles: strings![DEPFILE],
            shell: true,
            heavy: true,
            provenance: Provenance { reuse: Reuse::ThisMachine, ..Provenance::default() },
            ..compiler.step(self.label("nvcc"), argv)
        };
        let mut step = self.with_files(step, Some(self.source.clone()));
        step.reading = step.reading.map(Reading::of_everything);
        step
    }
}

/// An id in nvcc's form, which differs wherever `identity` or `code` does.
pub fn module_id(stem: &str, identity: &[&str], code: &Distinction) -> String {
    let hash = Facts::default().words("", identity).add("", code.digest()).key().to_string();
    let name: String = format!("{stem}_cu").chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    format!("_{}_{}_{name}_{}", &hash[..8], name.len(), &hash[8..16])
}

/// A source's stem, in characters that are safe in nvcc's generated code.
pub fn stem_of(source: &str) -> String {
    let name = source.rsplit('/').next().unwrap_or_default();
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    stem.chars().map(|c| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::testing::Folder;

    fn request(folder: &Folder, change: impl FnOnce(&mut CompileOptions, &mut DeviceCode)) -> CompileRequest {
        let view = folder.view(&[]);
        let mut options = CompileOptions {
            compiler: Arc::new(Compiler::for_tests()),
            defines: Vec::new(),
            includes: Vec::new(),
            libraries: Vec::new(),
            flags: Flags::new(Vec::new(), &view, true).unwrap(),
            processor: None,
            share_ptx: false,
            trimming: Trimming::Never,
            tested: Tested::default(),
        };
        let arches = vec![Arch::Real("8.0".parse().unwrap())];
        let mut code = DeviceCode { kind: OutputKind::Object, is_relocatable: false, arches, kernels: Vec::new() };
        change(&mut options, &mut code);
        CompileRequest {
            options: SharedOptions::new(options).unwrap(),
            language: CompileAs::Cuda { code: Arc::new(code), module: Module::Fixed("id".to_owned()) },
            final_path: None,
            source: view.file("project/k.cu").unwrap().unwrap(),
            target: "k".to_owned(),
            view,
        }
    }

    #[test]
    fn every_setting_reaches_the_key_and_the_projects_place_does_not() {
        let changes: [fn(&mut CompileOptions, &mut DeviceCode); 14] = [
            |_, _| {},
            |options, _| options.defines.push("x".to_owned()),
            |options, _| options.includes.push("x".to_owned()),
            |options, _| options.flags.words.push("x".to_owned()),
            |options, _| options.libraries.push(options.compiler.tools.clone()),
            |options, _| options.processor = Some(Digest::of("x")),
            |options, _| options.share_ptx = true,
            |options, _| options.trimming = Trimming::Always,
            |options, _| options.compiler = Arc::new(Compiler { nvcc: "x".to_owned(), ..Compiler::for_tests() }),
            |options, _| options.tested.cicc.push(Default::default()),
            |_, code| code.kernels.push("x".to_owned()),
            |_, code| code.kind = OutputKind::Fatbin,
            |_, code| code.is_relocatable = true,
            |_, code| code.arches[0] = Arch::Lto(code.arches[0].capability()),
        ];
        let [folder, clone, edited] = ["a", "a", "b"].map(|text| Folder::with(&[("k.cu", text)]));
        let mut keys = Vec::from(changes.map(|change| request(&folder, change).key().unwrap()));
        assert_eq!(request(&clone, changes[0]).key().unwrap(), keys[0]);
        keys.push(request(&edited, changes[0]).key().unwrap());
        assert_eq!(crate::base::unique(&keys).len(), keys.len());
    }

    #[test]
    fn sources_with_the_same_flags_share_a_dry_run() {
        let key = |text, change: fn(&mut CompileOptions, &mut DeviceCode)| {
            request(&Folder::with(&[("k.cu", text)]), change).dry_run().facts().unwrap().key()
        };
        assert_eq!(key("a", |_, _| {}), key("b", |options, _| options.defines.push("-DX".to_owned())));
        assert_ne!(key("a", |_, _| {}), key("a", |_, code| code.is_relocatable = true));
    }
}
