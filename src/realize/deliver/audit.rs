//! Looks inside the libraries that a result loads, so that a missing architecture shows before shipping.

use std::collections::BTreeSet;
use std::path::Path;

use crate::base::{Result, ui};
use crate::config::Target;
use crate::inspect::{self, Form, Image, Verdict, fit};
use crate::plan::LockedLibrary;
use crate::realize::build::Build;
use crate::store::{Shelf, Store};

/// Whether it is a cubin, and its architecture's number and suffix.
type Code = (bool, u32, Option<char>);

/// A library's own code. Read once for each version.
fn codes(store: &Store, library: &LockedLibrary, root: &Path, folders: &[String]) -> Result<BTreeSet<Code>> {
    let note = store.path(Shelf::Index, format!("{}.codes-1", library.mount.id));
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
    let found = inspect::images(&units).map(|image| (image.form == Form::Cubin, image.number, image.suffix)).collect();
    store.save(&note, &found).map(|()| found)
}

impl Build {
    /// Fails if a library that has cubins has no code for a capability that its `users` specify, and warns if it has
    /// no cubin.
    pub fn audit_library(&self, name: &str, root: &Path, users: &[&Target]) -> Result<()> {
        let (toolchain, tables, cuda) = (&self.toolchain, &self.setup.config.tables, &self.setup.resolution.cuda);
        let codes = codes(&self.engine.store, &toolchain.libraries[name], root, &toolchain.lib_folders)?;
        if !codes.iter().any(|(is_cubin, ..)| *is_cubin) {
            return Ok(());
        }
        let (title, mut seen) = (tables.title(name), BTreeSet::new());
        for code in users.iter().flat_map(|user| Vec::from_iter(self.setup.arches(user).chosen().cloned())) {
            let gpu = code.capability;
            let verdict = |&(is_cubin, number, suffix): &Code| {
                let built = Image { number, suffix, ..Image::default() }.capability();
                fit(tables, if is_cubin { Form::Cubin } else { Form::Ptx }, built, Some(cuda), gpu.plain())
            };
            match codes.iter().map(verdict).min() {
                Some(Verdict::No) => {
                    let error = failed!("the locked {title} has no code for capability {gpu}").at(&code.origin, "");
                    return Err(error.help(
                        "choose another version of it, or leave that capability out of the targets that use it",
                    ));
                }
                Some(verdict) if verdict != Verdict::Native && seen.insert(gpu) => {
                    let warning = failed!("the locked {title} has no cubin for capability {gpu}").at(&code.origin, "");
                    ui::warn(warning.help(
                        "whether it runs there cannot be known; `cudabuild inspect` on its files shows what it has",
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
