//! From a finished step's depfiles and flags to the list of what it asked of its view.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::reads::{Probes, names_in_flag, scan};
use super::sandbox::{Job, Mode};
use super::workspace::last_part;
use super::{Engine, INPUTS, PROJECT, Step};
use crate::base::{Error, RelPath, Result, guard};
use crate::store::Reads;

fn outside(path: &str) -> Error {
    failed!("{path} is outside the locked toolchain and the declared folders")
        .help("for a library of the system, declare its conda-forge package under [libraries] and name it in the target's `deps`")
        .help("for your own files, add their folder to the target's `include`, through [inputs] if it is outside the project")
}

/// For a step with no view, whose depfiles only show whether it strayed.
fn check_stayed_inside(job: &Job, listed: &[String]) -> Result<()> {
    if job.mode != Mode::Portable || !job.root.is_absolute() {
        return Ok(());
    }
    let folders = job.mounts.iter().map(|(_, folder)| folder).chain([&job.root]);
    let folders: Vec<PathBuf> = folders.filter_map(|folder| folder.canonicalize().ok()).collect();
    let own = |path: &Path| folders.iter().any(|folder| path.starts_with(folder));
    match listed.iter().find(|path| job.root.join(path).canonicalize().is_ok_and(|real| !own(&real))) {
        Some(path) => Err(outside(path)),
        None => Ok(()),
    }
}

impl Engine {
    fn probes(&self, path: &Path, is_own: bool) -> Result<Arc<Probes>> {
        if let Some(known) = guard(&self.probes).get(path) {
            return Ok(known.clone());
        }
        let probes = Arc::new(scan(&fs_err::read(path)?, is_own));
        guard(&self.probes).insert(path.to_owned(), probes.clone());
        Ok(probes)
    }

    /// Checks that a step read nothing from outside, and lists what it asked of its view.
    pub(super) fn reads(&self, step: &Step, job: &Job, listed: &[String]) -> Result<Reads> {
        let Some(view) = &step.view else { return check_stayed_inside(job, listed).map(|()| Reads::default()) };
        let (mut reads, mut scanned) = (step.flags.reads.clone(), Vec::new());
        if step.reads_all {
            reads.prefixes.insert(String::new());
        }
        reads.files.extend(reads.prefixes.iter().flat_map(|start| view.starting_with(start)).cloned());
        for argument in &step.argv {
            names_in_flag(argument, &mut reads);
        }
        for spelt in listed {
            let path: RelPath = spelt.parse().map_err(|_| outside(spelt))?;
            let within = |(name, folder): &(String, PathBuf)| {
                Some(folder.join(path.as_str().strip_prefix(name)?.strip_prefix('/')?))
            };
            let Some(on_disk) = job.mounts.iter().find_map(within) else { continue };
            let is_own = [PROJECT, INPUTS].iter().any(|top| path.as_str().split('/').next() == Some(top));
            if is_own && view.file(path.as_str()).is_none() {
                return Err(failed!("cannot follow {spelt} to a file").help("name headers without `\\` or line breaks"));
            }
            reads.names.insert(path.name().to_owned());
            if is_own {
                reads.files.insert(path.to_string());
                // `a/../b.h` finds b.h only while the folder `a` exists.
                reads.names.extend(spelt.match_indices("/../").map(|(at, _)| last_part(&spelt[..at]).to_owned()));
            }
            // After a link, `..` leads elsewhere than the text suggests.
            let as_spelt = || {
                job.mounts
                    .iter()
                    .find_map(|(name, folder)| Some(folder.join(Path::new(spelt).strip_prefix(name).ok()?)))
            };
            let on_disk = Some(on_disk).filter(|path| path.exists()).or_else(as_spelt).unwrap_or_default();
            let probes = self.probes(&on_disk, is_own)?;
            reads.names.extend(probes.names.iter().cloned());
            reads.any_name |= is_own && probes.indirect;
            scanned.push(probes);
        }
        let wrappers: BTreeSet<&String> = scanned.iter().flat_map(|probes| &probes.wrappers).collect();
        reads.any_name |= scanned.iter().any(|probes| wrappers.iter().any(|name| probes.calls.contains(*name)));
        Ok(reads)
    }
}
