//! Drops from preprocessed C++ the libraries' declarations that no lookup can find. docs/architecture.md has the rules.

mod angles;
mod bodies;
mod choice;
mod classify;
mod code;
mod conditions;
mod declaration;
mod effects;
mod functions;
mod implied;
mod layout;
mod live;
mod locals;
mod mentions;
mod names;
mod outline;
mod pragmas;
mod says;
mod syntax;
mod traces;
mod users;
mod variables;
mod warnings;
mod word;
mod write;

use std::ops::Range;

use memchr::memmem;

pub use self::bodies::{EMPTIED, EMPTIED_MARK, NO_LAUNCH};
use self::choice::Choice;
pub use self::choice::Side;
use self::code::Code;
pub use self::layout::{LAYOUT_WARNINGS, Layout};
use self::mentions::Lookup;
use self::outline::Outline;
pub use self::warnings::hold_for_source;
use self::write::Cut;
use super::tokens::unquoted;
use super::whole::{InParts, require};

/// Raise this when the same text would be trimmed otherwise.
pub const TRIMMER: &str = "trimmer 3";
/// Preprocessing may change what these give.
const COLUMNS: [&str; 2] = ["__builtin_COLUMN", "__builtin_source_location"];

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

/// Whether a path, in quotes, is in one of these directories or is Python's.
pub fn is_in(libraries: &[String], quoted: &[u8]) -> bool {
    let path = quoted.get(1..).unwrap_or_default();
    let holds = |directory: &String| path.strip_prefix(directory.as_bytes()).is_some_and(|rest| rest.starts_with(b"/"));
    libraries.iter().any(holds) || is_pythons(path)
}

/// Whether an `asm` has the assembler read a file.
fn reads_a_file(code: &Code) -> bool {
    let reads = |asm: usize| {
        let open = (asm..code.all().end).find(|at| code.words[*at] == word::PAREN)?;
        let literals = (open..code.partner(open)).filter(|at| code.words[*at] == word::LITERAL);
        let text = Vec::from_iter(literals.flat_map(|at| unquoted(code.token(at)))).to_ascii_lowercase();
        Some(holds_any(&text, &[".incbin", ".include"]))
    };
    code.all().filter(|at| code.words[*at] == word::ASM).any(|asm| reads(asm).unwrap_or(true))
}

/// `libraries` are the directories that hold libraries' headers, besides the system's, as the line markers spell them.
pub fn trim(text: &[u8], side: Side, libraries: &[String]) -> InParts<Vec<u8>> {
    let code = Code::read(text, |path| is_in(libraries, path))?;
    require(code.markers.first().is_some_and(|marker| marker.bytes.start == 0), "it has no line markers")?;
    require(side != Side::Gcc || !reads_a_file(&code), "the assembler reads a file for it")?;
    require(side != Side::Gcc || !layout::is_asked_for(&code), "a pragma may ask for a warning about its layout")?;
    let outline = Outline::of(&code)?;
    let trimmed = write::write(&code, &cuts(&outline, &Choice::of(&Lookup::new(&outline), side)), side)?;
    require(side != Side::Gcc || !holds_any(&trimmed, &COLUMNS), "it asks for a column of the source")?;
    Ok(trimmed)
}

/// Whether a trimmed text's code may depend on its line markers.
pub fn asks_for_line(text: &[u8]) -> bool {
    holds_any(text, &["__builtin_LINE", "__builtin_FILE"])
}

/// `text` is what `-E -fdirectives-only` makes of the source.
pub fn read_layout(text: &[u8], libraries: &[String]) -> Layout {
    layout::read(text, |path| is_in(libraries, path)).unwrap_or(Layout::UNKNOWN)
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
            Some(body) if loses_body[id] => cuts.push(Cut { tokens: body.clone(), filler: EMPTIED }),
            _ => {}
        }
    }
    close_blocks(&mut cuts, usize::MAX);
    cuts
}

#[cfg(test)]
mod tests;
