//! The files in which one run of gcc and its assembler list what they read.

use std::path::Path;

use super::gcc_flags::GccFlags;
use crate::base::Result;
use crate::inputs::parse_depfile;

pub struct Listings {
    pub headers: String,
    assembled: String,
}

fn read(path: &str) -> Result<Vec<String>> {
    let text = String::from_utf8(fs_err::read(path)?).map_err(|_| failed!("a header's name is not UTF-8"))?;
    Ok(parse_depfile(&text))
}

impl Listings {
    pub fn within(directory: &Path) -> Self {
        let [headers, assembled] = ["headers.d", "assembled.d"].map(|name| directory.join(name).display().to_string());
        Self { headers, assembled }
    }

    /// A scan misses an `.incbin` that macros put together. With LTO the flag would be kept for the link.
    pub fn assembler_flag(&self, flags: &GccFlags) -> Vec<String> {
        if flags.has_lto { Vec::new() } else { strings!["-Xassembler", "--MD", "-Xassembler", self.assembled] }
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
