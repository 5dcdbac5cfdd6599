//! Turns targets into compile requests, and those into steps. Expanding globs aside, nothing here touches the machine.

mod command;
pub mod environment;
mod flag_use;
mod flags;
mod graph;
mod link;
mod names;
mod phases;
mod request;
mod sources;
mod steps;
mod toolchain;
mod unit;

pub use command::{CommandRequest, Program};
pub use graph::{Dependencies, Graph};
pub use link::{Link, LinkRequest};
pub use names::short_names;
pub use phases::{Arch, Names, PhaseKind, SOURCE, STEM, Script};
pub use request::{CompileRequest, module_id, stem_of};
pub use sources::{Linkable, Roots};
pub use steps::{NvccCall, PlannedStep, StepGraph, Wire};
pub use toolchain::{Compiler, Library, Toolchain};
pub use unit::{Compile, CompileSettings, TargetFlags};
