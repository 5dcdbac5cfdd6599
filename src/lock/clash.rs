//! Why a choice of versions does not work, and which of several reasons to report.

use crate::base::Error;

pub struct Clash {
    pub stage: Stage,
    pub error: Error,
}

/// The checks, in the order in which a choice meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Capability,
    Platform,
    Source,
    Driver,
    Host,
    LibraryCuda,
    Library,
    Index,
    Ranges,
}

/// A clash is a value and not an error, since it rules out only one choice.
pub type Fit<T = ()> = Result<T, Clash>;

pub fn clash<T>(stage: Stage, error: Error) -> Fit<T> {
    Err(Clash { stage, error })
}

/// Keeps the clash that passed the most checks. On a tie the last wins, except that a driver's keeps the first, which
/// is the oldest CUDA.
pub fn keep_best<T>(best: &mut Option<(Clash, T)>, found: Clash, with: T) {
    let better =
        |(old, _): &(Clash, T)| found.stage > old.stage || (found.stage == old.stage && found.stage != Stage::Driver);
    if best.as_ref().is_none_or(better) {
        *best = Some((found, with));
    }
}
