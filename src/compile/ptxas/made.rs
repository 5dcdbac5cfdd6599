//! A run of `ptxas`, read into memory to be checked and joined.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::Result;
use crate::compiler::text::InParts;
use crate::compiler::text::cubin::{Cubin, Lines, Messages, Moved, check_joins, join, retain_movable};
use crate::compiler::text::ptx::Cut;
use crate::exec::{Artifact, Engine, StepResult};
use crate::schedule::Task;
use crate::store::Provenance;

pub struct Made {
    cubin: Vec<u8>,
    log: String,
    /// Empty unless it has line information.
    ptx: Vec<u8>,
    pub provenance: Provenance,
}

/// Where a kernel's code is taken from.
#[derive(Clone)]
pub struct KernelCode {
    pub made: Arc<Made>,
    /// With line tables, for a cubin of other PTX.
    pub moved: Option<Arc<Moved>>,
}

impl Made {
    /// `ptx` is needed only if it has line information.
    pub async fn read(
        task: &mut Task,
        engine: &Engine,
        result: &StepResult,
        ptx: Option<&Artifact>,
    ) -> Result<Arc<Self>> {
        let file = result.outputs.values().next().ok_or_else(|| failed!("a record of ptxas lacks its cubin"))?;
        let cubin = engine.with_bytes(task, file, Ok).await?;
        let ptx = if let Some(ptx) = ptx { engine.with_bytes(task, ptx, Ok).await? } else { Vec::new() };
        Ok(Arc::new(Self { cubin, log: result.log.clone(), ptx, provenance: result.trace.provenance.clone() }))
    }

    /// Those of the kernels at `places` in `cut` that can be taken from this earlier cubin.
    pub fn offer(self: &Arc<Self>, cut: &Cut, places: &[usize]) -> InParts<Vec<(usize, KernelCode)>> {
        let taken = |moved| KernelCode { made: self.clone(), moved };
        if !cut.has_lines {
            return Ok(places.iter().map(|place| (*place, taken(None))).collect());
        }
        let (old, name) = (Cut::new(&self.ptx)?, |place: &usize| cut.kernels[*place].name.as_str());
        let mut moved = places.iter().filter_map(|place| Some((name(place), cut.moved(*place, &old)?))).collect();
        retain_movable(&Cubin::parse(&self.cubin)?, &mut moved)?;
        Ok(places.iter().filter_map(|place| Some((*place, taken(Some(moved.remove(name(place))?.into()))))).collect())
    }

    fn parse(&self) -> InParts<(Cubin<'_>, Messages<'_>)> {
        Ok((Cubin::parse(&self.cubin)?, Messages::parse(&self.log)?))
    }

    /// Whether its kernels may be taken into other cubins.
    pub fn check(&self, frame: &Self) -> InParts<()> {
        let ((frame, frames_messages), (cubin, messages)) = (frame.parse()?, self.parse()?);
        frames_messages.check_joins(&messages, &cubin.kernels)?;
        check_joins(&frame, &cubin, &self.ptx)
    }

    /// The cubin and the messages of a whole run. This is the frame, and `ptx` is as in `Lines`.
    pub fn join(&self, kernels: &[(&str, &KernelCode)], ptx: &[u8]) -> InParts<(Vec<u8>, String)> {
        let mut parsed = HashMap::new();
        for (_, KernelCode { made, .. }) in kernels {
            if let std::collections::hash_map::Entry::Vacant(place) = parsed.entry(Arc::as_ptr(made)) {
                place.insert(made.parse()?);
            }
        }
        let of_kernels = kernels.iter().map(|(kernel, taken)| (*kernel, &parsed[&Arc::as_ptr(&taken.made)]));
        let (cubins, messages): (Vec<_>, Vec<_>) =
            of_kernels.map(|(kernel, (cubin, messages))| ((kernel, cubin), (kernel, messages))).unzip();
        let (frame, frames_messages) = self.parse()?;
        let moved = kernels.iter().filter_map(|(kernel, taken)| Some((*kernel, taken.moved.as_deref()?))).collect();
        Ok((join(&frame, &cubins, &Lines { ptx, moved })?, frames_messages.join(&messages)))
    }
}
