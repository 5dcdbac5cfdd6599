//! The `.gpu` file of `cicc`'s front end: the device code as C, beside host types and functions that no kernel calls.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::lines::marker_flags;
use super::names::{Renumbering, made_up_length};
use super::tokens::{Kind, Token, tokens};
use crate::base::Digest;

/// These stand around declarations, and say nothing themselves.
const EMPTY_DIRECTIVES: [&str; 2] = ["#if !defined(__CUDABE__)", "#endif"];
const TAGS: [&str; 3] = ["struct", "union", "enum"];
/// What follows these in brackets declares no name.
const ATTRIBUTES: [&str; 2] = ["__attribute__", "___device__"];
const TYPE_WORDS: [&str; 17] = [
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

/// A declaration or a definition at the top level, without line markers.
pub(super) struct Item<'a> {
    pub tokens: Vec<Token<'a>>,
    /// It matters only to code that uses one of these. With none, it always matters.
    names: Vec<&'a [u8]>,
}

pub struct DeviceFile<'a> {
    pub(super) items: Vec<Item<'a>>,
    by_name: HashMap<&'a [u8], Vec<usize>>,
}

/// The kernels, the variables, whatever is not understood, and all that those use.
pub struct Reached {
    pub digest: Digest,
    /// Their mangled names, one on each line.
    pub functions: Vec<u8>,
}

impl Reached {
    /// Whether such a list may have a function of this plain name.
    pub fn may_list(functions: &[u8], name: &[u8]) -> bool {
        let mangled = [name.len().to_string().as_bytes(), name].concat();
        memchr::memmem::find(functions, &mangled).is_some()
            || functions.split(|byte| *byte == b'\n').any(|one| one == name)
    }
}

fn split(text: &[u8]) -> Vec<Vec<Token<'_>>> {
    let (mut items, mut item) = (Vec::new(), Vec::<Token>::new());
    let (mut depth, mut is_function) = (0, false);
    for token in tokens(text) {
        if token.kind == Kind::Directive && (marker_flags(token.text).is_some() || token.is_any(&EMPTY_DIRECTIVES)) {
            continue;
        }
        if depth == 0 && token.is("{") {
            is_function = item.iter().any(|earlier| earlier.is_any(&["___device__", "__global__"]));
        }
        depth += token.nesting();
        item.push(token);
        let is_lone_directive = token.kind == Kind::Directive && item.len() == 1;
        if depth == 0 && (token.is(";") || token.is("}") && is_function || is_lone_directive) {
            items.push(std::mem::take(&mut item));
            is_function = false;
        }
    }
    items.push(item);
    items
}

/// The words before an item's body, less its attributes, each with whether a bracket follows it directly.
fn head_words<'a>(item: &[Token<'a>]) -> Vec<(Token<'a>, bool)> {
    let (mut words, mut attribute_depth) = (Vec::new(), None);
    for (at, token) in item.iter().enumerate().take_while(|(_, token)| !token.is("{")) {
        if let Some(depth) = attribute_depth {
            attribute_depth = Some(depth + token.nesting()).filter(|depth| *depth > 0);
        } else if token.is_any(&ATTRIBUTES) {
            attribute_depth = Some(0);
        } else if token.kind == Kind::Word && !token.text[0].is_ascii_digit() {
            words.push((*token, item.get(at + 1).is_some_and(|next| next.is("(") && next.start == token.end())));
        }
    }
    words
}

/// The names that an item may declare. A name too many only keeps the item, and so does none.
fn declared<'a>(item: &[Token<'a>], typedefs: &mut HashSet<&'a [u8]>) -> Vec<&'a [u8]> {
    let has = |words: &[&str]| item.iter().any(|token| token.is_any(words));
    let (head, has_body) = (head_words(item), has(&["{"]));
    let mut names = head.iter().map(|(word, _)| word).filter(|word| !word.is_any(&TYPE_WORDS)).map(|word| word.text);
    if has(&["__global__", "used", "__used__"]) {
        return Vec::new();
    }
    if has(&["___device__"]) {
        let is_static = item.windows(3).any(|three| three[0].is("___device__") && three[2].is("static"));
        let called = head.iter().filter(|(_, is_called)| *is_called).map(|(word, _)| word.text);
        return if is_static || !has_body { called.collect() } else { Vec::new() };
    }
    if has(&["__var_used__"]) {
        // The string behind a function's `__func__` is the only variable that comes and goes with the function.
        let is_name = item.windows(2).any(|two| two[0].is("char") && made_up_length(two[1].text).is_some());
        return names.find(|name| is_name && made_up_length(name).is_some()).into_iter().collect();
    }
    if item[0].is("typedef") && !has_body {
        let untagged = head.windows(2).filter(|two| !two[0].0.is_any(&TAGS) && !two[1].0.is_any(&TYPE_WORDS));
        return untagged.map(|two| two[1].0.text).filter(|name| typedefs.insert(name)).collect();
    }
    if item[0].is("enum") {
        let words = item.iter().filter(|token| token.kind == Kind::Word && !token.text[0].is_ascii_digit());
        return words.filter(|word| !word.is_any(&TYPE_WORDS)).map(|word| word.text).collect();
    }
    if item[0].is_any(&TAGS) && has_body { names.collect() } else { Vec::new() }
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
        for tokens in split(text).into_iter().filter(|item| !says_nothing(item)) {
            let names = declared(&tokens, &mut typedefs);
            for name in &names {
                file.by_name.entry(name).or_default().push(file.items.len());
            }
            file.items.push(Item { tokens, names });
        }
        file
    }

    pub(super) fn declarations_of(&self, name: &[u8]) -> &[usize] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// These items, and then all that they use, in the order of first use.
    pub(super) fn reached_from(&self, starts: impl IntoIterator<Item = usize>) -> indexmap::IndexSet<usize> {
        let (mut reached, mut next) = (indexmap::IndexSet::from_iter(starts), 0);
        while let Some(&at) = reached.get_index(next) {
            for word in self.items[at].tokens.iter().filter(|token| token.kind == Kind::Word) {
                reached.extend(self.declarations_of(word.text));
            }
            next += 1;
        }
        reached
    }

    pub fn reached(&self) -> Reached {
        let roots = (0..self.items.len()).filter(|at| self.items[*at].names.is_empty());
        let (mut text, mut numbers) = (Vec::new(), Renumbering::default());
        let mut functions = BTreeSet::new();
        for at in self.reached_from(roots) {
            let (item, mut end) = (&self.items[at].tokens, None);
            let called = head_words(item).into_iter().filter(|(_, is_called)| *is_called);
            functions.extend(called.map(|(word, _)| word.text));
            for token in item {
                // `- -` is not `--`, but white space beside a bracket only follows the source's lines.
                let may_join = token.nesting() == 0 && !token.is_any(&[";", ","]);
                text.push(if may_join && end == Some(token.start) { 0 } else { b' ' });
                numbers.write(token.text, &mut text);
                end = may_join.then(|| token.end());
            }
        }
        Reached { digest: Digest::of(text), functions: Vec::from_iter(functions).join(&b'\n') }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"# 1 "k.cu"
struct Host;
enum Mode { fast, exact = 3 };
typedef const float *__restrict__ Input;
typedef float (*Step)(Input);
struct Host { int x; };
struct __attribute__((aligned(8))) Pair { Input first; int x; };
#if !defined(__CUDABE__)
 __device_builtin__ ___device__(extern  __no_sc__) int printf(const char *, ...);
#endif
static  __device__  __var_used__ const char __T7[7] = "unused";
static  __device__  __var_used__ Step table = pointed;
___device__(static  __no_sc__) float pointed(Input p){ return p[1]; }
__asm__(".align 2");
___device__(static  __no_sc__) __inline__ void unused(int u){ printf(__T7); }
___device__(static  __no_sc__) __attribute__((x)) float (*called(struct Pair p))(int){ return fast; }
__global__ __var_used__ void k(float *x){
# 9 "k.cu"
{ int __T8; float __cuda_local_var_9_4_non_const_a; __T8 = - -1;
#pragma unroll 2
called("__T1"); }}
"#;

    fn is_noticed(old: &str, new: &str) -> bool {
        assert!(FILE.contains(old), "{old}");
        let digest = |text: &str| DeviceFile::parse(text.as_bytes()).reached().digest;
        digest(FILE) != digest(&FILE.replace(old, new))
    }

    #[test]
    fn what_no_kernel_reaches_is_left_out() {
        for (old, new) in [
            ("# 9", "# 12"),
            ("called(\"__T1\");", "called(\n\"__T1\") ;"),
            ("__T8", "__T31"),
            ("_9_4_", "_12_6_"),
            ("struct Host;", ""),
            ("Host { int x;", "Host { long x;"),
            ("\"unused\"", "\"UNUSED\""),
            ("__asm__(\".align 2\");", ""),
            ("int u)", "long u)"),
            ("int printf", "long printf"),
        ] {
            assert!(!is_noticed(old, new), "{old}");
        }
    }

    #[test]
    fn all_that_a_kernel_or_a_variable_reaches_counts() {
        for (old, new) in [
            ("*__restrict__ Input", "*Input"),
            ("float (*Step)", "double (*Step)"),
            ("aligned(8)", "aligned(16)"),
            ("{ fast,", "{ slow, fast,"),
            ("p[1]", "p[2]"),
            ("return fast", "return 0"),
            ("unroll 2", "unroll 4"),
            ("- -1", "--1"),
            ("\"__T1\"", "\"__T2\""),
            ("__T8 =", "__T9 ="),
            ("static  __no_sc__) __inline__", "extern  __no_sc__)"),
            ("struct Host;", "never_seen(before);"),
            ("struct Host;", "#pragma pack(1)"),
        ] {
            assert!(is_noticed(old, new), "{old}");
        }
    }

    #[test]
    fn only_reached_functions_are_listed() {
        let functions = DeviceFile::parse(FILE.replace("pointed", "_Z7pointedPKf").as_bytes()).reached().functions;
        let listed =
            ["k", "called", "pointed", "point", "unused"].map(|name| Reached::may_list(&functions, name.as_bytes()));
        assert_eq!(listed, [true, true, true, false, false]);
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_kernel_counts_whatever_comes_before_it(
            junk in "(struct |enum |typedef |___device__\\(static|__var_used__ |char |__T1 |f|\\(|\\)|\\{|\\}|;|\n#x\n){0,10}"
        ) {
            let digest = |value: u8| DeviceFile::parse(format!("{junk} __global__ void k(){{ {value}; }}").as_bytes()).reached().digest;
            assert_ne!(digest(1), digest(2));
        }
    }
}
