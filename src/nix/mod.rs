//! To and from Nix flakes. The Nix code itself is in `flake-compat/`.

mod builder;
mod export;
mod import;
mod recipe;
mod shell;

pub use builder::Builder;
pub use export::{FOLDER, PROJECT, files, is_exported_flake};
pub use import::Imported;
pub use recipe::{Goal, Recipe};
pub use shell::write_shell;
