//! The package index that pip or uv is set to use.

use std::path::{Path, PathBuf};

use super::paths::{user_folder, variable};
use crate::base::tree::Node;
use crate::base::{Result, Text, os};

/// A tool's file among the user's settings, and then among the machine's.
fn settings_files(name: &str) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let user = user_folder(os::USER_SETTINGS);
    let machine = variable(os::MACHINE_SETTINGS.0).unwrap_or(os::MACHINE_SETTINGS.1.into());
    (
        user.iter().map(|one| one.join(name)).collect(),
        std::env::split_paths(&machine).map(|one| one.join(name)).collect(),
    )
}

/// In the order in which they count.
fn pip_files() -> Vec<PathBuf> {
    let named = variable("PIP_CONFIG_FILE");
    if named.as_deref() == Some(Path::new("/dev/null")) {
        return Vec::new();
    }
    let (mut user, machine) = settings_files(&format!("pip/{}", os::PIP_SETTINGS));
    let old = if os::IS_WINDOWS { "pip/pip.ini" } else { ".pip/pip.conf" };
    user.extend(std::env::home_dir().map(|home| home.join(old)));
    if named.as_ref().is_some_and(|file| file.exists()) {
        user.clear();
    }
    let environment = variable("VIRTUAL_ENV").or(variable("CONDA_PREFIX")).map(|prefix| prefix.join(os::PIP_SETTINGS));
    named.into_iter().chain(environment).chain(user).chain(["/etc/pip.conf".into()]).chain(machine).collect()
}

/// These files may hold passwords, so no message quotes them.
fn read(path: &Path) -> Result<Option<std::sync::Arc<Text>>> {
    path.is_file().then(|| Ok(Text::read(path, &path.display().to_string())?.private())).transpose()
}

/// A command's own section counts before `[global]`, in whichever file.
fn from_pip() -> Result<Option<String>> {
    let mut files = Vec::new();
    for path in pip_files() {
        let Some(text) = read(&path)? else { continue };
        let options =
            ini::ParseOption { enabled_escape: false, enabled_indented_mutiline_value: true, ..Default::default() };
        let damaged = |error: ini::ParseError| {
            invalid!("{}:{}: pip cannot read this line", text.name, error.line).help("write `key = value`")
        };
        files.push(ini::Ini::load_from_str_opt(&text.body, options).map_err(damaged)?);
    }
    let within = |section| {
        files
            .iter()
            .find_map(|file| ["index-url", "index_url"].iter().find_map(|key| file.get_from(Some(section), key)))
    };
    Ok(within("install").or(within("global")).map(|url| url.trim().to_owned()))
}

fn from_uv(path: &Path) -> Result<Option<String>> {
    let Some(text) = read(path)? else { return Ok(None) };
    let tree = Node::parse(&text)?;
    let settings =
        if path.ends_with("pyproject.toml") { tree.get("tool").and_then(|tool| tool.get("uv")) } else { Some(&tree) };
    let Some(settings) = settings else { return Ok(None) };
    for index in settings.items_at("index")? {
        if index.flag_at("default")? == Some(true) {
            return index.string_at("url");
        }
    }
    let for_pip = settings.get("pip").map(|pip| pip.string_at("index-url")).transpose()?.flatten();
    Ok(for_pip.or(settings.string_at("index-url")?))
}

fn first_of_uv(paths: impl IntoIterator<Item = PathBuf>) -> Result<Option<String>> {
    paths.into_iter().find_map(|path| from_uv(&path).transpose()).transpose()
}

/// `None` if neither tool is set to another index than its own default.
pub fn python_index(project: &Path) -> Result<Option<String>> {
    if let Some(value) = ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"].into_iter().find_map(variable) {
        let value = value.to_string_lossy();
        // uv takes `NAME=URL` too.
        let named = value.split_once('=').filter(|(name, _)| !name.contains('/'));
        return Ok(Some(named.map_or(&*value, |(_, url)| url).to_owned()));
    }
    let (user, machine) = settings_files("uv/uv.toml");
    let (near, far) = match variable("UV_CONFIG_FILE") {
        Some(named) => (vec![named], Vec::new()),
        None if variable("UV_NO_CONFIG")
            .is_some_and(|value| !["0", "false"].iter().any(|no| value == Path::new(no))) =>
        {
            Default::default()
        }
        None => (
            vec![project.join("uv.toml"), project.join("pyproject.toml")],
            [user, machine, vec!["/etc/uv/uv.toml".into()]].concat(),
        ),
    };
    match first_of_uv(near)? {
        Some(index) => Ok(Some(index)),
        None => from_pip()?.map_or_else(|| first_of_uv(far), |index| Ok(Some(index))),
    }
}
