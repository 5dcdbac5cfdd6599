//! What differs between Linux and Windows. Both files offer the same names.

#[cfg(unix)]
mod linux;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use linux::*;
#[cfg(windows)]
pub use windows::*;

pub const IS_WINDOWS: bool = cfg!(windows);
