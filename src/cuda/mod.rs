//! Compute capabilities, nvcc's architecture flags, and the compatibility tables. All but `headers` is pure.

mod capability;
mod dialects;
mod flags;
mod gpu;
mod gpu_sets;
pub mod headers;
mod list;
pub mod tables;

pub use capability::{Capability, Code, Suffix};
pub use flags::{Flags, Redist};
pub use gpu::Gpu;
pub use gpu_sets::{GpuSet, GpuSets};
pub use list::{Arches, CapabilityList};
pub use tables::Tables;
