//! Finds the files that a glob matches, entering only the directories in which it could.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use globset::GlobSet;

use super::file::SourceFile;
use super::workspace::{Entry, Listing, Place, Workspace};
use crate::base::{Origin, Result, glob, guard};
use crate::store::MARK;

/// A directory that holds one of these asks to be passed over.
const CACHE_MARKS: [&str; 2] = ["CACHEDIR.TAG", MARK];
/// One that holds one of these was made by CMake or is a Python environment.
const BUILD_MARKS: [&str; 3] = ["CMakeCache.txt", "pyvenv.cfg", "conda-meta"];

struct Pattern {
    whole: GlobSet,
    /// Its parts, with `None` for one that may span directories.
    parts: Vec<(String, Option<GlobSet>)>,
}

impl Pattern {
    fn new(text: &str, origin: &Origin) -> Result<Self> {
        let whole = glob(text, origin)?;
        // A part is no glob by itself where braces hold a `/`.
        let part = |part: &str| (part.to_owned(), if part == "**" { None } else { glob(part, origin).ok() });
        Ok(Self { whole, parts: text.split('/').map(part).collect() })
    }

    /// Whether it could match something in or under a directory.
    fn may_reach(&self, directory: &str) -> bool {
        let mut parts = self.parts.iter();
        for name in directory.split('/') {
            match parts.next() {
                None => return false,
                Some((_, None)) => return true,
                Some((_, Some(glob))) if !glob.is_match(name) => return false,
                Some(_) => {}
            }
        }
        parts.next().is_some()
    }

    /// Whether it asks for a name that a wildcard would pass over. As in a shell, a leading dot must be written.
    fn spells(&self, name: &str) -> bool {
        self.parts.iter().any(|(text, glob)| {
            let has_dot =
                text.starts_with('.') || text.starts_with('{') && (text.contains("{.") || text.contains(",."));
            text == name || name.starts_with('.') && has_dot && glob.as_ref().is_none_or(|glob| glob.is_match(name))
        })
    }
}

/// What a glob found, and what it could not use. Paths are those of a step's root.
#[derive(Default)]
pub struct Matches {
    /// In the order of their paths.
    pub files: Vec<SourceFile>,
    /// The directories that could not be listed, each with the reason.
    pub unreadable: Vec<(String, String)>,
    /// The matches whose paths are not UTF-8.
    pub not_utf8: Vec<PathBuf>,
    /// The build directories and Python environments that were passed over, each with the way to it from the start.
    pub build_directories: Vec<(Place, String)>,
}

pub struct Walker {
    pub workspace: Workspace,
    patterns: Mutex<HashMap<String, Arc<Pattern>>>,
}

struct Walk<'a> {
    workspace: &'a Workspace,
    pattern: &'a Pattern,
    /// Takes a path in a step's root, which ends in `/` for a directory.
    is_wanted: &'a dyn Fn(&str) -> bool,
    /// Links to directories wait until the real directories are done, and each is followed once.
    links: VecDeque<(Place, String)>,
    followed: HashSet<PathBuf>,
    found: Matches,
}

fn holds(listing: &Listing, names: &[&str]) -> bool {
    listing.iter().any(|(name, _)| names.iter().any(|known| name == known))
}

impl Walk<'_> {
    /// `route` leads from the start to `place`, and is empty or ends in `/`.
    fn visit(&mut self, place: &Place, route: &str, is_named: bool) -> Result<()> {
        let listing = match place.directory.listing() {
            Ok(listing) => listing,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let why = format!("{}: {error}", place.on_disk.display());
                self.found.unreadable.push((place.path.clone(), why));
                return Ok(());
            }
            Err(error) => return Err(failed!("cannot list {}: {error}", place.on_disk.display())),
        };
        if !is_named {
            if holds(listing, &CACHE_MARKS) {
                return Ok(());
            }
            // After an in-source run of CMake, the sources are still sources.
            if place.path.ends_with("/node_modules")
                || holds(listing, &BUILD_MARKS) && !holds(listing, &["CMakeLists.txt"])
            {
                self.found.build_directories.push((place.clone(), route.to_owned()));
                return Ok(());
            }
        }
        let mut path = route.to_owned();
        for (raw_name, kind) in listing {
            let name = raw_name.to_string_lossy();
            if (name.starts_with('.') || name == "CMakeFiles") && !self.pattern.spells(&name) {
                continue;
            }
            path.replace_range(route.len().., &name);
            let is_match = !kind.is_dir() && self.pattern.whole.is_match(&path);
            let may_lead_on = !kind.is_file() && self.pattern.may_reach(&path);
            if !is_match && !may_lead_on {
                continue;
            }
            let in_root = format!("{}/{name}", place.path);
            if raw_name.to_str().is_none() {
                self.note_not_utf8(place.on_disk.join(raw_name), &path, &in_root);
                continue;
            }
            match self.workspace.listed_entry(&place.directory, &name, *kind)? {
                Entry::File(disk) if is_match && (self.is_wanted)(&in_root) => {
                    self.found.files.push(place.file(&name, disk))
                }
                Entry::Directory(target) if may_lead_on && (self.is_wanted)(&format!("{in_root}/")) => {
                    let below = place.below(&name, self.workspace.directory(&target));
                    if kind.is_dir() {
                        self.visit(&below, &format!("{path}/"), self.pattern.spells(&name))?;
                    } else if !place.directory.real.starts_with(&target)
                        && self.followed.insert(place.directory.real.join(raw_name))
                    {
                        self.links.push_back((below, format!("{path}/")));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn note_not_utf8(&mut self, on_disk: PathBuf, route: &str, in_root: &str) {
        for entry in walkdir::WalkDir::new(&on_disk).into_iter().flatten().filter(|entry| entry.path().is_file()) {
            let rest = entry.path().to_string_lossy()[on_disk.to_string_lossy().len()..].to_owned();
            if self.pattern.whole.is_match(format!("{route}{rest}")) && (self.is_wanted)(&format!("{in_root}{rest}")) {
                self.found.not_utf8.push(entry.into_path());
            }
        }
    }
}

impl Walker {
    pub fn new(workspace: Workspace) -> Self {
        Self { workspace, patterns: Mutex::default() }
    }

    /// The files under `start` that `glob` matches. `is_wanted` takes a path in a step's root, which ends in `/` for a
    /// directory.
    pub fn find(&self, start: &Place, glob: (&str, &Origin), is_wanted: &dyn Fn(&str) -> bool) -> Result<Matches> {
        self.find_from((start, ""), glob, is_wanted)
    }

    /// The same within one of its `build_directories`.
    pub fn find_from(
        &self,
        (start, route): (&Place, &str),
        (glob, origin): (&str, &Origin),
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Matches> {
        let known = guard(&self.patterns).get(glob).cloned();
        let pattern = match known {
            Some(pattern) => pattern,
            None => Arc::new(Pattern::new(glob, origin)?),
        };
        guard(&self.patterns).insert(glob.to_owned(), pattern.clone());
        let mut walk = Walk {
            workspace: &self.workspace,
            pattern: &pattern,
            is_wanted,
            links: VecDeque::new(),
            followed: HashSet::new(),
            found: Matches::default(),
        };
        walk.visit(start, route, true)?;
        while !walk.links.is_empty() {
            // Which route reaches a link first must not depend on the order of a directory's entries.
            let mut links = Vec::from(std::mem::take(&mut walk.links));
            links.sort_by(|a, b| a.1.cmp(&b.1));
            for (place, route) in links {
                let name = route.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
                walk.visit(&place, &route, pattern.spells(name))?;
            }
        }
        walk.found.files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(walk.found)
    }

    /// Every file under `start`, but for hidden ones and those in build directories.
    pub fn all(&self, start: &Place, is_wanted: &dyn Fn(&str) -> bool) -> Result<Matches> {
        self.find(start, ("**", &Origin::default()), is_wanted)
    }
}

#[cfg(test)]
mod tests;
