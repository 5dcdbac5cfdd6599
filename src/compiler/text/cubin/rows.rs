//! The sections that refer to symbols and to other sections, rewritten for the joined cubin's numbers.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use object::LittleEndian as LE;
use object::read::elf::SectionHeader;

use super::super::whole::{InParts, require};
use super::names::Name;
use super::read::{Cubin, Holds, Section, UNKNOWN};

/// The format of an attribute whose value follows it. The others fit in its four bytes.
const SIZED: u8 = 4;
/// The attributes that start with a symbol's number.
const WITH_SYMBOL: [u8; 5] = [0x0a, 0x11, MIN_STACK_SIZE, 0x23, 0x2f];
const MIN_STACK_SIZE: u8 = 0x12;
/// A list of symbols.
const EXTERNS: u8 = 0x0f;
const WITHOUT_SYMBOL: [u8; 21] = [
    0x05, 0x17, 0x1c, 0x1e, 0x28, 0x29, 0x2e, 0x31, 0x34, 0x36, 0x37, 0x39, 0x3d, 0x44, 0x45, 0x46, 0x4f, 0x55, 0x5a,
    0x65, 0x66,
];
/// A call graph has these many bytes of markers before its direct calls, and after them.
const CALL_MARKERS: (usize, usize) = (8, 24);
/// In a record of `.debug_frame`: the end of its length, its pointer to a common record, and its function's address.
const FRAME_FIELDS: (usize, usize, usize) = (12, 12, 20);

pub fn bytes_at<const N: usize>(data: &[u8], at: usize) -> InParts<[u8; N]> {
    Ok(*data.get(at..).and_then(<[u8]>::first_chunk).ok_or(UNKNOWN)?)
}

fn word(data: &[u8], at: usize) -> InParts<u32> {
    bytes_at(data, at).map(u32::from_le_bytes)
}

fn long(data: &[u8], at: usize) -> InParts<u64> {
    bytes_at(data, at).map(u64::from_le_bytes)
}

pub fn attributes(mut data: &[u8]) -> InParts<Vec<&[u8]>> {
    let mut all = Vec::new();
    while !data.is_empty() {
        let [format, _, low, high] = bytes_at(data, 0)?;
        let length = 4 + if format == SIZED { usize::from(u16::from_le_bytes([low, high])) } else { 0 };
        let (one, rest) = data.split_at_checked(length).ok_or(UNKNOWN)?;
        all.push(one);
        data = rest;
    }
    Ok(all)
}

fn relocations<'a>(section: &Section<'a>) -> InParts<std::slice::ChunksExact<'a, u8>> {
    let size = section.header.sh_entsize(LE) as usize;
    require([16, 24].contains(&size) && section.data.len().is_multiple_of(size), UNKNOWN)?;
    Ok(section.data.chunks_exact(size))
}

/// The places in the joined cubin.
#[derive(Default)]
pub struct Numbers<'a> {
    pub sections: HashMap<Name<'a>, u32>,
    /// By their table's name too.
    pub symbols: HashMap<(&'a str, Name<'a>), u32>,
}

/// A cubin that some of the joined one's kernels come from.
pub struct Source<'a> {
    pub cubin: &'a Cubin<'a>,
    /// Those kernels, with their places in the joined cubin.
    pub kernels: HashMap<&'a str, usize>,
}

/// By kernel: where its records were in its source's `.debug_frame` or line table, and where they start in the joined one.
pub type RecordPlaces<'a> = HashMap<&'a str, (Range<usize>, usize)>;

impl<'a> Numbers<'a> {
    pub fn section(&self, from: &Cubin<'a>, old: u32) -> InParts<u32> {
        Ok(*self.sections.get(&from.section(old)?.name).ok_or("a kernel refers to a section that the cubin lacks")?)
    }

    pub fn symbol(&self, from: &Cubin<'a>, section: &Section, old: u32) -> InParts<u32> {
        Ok(*self.symbols.get(&from.symbol(section, old)?).ok_or("a kernel refers to a symbol that the cubin lacks")?)
    }

    /// A copy of `row`, with the symbols at these offsets renumbered.
    fn with_symbols(&self, from: &Cubin<'a>, section: &Section, row: &[u8], offsets: Range<usize>) -> InParts<Vec<u8>> {
        let mut new = row.to_vec();
        for at in offsets.step_by(4) {
            let number = self.symbol(from, section, word(row, at)?)?;
            new[at..at + 4].copy_from_slice(&number.to_le_bytes());
        }
        Ok(new)
    }

    fn attribute(&self, from: &Cubin<'a>, section: &Section, row: &[u8]) -> InParts<Vec<u8>> {
        let end = match (row[0], row[1]) {
            (SIZED, EXTERNS) => row.len(),
            (SIZED, which) if WITH_SYMBOL.contains(&which) => 8,
            (SIZED, which) if !WITHOUT_SYMBOL.contains(&which) => {
                return Err(format!("its cubin has the unknown attribute {which:#x}").into());
            }
            _ => 4,
        };
        self.with_symbols(from, section, row, 4..end)
    }

    /// The content of a section that comes from one cubin.
    pub fn rewrite(&self, from: &Cubin<'a>, section: &Section) -> InParts<Vec<u8>> {
        let rows: InParts<Vec<Vec<u8>>> = match section.holds {
            Holds::Bytes => return Ok(section.data.to_vec()),
            Holds::Attributes => {
                attributes(section.data)?.into_iter().map(|row| self.attribute(from, section, row)).collect()
            }
            Holds::Relocations => {
                relocations(section)?.map(|row| self.with_symbols(from, section, row, 12..16)).collect()
            }
            Holds::Capsule => {
                Ok(vec![self.section(from, word(section.data, 0)?)?.to_le_bytes().into(), section.data[4..].into()])
            }
            _ => Err(UNKNOWN.into()),
        };
        Ok(rows?.concat())
    }

    /// `.nv.info`: the kernels' figures from the last to the first, and then their stack sizes by symbol.
    pub fn module_attributes(&self, sources: &[Source<'a>], name: Name<'a>) -> InParts<Vec<u8>> {
        let mut rows = Vec::new();
        for Source { cubin, kernels } in sources {
            let section = cubin.named(name).ok_or(UNKNOWN)?;
            for row in attributes(section.data)? {
                if row[0] != SIZED || !WITH_SYMBOL.contains(&row[1]) {
                    return Err(format!("its cubin has the unknown attribute {:#x} for all kernels", row[1]).into());
                }
                if let Some(place) = kernels.get(cubin.symbol(section, word(row, 4)?)?.1.kernel) {
                    let row = self.attribute(cubin, section, row)?;
                    rows.push((
                        if row[1] == MIN_STACK_SIZE { word(&row, 4)? as isize } else { -(*place as isize) },
                        row,
                    ));
                }
            }
        }
        Ok(in_order(rows))
    }

    /// `.nv.callgraph`, which is in the order of the callers' symbols.
    pub fn calls(&self, sources: &[Source<'a>], frames: &Section<'a>) -> InParts<Vec<u8>> {
        let split = |data: &'a [u8]| {
            let (start, rest) = data.split_at_checked(CALL_MARKERS.0)?;
            let (calls, end) = rest.split_at_checked(rest.len().checked_sub(CALL_MARKERS.1)?)?;
            Some((start, calls, end))
        };
        let ((start, _, end), mut rows) = (split(frames.data).ok_or(UNKNOWN)?, Vec::new());
        for Source { cubin, kernels } in sources {
            let section = cubin.named(frames.name).ok_or(UNKNOWN)?;
            for row in split(section.data).ok_or(UNKNOWN)?.1.chunks(8) {
                if kernels.contains_key(cubin.symbol(section, word(row, 0)?)?.1.kernel) {
                    let row = self.with_symbols(cubin, section, row, 0..8)?;
                    rows.push((word(&row, 0)? as isize, row));
                }
            }
        }
        Ok([start, &in_order(rows), end].concat())
    }

    /// The relocations of such a section. With a `direction` of -1, they go from the last kernel to the first.
    pub fn record_relocations(
        &self,
        sources: &[Source<'a>],
        name: Name<'a>,
        places: &RecordPlaces,
        direction: isize,
    ) -> InParts<Vec<u8>> {
        let mut rows = Vec::new();
        for Source { cubin, kernels } in sources {
            let Some(section) = cubin.named(name) else { continue };
            for row in relocations(section)? {
                let kernel = cubin.symbol(section, word(row, 12)?)?.1.kernel;
                require(!kernel.is_empty(), UNKNOWN)?;
                let Some((old, start)) = places.get(kernel).filter(|_| kernels.contains_key(kernel)) else { continue };
                let (offset, mut row) = (long(row, 0)? as usize, self.with_symbols(cubin, section, row, 12..16)?);
                require(old.contains(&offset), UNKNOWN)?;
                row[..8].copy_from_slice(&((offset - old.start + start) as u64).to_le_bytes());
                rows.push((direction * *start as isize, row));
            }
        }
        Ok(in_order(rows))
    }
}

fn in_order(mut rows: Vec<(isize, Vec<u8>)>) -> Vec<u8> {
    rows.sort_by_key(|(order, _)| *order);
    rows.into_iter().flat_map(|(_, row)| row).collect()
}

/// Each record's bytes, and its pointer to a common record unless it is one.
fn frame_records(data: &[u8]) -> InParts<Vec<(Range<usize>, Option<u64>)>> {
    let (mut records, mut at) = (Vec::new(), 0);
    while at < data.len() {
        let end = (long(data, at + 4)? as usize).saturating_add(at + FRAME_FIELDS.0);
        require((at + FRAME_FIELDS.2..=data.len()).contains(&end), UNKNOWN)?;
        records.push((at..end, Some(long(data, at + FRAME_FIELDS.1)?).filter(|pointer| *pointer != u64::MAX)));
        at = end;
    }
    Ok(records)
}

/// By offset, the kernel of each address in a section.
pub fn owners<'a>(cubin: &Cubin<'a>, section: Name) -> InParts<BTreeMap<usize, &'a str>> {
    let mut owners = BTreeMap::new();
    for table in cubin.sections.iter().filter(|one| one.holds == Holds::Relocations) {
        if cubin.section(table.header.sh_info(LE))?.name == section {
            for row in relocations(table)? {
                owners.insert(long(row, 0)? as usize, cubin.symbol(table, word(row, 12)?)?.1.kernel);
            }
        }
    }
    Ok(owners)
}

/// Where each kernel's records lie. A function's record names its kernel by a relocation, and follows its common record.
fn frame_spans<'a>(cubin: &Cubin<'a>, frames: &Section) -> InParts<HashMap<&'a str, Range<usize>>> {
    let owners = owners(cubin, frames.name)?;
    let (mut spans, mut start) = (HashMap::new(), 0);
    for (record, _) in frame_records(frames.data)?.into_iter().filter(|(_, pointer)| pointer.is_some()) {
        let kernel = *owners.get(&(record.start + FRAME_FIELDS.2)).ok_or(UNKNOWN)?;
        spans.entry(kernel).or_insert(start..start).end = record.end;
        start = record.end;
    }
    Ok(spans)
}

/// A kernel's name, a table of its source, and where its own records lie in that.
type KernelSpan<'a> = (&'a str, &'a [u8], Range<usize>);

/// In the order of `rank`, which is given each kernel's place.
pub fn kernel_spans<'a>(
    sources: &[Source<'a>],
    name: Name<'a>,
    spans: impl Fn(&Cubin<'a>, &Section<'a>) -> InParts<HashMap<&'a str, Range<usize>>>,
    rank: impl Fn(&'a str, usize) -> usize,
) -> InParts<Vec<KernelSpan<'a>>> {
    let mut all = Vec::new();
    for Source { cubin, kernels } in sources {
        let table = cubin.named(name).ok_or(UNKNOWN)?;
        let spans = spans(cubin, table)?;
        for (kernel, place) in kernels {
            all.push((rank(kernel, *place), (*kernel, table.data, spans.get(kernel).ok_or(UNKNOWN)?.clone())));
        }
    }
    all.sort_by_key(|(rank, _)| *rank);
    Ok(all.into_iter().map(|(_, one)| one).collect())
}

/// `.debug_frame`, which holds the kernels' records in their order.
pub fn frames<'a>(sources: &[Source<'a>], name: Name<'a>) -> InParts<(Vec<u8>, RecordPlaces<'a>)> {
    let (mut joined, mut places) = (Vec::new(), RecordPlaces::new());
    for (kernel, data, old) in kernel_spans(sources, name, frame_spans, |_, place| place)? {
        let start = joined.len();
        joined.extend_from_slice(&data[old.clone()]);
        for (record, pointer) in frame_records(&data[old.clone()])? {
            let Some(pointer) = pointer else { continue };
            let (at, moved) = (start + record.start + FRAME_FIELDS.1, pointer.wrapping_sub(old.start as u64));
            joined[at..at + 8].copy_from_slice(&moved.wrapping_add(start as u64).to_le_bytes());
        }
        places.insert(kernel, (old, start));
    }
    Ok((joined, places))
}
