//! What keeps another build system to the lock, and what editors need.

mod advice;
mod build_folder;
mod builds;
mod cmake;
pub mod editor;
mod gpus;
mod guard;
mod note;
mod other_caches;

pub use advice::advice;
pub use cmake::write_toolchain_file;
pub use gpus::variable_without_native;
pub use guard::Guard;
pub use note::whole_prefix;
pub use other_caches::keep_other_caches_out;
