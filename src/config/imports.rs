//! The targets of another cudabuild project, offered as `INPUT:NAME`. Its `[cuda]` and its lock are ignored.

use std::path::Path;

use super::layers::overlay_target;
use super::{Config, Input, Library, MANIFEST, Project, Selection, Source, Target};
use crate::base::Result;
use crate::base::tree::{Node, Value};

const PATHS: [&str; 5] = ["sources", "exclude", "include", "public-include", "link-inputs"];
const DEEPEST: usize = 8;

impl Config {
    /// An input whose targets are named, but not yet imported.
    pub fn next_import(&self) -> Option<&str> {
        let deps = self.targets.values().flat_map(|target| &target.deps).map(|dep| dep.as_str());
        let overlaid = self
            .layers
            .iter()
            .flat_map(|layer| layer.section("targets").unwrap_or_default())
            .map(|one| one.key.as_str());
        // `common:generated:a.cu` reads from a command of `common`.
        let paths = self.targets.values().flat_map(Target::paths).filter_map(|path| Some(path.rsplit_once(':')?.0));
        let tools = self.targets.values().flat_map(|target| &target.command).flat_map(|command| &command.tools);
        let deps = deps.chain(tools.map(|tool| tool.as_str()));
        let inputs =
            deps.chain(overlaid).chain(paths).flat_map(|name| name.match_indices(':').map(|(at, _)| &name[..at]));
        inputs
            .filter(|input| self.inputs.contains_key(*input))
            .find(|input| !self.imported.iter().any(|done| done == input))
    }

    pub fn import(&mut self, input: &str, folder: &Path) -> Result<()> {
        let origin = &self.inputs[input].origin;
        if !folder.join(MANIFEST).is_file() {
            return Err(invalid!("input `{input}` has no {MANIFEST}, so it offers no targets")
                .at(origin, "")
                .help(format!("name its files in `sources`, as in \"{input}:src/*.cu\"")));
        }
        if input.matches(':').count() >= DEEPEST {
            return Err(invalid!("the projects import one another in a cycle: {input}").at(origin, ""));
        }
        let other = Project::open(folder, &format!("{input}:{MANIFEST}"))?.configure(&Selection::default())?;
        for target in other.tree.section("targets")? {
            let mut node = target.clone();
            node.key.value = format!("{input}:{}", *target.key);
            for (key, list) in node
                .table_mut()
                .into_iter()
                .flatten()
                .filter(|(key, _)| *key == "deps" || *key == "tools" || PATHS.contains(&key.as_str()))
            {
                let is_theirs = |text: &str| match key.as_str() {
                    "tools" if other.tools.contains_key(text) => false,
                    "deps" | "tools" => text.contains(':') || other.targets.contains_key(text),
                    _ => true,
                };
                let items = list.texts()?.into_iter().map(|item| {
                    let text = if is_theirs(&item) { format!("{input}:{}", item.value) } else { item.value };
                    Node { value: Value::Text(text), origin: item.origin, key: list.key.clone() }
                });
                list.value = Value::List(items.collect());
            }
            overlay_target(&mut node, &self.layers)?;
            self.targets.insert(node.key.value.clone(), Target::read(&node, &self.capabilities, &self.tables)?);
        }
        let within = |path: &str| folder.join(path).to_string_lossy().into_owned();
        for (name, mut theirs) in other.inputs {
            if let Input::Path(path) = &mut theirs.value {
                *path = within(path);
            }
            self.inputs.insert(format!("{input}:{name}"), theirs);
        }
        for node in other
            .tree
            .section("libraries")?
            .into_iter()
            .filter(|node| !self.libraries.contains_key(&*node.key))
            .collect::<Vec<_>>()
        {
            let library = Library::read(node, &self.source, &self.tables)?;
            if matches!(*library.source, Source::Path(_)) && *library.source != *self.source {
                let error =
                    invalid!("`{input}` takes {} from a path of its own", *node.key).at(&library.source.origin, "");
                return Err(error.help("declare that library in this project too"));
            }
            self.libraries.insert(node.key.value.clone(), library);
        }
        for (name, wanted) in other.tools {
            self.tools.entry(name).or_insert(wanted);
        }
        self.imported.push(input.to_owned());
        Ok(())
    }
}
