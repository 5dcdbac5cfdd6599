//! Reads and rewrites the files that pass between nvcc's phases. Nothing here touches the machine.

pub mod cubin;
mod definitions;
mod device;
mod directories;
mod edit;
mod fatbin;
mod host;
mod kernels;
mod lines;
mod names;
pub mod ptx;
mod time;
mod tokens;
mod whole;

pub use definitions::Distinction;
pub use device::{DeviceFile, Reached};
pub use directories::{HiddenDirectories, asks_for_path};
pub use edit::edited_device_function;
pub use fatbin::FatbinSource;
pub use host::{HostText, finish_assembly};
pub use kernels::Trimmed;
pub use lines::{Outline, flatten};
pub use time::{TIME_MACROS, holds_time};
pub use tokens::{Kind as TokenKind, mentions, source_tokens, tokens};
pub use whole::{InParts, RunsWhole};
