//! Outputs that stay on the cluster until this machine needs their bytes.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use tokio::sync::OnceCell;

use super::step::Place;
use super::{Artifact, Done, Engine, Step};
use crate::base::{Facts, Result, files, guard, ui};
use crate::remote::Blob;
use crate::store::FileRef;

/// A step that ran on the cluster, and that runs here if its outputs are lost there.
pub(super) struct Origin {
    step: Step,
    here: OnceCell<Result<Arc<Done>>>,
}

pub(super) struct Distant {
    pub blob: Blob,
    path: String,
    origin: Arc<Origin>,
    here: OnceCell<Result<Artifact>>,
}

impl Origin {
    pub fn new(step: Step) -> Arc<Self> {
        Arc::new(Self { step, here: OnceCell::new() })
    }

    /// Its digest only stands in for the real one, which needs the bytes. It reaches no record.
    pub fn artifact(
        self: &Arc<Self>,
        path: &str,
        (blob, executable): (Blob, bool),
        signers: &Arc<BTreeSet<String>>,
    ) -> Artifact {
        let digest = Facts::default().add("on the cluster", blob.hash).key();
        let distant = Distant { blob, path: path.to_owned(), origin: self.clone(), here: OnceCell::new() };
        let file = FileRef { digest, size: blob.size, executable, private: false };
        Artifact { file, signers: signers.clone(), place: Place::Distant(Arc::new(distant)) }
    }
}

impl Step {
    pub(super) fn is_all_here(&self) -> bool {
        !self.inputs.iter().any(|(_, artifact)| matches!(artifact.place, Place::Distant(_)))
    }
}

impl Engine {
    /// The same file, on this machine and under its real digest.
    pub(super) fn brought_here<'a>(self: &'a Arc<Self>, artifact: &'a Artifact) -> BoxFuture<'a, Result<Artifact>> {
        async move {
            let (Place::Distant(distant), Some(cluster)) = (&artifact.place, &self.cluster) else {
                return Ok(artifact.clone());
            };
            let fetch = || async {
                let Ok(bytes) = cluster.client.download(distant.blob).await else {
                    if !cluster.client.is_down() {
                        ui::warn(failed!(
                            "the cluster {} lost an output, so its step runs on this machine",
                            cluster.client
                        ));
                    }
                    let again = || self.run_here(distant.origin.step.clone()).map(|done| done.map(Arc::new));
                    return distant.origin.here.get_or_init(again).await.clone()?.output(&distant.path);
                };
                let temp = self.store.temp();
                fs_err::write(&*temp, bytes)?;
                files::set_mode(&temp, if artifact.file.executable { 0o755 } else { 0o644 })?;
                let file = FileRef::of(&temp)?;
                guard(&cluster.blobs).insert(file.digest, distant.blob);
                Ok(Artifact { file, signers: artifact.signers.clone(), place: Place::Held(Arc::new(temp)) })
            };
            distant.here.get_or_init(fetch).await.clone()
        }
        .boxed()
    }

    pub(super) async fn with_inputs_here(self: &Arc<Self>, mut step: Step) -> Result<Step> {
        if !step.is_all_here() {
            let here =
                try_join_all(step.inputs.iter().map(|(_, artifact)| self.brought_here(artifact)).collect::<Vec<_>>())
                    .await?;
            step.inputs.iter_mut().zip(here).for_each(|((_, artifact), here)| *artifact = here);
        }
        Ok(step)
    }

    /// Whether two files have the same bytes, wherever each is.
    pub async fn are_equal(self: &Arc<Self>, one: &Artifact, other: &Artifact) -> Result<bool> {
        let is_distant = |artifact: &Artifact| matches!(artifact.place, Place::Distant(_));
        if one.file.size != other.file.size || is_distant(one) == is_distant(other) {
            return Ok(one.file.digest == other.file.digest);
        }
        Ok(self.brought_here(one).await?.file.digest == self.brought_here(other).await?.file.digest)
    }
}
