//! The files that one target may include, and how they answer what a compile asked.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::reads::{included_names, may_answer};
use super::workspace::{is_code, last_part};
use super::{INPUTS, PROJECT, SourceFile};
use crate::base::{Digest, Error, Facts, Result, blocking, files};
use crate::store::{Reads, Store, Temp};

pub struct View {
    pub(super) files: BTreeMap<String, Arc<SourceFile>>,
    /// Files and folders, by the last part of their paths.
    by_name: HashMap<String, Vec<String>>,
    twins: OnceLock<BTreeSet<String>>,
    includable: OnceLock<BTreeSet<String>>,
    snapshot: tokio::sync::OnceCell<Result<Temp>>,
}

impl View {
    pub fn new(files: impl IntoIterator<Item = Arc<SourceFile>>) -> Self {
        let files: BTreeMap<_, _> = files.into_iter().map(|file| (file.path.clone(), file)).collect();
        let mut by_name = HashMap::<String, Vec<String>>::with_capacity(files.len());
        let mut last = "";
        for path in files.keys() {
            let ends = path.match_indices('/').map(|(at, _)| at).filter(|at| !last.starts_with(&path[..=*at]));
            for part in ends.map(|at| &path[..at]).chain([path.as_str()]) {
                by_name.entry(last_part(part).to_owned()).or_default().push(part.to_owned());
            }
            last = path;
        }
        Self {
            files,
            by_name,
            twins: OnceLock::new(),
            includable: OnceLock::new(),
            snapshot: tokio::sync::OnceCell::new(),
        }
    }

    pub fn file(&self, path: &str) -> Option<&Arc<SourceFile>> {
        self.files.get(path)
    }

    /// A file with this name, in any folder.
    pub fn named(&self, name: &str) -> Option<&Arc<SourceFile>> {
        self.by_name.get(name)?.iter().find_map(|path| self.files.get(path))
    }

    /// Whether a file may have `#pragma once`, and another has the same bytes. Only their times tell gcc which is which.
    pub(super) fn is_twin(&self, path: &str) -> bool {
        let find = || {
            let mut alike = HashMap::<_, Vec<&Arc<SourceFile>>>::new();
            self.files.values().for_each(|file| alike.entry(file.digest().ok()).or_default().push(file));
            let has_once = |file: &SourceFile| {
                std::fs::read(&file.on_disk).map_or(true, |text| memchr::memmem::find(&text, b"once").is_some())
            };
            let twins = alike.into_values().filter(|files| files.len() > 1 && has_once(files[0]));
            twins.flatten().map(|file| file.path.clone()).collect()
        };
        self.twins.get_or_init(find).contains(path)
    }

    /// How this view answers what a compile once asked. `None` if a file that it read is gone.
    pub fn facts(&self, reads: &Reads) -> Result<Option<Facts>> {
        let mut facts = Facts::default();
        for path in &reads.files {
            let Some(file) = self.files.get(path) else { return Ok(None) };
            facts.add(path, file.digest()?);
        }
        let named = reads.names.iter().filter_map(|name| self.by_name.get(name)).flatten();
        let by_flags = reads.prefixes.iter().flat_map(|start| self.starting_with(start));
        let by_macros = self.files.keys().take_while(|_| reads.any_name).filter(|path| may_answer(path, reads));
        for path in named.chain(by_flags).chain(by_macros).filter(|path| !reads.files.contains(*path)) {
            facts.add(path, Digest([0; 32]));
        }
        // Two lists may meet the same files, and only the list says which absences were checked.
        facts.words("the names looked up", reads.names.iter().map(String::as_str).chain(reads.any_name.then_some("*")));
        facts.words("the paths that flags name", &reads.prefixes);
        Ok(Some(facts))
    }

    pub(super) fn starting_with<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a String> {
        self.files.range(start.to_owned()..).map(|(path, _)| path).take_while(move |path| path.starts_with(start))
    }

    /// Sources and headers, and any other file whose name stands in an include line of one of them.
    fn includable(&self) -> &BTreeSet<String> {
        self.includable.get_or_init(|| {
            let mut pending: Vec<&String> = self.files.keys().filter(|path| is_code(path)).collect();
            let mut found: BTreeSet<String> = pending.iter().map(|path| (*path).clone()).collect();
            while let Some(path) = pending.pop() {
                for name in included_names(&std::fs::read(&self.files[path].on_disk).unwrap_or_default()) {
                    let named = self.by_name.get(&name).into_iter().flatten();
                    pending
                        .extend(named.filter(|path| self.files.contains_key(*path) && found.insert((*path).clone())));
                }
            }
            found
        })
    }

    /// Whether a cluster gets a file, for a step whose flags name these `prefixes`.
    pub(super) fn is_sent(&self, path: &str, prefixes: &BTreeSet<String>) -> bool {
        self.includable().contains(path) || prefixes.iter().any(|start| path.starts_with(start))
    }

    /// Whether a compile on a cluster may have looked for something that it was not sent.
    pub(super) fn missed_on_cluster(&self, reads: &Reads) -> bool {
        let is_sent = |path: &String| self.is_sent(path, &reads.prefixes);
        let is_there = |path: &String| is_sent(path) || self.starting_with(&format!("{path}/")).any(is_sent);
        let mut named = reads.names.iter().filter_map(|name| self.by_name.get(name)).flatten();
        !named.all(is_there) || reads.any_name && !self.files.keys().all(is_sent)
    }

    /// A private copy, which no edit can reach while a tool reads it.
    pub(super) async fn snapshot(&self, store: &Store) -> Result<&Path> {
        let copy = || async {
            let (temp, files) = (store.temp(), self.files.values().cloned().collect::<Vec<_>>());
            blocking(move || {
                [PROJECT, INPUTS].iter().try_for_each(|top| fs_err::create_dir_all(temp.join(top)))?;
                let mut made = PathBuf::new();
                for file in files {
                    let to = temp.join(&file.path);
                    if to.parent() != Some(&made) {
                        files::create_parent(&to)?;
                        made = to.with_file_name("");
                    }
                    file.copy_to(&to)?;
                }
                Ok(temp)
            })
            .await
        };
        self.snapshot.get_or_init(copy).await.as_ref().map(|temp| temp.as_path()).map_err(Error::clone)
    }
}
