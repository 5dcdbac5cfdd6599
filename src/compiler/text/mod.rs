//! Reads and rewrites the files that pass between nvcc's phases. Nothing here touches the machine.

mod bodies;
pub mod cubin;
mod definitions;
mod device;
mod device_edit;
mod directories;
mod edit;
mod fatbin;
mod guards;
mod host;
mod kernels;
mod lines;
mod markers;
mod moves;
mod names;
pub mod ptx;
mod stub;
mod time;
mod tokens;
mod trim;
mod unshown;
mod whole;

pub use bodies::{KernelDefinition, kernel_definitions};
pub use definitions::Distinction;
pub use device::{Kernel, Survey};
pub use device_edit::{DeviceEdit, FrontEndText};
pub use directories::{HiddenDirectories, asks_for_path};
pub use edit::edited_kernels;
pub use fatbin::FatbinSource;
pub use guards::{Choice, Known, OWN_NAMES, Treatment};
pub use host::{HostText, finish_assembly};
pub use kernels::Trimmed;
pub use lines::{Outline, code_of_source};
pub use moves::LineMoves;
pub use names::with_module_id;
pub use stub::true_stub;
pub use time::{TIME_MACROS, holds_time};
pub use tokens::{Kind as TokenKind, line_length, mentions, source_tokens, tokens};
pub use trim::{
    EMPTIED, EMPTIED_MARK, LAYOUT_WARNINGS, Layout, NO_LAUNCH, Side, TRIMMER, asks_for_line, hold_for_source,
    is_python_package, is_pythons, read_layout, trim,
};
pub use unshown::Unshown;
pub use whole::{InParts, RunsWhole};
