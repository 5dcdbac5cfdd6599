//! Where toolkits and libraries come from. A new source is one more `PackageSource`.

mod conda;
mod local;
mod nvidia;
mod pypi;
mod source;

pub use source::{ChosenToolkit, PackageSource, Query, Release, Supply, Wanted};

use crate::base::Spanned;
use crate::config::Source;

pub fn of(source: &Spanned<Source>) -> Box<dyn PackageSource + Send + '_> {
    match &source.value {
        Source::CondaForge => Box::new(conda::CondaForge),
        Source::Nvidia => Box::new(nvidia::Nvidia),
        Source::Pypi => Box::new(pypi::Pypi),
        Source::Path(path) => Box::new(local::Local(path, source)),
    }
}
