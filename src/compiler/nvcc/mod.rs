//! nvcc, and the plan of phases that its dry run prints.

mod architectures;
mod call;
mod dry_run;
mod flags;
mod narrow;

pub use architectures::{Codes, NvccArguments};
pub use call::{NvccCall, NvccDepfile, NvccUnit, has_plain_quotes};
pub use dry_run::{
    Arch, DEFINES, INCLUDES, Names, OBJECTS, Phase, SOURCE, SOURCE_NAME, SOURCE_PATH, STEM, Script, Wire,
    has_placeholder, set_value, value_after,
};
pub use flags::{CICC, NVCC, PTXAS};
pub use narrow::Narrowing;

/// nvcc adds their words before and after those of every call.
pub const FLAG_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
