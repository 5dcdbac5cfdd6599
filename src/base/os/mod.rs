//! What differs between Linux and Windows. `linux.rs` and `windows.rs` offer the same names.

#[cfg(unix)]
pub mod keeper;
#[cfg(unix)]
mod linux;
#[cfg(unix)]
mod own_command;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use keeper::output_of_tool;
#[cfg(unix)]
pub use linux::*;
#[cfg(unix)]
pub use own_command::{OWN_COMMAND, own_command};
#[cfg(windows)]
pub use windows::*;

pub const IS_WINDOWS: bool = cfg!(windows);
