//! A package's version as its own registry spells and orders it.

use std::fmt;

use rattler_conda_types::VersionWithSource;

use super::Version;

/// Only versions of one registry are ever compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Published {
    Numbers(Version),
    Python(pep440_rs::Version),
    Conda(Box<VersionWithSource>),
}

impl Published {
    /// The release's numbers, which a manifest's ranges and the tables speak of: 2.8.0 for `2.8.0+cu128`.
    pub fn numbers(&self) -> Version {
        let parts: Vec<u64> = match self {
            Self::Numbers(version) => return version.clone(),
            Self::Python(version) => version.release().to_vec(),
            Self::Conda(version) => {
                let mut parts = Vec::new();
                for segment in version.segments() {
                    if segment.has_implicit_default() {
                        break;
                    }
                    parts.extend(segment.components().next().and_then(|first| first.as_number()));
                    if segment.component_count() > 1 {
                        break;
                    }
                }
                parts
            }
        };
        Version::from_parts(parts.into_iter().map_while(|part| part.try_into().ok()).collect())
    }

    /// For a wheel's requirement, which may be on a library from any source.
    pub fn as_python(&self) -> pep440_rs::Version {
        if let Self::Python(version) = self {
            return version.clone();
        }
        let numbers = self.numbers();
        pep440_rs::Version::new((0..numbers.precision().max(1)).map(|index| u64::from(numbers.part(index))))
    }
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Numbers(version) => version.fmt(f),
            Self::Python(version) => version.fmt(f),
            Self::Conda(version) => version.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_registry_keeps_its_own_order_and_its_suffixes() {
        let python = |text: &str| Published::Python(text.parse().unwrap());
        let conda = |text: &str| Published::Conda(Box::new(text.parse().unwrap()));
        for (older, newer, numbers) in [
            (python("2.8.0"), python("2.8.0+cu128"), "2.8.0"),
            (python("9.1.0"), python("9.1.0.post1"), "9.1.0"),
            (python("9.1.0rc1"), python("9.1.0"), "9.1.0"),
            (conda("2019"), conda("1!164.3095"), "164.3095"),
            (conda("9d"), conda("9e"), "9"),
            (conda("1.2.0.rc1"), conda("1.2.0.rc2"), "1.2.0"),
        ] {
            assert!(older < newer, "{older} {newer}");
            assert_eq!(newer.numbers().to_string(), numbers);
        }
    }
}
