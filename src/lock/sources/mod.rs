//! Where toolkits and libraries come from. A new source is one more `Catalog`.

mod catalog;
mod conda;
mod local;
mod nvidia;
mod pypi;

pub use catalog::{Catalog, Query, Supply, Toolkit};

use crate::base::Spanned;
use crate::config::Source;

pub fn catalog(source: &Spanned<Source>) -> Box<dyn Catalog + Send + '_> {
    match &source.value {
        Source::CondaForge => Box::new(conda::CondaForge),
        Source::Nvidia => Box::new(nvidia::Nvidia),
        Source::Pypi => Box::new(pypi::Pypi),
        Source::Path(path) => Box::new(local::Local(path, source)),
    }
}
