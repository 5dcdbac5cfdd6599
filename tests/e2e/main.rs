//! The real program, with real toolchains, in temporary folders.

mod caches;
mod commands;
mod consumers;
mod develop;
mod errors;
mod examples;
mod flags;
mod habits;
mod incremental;
mod inputs;
mod layout;
mod matrix;
mod nix;
mod remote;
mod reproducible;
mod sandbox;
mod server;
mod shipping;
mod sources;
mod speed;
mod split;
mod store;
mod support;
mod targets;
