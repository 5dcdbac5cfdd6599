//! Dotted version numbers, as NVIDIA and the manifest write them, and requirements on them.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use super::{Error, Result};

/// Missing parts count as zero. The text is kept, because drivers are written `525.60.05`.
#[derive(Clone, Debug, Default)]
pub struct Version {
    parts: Vec<u32>,
    text: String,
}

impl Version {
    pub fn from_parts(parts: Vec<u32>) -> Self {
        Self { text: parts.iter().map(u32::to_string).collect::<Vec<_>>().join("."), parts }
    }

    /// The numeric prefix of a version string: `9.1.0.post1` is 9.1.0.
    pub fn leading(text: &str) -> Self {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        text[..end].trim_end_matches('.').parse().unwrap_or_default()
    }

    pub fn part(&self, index: usize) -> u32 {
        self.parts.get(index).copied().unwrap_or(0)
    }

    pub fn major(&self) -> u32 {
        self.part(0)
    }

    pub fn precision(&self) -> usize {
        self.parts.len()
    }

    /// The first `count` parts.
    pub fn first(&self, count: usize) -> Self {
        Self::from_parts((0..count).map(|index| self.part(index)).collect())
    }

    /// Compares only as many parts as `bound` has, so that 12.9.1 is within "at most 12.9".
    pub fn against(&self, bound: &Self) -> Ordering {
        (0..bound.parts.len()).map(|index| self.part(index)).cmp(bound.parts.iter().copied())
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.against(prefix).is_eq()
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let length = self.parts.len().max(other.parts.len());
        (0..length).map(|index| self.part(index)).cmp((0..length).map(|index| other.part(index)))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl Hash for Version {
    /// Trailing zeros are left out, since 12.9 equals 12.9.0.
    fn hash<H: Hasher>(&self, state: &mut H) {
        let length = self.parts.iter().rposition(|part| *part != 0).map_or(0, |last| last + 1);
        self.parts[..length].hash(state);
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().trim_start_matches('v');
        let part = |part: &str| if part.starts_with('+') { None } else { part.parse().ok() };
        match text.split('.').map(part).collect() {
            Some(parts) => Ok(Self { parts, text: text.to_owned() }),
            None => Err(invalid!("`{text}` is not a version").help("write numbers with dots, as in \"12.9\"")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// `*`, `12`, `12.9.1` or `>=12.4,<13`, with `|` between alternatives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VersionReq(Vec<Vec<(&'static str, Version)>>);

impl VersionReq {
    pub fn exactly(version: Version) -> Self {
        Self(vec![vec![("", version)]])
    }

    pub fn is_any(&self) -> bool {
        self.0.is_empty()
    }

    pub fn allows(&self, version: &Version) -> bool {
        let holds = |(operator, bound): &(&str, Version)| {
            let order = version.against(bound);
            match *operator {
                ">=" => order.is_ge(),
                "<=" => order.is_le(),
                "!=" => order.is_ne(),
                ">" => order.is_gt(),
                "<" => order.is_lt(),
                _ => order.is_eq(),
            }
        };
        self.is_any() || self.0.iter().any(|all| all.iter().all(holds))
    }

    /// Whether some version is in all of `ranges`. Each range's runs start at 0, at a bound, or just after one.
    pub fn overlap(ranges: &[&Self]) -> bool {
        let after = |bound: &Version| {
            let mut parts = bound.parts.clone();
            if let Some(last) = parts.last_mut() {
                *last = last.saturating_add(1);
            }
            Version::from_parts(parts)
        };
        let starts = ranges.iter().flat_map(|range| range.bounds()).flat_map(|bound| [bound.clone(), after(bound)]);
        starts.chain([Version::default()]).any(|start| ranges.iter().all(|range| range.allows(&start)))
    }

    /// The versions written in the requirement, for suggesting the nearest choice.
    pub fn bounds(&self) -> impl Iterator<Item = &Version> {
        self.0.iter().flatten().map(|(_, bound)| bound)
    }
}

impl FromStr for VersionReq {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if matches!(text.trim(), "*" | "latest") {
            return Ok(Self::default());
        }
        let bound = |text: &str| {
            let text = text.trim();
            let operator = [">=", "<=", "!=", ">", "<"].into_iter().find(|operator| text.starts_with(operator));
            let operator = operator.unwrap_or("");
            let number = text[operator.len()..].trim_start_matches('=').trim_end_matches(".*").trim_end_matches(".x");
            Ok((operator, number.parse()?))
        };
        // `12,4` is a decimal comma, and read as two requirements it could never be met.
        let all = |text: &str| {
            let bounds: Vec<(&str, Version)> = text.split(',').map(bound).collect::<Result<_>>().ok()?;
            (bounds.iter().filter(|(operator, _)| operator.is_empty()).count() < 2).then_some(bounds)
        };
        text.split('|').map(all).collect::<Option<_>>().map(Self).ok_or_else(|| {
            invalid!("`{text}` is not a version requirement").help(r#"write "*", "12", "12.9.1" or ">=12.4,<13""#)
        })
    }
}

impl fmt::Display for VersionReq {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let all =
            |all: &Vec<(&str, Version)>| all.iter().map(|(op, v)| format!("{op}{v}")).collect::<Vec<_>>().join(",");
        if self.is_any() { f.pad("*") } else { f.pad(&self.0.iter().map(all).collect::<Vec<_>>().join("|")) }
    }
}

serde_as_text!(Version);
serde_as_text!(VersionReq);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requirements_compare_at_their_own_precision() {
        for (req, version, allowed) in [
            ("12", "12.9.1", true),
            ("12.1", "12.10", false),
            ("<=12.9", "12.9.1", true),
            (">12.4", "12.4.1", false),
            (">=12.4, <13", "13.0", false),
            ("10.2|>=11,<=11.2", "11.2.2", true),
            ("==12.4.*", "12.4.1", true),
        ] {
            assert_eq!(req.parse::<VersionReq>().unwrap().allows(&version.parse().unwrap()), allowed, "{req}");
        }
        assert!("12,4".parse::<VersionReq>().is_err());
    }

    #[test]
    fn equal_versions_hash_alike() {
        let versions = ["12.9", "12.9.0", "12.0.9", "12", "12.0", "12.9.0.0"].map(Version::leading);
        assert_eq!(crate::base::list(crate::base::unique(versions)), "12.9, 12.0.9, 12");
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn ranges_overlap_exactly_when_they_share_a_version(
            texts in proptest::collection::vec("(>=|<=|!=|>|<|)[0-2](\\.[0-2])?(\\|[0-2]|,<[0-2]\\.[0-2])?", 1..4)
        ) {
            let ranges: Vec<VersionReq> = texts.iter().map(|text| text.parse().unwrap()).collect();
            let mut all = (0..25).map(|number| Version::from_parts(vec![number / 5, number % 5]));
            let is_shared = all.any(|version| ranges.iter().all(|range| range.allows(&version)));
            assert_eq!(VersionReq::overlap(&Vec::from_iter(&ranges)), is_shared);
        }

        #[test]
        fn requirements_survive_printing(text in "([<>=!]{0,2}[0-9]{1,2}(\\.[0-9*]){0,2}[,|]?){1,3}") {
            if let Ok(req) = text.parse::<VersionReq>() {
                assert_eq!(req.to_string().parse::<VersionReq>().unwrap(), req);
            }
        }
    }
}
