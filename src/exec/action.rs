//! A step as an action: the same command over the same root, which a worker lays out from digests.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::OnceCell;

use super::cluster::Cluster;
use super::sandbox::Job;
use super::step::Place;
use super::{Artifact, Engine, Step};
use crate::base::{Result, blocking, guard};
use crate::remote::{Action, Blob, Content, Folder, Function, Tree};
use crate::store::{Entry, Shelf, Store, Temp};

/// A prefix or a view, which many steps share.
pub(super) struct Shared {
    tree: Tree,
    /// When it last went up. Steps take turns, so that it goes once.
    sent: tokio::sync::Mutex<Option<Instant>>,
}

/// By the folder, and for a view also by the paths that flags name in it.
pub(super) type Folders = Mutex<HashMap<(PathBuf, BTreeSet<String>), Arc<OnceCell<Result<Arc<Shared>>>>>>;

pub(super) struct Request {
    pub action: Action,
    /// The inputs that are on this machine.
    pub own: Vec<Blob>,
    shared: Vec<Arc<Shared>>,
    made: Instant,
    _staged: Vec<Temp>,
}

/// A prefix's digests are worked out once, and kept.
fn prefix_tree(store: &Store, function: Function, root: &Path) -> Result<Tree> {
    let (listing, name) = (store.listing(root)?, root.parent().and_then(Path::file_name).unwrap_or_default());
    let note = store.path(Shelf::Index, format!("{}.{function:?}", name.display()));
    let mut known: HashMap<crate::base::Digest, Blob> = store.load(&note)?.unwrap_or_default();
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

fn snapshot_tree(function: Function, root: &Path, is_sent: impl Fn(&str) -> bool) -> Result<Tree> {
    let mut folder = Folder::default();
    for entry in walkdir::WalkDir::new(root) {
        let entry = entry?;
        let path = entry.path().strip_prefix(root)?.to_string_lossy();
        if entry.file_type().is_file() && is_sent(&path) {
            let blob = function.of_file(entry.path())?;
            folder.add_file(&path, blob, false, Some(Content::File(entry.path().to_owned())));
        }
    }
    Ok(folder.finish(function))
}

impl Request {
    /// `recheck_blobs` has every file of the shared folders asked after, unless another step has just done that.
    pub async fn upload(&self, cluster: &Cluster, recheck_blobs: bool) -> Result<(), tonic::Status> {
        for shared in &self.shared {
            let mut sent = shared.sent.lock().await;
            if sent.is_none_or(|sent| recheck_blobs && sent < self.made) {
                cluster.client.upload_tree(&shared.tree, recheck_blobs).await?;
                *sent = Some(Instant::now());
            }
        }
        cluster.client.upload(&self.action.blobs).await
    }
}

impl Engine {
    /// An artifact's name on the server, and for one of this machine a copy to send.
    pub(super) async fn blob(
        self: &Arc<Self>,
        cluster: &Cluster,
        function: Function,
        artifact: &Artifact,
    ) -> Result<(Blob, Option<Temp>)> {
        if let Place::Distant(distant) = &artifact.place {
            return Ok((distant.blob, None));
        }
        let temp = self.store.temp();
        self.stage(artifact, &temp).await?;
        let known = guard(&cluster.blobs).get(&artifact.file.digest).copied();
        let path = temp.clone();
        let blob = if let Some(blob) = known { blob } else { blocking(move || function.of_file(&path)).await? };
        guard(&cluster.blobs).insert(artifact.file.digest, blob);
        Ok((blob, Some(temp)))
    }

    pub(super) async fn request(
        self: &Arc<Self>,
        cluster: &Cluster,
        function: Function,
        step: &Step,
        job: &Job,
    ) -> Result<Request> {
        let (mut root, mut shared, mut own, mut staged) = (Folder::default(), Vec::new(), Vec::new(), Vec::new());
        ["tmp", "out"].iter().for_each(|path| root.add_folder(path));
        for (at, (path, folder)) in job.mounts.iter().enumerate() {
            let (store, on_disk, top) = (self.store.clone(), folder.clone(), path.clone());
            let view = step.view.clone().filter(|_| at >= step.mounts.len());
            let named = if view.is_some() { step.flags.reads.prefixes.clone() } else { BTreeSet::new() };
            let cell = guard(&cluster.folders).entry((folder.clone(), named.clone())).or_default().clone();
            let read = move || {
                let tree = match view {
                    Some(view) => {
                        snapshot_tree(function, &on_disk, |path| view.is_sent(&format!("{top}/{path}"), &named))
                    }
                    None => prefix_tree(&store, function, &on_disk),
                };
                Ok(Arc::new(Shared { tree: tree?, sent: Default::default() }))
            };
            let one = cell.get_or_init(|| blocking(read)).await.clone()?;
            root.add_tree(path, &one.tree);
            shared.push(one);
        }
        for (path, artifact) in &step.inputs {
            let (blob, copy) = self.blob(cluster, function, artifact).await?;
            root.add_file(
                path,
                blob,
                artifact.file.executable,
                copy.as_ref().map(|copy| Content::File(copy.to_path_buf())),
            );
            own.extend(copy.is_some().then_some(blob));
            staged.extend(copy);
        }
        let outputs: Vec<String> = step.outputs.iter().map(|(path, _)| path).chain(&step.depfiles).cloned().collect();
        let action = Action::new(
            function,
            (&job.argv, &job.env),
            &outputs,
            root.finish(function),
            &cluster.client.config.properties,
        );
        Ok(Request { action, own, shared, made: Instant::now(), _staged: staged })
    }
}
