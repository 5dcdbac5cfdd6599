//! The address that conda's settings give to conda-forge, and the way there.

use std::path::{Path, PathBuf};

use serde_yaml::Value;
use url::Url;

use super::files::{self, text_variable};
use crate::base::http::{self, Route, Trust};
use crate::base::{Error, Result, os};
use crate::config::paths::{user_path, variable};

const CHANNEL: &str = "conda-forge";
const ADVICE: &str = "set `conda-forge` under [mirrors] in your cudabuild configuration";

/// A file, or the variables.
struct Layer {
    name: String,
    values: Value,
    /// The keys that are marked `#!final`, which no later layer overrides.
    finals: Vec<String>,
}

struct Setting {
    value: String,
    title: String,
}

/// A later one overrides an earlier one.
fn paths() -> Vec<PathBuf> {
    let home = |path: &str| Some(std::env::home_dir()?.join(path));
    let machine = if os::IS_WINDOWS { &["C:/ProgramData/conda"][..] } else { &["/etc/conda", "/var/lib/conda"] };
    let root = variable("CONDA_ROOT").or_else(|| Some(variable("CONDA_EXE")?.parent()?.parent()?.to_owned()));
    let users = [root, variable("XDG_CONFIG_HOME").map(|one| one.join("conda")), home(".config/conda"), home(".conda")];
    let within = |folder: PathBuf| [".condarc", "condarc", "condarc.d"].map(|name| folder.join(name));
    let mut places =
        Vec::from_iter(machine.iter().map(PathBuf::from).chain(users.into_iter().flatten()).flat_map(within));
    places.extend(home(".condarc").into_iter().chain(variable("CONDA_PREFIX").into_iter().flat_map(within)));
    places.extend(text_variable("CONDARC").map(|path| user_path(Path::new(""), &path)));
    let files_at = |place: PathBuf| {
        let Ok(entries) = std::fs::read_dir(&place) else { return vec![place] };
        let mut files = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
        files.retain(|path| path.extension().is_some_and(|end| end == "yml" || end == "yaml"));
        files.sort();
        files
    };
    places.into_iter().flat_map(files_at).collect()
}

fn layers() -> Result<Vec<Layer>> {
    let mut layers = Vec::new();
    for path in paths() {
        let Some(text) = files::read(&path)? else { continue };
        let damaged = |error: serde_yaml::Error| {
            let line = error.location().map_or(1, |place| place.line());
            invalid!("{}:{line}: conda cannot read this line", text.name).help("write YAML, with each key once")
        };
        let mut values: Value = serde_yaml::from_str(&text.body).map_err(damaged)?;
        values.apply_merge().map_err(damaged)?;
        let finals =
            text.body.lines().filter(|line| line.contains("#!final")).filter_map(|line| line.split(':').next());
        layers.push(Layer {
            name: text.name.clone(),
            values,
            finals: finals.map(|key| key.trim().to_owned()).collect(),
        });
    }
    let lists =
        ["channels", "channel", "allowlist_channels", "whitelist_channels", "denylist_channels", "default_channels"];
    for key in lists.into_iter().chain(["channel_alias", "ssl_verify", "verify_ssl"]) {
        let name = format!("CONDA_{}", key.to_uppercase());
        let Some(text) = text_variable(&name) else { continue };
        let value = Value::from_iter(text.split(',').map(str::trim).filter(|item| !item.is_empty()));
        layers.push(Layer {
            name,
            values: Value::Mapping([(key.into(), value)].into_iter().collect()),
            finals: Vec::new(),
        });
    }
    Ok(layers)
}

/// With `$NAME` and `${NAME}` replaced, where that variable is set.
fn expanded(text: &str) -> String {
    let mut parts = text.split('$');
    let head = parts.next().unwrap_or_default().to_owned();
    parts.fold(head, |done, part| {
        let plain = || part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
        let (name, rest) = part.strip_prefix('{').and_then(|rest| rest.split_once('}')).unwrap_or_else(plain);
        done + &text_variable(name).map_or(format!("${part}"), |value| value + rest)
    })
}

/// The texts under any of `keys`, or under `entry` there, by layer. The layer that counts most is first.
fn settings(layers: &[Layer], keys: &[&str], entry: Option<&str>) -> Result<Vec<Vec<Setting>>> {
    let mut found = Vec::new();
    for layer in layers {
        for (key, value) in keys.iter().filter_map(|key| Some((key, layer.values.get(key)?))) {
            let title = format!("conda's `{key}` ({})", layer.name);
            let items = match entry.map_or(Some(value), |entry| value.get(entry)) {
                None if !value.is_mapping() && !value.is_null() => return Err(unknown(&title)),
                None | Some(Value::Null) => continue,
                Some(Value::Sequence(items)) => &items[..],
                Some(one) => std::slice::from_ref(one),
            };
            let setting = |item: &Value| {
                let value = match item {
                    Value::String(text) => expanded(text),
                    Value::Bool(flag) => flag.to_string(),
                    Value::Number(number) => number.to_string(),
                    _ => return Err(unknown(&title)),
                };
                Ok(Setting { value: value.trim_end_matches('/').to_owned(), title: title.clone() })
            };
            found.insert(0, items.iter().map(setting).collect::<Result<_>>()?);
        }
        if layer.finals.iter().any(|key| keys.contains(&key.as_str()) || entry == Some(key)) {
            break;
        }
    }
    Ok(found)
}

fn unknown(title: &str) -> Error {
    invalid!("cudabuild cannot tell from {title} how to reach {CHANNEL}").help(ADVICE)
}

impl Setting {
    fn is_address(&self) -> bool {
        self.value.contains("://") || self.value.starts_with(['/', '~', '.'])
    }

    /// The directory that it names, or one below that.
    fn url(&self, below: &str) -> Result<Url> {
        let url = match self.value.contains("://") {
            true => format!("{}/", self.value).parse().ok(),
            false if self.is_address() => {
                Url::from_directory_path(std::path::absolute(user_path(Path::new(""), &self.value))?).ok()
            }
            false => None,
        };
        let url = url.filter(|url: &Url| ["http", "https", "file"].contains(&url.scheme()));
        url.and_then(|url| url.join(below).ok()).ok_or_else(|| unknown(&self.title))
    }

    fn is_conda_forge(&self) -> bool {
        self.value.rsplit('/').next() == Some(CHANNEL)
    }
}

/// A proxy that conda's settings name comes before the proxy variables, `NO_PROXY` included.
fn route(layers: &[Layer], url: &Url) -> Result<Route> {
    let first = |keys: &[&str], entry: Option<&str>| {
        Result::<_>::Ok(settings(layers, keys, entry)?.into_iter().flatten().next())
    };
    let (scheme, host) = (url.scheme(), url.host_str().unwrap_or_default());
    let mut route = Route::default();
    for entry in [&format!("{scheme}://{host}"), scheme, &format!("all://{host}"), "all"] {
        if let Some(Setting { value, title }) = first(&["proxy_servers"], Some(entry))? {
            let bad =
                || invalid!("{title} has no proxy's address for `{entry}`").help("write an http, https or socks URL");
            route.proxy = Some(http::proxy(&value).ok_or_else(bad)?);
            break;
        }
    }
    if let Some(Setting { value, title }) = first(&["ssl_verify", "verify_ssl"], None)? {
        route.trust = match files::is_true(&title, &value) {
            Ok(is_checked) => (!is_checked).then_some((Trust::Anyone, title)),
            Err(_) if value == "truststore" => None,
            Err(_) => Some((Trust::Only(user_path(Path::new(""), &value)), title)),
        };
    }
    Ok(route)
}

/// `public` is the directory that conda's channels lie in by default.
pub fn conda_forge(public: &Url) -> Result<(Url, Route)> {
    let layers = layers()?;
    let all = |keys: &[&str]| Result::<Vec<_>>::Ok(settings(&layers, keys, None)?.into_iter().flatten().collect());
    let entry =
        |key: &str| Result::<_>::Ok(settings(&layers, &[key], Some(CHANNEL))?.into_iter().next().unwrap_or_default());
    let alias = all(&["channel_alias"])?.first().map_or(Ok(public.clone()), |alias| alias.url(""))?;
    let own = format!("{CHANNEL}/");
    let named = match (&entry("custom_multichannels")?[..], entry("custom_channels")?.first()) {
        ([], Some(custom)) => custom.url(&own)?,
        ([], None) => alias.join(&own)?,
        ([only], _) => only.url("")?,
        ([first, ..], _) => return Err(unknown(&first.title)),
    };
    let place = |channel: &Setting| if channel.is_address() { channel.url("") } else { Ok(named.clone()) };
    let is_it = |channel: &&Setting| channel.is_conda_forge() && (channel.is_address() || channel.value == CHANNEL);
    let mut channels = all(&["channels", "channel"])?;
    if channels.is_empty() || channels.iter().any(|channel| channel.value == "defaults") {
        channels.extend(all(&["default_channels"])?);
    }
    // Anaconda's own channels and those of the alias are known not to be conda-forge under another name.
    let is_unknown = |channel: &&Setting| {
        channel.value.contains("://")
            && !channel.value.contains("/pkgs/")
            && ![public, &alias].iter().any(|base| channel.value.starts_with(base.as_str()))
    };
    let url = match (channels.iter().find(is_it), channels.iter().find(is_unknown)) {
        (Some(channel), _) => place(channel)?,
        (None, Some(other)) if named.as_str().starts_with(public.as_str()) => return Err(unknown(&other.title)),
        _ => named.clone(),
    };
    let lists_it =
        |channel: &&Setting| (channel.is_address() || is_it(channel)) && place(channel).is_ok_and(|its| its == url);
    let (allowed, denied) = (all(&["allowlist_channels", "whitelist_channels"])?, all(&["denylist_channels"])?);
    match denied.iter().find(lists_it).or(allowed.first().filter(|_| !allowed.iter().any(|one| lists_it(&one)))) {
        Some(rule) => {
            Err(invalid!("{} does not allow {CHANNEL}", rule.title).help(format!("allow it there, or {ADVICE}")))
        }
        None => route(&layers, &url).map(|route| (url, route)),
    }
}
