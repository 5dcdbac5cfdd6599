//! To and from Nix flakes. The Nix code itself is in `flake-compat/`.

mod export;
mod import;

pub use export::{MARK, files};
pub use import::Imported;
