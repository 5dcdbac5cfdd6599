//! The user's files as a build meets them. A file that nothing names is never listed, hashed or copied.

mod file;
mod glob;
mod reading;
mod snapshot;
#[cfg(test)]
pub mod testing;
mod track;
mod view;
mod workspace;

pub use file::SourceFile;
pub use glob::{Matches, Walker};
pub use reading::{FlagUse, Reading};
pub use snapshot::{Snapshot, Staged, Wanted};
pub use track::{Tracked, Tracker, missing_names, outside};
pub use view::{INPUTS, PROJECT, View};
pub use workspace::{Place, Workspace};
