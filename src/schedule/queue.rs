//! One budget of cores and memory for the processes of a machine, with no server.
//!
//! Each running or waiting step holds a locked file, whose name gives its place in the queue and its memory. A step may
//! run once it fits beside all that came before it. The kernel unlocks the file of a process that dies.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use crate::base::Result;
use crate::store::access::create_directory;
use crate::store::{HOST, Held, Shelf, Store};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// For the head of the queue. Each later place adds as much.
const PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// After this long, a step asks whether those before it were suspended, as by Ctrl-Z.
const SUSPICION: Duration = Duration::from_secs(1);

/// A step's memory. The two differ if it has never run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Demand {
    pub likely: u64,
    pub most: u64,
}

pub struct Queue {
    directory: PathBuf,
    cores: usize,
    memory: u64,
}

/// Dropping it gives the core and the memory back.
pub struct Ticket {
    name: String,
    _held: Held,
}

struct Entry {
    process: u32,
    demand: Demand,
}

impl Entry {
    fn parse(name: &str) -> Option<Self> {
        let [_, process, likely, most] = name.split('-').collect::<Vec<_>>()[..] else { return None };
        let demand = Demand { likely: likely.parse().ok()?, most: most.parse().ok()? };
        Some(Self { process: process.parse().ok()?, demand })
    }

    fn is_suspended(&self) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", self.process)).unwrap_or_default();
        status.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('T'))
    }
}

impl Queue {
    /// Several machines may share a store, so each has a queue of its own.
    pub fn new(store: &Store, cores: usize, memory: u64) -> Self {
        Self { directory: store.path(Shelf::Locks, format!("queue.{}", *HOST)), cores, memory }
    }

    fn join(&self, demand: Demand) -> Result<Ticket> {
        create_directory(&self.directory)?;
        // Another process may take a new file for a dead one's, before it is locked.
        loop {
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            let name = format!("{time:020}-{}-{}-{}", std::process::id(), demand.likely, demand.most);
            if let Some(held) = Held::try_take(&self.directory.join(&name))? {
                return Ok(Ticket { name, _held: held });
            }
        }
    }

    /// The names before `end`, oldest first.
    fn names(&self, end: Option<&str>) -> Result<Vec<String>> {
        let entries = fs_err::read_dir(&self.directory)?.flatten();
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| end.is_none_or(|end| name.as_str() < end));
        names.sort_unstable();
        Ok(names)
    }

    /// Whether a step fits beside `others`. One that needs more than there is runs alone.
    fn fits(&self, others: &[String], demand: Demand, memory: fn(Demand) -> u64, is_suspicious: bool) -> bool {
        let (mut cores, mut taken) = (1, memory(demand));
        for name in others {
            let Some(entry) = Entry::parse(name) else { continue };
            if Held::remove_if_abandoned(&self.directory.join(name)) || is_suspicious && entry.is_suspended() {
                continue;
            }
            cores += 1;
            taken = taken.saturating_add(memory(entry.demand));
            if cores > self.cores || taken > self.memory {
                return false;
            }
        }
        true
    }

    /// Waits its turn. This is for a call's first step, which the user's own `-j` has allowed for.
    pub async fn wait(&self, demand: Demand) -> Result<Ticket> {
        let (ticket, started, mut pause) = (self.join(demand)?, Instant::now(), FIRST_PAUSE);
        loop {
            let before = self.names(Some(&ticket.name))?;
            if self.fits(&before, demand, |one| one.likely, started.elapsed() > SUSPICION) {
                return Ok(ticket);
            }
            tokio::time::sleep(pause).await;
            let place = before.len().saturating_sub(self.cores) as u32 + 1;
            pause = (pause * 2).min(PAUSE * place).min(LONGEST_PAUSE);
        }
    }

    /// How many steps of other processes run or wait.
    pub fn others(&self) -> usize {
        let is_others = |name: &&String| Entry::parse(name).is_some_and(|entry| entry.process != std::process::id());
        let names = self.names(None).unwrap_or_default();
        names.iter().filter(is_others).filter(|name| !Held::remove_if_abandoned(&self.directory.join(name))).count()
    }

    /// Takes a core only if nobody is waiting for it, and the memory is sure to suffice.
    pub fn take_spare(&self, demand: Demand) -> Result<Option<Ticket>> {
        create_directory(&self.directory)?;
        if !self.fits(&self.names(None)?, demand, |one| one.most, false) {
            return Ok(None);
        }
        let ticket = self.join(demand)?;
        let is_still_spare = self.fits(&self.names(Some(&ticket.name))?, demand, |one| one.most, false);
        Ok(is_still_spare.then_some(ticket))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn exactly(memory: u64) -> Demand {
        Demand { likely: memory, most: memory }
    }

    fn queue(cores: usize, memory: u64) -> (tempfile::TempDir, Queue) {
        let folder = tempfile::tempdir().unwrap();
        let queue = Queue::new(&Store::open(folder.path()).unwrap(), cores, memory);
        (folder, queue)
    }

    #[tokio::test]
    async fn steps_take_turns_and_nothing_overtakes_one_that_waits() {
        let (_folder, queue) = queue(2, 10);
        let first = queue.wait(exactly(6)).await.unwrap();
        let mut large = Box::pin(queue.wait(exactly(20)));
        assert!((&mut large).now_or_never().is_none());
        assert!(queue.wait(exactly(1)).now_or_never().is_none() && queue.take_spare(exactly(1)).unwrap().is_none());
        drop(first);
        drop(large.await.unwrap());
        let both = [queue.take_spare(exactly(1)).unwrap(), queue.take_spare(exactly(1)).unwrap()];
        assert!(both.iter().all(Option::is_some) && queue.take_spare(exactly(1)).unwrap().is_none());
    }

    #[tokio::test]
    async fn a_spare_core_is_taken_only_if_the_worst_case_fits() {
        let (_folder, queue) = queue(4, 10);
        let unknown = Demand { likely: 1, most: 6 };
        let _first = queue.wait(unknown).await.unwrap();
        assert!(queue.take_spare(unknown).unwrap().is_none());
        assert!(queue.wait(unknown).now_or_never().is_some());
    }

    #[tokio::test]
    async fn dead_and_suspended_processes_hold_nothing() {
        let (_folder, queue) = queue(1, 10);
        fs_err::create_dir_all(&queue.directory).unwrap();
        let dead = queue.directory.join("0-1-1-1");
        fs_err::write(&dead, "").unwrap();
        assert!(queue.take_spare(exactly(1)).unwrap().is_some() && !dead.exists());

        let mut child = std::process::Command::new("sh").args(["-c", "kill -STOP $$"]).spawn().unwrap();
        let _held = Held::try_take(&queue.directory.join(format!("0-{}-1-1", child.id()))).unwrap();
        assert!(queue.take_spare(exactly(1)).unwrap().is_none());
        queue.wait(exactly(1)).await.unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
    }
}
