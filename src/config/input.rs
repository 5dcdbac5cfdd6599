//! One entry of `[inputs]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::base::secrets::has_credential;
use crate::base::tree::Node;
use crate::base::{Origin, Result, Sha256, Spanned, VersionReq};

const LOCATION_KEYS: [&str; 9] = ["path", "crate", "version", "git", "tag", "branch", "rev", "url", "sha256"];
const OTHER_KEYS: [&str; 2] = ["follows", "ignore-requirements"];

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Path(String),
    Crate { name: String, version: VersionReq },
    Git { address: String, reference: String },
    Url { url: url::Url, sha256: Option<Sha256> },
}

#[derive(Clone, Debug)]
pub struct Input {
    pub location: Location,
    pub origin: Origin,
    /// Its own inputs, each with the one of ours that takes its place.
    pub follows: BTreeMap<String, Spanned<String>>,
    pub ignores_requirements: bool,
    /// The input that it has been replaced by, whose pin it shares.
    pub followed: Option<String>,
    /// For a path that a fetched input names, that input's tree.
    pub(super) confined_to: Option<PathBuf>,
}

impl Input {
    pub fn is_in_a_fetched_tree(&self) -> bool {
        self.confined_to.is_some()
    }

    pub(super) fn read(node: &Node) -> Result<Self> {
        node.keys(&[&LOCATION_KEYS[..], &OTHER_KEYS].concat())?;
        let entries = node.section("follows").map_err(|error| error.help("write follows = { common = \"common\" }"))?;
        Ok(Self {
            location: Location::read(node)?,
            origin: node.origin.clone(),
            follows: entries.into_iter().map(|one| Ok((one.key.value.clone(), one.text()?))).collect::<Result<_>>()?,
            ignores_requirements: node.flag_at("ignore-requirements")?.unwrap_or(false),
            followed: None,
            confined_to: None,
        })
    }
}

impl Location {
    fn read(node: &Node) -> Result<Self> {
        let only = |keys: &[&str]| node.keys(&[keys, &OTHER_KEYS].concat());
        let public = |address: Spanned<String>| match url::Url::parse(&address) {
            Ok(url) if has_credential(&url) => {
                Err(invalid!("{}: this URL contains a credential, which would be written to the lock", address.origin)
                    .help("give it to git, or put it under [credentials] in your cudabuild configuration"))
            }
            _ => Ok(address),
        };
        if let Some(path) = node.string_at("path")? {
            only(&["path"])?;
            Ok(Self::Path(path))
        } else if let Some(address) = node.text_at("git")? {
            only(&["git", "tag", "branch", "rev"])?;
            let reference = match (node.string_at("tag")?, node.string_at("branch")?, node.string_at("rev")?) {
                (Some(tag), None, None) => format!("refs/tags/{tag}"),
                (None, Some(branch), None) => format!("refs/heads/{branch}"),
                (None, None, rev) => rev.unwrap_or("HEAD".to_owned()),
                _ => {
                    return Err(invalid!("input `{}` takes only one of `tag`, `branch` and `rev`", *node.key)
                        .at(&node.origin, ""));
                }
            };
            Ok(Self::Git { address: public(address)?.value, reference })
        } else if let Some(address) = node.text_at("url")? {
            let address = public(address)?;
            let url = address
                .value
                .parse()
                .map_err(|error| invalid!("this is not a URL: {error}").at(&address.origin, ""))?;
            Ok(Self::Url { url, sha256: only(&["url", "sha256"])?.value_at("sha256")? })
        } else if let Some(name) = node.text_at("crate")? {
            only(&["crate", "version"])?;
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
                return Err(invalid!("`{}` is not a valid crate name", *name).at(&name.origin, ""));
            }
            Ok(Self::Crate { name: name.value, version: node.value_at("version")?.unwrap_or_default() })
        } else {
            Err(invalid!("input `{}` has no location", *node.key)
                .at(&node.origin, "")
                .help("give it `path`, `crate`, `git` or `url`"))
        }
    }
}
