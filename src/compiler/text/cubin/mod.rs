//! Joins the cubins of parts into the cubin of the whole PTX, byte for byte. What is not understood is refused.
//!
//! This directory uses nothing else of the crate but `whole.rs`, so that `fuzz/` can build it alone.

mod compatibility;
mod join;
mod lines;
mod messages;
mod names;
mod read;
mod rows;
mod write;

pub use compatibility::NEEDS_UNKNOWN;
pub use join::{check_joins, join};
pub use lines::{Lines, Moved, retain_movable};
pub use messages::Messages;
pub use read::Cubin;
