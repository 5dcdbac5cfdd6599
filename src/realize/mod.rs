//! `realize`: from a configuration and its lock to `result/`.

mod advice;
mod audit;
mod build;
mod check;
mod command_programs;
mod commands;
mod deliver;
mod describe;
mod export;
mod kernels;
mod libraries;
mod messages;
mod outcomes;
mod planning;
mod prebuilt;
mod preview;
mod request;
mod result;
mod session;
mod ship;
mod targets;
mod timings;
mod unloaded;
mod verdicts;

pub use describe::{source_flags, step_graph};
pub use messages::Logs;
pub use request::{Report, Request, Steps};
pub use session::realize;
pub use timings::{check_timings_fit, write_timings};
