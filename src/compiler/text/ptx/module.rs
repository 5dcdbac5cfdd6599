//! PTX as `cicc` lays it out: a header, declarations, and functions. Any other layout is refused.

use std::collections::HashMap;
use std::ops::Range;

use indexmap::IndexSet;
use memchr::{memchr, memchr_iter, memchr2, memmem, memrchr3};

use super::super::whole::{InParts, RunsWhole, require};
use super::numbers::{count_calls, is_at};
use super::positions::{Legend, Loc};

const HEADER_END: &str = ".address_size 64\n\n";
const UNKNOWN: &str = "its PTX has a layout that is not understood";
const DEMOTED: &str = " has been demoted";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Declared {
    /// Such as `vprintf`, which the driver supplies.
    ExternFunction,
    /// One that is defined further down.
    Function,
    Variable,
    Shared,
    ExternShared,
    /// A comment on a shared variable that has moved into its one kernel.
    Demoted,
}

#[derive(Clone, Debug)]
pub struct Declaration<'a> {
    pub kind: Declared,
    pub name: &'a str,
    pub text: &'a str,
    /// The variables whose addresses it starts with.
    pub uses: Vec<&'a str>,
}

#[derive(Clone, Debug)]
pub struct Function<'a> {
    pub name: &'a str,
    pub is_kernel: bool,
    pub text: &'a str,
    /// All before its body.
    pub head: &'a str,
    /// The module's names that it mentions, in the order of first use.
    pub uses: Vec<&'a str>,
    /// Its lines in the PTX, and those in the source. Both are empty without `-lineinfo`.
    pub lines: Range<u64>,
    pub locs: Vec<Loc>,
}

pub struct Module<'a> {
    pub header: &'a str,
    pub declarations: Vec<Declaration<'a>>,
    pub functions: Vec<Function<'a>>,
    /// A blank line, or nothing.
    end: &'a str,
    pub legend: Legend<'a>,
    declared: HashMap<&'a str, usize>,
    defined: HashMap<&'a str, usize>,
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

fn last_word(text: &str) -> &str {
    let text = text.trim_end();
    &text[text.len() - text.bytes().rev().take_while(|byte| is_name_byte(*byte)).count()..]
}

/// The words that may be names, with their places. Registers, directives, numbers and comments are left out.
pub fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        while let Some(&first) = bytes.get(at) {
            let start = at;
            at += 1;
            if first == b'/' && bytes.get(at) == Some(&b'/') {
                at += memchr(b'\n', &bytes[at..]).unwrap_or(bytes.len() - at);
            } else if is_name_byte(first) || first == b'%' || first == b'.' {
                at += bytes[at..].iter().take_while(|byte| is_name_byte(**byte)).count();
                if is_name_byte(first) && !first.is_ascii_digit() && bytes.get(at) != Some(&b'.') {
                    return Some((start, &text[start..at]));
                }
            }
        }
        None
    })
}

/// The text that a line such as `.global .b8 name[3] = {104, 105};` defines, less its NULs.
pub fn string_in(line: &str) -> Option<Vec<u8>> {
    let (_, numbers) = line.strip_suffix("};\n")?.split_once(" = {")?;
    numbers.split(", ").filter(|number| *number != "0").map(|number| number.parse::<u8>().ok()).collect()
}

/// The name in a function's first line, which is its last word.
fn function_name(text: &str) -> &str {
    let line = text.lines().next().unwrap_or_default();
    last_word(line.trim_end_matches(['(', ')', ';']))
}

fn has_word(text: &str, word: &str) -> bool {
    text.split_ascii_whitespace().take(3).any(|one| one == word)
}

fn declaration(rest: &str) -> InParts<Declaration<'_>> {
    let line = rest.split_inclusive('\n').next().ok_or(UNKNOWN)?;
    if let Some(name) = line.strip_prefix("// ").and_then(|line| line.trim_end().strip_suffix(DEMOTED)) {
        return Ok(Declaration { kind: Declared::Demoted, name, text: line, uses: Vec::new() });
    }
    let is_extern = line.starts_with(".extern ");
    let (kind, name, text) = if has_word(line, ".func") {
        let end = memchr2(b';', b'{', rest.as_bytes()).filter(|end| rest[*end..].starts_with(";\n")).ok_or(UNKNOWN)?;
        (if is_extern { Declared::ExternFunction } else { Declared::Function }, function_name(line), &rest[..end + 2])
    } else {
        let kind = match (has_word(line, ".shared"), is_extern) {
            (true, true) => Declared::ExternShared,
            (true, false) => Declared::Shared,
            (false, false) if has_word(line, ".global") || has_word(line, ".const") => Declared::Variable,
            _ => return Err(UNKNOWN.into()),
        };
        (kind, last_word(line.split(['[', '=', ';']).next().unwrap_or_default()), line)
    };
    require(line.starts_with('.') && text.ends_with(";\n") && !name.is_empty(), UNKNOWN)?;
    Ok(Declaration { kind, name, text, uses: Vec::new() })
}

fn function(rest: &str) -> InParts<Function<'_>> {
    let is_kernel = has_word(rest, ".entry");
    require(rest.starts_with('.') && (is_kernel || has_word(rest, ".func")), UNKNOWN)?;
    let (bytes, name) = (rest.as_bytes(), function_name(rest));
    let head = &rest[..memchr(b'{', bytes).ok_or(UNKNOWN)?];
    // Inline assembly may close a block of its own in the first column.
    let (mut counted, mut depth) = (0, 0);
    for end in memmem::find_iter(bytes, "\n}\n").map(|at| at + 3) {
        let count = |brace| memchr_iter(brace, &bytes[counted..end]).count() as isize;
        depth += count(b'{') - count(b'}');
        counted = end;
        if depth == 0 && head.len() < end && !name.is_empty() {
            return Ok(Function {
                name,
                is_kernel,
                text: &rest[..end],
                head,
                uses: Vec::new(),
                lines: 0..0,
                locs: Vec::new(),
            });
        }
    }
    Err(UNKNOWN.into())
}

/// What `cicc` writes before a function that other files could see.
fn comment(function: &str) -> String {
    match function.split(' ').next() {
        Some(".visible") => format!("\t// .globl\t{}\n", function_name(function)),
        Some(".weak") => format!("\t// .weak\t{}\n", function_name(function)),
        _ => String::new(),
    }
}

fn after_comment(text: &str) -> &str {
    text.strip_prefix("\t// .").and_then(|rest| rest.split_once('\n')).map_or(text, |(_, rest)| rest)
}

impl<'a> Module<'a> {
    pub fn parse(ptx: &'a [u8]) -> InParts<Self> {
        let text = str::from_utf8(ptx).map_err(|_| UNKNOWN)?;
        let has = |word: &str| memmem::find(ptx, word.as_bytes()).is_some();
        require(!has(".loc "), UNKNOWN)?;
        let (text, legend) = Legend::split(text)?;
        require(!has(".callprototype") && !has(".calltargets"), "it calls a function through a pointer")?;
        require(has(".entry "), "it has no kernel")?;
        require(!has("/*"), UNKNOWN)?;
        let (header, rest) = text.split_at(text.find(HEADER_END).ok_or(UNKNOWN)? + HEADER_END.len());
        let (mut declarations, mut functions, mut rest) = (Vec::new(), Vec::new(), after_comment(rest));
        while !rest.starts_with('\n') {
            let one = declaration(rest)?;
            rest = &rest[one.text.len()..];
            declarations.push(one);
        }
        let (mut rest, mut calls) = (&rest[1..], 0);
        let (mut counted, mut line) = (0, 1);
        let mut line_at = |end: usize| {
            line += memchr_iter(b'\n', &ptx[std::mem::replace(&mut counted, end)..end]).count() as u64;
            line
        };
        while !["", "\n"].contains(&rest) {
            let (mut one, start) = (function(rest)?, text.len() - rest.len());
            one.locs = legend.locs_in(one.text)?;
            if !legend.files.is_empty() {
                one.lines = line_at(start)..line_at(start + one.text.len());
            }
            rest = after_comment(&rest[one.text.len()..]);
            require(
                is_at(one.text, functions.len(), calls),
                "its PTX numbers its labels or its calls in an unknown way",
            )?;
            calls += count_calls(one.text);
            functions.push(one);
        }
        let declared: HashMap<_, _> = declarations.iter().enumerate().map(|(at, one)| (one.name, at)).collect();
        let defined: HashMap<_, _> = functions.iter().enumerate().map(|(at, one)| (one.name, at)).collect();
        require(declared.len() == declarations.len() && defined.len() == functions.len(), UNKNOWN)?;
        let mut module = Self { header, declarations, functions, end: rest, legend, declared, defined };
        for at in 0..module.declarations.len() {
            let value = module.declarations[at].text.split_once('=').map_or("", |(_, value)| value);
            module.declarations[at].uses = module.uses_in(value)?;
        }
        for at in 0..module.functions.len() {
            let Function { text, head, .. } = module.functions[at];
            module.functions[at].uses = module.uses_in(&text[head.len()..])?;
        }
        Ok(module)
    }

    fn uses_in(&self, code: &'a str) -> InParts<Vec<&'a str>> {
        let mut uses = IndexSet::new();
        for (at, word) in words(code) {
            let kind = match self.declaration(word) {
                Some(declaration) => declaration.kind,
                None if self.defined.contains_key(word) => Declared::Function,
                None => continue,
            };
            let statement = &code[memrchr3(b';', b'{', b'}', &code.as_bytes()[..at]).map_or(0, |end| end + 1)..at];
            let line = statement.rsplit('\n').next().unwrap_or_default().trim_start();
            let is_declared_here = line.starts_with('.') || code[at + word.len()..].starts_with(':');
            if is_declared_here && kind != Declared::Demoted {
                return Err(RunsWhole(format!("inline assembly gives `{word}` another meaning")));
            }
            let is_called = || statement.split_whitespace().any(|one| one == "call" || one.starts_with("call."));
            if matches!(kind, Declared::Function | Declared::ExternFunction) && !is_called() {
                return Err("it takes a function's address".into());
            }
            uses.insert(word);
        }
        Ok(Vec::from_iter(uses))
    }

    /// The text of a module with this one's header, and other content. It has no legend yet.
    pub fn write(&self, declarations: &[impl AsRef<str>], functions: &[impl AsRef<str>]) -> String {
        let mut text = self.header.to_owned();
        for (at, function) in functions.iter().map(AsRef::as_ref).enumerate() {
            text += &comment(function);
            if at == 0 {
                text.extend(declarations.iter().map(AsRef::as_ref).chain(["\n"]));
            }
            text += function;
        }
        text + self.end
    }

    pub fn declaration(&self, name: &str) -> Option<&Declaration<'a>> {
        self.declared.get(name).map(|at| &self.declarations[*at])
    }

    pub fn function(&self, name: &str) -> Option<&Function<'a>> {
        self.defined.get(name).map(|at| &self.functions[*at])
    }

    pub fn kernels(&self) -> impl DoubleEndedIterator<Item = &Function<'a>> {
        self.functions.iter().filter(|function| function.is_kernel)
    }

    /// A kernel, after the functions in its `reach`.
    pub fn with_called<'b>(
        &'b self,
        kernel: &'b Function<'a>,
        reach: &IndexSet<&str>,
    ) -> impl Iterator<Item = &'b Function<'a>> {
        reach.iter().filter_map(|name| self.function(name)).chain([kernel])
    }

    /// All that a function uses, itself or through others.
    pub fn reach(&self, function: &Function<'a>) -> IndexSet<&'a str> {
        let (mut reached, mut next) = (IndexSet::from_iter(function.uses.iter().copied()), 0);
        while let Some(&name) = reached.get_index(next) {
            reached.extend(self.function(name).iter().flat_map(|one| &one.uses));
            reached.extend(self.declaration(name).iter().flat_map(|one| &one.uses));
            next += 1;
        }
        reached
    }
}
