//! The small objects that the floor adds to gcc's, and the archive of its members.

use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream};
use object::write::{Object, Relocation, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationEncoding, RelocationFlags, RelocationKind, SectionFlags,
    SectionKind, SymbolFlags, SymbolKind, SymbolScope, elf,
};

use crate::base::{Platform, Result};

/// From gcc 13, `<iostream>` names this symbol, and counts on the shared library to set up `std::cout`.
pub const STREAMS: &str = "_ZSt21ios_base_library_initv";

fn empty(platform: Platform) -> Object<'static> {
    let architecture = if platform == Platform::ArmLinux { Architecture::Aarch64 } else { Architecture::X86_64 };
    let mut object = Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
    // Without it the library would ask for an executable stack.
    object.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Other);
    object
}

fn symbol(name: &str, section: SymbolSection, scope: SymbolScope) -> Symbol {
    let (kind, flags) = (SymbolKind::Data, SymbolFlags::None);
    Symbol { name: name.into(), value: 0, size: 0, kind, scope, weak: false, section, flags }
}

/// An older library sets the streams up only when `std::ios_base::Init` is constructed. That class is empty, so the
/// loader can call its constructor and its destructor as they are. 90 is the priority that libstdc++ itself uses.
pub fn streams(platform: Platform) -> Result<Vec<u8>> {
    let mut object = empty(platform);
    for (name, sh_type, function) in [
        (".init_array.00090", elf::SHT_INIT_ARRAY, "_ZNSt8ios_base4InitC1Ev"),
        (".fini_array.00090", elf::SHT_FINI_ARRAY, "_ZNSt8ios_base4InitD1Ev"),
    ] {
        let section = object.add_section(Vec::new(), name.into(), SectionKind::Data);
        object.section_mut(section).flags = SectionFlags::Elf { sh_type, sh_flags: elf::SHF_ALLOC | elf::SHF_WRITE };
        object.append_section_data(section, &[0; 8], 8);
        let called = object.add_symbol(symbol(function, SymbolSection::Undefined, SymbolScope::Dynamic));
        let flags = RelocationFlags::Generic {
            kind: RelocationKind::Absolute,
            encoding: RelocationEncoding::Generic,
            size: 64,
        };
        object.add_relocation(section, Relocation { offset: 0, symbol: called, addend: 0, flags })?;
        if sh_type == elf::SHT_INIT_ARRAY {
            object.add_symbol(symbol(STREAMS, SymbolSection::Section(section), SymbolScope::Linkage));
        }
    }
    Ok(object.write()?)
}

/// Has the linker print a text wherever a symbol is used.
pub fn warnings(platform: Platform, texts: impl Iterator<Item = (String, String)>) -> Result<Vec<u8>> {
    let mut object = empty(platform);
    for (symbol, text) in texts {
        let section = object.add_section(Vec::new(), format!(".gnu.warning.{symbol}").into(), SectionKind::Other);
        object.section_mut(section).flags =
            SectionFlags::Elf { sh_type: elf::SHT_PROGBITS, sh_flags: elf::SHF_EXCLUDE };
        object.append_section_data(section, text.as_bytes(), 1);
    }
    Ok(object.write()?)
}

pub fn archive(members: Vec<(String, Vec<u8>)>) -> Result<Vec<u8>> {
    let member = |(name, bytes): (String, Vec<u8>)| NewArchiveMember::new(bytes, &DEFAULT_OBJECT_READER, name);
    let mut written = std::io::Cursor::new(Vec::new());
    write_archive_to_stream(
        &mut written,
        &Vec::from_iter(members.into_iter().map(member)),
        ArchiveKind::Gnu,
        false,
        None,
    )?;
    Ok(written.into_inner())
}
