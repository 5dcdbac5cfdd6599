//! The manifest and its overlays, merged and checked; and the user's own settings.

mod gpus;
mod layers;
mod model;
mod settings;
mod target;

pub use gpus::detect_gpus;
pub use layers::{MANIFEST, Project, Selection, built_in_overlays};
pub use model::{Config, Input, Library, Source};
pub use settings::{Credential, Settings};
pub use target::{Target, TargetKind};
