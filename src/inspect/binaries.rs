//! The files that a loader would see in a path or a wheel.

use std::path::{Path, PathBuf};

use super::parse::Unpacker;
use super::symbols::Linkage;
use crate::base::Result;

pub struct Binary {
    /// A wheel's member goes by the wheel's path and its own.
    pub name: PathBuf,
    pub path: PathBuf,
    pub extension: Option<Linkage>,
}

/// A file, or the shared libraries of a wheel, which is unpacked into `scratch`.
pub fn binaries(file: &Path, scratch: &Path) -> Result<Vec<Binary>> {
    let binary = |name: PathBuf, path: PathBuf| {
        Ok(Binary { extension: Linkage::read(&path).ok().flatten().filter(Linkage::is_extension), name, path })
    };
    if file.extension().is_none_or(|end| end != "whl") {
        return Ok(vec![binary(file.to_owned(), file.to_owned())?]);
    }
    let unpack = || -> std::io::Result<()> {
        let mut wheel = zip::ZipArchive::new(std::fs::File::open(file)?)?;
        let mut unpacker = Unpacker::for_file_of(file.metadata()?.len());
        for index in 0..wheel.len() {
            unpacker.reserve(wheel.by_index_raw(index)?.size())?;
        }
        Ok(wheel.extract(scratch)?)
    };
    unpack().map_err(|error| invalid!("cannot read {}: {error}", file.display()))?;
    libraries_in(scratch).map(|path| binary(file.join(path.strip_prefix(scratch)?), path)).collect()
}

pub fn libraries_in(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths =
        walkdir::WalkDir::new(directory).sort_by_file_name().into_iter().flatten().map(|entry| entry.into_path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "so"))
}
