//! A compute capability, and whether to generate a cubin or PTX for it.

use std::fmt;
use std::str::FromStr;

use crate::base::{Error, Result, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    None,
    /// `f`: this GPU and the later ones of its family.
    Family,
    /// `a`: exactly this GPU.
    Arch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capability {
    /// Major × 10 + minor.
    pub number: u32,
    pub suffix: Suffix,
}

impl Capability {
    pub fn plain(self) -> Self {
        Self { suffix: Suffix::None, ..self }
    }

    pub fn major(self) -> u32 {
        self.number / 10
    }

    pub fn version(self) -> Version {
        Version::leading(&self.to_string())
    }

    fn letter(self) -> &'static str {
        match self.suffix {
            Suffix::None => "",
            Suffix::Family => "f",
            Suffix::Arch => "a",
        }
    }

    /// Without the dot: `90a`.
    pub fn compact(self) -> String {
        format!("{}{}", self.number, self.letter())
    }

    pub fn real(self) -> String {
        format!("sm_{}", self.compact())
    }

    pub fn virtual_(self) -> String {
        format!("compute_{}", self.compact())
    }
}

impl FromStr for Capability {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.strip_prefix("sm_").or(text.strip_prefix("sm")).unwrap_or(text);
        let (digits, suffix) = match (bare.strip_suffix('a'), bare.strip_suffix('f')) {
            (Some(digits), _) => (digits, Suffix::Arch),
            (_, Some(digits)) => (digits, Suffix::Family),
            _ => (bare, Suffix::None),
        };
        let joined = match digits.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}"),
            _ => digits.to_owned(),
        };
        let error = || invalid!("`{text}` is not a compute capability");
        match joined.parse() {
            Ok(number @ 20..=999) if !joined.starts_with(['+', '0']) => Ok(Self { number, suffix }),
            Ok(1..20) if joined == digits => {
                Err(error().help(format!("give the minor number too, as in \"{digits}.0\"")))
            }
            _ => Err(error().help("write 8.6, 86, sm_86, 9.0a, 8.6+PTX, 86-virtual, Ampere, all-major or native")),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{}.{}{}", self.major(), self.number % 10, self.letter()))
    }
}

serde_as_text!(Capability);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    pub capability: Capability,
    pub cubin: bool,
    pub ptx: bool,
}

impl Code {
    pub fn cubin(capability: Capability) -> Self {
        Self { capability, cubin: true, ptx: false }
    }
}

impl FromStr for Code {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_lowercase();
        let (capability, cubin, ptx) = if let Some(rest) = text.strip_suffix("+ptx") {
            (rest, true, true)
        } else if let Some(rest) = text.strip_suffix("-virtual").or(text.strip_prefix("compute_")) {
            (rest, false, true)
        } else {
            (text.strip_suffix("-real").unwrap_or(&text), true, false)
        };
        Ok(Self { capability: capability.parse()?, cubin, ptx })
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.cubin, self.ptx) {
            (true, true) => write!(f, "{}+PTX", self.capability),
            (true, false) => self.capability.fmt(f),
            (false, _) => f.write_str(&self.capability.virtual_()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_what_could_be_misread() {
        for text in ["8", "12", "8.", ".6", "8.60", "086", "8.6b", "+86", "sm_", "8.6.1"] {
            assert!(text.parse::<Code>().is_err(), "{text}");
        }
    }

    proptest::proptest! {
            #![proptest_config(crate::base::seeded())]

            #[test]
            fn every_spelling_means_the_same(major in 3..20u32, minor in 0..10u32, letter in "[af]?") {
                let parse = |text: String| text.parse::<Code>().unwrap();
                let dotted = format!("{major}.{minor}{letter}");
    let compact = format!("{major}{minor}{letter}");
                for text in [compact.clone(), format!("sm_{compact}"), format!("SM_{compact}"), format!("{compact}-real")] {
                    assert_eq!(parse(text).to_string(), dotted);
                }
                assert_eq!(parse(format!("{compact}-virtual")).to_string(), format!("compute_{compact}"));
                assert_eq!(parse(format!("{compact}+ptx")).to_string(), format!("{dotted}+PTX"));
            }
        }
}
