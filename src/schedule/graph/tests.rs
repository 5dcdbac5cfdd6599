//! Holds the scheduler against a model that works everything out afresh, on seeded random graphs.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;

/// A node waits for some later nodes, then for some more, and then takes a slot.
#[derive(Clone, Debug)]
struct Recipe {
    cost: u64,
    waits: [BTreeSet<usize>; 2],
    need: Need,
    ending: Ending,
}

fn recipes() -> impl Strategy<Value = Vec<Recipe>> {
    let need = prop_oneof![
        3 => (0..14u64).prop_map(|memory| Need::Core { memory }),
        1 => (0..14u64).prop_map(|memory| Need::CoreOrWorker { memory }),
        1 => Just(Need::Worker),
    ];
    let ending = prop_oneof![30 => Just(Ending::Succeeded), 2 => Just(Ending::Failed), 1 => Just(Ending::Fatal)];
    let gaps = || prop::collection::vec(1..9usize, 0..5);
    prop::collection::vec((0..50u64, [gaps(), gaps()], need, ending), 1..30).prop_map(|rows| {
        let (count, mut recipes) = (rows.len(), Vec::new());
        for (at, (cost, gaps, need, ending)) in rows.into_iter().enumerate() {
            let waits = gaps.map(|gaps| gaps.iter().map(|gap| at + gap).filter(|other| *other < count).collect());
            recipes.push(Recipe { cost, waits, need, ending });
        }
        recipes
    })
}

struct Simulation<'a> {
    recipes: &'a [Recipe],
    capacity: Capacity,
    graph: Graph,
    ids: BTreeMap<usize, NodeIndex>,
    /// How many of its waits each node has begun.
    waits_begun: BTreeMap<usize, usize>,
    planning: Vec<usize>,
    queued: BTreeSet<usize>,
    executing: Vec<(usize, Slot)>,
    executed: BTreeSet<usize>,
    ended: BTreeMap<usize, Ending>,
    has_stopped: bool,
}

impl Simulation<'_> {
    fn awaited(&self, node: usize) -> impl Iterator<Item = &usize> {
        self.recipes[node].waits[..self.waits_begun[&node]].iter().flatten()
    }

    fn longest_path(&self, node: usize) -> u64 {
        let mut paths = BTreeMap::new();
        for &one in self.ids.keys().filter(|one| **one <= node) {
            let waiters = paths.iter().filter(|(waiter, _)| self.awaited(**waiter).any(|other| *other == one));
            let after: u64 = waiters.map(|(_, path)| *path).max().unwrap_or(0);
            paths.insert(one, self.recipes[one].cost + after);
        }
        paths[&node]
    }

    /// What the model would hand out next.
    fn next_grant(&self) -> Option<(usize, Slot)> {
        let mut ranked = Vec::from_iter(self.queued.iter().copied());
        ranked.sort_by_cached_key(|node| (std::cmp::Reverse(self.longest_path(*node)), self.ids[node]));
        let memory_of = |slot: &Slot| if let Slot::Core { memory } = slot { Some(*memory) } else { None };
        let on_cores: Vec<u64> = self.executing.iter().filter_map(|(_, slot)| memory_of(slot)).collect();
        let for_core = ranked.iter().find_map(|node| match self.recipes[*node].need {
            Need::Core { memory } | Need::CoreOrWorker { memory } => Some((*node, memory.min(self.capacity.memory))),
            _ => None,
        });
        if let Some((node, memory)) = for_core
            && on_cores.len() < self.capacity.cores
            && on_cores.iter().sum::<u64>() + memory <= self.capacity.memory
        {
            return Some((node, Slot::Core { memory }));
        }
        let node = ranked.into_iter().find(|node| !matches!(self.recipes[*node].need, Need::Core { .. }))?;
        (self.executing.len() - on_cores.len() < self.capacity.workers).then_some((node, Slot::Worker))
    }

    fn start(&mut self, node: usize) -> NodeIndex {
        if !self.ids.contains_key(&node) {
            self.ids.insert(node, self.graph.add(Duration::from_secs(self.recipes[node].cost)));
            self.waits_begun.insert(node, 0);
            self.planning.push(node);
        }
        self.ids[&node]
    }

    fn end(&mut self, node: usize, ending: Ending) {
        self.has_stopped |= ending == Ending::Fatal || ending == Ending::Failed && !self.graph.keep_going;
        assert!(self.ended.insert(node, ending).is_none());
        self.graph.end(self.ids[&node], ending);
    }

    fn plan(&mut self, node: usize) {
        let endings: Vec<Option<Ending>> = self.awaited(node).map(|other| self.ended.get(other).copied()).collect();
        if let Some(failure) = [Ending::Fatal, Ending::Failed].into_iter().find(|one| endings.contains(&Some(*one))) {
            assert!(self.has_stopped || !endings.contains(&None), "a build that keeps going waits for all");
            return self.end(node, failure);
        }
        assert!(!endings.contains(&None), "woken too early");
        let (recipes, begun) = (self.recipes, self.waits_begun[&node]);
        if let Some(others) = recipes[node].waits.get(begun) {
            let others: Vec<NodeIndex> = others.iter().map(|other| self.start(*other)).collect();
            self.waits_begun.insert(node, begun + 1);
            self.graph.wait(self.ids[&node], &others);
        } else {
            self.queued.insert(node);
            self.graph.request(self.ids[&node], recipes[node].need);
        }
    }

    fn advance(&mut self, impatient: bool) {
        for event in self.graph.advance(impatient) {
            let (Event::Woken(id) | Event::Granted(id, _)) = event;
            let node = *self.ids.iter().find(|(_, known)| **known == id).unwrap().0;
            let Event::Granted(_, slot) = event else {
                self.planning.push(node);
                continue;
            };
            assert!(!self.has_stopped && (impatient || self.planning.is_empty()));
            assert_eq!(Some((node, slot)), self.next_grant());
            assert!(self.queued.remove(&node) && self.executed.insert(node));
            self.executing.push((node, slot));
        }
        if !self.has_stopped && (impatient || self.planning.is_empty()) {
            assert_eq!(self.next_grant(), None, "a slot lies idle");
        }
    }
}

/// Whether a node succeeds in a build that keeps going. Notes those that get as far as their slot.
fn expected(recipes: &[Recipe], node: usize, known: &mut BTreeMap<usize, (bool, bool)>) -> bool {
    if let Some((_, succeeds)) = known.get(&node) {
        return *succeeds;
    }
    let mut executes = true;
    for wait in &recipes[node].waits {
        if executes {
            executes = wait.iter().filter(|other| !expected(recipes, **other, known)).count() == 0;
        }
    }
    let succeeds = executes && recipes[node].ending == Ending::Succeeded;
    known.insert(node, (executes, succeeds));
    succeeds
}

proptest! {
    #![proptest_config(crate::base::seeded())]

    #[test]
    fn it_agrees_with_the_model(
        recipes in recipes(),
        (cores, workers) in (1..4usize, 1..3usize),
        keep_going: bool,
        choices in prop::collection::vec(any::<usize>(), 64),
    ) {
        let capacity = Capacity { cores, memory: 10, workers, sources: 0 };
        let mut run = Simulation {
            recipes: &recipes,
            capacity,
            graph: Graph::new(capacity, keep_going),
            ids: BTreeMap::new(),
            waits_begun: BTreeMap::new(),
            planning: Vec::new(),
            queued: BTreeSet::new(),
            executing: Vec::new(),
            executed: BTreeSet::new(),
            ended: BTreeMap::new(),
            has_stopped: false,
        };
        run.start(0);
        let mut choices = choices.into_iter().cycle();
        while !run.ended.contains_key(&0) {
            let (choice, planning) = (choices.next().unwrap(), run.planning.len());
            prop_assert!(planning + run.executing.len() > 0, "deadlock");
            let at = choice % (planning + run.executing.len());
            if at < planning {
                let node = run.planning.remove(at);
                run.plan(node);
            } else {
                let (node, _) = run.executing.remove(at - planning);
                run.end(node, recipes[node].ending);
            }
            run.advance(choice / 64 % 8 == 0);
        }
        let mut known = BTreeMap::new();
        prop_assert_eq!(run.ended[&0] == Ending::Succeeded, expected(&recipes, 0, &mut known));
        let all: BTreeSet<usize> = known.into_iter().filter(|(_, (executes, _))| *executes).map(|(at, _)| at).collect();
        assert!(if run.has_stopped { run.executed.is_subset(&all) } else { run.executed == all });
    }
}

#[test]
fn a_source_stays_open_until_it_ends_and_the_heaviest_opens_first() {
    let mut graph = Graph::new(Capacity { cores: 1, memory: 0, workers: 0, sources: 1 }, false);
    let [light, heavy] = [1, 2].map(|cost| graph.add(Duration::from_secs(cost)));
    graph.request(light, Need::Source);
    assert_eq!(graph.advance(false), []);
    graph.request(heavy, Need::Source);
    assert_eq!(graph.advance(false), [Event::Granted(heavy, Slot::Source)]);
    graph.request(heavy, Need::Core { memory: 0 });
    assert_eq!(graph.advance(false), [Event::Granted(heavy, Slot::Core { memory: 0 })]);
    graph.release(heavy);
    assert_eq!(graph.advance(true), []);
    graph.end(heavy, Ending::Succeeded);
    assert_eq!(graph.advance(false), [Event::Granted(light, Slot::Source)]);
}
