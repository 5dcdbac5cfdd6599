//! A configuration with its resolution: the graph of its targets, and what other build systems are told of it.

pub mod environment;
mod graph;
mod names;
mod targets;

pub use graph::{Dependencies, Graph};
pub use names::{short_names, split_path};
pub use targets::Setup;
