//! A process's part in the budget that it shares with the machine's other builds and compiler calls.

use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::sandbox::jobserver::{self, Token};
use crate::base::Result;
use crate::schedule::{Demand, Queue, Ticket};

/// How often a step that could use a spare core looks for one.
const PAUSE: Duration = Duration::from_millis(50);

pub struct Budget {
    queue: Queue,
    /// One step at a time waits in the queue. The others take only cores that would be idle.
    turn: Semaphore,
}

/// Lets one step run, until it is dropped.
pub struct Admission<'a> {
    _token: Token,
    _ticket: Ticket,
    _turn: Option<SemaphorePermit<'a>>,
}

impl Budget {
    pub fn new(queue: Queue) -> Self {
        Self { queue, turn: Semaphore::new(1) }
    }

    /// How many steps of other processes run or wait.
    pub fn others(&self) -> usize {
        self.queue.others()
    }

    /// `None` if the other processes have the cores.
    pub async fn admit_at_once(&self, demand: Demand) -> Result<Option<Admission<'_>>> {
        let Some(token) = jobserver::token().now_or_never().transpose()? else { return Ok(None) };
        Ok(self.queue.take_spare(demand)?.map(|ticket| Admission { _token: token, _ticket: ticket, _turn: None }))
    }

    pub async fn admit(&self, demand: Demand) -> Result<Admission<'_>> {
        let (token, queue) = (jobserver::token().await?, &self.queue);
        let spare = async {
            loop {
                match queue.take_spare(demand).transpose() {
                    Some(ticket) => break ticket,
                    None => tokio::time::sleep(PAUSE).await,
                }
            }
        };
        let (ticket, turn) = tokio::select! {
            biased;
            turn = self.turn.acquire() => (queue.wait(demand).await?, Some(turn?)),
            ticket = spare => (ticket?, None),
        };
        Ok(Admission { _token: token, _ticket: ticket, _turn: turn })
    }
}
