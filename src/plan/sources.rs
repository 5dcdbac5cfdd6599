//! From the paths and globs of a manifest to files and directories.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use globset::GlobSet;

use crate::base::{Error, RelPath, Result, Spanned, glob, guard, nearest, ui};
use crate::compiler::is_header;
use crate::config::Target;
use crate::project::split_path;
use crate::sources::{INPUTS, Matches, PROJECT, Place, SourceFile, View, Walker};

/// A larger file with no extension is a program or data.
const LARGEST_BARE_HEADER: u64 = 4 << 20;

/// An object or a library that a command made.
pub struct Linkable {
    pub file: SourceFile,
    pub is_shared: bool,
}

/// Headers, by their paths within an include directory.
type Headers = Arc<[(String, SourceFile)]>;

/// What all the targets of one configuration have looked at.
#[derive(Default)]
struct Seen {
    directories: Mutex<HashMap<String, Arc<Place>>>,
    headers: Mutex<HashMap<String, Headers>>,
    watched: Mutex<BTreeSet<PathBuf>>,
}

/// The directories that paths in a manifest start from: the project's, under the name "", and each input's and command's.
#[derive(Clone)]
pub struct Roots {
    pub walker: Arc<Walker>,
    pub places: BTreeMap<String, Arc<Place>>,
    /// All the inputs of the manifest, used or not.
    input_names: Arc<[String]>,
    linkable: BTreeMap<String, Arc<[Linkable]>>,
    seen: Arc<Seen>,
}

pub struct Sources {
    pub files: Vec<SourceFile>,
    /// The paths of those that `cuda-sources` names.
    pub cuda: HashSet<String>,
    pub view: Arc<View>,
}

/// An entry of `exclude`, which is a glob or a directory.
struct Exclusion {
    root: String,
    glob: GlobSet,
    directory: String,
}

impl Exclusion {
    /// `path` ends in `/` for a directory.
    fn covers(&self, path: &str) -> bool {
        let is_match = |rest: &str| !rest.ends_with('/') && self.glob.is_match(rest);
        path.starts_with(&self.directory) || path.strip_prefix(&self.root).is_some_and(is_match)
    }
}

impl Roots {
    pub fn new(walker: Arc<Walker>, input_names: impl IntoIterator<Item = String>) -> Self {
        let input_names = input_names.into_iter().collect();
        Self { walker, places: BTreeMap::new(), input_names, linkable: BTreeMap::new(), seen: Arc::default() }
    }

    pub fn add_command(&mut self, name: &str, outputs: Arc<Place>, linkable: Arc<[Linkable]>) {
        self.places.insert(name.to_owned(), outputs);
        self.linkable.insert(name.to_owned(), linkable);
    }

    pub fn linkable(&self, target: &Target) -> &[Linkable] {
        self.linkable.get(&target.name).map_or(&[], |files| files)
    }

    /// Where the project, or an input, lies in a step's root.
    pub fn top(input: &str) -> String {
        if input.is_empty() { PROJECT.to_owned() } else { format!("{INPUTS}/{}", input.replace(':', "@")) }
    }

    /// The outermost directories in which a new file may change the build.
    pub fn watched(&self) -> Vec<PathBuf> {
        let mut outermost: Vec<PathBuf> = Vec::new();
        for path in guard(&self.seen.watched).iter() {
            if !outermost.last().is_some_and(|above| path.starts_with(above)) {
                outermost.push(path.clone());
            }
        }
        outermost
    }

    fn watch(&self, place: &Place) {
        guard(&self.seen.watched).insert(place.on_disk.components().collect());
    }

    fn locate(&self, written: &Spanned<String>) -> Result<(&Arc<Place>, RelPath)> {
        let (name, rest) = split_path(written);
        let Some(root) = self.places.get(name) else {
            return Err(invalid!("there is no input `{name}`")
                .at(&written.origin, "")
                .suggest(name, self.input_names.iter().map(String::as_str))
                .help("declare it under [inputs]"));
        };
        let rest = rest.replace('\\', "/").parse().map_err(|error: Error| {
            error
                .at(&written.origin, "")
                .help(
                    "declare an outside directory under [inputs] as NAME = { path = \"...\" }, and write \"NAME:PATH\"",
                )
                .help("for a system library, declare its conda-forge package under [libraries]")
        })?;
        Ok((root, rest))
    }

    fn exclusions(&self, exclude: &[Spanned<String>]) -> Result<Vec<Exclusion>> {
        let mut exclusions = Vec::new();
        for written in exclude {
            let (root, pattern) = self.locate(written)?;
            let whole = format!("{}/{pattern}", root.path);
            exclusions.push(Exclusion {
                root: format!("{}/", root.path),
                glob: glob(pattern.as_str(), &written.origin)?,
                directory: format!("{}/", whole.trim_end_matches("/**").trim_end_matches('/')),
            });
        }
        Ok(exclusions)
    }

    /// The files that one entry of a list names, less those in `exclude`. That it names none is an error, and so is a
    /// match that cannot be used.
    pub fn expand(&self, written: &Spanned<String>, exclude: &[Spanned<String>]) -> Result<Vec<SourceFile>> {
        self.expand_less(written, &self.exclusions(exclude)?)
    }

    fn expand_less(&self, written: &Spanned<String>, exclusions: &[Exclusion]) -> Result<Vec<SourceFile>> {
        let is_wanted = |path: &str| !exclusions.iter().any(|one| one.covers(path));
        let (root, pattern) = self.locate(written)?;
        let (pattern, workspace) = (pattern.as_str(), &self.walker.workspace);
        if let Some(file) = workspace.file(root, pattern)? {
            return Ok(if is_wanted(&file.path) { vec![file] } else { Vec::new() });
        }
        let fixed = &pattern[..pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len())];
        let (base, rest) = pattern.split_at(fixed.rfind('/').map_or(0, |at| at + 1));
        let Some(start) = workspace.place(root, base.trim_end_matches('/'))? else {
            glob(rest, &written.origin)?;
            return Err(self.no_match(written, root, None));
        };
        self.watch(&start);
        let glob = (rest, &written.origin);
        let found = self.walker.find(&start, glob, &is_wanted)?;
        check_usable(written, &found, is_wanted)?;
        for (place, route) in &found.build_directories {
            if let Some(file) = self.walker.find_from((place, route), glob, &is_wanted)?.files.first() {
                let name = &place.path[root.path.len() + 1..];
                let warning = failed!("`{}` leaves out {name}/, which looks like a build directory", written.value);
                ui::warn(warning.at(&written.origin, "").help(format!(
                    "to use files such as {}, name the directory in a glob; if they are not sources, add it to `exclude`",
                    &file.path[root.path.len() + 1..]
                )));
            }
        }
        if found.files.is_empty() && self.walker.find(&start, glob, &|_| true)?.files.is_empty() {
            return Err(self.no_match(written, root, Some(&start)));
        }
        Ok(found.files)
    }

    fn no_match(&self, written: &Spanned<String>, root: &Place, start: Option<&Place>) -> Error {
        let error = invalid!("`{}` matches no file", written.value).at(&written.origin, "");
        let pattern = split_path(written).1;
        if root.on_disk.join(pattern).is_dir() {
            return error.help(format!("it is a directory; write \"{}/**/*.cu\"", written.trim_end_matches('/')));
        }
        let nearby = start.and_then(|start| self.walker.all(start, &|_| true).ok()).unwrap_or_default().files;
        let error = match nearest(pattern, nearby.iter().map(|file| &file.path[root.path.len() + 1..])) {
            Some(path) => error.help(format!("did you mean `{path}`?")),
            None => error.help(format!("paths start from {}", root.on_disk.display())),
        };
        self.walker
            .workspace
            .unreadable()
            .iter()
            .fold(error, |error, why| error.help(format!("it may lie here: {why}")))
    }

    fn directory(&self, written: &Spanned<String>) -> Result<Arc<Place>> {
        if let Some(known) = guard(&self.seen.directories).get(written.as_str()) {
            return Ok(known.clone());
        }
        let (root, rest) = self.locate(written)?;
        let Some(place) = self.walker.workspace.place(root, rest.as_str())? else {
            let error = invalid!("`{}` is not a directory", written.value).at(&written.origin, "");
            return Err(error.help(format!("paths start from {}", root.on_disk.display())));
        };
        self.watch(&place);
        Ok(guard(&self.seen.directories).entry(written.value.clone()).or_insert(Arc::new(place)).clone())
    }

    /// The headers in an include directory of the manifest.
    pub fn headers(&self, written: &Spanned<String>) -> Result<Headers> {
        if let Some(known) = guard(&self.seen.headers).get(written.as_str()) {
            return Ok(known.clone());
        }
        let extension = |path: &str| Path::new(path).extension().map(|end| end.to_string_lossy().into_owned());
        let may_be_header = |path: &str| path.ends_with('/') || extension(path).is_none() || is_header(path);
        let place = self.directory(written)?;
        let mut found = self.walker.all(&place, &may_be_header)?;
        let odd_names = found.not_utf8.iter().map(|path| format!("{} is not UTF-8", path.display()));
        if let Some(why) = found.unreadable.into_iter().map(|(_, why)| why).chain(odd_names).next() {
            let error = failed!("the result would lack some headers: {why}").at(&written.origin, "");
            return Err(error.help("mend that, or keep the public headers in a directory of their own"));
        }
        let is_bare_header = |file: &SourceFile| file.size() <= LARGEST_BARE_HEADER && !file.is_secret_key();
        found.files.retain(|file| extension(&file.path).is_some() || is_bare_header(file));
        let headers: Headers =
            found.files.into_iter().map(|file| (file.path[place.path.len() + 1..].to_owned(), file)).collect();
        guard(&self.seen.headers).insert(written.value.clone(), headers.clone());
        Ok(headers)
    }

    /// The files that any of `patterns` names, each once.
    fn expand_all(&self, patterns: &[Spanned<String>], exclude: &[Spanned<String>]) -> Result<Vec<SourceFile>> {
        let (exclusions, mut files, mut seen) = (self.exclusions(exclude)?, Vec::new(), HashSet::new());
        for pattern in patterns {
            files.extend(
                self.expand_less(pattern, &exclusions)?.into_iter().filter(|file| seen.insert(file.path.clone())),
            );
        }
        Ok(files)
    }

    /// A target's `sources`, less its `exclude`.
    pub fn matched(&self, target: &Target) -> Result<Vec<SourceFile>> {
        let mut files = self.expand_all(&target.sources, &target.exclude)?;
        if target.command.is_some() {
            for key in files.extract_if(.., |file| file.is_secret_key()) {
                let warning =
                    failed!("{} is a secret key, so `{}` does not get it", key.on_disk.display(), target.name);
                ui::warn(warning.help("move it out of the project"));
            }
        }
        Ok(files)
    }

    /// The include directories of a target, in the order of the search. `below` are its dependencies.
    pub fn include_path<'a>(target: &'a Target, below: &[&'a Target]) -> impl Iterator<Item = &'a Spanned<String>> {
        target.include.iter().chain(&target.public_include).chain(below.iter().flat_map(|one| &one.public_include))
    }

    pub fn sources(&self, target: &Target, below: &[&Target]) -> Result<Sources> {
        let (mut files, as_cuda) = (self.matched(target)?, self.expand_all(&target.cuda_sources, &target.exclude)?);
        let cuda: HashSet<String> = as_cuda.iter().map(|file| file.path.clone()).collect();
        files.retain(|file| !cuda.contains(&file.path));
        files.extend(as_cuda);
        let names_none = target.sources.is_empty() && target.cuda_sources.is_empty();
        let only_passes_on = names_none && !(target.deps.is_empty() && target.public_include.is_empty());
        if files.is_empty() && !only_passes_on {
            let help = if names_none { "add sources = [\"src/*.cu\"]" } else { "`exclude` removes them all" };
            return Err(invalid!("target `{}` has no sources", target.name).at(&target.origin, "").help(help));
        }
        let include: Vec<Arc<Place>> =
            Self::include_path(target, below).map(|one| self.directory(one)).collect::<Result<_>>()?;
        let mut seen = HashSet::with_capacity(include.len());
        let include: Vec<Arc<Place>> = include.iter().filter(|place| seen.insert(&place.path)).cloned().collect();

        let holds = |root: &Place, path: &str| {
            path.strip_prefix(&root.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let directories: BTreeSet<&str> = files.iter().filter_map(|file| Some(file.path.rsplit_once('/')?.0)).collect();
        let (mut roots, mut own) = (Vec::new(), Vec::new());
        for root in self.places.values() {
            let before = own.len();
            for directory in directories.iter().filter(|directory| holds(root, directory)) {
                let rest = directory[root.path.len()..].trim_start_matches('/');
                own.extend(self.walker.workspace.place(root, rest)?.map(Arc::new));
            }
            if own.len() > before || include.iter().any(|place| holds(root, &place.path)) {
                roots.push(root.clone());
            }
        }
        for place in &own {
            self.watch(place);
        }
        Ok(Sources { view: Arc::new(View::new(self.walker.clone(), roots, include, own)), files, cuda })
    }
}

fn check_usable(written: &Spanned<String>, found: &Matches, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    // The name stands for any file there.
    if let Some((_, why)) = found.unreadable.iter().find(|(path, _)| is_wanted(&format!("{path}/\u{1}"))) {
        let error = failed!("`{}` may match files that cannot be listed: {why}", written.value).at(&written.origin, "");
        return Err(error.help("make that directory readable, narrow the glob, or add the directory to `exclude`"));
    }
    if let Some(path) = found.not_utf8.iter().min() {
        let error = invalid!("`{}` matches {path:?}, whose name is not UTF-8", written.value).at(&written.origin, "");
        return Err(error.help("rename it, or add a glob that matches it to `exclude`"));
    }
    Ok(())
}
