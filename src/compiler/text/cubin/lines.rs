//! The tables of `-lineinfo`. Each is a DWARF line program with one sequence for each kernel: `.debug_line` leads to the
//! source, and `.nv_debug_line_sass` to a listing of the PTX.

use std::collections::HashMap;
use std::ops::Range;

use super::super::whole::{InParts, require};
use super::names::Name;
use super::read::{Cubin, Holds, Section, UNKNOWN};
use super::rows::{RecordPlaces, Source, bytes_at, kernel_spans, owners};

const EXTENDED: u8 = 0;
const COPY: u8 = 1;
const ADVANCE_PC: u8 = 2;
const ADVANCE_LINE: u8 = 3;
const SET_FILE: u8 = 4;
const SET_PROLOGUE_END: u8 = 10;
/// NVIDIA's extended operation, with the row of an inlined call and the offset of the function's name.
const INLINED: u8 = 0x90;
/// The end of a sequence, its address, and NVIDIA's mark of a statement.
const WITHOUT_POSITION: [u8; 3] = [1, 2, 0x92];
/// The steps from line to line that a special opcode can take.
const SHORT_STEPS: Range<i64> = -5..9;
/// In the header: its length, the least step and the number of steps, and the first special opcode.
const HEADER_FIELDS: (usize, usize, usize) = (6, 12, 14);
/// A sequence starts by setting its address, after this many bytes.
const ADDRESS: usize = 3;

/// Where a kernel's code stands now, by where it stood when it was compiled.
#[derive(Debug, Default)]
pub struct Moved {
    /// The lines of each of its functions in the PTX, and the line where that starts now.
    pub functions: Vec<(Range<u64>, u64)>,
    pub files: HashMap<u64, u64>,
    /// By the old file too. A line is missing if a row for another file's line of its number may have been dropped.
    pub lines: HashMap<(u64, u64), u64>,
    /// Offsets in `.debug_str`.
    pub names: HashMap<u64, u64>,
}

/// What it takes to join line tables.
#[derive(Default)]
pub struct Lines<'a> {
    /// The whole PTX. It is empty if that has no line information.
    pub ptx: &'a [u8],
    /// The kernels that were compiled from other PTX.
    pub moved: HashMap<&'a str, &'a Moved>,
}

pub fn is_line_table(name: Name) -> bool {
    name.kernel.is_empty() && [".debug_line", ".nv_debug_line_sass"].iter().any(|end| name.text.ends_with(end))
}

pub fn is_listing(name: Name) -> bool {
    name.kernel.is_empty() && name.text.ends_with(".nv_debug_ptx_txt")
}

/// The PTX as a profiler shows it.
pub fn listing(ptx: &[u8]) -> Vec<u8> {
    let mut listing = Vec::with_capacity(ptx.len());
    for line in ptx.strip_suffix(b"\n").unwrap_or(ptx).split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_start) {
        if !["//", ".loc\t", ".file\t", ".b8 "].iter().any(|start| line.starts_with(start.as_bytes())) {
            listing.extend_from_slice(line);
        }
        listing.push(0);
    }
    listing.truncate(listing.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 2));
    listing
}

impl Moved {
    fn line(&self, is_of_ptx: bool, file: u64, line: u64) -> Option<u64> {
        if !is_of_ptx {
            return self.lines.get(&(file, line)).copied();
        }
        let (old, start) = self.functions.iter().find(|(old, _)| old.contains(&line))?;
        Some(line - old.start + start)
    }
}

/// Writes a sequence again as `ptxas` would for other positions. It drops a row whose line has the last row's number, even
/// in another file. So this gives up where two such numbers meet.
struct Rewriter<'a> {
    moved: Option<&'a Moved>,
    is_of_ptx: bool,
    first_special: u8,
    old: &'a [u8],
    new: Vec<u8>,
    file: u64,
    /// Of the last row, before and after.
    lines: (u64, u64),
    /// The steps that have been read since the last row.
    line_step: Option<i64>,
    pc_step: Option<u64>,
}

fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    leb128::read::unsigned(bytes).ok()
}

impl<'a> Rewriter<'a> {
    fn new(table: Name, header: &[u8], old: &'a [u8], moved: Option<&'a Moved>) -> Self {
        let (is_of_ptx, first_special) = (table.text.ends_with("_sass"), header[HEADER_FIELDS.2]);
        Self {
            moved,
            is_of_ptx,
            first_special,
            old,
            new: Vec::new(),
            file: 1,
            lines: (1, 1),
            line_step: None,
            pc_step: None,
        }
    }

    fn write(&mut self, opcode: u8, operand: u64) -> Option<()> {
        self.new.push(opcode);
        leb128::write::unsigned(&mut self.new, operand).ok().map(drop)
    }

    /// `ptxas` writes both kinds as signed numbers.
    fn advance(&mut self, opcode: u8, step: impl TryInto<i64>) -> Option<()> {
        self.new.push(opcode);
        leb128::write::signed(&mut self.new, step.try_into().ok()?).ok().map(drop)
    }

    /// An advance that no row follows stays as it is.
    fn write_lone_step(&mut self) -> Option<()> {
        let step = self.pc_step.take();
        step.map_or(Some(()), |step| self.advance(ADVANCE_PC, step).filter(|()| self.line_step.is_none()))
    }

    fn row(&mut self, line_step: i64, pc_step: u64) -> Option<()> {
        let old = self.lines.0.checked_add_signed(line_step)?;
        let new = self.moved.map_or(Some(old), |moved| moved.line(self.is_of_ptx, self.file, old))?;
        let line_step = new.checked_signed_diff(self.lines.1)?;
        if (line_step == 0) != (old == self.lines.0) {
            return None;
        }
        self.lines = (old, new);
        if SHORT_STEPS.contains(&line_step) && line_step != 0 && pc_step != 0 {
            let opcode = pc_step.saturating_mul(SHORT_STEPS.count() as u64);
            let opcode = opcode.saturating_add(u64::from(self.first_special) + line_step.abs_diff(SHORT_STEPS.start));
            if let Ok(opcode) = u8::try_from(opcode) {
                self.new.push(opcode);
                return Some(());
            }
        }
        if line_step != 0 || pc_step == 0 {
            self.advance(ADVANCE_LINE, line_step)?;
        }
        if pc_step != 0 {
            self.advance(ADVANCE_PC, pc_step)?;
        }
        self.new.push(COPY);
        Some(())
    }

    fn set_file(&mut self) -> Option<()> {
        self.file = unsigned(&mut self.old)?;
        let Some(moved) = self.moved.filter(|_| !self.is_of_ptx) else { return self.write(SET_FILE, self.file) };
        self.write(SET_FILE, *moved.files.get(&self.file)?)
    }

    fn extended(&mut self) -> Option<()> {
        let length = usize::try_from(unsigned(&mut self.old)?).ok()?;
        let mut operation = self.old.split_off(..length)?.to_vec();
        match (operation.split_first()?, self.moved) {
            ((&INLINED, mut operands), Some(moved)) => {
                let (row, name) = (unsigned(&mut operands)?, unsigned(&mut operands).filter(|_| operands.is_empty())?);
                operation.truncate(1);
                for number in [row, if row == 0 { name } else { *moved.names.get(&name)? }] {
                    leb128::write::unsigned(&mut operation, number).ok()?;
                }
            }
            ((kind, _), _) if *kind == INLINED || WITHOUT_POSITION.contains(kind) => {}
            _ => return None,
        }
        self.write(EXTENDED, operation.len() as u64)?;
        self.new.extend(operation);
        Some(())
    }

    fn run(mut self) -> Option<Vec<u8>> {
        while let Some(&opcode) = self.old.split_off_first() {
            if opcode == COPY {
                let steps = (self.line_step.take(), self.pc_step.take());
                self.row(steps.0.unwrap_or(0), steps.1.unwrap_or(0))?;
                continue;
            }
            self.write_lone_step()?;
            match opcode {
                ADVANCE_PC => self.pc_step = Some(unsigned(&mut self.old)?),
                SET_PROLOGUE_END if self.line_step.is_some() => {
                    self.old = self.old.strip_prefix(&[COPY])?;
                    let step = self.line_step.take()?;
                    self.row(step, 0)?;
                    self.new.insert(self.new.len() - 1, opcode);
                }
                _ if self.line_step.is_some() => return None,
                ADVANCE_LINE => self.line_step = Some(leb128::read::signed(&mut self.old).ok()?),
                _ if opcode >= self.first_special => {
                    let (steps, count) = (opcode - self.first_special, SHORT_STEPS.count() as u8);
                    self.row(SHORT_STEPS.start + i64::from(steps % count), u64::from(steps / count))?;
                }
                SET_FILE => self.set_file()?,
                SET_PROLOGUE_END => self.new.push(opcode),
                EXTENDED => self.extended()?,
                _ => return None,
            }
        }
        (self.line_step.is_none() && self.pc_step.is_none()).then_some(self.new)
    }
}

fn header(table: &[u8]) -> InParts<&[u8]> {
    let length = u32::from_le_bytes(bytes_at(table, HEADER_FIELDS.0)?) as usize;
    let header = table.get(..HEADER_FIELDS.0 + 4 + length).ok_or(UNKNOWN)?;
    let steps = [SHORT_STEPS.start as u8, SHORT_STEPS.count() as u8];
    require(bytes_at(header, HEADER_FIELDS.1)? == steps && header.len() > HEADER_FIELDS.2, UNKNOWN).map(|()| header)
}

/// Where each kernel's sequence lies.
fn sequences<'a>(cubin: &Cubin<'a>, table: &Section<'a>) -> InParts<HashMap<&'a str, Range<usize>>> {
    let (mut sequences, mut end) = (HashMap::new(), table.data.len());
    for (address, kernel) in owners(cubin, table.name)?.into_iter().rev() {
        let start = address.checked_sub(ADDRESS).filter(|start| *start < end).ok_or(UNKNOWN)?;
        require(sequences.insert(kernel, start..end).is_none(), UNKNOWN)?;
        end = start;
    }
    Ok(sequences)
}

/// Keeps only the kernels whose rows in `cubin` can be moved.
pub fn retain_movable(cubin: &Cubin, kernels: &mut HashMap<&str, Moved>) -> InParts<()> {
    for table in cubin.sections.iter().filter(|one| one.holds == Holds::Bytes && is_line_table(one.name)) {
        let (header, sequences) = (header(table.data)?, sequences(cubin, table)?);
        kernels.retain(|kernel, moved| {
            let old = sequences.get(kernel).map(|range| &table.data[range.clone()]);
            old.and_then(|old| Rewriter::new(table.name, header, old, Some(moved)).run()).is_some()
        });
    }
    Ok(())
}

/// The frame gives the header, which lists the source files. `rank` orders the kernels, given their places.
pub fn line_table<'a>(
    frame: &Cubin<'a>,
    sources: &[Source<'a>],
    name: Name<'a>,
    lines: &Lines,
    rank: impl Fn(&'a str, usize) -> usize,
) -> InParts<(Vec<u8>, RecordPlaces<'a>)> {
    require(!lines.ptx.is_empty(), "ptxas adds line information that its PTX lacks")?;
    let header = header(frame.named(name).ok_or(UNKNOWN)?.data)?;
    let (mut joined, mut places) = (header.to_vec(), RecordPlaces::new());
    for (kernel, data, old) in kernel_spans(sources, name, sequences, rank)? {
        places.insert(kernel, (old.clone(), joined.len()));
        let sequence = Rewriter::new(name, header, &data[old], lines.moved.get(kernel).copied()).run();
        joined.extend(sequence.ok_or("its line table has a row that is not understood")?);
    }
    let length = u32::try_from(joined.len() - 4).map_err(|_| UNKNOWN)?;
    joined[..4].copy_from_slice(&length.to_le_bytes());
    Ok((joined, places))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(old: &[u8], moved: Option<&Moved>) -> Option<Vec<u8>> {
        Rewriter::new(Name::default(), &[10; 15], old, moved).run()
    }

    #[test]
    fn a_step_that_grows_leaves_its_special_opcode() {
        // Lines 5, 6 and, inlined from file 2, 3.
        let old = [4, 1, 3, 4, 1, 0xf0, 4, 2, 0, 3, INLINED, 2, 7, 3, 0x7d, 1, 2, 16, 0, 1, 1];
        let mut moved = Moved {
            files: [(1, 1), (2, 3)].into(),
            lines: [((1, 5), 7), ((1, 6), 17), ((2, 3), 3)].into(),
            names: [(7, 128)].into(),
            ..Moved::default()
        };
        let new = [4, 1, 3, 6, 1, 3, 10, 2, 16, 1, 4, 3, 0, 4, INLINED, 2, 0x80, 1, 3, 0x72, 1, 2, 16, 0, 1, 1];
        assert_eq!((rewritten(&old, None).unwrap(), rewritten(&old, Some(&moved)).unwrap()), (old.into(), new.into()));
        moved.lines.insert((2, 3), 17);
        assert_eq!(rewritten(&old, Some(&moved)), None);
        moved.lines.remove(&(2, 3));
        assert_eq!(rewritten(&old, Some(&moved)), None);
    }
}
