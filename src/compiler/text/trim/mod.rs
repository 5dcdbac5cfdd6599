//! Drops from preprocessed C++ the libraries' declarations that no lookup can find. docs/architecture.md has the rules.

mod bodies;
mod choice;
mod classify;
mod code;
mod conditions;
mod declaration;
mod effects;
mod implied;
mod layout;
mod live;
mod mentions;
mod names;
mod outline;
mod pragmas;
mod syntax;
mod word;
mod write;

use std::ops::Range;

use memchr::memmem;

pub use self::bodies::EMPTIED_MARK;
use self::choice::Choice;
use self::code::Code;
use self::mentions::Lookup;
use self::outline::Outline;
use self::write::Cut;
use super::whole::{InParts, require};

/// Raise this when the same text would be trimmed otherwise.
pub const TRIMMER: &str = "trimmer 1";
/// With these, gcc reads another file, or gives a value that preprocessing changes.
const NEED_THE_SOURCE: [&str; 6] =
    [".incbin", ".include", "__builtin_LINE", "__builtin_COLUMN", "__builtin_FILE", "__builtin_source_location"];

fn holds_any(text: &[u8], parts: &[&str]) -> bool {
    parts.iter().any(|part| memmem::find(text, part.as_bytes()).is_some())
}

pub fn is_python_package(path: &[u8]) -> bool {
    holds_any(path, &["site-packages/", "dist-packages/"])
}

/// Python's own headers and its packages' come by `-I`, from wherever it is installed.
pub fn is_pythons(path: &[u8]) -> bool {
    is_python_package(path) || holds_any(path, &["/include/python3."])
}

/// Who reads a text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// For a C++ source. It has whether gcc is asked for the warnings that need the source's own layout.
    Gcc { warns_of_layout: bool },
    /// `cudafe++`, and then gcc with the stub that `cicc` writes.
    Host,
    /// `cicc`, which emits no host code.
    Device,
}

/// `libraries` are the directories that hold libraries' headers, besides the system's, as the line markers spell them.
pub fn trim(text: &[u8], side: Side, libraries: &[String]) -> InParts<Vec<u8>> {
    let is_library = |quoted: &[u8]| {
        let path = quoted.get(1..).unwrap_or_default();
        let holds =
            |directory: &String| path.strip_prefix(directory.as_bytes()).is_some_and(|rest| rest.starts_with(b"/"));
        libraries.iter().any(holds) || is_pythons(path)
    };
    let code = Code::read(text, is_library)?;
    require(code.markers.first().is_some_and(|marker| marker.bytes.start == 0), "it has no line markers")?;
    let may_lose_warning = side == Side::Gcc { warns_of_layout: true } && layout::may_mislead(&code);
    require(!may_lose_warning, "gcc may warn of its indentation or of a macro, which it does only for the source")?;
    let outline = Outline::of(&code)?;
    let trimmed = write::write(&code, &cuts(&outline, &Choice::of(&Lookup::new(&outline), side)));
    let needs_source = matches!(side, Side::Gcc { .. }) && holds_any(&trimmed, &NEED_THE_SOURCE);
    require(!needs_source, "it asks for a position or reads a file")?;
    Ok(trimmed)
}

/// Joins those that touch.
fn add_cut(cuts: &mut Vec<Cut>, tokens: Range<usize>) {
    match cuts.last_mut().filter(|last| last.tokens.end == tokens.start && last.filler.is_empty()) {
        Some(last) => last.tokens.end = tokens.end,
        None => cuts.push(Cut { tokens, filler: "" }),
    }
}

fn cuts<'a>(outline: &'a Outline, Choice { stays, is_found, loses_body }: &Choice) -> Vec<Cut<'a>> {
    let (mut cuts, mut blocks) = (Vec::new(), outline.blocks.iter().peekable());
    let mut close_blocks = |cuts: &mut Vec<Cut>, before: usize| {
        while let Some(block) = blocks.next_if(|block| block.tokens.end <= before) {
            let is_emptied = cuts.last().is_some_and(|last| last.tokens == block.inside && last.filler.is_empty());
            if block.may_go && (is_emptied || block.inside.is_empty()) {
                cuts.truncate(cuts.len() - usize::from(is_emptied));
                add_cut(cuts, block.tokens.clone());
            }
        }
    };
    for (id, declaration) in outline.declarations.iter().enumerate() {
        close_blocks(&mut cuts, declaration.tokens.start);
        match &declaration.body {
            _ if declaration.class.is_some_and(|class| !stays[class]) => {}
            _ if !stays[id] => match declaration.stand_in.as_ref().filter(|_| is_found[declaration.entities[0]]) {
                Some(filler) => cuts.push(Cut { tokens: declaration.tokens.clone(), filler }),
                None => add_cut(&mut cuts, declaration.tokens.clone()),
            },
            Some(body) if loses_body[id] => cuts.push(Cut { tokens: body.clone(), filler: bodies::EMPTIED }),
            _ => {}
        }
    }
    close_blocks(&mut cuts, usize::MAX);
    cuts
}

#[cfg(test)]
mod tests;
