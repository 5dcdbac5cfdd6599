//! The locked toolchain under another build system: its `nvcc`, and what editors need.

mod call;
mod depfile;
pub mod editor;
mod host;
mod nvcc;

pub use call::Invocation;
pub use nvcc::{Note, Shim};
