//! Finds the binaries in a path: the file itself, or those in a folder or a wheel.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::archives::{head, is_inspected, may_hold_code};
use super::parse::{self, Archive, ByteSource, Contents, Image, Unit, Unpacker};
use crate::base::{Error, Result, os};

impl ByteSource for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        os::read_at(self, buffer, offset)
    }
}

pub struct Opened<'a> {
    /// A wheel's member goes by the wheel's path and its own.
    pub name: PathBuf,
    /// Its path within the folder or the wheel, which another build of it has too.
    pub place: PathBuf,
    pub file: &'a File,
    pub size: u64,
    unpacker: &'a mut Unpacker,
    /// By offset.
    kept: HashMap<u64, Contents>,
}

impl<'a> Opened<'a> {
    fn new(name: &Path, place: &Path, file: &'a File, size: u64, unpacker: &'a mut Unpacker) -> Self {
        Self { name: name.to_owned(), place: place.to_owned(), file, size, unpacker, kept: HashMap::new() }
    }

    /// Its headers. It is refused if they promise too much to unpack.
    pub fn units(&self) -> io::Result<Vec<Unit>> {
        let units = parse::units(self.file, self.size)?;
        self.unpacker.check(units.iter().flat_map(|unit| &unit.fatbins).flat_map(|fatbin| &fatbin.images))?;
        Ok(units)
    }

    /// `None` unless it is a cubin or PTX.
    pub fn contents(&mut self, image: &Image) -> io::Result<Option<Contents>> {
        match self.kept.remove(&image.offset) {
            Some(contents) => Ok(Some(contents)),
            None => self.unpacker.contents(self.file, image),
        }
    }

    /// Saves the next reader of this image from unpacking it.
    pub fn keep(&mut self, image: &Image, contents: Contents) {
        self.kept.insert(image.offset, contents);
    }
}

/// What a path holds besides the binaries that were read.
#[derive(Default)]
pub struct Survey {
    /// Each file on disk, or each member of a wheel that is the path itself, with its size as stored.
    pub sizes: Vec<(PathBuf, u64)>,
    pub total_size: u64,
    /// How many files are not binaries.
    pub others: usize,
    /// Those of them that are archives, and may hold binaries.
    pub archives: Vec<PathBuf>,
    pub unreadable: Vec<Error>,
}

struct Walk<'a> {
    survey: Survey,
    visit: &'a mut dyn FnMut(Opened) -> io::Result<()>,
}

fn cannot_inspect(path: &Path, why: impl std::fmt::Display) -> Error {
    invalid!("cannot inspect {}: {why}", path.display())
}

/// Calls `visit` for each binary. One in a folder or a wheel that cannot be read does not stop the rest.
pub fn walk(path: &Path, visit: &mut dyn FnMut(Opened) -> io::Result<()>) -> Result<Survey> {
    let mut walk = Walk { survey: Survey::default(), visit };
    let metadata = path.metadata().map_err(|error| cannot_inspect(path, error))?;
    if metadata.is_dir() {
        walk.folder(path);
    } else if metadata.is_file() {
        walk.file(path, Path::new("")).map_err(|error| cannot_inspect(path, error))?;
    } else {
        return Err(cannot_inspect(path, "it is not a file or a folder"));
    }
    Ok(walk.survey)
}

impl Walk<'_> {
    fn folder(&mut self, folder: &Path) {
        let mut seen = HashSet::new();
        // Links come last, so that a library goes by its own name and not by one of theirs.
        let order = |entry: &walkdir::DirEntry| (entry.path_is_symlink(), entry.file_name().to_owned());
        let entries = walkdir::WalkDir::new(folder).follow_links(true).sort_by_key(order).into_iter();
        for entry in entries.filter_entry(|entry| entry.path().canonicalize().map_or(true, |real| seen.insert(real))) {
            match entry {
                Ok(entry) if entry.file_type().is_file() => {
                    let path = entry.path();
                    if let Err(error) = self.file(path, path.strip_prefix(folder).unwrap_or(path)) {
                        self.survey.unreadable.push(cannot_inspect(path, error));
                    }
                }
                Ok(_) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(folder);
                    // The other kind of error is a link to a folder above it, whose files are read anyway.
                    self.survey.unreadable.extend(error.io_error().map(|why| cannot_inspect(path, why)));
                }
            }
        }
    }

    /// `place` is empty for a file that was named, which is read whatever it looks like.
    fn file(&mut self, path: &Path, place: &Path) -> io::Result<()> {
        let file = File::open(path)?;
        let (size, head, is_named) = (file.metadata()?.len(), head(&file)?, place.as_os_str().is_empty());
        let unpacker = &mut Unpacker::for_file_of(size);
        self.survey.total_size += size;
        if is_named && Archive::of(&head) == Some(Archive::Zip) {
            self.survey.sizes = self.wheel(path, file, unpacker)?;
            return Ok(());
        }
        self.survey.sizes.push((path.to_owned(), size));
        if path.extension().is_some_and(|end| end == "whl") {
            self.wheel(path, file, unpacker).map(drop)
        } else if is_named || is_inspected(path, &head) {
            (self.visit)(Opened::new(path, place, &file, size, unpacker))
        } else {
            self.other(path, &file, &head, unpacker);
            Ok(())
        }
    }

    fn other(&mut self, name: &Path, file: &File, head: &[u8], unpacker: &mut Unpacker) {
        self.survey.others += 1;
        if Archive::of(head).is_some_and(|kind| may_hold_code(name, file, kind, unpacker)) {
            self.survey.archives.push(name.to_owned());
        }
    }

    /// Gives its members' sizes as stored.
    fn wheel(&mut self, path: &Path, file: File, unpacker: &mut Unpacker) -> io::Result<Vec<(PathBuf, u64)>> {
        let mut wheel = zip::ZipArchive::new(file)?;
        let mut sizes = Vec::new();
        for index in 0..wheel.len() {
            let member = wheel.by_index(index)?;
            if member.is_dir() {
                continue;
            }
            let place = PathBuf::from(String::from_utf8_lossy(member.name_raw()).trim_start_matches('/'));
            let place = PathBuf::from_iter(place.components());
            let (name, size) = (path.join(&place), member.size());
            sizes.push((name.clone(), member.compressed_size()));
            if let Err(error) = self.member(member, size, &name, &place, unpacker) {
                self.survey.unreadable.push(cannot_inspect(&name, error));
            }
        }
        Ok(sizes)
    }

    fn member(
        &mut self,
        mut member: impl Read,
        size: u64,
        name: &Path,
        place: &Path,
        unpacker: &mut Unpacker,
    ) -> io::Result<()> {
        let head = head(&mut member)?;
        let is_binary = is_inspected(name, &head);
        if !is_binary && Archive::of(&head).is_none() {
            self.survey.others += 1;
            return Ok(());
        }
        unpacker.reserve(size)?;
        let mut copy = tempfile::tempfile()?;
        // Reading to the end checks the checksum.
        if io::copy(&mut head.chain(member).take(size + 1), &mut copy)? != size {
            return Err(io::Error::other("its size is not the one that the wheel gives"));
        }
        if !is_binary {
            self.other(name, &copy, &head, unpacker);
            return Ok(());
        }
        (self.visit)(Opened::new(name, place, &copy, size, unpacker))
    }
}
