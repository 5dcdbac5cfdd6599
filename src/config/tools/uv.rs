//! The settings that uv would take its indexes from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::files::{self, text_variable};
use super::indexes::{Listing, PythonIndexes, Rank};
use crate::base::tree::{Node, Value};
use crate::base::{Result, glob, os};
use crate::config::PYPROJECT;
use crate::config::paths::{user_folder, variable};

/// A table of settings, with the directory that its paths start from.
#[derive(Clone)]
struct Table {
    node: Node,
    folder: PathBuf,
    rank: Rank,
}

struct Index {
    listing: Listing,
    name: Option<String>,
    rank: Rank,
    is_default: bool,
    is_explicit: bool,
}

fn title(node: &Node) -> String {
    format!("uv's `{}` ({})", *node.key, node.origin)
}

fn is_set(name: &str) -> Result<bool> {
    text_variable(name).map_or(Ok(false), |value| files::is_true(name, &value))
}

impl Table {
    fn read(path: &Path, rank: Rank) -> Result<Option<Self>> {
        let Some(text) = files::read(path)? else { return Ok(None) };
        let (tree, folder) = (Node::parse(&text)?, path.parent().unwrap_or(path).to_owned());
        let node =
            if path.ends_with(PYPROJECT) { tree.get("tool").and_then(|tool| tool.get("uv")) } else { Some(&tree) };
        Ok(node.map(|node| Self { node: node.clone(), folder, rank }))
    }

    fn has_member(&self, project: &Path) -> Result<bool> {
        let (Some(workspace), Ok(path)) = (self.node.get("workspace"), project.strip_prefix(&self.folder)) else {
            return Ok(false);
        };
        let lists = |key: &str| {
            let globs = workspace.texts_at(key)?;
            let globs = globs.iter().map(|one| glob(one.trim_start_matches("./").trim_end_matches('/'), &one.origin));
            Result::<bool>::Ok(globs.collect::<Result<Vec<_>>>()?.iter().any(|glob| glob.is_match(path)))
        };
        Ok(lists("members")? && !lists("exclude")?)
    }

    fn listings(&self, key: &str, is_flat: bool) -> Result<Vec<Listing>> {
        let Some(node) = self.node.get(key) else { return Ok(Vec::new()) };
        node.texts()?.iter().map(|address| Listing::new(address, &self.folder, title(node), is_flat)).collect()
    }

    fn indexes(&self) -> Result<Vec<Index>> {
        let index = |node: &Node| {
            let is_flat = node.string_at("format")?.is_some_and(|format| format == "flat");
            let mut listing = Listing::new(&node.require("url")?.text()?, &self.folder, title(node), is_flat)?;
            listing.absent =
                node.strings_at("ignore-error-codes")?.iter().filter_map(|code| code.parse::<u16>().ok()).collect();
            let flag = |name| node.flag_at(name).map(|flag| flag == Some(true));
            let index = Index::new(listing, node.string_at("name")?, self.rank, flag("default")?);
            Ok(Index { is_explicit: flag("explicit")?, ..index })
        };
        self.node.items_at("index")?.iter().map(index).collect()
    }
}

impl Index {
    fn new(mut listing: Listing, name: Option<String>, rank: Rank, is_default: bool) -> Self {
        let login = |part: &str| {
            let name = name.as_ref()?.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            text_variable(&format!("UV_INDEX_{name}_{part}")).map(|text| text.replace('%', "%25").replace('\n', ""))
        };
        // A `file:` URL takes neither, and needs neither.
        _ = login("USERNAME").map(|user| listing.url.set_username(&user));
        _ = login("PASSWORD").map(|password| listing.url.set_password(Some(&password)));
        Self { listing, name, rank, is_default, is_explicit: false }
    }
}

/// The `[tool.uv]` of the nearest project, and then that of the workspace that it is a member of.
fn projects(start: &Path) -> Result<Vec<Table>> {
    let mut paths = start.ancestors().map(|folder| folder.join(PYPROJECT)).filter(|path| path.is_file());
    let Some(own) = paths.next() else { return Ok(Vec::new()) };
    let mut tables = Vec::from_iter(Table::read(&own, Rank::Project)?);
    if let Some(above) = paths.next().map(|path| Table::read(&path, Rank::Project)).transpose()?.flatten()
        && above.has_member(own.parent().unwrap_or(start))?
    {
        tables.push(above);
    }
    Ok(tables)
}

/// The first counts most. Each `[pip]` table overrides every file's top level.
fn tables(start: &Path) -> Result<Vec<Table>> {
    let first =
        |paths: Vec<PathBuf>, rank| paths.iter().find_map(|path| Table::read(path, rank).transpose()).transpose();
    let found = match variable("UV_CONFIG_FILE") {
        Some(named) if !named.is_file() => {
            return Err(invalid!("UV_CONFIG_FILE names no file").help("correct it, or unset it"));
        }
        Some(named) => vec![Table::read(&named, Rank::Project)?],
        None if is_set("UV_NO_CONFIG")? => Vec::new(),
        None => vec![
            first(
                start.ancestors().flat_map(|one| [one.join("uv.toml"), one.join(PYPROJECT)]).collect(),
                Rank::Project,
            )?,
            first(user_folder(os::USER_SETTINGS).iter().map(|one| one.join("uv/uv.toml")).collect(), Rank::UvFile)?,
            first([files::of_machine("uv/uv.toml"), vec!["/etc/uv/uv.toml".into()]].concat(), Rank::UvFile)?,
        ],
    };
    let for_pip =
        found.iter().flatten().filter_map(|one| Some(Table { node: one.node.get("pip")?.clone(), ..one.clone() }));
    Ok(for_pip.chain(found.iter().flatten().cloned()).collect())
}

/// In the order in which uv searches them, but for the default, which is last.
fn all_indexes(tables: &[Table]) -> Result<Vec<Index>> {
    let mut all = Vec::new();
    let variables =
        [("UV_DEFAULT_INDEX", true), ("UV_INDEX", false), ("UV_EXTRA_INDEX_URL", false), ("UV_INDEX_URL", true)];
    for (variable, is_default) in variables {
        for word in text_variable(variable).unwrap_or_default().split_whitespace() {
            let named = word.split_once('=').filter(|(name, _)| !name.contains(['/', ':']));
            let listing = Listing::new(named.map_or(word, |(_, address)| address), Path::new(""), variable, false)?;
            all.push(Index::new(listing, named.map(|(name, _)| name.to_owned()), Rank::Variable, is_default));
        }
    }
    for table in tables {
        all.extend(table.indexes()?);
    }
    for (key, is_default) in [("extra-index-url", false), ("index-url", true)] {
        for table in tables {
            all.extend(
                table.listings(key, false)?.into_iter().map(|one| Index::new(one, None, table.rank, is_default)),
            );
        }
    }
    let mut names = std::collections::BTreeSet::new();
    all.retain(|index| index.name.clone().is_none_or(|name| names.insert(name)));
    Ok(all)
}

/// `[tool.uv.sources]`. One that is more than an index's name is an error, once its project is looked for.
fn assigned(projects: &[Table], indexes: &[Index]) -> Result<BTreeMap<String, Result<Listing>>> {
    let own = projects.iter().map(Table::indexes).collect::<Result<Vec<_>>>()?;
    let mut assigned = BTreeMap::new();
    for entry in projects.iter().map(|project| project.node.section("sources")).collect::<Result<Vec<_>>>()?.concat() {
        let source = match &entry.value {
            Value::List(items) if items.len() == 1 => &items[0],
            _ => entry,
        };
        let name = source.keys(&["index"]).and_then(|source| source.string_at("index")).ok().flatten();
        let index = indexes.iter().chain(own.iter().flatten()).find(|index| name.is_some() && index.name == name);
        let listing = index.map(|index| index.listing.clone()).ok_or_else(|| {
            invalid!("{}: cudabuild cannot follow `{}` of [tool.uv.sources]", entry.origin, *entry.key)
                .help("name one of the project's indexes there, with no marker, or set `index` on the library")
        });
        assigned.entry(entry.key.to_lowercase().replace(['_', '.'], "-")).or_insert(listing);
    }
    Ok(assigned)
}

pub fn indexes(project: &Path) -> Result<PythonIndexes> {
    let project = std::path::absolute(project.join("."))?;
    let projects = projects(&project)?;
    let workspace = projects.iter().find(|table| table.node.get("workspace").is_some());
    let tables = tables(workspace.map_or(&project, |table| &table.folder))?;
    let setting = |key: &str| tables.iter().find_map(|table| table.node.get(key));
    let is_on = |key: &str| setting(key).filter(|node| matches!(node.value, Value::Flag(true)));
    let mut found = PythonIndexes::default();
    for address in text_variable("UV_FIND_LINKS").iter().flat_map(|list| list.split(',')) {
        found.links.push(Listing::new(address.trim(), Path::new(""), "UV_FIND_LINKS", true)?);
    }
    for table in &tables {
        found.links.extend(table.listings("find-links", true)?);
    }
    if let Some(node) = is_on("no-index") {
        return Ok(PythonIndexes { no_public: Some(title(node)), ..found });
    }
    let indexes = all_indexes(&tables)?;
    if !is_set("UV_NO_SOURCES")? && is_on("no-sources").is_none() {
        found.assigned = assigned(&projects, &indexes)?;
    }
    match indexes.iter().find(|index| index.is_default) {
        Some(index) if index.is_explicit => found.no_public = Some(index.listing.setting.clone()),
        index => found.default = index.map(|index| (index.rank, index.listing.clone())),
    }
    let extra =
        Vec::from_iter(indexes.into_iter().filter(|one| !one.is_default && !one.is_explicit).map(|one| one.listing));
    let strategy = setting("index-strategy").map(Node::text).transpose()?.map(|text| text.value);
    match text_variable("UV_INDEX_STRATEGY").or(strategy).as_deref() {
        None | Some("first-index") => found.first = extra,
        Some("unsafe-best-match") => found.pooled = extra,
        Some(_) if extra.is_empty() => {}
        Some(other) => {
            let error = invalid!("cudabuild cannot follow uv's `index-strategy` \"{other}\"");
            return Err(error.help("set UV_INDEX_STRATEGY to first-index or unsafe-best-match"));
        }
    }
    Ok(found)
}
