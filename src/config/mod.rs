//! The manifest and its overlays, merged and checked; and the user's own settings.

mod backend;
mod caches;
mod command;
mod confine;
mod credential;
mod extension;
mod gpus;
mod imports;
mod input;
mod jetpack;
mod layers;
mod model;
mod paths;
mod python;
mod python_tools;
mod read;
mod redirect;
mod remote;
mod schema;
mod settings;
mod target;

pub use backend::{Backend, PYPROJECT};
pub use caches::CacheConfig;
pub use command::Command;
pub use credential::Credential;
pub use extension::Extension;
pub use gpus::{detect_gpus, query_gpus};
pub use input::{Input, Location};
pub use layers::{MANIFEST, Project, Selection};
pub use model::{Config, InputRange, Library, Source, Subject, parse_date};
pub use python::{PYTHON, TORCH};
pub use python_tools::python_index;
pub use remote::RemoteConfig;
pub use schema::Manifest as ManifestSchema;
pub use settings::Settings;
pub use target::{Target, TargetKind};
