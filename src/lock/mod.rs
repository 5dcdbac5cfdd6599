//! The lock: its format, whether it still fits, and how a new resolution is found.

mod changes;
mod explain;
mod format;
mod inputs;
mod resolve;
mod rules;
mod solve;
mod sources;
mod update;

pub use format::{FILE, Lock, Resolution};
pub use rules::Request;
pub use update::{Locker, Update};
