//! Turns targets into steps. Listing folders aside, nothing here touches the machine.

mod command;
pub mod environment;
mod flag_use;
mod flags;
mod graph;
mod link;
mod phases;
mod sources;
mod toolchain;
mod unit;

pub use command::command_step;
pub use graph::{DRIVER, Graph, commands_read};
pub use link::Link;
pub use phases::{Names, Phase, SOURCE, STEM, Script};
pub use sources::{Roots, Sources, short_names};
pub use toolchain::{Library, Toolchain};
pub use unit::{Compile, Unit, module_id, stem_of};

/// Raise this when the same target would be planned as other steps. Every key from the top holds it.
const PLANNER: &str = "2";
