//! Narrows a call of nvcc, for `cuda.narrow` or `CUDABUILD_CAPABILITIES`.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use super::gpus::with_variables;
use super::installers::would_keep_the_wheel;
use crate::base::files::read_arguments;
use crate::base::tree::{Node, Value};
use crate::base::{Origin, Result};
use crate::compiler::Effects;
use crate::compiler::nvcc::{FLAG_VARIABLES, Narrowing, NvccArguments, has_plain_quotes};
use crate::config::{Project, Selection, detect_gpus};
use crate::cuda::{Arches, Capability, CapabilityList, Tables};
use crate::launcher::Narrowed;

pub const CAPABILITIES: &str = "CUDABUILD_CAPABILITIES";

/// The GPUs that the variable names. With no GPU, `native` means those of the nearest manifest.
pub fn asked_for() -> Result<Option<Arches>> {
    let text = std::env::var_os(CAPABILITIES).unwrap_or_default().to_string_lossy().trim().to_owned();
    if text.is_empty() {
        return Ok(None);
    }
    let detect = || match (detect_gpus(), Project::find()?) {
        (Err(_), Some(project)) => Ok(project.configure(&Selection::default())?.unlocked_arches().capabilities()),
        (Err(error), None) => Err(invalid!("{error}").help(format!("name the GPUs, as in {CAPABILITIES}=8.6"))),
        (found, _) => found,
    };
    let node = Node { origin: Origin::argument(CAPABILITIES, &text), value: Value::Text(text), ..Node::default() };
    let tables = Tables::load(None)?;
    let newest = tables.cuda.keys().next_back().cloned().unwrap_or_default();
    Ok(Some(CapabilityList::default().edited(&node, &tables, &detect)?.expand(&tables, &newest)))
}

fn supported_by(nvcc: &Path) -> Result<Vec<Capability>> {
    let said = Command::new(nvcc).arg("--list-gpu-code").output()?;
    String::from_utf8(said.stdout)?.split_whitespace().map(str::parse).collect()
}

fn try_narrow(narrowing: &Narrowing, nvcc: &Path, arguments: &mut Vec<OsString>) -> Result<Vec<String>> {
    let names_gpus = |words: &str| NvccArguments::read(words.split_whitespace()).args.has(Effects::ARCHITECTURE);
    if FLAG_VARIABLES.iter().any(|name| std::env::var(name).is_ok_and(|value| names_gpus(&value))) {
        return Err(failed!("one of nvcc's variables names architectures"));
    }
    let may_name_gpus = |path: &str| read_arguments(path).is_none_or(|text| names_gpus(&text) || text.contains("-opt"));
    let has_more =
        |call: &NvccArguments| call.args.with(Effects::OPTIONS_FILE).flat_map(|arg| arg.values()).any(may_name_gpus);
    let mut call = NvccArguments::read(&*arguments);
    if has_more(&call) {
        call = call.expanded(|path| read_arguments(path).filter(|text| has_plain_quotes(text)));
    }
    if has_more(&call) {
        return Err(failed!("an options file is not understood"));
    }
    let narrowed = narrowing.apply(call, &with_variables(arguments), &|| supported_by(nvcc))?;
    if narrowed.dropped.is_empty() {
        return Ok(Vec::new());
    } else if would_keep_the_wheel() {
        return Err(failed!("pip or uv would keep the wheel in its own cache"));
    }
    *arguments = narrowed.call.into_words();
    Ok(narrowed.dropped)
}

pub fn narrow(narrowing: &Narrowing, nvcc: &Path, arguments: &mut Vec<OsString>) -> Narrowed {
    match try_narrow(narrowing, nvcc, arguments) {
        Ok(dropped) => Narrowed { dropped, why_not: None },
        Err(why) => Narrowed { dropped: Vec::new(), why_not: Some(why.to_string()) },
    }
}
