//! A run of `ptxas`, read into memory to be checked and joined.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::Result;
use crate::code::InParts;
use crate::code::cubin::{Cubin, Messages, check_joins, join};
use crate::exec::{Engine, StepResult};
use crate::schedule::Task;
use crate::store::Provenance;

pub struct Made {
    cubin: Vec<u8>,
    log: String,
    pub provenance: Provenance,
}

impl Made {
    pub async fn read(task: &mut Task, engine: &Engine, result: &StepResult) -> Result<Arc<Self>> {
        let file = result.outputs.values().next().ok_or_else(|| failed!("a record of ptxas lacks its cubin"))?;
        let cubin = engine.with_bytes(task, file, Ok).await?;
        Ok(Arc::new(Self { cubin, log: result.log.clone(), provenance: result.trace.provenance.clone() }))
    }

    fn parse(&self) -> InParts<(Cubin<'_>, Messages<'_>)> {
        Ok((Cubin::parse(&self.cubin)?, Messages::parse(&self.log)?))
    }

    /// Whether its kernels may be taken into other cubins.
    pub fn check(&self, frame: &Self) -> InParts<()> {
        let ((frame, frames_messages), (cubin, messages)) = (frame.parse()?, self.parse()?);
        frames_messages.check_joins(&messages, &cubin.kernels)?;
        check_joins(&frame, &cubin)
    }

    /// The cubin and the messages of a whole run. This is the frame.
    pub fn join(&self, kernels: &[(&str, &Arc<Self>)]) -> InParts<(Vec<u8>, String)> {
        let mut parsed = HashMap::new();
        for (_, made) in kernels {
            if let std::collections::hash_map::Entry::Vacant(place) = parsed.entry(Arc::as_ptr(made)) {
                place.insert(made.parse()?);
            }
        }
        let of_kernels = kernels.iter().map(|(kernel, made)| (*kernel, &parsed[&Arc::as_ptr(made)]));
        let (cubins, messages): (Vec<_>, Vec<_>) =
            of_kernels.map(|(kernel, (cubin, messages))| ((kernel, cubin), (kernel, messages))).unzip();
        let (frame, frames_messages) = self.parse()?;
        Ok((join(&frame, &cubins)?, frames_messages.join(&messages)))
    }
}
