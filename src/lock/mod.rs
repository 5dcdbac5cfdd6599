//! The lockfile: its format, whether it is up to date, and version resolution.

mod backend;
mod catalog;
mod changes;
mod clash;
mod complete;
mod damage;
mod drivers;
mod explain;
mod faults;
mod format;
mod inputs;
mod pins;
mod requirement;
mod resolve;
mod rules;
mod search;
mod slots;
mod solve;
mod sources;
mod update;
mod validity;
mod why;

pub use format::{FILE, Lock, Resolution, Torch};
pub use rules::LockRequest;
pub use update::{Locker, Update};
pub use why::why;
