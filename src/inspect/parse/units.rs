//! Tells what kind of file it is, and reads its headers.

use std::io;

use object::read::ReadCache;
use object::read::archive::ArchiveFile;

use super::model::{Fatbin, Image, Unit};
use super::span::{ByteSource, Span, damaged, number, text};
use super::{cubin, fatbin, host, ptx, windows};

/// How much of a file's start `is_binary` needs.
pub const HEAD: u64 = 1 << 12;
const ELF: &[u8] = b"\x7fELF";
const ARCHIVE: &[u8] = b"!<arch>\n";
const THIN_ARCHIVE: &[u8] = b"!<thin>\n";
const CUDA_MACHINE: u64 = 190;

/// Whether a file that starts so may hold device code. PTX has no such sign.
pub fn is_binary(head: &[u8]) -> bool {
    [ELF, ARCHIVE, THIN_ARCHIVE, &fatbin::MAGIC].iter().any(|magic| head.starts_with(magic)) || windows::is_binary(head)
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
        if is_binary(&part.head(HEAD)?) {
            units.push(Unit { name: text(member.name()), ..unit(part)? });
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
    } else if windows::is_binary(&head) {
        windows::read(span, &head)
    } else {
        let foreign =
            || io::Error::other("it is not an ELF file, a Windows binary, an archive, a fatbin, PTX or a wheel");
        ptx::image(span)?.map(alone).ok_or_else(foreign)
    }
}
