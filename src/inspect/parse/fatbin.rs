//! The headers of fatbins. NVIDIA does not document them.

use std::io;

use memchr::memmem;

use super::model::{Compression, Fatbin, Form, Image, PARTIAL_MARK, Packing};
use super::span::{Span, damaged, number};

pub const MAGIC: [u8; 4] = 0xBA55_ED50u32.to_le_bytes();
const SUFFIXES: [(u64, char); 2] = [(0x10_0000, 'a'), (0x20_0000, 'f')];
const COMPRESSIONS: [(u64, Compression); 2] = [(0x2000, Compression::Lz4), (0x8000, Compression::Zstd)];

/// The fatbins that lie one after another in a section or a file.
pub fn read_all(span: Span, relocatable: bool) -> io::Result<Vec<Fatbin>> {
    let mut all = Vec::new();
    let mut at = 0;
    while at < span.length {
        let header = span.part(at, span.length - at)?.head(256)?;
        // The linker pads between them.
        let padding = header.iter().take_while(|byte| **byte == 0).count();
        if padding > 0 {
            at += padding as u64;
            continue;
        }
        if !header.starts_with(&MAGIC) {
            return Err(damaged("a fatbin has no magic number"));
        }
        let start = at + number(&header, 6, 2).max(16);
        let entries = span.part(start, number(&header, 8, 8))?;
        all.push(read(entries, relocatable)?);
        at = start + entries.length;
    }
    Ok(all)
}

fn read(entries: Span, relocatable: bool) -> io::Result<Fatbin> {
    let mut fatbin = Fatbin { relocatable, ..Fatbin::default() };
    let mut at = 0;
    while at < entries.length {
        let header_size = number(&entries.part(at, 8)?.head(8)?, 4, 4).max(64);
        let header = entries.part(at, header_size)?.head(1 << 13)?;
        let payload = entries.part(at + header_size, number(&header, 8, 8))?;
        fatbin.is_partial |= memmem::find(&header, PARTIAL_MARK.as_bytes()).is_some();
        fatbin.images.push(image(&header, payload));
        at += header_size + payload.length;
    }
    Ok(fatbin)
}

fn flagged<T: Copy>(flags: u64, meanings: &[(u64, T)]) -> Option<T> {
    meanings.iter().find(|(bit, _)| flags & bit != 0).map(|(_, meaning)| *meaning)
}

fn image(header: &[u8], payload: Span) -> Image {
    let flags = number(header, 40, 8);
    Image {
        form: match number(header, 0, 2) {
            1 | 64 => Form::Ptx,
            2 | 16 => Form::Cubin,
            8 => Form::Lto,
            kind => Form::Unknown(kind as u16),
        },
        number: number(header, 28, 4) as u32,
        suffix: flagged(flags, &SUFFIXES),
        offset: payload.start,
        size: payload.length,
        packing: flagged(flags, &COMPRESSIONS).map(|compression| Packing {
            compression,
            packed: number(header, 16, 4),
            unpacked: number(header, 56, 8),
        }),
        version: (number(header, 26, 2) as u32, number(header, 24, 2) as u32),
    }
}
