//! Unpacks an archive into a tree, rejecting path traversal and decompression bombs.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use super::{Package, Registry};
use crate::base::{RelPath, Result, ui};
use crate::store::{Entry, TreeWriter};

/// An archive may unpack to this many times its size, plus `ALLOWANCE`, in at most `ENTRIES` entries.
const GROWTH: u64 = 100;
const ALLOWANCE: u64 = 256 << 20;
const ENTRIES: u64 = 1_000_000;

struct Unpacker<'a, 'b> {
    tree: TreeWriter<'a>,
    is_conda: bool,
    entries: u64,
    room: &'b Room,
}

struct Room {
    limit: u64,
    used: Cell<u64>,
}

struct Metered<'a, R>(R, &'a Room);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.used.set(self.1.used.get() + count as u64);
        if self.1.used.get() > self.1.limit {
            let limit = ui::size(self.1.limit);
            return Err(io::Error::other(format!(
                "the archive expands to more than {limit}, the limit for one of its size"
            )));
        }
        Ok(count)
    }
}

pub fn unpack<'a>(archive: &Path, package: &Package, tree: TreeWriter<'a>) -> Result<TreeWriter<'a>> {
    let is_conda = package.source == Registry::CondaForge;
    let mut file = fs_err::File::open(archive)?;
    let room =
        Room { limit: file.metadata()?.len().saturating_mul(GROWTH).saturating_add(ALLOWANCE), used: Cell::new(0) };
    let mut magic = Vec::new();
    file.by_ref().take(262).read_to_end(&mut magic)?;
    file.rewind()?;
    let file = BufReader::with_capacity(1 << 17, file);
    let mut unpacker = Unpacker { tree, is_conda, entries: 0, room: &room };
    match magic.as_slice() {
        [b'P', b'K', ..] => unpacker.zip(file),
        [0x1f, 0x8b, ..] => unpacker.tar(flate2::bufread::MultiGzDecoder::new(file)),
        [b'B', b'Z', b'h', ..] => unpacker.tar(bzip2::bufread::MultiBzDecoder::new(file)),
        [0xfd, b'7', b'z', ..] => unpacker.tar(liblzma::bufread::XzDecoder::new_multi_decoder(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => unpacker.tar(zstd::Decoder::with_buffer(file)?),
        head if head.ends_with(b"ustar") => unpacker.tar(file),
        _ if package.source == Registry::Url => {
            unpacker.tree.add_file(&package.file_name().parse()?, file, false).map(drop)
        }
        _ => Err(failed!("it is not a zip archive, nor a tar archive in gzip, bzip2, xz or zstd")),
    }?;
    Ok(unpacker.tree)
}

impl Unpacker<'_, '_> {
    /// The path for an entry, or `None` for one that is skipped.
    fn admit(&mut self, name: &[u8]) -> Result<Option<RelPath>> {
        self.entries += 1;
        if self.entries > ENTRIES {
            return Err(failed!("the archive has more than {ENTRIES} entries"));
        }
        let path: RelPath =
            String::from_utf8_lossy(name).parse().map_err(|error| failed!("the archive is unsafe: {error}"))?;
        let recipe = path
            .as_str()
            .strip_prefix("info/")
            .is_some_and(|rest| rest != "paths.json" && !rest.starts_with("licenses/"));
        Ok(if path.is_empty() || self.is_conda && recipe { None } else { Some(path) })
    }

    fn tar(&mut self, reader: impl Read) -> Result<()> {
        let room = self.room;
        for entry in tar::Archive::new(Metered(reader, room)).entries()? {
            let entry = entry?;
            let Some(path) = self.admit(&entry.path_bytes())? else { continue };
            let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            let executable = entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0);
            match entry.header().entry_type() {
                tar::EntryType::Regular | tar::EntryType::Continuous => {
                    _ = self.tree.add_file(&path, entry, executable)?
                }
                // A sparse file's holes take no space in the stream, so the expanded bytes are counted too.
                tar::EntryType::GNUSparse => drop(self.tree.add_file(&path, Metered(entry, room), executable)?),
                tar::EntryType::Symlink => self.tree.add_link(&path, &target)?,
                tar::EntryType::Link => {
                    let from = self.admit(target.as_bytes())?.unwrap_or_default();
                    match self.tree.listing.get(&from) {
                        Some(&Entry::File(file)) => {
                            let from = self.tree.path_of(&from);
                            self.tree.share_file(&path, &from, file)?
                        }
                        _ => {
                            return Err(failed!(
                                "the archive is unsafe: `{path}` is a hard link to `{target}`, which it does not contain"
                            ));
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn zip(&mut self, reader: impl Read + Seek) -> Result<()> {
        let mut archive = zip::ZipArchive::new(reader)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let Some(path) = self.admit(entry.name_raw())? else { continue };
            if entry.is_dir() {
                continue;
            }
            if self.is_conda {
                if path.as_str().ends_with(".tar.zst") {
                    self.tar(zstd::Decoder::new(entry)?)?;
                }
            } else if entry.is_symlink() {
                self.tree.add_link(&path, &io::read_to_string(entry.take(4096))?)?;
            } else {
                let executable = entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
                self.tree.add_file(&path, Metered(entry, self.room), executable)?;
            }
        }
        Ok(())
    }
}
