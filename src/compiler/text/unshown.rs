//! What a preprocessed text says that the front end's device file may not show.
//!
//! That file is the device code as C. It has every type, expression and statement, but only some attributes and pragmas.
//! So each statement with any other counts by its own text, and by its place.

use std::rc::Rc;

use super::bodies::{continues_declarator, function_name, may_be_named};
use super::lines::Outline;
use super::markers::marker_flags;
use super::tokens::{Kind, Token, group_length, source_tokens, tokens};
use crate::base::{Digest, Facts};

/// The attributes that the device file shows, or that change no code. They may have `__` at both ends.
const SHOWN: [&str; 32] = [
    "aligned",
    "always_inline",
    "assume",
    "constant",
    "cudart_builtin",
    "deprecated",
    "device",
    "device_builtin",
    "device_builtin_surface_type",
    "device_builtin_texture_type",
    "fallthrough",
    "format",
    "format_arg",
    "global",
    "gnu",
    "host",
    "launch_bounds",
    "leaf",
    "malloc",
    "managed",
    "maybe_unused",
    "no_unique_address",
    "nodiscard",
    "noinline",
    "nonnull",
    "noreturn",
    "nothrow",
    "shared",
    "unavailable",
    "unused",
    "warn_unused_result",
    "warning",
];
/// How such pragmas start.
const SHOWN_PRAGMAS: [&str; 12] = [
    "unroll",
    "once",
    "message",
    "omp ",
    "diag_",
    "nv_diag",
    "nv_exec_check_disable",
    "hd_warning_disable",
    "GCC diagnostic",
    "GCC system_header",
    "push_macro",
    "pop_macro",
];
/// These mark device code, wherever they stand.
const OF_THE_DEVICE: [&str; 6] = ["device", "global", "cluster_dims", "block_size", "maxnreg", "local_maxnreg"];

pub struct Unshown {
    of_all: Facts,
    /// What the declarations of kernels say, by each word that may be their name.
    of_kernels: Vec<(Vec<u8>, Digest)>,
    /// Of the whole text, for a value that may come from anywhere in it.
    pub all_else: Digest,
}

/// What a statement holds that is not known to be shown.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Holds {
    #[default]
    Nothing,
    /// Its text says all.
    Literals,
    /// An argument names something, whose value may come from anywhere in the file.
    Names,
}

#[derive(Default)]
struct Attributes {
    holds: Holds,
    is_device: bool,
    is_kernel: bool,
}

fn holds(arguments: &[Token]) -> Holds {
    if arguments.iter().any(Token::is_name) { Holds::Names } else { Holds::Literals }
}

impl Attributes {
    fn of(statement: &[Token]) -> Self {
        let (mut found, mut at) = (Self::default(), 0);
        while let [token, rest @ ..] = &statement[at..] {
            at += 1;
            if token.kind == Kind::Directive {
                found.add_pragma(token.text);
            } else if token.is_any(&["__attribute__", "__attribute", "__declspec", "_Pragma", "__pragma"])
                || token.is("[") && rest.first().is_some_and(|next| next.is("["))
            {
                let list = &rest[..group_length(rest)];
                at += list.len();
                found.add_list(list);
            }
        }
        found
    }

    fn note(&mut self, holds: Holds) {
        self.holds = if holds > self.holds { holds } else { self.holds };
    }

    fn add_pragma(&mut self, line: &[u8]) {
        let text = line[1..].trim_ascii_start().strip_prefix(b"pragma").unwrap_or(line).trim_ascii_start();
        if !SHOWN_PRAGMAS.iter().any(|start| text.starts_with(start.as_bytes())) {
            self.note(holds(&Vec::from_iter(source_tokens(text).skip_while(|token| !token.is("(")))));
        }
    }

    fn add_list(&mut self, mut list: &[Token]) {
        while let [token, rest @ ..] = list {
            list = rest;
            if token.kind == Kind::Symbol {
                continue;
            }
            let length = if rest.first().is_some_and(|next| next.is("(")) { group_length(rest) } else { 0 };
            let name = str::from_utf8(token.text).unwrap_or_default().trim_matches('_');
            self.is_device |= OF_THE_DEVICE.contains(&name);
            self.is_kernel |= name == "global";
            if !SHOWN.contains(&name) {
                self.note(holds(&rest[..length]));
            }
            list = &rest[length..];
        }
    }
}

/// An open brace.
#[derive(Clone, Default)]
struct Scope<'a> {
    /// Where the statement before the brace lies.
    head: std::ops::Range<usize>,
    /// How many statements it has had, if it lies in a function.
    statements: Option<usize>,
    is_device: bool,
    /// The device may call such a function too.
    is_constexpr: bool,
    /// The names that the kernel which it lies in may have.
    kernel: Option<Rc<[&'a [u8]]>>,
}

/// Whether braces cut this off from the rest of its declaration, as those of `size(Tile{})` do.
fn is_cut(statement: &[Token]) -> bool {
    let head = &statement[..statement.len() - 1];
    head.first().is_some_and(continues_declarator) || head.iter().map(Token::nesting).sum::<i32>() != 0
}

/// The words in a kernel's declaration that may be its name. `None` unless this is all of that declaration.
fn possible_names<'a>(statement: &[Token<'a>]) -> Option<Rc<[&'a [u8]]>> {
    let is_whole = matches!(statement, [.., last, end] if end.is(";") || last.is(")")) && !is_cut(statement);
    let named = statement
        .windows(2)
        .filter(|two| two[0].is_name() && two[1].is_any(&["(", "<", ")", "[", ",", ";", "__attribute__"]));
    is_whole.then(|| named.map(|two| two[0].text).collect())
}

fn digest_of<'a>(tokens: impl Iterator<Item = Token<'a>>) -> Digest {
    let code = tokens.filter(|token| marker_flags(token.text).is_none());
    Facts::default().words("", code.map(|token| token.text)).key()
}

impl Unshown {
    pub fn of(text: &[u8], outline: &Outline) -> Self {
        let mut unshown = Self { of_all: Facts::default(), of_kernels: Vec::new(), all_else: outline.meaning() };
        let (mut scopes, mut statement, mut is_system) = (Vec::<Scope>::new(), Vec::<Token>::new(), false);
        for token in tokens(text).filter(|token| token.kind != Kind::Comment) {
            if let Some(flags) = marker_flags(token.text) {
                is_system = flags.contains(&b'3');
                continue;
            }
            statement.push(token);
            if !token.is_any(&[";", "{", "}"]) {
                continue;
            }
            let (found, outer) = (Attributes::of(&statement), scopes.last().cloned().unwrap_or_default());
            let kernel = outer.kernel.or_else(|| found.is_kernel.then(|| possible_names(&statement)).flatten());
            let is_device = outer.is_device || found.is_device || outer.statements.is_none() && is_cut(&statement);
            // Libraries for the host are full of attributes, and an edit may include any.
            if found.holds != Holds::Nothing && (is_device || outer.is_constexpr || !is_system) {
                let mut facts = Facts::default();
                for scope in &scopes {
                    facts.add(format!("{:?}", scope.statements), digest_of(tokens(&text[scope.head.clone()])));
                }
                facts.add("statement", digest_of(statement.iter().copied()));
                if found.holds == Holds::Names && is_device {
                    facts.add("all else", outline.meaning());
                }
                match kernel.as_ref().filter(|_| statement.iter().all(|one| one.kind != Kind::Directive)) {
                    Some(names) => unshown.of_kernels.extend(names.iter().map(|name| (name.to_vec(), facts.key()))),
                    None => _ = unshown.of_all.add("", facts.key()),
                }
            }
            if let Some(Scope { statements: Some(count), .. }) = scopes.last_mut() {
                *count += 1;
            }
            if token.is("{") {
                let is_code = outer.statements.is_some() || !function_name(&statement).is_empty() || found.is_device;
                scopes.push(Scope {
                    head: statement[0].start..token.start,
                    statements: is_code.then_some(0),
                    is_device,
                    is_constexpr: outer.is_constexpr || is_code && statement.iter().any(|one| one.is("constexpr")),
                    kernel,
                });
            } else if token.is("}") {
                scopes.pop();
            }
            statement.clear();
        }
        unshown
    }

    #[cfg(test)]
    pub fn nothing() -> Self {
        Self::of(b"", &Outline::of(b""))
    }

    pub fn of_all(&self) -> Digest {
        self.of_all.key()
    }

    pub fn of_kernel(&self, mangled: &str) -> impl Iterator<Item = Digest> {
        self.of_kernels.iter().filter(move |(name, _)| may_be_named(mangled, name)).map(|(_, digest)| *digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "# 1 \"host.h\" 3\n__attribute__((cold)) void host();\n# 1 \"k.cu\"\nconstexpr int R = 32;\n\
        D int f(int n) { if (n) [[likely]] { n++; } if (n) { n++; }\n#pragma unroll 2\nfor (;;); }\n\
        G void __attribute__((maxnreg(40), launch_bounds(R))) a(const int p) { p; }\n\
        G void __attribute__((cluster_dims(R))) b() { 1; }\nG void c() {}";

    /// Whether the edit changes what counts for all kernels, and for `a`, `b` and `c`.
    fn changes(old: &str, new: &str) -> [bool; 4] {
        assert!(TEXT.contains(old), "{old}");
        let digests = |text: &str| {
            let text = text.replace("D ", "__attribute__((device)) ").replace("G ", "__attribute__((global)) ");
            let unshown = Unshown::of(text.as_bytes(), &Outline::of(text.as_bytes()));
            let of = |kernel| Vec::from_iter(unshown.of_kernel(kernel));
            [vec![unshown.of_all()], of("_Z1ai"), of("_Z1bv"), of("_Z1cv")]
        };
        let (before, after) = (digests(TEXT), digests(&TEXT.replace(old, new)));
        std::array::from_fn(|at| before[at] != after[at])
    }

    #[test]
    fn what_the_device_file_shows_counts_only_where_an_argument_may_depend_on_it() {
        for (old, new) in
            [("cold", "hot"), ("unroll 2", "unroll 4"), ("{ p; }", "{ [[maybe_unused]] int q; }"), ("32", "64")]
        {
            assert_eq!(changes(old, new), [false, false, true, false], "{new}");
        }
        assert_eq!(changes("constexpr", "\n\n  constexpr"), [false; 4]);
    }

    #[test]
    fn any_other_attribute_counts_with_its_place() {
        assert!(changes("[[likely]] { n++; } if (n)", "{ n++; } if (n) [[likely]]")[0]);
        assert!(changes("void host();", "constexpr void host() { if (1) [[likely]]; }")[0]);
        assert!(changes("[[likely]]", "[[unlikely]]")[0] && changes("unroll 2", "nv_abi preserve_n_data(8)")[0]);
        assert!(changes("{ p; }", "{\n#pragma STDC FP_CONTRACT OFF\np; }")[0]);
        for (old, new) in [("(40)", "(48)"), ("const int p", "const __attribute__((grid_constant)) int p")] {
            assert_eq!(changes(old, new), [false, true, true, false], "{new}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_new_attribute_on_a_kernel_counts_whatever_comes_before(junk in "(\\[|\\]|\\(|\\)|\\{|\\}|;|__attribute__|x|<|\n#pragma x\n){0,10}") {
            let digests = |attribute: &str| {
                let text = format!("{junk}; __attribute__((global)) void __attribute__(({attribute})) k() {{}}");
                let unshown = Unshown::of(text.as_bytes(), &Outline::of(text.as_bytes()));
                (unshown.of_all(), Vec::from_iter(unshown.of_kernel("k")))
            };
            assert_ne!(digests("new(1)"), digests("new(2)"));
        }
    }
}
