//! gcc, with the assembler and the linker that it starts.

mod call;
mod flags;
mod modules;
mod search;
mod understood;

pub use call::{GccCall, GccDepfile};

#[cfg(test)]
pub(super) use flags::ASSEMBLER;
pub(super) use flags::OTHER;
pub use flags::{GCC, LINKER};
pub use modules::{header_unit_directory, module_root};
pub use search::SearchPaths;
pub use understood::GccFlags;

/// gcc includes it unasked, and says nothing if it is missing.
pub const PREDEFINED: &str = "stdc-predef.h";

/// The text of an `@file`, which has no limit on length.
pub fn response_file<'a>(arguments: impl IntoIterator<Item = &'a String>) -> String {
    let quote = |argument: &String| format!("\"{}\"\n", argument.replace('\\', "\\\\").replace('"', "\\\""));
    arguments.into_iter().map(quote).collect()
}

/// What `-D` asks for, as the lines of a header.
pub fn as_header<'a>(defines: impl IntoIterator<Item = &'a str>) -> String {
    let line = |(name, value)| format!("#define {name} {value}\n");
    defines.into_iter().map(|define| define.split_once('=').unwrap_or((define, "1"))).map(line).collect()
}
