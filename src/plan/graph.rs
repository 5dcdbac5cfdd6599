//! Which targets depend on which.

use std::collections::BTreeMap;

use petgraph::algo::{astar, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, Walker};

use crate::base::{Result, unique};
use crate::config::{Config, Target, TargetKind};

/// In `deps`, the stub of the driver's library.
pub const DRIVER: &str = "cuda-driver";

pub struct Graph<'a> {
    graph: DiGraph<&'a Target, ()>,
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
                    Some(node) => drop(graph.update_edge(nodes[name.as_str()], *node, ())),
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
        self.closure(&[target]).into_iter().skip(1).collect()
    }

    /// The targets whose code ends up inside this one: those that no shared library has taken in.
    pub fn absorbed(&self, target: &Target) -> Vec<&'a Target> {
        let is_open = |node: NodeIndex| matches!(self.graph[node].kind, TargetKind::StaticLibrary | TargetKind::Object);
        let open = petgraph::visit::EdgeFiltered::from_fn(&self.graph, |edge| {
            is_open(petgraph::visit::EdgeRef::target(&edge))
        });
        self.in_order(&Dfs::new(&open, self.nodes[target.name.as_str()]).iter(&open).skip(1).collect::<Vec<_>>())
    }
}

fn cycle(graph: &DiGraph<&Target, ()>) -> crate::base::Error {
    let back = |edge| {
        let (from, to) = graph.edge_endpoints(edge)?;
        Some([vec![from], astar(graph, to, |node| node == from, |_| 1, |_| 0)?.1].concat())
    };
    let path: Vec<&Target> =
        graph.edge_indices().find_map(back).unwrap_or_default().into_iter().map(|node| graph[node]).collect();
    let names: Vec<&str> = path.iter().map(|target| target.name.as_str()).collect();
    let error = invalid!("the targets form a cycle: {}", names.join(" -> "));
    let edges = path.windows(2).filter_map(|pair| pair[0].deps.iter().find(|dep| dep.value == pair[1].name));
    edges
        .fold(error, |error, dep| error.at(&dep.origin, ""))
        .help("remove one of these, or move what they share into a new target")
}
