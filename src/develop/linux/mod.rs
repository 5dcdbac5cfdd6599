//! What keeps another build system to the lock, and what editors need.

mod advice;
mod cmake;
pub mod editor;
mod guard;
mod note;

pub use advice::advice;
pub use cmake::write_toolchain_file;
pub use guard::Guard;
pub use note::whole_prefix;
