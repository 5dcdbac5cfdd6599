//! Wheels: made from a project's extensions or by its own back end, and then checked, tagged and written in one way.

mod archive;
mod audit;
mod hooks;
mod label;
mod loading;
mod metadata;
mod package_files;
mod relink;
mod requirements;
mod scripts;
mod sdist;
mod sources;
mod stable_abi;
mod store_paths;
mod surroundings;
mod verdict;

pub use hooks::run_backend;
pub use label::{Finished, finish, local_versions};
pub use loading::{from_origin, kept_entries};
pub use metadata::PyProject;
pub use package_files::of_extensions;
pub use relink::{Changes, relink};
pub use sdist::write_sdist;
pub use surroundings::{Surroundings, site_prefix};
