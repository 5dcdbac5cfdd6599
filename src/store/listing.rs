//! The entries of a tree, and where its symbolic links lead.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::FileRef;
use crate::base::{RelPath, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    File(FileRef),
    Link(String),
}

pub type Listing = BTreeMap<RelPath, Entry>;

/// A file by a path through a link, then by its own.
type Linked = (RelPath, RelPath, FileRef);

/// Follows a chain of links as the kernel would. `None` if it leaves the tree. A loop ends at a link.
pub(super) fn follow(listing: &Listing, path: &RelPath) -> Option<RelPath> {
    let mut pending: Vec<&str> = path.as_str().split('/').rev().collect();
    let mut reached = RelPath::default();
    for _ in 0..4096 {
        let Some(part) = pending.pop() else { return Some(reached) };
        let next = reached.join(part).ok()?;
        match listing.get(&next) {
            Some(Entry::Link(target)) => pending.extend(target.split('/').rev()),
            _ => reached = next,
        }
    }
    Some(path.clone())
}

/// Each entry below a directory, with the rest of its path.
fn below<'a>(listing: &'a Listing, directory: &RelPath) -> impl Iterator<Item = (&'a RelPath, &'a str)> + use<'a> {
    let start = if directory.is_empty() { String::new() } else { format!("{directory}/") };
    let (own, length) = (directory.to_string(), start.len());
    let paths = listing.range(directory.clone()..).map(|(path, _)| path);
    let near = paths.take_while(move |path| path.as_str().starts_with(&own));
    near.filter(move |path| path.as_str().starts_with(&start)).map(move |path| (path, &path.as_str()[length..]))
}

/// The files that a link stands for. Links to directories within a linked directory could go on for ever, so they are
/// only named.
pub(super) fn files_behind(listing: &Listing, link: &RelPath) -> Result<(Vec<Linked>, Vec<RelPath>)> {
    let (mut files, mut directories) = (Vec::new(), Vec::new());
    let Some(target) = follow(listing, link) else { return Ok((files, directories)) };
    if let Some(Entry::File(file)) = listing.get(&target) {
        return Ok((vec![(link.clone(), target, *file)], directories));
    }
    for (path, rest) in below(listing, &target) {
        let Some(real) = follow(listing, path) else { continue };
        match listing.get(&real) {
            Some(Entry::File(file)) => files.push((link.join(rest)?, real, *file)),
            _ if below(listing, &real).next().is_some() => directories.push(link.join(rest)?),
            _ => {}
        }
    }
    Ok((files, directories))
}
