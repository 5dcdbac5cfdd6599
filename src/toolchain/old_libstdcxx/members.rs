//! One object of `libstdc++.a`: which of its sections uses what, and a copy from which the linker takes only some.

use std::collections::{BTreeMap, HashSet};

use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, SymbolTable};
use object::{LittleEndian as LE, SymbolIndex, pod};

use crate::base::Result;

/// Parts of the names of writable sections that hold no state: tables that only the loader writes, notes of which
/// system calls the kernel lacks, and a volatile constant.
const NOT_STATE: [&str; 4] = [".data.rel.ro", ".DW.ref.", "futex_clock_", "rounds_to_nearest"];
/// The sections that speak of all the others. The linker drops their entries for code that it drops.
const ALWAYS_KEPT: [&str; 3] = [".eh_frame", ".note.GNU-stack", ".note.gnu.property"];

const DROPPED: &[u8] = b"cudabuild.dropped\0";

/// A relocation in the section `from`, or in its unwinding entry.
pub struct Use<'a> {
    pub from: usize,
    symbol: usize,
    /// The symbol's name, unless it is local.
    pub global: Option<&'a str>,
    /// Where this member defines it.
    pub section: Option<usize>,
    pub is_inline: bool,
}

pub struct Member<'a> {
    pub name: String,
    pub uses: Vec<Use<'a>>,
    bytes: &'a [u8],
    sections: SectionTable<'a, FileHeader64<LE>>,
    symbols: SymbolTable<'a, FileHeader64<LE>>,
}

fn word_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn header_at(bytes: &mut [u8], table: usize, index: usize) -> Result<&mut SectionHeader64<LE>, ()> {
    Ok(pod::from_bytes_mut(&mut bytes[table + index * size_of::<SectionHeader64<LE>>()..])?.0)
}

impl<'a> Member<'a> {
    pub fn parse(name: String, bytes: &'a [u8]) -> Result<Self> {
        let sections = FileHeader64::<LE>::parse(bytes)?.sections(LE, bytes)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB)?;
        let mut member = Self { name, uses: Vec::new(), bytes, sections, symbols };
        for header in sections.iter() {
            let Some((relocations, _)) = header.rela(LE, bytes)? else { continue };
            let target = sections.section(header.info_link(LE))?;
            let by_offset = relocations.iter().map(|one| (one.r_offset(LE) as usize, one.r_sym(LE, false) as usize));
            if member.name_of(target) == ".eh_frame" {
                member.add_unwinding(target.data(LE, bytes)?, &by_offset.collect());
            } else if target.sh_flags(LE).contains(elf::SHF_ALLOC) {
                by_offset.for_each(|(_, symbol)| member.add_use(header.info_link(LE).0, symbol));
            }
        }
        Ok(member)
    }

    fn name_of(&self, section: &SectionHeader64<LE>) -> &'a str {
        self.sections.section_name(LE, section).ok().and_then(|name| str::from_utf8(name).ok()).unwrap_or_default()
    }

    fn global(&self, symbol: usize) -> Option<&'a str> {
        let found = self.symbols.symbol(SymbolIndex(symbol)).ok().filter(|one| one.st_bind() != elf::STB_LOCAL)?;
        str::from_utf8(self.symbols.symbol_name(LE, found).ok()?).ok()
    }

    fn section_of(&self, symbol: usize) -> Option<usize> {
        let index = SymbolIndex(symbol);
        Some(self.symbols.symbol_section(LE, self.symbols.symbol(index).ok()?, index).ok()??.0)
    }

    /// Whether it is an inline function, or a template's.
    fn is_inline(&self, symbol: usize) -> bool {
        let found = self.symbols.symbol(SymbolIndex(symbol));
        found.is_ok_and(|one| one.st_bind() == elf::STB_WEAK && one.st_type() == elf::STT_FUNC)
    }

    fn add_use(&mut self, from: usize, symbol: usize) {
        self.uses.push(Use {
            from,
            symbol,
            global: self.global(symbol),
            section: self.section_of(symbol),
            is_inline: self.is_inline(symbol),
        });
    }

    /// A function uses the exception table that its entry names. The linker keeps every CIE, so any section brings
    /// the personality routines that those name.
    fn add_unwinding(&mut self, frames: &[u8], symbols: &BTreeMap<usize, usize>) {
        let mut start = 0;
        while let Some((length, to_cie)) = word_at(frames, start).zip(word_at(frames, start + 4)) {
            let mut named = symbols.range(start..start + 4 + length).map(|(_, symbol)| *symbol);
            let users = match to_cie {
                0 => 0..self.sections.len(),
                _ => named
                    .next()
                    .and_then(|first| self.section_of(first))
                    .map_or(0..0, |function| function..function + 1),
            };
            for symbol in named {
                users.clone().for_each(|user| self.add_use(user, symbol));
            }
            start += 4 + length;
        }
    }

    pub fn definitions(&self) -> impl Iterator<Item = (&'a str, usize)> {
        (0..self.symbols.len()).filter_map(|symbol| self.global(symbol).zip(self.section_of(symbol)))
    }

    /// The sections that a program may write to.
    pub fn variables(&self) -> impl Iterator<Item = usize> {
        let is_state = |section: &SectionHeader64<LE>| {
            section.sh_flags(LE).contains(elf::SHF_WRITE)
                && !NOT_STATE.iter().any(|part| self.name_of(section).contains(part))
        };
        self.sections.enumerate().filter(move |(_, section)| is_state(section)).map(|(index, _)| index.0)
    }

    /// The object with every other section marked to be dropped. It exports nothing, and of the `old` symbols defines
    /// only inline functions.
    pub fn with_only(&self, kept: HashSet<usize>, old: &HashSet<&str>) -> Result<Vec<u8>> {
        let damaged = |()| failed!("{} of libstdc++.a is damaged", self.name);
        let mut bytes = self.bytes.to_vec();
        let table = FileHeader64::<LE>::parse(self.bytes)?.e_shoff(LE) as usize;
        for (index, section) in self.sections.enumerate() {
            let (kind, name) = (section.sh_type(LE), self.name_of(section));
            let has_content =
                section.sh_flags(LE).contains(elf::SHF_ALLOC) || [elf::SHT_PROGBITS, elf::SHT_NOTE].contains(&kind);
            if kind == elf::SHT_GROUP {
                // As a COMDAT group, dropped code could take the place of another object's copy.
                bytes[section.sh_offset(LE) as usize..][..4].fill(0);
            } else if has_content && !kept.contains(&index.0) && !ALWAYS_KEPT.contains(&name) {
                let header = header_at(&mut bytes, table, index.0).map_err(damaged)?;
                header.sh_flags.set(LE, section.sh_flags(LE) | elf::SHF_EXCLUDE);
            }
        }

        let strings = self.symbols.string_section();
        let (old_names, names_start) = (self.sections.section(strings)?.data(LE, self.bytes)?, bytes.len());
        bytes.extend([old_names, DROPPED].concat());
        let header = header_at(&mut bytes, table, strings.0).map_err(damaged)?;
        header.sh_offset.set(LE, names_start as u64);
        header.sh_size.set(LE, (old_names.len() + DROPPED.len()) as u64);

        let used: HashSet<usize> =
            self.uses.iter().filter(|one| kept.contains(&one.from)).map(|one| one.symbol).collect();
        let start = self.sections.section(self.symbols.section())?.sh_offset(LE) as usize;
        let (symbols, _) =
            pod::slice_from_bytes_mut::<Sym64<LE>>(&mut bytes[start..], self.symbols.len()).map_err(damaged)?;
        for (index, symbol) in symbols.iter_mut().enumerate() {
            let Some(name) = self.global(index) else { continue };
            let section = self.section_of(index);
            if section.is_some_and(|section| kept.contains(&section)) && (!old.contains(name) || self.is_inline(index))
            {
                symbol.st_other = symbol.st_other.with_visibility(elf::STV_HIDDEN);
                // Another member may hold a copy, now that no group keeps them apart.
                symbol.st_info = elf::SymbolInfo::new(elf::STB_WEAK, symbol.st_type());
            } else if !used.contains(&index) {
                // Under this name it neither brings in another member nor changes a symbol of the user's.
                *symbol = Sym64::default();
                symbol.st_name.set(LE, old_names.len() as u32);
                symbol.st_info = elf::SymbolInfo::new(elf::STB_WEAK, elf::STT_NOTYPE);
                symbol.st_other = symbol.st_other.with_visibility(elf::STV_HIDDEN);
            } else if section.is_some() {
                let st_info = elf::SymbolInfo::new(elf::STB_GLOBAL, symbol.st_type());
                *symbol = Sym64 { st_name: symbol.st_name, st_info, ..Sym64::default() };
            }
        }
        Ok(bytes)
    }
}
