//! The locked toolchain under another build system: its `nvcc`, and what editors need.

mod call;
mod depfile;
pub mod editor;
mod host;
mod note;
mod nvcc;

pub use note::note_text;
pub use nvcc::{Shim, Surroundings};
