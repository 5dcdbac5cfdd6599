//! What a source defines for others and what it leaves to them, judged by its tokens alone.

use std::collections::HashSet;

/// Words that take parentheses before a function's name.
const ATTRIBUTES: [&str; 6] =
    ["__attribute__", "__launch_bounds__", "__declspec", "alignas", "decltype", "__cluster_dims__"];
const NO_OBJECT: [&str; 8] = ["typedef", "using", "struct", "class", "enum", "union", "template", "static_assert"];

#[derive(Default)]
pub struct Definitions {
    /// The functions and the variables that other sources can use.
    exported: HashSet<String>,
    /// Those of them that are device code, other than kernels.
    on_device: HashSet<String>,
    /// The classes and the namespaces whose members it defines from outside.
    owners: HashSet<String>,
    /// All that it defines, for itself too.
    defined: HashSet<String>,
    declared: HashSet<String>,
    /// The words outside declarations.
    pub used: HashSet<String>,
    /// It has a kernel or a launch, which gcc cannot compile.
    pub has_cuda_syntax: bool,
}

fn is_word(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphabetic() || c == '_')
}

/// The place after the bracket that closes the one at `start`.
fn after_brackets(tokens: &[&str], start: usize, [open, close]: [&str; 2]) -> usize {
    let mut depth = 0;
    for (at, token) in tokens.iter().enumerate().skip(start) {
        depth += i32::from(*token == open) - i32::from(*token == close);
        if depth == 0 {
            return at + 1;
        }
    }
    tokens.len()
}

/// The place of the name that a statement declares, and whether that is a function.
fn declared_name(statement: &[&str]) -> Option<(usize, bool)> {
    let mut at = 0;
    while at < statement.len() && !["=", "["].contains(&statement[at]) {
        if statement[at] != "(" {
            at += 1;
        } else if at > 0 && ATTRIBUTES.contains(&statement[at - 1]) {
            at = after_brackets(statement, at, ["(", ")"]);
        } else {
            break;
        }
    }
    let name = at.checked_sub(1).filter(|name| is_word(statement[*name]))?;
    Some((name, statement.get(at) == Some(&"(")))
}

impl Definitions {
    /// `tokens` are those of the source and its headers, less comments and literals.
    pub fn read(tokens: &[&str]) -> Self {
        let has_launch = tokens.windows(4).any(|four| four[1..] == ["<", "<", "<"] && four[0] != "operator");
        let mut found = Self { has_cuda_syntax: has_launch || tokens.contains(&"__global__"), ..Self::default() };
        // For each open namespace, whether it has no name.
        let (mut namespaces, mut start, mut at) = (Vec::new(), 0, 0);
        while at < tokens.len() {
            let (statement, is_hidden) = (&tokens[start..at], namespaces.contains(&true));
            match tokens[at] {
                "{" if statement.contains(&"namespace") || statement.last() == Some(&"extern") => {
                    namespaces.push(statement.last() == Some(&"namespace"));
                    at += 1;
                }
                "{" => {
                    at = after_brackets(tokens, at, ["{", "}"]);
                    found.use_words(&tokens[start..at]);
                    found.add(statement, true, is_hidden);
                }
                ";" => {
                    found.add(statement, false, is_hidden);
                    at += 1;
                }
                "}" => {
                    namespaces.pop();
                    at += 1;
                }
                _ => {
                    at += 1;
                    continue;
                }
            }
            start = at;
        }
        found
    }

    pub fn use_words(&mut self, tokens: &[&str]) {
        for token in tokens.iter().filter(|token| is_word(token)) {
            if !self.used.contains(*token) {
                self.used.insert(token.to_string());
            }
        }
    }

    fn add(&mut self, statement: &[&str], has_body: bool, is_hidden: bool) {
        let Some((at, is_function)) = declared_name(statement).filter(|(at, _)| *at > 0) else { return };
        let (name, before) = (statement[at].to_owned(), &statement[..at]);
        let has = |word: &str| before.contains(&word);
        if !is_function && NO_OBJECT.iter().any(|word| has(word)) {
            return;
        }
        if !has_body && (is_function || has("extern")) {
            self.declared.insert(name);
            return;
        }
        self.use_words(&statement[at + 1..]);
        let is_shared =
            !is_hidden && !["static", "inline", "__forceinline__", "constexpr"].iter().any(|word| has(word));
        if let [.., owner, ":", ":"] | [.., owner, ":", ":", "~"] = before {
            self.owners.extend(is_shared.then(|| owner.to_string()));
            return;
        }
        if is_shared && (has("__device__") || has("__constant__")) {
            self.on_device.insert(name.clone());
        }
        self.exported.extend(is_shared.then(|| name.clone()));
        self.defined.insert(name);
    }

    pub fn has_main(&self) -> bool {
        self.defined.contains("main")
    }

    pub fn exports_nothing(&self) -> bool {
        self.exported.is_empty() && self.owners.is_empty()
    }

    /// The names that it uses and only `other` defines.
    pub fn taken_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let is_open = |name: &&String| self.declared.contains(*name) && !self.defined.contains(*name);
        let named = other.exported.iter().filter(is_open);
        named.chain(other.owners.difference(&self.owners)).filter(|name| self.used.contains(*name))
    }

    pub fn owns(&self, name: &str) -> bool {
        self.owners.contains(name)
    }

    pub fn is_on_device(&self, name: &str) -> bool {
        self.on_device.contains(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Definitions {
        let tokens = crate::compiler::text::tokens(text.as_bytes()).map(|token| str::from_utf8(token.text).unwrap());
        Definitions::read(&Vec::from_iter(tokens.filter(|token| !token.starts_with('"'))))
    }

    #[test]
    fn a_source_takes_what_it_declares_and_uses() {
        let library = read(
            "extern \"C\" { int f(int x) { return x; } } namespace n { __device__ float g() {} int table[] = {1}; }
            __global__ void __launch_bounds__(8) k() {} static int s() {} namespace { int h() {} }
            int unused() {} Grid::Grid() {} struct T { int member() {} }; int count;",
        );
        let program = read(
            "int f(int); float g(); extern int table[]; void k(); int s(); int h(); int unused(); int member();
            auto main() -> int { int count; Grid a; f(g() + table[0]); k(); s(); h(); member(); }",
        );
        let mut taken = Vec::from_iter(program.taken_from(&library));
        taken.sort();
        assert_eq!(taken, ["Grid", "f", "g", "k", "table"]);
        assert_eq!((program.has_main(), library.has_main(), library.has_cuda_syntax), (true, false, true));
        assert_eq!(["g", "k"].map(|name| library.is_on_device(name)), [true, false]);
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn nothing_is_taken_from_itself(text in "(int |f |extern |namespace |alignas |[(){};=:\\[]){0,24}") {
            assert_eq!(read(&text).taken_from(&read(&text)).count(), 0);
        }
    }
}
