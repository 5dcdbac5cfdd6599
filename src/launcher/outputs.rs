//! Writes and removes the caller's files as the real tools do, which differ in what they do to a link.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::base::{Result, files};
use crate::exec::Artifact;
use crate::store::Store;

/// One of the caller's files.
#[derive(Clone)]
pub struct Destination {
    pub path: String,
    /// Whether binutils would write it, and not gcc or one of NVIDIA's programs.
    pub is_object: bool,
}

impl Destination {
    /// binutils unlink a name that leads to any content. All else is written in place, through links, and keeps its mode.
    pub fn write(&self, store: &Store, content: &Artifact) -> Result<()> {
        let path = Path::new(&self.path);
        let is_hollow =
            path.symlink_metadata().is_ok() && !path.metadata().is_ok_and(|old| old.is_file() && old.len() > 0);
        if !self.is_object || is_hollow {
            let intact = content.to_temp(store)?;
            std::io::copy(&mut fs_err::File::open(&*intact)?, &mut fs_err::File::create(path)?)?;
            return Ok(());
        }
        let mode = std::fs::Permissions::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(mode).tempfile_in(path.parent().unwrap_or(path))?;
        content.stream_to(store, &mut draft)?;
        // ext4 would write the new file to disk if it replaced another.
        files::remove(path)?;
        draft.persist(path)?;
        Ok(())
    }
}

/// Finds texts in the files that are written to it, which may not fit in memory.
pub struct Searcher<'a> {
    /// Those that have not been found.
    pub missing: Vec<&'a str>,
    window: Vec<u8>,
}

impl<'a> Searcher<'a> {
    pub fn new(texts: Vec<&'a str>) -> Self {
        Self { missing: texts, window: Vec::new() }
    }
}

impl Write for Searcher<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.window.extend_from_slice(bytes);
        self.missing.retain(|text| memchr::memmem::find(&self.window, text.as_bytes()).is_none());
        let longest = self.missing.iter().map(|text| text.len()).max().unwrap_or(0);
        self.window.drain(..self.window.len().saturating_sub(longest));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// As gcc cleans up after a failure. It leaves a device alone.
pub fn remove(path: &Path) -> Result<()> {
    if path.is_file() {
        fs_err::remove_file(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_text_is_found_however_the_file_is_cut(file in "[ab]{0,12}", long in "[ab]{3,5}", size in 1..6usize) {
            let texts = vec![long.as_str(), "bb"];
            let mut searcher = Searcher::new(texts.clone());
            file.as_bytes().chunks(size).for_each(|chunk| searcher.write_all(chunk).unwrap());
            assert_eq!(searcher.missing, Vec::from_iter(texts.into_iter().filter(|text| !file.contains(text))));
        }
    }
}
