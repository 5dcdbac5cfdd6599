//! A directory's source and build files, and where an `#include` would find a header among them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::{RelPath, Result, Text, decode, ui};
use crate::sources::{Walker, Workspace};
use crate::store::{Stamps, Store};

pub const SOURCES: [&str; 6] = ["cu", "c", "cc", "cpp", "cxx", "c++"];
const OTHERS: [&str; 17] = [
    "", "h", "hh", "hpp", "hxx", "cuh", "inl", "inc", "ipp", "tcc", "tpp", "cmake", "build", "options", "toml", "rs",
    "mk",
];

/// A project may hold stand-ins for these, as for another system. They are not what `<NAME.h>` means.
const SYSTEM_HEADERS: &str = "alloca assert complex ctype dirent dlfcn endian errno execinfo fcntl features fenv float \
    getopt glob inttypes libgen limits locale malloc math memory netdb omp poll pthread pwd regex sched semaphore setjmp \
    signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib string strings termios threads time unistd wchar \
    cuda cuComplex cooperative_groups mma math_constants vector_types device_launch_parameters driver_types";
const SYSTEM_STARTS: [&str; 9] =
    ["sys/", "linux/", "bits/", "arpa/", "net/", "netinet/", "cooperative_groups/", "cuda_runtime", "cuda_fp"];

pub struct Tree {
    pub root: PathBuf,
    /// By their paths from the root, each with its text once that is read.
    files: BTreeMap<String, OnceCell<String>>,
    by_name: HashMap<String, Vec<String>>,
}

pub fn extension(path: &str) -> &str {
    file_name(path).rsplit_once('.').map_or("", |(_, extension)| extension)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Empty at the root.
pub fn directory(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(directory, _)| directory)
}

/// How many directories two paths start with in common.
pub fn nearness(a: &str, b: &str) -> usize {
    directory(a).split('/').zip(directory(b).split('/')).take_while(|(a, b)| a == b).count()
}

pub fn is_system_header(name: &str) -> bool {
    let is_listed = name.strip_suffix(".h").is_some_and(|stem| SYSTEM_HEADERS.split(' ').any(|known| known == stem));
    is_listed || !name.contains(['.', '/']) || SYSTEM_STARTS.iter().any(|start| name.starts_with(start))
}

impl Tree {
    pub fn read(store: &Arc<Store>, root: &Path) -> Result<Self> {
        let walker = Walker::new(Workspace::new(store.clone(), Arc::new(Stamps::load(store, root))));
        let is_wanted = |path: &str| {
            let is_build_file = ["CMakeLists.txt", "meson_options.txt", "setup.py"].contains(&file_name(path))
                || file_name(path).starts_with("Makefile.");
            is_build_file || SOURCES.contains(&extension(path)) || OTHERS.contains(&extension(path))
        };
        let found = walker.all(&walker.workspace.root(String::new(), root.to_owned(), Arc::default())?, &is_wanted)?;
        let odd_names = found.not_utf8.iter().map(|path| format!("{path:?} is not UTF-8"));
        for why in found.unreadable.into_iter().map(|(_, why)| why).chain(odd_names) {
            ui::warn(failed!("the manifest may lack some sources: {why}"));
        }
        let mut tree = Self { root: root.to_owned(), files: BTreeMap::new(), by_name: HashMap::new() };
        for path in found.files.iter().map(|file| &file.path[1..]) {
            tree.files.insert(path.to_owned(), OnceCell::new());
            tree.by_name.entry(file_name(path).to_owned()).or_default().push(path.to_owned());
        }
        Ok(tree)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.paths().filter(|path| SOURCES.contains(&extension(path)))
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    /// Empty for a file that is not there, or with a warning for an unreadable one.
    pub fn as_written(&self, path: &str) -> Arc<Text> {
        let read = || fs_err::read(self.root.join(path));
        let warn = |error: &std::io::Error| ui::warn(failed!("the manifest may lack what a file needs: {error}"));
        let bytes = self.has(path).then(|| read().inspect_err(warn).ok()).flatten().unwrap_or_default();
        Text::new(path, decode(&bytes).0)
    }

    /// The same, with its continued lines joined.
    pub fn text(&self, path: &str) -> &str {
        let read = || self.as_written(path).body.replace("\r\n", "\n").replace("\\\n", "");
        self.files.get(path).map_or("", |text| text.get_or_init(read))
    }

    /// The names of the submodules whose directories git has yet to fill.
    pub fn empty_submodules(&self) -> Vec<String> {
        let listed = std::fs::read_to_string(self.root.join(".gitmodules")).unwrap_or_default();
        let paths =
            listed.lines().filter_map(|line| Some(line.trim().strip_prefix("path")?.trim().strip_prefix('=')?.trim()));
        let is_empty = |path: &&str| std::fs::read_dir(self.root.join(path)).is_ok_and(|mut all| all.next().is_none());
        paths.filter(is_empty).map(|path| file_name(path).to_lowercase()).collect()
    }

    /// The file that `name` leads to from a directory.
    pub fn find(&self, directory: &str, name: &str) -> Option<&str> {
        let path = directory.parse::<RelPath>().ok()?.join(name).ok()?;
        self.files.get_key_value(path.as_str()).map(|(path, _)| path.as_str())
    }

    /// The directory nearest to the file `from` that has `name` below it.
    pub fn holder(&self, name: &str, from: &str) -> Option<&str> {
        let paths = self.by_name.get(file_name(name))?.iter();
        let holding = paths.filter_map(|path| {
            let start = path.strip_suffix(name).filter(|start| start.is_empty() || start.ends_with('/'))?;
            Some((path, start.trim_end_matches('/')))
        });
        let rank = |(path, start): &(&String, &str)| (std::cmp::Reverse(nearness(path, from)), start.len());
        holding.min_by_key(rank).map(|(_, start)| start)
    }
}
