//! Where toolkits and libraries come from. A new source is one more `PackageSource`.

mod conda;
mod local;
mod nvidia;
mod pypi;
mod source;
pub mod torch;
mod wheels;

pub use source::{ChosenToolkit, LibrarySource, PackageSource, Query, Release, Supply, Wanted, newest_first};
pub use wheels::{Listing, range_of};

use crate::base::Spanned;
use crate::config::{Library, Source, TORCH};

pub const TILEIRAS: [&str; 3] = [conda::TILEIRAS, nvidia::TILEIRAS, pypi::TILEIRAS];

pub fn of(source: &Spanned<Source>) -> Box<dyn PackageSource + Send + '_> {
    match &source.value {
        Source::CondaForge => Box::new(conda::CondaForge),
        Source::Nvidia => Box::new(nvidia::Nvidia),
        Source::Pypi => Box::new(pypi::Pypi),
        Source::Path(path) => Box::new(local::Local(path, source)),
    }
}

pub fn of_library<'a>(name: &str, library: &'a Library) -> Box<dyn LibrarySource + Send + 'a> {
    if name == TORCH && *library.source == Source::Pypi { Box::new(torch::TorchWheel) } else { of(&library.source) }
}
