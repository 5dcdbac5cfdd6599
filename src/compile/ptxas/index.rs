//! Tells which cubin in the store holds a kernel's machine code.
//!
//! A record for each kernel would be tens of thousands of files for one project. So each `ptxas` command has a few lists,
//! which lead from kernels' keys to the records of whole cubins.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use crate::base::{Digest, Facts, Result, blocking};
use crate::store::{FileRef, Shelf, Store};

/// Raise this when a kernel's key would mean something else.
const FORMAT: &str = "kernels 2";
const LISTS: u128 = 16;
const MOST_IN_A_LIST: usize = 4096;

pub type KernelKey = u128;
/// The record of a cubin and, if it has line tables, the PTX that those refer to.
pub type Filed = (Digest, Option<FileRef>);
/// Each with its kernels, newest first.
type List = Vec<(Filed, Vec<KernelKey>)>;

#[derive(Clone)]
pub struct Index {
    store: Arc<Store>,
    command: Digest,
}

fn by_list(keys: &[KernelKey]) -> HashMap<u128, HashSet<KernelKey>> {
    let mut lists = HashMap::<_, HashSet<_>>::new();
    for key in keys {
        lists.entry(key % LISTS).or_default().insert(*key);
    }
    lists
}

impl Index {
    pub fn new(store: Arc<Store>, command: Digest) -> Self {
        Self { store, command: Facts::default().add(FORMAT, command).key() }
    }

    fn path(&self, list: u128) -> PathBuf {
        self.store.path(Shelf::Records, format!("{}.kernels-{list}", self.command))
    }

    fn load(&self, list: u128) -> Result<List> {
        Ok(self.store.load(&self.path(list))?.unwrap_or_default())
    }

    pub async fn find(&self, keys: &[KernelKey]) -> Result<HashMap<KernelKey, Filed>> {
        let (index, lists) = (self.clone(), by_list(keys));
        blocking(move || {
            let mut found = HashMap::new();
            for (list, wanted) in lists {
                for (record, keys) in index.load(list)? {
                    found.extend(keys.into_iter().filter(|key| wanted.contains(key)).map(|key| (key, record)));
                }
            }
            Ok(found)
        })
        .await
    }

    pub async fn add(&self, record: Filed, keys: &[KernelKey]) -> Result<()> {
        let _lock = self.store.lock(self.command, "the list of compiled kernels").await?;
        let (index, lists) = (self.clone(), by_list(keys));
        blocking(move || {
            for (list, new) in lists {
                let (mut entries, mut room) = (index.load(list)?, MOST_IN_A_LIST.saturating_sub(new.len()));
                entries.retain_mut(|(_, keys)| {
                    keys.retain(|key| !new.contains(key));
                    keys.truncate(room);
                    room -= keys.len();
                    !keys.is_empty()
                });
                entries.insert(0, (record, Vec::from_iter(new)));
                index.store.save(&index.path(list), &entries)?;
            }
            Ok(())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_newest_cubin_serves_and_the_oldest_kernels_leave() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(folder.path()).unwrap());
        let [index, other] = ["sm_80", "sm_90"].map(|command| Index::new(store.clone(), Digest::of(command)));
        let [old, new, large] = ["old", "new", "large"].map(|name| (Digest::of(name), None));
        index.add(old, &[0, 1, u128::MAX]).await.unwrap();
        index.add(new, &[1, 2]).await.unwrap();
        let found = index.find(&[0, 1, 3, u128::MAX]).await.unwrap();
        assert_eq!(found, HashMap::from([(0, old), (1, new), (u128::MAX, old)]));
        assert!(other.find(&[0, 1]).await.unwrap().is_empty());
        index.add(large, &Vec::from_iter((1..=MOST_IN_A_LIST as u128).map(|at| at * LISTS))).await.unwrap();
        assert_eq!(index.find(&[0, 1]).await.unwrap(), HashMap::from([(1, new)]));
    }
}
