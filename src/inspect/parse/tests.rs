use std::io;

use object::write::{Object, Symbol, SymbolSection};

use super::*;

const ZSTD: u64 = 0x8000;

/// A fatbin of one sm_80 cubin, which claims to unpack to `unpacked` bytes.
fn fatbin(payload: &[u8], flags: u64, unpacked: u64) -> Vec<u8> {
    let length = payload.len() as u64;
    let entry = [2 | 64 << 32, length, length, 80 << 32, 0, flags, 0, unpacked];
    let words = [0xBA55_ED50 | 1 << 32 | 16 << 48, 64 + length].into_iter().chain(entry);
    words.flat_map(u64::to_le_bytes).chain(payload.iter().copied()).collect()
}

/// One function of 32 bytes with 40 registers and 16 bytes of stack.
fn cubin() -> Vec<u8> {
    let mut file = Object::new(object::BinaryFormat::Elf, object::Architecture::X86_64, object::Endianness::Little);
    let info = [[4, 0x2f, 8, 0, 1, 0, 0, 0, 40, 0, 0, 0], [4, 0x12, 8, 0, 1, 0, 0, 0, 16, 0, 0, 0]].concat();
    for (name, data) in [(".text.k", vec![1; 32]), (".nv.info", info), (".nv.shared.k", vec![0; 8])] {
        let section = file.add_section(Vec::new(), name.into(), object::SectionKind::Data);
        file.append_section_data(section, &data, 1);
    }
    file.add_symbol(Symbol {
        name: b"k".into(),
        value: 0,
        size: 0,
        kind: object::SymbolKind::Data,
        scope: object::SymbolScope::Dynamic,
        weak: false,
        section: SymbolSection::Undefined,
        flags: object::SymbolFlags::None,
    });
    let mut bytes = file.write().unwrap();
    // The first section's `sh_info` names its function.
    let sections = span::number(&bytes, 40, 8) as usize;
    bytes[sections + 64 + 44] = 1;
    bytes
}

/// An object as MSVC writes it, with one fatbin in each of these sections.
fn windows_object(sections: &[&str]) -> Vec<u8> {
    let mut file = Object::new(object::BinaryFormat::Coff, object::Architecture::X86_64, object::Endianness::Little);
    for name in [".text"].iter().chain(sections) {
        let section = file.add_section(Vec::new(), name.as_bytes().into(), object::SectionKind::Data);
        file.append_section_data(section, &fatbin(&cubin(), 0, 0), 8);
    }
    file.write().unwrap()
}

#[test]
fn a_windows_object_has_plain_and_relocatable_code_under_long_or_cut_names() {
    let file = windows_object(&[".nv_fatbin", ".nv_fatb", "__nv_relfatbin", "__nv_rel", ".nvFatBi"]);
    let unit = units(&&file[..], file.len() as u64).unwrap().remove(0);
    assert_eq!(Vec::from_iter(unit.fatbins.iter().map(|one| one.relocatable)), [false, false, true, true]);
    assert!(unit.is_for_windows && !unit.is_linked && unit.machine == Some("x86_64"));
    assert!(!is_binary(b"MZ is how this text starts") && !is_binary(b"\0\0\xff\xff\0\0\x64\x86"));
}

fn read_all(bytes: &[u8]) -> io::Result<Vec<Option<Contents>>> {
    let mut unpacker = Unpacker::for_file_of(bytes.len() as u64);
    let units = units(&bytes, bytes.len() as u64)?;
    let images = units.iter().flat_map(|unit| &unit.fatbins).flat_map(|fatbin| &fatbin.images);
    images.map(|image| unpacker.contents(&bytes, image)).collect()
}

#[test]
fn a_cubin_reads_alike_when_compressed() {
    let cubin = cubin();
    let packed = zstd::bulk::compress(&cubin, 1).unwrap();
    for file in [fatbin(&cubin, 0, 0), fatbin(&packed, ZSTD, cubin.len() as u64)] {
        let figures = read_all(&file).unwrap()[0].as_ref().unwrap().functions[0].figures;
        assert_eq!(figures, Some(Figures { registers: 40, stack: Some(16), shared: 8, constant: 0, size: 32 }));
    }
}

#[test]
fn a_bomb_is_refused_before_it_is_unpacked() {
    let packed = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap();
    let error = |unpacked: u64| read_all(&fatbin(&packed, ZSTD, unpacked)).unwrap_err().to_string();
    assert!(error(1 << 40).contains("decompression bomb") && error(600 << 20).contains("decompression bomb"));
    // It cannot get past the limit by claiming less.
    assert!(error(1 << 10).contains("damaged"));
    let mut unpacker = Unpacker::for_file_of(1 << 10);
    assert_eq!((0..100).take_while(|_| unpacker.reserve(100 << 20).is_ok()).count(), 2);
    let many = fatbin(&packed, ZSTD, 1 << 20).repeat(1000);
    let units = units(&&many[..], many.len() as u64).unwrap();
    let images = units[0].fatbins.iter().flat_map(|fatbin| &fatbin.images);
    assert!(Unpacker::for_file_of(many.len() as u64).check(images).is_err());
}

proptest::proptest! {
    #![proptest_config(crate::base::seeded())]

    #[test]
    fn damage_gives_an_error_or_no_more_code_than_the_file_has(
        damage in proptest::collection::vec((0..1000usize, proptest::num::u8::ANY), 1..8),
        cut in 0..4000usize,
        is_for_windows in proptest::bool::ANY,
    ) {
        let mut file = if is_for_windows { windows_object(&[".nv_fatbin"]) } else { fatbin(&cubin(), 0, 0) };
        let length = file.len();
        damage.iter().for_each(|(at, byte)| file[at % length] = *byte);
        file.truncate(cut);
        let functions = read_all(&file).into_iter().flatten().flatten().flat_map(|contents| contents.functions);
        assert!(functions.filter_map(|one| one.figures).all(|figures| figures.size <= length as u64));
    }

    #[test]
    fn code_in_data_is_found_wherever_it_lies(before_the_end in 0..40usize, kind in 0..4usize) {
        let cubin = [&b"\x7fELF"[..], &[0; 14], &[190, 0]].concat();
        let signs = [b".target\tsm_90a".to_vec(), fatbin(&[], 0, 0), cubin, b".target sm_%d \x7fELF".to_vec()];
        let file = [vec![0; embedded::CHUNK as usize - before_the_end], signs[kind].clone()].concat();
        let unit = Unit { data: vec![(0, file.len() as u64)], ..Unit::default() };
        let found = embedded_code(&&file[..], &unit).unwrap();
        assert_eq!(found.map(|text| text.contains(["PTX", "fatbin", "cubin", ""][kind])), (kind < 3).then_some(true));
    }

    #[test]
    fn ptx_has_no_more_functions_than_it_closes(text in "(\\.entry |\\.func |[kq(){};\n]|// ){0,40}") {
        assert!(ptx::contents(text.as_bytes()).unwrap().functions.len() <= text.matches('}').count());
    }
}
