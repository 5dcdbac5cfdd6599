//! One entry of `[targets]`.

use super::gpus::read_capabilities;
use super::{Command, Extension, extension};
use crate::base::tree::{Node, Value};
use crate::base::{Origin, Result, Spanned};
use crate::cuda::{CapabilityList, Tables};

pub(super) const KEYS: &[&str] = &[
    "kind",
    "sources",
    "cuda-sources",
    "exclude",
    "include",
    "public-include",
    "defines",
    "public-defines",
    "std",
    "c-std",
    "nvcc-flags",
    "cxx-flags",
    "c-flags",
    "link-flags",
    "link-inputs",
    "file-name",
    "soname",
    "rdc",
    "lto",
    "device-link",
    "deps",
    "capabilities",
    "only-capabilities",
    "forward-compat",
    "share-ptx",
    "trim-headers",
    "run",
    "tools",
    "env",
    "outputs",
    "module",
    "abi3",
    "torch-stable-abi",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, schemars::JsonSchema)]
#[schemars(rename_all = "kebab-case")]
pub enum TargetKind {
    Executable,
    Test,
    StaticLibrary,
    SharedLibrary,
    Object,
    Ptx,
    Cubin,
    Fatbin,
    OptixIr,
    Command,
    PythonExtension,
}

const KINDS: [(&str, TargetKind); 11] = [
    ("executable", TargetKind::Executable),
    ("test", TargetKind::Test),
    ("static-library", TargetKind::StaticLibrary),
    ("shared-library", TargetKind::SharedLibrary),
    ("object", TargetKind::Object),
    ("ptx", TargetKind::Ptx),
    ("cubin", TargetKind::Cubin),
    ("fatbin", TargetKind::Fatbin),
    ("optix-ir", TargetKind::OptixIr),
    ("command", TargetKind::Command),
    ("python-extension", TargetKind::PythonExtension),
];

impl TargetKind {
    pub fn name(self) -> &'static str {
        KINDS.iter().find(|(_, kind)| *kind == self).map_or("", |(name, _)| name)
    }

    pub fn is_program(self) -> bool {
        matches!(self, Self::Executable | Self::Test)
    }

    pub fn is_device_only(self) -> bool {
        matches!(self, Self::Ptx | Self::Cubin | Self::Fatbin | Self::OptixIr)
    }

    /// Whether the driver compiles its output further.
    pub fn needs_jit(self) -> bool {
        matches!(self, Self::Ptx | Self::OptixIr)
    }
}

/// A macro's name and its value.
pub type Define = (String, String);

#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub origin: Origin,
    pub kind: TargetKind,
    pub sources: Vec<Spanned<String>>,
    /// More sources, which are CUDA whatever their extension.
    pub cuda_sources: Vec<Spanned<String>>,
    pub exclude: Vec<Spanned<String>>,
    pub include: Vec<Spanned<String>>,
    pub public_include: Vec<Spanned<String>>,
    pub defines: Vec<Define>,
    pub public_defines: Vec<Define>,
    pub std: Option<String>,
    pub c_std: Option<String>,
    pub nvcc_flags: Vec<Spanned<String>>,
    pub cxx_flags: Vec<Spanned<String>>,
    pub c_flags: Vec<Spanned<String>>,
    pub link_flags: Vec<String>,
    pub link_inputs: Vec<Spanned<String>>,
    pub file_name: Option<String>,
    pub soname: Option<String>,
    pub rdc: bool,
    pub lto: bool,
    /// For a static library, whether it holds its own device link.
    pub device_link: bool,
    pub share_ptx: Option<bool>,
    pub trim_headers: Option<bool>,
    pub deps: Vec<Spanned<String>>,
    pub capabilities: CapabilityList,
    pub command: Option<Command>,
    pub extension: Option<Extension>,
}

impl Target {
    /// The globs that decide what its sources are.
    pub fn source_paths(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.sources.iter().chain(&self.cuda_sources).chain(&self.exclude)
    }

    /// Every path that it names in the project or in an input.
    pub fn paths(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.source_paths().chain(&self.include).chain(&self.public_include).chain(&self.link_inputs)
    }

    pub(super) fn paths_mut(&mut self) -> impl Iterator<Item = &mut Spanned<String>> {
        let Self { sources, cuda_sources, exclude, include, public_include, link_inputs, .. } = self;
        [sources, cuda_sources, exclude, include, public_include, link_inputs].into_iter().flatten()
    }

    /// The name of the file that linking it gives.
    pub fn output_name(&self) -> String {
        let name = self.name.rsplit(':').next().unwrap_or_default();
        self.file_name.clone().unwrap_or_else(|| match self.kind {
            TargetKind::StaticLibrary => format!("lib{name}.a"),
            TargetKind::SharedLibrary => format!("lib{name}.so"),
            _ => name.to_owned(),
        })
    }

    /// Its file under `result/`. `None` for the kinds that are not linked.
    pub fn linked_path(&self) -> Option<String> {
        if let Some(extension) = &self.extension {
            return Some(format!("python/{}", extension.path()));
        }
        let directory = match self.kind {
            TargetKind::StaticLibrary | TargetKind::SharedLibrary => "lib",
            kind if kind.is_program() => "bin",
            _ => return None,
        };
        Some(format!("{directory}/{}", self.output_name()))
    }

    pub(super) fn read(node: &Node, project: &CapabilityList, tables: &Tables) -> Result<Self> {
        let names = KINDS.map(|(name, _)| name);
        let kind =
            node.require("kind").map_err(|error| error.help(format!("the kinds are: {}", names.join(", "))))?.text()?;
        let Some((_, kind)) = KINDS.into_iter().find(|(name, _)| *name == *kind) else {
            return Err(invalid!("unknown kind `{}`", *kind).at(&kind.origin, "").suggest(&kind, names));
        };
        let file_name = |key: &str| match node.text_at(key)? {
            Some(name) if name.contains(char::is_control) => {
                let error = invalid!("`{key}` holds a newline or another control character").at(&name.origin, "");
                Err(error.help("write a plain file name, on one line"))
            }
            Some(name) if name.is_empty() || name.contains(['/', ',']) || name.starts_with(['.', '-', '@']) => {
                Err(invalid!("`{key}` must be a plain file name").at(&name.origin, ""))
            }
            name => Ok(name.map(|name| name.value)),
        };
        let standard = |key: &str, language: &str| -> Result<Option<String>> {
            let bare = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
            Ok(node.string_at(key)?.map(|text| if bare(&text) { format!("{language}{text}") } else { text }))
        };
        if let Some(stray) = node.get("run").or(node.get("outputs"))
            && kind != TargetKind::Command
        {
            let error = invalid!("only a command has `{}`", *stray.key).at(&stray.key.origin, "");
            return Err(error.help("move it to a target of its own, with kind = \"command\""));
        }
        if let Some(stray) = extension::KEYS.iter().find_map(|key| node.get(key))
            && kind != TargetKind::PythonExtension
        {
            let error = invalid!("only a Python extension has `{}`", *stray.key).at(&stray.key.origin, "");
            return Err(error.help("remove it, or set kind = \"python-extension\""));
        }
        if let Some(stray) = node.get("cuda-sources").filter(|_| kind == TargetKind::Command) {
            return Err(invalid!("a command compiles nothing").at(&stray.key.origin, "").help("use `sources`"));
        }
        let device_link = node.flag_at("device-link")?.unwrap_or(false);
        let is_linked = !kind.is_device_only() && !matches!(kind, TargetKind::Object | TargetKind::Command);
        if let Some(stray) = node.get("device-link").filter(|_| device_link && !is_linked) {
            let error = invalid!("a target of kind {} has no device link", kind.name()).at(&stray.key.origin, "");
            return Err(error.help("remove `device-link`, or set kind = \"static-library\""));
        }
        let lto = node.flag_at("lto")?.unwrap_or(false);
        Ok(Self {
            name: node.key.value.clone(),
            origin: node.key.origin.clone(),
            kind,
            sources: node.texts_at("sources")?,
            cuda_sources: node.texts_at("cuda-sources")?,
            exclude: node.texts_at("exclude")?,
            include: node.texts_at("include")?,
            public_include: node.texts_at("public-include")?,
            defines: defines(node, "defines")?,
            public_defines: defines(node, "public-defines")?,
            std: standard("std", "c++")?,
            c_std: standard("c-std", "c")?,
            nvcc_flags: node.texts_at("nvcc-flags")?,
            cxx_flags: node.texts_at("cxx-flags")?,
            c_flags: node.texts_at("c-flags")?,
            link_flags: node.strings_at("link-flags")?,
            link_inputs: node.texts_at("link-inputs")?,
            file_name: file_name("file-name")?,
            soname: file_name("soname")?,
            rdc: lto || node.flag_at("rdc")?.unwrap_or(device_link),
            lto,
            device_link,
            share_ptx: node.flag_at("share-ptx")?,
            trim_headers: node.flag_at("trim-headers")?,
            deps: node.texts_at("deps")?,
            capabilities: read_capabilities(project, node, tables)?,
            extension: (kind == TargetKind::PythonExtension).then(|| Extension::read(node)).transpose()?,
            command: (kind == TargetKind::Command).then(|| Command::read(node)).transpose()?,
        })
    }
}

fn defines(target: &Node, key: &str) -> Result<Vec<Define>> {
    let mut defines = Vec::new();
    for node in
        target.section(key).map_err(|error| error.help(format!("write {key} = {{ NAME = 1, OTHER = true }}")))?
    {
        let name = node.key.split('(').next().unwrap_or_default();
        if !name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            || !name.chars().all(|c| c.is_alphanumeric() || c == '_')
        {
            return Err(invalid!("`{}` is not a valid macro name", *node.key).at(&node.key.origin, ""));
        }
        let text = match node.value {
            Value::Flag(false) => continue,
            Value::Flag(true) => "1".to_owned(),
            _ => node.text()?.value,
        };
        if text.contains(['\n', '\r']) || node.key.contains(['\n', '\r']) {
            return Err(node.expected("one line, as the preprocessor drops the rest"));
        }
        defines.push((node.key.value.clone(), text));
    }
    Ok(defines)
}
