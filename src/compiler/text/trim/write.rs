//! Writes what stays, each token on its own line and column, with no more line markers than that takes.

use std::io::Write;
use std::ops::Range;

use super::choice::Side;
use super::code::{Code, Marker, Owner};
use super::pragmas::Pragma;
use crate::compiler::text::whole::{InParts, require};

pub(super) const MISWRITTEN: &str = "its trimmed text does not read back";
/// Up to so many blank lines are shorter than a marker.
const LONGEST_GAP: u32 = 8;
/// Further right, a token is not worth a new line to get its column back.
const WIDEST: usize = 4096;

/// Tokens that go, and what takes their place.
pub struct Cut<'a> {
    pub tokens: Range<usize>,
    pub filler: &'a str,
}

/// A file that is being read.
#[derive(Clone, Copy, Default)]
struct Open<'a> {
    file: &'a [u8],
    /// Less those for entering and leaving.
    flags: &'a [u8],
    line: u32,
    /// Where its marker is, as a file may be included twice.
    id: usize,
}

struct Writer<'a> {
    code: &'a Code<'a>,
    markers: &'a [Marker<'a>],
    /// The includes that lead to `read`, and those that the output is in.
    there: Vec<Open<'a>>,
    here: Vec<Open<'a>>,
    read: usize,
    side: Side,
    out: Vec<u8>,
}

fn count_lines(text: &[u8]) -> u32 {
    memchr::memchr_iter(b'\n', text).count() as u32
}

fn column(text: &[u8]) -> usize {
    text.len() - memchr::memrchr(b'\n', text).map_or(0, |end| end + 1)
}

impl<'a> Writer<'a> {
    fn pass(&mut self, end: usize) {
        if let Some(open) = self.there.last_mut() {
            open.line = open.line.wrapping_add(count_lines(&self.code.text[self.read..end]));
        }
        self.read = end;
    }

    fn pass_marker(&mut self, marker: &Marker<'a>) {
        self.pass(marker.bytes.start);
        let flags = marker.flags.trim_ascii_end();
        let (change, flags) =
            if flags.starts_with(b" 1") || flags.starts_with(b" 2") { flags.split_at(2) } else { (&b""[..], flags) };
        // The tokens of a system header's macro are marked as the system's. gcc would keep quiet about them, though for the
        // source it warns of `return NULL` and the like.
        let flags = if self.side == Side::Gcc && marker.owner == Owner::Project { b"" } else { flags };
        match change {
            b" 1" => self.there.push(Open { id: marker.bytes.start, ..Open::default() }),
            b" 2" => _ = self.there.pop(),
            _ => {}
        }
        if let Some(open) = self.there.last_mut() {
            *open = Open {
                file: if marker.file.is_empty() { open.file } else { marker.file },
                flags,
                line: marker.line,
                id: open.id,
            };
        }
        self.read = marker.bytes.end;
    }

    fn mark(&mut self, open: Open, change: &str) {
        if column(&self.out) > 0 {
            self.out.push(b'\n');
        }
        let _ = write!(self.out, "# {} ", open.line);
        self.out.extend([open.file, change.as_bytes(), open.flags, b"\n"].into_iter().flatten());
    }

    /// A `_Pragma` shares its line's number with the code after it, which would become part of the directive.
    fn is_in_directive(&self) -> bool {
        self.out[self.out.len() - column(&self.out)..].trim_ascii_start().starts_with(b"#")
    }

    /// Brings the output to where the reading stands.
    fn catch_up(&mut self, wanted_column: usize) {
        let shared = self.there.iter().zip(&self.here).take_while(|(one, other)| one.id == other.id).count();
        while self.here.len() > shared {
            self.here.pop();
            let top = self.here.len() - 1;
            self.here[top].line = self.here[top].line.wrapping_add(1);
            self.mark(self.here[top], " 2");
        }
        for depth in shared - 1..self.there.len() {
            let (wanted, is_last) = (self.there[depth], depth + 1 == self.there.len());
            if depth == self.here.len() {
                self.here.push(Open { line: 1, ..wanted });
                self.mark(self.here[depth], " 1");
            }
            let (now, gap) = (self.here[depth], wanted.line.wrapping_sub(self.here[depth].line));
            let is_in_the_way =
                || !is_last || self.is_in_directive() || column(&self.out) >= wanted_column && wanted_column < WIDEST;
            let is_past = gap == 0 && column(&self.out) > 0 && is_in_the_way();
            match (now.file, now.flags) == (wanted.file, wanted.flags) && gap <= LONGEST_GAP && !is_past {
                true => self.out.extend((0..gap).map(|_| b'\n')),
                false => self.mark(wanted, ""),
            }
            self.here[depth] = wanted;
        }
        // Two pieces never touch, or their tokens could join.
        let now = column(&self.out);
        self.out.extend((now..wanted_column.max(now + usize::from(now > 0))).map(|_| b' '));
    }

    /// No marker lies within these bytes.
    fn copy_piece(&mut self, bytes: Range<usize>) {
        let piece = self.code.text[bytes.clone()].trim_ascii_start();
        let (start, piece) = (bytes.end - piece.len(), piece.trim_ascii_end());
        if piece.is_empty() {
            return;
        }
        self.pass(start);
        self.catch_up(column(&self.code.text[..start]));
        self.out.extend_from_slice(piece);
        if let Some(open) = self.here.last_mut() {
            open.line = open.line.wrapping_add(count_lines(piece));
        }
    }

    fn insert(&mut self, code: &str) {
        let needs_line = !code.is_empty() && self.is_in_directive();
        if let Some(open) = self.here.last_mut().filter(|_| needs_line) {
            open.line = open.line.wrapping_add(1);
            self.out.push(b'\n');
        }
        self.out.extend_from_slice(code.as_bytes());
    }

    fn copy(&mut self, bytes: Range<usize>) {
        let mut start = bytes.start;
        while let [marker, rest @ ..] = self.markers
            && marker.bytes.start < bytes.end
        {
            if marker.bytes.start >= start {
                self.copy_piece(start..marker.bytes.start);
                start = marker.bytes.end;
            }
            self.pass_marker(marker);
            self.markers = rest;
        }
        self.copy_piece(start.min(bytes.end)..bytes.end);
    }
}

/// Whether no token was lost to a directive's line, or joined to another.
fn reads_back(code: &Code, cuts: &[Cut], written: &[u8]) -> bool {
    let count = |text: &[u8]| Code::read(text, |_| false).ok().map(|code| code.all().len());
    let kept = code.all().len() - cuts.iter().map(|cut| cut.tokens.len()).sum::<usize>();
    let added = count(String::from_iter(cuts.iter().map(|cut| cut.filler)).as_bytes());
    added.is_some_and(|added| count(written) == Some(kept + added))
}

/// `cuts` are in order. The text must start with a marker.
pub fn write(code: &Code, cuts: &[Cut], side: Side) -> InParts<Vec<u8>> {
    // The first markers name the source and the working directory.
    let is_opening = |pair: &[Marker]| pair[0].bytes.end == pair[1].bytes.start && pair[1].flags.is_empty();
    let opening = 1 + code.markers.windows(2).take_while(|pair| is_opening(pair)).count();
    let mut writer = Writer {
        code,
        markers: &code.markers[opening..],
        there: vec![Open::default()],
        here: Vec::new(),
        read: 0,
        side,
        out: Vec::new(),
    };
    code.markers[..opening].iter().for_each(|marker| writer.pass_marker(marker));
    writer.out.extend_from_slice(&code.text[..writer.read]);
    writer.here.clone_from(&writer.there);

    let mut start = writer.read;
    for Cut { tokens, filler } in cuts {
        let (first, last) = (tokens.start - 1, tokens.end - 1);
        writer.copy(start..if first == 0 { start } else { code.end(first) });
        for directive in code.directives_in(tokens).iter().filter(|one| one.pragma != Pragma::ForNext) {
            writer.copy(directive.bytes.clone());
        }
        start = code.end(last);
        writer.insert(filler);
    }
    writer.copy(start..code.text.len());
    writer.catch_up(0);
    writer.out.push(b'\n');
    require(reads_back(code, cuts, &writer.out), MISWRITTEN)?;
    Ok(writer.out)
}
