//! Checks a wheel whose tags promise more Pythons than the one that it was built with.

use std::collections::HashMap;

use crate::base::{Result, Version};
use crate::inspect::Symbol;

const TABLE: &str = include_str!("../../lock/stable-abi.toml");

pub struct StableAbi {
    /// The oldest Python that the tags promise.
    pub oldest: Version,
    /// The Python that added each symbol.
    since: HashMap<String, Version>,
}

impl StableAbi {
    /// `None` if the tags name one Python's ABI. `own` is the Python that it was built with.
    pub fn promised_by([pythons, abis, _]: &[String; 3], own: &Version) -> Result<Option<Self>> {
        let is_for_any = abis == "none" && pythons.starts_with("py");
        if !is_for_any && !abis.split('.').any(|abi| abi == "abi3") {
            return Ok(None);
        }
        let minors = pythons.split('.').filter_map(|tag| tag.get(2..)?.strip_prefix('3')?.parse().ok());
        let oldest = Version::from_parts(vec![3, minors.min().unwrap_or(own.part(1))]);
        let table: HashMap<String, String> = toml::from_str(TABLE)?;
        let rows = table.iter().flat_map(|(python, names)| {
            names.split_whitespace().map(|name| (name.to_owned(), Version::leading(python)))
        });
        Ok(Some(Self { oldest, since: rows.collect() }))
    }

    /// A line for each of these symbols of Python's that breaks the promise.
    pub fn breaches(&self, symbols: &[&Symbol]) -> Vec<String> {
        let breach = |symbol: &&Symbol| match self.since.get(&symbol.name) {
            Some(since) if *since <= self.oldest => None,
            Some(since) => Some(format!("{} is stable only from Python {since}", symbol.name)),
            None => Some(format!("{} is outside the stable ABI", symbol.name)),
        };
        symbols.iter().filter_map(breach).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_python_of_the_tags_counts() {
        let symbols = ["_Py_Dealloc", "PyErr_GetRaisedException", "_PyLong_FromByteArray"].map(|name| Symbol {
            name: name.to_owned(),
            version: None,
            index: 0,
        });
        let breaches = |tags: [&str; 2]| {
            let tags = [tags[0], tags[1], "any"].map(str::to_owned);
            let promise = StableAbi::promised_by(&tags, &Version::leading("3.13")).unwrap();
            promise.map(|promise| promise.breaches(&Vec::from_iter(&symbols)).len())
        };
        let tags = [["cp312", "abi3"], ["cp312.cp39", "abi3"], ["py3", "none"], ["cp313", "cp313"]];
        assert_eq!(tags.map(breaches), [Some(1), Some(2), Some(1), None]);
    }
}
