//! Lays out a cubin's sections and segments as `ptxas` does.

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, U32, U64, pod};

use super::super::whole::{InParts, require};
use super::read::{Cubin, MERCURY, Section, UNKNOWN};

const READ: u32 = elf::PF_R.0;
const EXECUTE: u32 = READ | elf::PF_X.0;
const WRITE: u32 = READ | elf::PF_W.0;
const LARGEST_ALIGNMENT: u64 = 1 << 16;

/// A section that lacks only its offset and its size.
pub struct Finished<'a> {
    pub section: Section<'a>,
    pub data: Vec<u8>,
    /// The section whose bytes it shares.
    pub twin: Option<u32>,
}

/// Before `sm_90`, constants lie in the segment of the code.
pub fn has_old_segments(cubin: &Cubin) -> bool {
    let first = cubin.header.program_headers(LE, cubin.bytes).ok().and_then(<[_]>::first);
    first.is_some_and(|segment| segment.p_flags.get(LE).0 == EXECUTE)
}

/// From `sm_90` on, releases before 13.3 leave room after each string table for names that they do not write.
fn gaps(frame: &Cubin, sections: &[Finished]) -> [usize; 2] {
    let names = sections.iter().map(|one| one.section.name);
    let frames_gap = frame.sections[2].place().start.saturating_sub(frame.sections[1].place().end);
    if frames_gap == 0 {
        return [0, 0];
    }
    if !sections.iter().any(|one| one.section.has_flag(MERCURY)) {
        let kernels = names.filter(|name| name.text.starts_with(".text."));
        return [14 + kernels.map(|name| 18 + name.kernel.len()).sum::<usize>(), 0];
    }
    let room = names.map(|name| match name.text.strip_suffix(name.kernel).unwrap_or_default() {
        ".nv.constant3" => 3,
        ".nv.constant4" => 23,
        ".nv.constant2." => 8,
        ".rela.nv.constant2." => 28 + name.kernel.len(),
        _ => 0,
    });
    [36, room.sum()]
}

fn segment(kind: elf::ProgramType, flags: u32, offset: u64, size: u64) -> ProgramHeader64<LE> {
    ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, elf::ProgramFlags(flags)),
        p_offset: U64::new(LE, offset),
        p_vaddr: U64::new(LE, 0),
        p_paddr: U64::new(LE, 0),
        p_filesz: U64::new(LE, size),
        p_memsz: U64::new(LE, size),
        p_align: U64::new(LE, 8),
    }
}

/// One for each run of sections with the same permissions.
fn loads(sections: &[Finished], is_old: bool) -> Vec<ProgramHeader64<LE>> {
    let permissions = |one: &Section| match one.has_flag(elf::SHF_WRITE.0) {
        true => WRITE,
        false if is_old || one.has_flag(elf::SHF_EXECINSTR.0) => EXECUTE,
        false => READ,
    };
    let is_loaded = |one: &&Section| one.has_flag(elf::SHF_ALLOC.0) && !one.has_flag(MERCURY);
    let loaded = Vec::from_iter(sections.iter().map(|one| &one.section).filter(is_loaded));
    let load = |run: &[&Section]| {
        let (start, mut end, mut in_memory) = (run[0].place().start, 0, 0_u64);
        for one in run {
            end = if one.has_no_bytes() { one.place().start } else { one.place().end };
            if one.has_no_bytes() {
                let aligned = in_memory.next_multiple_of(one.header.sh_addralign(LE).max(1));
                in_memory = aligned.saturating_add(one.header.sh_size(LE)).min(u64::MAX / 2);
            }
        }
        let mut load = segment(elf::PT_LOAD, permissions(run[0]), start, end - start);
        load.p_memsz.set(LE, end - start + in_memory);
        load
    };
    loaded.chunk_by(|one, next| permissions(one) == permissions(next)).map(load).collect()
}

pub fn write(frame: &Cubin, mut sections: Vec<Finished>) -> InParts<Vec<u8>> {
    let (mut header, gaps) = (frame.header, gaps(frame, &sections));
    let mut bytes = vec![0; size_of::<FileHeader64<LE>>()];
    for at in 1..sections.len() {
        let alignment = sections[at].section.header.sh_addralign(LE).max(1);
        require(alignment <= LARGEST_ALIGNMENT, UNKNOWN)?;
        let offset = match sections[at].twin {
            Some(twin) if sections[at].section.has_flag(MERCURY) => sections[twin as usize].section.place().start,
            _ => {
                let gap = at.checked_sub(2).and_then(|table| gaps.get(table)).unwrap_or(&0);
                let offset = (bytes.len() + gap).next_multiple_of(alignment as usize);
                bytes.resize(offset, 0);
                bytes.extend_from_slice(&sections[at].data);
                offset as u64
            }
        };
        let Finished { section, data, .. } = &mut sections[at];
        section.header.sh_offset.set(LE, offset);
        if !section.has_no_bytes() {
            section.header.sh_size.set(LE, data.len() as u64);
        }
    }
    // The releases that keep only the names in use do not align the table of sections either.
    if frame.strings[0].names.entries.iter().any(|entry| entry.name.text == ".symtab_shndx") {
        bytes.resize(bytes.len().next_multiple_of(8), 0);
    }
    header.e_shoff.set(LE, bytes.len() as u64);
    header.e_shnum.set(LE, sections.len() as u16);
    bytes.extend(sections.iter().flat_map(|one| pod::bytes_of(&one.section.header)));

    let is_old = has_old_segments(frame);
    let mut segments = loads(&sections, is_old);
    let size = (segments.len() + 2) * size_of::<ProgramHeader64<LE>>();
    let table = |kind| segment(kind, if is_old { EXECUTE } else { READ }, bytes.len() as u64, size as u64);
    segments.insert(if is_old { segments.len() } else { 0 }, table(elf::PT_LOAD));
    segments.insert(0, table(elf::PT_PHDR));
    header.e_phoff.set(LE, bytes.len() as u64);
    header.e_phnum.set(LE, segments.len() as u16);
    bytes.extend_from_slice(pod::bytes_of_slice(&segments));
    bytes[..size_of_val(&header)].copy_from_slice(pod::bytes_of(&header));
    Ok(bytes)
}
