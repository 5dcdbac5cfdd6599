//! The scheduler's rules, as a state machine with no threads and no clock.
//!
//! A node joins the graph when another first waits for it, so a running node extends the graph. Its priority is
//! the longest path of estimated costs from its start to the end of the build.

use std::time::Duration;

use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;

use super::slots::{Capacity, Need, Slot, Slots};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeded,
    Failed,
    /// A failure that ends the build, even one that keeps going.
    Fatal,
}

/// A node that may go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Woken(NodeIndex),
    Granted(NodeIndex, Slot),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// It plans, or looks for a record, and may be about to ask for a slot.
    Planning,
    /// For this many other nodes.
    Waiting(usize),
    Queued(Need),
    Executing(Slot),
    Ended(Ending),
}

struct Entry {
    state: State,
    cost: Duration,
    /// The longest path from its end to the end of the build.
    after: Duration,
    /// How often it has waited. Each edge holds the wait that it belongs to.
    waits: u32,
    is_open_source: bool,
}

impl Entry {
    fn priority(&self) -> Duration {
        self.cost.saturating_add(self.after)
    }
}

pub struct Graph {
    /// From each node to those that it waits for.
    nodes: DiGraph<Entry, u32>,
    slots: Slots,
    planning: usize,
    keep_going: bool,
    has_stopped: bool,
    events: Vec<Event>,
}

impl Graph {
    pub fn new(capacity: Capacity, keep_going: bool) -> Self {
        Self {
            nodes: DiGraph::new(),
            slots: Slots::new(capacity),
            planning: 0,
            keep_going,
            has_stopped: false,
            events: Vec::new(),
        }
    }

    pub fn add(&mut self, cost: Duration) -> NodeIndex {
        self.planning += 1;
        let entry = Entry { state: State::Planning, cost, after: Duration::ZERO, waits: 0, is_open_source: false };
        self.nodes.add_node(entry)
    }

    fn set_state(&mut self, node: NodeIndex, state: State) {
        let old = std::mem::replace(&mut self.nodes[node].state, state);
        self.planning += usize::from(state == State::Planning);
        self.planning -= usize::from(old == State::Planning);
    }

    fn wake(&mut self, node: NodeIndex) {
        self.set_state(node, State::Planning);
        self.events.push(Event::Woken(node));
    }

    /// For a planning node that now knows better what it will take.
    pub fn set_cost(&mut self, node: NodeIndex, cost: Duration) -> Duration {
        std::mem::replace(&mut self.nodes[node].cost, cost)
    }

    fn cuts_waits_short(&self, state: State) -> bool {
        state == State::Ended(Ending::Fatal) || state == State::Ended(Ending::Failed) && !self.keep_going
    }

    /// Wakes `node` once all of `others` have ended, or one has failed in a way that ends the build.
    pub fn wait(&mut self, node: NodeIndex, others: &[NodeIndex]) {
        self.nodes[node].waits += 1;
        if others.iter().any(|other| self.cuts_waits_short(self.nodes[*other].state)) {
            return self.wake(node);
        }
        let mut pending = 0;
        for other in others {
            if !matches!(self.nodes[*other].state, State::Ended(_)) {
                self.nodes.add_edge(node, *other, self.nodes[node].waits);
                pending += 1;
            }
        }
        if pending == 0 {
            return self.wake(node);
        }
        self.set_state(node, State::Waiting(pending));
        self.pass_priority_down(node);
    }

    fn pass_priority_down(&mut self, top: NodeIndex) {
        let mut raised = vec![top];
        while let Some(node) = raised.pop() {
            let priority = self.nodes[node].priority();
            let mut edges = self.nodes.neighbors(node).detach();
            while let Some(other) = edges.next_node(&self.nodes) {
                let entry = &mut self.nodes[other];
                if entry.after >= priority || matches!(entry.state, State::Ended(_)) {
                    continue;
                }
                let old = entry.priority();
                entry.after = priority;
                if let State::Queued(need) = entry.state {
                    self.slots.dequeue(other, old);
                    self.slots.enqueue(other, entry.priority(), need);
                }
                raised.push(other);
            }
        }
    }

    pub fn request(&mut self, node: NodeIndex, need: Need) {
        self.set_state(node, State::Queued(need));
        self.slots.enqueue(node, self.nodes[node].priority(), need);
    }

    /// Gives back a node's core or worker, or withdraws its request for one.
    pub fn release(&mut self, node: NodeIndex) {
        match self.nodes[node].state {
            State::Executing(slot) => self.slots.release(slot),
            State::Queued(_) => self.slots.dequeue(node, self.nodes[node].priority()),
            _ => return,
        }
        self.set_state(node, State::Planning);
    }

    pub fn end(&mut self, node: NodeIndex, ending: Ending) {
        self.release(node);
        if self.nodes[node].is_open_source {
            self.slots.release(Slot::Source);
        }
        self.set_state(node, State::Ended(ending));
        let ends_build = self.cuts_waits_short(State::Ended(ending));
        self.has_stopped |= ends_build;
        let edges = self.nodes.edges_directed(node, Incoming);
        let current = edges.filter(|edge| *edge.weight() == self.nodes[edge.source()].waits);
        for waiter in current.map(|edge| edge.source()).collect::<Vec<_>>() {
            match self.nodes[waiter].state {
                State::Waiting(pending) if pending > 1 && !ends_build => {
                    self.set_state(waiter, State::Waiting(pending - 1))
                }
                State::Waiting(_) => self.wake(waiter),
                _ => {}
            }
        }
    }

    /// How many cores the other nodes would keep busy while this one works. One with less before it counts in part.
    pub fn load_beside(&self, node: NodeIndex) -> f64 {
        let own = self.nodes[node].priority().as_secs_f64();
        let others = self.nodes.node_indices().filter(|other| *other != node).map(|other| &self.nodes[other]);
        let share = |entry: &Entry| match entry.state {
            State::Waiting(_) | State::Ended(_) => 0.0,
            State::Queued(Need::Source) => 1.0,
            _ => (entry.priority().as_secs_f64() / own).min(1.0),
        };
        others.map(share).sum()
    }

    pub fn is_planning(&self) -> bool {
        self.planning > 0
    }

    /// Takes the nodes that may go on. Slots are held back while any node plans, since it may be about to ask for one
    /// with a better right, unless the caller has grown `impatient`.
    pub fn advance(&mut self, impatient: bool) -> Vec<Event> {
        while !self.has_stopped && (impatient || !self.is_planning()) {
            let Some((node, slot)) = self.slots.grant() else { break };
            if slot == Slot::Source {
                self.nodes[node].is_open_source = true;
                self.set_state(node, State::Planning);
            } else {
                self.set_state(node, State::Executing(slot));
            }
            self.events.push(Event::Granted(node, slot));
        }
        std::mem::take(&mut self.events)
    }
}

#[cfg(test)]
mod tests;
