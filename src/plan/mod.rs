//! Turns targets into steps. Listing folders aside, nothing here touches the machine.

mod flags;
mod graph;
mod link;
mod phases;
mod sources;
mod toolchain;
mod unit;

pub use graph::{DRIVER, Graph};
pub use link::Link;
pub use phases::{Names, Phase, Script};
pub use sources::{Roots, Sources, short_names};
pub use toolchain::{Library, Toolchain};
pub use unit::{Compile, Unit};

/// Raise this when the same target would be planned as other steps. Every key from the top holds it.
const PLANNER: &str = "1";
