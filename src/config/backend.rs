//! The build back end of a Python project, by `[build-system]` in its `pyproject.toml`.

use std::path::Path;

use pep508_rs::{Requirement, VersionOrUrl};

use crate::base::tree::Node;
use crate::base::{Result, Spanned, Text};

pub const PYPROJECT: &str = "pyproject.toml";

#[derive(Clone, Debug)]
pub struct Backend {
    /// As in `setuptools.build_meta`.
    pub name: String,
    /// The project's directories that it is imported from.
    pub path: Vec<String>,
    pub requires: Vec<Spanned<Requirement>>,
}

fn requirement(text: Spanned<String>) -> Result<Spanned<Requirement>> {
    let bad = |why: &dyn std::fmt::Display| invalid!("`{}` cannot be locked", *text).at(&text.origin, why.to_string());
    let parsed: Requirement = text
        .value
        .parse()
        .map_err(|error: pep508_rs::Pep508Error| bad(&error.message).help("write it as in \"setuptools>=70\""))?;
    if matches!(parsed.version_or_url, Some(VersionOrUrl::Url(_))) {
        return Err(bad(&"it names a URL").help("name a version that the package index has"));
    }
    Ok(Spanned::new(parsed, &text.origin))
}

impl Backend {
    /// `None` if the directory holds no Python package.
    pub fn read(root: &Path) -> Result<Option<Self>> {
        let path = root.join(PYPROJECT);
        let tree = if path.exists() { Node::parse(&Text::read(&path, PYPROJECT)?)? } else { Node::default() };
        let system = tree.get("build-system");
        if system.is_none() && tree.get("project").is_none() && !root.join("setup.py").exists() {
            return Ok(None);
        }
        // These defaults are pip's.
        let requires = match system {
            Some(system) => system.texts_at("requires")?,
            None => vec![Spanned::by_default("setuptools>=40.8.0".to_owned())],
        };
        let system = system.cloned().unwrap_or_default();
        Ok(Some(Self {
            name: system.string_at("build-backend")?.unwrap_or("setuptools.build_meta:__legacy__".to_owned()),
            path: system.strings_at("backend-path")?,
            requires: requires.into_iter().map(requirement).collect::<Result<_>>()?,
        }))
    }

    pub fn is_cudabuild(&self) -> bool {
        self.name == "cudabuild"
    }

    /// Its requirements, as the lock records them.
    pub fn request(&self) -> Vec<String> {
        self.requires.iter().map(|one| one.to_string()).collect()
    }
}
