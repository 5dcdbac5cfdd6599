//! Tells what kind of file it is, and reads its headers.

use std::io;

use object::read::ReadCache;
use object::read::archive::ArchiveFile;

use super::model::{Fatbin, Image, Unit};
use super::span::{ByteSource, Span, damaged, number, text};
use super::{cubin, fatbin, host, ptx, windows};

/// How much of a file's start `is_binary` needs.
pub const HEAD: u64 = 1 << 12;
pub const ELF: &[u8] = b"\x7fELF";
const ARCHIVE: &[u8] = b"!<arch>\n";
const THIN_ARCHIVE: &[u8] = b"!<thin>\n";
pub const CUDA_MACHINE: u64 = 190;
/// LLVM's bitcode, and the IR of OptiX and of nvcc's LTO.
const BITCODE: [&[u8]; 2] = [b"BC\xc0\xde", b"\xedCN\x7f"];
/// xz, zstd, LZ4, 7-Zip, RPM and SquashFS.
const OTHER_ARCHIVES: [&[u8]; 6] =
    [b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18", b"7z\xbc\xaf", b"\xed\xab\xee\xdb", b"hsqs"];

/// A file that packs others, and is not a static library.
#[derive(Clone, Copy, PartialEq)]
pub enum Archive {
    Zip,
    Tar,
    Gzip,
    Other,
}

impl Archive {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [b'P', b'K', 3, 4, ..] => Some(Self::Zip),
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Other),
            _ if head.get(257..262) == Some(b"ustar") => Some(Self::Tar),
            _ => OTHER_ARCHIVES.iter().any(|magic| head.starts_with(magic)).then_some(Self::Other),
        }
    }
}

/// Whether a file that starts so may hold device code. PTX has no such sign.
pub fn is_binary(head: &[u8]) -> bool {
    [ELF, ARCHIVE, THIN_ARCHIVE, &fatbin::MAGIC].iter().chain(&BITCODE).any(|magic| head.starts_with(magic))
        || windows::is_binary(head)
}

/// The members of an archive, or else the file itself.
pub fn units(source: &dyn ByteSource, length: u64) -> io::Result<Vec<Unit>> {
    let span = Span::new(source, 0, length);
    if !span.head(8)?.starts_with(ARCHIVE) {
        return Ok(vec![unit(span)?]);
    }
    let cache = ReadCache::new(span);
    let mut units = Vec::new();
    for member in ArchiveFile::parse(&cache).map_err(damaged)?.members() {
        let member = member.map_err(damaged)?;
        let (offset, length) = member.file_range();
        let part = span.part(offset, length)?;
        let (name, head) = (text(member.name()), part.head(HEAD)?);
        if is_binary(&head) {
            units.push(Unit { name, ..unit(part)? });
        } else if Archive::of(&head).is_some() {
            units.push(Unit { name, unread: Some("it holds another archive"), ..Unit::default() });
        }
    }
    Ok(units)
}

fn unit(span: Span) -> io::Result<Unit> {
    let head = span.head(HEAD)?;
    let unread = |why| Unit { unread: Some(why), ..Unit::default() };
    let alone = |(image, is_partial): (Image, bool)| Unit {
        fatbins: vec![Fatbin { images: vec![image], is_partial, relocatable: false }],
        ..Unit::default()
    };
    if head.starts_with(&fatbin::MAGIC) {
        Ok(Unit { fatbins: fatbin::read_all(span, false)?, ..Unit::default() })
    } else if head.starts_with(ELF) && number(&head, 18, 2) == CUDA_MACHINE {
        cubin::image(span).map(alone)
    } else if head.starts_with(ELF) {
        host::read(span)
    } else if head.starts_with(THIN_ARCHIVE) {
        Ok(unread("it is a thin archive, whose objects lie outside it"))
    } else if head.starts_with(ARCHIVE) {
        Ok(unread("it holds another archive"))
    } else if BITCODE.iter().any(|magic| head.starts_with(magic)) {
        Ok(unread("it holds a compiler's IR"))
    } else if windows::is_binary(&head) {
        windows::read(span, &head)
    } else {
        let foreign = || io::Error::other("it is not a binary, an archive, a fatbin, PTX or a wheel");
        ptx::image(span)?.map(alone).ok_or_else(foreign)
    }
}
