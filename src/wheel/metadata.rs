//! `[project]` of `pyproject.toml`, as a distribution's metadata.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pep508_rs::{ExtraName, PackageName, Requirement};
use pyproject_toml::{Contact, License, Project, ReadMe};

use super::archive::{DIST_INFO, Member, file_name_of};
use crate::base::tree::Node;
use crate::base::{Error, Origin, RelPath, Result, Text, glob};
use crate::config::PYPROJECT;

const EXAMPLE: &str = "a wheel needs at least:\n  [project]\n  name = \"mypackage\"\n  version = \"0.1.0\"";
/// The files at the top that are taken for licences unless `license-files` says otherwise.
const LICENCES: &str = "{LICEN[CS]E,COPYING,NOTICE}*";

pub struct PyProject {
    pub root: PathBuf,
    /// As in a distribution's file name.
    pub name: String,
    pub version: pep440_rs::Version,
    pub(super) project: Project,
    pub(super) tree: Node,
}

#[derive(serde::Deserialize)]
struct File {
    project: Option<Project>,
}

/// A header's value goes on in indented lines, so no text can start another header.
fn field(name: &str, value: impl std::fmt::Display) -> String {
    format!(
        "{name}: {}\n",
        value.to_string().trim().replace("\r\n", "\n").replace('\r', "\n").replace('\n', "\n        ")
    )
}

fn people(role: &str, contacts: &Option<Vec<Contact>>) -> String {
    let (mut names, mut addresses) = (Vec::new(), Vec::new());
    for contact in contacts.iter().flatten() {
        match (contact.name(), contact.email()) {
            (Some(name), Some(email)) => {
                addresses.push(format!("\"{}\" <{email}>", name.replace('\\', "\\\\").replace('"', "\\\"")))
            }
            (None, email) => addresses.extend(email.map(str::to_owned)),
            (name, None) => names.extend(name.map(str::to_owned)),
        }
    }
    let lists = [(role.to_owned(), names), (format!("{role}-email"), addresses)];
    lists.iter().filter(|(_, list)| !list.is_empty()).map(|(name, list)| field(name, list.join(", "))).collect()
}

impl PyProject {
    pub fn read(root: &Path) -> Result<Self> {
        if !root.join(PYPROJECT).exists() {
            return Err(invalid!("there is no {PYPROJECT} beside the manifest").help(EXAMPLE));
        }
        let text = Text::read(&root.join(PYPROJECT), PYPROJECT)?;
        let tree = Node::parse(&text)?;
        let file: File = toml::from_str(&text.body).map_err(|error| {
            let cause = error.message().lines().next().unwrap_or_default();
            invalid!("[project] in {PYPROJECT} is not valid")
                .at(&text.origin(error.span().unwrap_or(0..0)), cause)
                .help(EXAMPLE)
        })?;
        let project = file.project.ok_or_else(|| invalid!("{PYPROJECT} has no [project]").help(EXAMPLE))?;
        let mut read =
            Self { root: root.to_owned(), name: String::new(), version: pep440_rs::Version::new([0]), project, tree };
        if let Some(dynamic) = read.project.dynamic.iter().flatten().find(|field| *field != "dependencies") {
            let error = invalid!("cudabuild runs no code to learn `{dynamic}`").at(&read.origin("dynamic"), "");
            return Err(error.help(format!("write `{dynamic}` under [project], and take it out of `dynamic`")));
        }
        let name: PackageName = read.project.name.parse().map_err(|_| {
            invalid!("a package cannot have this name")
                .at(&read.origin("name"), "")
                .help("use letters, digits, `-`, `_` and `.`")
        })?;
        let missing = || invalid!("[project] has no `version`").at(&read.origin("name"), "").help(EXAMPLE);
        (read.version, read.name) = (read.project.version.clone().ok_or_else(missing)?, file_name_of(&name));
        Ok(read)
    }

    /// Where a key of `[project]` is set.
    pub(super) fn origin(&self, key: &str) -> Origin {
        self.tree
            .get("project")
            .and_then(|project| project.get(key))
            .map(|node| node.origin.clone())
            .unwrap_or_default()
    }

    fn text_of(&self, key: &str, path: &str) -> Result<String> {
        let named = |error: Error| error.at(&self.origin(key), "").help(format!("correct `{key}`, or remove it"));
        let text = Text::read(&self.root.join(path), path).map_err(named)?;
        Ok(text.body.clone())
    }

    /// Its text, and that text's type.
    fn readme(&self) -> Result<Option<(String, String)>> {
        let (file, text, kind) = match self.project.readme.clone() {
            None => return Ok(None),
            Some(ReadMe::RelativePath(file)) => (Some(file), None, None),
            Some(ReadMe::Table { file, text, content_type }) => (file, text, content_type),
        };
        let by_name = match file
            .as_deref()
            .and_then(|file| file.rsplit_once('.'))
            .map(|(_, end)| end.to_lowercase())
            .as_deref()
        {
            Some("md") => "text/markdown",
            Some("rst") => "text/x-rst",
            _ => "text/plain",
        };
        let text = file.map_or(Ok(text.unwrap_or_default()), |file| self.text_of("readme", &file))?;
        Ok(Some((text, kind.unwrap_or(by_name.to_owned()))))
    }

    pub(super) fn licence_files(&self) -> Result<Vec<RelPath>> {
        let (origin, mut found) = (self.origin("license-files"), Vec::new());
        for pattern in self.project.license_files.clone().unwrap_or(strings![LICENCES]) {
            let (matcher, before) = (glob(&pattern, &origin)?, found.len());
            let depth = if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() };
            let walk = walkdir::WalkDir::new(&self.root).max_depth(depth).sort_by_file_name().into_iter().flatten();
            for entry in walk.filter(|entry| entry.path().is_file()) {
                let path = entry.path().strip_prefix(&self.root)?.to_string_lossy();
                found.extend(matcher.is_match(&*path).then(|| path.parse()).transpose()?);
            }
            if found.len() == before && self.project.license_files.is_some() {
                return Err(invalid!("`{pattern}` matches no file").at(&origin, "").help("correct it, or remove it"));
            }
        }
        Ok(crate::base::unique(found))
    }

    fn requirements(&self) -> Result<String> {
        let mut text: String =
            self.project.dependencies.iter().flatten().map(|one| field("Requires-Dist", one)).collect();
        for (extra, requirements) in self.project.optional_dependencies.iter().flatten() {
            let bad = |_| invalid!("an extra cannot be named `{extra}`").at(&self.origin("optional-dependencies"), "");
            let extra: ExtraName = extra.parse().map_err(bad)?;
            text += &field("Provides-Extra", &extra);
            let marked = |one: &Requirement| field("Requires-Dist", one.clone().with_extra_marker(&extra));
            text.extend(requirements.iter().map(marked));
        }
        Ok(text)
    }

    pub(super) fn metadata(&self) -> Result<String> {
        let (project, readme) = (&self.project, self.readme()?);
        let mut text =
            [field("Metadata-Version", "2.4"), field("Name", &project.name), field("Version", &self.version)].concat();
        text.extend(project.description.iter().map(|summary| field("Summary", summary.replace('\n', " "))));
        text.extend(project.keywords.iter().map(|words| field("Keywords", words.join(","))));
        text.extend([people("Author", &project.authors), people("Maintainer", &project.maintainers)]);
        text += &match &project.license {
            Some(License::Spdx(expression)) => field("License-Expression", expression),
            Some(License::Text { text }) => field("License", text),
            Some(License::File { file }) => field("License", self.text_of("license", &file.to_string_lossy())?),
            None => String::new(),
        };
        text.extend(self.licence_files()?.iter().map(|path| field("License-File", path)));
        text.extend(project.classifiers.iter().flatten().map(|one| field("Classifier", one)));
        text.extend(project.urls.iter().flatten().map(|(label, url)| field("Project-URL", format!("{label}, {url}"))));
        text.extend(project.requires_python.iter().map(|range| field("Requires-Python", range)));
        text += &self.requirements()?;
        text.extend(readme.map(|(body, kind)| format!("{}\n{body}", field("Description-Content-Type", kind))));
        Ok(text)
    }

    /// The other files of `.dist-info`.
    pub(super) fn dist_info(&self) -> Result<BTreeMap<String, Member>> {
        let (project, mut members, mut text) = (&self.project, BTreeMap::new(), String::new());
        for path in self.licence_files()? {
            members.insert(format!("{DIST_INFO}licenses/{path}"), Member::of_file(&self.root.join(&path))?);
        }
        let programs = [("console_scripts", &project.scripts), ("gui_scripts", &project.gui_scripts)];
        let programs = programs.into_iter().filter_map(|(group, entries)| Some((group, entries.as_ref()?)));
        for (group, entries) in
            programs.chain(project.entry_points.iter().flatten().map(|(group, entries)| (group.as_str(), entries)))
        {
            let lines = [format!("[{group}]")]
                .into_iter()
                .chain(entries.iter().map(|(name, target)| format!("{name} = {target}")));
            for line in lines {
                if line.contains(['\n', '\r']) {
                    return Err(invalid!("{PYPROJECT}: the entry point {line:?} has a line break").help("remove it"));
                }
                text += &format!("{line}\n");
            }
        }
        members.extend((!text.is_empty()).then(|| (format!("{DIST_INFO}entry_points.txt"), Member::of_text(text))));
        Ok(members)
    }
}
