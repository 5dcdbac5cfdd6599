//! A configuration that is ready to build.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::graph::{Dependencies, Graph};
use crate::base::{Result, ui};
use crate::config::{Config, Target};
use crate::cuda::Arches;
use crate::lock::Resolution;

pub struct Setup {
    pub name: String,
    pub config: Config,
    pub resolution: Resolution,
    pub graph: Graph,
    pub out_dir: PathBuf,
    /// The name that `out_dir` has unless the command line gives another.
    pub result_name: String,
    /// In a cross build whose commands run executable targets, the configuration that builds those for this machine.
    pub native: Option<Arc<Setup>>,
    /// The targets that have no capability left.
    skipped: HashSet<String>,
}

impl Setup {
    pub fn new(name: String, config: Config, graph: Graph, resolution: Resolution, out_dir: PathBuf) -> Self {
        let result_name = out_dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut setup =
            Self { name, config, resolution, graph, out_dir, result_name, native: None, skipped: HashSet::new() };
        let skipped = setup.config.targets.values().filter(|target| setup.arches(target).codes.is_empty());
        setup.skipped = skipped.map(|target| target.name.clone()).collect();
        setup
    }

    pub fn arches(&self, target: &Target) -> Arches {
        target.capabilities.expand(&self.config.tables, &self.resolution.cuda)
    }

    pub fn builds(&self, target: &Target) -> bool {
        !self.skipped.contains(&target.name)
    }

    pub fn dependencies(&self, target: &Target) -> Dependencies<'_> {
        self.graph.dependencies(target, |dep| self.builds(dep))
    }

    pub fn has_target_tools(&self) -> bool {
        self.config.targets.values().any(|target| !self.graph.tools(target).is_empty())
    }

    /// The named targets, or all of them, less those that are skipped.
    pub fn select(&self, names: &[String]) -> Result<Vec<&Target>> {
        let names: Vec<String> = names.iter().map(|name| self.config.real_name(name)).collect();
        let (selected, skipped): (Vec<_>, Vec<_>) =
            self.graph.select(&names)?.into_iter().partition(|one| self.builds(one));
        for target in skipped {
            if target.capabilities.only.is_none() {
                let error = invalid!("target `{}` has no capability left", target.name).at(&target.origin, "");
                return Err(error.help("add one to `capabilities`"));
            }
            ui::status("Skipping", format!("{}: none of its `only-capabilities` is being built", target.name));
        }
        Ok(selected)
    }

    /// For a target whose outputs another cannot do without.
    pub fn expect_built(&self, needed: &Target, by: &Target) -> Result<()> {
        if self.builds(needed) {
            return Ok(());
        }
        let error = invalid!("`{}` needs `{}`, which is skipped as it has no capability left", by.name, needed.name);
        Err(error.at(&by.origin, "").at(&needed.origin, "").help("give both the same `only-capabilities`"))
    }
}
