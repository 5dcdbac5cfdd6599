//! The places that wheels are looked for in.

use std::collections::BTreeMap;
use std::path::Path;

use url::Url;

use crate::base::Result;
use crate::config::paths::user_path;

#[derive(Clone)]
pub struct Listing {
    pub url: Url,
    /// It is one directory or page of files, and not an index with a page for each project.
    pub is_flat: bool,
    /// What names it, for messages.
    pub setting: String,
    /// The statuses besides 404 by which it says that it lacks a project.
    pub absent: Vec<u16>,
}

/// Where a default index was set. If both tools have one, the first of these counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Variable,
    Project,
    PipFile,
    UvFile,
}

#[derive(Default)]
pub struct PythonIndexes {
    /// The first of these that has a project is the only index for it.
    pub first: Vec<Listing>,
    /// These are searched together with the default index.
    pub pooled: Vec<Listing>,
    /// `find-links`, which join any index.
    pub links: Vec<Listing>,
    pub(super) default: Option<(Rank, Listing)>,
    /// The setting that rules the public index out, though none takes its place.
    pub no_public: Option<String>,
    /// The projects that come from one place only, by their normalised names.
    pub assigned: BTreeMap<String, Result<Listing>>,
}

impl Listing {
    /// `address` is a URL, or a path from `base`.
    pub fn new(address: &str, base: &Path, setting: impl Into<String>, is_flat: bool) -> Result<Self> {
        let (path, setting) = (user_path(base, address), setting.into());
        let url = match address.contains("://") || address.starts_with("file:") {
            true => Url::parse(address).ok().filter(|url| ["http", "https", "file"].contains(&url.scheme())),
            false if is_flat || path.is_dir() => Url::from_file_path(std::path::absolute(path)?).ok(),
            false => None,
        };
        let mut url = url.ok_or_else(|| {
            invalid!("{setting} is not a URL or a directory").help("write it in full, as in https://host/simple")
        })?;
        if !is_flat {
            url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        }
        Ok(Self { url, is_flat, setting, absent: Vec::new() })
    }
}

impl PythonIndexes {
    pub fn default_index(&self) -> Option<&Listing> {
        self.default.as_ref().map(|(_, listing)| listing)
    }

    pub(super) fn with(mut self, other: Self) -> Self {
        self.first.extend(other.first);
        self.pooled.extend(other.pooled);
        self.links.extend(other.links);
        self.assigned.extend(other.assigned);
        Self {
            default: self.default.into_iter().chain(other.default).min_by_key(|(rank, _)| *rank),
            no_public: self.no_public.or(other.no_public),
            ..self
        }
    }
}
