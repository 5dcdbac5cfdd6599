//! Which targets depend on which.

use std::collections::BTreeMap;

use petgraph::algo::{astar, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeFiltered, EdgeRef, Walker};

use super::Roots;
use crate::base::{Result, Spanned, unique};
use crate::config::{Config, Target, TargetKind};

/// In `deps`, the stub of the driver's library.
pub const DRIVER: &str = "cuda-driver";

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Dep,
    /// A path names the other's output.
    Reads,
}

pub struct Graph<'a> {
    graph: DiGraph<&'a Target, Edge>,
    nodes: BTreeMap<&'a str, NodeIndex>,
    /// Dependants first.
    order: Vec<NodeIndex>,
}

impl<'a> Graph<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let mut graph = DiGraph::new();
        let nodes: BTreeMap<&str, NodeIndex> =
            config.targets.iter().map(|(name, target)| (name.as_str(), graph.add_node(target))).collect();
        for (name, target) in &config.targets {
            check_command(config, target)?;
            for maker in commands_read(config, target) {
                graph.update_edge(nodes[name.as_str()], nodes[maker], Edge::Reads);
            }
            for dep in &target.deps {
                let is_library = config.libraries.contains_key(&dep.value) || dep.value == DRIVER;
                match nodes.get(dep.as_str()) {
                    // A target may share the name of the library that it uses.
                    Some(_) if is_library && dep.value == *name => {}
                    Some(node) if graph[*node].kind.is_program() || graph[*node].kind.is_device_only() => {
                        let error = invalid!("`{name}` cannot link `{}`", dep.value)
                            .at(&dep.origin, "this is not a library or an object");
                        return Err(error.help("remove it from `deps`; `realize` builds every target"));
                    }
                    Some(node) => drop(graph.update_edge(nodes[name.as_str()], *node, Edge::Dep)),
                    None if is_library => {}
                    None => {
                        let error = invalid!("`{name}` depends on `{}`, which is no target or library", dep.value)
                            .at(&dep.origin, "");
                        return Err(match config.tables.libraries.contains_key(&dep.value) {
                            true => error.help(format!("add {} = \"*\" under [libraries]", dep.value)),
                            false => error.suggest(
                                dep,
                                nodes
                                    .keys()
                                    .copied()
                                    .chain(config.libraries.keys().map(String::as_str))
                                    .chain([DRIVER]),
                            ),
                        });
                    }
                }
            }
        }
        match toposort(&graph, None) {
            Ok(order) => Ok(Self { graph, nodes, order }),
            Err(_) => Err(cycle(&graph)),
        }
    }

    /// The named targets, or all of them.
    pub fn select(&self, names: &[String]) -> Result<Vec<&'a Target>> {
        if self.nodes.is_empty() {
            return Err(invalid!("the project has no targets").help("add [targets.NAME] with `kind` and `sources`"));
        }
        let find = |name: &String| {
            let unknown = || invalid!("there is no target `{name}`").suggest(name, self.nodes.keys().copied());
            self.nodes.get(name.as_str()).map(|node| self.graph[*node]).ok_or_else(unknown)
        };
        match names {
            [] => Ok(self
                .nodes
                .values()
                .map(|node| self.graph[*node])
                .filter(|target| !target.name.contains(':'))
                .collect()),
            names => unique(names).into_iter().map(find).collect(),
        }
    }

    fn in_order(&self, nodes: &[NodeIndex]) -> Vec<&'a Target> {
        self.order.iter().filter(|node| nodes.contains(node)).map(|node| self.graph[*node]).collect()
    }

    /// These targets and all below them, dependants first.
    pub fn closure(&self, targets: &[&Target]) -> Vec<&'a Target> {
        let reach = |target: &&Target| Dfs::new(&self.graph, self.nodes[target.name.as_str()]).iter(&self.graph);
        self.in_order(&targets.iter().flat_map(reach).collect::<Vec<_>>())
    }

    /// All below a target, dependants first.
    pub fn below(&self, target: &Target) -> Vec<&'a Target> {
        self.reach(target, |_| true)
    }

    /// Follows `deps` through the kinds that `is_open` accepts.
    fn reach(&self, target: &Target, is_open: impl Fn(TargetKind) -> bool) -> Vec<&'a Target> {
        let open = EdgeFiltered::from_fn(&self.graph, |edge| {
            *edge.weight() == Edge::Dep && is_open(self.graph[edge.target()].kind)
        });
        self.in_order(&Dfs::new(&open, self.nodes[target.name.as_str()]).iter(&open).skip(1).collect::<Vec<_>>())
    }

    /// The targets whose code ends up inside this one: those that no shared library has taken in.
    pub fn absorbed(&self, target: &Target) -> Vec<&'a Target> {
        self.reach(target, |kind| matches!(kind, TargetKind::StaticLibrary | TargetKind::Object | TargetKind::Command))
    }
}

/// The commands whose outputs a target names. A command's own `public-include` is for its dependants.
pub fn commands_read<'a>(config: &Config, target: &'a Target) -> Vec<&'a str> {
    let is_offered = |path: &&Spanned<String>| {
        Roots::split(path).0 == target.name && target.public_include.iter().any(|own| std::ptr::eq(own, *path))
    };
    let names = target.paths().filter(|path| !is_offered(path)).map(|path| Roots::split(path).0);
    unique(names.filter(|name| config.targets.get(*name).is_some_and(|maker| maker.command.is_some())))
}

fn check_command(config: &Config, target: &Target) -> Result<()> {
    let Some(command) = &target.command else { return Ok(()) };
    if let Some(input) = config.inputs.get(&target.name) {
        let error = invalid!("`{}` is both an input and a command", target.name);
        return Err(error.at(&input.origin, "").at(&target.origin, "").help("rename one of them"));
    }
    if let Some(tool) = command.tools.iter().find(|tool| !config.tools.contains_key(tool.as_str())) {
        let error = invalid!("`{}` is not a locked tool", **tool).at(&tool.origin, "");
        return Err(error.help(format!("add {} = \"*\" under [tools]", **tool)));
    }
    let is_compiled =
        |dep: &&Spanned<String>| config.targets.get(dep.as_str()).is_some_and(|dep| dep.command.is_none());
    match target.deps.iter().find(is_compiled) {
        Some(dep) => Err(invalid!("a command cannot depend on the compiled target `{}`", **dep)
            .at(&dep.origin, "")
            .help("commands run before any compile; give it the sources, and have it call the compiler")),
        None => Ok(()),
    }
}

fn cycle(graph: &DiGraph<&Target, Edge>) -> crate::base::Error {
    let back = |edge| {
        let (from, to) = graph.edge_endpoints(edge)?;
        Some([vec![from], astar(graph, to, |node| node == from, |_| 1, |_| 0)?.1].concat())
    };
    let path: Vec<&Target> =
        graph.edge_indices().find_map(back).unwrap_or_default().into_iter().map(|node| graph[node]).collect();
    let names: Vec<&str> = path.iter().map(|target| target.name.as_str()).collect();
    let error = invalid!("the targets form a cycle: {}", names.join(" -> "));
    let edges = path.windows(2).filter_map(|pair| {
        let reads = || pair[0].paths().find(|path| Roots::split(path).0 == pair[1].name);
        pair[0].deps.iter().find(|dep| dep.value == pair[1].name).or_else(reads)
    });
    edges
        .fold(error, |error, dep| error.at(&dep.origin, ""))
        .help("remove one of these, or move what they share into a new target")
}
