//! Expands a target's globs, and gathers the folders that its sources may include from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use crate::base::{RelPath, Result, Spanned, guard, nearest, ui, unique};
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

/// Whether a glob could match something in or under a folder.
fn may_reach(pattern: &str, folder: &str) -> bool {
    let mut parts = pattern.split('/');
    for name in folder.split('/') {
        match parts.next().map(|part| (part, crate::base::glob(part, &Default::default()))) {
            None => return false,
            // A part is no glob by itself where braces hold a `/`.
            Some(("**", _) | (_, Err(_))) => return true,
            Some((_, Ok(glob))) if !glob.is_match(name) => return false,
            Some(_) => {}
        }
    }
    parts.next().is_some()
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

    fn locate(&self, written: &Spanned<String>) -> Result<(Located, RelPath)> {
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

    fn matcher(root: &Located, pattern: &str, written: &Spanned<String>) -> Result<impl Fn(&str) -> bool + use<>> {
        let glob = crate::base::glob(pattern, &written.origin)?;
        let start = format!("{}/", root.path);
        Ok(move |path: &str| path.strip_prefix(&start).is_some_and(|rest| glob.is_match(rest)))
    }

    /// An entry of `exclude` is a glob or a folder.
    fn excluder(&self, exclude: &[Spanned<String>]) -> Result<impl Fn(&str) -> bool + use<>> {
        let mut entries = Vec::new();
        for written in exclude {
            let (root, pattern) = self.locate(written)?;
            entries.push((Self::matcher(&root, pattern.as_str(), written)?, root.join(pattern.as_str()).path + "/"));
        }
        Ok(move |path: &str| entries.iter().any(|(matches, folder)| matches(path) || path.starts_with(folder)))
    }

    /// The files that one entry of a list names. That there are none is an error.
    /// So is a folder that it may reach and that cannot be read, unless `exclude` names that.
    pub fn expand(
        &self,
        written: &Spanned<String>,
        kinds: Kinds,
        exclude: &[Spanned<String>],
    ) -> Result<Vec<Arc<SourceFile>>> {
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
        for (folder, why) in guard(&self.workspace.unreadable).iter() {
            let is_reached =
                folder.strip_prefix(&format!("{}/", root.path)).is_some_and(|rest| may_reach(pattern.as_str(), rest));
            // The name stands for any file there.
            if is_reached && !self.excluder(exclude)?(&format!("{folder}/\u{1}")) {
                let error =
                    failed!("`{}` may match files that cannot be listed: {why}", written.value).at(&written.origin, "");
                return Err(error.help("make that folder readable, narrow the glob, or add the folder to `exclude`"));
            }
        }
        let found: Vec<_> = candidates.iter().filter(|file| matches(&file.path)).cloned().collect();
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

    fn folder(&self, written: &Spanned<String>) -> Result<Located> {
        let (root, rest) = self.locate(written)?;
        let folder = root.join(rest.as_str());
        if !folder.on_disk.is_dir() {
            let error = invalid!("`{}` is not a folder", written.value).at(&written.origin, "");
            return Err(error.help(format!("paths start from {}", root.on_disk.display())));
        }
        Ok(folder)
    }

    /// The files in a folder of the manifest, by their paths within it.
    pub fn within(&self, written: &Spanned<String>) -> Result<Vec<(String, Arc<SourceFile>)>> {
        let folder = self.folder(written)?;
        let files = self.workspace.folder(&folder.path, &folder.on_disk)?;
        for (path, why) in guard(&self.workspace.unreadable).iter() {
            if path.starts_with(&format!("{}/", folder.path)) {
                ui::warn(failed!("the result lacks any headers of one folder: {why}").at(&written.origin, ""));
            }
        }
        Ok(files.iter().map(|file| (file.path[folder.path.len() + 1..].to_owned(), file.clone())).collect())
    }

    /// A target's `sources`, less its `exclude`.
    pub fn matched(&self, target: &Target) -> Result<Vec<Arc<SourceFile>>> {
        let (mut files, kinds) = (Vec::new(), if target.command.is_some() { Kinds::All } else { Kinds::Text });
        for pattern in &target.sources {
            files.extend(self.expand(pattern, kinds, &target.exclude)?);
        }
        let (is_excluded, mut seen) = (self.excluder(&target.exclude)?, BTreeSet::new());
        files.retain(|file| !is_excluded(&file.path) && seen.insert(Arc::as_ptr(file)));
        if kinds == Kinds::All {
            for key in files.extract_if(.., |file| file.is_secret_key()) {
                let warning =
                    failed!("{} is a secret key, so `{}` does not get it", key.on_disk.display(), target.name);
                ui::warn(warning.help("move it out of the project"));
            }
        }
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
    use super::*;

    #[test]
    fn a_glob_reaches_only_the_folders_that_it_could_match_in() {
        for (pattern, reaches) in [
            ("**/*.cu", true),
            ("src/*/*.cu", true),
            ("{a/b,c}/*.cu", true),
            ("src/*.cu", false),
            ("src/*", false),
            ("lib/**", false),
        ] {
            assert_eq!(may_reach(pattern, "src/private"), reaches, "{pattern}");
        }
    }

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
