//! Turns targets into compile requests, and those into steps. Expanding globs aside, nothing here touches the machine.

mod cicc;
mod command;
mod device_link;
mod flag_use;
mod flags;
mod host;
mod link;
mod ptxas;
mod python;
mod request;
pub mod runtimes;
mod sources;
mod steps;
mod toolchain;
mod tools;
mod trim;
mod unit;

pub use cicc::Cicc;
pub use command::{CommandRequest, Program};
pub use device_link::{DeviceLink, Prebuilt};
pub use flag_use::declared;
pub use host::HostParts;
pub use link::{Link, LinkRequest};
pub use ptxas::Ptxas;
pub use python::PythonSettings;
pub use request::{CompileRequest, OutputKind, module_id, stem_of};
pub use sources::{Linkable, Roots};
pub use steps::{MODULE_ID, PlannedStep, Planner, Role, StepGraph};
pub use toolchain::{LockedLibrary, Toolchain};
pub use tools::{InstalledTools, Tools};
pub use trim::{Trim, TrimmedCompile};
pub use unit::{Compile, CompileSettings, TargetFlags};
