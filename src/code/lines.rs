//! Separates preprocessed text from its positions: line markers, blank lines and indentation.

use std::iter::Peekable;
use std::ops::Range;

use memchr::memmem;

use super::tokens::{line_length, tokens};
use crate::base::{Digest, replaced};

/// The words by which code may ask where it stands. `__LINE__` is not among them, as the preprocessor has replaced it.
pub(super) const POSITION_WORDS: [&str; 4] =
    ["__builtin_LINE", "__builtin_COLUMN", "__builtin_FILE", "source_location"];

/// With their types.
const POSITION_BUILTINS: [(&str, &str); 5] = [
    ("__builtin_LINE", "unsigned"),
    ("__builtin_COLUMN", "unsigned"),
    ("__builtin_FILE_NAME", "const char*"),
    ("__builtin_FILE", "const char*"),
    ("__builtin_source_location", "const void*"),
];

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
pub(super) struct CodeLine {
    pub range: Range<usize>,
    pub is_system: bool,
}

/// The flags of a line marker, as in `# 12 "vector" 1 3`.
pub(super) fn marker_flags(line: &[u8]) -> Option<&[u8]> {
    let [b'#', b' ', b'0'..=b'9', ..] = line else { return None };
    Some(line.iter().rposition(|byte| *byte == b'"').map_or(&[][..], |quote| &line[quote + 1..]))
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

pub(super) fn code_lines(text: &[u8]) -> Vec<CodeLine> {
    let (mut lines, mut start, mut is_system) = (Vec::new(), 0, false);
    let mut openings = Sightings::new(text, &["R\"", "/*"]);
    while start < text.len() {
        let mut end = start + line_length(&text[start..]);
        if let Some(flags) = marker_flags(&text[start..end]) {
            is_system = flags.contains(&b'3');
        } else {
            if openings.within(&(start..end)) {
                end = start + joined_length(&text[start..]);
            }
            let length = text[start..end].trim_ascii_start().len();
            if length > 0 {
                lines.push(CodeLine { range: end - length..end, is_system });
            }
        }
        start = end + 1;
    }
    lines
}

fn flat_text(text: &[u8], lines: &[CodeLine]) -> Vec<u8> {
    let mut flat = Vec::with_capacity(text.len());
    for line in lines {
        flat.extend_from_slice(if line.is_system { b"# 1 \"x\" 3\n" } else { b"# 1 \"x\"\n" });
        flat.extend_from_slice(&text[line.range.clone()]);
        flat.push(b'\n');
    }
    flat
}

/// The same code, with every line at the start of line 1 of one file. There a position would be wrong, so it is made a
/// value that only a running program has, and an attribute that depends on it fails to compile.
pub fn flatten(text: &[u8]) -> Vec<u8> {
    let unknowable = |flat: Vec<u8>, (builtin, kind): &(&str, &str)| {
        replaced(&flat, builtin, format!("(({kind}(*)())0)").as_bytes())
    };
    POSITION_BUILTINS.iter().fold(flat_text(text, &code_lines(text)), unknowable)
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
    /// Outside system headers, which mostly only offer the means.
    pub asks_for_position: bool,
    /// In any file.
    pub may_ask_for_position: bool,
}

impl Outline {
    pub fn of(text: &[u8]) -> Self {
        let (lines, mut position_words) = (code_lines(text), Sightings::new(text, &POSITION_WORDS));
        let (mut layout, mut at) = (Vec::new(), 0);
        let (mut asks_for_position, mut may_ask_for_position) = (false, false);
        for line in &lines {
            layout.extend_from_slice(&text[at..line.range.start]);
            layout.push(0);
            at = line.range.end;
            let asks = position_words.within(&line.range);
            asks_for_position |= asks && !line.is_system;
            may_ask_for_position |= asks;
        }
        // A raw string moves the lines after it without any gap changing.
        layout.extend(memchr::memchr_iter(b'\n', text).count().to_le_bytes());
        let flat = flat_text(text, &lines);
        Self {
            code: Digest::of(&flat),
            code_less_paths: Digest::of(without_directories(&flat)),
            layout: Digest::of(layout),
            asks_for_position,
            may_ask_for_position,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn only_the_users_code_asks_for_its_position() {
        assert!(
            !outline("# 1 \"source_location\" 3\nint f(int = __builtin_LINE());\n# 2 \"k.cu\"\nf();").asks_for_position
        );
        assert!(outline("# 2 \"k.cu\"\nstd::source_location::current();").asks_for_position);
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
