//! The user's files as a build meets them. A file that nothing names is never listed, hashed or copied.

mod depfile;
mod directives;
mod file;
mod glob;
mod pasting;
mod presence;
mod reading;
mod snapshot;
#[cfg(test)]
pub mod testing;
mod track;
mod view;
mod workspace;

pub use depfile::parse_depfile;
pub use directives::{Directives, HeaderName, names_in_flag, spliced};
pub use file::SourceFile;
pub use glob::{Matches, Walker};
pub use pasting::Pieces;
pub use presence::Presence;
pub use reading::{FlagUse, Reading};
pub use snapshot::{Snapshot, Staged, Wanted};
pub use track::{Tracked, Tracker, missing_names, outside};
pub use view::{INPUTS, PROJECT, View};
pub use workspace::{Place, Workspace};
