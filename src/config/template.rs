//! A manifest's text with placeholders, such as `{cuda}`. Other braces stay, as a shell has its own uses for them.

use std::collections::BTreeMap;

use crate::base::{Result, Spanned};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placeholder {
    Cuda,
    Capabilities,
    CMake,
    Torch,
    Digits,
    Gencode,
}

impl Placeholder {
    /// Whether its value is several flags, none of which needs quotes.
    pub(super) fn is_flags(self) -> bool {
        self == Self::Gencode
    }
}

const NAMES: [(&str, Placeholder); 6] = [
    ("cuda", Placeholder::Cuda),
    ("capabilities", Placeholder::Capabilities),
    ("capabilities:cmake", Placeholder::CMake),
    ("capabilities:torch", Placeholder::Torch),
    ("capabilities:digits", Placeholder::Digits),
    ("capabilities:gencode", Placeholder::Gencode),
];

pub type Values = BTreeMap<Placeholder, String>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Piece {
    Character(char),
    Value(Placeholder),
}

#[derive(Clone, Debug)]
pub struct Template {
    pub(super) pieces: Vec<Piece>,
}

/// The name between the braces that `text` starts with, if it is meant for us.
fn name_at(text: &str) -> Option<&str> {
    let rest = text.strip_prefix('{')?;
    let name = &rest[..rest.find(|c: char| !c.is_ascii_alphanumeric() && !":-_".contains(c))?];
    let is_ours = ["cuda", "capabilities"].contains(&name.split(':').next()?);
    (is_ours && rest[name.len()..].starts_with('}')).then_some(name)
}

impl Template {
    pub fn parse(text: &Spanned<String>) -> Result<Self> {
        let (mut pieces, mut rest) = (Vec::new(), text.as_str());
        while let Some(first) = rest.chars().next() {
            let doubled =
                rest.strip_prefix('{').and_then(name_at).filter(|name| rest[name.len() + 3..].starts_with('}'));
            let is_shells = pieces.last() == Some(&Piece::Character('$'));
            let length = match (doubled, name_at(rest).filter(|_| !is_shells)) {
                (Some(name), _) => {
                    pieces.extend(rest[1..name.len() + 3].chars().map(Piece::Character));
                    name.len() + 4
                }
                (_, Some(name)) => {
                    let Some((_, known)) = NAMES.iter().find(|(known, _)| *known == name) else {
                        let error = invalid!("there is no placeholder {{{name}}}").at(&text.origin.narrow(name), "");
                        return Err(error.suggest(name, NAMES.map(|(known, _)| known)));
                    };
                    pieces.push(Piece::Value(*known));
                    name.len() + 2
                }
                _ => {
                    pieces.push(Piece::Character(first));
                    first.len_utf8()
                }
            };
            rest = &rest[length..];
        }
        Ok(Self { pieces })
    }

    /// As a program's arguments.
    pub(super) fn words(&self, values: &Values) -> Vec<String> {
        match self.pieces[..] {
            [Piece::Value(only)] if only.is_flags() => values[&only].split(' ').map(str::to_owned).collect(),
            _ => vec![self.fill(values)],
        }
    }

    pub fn fill(&self, values: &Values) -> String {
        let mut text = String::new();
        for piece in &self.pieces {
            match piece {
                Piece::Character(character) => text.push(*character),
                Piece::Value(placeholder) => text += &values[placeholder],
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str) -> Result<String> {
        let values = NAMES.map(|(name, placeholder)| (placeholder, format!("<{name}>"))).into();
        Ok(Template::parse(&Spanned::by_default(text.to_owned()))?.fill(&values))
    }

    #[test]
    fn only_our_names_are_replaced() {
        assert_eq!(filled("é{cuda}/{capabilities:torch}}").unwrap(), "é<cuda>/<capabilities:torch>}");
        assert_eq!(filled("{{cuda}} {{cuda}").unwrap(), "{cuda} {<cuda>");
        for text in ["${cuda} ${cuda:-x}", "{} {a,b} {print} {cuda,hip} {cuda", "{cudas}"] {
            assert_eq!(filled(text).unwrap(), text);
        }
        assert!(filled("{capabilities:cmak}").unwrap_err().advice().contains("capabilities:cmake"));
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_placeholder_after_any_text_is_filled(text in "(cuda|capabilities|é|[{}$ ]){0,10}") {
            assert!(filled(&format!("{text} {{cuda}}")).unwrap().ends_with(" <cuda>"));
        }
    }
}
