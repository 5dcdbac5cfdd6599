//! To and from Nix flakes. The Nix code itself is in `flake-compat/`.

mod export;
mod import;

pub use export::{FOLDER, PROJECT, files, is_exported_flake};
pub use import::Imported;
