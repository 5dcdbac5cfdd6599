//! Writing to a cache.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::signing::Envelope;
use super::trust::{LeftOut, Pass};
use super::{Backend, Caches, LARGEST_DOCUMENT, headers};
use crate::base::{Digest, Result, Sha256, guard, ui};
use crate::remote::Offer;
use crate::store::{FileRef, Id, Reads, Record, Shelf, Store, decode, encode};

const AT_ONCE: usize = 8;

#[derive(Default, Serialize)]
pub struct Pushed {
    pub records: usize,
    pub blobs: usize,
    pub packages: usize,
    pub bytes: u64,
    /// How many records were not sent, by the reason.
    pub left_out: BTreeMap<LeftOut, usize>,
}

impl Pushed {
    pub fn report(&self, backend: &Backend) {
        ui::status("Pushed", format!("{} records, {}, to {backend}", self.records, ui::size(self.bytes)));
        self.report_left_out();
    }

    pub fn report_left_out(&self) {
        for (reason, count) in &self.left_out {
            ui::status("Left out", format!("{count} records {}", reason.why()));
        }
    }
}

async fn each<T, F: Future<Output = Result<Option<u64>>>>(
    items: Vec<T>,
    send: impl Fn(T) -> F,
) -> Result<(usize, u64)> {
    let bar = ui::count_bar("Pushing", items.len() as u64);
    let sizes: Vec<Option<u64>> =
        stream::iter(items).map(send).buffer_unordered(AT_ONCE).inspect(|_| bar.inc(1)).try_collect().await?;
    Ok((sizes.iter().flatten().count(), sizes.iter().flatten().sum()))
}

impl Backend {
    pub fn check_can_push(&self) -> Result<()> {
        if self.key.is_none() && !self.config.unsigned {
            let error = invalid!("pushing to {self} needs a key to sign with");
            return Err(error.help("make one with `cudabuild cache keygen FILE`, and pass --key FILE"));
        }
        Ok(())
    }

    async fn is_read_only(&self) -> bool {
        self.offer().await.is_some_and(|offer| !offer.takes_pushes)
    }

    async fn takes(&self, size: u64) -> bool {
        let Some(offer) = self.offer().await.filter(|offer| size > offer.largest_blob) else { return true };
        ui::warn(failed!("files over {} are not pushed to {self}, which takes none", ui::size(offer.largest_blob)));
        false
    }

    async fn offer(&self) -> Option<&Offer> {
        self.cluster.as_ref()?.offer().await
    }

    async fn send(&self, name: &str, bytes: Vec<u8>) -> Result<Option<u64>> {
        let size = bytes.len() as u64;
        self.put(name, bytes).await.map(|()| Some(size))
    }

    pub async fn push_package(&self, sha256: Sha256, archive: &Path) -> Result<Option<u64>> {
        if !self.takes(fs_err::metadata(archive)?.len()).await {
            return Ok(None);
        }
        self.send(&format!("packages/{sha256}"), fs_err::read(archive)?).await
    }
}

impl Caches {
    /// Pushes these records and all that they were made from.
    pub async fn push(&self, backend: &Backend, store: &Store, top: &[Id]) -> Result<Pushed> {
        self.push_only(backend, store, store.closure(top)?).await
    }

    pub fn takes_pushes(&self) -> bool {
        self.backends.iter().any(|backend| backend.config.push)
    }

    /// To each cache that takes pushes. A build that succeeded stays a success if one fails.
    pub async fn push_to_all(&self, store: &Store, top: &[Id]) {
        for backend in self.backends.iter().filter(|backend| backend.config.push && !backend.is_down()) {
            match self.push(backend, store, top).await {
                Ok(pushed) => pushed.report(backend),
                Err(error) => ui::warn(error.context(format!("cannot push to {backend}"))),
            }
        }
    }

    /// Offers a cluster's cache the objects and targets that were just made. Returns all the bytes sent to it so far.
    pub async fn offer_to_cluster(&self, store: &Store, written: Vec<Id>) -> u64 {
        let Some(backend) = self.backends.iter().find(|backend| backend.config.remote.is_some()) else { return 0 };
        let Some(client) = &backend.cluster else { return 0 };
        if client.config.push && !backend.config.push && !backend.is_down() && !backend.is_read_only().await {
            match self.push_only(backend, store, written).await {
                Ok(pushed) => pushed.report_left_out(),
                Err(_) if backend.is_down() => {}
                Err(error) => {
                    let help = "if clients may not write there, set push = false under [remote]";
                    ui::warn(error.context(format!("cannot push to {backend}")).help(help));
                }
            }
        }
        client.uploaded.load(Relaxed)
    }

    /// Blobs go first, so that a reader never finds a record before its files. Preprocessed text is never sent.
    async fn push_only(&self, backend: &Backend, store: &Store, ids: Vec<Id>) -> Result<Pushed> {
        if backend.is_read_only().await {
            return Err(failed!("it does not let this client write").help("push with a token that may, as CI's"));
        }
        let (destination, mut records, mut left_out) = (backend.destination(), Vec::new(), BTreeMap::new());
        for id in BTreeSet::from_iter(ids) {
            let Some(record) = store.record(id.key)? else { continue };
            match self.trust.may_push(&record, &destination) {
                Ok(_) if record.logs.values().any(|log| headers::are_in(log.as_bytes())) => {
                    *left_out.entry(LeftOut::Headers).or_default() += 1;
                }
                Ok(pass) => records.push((id, record, pass)),
                Err(why) => *left_out.entry(why).or_default() += 1,
            }
        }
        let files: BTreeMap<Digest, FileRef> = records
            .iter()
            .flat_map(|(_, record, _)| record.outputs.values())
            .filter(|file| !file.private)
            .map(|file| (file.digest, *file))
            .collect();
        let bases: BTreeSet<Digest> =
            records.iter().filter(|(id, ..)| id.base != id.key).map(|(id, ..)| id.base).collect();

        let with_headers = Mutex::new(BTreeSet::new());
        let blob = async |file: FileRef| {
            let (name, mut search) = (format!("blobs/{}", file.digest), headers::Search::default());
            if !store.has_blob(file.digest)
                || !backend.takes(file.size).await
                || backend.has(&name).await?
                || !store.read_blob(&file, &mut search)?
            {
                return Ok(None);
            }
            if search.has_found {
                guard(&with_headers).insert(file.digest);
                return Ok(None);
            }
            match fs_err::read(store.path(Shelf::Blobs, file.digest)) {
                // The collector has just taken it.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
                read => backend.send(&name, read?).await,
            }
        };
        let record = async |(id, record, pass): (Id, Record, Pass)| {
            let (name, mut envelope) = (format!("records/{}", id.key), Envelope::new(id.key, &record)?);
            let there = backend.try_get(&name, LARGEST_DOCUMENT).await?.and_then(|bytes| decode(&bytes));
            let key = if pass == Pass::Signed { backend.key.as_ref() } else { None };
            if envelope.sign(key, there) { backend.send(&name, encode(&envelope)?).await } else { Ok(None) }
        };
        let reads = async |base: Digest| {
            let name = format!("reads/{base}");
            let there: Vec<Reads> =
                backend.try_get(&name, LARGEST_DOCUMENT).await?.and_then(|bytes| decode(&bytes)).unwrap_or_default();
            let new: Vec<Reads> = store.reads(base)?.into_iter().filter(|list| !there.contains(list)).collect();
            if new.is_empty() {
                Ok(None)
            } else {
                backend.send(&name, encode(&Vec::from_iter(new.iter().chain(&there).take(32)))?).await
            }
        };
        let blobs = each(files.into_values().collect(), blob).await?;
        let has_headers =
            |record: &Record| record.outputs.values().any(|file| guard(&with_headers).contains(&file.digest));
        for _ in records.extract_if(.., |(_, record, _)| has_headers(record)) {
            *left_out.entry(LeftOut::Headers).or_default() += 1;
        }
        let (records, reads) = (each(records, record).await?, each(Vec::from_iter(bases), reads).await?);
        Ok(Pushed { records: records.0, blobs: blobs.0, packages: 0, bytes: blobs.1 + records.1 + reads.1, left_out })
    }
}
