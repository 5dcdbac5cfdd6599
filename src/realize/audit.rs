//! Looks inside the libraries that a result loads, so that a missing architecture shows before shipping.

use std::collections::BTreeSet;
use std::path::Path;

use crate::base::{Result, Spanned, ui};
use crate::cuda::{Capability, Code, Tables};
use crate::inspect::{self, Form, Image, fit};
use crate::plan::{LockedLibrary, Toolchain};
use crate::store::{Shelf, Store};

/// The architectures of a library's own cubins, as numbers with any suffix. Read once for each version.
fn cubins(
    store: &Store,
    library: &LockedLibrary,
    root: &Path,
    folders: &[String],
) -> Result<BTreeSet<(u32, Option<char>)>> {
    let note = store.path(Shelf::Index, format!("{}.cubins", library.mount.id));
    if let Some(known) = store.load(&note)? {
        return Ok(known);
    }
    let entries = folders.iter().filter_map(|folder| std::fs::read_dir(root.join(folder)).ok()).flatten().flatten();
    let is_own =
        |name: &str| name.contains(".so") && library.link.iter().any(|link| name.starts_with(&format!("lib{link}")));
    let files: BTreeSet<_> = entries
        .filter(|entry| is_own(&entry.file_name().to_string_lossy()))
        .filter_map(|entry| entry.path().canonicalize().ok())
        .collect();
    let units: Vec<_> = files.iter().filter_map(|file| inspect::read(file).ok()).flatten().collect();
    let found = inspect::images(&units)
        .filter(|image| image.form == Form::Cubin)
        .map(|image| (image.number, image.suffix))
        .collect();
    store.save(&note, &found).map(|()| found)
}

/// Warns of each capability for which a library that has cubins has none that runs.
pub fn audit_library(
    store: &Store,
    toolchain: &Toolchain,
    tables: &Tables,
    name: &str,
    root: &Path,
    codes: &[Spanned<Code>],
) -> Result<()> {
    let cubins = cubins(store, &toolchain.libraries[name], root, &toolchain.lib_folders)?;
    if cubins.is_empty() {
        return Ok(());
    }
    let cubins: Vec<Capability> =
        cubins.into_iter().map(|(number, suffix)| Image { number, suffix, ..Image::default() }.capability()).collect();
    for code in codes {
        if !cubins.iter().any(|cubin| fit(tables, Form::Cubin, *cubin, None, code.capability.plain()).runs()) {
            let warning = failed!("the locked {} has no cubin for capability {}", tables.title(name), code.capability)
                .at(&code.origin, "");
            ui::warn(warning.help("there it fails, or starts slowly from any PTX that it has; `cudabuild inspect` on its files shows which"));
        }
    }
    Ok(())
}
