//! The declarations that may leave a trace in the PTX, though no kernel uses them.

use std::ops::Range;

use super::code::{Code, Owner};
use super::declaration::{Declaration, Form};
use super::says::Says;
use super::word::*;

/// Whether instantiating it adds to the device code.
pub fn is_device_template(declaration: &Declaration) -> bool {
    let Declaration { says, form, is_templated, .. } = *declaration;
    is_templated && (says.contains(Says::KERNEL) || form == Form::Variable && says.contains(Says::DEVICE))
}

/// Whether a function's body has a string or a static variable, which gets a place in the PTX.
fn has_data(code: &Code, body: &Range<usize>) -> bool {
    let mut at = body.start;
    while at < body.end {
        match code.words[at..] {
            [ASSERTION | ASM | ATTRIBUTE, PAREN, ..] => at = code.partner(at + 1),
            [ASM, QUALIFIER, PAREN, ..] => at = code.partner(at + 2),
            [LITERAL, ..] if code.token(at).ends_with(b"\"") => return true,
            [STATIC, next, ..] if next != CONSTEXPR => return true,
            _ => {}
        }
        at += 1;
    }
    false
}

/// Whether it shows that host code needs this function. `cicc` then compiles it for the device too, which numbers its
/// strings, emits its variables and its class's table, and warns of its calls.
pub fn shows_its_need(code: &Code, declaration: &Declaration) -> bool {
    let Declaration { says, owner, body, is_templated, .. } = declaration;
    let is_for_both = says.contains(Says::HOST | Says::DEVICE);
    is_for_both && (*owner == Owner::Project || body.as_ref().is_some_and(|body| has_data(code, body)))
        || (is_for_both || *is_templated) && says.contains(Says::DEVICE | Says::VIRTUAL)
}

/// Whether a device function has a static or shared variable, or is never inlined. Such things are emitted in the order in
/// which they are first met, even in unused code.
pub fn has_own_symbol(code: &Code, declaration: &Declaration) -> bool {
    let Declaration { says, body, tokens, .. } = declaration;
    let is_one = |at: usize| match code.words[at - 1..] {
        [_, STATIC, next, ..] => next != CONSTEXPR && body.as_ref().is_some_and(|body| body.contains(&at)),
        [PAREN, name, PAREN_END, ..] => matches!(code.spelling(name), b"shared" | b"noinline"),
        [_, name, ..] => code.spelling(name) == b"__noinline__",
        _ => false,
    };
    says.contains(Says::DEVICE) && declaration.members.is_none() && tokens.clone().any(is_one)
}
