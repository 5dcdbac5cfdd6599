//! Windows' programs, DLLs and objects: their fatbins, and the DLLs that they load.

use std::io;

use object::read::coff::{CoffHeader, SectionTable};
use object::read::pe::{ImageNtHeaders, PeFile};
use object::read::{ReadCache, ReadRef, StringTable};
use object::{FileKind, LittleEndian as LE, pe};

use super::fatbin;
use super::model::Unit;
use super::span::{Allowance, Span, damaged, number, text};

const MACHINES: [(u64, &str); 3] = [(0x8664, "x86_64"), (0xAA64, "aarch64"), (0x14C, "i686")];
/// The start of an object that has no ordinary header. With version 0 it is an import library's entry.
const ANONYMOUS: &[u8] = b"\0\0\xff\xff";
const MOST_IMPORTS: usize = 1024;

fn machine(head: &[u8], at: usize) -> Option<&'static str> {
    MACHINES.iter().find(|(known, _)| *known == number(head, at, 2)).map(|(_, name)| *name)
}

/// Where the signature of a program or a DLL is.
fn signature(head: &[u8]) -> Option<usize> {
    let at = number(head, 0x3C, 4) as usize;
    (head.starts_with(b"MZ") && head.get(at..)?.starts_with(b"PE\0\0")).then_some(at)
}

/// An ordinary object has no magic number: only its processor, an empty optional header, and a section's name.
fn is_object(head: &[u8]) -> bool {
    let is_ordinary =
        machine(head, 0).is_some() && number(head, 16, 2) == 0 && matches!(head.get(20), Some(b'.' | b'/'));
    is_ordinary || head.starts_with(ANONYMOUS) && number(head, 4, 2) > 0 && machine(head, 6).is_some()
}

pub fn is_binary(head: &[u8]) -> bool {
    signature(head).is_some() || is_object(head)
}

pub fn read(span: Span, head: &[u8]) -> io::Result<Unit> {
    let cache = ReadCache::new(span);
    let mut unit = Unit { is_for_windows: true, ..Unit::default() };
    if let Some(at) = signature(head) {
        (unit.machine, unit.is_linked) = (machine(head, at + 4), true);
        match FileKind::parse(&cache).map_err(damaged)? {
            FileKind::Pe32 => read_linked::<pe::ImageNtHeaders32>(span, &cache, &mut unit)?,
            _ => read_linked::<pe::ImageNtHeaders64>(span, &cache, &mut unit)?,
        }
    } else if !head.starts_with(ANONYMOUS) {
        unit.machine = machine(head, 0);
        read_object::<pe::ImageFileHeader>(span, &cache, &mut unit)?;
    } else if FileKind::parse(&cache) == Ok(FileKind::CoffBig) {
        unit.machine = machine(head, 6);
        read_object::<pe::AnonObjectHeaderBigobj>(span, &cache, &mut unit)?;
    } else {
        unit.machine = machine(head, 6);
        unit.unread = Some("it was compiled with /GL, so only MSVC's linker can read it");
    }
    Ok(unit)
}

fn read_fatbins<'a>(
    span: Span,
    sections: SectionTable<'a>,
    names: StringTable<'a, impl ReadRef<'a>>,
    unit: &mut Unit,
) -> io::Result<()> {
    let mut allowance = Allowance(span.length);
    for section in sections.iter() {
        // The linker cuts names to eight characters.
        let name = section.name(names).unwrap_or_default();
        let is_relocatable = matches!(name, b"__nv_relfatbin" | b"__nv_rel");
        let is_data = name.starts_with(b".rdata") || name.starts_with(b".data") || name == b".rsrc";
        if !is_data && !is_relocatable && !matches!(name, b".nv_fatbin" | b".nv_fatb") {
            continue;
        }
        let range = if unit.is_linked { Some(section.pe_file_range()) } else { section.coff_file_range() };
        let Some((offset, length)) = range else { continue };
        allowance.take(length.into())?;
        let part = span.part(offset.into(), length.into())?;
        if is_data {
            unit.data.push((part.start, part.length));
        } else {
            unit.fatbins.extend(fatbin::read_all(part, is_relocatable)?);
        }
    }
    Ok(())
}

fn read_object<Header: CoffHeader>(span: Span, cache: &ReadCache<Span>, unit: &mut Unit) -> io::Result<()> {
    let mut offset = 0;
    let header = Header::parse(cache, &mut offset).map_err(damaged)?;
    let symbols = header.symbols(cache).map_err(damaged)?;
    read_fatbins(span, header.sections(cache, offset).map_err(damaged)?, symbols.strings(), unit)?;
    if !unit.fatbins.is_empty() {
        let start = u64::from(header.pointer_to_symbol_table());
        let names = span.part(start, span.length.saturating_sub(start))?.head(u64::MAX)?;
        unit.names_device_link = memchr::memmem::find(&names, b"__cudaRegisterLinkedBinary").is_some();
    }
    Ok(())
}

fn read_linked<Headers: ImageNtHeaders>(span: Span, cache: &ReadCache<Span>, unit: &mut Unit) -> io::Result<()> {
    let file = PeFile::<Headers, _>::parse(cache).map_err(damaged)?;
    let names = file.nt_headers().symbols(cache).map(|symbols| symbols.strings()).unwrap_or_default();
    read_fatbins(span, file.section_table(), names, unit)?;
    unit.needed = imports(span, &file)?;
    Ok(())
}

/// Those that load at once, and then the delayed ones. `object` would read each table's whole section, which may be
/// most of a library of hundreds of megabytes.
fn imports<'a>(span: Span, file: &PeFile<'a, impl ImageNtHeaders, impl ReadRef<'a>>) -> io::Result<Vec<String>> {
    let bytes_at = |address: u32, most: usize| match file.section_table().pe_file_range_at(address) {
        Some((offset, length)) => span.part(offset.into(), length.into())?.head(most as u64),
        None => Ok(Vec::new()),
    };
    let mut names = Vec::new();
    for (directory, entry_size, name_at) in
        [(pe::IMAGE_DIRECTORY_ENTRY_IMPORT, 20, 12), (pe::IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT, 32, 4)]
    {
        let Some(directory) = file.data_directory(directory) else { continue };
        let table = bytes_at(directory.virtual_address.get(LE), MOST_IMPORTS * entry_size)?;
        let addresses = table.chunks_exact(entry_size).map(|entry| number(entry, name_at, 4) as u32);
        for address in addresses.take_while(|address| *address != 0) {
            names.extend(bytes_at(address, 256)?.split(|byte| *byte == 0).next().map(text));
        }
    }
    Ok(names)
}
