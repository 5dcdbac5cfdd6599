//! From a finished compile's depfiles to the lookups that it made, and whether its snapshot answered them truly.
//!
//! A depfile lists what was found. The lookups that failed are worked out from the include lines of those files.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::directives::{Directives, HeaderName, may_answer, suffixes};
use super::presence::Presence;
use super::snapshot::{Snapshot, Wanted};
use super::view::{INPUTS, Located, PROJECT};
use crate::base::{Error, RelPath, Result, guard};
use crate::store::{Provenance, Reads};

pub enum Tracked {
    /// With the provenance of the generated files among them.
    Reads(Box<Reads>, Provenance),
    /// The compiler may have missed these, so the run does not count.
    FellShort(Wanted),
}

/// A file that a compile opened.
struct Opened<'a> {
    spelt: &'a str,
    /// `None` for a header of the toolchain or of a locked library.
    own: Option<Located>,
    directives: Arc<Directives>,
}

/// Remembers the include lines of locked headers.
#[derive(Default)]
pub struct Tracker(Mutex<HashMap<PathBuf, Arc<Directives>>>);

pub fn outside(path: &str) -> Error {
    failed!("{path} is outside the locked toolchain and the project")
        .help("for a system library, declare its conda-forge package under [libraries] and name it in the target's `deps`")
        .help("for your own files, add their directory to the target's `include`, through [inputs] if it is outside the project")
}

/// The names that gcc or the assembler says it could not find. A colour code or a quote may come before one.
pub fn missing_names(log: &str) -> impl Iterator<Item = &str> {
    log.lines().flat_map(|line| {
        let before = line.split_once(": No such file or directory").map(|(before, _)| before);
        let text = before.or(line.split_once("file not found:").map(|(_, after)| after)).unwrap_or_default();
        let text = text.trim_end_matches(" for reading");
        [" ", "\"", "\u{1b}[K"]
            .into_iter()
            .flat_map(|mark| text.match_indices(mark))
            .map(|(at, mark)| &text[at + mark.len()..])
    })
}

impl Tracker {
    fn locked_header(&self, path: PathBuf) -> Result<Arc<Directives>> {
        if let Some(known) = guard(&self.0).get(&path) {
            return Ok(known.clone());
        }
        let directives = Arc::new(Directives::scan(&fs_err::read(&path)?, false));
        guard(&self.0).insert(path, directives.clone());
        Ok(directives)
    }

    /// `None` for a file of the step's own, such as a temporary one.
    fn open<'a>(
        &self,
        snapshot: &Snapshot,
        mounts: &[(String, PathBuf)],
        spelt: &'a str,
    ) -> Result<Option<Opened<'a>>> {
        let relative = spelt.strip_prefix("/proc/self/cwd/").unwrap_or(spelt);
        let path: RelPath = relative.parse().map_err(|_| outside(spelt))?;
        if let Some((PROJECT | INPUTS, _)) = path.as_str().split_once('/') {
            let Some(located) = snapshot.reading.view.locate(spelt)? else {
                return Err(failed!("cannot follow {spelt} to a file").help("name headers without `\\` or line breaks"));
            };
            let is_scanned = snapshot.is_scanned(&located.file.path);
            let directives = if is_scanned { located.file.directives()? } else { Arc::default() };
            return Ok(Some(Opened { spelt, own: Some(located), directives }));
        }
        // After a link, `..` leads elsewhere than the text suggests.
        let on_disk = |path: &Path| {
            let within = |(name, folder): &(String, PathBuf)| Some(folder.join(path.strip_prefix(name).ok()?));
            mounts.iter().find_map(within)
        };
        let Some(plain) = on_disk(path.as_ref()) else { return Ok(None) };
        let file = if plain.exists() { plain } else { on_disk(relative.as_ref()).unwrap_or(plain) };
        Ok(Some(Opened { spelt, own: None, directives: self.locked_header(file)? }))
    }

    /// `listed` is what the depfiles list, and `mounts` are the locked directories, by their paths in the step's root.
    pub fn track(&self, snapshot: &Snapshot, mounts: &[(String, PathBuf)], listed: &[String]) -> Result<Tracked> {
        let view = &snapshot.reading.view;
        let mut opened = Vec::new();
        for spelt in listed {
            opened.extend(self.open(snapshot, mounts, spelt)?);
        }
        let mut reads = lookups(snapshot, &opened)?;
        for start in &reads.prefixes {
            let files = view.starting_with(start, &snapshot.reading.asked)?;
            reads.files.extend(files.into_iter().map(|file| file.path));
        }
        if snapshot.reading.is_of_everything() {
            reads.files.extend(snapshot.with_content().map(|located| located.name.clone()));
        }
        reads.paths.retain(|path| !reads.files.contains(path));

        let (mut wanted, mut provenance) = (Wanted::default(), Provenance::default());
        for path in &reads.files {
            let Some(located) = view.locate(path)? else { continue };
            provenance.absorb(&located.file.provenance);
            if !snapshot.has_content(&located.file.path) {
                located.file.private_copy()?;
                wanted.files.insert(path.clone());
            }
        }
        let named = Reads { any_name: false, ..reads.clone() };
        wanted
            .files
            .extend(view.hits(&named)?.into_iter().filter(|(_, one)| !snapshot.holds(one)).map(|(path, _)| path));
        if reads.any_name {
            let is_missed = |(path, one): &(String, Located)| !snapshot.holds(one) && !wanted.files.contains(path);
            let missed: Vec<_> = view.hits(&reads)?.into_iter().filter(is_missed).collect();
            wanted.every_name = !missed.is_empty();
            let is_note = |path: &String| !may_answer(path, &Reads::default());
            wanted.files.extend(missed.into_iter().map(|(path, _)| path).filter(is_note));
        }
        Ok(if wanted.is_empty() { Tracked::Reads(reads.into(), provenance) } else { Tracked::FellShort(wanted) })
    }

    /// The files that a failed compile may have lacked. With none, the failure is the code's own.
    pub fn explain_failure(
        &self,
        snapshot: &Snapshot,
        mounts: &[(String, PathBuf)],
        listed: &[String],
        log: &str,
    ) -> Result<Wanted> {
        let mut wanted = match self.track(snapshot, mounts, listed) {
            Ok(Tracked::FellShort(wanted)) => wanted,
            _ => Wanted::default(),
        };
        for located in snapshot.placeholders_in(log) {
            located.file.private_copy()?;
            wanted.files.insert(located.name.clone());
        }
        let mut directories = snapshot.source_directories();
        directories.extend(snapshot.reading.asked.directories.iter().cloned().chain([PROJECT.to_owned()]));
        for name in missing_names(log) {
            let hits = snapshot.reading.view.search(name, &directories)?;
            wanted.files.extend(hits.into_iter().filter(|(_, one)| !snapshot.holds(one)).map(|(path, _)| path));
        }
        Ok(wanted)
    }
}

fn lookups(snapshot: &Snapshot, opened: &[Opened]) -> Result<Reads> {
    let mut reads = snapshot.reading.asked.clone();
    let paths: HashSet<&str> = opened.iter().map(|file| file.spelt).collect();
    let found: HashSet<&str> = paths.iter().flat_map(|path| suffixes(path)).collect();
    let own = || opened.iter().filter_map(|file| Some((file.own.as_ref()?, &file.directives)));
    // A name in a macro is looked for beside whichever file uses the macro.
    let mut macro_names = reads.names.clone();
    for Opened { spelt, own, directives } in opened {
        let directory = own.as_ref().map_or(spelt.rsplit_once('/').map_or("", |(above, _)| above), Located::directory);
        for HeaderName { name, is_quoted } in &directives.included {
            let beside = format!("{directory}/{name}");
            let is_searched = match own {
                Some(_) => !is_quoted || snapshot.reading.view.locate(&beside)?.is_none(),
                // Most branches of a locked header are never taken, and one that is leaves its file in the depfile.
                None => found.contains(name.as_str()) && !(*is_quoted && paths.contains(beside.as_str())),
            };
            if is_searched {
                reads.names.insert(name.clone());
            }
            if own.is_some() && *is_quoted {
                reads.paths.insert(beside);
            }
        }
        reads.names.extend(directives.tested.iter().chain(&directives.defined).map(|one| one.name.clone()));
        reads.names.extend(directives.note_extensions.iter().cloned());
        reads.has_incbin |= directives.has_incbin;
        if let Some(located) = own {
            reads.files.insert(located.name.clone());
            reads.paths.extend(directives.tested.iter().map(|one| format!("{directory}/{}", one.name)));
            macro_names.extend(directives.defined.iter().map(|one| one.name.clone()));
            reads.any_name |= directives.has_computed_test;
        }
    }
    let presence = Presence::of(&Vec::from_iter(opened.iter().map(|file| &*file.directives)));
    reads.any_name |= presence.computed_in.is_some();
    for (header, file) in presence.named {
        if header.is_quoted && file.is_none_or(|at| opened[at].own.is_some()) {
            macro_names.insert(header.name.clone());
        }
        reads.names.insert(header.name);
    }

    // A file that no include line names came by a macro, a flag or the assembler, under any tail of its path.
    let spelt_out: HashSet<&str> =
        opened.iter().flat_map(|file| &file.directives.included).map(|one| one.name.as_str()).collect();
    let source = snapshot.reading.source.as_ref().map_or("", |source| &source.path);
    let is_computed = own().any(|(_, directives)| directives.has_computed_include);
    for file in opened.iter().filter(|file| file.spelt != source) {
        if suffixes(file.spelt).any(|name| spelt_out.contains(name)) {
            continue;
        }
        for name in suffixes(file.spelt).take_while(|name| file.own.is_some() || !name.starts_with("../")) {
            reads.names.insert(name.to_owned());
            if file.own.is_some() {
                reads.paths.insert(format!("{PROJECT}/{name}"));
            }
            if file.own.is_some() || is_computed {
                macro_names.insert(name.to_owned());
            }
        }
    }
    for directory in own().map(|(located, _)| located.directory()).collect::<BTreeSet<_>>() {
        reads.paths.extend(macro_names.iter().map(|name| format!("{directory}/{name}")));
    }
    Ok(reads)
}

#[cfg(test)]
mod tests;
