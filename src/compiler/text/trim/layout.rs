//! What preprocessing loses of the way in which the project's code is written.

use rustc_hash::FxHashMap;

use super::code::{Code, Owner, Owners};
use super::word::*;
use crate::compiler::text::markers::marker_flags;
use crate::compiler::text::tokens::{Kind, Token, tokens};
use crate::compiler::text::whole::InParts;

/// The flags that ask for them, less `-W`.
pub const LAYOUT_WARNINGS: [&str; 3] = ["all", "misleading-indentation", "multistatement-macros"];
/// How deep guards, and macros, may nest.
const DEEPEST: usize = 64;

#[derive(Clone, Copy)]
pub struct Layout {
    /// Only for the source does gcc give `-Wmisleading-indentation` and `-Wmultistatement-macros`. Both are about a statement
    /// that follows a guard with no braces.
    pub may_warn: bool,
    /// After a `\` at a line's end, the preprocessor goes to the next line only once it meets white space.
    pub joins_lines: bool,
}

impl Layout {
    pub const UNKNOWN: Self = Self { may_warn: true, joins_lines: true };
}

/// What follows each macro's name, in each of its definitions.
type Macros<'a> = FxHashMap<&'a [u8], Vec<&'a [u8]>>;

/// The place of the statement that this token guards, if it does.
fn guarded(code: &Code, guard: usize) -> Option<usize> {
    let condition = guard + 1 + usize::from(code.words[guard + 1] == CONSTEXPR);
    match Some(guard).filter(|_| code.words[guard] == KEYWORD).map(|guard| code.token(guard))? {
        b"else" => Some(guard + 1),
        b"while" if code.words[guard - 1] == BRACE_END && code.token(code.partner(guard - 1) - 1) == b"do" => None,
        b"if" | b"for" | b"while" | b"switch" if code.words[condition] == PAREN => Some(code.past(condition)),
        _ => None,
    }
}

fn statement_end(code: &Code, mut start: usize, depth: usize) -> Option<usize> {
    while code.words[start..].starts_with(&[SQUARE, SQUARE]) {
        start = code.past(start);
    }
    if let Some(inner) = guarded(code, start) {
        let end = statement_end(code, inner, depth.checked_sub(1)?)?;
        let has_else = code.token(start) == b"if" && code.token(end) == b"else";
        return if has_else { statement_end(code, end + 1, depth - 1) } else { Some(end) };
    }
    match code.words[start] {
        BRACE => Some(code.past(start)),
        TRY | END => None,
        _ => {
            let is_end = |at: &usize| code.words[*at] == SEMICOLON || code.words[*at].closes();
            let end = code.outermost(start..code.all().end).find(is_end)?;
            Some(end + usize::from(code.words[end] == SEMICOLON))
        }
    }
}

/// The white space that a token's line starts with, and whether the token comes right after that.
fn indentation<'a>(code: &Code<'a>, at: usize) -> (&'a [u8], bool) {
    let before = &code.text[..code.start(at)];
    let line = &before[memchr::memrchr(b'\n', before).map_or(0, |end| end + 1)..];
    (&line[..line.len() - line.trim_ascii_start().len()], line.trim_ascii().is_empty())
}

fn may_be_several_statements(macros: &Macros, name: &[u8], within: &mut Vec<Vec<u8>>) -> bool {
    let Some(definitions) = macros.get(name).filter(|_| !within.iter().any(|outer| outer == name)) else {
        return false;
    };
    within.push(name.to_vec());
    let is_several = within.len() > DEEPEST
        || definitions.iter().any(|definition| {
            let (all, mut depth) = (Vec::from_iter(tokens(definition)), 0);
            all.iter().enumerate().any(|(at, token)| {
                depth += token.nesting();
                let goes_on = |next: &Token| !next.is_any(&["else", "while", "catch", "(", ";"]);
                let is_followed = token.is_any(&[";", "}"]) && all.get(at + 1).is_some_and(goes_on);
                depth == 0 && (is_followed || token.is_name() && may_be_several_statements(macros, token.text, within))
            })
        });
    within.pop();
    is_several
}

fn misleads(code: &Code, macros: &Macros, guard: usize) -> bool {
    let Some(body) = guarded(code, guard).filter(|body| code.words[*body] != BRACE) else { return false };
    let Some(next) = statement_end(code, body, DEEPEST) else { return true };
    let is_several = |at: usize| match code.words[at] {
        PAREN => {
            code.outermost(at + 1..code.partner(at)).any(|inner| code.words[inner] == SEMICOLON)
                && code.words[at - 1].is_name()
        }
        word => word.is_name() && may_be_several_statements(macros, code.spelling(word), &mut Vec::new()),
    };
    if code.outermost(body..next).any(is_several) {
        return true;
    }
    let is_chain = code.token(guard) == b"else" && code.token(body) == b"if";
    if is_chain || code.words[next].closes() || code.words[next] == SEMICOLON || code.token(next) == b"else" {
        return false;
    }
    let (indented, is_first) = indentation(code, next);
    !is_first || !indentation(code, guard).0.starts_with(indented) || code.words[body..=next] == [SEMICOLON, BRACE]
}

pub fn is_asked_for(code: &Code) -> bool {
    let asks = |pragma: &[u8]| {
        let has = |part: &str| memchr::memmem::find(pragma, part.as_bytes()).is_some();
        !has("ignored") && LAYOUT_WARNINGS.iter().any(|name| has(&format!("-W{name}")))
    };
    code.directives.iter().any(|directive| asks(&code.text[directive.bytes.clone()]))
}

fn joins_lines(own: &[u8]) -> bool {
    let is_tight = |token: &Token| !own[..token.start].ends_with(b" ");
    let is_continued = |token: &Token| token.text.windows(2).any(|pair| matches!(pair, b"\\\n" | b"\\\r"));
    tokens(own).any(|token| token.is("\\") && is_tight(&token) || token.kind == Kind::Literal && is_continued(&token))
}

pub fn read(text: &[u8], is_library: impl Fn(&[u8]) -> bool) -> InParts<Layout> {
    let (mut own, mut macros, mut owners, mut read) = (Vec::new(), Macros::default(), Owners::default(), 0);
    let mut own_macros = Vec::new();
    for token in tokens(text) {
        let is_own = owners.now == Owner::Project;
        match (token.kind, marker_flags(token.text)) {
            (Kind::Directive, Some(_)) => owners.pass(token.text, &is_library)?,
            (Kind::Directive, None) => {
                let mut words = tokens(&token.text[1..]);
                if let Some(name) = words.next().filter(|word| word.is("define")).and(words.next()) {
                    let definition = &token.text[1 + name.end()..];
                    macros.entry(name.text).or_default().push(definition);
                    own_macros.extend(Some(definition).filter(|_| is_own));
                }
            }
            _ if !is_own => {}
            (Kind::Comment, _) => {
                own.extend(
                    text[read..token.end()].iter().map(|byte| if byte.is_ascii_whitespace() { *byte } else { b' ' }),
                );
            }
            _ => own.extend_from_slice(&text[read..token.end()]),
        }
        read = token.end();
    }
    let joins_lines = joins_lines(&own);
    // Each has been joined into one line, so any statement after its guard counts.
    for definition in
        own_macros.into_iter().filter(|one| tokens(one).any(|word| word.is_any(&["if", "else", "for", "while"])))
    {
        own.extend(b"\n{".iter().chain(definition).map(|byte| if *byte == b'#' { b' ' } else { *byte }).chain(*b"}"));
    }
    let may_warn = |code: Code| code.all().any(|guard| misleads(&code, &macros, guard));
    Ok(Layout { may_warn: Code::read(&own, |_| false).map_or(true, may_warn), joins_lines })
}
