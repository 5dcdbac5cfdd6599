//! The manifest's `[tasks]`.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use petgraph::algo::toposort;
use petgraph::graphmap::DiGraphMap;

use super::script::Script;
use super::template::{Template, Values};
use crate::base::tree::{Node, Value};
use crate::base::{Result, Spanned};

#[derive(Clone, Debug)]
enum Run {
    Script(Script),
    /// A program and its arguments. With none, the task only stands for those that it comes after.
    Words(Vec<Template>),
}

#[derive(Clone, Debug)]
pub struct Task {
    run: Run,
    /// As the manifest has it.
    pub written: String,
    pub after: Vec<Spanned<String>>,
}

impl Task {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let (words, after) = (node.keys(&["run", "after"])?.texts_at("run")?, node.texts_at("after")?);
        let is_blank = words.first().is_none_or(|first| first.trim().is_empty());
        if is_blank && (after.is_empty() || !words.is_empty()) {
            let error = invalid!("task `{}` has nothing to run", *node.key).at(&node.origin, "");
            return Err(error.help("write a shell command as one string, or a program and its arguments as a list"));
        }
        let (run, written) = match node.get("run").map(|run| &run.value) {
            Some(Value::Text(_)) => (Run::Script(Script::parse(&words[0])?), words[0].trim().to_owned()),
            _ => (
                Run::Words(words.iter().map(Template::parse).collect::<Result<_>>()?),
                Vec::from_iter(words.iter().map(|word| word.as_str())).join(" "),
            ),
        };
        Ok(Self { run, written, after })
    }

    pub fn takes_arguments(&self) -> bool {
        match &self.run {
            Run::Script(script) => script.takes_arguments(),
            Run::Words(words) => !words.is_empty(),
        }
    }

    /// The program and its arguments, which the user's own follow. Empty if it runs nothing.
    pub fn argv(&self, name: &str, values: &Values, has_arguments: bool) -> Result<Vec<String>> {
        Ok(match &self.run {
            Run::Script(script) => strings!["/bin/sh", "-ec", script.text(values, has_arguments)?, name],
            Run::Words(words) => words.iter().flat_map(|word| word.words(values)).collect(),
        })
    }
}

#[derive(Default)]
pub struct Tasks(pub BTreeMap<String, Task>);

impl Tasks {
    pub(super) fn new(tasks: BTreeMap<String, Task>) -> Result<Self> {
        let (tasks, mut graph) = (Self(tasks), DiGraphMap::<&str, ()>::new());
        for (name, task) in &tasks.0 {
            for earlier in &task.after {
                tasks.get(earlier).map_err(|error| error.at(&earlier.origin, ""))?;
                graph.add_edge(earlier.as_str(), name.as_str(), ());
            }
        }
        if let Err(cycle) = toposort(&graph, None) {
            let error = invalid!("task `{}` comes after itself", cycle.node_id());
            let origin = &tasks.0[cycle.node_id()].after[0].origin;
            return Err(error.at(origin, "").help("take one of the tasks in that circle out of `after`"));
        }
        Ok(tasks)
    }

    fn get(&self, name: &str) -> Result<&Task> {
        let missing = || invalid!("there is no task `{name}`");
        self.0.get(name).ok_or_else(|| match self.0.is_empty() {
            true => missing().help(format!("add {name} = \"COMMAND\" under [tasks]")),
            false => missing().suggest(name, self.0.keys().map(String::as_str)),
        })
    }

    /// The task, after all that it comes after. Each is there once.
    pub fn in_order<'a>(&'a self, name: &'a str) -> Result<IndexMap<&'a str, &'a Task>> {
        let (mut order, mut pending) = (IndexMap::new(), vec![name]);
        while let Some(name) = pending.last().copied() {
            let task = self.get(name)?;
            match task.after.iter().find(|earlier| !order.contains_key(earlier.as_str())) {
                Some(earlier) => pending.push(earlier),
                None => drop((order.insert(name, task), pending.pop())),
            }
        }
        Ok(order)
    }
}
