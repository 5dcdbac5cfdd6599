//! What `doctor`, `fetch` and `why` do on Windows.

use super::Context;
use crate::base::{Error, Result};
use crate::cli::host::Host;
use crate::develop::windows::Msvc;
use crate::lock::{Lock, Resolution};
use crate::project::Setup;
use crate::project::environment::windows_toolkit;
use crate::toolchain::Prefix;

pub fn needs_linux(what: &str) -> Error {
    invalid!("{what} needs Linux, and this is Windows")
        .help("use WSL2: run `wsl --install`, and then Linux's cudabuild in the same project")
        .help("on Windows, `cudabuild develop` gives the locked toolkit to your own build system")
}

pub async fn compilers(context: &Context, locked: Option<(&Lock, &Resolution)>) -> Result<Host> {
    let mut host = Host { sandbox: ("none", "`realize` and `wheel` need WSL2".to_owned()), ..Host::default() };
    let Some(msvc) = Msvc::find() else {
        host.msvc = Some("none".to_owned());
        host.problems.extend(locked.map(|_| Msvc::missing()));
        return Ok(host);
    };
    let version = msvc.version().map_or("unknown version".to_owned(), |version| version.to_string());
    host.msvc = Some(format!("{version}, {}", msvc.compiler.display()));
    if let Some((lock, resolution)) = locked {
        match context.fetcher()?.stored_prefix(&windows_toolkit(lock, resolution))? {
            Some(toolkit) if msvc.version().is_some() => {
                host.problems.extend(msvc.mismatch(&toolkit, &resolution.cuda))
            }
            Some(_) => host.unchecked.push("whether nvcc accepts this MSVC, as its path shows no version".to_owned()),
            None => host.unchecked.push("whether nvcc accepts this MSVC; run `cudabuild fetch` first".to_owned()),
        }
    }
    Ok(host)
}

/// No step runs here, so a Linux toolchain is of no use.
pub fn prefixes(_: &Lock, setup: &Setup) -> Result<Vec<(String, Prefix)>> {
    let error = needs_linux(&format!("the toolchain for {}", setup.resolution.slot.platform));
    Err(error.help("for Windows' toolkit, add \"x86_64-windows\" to `platforms` under [project]"))
}

pub fn reruns(_: &Context, _: &Setup, name: &str) -> Result<Vec<String>> {
    Err(needs_linux(&format!("building the target `{name}`")))
}
