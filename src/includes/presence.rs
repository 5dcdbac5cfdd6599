//! The headers whose presence a compile may test, by `__has_include` or through any macros around it.
//!
//! A use that is not understood counts as a test of any name.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use memchr::{memmem, memrchr};

use super::directives::{Directives, HeaderName, TESTS, is_in_identifier, leading_name};
use super::pasting::Pieces;
use crate::compiler::text::{TokenKind, tokens};

/// The macros of gcc's own that do not start with an underscore.
const PREDEFINED: [&str; 3] = ["linux", "unix", "i386"];

#[derive(Debug, Default)]
pub struct Presence {
    /// Each with the file whose condition tests it. `None` for one in a macro, which any file may use.
    pub named: BTreeSet<(HeaderName, Option<usize>)>,
    /// A file that tests a name which macros build.
    pub computed_in: Option<usize>,
}

/// What a macro that leads to a test does with its argument.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Wrapper {
    HandsOn,
    Unknown,
}

/// An `#if` or a `#define`.
struct Line<'a> {
    defines: Option<&'a str>,
    /// `None` unless it defines a macro that takes arguments.
    parameters: Option<&'a str>,
    body: &'a str,
}

impl<'a> Line<'a> {
    fn parse(text: &'a str) -> Self {
        let Some(rest) = text.strip_prefix("define ") else {
            return Self { defines: None, parameters: None, body: text };
        };
        let (name, rest) = rest.split_at(rest.find(|c| !is_in_identifier(c)).unwrap_or(rest.len()));
        let list = rest.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        Self {
            defines: Some(name),
            parameters: list.map(|(list, _)| list.trim()),
            body: list.map_or(rest, |one| one.1),
        }
    }

    /// Whether `after`, which follows the name of a test, gives the test just what this macro is given.
    fn hands_on(&self, name: &str, after: &str) -> bool {
        let argument = after.trim_start().strip_prefix('(').and_then(|rest| rest.split_once(')'));
        match self.parameters {
            None => self.body.trim() == name,
            Some("...") => argument.is_some_and(|(argument, _)| argument.trim() == "__VA_ARGS__"),
            Some(one) => one.chars().all(is_in_identifier) && argument.is_some_and(|(given, _)| given.trim() == one),
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_in_identifier(c)).filter(|word| !word.is_empty())
}

/// The name in `(<name>)`.
fn sole_argument(after: &str) -> Option<HeaderName> {
    let start = after.trim_start().strip_prefix('(')?.trim_start();
    leading_name(start).filter(|header| start[header.name.len() + 2..].trim_start().starts_with(')'))
}

fn lines_with<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let start = |at: usize| memrchr(b'\n', &text.as_bytes()[..at]).map_or(0, |end| end + 1);
    memmem::find_iter(text.as_bytes(), name).filter_map(move |at| text[start(at)..].lines().next())
}

/// Each use of `name` in a line, as the text that follows it.
fn uses<'a>(body: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let is_asked_about = |before: &str| words(before.trim_end_matches([' ', '\t', '('])).last() == Some("defined");
    let found = tokens(body.as_bytes()).filter(move |token| token.kind == TokenKind::Word && token.is(name));
    found.filter(move |token| !is_asked_about(&body[..token.start])).map(|token| &body[token.end()..])
}

impl Presence {
    pub fn of(files: &[&Directives]) -> Self {
        let lines = || files.iter().flat_map(|file| file.macro_lines.lines()).map(Line::parse);
        let constants = LazyCell::new(|| {
            HashSet::<&str>::from_iter(
                lines().filter(|line| line.parameters.is_none()).filter_map(|line| line.defines).chain(PREDEFINED),
            )
        });
        let mut known: BTreeMap<&str, Wrapper> = TESTS.map(|test| (test, Wrapper::HandsOn)).into();
        let (mut found, mut pending) = (Self::default(), Vec::from(TESTS));
        while let Some(name) = pending.pop() {
            let wrapper = known[name];
            let texts = files.iter().enumerate().map(|(at, file)| (at, &file.macro_lines));
            for (at, text) in texts.flat_map(|(at, text)| lines_with(text, name).map(move |line| (at, line))) {
                let line = Line::parse(text);
                // In a macro, and in a macro's argument, each word between angle brackets is expanded.
                let is_expanded = |header: &HeaderName| {
                    let is_parameter = |word: &str| words(line.parameters.unwrap_or("")).any(|one| one == word);
                    let is_macro = |word: &str| word.starts_with('_') || constants.contains(word) || is_parameter(word);
                    let is_plain = header.name.chars().all(|c| is_in_identifier(c) || "./+-".contains(c));
                    !header.is_quoted
                        && (line.defines.is_some() || !TESTS.contains(&name))
                        && (!is_plain || words(&header.name).any(is_macro))
                };
                for after in uses(line.body, name) {
                    let header = sole_argument(after).filter(|one| wrapper == Wrapper::HandsOn && !is_expanded(one));
                    match (header, line.defines) {
                        (Some(header), defines) => _ = found.named.insert((header, defines.is_none().then_some(at))),
                        (None, None) => found.computed_in = Some(at),
                        (None, Some(outer)) => {
                            let new = if line.hands_on(name, after) { wrapper } else { Wrapper::Unknown };
                            if known.get(outer).is_none_or(|old| *old < new) {
                                known.insert(outer, new);
                                pending.push(outer);
                            }
                        }
                    }
                }
            }
        }
        let mut pieces = Pieces::of(known.into_keys().filter(|name| !name.starts_with(TESTS[0]) || *name == TESTS[0]));
        files.iter().for_each(|file| pieces.look_in(file.macro_lines.as_bytes()));
        found.computed_in = found.computed_in.or(pieces.may_be_pasted().then_some(0));
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HAS: &str = "#ifndef __has_include\n#define __has_include(x) 0\n#endif\n#define HAS(x) __has_include(x)\n";

    /// `None` if any name may be tested.
    fn tested(text: &str) -> Option<Vec<String>> {
        let files = [text, HAS].map(|text| Directives::scan(text.as_bytes(), true));
        let Presence { named, computed_in } = Presence::of(&files.each_ref());
        computed_in.is_none().then(|| named.into_iter().map(|(header, _)| header.name).collect())
    }

    #[test]
    fn a_name_is_followed_through_macros_that_hand_it_on() {
        for (text, name) in [
            ("#if defined(HAS) && defined __has_include && HAS (<a/b.h>)", "a/b.h"),
            ("#if HAS(\"/o p.h\") // HAS(NAME)", "/o p.h"),
            ("#define ALIAS HAS\n#define ANY(...) ALIAS(__VA_ARGS__)\n#if 0\n#elif ANY(<v>)", "v"),
            ("#define HAS_TBB HAS(<tbb.h>)\n#if HAS_TBB", "tbb.h"),
            ("#define v 1\n#define UNUSED HAS(NAME)\n# /* a\n */ if __has_include_next(<v>)", "v"),
        ] {
            assert_eq!(tested(text), Some(vec![name.to_owned()]), "{text}");
        }
    }

    #[test]
    fn any_other_use_may_test_any_name() {
        for text in [
            "#if __has_include(NAME)",
            "#if 1 /* two\n lines */ && __has_include(NAME)",
            "#if 1 \\ \r\n && __has_include(NAME)",
            "??=if __has_include(NAME)",
            "#define ALIAS HAS\n#if ALIAS(NAME)",
            "#define APPLY(f, x) f(x)\n#if APPLY(HAS, <a.h>)",
            "#define IN(x) __has_include(<x/a.h>)\n#if IN(d)",
            "#define HAS(x) __has_include(S(x))\n#if HAS(\"a.h\")",
            "#define DIRECTORY d\n#if HAS(<DIRECTORY/a.h>)",
            "#if HAS(<linux/a.h>)",
            "#if HAS(<std/__cplusplus/a.h>)",
            "#if HAS(<a.h >)",
            "#define HAS_A __has_include(<IN(a.h)>)\n#if HAS_A",
            "#define OPEN HAS(\n#if OPEN <a.h>)",
            "#define J(a, b) a##b\n#if J(__has_, include)(NAME)",
            "#define J(a, b) a##b\n#if J(H, AS)(NAME)",
        ] {
            assert_eq!(tested(text), None, "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_chain_of_macros_never_loses_the_test(
            forms in proptest::collection::vec(0..5usize, 0..6),
            junk in "(#define |#if |HAS|M1|\\(|\\)|<|>|\"|é|x|,|\n| ){0,16}",
        ) {
            let mut text = format!("{junk}\n#define M0 HAS\n");
            for (at, form) in forms.iter().enumerate() {
                let body = [" M", "(x) M(x)", "(y) (1 && M( y ))", "(x) APPLY(M, x)", "(x) M(S(x))"][*form];
                text += &format!("#define M{}{}\n", at + 1, body.replace('M', &format!("M{at}")));
            }
            let found = tested(&format!("{text}#if M{}(<wanted.h>)", forms.len()));
            assert!(found.is_none_or(|names| names.contains(&"wanted.h".to_owned()) && forms.iter().all(|form| *form < 3)));
        }
    }
}
