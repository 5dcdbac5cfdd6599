//! A range on CUDA, a library or a tool, with where it came from.

use std::fmt;

use crate::base::{Error, Origin, Published, Spanned, Version, VersionReq};
use crate::config::{Config, InputRange, Subject, TORCH};

#[derive(Clone, Debug)]
pub enum Range {
    Numbers(VersionReq),
    Python(pep440_rs::VersionSpecifiers),
}

#[derive(Clone, Debug)]
pub struct Requirement {
    pub subject: Subject,
    pub range: Range,
    /// A package's metadata has none.
    pub origin: Origin,
    /// Who requires it, for a message.
    pub by: String,
    /// It holds only if something else requires the subject.
    pub is_constraint: bool,
}

impl Range {
    /// The lower bound of a wheel's requirement.
    pub fn oldest(&self) -> Option<Version> {
        let Self::Python(range) = self else { return None };
        let lower = range.iter().filter(|bound| !bound.operator().to_string().starts_with(['<', '!']));
        lower.map(|bound| Published::Python(bound.version().clone()).numbers()).max()
    }

    pub fn allows(&self, version: &Published) -> bool {
        match self {
            Self::Numbers(range) => range.is_any() || range.allows(&version.numbers()),
            Self::Python(range) => range.contains(&version.as_python()),
        }
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Numbers(range) => range.fmt(f),
            Self::Python(range) if range.is_empty() => f.pad("*"),
            Self::Python(range) => range.fmt(f),
        }
    }
}

impl Requirement {
    pub fn new(subject: Subject, range: &Spanned<VersionReq>, by: impl Into<String>) -> Self {
        Self {
            subject,
            range: Range::Numbers(range.value.clone()),
            origin: range.origin.clone(),
            by: by.into(),
            is_constraint: false,
        }
    }

    /// For asking whether one version could be locked.
    pub fn exactly(subject: Subject, version: &Version) -> Self {
        Self::new(subject, &Spanned::by_default(VersionReq::exactly(version.clone())), "the question")
    }

    pub fn of_input(one: &InputRange) -> Self {
        Self::new(one.subject.clone(), &one.range, &one.by)
    }

    /// Those of the manifest, its overlays and its inputs. CUDA comes first, and then torch, which binds the others.
    pub fn all(config: &Config) -> Vec<Self> {
        let mut own = vec![(Subject::Cuda, &config.cuda)];
        own.extend(config.libraries.iter().map(|(name, one)| (Subject::Library(name.clone()), &one.version)));
        own.extend(config.tools.iter().map(|(name, range)| (Subject::Tool(name.clone()), range)));
        own[1..].sort_by_key(|(subject, _)| config.torch().is_none() || *subject != Subject::Library(TORCH.to_owned()));
        // What only an input declares is in both lists.
        let by = |range: &Spanned<VersionReq>| {
            let theirs = config.input_ranges.iter().find(|one| one.range.origin.is_same_place(&range.origin));
            theirs.map_or("the project", |one| &one.by).to_owned()
        };
        let own = own.into_iter().map(|(subject, range)| Self::new(subject, range, by(range)));
        own.chain(config.input_ranges.iter().map(Self::of_input)).collect()
    }

    /// Adds itself to an error, unless that names it already.
    pub fn label(&self, error: Error) -> Error {
        let text = format!("{} requires {} {}", self.by, self.subject, self.range);
        match self.origin.place() {
            None => error.note(text),
            Some(_) if error.points_at(&self.origin) => error,
            Some(_) => error.at(&self.origin, text),
        }
    }
}

/// The error for requirements that cannot hold together. It names only those that `can_hold` needs to say no.
pub fn contradiction(mut all: Vec<&Requirement>, can_hold: impl Fn(&[&Requirement]) -> bool) -> Error {
    for at in (0..all.len()).rev() {
        let one = all.remove(at);
        if all.is_empty() || can_hold(&all) {
            all.insert(at, one);
        }
    }
    let subject = all.first().map(|one| one.subject.to_string()).unwrap_or_default();
    let ranges = all.iter().map(|one| format!("\"{}\"", one.range)).collect::<Vec<_>>().join(" and ");
    let error = all.iter().fold(invalid!("no version of {subject} meets {ranges}"), |error, one| one.label(error));
    if all.iter().any(|one| one.by.starts_with("input ")) {
        return error.help("change one of the ranges, or set `ignore-requirements = true` on the input");
    }
    error.help("change one of the ranges")
}
