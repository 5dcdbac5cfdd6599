//! The name of a step.

use serde::{Deserialize, Serialize};

/// Names a step for people and for the history of its runs. It is no part of the cache key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Label {
    pub target: String,
    /// The source's path in a step's root. Empty for a step of the whole target.
    pub source: String,
    pub kind: String,
    pub arch: String,
}

impl Label {
    /// For a step of a whole target.
    pub fn of_target(target: &str, kind: &str) -> Self {
        Self { target: target.to_owned(), kind: kind.to_owned(), ..Self::default() }
    }

    /// Another step of the same source.
    pub fn with(&self, kind: &str, arch: &str) -> Self {
        Self { kind: kind.to_owned(), arch: arch.to_owned(), ..self.clone() }
    }

    /// The source as the user names it, or else the target.
    pub fn subject(&self) -> &str {
        if self.source.is_empty() { &self.target } else { self.source.strip_prefix("project/").unwrap_or(&self.source) }
    }
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let subject = self.subject();
        write!(f, "{} of {subject}{}{}", self.kind, if self.arch.is_empty() { "" } else { " for " }, self.arch)
    }
}
