//! How much code there is for each architecture.

use std::collections::{BTreeMap, BTreeSet};

use super::parse::{Compression, Form, Unit};

pub struct Total {
    pub form: Form,
    /// As in `sm_80`.
    pub name: String,
    pub count: usize,
    /// As stored.
    pub size: u64,
    pub compressions: BTreeSet<&'static str>,
}

/// Cubins first, and oldest first.
pub fn totals<'a>(units: impl Iterator<Item = &'a Unit>) -> Vec<Total> {
    let mut totals = BTreeMap::new();
    for image in units.flat_map(|unit| &unit.fatbins).flat_map(|fatbin| &fatbin.images) {
        let fresh = || Total { form: image.form, name: image.name(), count: 0, size: 0, compressions: BTreeSet::new() };
        let total = totals.entry((image.form, image.capability())).or_insert_with(fresh);
        total.count += 1;
        total.size += image.size;
        total.compressions.extend(image.compression().map(|compression| match compression {
            Compression::Lz4 => "lz4",
            Compression::Zstd => "zstd",
        }));
    }
    totals.into_values().collect()
}
