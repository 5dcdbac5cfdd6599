//! What is known of GPUs and CUDA releases. Everything here is pure.

mod capability;
mod flags;
mod list;
pub mod tables;

pub use capability::{Capability, Code, Suffix};
pub use flags::{Flags, Redist};
pub use list::{Arches, CapabilityList};
pub use tables::Tables;
