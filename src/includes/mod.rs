//! What a compile looked for: the names in its files' directives, and the one rule for the lookups that they cause.

mod depfile;
mod directives;
mod lookups;
mod pasting;
mod presence;
#[cfg(test)]
pub mod suite;

pub use depfile::parse_depfile;
pub use directives::{Directives, HeaderName, may_answer, names_in_flag, spliced, suffixes};
pub use lookups::{CommandLine, Files, Lookups, Opened, directory_of, join};
pub use pasting::Pieces;
pub use presence::Presence;
