//! Matches angle brackets, with no knowledge of which names are templates.

use std::ops::Range;

use super::code::Code;
use super::word::*;

/// In tokens: how long template arguments may be, and how far back a template parameter is looked for.
const LONGEST: usize = 4096;
const NEAREST: usize = 256;

/// Whether a name is likely no template: a value among its declaration's template parameters, or a member of a dependent type.
fn is_value(code: &Code, at: usize) -> bool {
    let (words, is_member) = (&code.words, code.words[at - 1] == SCOPE);
    let before = words[at.saturating_sub(NEAREST)..at].rsplit(|word| matches!(*word, SEMICOLON | BRACE | BRACE_END));
    is_member && words[at - 2] == GREATER || { before }.next().unwrap_or_default().windows(3).any(
        |three| match *three {
            [CLASS | TYPENAME, name, COMMA | GREATER | EQUALS] => {
                is_member && name == words[at - 2] && words[at - 3] != TYPENAME
            }
            [kind, name, COMMA | GREATER | EQUALS] => {
                !is_member && name == words[at] && (kind == TYPE || kind.is_name())
            }
            _ => false,
        },
    )
}

/// The place of the `>` that closes the `<` at `open`.
pub fn angle_end(code: &Code, open: usize) -> Option<usize> {
    match_angles(code, open, |_| true).or_else(|| match_angles(code, open, |name| !is_value(code, name)))
}

fn match_angles(code: &Code, open: usize, may_be_template: impl Fn(usize) -> bool) -> Option<usize> {
    let (words, mut depth, mut at) = (&code.words, 1, open + 1);
    while at < open + LONGEST {
        match words[at] {
            LESS if words[at - 1].is_name() && may_be_template(at - 1) || words[at - 1] == TEMPLATE => depth += 1,
            LESS if code.token(at - 1).ends_with(b"_cast") => depth += 1,
            GREATER if depth == 1 => return Some(at),
            GREATER => depth -= 1,
            // A body ends here, and another declaration starts.
            BRACE if words[code.past(at)] >= CLASS => return None,
            SEMICOLON | OPERATOR => return None,
            word if word.closes() => return None,
            _ => {}
        }
        at = code.past(at);
    }
    None
}

/// The parts of a list. `None` if its angle brackets do not match.
pub fn split_list(code: &Code, list: Range<usize>) -> Option<Vec<Range<usize>>> {
    let (mut parts, mut start, mut at) = (Vec::new(), list.start, list.start);
    while at < list.end {
        match code.words[at] {
            COMMA => parts.push(std::mem::replace(&mut start, at + 1)..at),
            LESS => at = angle_end(code, at).filter(|end| *end < list.end)?,
            _ => {}
        }
        at = code.past(at);
    }
    parts.extend((start < list.end).then_some(start..list.end));
    Some(parts)
}
