//! A step as a remote action: the same command over the same root, which a worker lays out from digests.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::OnceCell;

use super::artifact::{Artifact, Location};
use super::executor::Job;
use crate::base::{Digest, Result, blocking, guard};
use crate::inputs::Staged;
use crate::remote::{Action, Answer, Blob, Client, Content, Folder, Function, Tree};
use crate::store::{Entry, Shelf, Store};

/// A locked prefix, which many steps share.
struct SharedTree {
    tree: Tree,
    /// When it last went up. Steps take turns, so that it goes once.
    sent: tokio::sync::Mutex<Option<Instant>>,
}

pub struct Request {
    pub action: Action,
    /// The step's inputs that are on this machine.
    pub local_inputs: BTreeMap<Blob, Artifact>,
    shared: Vec<Arc<SharedTree>>,
    made: Instant,
}

type LazyTree = Arc<OnceCell<Result<Arc<SharedTree>>>>;

pub struct Actions {
    store: Arc<Store>,
    client: Arc<Client>,
    trees: Mutex<HashMap<PathBuf, LazyTree>>,
    /// The server's names for files of this machine.
    pub blobs: Mutex<HashMap<Digest, Blob>>,
}

/// A prefix's digests are worked out once, and kept.
fn prefix_tree(store: &Store, function: Function, root: &Path) -> Result<Tree> {
    let (listing, name) = (store.listing(root)?, root.parent().and_then(Path::file_name).unwrap_or_default());
    let note = store.path(Shelf::Index, format!("{}.{function:?}", name.display()));
    let mut known: HashMap<Digest, Blob> = store.load(&note)?.unwrap_or_default();
    let (mut folder, count) = (Folder::default(), known.len());
    for (path, entry) in &listing {
        match entry {
            Entry::Link(target) => folder.add_link(path.as_str(), target),
            Entry::File(file) => {
                let blob = known.get(&file.digest).copied().map_or_else(|| function.of_file(&root.join(path)), Ok)?;
                known.insert(file.digest, blob);
                folder.add_file(path.as_str(), blob, file.executable, Some(Content::File(root.join(path))));
            }
        }
    }
    if known.len() > count {
        store.save(&note, &known)?;
    }
    Ok(folder.finish(function))
}

impl Actions {
    pub fn new(store: Arc<Store>, client: Arc<Client>) -> Self {
        Self { store, client, trees: Mutex::default(), blobs: Mutex::default() }
    }

    fn blob(&self, digest: Digest, hash: impl FnOnce() -> Result<Blob>) -> Result<Blob> {
        if let Some(known) = guard(&self.blobs).get(&digest) {
            return Ok(*known);
        }
        let blob = hash()?;
        guard(&self.blobs).insert(digest, blob);
        Ok(blob)
    }

    async fn shared_tree(&self, function: Function, folder: &Path) -> Result<Arc<SharedTree>> {
        let cell = guard(&self.trees).entry(folder.to_owned()).or_default().clone();
        let (store, folder) = (self.store.clone(), folder.to_owned());
        let read =
            move || Ok(Arc::new(SharedTree { tree: prefix_tree(&store, function, &folder)?, sent: None.into() }));
        cell.get_or_init(|| blocking(read)).await.clone()
    }

    pub async fn request(&self, function: Function, job: &Job) -> Result<Request> {
        let (mut root, mut shared, mut local_inputs) = (Folder::default(), Vec::new(), BTreeMap::new());
        root.add_folder("tmp");
        root.add_folder("out");
        for (path, folder) in &job.prefixes {
            let one = self.shared_tree(function, folder).await?;
            root.add_tree(path, &one.tree);
            shared.push(one);
        }
        if let Some(snapshot) = &job.snapshot {
            for directory in snapshot.directories().collect::<BTreeSet<_>>() {
                root.add_folder(directory);
            }
            for (path, staged) in snapshot.files() {
                let (blob, content) = match staged {
                    Staged::Placeholder(text) => {
                        (function.of(text.as_bytes()), Content::Bytes(text.into_bytes().into()))
                    }
                    Staged::Copy(file) => {
                        let copy = file.private_copy()?;
                        (self.blob(file.digest()?, || function.of_file(copy))?, Content::File(copy.to_owned()))
                    }
                };
                root.add_file(path, blob, false, Some(content));
            }
        }
        for (path, file) in job.step.installed.iter().flat_map(|installed| &installed.files) {
            let blob = self.blob(Digest::of_name(file), || function.of_file(file))?;
            root.add_file(path, blob, true, Some(Content::File(file.clone())));
        }
        for (path, artifact) in &job.step.inputs {
            let blob = match &artifact.location {
                Location::Remote(remote) => remote.blob,
                _ => self.blob(artifact.file.digest, || function.of_file(&artifact.to_temp(&self.store)?))?,
            };
            root.add_file(path, blob, artifact.file.executable, None);
            if !artifact.is_remote() {
                local_inputs.insert(blob, artifact.clone());
            }
        }
        let step = &job.step;
        let outputs: Vec<String> = step.outputs.iter().map(|(path, _)| path).chain(&step.depfiles).cloned().collect();
        let command = (step.argv.as_slice(), &job.environment());
        let action = Action::new(function, command, &outputs, root.finish(function), &self.client.config.properties);
        Ok(Request { action, local_inputs, shared, made: Instant::now() })
    }

    /// Sends what the server lacks. The outer error is this machine's, and the inner one the server's.
    /// `recheck_blobs` has every file of the prefixes asked after, unless another step has just done that.
    pub async fn upload(&self, request: &Request, recheck_blobs: bool) -> Result<Answer<()>> {
        let missing = match self.client.missing(request.local_inputs.keys().copied().collect::<Vec<_>>()).await {
            Ok(missing) => missing,
            Err(status) => return Ok(Err(status)),
        };
        let (mut blobs, mut copies) = (request.action.blobs.clone(), Vec::new());
        for (blob, artifact) in request.local_inputs.iter().filter(|(blob, _)| missing.contains(blob)) {
            let copy = artifact.to_temp(&self.store)?;
            blobs.insert(*blob, Content::File(copy.to_path_buf()));
            copies.push(copy);
        }
        let send = async {
            for shared in &request.shared {
                let mut sent = shared.sent.lock().await;
                if sent.is_none_or(|sent| recheck_blobs && sent < request.made) {
                    self.client.upload_tree(&shared.tree, recheck_blobs).await?;
                    *sent = Some(Instant::now());
                }
            }
            self.client.upload(&blobs).await
        };
        Ok(send.await)
    }
}
