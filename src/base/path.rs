//! A path that is known to stay inside the directory it is joined to.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::{Error, Result};

/// Relative, with no `.` or `..` part. Empty means the directory itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelPath(String);

impl RelPath {
    /// From a path with this system's separators.
    pub fn of(path: &Path) -> Option<Self> {
        path.to_str()?.replace(std::path::MAIN_SEPARATOR, "/").parse().ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn parent(&self) -> Self {
        Self(self.0.rsplit_once('/').map_or("", |(parent, _)| parent).to_owned())
    }

    pub fn join(&self, rest: &str) -> Result<Self> {
        if rest.starts_with('/') || self.is_empty() { rest.parse() } else { format!("{self}/{rest}").parse() }
    }
}

impl FromStr for RelPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.starts_with('/') {
            return Err(invalid!("`{text}` is an absolute path"));
        }
        if text.contains('\0') {
            return Err(invalid!("{text:?} contains a NUL"));
        }
        let mut parts = Vec::new();
        for part in text.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop().ok_or_else(|| invalid!("`{text}` escapes its directory through `..`"))?),
                part => parts.push(part),
            }
        }
        Ok(Self(parts.join("/")))
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl AsRef<Path> for RelPath {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

serde_as_text!(RelPath);

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn never_climbs_and_is_stable(text in "(\\.\\.|\\.|a|b|/){0,12}") {
            if let Ok(path) = text.parse::<RelPath>() {
                assert!(!path.0.starts_with('/') && path.0.split('/').all(|part| part != ".."));
                assert_eq!(path.0.parse::<RelPath>().unwrap(), path);
            }
        }
    }
}
