use std::cell::Cell;
use std::collections::BTreeMap;

use codespan_reporting::diagnostic::Severity;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::*;
use crate::base::{Spanned, Text, Version};
use crate::lock::clash::clash;

/// Subject 0 is CUDA.
const SUBJECTS: usize = 5;
const VERSIONS: u32 = 4;

/// A subject, and the versions of it that are allowed.
type Need = (usize, BTreeSet<u32>);

#[derive(Clone, Debug, Default)]
struct Release {
    versions: BTreeSet<u32>,
    needs: Vec<Need>,
    /// The CUDA offer with which the tables reject it.
    not_with: Option<usize>,
}

#[derive(Debug, Default)]
struct MadeUp {
    offers: Vec<Vec<Release>>,
    /// Pairs that the last step rejects, unless one of the two still has another version.
    conflicts: Vec<[(usize, u32); 2]>,
    finished: Cell<usize>,
}

/// For each subject that is needed, its offer and the versions that remain.
type Picks = Vec<(usize, usize, BTreeSet<u32>)>;

fn subject(index: usize) -> Subject {
    if index == 0 { Subject::Cuda } else { Subject::Library(index.to_string()) }
}

fn index(of: &Subject) -> usize {
    (0..).find(|index| subject(*index) == *of).unwrap()
}

fn requirement((on, versions): &Need, file: &str) -> Requirement {
    let text = versions.iter().map(u32::to_string).collect::<Vec<_>>().join("|");
    let origin = Text::new(file, format!("\n{text}")).line(2);
    Requirement::new(subject(*on), &Spanned::new(text.parse().unwrap(), &origin), file)
}

fn published(versions: &BTreeSet<u32>) -> Vec<Published> {
    versions.iter().map(|one| Published::Numbers(Version::from_parts(vec![*one]))).collect()
}

impl MadeUp {
    fn conflict(&self, picks: &Picks) -> Option<&[(usize, u32); 2]> {
        let is_forced =
            |(on, version): &(usize, u32)| picks.iter().any(|one| one.0 == *on && one.2 == [*version].into());
        self.conflicts.iter().find(|pair| pair.iter().all(is_forced))
    }

    /// What one offer for each subject comes to, if it is a solution.
    fn check(&self, wanted: &[Need], offers: &[usize]) -> Option<Picks> {
        let (mut needs, mut order, mut next) = (wanted.to_vec(), Vec::new(), 0);
        while let Some(&(on, _)) = needs.get(next) {
            if !order.contains(&on) {
                order.push(on);
                needs.extend(self.offers[on].get(offers[on])?.needs.clone());
            }
            next += 1;
        }
        let mut picks = Picks::new();
        for on in order {
            let release = &self.offers[on][offers[on]];
            let mut versions = release.versions.clone();
            versions.retain(|version| needs.iter().all(|need| need.0 != on || need.1.contains(version)));
            if versions.is_empty() || on != 0 && release.not_with == Some(offers[0]) {
                return None;
            }
            picks.push((on, offers[on], versions));
        }
        self.conflict(&picks).is_none().then_some(picks)
    }

    fn brute_force(&self, wanted: &[Need]) -> Option<Picks> {
        let counts: Vec<usize> = self.offers.iter().map(|offers| offers.len().max(1)).collect();
        let spelled = |mut number: usize| {
            let digit = |count: &usize| (number % count, number /= count).0;
            counts.iter().map(digit).collect::<Vec<_>>()
        };
        let all = (0..counts.iter().product()).filter_map(|number| self.check(wanted, &spelled(number)));
        all.min_by_key(|picks| picks.iter().map(|one| one.1).collect::<Vec<_>>())
    }

    fn search(&self, wanted: &[Need]) -> Fit<Picks> {
        let named = |(at, need)| requirement(need, &format!("wanted-{at}"));
        let wanted: Vec<Requirement> = wanted.iter().enumerate().map(named).collect();
        futures::executor::block_on(search(self, &wanted)).unwrap()
    }
}

impl Catalog for MadeUp {
    type Detail = usize;
    type Supply = usize;
    type Solution = Picks;

    async fn offers(&self, subject: &Subject, _: &[Candidate<usize>]) -> Result<Vec<Offer<usize>>> {
        let offers = self.offers[index(subject)].iter().enumerate();
        Ok(offers.map(|(detail, one)| Offer { versions: published(&one.versions), detail }).collect())
    }

    async fn candidate(
        &self,
        subject: &Subject,
        offer: &Offer<usize>,
        chosen: &[Candidate<usize>],
    ) -> Result<Fit<Option<Candidate<usize>>>> {
        let release = &self.offers[index(subject)][offer.detail];
        if chosen.first().is_some_and(|cuda| release.not_with == Some(cuda.supply)) {
            return Ok(clash(Stage::Library, invalid!("the tables say no")));
        }
        let requires = release.needs.iter().map(|need| requirement(need, &format!("package-{subject}"))).collect();
        Ok(Ok(Some(Candidate {
            subject: subject.clone(),
            versions: offer.versions.clone(),
            requires,
            supply: offer.detail,
        })))
    }

    fn missing(&self, wanted: &Requirement, _: &[Published], _: &[Candidate<usize>]) -> Clash {
        Clash { stage: Stage::Index, error: wanted.label(invalid!("there is none")) }
    }

    async fn finish(&self, chosen: Vec<Candidate<usize>>) -> Result<Result<Picks, DeadEnd>> {
        self.finished.set(self.finished.get() + 1);
        let versions = |one: &Candidate<usize>| one.versions.iter().map(|version| version.numbers().major()).collect();
        let picks = chosen.iter().map(|one| (index(&one.subject), one.supply, versions(one))).collect();
        Ok(match self.conflict(&picks) {
            None => Ok(picks),
            Some(pair) => Err(DeadEnd {
                clash: Clash { stage: Stage::Index, error: invalid!("they conflict") },
                blames: pair.iter().map(|(on, _)| subject(*on)).collect(),
            }),
        })
    }
}

fn need(on: impl Strategy<Value = usize>) -> impl Strategy<Value = Need> {
    (on, btree_set(0..VERSIONS, 2..=4))
}

fn problem() -> impl Strategy<Value = (MadeUp, Vec<Need>)> {
    let release =
        (btree_set(0..VERSIONS, 1..3), vec(need(0..SUBJECTS), 0..3), proptest::option::weighted(0.3, 0..3usize))
            .prop_map(|(versions, needs, not_with)| Release { versions, needs, not_with });
    let conflicts = vec([(0..SUBJECTS, 0..VERSIONS), (0..SUBJECTS, 0..VERSIONS)], 0..6);
    (vec(vec(release, 1..4), SUBJECTS), conflicts, need(Just(0)), vec(need(0..SUBJECTS), 0..4)).prop_map(
        |(offers, conflicts, cuda, rest)| {
            (MadeUp { offers, conflicts, ..MadeUp::default() }, [vec![cuda], rest].concat())
        },
    )
}

#[test]
fn the_search_agrees_with_brute_force() {
    let config = proptest::test_runner::Config { cases: 5000, ..crate::base::seeded() };
    let kinds = std::cell::RefCell::new(BTreeMap::<&str, usize>::new());
    let check = |(catalog, wanted): (MadeUp, Vec<Need>)| {
        let expected = catalog.brute_force(&wanted);
        let kind = match &expected {
            None => "no solution",
            Some(picks) if picks.iter().all(|one| one.1 == 0) => "first choices",
            Some(_) => "later choices",
        };
        *kinds.borrow_mut().entry(kind).or_default() += 1;
        prop_assert_eq!(catalog.search(&wanted).ok(), expected);
        Ok(())
    };
    proptest::test_runner::TestRunner::new(config).run(&problem(), check).unwrap();
    let kinds = kinds.into_inner();
    assert!(kinds.len() == 3 && kinds.values().all(|count| *count > 250), "{kinds:?}");
}

/// One offer for each version, newest first.
fn plain(count: u32, needs: &[Need]) -> Vec<Release> {
    (0..count).rev().map(|one| Release { versions: [one].into(), needs: needs.to_vec(), not_with: None }).collect()
}

#[test]
fn a_clash_names_the_requirements_that_cause_it_and_no_other() {
    let said = |catalog: &MadeUp, wanted: &[Need]| {
        let text = catalog.search(wanted).unwrap_err().error.render(Severity::Error, false);
        let files = ["wanted-1:2", "wanted-2:2", "wanted-3:2", "package-1:2", "package-2:2"];
        crate::base::list(files.into_iter().filter(|file| text.contains(file)))
    };
    let (any, cuda) = (BTreeSet::from_iter(0..4), (0, BTreeSet::from([0])));
    let catalog = |first: &[Need], second: &[Need]| MadeUp {
        offers: vec![plain(1, &[]), plain(4, first), plain(4, second)],
        ..MadeUp::default()
    };
    let wanted = [cuda.clone(), (1, [0, 1].into()), (1, any.clone()), (1, [2].into())];
    assert_eq!(said(&catalog(&[], &[]), &wanted), "wanted-1:2, wanted-3:2");
    // The package may come before or after the subject that it constrains.
    let wanted = [cuda.clone(), (1, any.clone()), (2, [0].into())];
    assert_eq!(said(&catalog(&[(2, [3].into())], &[]), &wanted), "wanted-2:2, package-1:2");
    let wanted = [cuda, (1, [0].into()), (2, any)];
    assert_eq!(said(&catalog(&[], &[(1, [3].into())]), &wanted), "wanted-1:2, package-2:2");
}

#[test]
fn a_dead_end_is_not_tried_again_for_choices_that_have_no_part_in_it() {
    let offers = vec![plain(2, &[]), plain(4, &[]), plain(4, &[]), plain(4, &[]), plain(1, &[])];
    let catalog = MadeUp { offers, conflicts: vec![[(0, 1), (4, 0)]], ..MadeUp::default() };
    let wanted: Vec<Need> = (0..5).map(|on| (on, (0..4).collect())).collect();
    assert!(catalog.search(&wanted).is_ok());
    assert_eq!(catalog.finished.get(), 2);
}
