//! `realize`: from a configuration and its lock to `result/`.

mod audit;
mod build;
mod check;
mod deliver;
mod describe;
mod export;
mod generate;
mod libraries;
mod messages;
mod node;
mod nvcc;
mod prepare;
mod result;
mod session;
mod share;
mod ship;
pub mod split;
mod timings;

pub use describe::source_flags;
pub use messages::{Logs, merge};
pub use session::{Report, Request, Setup, realize};
pub use timings::{check_timings_fit, write_timings};
