//! `bundle`: what any build made, with the libraries that it loads, in a directory that runs on another machine.

mod check;
mod contents;
mod libraries;
mod licences;
mod write;

pub use check::{check_glibc, check_gpus, inspect};
pub use contents::Contents;
pub use libraries::add_libraries;
pub use licences::add_licences;
pub use write::write;
