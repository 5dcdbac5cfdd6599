//! The one error type: a kind, a message, locations in the user's files, and suggested fixes.

use std::fmt;

use codespan_reporting::diagnostic::{Diagnostic, Label, Severity};
use codespan_reporting::files::SimpleFiles;
use codespan_reporting::term::{self, termcolor::Buffer};

use super::Origin;
use super::secrets::masked;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in what the user wrote or asked for.
macro_rules! invalid {
    ($($format:tt)*) => { $crate::base::Error::new($crate::base::Kind::Invalid, format!($($format)*)) };
}

/// An error in a build, a check, the network or the machine.
macro_rules! failed {
    ($($format:tt)*) => { $crate::base::Error::new($crate::base::Kind::Failed, format!($($format)*)) };
}

macro_rules! strings {
    ($($item:expr),* $(,)?) => { vec![$($item.to_string()),*] };
}

/// Serializes a type as a string, through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Invalid,
    Failed,
    /// An input or a store entry changed during the build, and restarting the build fixes it.
    Stale,
}

#[derive(Clone, Debug)]
pub struct Error(Box<Report>);

#[derive(Clone, Debug)]
struct Report {
    kind: Kind,
    message: String,
    labels: Vec<(Origin, String)>,
    output: String,
    help: Vec<String>,
}

impl Error {
    pub fn new(kind: Kind, message: String) -> Self {
        Self(Box::new(Report { kind, message, labels: Vec::new(), output: String::new(), help: Vec::new() }))
    }

    pub fn at(mut self, origin: &Origin, label: impl Into<String>) -> Self {
        match origin.place() {
            Some((text, _)) if text.private => return self.context(origin),
            Some(_) => self.0.labels.push((origin.clone(), label.into())),
            None => {}
        }
        self
    }

    pub fn points_at(&self, origin: &Origin) -> bool {
        self.0.labels.iter().any(|(known, _)| known.is_same_place(origin))
    }

    /// A fact that has no place in a file. It is said once.
    pub fn note(mut self, text: impl fmt::Display) -> Self {
        let line = format!("note: {text}\n");
        if !self.0.output.contains(&line) {
            self.0.output.insert_str(0, &line);
        }
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help.push(help.into());
        self
    }

    /// Suggests the closest of `known`, or lists them all.
    pub fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        match nearest(wrong, known.iter().copied()) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None if known.is_empty() => self,
            None => self.help(format!("choose from: {}", known.join(", "))),
        }
    }

    /// Attaches what a tool printed.
    pub fn with_output(mut self, output: impl Into<String>) -> Self {
        self.0.output = output.into();
        self
    }

    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.0.message = format!("{doing}: {}", self.0.message);
        self
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// Its fixes on one line.
    pub fn advice(&self) -> String {
        masked(&self.0.help.join(", "))
    }

    pub fn output(&self) -> &str {
        &self.0.output
    }

    pub fn render(&self, severity: Severity, color: bool) -> String {
        let mut files = SimpleFiles::new();
        let mut names: Vec<&str> = Vec::new();
        let mut labels = Vec::new();
        for (origin, label) in &self.0.labels {
            let Some((text, span)) = origin.place() else { continue };
            let id = names.iter().position(|name| *name == text.name).unwrap_or_else(|| {
                names.push(&text.name);
                files.add(&text.name, &text.body)
            });
            labels.push(Label::primary(id, span).with_message(label));
        }
        let diagnostic = Diagnostic::new(severity).with_message(&self.0.message).with_labels(labels);
        let mut buffer = if color { Buffer::ansi() } else { Buffer::no_color() };
        let head = match term::emit_to_write_style(&mut buffer, &term::Config::default(), &files, &diagnostic) {
            Ok(()) => String::from_utf8_lossy(buffer.as_slice()).trim_end().to_owned(),
            Err(_) => format!("error: {}", self.0.message),
        };
        let mut parts = vec![head];
        let output = self.0.output.trim_end();
        if !output.is_empty() {
            parts.push(output.to_owned());
        }
        parts.extend(self.0.help.iter().map(|help| format!("help: {help}")));
        masked(&parts.join("\n"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&masked(&self.0.message))
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        let mut source = error.source();
        while let Some(cause) = source {
            let text = cause.to_string();
            if !message.contains(&text) {
                message = format!("{message}: {text}");
            }
            source = cause.source();
        }
        Self::new(Kind::Failed, message)
    }
}

pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase().replace('_', "-");
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name))
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
