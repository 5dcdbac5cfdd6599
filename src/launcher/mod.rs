//! `cudabuild COMPILER ARGUMENTS`: a compiler cache for other build systems, on the compilers where they lie.
//!
//! Any error here means that the real compiler should take the call, and say in its own words what is wrong.

mod answers;
mod base_dir;
mod builders;
mod call;
mod clusters;
mod compiler;
mod depfile;
mod gcc;
mod gcc_files;
mod headers;
mod host_compiler;
mod in_place;
mod job;
mod journal;
mod libraries;
mod module;
mod nvcc;
mod outputs;
mod preprocessed;
mod probes;
mod real_paths;
mod roots;
mod run;
mod stats;
mod toolkit;
mod watched;
mod wrapper;

pub use call::Surroundings;
pub use compiler::{Compiler, compilers_on_path, is_compile, is_compiler, is_named_like_a_compiler};
pub use journal::{Journal, Started, now};
pub use run::{Ended, Launch};
pub use stats::{CallOutcome, Narrowed, Stats};
pub use watched::run_watched;
pub use wrapper::{program_outside, with_real_paths, write_stand_ins, write_wrappers};
