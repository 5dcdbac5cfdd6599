//! Where each file goes in a bundle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::{Digest, RelPath, Result, files, os};
use crate::realize::is_shared;
use crate::store::MARK;

pub const LIB: &str = "lib";
const BIN: &str = "bin";

#[derive(Clone)]
pub enum Entry {
    /// Its path, with the links followed.
    File(PathBuf),
    /// Its target, from its own directory.
    Link(PathBuf),
}

#[derive(Default)]
pub struct Contents {
    pub entries: BTreeMap<RelPath, Entry>,
    /// The files that the user named or that lie in a directory which the user named, and the permissions that they allow.
    pub given: BTreeMap<RelPath, u32>,
    /// By the name that it is asked for, each library's place.
    pub libraries: BTreeMap<String, RelPath>,
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn are_equal(one: &Path, other: &Path) -> Result<bool> {
    Ok(one == other
        || one.metadata()?.len() == other.metadata()?.len() && Digest::of_file(one)? == Digest::of_file(other)?)
}

impl Contents {
    /// `out_dir` is passed over where a directory holds it.
    pub fn of(paths: &[PathBuf], out_dir: &Path) -> Result<Self> {
        let (mut contents, out_dir) = (Self::default(), out_dir.canonicalize().ok());
        for path in paths {
            let real = fs_err::canonicalize(path).map_err(|error| invalid!("{error}").help("build it first"))?;
            files::expect_utf8(path).and(files::expect_utf8(&real))?;
            if out_dir.as_ref().is_some_and(|out_dir| real.starts_with(out_dir)) {
                return Err(invalid!("{} lies in the bundle itself", path.display()).help("choose another --out-dir"));
            } else if real.is_dir() {
                contents.add_directory(&real, out_dir.as_deref())?;
            } else {
                let name = file_name(path);
                contents.add_given(&format!("{}/{name}", if is_shared(&name) { LIB } else { BIN }), &real, 1)?;
            }
        }
        if contents.entries.is_empty() {
            return Err(invalid!("there is no file to bundle").help("build them first"));
        }
        Ok(contents)
    }

    /// An installation keeps its layout. The files of any other directory stay together, as a program may look beside itself.
    fn add_directory(&mut self, top: &Path, out_dir: Option<&Path>) -> Result<()> {
        let start = if top.join(BIN).is_dir() || top.join(LIB).is_dir() { String::new() } else { format!("{BIN}/") };
        let is_wanted = |entry: &walkdir::DirEntry| Some(entry.path()) != out_dir && entry.file_name() != MARK;
        let mut walk =
            walkdir::WalkDir::new(top).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted);
        while let Some(entry) = walk.next() {
            let entry = entry.map_err(|error| {
                let cause =
                    error.io_error().map_or("it leads to a directory above itself".to_owned(), ToString::to_string);
                invalid!("cannot bundle {}: {cause}", error.path().unwrap_or(top).display())
                    .help("mend or remove it, or name the files one by one")
            })?;
            files::expect_utf8(entry.path())?;
            let (real, place) =
                (fs_err::canonicalize(entry.path())?, format!("{start}{}", entry.path().strip_prefix(top)?.display()));
            let is_inside = |parent: &Path| parent.canonicalize().is_ok_and(|real| real == parent);
            if entry.path_is_symlink() && real.starts_with(top) && entry.path().parent().is_some_and(is_inside) {
                let up = "../".repeat(entry.depth() - 1);
                let beside = real.strip_prefix(entry.path().with_file_name("")).map(Path::to_owned);
                let target = beside.unwrap_or(Path::new(&up).join(real.strip_prefix(top)?));
                let target = if target.as_os_str().is_empty() { ".".into() } else { target };
                self.add(&place, Entry::Link(target))?;
                if entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
            } else if !entry.file_type().is_dir() {
                self.add_given(&place, &real, if real.starts_with(top) { entry.depth() } else { 1 })?;
            }
        }
        Ok(())
    }

    /// It stays as private as it is, or as the directories make it that lie less than `depth` above it.
    fn add_given(&mut self, place: &str, real: &Path, depth: usize) -> Result<()> {
        if !real.is_file() {
            return Err(invalid!("{} is not a regular file", real.display()).help("leave it out"));
        }
        let mut allowed = 0o777;
        for path in real.ancestors().take(depth) {
            allowed &= os::mode(&fs_err::metadata(path)?).unwrap_or(0o777);
        }
        self.given.insert(place.parse()?, allowed | 0o700);
        self.add(place, Entry::File(real.to_owned()))
    }

    pub fn add(&mut self, place: &str, entry: Entry) -> Result<()> {
        let old = self.entries.entry(place.parse()?).or_insert(entry.clone());
        match (&*old, &entry) {
            (Entry::File(old), Entry::File(new)) if are_equal(old, new)? => Ok(()),
            (Entry::Link(old), Entry::Link(new)) if old == new => Ok(()),
            (Entry::File(old) | Entry::Link(old), Entry::File(new) | Entry::Link(new)) => {
                let error = invalid!("both {} and {} would be {place}", old.display(), new.display());
                Err(error.help("put them, or the programs that load them, in bundles of their own"))
            }
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (&RelPath, &Path)> {
        self.entries
            .iter()
            .filter_map(|(place, entry)| if let Entry::File(path) = entry { Some((place, &**path)) } else { None })
    }
}
