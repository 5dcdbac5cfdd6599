//! Lets a new gcc link shared libraries that load with the oldest libstdc++ that `host.glibc` implies.
//!
//! A directory goes first on the link's library path. Its `libstdc++.so` offers only the old symbols of the shared
//! library, and takes the newer ones from an archive. docs/architecture.md has the reasons.

mod additions;
mod members;
mod objects;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use crate::base::{Result, Version};
use crate::inspect::{Linkage, Manylinux, Symbol, demangled};
use crate::store::{Entry, Listing};

/// The directory's name in a prefix.
pub const FLOOR: &str = "floor";

/// A shared library of gcc's, to link against.
struct Stub {
    bytes: Vec<u8>,
    linkage: Linkage,
}

impl Stub {
    fn read(path: &Path) -> Result<Self> {
        let linkage = Linkage::read(path)?.ok_or_else(|| failed!("{} is not a shared library", path.display()))?;
        Ok(Self { bytes: fs_err::read(path)?, linkage })
    }

    /// The names that the policy has in some version, and the first version of each of the others.
    fn split(&self, policy: &Manylinux) -> (HashSet<&str>, BTreeMap<&str, &str>) {
        let defined = || self.linkage.defined.iter();
        let old: HashSet<&str> = defined().filter(|one| is_old(one, policy)).map(|one| one.name.as_str()).collect();
        let new = defined().filter(|one| !old.contains(one.name.as_str()));
        let new = new.filter_map(|one| Some((one.name.as_str(), one.version.as_deref()?)));
        // Each version is a symbol too.
        let new = new.filter(|(name, version)| name != version).collect();
        (old, new)
    }

    /// A linker binds no plain reference to a hidden version. So each name's newest old version becomes its default,
    /// and every newer one is hidden, except for the names in `kept`.
    fn limited(&self, policy: &Manylinux, kept: &HashSet<&str>) -> Vec<u8> {
        let (mut bytes, mut defaults) = (self.bytes.clone(), BTreeMap::new());
        let Some(table) = self.linkage.version_table else { return bytes };
        let high_byte = |symbol: &Symbol| table + 2 * symbol.index + 1;
        let number = |symbol: &Symbol| {
            symbol.version.as_ref().map(|one| Version::leading(one.rsplit('_').next().unwrap_or(one)))
        };
        let is_replaced = |one: &&Symbol| !is_old(one, policy) && !kept.contains(one.name.as_str());
        for symbol in self.linkage.defined.iter().filter(is_replaced) {
            if bytes[high_byte(symbol)] & HIDDEN == 0 {
                defaults.insert(&symbol.name, None::<&Symbol>);
            }
            bytes[high_byte(symbol)] |= HIDDEN;
        }
        for symbol in self.linkage.defined.iter().filter(|one| is_old(one, policy)) {
            if let Some(best) =
                defaults.get_mut(&symbol.name).filter(|best| best.is_none_or(|best| number(best) < number(symbol)))
            {
                *best = Some(symbol);
            }
        }
        for symbol in defaults.into_values().flatten() {
            bytes[high_byte(symbol)] &= !HIDDEN;
        }
        bytes
    }
}

/// In the high byte of an entry of the version table.
const HIDDEN: u8 = 0x80;

fn is_old(symbol: &Symbol, policy: &Manylinux) -> bool {
    symbol.version.as_ref().is_none_or(|version| policy.allows(version))
}

/// The directory's files, made from those of a toolchain at `root`.
pub fn files(root: &Path, listing: &Listing, policy: &Manylinux) -> Result<Vec<(&'static str, Vec<u8>)>> {
    // Older packages of gcc keep their shared libraries only in `lib`.
    let find = |start: &str| {
        let files = listing.iter().filter(|(_, entry)| matches!(entry, Entry::File(_))).map(|(path, _)| path);
        let named = files.filter(|path| path.name().starts_with(start) && !path.name().ends_with(".py"));
        let found = named.min_by_key(|path| !path.as_str().contains(policy.platform.triple()));
        found.map(|path| root.join(path)).ok_or_else(|| failed!("the locked gcc has no {start}"))
    };
    let (cxx, gcc) = (Stub::read(&find("libstdc++.so.6")?)?, Stub::read(&find("libgcc_s.so.1")?)?);
    let (old, new) = cxx.split(policy);
    let archive = fs_err::read(find("libstdc++.a")?)?;
    let (mut members, added) = additions::select(&archive, &old, new.keys().copied())?;
    let mut unmet: BTreeMap<&str, &str> = new.into_iter().filter(|(name, _)| !added.contains(name)).collect();
    if unmet.remove(objects::STREAMS).is_some() {
        members.push(("streams.o".to_owned(), objects::streams(policy.platform)?));
    }
    let warning = |(name, version): (&&str, &&str)| {
        let (symbol, glibc, advice) = (demangled(name), &policy.glibc, policy.advice(&[version]));
        (name.to_string(), format!("{symbol} needs {version}, which systems with glibc {glibc} lack; {advice}"))
    };
    Ok(vec![
        ("libstdc++.so", b"GROUP ( old-libstdc++.so new-libstdc++.a warnings.o )\n".to_vec()),
        ("old-libstdc++.so", cxx.limited(policy, &unmet.keys().copied().collect())),
        ("new-libstdc++.a", objects::archive(members)?),
        ("warnings.o", objects::warnings(policy.platform, unmet.iter().map(warning))?),
        ("libgcc_s.so", b"GROUP ( old-libgcc_s.so -lgcc )\n".to_vec()),
        ("old-libgcc_s.so", gcc.limited(policy, &HashSet::new())),
    ])
}
