//! An ELF file for a processor: its fatbins, and what it asks of the loader.

use std::io;

use object::Endianness;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, SectionHeader};

use super::dynamic::Dynamic;
use super::fatbin;
use super::model::Unit;
use super::span::{Allowance, Span, damaged, text};

pub const FATBIN_SECTIONS: [&[u8]; 2] = [b".nv_fatbin", b"__nv_relfatbin"];
const MACHINES: [(elf::Machine, &str); 7] = [
    (elf::EM_X86_64, "x86_64"),
    (elf::EM_AARCH64, "aarch64"),
    (elf::EM_PPC64, "ppc64le"),
    (elf::EM_386, "i686"),
    (elf::EM_ARM, "armv7l"),
    (elf::EM_RISCV, "riscv64"),
    (elf::EM_S390, "s390x"),
];

pub fn read(span: Span) -> io::Result<Unit> {
    if span.head(5)?.ends_with(&[1]) {
        read_as::<FileHeader32<Endianness>>(span)
    } else {
        read_as::<FileHeader64<Endianness>>(span)
    }
}

fn read_as<Elf: FileHeader>(span: Span) -> io::Result<Unit> {
    let cache = ReadCache::new(span);
    let header = Elf::parse(&cache).map_err(damaged)?;
    let endian = header.endian().map_err(damaged)?;
    let sections = header.sections(endian, &cache).map_err(damaged)?;
    let mut unit = Unit {
        machine: MACHINES.iter().find(|(known, _)| *known == header.e_machine(endian)).map(|(_, name)| *name),
        unread: sections.is_empty().then_some("its section headers were stripped"),
        is_linked: header.e_type(endian) != elf::ET_REL,
        ..Unit::default()
    };
    let mut allowance = Allowance(span.length);
    let mut has_hidden_assembly = false;
    for section in sections.iter() {
        let name = sections.section_name(endian, section).unwrap_or_default();
        let Some((offset, length)) = section.file_range(endian) else { continue };
        if FATBIN_SECTIONS.contains(&name) {
            allowance.take(length)?;
            unit.fatbins.extend(fatbin::read_all(span.part(offset, length)?, name != b".nv_fatbin")?);
        } else if name == b".note.package" && unit.note.is_none() {
            let note = span.part(offset, length)?.head(1 << 12)?;
            unit.note = memchr::memchr(b'{', &note).map(|at| text(&note[at..]).trim_end_matches('\0').to_owned());
        } else if name == if unit.is_linked { b".dynstr" } else { b".strtab" } {
            allowance.take(length)?;
            unit.symbol_names.push((span.part(offset, length)?.start, length));
        } else if is_data(section, endian) {
            allowance.take(length)?;
            unit.data.push((span.part(offset, length)?.start, length));
        }
        has_hidden_assembly |= name.starts_with(b".gnu.lto_.asm");
    }
    // nvcc's fatbin is a piece of assembly.
    if has_hidden_assembly && unit.fatbins.is_empty() {
        unit.unread = Some("it was compiled with -flto, so only gcc can read it");
    }
    if let Some((_, names)) = sections.section_by_name(endian, b".strtab")
        && !unit.is_linked
        && !unit.fatbins.is_empty()
    {
        let names = names.data(endian, &cache).map_err(damaged)?;
        unit.names_device_link = memchr::memmem::find(names, b"__cudaRegisterLinkedBinary").is_some();
    }
    let Some((_, strings)) = sections.dynamic(endian, &cache).map_err(damaged)? else { return Ok(unit) };
    let strings = sections.strings(endian, &cache, strings).map_err(damaged)?;
    let Dynamic { needed, soname, rpath, runpath, versions, .. } =
        Dynamic::read(&sections, endian, &cache, strings, 1024).map_err(damaged)?;
    Ok(Unit { needed, soname, rpath, runpath, versions, ..unit })
}

fn is_data<Section: SectionHeader>(section: &Section, endian: Section::Endian) -> bool {
    let flags = section.sh_flags(endian);
    section.sh_type(endian) == elf::SHT_PROGBITS
        && flags.contains(elf::SHF_ALLOC)
        && !flags.contains(elf::SHF_EXECINSTR)
}
