//! The `.gpu` file of `cicc`'s front end: the device code as C, beside host types and functions that no kernel calls.

mod arguments;
mod file;
mod keys;
mod order;
mod survey;

pub(super) use file::DeviceFile;
pub use survey::{Kernel, Line, Survey, line};
