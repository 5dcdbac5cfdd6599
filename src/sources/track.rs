//! From a finished compile's depfiles to the lookups that it made, and whether its snapshot answered them truly.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::snapshot::{Snapshot, Wanted};
use super::view::{INPUTS, Located, PROJECT, View};
use crate::base::{Error, RelPath, Result, guard};
use crate::compiler::gcc::PREDEFINED;
use crate::includes::{CommandLine, Directives, Files, Lookups, Opened, directory_of, may_answer, suffixes};
use crate::store::{Provenance, Reads};

pub enum Tracked {
    /// With the provenance of the generated files among them.
    Reads(Box<Reads>, Provenance),
    /// The compiler may have missed these, so the run does not count.
    FellShort(Wanted),
}

/// A file that a depfile lists.
struct Listed<'a> {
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
    ) -> Result<Option<Listed<'a>>> {
        let relative = spelt.strip_prefix("/proc/self/cwd/").unwrap_or(spelt);
        let path: RelPath = relative.parse().map_err(|_| outside(spelt))?;
        if let Some((PROJECT | INPUTS, _)) = path.as_str().split_once('/') {
            let Some(located) = snapshot.reading.view.locate(spelt)? else {
                return Err(failed!("cannot follow {spelt} to a file").help("name headers without `\\` or line breaks"));
            };
            let is_scanned = snapshot.is_scanned(&located.file.path);
            let directives = if is_scanned { located.file.directives()? } else { Arc::default() };
            return Ok(Some(Listed { spelt, own: Some(located), directives }));
        }
        // After a link, `..` leads elsewhere than the text suggests.
        let on_disk = |path: &Path| {
            let within = |(name, folder): &(String, PathBuf)| Some(folder.join(path.strip_prefix(name).ok()?));
            mounts.iter().find_map(within)
        };
        let Some(plain) = on_disk(path.as_ref()) else { return Ok(None) };
        let file = if plain.exists() { plain } else { on_disk(relative.as_ref()).unwrap_or(plain) };
        Ok(Some(Listed { spelt, own: None, directives: self.locked_header(file)? }))
    }

    /// `listed` is what the depfiles list, and `mounts` are the locked directories, by their paths in the step's root.
    pub fn track(&self, snapshot: &Snapshot, mounts: &[(String, PathBuf)], listed: &[String]) -> Result<Tracked> {
        let view = &snapshot.reading.view;
        let mut opened = Vec::new();
        for spelt in listed {
            opened.extend(self.open(snapshot, mounts, spelt)?);
        }
        let mut reads = reads_of(snapshot, mounts, &opened)?;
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

/// The files of a step's root. The include path is not known in full, so a name is matched with the tails of paths.
struct Root<'a> {
    view: &'a View,
    paths: HashSet<&'a str>,
    locked: HashSet<&'a str>,
    /// All that the user's files name, and the tails of all paths. Most branches of a locked header are never taken, and
    /// one that is leaves its file in the depfile.
    taken: HashSet<&'a str>,
    /// What include lines and flags spell out.
    named: HashSet<&'a str>,
}

impl<'a> Root<'a> {
    fn new(snapshot: &'a Snapshot, listed: &'a [Listed]) -> Self {
        let own = listed.iter().filter(|file| file.own.is_some());
        let own_names = own.flat_map(|file| file.directives.names()).map(|header| header.name.as_str());
        let included = listed.iter().flat_map(|file| &file.directives.included).map(|header| header.name.as_str());
        Self {
            view: &snapshot.reading.view,
            paths: listed.iter().map(|file| file.spelt).collect(),
            locked: listed.iter().filter(|file| file.own.is_none()).map(|file| file.spelt).collect(),
            taken: listed
                .iter()
                .flat_map(|file| suffixes(file.spelt).chain(suffixes(file.path())))
                .chain(own_names)
                .collect(),
            named: included
                .chain(snapshot.reading.forced_includes.iter().map(String::as_str))
                .chain([PREDEFINED])
                .collect(),
        }
    }

    fn is_named(&self, path: &str) -> bool {
        suffixes(path).any(|name| self.named.contains(name))
    }
}

impl Files for Root<'_> {
    fn was_read(&mut self, path: &str) -> Result<bool> {
        Ok(self.paths.contains(path) || self.view.locate(path)?.is_some())
    }

    fn taken(&mut self, names: &BTreeSet<String>, _: &[String]) -> HashSet<String> {
        names.iter().filter(|name| self.taken.contains(name.as_str())).cloned().collect()
    }

    /// There are thousands of locked headers, so one that a line names counts only from the directories that lines use.
    fn names_of(&self, paths: &[&str], besides: &[String]) -> Vec<String> {
        let mut directories = HashSet::<&str>::from_iter(besides.iter().map(String::as_str));
        for path in &self.locked {
            let named = suffixes(path).filter(|name| self.named.contains(name));
            directories.extend(named.map(|name| path[..path.len() - name.len()].trim_end_matches('/')));
        }
        let mut names = Vec::new();
        for path in paths {
            let (is_locked, is_named) = (self.locked.contains(path), self.is_named(path));
            let is_searched = |name: &&str| directories.contains(path[..path.len() - name.len()].trim_end_matches('/'));
            let tails = suffixes(path).take_while(|name| !is_locked || !name.starts_with("../"));
            names.extend(tails.filter(|name| !is_locked || !is_named || is_searched(name)).map(str::to_owned));
        }
        names
    }
}

impl Listed<'_> {
    fn path(&self) -> &str {
        self.own.as_ref().map_or(self.spelt, |located| &located.name)
    }
}

fn reads_of(snapshot: &Snapshot, mounts: &[(String, PathBuf)], listed: &[Listed]) -> Result<Reads> {
    let (reading, mut root) = (&snapshot.reading, Root::new(snapshot, listed));
    let source = reading.source.as_ref().map_or("", |source| &source.path);
    let unnamed = Vec::from_iter(listed.iter().filter(|file| file.spelt != source && !root.is_named(file.spelt)));
    let command = CommandLine {
        forced: &reading.forced_includes,
        expanded: &[],
        defines: &Directives::scan(reading.defines.as_bytes(), true),
        unnamed: &Vec::from_iter(unnamed.iter().map(|file| file.spelt.to_owned())),
    };
    let opened = Vec::from_iter(listed.iter().map(|file| Opened { path: file.path(), directives: &file.directives }));
    let Lookups { names, directories, paths, computed_test_in, .. } = Lookups::of(&opened, &command, &mut root)?;

    let may_change = |path: &String| !mounts.iter().any(|(mount, _)| Path::new(path).starts_with(mount));
    let mut reads = reading.asked.clone();
    reads.names.extend(names.into_iter().chain(listed.iter().flat_map(|file| file.directives.note_extensions.clone())));
    reads.directories.extend(directories.into_iter().filter(may_change));
    reads.paths.extend(paths.into_iter().filter(may_change));
    reads.files.extend(listed.iter().filter_map(|file| Some(file.own.as_ref()?.name.clone())));
    reads.any_name |= computed_test_in.is_some();
    reads.has_incbin |= listed.iter().any(|file| file.directives.has_incbin);
    // One of the user's files that no line names came by the assembler, or from a file whose lines were not scanned.
    let besides = BTreeSet::from_iter(reads.files.iter().map(|path| directory_of(path)).chain([PROJECT]));
    for name in unnamed.iter().filter(|file| file.own.is_some()).flat_map(|file| suffixes(file.spelt)) {
        reads.paths.extend(besides.iter().map(|directory| format!("{directory}/{name}")));
    }
    Ok(reads)
}

#[cfg(test)]
mod tests;
