//! The names that NVIDIA's front end makes up. Their numbers count all that came before, or give a line and a column.

use std::collections::{HashMap, HashSet};

use memchr::memmem;

use super::tokens::{Kind, Token, tokens};
use crate::base::replaced;

pub(super) const STARTS: [&str; 3] = ["__T", "__C", LOCAL];
const LOCAL: &str = "__cuda_local_var_";

/// How much of a word was made up: all of `__T12`, and all but the end of `__cuda_local_var_12_3_non_const_x`.
pub(super) fn made_up_length(word: &[u8]) -> Option<usize> {
    if let [b'_', b'_', b'T' | b'C', number @ ..] = word {
        return (!number.is_empty() && number.iter().all(u8::is_ascii_digit)).then_some(word.len());
    }
    let rest = word.strip_prefix(LOCAL.as_bytes())?;
    Some(LOCAL.len() + rest.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b'_').count())
}

/// Whether a compiler's output may hold such a name, even inside a mangled one.
pub(super) fn has_made_up_name(output: &[u8]) -> bool {
    let is_numbered = |start: &&str| {
        memmem::find_iter(output, start).any(|at| output.get(at + start.len()).is_some_and(u8::is_ascii_digit))
    };
    STARTS.iter().any(is_numbered)
}

/// The device file or the PTX of the same text under another module id, which is in the names of what other files cannot
/// see. A string keeps its text, as PTX holds it as numbers.
pub fn with_module_id(text: Vec<u8>, old: &str, new: &str) -> Vec<u8> {
    if old == new || old.is_empty() || memmem::find(&text, old.as_bytes()).is_none() {
        return text;
    }
    let (mut renamed, mut at) = (Vec::with_capacity(text.len()), 0);
    let has_id = |token: &Token| {
        matches!(token.kind, Kind::Word | Kind::Comment) && memmem::find(token.text, old.as_bytes()).is_some()
    };
    for token in tokens(&text).filter(has_id) {
        let rename = |word: Vec<u8>, start: &str| {
            let [old, new] = [old, new].map(|id| format!("{}{start}{id}", start.len() + id.len()));
            replaced(&word, &old, new.as_bytes())
        };
        renamed.extend_from_slice(&text[at..token.start]);
        renamed.extend(["_INTERNAL", "_GLOBAL__N_"].into_iter().fold(token.text.to_vec(), rename));
        at = token.end();
    }
    [&renamed, &text[at..]].concat()
}

/// A user may spell a name alike. That of a function, a type or an enumerator reaches `__PRETTY_FUNCTION__`, where gcc may
/// fold it into a number, so those keep their spelling. The front end names parameters, variables and aliases.
#[derive(Default)]
pub(super) struct Spelt<'a> {
    seen: HashSet<&'a [u8]>,
    kept: HashSet<&'a [u8]>,
}

impl<'a> Spelt<'a> {
    /// Goes by the tokens around its first use, which declares it.
    pub fn keeps(&mut self, line: &[Token<'a>], at: usize) -> bool {
        let word = line[at].text;
        if made_up_length(word).is_some() && self.seen.insert(word) {
            let is_before = |texts: &[&str]| at > 0 && line[at - 1].is_any(texts);
            let is_after = |texts: &[&str]| line.get(at + 1).is_some_and(|next| next.is_any(texts));
            let is_parameter = is_after(&[",", ")", ">", "="]) && at > 0 && !is_before(&["{", ","]);
            if !is_parameter && (!is_after(&[";"]) || is_before(&["struct", "class", "union", "enum"])) {
                self.kept.insert(word);
            }
        }
        self.kept.contains(word)
    }
}

/// Numbers them again, in the order of their first use.
#[derive(Default)]
pub(super) struct Renumbering<'a>(HashMap<&'a [u8], usize>);

impl<'a> Renumbering<'a> {
    pub fn write(&mut self, word: &'a [u8], to: &mut Vec<u8>) {
        let Some(length) = made_up_length(word) else { return to.extend_from_slice(word) };
        let next = self.0.len();
        // No source can spell a word that starts with `@`.
        to.extend_from_slice(format!("@{}@", self.0.entry(word).or_insert(next)).as_bytes());
        to.extend_from_slice(&word[length..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_id_changes_in_names_and_not_in_strings() {
        let text = "_ZN11_INTERNAL_a1fEv(\"11_INTERNAL_a\"); x_a; // _ZN13_GLOBAL__N__a1kE";
        let renamed = "_ZN12_INTERNAL_bc1fEv(\"11_INTERNAL_a\"); x_a; // _ZN14_GLOBAL__N__bc1kE";
        assert_eq!(with_module_id(text.into(), "_a", "_bc"), renamed.as_bytes());
    }
}
