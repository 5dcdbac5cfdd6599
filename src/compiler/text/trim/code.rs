//! Preprocessed text as numbered tokens, with its brackets matched and its directives set aside.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::pragmas::Pragma;
use super::word::*;
use crate::compiler::text::markers::{marker, marker_flags};
use crate::compiler::text::tokens::{Kind, Token, tokens};
use crate::compiler::text::whole::{InParts, require};

/// So many `END`s follow the last token, so that looking ahead needs no test.
const PADDING: usize = 4;
const ODD_MARKER: &str = "a line marker is not understood";
const UNBALANCED: &str = "its brackets do not match";

/// Whose code a file holds. Only a library's may go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    System,
    /// A library about which the compiler still warns.
    Library,
    #[default]
    Project,
}

/// A file keeps the owner that it had when it was entered: a system header's macro or a `#line` changes nothing.
#[derive(Default)]
pub struct Owners {
    pub now: Owner,
    includers: Vec<Owner>,
}

impl Owners {
    /// `is_library` is asked about each path, in quotes, that is not a system header's.
    pub fn pass(&mut self, line_marker: &[u8], is_library: impl Fn(&[u8]) -> bool) -> InParts<()> {
        let ((_, file), flags) = marker(line_marker).zip(marker_flags(line_marker)).ok_or(ODD_MARKER)?;
        let ([b' ', b'1' | b'2', kind @ ..] | kind) = flags.trim_ascii_end();
        let has_known_flags = matches!(kind, b"" | b" 3" | b" 3 4");
        require(has_known_flags && matches!(file, [] | [b'"', .., b'"']), ODD_MARKER)?;
        if flags.contains(&b'1') {
            self.includers.push(self.now);
            let other = || if is_library(file) { Owner::Library } else { Owner::Project };
            self.now = if flags.contains(&b'3') { Owner::System } else { other() };
        } else if flags.contains(&b'2') {
            self.now = self.includers.pop().ok_or(ODD_MARKER)?;
        }
        Ok(())
    }
}

pub struct Marker<'a> {
    /// With its line's end.
    pub bytes: Range<usize>,
    pub line: u32,
    /// In quotes.
    pub file: &'a [u8],
    pub flags: &'a [u8],
    pub owner: Owner,
}

pub struct Directive {
    pub bytes: Range<usize>,
    /// The token that follows it.
    pub before: usize,
    pub pragma: Pragma,
}

pub struct Code<'a> {
    pub text: &'a [u8],
    /// The first and the last few are `END`.
    pub words: Vec<Word>,
    starts: Vec<u32>,
    /// For each bracket, the place of the other.
    partners: Vec<u32>,
    pub markers: Vec<Marker<'a>>,
    pub directives: Vec<Directive>,
    /// Each owner, from the token on at which it takes over.
    owners: Vec<(usize, Owner)>,
    names: FxHashMap<&'a [u8], Word>,
    spellings: Vec<&'a [u8]>,
}

/// The token that two or three symbols make, and how many more bytes it takes.
fn joined(rest: &[u8]) -> InParts<(Word, usize)> {
    Ok(match rest {
        [b':', b':', ..] => (SCOPE, 1),
        [b'-', b'>', ..] => (ARROW, 1),
        [b'.', b'.', b'.', ..] => (ELLIPSIS, 2),
        [b'<', b'<', ..] => (SHIFT, 1),
        [b'<', b'=', b'>', ..] => (PAIR, 2),
        [b'<' | b'>' | b'=' | b'!', b'=', ..] | [b'-', b'-', ..] => (PAIR, 1),
        [b'<', b'%', ..] | [b':', b'>', ..] | [b'\\' | b'#' | b'@' | b'`' | 0, ..] => {
            return Err("it has a digraph or a stray character".into());
        }
        _ => (Word(rest[0].into()), 0),
    })
}

/// Whether a literal ends only because its line does.
fn is_open(literal: &Token, text: &[u8]) -> bool {
    let goes_on = || tokens(&[literal.text, b" "].concat()).next().is_some_and(|longer| longer.text != literal.text);
    matches!(text.get(literal.end()), None | Some(b'\n')) && goes_on()
}

impl<'a> Code<'a> {
    pub fn read(text: &'a [u8], is_library: impl Fn(&[u8]) -> bool) -> InParts<Self> {
        require(text.len() < 1 << 30, "it is larger than a gigabyte")?;
        let room = || Vec::with_capacity(text.len() / 5);
        let keywords = SPELT.iter().flat_map(|(word, all)| all.split(' ').map(|one| (one.as_bytes(), *word)));
        let mut code = Self {
            text,
            words: Vec::with_capacity(text.len() / 5),
            starts: room(),
            partners: room(),
            markers: Vec::new(),
            directives: Vec::new(),
            owners: vec![(0, Owner::Project)],
            names: keywords.collect(),
            spellings: vec![b""; FIRST_NAME as usize],
        };
        code.push(END, 0);
        let (mut open, mut owners, mut taken) = (Vec::new(), Owners::default(), 0);
        for token in tokens(text) {
            let word = match token.kind {
                Kind::Symbol if token.start < taken => continue,
                Kind::Symbol => {
                    let (word, more) = joined(&text[token.start..])?;
                    taken = token.end() + more;
                    word
                }
                Kind::Word if token.is_name() => code.intern(token.text),
                Kind::Word => NUMBER,
                Kind::Literal if is_open(&token, text) => return Err("a quote is not closed".into()),
                Kind::Literal => LITERAL,
                Kind::Comment => return Err("it has comments".into()),
                Kind::Directive => {
                    code.add_directive(token.start..token.end(), &mut owners, &is_library)?;
                    continue;
                }
            };
            let at = code.push(word, token.start);
            if word.opens() {
                open.push(at);
            } else if word.closes() {
                let opener = open.pop().ok_or(UNBALANCED)?;
                let pair = (code.words[opener], word);
                require(matches!(pair, (PAREN, PAREN_END) | (SQUARE, SQUARE_END) | (BRACE, BRACE_END)), UNBALANCED)?;
                (code.partners[opener], code.partners[at]) = (at as u32, opener as u32);
            }
        }
        require(open.is_empty(), UNBALANCED)?;
        (0..PADDING).for_each(|_| _ = code.push(END, text.len()));
        Ok(code)
    }

    fn push(&mut self, word: Word, start: usize) -> usize {
        self.words.push(word);
        self.starts.push(start as u32);
        self.partners.push(0);
        self.words.len() - 1
    }

    fn intern(&mut self, spelling: &'a [u8]) -> Word {
        *self.names.entry(spelling).or_insert_with(|| {
            self.spellings.push(spelling);
            Word(self.spellings.len() as u32 - 1)
        })
    }

    fn add_directive(
        &mut self,
        bytes: Range<usize>,
        owners: &mut Owners,
        is_library: impl Fn(&[u8]) -> bool,
    ) -> InParts<()> {
        let (text, before) = (&self.text[bytes.clone()], self.words.len());
        let Some(flags) = marker_flags(text) else {
            self.directives.push(Directive { bytes, before, pragma: Pragma::of(text)? });
            return Ok(());
        };
        let (line, file) = marker(text).ok_or(ODD_MARKER)?;
        owners.pass(text, is_library)?;
        if self.owners.last().is_some_and(|(_, last)| *last != owners.now) {
            self.owners.push((before, owners.now));
        }
        let bytes = bytes.start..self.text.len().min(bytes.end + 1);
        self.markers.push(Marker { bytes, line, file, flags, owner: owners.now });
        Ok(())
    }

    /// The places of all its tokens.
    pub fn all(&self) -> Range<usize> {
        1..self.words.len() - PADDING
    }

    pub fn count_words(&self) -> usize {
        self.spellings.len()
    }

    pub fn word_for(&self, spelling: &[u8]) -> Option<Word> {
        self.names.get(spelling).copied().filter(|word| word.is_name())
    }

    /// Of a name.
    pub fn spelling(&self, word: Word) -> &'a [u8] {
        self.spellings[word.index()]
    }

    pub fn start(&self, at: usize) -> usize {
        self.starts[at] as usize
    }

    pub fn end(&self, at: usize) -> usize {
        self.start(at) + self.token(at).len() + joined(&self.text[self.start(at)..]).map_or(0, |(_, more)| more)
    }

    /// Of two symbols in one, it is the first.
    pub fn token(&self, at: usize) -> &'a [u8] {
        tokens(&self.text[self.start(at)..]).next().map_or(b"", |token| token.text)
    }

    /// Without white space. `None` if a directive lies among them.
    pub fn spelt_out(&self, tokens: &Range<usize>) -> Option<String> {
        let text = str::from_utf8(&self.text[self.start(tokens.start)..self.start(tokens.end)]).ok()?;
        (!text.contains('#')).then(|| text.split_ascii_whitespace().collect())
    }

    pub fn follows_space(&self, at: usize) -> bool {
        self.text[..self.start(at)].last().is_none_or(u8::is_ascii_whitespace)
    }

    pub fn partner(&self, bracket: usize) -> usize {
        self.partners[bracket] as usize
    }

    /// The place after a token, or after the group that it opens.
    pub fn past(&self, at: usize) -> usize {
        1 + if self.words[at].opens() { self.partner(at) } else { at }
    }

    /// The places in a range that are inside none of its brackets.
    pub fn outermost(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let first = Some(range.start).filter(|at| *at < range.end);
        std::iter::successors(first, move |at| Some(self.past(*at)).filter(|next| *next < range.end))
    }

    pub fn has(&self, range: Range<usize>, word: Word) -> bool {
        self.words[range].contains(&word)
    }

    fn owner_at(&self, at: usize) -> Owner {
        self.owners[self.owners.partition_point(|(first, _)| *first <= at) - 1].1
    }

    /// If several have a part in it, the one with the most to say.
    pub fn owner(&self, range: &Range<usize>) -> Owner {
        let later = &self.owners[self.owners.partition_point(|(first, _)| *first <= range.start)..];
        let later = later.iter().take_while(|(first, _)| *first < range.end).map(|(_, owner)| *owner);
        later.fold(self.owner_at(range.start), Owner::max)
    }

    /// Those that come before any token of the range.
    pub fn directives_in(&self, range: &Range<usize>) -> &[Directive] {
        let rest = &self.directives[self.directives.partition_point(|one| one.before < range.start)..];
        &rest[..rest.iter().take_while(|one| one.before < range.end).count()]
    }
}
