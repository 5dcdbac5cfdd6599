//! The compile service: takes a request, and adds its steps to the build's graph. `realize` and `develop` are its clients.

mod declared;
mod log;
mod phases;
mod preview;
mod service;

pub use log::{diagnostics, merge_logs};
pub use phases::{Inputs, run_phases};
pub use preview::{KnownStep, known_steps};
pub use service::{ObjectResult, Service};
