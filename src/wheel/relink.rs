//! Changes the names and the search path by which the loader finds a binary's libraries. No code or data moves.

use std::collections::BTreeMap;
use std::ops::Range;

use object::elf::{self, Dyn64, DynamicTag, FileHeader64, ProgramHeader64, ProgramType, SectionHeader64, Verneed};
use object::read::elf::FileHeader;
use object::{I64, LittleEndian as LE, U32, U64, pod};

use crate::base::{Error, Result};

/// The largest page of any platform. The loader must not take a new segment for the last page of an old one.
const PAGE: u64 = 1 << 16;
const HEADER: u64 = size_of::<ProgramHeader64<LE>>() as u64;
const MOVABLE_SEGMENTS: [ProgramType; 3] = [elf::PT_INTERP, elf::PT_NOTE, elf::PT_GNU_PROPERTY];

#[derive(Default)]
pub struct Changes {
    /// The new name of each library that gets one.
    pub needed: BTreeMap<String, String>,
    /// By its old name, the path to load a library from just before it is asked for by name.
    pub loaded_first: BTreeMap<String, String>,
    pub soname: Option<String>,
    /// Empty for none.
    pub search_path: String,
}

struct Elf {
    bytes: Vec<u8>,
    header: FileHeader64<LE>,
    segments: Vec<ProgramHeader64<LE>>,
    sections: Vec<SectionHeader64<LE>>,
    /// The numbers of the dynamic section, and of its strings'.
    dynamic: usize,
    strings: usize,
    /// Those of the dynamic section, without the one that ends it.
    entries: Vec<(DynamicTag, u64)>,
}

fn damaged() -> Error {
    failed!("its dynamic section is damaged")
}

fn section_bytes(section: &SectionHeader64<LE>) -> Range<u64> {
    section.sh_offset.get(LE)..section.sh_offset.get(LE).saturating_add(section.sh_size.get(LE))
}

fn segment_bytes(segment: &ProgramHeader64<LE>) -> Range<u64> {
    segment.p_offset.get(LE)..segment.p_offset.get(LE).saturating_add(segment.p_filesz.get(LE))
}

fn is_search_path(tag: DynamicTag) -> bool {
    tag == elf::DT_RPATH || tag == elf::DT_RUNPATH
}

impl Elf {
    fn read(bytes: Vec<u8>) -> Result<Self> {
        let header = *FileHeader64::<LE>::parse(&*bytes)?;
        let (entries, strings) = header.sections(LE, &*bytes)?.dynamic(LE, &*bytes)?.ok_or_else(damaged)?;
        let entries = entries.iter().map(|entry| (entry.d_tag.get(LE), entry.d_val.get(LE)));
        let sections = header.section_headers(LE, &*bytes)?.to_vec();
        Ok(Self {
            entries: entries.take_while(|(tag, _)| *tag != elf::DT_NULL).collect(),
            segments: header.program_headers(LE, &*bytes)?.to_vec(),
            dynamic: sections.iter().position(|one| one.sh_type.get(LE) == elf::SHT_DYNAMIC).ok_or_else(damaged)?,
            strings: Some(strings.0).filter(|at| *at < sections.len()).ok_or_else(damaged)?,
            sections,
            header,
            bytes,
        })
    }

    fn place_of(&self, section: usize) -> Result<Range<usize>> {
        let place = Some(section_bytes(&self.sections[section])).filter(|place| place.end <= self.bytes.len() as u64);
        place.map(|place| place.start as usize..place.end as usize).ok_or_else(damaged)
    }

    fn string(&self, at: u64) -> Result<String> {
        let rest = self.bytes[self.place_of(self.strings)?].get(at as usize..).ok_or_else(damaged)?;
        Ok(std::ffi::CStr::from_bytes_until_nul(rest)?.to_string_lossy().into_owned())
    }

    fn write(&mut self, at: u64, bytes: &[u8]) -> Result<()> {
        let place = self.bytes.get_mut(at as usize..).and_then(|rest| rest.get_mut(..bytes.len()));
        place.map(|place| place.copy_from_slice(bytes)).ok_or_else(damaged)
    }

    /// Changes every entry of these kinds, or adds one with `tag`.
    fn set(&mut self, is_kind: impl Fn(DynamicTag) -> bool, tag: DynamicTag, value: u64) {
        if !self.entries.iter().any(|(old, _)| is_kind(*old)) {
            self.entries.push((tag, value));
        }
        self.entries.iter_mut().filter(|(old, _)| is_kind(*old)).for_each(|entry| entry.1 = value);
    }

    fn place_of_needed(&self, name: &str) -> Result<usize> {
        let is_it =
            |(tag, at): &(DynamicTag, u64)| *tag == elf::DT_NEEDED && self.string(*at).is_ok_and(|one| one == name);
        self.entries.iter().position(is_it).ok_or_else(damaged)
    }

    /// Symbol versions name their libraries too. `places` has each new name's place among the strings.
    fn rename_needed(&mut self, places: &BTreeMap<&str, u64>) -> Result<()> {
        for at in 0..self.entries.len() {
            if let (elf::DT_NEEDED, old) = self.entries[at] {
                self.entries[at].1 = places.get(&*self.string(old)?).copied().unwrap_or(old);
            }
        }
        let Some(section) = self.sections.iter().find(|one| one.sh_type.get(LE) == elf::SHT_GNU_VERNEED) else {
            return Ok(());
        };
        let mut next = Some(section.sh_offset.get(LE));
        while let Some(at) = next {
            let rest = self.bytes.get(at as usize..).ok_or_else(damaged)?;
            let mut need: Verneed<LE> = *pod::from_bytes(rest).map_err(|()| damaged())?.0;
            if let Some(new) = places.get(&*self.string(need.vn_file.get(LE).into())?) {
                need.vn_file.set(LE, u32::try_from(*new)?);
                self.write(at, pod::bytes_of(&need))?;
            }
            next = Some(at + u64::from(need.vn_next.get(LE))).filter(|next| *next > at);
        }
        Ok(())
    }

    fn dynamic_bytes(&self) -> Vec<u8> {
        let all = self.entries.iter().chain(&[(elf::DT_NULL, 0)]);
        let all = all.map(|(tag, value)| Dyn64 { d_tag: I64::new(LE, *tag), d_val: U64::new(LE, *value) });
        pod::bytes_of_slice(&Vec::from_iter(all)).to_vec()
    }

    /// The place in the file and the address for a segment after all others.
    fn free_place(&self) -> Result<(u64, u64)> {
        let mut loads = self.segments.iter().filter(|one| one.p_type.get(LE) == elf::PT_LOAD);
        let ends = loads.clone().map(|one| one.p_vaddr.get(LE).saturating_add(one.p_memsz.get(LE)));
        let address = ends.max().filter(|end| *end < 1 << 47).ok_or_else(damaged)?.next_multiple_of(PAGE);
        let offset = (self.bytes.len() as u64).next_multiple_of(PAGE);
        if !self.segments.iter().any(|one| one.p_type.get(LE) == elf::PT_INTERP) {
            return Ok((offset, address));
        }
        // Before 5.18, Linux looks for a program's headers as if the whole file were mapped like its start.
        let base = loads.next().and_then(|first| first.p_vaddr.get(LE).checked_sub(first.p_offset.get(LE)));
        let base = base.filter(|base| *base <= address).ok_or_else(damaged)?;
        let offset = offset.max(address - base);
        Ok((offset, base + offset))
    }

    /// The bytes after the program headers that must give way to one more, and their address. `None` unless only the
    /// loader reads them.
    fn in_the_way(&self) -> Option<(Range<u64>, u64)> {
        let start = self.header.e_phoff.get(LE) + self.segments.len() as u64 * HEADER;
        let overlap = |one: &Range<u64>, other: &Range<u64>| one.start < other.end && other.start < one.end;
        let of_kind =
            |kinds: &'static [ProgramType]| self.segments.iter().filter(|one| kinds.contains(&one.p_type.get(LE)));
        let sections = self.sections.iter().filter(|one| one.sh_type.get(LE) != elf::SHT_NOBITS);
        let mut parts =
            Vec::from_iter(sections.clone().map(section_bytes).chain(of_kind(&MOVABLE_SEGMENTS).map(segment_bytes)));
        parts.sort_by_key(|part| part.start);
        let mut way = start..start + HEADER;
        for part in parts {
            if overlap(&part, &way) {
                way = way.start.min(part.start)..way.end.max(part.end);
            }
        }
        let is_movable = |one: &SectionHeader64<LE>| {
            [elf::SHT_NOTE, elf::SHT_HASH, elf::SHT_GNU_HASH, elf::SHT_DYNSYM].contains(&one.sh_type.get(LE))
                || of_kind(&[elf::PT_INTERP]).any(|loader| segment_bytes(loader) == section_bytes(one))
        };
        let is_free = way.start == start
            && !way.contains(&self.header.e_shoff.get(LE))
            && sections.filter(|one| overlap(&section_bytes(one), &way)).all(is_movable);
        let holds = |load: &&ProgramHeader64<LE>| load.p_offset.get(LE) < start && way.end <= segment_bytes(load).end;
        let load = of_kind(&[elf::PT_LOAD]).find(holds).filter(|_| is_free && way.end <= self.bytes.len() as u64)?;
        Some((way, load.p_vaddr.get(LE).checked_add(start - load.p_offset.get(LE))?))
    }

    /// Copies those bytes to a new place and address, and points all that names them there.
    fn move_away(&mut self, (way, old_address): (Range<u64>, u64), offset: u64, address: u64) -> Result<()> {
        for one in self.sections.iter_mut().filter(|one| way.contains(&one.sh_offset.get(LE))) {
            let at = one.sh_offset.get(LE) - way.start;
            (one.sh_offset, one.sh_addr) = (U64::new(LE, offset + at), U64::new(LE, address + at));
        }
        for one in &mut self.segments {
            if MOVABLE_SEGMENTS.contains(&one.p_type.get(LE)) && way.contains(&one.p_offset.get(LE)) {
                let at = one.p_offset.get(LE) - way.start;
                [one.p_offset, one.p_vaddr, one.p_paddr] = [offset, address, address].map(|to| U64::new(LE, to + at));
            } else if one.p_type.get(LE) == elf::PT_PHDR {
                [one.p_filesz, one.p_memsz] = [U64::new(LE, way.start + HEADER - self.header.e_phoff.get(LE)); 2];
            }
        }
        for (tag, value) in &mut self.entries {
            let at = value.checked_sub(old_address).filter(|at| *at < way.end - way.start);
            if let Some(at) = at.filter(|_| [elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_SYMTAB].contains(tag)) {
                *value = address + at;
            }
        }
        let bytes = self.bytes[way.start as usize..way.end as usize].to_vec();
        self.write(offset, &bytes)
    }

    /// Adds a segment with the strings followed by `more`, and with the dynamic section if that has outgrown its place.
    /// Its header needs room too. The program headers move there only as a last resort, as `strip` then ruins the file.
    fn grow(&mut self, more: &[u8], moves_dynamic: bool) -> Result<()> {
        let ((offset, address), way) = (self.free_place()?, self.in_the_way());
        let strings = [&self.bytes[self.place_of(self.strings)?], more].concat();
        let headers = (self.segments.len() as u64 + 1) * HEADER;
        let dynamic_at = way.as_ref().map_or(headers, |(way, _)| (way.end - way.start).next_multiple_of(8));
        let strings_at = dynamic_at + if moves_dynamic { self.dynamic_bytes().len() as u64 } else { 0 };
        let end = strings_at + strings.len() as u64;
        let segment = |kind, flags, part: Range<u64>, align| ProgramHeader64 {
            p_type: U32::new(LE, kind),
            p_flags: U32::new(LE, flags),
            p_offset: U64::new(LE, offset + part.start),
            p_vaddr: U64::new(LE, address + part.start),
            p_paddr: U64::new(LE, address + part.start),
            p_filesz: U64::new(LE, part.end - part.start),
            p_memsz: U64::new(LE, part.end - part.start),
            p_align: U64::new(LE, align),
        };
        let flags = if moves_dynamic { elf::PF_R | elf::PF_W } else { elf::PF_R };
        for old in &mut self.segments {
            match old.p_type.get(LE) {
                elf::PT_PHDR if way.is_none() => *old = segment(elf::PT_PHDR, elf::PF_R, 0..dynamic_at, 8),
                elf::PT_DYNAMIC if moves_dynamic => *old = segment(elf::PT_DYNAMIC, flags, dynamic_at..strings_at, 8),
                _ => {}
            }
        }
        // A program that is linked at a fixed address may start within a page of that size.
        let align =
            if (address ^ offset).is_multiple_of(PAGE) { PAGE } else { 1 << (address ^ offset).trailing_zeros() };
        self.segments.push(segment(elf::PT_LOAD, flags, 0..end, align));
        let moved = [(self.strings, strings_at..end), (self.dynamic, dynamic_at..strings_at)];
        for (section, part) in moved.into_iter().filter(|(_, part)| !part.is_empty()) {
            let section = &mut self.sections[section];
            section.sh_offset.set(LE, offset + part.start);
            section.sh_addr.set(LE, address + part.start);
            section.sh_size.set(LE, part.end - part.start);
        }
        for (tag, value) in [(elf::DT_STRTAB, address + strings_at), (elf::DT_STRSZ, end - strings_at)] {
            self.set(|one| one == tag, tag, value);
        }
        self.header.e_phnum.set(LE, u16::try_from(self.segments.len())?);
        self.bytes.resize((offset + end) as usize, 0);
        match way {
            Some(way) => self.move_away(way, offset, address)?,
            None => self.header.e_phoff.set(LE, offset),
        }
        let (header, segments, sections) = (self.header, self.segments.clone(), self.sections.clone());
        self.write(0, pod::bytes_of(&header))?;
        self.write(header.e_phoff.get(LE), pod::bytes_of_slice(&segments))?;
        self.write(header.e_shoff.get(LE), pod::bytes_of_slice(&sections))?;
        self.write(offset + strings_at, &strings)
    }

    /// Erases the old search path, which may name the store. Returns the bytes that this frees.
    fn erase(&mut self, mut room: Range<usize>) -> Result<Range<usize>> {
        // A linker stores a string that ends another only as that one's end.
        if room.is_empty() || room.end > self.bytes.len() || self.bytes[..room.start].last() != Some(&0) {
            return Ok(0..0);
        }
        let start = self.place_of(self.strings)?.start;
        for (_, name) in self.entries.iter().filter(|(tag, _)| [elf::DT_NEEDED, elf::DT_SONAME].contains(tag)) {
            let name = start.saturating_add(*name as usize);
            room.end = if room.contains(&name) { name } else { room.end };
        }
        self.bytes[room.clone()].fill(0);
        Ok(room)
    }
}

/// `room` holds the old search path. The new strings go there if they fit, as they do in what cudabuild has linked.
pub fn relink(bytes: Vec<u8>, room: Range<usize>, changes: &Changes) -> Result<Vec<u8>> {
    let mut elf = Elf::read(bytes)?;
    let (room, strings) = (elf.erase(room)?, elf.place_of(elf.strings)?);
    let mut added = Vec::new();
    let mut add = |text: &String| {
        added.extend(text.bytes().chain([0]));
        (added.len() - text.len() - 1) as u64
    };
    let search_path = Some(&changes.search_path).filter(|path| !path.is_empty()).map(&mut add);
    let soname = changes.soname.as_ref().map(&mut add);
    let needed = Vec::from_iter(changes.needed.iter().map(|(old, new)| (old.as_str(), add(new))));
    let paths = Vec::from_iter(changes.loaded_first.iter().map(|(old, path)| (old.as_str(), add(path))));

    let fits = added.len() <= room.len() && strings.contains(&room.start);
    let start = if fits { room.start - strings.start } else { strings.len() } as u64;
    let mut firsts =
        paths.into_iter().map(|(old, at)| Ok((elf.place_of_needed(old)?, start + at))).collect::<Result<Vec<_>>>()?;
    elf.rename_needed(&needed.into_iter().map(|(old, at)| (old, start + at)).collect())?;
    firsts.sort_unstable();
    for (before, path) in firsts.into_iter().rev() {
        elf.entries.insert(before, (elf::DT_NEEDED, path));
    }
    match search_path {
        Some(at) => elf.set(is_search_path, elf::DT_RUNPATH, start + at),
        None => elf.entries.retain(|(tag, _)| !is_search_path(*tag)),
    }
    if let Some(at) = soname {
        elf.set(|tag| tag == elf::DT_SONAME, elf::DT_SONAME, start + at);
    }
    if fits {
        elf.write(room.start as u64, &added)?;
    }
    let moves_dynamic = elf.dynamic_bytes().len() > elf.place_of(elf.dynamic)?.len();
    if moves_dynamic || !fits && !added.is_empty() {
        elf.grow(if fits { &[] } else { &added }, moves_dynamic)?;
    }
    let (place, mut dynamic) = (elf.place_of(elf.dynamic)?, elf.dynamic_bytes());
    dynamic.resize(place.len(), 0);
    elf.write(place.start as u64, &dynamic)?;
    Ok(elf.bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inspect::Linkage;

    #[test]
    fn a_program_runs_with_a_search_path_of_any_length() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut from) = (directory.path().join("sh"), std::path::PathBuf::from("/bin/sh"));
        // Each round starts from the last, so that some find room and others do not.
        for length in [40, 10, 11, 0, 5000, 4999] {
            let old = Linkage::read(&from).unwrap().unwrap();
            let changes = Changes { search_path: "/".repeat(length), ..Changes::default() };
            let bytes = relink(std::fs::read(&from).unwrap(), old.search_path.unwrap_or_default().1, &changes).unwrap();
            from = path.with_extension("new");
            std::fs::write(&from, bytes).unwrap();
            let new = Linkage::read(&from).unwrap().unwrap();
            assert_eq!((new.search_path.unwrap_or_default().0, new.needed), (changes.search_path, old.needed));
            // Another test's child could still hold a file that this process wrote, which then could not be run.
            let script = "cp sh.new sh; chmod +x sh; ./sh -c 'exit 7'";
            let ran = std::process::Command::new("sh").args(["-ec", script]).current_dir(&directory).status();
            assert_eq!(ran.unwrap().code(), Some(7), "{length}");
        }
    }
}
