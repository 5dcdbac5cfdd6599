//! Random libraries in which lookups compete. Every probe is valid, and prints what it found or -1, so a wrong cut shows as
//! another number and not as an error.

use std::collections::BTreeSet;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const NAMESPACES: [&str; 7] = ["", "a", "a::b", "a::b::c", "d", "d::b", "e"];
const FUNCTIONS: [&str; 4] = ["f", "g", "operator+", "operator=="];
const MEMBERS: [&str; 3] = ["f", "g", "m"];

pub struct Program {
    pub library: String,
    pub main: String,
}

struct Writer {
    random: TestRng,
    text: String,
    /// With their namespaces. Templates have `<@>`.
    types: Vec<String>,
    bases: Vec<String>,
    probes: Vec<String>,
    declared: BTreeSet<String>,
    count: usize,
}

impl Writer {
    fn below(&mut self, count: usize) -> usize {
        self.random.next_u32() as usize % count
    }

    fn pick<T: ToString>(&mut self, all: &[T]) -> String {
        all[self.below(all.len())].to_string()
    }

    fn some_type(&mut self, argument: &str) -> String {
        self.pick(&self.types.clone()).replace('@', argument)
    }

    fn number(&mut self) -> usize {
        self.count += 1;
        self.count
    }

    fn is_new(&mut self, what: String) -> bool {
        self.declared.insert(what)
    }

    fn class(&mut self, namespace: &str) -> String {
        let (name, is_template) = (format!("C{}", self.number()), self.below(2) == 0);
        let base =
            if self.bases.is_empty() || self.below(3) > 0 { String::new() } else { self.pick(&self.bases.clone()) };
        let (mut body, first) = (format!("{name}() {{}}\n"), self.below(3));
        for name in MEMBERS.iter().cycle().skip(first).take(self.below(3)) {
            body += &format!("static int {name}(...) {{ return {}; }}\n", self.number());
        }
        let (other, number, called) = (self.some_type("int"), self.number(), self.pick(&["f", "g"]));
        body += &match self.below(7) {
            0 => format!("{name}({other}) {{}}"),
            1 => format!("operator {other}() const {{ return {{}}; }}"),
            2 => format!("friend int {called}({name}) {{ return {number}; }}"),
            3 => format!("typedef {other} type;"),
            4 => format!("int operator+({name}) const {{ return {number}; }}"),
            5 => format!("template <class A> static auto ask(A a) -> decltype({called}(a)) {{ return {called}(a); }}"),
            _ => String::new(),
        };
        let path = format!("{namespace}::{name}{}", if is_template { "<@>" } else { "" });
        self.bases.push(format!(": {}", path.replace('@', "int")));
        self.types.push(path);
        format!("{} struct {name} {base} {{\n{body}\n}};", if is_template { "template <class T>" } else { "" })
    }

    fn function(&mut self, namespace: &str) -> String {
        let (name, mut parameter) = (self.pick(&FUNCTIONS), self.some_type("T"));
        if self.below(5) == 0 {
            parameter = "T".to_owned();
        }
        let is_template = parameter.contains('T') && !parameter.contains("Alias");
        let is_operator = name.starts_with("operator");
        if parameter.contains("Alias")
            || is_operator && parameter == "int"
            || !self.is_new(format!("{namespace} {name} {parameter}"))
        {
            return String::new();
        }
        let second = if is_operator { format!(", const {parameter} &") } else { String::new() };
        let head = if is_template { "template <class T>" } else { "inline" };
        format!("{head} int {name}(const {parameter} &{second}) {{ return {}; }}", self.number())
    }

    fn probe(&mut self, namespace: &str) -> String {
        let (called, member, name) = (self.pick(&["f", "g"]), self.pick(&MEMBERS), format!("p{}", self.number()));
        let expression = match self.below(9) {
            0 => "a + a".to_owned(),
            1 => "a == a".to_owned(),
            2 => format!("a.{member}(a)"),
            3 => format!("A::{member}()"),
            4 => "A::ask(a)".to_owned(),
            5 => "::Trait<A>::value".to_owned(),
            6 => format!("{called}(typename A::type())"),
            _ => format!("{called}(a)"),
        };
        self.probes.push(format!("{namespace}::{name}"));
        format!(
            "template <class A> auto {name}(A a, int) -> decltype(int({expression})) {{ return {expression}; }}\n\
            template <class A> int {name}(A, long) {{ return -1; }}"
        )
    }

    fn declaration(&mut self) {
        let path = self.pick(&NAMESPACES);
        let namespace = if path.is_empty() { String::new() } else { format!("::{path}") };
        let mut text = match self.below(12) {
            0..=2 => self.class(&namespace),
            3..=6 => self.function(&namespace),
            7 => format!("using namespace ::{};", self.pick(&NAMESPACES[1..])),
            8 => {
                let (name, other) = (format!("Alias{}", self.number()), self.some_type("int"));
                self.types.push(format!("{namespace}::{name}"));
                format!("typedef {other} {name};")
            }
            9 => {
                let (other, number) = (self.some_type("T"), self.number());
                if other.contains("Alias") || !self.is_new(format!("Trait {other}")) {
                    return;
                }
                let parameter = if other.contains('T') { "class T" } else { "" };
                self.text +=
                    &format!("template <{parameter}> struct Trait<{other}> {{ enum {{ value = {number} }}; }};\n");
                return;
            }
            _ => self.probe(&namespace),
        };
        if self.below(6) == 0 {
            text = format!("inline namespace v{} {{ {text} }}", path.len());
        }
        self.text += &if path.is_empty() { format!("{text}\n") } else { format!("namespace {path} {{ {text} }}\n") };
    }
}

pub fn program(seed: u32) -> Program {
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(8));
    let mut text = String::from_iter(NAMESPACES[1..].iter().map(|name| format!("namespace {name} {{}}\n")));
    text += "template <class T> struct Trait { enum { value = 0 }; };\n";
    let (bases, probes, declared) = Default::default();
    let mut writer = Writer { random, text, types: vec!["int".to_owned()], bases, probes, declared, count: 0 };
    (0..20 + writer.below(70)).for_each(|_| writer.declaration());
    // Few names, so that most of the library goes.
    let mut main = String::new();
    let types = Vec::from_iter((0..1 + writer.below(3)).map(|_| writer.some_type("int")));
    for probe in writer.probes.clone() {
        if writer.below(2) == 0 {
            main.extend(types.iter().map(|one| format!("say({probe}({one}(), 0));\n")));
        }
    }
    Program { library: writer.text, main }
}
