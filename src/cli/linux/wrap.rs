use std::path::PathBuf;

use clap::Args;

use super::Context;
use crate::base::{Result, ui};
use crate::launcher::{Compiler, write_wrappers};

#[derive(Args)]
#[command(after_help = "Examples:\n  NVCC=$(cudabuild wrap nvcc) CXX=$(cudabuild wrap g++) cargo build")]
pub struct Wrap {
    /// A compiler's name or path
    compiler: PathBuf,
}

impl Wrap {
    pub fn run(self, context: &Context) -> Result<()> {
        let compiler = std::path::absolute(Compiler::find(&self.compiler, &[])?.path)?;
        crate::base::files::expect_utf8(&compiler)?;
        let directory =
            write_wrappers(&context.fetcher()?.store, std::slice::from_ref(&compiler), &std::env::current_exe()?)?;
        let script = directory.join(compiler.file_name().unwrap_or_default());
        if context.global.json {
            return ui::json(&script);
        }
        ui::out(script.display());
        Ok(())
    }
}
