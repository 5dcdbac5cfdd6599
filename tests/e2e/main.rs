//! The real program, with real toolchains, in temporary folders.

mod errors;
mod examples;
mod flags;
mod incremental;
mod layout;
mod reproducible;
mod sandbox;
mod server;
mod split;
mod support;
mod targets;
