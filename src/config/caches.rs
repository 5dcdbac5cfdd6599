//! `[[caches]]`, in a manifest or in the user's configuration.

use std::path::{Path, PathBuf};

use url::Url;

use super::Credential;
use crate::base::tree::Node;
use crate::base::{Result, Spanned};

#[derive(Clone)]
pub struct CacheConfig {
    /// Without any user name or password, which are in `credential`.
    pub url: Url,
    pub credential: Option<Credential>,
    /// Whether the user's configuration or command line names it, and not just a manifest.
    pub is_users: bool,
    /// The trusted public keys: those from the user's configuration, then those from a manifest.
    pub users_keys: Vec<Spanned<String>>,
    pub projects_keys: Vec<Spanned<String>>,
    /// The file of the secret key that pushes sign with.
    pub key: Option<PathBuf>,
    pub unsigned: bool,
    pub push: bool,
    pub instance_credentials: bool,
    /// Set if the same server is also used for remote execution.
    pub remote: Option<super::RemoteConfig>,
}

impl CacheConfig {
    /// A relative directory is resolved against `base`.
    pub fn new(address: &str, base: &Path) -> Result<Self> {
        let bad = || {
            invalid!("this is not a cache URL")
                .help("write a directory, https://HOST/PATH, grpcs://HOST/INSTANCE, or s3://BUCKET/PATH?endpoint=URL&region=NAME")
        };
        let mut url = if address.contains("://") {
            Url::parse(address).map_err(|_| bad())?
        } else {
            let directory = std::path::absolute(base.join(address))?;
            // Parsing it again resolves `..`.
            Url::from_directory_path(directory).map_err(|()| bad())?.as_str().parse()?
        };
        let is_known = match url.scheme() {
            "s3" => url.query_pairs().all(|(name, _)| name == "endpoint" || name == "region"),
            scheme => ["file", "http", "https", "grpc", "grpcs"].contains(&scheme),
        };
        if !is_known {
            return Err(bad());
        }
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        let credential = Credential::take_from(&mut url);
        Ok(Self {
            url,
            credential,
            is_users: true,
            users_keys: Vec::new(),
            projects_keys: Vec::new(),
            key: None,
            unsigned: false,
            push: false,
            instance_credentials: false,
            remote: None,
        })
    }

    /// A manifest is untrusted, so it may only specify caches to read from and public keys.
    pub(super) fn read_all(tree: &Node, base: &Path, is_users: bool) -> Result<Vec<Self>> {
        let read = |node: &Node| {
            node.keys(&["url", "trust", "key", "unsigned", "push", "instance-credentials"])?;
            if let Some(entry) =
                node.entries()?.find(|entry| !is_users && !["url", "trust"].contains(&entry.key.as_str()))
            {
                let error = invalid!("a project cannot set `{}` for a cache", *entry.key).at(&entry.key.origin, "");
                return Err(error.help("set it in your own cudabuild configuration"));
            }
            let address = node.require("url")?.text()?;
            let flag = |name| node.flag_at(name).map(|flag| flag == Some(true));
            let keys = node.texts_at("trust")?;
            let (users_keys, projects_keys) = if is_users { (keys, Vec::new()) } else { (Vec::new(), keys) };
            Ok(Self {
                is_users,
                users_keys,
                projects_keys,
                key: node.string_at("key")?.map(|path| super::paths::user_path(base, &path)),
                unsigned: flag("unsigned")?,
                push: flag("push")?,
                instance_credentials: flag("instance-credentials")?,
                ..Self::new(&address, base).map_err(|error| error.context(&address.origin))?
            })
        };
        tree.items_at("caches")?.iter().map(read).collect()
    }

    /// Merges entries with the same URL, in the order of their first appearance.
    pub fn merge(all: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for one in all {
            let Some(known) = merged.iter_mut().find(|known| known.url == one.url) else {
                merged.push(one);
                continue;
            };
            known.users_keys.extend(one.users_keys);
            known.projects_keys.extend(one.projects_keys);
            known.key = known.key.take().or(one.key);
            known.credential = match (known.is_users, one.is_users) {
                (true, false) => known.credential.take(),
                (false, true) => one.credential,
                _ => known.credential.take().or(one.credential),
            };
            known.is_users |= one.is_users;
            known.remote = known.remote.take().or(one.remote);
            known.unsigned |= one.unsigned;
            known.push |= one.push;
            known.instance_credentials |= one.instance_credentials;
        }
        merged
    }
}
