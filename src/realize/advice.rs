//! What to change in the manifest when a target's compile or link fails.

use std::path::Path;

use crate::base::{Spanned, list, unique};
use crate::config::Target;
use crate::cuda::{DRIVER, Missing, Provider, mismatch};
use crate::plan::Roots;
use crate::project::Setup;

/// The flags that nvcc's own messages ask for.
const ASKED_FOR: [&str; 2] = ["--expt-relaxed-constexpr", "--extended-lambda"];
/// What gcc says of CUDA's syntax.
const CUDA_SYNTAX: [&str; 3] =
    ["'__global__' does not name a type", "'__device__' does not name a type", "before '<' token"];
/// How many of the directories that hold a header are named.
const MOST_PLACES: usize = 3;

pub struct Advice<'a> {
    pub setup: &'a Setup,
    pub roots: &'a Roots,
    pub target: &'a Target,
    /// Its path in the step's root, or "" for a step of the whole target.
    pub source: &'a str,
}

impl Advice<'_> {
    /// `output` is what the step printed.
    pub fn on(&self, output: &str) -> Vec<String> {
        let (name, mut help, mut named) = (&self.target.name, Vec::new(), Vec::new());
        for missing in Missing::in_output(output) {
            let own = if let Missing::Header(header) = missing { self.own_header(header) } else { Vec::new() };
            match missing.provider(&self.setup.config.tables) {
                _ if !own.is_empty() => help.extend(own),
                Some(provider) if named.contains(&&provider.name) => {}
                Some(provider) => {
                    named.push(&provider.name);
                    help.push(self.library(&missing, provider));
                }
                None => help.extend(self.unknown(&missing)),
            }
        }
        if self.target.command.is_none() {
            let asked = ASKED_FOR.iter().filter(|flag| output.contains(**flag));
            help.extend(asked.map(|flag| format!("add \"{flag}\" to `nvcc-flags` of target `{name}`")));
        }
        let has_cuda_syntax = CUDA_SYNTAX.iter().any(|text| output.contains(text))
            && ["__global__", "__device__", "<<<"].iter().any(|word| output.contains(word));
        if has_cuda_syntax && !self.source.is_empty() && !self.source.ends_with(".cu") {
            help.push(format!("if this file is CUDA, list it under `cuda-sources` of target `{name}`"));
        }
        help.extend(mismatch(&self.setup.config.tables, output, &self.setup.resolution.cuda));
        unique(help)
    }

    fn library(&self, missing: &Missing, provider: &Provider) -> String {
        let (config, target, name) = (&self.setup.config, &self.target.name, &provider.name);
        if let Some(advice) = &provider.advice {
            return advice.clone();
        }
        let whose = if name == DRIVER { "the driver" } else { config.tables.title(name) };
        let fix = if provider.is_locked() && !config.libraries.contains_key(name) {
            format!("add {} under [libraries], and \"{name}\" to `deps` of target `{target}`", provider.entry())
        } else if !self.setup.dependencies(self.target).libraries.contains(name) {
            format!("add \"{name}\" to `deps` of target `{target}`")
        } else if matches!(missing, Missing::DeviceSymbol(_)) && !self.target.rdc {
            format!("its device code needs `rdc = true` in target `{target}`")
        } else if let Missing::Header(header) = missing
            && header.starts_with("nvToolsExt")
        {
            format!("include it as <nvtx3/{header}>")
        } else {
            let version =
                self.setup.resolution.libraries.get(name).map_or(&self.setup.resolution.cuda, |one| &one.version);
            format!("the locked {version} lacks it, so check its name, and the library's version and `link`")
        };
        format!("{missing} belongs to {whose}: {fix}")
    }

    /// The directories of the project and its inputs that hold a header, as the manifest would write them.
    fn holders(&self, header: &str) -> Vec<String> {
        let (ending, mut found) = (format!("/{header}"), Vec::new());
        for (input, root) in &self.roots.places {
            let is_wanted = |path: &str| path.ends_with('/') || path.ends_with(&ending);
            for file in self.roots.walker.all(root, &is_wanted).unwrap_or_default().files {
                let directory = file.path.strip_suffix(&ending).and_then(|path| path.strip_prefix(&root.path));
                let Some(directory) = directory.map(|path| path.strip_prefix('/').unwrap_or(".")) else { continue };
                found.push(if input.is_empty() { directory.to_owned() } else { format!("{input}:{directory}") });
            }
        }
        found.sort_by_key(|directory| directory.matches('/').count());
        found
    }

    /// For a header that is among the user's files, where the target does not look.
    fn own_header(&self, header: &str) -> Vec<String> {
        let (config, name) = (&self.setup.config, &self.target.name);
        let below = self.setup.dependencies(self.target).below;
        let mut help = Vec::new();
        for directory in self.holders(header).into_iter().take(MOST_PLACES) {
            let has = |paths: &[Spanned<String>]| paths.iter().any(|path| path.trim_end_matches('/') == directory);
            let offering = config.targets.values().find(|other| has(&other.public_include) && other.name != *name);
            let fix = match (offering, below.iter().find(|dep| has(&dep.include))) {
                _ if self.target.command.is_some() => format!("add it to `sources` of target `{name}`"),
                (Some(other), _) => format!("add \"{}\" to `deps` of target `{name}`", other.name),
                (_, Some(dep)) => format!("move that from `include` to `public-include` in target `{}`", dep.name),
                _ => format!("add that to `include` of target `{name}`"),
            };
            help.push(format!("{header} is in \"{directory}\": {fix}"));
        }
        help.extend(self.outside_header(header));
        help
    }

    /// For a path that leads out of the project, as `../common/x.h` may.
    fn outside_header(&self, header: &str) -> Option<String> {
        // An absolute path is likely a system library's.
        if header.starts_with('/') {
            return None;
        }
        let root = &self.setup.config.root;
        let source = root.join(self.source.strip_prefix(&format!("{}/", Roots::top("")))?);
        let file = source.parent()?.join(header).canonicalize().ok()?;
        (!file.starts_with(root.canonicalize().ok()?)).then(|| {
            format!(
                "{} is outside the project: move cudabuild.toml up to a directory that holds both, or declare that \
                directory under [inputs], name it in `include`, and include the header from there",
                file.display()
            )
        })
    }

    fn unknown(&self, missing: &Missing) -> Vec<String> {
        let (config, name) = (&self.setup.config, &self.target.name);
        let used = self.setup.dependencies(self.target).libraries;
        let is_candidate =
            |library: &&String| !used.contains(library) && !config.tables.libraries.contains_key(*library);
        let unused = list(config.libraries.keys().filter(is_candidate).map(|library| format!("\"{library}\"")));
        let mut help = Vec::new();
        match missing {
            Missing::DeviceSymbol(_) => {
                return strings![format!(
                    "device code that another file defines needs `rdc = true` in `{name}` and in that file's target, \
                    which `deps` must name"
                )];
            }
            Missing::Symbol(_) => {}
            Missing::Header(header) => {
                let system = Path::new("/usr/include").join(header);
                let hidden =
                    if system.exists() { format!(", not this machine's {}", system.display()) } else { String::new() };
                help.push(format!("a build sees only the locked packages, the project and its inputs{hidden}"));
                help.push(
                    "for a library, declare its conda-forge package under [libraries], as NAME = { package = \"...\", \
                    link = [\"...\"] }, and name it in `deps`; `cudabuild libraries` lists the known ones"
                        .to_owned(),
                );
                help.extend(
                    self.roots.walker.workspace.unreadable().iter().map(|why| format!("it may lie here: {why}")),
                );
            }
            Missing::Library(_) => help.push(
                "declare the library under [libraries] and name it in `deps`, or declare its file in `link-inputs`"
                    .to_owned(),
            ),
        }
        if !unused.is_empty() {
            help.insert(0, format!("`deps` of target `{name}` lacks these locked libraries: {unused}"));
        }
        help
    }
}
