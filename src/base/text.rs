//! The user's files as text, and places in them.

use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::{Error, Result};

#[derive(Debug)]
pub struct Text {
    pub name: String,
    pub body: String,
    /// Messages name its lines but never quote them.
    pub private: bool,
    /// The offset of each newline, found on first use.
    newlines: OnceLock<Vec<usize>>,
}

impl Text {
    pub fn new(name: impl Into<String>, body: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), body: body.into(), private: false, newlines: OnceLock::new() })
    }

    pub fn private(&self) -> Arc<Self> {
        Arc::new(Self { name: self.name.clone(), body: self.body.clone(), private: true, newlines: OnceLock::new() })
    }

    /// Reads a file as editors save it: UTF-8, with or without a mark, or UTF-16 with one.
    pub fn read(path: &Path, name: &str) -> Result<Arc<Self>> {
        let bytes = std::fs::read(path).map_err(|error| invalid!("cannot read {name}: {error}"))?;
        let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
            let units: Vec<u16> = rest.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
            String::from_utf16(&units).map_err(|_| invalid!("{name} is not valid UTF-16").help("save it as UTF-8"))
        };
        let body = match bytes.as_slice() {
            [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes)?,
            [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes)?,
            [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).map_err(|error| {
                let line = 1 + rest[..error.utf8_error().valid_up_to()].iter().filter(|b| **b == b'\n').count();
                invalid!("{name}:{line}: this line is not UTF-8").help("save the file as UTF-8")
            })?,
        };
        // A file with carriage returns alone ends its lines with them.
        Ok(Self::new(name, if body.contains('\n') { body } else { body.replace('\r', "\n") }))
    }

    pub fn origin(self: &Arc<Self>, span: Range<usize>) -> Origin {
        let end = self.body.ceil_char_boundary(span.end);
        Origin(Some((self.clone(), self.body.floor_char_boundary(span.start).min(end)..end)))
    }

    fn line_number(&self, offset: usize) -> usize {
        let newlines = self.newlines.get_or_init(|| memchr::memchr_iter(b'\n', self.body.as_bytes()).collect());
        1 + newlines.partition_point(|newline| *newline < offset)
    }

    /// The whole of a line, counted from 1.
    pub fn line(self: &Arc<Self>, number: usize) -> Origin {
        let mut lines = self.body.split_inclusive('\n');
        let start: usize = lines.by_ref().take(number.saturating_sub(1)).map(str::len).sum();
        self.origin(start..start + lines.next().map_or(0, |line| line.trim_end().len()))
    }
}

/// Where a value was written. A default has no place.
#[derive(Clone, Debug, Default)]
pub struct Origin(Option<(Arc<Text>, Range<usize>)>);

impl Origin {
    /// A value given on the command line.
    pub fn argument(flag: &str, value: &str) -> Self {
        Text::new(flag, value).origin(0..value.len())
    }

    pub fn place(&self) -> Option<(&Text, Range<usize>)> {
        self.0.as_ref().map(|(text, span)| (&**text, span.clone()))
    }

    /// Narrows to the first `word` inside this place.
    pub fn narrow(&self, word: &str) -> Self {
        let Some((text, span)) = &self.0 else { return Self(None) };
        match text.body[span.clone()].find(word) {
            Some(at) => text.origin(span.start + at..span.start + at + word.len()),
            None => self.clone(),
        }
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.place() {
            None => f.write_str("default"),
            Some((text, _)) if text.name.starts_with("--") => f.write_str(&text.name),
            Some((text, span)) => write!(f, "{}:{}", text.name, text.line_number(span.start)),
        }
    }
}

/// A value, and where it was set.
#[derive(Clone, Debug, Default)]
pub struct Spanned<T> {
    pub value: T,
    pub origin: Origin,
}

impl<T> Spanned<T> {
    pub fn new(value: T, origin: &Origin) -> Self {
        Self { value, origin: origin.clone() }
    }

    pub fn by_default(value: T) -> Self {
        Self { value, origin: Origin::default() }
    }
}

impl Spanned<String> {
    pub fn parse<T: std::str::FromStr<Err = Error>>(&self) -> Result<Spanned<T>> {
        Ok(Spanned::new(self.value.parse().map_err(|error: Error| error.at(&self.origin, ""))?, &self.origin))
    }
}

impl<T> Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
