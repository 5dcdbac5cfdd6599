//! What decides the order of the declarations in the PTX, and the numbers of its strings.
//!
//! The front end makes a string, an extern function or an extern shared array when it first meets it, even in dead code.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};

use super::super::tokens::{Kind, Token, unquoted};
use super::file::{DeviceFile, Item, Role};
use crate::base::{Digest, Facts};

/// How many tokens before a literal tell whether it becomes a variable, as in `(const char *)`.
const CONTEXT: usize = 5;

#[derive(Default)]
pub struct Order {
    /// By item, something for each of its strings that is the same only if the string has the number that it had.
    pub strings: HashMap<usize, Vec<Digest>>,
    /// All that is made on first use, in that order. A string is known by its number.
    pub first_uses: Facts,
    /// By its bytes or its name, the item in which a string or an extern shared array is first used.
    pub first_users: HashMap<Vec<u8>, usize>,
}

/// The bytes of the literal that `tokens` start with, which may be in several pieces. PTX leaves some NULs out.
pub fn string(tokens: &[Token]) -> Vec<u8> {
    let pieces = tokens.iter().take_while(|token| token.kind == Kind::Literal);
    pieces.flat_map(|piece| unquoted(piece.text)).filter(|byte| *byte != 0).collect()
}

/// The text of inline assembly, its constraints, and an array's own value are no variables.
fn starts_string(tokens: &[Token], at: usize) -> bool {
    let is_in_place = match (&tokens[..at], tokens.get(at + 1)) {
        ([.., word, open], _) if open.is("(") => word.is_any(&["volatile", "__asm", "__asm__", "asm"]),
        ([.., comma], Some(next)) if comma.is(",") => next.is("("),
        ([.., last], _) => last.kind == Kind::Literal || last.is_any(&[":", "="]),
        ([], _) => true,
    };
    tokens[at].kind == Kind::Literal && !is_in_place
}

pub fn is_extern_shared(item: &Item) -> bool {
    item.role == Role::Variable && item.head_has(&["extern"]) && item.head_has(&["__shared__"])
}

/// The strings so far.
#[derive(Default)]
struct Strings<'a> {
    texts: IndexSet<Vec<&'a [u8]>>,
    /// By a text's number and the cast before it, the digest of all such pairs up to the first use of this one.
    uses: IndexMap<(usize, Vec<u8>), Digest>,
}

impl<'a> Strings<'a> {
    /// Returns that digest, and whether it is new.
    fn add(&mut self, tokens: &[Token<'a>], at: usize) -> (Digest, bool) {
        let pieces = tokens[at..].iter().take_while(|token| token.kind == Kind::Literal);
        let (number, _) = self.texts.insert_full(pieces.map(|piece| piece.text).collect());
        let cast = tokens[..at].iter().rev().take_while(|token| token.is_any(&["const", "char", "*", "(", ")"]));
        let cast = Vec::from_iter(cast.take(CONTEXT).flat_map(|token| token.text).copied());
        let (count, last) = (self.uses.len(), self.uses.last().map_or([0; 32], |(_, digest)| digest.0));
        let next = Digest::of([&last[..], &number.to_le_bytes(), &cast].concat());
        (*self.uses.entry((number, cast)).or_insert(next), self.uses.len() > count)
    }
}

impl Order {
    pub fn of(file: &DeviceFile) -> Self {
        let is_outside = |at: &usize| file.items[*at].role == Role::Prototype || is_extern_shared(&file.items[*at]);
        let (mut order, mut strings, mut names) = (Self::default(), Strings::default(), HashSet::new());
        let has_code = |(_, item): &(usize, &Item)| !matches!(item.role, Role::Prototype | Role::Type);
        for (user, item) in file.items.iter().enumerate().filter(has_code) {
            for (at, token) in item.tokens.iter().enumerate().skip(item.head().len()) {
                if token.kind == Kind::Literal && starts_string(&item.tokens, at) {
                    let (digest, is_new) = strings.add(&item.tokens, at);
                    order.strings.entry(user).or_default().push(digest);
                    if is_new {
                        order.first_uses.add("", digest);
                        order.first_users.entry(string(&item.tokens[at..])).or_insert(user);
                    }
                } else if token.kind == Kind::Word
                    && let declarations @ [_, ..] = file.declarations_of(token.text)
                    && declarations.iter().all(is_outside)
                    && names.insert(token.text)
                {
                    order.first_uses.words("", [token.text]);
                    order.first_users.insert(token.text.to_vec(), user);
                }
            }
        }
        order
    }
}
