//! Tells a source from the other sources of any program, by what stays the same when it is edited.
//!
//! No two objects of a program define the same external function. What may not be one is passed over.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::markers::marker_flags;
use super::tokens::{Kind, Token, Tokens, source_tokens, tokens};
use crate::base::Digest;

/// With these, other sources may define the same function.
const REPEATABLE: [&str; 10] = [
    "static",
    "inline",
    "__inline",
    "__inline__",
    "__forceinline__",
    "constexpr",
    "consteval",
    "weak",
    "__weak__",
    "auto",
];
/// Before and after preprocessing.
const ON_DEVICE: [&str; 4] = ["__global__", "__device__", "global", "device"];
/// The next word is a new name.
const NAMING: [&str; 6] = ["struct", "class", "union", "enum", "using", "namespace"];
/// What follows these in brackets is no part of a function's name.
const ATTRIBUTES: [&str; 6] =
    ["__attribute__", "__launch_bounds__", "__maxnreg__", "__cluster_dims__", "__declspec", "alignas"];

#[derive(Debug, PartialEq)]
pub enum Distinction {
    /// Of the file's first external definition, or else of all those in its headers. One in device code is preferred,
    /// which no edit of host code displaces.
    Definition(Digest),
    /// Of the code, less comments, positions and absolute paths.
    Content(Digest),
}

/// The tokens of the code, and the files that they lie in.
struct Code<'a> {
    tokens: Tokens<'a>,
    main_file: Option<&'a [u8]>,
    is_in_main_file: bool,
    is_system: bool,
}

impl<'a> Code<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { tokens: tokens(text), main_file: None, is_in_main_file: true, is_system: false }
    }
}

impl<'a> Iterator for Code<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            let token = self.tokens.next()?;
            if let Some(flags) = marker_flags(token.text) {
                let file = token.text.split(|byte| *byte == b'"').nth(1).unwrap_or_default();
                self.is_in_main_file = file == *self.main_file.get_or_insert(file);
                self.is_system = flags.contains(&b'3');
            } else if token.kind != Kind::Comment {
                return Some(token);
            }
        }
    }
}

fn without_attributes<'a>(head: &[Token<'a>]) -> Vec<Token<'a>> {
    let (mut kept, mut depth) = (Vec::new(), None);
    for token in head {
        match depth {
            Some(open) => depth = Some(open + token.nesting()).filter(|open| *open > 0),
            None if token.is_any(&ATTRIBUTES) => depth = Some(0),
            None => kept.push(*token),
        }
    }
    kept
}

/// The word before the first bracket, or before the template's arguments there.
fn function_name<'a>(head: &[Token<'a>]) -> Option<&'a [u8]> {
    let mut depth = 0;
    for token in head[..head.iter().position(|token| token.is("("))?].iter().rev() {
        depth += i32::from(token.is(">")) - i32::from(token.is("<"));
        if depth == 0 && token.kind == Kind::Word {
            return Some(token.text);
        }
    }
    None
}

#[derive(Default)]
struct Reader<'a> {
    /// The heads of the namespaces that are open.
    scopes: Vec<Vec<Token<'a>>>,
    /// A definition need not repeat that its function is static or inline.
    repeatable: HashSet<&'a [u8]>,
    /// A function of a type from an anonymous namespace is not external.
    private_types: HashSet<&'a [u8]>,
    /// The typedefs, aliases, constants and macros, by name. Two sources may spell different functions alike through them.
    meanings: HashMap<&'a [u8], Vec<Vec<Token<'a>>>>,
    /// The names in `using namespace`, which do the same.
    used_namespaces: Vec<Token<'a>>,
    /// Before preprocessing, the macros that conditions test. They may choose between two typedefs.
    tested: Vec<&'a [u8]>,
}

impl<'a> Reader<'a> {
    fn note_declaration(&mut self, head: &[Token<'a>]) {
        if head.iter().any(|token| token.is_any(&["inline", "__inline__", "constexpr", "weak", "__weak__"])) {
            self.repeatable.extend(function_name(&without_attributes(head)));
        }
    }

    /// Reads on to the brace that closes the one just read.
    fn skip_block(&mut self, code: &mut Code<'a>, is_private: bool) {
        let (mut depth, mut head) = (1, Vec::<Token>::new());
        while depth > 0
            && let Some(token) = code.next()
        {
            depth += i32::from(token.is("{")) - i32::from(token.is("}"));
            if code.is_system {
                continue;
            }
            if is_private && token.kind == Kind::Word && head.last().is_some_and(|last| last.is_any(&NAMING)) {
                self.private_types.insert(token.text);
            }
            match token.text {
                b";" => self.note_declaration(&std::mem::take(&mut head)),
                b"{" | b"}" => head.clear(),
                _ => head.push(token),
            }
        }
    }

    fn note_meaning(&mut self, declaration: &[Token<'a>]) {
        let declaration = without_attributes(declaration);
        let has = |word: &str| declaration.iter().any(|token| token.is(word));
        let is_word = |token: &&Token| token.is_name();
        let before = |sign: &str| declaration.windows(2).filter(|two| two[1].is(sign)).map(|two| two[0]).collect();
        let names: Vec<Token> = match &declaration[..] {
            [first, second, names @ ..] if first.is("using") && second.is("namespace") => {
                return self.used_namespaces.extend(names);
            }
            _ if has("=") && ["using", "namespace", "const", "constexpr"].into_iter().any(has) => before("="),
            _ if has("typedef") || has("using") => {
                let pointers = declaration.windows(3).filter(|three| three[0].is("(") && three[1].is("*"));
                pointers.map(|three| three[2]).chain(declaration.iter().rfind(is_word).copied()).collect()
            }
            _ => return,
        };
        for name in names {
            self.meanings.entry(name.text).or_default().push(declaration.clone());
        }
    }

    fn note_directive(&mut self, line: &'a [u8]) {
        let words = Vec::from_iter(source_tokens(line).filter(|token| token.kind != Kind::Comment));
        match &words[..] {
            [_, keyword, name, ..] if keyword.is("define") => self.meanings.entry(name.text).or_default().push(words),
            [_, keyword, rest @ ..] if keyword.is_any(&["if", "ifdef", "ifndef", "elif"]) => {
                self.tested.extend(rest.iter().map(|token| token.text));
            }
            _ => {}
        }
    }

    /// A head with its scope, and with all that gives its words their meaning.
    fn spelt_out(&self, head: &[Token<'a>]) -> Vec<u8> {
        let context = self.scopes.iter().flatten().chain(&self.used_namespaces);
        let mut text = Vec::from_iter(context.chain(head).map(|token| token.text));
        let (mut words, mut next) = (IndexSet::<&[u8]>::from_iter(text.iter().chain(&self.tested).copied()), 0);
        while let Some(word) = words.get_index(next) {
            let meaning = self.meanings.get(word).into_iter().flatten().flatten().map(|token| token.text);
            text.extend(meaning.clone());
            words.extend(meaning);
            next += 1;
        }
        text.join(&b' ')
    }

    /// `head` stands before a body. An instance of a template is weak, even an explicit one, but a specialization is not.
    fn external_definition(&self, head: &[Token<'a>]) -> Option<Vec<u8>> {
        let is_template = matches!(head, [first, _, third, ..] if first.is("template") && !third.is(">"));
        if is_template || head.iter().any(|one| one.is_any(&REPEATABLE) || self.private_types.contains(one.text)) {
            return None;
        }
        let head = without_attributes(head);
        let is_other = |token: &Token| token.is("=") || token.is_any(&NAMING);
        if head.iter().take_while(|token| !token.is("(")).any(is_other)
            || self.repeatable.contains(function_name(&head)?)
        {
            return None;
        }
        Some(self.spelt_out(&head))
    }

    /// Empty if there is none.
    fn definitions(&mut self, text: &'a [u8]) -> Vec<u8> {
        let (mut code, mut head, mut depth, mut in_headers) = (Code::new(text), Vec::<Token>::new(), 0, Vec::new());
        let mut first_on_host = None;
        while let Some(token) = code.next() {
            if token.kind == Kind::Directive {
                self.note_directive(token.text);
                continue;
            }
            if depth > 0 || !token.is_any(&["{", "}", ";"]) {
                depth += token.nesting();
                head.push(token);
                continue;
            }
            let head = std::mem::take(&mut head);
            let is_namespace = head.iter().any(|one| one.is("namespace"));
            let is_anonymous = is_namespace && without_attributes(&head).last().is_some_and(|one| one.is("namespace"));
            let is_linkage = matches!(&head[..], [first, name] if first.is("extern") && name.kind == Kind::Literal);
            if token.is("}") {
                self.scopes.pop();
                continue;
            }
            if token.is("{") && !is_anonymous && (is_namespace || is_linkage) {
                self.scopes.push(head);
                continue;
            }
            match (!code.is_system && token.is("{")).then(|| self.external_definition(&head)).flatten() {
                Some(found) if code.is_in_main_file && head.iter().any(|one| one.is_any(&ON_DEVICE)) => return found,
                Some(found) if code.is_in_main_file => _ = first_on_host.get_or_insert(found),
                found => in_headers.extend(found.into_iter().flatten()),
            }
            if token.is("{") {
                self.skip_block(&mut code, is_anonymous);
            } else if !code.is_system {
                self.note_meaning(&head);
                if head.iter().any(|one| one.is_any(&REPEATABLE)) {
                    self.repeatable.extend(function_name(&without_attributes(&head)));
                }
            }
        }
        first_on_host.unwrap_or(in_headers)
    }
}

impl Distinction {
    /// `text` is a source, preprocessed or not.
    pub fn of(text: &[u8]) -> Self {
        let definitions = Reader::default().definitions(text);
        if !definitions.is_empty() {
            return Self::Definition(Digest::of(definitions));
        }
        let code = Code::new(text).map(|token| token.text).filter(|text| !text.starts_with(b"\"/"));
        Self::Content(Digest::of(Vec::from_iter(code).join(&b' ')))
    }

    pub fn digest(&self) -> Digest {
        let (Self::Definition(digest) | Self::Content(digest)) = self;
        *digest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(text: &str) -> String {
        String::from_utf8(Reader::default().definitions(text.as_bytes())).unwrap()
    }

    #[test]
    fn what_several_sources_may_define_is_passed_over() {
        for text in [
            "void declared(int = {}); int a = f(1), b[] = {1}; auto c = [](int) { return 1; };",
            "static void f() {} inline void g() {} __attribute__((weak)) void h() {}",
            "static void f(); void f() {}",
            "template <class T> __global__ void k(T) {} extern template void k(int); template void k(char);",
            "struct __attribute__((aligned(8))) A : B<sizeof(int)> { void f() {} inline void g(); }; void A::g() {}",
            "namespace { void f() {} struct Tile { int size(); }; } int Tile::size() { return 1; } void g(Tile) {}",
            "# 1 \"k.cu\"\n# 1 \"s.h\" 1 3\nvoid f() {}\n# 2 \"k.cu\" 2\n",
            "// void f() {}\n#define F void f() {}\n",
        ] {
            assert_eq!(first(&format!("{text} int last() {{}} int later() {{}}")), "int last ( )", "{text}");
        }
    }

    #[test]
    fn a_definition_is_known_by_its_scope_and_its_types() {
        let kernel = "namespace a { extern \"C\" { } __attribute__((global)) void __launch_bounds__(N) k(T *x) {} }";
        assert_eq!(first(kernel), "namespace a void k ( T * x )");
        assert_eq!(first("template <> void run<half, 8>() {}"), "template < > void run < half , 8 > ( )");
        let headers = "# 1 \"k.cu\"\n# 1 \"a.h\" 1\nvoid a() {} void b() {}\n# 2 \"k.cu\" 2\n";
        assert_eq!(first(headers), "void a ( )void b ( )");
        assert_eq!(first(&format!("{headers}void own() {{}}")), "void own ( )");
    }

    #[test]
    fn what_gives_a_head_its_meaning_counts() {
        for text in [
            "typedef @ real; void f(real *) {}",
            "using base = @; typedef base (*step)(int); void f(step) {}",
            "constexpr int N = sizeof(@); void f(Tile<N>) {}",
            "using namespace lib_@; void Op::run() {}",
            "#define REAL @\nvoid f(REAL *) {}",
            "#define IS_@\n#ifdef IS_float\ntypedef float real;\n#else\ntypedef double real;\n#endif\nvoid f(real) {}",
            "using lib_@::Op; void Op::run() {}",
        ] {
            assert_ne!(first(&text.replace('@', "float")), first(&text.replace('@', "double")), "{text}");
        }
        assert_eq!(first("typedef float other; int n = 1; void f(float) {}"), first("void f(float) {}"));
    }

    #[test]
    fn content_counts_only_with_no_definition() {
        let of = |text: &str| Distinction::of(text.as_bytes());
        assert_eq!(of("int f() { return 1; }"), of("static int n;\nint f() { return 2; } int g() {}"));
        assert_eq!(of("__global__ void k() {}"), of("int host() {} __global__ void k() {} __device__ int g() {}"));
        assert_eq!(of("static char *f = \"/a/k.cu\";"), of("# 3 \"k.cu\"\n static char *f = \"/b/k.cu\"; // f"));
        assert_ne!(of("static int n = 1;"), of("static int n = 2;"));
        assert_ne!(of("#include \"a.cuh\""), of("#include \"b.cuh\""));
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn what_follows_the_first_definition_never_counts(
            before in "(namespace |template|<|>|static |f|\\(|\\)|\\{|\\}|;|\n# 1 \"k\"\n){0,12}",
            after in "(namespace |static |f|\\(|\\)|\\{|\\}|;){0,12}",
        ) {
            first(&before);
            assert_eq!(first(&format!("int main() {{{after}")), "int main ( )");
        }
    }
}
