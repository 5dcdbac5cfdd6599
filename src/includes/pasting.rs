//! Whether `##` could put a name together from the words of some files.

use std::collections::HashSet;

use crate::compiler::text::{TokenKind, source_tokens};

/// With more, the one-letter parameters of any macro library would spell every name.
const MOST_PIECES: usize = 4;

pub struct Pieces<'a> {
    names: Vec<&'a str>,
    /// By byte, whether any of the names holds it.
    letters: [bool; 256],
    found: HashSet<Vec<u8>>,
    has_paste: bool,
}

impl<'a> Pieces<'a> {
    pub fn of(names: impl IntoIterator<Item = &'a str>) -> Self {
        let (names, mut letters) = (Vec::from_iter(names), [false; 256]);
        for byte in names.iter().flat_map(|name| name.bytes()) {
            letters[usize::from(byte)] = true;
        }
        Self { names, letters, found: HashSet::new(), has_paste: false }
    }

    pub fn look_in(&mut self, text: &[u8]) {
        self.has_paste |= ["##", "%:%:"].iter().any(|sign| memchr::memmem::find(text, sign.as_bytes()).is_some());
        for word in source_tokens(text).filter(|token| token.kind == TokenKind::Word).map(|token| token.text) {
            if word.iter().all(|byte| self.letters[usize::from(*byte)]) && !self.found.contains(word) {
                self.found.insert(word.to_vec());
            }
        }
    }

    fn spell(&self, rest: &[u8], pieces: usize) -> bool {
        let is_start = |length: usize| {
            let (first, rest) = rest.split_at(length);
            self.found.contains(first) && (self.found.contains(rest) || self.spell(rest, pieces - 1))
        };
        pieces > 1 && (1..rest.len()).any(is_start)
    }

    pub fn may_be_pasted(&self) -> bool {
        self.has_paste && self.names.iter().any(|name| self.spell(name.as_bytes(), MOST_PIECES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_needs_all_its_pieces_and_a_paste() {
        let may = |text: &str| {
            let mut pieces = Pieces::of(["__TIME__"]);
            pieces.look_in(text.as_bytes());
            pieces.may_be_pasted()
        };
        assert!(may("#define J(a, b) a##b\nJ(__TI, ME__)") && may("#define J(a, b) __##a##b##__\nJ(TI, ME)"));
        assert!(!may("J(__TI, ME__)") && !may("a##b __TIME__") && !may("a##b __TI /* ME__ */ \"ME__\""));
        assert!(!may("#define J(a) a##__ /* two\n lines: __TIME */"));
    }
}
