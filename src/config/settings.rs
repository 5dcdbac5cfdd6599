//! The user's configuration: per-machine settings, which never affect a lock or what a program that `realize` builds does.

use std::collections::BTreeMap;
use std::path::PathBuf;

use url::Url;

use super::Credential;
use super::paths::{user_folder, user_path, variable};
use crate::base::tree::Node;
use crate::base::{Result, Text, os, parse_size};

/// Which compiles get trimmed headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub enum Trimming {
    Never,
    #[default]
    WhereItPays,
    Always,
}

impl Trimming {
    const VARIABLE: &str = "CUDABUILD_TRIM_HEADERS";

    fn asked_for() -> Result<Self> {
        match variable(Self::VARIABLE).unwrap_or_default().to_string_lossy().as_ref() {
            "" | "1" => Ok(Self::WhereItPays),
            "0" => Ok(Self::Never),
            "always" => Ok(Self::Always),
            other => Err(invalid!("{} cannot be `{other}`", Self::VARIABLE).help("set it to 0, 1 or always")),
        }
    }

    pub fn is_wanted(self, pays: impl FnOnce() -> bool) -> bool {
        self == Self::Always || self == Self::WhereItPays && pays()
    }

    /// The variable cannot switch on what the manifest forbids.
    pub fn if_allowed(self, is_allowed: bool) -> Self {
        if is_allowed { self } else { Self::Never }
    }
}

#[derive(Default)]
pub struct Settings {
    pub store: PathBuf,
    /// The limit for the store's compile entries, in bytes of disk blocks. 0 is none.
    pub max_cache_size: u64,
    /// Keeps downloaded archives, for several stores to share.
    pub downloads: Option<PathBuf>,
    /// The launcher makes paths below it relative.
    pub base_dir: Option<PathBuf>,
    /// The cores that builds and the launcher's calls share, if not all.
    pub jobs: Option<usize>,
    pub trimming: Trimming,
    /// Whether requests to caches go through the process that keeps their connections open.
    pub uses_relay: bool,
    pub caches: Vec<super::CacheConfig>,
    pub remote: super::RemoteConfig,
    pub mirrors: BTreeMap<String, Url>,
    /// By URL prefix.
    pub credentials: Vec<(Url, Credential)>,
}

impl Settings {
    /// Relative paths in environment variables are resolved against `here`.
    pub fn load(here: &std::path::Path) -> Result<Self> {
        let named = variable("CUDABUILD_CONFIG").map(|path| here.join(path));
        let usual =
            || Some(user_folder(os::USER_SETTINGS)?.join("cudabuild").join("config.toml")).filter(|path| path.exists());
        let path = named.or_else(usual);
        let tree = match &path {
            Some(path) => read_private(path)?,
            None => Node::default(),
        };
        tree.keys(&["store", "max-cache-size", "downloads", "base-dir", "mirrors", "credentials", "caches", "remote"])?;
        let beside = path.as_ref().and_then(|path| path.parent()).unwrap_or("".as_ref());
        let folder = |key: &str| tree.string_at(key).map(|text| text.map(|text| user_path(beside, &text)));
        let store = variable("CUDABUILD_STORE")
            .or(folder("store")?)
            .or_else(|| Some(user_folder(os::USER_CACHES)?.join("cudabuild")));
        let store =
            store.ok_or_else(|| invalid!("there is no home directory for the store").help("set CUDABUILD_STORE"))?;
        let mut settings = Self { store: here.join(store), downloads: folder("downloads")?, ..Self::default() };
        settings.base_dir = variable("CUDABUILD_BASE_DIR").or(folder("base-dir")?).map(|base| here.join(base));
        if let Some(jobs) = variable("CUDABUILD_JOBS") {
            let count = jobs.to_str().and_then(|text| text.parse().ok()).filter(|count| *count > 0);
            let bad = || invalid!("CUDABUILD_JOBS cannot be `{}`", jobs.display()).help("set it to a number of cores");
            settings.jobs = Some(count.ok_or_else(bad)?);
        }
        settings.trimming = Trimming::asked_for()?;
        settings.max_cache_size = max_cache_size(&tree)?;
        settings.caches = super::CacheConfig::read_all(&tree, beside, true)?;
        if let Some(remote) = tree.get("remote") {
            settings.remote = super::RemoteConfig::read(remote, beside)?;
        }
        if let Some(mirrors) = tree.get("mirrors") {
            for mirror in mirrors.keys(&["conda-forge", "nvidia", "pypi", "crates"])?.entries()? {
                let url = settings.address(&mirror.text()?, mirror)?;
                settings.mirrors.insert(mirror.key.value.clone(), url);
            }
        }
        for entry in tree.section("credentials")? {
            entry.keys(&["token", "token-env", "user", "password", "password-env"])?;
            let credential = match (secret(entry, "token")?, secret(entry, "password")?) {
                (Some(token), _) => Credential::Token(token),
                (_, Some(password)) => Credential::Password { user: entry.require("user")?.text()?.value, password },
                _ => continue,
            };
            let prefix = settings.address(&entry.key, entry)?;
            settings.credentials.push((prefix, credential));
        }
        Ok(settings)
    }

    /// Parses a base URL. A password in it moves to the credentials, so that no message can show it.
    fn address(&mut self, text: &str, node: &Node) -> Result<Url> {
        let bad =
            || invalid!("{}: this is not a URL", node.origin).help("write it in full, as in \"https://host/path\"");
        let mut url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).map_err(|_| bad())?;
        if let Some(credential) = Credential::take_from(&mut url) {
            self.credentials.push((url.clone(), credential));
        }
        Ok(url)
    }
}

fn max_cache_size(tree: &Node) -> Result<u64> {
    const HELP: &str = "write a size as in \"500M\" or \"20G\", or 0 for no limit";
    if let Some(text) = variable("CUDABUILD_MAX_CACHE_SIZE") {
        let bad = |_| invalid!("CUDABUILD_MAX_CACHE_SIZE cannot be `{}`", text.display()).help(HELP);
        return parse_size(&text.to_string_lossy()).map_err(bad);
    }
    let Some(text) = tree.text_at("max-cache-size")? else { return Ok(20 << 30) };
    parse_size(&text).map_err(|_| invalid!("`max-cache-size` is not a size").at(&text.origin, "").help(HELP))
}

/// Errors in this file give the line's number but never its text, which may hold a secret.
fn read_private(path: &std::path::Path) -> Result<Node> {
    Node::parse(&Text::read(path, &path.display().to_string())?.private())
}

/// The value of `key`, or of the environment variable that `key-env` names.
fn secret(entry: &Node, key: &str) -> Result<Option<String>> {
    let from_environment = entry.string_at(&format!("{key}-env"))?.and_then(|name| std::env::var(name).ok());
    Ok(entry.string_at(key)?.or(from_environment))
}
