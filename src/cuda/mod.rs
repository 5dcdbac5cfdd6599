//! Compute capabilities, nvcc's architecture flags, and the compatibility tables. All but `headers` is pure.

mod capability;
mod compress;
mod dialects;
mod drivers;
mod flags;
mod gpu;
mod gpu_sets;
pub mod headers;
mod list;
mod products;
pub mod tables;

pub use capability::{Capability, Code, Suffix};
pub use compress::{Compress, zstd_driver};
pub use drivers::GpuDrivers;
pub use flags::{Flags, Redist};
pub use gpu::Gpu;
pub use gpu_sets::{GpuSet, GpuSets};
pub use list::{Arches, CapabilityList};
pub use products::gpus_named;
pub use tables::Tables;
