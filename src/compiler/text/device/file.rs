//! Splits the device file into declarations and definitions, and finds what each uses.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::super::guards::remove_test;
use super::super::markers::marker;
use super::super::tokens::{Kind, Token, tokens};

/// These stand around declarations, and say nothing themselves.
const EMPTY_DIRECTIVES: [&str; 2] = ["#if !defined(__CUDABE__)", "#endif"];
const TAGS: [&str; 3] = ["struct", "union", "enum"];
/// What follows these in brackets declares no name.
const ATTRIBUTES: [&str; 2] = ["__attribute__", "___device__"];
pub const TYPE_WORDS: [&str; 17] = [
    "typedef",
    "struct",
    "union",
    "enum",
    "const",
    "volatile",
    "__restrict__",
    "void",
    "char",
    "short",
    "int",
    "long",
    "float",
    "double",
    "signed",
    "unsigned",
    "__int128",
];

const VARIABLE_WORDS: [&str; 7] =
    ["static", "extern", "__device__", "__constant__", "__shared__", "__managed__", "__var_used__"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Kernel,
    Function,
    /// A function or a kernel with no body.
    Prototype,
    Variable,
    Type,
    /// What is not understood matters to every kernel.
    Unknown,
}

/// A declaration or a definition at the top level.
pub struct Item<'a> {
    /// Without line markers, and without the test that may leave a kernel out.
    pub tokens: Vec<Token<'a>>,
    pub role: Role,
    /// It matters only to code that uses one of these.
    pub names: Vec<&'a [u8]>,
    /// The files and lines of its statements.
    pub lines: Vec<(&'a [u8], u32)>,
    /// The last pragma before it that stood by itself, such as `#pragma pack`.
    pub pragma: &'a [u8],
    /// The hash in that test.
    pub hash: Option<u64>,
}

pub struct DeviceFile<'a> {
    pub items: Vec<Item<'a>>,
    by_name: HashMap<&'a [u8], Vec<usize>>,
}

impl<'a> Item<'a> {
    fn new(pragma: &'a [u8]) -> Self {
        Self { tokens: Vec::new(), role: Role::Unknown, names: Vec::new(), lines: Vec::new(), pragma, hash: None }
    }

    /// All before its body or its value.
    pub fn head(&self) -> &[Token<'a>] {
        let end = self.tokens.iter().position(|token| token.is_any(&["{", "="]));
        &self.tokens[..end.unwrap_or(self.tokens.len())]
    }

    pub fn head_has(&self, words: &[&str]) -> bool {
        self.head().iter().any(|token| token.is_any(words))
    }
}

fn split(text: &[u8]) -> Vec<Item<'_>> {
    let (mut items, mut item) = (Vec::new(), Item::new(&[]));
    let (mut depth, mut is_function, mut file) = (0, false, &[][..]);
    for token in tokens(text) {
        if let Some((line, named)) = marker(token.text) {
            file = if named.is_empty() { file } else { named };
            item.lines.extend((item.lines.last() != Some(&(file, line))).then_some((file, line)));
            continue;
        }
        if token.kind == Kind::Directive && token.is_any(&EMPTY_DIRECTIVES) {
            continue;
        }
        if token.kind == Kind::Directive && item.tokens.is_empty() && token.text.starts_with(b"#pragma") {
            item.pragma = token.text;
            continue;
        }
        if depth == 0 && token.is("{") {
            is_function = item.tokens.iter().any(|earlier| earlier.is_any(&["___device__", "__global__"]));
        }
        depth += token.nesting();
        item.tokens.push(token);
        let is_lone_directive = token.kind == Kind::Directive && item.tokens.len() == 1;
        if depth == 0 && (token.is(";") || token.is("}") && is_function || is_lone_directive) {
            let next = Item::new(item.pragma);
            items.push(std::mem::replace(&mut item, next));
            is_function = false;
        }
    }
    items.push(item);
    items
}

/// The words of an item's head, less its attributes, each with whether a bracket follows it directly.
fn head_words<'a>(item: &[Token<'a>]) -> Vec<(Token<'a>, bool)> {
    let (mut words, mut attribute_depth) = (Vec::new(), None);
    for (at, token) in item.iter().enumerate() {
        if let Some(depth) = attribute_depth {
            attribute_depth = Some(depth + token.nesting()).filter(|depth| *depth > 0);
        } else if token.is_any(&ATTRIBUTES) {
            attribute_depth = Some(0);
        } else if token.is_name() {
            words.push((*token, item.get(at + 1).is_some_and(|next| next.is("(") && next.start == token.end())));
        }
    }
    words
}

/// An item's role, and the names that it may declare. A name too many only makes it matter to more code.
fn declared<'a>(item: &Item<'a>, typedefs: &mut HashSet<&'a [u8]>) -> (Role, Vec<&'a [u8]>) {
    let (head, first) = (head_words(item.head()), item.tokens[0]);
    let has_body = item.tokens.get(item.head().len()).is_some_and(|token| token.is("{"));
    let defined = |role| if has_body { role } else { Role::Prototype };
    let called = head.iter().filter(|(_, is_called)| *is_called).map(|(word, _)| word.text);
    let untagged = head.windows(2).filter(|two| !two[0].0.is_any(&TAGS) && !two[1].0.is_any(&TYPE_WORDS));
    let untagged = untagged.map(|two| two[1].0);
    if item.head_has(&["__global__"]) {
        let is_attribute = |word: &&[u8]| word.starts_with(b"__") && word.ends_with(b"__");
        return (defined(Role::Kernel), called.filter(|word| !is_attribute(word)).take(1).collect());
    }
    if item.tokens.iter().any(|token| token.is("__global__")) {
        return (Role::Unknown, Vec::new());
    }
    if item.head_has(&["___device__"]) {
        let is_static = item.head().windows(3).any(|three| three[0].is("___device__") && three[2].is("static"));
        let is_kept = item.head_has(&["used", "__used__"]) || has_body && !is_static;
        return (if is_kept { Role::Unknown } else { defined(Role::Function) }, called.collect());
    }
    if item.head_has(&VARIABLE_WORDS[2..]) {
        let own = untagged.filter(|word| !word.is_any(&VARIABLE_WORDS) && !typedefs.contains(word.text));
        return (Role::Variable, own.map(|word| word.text).collect());
    }
    let words = item.tokens.iter().filter(|token| token.is_name());
    let names = if first.is("typedef") && !has_body {
        untagged.map(|word| word.text).filter(|name| typedefs.insert(name)).collect()
    } else if first.is("enum") {
        words.filter(|word| !word.is_any(&TYPE_WORDS)).map(|word| word.text).collect()
    } else if first.is_any(&TAGS) && has_body {
        head.iter().filter(|(word, _)| !word.is_any(&TYPE_WORDS)).map(|(word, _)| word.text).collect()
    } else {
        Vec::new()
    };
    (Role::Type, names)
}

/// A type's forward declaration, or the alignment that stands before each member function.
fn says_nothing(item: &[Token]) -> bool {
    match item {
        [] => true,
        [tag, _, _] => tag.is_any(&TAGS),
        [asm, _, text, _, _] => asm.is("__asm__") && text.is("\".align 2\""),
        _ => false,
    }
}

impl<'a> DeviceFile<'a> {
    pub fn parse(text: &'a [u8]) -> Self {
        let (mut file, mut typedefs) = (Self { items: Vec::new(), by_name: HashMap::new() }, HashSet::new());
        for mut item in split(text).into_iter().filter(|item| !says_nothing(&item.tokens)) {
            (item.role, item.names) = declared(&item, &mut typedefs);
            if item.names.is_empty() {
                item.role = Role::Unknown;
            }
            if item.role == Role::Kernel {
                item.hash = remove_test(&mut item.tokens);
            }
            for name in &item.names {
                file.by_name.entry(name).or_default().push(file.items.len());
            }
            file.items.push(item);
        }
        file
    }

    pub fn declarations_of(&self, name: &[u8]) -> &[usize] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// These items, and then all that they use, in the order of first use.
    pub fn reached_from(&self, starts: impl IntoIterator<Item = usize>) -> IndexSet<usize> {
        let (mut reached, mut next) = (IndexSet::from_iter(starts), 0);
        while let Some(&at) = reached.get_index(next) {
            for word in self.items[at].tokens.iter().filter(|token| token.kind == Kind::Word) {
                reached.extend(self.declarations_of(word.text));
            }
            next += 1;
        }
        reached
    }
}
