//! The tags of an index's page.

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};

pub struct Tag(StartTag<()>);

impl Tag {
    pub fn is(&self, name: &str) -> bool {
        self.0.name.as_slice() == name.as_bytes()
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.0.attributes.get(name.as_bytes())?).ok()
    }
}

/// The start tags, with names in lower case and entities decoded.
pub fn tags(page: &str) -> impl Iterator<Item = Tag> {
    let mut emitter = DefaultEmitter::default();
    // So that the text of a script gives no tags.
    emitter.naively_switch_states(true);
    let tokens = Tokenizer::new_with_emitter(page, emitter).flatten();
    tokens.filter_map(|token| if let Token::StartTag(tag) = token { Some(Tag(tag)) } else { None })
}
