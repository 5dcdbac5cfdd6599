//! Finds and writes records: in the store first, and then in each cache.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures::future::try_join_all;
use tokio::sync::Semaphore;

use super::label::Label;
use crate::base::{Digest, Error, Facts, Kind, Result, guard, ui};
use crate::cache::Caches;
use crate::sources::View;
use crate::store::{FileRef, Id, Provenance, Reads, Record, Store};

/// Each download holds a lock and a file open.
const DOWNLOADS_AT_ONCE: usize = 16;

/// Tells how the files that a compile once asked for stand now.
pub trait Answers: Sync {
    /// `None` if a file that it read is gone.
    fn facts(&self, reads: &Reads) -> Result<Option<Facts>>;
}

impl Answers for View {
    fn facts(&self, reads: &Reads) -> Result<Option<Facts>> {
        Self::facts(self, reads)
    }
}

/// Asks for the record of a step, an object or a target.
pub struct CacheQuery<'a> {
    pub label: Label,
    /// The cache key, less whatever is read from the view.
    pub base: Digest,
    pub view: Option<&'a dyn Answers>,
    /// It is a step's. Only later steps want its outputs, so a cluster's cache is not offered them.
    pub is_intermediate: bool,
}

/// What a result was made from.
#[derive(Clone, Default)]
pub struct Trace {
    pub reads: Reads,
    /// The records that it stands for: its own once it has one, and until then those of its parts.
    pub ids: Vec<Id>,
    pub provenance: Provenance,
}

impl Trace {
    pub fn absorb(&mut self, part: &Self) {
        self.reads.absorb(&part.reads);
        self.ids.extend(&part.ids);
        self.provenance.absorb(&part.provenance);
    }
}

#[derive(Clone, Default)]
pub struct TracedRecord {
    pub outputs: BTreeMap<String, FileRef>,
    /// What the tools printed, by source. What concerns no one source is under "".
    pub logs: BTreeMap<String, String>,
    /// How long a launched compile took.
    pub milliseconds: Option<u64>,
    pub trace: Trace,
}

impl TracedRecord {
    pub fn new(outputs: BTreeMap<String, FileRef>, log: &str, trace: Trace) -> Self {
        let mut logs = BTreeMap::new();
        if !log.is_empty() {
            logs.insert(String::new(), log.to_owned());
        }
        Self { outputs, logs, milliseconds: None, trace }
    }

    fn found(record: Record, reads: Reads, id: Id) -> Self {
        let trace = Trace { reads, ids: vec![id], provenance: record.provenance };
        Self { outputs: record.outputs, logs: record.logs, milliseconds: record.milliseconds, trace }
    }

    pub fn log(&self) -> &str {
        self.logs.get("").map_or("", String::as_str)
    }
}

pub struct Difference {
    pub label: Label,
    pub cached: BTreeMap<String, FileRef>,
    pub rebuilt: BTreeMap<String, FileRef>,
}

impl CacheQuery<'_> {
    /// `None` if a file that was read is gone.
    fn id(&self, reads: &Reads) -> Result<Option<Id>> {
        let Some(view) = self.view else { return Ok(Some(Id { base: self.base, key: self.base })) };
        let Some(read) = view.facts(reads)? else { return Ok(None) };
        Ok(Some(Id { base: self.base, key: Facts::default().add("base", self.base).add("read", read.key()).key() }))
    }
}

pub struct Records {
    store: Arc<Store>,
    pub caches: Arc<Caches>,
    /// Compare with the records instead of using or writing them.
    is_checking: bool,
    /// Whether unconfirmed records may be used.
    pub takes_unconfirmed: bool,
    downloads: Semaphore,
    hits: AtomicU64,
    /// What a check found, in the order of finding, so that a cause comes before its effects.
    pub differences: Mutex<Vec<Difference>>,
    /// The records that were written, less the intermediate ones.
    pub written: Mutex<Vec<Id>>,
}

impl Records {
    pub(super) fn new(store: Arc<Store>, caches: Arc<Caches>, is_checking: bool, takes_unconfirmed: bool) -> Self {
        Self {
            store,
            caches,
            is_checking,
            takes_unconfirmed,
            downloads: Semaphore::new(DOWNLOADS_AT_ONCE),
            hits: AtomicU64::new(0),
            differences: Mutex::default(),
            written: Mutex::default(),
        }
    }

    pub fn count_hit(&self) {
        self.hits.fetch_add(1, Relaxed);
    }

    pub fn hits(&self) -> u64 {
        self.hits.load(Relaxed)
    }

    fn may_use(&self, record: &Record) -> bool {
        self.caches.trust.may_use(record) && (self.takes_unconfirmed || !record.provenance.is_unconfirmed)
    }

    fn in_store(&self, query: &CacheQuery) -> Result<Option<TracedRecord>> {
        let lists = if query.view.is_some() { self.store.reads(query.base)? } else { vec![Reads::default()] };
        for reads in lists {
            let Some(id) = query.id(&reads)? else { continue };
            if let Some(record) = self.store.record(id.key)?.filter(|record| self.may_use(record)) {
                return Ok(Some(TracedRecord::found(record, reads, id)));
            }
        }
        Ok(None)
    }

    async fn anywhere(&self, query: &CacheQuery<'_>) -> Result<Option<TracedRecord>> {
        if let Some(found) = self.in_store(query)? {
            return Ok(Some(found));
        }
        for backend in &self.caches.backends {
            let lists = match query.view {
                Some(_) => self.caches.reads(backend, query.base).await,
                None => vec![Reads::default()],
            };
            for reads in lists {
                let Some(id) = query.id(&reads)? else { continue };
                if let Some(record) = self.caches.record(backend, id.key).await {
                    self.store.put_record(id, &record, &reads)?;
                    return Ok(Some(TracedRecord::found(record, reads, id)));
                }
            }
        }
        Ok(None)
    }

    pub(super) fn lookup_in_store(&self, query: &CacheQuery) -> Result<Option<TracedRecord>> {
        if self.is_checking { Ok(None) } else { self.in_store(query) }
    }

    pub async fn lookup(&self, query: &CacheQuery<'_>) -> Result<Option<TracedRecord>> {
        if self.is_checking { Ok(None) } else { self.anywhere(query).await }
    }

    /// A record whose outputs are all in the store.
    pub async fn lookup_with_outputs(&self, query: &CacheQuery<'_>) -> Result<Option<TracedRecord>> {
        let Some(found) = self.lookup(query).await? else { return Ok(None) };
        if !self.obtain(found.outputs.values()).await? {
            return Ok(None);
        }
        self.count_hit();
        Ok(Some(found))
    }

    /// Whether the store has the bytes of all these files, once the caches have been asked.
    pub async fn obtain<'a>(&self, files: impl IntoIterator<Item = &'a FileRef>) -> Result<bool> {
        let missing: Vec<FileRef> =
            files.into_iter().filter(|file| !self.store.has_blob(file.digest)).copied().collect();
        for some in missing.chunks(64) {
            if try_join_all(some.iter().map(|file| self.download(*file))).await?.contains(&false) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn download(&self, file: FileRef) -> Result<bool> {
        let _slot = self.downloads.acquire().await?;
        self.caches.blob(&self.store, file).await
    }

    /// A confirmed record replaces an unconfirmed one, and should hold the same.
    fn warn_if_refuted(&self, label: &Label, key: Digest, made: &TracedRecord) -> Result<()> {
        let is_refuted = |old: Record| old.provenance.is_unconfirmed && old.outputs != made.outputs;
        if !self.takes_unconfirmed && !label.source.is_empty() && self.store.record(key)?.is_some_and(is_refuted) {
            let warning = failed!("an earlier build reused the wrong device code for {}", label.subject());
            ui::warn(warning.help("this build is right; set `cuda.reuse-device-code = false`, and report the edit"));
        }
        Ok(())
    }

    pub async fn save(&self, query: &CacheQuery<'_>, mut made: TracedRecord) -> Result<TracedRecord> {
        let gone = || Error::new(Kind::Stale, format!("a file that the {} read is gone", query.label));
        let id = query.id(&made.trace.reads)?.ok_or_else(gone)?;
        if !self.is_checking {
            let (outputs, logs) = (made.outputs.clone(), made.logs.clone());
            let mut provenance = made.trace.provenance.clone();
            // A step's key holds its inputs' bytes, so its record is true wherever those came from.
            provenance.is_unconfirmed &= !query.is_intermediate;
            if !query.is_intermediate {
                self.warn_if_refuted(&query.label, id.key, &made)?;
            }
            self.store.put_parts(id.key, &made.trace.ids)?;
            self.store.put_record(
                id,
                &Record { outputs, logs, milliseconds: made.milliseconds, provenance, is_downloaded: false },
                &made.trace.reads,
            )?;
            if !query.is_intermediate {
                guard(&self.written).push(id);
            }
        } else if let Some(old) = self.anywhere(query).await?.filter(|old| old.outputs != made.outputs) {
            let difference =
                Difference { label: query.label.clone(), cached: old.outputs, rebuilt: made.outputs.clone() };
            guard(&self.differences).push(difference);
        }
        made.trace.ids = vec![id];
        Ok(made)
    }
}
