//! `[remote]` in the user's configuration: a cluster that speaks the Remote Execution API.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use url::Url;

use super::paths::user_path;
use crate::base::Result;
use crate::base::tree::Node;

#[derive(Clone)]
pub struct RemoteConfig {
    /// Has no path. `None` if `[remote]` has no `url`.
    pub url: Option<Url>,
    pub instance: String,
    /// Their values are secrets.
    pub headers: BTreeMap<String, String>,
    pub properties: BTreeMap<String, String>,
    /// PEM files: a CA certificate to trust, and the client's certificate and key.
    pub authority: Option<PathBuf>,
    pub identity: Option<(PathBuf, PathBuf)>,
    pub only: bool,
    /// Whether objects and targets that were built locally are pushed to the cluster's cache.
    pub push: bool,
    pub jobs: usize,
    /// How long to wait while no worker runs any step, before falling back to local execution.
    pub patience: Duration,
}

impl Default for RemoteConfig {
    fn default() -> Self {
        Self {
            url: None,
            instance: String::new(),
            headers: BTreeMap::new(),
            properties: BTreeMap::new(),
            authority: None,
            identity: None,
            only: false,
            push: true,
            jobs: 64,
            patience: Duration::from_secs(60),
        }
    }
}

impl RemoteConfig {
    /// Errors never quote `text`, as it may contain a password.
    pub fn address(text: &str) -> Result<Url> {
        let is_plain = |url: &Url| {
            let has_more =
                !url.path().trim_matches('/').is_empty() || url.query().is_some() || url.authority().contains('@');
            ["grpc", "grpcs"].contains(&url.scheme()) && url.has_host() && !has_more
        };
        let bad = || {
            invalid!("this is not a remote execution URL")
                .help("write grpc://HOST:PORT or grpcs://HOST; the instance and any token have settings of their own")
        };
        Ok(Url::parse(text).ok().filter(is_plain).ok_or_else(bad)?.join("/")?)
    }

    pub(super) fn read(node: &Node, base: &Path) -> Result<Self> {
        node.keys(&[
            "url",
            "instance",
            "headers",
            "properties",
            "authority",
            "certificate",
            "key",
            "only",
            "push",
            "jobs",
            "patience",
        ])?;
        let usual = Self::default();
        let path = |key| node.string_at(key).map(|text| Some(user_path(base, &text?)));
        let number = |key: &str| {
            let parse = |entry: &Node| {
                entry
                    .text()?
                    .value
                    .parse::<u32>()
                    .ok()
                    .filter(|count| *count > 0)
                    .map(|count| count as usize)
                    .ok_or_else(|| entry.expected("a number above 0"))
            };
            node.get(key).map(parse).transpose()
        };
        let mut headers = BTreeMap::new();
        for header in node.section("headers")? {
            if !header.is_table() {
                headers.insert(header.key.value.clone(), header.text()?.value);
            } else if let Ok(value) = std::env::var(&*header.keys(&["env"])?.require("env")?.text()?) {
                headers.insert(header.key.value.clone(), value);
            }
        }
        let identity = match path("certificate")? {
            Some(certificate) => Some((certificate, user_path(base, &node.require("key")?.text()?))),
            None => None,
        };
        let property = |entry: &Node| Ok((entry.key.value.clone(), entry.text()?.value));
        let address =
            |text: crate::base::Spanned<String>| Self::address(&text).map_err(|error| error.at(&text.origin, ""));
        Ok(Self {
            url: node.text_at("url")?.map(address).transpose()?,
            instance: node.string_at("instance")?.unwrap_or_default(),
            properties: node.section("properties")?.into_iter().map(property).collect::<Result<_>>()?,
            authority: path("authority")?,
            only: node.flag_at("only")?.unwrap_or(usual.only),
            push: node.flag_at("push")?.unwrap_or(usual.push),
            jobs: number("jobs")?.unwrap_or(usual.jobs),
            patience: number("patience")?.map_or(usual.patience, |seconds| Duration::from_secs(seconds as u64)),
            headers,
            identity,
        })
    }

    /// These settings if they were written for `url`'s server. Otherwise the instance, headers, properties and
    /// certificates are reset, so that no token goes to another server.
    pub fn aimed_at(&self, url: &Url) -> Self {
        let server = |url: &Url| url[..url::Position::AfterPort].to_owned();
        let own = self.url.as_ref().is_some_and(|own| server(own) == server(url));
        let usual =
            Self { only: self.only, jobs: self.jobs, push: self.push, patience: self.patience, ..Self::default() };
        Self { url: url.join("/").ok(), ..if own { self.clone() } else { usual } }
    }
}
