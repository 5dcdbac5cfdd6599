//! Follows a source's includes, through the branches that a plain build may take.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::conditions::{Branches, Macros};
use super::tree::{Tree, directory, extension, is_system_header};
use crate::compiler::text::{TokenKind, tokens};
use crate::cuda::Provider;

/// gcc's own limit.
const DEEPEST: usize = 200;

enum Piece<'a> {
    /// Its keyword, and the rest of its line.
    Directive(&'a str, &'a str),
    /// Tokens, less comments and literals.
    Code(Vec<&'a str>),
}

/// What a source reaches.
#[derive(Default)]
pub struct Reached<'a> {
    /// Itself and the files that it includes.
    pub files: HashSet<&'a str>,
    /// The include path that finds those.
    pub include: Vec<&'a str>,
    pub libraries: BTreeSet<&'static str>,
    pub nvcc_flags: BTreeSet<&'static str>,
    /// The libraries that are among the files.
    vendored: HashSet<&'static str>,
    /// Whether it names a header that an enclosing project may have.
    pub lacks_header: bool,
    /// Whether a path from an own file leads to one that is not.
    pub leaves_project: bool,
    /// The tokens of the own files.
    pub code: Vec<&'a str>,
    /// Those in their macros.
    pub in_macros: Vec<&'a str>,
    macros: Macros,
}

pub struct Follower<'a> {
    tree: &'a Tree,
    /// The start of the paths whose code is wanted, if any is.
    own: Option<&'a str>,
    parsed: HashMap<&'a str, Rc<[Piece<'a>]>>,
}

fn code_tokens(text: &str) -> impl Iterator<Item = (TokenKind, &str)> {
    let all = tokens(text.as_bytes()).filter(|token| !matches!(token.kind, TokenKind::Comment | TokenKind::Literal));
    all.filter_map(|token| Some((token.kind, text.get(token.start..token.end())?)))
}

/// Splits off the first word.
fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let (word, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    (word, rest.trim())
}

fn parse(text: &str, keeps_code: bool) -> Rc<[Piece<'_>]> {
    let mut pieces = Vec::new();
    for (kind, token) in code_tokens(text) {
        match (kind, pieces.last_mut()) {
            (TokenKind::Directive, _) => {
                let end = [token.find("//"), token.find("/*")].into_iter().flatten().min().unwrap_or(token.len());
                let (keyword, rest) = first_word(&token[1..end]);
                pieces.push(Piece::Directive(keyword, rest));
            }
            _ if !keeps_code => {}
            (_, Some(Piece::Code(code))) => code.push(token),
            _ => pieces.push(Piece::Code(vec![token])),
        }
    }
    pieces.into()
}

impl<'a> Follower<'a> {
    pub fn new(tree: &'a Tree, own: Option<&'a str>) -> Self {
        Self { tree, own, parsed: HashMap::new() }
    }

    fn is_own(&self, path: &str) -> bool {
        self.own.is_some_and(|start| path.starts_with(start))
    }

    /// Adds what `source` reaches. A file that is in `reached` already is not read again.
    pub fn follow(&mut self, source: &'a str, reached: &mut Reached<'a>) {
        reached.macros = Macros { is_cuda: extension(source) == "cu", ..Macros::default() };
        self.visit(source, reached, 0);
    }

    fn visit(&mut self, path: &'a str, reached: &mut Reached<'a>, depth: usize) {
        if depth > DEEPEST || !reached.files.insert(path) {
            return;
        }
        let (tree, is_own, mut branches) = (self.tree, self.is_own(path), Branches::default());
        for piece in self.parsed.entry(path).or_insert_with(|| parse(tree.text(path), is_own)).clone().iter() {
            let (macros, is_taken) = (&mut reached.macros, branches.is_taken() != Some(false));
            match piece {
                Piece::Directive("if", condition) => branches.open(macros.holds(condition)),
                Piece::Directive("ifdef", name) => branches.open(macros.is_defined(name)),
                Piece::Directive("ifndef", name) => branches.open(macros.is_defined(name).map(|is| !is)),
                Piece::Directive("elif", condition) => branches.next(macros.holds(condition)),
                Piece::Directive("else", _) => branches.next(Some(true)),
                Piece::Directive("endif", _) => branches.close(),
                _ if !is_taken => {}
                Piece::Directive("define", rest) => {
                    let (name, text) = first_word(rest);
                    macros.defined.insert(name.to_owned(), text.to_owned());
                    reached.in_macros.extend(code_tokens(text).filter(|_| is_own).map(|(_, token)| token));
                }
                Piece::Directive("undef", name) => drop(macros.defined.remove(*name)),
                Piece::Directive("include", name) => {
                    if let Some(header) = self.resolve(name, path, reached) {
                        self.visit(header, reached, depth + 1);
                    }
                }
                Piece::Directive(..) => {}
                Piece::Code(code) => reached.code.extend(code),
            }
        }
    }

    /// `written` has its quotes or its brackets.
    fn resolve(&self, written: &str, from: &str, reached: &mut Reached<'a>) -> Option<&'a str> {
        let (tree, is_quoted) = (self.tree, written.starts_with('"'));
        let name = written.strip_prefix(['"', '<'])?.split(['"', '>']).next()?;
        if let Some(beside) = tree.find(directory(from), name).filter(|_| is_quoted) {
            reached.leaves_project |= self.is_own(from) && !self.is_own(beside);
            return Some(beside);
        }
        if is_system_header(name) {
            return None;
        }
        // A whole library may be vendored, but a lone `cublas_v2.h` is a stand-in.
        let provider = Provider::of_header(name);
        reached.nvcc_flags.extend(provider.iter().flat_map(|one| &one.nvcc_flags).map(String::as_str));
        if provider.is_none_or(|one| name.contains('/') || one.advice.is_some()) {
            if !reached.include.iter().any(|directory| tree.find(directory, name).is_some()) {
                reached.include.extend(tree.holder(name, from));
            }
            if let Some(found) = reached.include.iter().find_map(|directory| tree.find(directory, name)) {
                reached.vendored.extend(provider.map(|one| one.name.as_str()));
                reached.libraries.retain(|library| !reached.vendored.contains(library));
                return Some(found);
            }
            reached.lacks_header |= provider.is_none_or(Provider::is_locked);
        }
        for one in provider.iter().filter(|one| one.is_locked() && !reached.vendored.contains(one.name.as_str())) {
            reached.libraries.extend([&one.name].into_iter().chain(&one.includes).map(String::as_str));
        }
        None
    }
}
