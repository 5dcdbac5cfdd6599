//! The files that a source or a header names, found without running the preprocessor. Every branch of an `#if` counts.

use std::collections::BTreeSet;

use crate::base::replaced;
use crate::store::Reads;

/// Notes and logs come and go beside the sources. They answer a `__has_include` only if a macro spells their extension.
const NOTES: [&str; 3] = ["md", "rst", "log"];
pub const TESTS: [&str; 2] = ["__has_include", "__has_embed"];

#[derive(Clone, Debug, PartialEq)]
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
    /// One in a condition does, and not just in a macro that wraps it.
    pub has_computed_condition: bool,
    /// The macros that its definitions call with a header's name.
    pub calls_with_names: Vec<(String, HeaderName)>,
    /// The macros that it defines around such a `__has_include`.
    pub wrappers: BTreeSet<String>,
    /// The macros that its conditions and definitions call with anything but a header's name.
    pub calls: BTreeSet<String>,
    /// As `*.md`.
    pub note_extensions: BTreeSet<String>,
}

fn is_in_identifier(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The name that `text` starts with, in quotes or angle brackets.
fn leading_name(text: &str) -> Option<HeaderName> {
    let is_quoted = text.starts_with('"');
    let (name, _) = text.strip_prefix(['"', '<'])?.split_once(if is_quoted { '"' } else { '>' })?;
    if name.is_empty() { None } else { Some(HeaderName { name: name.to_owned(), is_quoted }) }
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
pub(super) fn suffixes(path: &str) -> impl Iterator<Item = &str> {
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

/// What stands before each `(`, with the header's name that follows it.
fn calls(text: &str) -> impl Iterator<Item = (&str, Option<HeaderName>)> {
    text.match_indices('(').filter_map(|(at, _)| {
        let name = text[..at].trim_end().rsplit(|c| !is_in_identifier(c)).next()?;
        Some((name, leading_name(text[at + 1..].trim_start())))
    })
}

fn after_comments(mut text: &str) -> &str {
    while let Some((_, rest)) = text.trim_start().strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
        text = rest;
    }
    text.trim_start()
}

/// A carriage return ends a line too. The toolchain's headers are megabytes, for which `str::split` is too slow.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    let ends = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]);
    ends.map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// A directive's keyword, and the rest of its line.
fn directive(line: &str) -> (&str, &str) {
    fn after_hash(text: &str) -> Option<&str> {
        let text = after_comments(text);
        text.strip_prefix('#').or_else(|| text.strip_prefix("%:"))
    }
    // The line may start inside a comment.
    let after_open_comment = || line.contains('#').then(|| after_hash(line.split_once("*/")?.1))?;
    let Some(rest) = after_hash(line).or_else(after_open_comment) else { return ("", "") };
    let rest = after_comments(rest);
    let (keyword, rest) = rest.split_at(rest.find(|c| !is_in_identifier(c)).unwrap_or(rest.len()));
    (keyword, after_comments(rest))
}

impl Directives {
    /// `is_own` tells the user's files from the locked ones, whose macro calls are of no interest.
    pub fn scan(bytes: &[u8], is_own: bool) -> Self {
        let joined = replaced(&replaced(bytes, "\\\r\n", b""), "\\\n", b"");
        let text = String::from_utf8_lossy(&joined);
        let (has_tests, has_assembly) = (TESTS.iter().any(|test| text.contains(test)), text.contains(".inc"));
        let mut found = Self::default();
        for line in lines(text.trim_start_matches('\u{feff}')) {
            let (keyword, rest) = directive(line);
            match keyword {
                "include" | "include_next" | "import" | "embed" => match leading_name(rest) {
                    Some(name) => found
                        .included
                        .push(HeaderName { is_quoted: name.is_quoted && keyword != "include_next", ..name }),
                    None => found.has_computed_include = true,
                },
                "if" | "elif" => found.tested.extend(literals(rest).filter(looks_like_a_path)),
                "define" => {
                    let is_header = |name: &HeaderName| name.name.contains('.') || is_own && !name.is_quoted;
                    found.defined.extend(literals(rest).filter(looks_like_a_path).filter(is_header));
                }
                _ => {}
            }
            if is_own && matches!(keyword, "if" | "elif" | "define") {
                found.scan_calls(keyword, rest);
                found.note_extensions.extend(note_extensions(line));
            }
            if has_tests {
                found.scan_tests(line);
            }
            if has_assembly {
                found.scan_assembly(line);
            }
        }
        found
    }

    /// All the names that it may look up.
    pub fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.included.iter().chain(&self.tested).chain(&self.defined)
    }

    fn scan_calls(&mut self, keyword: &str, rest: &str) {
        let is_definition = keyword == "define";
        let body = if is_definition { rest.trim_start_matches(is_in_identifier) } else { rest };
        for (name, argument) in calls(body) {
            match argument {
                Some(header) if is_definition => self.calls_with_names.push((name.to_owned(), header)),
                Some(_) => {}
                None if self.calls.contains(name) => {}
                None => _ = self.calls.insert(name.to_owned()),
            }
        }
    }

    fn scan_tests(&mut self, line: &str) {
        if !line.contains("__has_") {
            return;
        }
        let (keyword, rest) = directive(line);
        for (at, test) in TESTS.iter().flat_map(|test| line.match_indices(test)) {
            self.note_extensions.extend(note_extensions(line));
            let (before, after) = (&line[..at], line[at + test.len()..].trim_start_matches("_next").trim_start());
            let argument = after.strip_prefix('(').map(str::trim_start);
            if let Some(name) = argument.and_then(leading_name) {
                if keyword == "define" {
                    self.defined.push(name);
                } else {
                    self.tested.push(name);
                }
                continue;
            }
            let is_computed = match argument {
                Some(_) => !before.trim_end().ends_with("define"),
                None => keyword == "define",
            };
            self.has_computed_test |= is_computed;
            self.has_computed_condition |= is_computed && matches!(keyword, "if" | "elif");
            if is_computed && keyword == "define" {
                self.wrappers.extend(rest.split(|c| !is_in_identifier(c)).next().map(str::to_owned));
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

    fn names(list: &[HeaderName]) -> BTreeSet<&str> {
        list.iter().map(|one| one.name.as_str()).collect()
    }

    #[test]
    fn a_wrapper_counts_where_it_gets_no_literal() {
        assert_eq!(scan("#define HAS(x) __has_include(S(x))").wrappers, ["HAS".to_owned()].into());
        assert!(scan("#if HAS (tune)").calls.contains("HAS") && !scan("#if HAS(<tune>)").calls.contains("HAS"));
    }

    #[test]
    fn only_lines_that_read_a_file_include_one() {
        let found = scan(
            "\u{feff}#include <a/t.tbl>\r # include\"b c.h\"\r\nasm(\".incbin \\\"d/x.bin\\\"\");\nfopen(\"token\");\n#define K \"k.pem\"",
        );
        assert_eq!((names(&found.included), names(&found.defined)), (["a/t.tbl", "b c.h"].into(), ["k.pem"].into()));
        assert!(found.assembled == ["d/x.bin"] && found.has_incbin && !found.has_computed_include);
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
    fn a_definition_is_no_call_of_itself() {
        let found = scan("#define HAS(x) __has_include(x)\n#define TBB HAS(<tbb.h>)");
        assert!(!found.calls.contains("HAS") && !found.has_computed_condition && found.calls_with_names[0].0 == "HAS");
        assert!(scan("#if __has_include(NAME)").has_computed_condition);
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
            let (found, joined) = (scan(&text), text.replace("\\\n", ""));
            assert!([found.included, found.tested, found.defined].concat().iter().all(|one| joined.contains(&one.name)));
        }
    }
}
