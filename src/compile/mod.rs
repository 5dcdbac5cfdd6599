//! The compile service: takes a request, and adds its steps to the build's graph. `realize` and the launcher are its clients.

mod cicc;
mod cudafe;
mod cxx;
mod dry_run;
mod host;
mod kernels;
mod locked;
mod log;
mod object;
mod phases;
mod preview;
mod ptxas;
mod run;
mod service;
mod share;
mod site;
mod spread;
mod trim;

pub use cxx::{CxxSource, compile_trimmed};
pub use log::{diagnostics, merge_logs};
pub use object::ObjectResult;
pub use preview::{KnownStep, known_steps};
pub use service::{Served, Service};
pub use site::{Compiled, Site};
