//! `cuda.compress`: how nvcc compresses the code in a fatbin.

use std::fmt;
use std::str::FromStr;

use crate::base::{Error, Result, Spanned, Version};

const FLAG: &str = "-compress-mode";
const MODES: [(&str, Compress); 4] =
    [("size", Compress::Size), ("speed", Compress::Speed), ("balance", Compress::Balance), ("none", Compress::None)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compress {
    Size,
    Speed,
    Balance,
    None,
}

/// The first driver that unpacks zstd.
pub fn zstd_driver() -> Version {
    Version::leading("550.54.14")
}

/// Earlier releases have only LZ4, and no `--compress-mode`.
fn has_modes(cuda: &Version) -> bool {
    *cuda >= Version::leading("12.8")
}

impl Compress {
    /// Whether a target's own flags choose, and so win over the project's setting.
    pub fn is_set_by(flags: &[Spanned<String>]) -> bool {
        flags.iter().any(|flag| flag.contains(FLAG) || flag.ends_with("-no-compress"))
    }

    pub fn flag(self, cuda: &Version) -> Option<String> {
        match self {
            _ if has_modes(cuda) => Some(format!("-{FLAG}={self}")),
            Self::Size => Some("-Xfatbin=-compress-all".to_owned()),
            Self::None => Some("--no-compress".to_owned()),
            Self::Speed | Self::Balance => None,
        }
    }

    /// The oldest driver that unpacks it, if not every driver does.
    pub fn driver(self, cuda: &Version) -> Option<Version> {
        (has_modes(cuda) && matches!(self, Self::Size | Self::Balance)).then(zstd_driver)
    }
}

impl FromStr for Compress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = MODES.iter().find(|(name, _)| *name == text).map(|(_, mode)| *mode);
        found.ok_or_else(|| invalid!("unknown compression `{text}`").suggest(text, MODES.map(|(name, _)| name)))
    }
}

impl fmt::Display for Compress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(MODES.iter().find(|(_, mode)| mode == self).map_or("", |(name, _)| name))
    }
}
