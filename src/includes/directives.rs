//! The files that a source or a header names, found without running the preprocessor. Every branch of an `#if` counts.

use std::borrow::Cow;
use std::collections::BTreeSet;

use memchr::{memchr, memchr_iter, memchr2_iter, memmem, memrchr};

use crate::base::replaced;
use crate::compiler::text::{TokenKind, line_length, tokens};
use crate::store::Reads;

/// Notes and logs come and go beside the sources. They answer a `__has_include` only if a macro spells their extension.
const NOTES: [&str; 3] = ["md", "rst", "log"];
pub(super) const TESTS: [&str; 5] =
    ["__has_include", "__has_include_next", "__has_include__", "__has_include_next__", "__has_embed"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeaderName {
    pub name: String,
    /// It is looked for beside the file that names it, before the include path.
    pub is_quoted: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Directives {
    pub included: Vec<HeaderName>,
    /// Names whose presence a condition may test.
    pub tested: Vec<HeaderName>,
    /// Names in macros, which may reach an `#include` or a `__has_include` anywhere.
    pub defined: Vec<HeaderName>,
    /// What the assembler is told to read, as far as it is spelt out.
    pub assembled: Vec<String>,
    pub has_incbin: bool,
    /// An `#include` takes its name from a macro.
    pub has_computed_include: bool,
    /// A `__has_include` does.
    pub has_computed_test: bool,
    /// `#pragma GCC dependency` compares its time with another file's.
    pub has_dependency: bool,
    /// Its `#if`, `#elif` and `#define` lines, without the `#` and without comments.
    pub(super) macro_lines: String,
    /// As `*.md`.
    pub note_extensions: BTreeSet<String>,
}

pub(super) fn is_in_identifier(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// The name that `text` starts with, in quotes or angle brackets.
pub(super) fn leading_name(text: &str) -> Option<HeaderName> {
    let is_quoted = text.starts_with('"');
    let (name, _) = text.strip_prefix(['"', '<'])?.split_once(if is_quoted { '"' } else { '>' })?;
    // A name that was not UTF-8 is as unknown as one that a macro builds.
    let is_known = !name.is_empty() && !name.contains(char::REPLACEMENT_CHARACTER);
    is_known.then(|| HeaderName { name: name.to_owned(), is_quoted })
}

fn literals(line: &str) -> impl Iterator<Item = HeaderName> {
    line.match_indices(['<', '"']).filter_map(|(at, _)| leading_name(&line[at..]))
}

fn looks_like_a_path(literal: &HeaderName) -> bool {
    !literal.name.starts_with('/') && literal.name.chars().all(|c| c.is_alphanumeric() || "_.+-/".contains(c))
}

fn note_extensions(line: &str) -> impl Iterator<Item = String> {
    line.split(|c| !is_in_identifier(c)).filter(|word| NOTES.contains(word)).map(|word| format!("*.{word}"))
}

/// The ways that an `#include` may have spelt a path.
pub fn suffixes(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[at + 1..]).chain([path])
}

/// Whether a file may answer a `__has_include` whose argument was built with macros.
pub fn may_answer(path: &str, reads: &Reads) -> bool {
    match path.rsplit_once('.') {
        Some((_, extension)) if NOTES.contains(&extension) => reads.names.contains(&format!("*.{extension}")),
        _ => true,
    }
}

/// Notes the headers that a macro on the command line may name.
pub fn names_in_flag(flag: &str, reads: &mut Reads) {
    if flag.starts_with("-I") {
        return;
    }
    reads.names.extend(literals(flag).filter(looks_like_a_path).map(|literal| literal.name));
    reads.names.extend(note_extensions(flag));
    reads.any_name |= TESTS.iter().any(|test| flag.contains(test));
}

fn after_comments(mut text: &str) -> &str {
    while let Some((_, rest)) = text.trim_start().strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
        text = rest;
    }
    text.trim_start()
}

/// The text with each continued line joined to the next. A carriage return ends a line too, and a NUL is a space.
pub fn spliced(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = Cow::from(bytes);
    if memchr(b'\r', &bytes).is_some() {
        bytes = replaced(&replaced(&bytes, "\r\n", b"\n"), "\r", b"\n").into();
    }
    if memchr(0, &bytes).is_some() {
        bytes = replaced(&bytes, "\0", b" ").into();
    }
    // Whether trigraphs count depends on the flags, so the text is given both ways.
    if ["??=", "??/"].iter().any(|trigraph| memmem::find(&bytes, trigraph.as_bytes()).is_some()) {
        bytes = [&bytes, &b"\n\n"[..], &replaced(&replaced(&bytes, "??=", b"#"), "??/", b"\\")].concat().into();
    }
    let (mut joined, mut at) = (Vec::with_capacity(bytes.len()), 0);
    for backslash in memchr_iter(b'\\', &bytes) {
        let end =
            backslash + 1 + bytes[backslash + 1..].iter().take_while(|byte| b" \t\x0b\x0c".contains(byte)).count();
        if bytes.get(end) == Some(&b'\n') {
            joined.extend_from_slice(&bytes[at..backslash]);
            at = end + 1;
        }
    }
    joined.extend_from_slice(&bytes[at..]);
    joined
}

/// The lines that hold one of these places, each with where it ends. The toolchain's headers are megabytes, so the other
/// lines are not looked at.
fn lines_at(text: &str, places: impl Iterator<Item = usize>) -> impl Iterator<Item = (&str, usize)> {
    let (bytes, mut end) = (text.as_bytes(), 0);
    places.filter_map(move |at| {
        if at < end {
            return None;
        }
        end = at + line_length(&bytes[at..]);
        Some((&text[memrchr(b'\n', &bytes[..at]).map_or(0, |before| before + 1)..end], end))
    })
}

/// What follows the `#` of a directive. The line may start inside a comment, so it may be read in two ways.
fn after_hash(line: &str) -> impl Iterator<Item = &str> {
    fn at_start(text: &str) -> Option<&str> {
        let text = after_comments(text);
        text.strip_prefix('#').or_else(|| text.strip_prefix("%:"))
    }
    let (first, second) = (at_start(line), line.split_once("*/").and_then(|(_, rest)| at_start(rest)));
    first.into_iter().chain(second.filter(|_| second != first))
}

/// The first line of `text`, less its comments, which may carry it on over several more.
fn without_comments(text: &str) -> String {
    let (mut kept, mut at) = (String::new(), 0);
    for token in tokens(text.as_bytes()) {
        if text[at..token.start].contains('\n') {
            break;
        }
        kept += &text[at..token.start];
        kept += if token.kind == TokenKind::Comment { " " } else { &text[token.start..token.end()] };
        at = token.end();
    }
    kept.replace('\n', " ")
}

/// A directive's keyword, and the rest of it.
fn split_keyword(directive: &str) -> (&str, &str) {
    let text = directive.trim_start();
    let (keyword, rest) = text.split_at(text.find(|c| !is_in_identifier(c)).unwrap_or(text.len()));
    (keyword, rest.trim_start())
}

impl Directives {
    /// `is_own` tells the user's files from the locked ones, whose macros name few headers.
    pub fn scan(bytes: &[u8], is_own: bool) -> Self {
        let joined = spliced(bytes);
        let text = String::from_utf8_lossy(&joined);
        let (text, mut found) = (text.trim_start_matches('\u{feff}'), Self::default());
        for (line, end) in lines_at(text, memchr2_iter(b'#', b'%', text.as_bytes())) {
            for rest in after_hash(line) {
                // `//` is no comment in a header's name.
                let has_comment =
                    rest.contains("/*") || rest.contains("//") && !rest.trim_start().starts_with("include");
                let whole =
                    if has_comment { without_comments(&text[end - rest.len()..]).into() } else { Cow::from(rest) };
                found.scan_directive(&whole, is_own);
                // In C89 this is a division, and then a comment.
                if rest.contains("//*") {
                    found.scan_directive(&without_comments(&rest.replace("//*", "/ /*")), is_own);
                }
            }
        }
        for (line, _) in lines_at(text, memmem::find_iter(text.as_bytes(), ".inc")) {
            found.scan_assembly(line);
        }
        found.scan_dependencies(text);
        found
    }

    /// All the names that it may look up.
    pub fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.included.iter().chain(&self.tested).chain(&self.defined)
    }

    fn scan_directive(&mut self, directive: &str, is_own: bool) {
        let (keyword, rest) = split_keyword(directive);
        match keyword {
            "include" | "include_next" | "import" | "embed" => match leading_name(rest) {
                Some(name) => {
                    // In a file that the include path did not find, `#include_next` is `#include`.
                    let past_beside =
                        (keyword == "include_next").then(|| HeaderName { is_quoted: false, ..name.clone() });
                    self.included.extend([name].into_iter().chain(past_beside));
                }
                // glibc has a comment with a line that starts "#include's".
                None => self.has_computed_include |= !rest.starts_with(['\'', '.', ',', ')']),
            },
            "if" | "elif" => self.tested.extend(literals(rest).filter(looks_like_a_path)),
            "define" => {
                let is_header = |name: &HeaderName| name.name.contains('.') || is_own && !name.is_quoted;
                self.defined.extend(literals(rest).filter(looks_like_a_path).filter(is_header));
            }
            _ => {}
        }
        if matches!(keyword, "if" | "elif" | "define") {
            self.macro_lines.extend([keyword, " ", rest, "\n"]);
            let has_test = rest.contains("__has_") && self.scan_tests(keyword == "define", rest);
            if is_own || has_test {
                self.note_extensions.extend(note_extensions(rest));
            }
        }
    }

    /// Whether the directive has any.
    fn scan_tests(&mut self, is_definition: bool, rest: &str) -> bool {
        let tests = tokens(rest.as_bytes()).filter(|token| token.is_any(&TESTS) && (token.start > 0 || !is_definition));
        let tests = Vec::from_iter(tests);
        for test in &tests {
            let argument = rest[test.end()..].trim_start().strip_prefix('(').map(str::trim_start);
            match argument.and_then(leading_name) {
                Some(name) if is_definition => self.defined.push(name),
                Some(name) => self.tested.push(name),
                None => self.has_computed_test |= argument.is_some() || is_definition,
            }
        }
        !tests.is_empty()
    }

    /// The pragma may also stand in the string of a `_Pragma`, or in a macro's argument.
    fn scan_dependencies(&mut self, text: &str) {
        for at in memmem::find_iter(text.as_bytes(), "dependency") {
            let rest = text[at + "dependency".len()..].trim_start();
            if text[..at].trim_end().ends_with("GCC") && rest.starts_with(['"', '<', '\\']) {
                self.has_dependency = true;
                self.tested.extend(leading_name(&rest.lines().next().unwrap_or_default().replace('\\', "")));
            }
        }
    }

    fn scan_assembly(&mut self, line: &str) {
        for (at, word) in [".incbin", ".include"].iter().flat_map(|word| line.match_indices(word)) {
            let rest = &line[at + word.len()..];
            if rest.starts_with([' ', '\t', '\\', '"']) {
                self.has_incbin = true;
                let name = rest.split('"').nth(1).unwrap_or_default().trim_end_matches('\\');
                if !name.is_empty() {
                    self.assembled.push(name.to_owned());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(text: &str) -> Directives {
        Directives::scan(text.as_bytes(), true)
    }

    #[test]
    fn a_test_is_found_in_any_text_where_gcc_obeys_it() {
        for before in ["/* old:\n#endif */ #if", "\0#if", "#if \\\x0c\n", "#if 4 //**/ 2 &&"] {
            let found = scan(&format!("{before} __has_include(<h.h>)\n#endif"));
            assert!(found.tested.iter().any(|header| header.name == "h.h"), "{before:?}");
        }
        assert!(Directives::scan(b"#if __has_include(\"caf\xe9.h\")", true).has_computed_test);
    }

    fn names(list: &[HeaderName]) -> BTreeSet<&str> {
        list.iter().map(|one| one.name.as_str()).collect()
    }

    #[test]
    fn only_lines_that_read_a_file_include_one() {
        let found = scan(
            "\u{feff}#include <a/t.tbl>\r # include\"b c.h\"\r\nasm(\".incbin \\\"d/x.bin\\\"\");\nfopen(\"token\");\n#define K \"k.pem\"",
        );
        assert_eq!((names(&found.included), names(&found.defined)), (["a/t.tbl", "b c.h"].into(), ["k.pem"].into()));
        assert!(found.assembled == ["d/x.bin"] && found.has_incbin && !found.has_computed_include);
        assert!(!scan("/*\n #include's protect themselves */").has_computed_include);
        assert!(scan("#include CONFIG").has_computed_include && !scan("list.includes(\"x\")").has_incbin);
    }

    #[test]
    fn comments_and_digraphs_hide_no_include() {
        let found = scan(
            "/* a */ #include <a>\n# /**/ include /* b */ <b>\n/*\nend */ #include <c>\n%:include <d>\n// #include <e>",
        );
        assert!(names(&found.included) == ["a", "b", "c", "d"].into() && !found.has_computed_include);
    }

    #[test]
    fn the_file_of_a_dependency_pragma_is_tested_for() {
        let found = scan("#pragma GCC dependency \"g.y\" rerun\n_Pragma(\"GCC  dependency \\\"h.y\\\"\")");
        assert!(found.has_dependency && names(&found.tested) == ["g.y", "h.y"].into());
        assert!(!scan("// a GCC dependency is").has_dependency);
    }

    #[test]
    fn finds_direct_and_computed_tests() {
        let found = scan("#if __has_include(<a/b.h>) && \\\n __has_include (\"c d.h\")\n#if WRAPPED(<version>)\n");
        assert!(names(&found.tested) == ["a/b.h", "c d.h", "version"].into() && !found.has_computed_test);
        assert!(scan("#define HAS(x) __has_include(x)").has_computed_test);
        assert!(scan("#define HAS __has_include").has_computed_test);
        assert!(
            !scan("#ifndef __has_include\n#define __has_include(x) 0\n#if defined(__has_include)").has_computed_test
        );
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn scanning_never_panics(text in "(__has_include|#|define|include|if|\\.incbin|[<>\"()é \n\\\\]){0,20}") {
            let (found, joined) = (scan(&text), String::from_utf8(spliced(text.as_bytes())).unwrap());
            assert!([found.included, found.tested, found.defined].concat().iter().all(|one| joined.contains(&one.name)));
        }
    }
}
