//! Splits preprocessed C++ into tokens, as far as is needed to tell code from literals and to match brackets.

use memchr::{memchr, memmem};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A name, a keyword or a number.
    Word,
    /// A string or a character, raw strings included.
    Literal,
    Comment,
    /// A whole line that starts with `#`.
    Directive,
    /// One character of any other kind.
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub start: usize,
    pub text: &'a [u8],
}

impl Token<'_> {
    pub fn is(&self, text: &str) -> bool {
        self.text == text.as_bytes()
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    /// A word that is no number.
    pub fn is_name(&self) -> bool {
        self.kind == Kind::Word && !self.text[0].is_ascii_digit()
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// 1 for an opening bracket, and -1 for a closing one.
    pub fn nesting(&self) -> i32 {
        match self.text {
            b"(" | b"[" | b"{" => 1,
            b")" | b"]" | b"}" => -1,
            _ => 0,
        }
    }
}

#[derive(Clone)]
pub struct Tokens<'a> {
    text: &'a [u8],
    at: usize,
    is_line_start: bool,
    splits_directives: bool,
}

pub fn tokens(text: &[u8]) -> Tokens<'_> {
    Tokens { text, at: 0, is_line_start: true, splits_directives: false }
}

/// For a source, whose directives hold macros and open comments. Its `#` is a symbol like any other.
pub fn source_tokens(text: &[u8]) -> Tokens<'_> {
    Tokens { splits_directives: true, ..tokens(text) }
}

/// Whether any of these words occurs outside comments.
pub fn mentions(text: &[u8], words: &[&str]) -> bool {
    let has_one = |text: &[u8]| words.iter().any(|word| memmem::find(text, word.as_bytes()).is_some());
    has_one(text) && source_tokens(text).any(|token| token.kind != Kind::Comment && has_one(token.text))
}

/// The bytes of a string literal as the front end writes it, which is with simple and octal escapes.
pub fn unquoted(literal: &[u8]) -> Vec<u8> {
    let (mut rest, mut bytes) = (literal.get(1..literal.len().saturating_sub(1)).unwrap_or_default(), Vec::new());
    while let [first, after @ ..] = rest {
        let digits = after.iter().take(3).take_while(|byte| matches!(byte, b'0'..=b'7'));
        let (byte, length) = match (first, after.first(), digits.clone().count()) {
            (b'\\', Some(letter), 0) => {
                (b"abtnvfr".iter().position(|one| one == letter).map_or(*letter, |at| at as u8 + 7), 1)
            }
            (b'\\', _, length) => (digits.fold(0, |value: u8, digit| value.wrapping_mul(8) | (digit - b'0')), length),
            _ => (*first, 0),
        };
        bytes.push(byte);
        rest = &after[length..];
    }
    bytes
}

/// The length of the bracketed group that `tokens` starts with.
pub fn group_length(tokens: &[Token]) -> usize {
    let mut depth = 0;
    let is_end = |token: &Token| {
        depth += token.nesting();
        depth <= 0
    };
    tokens.iter().position(is_end).map_or(tokens.len(), |end| end + 1)
}

fn is_word_byte(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | 0x80..)
}

pub fn line_length(text: &[u8]) -> usize {
    memchr(b'\n', text).unwrap_or(text.len())
}

fn through(text: &[u8], from: usize, end: &[u8]) -> usize {
    memmem::find(&text[from..], end).map_or(text.len(), |at| from + at + end.len())
}

/// A quote that is not closed ends with its line.
fn quoted_length(text: &[u8]) -> usize {
    let mut at = 1;
    while at < text.len() && text[at] != b'\n' {
        if text[at] == text[0] {
            return at + 1;
        }
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    at.min(text.len())
}

fn word_length(text: &[u8]) -> usize {
    let (is_number, mut at) = (text[0].is_ascii_digit(), 1);
    while at < text.len() && (is_word_byte(text[at]) || is_number && matches!(text[at], b'\'' | b'.')) {
        at += 1;
    }
    at
}

/// `None` unless the word that takes up `prefix` bytes opens a raw string.
fn raw_string_length(text: &[u8], prefix: usize) -> Option<usize> {
    if text.get(prefix) != Some(&b'"') || !matches!(&text[..prefix], b"R" | b"LR" | b"uR" | b"UR" | b"u8R") {
        return None;
    }
    let open = prefix + memchr(b'(', &text[prefix..])?;
    Some(through(text, open + 1, &[b")", &text[prefix + 1..open], b"\""].concat()))
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        while self.text.get(self.at)?.is_ascii_whitespace() {
            self.is_line_start |= self.text[self.at] == b'\n';
            self.at += 1;
        }
        let (start, rest) = (self.at, &self.text[self.at..]);
        let (kind, length) = match rest {
            [b'#', ..] if self.is_line_start && !self.splits_directives => (Kind::Directive, line_length(rest)),
            [b'/', b'/', ..] => (Kind::Comment, line_length(rest)),
            [b'/', b'*', ..] => (Kind::Comment, through(rest, 2, b"*/")),
            [b'"' | b'\'', ..] => (Kind::Literal, quoted_length(rest)),
            [first, ..] if is_word_byte(*first) => {
                let length = word_length(rest);
                raw_string_length(rest, length).map_or((Kind::Word, length), |whole| (Kind::Literal, whole))
            }
            _ => (Kind::Symbol, 1),
        };
        (self.at, self.is_line_start) = (start + length, false);
        Some(Token { kind, start, text: &rest[..length] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_and_comments_hide_what_they_hold() {
        let text = "a 1'000 '\"' \"b\\\"{\" u8R\"x()\"\n# 1)x\" /* ' */ FOOR\"(\"\n #pragma x\n}";
        let found: Vec<_> = tokens(text.as_bytes()).map(|token| str::from_utf8(token.text).unwrap()).collect();
        let raw = "u8R\"x()\"\n# 1)x\"";
        assert_eq!(found, ["a", "1'000", "'\"'", "\"b\\\"{\"", raw, "/* ' */", "FOOR", "\"(\"", "#pragma x", "}"]);
    }

    #[test]
    fn escapes_are_undone() {
        assert_eq!(unquoted(br#""a\n\\\"\'\303\2511\0""#), b"a\n\\\"'\xc3\xa91\0");
    }

    #[test]
    fn a_comment_mentions_nothing() {
        let has = |text: &str| mentions(text.as_bytes(), &["__DATE__"]);
        assert!(has("#define D __DATE__") && has("puts(\"/*\"); f(__DATE__);") && !has("// __DATE__\n/* __DATE__ */"));
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn only_white_space_lies_between_tokens(text in "(R\"|\\(|\\)|\"|'|\\\\|/|\\*|#|\n| |1|é){0,14}") {
            let mut at = 0;
            for token in tokens(text.as_bytes()) {
                assert!(text.as_bytes()[at..token.start].trim_ascii().is_empty() && !token.text.is_empty());
                at = token.end();
            }
            assert!(text.as_bytes()[at..].trim_ascii().is_empty());
        }
    }
}
