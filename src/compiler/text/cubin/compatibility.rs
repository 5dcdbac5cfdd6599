//! `.nv.compat`, which sums up what all of a cubin's kernels need of a GPU.

use super::super::whole::{InParts, require};
use super::read::{Cubin, Section, UNKNOWN};
use super::rows::{Source, attributes};

/// Compiling more of the kernels again mends this.
pub const NEEDS_UNKNOWN: &str = "what the unchanged kernels need of a GPU is not known";
/// The highest of the kernels' values counts.
const INSTRUCTION_CLASS: u8 = 2;
/// A bit is set if it is for every kernel.
const FINALIZATION: u8 = 11;

fn combined(one: &[u8], other: &[u8]) -> InParts<Vec<u8>> {
    let (one, other, mut both) = (attributes(one)?, attributes(other)?, Vec::new());
    require(one.len() == other.len(), "a kernel adds to the needs of the whole cubin")?;
    for (one, other) in one.into_iter().zip(other) {
        require(one[..2] == other[..2] && one.len() == other.len(), UNKNOWN)?;
        match one[1] {
            INSTRUCTION_CLASS => both.extend(one.max(other)),
            FINALIZATION => both.extend(one.iter().zip(other).map(|(one, other)| one & other)),
            _ if one == other => both.extend(one),
            which => return Err(format!("a kernel changes attribute {which} of the whole cubin").into()),
        }
    }
    Ok(both)
}

/// A source's sum also counts the kernels that are not taken from it, so it must add nothing to those of the others.
pub fn compatibility(frame: &Cubin, sources: &[Source], frames: &Section) -> InParts<Vec<u8>> {
    let (mut least, mut most) = (frames.data.to_vec(), frames.data.to_vec());
    for Source { cubin, kernels } in sources {
        let own = cubin.named(frames.name).ok_or(UNKNOWN)?.data;
        most = combined(&most, own)?;
        let is_stand_in = |code: &Section| frame.named(code.name).is_some_and(|frames| frames.data == code.data);
        let mut code = cubin.sections.iter().filter(|one| one.name.text.starts_with(".text."));
        if code.all(|one| kernels.contains_key(one.name.kernel) || is_stand_in(one)) {
            least = combined(&least, own)?;
        }
    }
    require(least == most, NEEDS_UNKNOWN).map(|()| most)
}
