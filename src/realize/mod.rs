//! `realize`: from a configuration and its lock to `result/`.

mod audit;
mod build;
mod check;
mod deliver;
mod messages;
mod nvcc;
mod prepare;
mod result;
mod session;
mod share;
mod ship;
mod timings;

pub use messages::Logs;
pub use session::{Report, Request, Setup, realize};
pub use timings::write_timings;
