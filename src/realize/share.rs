//! `share-ptx`: where two architectures of one major version preprocess to the same text, `cicc` runs for the
//! lower alone, and `ptxas` makes both cubins from its PTX.

use std::sync::Arc;

use crate::base::Result;
use crate::cuda::{Capability, Suffix};
use crate::exec::{Artifact, Done, Engine};
use crate::plan::Phase;

fn capability(phase: &Phase) -> Option<Capability> {
    // An `a` or `f` form is its own language, and LTO code is not PTX.
    let is_plain = phase.kind == "cicc" && !phase.outputs.iter().any(|port| port.name.ends_with(".ltoir"));
    phase.arch.strip_prefix("compute_")?.parse::<Capability>().ok().filter(|one| is_plain && one.suffix == Suffix::None)
}

/// Whether `lower` may stand in for `phase`, if their inputs turn out equal.
pub fn may_share(lower: &Phase, phase: &Phase) -> bool {
    capability(lower).zip(capability(phase)).is_some_and(|(lower, own)| lower.major() == own.major() && lower < own)
}

/// The lower architecture's outputs, with the PTX marked as this one's so that it can also be embedded.
pub async fn adopt(engine: &Arc<Engine>, lower: (&Phase, &Done), phase: &Phase) -> Result<Done> {
    let (from, to) =
        (lower.0.arch.replace("compute_", "\n.target sm_"), phase.arch.replace("compute_", "\n.target sm_"));
    let mut outputs = lower.1.outputs.clone();
    for (_, ptx) in outputs.iter_mut().filter(|(path, _)| path.ends_with(".ptx")) {
        let temp = engine.store.temp();
        engine.stage(ptx, &temp).await?;
        let mut bytes = fs_err::read(&*temp)?;
        let at = bytes
            .windows(from.len())
            .position(|window| window == from.as_bytes())
            .ok_or_else(|| failed!("the PTX names no target"))?;
        bytes.splice(at..at + from.len(), to.bytes());
        *ptx = Artifact::inline(bytes).vouched_as(ptx);
    }
    Ok(Done { outputs, found: lower.1.found.clone(), ran: false })
}
