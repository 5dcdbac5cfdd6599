//! Adds the libraries that binaries load to those that were given.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use super::libraries::{comes_with_driver, has_no_device_code, is_driver, is_systems, may_be_absent};
use super::loader::{Caller, Loader, dll_folders, is_system_folder};
use super::parse::Unit;
use super::scan::{Scan, Unseen};
use crate::cuda::Tables;

/// The CUDA runtime opens it by name, through the search path of the file that holds the runtime.
const DRIVER: &str = "libcuda.so.1";

/// One name for each file. A wheel's member is not on disk.
fn identity(path: &Path) -> PathBuf {
    dunce::canonicalize(path).unwrap_or_else(|_| {
        let mut plain = PathBuf::new();
        for part in std::path::absolute(path).unwrap_or_default().components() {
            match part {
                Component::ParentDir => drop(plain.pop()),
                part => plain.push(part),
            }
        }
        plain
    })
}

fn linked(scan: &Scan) -> Option<&Unit> {
    scan.units.first().filter(|unit| unit.is_linked)
}

/// A file in one process.
struct Loaded {
    at: usize,
    /// `$ORIGIN` is its folder.
    path: PathBuf,
    /// The place of the one that asked for it.
    by: Option<usize>,
}

struct Follower<'a> {
    tables: &'a Tables,
    loader: Loader,
    files: &'a mut Vec<Scan>,
    /// `None` for one that cannot be read.
    places: HashMap<PathBuf, Option<usize>>,
}

impl Follower<'_> {
    fn read(&mut self, path: &Path, by: usize) -> Option<usize> {
        let real = identity(path);
        if let Some(known) = self.places.get(&real) {
            return *known;
        }
        let at = Scan::of_file(path).map(|scan| {
            let here = identity(Path::new("."));
            let name = real.strip_prefix(here).unwrap_or(&real).to_owned();
            self.files.push(Scan { name, loaded_by: Some(self.files[by].name.clone()), ..scan });
            self.files.len() - 1
        });
        self.places.insert(real, at);
        at
    }

    /// Where the loader looks for what `process[asker]` asks for. With `is_own`, only where the files themselves say.
    fn folders(&self, process: &[Loaded], asker: usize, is_own: bool) -> Vec<PathBuf> {
        let chain = std::iter::successors(Some(&process[asker]), |one| Some(&process[one.by?]));
        let callers: Vec<Caller> =
            chain.filter_map(|one| Some(Caller { path: &one.path, unit: linked(&self.files[one.at])? })).collect();
        let callers = Vec::from_iter(&callers);
        match callers.first().filter(|caller| caller.unit.is_for_windows) {
            Some(_) if is_own => Vec::from_iter(process[0].path.parent().map(Path::to_owned)),
            Some(_) => dll_folders(Some(&process[0].path)),
            None if is_own => Loader::without_environment().named_folders(&callers),
            None => self.loader.named_folders(&callers),
        }
    }

    fn find(&mut self, name: &str, process: &[Loaded], asker: usize) -> Option<Loaded> {
        let by = process[asker].at;
        let mut paths = Vec::from_iter(self.folders(process, asker, false).iter().map(|folder| folder.join(name)));
        if name.contains('/') {
            let origin = process[asker].path.parent()?.to_string_lossy();
            paths = vec![name.replace("$ORIGIN", &origin).into()];
        }
        let machine = linked(&self.files[by])?.machine;
        let load = |follower: &mut Self, path: PathBuf| {
            let at = follower.read(&path, by)?;
            // The loader passes over a library for another processor.
            let own = linked(&follower.files[at])?.machine;
            (own.is_none() || machine.is_none() || own == machine).then_some(Loaded { at, path, by: Some(asker) })
        };
        paths.into_iter().find_map(|path| load(self, path)).or_else(|| {
            let path = self.loader.find_in_system(name)?;
            load(self, path)
        })
    }

    fn has_own_driver(&self, name: &str, process: &[Loaded], asker: usize) -> bool {
        let holds = |folder: &PathBuf| {
            let path = folder.join(name);
            !is_system_folder(folder) && (path.is_file() || self.places.contains_key(&identity(&path)))
        };
        !comes_with_driver(name) || self.folders(process, asker, true).iter().any(holds)
    }

    /// The files beside a library that the tables say it opens, as cuDNN does its parts.
    fn opened_by(&self, path: &Path) -> Vec<String> {
        let stem = |name: &str| name.split_once(".so.").map(|(stem, _)| stem.to_owned());
        let Some(own) = path.file_name().and_then(|name| stem(&name.to_string_lossy())) else { return Vec::new() };
        let beside = path.parent().and_then(|folder| std::fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        let is_part = |name: &String| stem(name).is_some_and(|it| it.starts_with(&own) && self.tables.opens(&own, &it));
        let mut parts = Vec::from_iter(beside.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_part));
        parts.sort();
        parts
    }

    /// Breadth first, and each name once, as the loader goes.
    fn load(&mut self, root: usize) {
        let mut process = vec![Loaded { at: root, path: identity(&self.files[root].name), by: None }];
        let (mut asked, mut next) = (HashSet::new(), 0);
        while let Some(at) = process.get(next).map(|one| one.at) {
            let (scan, mut unseen) = (&self.files[at], Vec::new());
            let mut names = linked(scan).map(|unit| unit.needed.clone()).unwrap_or_default();
            names.extend(scan.uses_cuda().then(|| DRIVER.to_owned()));
            names.extend(self.opened_by(&process[next].path));
            for name in names.into_iter().filter(|name| !is_systems(name) && !has_no_device_code(name)) {
                if is_driver(&name) {
                    unseen.extend(self.has_own_driver(&name, &process, next).then_some(Unseen::Driver(name)));
                } else if asked.insert(name.clone()) {
                    match self.find(&name, &process, next) {
                        Some(library) => process.push(library),
                        None if may_be_absent(&name) => {}
                        None => unseen.push(Unseen::Library(name)),
                    }
                }
            }
            let known = &mut self.files[at].unseen;
            *known = crate::base::unique(known.drain(..).chain(unseen));
            next += 1;
        }
    }
}

/// Appends to `files` the libraries that they load and that use CUDA, and notes what each loads that was not seen.
pub fn follow(files: &mut Vec<Scan>, tables: &Tables) {
    let given = files.len();
    let places = files.iter().enumerate().map(|(at, scan)| (identity(&scan.name), Some(at))).collect();
    let mut follower = Follower { tables, loader: Loader::new(&[]), files, places };
    for root in 0..given {
        if linked(&follower.files[root]).is_some() {
            follower.load(root);
        }
    }
    // A library that was given is judged, however the program comes to find it.
    let names = |scan: &Scan| [scan.library_name(), scan.name.file_name().unwrap_or_default().display().to_string()];
    let seen: HashSet<String> = files[..given].iter().flat_map(names).collect();
    for scan in files.iter_mut() {
        scan.unseen.retain(|unseen| !matches!(unseen, Unseen::Library(name) if seen.contains(name)));
    }
    files.retain(|scan| scan.loaded_by.is_none() || scan.uses_cuda());
}
