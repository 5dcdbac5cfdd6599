//! Which input a route stands for: `follows`, `--override-input`, and projects that several routes reach.

use std::path::Path;

use super::model::Override;
use super::{Config, Input, Location, Target};
use crate::base::{Origin, Result};

/// The route to the input that declares `name`, which is empty for the project itself.
pub(super) fn parent(name: &str) -> &str {
    name.rsplit_once(':').map_or("", |(parent, _)| parent)
}

impl Config {
    /// The name that a target or an input has in this configuration, by whichever route `name` reaches it.
    pub fn real_name(&self, name: &str) -> String {
        match name.rsplit_once(':') {
            Some((route, last)) => format!("{}:{last}", self.real_route(route)),
            None => name.to_owned(),
        }
    }

    pub(super) fn real_route(&self, route: &str) -> String {
        let mut route = self.real_name(route);
        while let Some(other) = self.imports.aliases.get(&route) {
            route = other.clone();
        }
        route
    }

    pub(super) fn use_real_names(&self, target: &mut Target) {
        let tools = target.command.iter_mut().flat_map(|command| &mut command.tools);
        for name in target.deps.iter_mut().chain(tools) {
            name.value = self.real_name(name);
        }
        for path in target.paths_mut() {
            if let Some((root, rest)) = path.rsplit_once(':').filter(|(root, _)| !root.contains('/')) {
                path.value = format!("{}:{rest}", self.real_name(root));
            }
        }
    }

    pub(super) fn check_follows(&self) -> Result<()> {
        let mut named = self.inputs.values().flat_map(|input| input.follows.values());
        let Some(unknown) = named.find(|ours| !self.inputs.contains_key(ours.as_str())) else { return Ok(()) };
        Err(invalid!("there is no input `{}` to follow", **unknown)
            .at(&unknown.origin, "")
            .suggest(unknown, self.inputs.keys().map(String::as_str))
            .help("declare it under [inputs]"))
    }

    pub(super) fn override_inputs(&mut self, overrides: &[(String, String)]) {
        for (name, folder) in overrides {
            let own = self.inputs.get_mut(name);
            let replaced = own.map(|input| std::mem::replace(&mut input.location, Location::Path(folder.clone())));
            let (name, folder) = (name.clone(), folder.clone());
            self.imports.overrides.push(Override { is_used: replaced.is_some(), name, folder, replaced });
        }
    }

    pub(super) fn check_overrides_are_used(&self) -> Result<()> {
        let Some(Override { name, .. }) = self.imports.overrides.iter().find(|one| !one.is_used) else { return Ok(()) };
        let error =
            invalid!("there is no input `{name}` to override").at(&Origin::argument("--override-input", name), "");
        Err(error.suggest(name, self.inputs.keys().map(String::as_str)))
    }

    fn is_same_place(&self, a: &Location, b: &Location) -> bool {
        let real = |path: &str| dunce::canonicalize(self.root.join(path)).ok();
        match (a, b) {
            (Location::Path(a), Location::Path(b)) => real(a).is_some_and(|a| Some(a) == real(b)),
            _ => a == b,
        }
    }

    /// Points an input of an input elsewhere, if the user or its importer says so, and returns whether they did.
    pub(super) fn redirect(&mut self, route: &str, input: &mut Input) -> bool {
        let name = route.rsplit(':').next().unwrap_or_default();
        let followed = self.inputs[parent(route)].follows.get(name).map(|ours| ours.value.clone());
        // A bare name overrides the inputs that share the project's own, or if it has none, all of that name.
        let applies = |one: &Override| match &one.replaced {
            _ if one.name == route => true,
            _ if followed.is_some() => false,
            Some(replaced) => self.is_same_place(replaced, &input.location),
            None => one.name == name,
        };
        if let Some(at) = self.imports.overrides.iter().rposition(applies) {
            self.imports.overrides[at].is_used = true;
            input.location = Location::Path(self.imports.overrides[at].folder.clone());
            return true;
        }
        let Some(followed) = followed else { return false };
        let ours = &self.inputs[&followed];
        *input = Input { followed: Some(ours.followed.clone().unwrap_or(followed)), ..ours.clone() };
        true
    }

    /// The inputs of a project whose targets are used.
    pub(super) fn routes_from(&self, project: &str) -> impl Iterator<Item = &String> {
        self.imports.folders.keys().chain(self.imports.aliases.keys()).filter(move |route| parent(route) == project)
    }

    /// The chain of imported projects by which `from` uses `to`.
    fn chain(&self, from: &str, to: &str) -> Option<Vec<String>> {
        if from == to {
            return Some(vec![to.to_owned()]);
        }
        let mut used = self.routes_from(from).map(|route| self.real_route(route));
        used.find_map(|next| Some([vec![from.to_owned()], self.chain(&next, to)?].concat()))
    }

    /// Makes `input` another name for the project in `folder`, if that has a name, and returns whether it has.
    pub(super) fn share(&mut self, input: &str, folder: &Path) -> Result<bool> {
        let entry = &self.inputs[input];
        let is_root = dunce::canonicalize(&self.root).is_ok_and(|root| root == folder);
        let known = self.imports.folders.iter().find(|(_, known)| *known == folder).map(|(route, _)| route.clone());
        let Some(first) = is_root.then(String::new).or(known).or(entry.followed.clone()) else { return Ok(false) };
        if let Some(mut chain) = self.chain(&first, parent(input)) {
            chain.push(first);
            let names: Vec<&str> = chain.iter().map(|one| if one.is_empty() { "this project" } else { one }).collect();
            return Err(invalid!("the projects import one another in a cycle: {}", names.join(" -> "))
                .at(&entry.origin, "")
                .help("move the targets that they share into a project of their own"));
        }
        let theirs = &self.inputs[&first];
        for (name, ours) in &entry.follows {
            let used = self.inputs.get(&format!("{first}:{name}"));
            if used.is_some_and(|used| !self.is_same_place(&used.location, &self.inputs[ours.as_str()].location)) {
                return Err(invalid!("`{first}` and `{input}` are one project, but take `{name}` from two places")
                    .at(&theirs.origin, "")
                    .at(&ours.origin, "")
                    .help("give both the same `follows`"));
            }
        }
        self.imports.aliases.insert(input.to_owned(), first);
        Ok(true)
    }
}
