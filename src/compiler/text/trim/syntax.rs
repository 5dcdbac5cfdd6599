//! Reads one declaration: what it declares, and where its parts lie. It knows no name's meaning.

use std::ops::Range;

use super::angles::angle_end;
use super::code::Code;
use super::says::Says;
use super::word::*;

/// How deep brackets may nest within a declarator.
const DEEPEST: usize = 16;

/// A name, with those that qualify it.
#[derive(Clone, Debug, Default)]
pub struct Path {
    pub tokens: Range<usize>,
    /// Of its last name, or of the `operator` or `~` that starts it.
    pub last: usize,
    /// Between the angle brackets after its last name.
    pub arguments: Option<Range<usize>>,
}

#[derive(Clone, Debug, Default)]
pub struct Declarator {
    pub path: Path,
    /// Between the brackets. A variable's arguments may look the same.
    pub parameters: Option<Range<usize>>,
    /// What only a function has follows its parameters.
    pub has_suffix: bool,
    /// Or a reference.
    pub is_pointer: bool,
    pub is_reference: bool,
    /// With its `=` or its braces.
    pub initialiser: Option<Range<usize>>,
}

/// `struct`, `class`, `union` or `enum`, and what follows.
#[derive(Clone, Debug, Default)]
pub struct Tag {
    pub path: Option<Path>,
    pub is_enum: bool,
    pub is_scoped: bool,
    pub has_bases: bool,
    /// Between the braces.
    pub body: Option<Range<usize>>,
}

#[derive(Clone, Debug, Default)]
pub struct Syntax {
    pub end: usize,
    pub says: Says,
    /// Between the angle brackets of the last `template`.
    pub template: Range<usize>,
    pub tag: Option<Tag>,
    /// The name of its type, or the one that an alias starts with.
    pub named_type: Option<Path>,
    pub declarators: Vec<Declarator>,
    /// A function's, between the braces.
    pub body: Option<Range<usize>>,
    /// Its body has handlers.
    pub is_try: bool,
}

impl Path {
    pub fn is_qualified(&self) -> bool {
        self.last > self.tokens.start
    }
}

pub struct Reader<'a> {
    code: &'a Code<'a>,
    pub at: usize,
    syntax: Syntax,
}

impl<'a> Reader<'a> {
    pub fn new(code: &'a Code, at: usize) -> Self {
        Self { code, at, syntax: Syntax::default() }
    }

    fn peek(&self, ahead: usize) -> Word {
        self.code.words[self.at + ahead]
    }

    fn skip(&mut self) {
        self.at = self.code.past(self.at);
    }

    pub fn take(&mut self, word: Word) -> bool {
        let is_there = self.peek(0) == word;
        if is_there {
            self.skip();
        }
        is_there
    }

    /// What is between the brackets that start here.
    fn group(&mut self, opener: Word) -> Option<Range<usize>> {
        let open = self.at;
        self.take(opener).then(|| open + 1..self.at - 1)
    }

    fn angles(&mut self) -> Option<Range<usize>> {
        let inside = self.at + 1..angle_end(self.code, self.at)?;
        self.at = inside.end + 1;
        Some(inside)
    }

    pub fn attributes(&mut self) {
        loop {
            let open = match (self.peek(0), self.peek(1), self.peek(2)) {
                (ATTRIBUTE, PAREN, PAREN) => self.at + 1,
                (SQUARE, SQUARE, _) => self.at,
                (ALIGNAS, PAREN, _) => {
                    self.at = self.code.past(self.at + 1);
                    continue;
                }
                _ => return,
            };
            for at in self.code.outermost(open + 2..self.code.partner(open + 1)) {
                let name = str::from_utf8(self.code.spelling(self.code.words[at])).unwrap_or("?");
                self.syntax.says |= Says::of_attribute(name);
            }
            self.at = self.code.past(open);
        }
    }

    /// It stops before the `::*` of a pointer to a member.
    pub fn path(&mut self) -> Option<Path> {
        let start = self.at;
        self.take(SCOPE);
        loop {
            self.take(TEMPLATE);
            let last = self.at;
            match (self.peek(0), self.peek(1)) {
                (OPERATOR, _) => self.operator()?,
                (TILDE, name) if name.is_name() => self.at += 2,
                (TYPEOF, PAREN) => self.at = self.code.past(last + 1),
                (name, _) if name.is_name() => self.at += 1,
                _ => return None,
            }
            let arguments = if self.peek(0) == LESS { Some(self.angles()?) } else { None };
            if self.peek(0) != SCOPE || self.peek(1) == STAR {
                return Some(Path { tokens: start..self.at, last, arguments });
            }
            self.at += 1;
        }
    }

    fn operator(&mut self) -> Option<()> {
        self.at += 1;
        if self.peek(0).closes() {
            return None;
        }
        if self.take(TYPEOF) || self.peek(0) != SEMICOLON {
            self.skip();
        }
        while !matches!(self.peek(0), PAREN | SEMICOLON | PAREN_END) {
            match self.peek(0) {
                LESS if self.code.words[self.at - 1].is_name() => _ = self.angles()?,
                word if word.closes() || word == BRACE => return None,
                _ => self.skip(),
            }
        }
        Some(())
    }

    /// Terms that `&&` and `||` join.
    fn constraint(&mut self) -> Option<()> {
        while self.take(REQUIRES) || matches!(self.peek(0), AMPERSAND | BAR) {
            while self.take(AMPERSAND) || self.take(BAR) {}
            if self.take(REQUIRES) {
                self.take(PAREN);
                self.group(BRACE)?;
            } else if !self.take(PAREN) && !self.take(KEYWORD) {
                let path = self.path()?;
                if self.code.spelling(self.code.words[path.last]).starts_with(b"__is_") && path.arguments.is_none() {
                    self.take(PAREN);
                }
            }
        }
        Some(())
    }

    fn prefixes(&mut self) -> Option<()> {
        loop {
            match (self.peek(0), self.peek(1)) {
                (EXTENSION, _) => self.at += 1,
                (EXTERN, LITERAL) => {
                    self.syntax.says |= Says::LINKAGE;
                    self.at += 2;
                }
                (EXTERN, TEMPLATE) => {
                    self.syntax.says |= Says::EXTERN | Says::INSTANTIATED;
                    self.at += 2;
                }
                (TEMPLATE, LESS) => {
                    self.at += 1;
                    self.syntax.template = self.angles()?;
                    self.syntax.says |=
                        if self.syntax.template.is_empty() { Says::SPECIALISED } else { Says::TEMPLATE };
                    if self.peek(0) == REQUIRES {
                        self.constraint()?;
                    }
                }
                (TEMPLATE, _) => {
                    self.syntax.says |= Says::INSTANTIATED;
                    self.at += 1;
                }
                _ => return Some(()),
            }
        }
    }

    fn tag(&mut self) -> Option<Tag> {
        let mut tag = Tag { is_enum: self.take(ENUM), ..Tag::default() };
        tag.is_scoped = self.take(CLASS);
        self.attributes();
        if self.peek(0).is_name() || self.peek(0) == SCOPE {
            tag.path = Some(self.path()?);
        }
        if self.code.spelling(self.peek(0)) == b"final" && matches!(self.peek(1), COLON | BRACE) {
            self.at += 1;
        }
        tag.has_bases = self.take(COLON);
        while tag.has_bases && !matches!(self.peek(0), BRACE | SEMICOLON) {
            match self.peek(0) {
                LESS => _ = self.angles()?,
                word if word.closes() => return None,
                _ => self.skip(),
            }
        }
        tag.body = self.group(BRACE);
        Some(tag)
    }

    /// Whether this path is what is declared, by a declaration that has no type.
    fn needs_no_type(&self, path: &Path, class: Option<Word>) -> bool {
        let words = &self.code.words;
        if matches!(words[path.last], OPERATOR | TILDE) {
            return true;
        }
        if self.peek(0) != PAREN || matches!(self.peek(1), STAR | AMPERSAND) {
            return false;
        }
        if !path.is_qualified() {
            return Some(words[path.last]) == class || words[self.code.past(self.at)] == ARROW;
        }
        words[path.tokens.start..path.last].contains(&words[path.last])
    }

    fn specifiers(&mut self, class: Option<Word>) -> Option<()> {
        loop {
            self.attributes();
            let has_type = self.syntax.says.contains(Says::HAS_TYPE);
            self.syntax.says |= match self.peek(0) {
                TYPEDEF => Says::ALIAS,
                FRIEND => Says::FRIEND,
                STATIC => Says::STATIC,
                EXTERN => Says::EXTERN,
                INLINE => Says::INLINE,
                VIRTUAL => Says::VIRTUAL,
                CONSTEXPR => Says::CONSTEXPR,
                CONST => Says::CONST,
                AUTO => Says::AUTO | Says::NAMED_TYPE | Says::HAS_TYPE,
                VOID => Says::VOID | Says::HAS_TYPE,
                TYPE => Says::HAS_TYPE,
                QUALIFIER => Says::QUALIFIED,
                EXTENSION | TYPENAME => Says::empty(),
                EXPLICIT => {
                    self.at += 1;
                    self.take(PAREN);
                    continue;
                }
                CLASS | ENUM if !has_type => {
                    self.syntax.tag = Some(self.tag()?);
                    self.syntax.says |= Says::NAMED_TYPE | Says::HAS_TYPE;
                    continue;
                }
                word if !has_type && (word.is_name() || matches!(word, SCOPE | TYPEOF)) => {
                    let path = self.path()?;
                    if self.needs_no_type(&path, class) {
                        self.at = path.tokens.start;
                        return Some(());
                    }
                    self.syntax.says |= Says::NAMED_TYPE | Says::HAS_TYPE;
                    self.syntax.says.set(Says::AUTO, word == TYPEOF && self.code.has(path.tokens.clone(), AUTO));
                    self.syntax.named_type = Some(path);
                    continue;
                }
                _ => return Some(()),
            };
            self.at += 1;
        }
    }

    fn declarator(&mut self, depth: usize) -> Option<Declarator> {
        let (start, mut is_pointer) = (self.at, false);
        let mut declarator = loop {
            self.attributes();
            match self.peek(0) {
                STAR | AMPERSAND => (is_pointer, self.at) = (true, self.at + 1),
                CONST | QUALIFIER => self.at += 1,
                PAREN if depth < DEEPEST => {
                    self.at += 1;
                    let inner = self.declarator(depth + 1)?;
                    self.take(PAREN_END).then_some(())?;
                    break inner;
                }
                _ => {
                    let path = self.path()?;
                    if !self.take(SCOPE) {
                        break Declarator { path, ..Declarator::default() };
                    }
                }
            }
        };
        self.attributes();
        if !declarator.is_pointer && declarator.parameters.is_none() {
            declarator.parameters = self.group(PAREN);
        }
        declarator.is_pointer |= is_pointer;
        declarator.is_reference |= self.code.has(start..declarator.path.last, AMPERSAND);
        loop {
            self.attributes();
            match self.peek(0) {
                PAREN | SQUARE => self.skip(),
                CONST | QUALIFIER | AMPERSAND | NOEXCEPT => (declarator.has_suffix, self.at) = (true, self.at + 1),
                _ => return Some(declarator),
            }
        }
    }

    /// What may follow a declarator: a return type, `override`, a constraint, and the name of its symbol.
    fn suffixes(&mut self, declarator: &mut Declarator) -> Option<()> {
        loop {
            self.attributes();
            match self.peek(0) {
                ARROW => {
                    let start = self.at;
                    while !matches!(self.peek(0), BRACE | SEMICOLON | EQUALS | REQUIRES | TRY | COMMA) {
                        match self.peek(0) {
                            LESS => _ = self.angles()?,
                            ATTRIBUTE if self.peek(1) == PAREN && self.peek(2) == PAREN => self.attributes(),
                            word if word.closes() => return None,
                            _ => self.skip(),
                        }
                    }
                    self.syntax.says.set(Says::AUTO, self.code.has(start..self.at, AUTO));
                }
                REQUIRES => self.constraint()?,
                ASM => {
                    self.at += 1;
                    self.group(PAREN)?;
                    self.syntax.says |= Says::ACTS;
                }
                word if matches!(self.code.spelling(word), b"override" | b"final") => {
                    self.syntax.says |= Says::VIRTUAL;
                    self.at += 1;
                }
                _ => return Some(()),
            }
            declarator.has_suffix = true;
        }
    }

    fn body(&mut self) -> Option<()> {
        self.syntax.is_try = self.take(TRY);
        let mut has_more = self.take(COLON);
        while has_more {
            self.path()?;
            self.group(PAREN).or_else(|| self.group(BRACE))?;
            self.take(ELLIPSIS);
            has_more = self.take(COMMA);
        }
        self.syntax.body = Some(self.group(BRACE)?);
        while self.syntax.is_try && self.take(CATCH) {
            self.group(PAREN)?;
            self.group(BRACE)?;
        }
        Some(())
    }

    /// Up to the `;`, or to a `,` before another declarator.
    fn value(&mut self) -> Option<Range<usize>> {
        let (start, is_alone) = (self.at, self.syntax.says.intersects(Says::TEMPLATE | Says::SPECIALISED));
        while self.peek(0) != SEMICOLON && (is_alone || self.peek(0) != COMMA) {
            match self.peek(0) {
                LESS if !is_alone && self.angles().is_some() => {}
                word if word.closes() => return None,
                _ => self.skip(),
            }
        }
        Some(start..self.at)
    }

    /// One name, and then `=` or the end.
    fn alias(&mut self) -> Option<()> {
        self.syntax.says.set(Says::CONCEPT, self.peek(0) == CONCEPT);
        self.at += 1;
        self.take(TYPENAME);
        let path = self.path()?;
        self.attributes();
        self.syntax.says |= if self.peek(0) == EQUALS { Says::ALIAS } else { Says::USING };
        self.syntax.declarators.push(Declarator { path, ..Declarator::default() });
        self.take(ELLIPSIS);
        if self.take(EQUALS) {
            let start = self.at;
            self.syntax.named_type = self.path().filter(|_| self.peek(0) == SEMICOLON);
            self.at = start;
            while self.peek(0) != SEMICOLON && !self.peek(0).closes() {
                self.skip();
            }
        }
        self.take(SEMICOLON).then_some(())
    }

    fn declarators(&mut self) -> Option<()> {
        while !self.take(SEMICOLON) {
            if self.peek(0) == COLON {
                self.syntax.says |= Says::UNNAMED_FIELD;
                self.value()?;
                self.take(COMMA);
                continue;
            }
            let mut declarator = self.declarator(0)?;
            self.suffixes(&mut declarator)?;
            let has_body = declarator.parameters.is_some() && matches!(self.peek(0), BRACE | COLON | TRY);
            if !has_body && matches!(self.peek(0), EQUALS | BRACE | COLON) {
                declarator.initialiser = Some(self.value()?);
            }
            self.syntax.declarators.push(declarator);
            if has_body {
                let defines_class = self.syntax.tag.as_ref().is_some_and(|tag| tag.body.is_some());
                return self.body().filter(|()| self.syntax.declarators.len() == 1 && !defines_class);
            }
            (self.peek(0) == SEMICOLON || self.take(COMMA)).then_some(())?;
        }
        Some(())
    }

    /// `class` is the name of the one that it is a member of. `None` if it is not understood.
    pub fn declaration(mut self, class: Option<Word>) -> Option<Syntax> {
        self.prefixes()?;
        match self.peek(0) {
            USING | CONCEPT => self.alias()?,
            ASSERTION | ASM => {
                self.at += 1;
                self.syntax.says |= Says::ASSERTION;
                (self.take(PAREN) && self.take(SEMICOLON)).then_some(())?;
            }
            _ => {
                self.specifiers(class)?;
                let is_type_alone = self.peek(0) == SEMICOLON;
                (!is_type_alone || self.syntax.tag.is_some() || self.syntax.says.contains(Says::FRIEND))
                    .then_some(())?;
                self.declarators()?;
            }
        }
        Some(Syntax { end: self.at, ..self.syntax })
    }
}
