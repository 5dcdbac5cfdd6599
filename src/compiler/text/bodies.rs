//! Finds the definitions of kernels in preprocessed text.

use std::iter::Peekable;

use super::tokens::{Kind, Token, tokens};

const GLOBAL: [&str; 6] = ["__attribute__", "(", "(", "global", ")", ")"];
/// A bracket after one of these opens no list of parameters.
const NO_NAMES: [&str; 7] = ["__attribute__", "__declspec", "alignas", "decltype", "__typeof__", "requires", "void"];

/// A `__global__` function's definition. A template has one for all its instances.
#[derive(Clone, Debug, PartialEq)]
pub struct KernelDefinition {
    /// Empty if it was not found.
    pub name: Vec<u8>,
    pub is_template: bool,
    /// Just after its opening brace.
    pub body: usize,
    pub uses_pretty_name: bool,
}

/// Whether a braced group that this follows was part of a type or a constraint, and so no function's body.
pub(super) fn continues_declarator(next: &Token) -> bool {
    next.is_any(&[">", ",", "(", ")", "&", "|", ".", "{", "=", "?", "+", "-", "*", "<", "!"])
}

/// The name of the function that these tokens declare, from a point before that name and outside any bracket.
pub(super) fn function_name<'a>(head: &[Token<'a>]) -> &'a [u8] {
    let (mut depth, mut angles, mut name) = (0, 0, None::<&Token<'a>>);
    for token in head {
        if depth == 0 && angles == 0 && token.is("(") && name.is_some_and(|name| !name.is_any(&NO_NAMES)) {
            return name.map_or(&[], |name| name.text);
        }
        depth += token.nesting();
        if depth == 0 {
            angles += i32::from(token.is("<")) - i32::from(token.is(">"));
            name = if angles == 0 && token.kind == Kind::Word { Some(token) } else { name };
        }
    }
    &[]
}

/// Whether a kernel with this mangled name may come from a definition of `name`.
pub(super) fn may_be_named(mangled: &str, name: &[u8]) -> bool {
    let is_counted = |at: usize| mangled[..at].ends_with(&name.len().to_string());
    name.is_empty() || mangled.as_bytes() == name || memchr::memmem::find_iter(mangled.as_bytes(), name).any(is_counted)
}

/// `None` if the declaration has no body. `rest` starts inside it, and outside any bracket.
fn definition<'a>(rest: &mut Peekable<impl Iterator<Item = Token<'a>>>, is_template: bool) -> Option<KernelDefinition> {
    let (mut depth, mut opened, mut head, mut uses_pretty_name) = (0, 0, Vec::new(), false);
    while let Some(token) = rest.next() {
        if depth == 0 && token.is("{") {
            opened = token.end();
        }
        head.extend((opened == 0).then_some(token));
        uses_pretty_name |= token.is("__PRETTY_FUNCTION__");
        depth += token.nesting();
        if depth < 0 || depth == 0 && token.is(";") {
            return None;
        }
        if depth == 0 && token.is("}") && !rest.peek().is_some_and(continues_declarator) {
            return Some(KernelDefinition {
                name: function_name(&head).to_vec(),
                is_template,
                body: opened,
                uses_pretty_name,
            });
        }
    }
    None
}

pub fn kernel_definitions(text: &[u8]) -> Vec<KernelDefinition> {
    let mut rest = tokens(text).filter(|token| !matches!(token.kind, Kind::Directive | Kind::Comment)).peekable();
    let (mut definitions, mut matched, mut is_template) = (Vec::new(), 0, false);
    while let Some(token) = rest.next() {
        is_template = token.is("template") || is_template && !token.is(";");
        matched = if token.is(GLOBAL[matched]) { matched + 1 } else { usize::from(token.is(GLOBAL[0])) };
        if matched == GLOBAL.len() {
            definitions.extend(definition(&mut rest, is_template));
            (matched, is_template) = (0, false);
        }
    }
    definitions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bodies_of_kernels_are_found() {
        let text = "G void declared(int = f({1})); void host() { \"G {\"; } \
            template <class T> G enable_if_t<is<T>(1) && x<T>()> a(T) requires requires(T t) { t; } {@ { } } \
            extern \"C\" G\n# 4 \"k.cu\"\nvoid __attribute__((launch_bounds(N(1)))) b() {@} ::T c() {} \
            template <> G void n::d<f(2)>(int) {@} G enable_if_t<is<T>{}> e() {@}";
        let text = text.replace('G', "__attribute__((global))");
        let marks = text.match_indices('@').map(|(at, _)| at);
        let expected = [("a", true), ("b", false), ("d", true), ("", false)].into_iter().zip(marks);
        let expected = expected.map(|((name, is_template), body)| KernelDefinition {
            name: name.into(),
            is_template,
            body,
            uses_pretty_name: false,
        });
        assert_eq!(kernel_definitions(text.as_bytes()), Vec::from_iter(expected));
    }

    #[test]
    fn a_name_is_found_in_a_mangled_one_only_as_a_whole() {
        let is_named = |name: &str| may_be_named("_ZN1n7add_oneILi3EEvPf", name.as_bytes());
        assert_eq!(["add_one", "", "add", "one"].map(is_named), [true, true, false, false]);
        assert!(may_be_named("plain", b"plain"));
    }
}
