//! `realize`: from a configuration and its lock to `result/`.

mod advice;
mod build;
mod check;
mod commands;
mod deliver;
mod describe;
mod kernels;
mod messages;
mod outcomes;
mod planning;
mod prebuilt;
mod preview;
mod request;
mod session;
mod targets;
mod timings;

pub use deliver::libraries::{is_shared, stem};
pub use deliver::{is_licence, reached_from};
pub use describe::{source_flags, step_graph};
pub use messages::Logs;
pub use request::{BuildRequest, Report, Steps};
pub use session::realize;
pub use timings::{check_timings_fit, write_timings};
