//! Works out what a compile asked of the file system. A depfile lists what it found; the lookups that
//! failed are covered by name.

use std::collections::BTreeSet;

use super::workspace::last_part;
use crate::store::Reads;

/// The prerequisites in a make-style list, as gcc, as and ld write it.
pub fn parse_depfile(text: &str) -> Vec<String> {
    let (mut words, mut word, mut past_target) = (Vec::new(), String::new(), false);
    let mut characters = text.chars().chain(['\n']).peekable();
    while let Some(character) = characters.next() {
        match (character, characters.peek()) {
            ('\\', Some(' ' | '#' | '\t')) | ('$', Some('$')) => word.extend(characters.next()),
            (':', Some(' ' | '\n')) if !past_target => (word, past_target) = (String::new(), true),
            ('\\', Some('\n')) | (' ' | '\t' | '\n', _) => {
                let finished = std::mem::take(&mut word);
                words.extend(Some(finished).filter(|word| past_target && !word.is_empty()));
                match character {
                    '\\' => drop(characters.next()),
                    '\n' => past_target = false,
                    _ => {}
                }
            }
            _ => word.push(character),
        }
    }
    words
}

/// The headers whose presence one file may test.
#[derive(Debug, Default, PartialEq)]
pub struct Probes {
    pub names: BTreeSet<String>,
    /// An argument of `__has_include` comes from a macro.
    pub indirect: bool,
    /// The macros that it defines around such a `__has_include`.
    pub wrappers: BTreeSet<String>,
    /// The macros that its conditions and definitions call with anything but a header's name.
    pub calls: BTreeSet<String>,
}

fn literals(line: &str) -> impl Iterator<Item = &str> {
    let between = |(at, open): (usize, &str)| {
        let rest = &line[at + 1..];
        Some(&rest[..rest.find(if open == "<" { '>' } else { '"' })?])
    };
    line.match_indices(['<', '"']).filter_map(between).map(last_part).filter(|name| !name.is_empty())
}

/// Literals that look like a header's name, which a macro may carry to a `__has_include` elsewhere.
fn header_names(line: &str) -> impl Iterator<Item = String> {
    let plain = |name: &&str| name.chars().all(|c| c.is_alphanumeric() || "_.+-".contains(c));
    literals(line).filter(plain).filter(move |name| name.contains('.') || !line.contains("define")).map(str::to_owned)
}

/// Notes and logs come and go beside the sources. They answer a `__has_include` only if a macro spells their extension.
const NOTES: [&str; 3] = ["md", "rst", "log"];

fn note_extensions(line: &str) -> impl Iterator<Item = String> {
    line.split(|c| !is_in_identifier(c)).filter(|word| NOTES.contains(word)).map(|word| format!("*.{word}"))
}

/// Whether a file may answer a `__has_include` whose argument was built with macros.
pub fn may_answer(path: &str, reads: &Reads) -> bool {
    let note = path.rsplit_once('.').filter(|(_, extension)| NOTES.contains(extension));
    note.is_none_or(|(_, extension)| reads.names.contains(&format!("*.{extension}")))
}

/// Notes the headers whose presence a macro on the command line may test.
pub fn names_in_flag(flag: &str, reads: &mut Reads) {
    reads.names.extend(header_names(flag).chain(note_extensions(flag)));
    reads.any_name |= flag.contains("__has_include") || flag.contains("__has_embed");
}

fn logical_lines(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace("\\\r\n", "").replace("\\\n", "")
}

fn directive(line: &str) -> &str {
    line.trim_start().strip_prefix('#').map_or("", str::trim_start)
}

fn is_in_identifier(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The last parts of the paths that a file spells out for the preprocessor or the assembler to read.
pub fn included_names(bytes: &[u8]) -> BTreeSet<String> {
    let reads_a_file = |line: &&str| {
        ["include", "import", "embed"].iter().any(|word| directive(line).starts_with(word))
            || ["__has_include", "__has_embed", ".incbin", ".include"].iter().any(|word| line.contains(word))
    };
    let text = logical_lines(bytes);
    text.lines().filter(reads_a_file).flat_map(literals).map(|name| name.trim_end_matches('\\').to_owned()).collect()
}

fn calls(line: &str) -> impl Iterator<Item = String> {
    let has_no_literal = |(at, _): &(usize, &str)| !line[at + 1..].trim_start().starts_with(['<', '"']);
    let name = |(at, _): (usize, &str)| line[..at].trim_end().rsplit(|c| !is_in_identifier(c)).next();
    line.match_indices('(').filter(has_no_literal).filter_map(name).map(str::to_owned)
}

/// `is_own` tells the user's files from the locked ones, whose calls are of no interest.
pub fn scan(bytes: &[u8], is_own: bool) -> Probes {
    let mut probes = Probes::default();
    for line in logical_lines(bytes).lines() {
        let directive = directive(line);
        let mut tests = ["__has_include", "__has_embed"].iter().flat_map(|word| line.match_indices(word)).peekable();
        if is_own && !directive.is_empty() || tests.peek().is_some() {
            probes.names.extend(note_extensions(line));
        }
        if tests.peek().is_some() {
            probes.names.extend(literals(line).map(str::to_owned));
        } else if ["if", "elif", "define"].iter().any(|word| directive.starts_with(word)) {
            probes.names.extend(header_names(line));
            if is_own {
                probes.calls.extend(calls(line));
            }
        }
        for (at, word) in tests {
            let (before, after) =
                (line[..at].trim_end(), line[at + word.len()..].trim_start_matches("_next").trim_start());
            let is_indirect = match after.strip_prefix('(') {
                Some(argument) => !argument.trim_start().starts_with(['<', '"']) && !before.ends_with("define"),
                None => directive.starts_with("define"),
            };
            probes.indirect |= is_indirect;
            if let Some(definition) = directive.strip_prefix("define").filter(|_| is_indirect) {
                probes
                    .wrappers
                    .extend(definition.trim_start().split(|c| !is_in_identifier(c)).next().map(str::to_owned));
            }
        }
    }
    probes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(bytes: &[u8]) -> Probes {
        super::scan(bytes, true)
    }

    #[test]
    fn a_wrapper_counts_where_it_gets_no_literal() {
        assert_eq!(scan(b"#define HAS(x) __has_include(S(x))").wrappers, ["HAS".to_owned()].into());
        assert!(scan(b"#if HAS (tune)").calls.contains("HAS") && !scan(b"#if HAS(<tune>)").calls.contains("HAS"));
    }

    #[test]
    fn only_lines_that_read_a_file_name_one() {
        let names = included_names(
            b"#include <a/t.tbl>\nasm(\".incbin \\\"d/x.bin\\\"\");\nfopen(\"token\");\n#define K \"k.pem\"",
        );
        assert!(
            names.contains("t.tbl") && names.contains("x.bin") && !names.contains("token") && !names.contains("k.pem")
        );
    }

    #[test]
    fn finds_direct_and_indirect_probes() {
        let probes = scan(b"#if __has_include(<a/b.h>) && \\\n __has_include (\"c d.h\")\n#if WRAPPED(<version>)\n#define X \"e.h\"\n");
        assert!(["b.h", "c d.h", "version", "e.h"].iter().all(|name| probes.names.contains(*name)) && !probes.indirect);
        assert!(scan(b"#define HAS(x) __has_include(x)").indirect && scan(b"#define HAS __has_include").indirect);
        assert!(!scan(b"#ifndef __has_include\n#define __has_include(x) 0\n#if defined(__has_include)").indirect);
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn depfiles_give_back_their_paths(paths in proptest::collection::vec("[a-c $#:/.é]{0,8}h", 1..6)) {
            let escaped: Vec<String> = paths.iter().map(|path| path.replace('$', "$$").replace(' ', "\\ ").replace('#', "\\#")).collect();
            assert_eq!(parse_depfile(&format!("x.o: {}\n\nphony.h:\n", escaped.join(" \\\n "))), paths);
        }

        #[test]
        fn scanning_never_panics(text in "(__has_include|#|define|if|[<>\"()é \n\\\\]){0,20}") {
            assert!(scan(text.as_bytes()).names.iter().all(|name| text.replace("\\\n", "").contains(name)));
        }
    }
}
