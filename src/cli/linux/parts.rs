//! What `doctor`, `fetch` and `why` do on Linux.

use super::Context;
use crate::base::{Result, list};
use crate::cli::host::Host;
use crate::exec::{History, sandbox};
use crate::lock::{Lock, Resolution};
use crate::plan::Toolchain;
use crate::project::Setup;
use crate::toolchain::{Prefix, PrefixKind};
use crate::wheel::site_prefix;

/// The compilers are all locked, so only the sandbox depends on the machine.
pub async fn compilers(context: &Context, _: Option<(&Lock, &Resolution)>) -> Result<Host> {
    Ok(Host { sandbox: sandbox::describe(&context.fetcher()?.store).await?, ..Host::default() })
}

/// Everything that a build may mount, by the names that `fetch` prints.
pub fn prefixes(lock: &Lock, setup: &Setup) -> Result<Vec<(String, Prefix)>> {
    let toolchain = Toolchain::new(&setup.config, lock, &setup.resolution);
    let mut prefixes = vec![
        ("toolchain".to_owned(), (*toolchain.compiler.tools.prefix).clone()),
        ("runtime".to_owned(), toolchain.runtime),
    ];
    prefixes
        .extend(toolchain.libraries.into_values().map(|library| (library.mount.path, (*library.mount.prefix).clone())));
    let for_link = toolchain.torch.map(|torch| (*torch.libraries.mount.prefix).clone());
    prefixes.extend(
        for_link
            .filter(|_| setup.resolution.backend.is_none())
            .map(|prefix| ("libraries/torch/lib".to_owned(), prefix)),
    );
    prefixes.extend(site_prefix(lock, setup).map(|prefix| ("backend".to_owned(), prefix)));
    for (name, tool) in &setup.resolution.tools {
        prefixes.push((
            format!("tools/{name}"),
            Prefix { packages: lock.packages(&tool.packages), kind: PrefixKind::Plain },
        ));
    }
    Ok(prefixes)
}

/// Why each step of a target and of its dependencies ran in the last build that ran any, and what that build reused.
pub fn reruns(context: &Context, setup: &Setup, name: &str) -> Result<Vec<String>> {
    let (store, config, graph) = (&context.fetcher()?.store, &setup.config, &setup.graph);
    let (targets, history) =
        (graph.closure(&[&config.targets[name]]), History::new(store.project_file(&config.root, "history")));
    let ours = history.past(store).values().filter(|run| targets.iter().any(|target| target.name == run.label.target));
    let mut runs: Vec<_> = ours.clone().filter(|run| !run.because.is_empty()).collect();
    let reused = ours.filter_map(|run| Some(format!("reused {}: {}", run.label, run.reused.as_ref()?)));
    runs.sort_by_key(|run| (run.label.source.is_empty(), &run.label.source, run.start));
    let lines = runs.iter().map(|run| format!("{}: {}", run.label, list(&run.because)));
    Ok([format!("{} steps of `{name}` ran in the last build that ran any", runs.len())]
        .into_iter()
        .chain(lines)
        .chain(reused)
        .collect())
}
