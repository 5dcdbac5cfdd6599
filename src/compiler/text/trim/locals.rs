//! The functions within a declaration, which it may hand to a library's template.

use super::code::Code;
use super::declaration::{Declaration, Form};
use super::word::*;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Locals: u8 {
        /// One that is not called where it stands.
        const LAMBDA = 1;
        const GENERIC_LAMBDA = 1 << 1;
        /// A lambda or a member that says `__host__`.
        const FOR_BOTH = 1 << 2;
        const CLASS = 1 << 3;
    }
}

/// Whether a `[` starts a lambda that something else may call.
fn opens_lambda(code: &Code, open: usize, end: usize) -> bool {
    let before = code.words[open - 1];
    let is_operand = before.is_name() || matches!(before, SQUARE_END | LITERAL | OPERATOR | TYPE | THIS);
    if is_operand || before == SQUARE || code.words[open + 1] == SQUARE {
        return false;
    }
    let is_end = |at: &usize| matches!(code.words[*at], BRACE | SEMICOLON) || code.words[*at].closes();
    let body = code.outermost(open..end).find(is_end).filter(|at| code.words[*at] == BRACE);
    body.is_some_and(|body| code.words[code.past(body)] != PAREN)
}

pub fn locals(code: &Code, declaration: &Declaration) -> Locals {
    let (words, tokens) = (&code.words, &declaration.tokens);
    let starting = |at: usize| match words[at..] {
        [SQUARE, ..] if opens_lambda(code, at, tokens.end) => Locals::LAMBDA,
        [SQUARE_END, LESS, CLASS | TYPENAME | TYPE | AUTO, ..] => Locals::GENERIC_LAMBDA,
        [PAREN | COMMA | CONST, AUTO, ..] => {
            let before = words[..=at].iter().rfind(|word| matches!(**word, KEYWORD | SQUARE_END | SEMICOLON | BRACE));
            if before == Some(&SQUARE_END) { Locals::GENERIC_LAMBDA } else { Locals::empty() }
        }
        [ATTRIBUTE, PAREN, PAREN, name, ..] if at > declaration.name && code.spelling(name) == b"host" => {
            Locals::FOR_BOTH
        }
        [CLASS, BRACE, ..] | [CLASS, _, BRACE | COLON, ..] if declaration.form != Form::Type => Locals::CLASS,
        _ => Locals::empty(),
    };
    // A class's members are declarations of their own.
    if declaration.members.is_some() { Locals::empty() } else { tokens.clone().map(starting).collect() }
}
