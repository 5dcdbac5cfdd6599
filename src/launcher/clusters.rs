//! What the calls of a build tell each other of a cluster: that its workers are busy with their steps, or that one gave
//! it up. It is then left alone for a while, so that one call waits and warns, and not each of hundreds.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::base::Facts;
use crate::fetch::Fetcher;
use crate::remote::Client;
use crate::store::{Shelf, Store};

const REST: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct GivenUp {
    at: SystemTime,
    /// If not, its cache still serves.
    is_down: bool,
}

/// The clusters that this call may use, each with the place of its note.
pub struct Watched(Vec<(Arc<Client>, PathBuf)>);

/// Other settings may mend the fault, so they are tried at once.
fn note_of(store: &Store, client: &Client) -> PathBuf {
    let mut facts = Facts::default();
    facts.words("cluster", [&client.to_string(), &client.config.instance]);
    for (name, pairs) in [("headers", &client.config.headers), ("properties", &client.config.properties)] {
        facts.words(name, pairs.iter().flat_map(|(name, value)| [name, value]));
    }
    facts.words("certificates", [format!("{:?} {:?}", client.config.authority, client.config.identity)]);
    store.path(Shelf::Index, format!("{}.rest", facts.key()))
}

impl Watched {
    pub fn start(fetcher: &Fetcher) -> Self {
        let backends = fetcher.caches.get().into_iter().flat_map(|caches| &caches.backends);
        let mut watched = Vec::new();
        for client in backends.filter_map(|backend| backend.cluster.clone()) {
            let note = note_of(&fetcher.store, &client);
            client.progress.share_through(note.with_extension("progress"));
            match fetcher.store.load::<GivenUp>(&note) {
                Ok(Some(last)) if last.at.elapsed().is_ok_and(|age| age < REST) => client.leave_alone(last.is_down),
                _ => watched.push((client, note)),
            }
        }
        Self(watched)
    }

    pub fn finish(self, store: &Store) {
        for (client, note) in self.0.iter().filter(|(client, _)| client.was_given_up()) {
            let _ = store.save(note, &GivenUp { at: SystemTime::now(), is_down: client.is_down() });
        }
    }
}
