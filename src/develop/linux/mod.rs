//! What keeps another build system to the lock, and what editors need.

mod advice;
mod build_folder;
mod builds;
mod cmake;
pub mod editor;
mod gpus;
mod guard;
mod host;
mod installers;
mod machine;
mod narrow;
mod note;
mod other_caches;

pub use advice::advice;
pub use build_folder::is_probe;
pub use cmake::write_toolchain_file;
pub use gpus::variable_without_native;
pub use guard::{Guard, enter_launch, launch_stamp, mesons_depfile, stamp_flags};
pub use host::{SystemGcc, use_locked_gcc, users_own};
pub use installers::set_caches_apart;
pub use machine::Machine;
pub use narrow::{CAPABILITIES, asked_for, narrow};
pub use note::whole_prefix;
pub use other_caches::keep_other_caches_out;
