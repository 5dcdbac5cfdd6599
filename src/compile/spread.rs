//! Deals kernels out to the processes that compile them.

use std::collections::{BTreeMap, BTreeSet};

use crate::exec::StepResult;

/// A step's result, and whether all its kernels were compiled but in parts.
pub type Settled = (StepResult, bool);

/// A kernel that is to be compiled.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub place: usize,
    /// Kernels with the same number stay together.
    pub group: usize,
    pub weight: u64,
}

/// The kernels at `places` and the rest of their groups, given each kernel's group and weight.
pub fn loads(kernels: impl Iterator<Item = (usize, u64)>, places: &BTreeSet<usize>) -> Vec<Load> {
    let mut loads = Vec::from_iter(kernels.enumerate().map(|(place, (group, weight))| Load { place, group, weight }));
    let groups = BTreeSet::from_iter(places.iter().map(|place| loads[*place].group));
    loads.retain(|load| groups.contains(&load.group));
    loads
}

/// At most `most` sets of places, none of them empty, and as even as the heaviest-first rule makes them.
pub fn spread(loads: &[Load], most: usize) -> Vec<BTreeSet<usize>> {
    let mut groups = BTreeMap::<usize, (u64, BTreeSet<usize>)>::new();
    for load in loads {
        let (weight, places) = groups.entry(load.group).or_default();
        *weight = weight.saturating_add(load.weight.max(1));
        places.insert(load.place);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|(weight, _)| std::cmp::Reverse(*weight));
    let mut parts = vec![(0_u64, BTreeSet::new()); most.max(1).min(groups.len())];
    for (weight, places) in groups {
        let Some(lightest) = parts.iter_mut().min_by_key(|(weight, _)| *weight) else { break };
        lightest.0 = lightest.0.saturating_add(weight);
        lightest.1.extend(places);
    }
    parts.into_iter().map(|(_, places)| places).collect()
}

/// What `why` says of a file and an architecture.
pub fn tally(compiled: usize, all: usize) -> String {
    format!("{compiled} of {all} kernels were compiled, and {} reused", all - compiled)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn each_kernel_is_in_one_part_with_its_group(
            kernels in proptest::collection::vec((0..6_usize, 0..100_u64), 0..12),
            most in 0..5_usize,
        ) {
            let loads = Vec::from_iter(kernels.iter().enumerate().map(|(place, &(group, weight))| Load { place, group, weight }));
            let parts = spread(&loads, most);
            assert!(parts.len() <= most.max(1) && parts.iter().all(|part| !part.is_empty()));
            assert_eq!(parts.iter().map(BTreeSet::len).sum::<usize>(), loads.len());
            let part_of = |load: &Load| parts.iter().position(|part| part.contains(&load.place)).unwrap();
            for one in &loads {
                assert!(loads.iter().all(|other| other.group != one.group || part_of(other) == part_of(one)));
            }
        }
    }
}
