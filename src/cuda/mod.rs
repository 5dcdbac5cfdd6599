//! Compute capabilities, nvcc's architecture flags, and the compatibility tables. All but `headers` is pure.

mod capability;
mod compress;
mod dialects;
pub mod dlls;
mod drivers;
mod flags;
mod gpu;
mod gpu_sets;
pub mod headers;
mod library;
mod list;
mod mismatch;
mod missing;
mod products;
mod providers;
pub mod tables;

pub use capability::{Capability, Code, Suffix};
pub use compress::{Compress, zstd_driver};
pub use dialects::Readers;
pub use drivers::GpuDrivers;
pub use flags::{Flags, Redist};
pub use gpu::Gpu;
pub use gpu_sets::{GpuSet, GpuSets};
pub use library::KnownLibrary;
pub use list::{Arches, CapabilityList};
pub use mismatch::mismatch;
pub use missing::Missing;
pub use products::gpus_named;
pub use providers::{DRIVER, Provider};
pub use tables::{Tables, Tested};
