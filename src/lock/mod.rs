//! The lockfile: its format, whether it is up to date, and version resolution.

mod changes;
mod damage;
mod explain;
mod format;
mod inputs;
mod resolve;
mod rules;
mod solve;
mod sources;
mod update;
mod why;

pub use format::{FILE, Lock, Resolution};
pub use rules::Request;
pub use update::{Locker, Update};
pub use why::why;
