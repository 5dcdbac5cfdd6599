//! A cubin, with every name tied to its kernel.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader};

use super::super::whole::{InParts, require};
use super::names::{Name, Table};

pub const UNKNOWN: &str = "its cubin has a layout that is not understood";
/// How many NULs an erased name leaves.
pub const ERASED: usize = 21;
/// In `sh_flags`. From `sm_100` on, a cubin holds a second form of its code, which NVIDIA calls Mercury.
pub const MERCURY: u64 = 0x1000_0000;
/// The two string tables, which are always the first sections.
pub const STRING_TABLES: [&str; 2] = [".shstrtab", ".strtab"];

/// What a section holds, as far as that decides how it is joined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holds {
    Bytes,
    Strings,
    Symbols,
    Relocations,
    Attributes,
    Calls,
    Compatibility,
    /// Mercury's code. It starts with the number of its twin.
    Capsule,
}

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub name: Name<'a>,
    pub header: SectionHeader64<LE>,
    pub data: &'a [u8],
    pub holds: Holds,
}

impl Section<'_> {
    pub fn has_flag(&self, flag: u64) -> bool {
        self.header.sh_flags(LE).0 & flag != 0
    }

    pub fn has_no_bytes(&self) -> bool {
        self.header.sh_type(LE) == elf::SHT_NOBITS
    }

    pub fn place(&self) -> Range<u64> {
        self.header.sh_offset(LE)..self.header.sh_offset(LE).saturating_add(self.header.sh_size(LE))
    }
}

pub struct Strings<'a> {
    /// Each with the NULs that pad it.
    pub names: Table<'a, usize>,
    /// The NULs after the last.
    pub padding: usize,
    by_offset: HashMap<u32, Name<'a>>,
}

pub struct Cubin<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) header: FileHeader64<LE>,
    /// In the order in which `ptxas` compiled them.
    pub kernels: Vec<&'a str>,
    pub(super) sections: Vec<Section<'a>>,
    pub(super) strings: [Strings<'a>; 2],
    /// By their sections' names, less the null symbol.
    pub(super) symbols: HashMap<&'a str, Table<'a, Sym64<LE>>>,
    by_name: HashMap<Name<'a>, usize>,
}

fn holds(header: &SectionHeader64<LE>) -> InParts<Holds> {
    Ok(match header.sh_type(LE).0 {
        0 | 1 | 7 | 8 | 0x7000_0008 | 0x7000_000b | 0x7000_0015 | 0x7000_007c | 0x7000_007d | 0x7000_0084 => {
            Holds::Bytes
        }
        3 => Holds::Strings,
        2 | 0x7000_0085 => Holds::Symbols,
        4 | 9 | 0x7000_0082 => Holds::Relocations,
        0x7000_0000 | 0x7000_0083 => Holds::Attributes,
        0x7000_0001 | 0x7000_008a => Holds::Calls,
        0x7000_0086 => Holds::Compatibility,
        0x7000_0016 => Holds::Capsule,
        other => return Err(format!("its cubin has a section of the unknown type {other:#x}").into()),
    })
}

impl<'a> Strings<'a> {
    fn new(table: &'a str, kernels: &HashSet<&str>, first_kernel: &'a str) -> Self {
        let (mut names, mut by_offset) = (Vec::<(Name, usize)>::new(), HashMap::new());
        let (used, mut at, mut latest) = (table.trim_end_matches('\0'), 0, "");
        for text in used.split('\0') {
            if !text.is_empty() {
                let name = Name::new(text, kernels, latest);
                latest = if name.kernel.is_empty() { latest } else { name.kernel };
                by_offset.insert(at as u32, name);
                names.push((name, 0));
            } else if let Some((_, padding)) = names.last_mut() {
                *padding += 1;
                if *padding == ERASED {
                    *padding = 0;
                    names.push((Name::default(), 0));
                }
            }
            at += text.len() + 1;
        }
        Self { names: Table::new(names, first_kernel), padding: table.len().saturating_sub(at), by_offset }
    }

    fn name(&self, offset: u32) -> InParts<Name<'a>> {
        if offset == 0 { Ok(Name::default()) } else { Ok(*self.by_offset.get(&offset).ok_or(UNKNOWN)?) }
    }
}

impl<'a> Cubin<'a> {
    pub fn parse(bytes: &'a [u8]) -> InParts<Self> {
        let header = *FileHeader64::<LE>::parse(bytes).map_err(|_| UNKNOWN)?;
        let headers = header.section_headers(LE, bytes).map_err(|_| UNKNOWN)?;
        let data = |at: usize| headers.get(at).and_then(|one| one.data(LE, bytes).ok()).ok_or(UNKNOWN);
        let text = |at: usize| str::from_utf8(data(at)?).map_err(|_| UNKNOWN);
        let code = headers.iter().filter(|one| one.sh_flags(LE).0 & elf::SHF_EXECINSTR.0 != 0);
        let (section_names, mut kernels) = (text(1)?, Vec::new());
        for one in code {
            let name = section_names.get(one.sh_name(LE) as usize..).and_then(|rest| rest.split('\0').next());
            kernels.push(name.and_then(|name| name.strip_prefix(".text.")).ok_or(UNKNOWN)?);
        }
        let (first, all) = (*kernels.first().ok_or(UNKNOWN)?, HashSet::from_iter(kernels.iter().copied()));
        let strings = [section_names, text(2)?].map(|table| Strings::new(table, &all, first));
        let (mut sections, mut symbols) = (Vec::new(), HashMap::new());
        for (at, header) in headers.iter().enumerate() {
            let (name, holds) = (strings[0].name(header.sh_name(LE))?, holds(header)?);
            sections.push(Section { name, header: *header, data: data(at)?, holds });
            if holds == Holds::Symbols {
                let table = object::pod::slice_from_all_bytes::<Sym64<LE>>(data(at)?).map_err(|()| UNKNOWN)?;
                let named = table.iter().skip(1).map(|one| Ok((strings[1].name(one.st_name.get(LE))?, *one)));
                symbols.insert(name.text, Table::new(named.collect::<InParts<_>>()?, first));
            }
        }
        let by_name: HashMap<_, _> = sections.iter().enumerate().map(|(at, one)| (one.name, at)).collect();
        require(by_name.len() == sections.len() && all.len() == kernels.len() && !all.contains(""), UNKNOWN)?;
        require([sections[1].name.text, sections[2].name.text] == STRING_TABLES, UNKNOWN)?;
        Ok(Self { bytes, header, kernels, sections, strings, symbols, by_name })
    }

    pub(super) fn section(&self, number: u32) -> InParts<&Section<'a>> {
        Ok(self.sections.get(number as usize).ok_or(UNKNOWN)?)
    }

    pub(super) fn named(&self, name: Name<'a>) -> Option<&Section<'a>> {
        self.by_name.get(&name).map(|at| &self.sections[*at])
    }

    /// A symbol of the table that `section` links to, with that table's name.
    pub(super) fn symbol(&self, section: &Section, number: u32) -> InParts<(&'a str, Name<'a>)> {
        let table = self.section(section.header.sh_link(LE))?.name.text;
        let entry = self.symbols.get(table).and_then(|table| table.entries.get(number.checked_sub(1)? as usize));
        Ok((table, entry.ok_or(UNKNOWN)?.name))
    }
}
