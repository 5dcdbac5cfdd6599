//! Keeps the calls of nvcc under `develop` to the project's capabilities.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::build_folder;
use super::builds::is_first_in_this_build;
use crate::base::files::read_arguments;
use crate::base::{Result, list, ui};
use crate::compiler::Effects;
use crate::compiler::nvcc::{Codes, FLAG_VARIABLES, NvccArguments};
use crate::config::detect_gpus;
use crate::cuda::{Arches, Capability, Tables};
use crate::inspect::{Form, fit};

#[derive(Serialize, Deserialize)]
pub struct Gpus {
    capabilities: Vec<Capability>,
    gencode: Vec<String>,
    /// The file that lists the builds which were warned. A wheel has none, as its verdict decides.
    warned: Option<PathBuf>,
}

fn variable(name: &str) -> NvccArguments {
    NvccArguments::read(std::env::var(name).unwrap_or_default().split_whitespace())
}

/// All that nvcc will see.
pub(super) fn with_variables(arguments: &[OsString]) -> NvccArguments {
    let [before, after] = FLAG_VARIABLES.map(|name| variable(name).into_words());
    NvccArguments::read([&before, arguments, &after].concat()).expanded(read_arguments)
}

fn is_native_without_gpu(flags: &NvccArguments) -> bool {
    // nvidia-smi also lists the GPUs that are hidden from nvcc.
    let are_hidden = std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|list| list.is_empty() || list.starts_with('-'));
    flags.is_native() && (are_hidden || detect_gpus().is_err())
}

/// One of nvcc's variables that asks for a GPU which the machine lacks, and its value without that.
pub fn variable_without_native() -> Option<(&'static str, OsString)> {
    let name = FLAG_VARIABLES.into_iter().find(|name| is_native_without_gpu(&variable(name)))?;
    Some((name, variable(name).without_native().into_words().join(" ".as_ref())))
}

impl Gpus {
    pub fn new(arches: &Arches, warned: Option<PathBuf>) -> Self {
        Self { capabilities: arches.capabilities(), gencode: arches.gencode("sm"), warned }
    }

    /// The lowest, since its PTX also runs on the others.
    fn only_architecture(&self) -> Option<String> {
        let lowest = *self.capabilities.iter().min()?;
        Some(format!("-arch={}", if self.capabilities.len() == 1 { lowest } else { lowest.plain() }.real()))
    }

    /// `all` is the whole call, of which `own` are the arguments.
    fn added_to(&self, own: NvccArguments, all: &NvccArguments) -> Vec<OsString> {
        // Beside `-dlto`, a call that compiles takes one `-arch` and no `-gencode`.
        let compiles_lto = all.args.has(Effects::LTO) && all.cuda_source().is_some();
        let is_for_one = all.args.has(Effects::ONE_ARCH);
        let (added, own) = if compiles_lto && !is_for_one && all.stops_before_link() && own.args.has(Effects::LTO) {
            (self.gencode.iter().map(|flag| flag.replace("code=sm_", "code=lto_")).collect(), own.without(Effects::LTO))
        } else if compiles_lto || is_for_one {
            (Vec::from_iter(self.only_architecture()), own)
        } else {
            (self.gencode.clone(), own)
        };
        added.into_iter().map(OsString::from).chain(own.into_words()).collect()
    }

    /// Gives the project's architectures to a call that names none, or `native` on a machine with no GPU.
    pub fn complete(&self, arguments: &[OsString]) -> Result<Vec<OsString>> {
        let (own, all) = (NvccArguments::read(arguments), with_variables(arguments));
        if all.args.inputs().next().is_none() {
            return Ok(arguments.to_vec());
        }
        let here = std::env::current_dir().unwrap_or_default();
        let is_probe = all.args.inputs().any(|input| build_folder::is_probe(&here.join(input)));
        let is_outdated = build_folder::is_outdated(&here, &self.gencode.join(" "));
        let completed = if is_native_without_gpu(&all) {
            self.added_to(if own.is_native() { own } else { own.expanded(read_arguments) }.without_native(), &all)
        } else if !all.args.has(Effects::ARCHITECTURE) {
            self.added_to(own, &all)
        } else if is_outdated && !is_probe && !self.agrees_with(&all.codes()) {
            let error = failed!(
                "this build directory was configured before the capabilities became {}",
                list(&self.capabilities)
            );
            return Err(error.help(build_folder::AFRESH));
        } else {
            arguments.to_vec()
        };
        if let Some(warned) = self.warned.as_ref().filter(|_| !is_probe) {
            self.warn_of_gaps(&with_variables(&completed), warned)?;
        }
        Ok(completed)
    }

    fn agrees_with(&self, codes: &Codes) -> bool {
        codes.is_empty() || *codes == NvccArguments::read(&self.gencode).codes()
    }

    fn warn_of_gaps(&self, call: &NvccArguments, warned: &Path) -> Result<()> {
        let Some(source) = call.cuda_source().filter(|_| !call.names_every_gpu()) else { return Ok(()) };
        let mut codes = call.codes();
        if call.is_native() {
            codes.extend(detect_gpus().into_iter().flatten().map(|gpu| (Form::Cubin, gpu)));
        }
        let is_named = |gpu: &Capability| codes.iter().any(|(_, code)| code.plain() == gpu.plain());
        // A hit has no time to load the tables.
        if codes.is_empty() || self.capabilities.iter().all(is_named) {
            return Ok(());
        }
        let tables = Tables::load(None)?;
        let runs = |gpu: &Capability| codes.iter().any(|(form, code)| fit(&tables, *form, *code, None, *gpu).runs());
        let left_out = list(self.capabilities.iter().filter(|gpu| !runs(&gpu.plain())));
        if !left_out.is_empty() && is_first_in_this_build(warned) {
            let warning = failed!("{source} gets no code for capability {left_out}, as its flags leave that out");
            ui::warn(warning.help(format!(
                "set the architectures in the project's own build, or have it pass nvcc {}",
                self.gencode.join(" ")
            )));
        }
        Ok(())
    }
}
