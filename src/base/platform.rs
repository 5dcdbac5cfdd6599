//! Platforms, under Nix's names.

use std::fmt;
use std::str::FromStr;

use super::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Platform {
    X86Linux,
    ArmLinux,
    PowerLinux,
    Windows,
}

impl Platform {
    pub const ALL: [Self; 4] = [Self::X86Linux, Self::ArmLinux, Self::PowerLinux, Self::Windows];

    pub fn here() -> Self {
        match std::env::consts::ARCH {
            _ if super::os::IS_WINDOWS => Self::Windows,
            "aarch64" => Self::ArmLinux,
            "powerpc64" => Self::PowerLinux,
            _ => Self::X86Linux,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::X86Linux => "x86_64-linux",
            Self::ArmLinux => "aarch64-linux",
            Self::PowerLinux => "ppc64le-linux",
            Self::Windows => "x86_64-windows",
        }
    }

    /// The processor, as `uname -m` names it.
    pub fn machine(self) -> &'static str {
        self.name().split('-').next().unwrap_or_default()
    }

    pub fn conda(self) -> &'static str {
        match self {
            Self::X86Linux => "linux-64",
            Self::ArmLinux => "linux-aarch64",
            Self::PowerLinux => "linux-ppc64le",
            Self::Windows => "win-64",
        }
    }

    /// The prefix of the locked gcc's programs.
    pub fn triple(self) -> &'static str {
        match self {
            Self::X86Linux | Self::Windows => "x86_64-conda-linux-gnu",
            Self::ArmLinux => "aarch64-conda-linux-gnu",
            Self::PowerLinux => "powerpc64le-conda-linux-gnu",
        }
    }

    pub fn can_be_built(self) -> bool {
        matches!(self, Self::X86Linux | Self::ArmLinux)
    }

    /// The platform whose compilers this machine would use for it. On Windows, Linux's run under WSL2.
    pub fn builder(self) -> Self {
        match Self::here() {
            _ if !self.can_be_built() => self,
            Self::Windows => Self::X86Linux,
            here => here,
        }
    }
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|platform| platform.name() == text).ok_or_else(|| {
            let error = invalid!("unsupported platform `{text}`");
            match Self::ALL.into_iter().find(|platform| platform.conda() == text) {
                Some(meant) => error.help(format!("write `{meant}`")),
                None => error.suggest(text, Self::ALL.map(Self::name)),
            }
        })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

serde_as_text!(Platform);
