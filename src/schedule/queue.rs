//! One budget of cores and memory for the processes of a machine, with no server.
//!
//! Each running or waiting step holds a locked file, whose name gives its place in the queue and its memory. A step may
//! run once it fits beside all that came before it. The kernel unlocks the file of a process that dies.
//!
//! Compiler calls take turns on the cores. A whole build, which may be long or have someone waiting for it, always gets one
//! core and otherwise only idle ones, so its steps neither wait for a core nor make others wait. All share the memory.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::base::Result;
use crate::store::access::create_directory;
use crate::store::{HOST, Held, Shelf, Store};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// For the head of the queue. Each later place adds as much.
const PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Ends the name of a build's step.
const OF_BUILD: &str = ".build";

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
    is_for_build: bool,
}

/// Dropping it gives the core and the memory back.
pub struct Ticket {
    name: String,
    _held: Held,
}

struct Entry {
    process: u32,
    demand: Demand,
    is_of_build: bool,
}

impl Entry {
    fn parse(name: &str) -> Option<Self> {
        let [_, process, likely, most] = name.trim_end_matches(OF_BUILD).split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let demand = Demand { likely: likely.parse().ok()?, most: most.parse().ok()? };
        Some(Self { process: process.parse().ok()?, demand, is_of_build: name.ends_with(OF_BUILD) })
    }

    /// As by Ctrl-Z.
    fn is_suspended(&self) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", self.process)).unwrap_or_default();
        status.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('T'))
    }
}

impl Queue {
    /// Several machines may share a store, so each has a queue of its own.
    pub fn new(store: &Store, cores: usize, memory: u64, is_for_build: bool) -> Self {
        Self { directory: store.path(Shelf::Locks, format!("queue.{}", *HOST)), cores, memory, is_for_build }
    }

    fn join(&self, demand: Demand) -> Result<Ticket> {
        create_directory(&self.directory)?;
        // Another process may take a new file for a dead one's, before it is locked.
        loop {
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            let end = if self.is_for_build { OF_BUILD } else { "" };
            let name = format!("{time:020}-{}-{}-{}{end}", std::process::id(), demand.likely, demand.most);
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
    fn fits(&self, others: &[String], demand: Demand, is_spare: bool) -> bool {
        let memory = |demand: Demand| if is_spare { demand.most } else { demand.likely };
        let (mut cores, mut taken, is_owed_a_core) = (0, memory(demand), self.is_for_build && !is_spare);
        for name in others {
            let Some(entry) = Entry::parse(name) else { continue };
            let is_waiting_call = is_owed_a_core && !entry.is_of_build && cores == self.cores;
            if is_waiting_call || Held::remove_if_abandoned(&self.directory.join(name)) || entry.is_suspended() {
                continue;
            }
            cores += usize::from(is_spare || !entry.is_of_build);
            taken = taken.saturating_add(memory(entry.demand));
            if cores >= self.cores && !is_owed_a_core || taken > self.memory {
                return false;
            }
        }
        true
    }

    /// Waits its turn. This is for a process's first step, which the user's own `-j` has allowed for.
    pub async fn wait(&self, demand: Demand) -> Result<Ticket> {
        let (ticket, mut pause) = (self.join(demand)?, FIRST_PAUSE);
        loop {
            let before = self.names(Some(&ticket.name))?;
            if self.fits(&before, demand, false) {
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
        if !self.fits(&self.names(None)?, demand, true) {
            return Ok(None);
        }
        let ticket = self.join(demand)?;
        let is_still_spare = self.fits(&self.names(Some(&ticket.name))?, demand, true);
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
        let queue = Queue::new(&Store::open(folder.path()).unwrap(), cores, memory, false);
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
    async fn a_build_waits_only_for_memory_and_holds_up_no_call() {
        let (_folder, calls) = queue(1, 10);
        let build = Queue { directory: calls.directory.clone(), is_for_build: true, ..calls };
        let step = build.wait(exactly(3)).await.unwrap();
        let _call = calls.wait(exactly(3)).now_or_never().unwrap();
        let mut waiting = Box::pin(calls.wait(exactly(3)));
        assert!((&mut waiting).now_or_never().is_none() && build.take_spare(exactly(1)).unwrap().is_none());
        assert!(build.wait(exactly(4)).now_or_never().is_some() && build.wait(exactly(5)).now_or_never().is_none());
        drop(step);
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
        queue.wait(exactly(1)).await.unwrap();
        assert!(queue.wait(exactly(1)).now_or_never().is_some() && queue.take_spare(exactly(1)).unwrap().is_some());
        child.kill().unwrap();
        child.wait().unwrap();
    }
}
