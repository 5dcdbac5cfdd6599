//! Expands a target's globs, and gathers the folders that its sources may include from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use crate::base::{RelPath, Result, Set, nearest, unique};
use crate::config::Target;
use crate::exec::{INPUTS, Kinds, PROJECT, SourceFile, View, Workspace};

/// The folders that paths in a manifest start from: the project's, under the name "", and each input's.
pub struct Roots {
    pub folders: BTreeMap<String, PathBuf>,
    pub workspace: Workspace,
    /// The objects and libraries that each command made.
    pub linkable: BTreeMap<String, Vec<Arc<SourceFile>>>,
}

/// A path of the manifest, as steps see it and as it lies on disk.
struct Located {
    path: String,
    on_disk: PathBuf,
}

impl Located {
    fn join(&self, rest: &str) -> Self {
        let path = if rest.is_empty() { self.path.clone() } else { format!("{}/{rest}", self.path) };
        Self { path, on_disk: if rest.is_empty() { self.on_disk.clone() } else { self.on_disk.join(rest) } }
    }
}

pub struct Sources {
    pub files: Vec<Arc<SourceFile>>,
    /// In the order of the search.
    pub include: Vec<String>,
    pub view: Arc<View>,
}

impl Roots {
    /// The input that a path of the manifest reads from, and the rest of it.
    pub fn split(written: &str) -> (&str, &str) {
        written.rsplit_once(':').filter(|(name, _)| !name.contains('/')).unwrap_or(("", written))
    }

    /// Where the project, or an input, lies in a step's root.
    pub fn top(input: &str) -> String {
        if input.is_empty() { PROJECT.to_owned() } else { format!("{INPUTS}/{}", input.replace(':', "@")) }
    }

    fn locate(&self, written: &Set<String>) -> Result<(Located, RelPath)> {
        let (name, rest) = Self::split(written);
        let Some(folder) = self.folders.get(name) else {
            let known = self.folders.keys().map(String::as_str).filter(|name| !name.is_empty());
            return Err(invalid!("there is no input `{name}`")
                .at(&written.origin, "")
                .suggest(name, known)
                .help("declare it under [inputs]"));
        };
        let rest = rest.replace('\\', "/").parse().map_err(|error: crate::base::Error| {
            error
                .at(&written.origin, "")
                .help("declare an outside folder under [inputs] as NAME = { path = \"...\" }, and write \"NAME:PATH\"")
                .help("for a library of the system, declare its conda-forge package under [libraries]")
        })?;
        let path = Self::top(name);
        Ok((Located { path, on_disk: folder.clone() }, rest))
    }

    fn matcher(root: &Located, pattern: &str, written: &Set<String>) -> Result<impl Fn(&SourceFile) -> bool + use<>> {
        let glob = crate::base::glob(pattern, &written.origin)?;
        let start = format!("{}/", root.path);
        Ok(move |file: &SourceFile| file.path.strip_prefix(&start).is_some_and(|rest| glob.is_match(rest)))
    }

    /// The files that one entry of a list names. That there are none is an error.
    pub fn expand(&self, written: &Set<String>, kinds: Kinds) -> Result<Vec<Arc<SourceFile>>> {
        let (root, pattern) = self.locate(written)?;
        let literal = root.join(pattern.as_str());
        if literal.on_disk.is_file() {
            return Ok(vec![self.workspace.file(literal.path, literal.on_disk)]);
        }
        let fixed = pattern.as_str().find(['*', '?', '[', '{']).map_or(pattern.as_str(), |at| &pattern.as_str()[..at]);
        let base = root.join(fixed.rsplit_once('/').map_or("", |(folder, _)| folder));
        let candidates = match base.on_disk.is_dir() {
            true => self.workspace.files(&base.path, &base.on_disk, kinds)?,
            false => Arc::default(),
        };
        let matches = Self::matcher(&root, pattern.as_str(), written)?;
        let found: Vec<_> = candidates.iter().filter(|file| matches(file)).cloned().collect();
        if !found.is_empty() {
            return Ok(found);
        }
        let error = invalid!("`{}` matches no file", written.value).at(&written.origin, "");
        Err(match nearest(pattern.as_str(), candidates.iter().map(|file| &file.path[root.path.len() + 1..])) {
            _ if literal.on_disk.is_dir() => {
                error.help(format!("it is a folder; write \"{}/**/*.cu\"", written.trim_end_matches('/')))
            }
            Some(path) => error.help(format!("did you mean `{path}`?")),
            None => error.help(format!("paths start from {}", root.on_disk.display())),
        })
    }

    fn folder(&self, written: &Set<String>) -> Result<Located> {
        let (root, rest) = self.locate(written)?;
        let folder = root.join(rest.as_str());
        if !folder.on_disk.is_dir() {
            let error = invalid!("`{}` is not a folder", written.value).at(&written.origin, "");
            return Err(error.help(format!("paths start from {}", root.on_disk.display())));
        }
        Ok(folder)
    }

    /// The files in a folder of the manifest, by their paths within it.
    pub fn within(&self, written: &Set<String>) -> Result<Vec<(String, Arc<SourceFile>)>> {
        let folder = self.folder(written)?;
        let files = self.workspace.folder(&folder.path, &folder.on_disk)?;
        Ok(files.iter().map(|file| (file.path[folder.path.len() + 1..].to_owned(), file.clone())).collect())
    }

    /// A target's `sources`, less its `exclude`.
    pub fn matched(&self, target: &Target) -> Result<Vec<Arc<SourceFile>>> {
        let (mut files, kinds) = (Vec::new(), if target.command.is_some() { Kinds::All } else { Kinds::Text });
        for pattern in &target.sources {
            files.extend(self.expand(pattern, kinds)?);
        }
        for written in &target.exclude {
            let (root, pattern) = self.locate(written)?;
            let (matches, folder) =
                (Self::matcher(&root, pattern.as_str(), written)?, root.join(pattern.as_str()).path + "/");
            files.retain(|file| !matches(file) && !file.path.starts_with(&folder));
        }
        let mut seen = BTreeSet::new();
        files.retain(|file| seen.insert(Arc::as_ptr(file)));
        Ok(files)
    }

    /// `below` are the targets whose public folders reach this one.
    pub fn sources(&self, target: &Target, below: &[&Target]) -> Result<Sources> {
        let files = self.matched(target)?;
        if files.is_empty()
            && (!target.sources.is_empty() || target.deps.is_empty() && target.public_include.is_empty())
        {
            let help =
                if target.sources.is_empty() { "add sources = [\"src/*.cu\"]" } else { "`exclude` removes them all" };
            return Err(invalid!("target `{}` has no sources", target.name).at(&target.origin, "").help(help));
        }

        let public = [target].into_iter().chain(below.iter().copied()).flat_map(|one| &one.public_include);
        let include: Vec<Located> =
            target.include.iter().chain(public).map(|written| self.folder(written)).collect::<Result<_>>()?;
        let mut folders: BTreeMap<String, PathBuf> =
            include.iter().map(|one| (one.path.clone(), one.on_disk.clone())).collect();
        for file in &files {
            let folder = file.path.rsplit_once('/').map_or("", |(folder, _)| folder);
            if !folders.contains_key(folder) {
                folders.insert(folder.to_owned(), file.on_disk.with_file_name(""));
            }
        }
        let mut visible: Vec<Arc<SourceFile>> = Vec::new();
        for (path, on_disk) in &folders {
            visible.extend(self.workspace.folder(path, on_disk)?.iter().cloned());
        }
        let view = Arc::new(View::new(visible.into_iter().chain(files.iter().cloned())));
        Ok(Sources { include: unique(include.into_iter().map(|one| one.path)), files, view })
    }
}

/// For each path, its stem with as much of the path as tells it from the others.
pub fn short_names(paths: &[&str]) -> Vec<String> {
    fn tail(path: &str, depth: usize) -> &str {
        path.rmatch_indices('/').nth(depth).map_or(path, |(at, _)| &path[at + 1..])
    }
    let stems: Vec<&str> = paths.iter().map(|path| path.rsplit_once('.').map_or(*path, |(stem, _)| stem)).collect();
    let mut names: Vec<Option<&str>> = vec![None; paths.len()];
    let deepest = paths.iter().map(|path| path.matches('/').count()).max().unwrap_or(0);
    for (full, depth) in [&stems, paths].into_iter().flat_map(|full| (0..=deepest).map(move |depth| (full, depth))) {
        if names.iter().all(Option::is_some) {
            break;
        }
        let mut counts = std::collections::HashMap::<&str, usize>::new();
        let taken = full.iter().map(|path| tail(path, depth));
        taken.chain(names.iter().flatten().copied()).for_each(|name| *counts.entry(name).or_default() += 1);
        for (name, path) in names.iter_mut().zip(full) {
            *name = name.or(Some(tail(path, depth)).filter(|name| counts[name] == 1));
        }
    }
    names.into_iter().zip(paths).map(|(name, path)| name.unwrap_or(path).to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::short_names;

    #[test]
    fn names_keep_only_what_tells_them_apart() {
        assert_eq!(
            short_names(&["p/a/k.cu", "p/b/k.cu", "p/m.cu", "p/u.cu", "p/u.cpp"]),
            ["a/k", "b/k", "m", "u.cu", "u.cpp"]
        );
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn names_never_collide(paths in proptest::collection::btree_set("p/([ap]/){0,2}[kp]\\.(cu|c)", 1..8)) {
            let names = short_names(&paths.iter().map(String::as_str).collect::<Vec<_>>());
            assert_eq!(std::collections::BTreeSet::from_iter(&names).len(), paths.len());
        }
    }
}
