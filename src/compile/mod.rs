//! The compile service: takes a request, and adds its steps to the build's graph. `realize` and the launcher are its clients.

mod cicc;
mod cudafe;
mod declared;
mod host;
mod inputs;
mod kernels;
mod log;
mod object;
mod phases;
mod preview;
mod ptxas;
mod service;
mod share;
mod spread;

pub use inputs::Inputs;
pub use log::{diagnostics, merge_logs};
pub use object::ObjectResult;
pub use phases::run_phases;
pub use preview::{KnownStep, known_steps};
pub use service::Service;
