//! What changed in each kernel between two builds.

use std::collections::BTreeMap;

use super::kernels::Kernel;

pub struct Change<'a> {
    pub old: Option<&'a Kernel>,
    pub new: Option<&'a Kernel>,
    /// The new one, if there is one.
    pub kernel: &'a Kernel,
}

#[derive(Default)]
pub struct Comparison<'a> {
    /// Worst first.
    pub changes: Vec<Change<'a>>,
    /// Counted once for each architecture, as the changes are.
    pub unchanged: usize,
}

impl Change<'_> {
    pub fn kind(&self) -> &'static str {
        match (self.old, self.new) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        }
    }

    /// Greater for a worse change. More stack comes first, even in a new kernel. Then come kernels that need more of
    /// anything else, new ones, those that need no more than before, and those that are gone.
    fn harm(&self) -> (u8, [i128; 4]) {
        let weight = |kernel: Option<&Kernel>| kernel.map_or([0; 4], Kernel::weight).map(i128::from);
        let (old, new) = (weight(self.old), weight(self.new));
        let growth = [0, 1, 2, 3].map(|at| new[at] - old[at]);
        let rank = match (self.old, self.new) {
            _ if growth[0] > 0 => 4,
            (None, _) => 2,
            (_, None) => 0,
            _ if growth.iter().any(|amount| *amount > 0) => 3,
            _ => 1,
        };
        (rank, if rank == 3 { growth.map(|amount| amount.max(0)) } else { growth.map(i128::abs) })
    }
}

fn is_same(a: &Kernel, b: &Kernel) -> bool {
    a.code == b.code && a.figures == b.figures
}

/// Those with no equal among `others`, and each only once: a template has a copy in each object that uses it.
fn only_in<'a>(own: &[&'a Kernel], others: &[&Kernel]) -> Vec<&'a Kernel> {
    let mut found: Vec<&Kernel> = Vec::new();
    for kernel in own {
        if !others.iter().chain(&found).any(|other| is_same(kernel, other)) {
            found.push(kernel);
        }
    }
    found
}

/// Kernels are matched by name and architecture, so they may move between files.
pub fn compare<'a>(old: &'a [Kernel], new: &'a [Kernel]) -> Comparison<'a> {
    let mut by_name: BTreeMap<(&str, &str), [Vec<&Kernel>; 2]> = BTreeMap::new();
    for (side, kernels) in [old, new].into_iter().enumerate() {
        for kernel in kernels {
            by_name.entry((&kernel.name, &kernel.arch)).or_default()[side].push(kernel);
        }
    }
    let mut comparison = Comparison::default();
    for [old, new] in by_name.values() {
        let (mut gone, mut come) = (only_in(old, new), only_in(new, old));
        comparison.unchanged += usize::from(gone.is_empty() && come.is_empty());
        // Of several with one name, those in the same file belong together.
        come.sort_by_key(|kernel| gone.iter().all(|other| other.place != kernel.place));
        for kernel in come {
            let at = gone.iter().position(|other| other.place == kernel.place).unwrap_or(0);
            let old = (at < gone.len()).then(|| gone.remove(at));
            comparison.changes.push(Change { old, new: Some(kernel), kernel });
        }
        comparison.changes.extend(gone.into_iter().map(|kernel| Change { old: Some(kernel), new: None, kernel }));
    }
    comparison.changes.sort_by_key(|change| std::cmp::Reverse(change.harm()));
    comparison
}

#[cfg(test)]
mod tests {
    use super::super::parse::Figures;
    use super::*;

    fn kernel(name: &str, place: &str, registers: u64, stack: u64) -> Kernel {
        let figures = Some(Figures { registers, stack: Some(stack), ..Figures::default() });
        let (name, arch, place) = (name.into(), "sm_80".into(), place.into());
        Kernel { name, arch, file: "".into(), place, is_kernel: true, figures, code: blake3::hash(b"") }
    }

    #[test]
    fn the_worst_change_comes_first() {
        let old = ["better", "gone", "more", "same", "spills"].map(|name| kernel(name, "a.o", 40, 0));
        let new = [("better", 20, 0), ("fresh", 99, 0), ("more", 41, 0), ("same", 40, 0), ("spills", 32, 8)]
            .map(|(name, registers, stack)| kernel(name, "b.o", registers, stack));
        let found = compare(&old, &new);
        let order = found.changes.iter().map(|change| format!("{} {}", change.kernel.name, change.kind()));
        assert_eq!(crate::base::list(order), "spills changed, more changed, fresh added, better changed, gone removed");
        assert_eq!(found.unchanged, 1);
    }

    #[test]
    fn namesakes_are_paired_by_their_files() {
        let old = [kernel("k", "a.o", 10, 0), kernel("k", "b.o", 50, 0)];
        let new = [kernel("k", "c.o", 30, 0), kernel("k", "b.o", 51, 0), kernel("k", "d.o", 30, 0)];
        let places = |change: &Change| format!("{} {}", change.old.unwrap().place, change.kernel.place);
        assert_eq!(Vec::from_iter(compare(&old, &new).changes.iter().map(places)), ["a.o c.o", "b.o b.o"]);
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn there_is_a_change_exactly_when_the_kernels_differ(
            sides in proptest::array::uniform2(proptest::collection::vec(("[ab]", "[xy]", 0..3u64), 0..5))
        ) {
            let [old, new] = sides.each_ref().map(|side| Vec::from_iter(side.iter().map(|(name, place, registers)| kernel(name, place, *registers, 0))));
            let [was, is] = sides.each_ref().map(|side| std::collections::BTreeSet::from_iter(side.iter().map(|one| (&one.0, one.2))));
            let changes = compare(&old, &new).changes;
            assert_eq!(changes.iter().filter(|change| change.new.is_some()).count(), is.difference(&was).count());
            assert_eq!(changes.iter().filter(|change| change.old.is_some()).count(), was.difference(&is).count());
        }
    }
}
