//! The server's content-addressed storage: small blobs in batches, and large ones as streams.

use std::collections::{BTreeMap, HashSet};
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use tonic::Status;

use super::api::content_addressable_storage_client::ContentAddressableStorageClient as Storage;
use super::client::{Offer, uuid};
use super::connections::Line;
use super::fault::{ANSWER, silent, within};
use super::{Answer, Blob, Client, Function, api};
use crate::base::{guard, ui};

const AT_ONCE: usize = 4;
const CHUNK: u64 = 1 << 20;
/// The bytes of protocol overhead for each blob in a batch.
const OVERHEAD: u64 = 128;
/// The time for one batch, or for the chunks that the buffers on the way hold, on a slow link.
const STALL: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub enum Content {
    Bytes(Arc<[u8]>),
    File(PathBuf),
}

impl Content {
    fn read(&self, from: u64, count: u64) -> Answer<Vec<u8>> {
        let read = |path| {
            let mut file = fs_err::File::open(path)?;
            let mut bytes = Vec::with_capacity(count as usize);
            file.seek(std::io::SeekFrom::Start(from))?;
            file.take(count).read_to_end(&mut bytes).map(|_| bytes)
        };
        match self {
            Self::Bytes(bytes) => Ok(bytes[from as usize..][..count as usize].to_vec()),
            Self::File(path) => read(path).map_err(|error| Status::data_loss(error.to_string())),
        }
    }
}

impl Client {
    fn resource(&self, session: &Offer, upload: &str, blob: Blob) -> String {
        let function = if session.function == Function::Blake3 { "blake3/" } else { "" };
        let name = format!("{}/{upload}blobs/{function}{}/{}", self.config.instance, blob.hash, blob.size);
        name.trim_start_matches('/').to_owned()
    }

    /// Forgets which blobs the server has, after it has lost one.
    pub fn forget(&self) {
        guard(&self.present).clear();
    }

    pub async fn missing(&self, blobs: impl IntoIterator<Item = Blob>) -> Answer<HashSet<Blob>> {
        let unknown: Vec<Blob> = {
            let present = guard(&self.present);
            blobs.into_iter().filter(|blob| blob.size > 0 && !present.contains(blob)).collect()
        };
        let session = self.session().await?;
        let mut missing = HashSet::new();
        for some in unknown.chunks(4096) {
            let request = api::FindMissingBlobsRequest {
                instance_name: self.config.instance.clone(),
                blob_digests: some.iter().map(|blob| blob.digest()).collect(),
                digest_function: session.function.number(),
            };
            let ask = |line| within(ANSWER, async { Storage::new(line).find_missing_blobs(request.clone()).await });
            for digest in self.retried(ask).await?.into_inner().missing_blob_digests {
                missing.insert(Blob::named_by(Some(&digest))?);
            }
        }
        guard(&self.present).extend(unknown.into_iter().filter(|blob| !missing.contains(blob)));
        Ok(missing)
    }

    async fn send_batch(&self, line: Line, session: &Offer, batch: &[(Blob, Content)]) -> Answer<()> {
        let one = |(blob, content): &(Blob, Content)| {
            let digest = Some(blob.digest());
            let data = content.read(0, blob.size)?;
            Ok(api::batch_update_blobs_request::Request { digest, data, ..Default::default() })
        };
        let request = api::BatchUpdateBlobsRequest {
            instance_name: self.config.instance.clone(),
            requests: batch.iter().map(one).collect::<Answer<_>>()?,
            digest_function: session.function.number(),
        };
        let answers = within(STALL, Storage::new(line).batch_update_blobs(request)).await?.into_inner().responses;
        let refusal = answers.into_iter().filter_map(|answer| answer.status).find(|status| status.code != 0);
        refusal.map_or(Ok(()), |status| Err(Status::new(status.code.into(), status.message)))
    }

    async fn send_stream(&self, line: Line, session: &Offer, blob: Blob, content: Content) -> Answer<()> {
        let name = self.resource(session, &format!("uploads/{}/", uuid()), blob);
        let moved = Arc::new(Mutex::new(Instant::now()));
        let last_chunk = moved.clone();
        // A file that cannot be read ends the stream early, which the server refuses.
        let chunks = (0..blob.size).step_by(CHUNK as usize).map_while(move |from| {
            let data = content.read(from, CHUNK.min(blob.size - from)).ok()?;
            *guard(&last_chunk) = Instant::now();
            let finish_write = from + CHUNK >= blob.size;
            Some(WriteRequest { resource_name: name.clone(), write_offset: from as i64, finish_write, data })
        });
        let mut client = ByteStreamClient::new(line);
        let mut writing = std::pin::pin!(client.write(stream::iter(chunks)));
        let written = loop {
            let left = STALL.checked_sub(guard(&moved).elapsed()).ok_or_else(silent)?;
            if let Ok(written) = tokio::time::timeout(left, &mut writing).await {
                break written?.into_inner();
            }
        };
        if written.committed_size == blob.size as i64 { Ok(()) } else { Err(Status::aborted("it kept part of a blob")) }
    }

    async fn send(&self, session: &Offer, batch: Vec<(Blob, Content)>) -> Answer<u64> {
        let size: u64 = batch.iter().map(|(blob, _)| blob.size).sum();
        let send = |line| match &batch[..] {
            [(blob, content)] if size + OVERHEAD > session.batch => {
                self.send_stream(line, session, *blob, content.clone()).boxed()
            }
            batch => self.send_batch(line, session, batch).boxed(),
        };
        self.retried(send).await?;
        guard(&self.present).extend(batch.iter().map(|(blob, _)| *blob));
        self.uploaded.fetch_add(size, Relaxed);
        Ok(size)
    }

    /// Uploads the blobs that the server lacks.
    pub async fn upload(&self, blobs: &BTreeMap<Blob, Content>) -> Answer<()> {
        let missing = self.missing(blobs.keys().copied().collect::<Vec<_>>()).await?;
        let blobs = blobs.iter().filter(|(blob, _)| missing.contains(blob));
        self.send_all(blobs.map(|(blob, content)| (*blob, content.clone())).collect()).await
    }

    /// Uploads blobs that the server is known to lack.
    pub async fn send_all(&self, blobs: BTreeMap<Blob, Content>) -> Answer<()> {
        let session = self.session().await?;
        let total: u64 = blobs.keys().map(|blob| blob.size).sum();
        let mut batches = Vec::<Vec<(Blob, Content)>>::new();
        let mut room = 0;
        for (blob, content) in blobs {
            if blob.size + OVERHEAD > room {
                batches.push(Vec::new());
                room = session.batch;
            }
            room = room.saturating_sub(blob.size + OVERHEAD);
            if let Some(batch) = batches.last_mut() {
                batch.push((blob, content));
            }
        }
        let bar = (total > 32 << 20).then(|| {
            ui::status("Uploading", format!("{} to {self}", ui::size(total)));
            ui::transfer_bar("", total)
        });
        let sending: Vec<_> = batches.into_iter().map(|batch| self.send(session, batch).boxed()).collect();
        let mut sent = stream::iter(sending).buffer_unordered(AT_ONCE);
        while let Some(size) = sent.try_next().await? {
            if let Some(bar) = &bar {
                bar.inc(size);
            }
        }
        Ok(())
    }

    /// A blob's bytes, checked against its digest. A stream that is cut goes on where it ended.
    pub async fn download(&self, blob: Blob) -> Answer<Vec<u8>> {
        let (session, bytes) = (self.session().await?, Mutex::new(Vec::new()));
        let read = |line| async {
            let (resource_name, read_offset) = (self.resource(session, "", blob), guard(&bytes).len() as i64);
            if read_offset as u64 >= blob.size {
                return Ok(());
            }
            let mut client = ByteStreamClient::new(line).max_decoding_message_size(64 << 20);
            let request = ReadRequest { resource_name, read_offset, ..Default::default() };
            let mut chunks = within(ANSWER, client.read(request)).await?.into_inner();
            while let Some(chunk) = within(STALL, chunks.message()).await?
                && guard(&bytes).len() as u64 <= blob.size
            {
                guard(&bytes).extend(chunk.data);
            }
            Ok(())
        };
        self.retried(read).await?;
        let bytes = std::mem::take(&mut *guard(&bytes));
        if session.function.of(&bytes) == blob {
            Ok(bytes)
        } else {
            Err(Status::data_loss("a blob does not match its digest"))
        }
    }
}
