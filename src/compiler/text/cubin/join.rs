//! Joins kernels from several cubins into the cubin that `ptxas` would make of them all.

use std::collections::HashMap;

use indexmap::IndexMap;
use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::SectionHeader;

use super::super::whole::{InParts, require};
use super::compatibility::compatibility;
use super::lines::{Lines, is_line_table, is_listing, line_table, listing};
use super::names::Name;
use super::read::{Cubin, ERASED, Holds, MERCURY, Section, UNKNOWN};
use super::rows::{Numbers, RecordPlaces, Source, frames};
use super::write::{Finished, has_old_segments, write};

/// From here on, section numbers have special meanings.
const MOST_SECTIONS: usize = 0xff00;
/// The part of a code section's `sh_info` that is its symbol's number.
const SYMBOL_BITS: u32 = 0xff_ffff;

/// A kernel, and the cubin that it is taken from.
pub type KernelInCubin<'a> = (&'a str, &'a Cubin<'a>);

#[derive(Default)]
struct StringTable<'a> {
    bytes: Vec<u8>,
    offsets: HashMap<Name<'a>, u32>,
}

impl<'a> StringTable<'a> {
    fn merge(frame: &'a Cubin<'a>, kernels: &[KernelInCubin<'a>], which: usize) -> InParts<Self> {
        let tables = Vec::from_iter(kernels.iter().map(|(kernel, from)| (*kernel, &from.strings[which].names)));
        let (mut bytes, mut offsets, mut helpers) = (vec![0], HashMap::from([(Name::default(), 0)]), 0);
        for (_, entry) in frame.strings[which].names.merge(&tables)? {
            let is_erased = entry.name.text.is_empty();
            require(is_erased || offsets.insert(entry.name, bytes.len() as u32).is_none(), UNKNOWN)?;
            bytes.extend(entry.name.spelt(helpers).bytes());
            bytes.resize(bytes.len() + entry.value + if is_erased { ERASED } else { 1 }, 0);
            helpers += usize::from(entry.name.is_helper);
        }
        bytes.resize(bytes.len() + frame.strings[which].padding, 0);
        Ok(Self { bytes, offsets })
    }

    fn offset(&self, name: Name<'a>) -> InParts<u32> {
        Ok(*self.offsets.get(&name).ok_or(UNKNOWN)?)
    }
}

/// Sections are sorted by this, and then by their names' offsets.
fn class(section: &Section, frame: &Cubin) -> usize {
    let kind = section.header.sh_type(LE);
    let tests = [
        kind == elf::SHT_NOTE,
        kind.0 >= elf::SHT_LOPROC,
        section.holds == Holds::Relocations,
        section.has_flag(elf::SHF_ALLOC.0),
        section.has_flag(elf::SHF_EXECINSTR.0),
        section.has_flag(elf::SHF_WRITE.0),
        section.has_no_bytes(),
        section.name.text.starts_with(".nv.constant0.") && !has_old_segments(frame),
        section.has_flag(MERCURY),
    ];
    tests.iter().rposition(|passes| *passes).map_or(0, |last| last + 1)
}

fn is_frames(name: Name) -> bool {
    name.kernel.is_empty() && name.text.ends_with(".debug_frame")
}

/// Whether it holds a record for each kernel, or the relocations of those.
fn is_of_records(name: Name) -> bool {
    is_frames(name) || is_line_table(name)
}

type Symbols<'a> = Vec<(&'a Cubin<'a>, Name<'a>, Sym64<LE>)>;

struct Joiner<'a> {
    frame: &'a Cubin<'a>,
    sources: Vec<Source<'a>>,
    strings: [StringTable<'a>; 2],
    /// In their order, each with its cubin.
    sections: Vec<(&'a Cubin<'a>, &'a Section<'a>)>,
    symbols: HashMap<&'a str, Symbols<'a>>,
    numbers: Numbers<'a>,
    /// The sections of the module that hold a record for each kernel.
    records: HashMap<Name<'a>, (Vec<u8>, RecordPlaces<'a>)>,
    listing: Vec<u8>,
}

impl<'a> Joiner<'a> {
    fn new(frame: &'a Cubin<'a>, kernels: &[KernelInCubin<'a>], lines: &Lines) -> InParts<Self> {
        let mut sources = IndexMap::new();
        for (place, (kernel, cubin)) in kernels.iter().enumerate() {
            let source = || Source { cubin, kernels: HashMap::new() };
            sources.entry(std::ptr::from_ref(*cubin)).or_insert_with(source).kernels.insert(kernel, place);
            require(cubin.header.e_flags == frame.header.e_flags, "a kernel changes the flags of the whole cubin")?;
        }
        let strings = [StringTable::merge(frame, kernels, 0)?, StringTable::merge(frame, kernels, 1)?];
        let (sources, listing) = (sources.into_values().collect(), listing(lines.ptx));
        let (sections, symbols, numbers, records) = Default::default();
        let mut joiner = Self { frame, sources, strings, sections, symbols, numbers, records, listing };
        joiner.number_symbols(kernels)?;
        joiner.join_records(lines)?;
        joiner.number_sections()?;
        Ok(joiner)
    }

    fn number_symbols(&mut self, kernels: &[KernelInCubin<'a>]) -> InParts<()> {
        for (table, frames) in &self.frame.symbols {
            let tables = kernels.iter().map(|(kernel, from)| Ok((*kernel, from.symbols.get(table).ok_or(UNKNOWN)?)));
            let mut symbols = Symbols::new();
            for (place, entry) in frames.merge(&tables.collect::<InParts<Vec<_>>>()?)? {
                symbols.push((place.map_or(self.frame, |place| kernels[place].1), entry.name, entry.value));
                require(self.numbers.symbols.insert((table, entry.name), symbols.len() as u32).is_none(), UNKNOWN)?;
            }
            self.symbols.insert(table, symbols);
        }
        Ok(())
    }

    /// From `sm_90` on, a line table and its relocations go by the kernels' symbols, among which the local ones come first.
    fn goes_by_symbols(&self, table: Name) -> bool {
        let mut with_addends = self.frame.sections.iter().filter(|one| one.header.sh_type(LE) == elf::SHT_RELA);
        is_line_table(table) && with_addends.any(|one| one.name.text.strip_prefix(".rela") == Some(table.text))
    }

    fn join_records(&mut self, lines: &Lines) -> InParts<()> {
        for &Section { name, .. } in self.frame.sections.iter().filter(|one| one.holds == Holds::Bytes) {
            if is_frames(name) {
                self.records.insert(name, frames(&self.sources, name)?);
            } else if is_line_table(name) {
                let by_symbols = self.goes_by_symbols(name);
                let rank = |kernel, place| {
                    let symbol =
                        self.numbers.symbols.get(&(".symtab", Name { kernel, text: kernel, is_helper: false }));
                    symbol.filter(|_| by_symbols).map_or(place, |number| *number as usize)
                };
                self.records.insert(name, line_table(self.frame, &self.sources, name, lines, rank)?);
            }
        }
        Ok(())
    }

    fn number_sections(&mut self) -> InParts<()> {
        let of_module = self.frame.sections.iter().filter(|one| one.name.kernel.is_empty());
        let mut all: HashMap<Name, _> = of_module.map(|one| (one.name, (self.frame, one))).collect();
        for Source { cubin, kernels } in &self.sources {
            // A cubin has only those tables of relocations for its records that are not empty.
            for one in
                cubin.sections.iter().filter(|one| kernels.contains_key(one.name.kernel) || is_of_records(one.name))
            {
                all.entry(one.name).or_insert((cubin, one));
            }
        }
        let mut sorted = Vec::new();
        for (from, one) in all.into_values() {
            if one.holds != Holds::Relocations || !is_of_records(one.name) || !self.data(from, one)?.is_empty() {
                sorted.push((class(one, self.frame), self.strings[0].offset(one.name)?, from, one));
            }
        }
        require(sorted.len() < MOST_SECTIONS, "it has too many kernels")?;
        sorted.sort_by_key(|(class, offset, ..)| (*class, *offset));
        self.sections = sorted.into_iter().map(|(_, _, from, one)| (from, one)).collect();
        self.numbers.sections = self.sections.iter().zip(0..).map(|((_, one), number)| (one.name, number)).collect();
        Ok(())
    }

    fn symbol_table(&self, name: &str) -> InParts<Vec<u8>> {
        let mut bytes = vec![0; size_of::<Sym64<LE>>()];
        for (from, name, mut symbol) in self.symbols.get(name).ok_or(UNKNOWN)?.iter().copied() {
            let section = self.numbers.section(from, symbol.st_shndx.get(LE).0.into())?;
            symbol.st_name.set(LE, self.strings[1].offset(name)?);
            symbol.st_shndx.set(LE, elf::SymbolSection(section as u16));
            bytes.extend_from_slice(object::pod::bytes_of(&symbol));
        }
        Ok(bytes)
    }

    fn data(&self, from: &Cubin<'a>, section: &Section<'a>) -> InParts<Vec<u8>> {
        let (Section { name, holds, .. }, Self { sources, numbers, .. }) = (*section, self);
        match holds {
            _ if !name.kernel.is_empty() => numbers.rewrite(from, section),
            Holds::Strings => Ok(self.strings[usize::from(name.text == ".strtab")].bytes.clone()),
            Holds::Symbols => self.symbol_table(name.text),
            Holds::Attributes => numbers.module_attributes(sources, name),
            Holds::Calls => numbers.calls(sources, section),
            Holds::Compatibility => compatibility(self.frame, sources, section),
            Holds::Relocations if is_of_records(name) => {
                let table = from.section(section.header.sh_info(LE))?.name;
                let direction = if self.goes_by_symbols(table) { 1 } else { -1 };
                numbers.record_relocations(sources, name, &self.records.get(&table).ok_or(UNKNOWN)?.1, direction)
            }
            _ if is_of_records(name) => Ok(self.records.get(&name).ok_or(UNKNOWN)?.0.clone()),
            _ if is_listing(name) => Ok(self.listing.clone()),
            _ => numbers.rewrite(from, section),
        }
    }

    /// A symbol table's `sh_info` is the place after its last local symbol. Before 13.0, it leaves out the passes that
    /// come after the module's own sections. The sources show which.
    fn end_of_locals(&self, table: Name<'a>) -> InParts<u32> {
        let ends = |symbols: Vec<(Name, Sym64<LE>)>| {
            let is_local = |symbol: &Sym64<LE>| symbol.st_bind() == elf::STB_LOCAL;
            let of_module = symbols.iter().rposition(|(name, one)| is_local(one) && name.kernel.is_empty());
            [of_module, symbols.iter().rposition(|(_, one)| is_local(one))].map(|last| last.map(|at| at as u32 + 2))
        };
        let symbols = self.symbols.get(table.text).ok_or(UNKNOWN)?;
        let mut possible = ends(symbols.iter().map(|(_, name, symbol)| (*name, *symbol)).collect());
        for cubin in self.sources.iter().map(|source| source.cubin).chain([self.frame]) {
            let (section, symbols) = cubin.named(table).zip(cubin.symbols.get(table.text)).ok_or(UNKNOWN)?;
            let theirs = ends(symbols.entries.iter().map(|entry| (entry.name, entry.value)).collect());
            for (end, theirs) in possible.iter_mut().zip(theirs) {
                end.take_if(|_| theirs != Some(section.header.sh_info(LE)));
            }
        }
        match possible {
            [Some(one), Some(other)] if one != other => Err(UNKNOWN.into()),
            [one, other] => Ok(one.or(other).ok_or(UNKNOWN)?),
        }
    }

    fn finish(&self, from: &Cubin<'a>, old: &Section<'a>) -> InParts<Finished<'a>> {
        let (mut section, data, info) = (*old, self.data(from, old)?, old.header.sh_info(LE));
        let info = if old.holds == Holds::Symbols {
            self.end_of_locals(old.name)?
        } else if old.holds == Holds::Capsule || old.has_flag(elf::SHF_EXECINSTR.0) {
            info & !SYMBOL_BITS | self.numbers.symbol(from, old, info & SYMBOL_BITS)?
        } else if old.has_flag(elf::SHF_INFO_LINK.0) {
            self.numbers.section(from, info)?
        } else {
            info
        };
        section.header.sh_info.set(LE, info);
        section.header.sh_name.set(LE, self.strings[0].offset(old.name)?);
        section.header.sh_link.set(LE, self.numbers.section(from, old.header.sh_link(LE))?);
        // Mercury's variables, names of functions and listing have no bytes of their own.
        let may_share = old.has_flag(MERCURY)
            && (old.has_flag(elf::SHF_ALLOC.0) || old.name.kernel.is_empty())
            && !old.place().is_empty();
        let first_there = may_share.then(|| from.sections.iter().find(|one| one.place() == old.place())).flatten();
        let twin = first_there.filter(|one| one.name != old.name).map(|one| self.numbers.sections.get(&one.name));
        Ok(Finished { section, data, twin: twin.map(|number| number.copied().ok_or(UNKNOWN)).transpose()? })
    }
}

/// `frame` is the cubin of the stand-ins alone. It gives all that belongs to no kernel.
pub fn join(frame: &Cubin, kernels: &[KernelInCubin], lines: &Lines) -> InParts<Vec<u8>> {
    let joiner = Joiner::new(frame, kernels, lines)?;
    let sections = joiner.sections.iter().map(|(from, section)| joiner.finish(from, section));
    write(frame, sections.collect::<InParts<_>>()?)
}

/// Kernels are taken only from a cubin that comes out the same when it is taken apart and joined again. That also shows
/// that they have left no mark on it but those of the stand-ins. `ptx` is as in `Lines`.
pub fn check_joins(frame: &Cubin, part: &Cubin, ptx: &[u8]) -> InParts<()> {
    let kernels = Vec::from_iter(part.kernels.iter().map(|kernel| (*kernel, part)));
    let lines = Lines { ptx, ..Lines::default() };
    require(join(frame, &kernels, &lines)? == part.bytes, "its cubin does not follow the known rules of layout")
}
