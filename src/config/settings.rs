//! The user's own configuration: what belongs to a machine, and never reaches a lock or a result.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;
use url::Url;

use crate::base::tree::Node;
use crate::base::{Result, Text};

#[derive(Clone)]
pub enum Credential {
    Token(String),
    Password { user: String, password: String },
}

#[derive(Default)]
pub struct Settings {
    pub store: PathBuf,
    /// Keeps downloaded archives, for several stores to share.
    pub downloads: Option<PathBuf>,
    pub caches: Vec<super::CacheConfig>,
    pub remote: super::RemoteConfig,
    pub mirrors: BTreeMap<String, Url>,
    /// By URL prefix.
    pub credentials: Vec<(Url, Credential)>,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn user_folder(xdg: &str, fallback: &str) -> Option<PathBuf> {
    variable(xdg).or_else(|| Some(std::env::home_dir()?.join(fallback))).map(|folder| folder.join("cudabuild"))
}

pub(super) fn user_path(base: &std::path::Path, text: &str) -> PathBuf {
    let at_home = text.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    at_home.unwrap_or_else(|| base.join(text))
}

impl Settings {
    /// Relative paths in the environment start from `here`.
    pub fn load(here: &std::path::Path) -> Result<Self> {
        let named = variable("CUDABUILD_CONFIG").map(|path| here.join(path));
        let usual =
            || Some(user_folder("XDG_CONFIG_HOME", ".config")?.join("config.toml")).filter(|path| path.exists());
        let path = named.or_else(usual);
        let tree = match &path {
            Some(path) => read_private(path)?,
            None => Node::default(),
        };
        tree.keys("store downloads mirrors credentials caches remote")?;
        let beside = path.as_ref().and_then(|path| path.parent()).unwrap_or("".as_ref());
        let folder = |key: &str| tree.string_at(key).map(|text| text.map(|text| user_path(beside, &text)));
        let store =
            variable("CUDABUILD_STORE").or(folder("store")?).or_else(|| user_folder("XDG_CACHE_HOME", ".cache"));
        let store =
            store.ok_or_else(|| invalid!("there is no home folder for the store").help("set CUDABUILD_STORE"))?;
        let mut settings = Self { store: here.join(store), downloads: folder("downloads")?, ..Self::default() };
        settings.caches = super::CacheConfig::read_all(&tree, beside, true)?;
        if let Some(remote) = tree.get("remote") {
            settings.remote = super::RemoteConfig::read(remote, beside)?;
        }
        if let Some(mirrors) = tree.get("mirrors") {
            for mirror in mirrors.keys("conda-forge nvidia pypi crates")?.entries()? {
                let url = settings.address(&mirror.text()?, mirror)?;
                settings.mirrors.insert(mirror.key.value.clone(), url);
            }
        }
        for entry in tree.section("credentials")? {
            entry.keys("token token-env user password password-env")?;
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

    /// Parses a folder's address. A password in it moves to the credentials, so that no message can show it.
    fn address(&mut self, text: &str, node: &Node) -> Result<Url> {
        let bad = || {
            invalid!("{}: this is not an address", node.origin).help("write it in full, as in \"https://host/path\"")
        };
        let mut url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).map_err(|_| bad())?;
        self.credentials.extend(Credential::take_from(&mut url).map(|credential| (url.clone(), credential)));
        Ok(url)
    }
}

impl Credential {
    /// The `Authorization` header for `url`, from the longest prefix that it starts with.
    pub fn header(credentials: &[(Url, Self)], url: &Url) -> Option<http::HeaderValue> {
        let matching = credentials.iter().filter(|(prefix, _)| url.as_str().starts_with(prefix.as_str()));
        let text = match &matching.max_by_key(|(prefix, _)| prefix.as_str().len())?.1 {
            Self::Token(token) => format!("Bearer {token}"),
            Self::Password { user, password } => {
                format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}")))
            }
        };
        let mut value = http::HeaderValue::from_str(&text).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    pub fn take_from(url: &mut Url) -> Option<Self> {
        let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (decode(url.username()), decode(url.password().unwrap_or_default()));
        url.set_username("").and(url.set_password(None)).ok()?;
        (!user.is_empty() || !password.is_empty()).then_some(Self::Password { user, password })
    }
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
