//! Which targets depend on which.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use petgraph::algo::{astar, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeFiltered, EdgeRef};

use super::names::split_path;
use crate::base::{Error, Result, Spanned, unique};
use crate::config::{Config, Target, TargetKind};
use crate::cuda::{DRIVER, Provider};

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Dep,
    /// A path names the other's output.
    Reads,
    /// A command runs the other.
    Tool,
}

pub struct Graph {
    graph: DiGraph<Arc<Target>, Edge>,
    nodes: BTreeMap<String, NodeIndex>,
    /// Each node's place in an order that has dependants first.
    ranks: Vec<usize>,
    /// The locked libraries that each node's `deps` name.
    libraries: Vec<Vec<String>>,
    has_commands: bool,
}

/// What lies below one target.
pub struct Dependencies<'a> {
    /// Dependants first.
    pub below: Vec<&'a Target>,
    /// The names of those whose code ends up inside it: the ones that no shared library has taken in.
    absorbed: HashSet<&'a str>,
    /// The locked libraries that it or any of them uses.
    pub libraries: Vec<String>,
}

impl<'a> Dependencies<'a> {
    pub fn is_absorbed(&self, dep: &Target) -> bool {
        self.absorbed.contains(dep.name.as_str())
    }

    pub fn absorbed(&self) -> impl Iterator<Item = &'a Target> {
        self.below.iter().copied().filter(|dep| self.is_absorbed(dep))
    }
}

impl Graph {
    pub fn new(config: &Config) -> Result<Self> {
        let mut graph = DiGraph::new();
        let add = |(name, target): (&String, &Target)| (name.clone(), graph.add_node(Arc::new(target.clone())));
        let nodes: BTreeMap<String, NodeIndex> = config.targets.iter().map(add).collect();
        let mut libraries = vec![Vec::new(); nodes.len()];
        for (name, target) in &config.targets {
            let from = nodes[name];
            for tool in check_command(config, target)? {
                graph.add_edge(from, nodes[tool], Edge::Tool);
            }
            for maker in commands_read(config, target) {
                graph.add_edge(from, nodes[maker], Edge::Reads);
            }
            for dep in &target.deps {
                let is_library = config.libraries.contains_key(&dep.value) || dep.value == DRIVER;
                if is_library {
                    libraries[from.index()].push(dep.value.clone());
                }
                match nodes.get(dep.as_str()) {
                    // A target may share the name of the library that it uses.
                    Some(_) if is_library && dep.value == *name => {}
                    Some(node)
                        if graph[*node].kind.is_program()
                            || graph[*node].kind.is_device_only()
                            || graph[*node].extension.is_some() =>
                    {
                        let error = invalid!("`{name}` cannot link `{}`", dep.value)
                            .at(&dep.origin, "this is not a library or an object");
                        return Err(error.help("remove it from `deps`; `realize` builds every target"));
                    }
                    Some(node) => drop(graph.update_edge(from, *node, Edge::Dep)),
                    None if is_library => {}
                    None if config.tables.libraries.get(&dep.value).is_some_and(|known| known.comes_with_nvcc) => {}
                    None => return Err(unknown_dep(config, name, dep)),
                }
            }
        }
        let mut ranks = vec![0; nodes.len()];
        for (rank, node) in toposort(&graph, None).map_err(|_| cycle(&graph))?.into_iter().enumerate() {
            ranks[node.index()] = rank;
        }
        let has_commands = config.targets.values().any(|target| target.command.is_some());
        Ok(Self { graph, nodes, ranks, libraries, has_commands })
    }

    pub fn target(&self, name: &str) -> &Arc<Target> {
        &self.graph[self.nodes[name]]
    }

    /// The named targets, or all of them.
    pub fn select(&self, names: &[String]) -> Result<Vec<&Target>> {
        if self.nodes.is_empty() {
            return Err(invalid!("the project has no targets").help("add [targets.NAME] with `kind` and `sources`"));
        }
        if names.is_empty() {
            return Ok(self.graph.node_weights().map(|one| &**one).filter(|one| !one.name.contains(':')).collect());
        }
        let find = |name: &String| match self.nodes.get(name) {
            Some(node) => Ok(&*self.graph[*node]),
            None => Err(invalid!("there is no target `{name}`").suggest(name, self.nodes.keys().map(String::as_str))),
        };
        unique(names).into_iter().map(find).collect()
    }

    /// `targets` and all that the edges which `follows` accepts lead to, dependants first.
    fn reach(&self, targets: &[&Target], follows: impl Fn(Edge, &Target) -> bool) -> Vec<NodeIndex> {
        let mut stack: Vec<NodeIndex> = targets.iter().map(|target| self.nodes[&target.name]).collect();
        let mut reached = Vec::new();
        if stack.iter().all(|node| self.graph.neighbors(*node).next().is_none()) {
            reached.append(&mut stack);
        } else {
            let open = EdgeFiltered::from_fn(&self.graph, |edge| follows(*edge.weight(), &self.graph[edge.target()]));
            let mut search = Dfs::empty(&open);
            search.stack = stack;
            while let Some(node) = search.next(&open) {
                reached.push(node);
            }
        }
        reached.sort_by_key(|node| self.ranks[node.index()]);
        reached
    }

    fn targets(&self, nodes: Vec<NodeIndex>) -> Vec<&Target> {
        nodes.into_iter().map(|node| &*self.graph[node]).collect()
    }

    /// These targets and all that building them takes, dependants first.
    pub fn closure(&self, targets: &[&Target]) -> Vec<&Target> {
        self.targets(self.reach(targets, |_, _| true))
    }

    /// The same, less the programs that commands run.
    pub fn closure_less_tools(&self, targets: &[&Target]) -> Vec<&Target> {
        self.targets(self.reach(targets, |edge, _| edge != Edge::Tool))
    }

    /// The commands that a target needs, directly or not.
    pub fn commands_below(&self, target: &Target) -> Vec<&Target> {
        if !self.has_commands {
            return Vec::new();
        }
        self.closure_less_tools(&[target]).into_iter().skip(1).filter(|one| one.command.is_some()).collect()
    }

    /// The commands whose outputs these paths name.
    pub fn commands_named<'a>(&self, paths: impl Iterator<Item = &'a Spanned<String>>) -> Vec<&Target> {
        if !self.has_commands {
            return Vec::new();
        }
        let named = unique(paths.filter_map(|path| self.nodes.get(split_path(path).0).copied()));
        self.targets(named).into_iter().filter(|one| one.command.is_some()).collect()
    }

    fn directly(&self, target: &Target, kind: impl Fn(Edge) -> bool) -> Vec<&Target> {
        let edges = self.graph.edges(self.nodes[&target.name]).filter(|edge| kind(*edge.weight()));
        let mut nodes: Vec<NodeIndex> = edges.map(|edge| edge.target()).collect();
        nodes.reverse();
        self.targets(unique(nodes))
    }

    /// The executable targets among a command's tools.
    pub fn tools(&self, command: &Target) -> Vec<&Target> {
        self.directly(command, |edge| edge == Edge::Tool)
    }

    /// The targets that one names in its `deps` and its paths.
    pub fn needs(&self, target: &Target) -> Vec<&Target> {
        self.directly(target, |edge| edge != Edge::Tool)
    }

    /// Of the targets below one, only those count that are built.
    pub fn dependencies(&self, target: &Target, is_built: impl Fn(&Target) -> bool) -> Dependencies<'_> {
        let mut nodes = self.reach(&[target], |edge, _| edge == Edge::Dep);
        nodes.retain(|node| is_built(&self.graph[*node]));
        let libraries = unique(nodes.iter().flat_map(|node| &self.libraries[node.index()]));
        let is_open = |kind| matches!(kind, TargetKind::StaticLibrary | TargetKind::Object | TargetKind::Command);
        let absorbed = self.targets(self.reach(&[target], |edge, dep| edge == Edge::Dep && is_open(dep.kind)));
        Dependencies {
            libraries: libraries.into_iter().cloned().collect(),
            absorbed: absorbed.into_iter().skip(1).map(|dep| dep.name.as_str()).collect(),
            below: self.targets(nodes).into_iter().filter(|dep| dep.name != target.name).collect(),
        }
    }
}

fn unknown_dep(config: &Config, name: &str, dep: &Spanned<String>) -> Error {
    let error = invalid!("`{name}` depends on `{}`, which is no target or library", dep.value).at(&dep.origin, "");
    if config.tables.libraries.contains_key(&dep.value) {
        return error.help(format!("add {} = \"*\" under [libraries]", dep.value));
    }
    match Provider::of_name(&config.tables, dep) {
        Some(provider) if provider.advice.is_some() => return error.help(provider.advice.clone().unwrap_or_default()),
        Some(provider) if provider.name != dep.value => {
            return error.help(format!("did you mean `{}`?", provider.name));
        }
        Some(provider) => return error.help(format!("add {} under [libraries]", provider.entry())),
        None => {}
    }
    error.suggest(dep, config.targets.keys().chain(config.libraries.keys()).map(String::as_str).chain([DRIVER]))
}

/// The commands whose outputs a target names. A command's own `public-include` is for its dependants.
fn commands_read<'a>(config: &Config, target: &'a Target) -> Vec<&'a str> {
    let is_offered = |path: &&Spanned<String>| {
        split_path(path).0 == target.name && target.public_include.iter().any(|own| std::ptr::eq(own, *path))
    };
    let names = target.paths().filter(|path| !is_offered(path)).map(|path| split_path(path).0);
    unique(names.filter(|name| config.targets.get(*name).is_some_and(|maker| maker.command.is_some())))
}

/// Returns the targets among its tools. A locked tool wins over a target of the same name.
fn check_command<'a>(config: &Config, target: &'a Target) -> Result<Vec<&'a str>> {
    let Some(command) = &target.command else { return Ok(Vec::new()) };
    if let Some(input) = config.inputs.get(&target.name) {
        let error = invalid!("`{}` is both an input and a command", target.name);
        return Err(error.at(&input.origin, "").at(&target.origin, "").help("rename one of them"));
    }
    let is_compiled =
        |dep: &&Spanned<String>| config.targets.get(dep.as_str()).is_some_and(|dep| dep.command.is_none());
    if let Some(dep) = target.deps.iter().find(is_compiled) {
        return Err(invalid!("a command cannot depend on the compiled target `{}`", **dep)
            .at(&dep.origin, "")
            .help("to run an executable target, name it in `tools`"));
    }
    let mut programs = Vec::new();
    for tool in command.tools.iter().filter(|tool| !config.tools.contains_key(tool.as_str())) {
        match config.targets.get(tool.as_str()) {
            Some(program) if program.kind == TargetKind::Executable => programs.push(tool.as_str()),
            Some(other) => {
                let error = invalid!("`{}` is a target of kind {}, so it cannot be a tool", **tool, other.kind.name());
                return Err(error.at(&tool.origin, "").help("name an `executable` target, or a package under [tools]"));
            }
            None => {
                let error = invalid!("`{}` is not a locked tool or an executable target", **tool).at(&tool.origin, "");
                return Err(error.help(format!("add {} = \"*\" under [tools]", **tool)));
            }
        }
    }
    Ok(programs)
}

fn cycle(graph: &DiGraph<Arc<Target>, Edge>) -> Error {
    let back = |edge| {
        let (from, to) = graph.edge_endpoints(edge)?;
        Some([vec![from], astar(graph, to, |node| node == from, |_| 1, |_| 0)?.1].concat())
    };
    let path: Vec<&Target> =
        graph.edge_indices().find_map(back).unwrap_or_default().into_iter().map(|node| &*graph[node]).collect();
    let names: Vec<&str> = path.iter().map(|target| target.name.as_str()).collect();
    let mut error = invalid!("the targets form a cycle: {}", names.join(" -> "));
    for pair in path.windows(2) {
        let mut named = pair[0].deps.iter().chain(pair[0].command.iter().flat_map(|command| &command.tools));
        let reads = || pair[0].paths().find(|path| split_path(path).0 == pair[1].name);
        if let Some(edge) = named.find(|name| name.value == pair[1].name).or_else(reads) {
            error = error.at(&edge.origin, "");
        }
    }
    error.help("remove one of these, or move what they share into a new target")
}
