//! The real program, with real toolchains, in temporary folders.

mod errors;
mod examples;
mod flags;
mod incremental;
mod inputs;
mod layout;
mod matrix;
mod reproducible;
mod sandbox;
mod server;
mod sources;
mod split;
mod support;
mod targets;
