//! `realize`: from a configuration and its lock to `result/`.

mod build;
mod check;
mod messages;
mod nvcc;
mod result;
mod session;
mod share;
mod timings;

pub use messages::Logs;
pub use session::{Report, Request, Setup, realize};
pub use timings::write_timings;
