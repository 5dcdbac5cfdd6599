//! The manifest and its overlays, merged and checked; and the user's own settings.

mod caches;
mod command;
mod credential;
mod gpus;
mod imports;
mod jetpack;
mod layers;
mod model;
mod paths;
mod read;
mod remote;
mod settings;
mod target;

pub use caches::CacheConfig;
pub use command::Command;
pub use credential::Credential;
pub use gpus::{detect_gpus, query_gpus};
pub use layers::{MANIFEST, Project, Selection};
pub use model::{Config, Input, Library, Source, parse_date};
pub use remote::RemoteConfig;
pub use settings::Settings;
pub use target::{Target, TargetKind};
