//! Hands out cores and memory, most urgent first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::base::{Result, guard};

struct State {
    cores: usize,
    memory: u64,
    running: usize,
    reserved: u64,
    arrivals: u64,
    waiting: BTreeMap<(Reverse<Duration>, u64), (u64, oneshot::Sender<Permit>)>,
}

#[derive(Clone)]
pub struct Budget(Arc<Mutex<State>>);

pub struct Permit {
    budget: Budget,
    memory: u64,
}

impl Budget {
    pub fn new(cores: usize, memory: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            cores,
            memory,
            running: 0,
            reserved: 0,
            arrivals: 0,
            waiting: BTreeMap::new(),
        })))
    }

    /// A request for more than the whole budget runs alone.
    pub async fn acquire(&self, urgency: Duration, memory: u64) -> Result<Permit> {
        let (sender, receiver) = oneshot::channel();
        {
            let state = &mut *guard(&self.0);
            state.arrivals += 1;
            state.waiting.insert((Reverse(urgency), state.arrivals), (memory.min(state.memory), sender));
        }
        self.admit();
        Ok(receiver.await?)
    }

    /// Nothing overtakes the head of the queue, or small steps would starve a large one.
    fn admit(&self) {
        let mut admitted = Vec::new();
        {
            let state = &mut *guard(&self.0);
            while let Some(head) = state.waiting.first_entry() {
                let (memory, sender) = head.get();
                if sender.is_closed() {
                    head.remove();
                } else if state.running < state.cores && state.reserved + memory <= state.memory {
                    state.running += 1;
                    state.reserved += memory;
                    admitted.push(head.remove());
                } else {
                    break;
                }
            }
        }
        for (memory, sender) in admitted {
            let _ = sender.send(Permit { budget: self.clone(), memory });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        {
            let mut state = guard(&self.budget.0);
            state.running -= 1;
            state.reserved -= self.memory;
        }
        self.budget.admit();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn admits_by_urgency_within_cores_and_memory() {
        let budget = Budget::new(2, 10);
        let ask = |seconds, memory| Box::pin(budget.acquire(Duration::from_secs(seconds), memory));
        let first = ask(0, 6).now_or_never().unwrap();
        let (mut huge, mut small) = (ask(9, 99), ask(1, 1));
        assert!((&mut huge).now_or_never().is_none() && (&mut small).now_or_never().is_none());
        drop(first);
        assert!((&mut small).now_or_never().is_none());
        drop(huge.now_or_never().unwrap());
        let held = (small.now_or_never().unwrap(), ask(0, 1).now_or_never().unwrap());
        assert!(ask(0, 1).now_or_never().is_none());
        drop(held);
    }
}
