//! Plans one target: its compiles, its link, and what it offers to other build systems.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Setup;
use super::build::Node;
use super::export::Export;
use super::generate::Generated;
use crate::base::{Platform, Result, ui, unique};
use crate::config::{Target, TargetKind};
use crate::cuda::headers;
use crate::exec::{Engine, FlagUse, Label, Step, View};
use crate::inspect::Built;
use crate::lock::Resolution;
use crate::plan::{Compile, DRIVER, Graph, Link, Roots, Sources, Toolchain};

pub struct Planner<'a> {
    pub engine: &'a Arc<Engine>,
    pub setup: &'a Setup,
    pub graph: &'a Graph<'a>,
    pub roots: &'a Roots,
    pub toolchain: &'a Toolchain,
}

impl Planner<'_> {
    /// The targets below one, and those of them whose code ends up inside it.
    fn below(&self, target: &Target) -> [Vec<&Target>; 2] {
        [self.graph.below(target), self.graph.absorbed(target)]
            .map(|all| all.into_iter().filter(|one| self.setup.builds(one)).collect())
    }

    pub fn generated(&self, target: &Target, Generated { found, sources }: Generated) -> Result<Node> {
        let sources = Sources { files: Vec::new(), include: Vec::new(), view: Arc::new(View::new(sources)) };
        let compile =
            Compile::new(&self.setup.config, self.toolchain, target, &[], &[], &self.setup.arches(target), sources)?;
        Ok(Node::generated(compile, found))
    }

    /// `nodes` are those of the targets below it.
    pub async fn compiled(&self, target: &Target, nodes: &BTreeMap<String, Node>) -> Result<Node> {
        let (Self { setup, roots, toolchain, .. }, [below, absorbed]) = (self, self.below(target));
        let named = [&target].into_iter().chain(&below).flat_map(|one| &one.deps).map(|dep| dep.value.clone());
        let libraries = unique(named.filter(|name| toolchain.libraries.contains_key(name) || name == DRIVER));
        let (arches, sources) = (setup.arches(target), roots.sources(target, &below)?);
        if !matches!(target.kind, TargetKind::Ptx | TargetKind::Cubin) {
            arches.surprise().into_iter().for_each(ui::warn);
        }
        let mut compile = Compile::new(&setup.config, toolchain, target, &below, &libraries, &arches, sources)?;
        if compile.asks_for_native() {
            compile.spell_out_native(&native_flags(self.engine, toolchain).await?)?;
        }
        let mut link = Link::new(roots, toolchain, target, &below, &absorbed, &libraries, |one| setup.arches(one))?;
        if let Some(link) = link.as_mut().filter(|_| libraries.iter().any(|name| name == "cudnn")) {
            let below = below.iter().filter_map(|dep| nodes.get(&dep.name)).map(|node| &node.compile);
            link.built = cudnn_headers(&setup.resolution, &libraries, [&compile].into_iter().chain(below));
        }
        Ok(Node::new(compile, link))
    }

    pub fn export(&self, target: &Target, link: &Link, nodes: &BTreeMap<String, Node>) -> Result<Export> {
        let [below, absorbed] = self.below(target);
        let is_absorbed = |dep: &Target| absorbed.iter().any(|one| one.name == dep.name);
        let below: Vec<_> = below.iter().map(|dep| (*dep, nodes[&dep.name].link.as_ref(), is_absorbed(dep))).collect();
        Export::new(self.roots, self.toolchain, (target, link), &below)
    }
}

/// What `-march=native` means on this machine, according to the locked gcc.
async fn native_flags(engine: &Arc<Engine>, toolchain: &Toolchain) -> Result<Vec<String>> {
    if toolchain.platform != Platform::here() {
        return Err(
            invalid!("`=native` has no meaning in a cross build").help("name the processor, as in -mcpu=cortex-a78")
        );
    }
    let flag = if toolchain.platform == Platform::X86Linux { "-march=native" } else { "-mcpu=native" };
    let argv = [toolchain.gcc("g++"), strings!["-###", "-E", flag, "-x", "c++", "/dev/null"]].concat();
    let step = toolchain.step(Label { kind: "probe".to_owned(), ..Label::default() }, argv);
    let done = engine.run(Step { flags: Arc::new(FlagUse { is_native: true, ..FlagUse::default() }), ..step }).await?;
    let words = done.log().lines().find(|line| line.contains("cc1plus")).and_then(shlex::split).unwrap_or_default();
    Ok(words.into_iter().filter(|word| word.starts_with("-m")).collect())
}

/// The versions of cuDNN, and of its frontend among the project's headers or the locked libraries.
fn cudnn_headers<'a>(
    resolution: &Resolution,
    libraries: &[String],
    mut compiles: impl Iterator<Item = &'a Compile>,
) -> Built {
    let header = compiles.find_map(|one| one.view.named("cudnn_frontend_version.h"));
    let own = header.and_then(|file| headers::cudnn_frontend(&std::fs::read_to_string(&file.on_disk).ok()?));
    let locked =
        libraries.iter().find(|name| name.ends_with("frontend")).and_then(|name| resolution.libraries.get(name));
    Built {
        cudnn: resolution.cudnn().map(|version| version.first(3)),
        cudnn_frontend: own.or(locked.map(|one| one.version.clone())),
    }
}
