//! What each compiler's command line means, and the files between its phases. Nothing here touches the machine.

mod args;
mod flag;
pub mod gcc;
mod language;
pub mod nvcc;
mod phase;
pub mod text;

pub use args::{Arg, Args, Dialect, Reader};
pub use flag::Effects;
pub use language::{Language, is_header};
pub use phase::PhaseKind;
