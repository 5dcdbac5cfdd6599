//! Where pip, uv and conda are set to take packages from, read by each tool's own rules.

mod conda;
mod files;
mod indexes;
pub mod ini;
mod pip;
mod uv;

use std::path::Path;

pub use conda::conda_forge;
pub use indexes::{Listing, PythonIndexes};
pub use pip::cache as pip_cache;

use crate::base::Result;

impl PythonIndexes {
    /// What pip's and uv's settings say together.
    pub fn of(project: &Path) -> Result<Self> {
        Ok(pip::indexes()?.with(uv::indexes(project)?))
    }
}
