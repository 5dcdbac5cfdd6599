//! Whether gcc's warnings for a trimmed text are those that it gives for the source.
//!
//! gcc quotes a line from the file that the markers name. So the two agree if the preprocessor moved no token on any line
//! that a message shows, and the warning is of a kind that looks at nothing but tokens.

use std::collections::BTreeMap;

use memchr::memmem;
use rustc_hash::FxHashSet;

use crate::compiler::text::markers::{marker, marker_flags};
use crate::compiler::text::tokens::{Kind, line_length, mentions, tokens};

/// Others may depend on comments, on macros elsewhere, on what is inlined, or on a use by a library's code that has gone.
const PLAIN_WARNINGS: [&str; 15] = [
    "conversion",
    "deprecated-declarations",
    "float-conversion",
    "missing-field-initializers",
    "narrowing",
    "reorder",
    "return-type",
    "shadow",
    "sign-compare",
    "sign-conversion",
    "unused-but-set-parameter",
    "unused-but-set-variable",
    "unused-local-typedefs",
    "unused-parameter",
    "unused-variable",
];

/// By file and line, each token with its column, and whether it is the system's.
type Lines<'a> = BTreeMap<(&'a [u8], u32), Vec<(&'a [u8], usize, bool)>>;

/// Splits `FILE:LINE:COLUMN:REST`.
fn position(message: &str) -> Option<(&str, u32, &str)> {
    message.match_indices(':').find_map(|(at, _)| {
        let mut parts = message[at + 1..].splitn(3, ':');
        let (line, _): (u32, u32) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some((&message[..at], line, parts.next()?))
    })
}

fn is_plain(said: &str) -> bool {
    let warning = said.strip_suffix(']').and_then(|said| said.rsplit_once(" [-W"));
    let is_listed = warning.is_some_and(|(_, name)| PLAIN_WARNINGS.contains(&name));
    said.starts_with(" note: ") || said.starts_with("   ") || is_listed && !said.contains(" defined but not used ")
}

/// The lines that messages name or quote. `None` if any is not understood.
fn shown(messages: &str) -> Option<Lines<'_>> {
    let (mut lines, mut file) = (Lines::new(), "");
    for message in messages.lines() {
        let margin = message.split_once(" |").map_or(message, |(margin, _)| margin).trim_matches([' ', '+', '.']);
        let line = match (margin.parse(), position(message)) {
            _ if margin.is_empty() => continue,
            (Ok(line), _) => line,
            (_, Some((named, line, said))) if is_plain(said) => {
                file = named;
                line
            }
            // As "In function ...:" and "In file included from ...," do.
            (_, None) if message.ends_with([':', ',']) => continue,
            _ => return None,
        };
        lines.insert((file.as_bytes(), line), Vec::new());
    }
    Some(lines)
}

fn fill<'a>(mut lines: Lines<'a>, text: &'a [u8]) -> Lines<'a> {
    let (mut file, mut is_system, mut line, mut line_start, mut read) = (&b""[..], false, 1_u32, 0, 0);
    for token in tokens(text).filter(|token| token.kind != Kind::Comment) {
        for end in memchr::memchr_iter(b'\n', &text[read..token.start]) {
            (line, line_start) = (line.wrapping_add(1), read + end + 1);
        }
        read = token.start;
        if let Some(((next, [b'"', name @ .., b'"']), flags)) = marker(token.text).zip(marker_flags(token.text)) {
            (file, is_system, line) = (name, flags.contains(&b'3'), next.wrapping_sub(1));
        } else if let Some(found) = lines.get_mut(&(file, line)) {
            found.push((token.text, token.start - line_start, is_system));
        }
    }
    lines
}

/// `written` is what `-E -fdirectives-only` makes of the source.
pub fn hold_for_source(messages: &str, trimmed: &[u8], written: &[u8]) -> bool {
    let messages = anstream::adapter::strip_str(messages).to_string();
    let Some(shown) = shown(&messages) else { return false };
    let lines = fill(shown.clone(), written);
    let names = FxHashSet::from_iter(lines.values().flatten().map(|(text, ..)| *text));
    let expands_to_itself = |definition: &[u8]| {
        let mut words = tokens(&definition[..line_length(definition)]).skip(1).map(|token| token.text);
        words.next().is_some_and(|name| names.contains(name) && words.any(|word| word == name))
    };
    let is_found = |file: &[u8]| lines.iter().any(|((one, _), line)| *one == file && !line.is_empty());
    !lines.is_empty()
        && lines.keys().all(|(file, _)| is_found(file))
        && lines == fill(shown, trimmed)
        && !memmem::find_iter(written, "#define ").any(|at| expands_to_itself(&written[at + 1..]))
        // The markers there do not show what a `_Pragma` does.
        && !mentions(written, &["system_header"])
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNUSED: &str = "a.cc: In function 'f':\na.cc:2:6: warning: unused variable 'n' [-Wunused-variable]\n";

    fn holds(messages: &str, source: &str, compiled: &str) -> bool {
        let written = format!("# 1 \"a.cc\"\n/* a\n*/{source}");
        hold_for_source(messages, format!("# 2 \"a.cc\"\n  {compiled}").as_bytes(), written.as_bytes())
    }

    #[test]
    fn each_token_of_a_shown_line_must_be_in_its_place() {
        assert!(holds(UNUSED, "int n; // a #define n\r\nint  m;", "int n;\nint m;"));
        assert!(holds(&UNUSED.replace("a.cc:2:6:", "\x1b[01m\x1b[Ka.cc:2:6:\x1b[m\x1b[K"), "int n;", "int n;"));
        for source in ["int  n;", "INT n;", "int n; NOTHING", "int /**/n;", "int \\\nn;", "", "int n;\n#define n n"] {
            assert!(!holds(UNUSED, source, "int n;"), "{source}");
        }
        let quoted = format!("{UNUSED}    2 | */int n =\n      |       ^\n......\n    3 | ONE;\n");
        assert!(holds(&quoted, "int n =\n1;", "int n =\n1;") && !holds(&quoted, "int n =\nONE;", "int n =\n1;"));
    }

    #[test]
    fn what_is_not_understood_does_not_hold() {
        let others = [
            "a.cc:2:6: warning: this statement may fall through [-Wimplicit-fallthrough=]",
            "a.cc:2:6: warning: of no kind",
            "b.cc:9:6: note: declared here",
            "a.cc:2:6: warning: 'n' defined but not used [-Wunused-variable]",
            "cc1plus: note: unrecognized command-line option '-Wno-x'",
            "a.s:2: Warning: of the assembler",
        ];
        for other in others {
            assert!(!holds(&format!("{UNUSED}{other}\n"), "int n;", "int n;"), "{other}");
        }
        assert!(!holds("a.cc: Assembler messages:\n", "int n;", "int n;"));
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_line_holds_for_itself_alone(line in "n(n|1|;| |\t|\"é\"|\\(){0,8}", more in "n|1|;") {
            assert!(holds(UNUSED, &line, &line) && !holds(UNUSED, &format!("{line}{more}"), &line));
        }
    }
}
