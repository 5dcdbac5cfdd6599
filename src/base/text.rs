//! The user's files as text, and locations in them.

use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

#[derive(Debug)]
pub struct Text {
    pub name: String,
    pub body: String,
    /// It may contain secrets, so messages give line numbers but never quote it.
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

/// Where a value was written. A default has no location.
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

    pub fn is_same_place(&self, other: &Self) -> bool {
        self.place().zip(other.place()).is_some_and(|((a, at), (b, there))| a.name == b.name && at == there)
    }

    /// Narrows to the first occurrence of `word` inside this span.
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

impl<T> Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
