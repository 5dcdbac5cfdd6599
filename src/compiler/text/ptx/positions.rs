//! What `-lineinfo` adds to PTX: a `.loc` before statements, and at the end the files and the inlined functions' names.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::ops::Range;

use indexmap::IndexSet;
use memchr::memmem;

use super::super::whole::{InParts, require};

const UNKNOWN: &str = "its PTX has debug information that is not understood";
const LOC: &str = "\t.loc\t";
const FILE: &str = "\t.file\t";
const NAMES: &str = "\t.section\t.debug_str\n\t{\n";
const NAME: &str = "$L__info_string";
/// How many bytes of a name the older back end writes in a line.
const BYTES_IN_A_LINE: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// It counts from 1.
    pub file: usize,
    /// It is 0 for code of no line.
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loc {
    pub at: Position,
    /// The number of the function's name, and where that is called.
    pub inlined: Option<(usize, Position)>,
}

impl Position {
    fn parse(text: &str) -> Option<Self> {
        let (file, (line, column)) = text.split_once(' ').and_then(|(one, rest)| Some((one, rest.split_once(' ')?)))?;
        Some(Self { file: file.parse().ok()?, line: line.parse().ok()?, column: column.parse().ok()? })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        write!(to, "{} {} {}", self.file, self.line, self.column)
    }
}

impl Loc {
    fn parse(text: &str) -> Option<Self> {
        let Some((at, rest)) = text.split_once(", function_name ") else {
            return Some(Self { at: Position::parse(text)?, inlined: None });
        };
        let (name, call) = rest.strip_prefix(NAME)?.split_once(", inlined_at ")?;
        Some(Self { at: Position::parse(at)?, inlined: Some((name.parse().ok()?, Position::parse(call)?)) })
    }

    pub fn try_map(self, change: impl Fn(Position) -> Option<Position>) -> Option<Self> {
        let inlined = match self.inlined {
            Some((name, call)) => Some((name, change(call)?)),
            None => None,
        };
        Some(Self { at: change(self.at)?, inlined })
    }

    pub fn positions(&self) -> impl Iterator<Item = Position> + use<> {
        [self.at].into_iter().chain(self.inlined.map(|(_, call)| call))
    }
}

impl fmt::Display for Loc {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        write!(to, "{}", self.at)?;
        self.inlined.map_or(Ok(()), |(name, call)| write!(to, ", function_name {NAME}{name}, inlined_at {call}"))
    }
}

/// Where the operands of each `.loc` lie.
fn operands(code: &str) -> impl Iterator<Item = Range<usize>> {
    let starts = memmem::find_iter(code.as_bytes(), LOC).map(|at| at + LOC.len());
    starts.map(|start| start..code[start..].find('\n').map_or(code.len(), |length| start + length))
}

/// `code` with other operands for each `.loc`.
pub fn with_locs(code: &str, locs: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let (mut new, mut copied) = (String::with_capacity(code.len()), 0);
    for (old, loc) in operands(code).zip(locs) {
        let _ = write!(new, "{}{loc}", &code[copied..old.start]);
        copied = old.end;
    }
    new + &code[copied..]
}

/// All that machine code may follow from: which of the files, names and lines are the same, and the order of the lines.
pub fn pattern<'a>(locs: impl Iterator<Item = &'a Loc> + Clone) -> Vec<usize> {
    let lines = BTreeSet::from_iter(locs.clone().flat_map(Loc::positions).map(|one| (one.file, one.line)));
    let (mut ranks, mut last) = (BTreeMap::new(), (0, 0));
    for (file, line) in lines {
        last = (file, if line == 0 { 0 } else { 1 + if last.0 == file { last.1 } else { 0 } });
        ranks.insert((file, line), last.1);
    }
    let (mut files, mut names, mut pattern) = (IndexSet::new(), IndexSet::new(), Vec::new());
    for loc in locs {
        pattern.push(loc.inlined.map_or(0, |(name, _)| 1 + names.insert_full(name).0));
        for Position { file, line, column } in loc.positions() {
            pattern.extend([files.insert_full(file).0, ranks[&(file, line)], column as usize]);
        }
    }
    pattern
}

/// What the numbers in each `.loc` stand for. Both lists are in the order of first use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Legend<'a> {
    /// Each in its quotes.
    pub files: IndexSet<&'a str>,
    pub names: IndexSet<Vec<u8>>,
    /// The newer back end writes a line for each byte of a name, and no blank line.
    pub is_newer: bool,
}

impl<'a> Legend<'a> {
    /// Splits PTX into its code and its legend.
    pub fn split(ptx: &'a str) -> InParts<(&'a str, Self)> {
        let Some(start) = memmem::find(ptx.as_bytes(), FILE.as_bytes()) else { return Ok((ptx, Self::default())) };
        let (code, text) = ptx.split_at(start - usize::from(ptx[..start].ends_with("\n\n")));
        let (files, names) = text.split_once(NAMES).unwrap_or((text, ""));
        let numbers = |block: &str| -> Option<Vec<u8>> {
            let lines = block.lines().filter_map(|line| line.strip_prefix(".b8 "));
            lines.flat_map(|line| line.split(',')).map(|number| number.parse::<u8>().ok()).collect()
        };
        let legend = Self {
            files: files.lines().filter_map(|line| Some(line.split_once(' ')?.1)).collect(),
            names: names.split(NAME).skip(1).map(numbers).collect::<Option<_>>().ok_or(UNKNOWN)?,
            is_newer: !text.starts_with('\n') && !names.contains(','),
        };
        require(legend.to_string() == text, UNKNOWN).map(|()| (code, legend))
    }

    pub fn locs_in(&self, code: &str) -> InParts<Vec<Loc>> {
        let is_known = |loc: &Loc| {
            loc.positions().all(|one| (1..=self.files.len()).contains(&one.file))
                && loc.inlined.is_none_or(|(name, _)| name < self.names.len())
        };
        operands(code).map(|range| Ok(Loc::parse(&code[range]).filter(is_known).ok_or(UNKNOWN)?)).collect()
    }

    /// Where each name starts in `.debug_str`.
    pub fn offsets(&self) -> Vec<u64> {
        self.names.iter().scan(0, |end, name| Some(std::mem::replace(end, *end + name.len() as u64))).collect()
    }

    /// A `.loc` of the PTX that has `other`, with this one's numbers. What it names is added.
    pub fn adopt(&mut self, other: &Self, loc: Loc) -> Loc {
        self.is_newer = other.is_newer;
        let mut here =
            |one: Position| Position { file: 1 + self.files.insert_full(other.files[one.file - 1]).0, ..one };
        let at = here(loc.at);
        let inlined = loc.inlined.map(|(name, call)| {
            let name = &other.names[name];
            (self.names.get_index_of(name).unwrap_or_else(|| self.names.insert_full(name.clone()).0), here(call))
        });
        Loc { at, inlined }
    }
}

impl fmt::Display for Legend<'_> {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        if self.names.is_empty() && !self.files.is_empty() && !self.is_newer {
            writeln!(to)?;
        }
        self.files.iter().zip(1..).try_for_each(|(file, number)| writeln!(to, "{FILE}{number} {file}"))?;
        if self.names.is_empty() {
            return Ok(());
        }
        to.write_str(NAMES)?;
        for (number, name) in self.names.iter().enumerate() {
            writeln!(to, "{NAME}{number}:")?;
            for line in name.chunks(if self.is_newer { 1 } else { BYTES_IN_A_LINE }) {
                writeln!(to, ".b8 {}", Vec::from_iter(line.iter().map(u8::to_string)).join(","))?;
            }
        }
        to.write_str(if self.is_newer { "\t}\n" } else { "\n\t}\n" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEGEND: &str = "\t.file\t1 \"/my k.cu\"\n\t.file\t2 \"/a.h\"\n\t.section\t.debug_str\n\t{\n\
        $L__info_string0:\n.b8 102,0\n$L__info_string1:\n.b8 103,104,0\n\n\t}\n";
    const CODE: &str = "\t.loc\t2 9 1, function_name $L__info_string1, inlined_at 1 5 3\n\tret;\n\t.loc\t1 7 0\n";

    #[test]
    fn files_and_names_are_numbered_by_first_use() {
        let (old, mut new) = (Legend::split(LEGEND).unwrap().1, Legend::default());
        let code = with_locs(CODE, old.locs_in(CODE).unwrap().into_iter().map(|loc| new.adopt(&old, loc)));
        assert_eq!(code, "\t.loc\t1 9 1, function_name $L__info_string0, inlined_at 2 5 3\n\tret;\n\t.loc\t2 7 0\n");
        assert_eq!((new.files[0], &new.names[0][..], old.offsets()), ("\"/a.h\"", &b"gh\0"[..], vec![0, 2]));
        assert!(Legend::split(&LEGEND.replace("\t2 ", "\t3 ")).is_err() && old.locs_in("\t.loc\t3 1 1\n").is_err());
    }

    #[test]
    fn lines_may_move_but_not_meet_or_cross() {
        let of = |code: &str| pattern(Legend::split(LEGEND).unwrap().1.locs_in(code).unwrap().iter());
        assert_eq!(of(&CODE.replace("1 7 0", "1 9 0").replace("string1", "string0")), of(CODE));
        for (old, new) in [("1 7 0", "1 5 0"), ("1 7 0", "1 4 0"), ("1 7 0", "1 7 1"), ("1 5 3", "1 0 3")] {
            assert_ne!(of(&CODE.replace(old, new)), of(CODE), "{new}");
        }
    }
}
