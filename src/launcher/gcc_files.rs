//! The files of one run of gcc: its object, and the lists of what it and its assembler read.

use std::path::{Path, PathBuf};

use crate::base::Result;
use crate::compiler::Effects;
use crate::compiler::gcc::GccFlags;
use crate::exec::Artifact;
use crate::includes::parse_depfile;
use crate::store::Store;

const NAMES: [&str; 3] = ["object.o", "headers.d", "assembled.d"];
const SPECS: &str = "listing.specs";

/// Stands for the caller's file from an earlier compile.
const OLD: &str = "old";

/// What a failed run did to such a file.
pub enum Left {
    Untouched,
    Removed,
    Written,
}

impl Left {
    pub fn at(path: &str) -> Result<Self> {
        if !Path::new(path).exists() {
            return Ok(Self::Removed);
        }
        let is_old = fs_err::metadata(path)?.len() == OLD.len() as u64 && fs_err::read(path)? == OLD.as_bytes();
        Ok(if is_old { Self::Untouched } else { Self::Written })
    }
}

pub struct GccFiles {
    directory: PathBuf,
    pub object: String,
    pub headers: String,
    assembled: String,
}

fn read(path: &str) -> Result<Vec<String>> {
    let text = String::from_utf8(fs_err::read(path)?).map_err(|_| failed!("a header's name is not UTF-8"))?;
    Ok(parse_depfile(&text))
}

impl GccFiles {
    pub fn within(directory: &Path) -> Self {
        let [object, headers, assembled] = NAMES.map(|name| directory.join(name).display().to_string());
        Self { directory: directory.to_owned(), object, headers, assembled }
    }

    pub fn plant_old_files(&self) -> Result<()> {
        Ok([&self.object, &self.headers].into_iter().try_for_each(|path| fs_err::write(path, OLD))?)
    }

    /// The assembler lists the source's file name in any case, so a file of that name here may have been read.
    pub fn namesake(source: &str) -> Option<String> {
        let (name, real) = (Path::new(Path::new(source).file_name()?), |path: &Path| path.canonicalize().ok());
        (name.is_file() && real(name) != real(source.as_ref())).then(|| name.display().to_string())
    }

    /// An error if a flag that seemed harmless wrote a file beside it, which the caller would expect beside its own.
    pub fn take_object(&self, store: &Store) -> Result<Artifact> {
        for entry in fs_err::read_dir(&self.directory)? {
            let entry = entry?;
            if entry.path().is_file() && !NAMES.iter().chain(&[SPECS]).any(|name| entry.file_name() == *name) {
                return Err(failed!("a flag writes a file beside the object"));
            }
        }
        Artifact::moved(store, self.object.as_ref())
    }

    /// A scan misses an `.incbin` that macros put together.
    pub fn assembler_flag(&self, flags: &GccFlags) -> Result<Vec<String>> {
        if !flags.args.has(Effects::LTO) {
            return Ok(strings!["-Xassembler", "--MD", "-Xassembler", self.assembled]);
        }
        // That flag would be kept for the link, and a spec is not.
        if self.assembled.contains(['#', '\n']) {
            return Err(failed!("the store's path cannot stand in gcc's specs"));
        }
        let escaped: String =
            self.assembled.chars().map(|c| if c.is_alphanumeric() { c.into() } else { format!("\\{c}") }).collect();
        let specs = self.directory.join(SPECS);
        fs_err::write(&specs, format!("*asm:\n+ --MD {escaped}\n"))?;
        Ok(strings![format!("-specs={}", specs.display())])
    }

    /// The source and its headers. An error if the assembler read any other file.
    pub fn opened(&self, source: &str) -> Result<Vec<String>> {
        let assembled = if Path::new(&self.assembled).exists() { read(&self.assembled)? } else { Vec::new() };
        let opened = read(&self.headers)?;
        // It also lists the names in its line markers, and its own input, which is gone.
        let is_data = |path: &&String| {
            !opened.contains(path) && Path::new(path).exists() && Some(path.as_ref()) != Path::new(source).file_name()
        };
        match assembled.iter().find(is_data) {
            Some(path) => Err(failed!("the assembler reads a file for it").with_output(path)),
            None => Ok(opened),
        }
    }
}
