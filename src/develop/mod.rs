//! The locked toolchain under another build system: what keeps that one to the lock, and what editors need.

mod cmake;
pub mod editor;
mod guard;
mod note;

pub use cmake::write_toolchain_file;
pub use guard::Guard;
pub use note::whole_prefix;
