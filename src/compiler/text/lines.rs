//! Separates preprocessed text from its positions: line markers, blank lines and indentation.

use std::iter::Peekable;
use std::ops::Range;

use memchr::memmem;

use super::markers::{marker, marker_flags};
use super::tokens::{line_length, tokens};
use crate::base::{Digest, Facts};

/// The words by which code may ask where it stands. `__LINE__` is not among them, as the preprocessor has replaced it.
pub(super) const POSITION_WORDS: [&str; 4] =
    ["__builtin_LINE", "__builtin_COLUMN", "__builtin_FILE", "source_location"];

/// Where some words occur in a text. One search of the whole is much faster than one for each line.
pub(super) struct Sightings(Peekable<std::vec::IntoIter<usize>>);

impl Sightings {
    pub fn new(text: &[u8], words: &[&str]) -> Self {
        let mut places: Vec<usize> = words.iter().flat_map(|word| memmem::find_iter(text, word)).collect();
        places.sort_unstable();
        Self(places.into_iter().peekable())
    }

    /// Each range must come after the last.
    pub fn within(&mut self, range: &Range<usize>) -> bool {
        while self.0.next_if(|place| *place < range.start).is_some() {}
        self.0.peek().is_some_and(|place| *place < range.end)
    }
}

/// A line without its indentation. One that opens a raw string or a comment goes on to where that ends.
pub(super) struct CodeLine<'a> {
    pub range: Range<usize>,
    /// Its file and its number there.
    pub origin: (&'a [u8], u32),
    pub is_system: bool,
}

impl CodeLine<'_> {
    pub fn indented(&self, text: &[u8]) -> Range<usize> {
        memchr::memrchr(b'\n', &text[..self.range.start]).map_or(0, |end| end + 1)..self.range.end
    }

    /// A marker for the line that comes this many after it.
    pub fn marker(&self, later: usize) -> Vec<u8> {
        let number = format!("# {} ", self.origin.1 as usize + later);
        [number.as_bytes(), self.origin.0, if self.is_system { b" 3" } else { b"" }].concat()
    }
}

/// Of a path in quotes.
pub(super) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| b"/\"".contains(byte)).nth(1).unwrap_or_default()
}

/// How a text starts once `prelude` is put before it. The first marker stays first, as it names the main file, and only there
/// does the front end warn of what is never used.
pub(super) fn start_with_prelude(text: &[u8], prelude: &str) -> Vec<u8> {
    let first = Some(&text[..line_length(text)]).filter(|line| marker_flags(line).is_some());
    [first.unwrap_or_default(), b"\n", prelude.as_bytes()].concat()
}

/// The length of the first line, with the lines that its tokens run into.
fn joined_length(text: &[u8]) -> usize {
    let mut end = line_length(text);
    for token in tokens(text) {
        if token.start > end {
            break;
        }
        if token.end() > end {
            end = token.end() + line_length(&text[token.end()..]);
        }
    }
    end
}

pub(super) fn code_lines(text: &[u8]) -> Vec<CodeLine<'_>> {
    let (mut lines, mut start, mut is_system) = (Vec::new(), 0, false);
    let mut origin = (&[][..], 1_u32);
    let mut openings = Sightings::new(text, &["R\"", "/*"]);
    while start < text.len() {
        let mut end = start + line_length(&text[start..]);
        if let Some(flags) = marker_flags(&text[start..end]) {
            is_system = flags.contains(&b'3');
            origin = marker(&text[start..end]).map_or(origin, |(line, file)| (file, line));
        } else {
            let mut more_lines = 0;
            if openings.within(&(start..end)) {
                end = start + joined_length(&text[start..]);
                more_lines = memchr::memchr_iter(b'\n', &text[start..end]).count();
            }
            let length = text[start..end].trim_ascii_start().len();
            if length > 0 {
                lines.push(CodeLine { range: end - length..end, origin, is_system });
            }
            origin.1 = origin.1.wrapping_add(1 + more_lines as u32);
        }
        start = end + 1;
    }
    lines
}

/// The place of the line that holds this offset, or of the next.
pub(super) fn line_at(lines: &[CodeLine], offset: usize) -> usize {
    lines.partition_point(|line| line.range.end < offset)
}

/// The same code, with every line at the start of line 1 of one file.
fn flat_text(text: &[u8], lines: &[CodeLine]) -> Vec<u8> {
    let mut flat = Vec::with_capacity(text.len());
    for line in lines {
        flat.extend_from_slice(if line.is_system { b"# 1 \"x\" 3\n" } else { b"# 1 \"x\"\n" });
        flat.extend_from_slice(&text[line.range.clone()]);
        flat.push(b'\n');
    }
    flat
}

/// Of a C++ source's text, less its positions. The object names the source, and gcc warns of some things only there, or only
/// in a header.
pub fn code_of_source(text: &[u8]) -> Digest {
    let (lines, first) = (code_lines(text), &text[..line_length(text)]);
    let source = marker(first).map(|(_, file)| file);
    let is_in_source = Vec::from_iter(lines.iter().map(|line| u8::from(Some(line.origin.0) == source)));
    Facts::default().words("", [first, &is_in_source, &flat_text(text, &lines)]).key()
}

fn without_directories(text: &[u8]) -> Vec<u8> {
    let is_in_path = |byte: &&u8| byte.is_ascii_alphanumeric() || b"/._-+@ ".contains(byte) || !byte.is_ascii();
    let (mut kept, mut at) = (Vec::with_capacity(text.len()), 0);
    for quote in memmem::find_iter(text, "\"/") {
        let start = quote + 1;
        let end = start + text[start..].iter().take_while(is_in_path).count();
        let Some(slash) = memchr::memrchr(b'/', &text[start..end]) else { continue };
        let name = &text[start + slash..end];
        if text.get(end) == Some(&b'"') && name.contains(&b'.') {
            kept.extend_from_slice(&text[at..start]);
            at = start + slash;
        }
    }
    kept.extend_from_slice(&text[at..]);
    kept
}

/// What there is to know about preprocessed text without compiling it.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Outline {
    /// Of the flattened text.
    pub code: Digest,
    /// The same, with each string that is an absolute path cut to its file name, as `__FILE__` differs between checkouts.
    pub code_less_paths: Digest,
    /// Of all that flattening removes.
    pub layout: Digest,
    pub may_ask_for_position: bool,
}

impl Outline {
    pub fn of(text: &[u8]) -> Self {
        let (lines, mut position_words) = (code_lines(text), Sightings::new(text, &POSITION_WORDS));
        let (mut layout, mut at) = (Vec::new(), 0);
        let mut may_ask_for_position = false;
        for line in &lines {
            layout.extend_from_slice(&text[at..line.range.start]);
            layout.push(0);
            at = line.range.end;
            may_ask_for_position |= position_words.within(&line.range);
        }
        // A raw string moves the lines after it without any gap changing.
        layout.extend(memchr::memchr_iter(b'\n', text).count().to_le_bytes());
        let flat = flat_text(text, &lines);
        Self {
            code: Digest::of(&flat),
            code_less_paths: Digest::of(without_directories(&flat)),
            layout: Digest::of(layout),
            may_ask_for_position,
        }
    }

    /// Two texts with the same meaning differ in no value that code could compute.
    pub fn meaning(&self) -> Digest {
        if self.may_ask_for_position {
            Facts::default().add("", self.code).add("", self.layout).key()
        } else {
            self.code
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flatten(text: &[u8]) -> Vec<u8> {
        flat_text(text, &code_lines(text))
    }

    fn outline(text: &str) -> Outline {
        Outline::of(text.as_bytes())
    }

    #[test]
    fn a_raw_string_keeps_its_markers_and_its_indentation() {
        let raw = "a = R\"x(\n\n# 7 \"b\"\n  )\" )x\" R\"(\n )\";";
        let flat = flatten(format!("# 3 \"k3.cu\" 2\n\n  {raw}\n# 9 \"v\" 1 3 4\n\tb;").as_bytes());
        assert_eq!(String::from_utf8(flat).unwrap(), format!("# 1 \"x\"\n{raw}\n# 1 \"x\" 3\nb;\n"));
    }

    #[test]
    fn what_only_looks_like_a_raw_string_opens_none() {
        for line in ["f(\"ERROR\"); g(", "c = '\"'; // R\"(", "/* R\"( */"] {
            assert_eq!(outline(&format!("{line}\n\n  x;")).code, outline(&format!("{line}\nx;")).code, "{line}");
        }
    }

    #[test]
    fn code_and_layout_change_apart() {
        let (first, moved, edited) = (outline("a;\n b;"), outline("a;\n\nb;"), outline("a;\n bb;"));
        assert!(first.code == moved.code && first.layout != moved.layout);
        assert!(first.code != edited.code && first.layout == edited.layout);
        assert_ne!(first.layout, outline("R\"(\n)\";\n b;").layout);
    }

    #[test]
    fn only_the_directories_of_absolute_paths_are_left_out() {
        let less = |text: &str| outline(text).code_less_paths;
        assert_eq!(less("f(\"/home/a b/k.cu\", 1);"), less("f(\"/é/k.cu\", 1);"));
        for (one, other) in
            [("/a/k.cu", "/a/j.cu"), ("a/k.cu", "b/k.cu"), ("/dev/a/0", "/dev/b/0"), ("/*a;*/x.y", "/*b;*/x.y")]
        {
            assert_ne!(less(&format!("f(\"{one}\");")), less(&format!("f(\"{other}\");")));
        }
    }

    #[test]
    fn layout_has_a_meaning_only_for_code_that_may_ask_for_its_position() {
        let moves = |text: &str| outline(text).meaning() != outline(&format!("\n{text}")).meaning();
        assert!(moves("int f(int = __builtin_LINE());") && moves("std::source_location::current();") && !moves("f();"));
    }

    #[test]
    fn lines_are_counted_from_their_markers() {
        let lines = code_lines(b"# 7 \"a b.h\" 1 3\n\nx = R\"(\n)\";\ny;\n# 2 \"k.cu\"\nz;");
        let origins = Vec::from_iter(lines.iter().map(|line| (str::from_utf8(line.origin.0).unwrap(), line.origin.1)));
        assert_eq!(origins, [("\"a b.h\"", 8), ("\"a b.h\"", 10), ("\"k.cu\"", 2)]);
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn flattening_keeps_every_token(text in "(R\"\\(|\\)\"|\"a\"|/\\*|\\*/|\n# 4 \"f\"\n|\n|  |x|;){0,16}") {
            let code = |text: &[u8]| -> Vec<Vec<u8>> {
                let kept = tokens(text).filter(|token| marker_flags(token.text).is_none());
                kept.map(|token| token.text.trim_ascii_end().to_vec()).collect()
            };
            assert_eq!(code(&flatten(text.as_bytes())), code(text.as_bytes()));
        }
    }
}
