//! What to change when a compile or a link under `develop` fails.

use std::path::Path;

use crate::base::list;
use crate::config::{Config, MANIFEST};
use crate::cuda::headers::cuda_in;
use crate::cuda::{DRIVER, Missing, Provider, mismatch};
use crate::toolchain::for_develop::HOME;

fn library(config: &Config, prefix: &Path, missing: &Missing, provider: &Provider) -> String {
    if let Some(advice) = &provider.advice {
        return advice.clone();
    }
    let (name, links) = (&provider.name, provider.links(&config.tables));
    let whose = if provider.is_locked() { config.tables.title(name) } else { "the driver" };
    let fix = match missing {
        _ if provider.is_locked() && !config.libraries.contains_key(name) => {
            format!("add {} under [libraries] in {MANIFEST}, and start `cudabuild develop` again", provider.entry())
        }
        _ if name == DRIVER && !prefix.join(HOME).join("lib64/stubs/libcuda.so").exists() => {
            format!(
                "this toolkit has no stub of it to link with, so set source = \"conda-forge\" under [cuda] in {MANIFEST}"
            )
        }
        Missing::Library(_) if name == DRIVER => "link with -L$CUDA_HOME/lib64/stubs".to_owned(),
        Missing::Symbol(_) | Missing::DeviceSymbol(_) if !links.is_empty() => {
            format!("link with {}", list(links.iter().map(|link| format!("-l{link}"))))
        }
        _ => "it is in the manifest, so check the name and the version, or start `cudabuild develop` again".to_owned(),
    };
    format!("{missing} belongs to {whose}: {fix}")
}

const USE_SYSTEM: &str = "set gcc = \"system\" under [host]";

/// For a symbol that only a later glibc or libstdc++ than the locked one has.
fn newer_runtime(config: &Config, symbol: &str) -> Option<String> {
    // An archive's symbols have no versions. glibc's headers give these names.
    let by_name = [("__isoc23_", "GLIBC_2.38"), ("__libc_single_threaded", "GLIBC_2.32")];
    let by_name = by_name.iter().find(|(start, _)| symbol.starts_with(start)).map(|(_, version)| *version);
    let (family, version) = symbol.rsplit_once('@').map(|(_, version)| version).or(by_name)?.split_once('_')?;
    let other_fix = match family {
        "GLIBC" => format!("glibc = \"{version}\", if conda-forge has it"),
        "GLIBCXX" | "CXXABI" => "a later `gcc`".to_owned(),
        _ => return None,
    };
    let locked = if family == "GLIBC" { format!("glibc {}", *config.glibc) } else { "libstdc++".to_owned() };
    Some(format!(
        "a library was built for {family} {version}, which the locked {locked} lacks: {USE_SYSTEM}, or {other_fix}"
    ))
}

/// `output` is what the compiler of the toolchain at `prefix` printed.
pub fn advice(config: &Config, prefix: &Path, output: &str) -> Vec<String> {
    let (mut help, mut named, mut has_named_runtime) = (Vec::new(), Vec::new(), false);
    let multiarch = format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH);
    let is_the_machines =
        |header: &str| ["/usr/include", &multiarch].iter().any(|top| Path::new(top).join(header).exists());
    for one in &Missing::in_output(output) {
        match (one.provider(&config.tables), one) {
            (Some(provider), _) if named.contains(&&provider.name) => {}
            (Some(provider), _) => {
                named.push(&provider.name);
                help.push(library(config, prefix, one, provider));
            }
            (None, _) if config.has_system_gcc => {}
            (None, Missing::Header(header)) if is_the_machines(header) => help.push(format!(
                "the locked gcc does not see this machine's {header}: declare its conda-forge package under [libraries] in \
                {MANIFEST}, as NAME = {{ package = \"...\" }}, or {USE_SYSTEM}"
            )),
            (None, Missing::Symbol(symbol)) if !has_named_runtime => {
                let found = newer_runtime(config, symbol);
                has_named_runtime = found.is_some();
                help.extend(found);
            }
            (None, _) => {}
        }
    }
    help.extend(cuda_in(&prefix.join(HOME)).and_then(|cuda| mismatch(&config.tables, output, &cuda)));
    help
}
