//! The variables that the AWS tools read.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use object_store::aws::AmazonS3ConfigKey as Key;

/// The environment, less its empty variables: CI gives an empty one for a secret that is not set.
#[derive(Clone)]
pub(super) struct Variables(BTreeMap<String, String>);

impl FromIterator<(String, String)> for Variables {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().filter(|(_, value)| !value.trim().is_empty()).collect())
    }
}

impl Variables {
    pub fn of_process() -> Self {
        let text = |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
        std::env::vars_os().filter_map(text).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// With `~/` replaced.
    pub fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("~/").map_or(name.into(), |rest| Path::new(self.get("HOME").unwrap_or("/")).join(rest))
    }

    pub fn settings(&self) -> impl Iterator<Item = (Key, &String)> {
        let own = self.0.iter().filter(|(name, _)| name.starts_with("AWS_"));
        own.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)))
    }
}
