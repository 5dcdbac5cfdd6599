//! What nodes compete for, and who gets it next.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use petgraph::graph::NodeIndex;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub cores: usize,
    pub memory: u64,
    /// How many steps may be on a cluster at once.
    pub workers: usize,
    /// How many sources may be in flight, which bounds the preprocessed text on disk.
    pub sources: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Source,
    /// A request for more memory than there is runs alone.
    Core {
        memory: u64,
    },
    Worker,
    /// Whichever is free first, and a core if both are.
    CoreOrWorker {
        memory: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Source,
    Core { memory: u64 },
    Worker,
}

/// The longest remaining path comes first, and then the older node.
type Rank = (Reverse<Duration>, NodeIndex);

pub(super) struct Slots {
    free: Capacity,
    whole_memory: u64,
    for_sources: BTreeMap<Rank, Slot>,
    for_cores: BTreeMap<Rank, Slot>,
    for_workers: BTreeMap<Rank, Slot>,
}

impl Slots {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            free: capacity,
            whole_memory: capacity.memory,
            for_sources: BTreeMap::new(),
            for_cores: BTreeMap::new(),
            for_workers: BTreeMap::new(),
        }
    }

    pub fn enqueue(&mut self, node: NodeIndex, priority: Duration, need: Need) {
        let rank = (Reverse(priority), node);
        if let Need::Core { memory } | Need::CoreOrWorker { memory } = need {
            self.for_cores.insert(rank, Slot::Core { memory: memory.min(self.whole_memory) });
        }
        if let Need::Worker | Need::CoreOrWorker { .. } = need {
            self.for_workers.insert(rank, Slot::Worker);
        }
        if need == Need::Source {
            self.for_sources.insert(rank, Slot::Source);
        }
    }

    pub fn dequeue(&mut self, node: NodeIndex, priority: Duration) {
        for queue in [&mut self.for_sources, &mut self.for_cores, &mut self.for_workers] {
            queue.remove(&(Reverse(priority), node));
        }
    }

    fn is_free(&self, slot: Slot) -> bool {
        match slot {
            Slot::Source => self.free.sources > 0,
            Slot::Core { memory } => self.free.cores > 0 && self.free.memory >= memory,
            Slot::Worker => self.free.workers > 0,
        }
    }

    /// Nothing overtakes the head of a queue, or small steps would starve a large one.
    pub fn grant(&mut self) -> Option<(NodeIndex, Slot)> {
        let queues = [&self.for_sources, &self.for_cores, &self.for_workers];
        let head = queues.into_iter().filter_map(BTreeMap::first_key_value).find(|(_, slot)| self.is_free(**slot));
        let (&(Reverse(priority), node), &slot) = head?;
        self.dequeue(node, priority);
        match slot {
            Slot::Source => self.free.sources -= 1,
            Slot::Worker => self.free.workers -= 1,
            Slot::Core { memory } => {
                self.free.cores -= 1;
                self.free.memory -= memory;
            }
        }
        Some((node, slot))
    }

    pub fn release(&mut self, slot: Slot) {
        match slot {
            Slot::Source => self.free.sources += 1,
            Slot::Worker => self.free.workers += 1,
            Slot::Core { memory } => {
                self.free.cores += 1;
                self.free.memory += memory;
            }
        }
    }
}
