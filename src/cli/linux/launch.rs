use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use clap::Args;

use super::{Context, watch};
use crate::base::{Result, list};
use crate::compiler::nvcc::Narrowing;
use crate::config::Project;
use crate::cuda::Code;
use crate::develop::{CAPABILITIES, Machine, asked_for, enter_launch, keep_other_caches_out, set_caches_apart};
use crate::launcher::Compiler;

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild launch -- make -j8\n  \
    CUDABUILD_CAPABILITIES=native cudabuild launch -- pip install --no-build-isolation PACKAGE")]
pub struct Launch {
    /// Write timings.html and a Chrome trace into this directory
    #[arg(long)]
    timings: bool,
    /// The command to run
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Has the variable name the GPUs by their numbers, so that no call need ask for them again.
fn narrowing(context: &Context, all: &mut BTreeMap<String, String>) -> Result<Option<Narrowing>> {
    if context.global.no_forward_compat {
        let error = invalid!("`launch` has no --no-forward-compat");
        return Err(error.help("it keeps PTX only if the build asks for some that runs on these GPUs"));
    }
    let arches = match context.global.capabilities {
        Some(_) => Some(Project::empty()?.configure(&context.selection())?.unlocked_arches()),
        None => asked_for()?,
    };
    let Some(arches) = arches else { return Ok(None) };
    let ptx = arches.ptx();
    let codes = arches.codes.iter().map(|code| Code { ptx: ptx.contains(&code.capability), ..code.value });
    all.insert(CAPABILITIES.to_owned(), list(codes));
    Ok(Some(Narrowing::new(&arches)))
}

/// Under `develop` the compilers go through the launcher already.
pub fn variables(context: &Context) -> Result<BTreeMap<String, String>> {
    if std::env::var_os(Compiler::DEVELOP).is_some_and(|value| !value.is_empty()) {
        return Ok(BTreeMap::new());
    }
    let store = &context.fetcher()?.store;
    let mut all = Machine::new(store)?.variables()?;
    all.insert(Compiler::LAUNCH.to_owned(), "1".to_owned());
    let narrowing = narrowing(context, &mut all)?;
    keep_other_caches_out(store, &enter_launch(store, narrowing.as_ref())?, &mut all)?;
    if let Some(narrowing) = &narrowing {
        set_caches_apart(store, narrowing, &mut all)?;
    }
    super::develop::add_own_settings(context, &mut all).map(|()| all)
}

impl Launch {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(variables(context)?);
        watch::exec(context, &mut command, self.timings.then_some(Path::new(".")), "install it, or give its whole path")
            .await
    }
}
