//! `realize`: from a configuration and its lock to `result/`.

mod audit;
mod build;
mod check;
mod deliver;
mod export;
mod generate;
mod messages;
mod nvcc;
mod prepare;
mod result;
mod session;
mod share;
mod ship;
pub mod split;
mod timings;

pub use messages::{Logs, merge};
pub use session::{Report, Request, Setup, realize, source_flags};
pub use timings::write_timings;
