//! What gcc can tell only from the source itself, and not from its preprocessed text.

use std::ops::Range;

use super::code::{Code, Owner};
use super::word::*;

/// How many guards may stand before one statement.
const DEEPEST: usize = 256;

/// Where the statement that `if`, `else`, `for` or `while` guards starts.
fn guarded(code: &Code, guard: usize) -> Option<usize> {
    let condition = guard + 1 + usize::from(code.words[guard + 1] == CONSTEXPR);
    match code.token(guard) {
        b"else" => Some(guard + 1),
        b"if" | b"for" | b"while" | b"switch" if code.words[condition] == PAREN => Some(code.past(condition)),
        _ => None,
    }
}

fn statement_end(code: &Code, mut start: usize, depth: usize) -> Option<usize> {
    while code.words[start] == SQUARE && code.words[start + 1] == SQUARE {
        start = code.past(start);
    }
    if let Some(inner) = Some(start).filter(|_| code.words[start] == KEYWORD).and_then(|guard| guarded(code, guard)) {
        let end = statement_end(code, inner, depth.checked_sub(1)?)?;
        let has_else = code.token(start) == b"if" && code.token(end) == b"else";
        return if has_else { statement_end(code, end + 1, depth - 1) } else { Some(end) };
    }
    match code.words[start] {
        BRACE => Some(code.past(start)),
        TRY => None,
        _ => code
            .outermost(start..code.all().end)
            .find(|at| code.words[*at] == SEMICOLON || code.words[*at].closes())
            .map(|at| at + 1),
    }
}

fn line_before(code: &Code, at: usize) -> Range<usize> {
    let start = code.start(at);
    memchr::memrchr(b'\n', &code.text[..start]).map_or(0, |end| end + 1)..start
}

fn indentation(code: &Code, at: usize) -> usize {
    let line = &code.text[line_before(code, at)];
    line.len() - line.trim_ascii_start().len()
}

/// Whether the project's code may earn `-Wmisleading-indentation` or `-Wmultistatement-macros`: a guard has no braces, and
/// the statement after it starts on the same line, or further right.
pub fn may_mislead(code: &Code) -> bool {
    let misleads = |guard: usize| {
        let Some(body) = guarded(code, guard).filter(|body| code.words[*body] != BRACE) else { return false };
        let Some(next) = statement_end(code, body, DEEPEST).filter(|next| *next < code.all().end) else { return true };
        let is_empty = code.words[body] == SEMICOLON;
        if is_empty && code.words[guard - 1] == BRACE_END && ends_do_loop(code, guard)
            || code.words[next] == BRACE_END
            || code.token(next) == b"else"
        {
            return false;
        }
        let is_first_on_line = indentation(code, next) == line_before(code, next).len();
        let is_chain = code.token(guard) == b"else" && code.token(body) == b"if" && code.words[next - 1] == BRACE_END;
        !is_chain
            && (!is_first_on_line
                || indentation(code, next) > indentation(code, guard)
                || is_empty && code.words[next] == BRACE)
    };
    code.all().filter(|at| code.words[*at] == KEYWORD && code.owner(&(*at..at + 1)) == Owner::Project).any(misleads)
}

fn ends_do_loop(code: &Code, guard: usize) -> bool {
    code.token(code.partner(guard - 1) - 1) == b"do"
}
