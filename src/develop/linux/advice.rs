//! What to change when a compile or a link under `develop` fails.

use std::path::Path;

use crate::base::list;
use crate::config::{Config, MANIFEST};
use crate::cuda::headers::cuda_in;
use crate::cuda::{Missing, Provider, mismatch};
use crate::toolchain::for_develop::HOME;

fn library(config: &Config, missing: &Missing, provider: &Provider) -> String {
    if let Some(advice) = &provider.advice {
        return advice.clone();
    }
    let (name, links) = (&provider.name, provider.links(&config.tables));
    let whose = if provider.is_locked() { config.tables.title(name) } else { "the driver" };
    let fix = match missing {
        _ if provider.is_locked() && !config.libraries.contains_key(name) => {
            format!("add {} under [libraries] in {MANIFEST}, and start `cudabuild develop` again", provider.entry())
        }
        Missing::Symbol(_) | Missing::DeviceSymbol(_) if !links.is_empty() => {
            format!("link with {}", list(links.iter().map(|link| format!("-l{link}"))))
        }
        _ => "it is in the manifest, so check the name and the version, or start `cudabuild develop` again".to_owned(),
    };
    format!("{missing} belongs to {whose}: {fix}")
}

/// `output` is what the compiler of the toolchain at `prefix` printed.
pub fn advice(config: &Config, prefix: &Path, output: &str) -> Vec<String> {
    let (mut help, mut named) = (Vec::new(), Vec::new());
    for one in &Missing::in_output(output) {
        match (one.provider(&config.tables), one) {
            (Some(provider), _) if named.contains(&&provider.name) => {}
            (Some(provider), _) => {
                named.push(&provider.name);
                help.push(library(config, one, provider));
            }
            (None, Missing::Header(header)) if Path::new("/usr/include").join(header).exists() => help.push(format!(
                "the locked gcc does not see this machine's /usr/include/{header}: declare its conda-forge package \
                under [libraries] in {MANIFEST}, as NAME = {{ package = \"...\" }}"
            )),
            (None, _) => {}
        }
    }
    help.extend(cuda_in(&prefix.join(HOME)).and_then(|cuda| mismatch(&config.tables, output, &cuda)));
    help
}
