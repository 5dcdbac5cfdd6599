//! What a compile's preprocessed text holds that its key does not cover.

use std::collections::BTreeSet;

use super::roots::Roots;
use crate::base::{Error, Result};
use crate::compiler::text::{asks_for_path, holds_time};
use crate::store::Question;

#[derive(Default)]
pub struct Preprocessed {
    roots: BTreeSet<usize>,
    holds_time: bool,
}

impl Preprocessed {
    /// The line markers of `text` are hidden or left out.
    pub fn of(text: &[u8], roots: &Roots) -> Self {
        let of_headers = roots.unmapped().filter(|_| asks_for_path(text));
        Self { roots: roots.found_in(text).into_iter().chain(of_headers).collect(), holds_time: holds_time(text) }
    }

    pub fn absorb(&mut self, other: Self) {
        self.roots.extend(other.roots);
        self.holds_time |= other.holds_time;
    }

    /// What ties the output to this place. `if_timed` is the error if a macro may have given the text a time.
    pub fn questions(self, if_timed: Option<Error>) -> Result<impl Iterator<Item = Question>> {
        if_timed.filter(|_| self.holds_time).map_or(Ok(self.roots.into_iter().map(Question::Root)), Err)
    }
}
