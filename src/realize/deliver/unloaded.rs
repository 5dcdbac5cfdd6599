//! Finds the locked libraries of a result that none of its binaries ever loads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use memchr::memmem;
use object::read::elf::ElfFile64;
use object::read::{Object, ObjectSection, ReadCache};

use super::libraries::{is_shared, stem};
use super::result::{Item, Items};
use crate::base::Result;
use crate::cuda::Tables;
use crate::inspect::Linkage;
use crate::store::{Packaged, Store};

/// Whether `text` has a library's name, as a call of `dlopen` would need it.
fn names(text: &[u8], stem: &str) -> bool {
    let goes_on = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    memmem::find_iter(text, stem).any(|at| !text.get(at + stem.len()).is_some_and(goes_on))
}

/// Those of `stems` that a binary needs, or has the names of.
pub fn reached_from<'a>(path: &Path, stems: &BTreeSet<&'a str>) -> Result<Vec<&'a str>> {
    let Some(linkage) = Linkage::read(path)? else { return Ok(Vec::new()) };
    let data = ReadCache::new(fs_err::File::open(path)?);
    let file = ElfFile64::<object::Endianness, _>::parse(&data)?;
    let mut texts = Vec::new();
    for section in [".rodata", ".data"].into_iter().filter_map(|name| file.section_by_name(name)) {
        texts.push(section.data()?);
    }
    let is_needed = |one: &str| linkage.needed.iter().any(|name| stem(name) == one);
    Ok(stems.iter().copied().filter(|one| is_needed(one) || texts.iter().any(|text| names(text, one))).collect())
}

/// The stem of a locked library's file or of a link to one, with the file.
pub fn locked_library<'a>(items: &'a Items, path: &'a str) -> Option<(&'a str, &'a Packaged)> {
    let name = path.strip_prefix("lib/").filter(|name| is_shared(name))?;
    let item = match items.get(path)? {
        Item::Link(target) => items.get(&format!("lib/{}", target.display()))?,
        item => item,
    };
    if let Item::Shared(file) = item { Some((stem(name), file)) } else { None }
}

/// The libraries by their stems. Each of `families` is loaded as a whole, as nothing is known of its plugins.
pub fn never_loaded(
    store: &Store,
    tables: &Tables,
    items: &Items,
    families: &[BTreeSet<String>],
) -> Result<BTreeSet<String>> {
    let mut files = BTreeMap::<&str, BTreeSet<&Path>>::new();
    for (stem, file) in items.keys().filter_map(|path| locked_library(items, path)) {
        files.entry(stem).or_default().insert(&file.path);
    }
    let (mut unloaded, mut pending) = (BTreeSet::from_iter(files.keys().copied()), Vec::new());
    for item in items.values() {
        if let Item::File(artifact) = item {
            pending.extend(reached_from(&artifact.to_temp(store)?, &unloaded)?);
        }
    }
    while let Some(loaded) = pending.pop() {
        if !unloaded.remove(loaded) {
            continue;
        }
        for path in &files[loaded] {
            pending.extend(reached_from(path, &unloaded)?);
        }
        let is_kin = |other: &str| families.iter().any(|family| family.contains(loaded) && family.contains(other));
        // A link may have another stem than its file, as OpenBLAS's has.
        let is_same = |other: &str| !files[other].is_disjoint(&files[loaded]);
        pending.extend(unloaded.iter().filter(|other| is_same(other) || is_kin(other) || tables.opens(loaded, other)));
    }
    Ok(unloaded.into_iter().map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_only_when_it_is_whole() {
        let texts = [&b"\0libcublas.so.%d\0"[..], b"libcublas", b"libcublasLt.so.12", b"libcublas_x"];
        assert_eq!(texts.map(|text| names(text, "libcublas")), [true, true, false, false]);
    }
}
