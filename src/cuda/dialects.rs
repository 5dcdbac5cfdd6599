//! A capability list in the syntax of CMake, PyTorch and candle. Not every list can be expressed in each.

use super::{Arches, Capability, Suffix};
use crate::base::{list, unique};

/// The capabilities that `TORCH_CUDA_ARCH_LIST` does not accept.
const UNKNOWN_TO_TORCH: [u32; 2] = [88, 101];

pub struct Spelling {
    pub variable: &'static str,
    /// Empty if no capability of the list can be expressed.
    pub value: String,
    /// How it differs from the list.
    pub losses: Vec<String>,
}

fn without_family(capability: Capability) -> Capability {
    if capability.suffix == Suffix::Family { capability.plain() } else { capability }
}

impl Arches {
    pub fn spellings(&self) -> [Spelling; 3] {
        [self.for_cmake(), self.for_torch(), self.for_candle()]
    }

    fn for_cmake(&self) -> Spelling {
        let word = |one: Capability| match (self.cubins().contains(&one), self.ptx().contains(&one)) {
            (true, true) => one.compact(),
            (true, false) => format!("{}-real", one.compact()),
            (false, _) => format!("{}-virtual", one.compact()),
        };
        let words: Vec<String> = self.capabilities().into_iter().map(word).collect();
        Spelling { variable: "CUDAARCHS", value: words.join(";"), losses: Vec::new() }
    }

    fn for_torch(&self) -> Spelling {
        let mut words = Vec::new();
        let mut losses = Vec::new();
        for one in self.capabilities() {
            if UNKNOWN_TO_TORCH.contains(&one.number) {
                losses.push(format!("PyTorch refuses {one}, so it is left out"));
                continue;
            }
            let said = without_family(one);
            if said != one {
                losses.push(format!("PyTorch refuses {one}, so it becomes {said}"));
            }
            if !self.cubins().contains(&one) {
                losses.push(format!("PyTorch has no form for PTX alone, so {one} gets a cubin too"));
            }
            words.push(format!("{said}{}", if self.ptx().contains(&one) { "+PTX" } else { "" }));
        }
        Spelling { variable: "TORCH_CUDA_ARCH_LIST", value: unique(words).join(";"), losses }
    }

    /// The lowest, since its PTX also runs on the others.
    fn for_candle(&self) -> Spelling {
        let all = self.capabilities();
        let mut losses = Vec::new();
        let lowest = all.iter().copied().min();
        if let Some(lowest) = lowest {
            let others = list(all.iter().filter(|one| **one != lowest));
            if !others.is_empty() {
                losses.push(format!("it takes one value, so it leaves out {others}"));
            }
            if lowest.number >= 90 && lowest.suffix != Suffix::Arch {
                losses.push(format!("candle chooses the suffix itself, and may not build {lowest} as written"));
            }
        }
        let value = lowest.map(|one| without_family(one).compact()).unwrap_or_default();
        Spelling { variable: "CUDA_COMPUTE_CAP", value, losses }
    }
}
