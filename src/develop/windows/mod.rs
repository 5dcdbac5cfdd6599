//! The locked toolkit with the user's MSVC.

mod environment;
mod msvc;
mod shell;

pub use environment::{check_path_lengths, variables};
pub use msvc::Msvc;
pub use shell::Shell;
