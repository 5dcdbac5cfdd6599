//! A target as compile requests: one unit for each output of each source.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::flags::{Flags, checked, language_flag};
use super::python::PythonSettings;
use super::request::{
    CompileAs, CompileOptions, CompileRequest, DeviceCode, Module, OutputKind, PLANNER, SharedOptions, TIMESTAMP,
};
use super::sources::Sources;
use super::toolchain::Toolchain;
use crate::base::{Digest, Result, Spanned};
use crate::compiler::nvcc::{Arch, NVCC};
use crate::compiler::{Language, is_header};
use crate::config::{Config, Target, TargetKind, Trimming};
use crate::cuda::{Arches, Compress};
use crate::exec::{limits, request_key};
use crate::project::Dependencies;
use crate::project::short_names;
use crate::sources::{PROJECT, SourceFile, View};

/// A target's flags for each language.
pub struct TargetFlags {
    nvcc: Flags,
    cxx: Flags,
    c: Flags,
}

impl TargetFlags {
    pub fn new(toolchain: &Toolchain, target: &Target, python: &PythonSettings, view: &View) -> Result<Self> {
        // Results name sources as the project does.
        let common = strings!["-fPIC", format!("-ffile-prefix-map={PROJECT}/=")];
        let flags_of = |words, is_nvcc| Flags::new(words, view, is_nvcc).map_err(|error| error.at(&target.origin, ""));
        let host = |standard: &Option<String>, first: &[String], flags| {
            let mut words = [common.clone(), strings!["-O2"], first.to_vec()].concat();
            words.extend(standard.as_ref().map(|standard| format!("-std={standard}")));
            words.extend(checked(flags, false)?);
            flags_of(words, false)
        };
        let own = checked(&[&[Spanned::by_default("-O2".to_owned())], target.nvcc_flags.as_slice()].concat(), true)?;
        let mut nvcc = strings!["-Xcompiler", common.join(",")];
        let std = target.std.clone().or_else(|| python.std.clone());
        nvcc.extend_from_slice(&python.nvcc_flags);
        nvcc.extend(toolchain.compress.clone().filter(|_| !Compress::is_set_by(&target.nvcc_flags)));
        if let Some(standard) = &std
            && !NVCC.parse(&own).has_any(&["-std"])
        {
            nvcc.push(format!("-std={}", standard.replace("gnu++", "c++")));
        }
        Ok(Self {
            nvcc: flags_of([nvcc, own].concat(), true)?,
            cxx: host(&std, &python.cxx_flags, &target.cxx_flags)?,
            c: host(&target.c_std, &[], &target.c_flags)?,
        })
    }

    pub fn asks_for_native(&self) -> bool {
        [&self.nvcc, &self.cxx, &self.c].into_iter().any(Flags::asks_for_native)
    }

    pub fn spell_out_native(&mut self, expansion: &[String], view: &View) -> Result<()> {
        for flags in [&mut self.nvcc, &mut self.cxx, &mut self.c] {
            *flags = flags.with_native_spelt_out(expansion, view)?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub struct Unit {
    /// Its path under `result/`.
    pub output: String,
    pub request: Arc<CompileRequest>,
}

pub struct Compile {
    pub view: Arc<View>,
    pub units: Vec<Unit>,
    /// The cache key of all the units together, less what they read.
    pub key: Digest,
}

/// All that a target's compiles are planned from.
pub struct CompileSettings<'a> {
    pub config: &'a Config,
    pub toolchain: &'a Toolchain,
    pub target: &'a Target,
    pub dependencies: &'a Dependencies<'a>,
    pub arches: &'a Arches,
    pub sources: Sources,
    pub flags: TargetFlags,
    pub python: PythonSettings,
    /// Stands in for every module id, to compare with a plain nvcc call.
    pub fixed_module_id: Option<&'a str>,
    /// What `--kernels` asks for.
    pub kernels: &'a [String],
    pub trimming: Trimming,
    /// The usual name of the result directory.
    pub result_name: &'a str,
}

impl CompileSettings<'_> {
    pub fn plan(self) -> Result<Compile> {
        let language = |file: &SourceFile| match self.sources.cuda.contains(&file.path) {
            true => Some(Language::Cuda),
            false => Language::of(&file.path),
        };
        let files: Vec<&SourceFile> =
            self.sources.files.iter().filter(|file| language(file).is_some() || !is_header(&file.path)).collect();
        let names = short_names(&files.iter().map(|file| file.path.as_str()).collect::<Vec<_>>());
        let (outputs, mut units) = (self.outputs(), Vec::new());
        let (mut for_cuda, mut for_c, mut for_cxx) = (None, None, None);
        for (file, name) in files.into_iter().zip(names) {
            let language = self.check_kind(file, language(file))?;
            let (options, flags) = match language {
                Language::Cuda => (&mut for_cuda, &self.flags.nvcc),
                Language::C => (&mut for_c, &self.flags.c),
                Language::Cxx => (&mut for_cxx, &self.flags.cxx),
            };
            let options = match options {
                Some(options) => options,
                None => options.insert(self.options(flags)?),
            };
            // An error here keeps its kind, which it would lose on its way through the serialiser.
            file.digest()?;
            for (directory, code) in &outputs {
                let language = match language {
                    Language::Cuda => CompileAs::Cuda { code: code.clone(), module: self.module(file) },
                    Language::C => CompileAs::C,
                    Language::Cxx => CompileAs::Cxx,
                };
                let output = format!("{directory}/{name}.{}", code.kind.extension());
                let is_named_in_object = flags.uses.records_output_path && code.kind == OutputKind::Object;
                let request = CompileRequest {
                    options: options.clone(),
                    language,
                    final_path: is_named_in_object.then(|| format!("{}/{output}", self.result_name)),
                    source: file.clone(),
                    view: self.sources.view.clone(),
                    target: self.target.name.clone(),
                };
                units.push(Unit { output, request: request.into() });
            }
        }
        Ok(Compile { key: request_key(&(PLANNER, &units))?, view: self.sources.view, units })
    }

    fn check_kind(&self, file: &SourceFile, language: Option<Language>) -> Result<Language> {
        if language == Some(Language::Cuda) {
            return Ok(Language::Cuda);
        }
        let is_host = language.is_some();
        if let Some(flag) = language_flag(&self.target.nvcc_flags).filter(|_| is_host) {
            let error = invalid!("nvcc-flags do not apply to {}, which is not a CUDA source", file.on_disk.display());
            return Err(error.at(&flag.origin, "").help("remove this flag, and list the file under `cuda-sources`"));
        }
        if let Some(language) = language.filter(|_| !self.target.kind.is_device_only()) {
            return Ok(language);
        }
        let error = invalid!("target `{}` cannot compile {}", self.target.name, file.on_disk.display());
        let error = error.at(&self.target.origin, "").help(if is_host {
            "this kind takes only CUDA sources"
        } else {
            "sources end in .cu, .c, .cc, .cpp or .cxx; narrow the glob, or use `exclude`"
        });
        Err(error.help("if the file is CUDA, list it under `cuda-sources`"))
    }

    fn module(&self, file: &SourceFile) -> Module {
        match self.fixed_module_id {
            Some(id) => Module::Fixed(id.to_owned()),
            None => Module::Of([&self.config.name, &self.target.name, &file.path].map(String::clone)),
        }
    }

    fn options(&self, flags: &Flags) -> Result<Arc<SharedOptions>> {
        let Self { config, toolchain, target, dependencies, .. } = self;
        let public = dependencies.below.iter().rev().chain([target]).flat_map(|one| &one.public_defines);
        let defines: BTreeMap<_, _> =
            self.python.defines.iter().chain(public).chain(&target.defines).map(|(name, text)| (name, text)).collect();
        let defines = defines.into_iter().map(|(name, text)| format!("-D{name}={text}"));
        let libraries = || {
            dependencies.libraries.iter().filter_map(|name| toolchain.libraries.get(name)).chain(&self.python.headers)
        };
        let mut includes: Vec<String> =
            self.sources.view.include.iter().map(|one| ["-I", &one.path].concat()).collect();
        for directory in libraries().flat_map(|library| &library.include) {
            includes.extend(strings!["-isystem", directory]);
        }
        SharedOptions::new(CompileOptions {
            compiler: toolchain.compiler.clone(),
            defines: defines.chain(TIMESTAMP.map(str::to_owned)).collect(),
            includes,
            libraries: libraries().map(|library| library.mount.clone()).collect(),
            flags: flags.clone(),
            processor: flags.uses.is_native.then(limits::processor).transpose()?,
            share_ptx: target.share_ptx.unwrap_or(config.share_ptx),
            trimming: self.trimming.if_allowed(target.trim_headers.unwrap_or(config.trim_headers)),
            tested: toolchain.tested.clone(),
        })
    }

    /// What each source gives, by its directory under `result/`.
    fn outputs(&self) -> Vec<(String, Arc<DeviceCode>)> {
        let (target, name) = (self.target, self.target.name.replace(':', "@"));
        let code = |kind, arches| {
            Arc::new(DeviceCode { kind, is_relocatable: target.rdc, arches, kernels: self.kernels.to_vec() })
        };
        let alone =
            |kind: OutputKind, arch: Arch| (format!("{}/{name}/{arch}", kind.extension()), code(kind, vec![arch]));
        let cubins = self.arches.cubins().into_iter();
        let all = || {
            let cubins = cubins.clone().map(if target.lto { Arch::Lto } else { Arch::Real });
            cubins.chain(self.arches.ptx().into_iter().map(Arch::Virtual)).collect()
        };
        match target.kind {
            TargetKind::Ptx => {
                self.arches.capabilities().into_iter().map(|one| alone(OutputKind::Ptx, Arch::Virtual(one))).collect()
            }
            TargetKind::Cubin => cubins.map(|one| alone(OutputKind::Cubin, Arch::Real(one))).collect(),
            TargetKind::OptixIr => {
                // nvcc takes one architecture, and OptiX compiles the lowest for any GPU.
                let arches = self.arches.capabilities().into_iter().min().map(Arch::Virtual).into_iter().collect();
                let code =
                    DeviceCode { kind: OutputKind::OptixIr, is_relocatable: target.rdc, arches, kernels: Vec::new() };
                vec![(format!("optix-ir/{name}"), Arc::new(code))]
            }
            TargetKind::Fatbin => vec![(format!("fatbin/{name}"), code(OutputKind::Fatbin, all()))],
            _ => vec![(format!("obj/{name}"), code(OutputKind::Object, all()))],
        }
    }
}
