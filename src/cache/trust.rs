//! Using a record and passing it on are different rights.
//!
//! A record lists its signers: the keys and clusters that it, or anything that it was built from, rests on. A project uses it
//! if it accepts them all. A push vouches for it, and so needs the user's own trust in each.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::store::{Record, Reuse};

/// Starts the signer of a cache's records that have no trusted signature.
pub const UNSIGNED: &str = "unsigned:";

#[derive(Default)]
pub struct Trust {
    /// The keys and the cluster that the user's configuration or command line names.
    vouched: BTreeSet<String>,
    /// The keys from a manifest, and the unsigned caches.
    accepted: BTreeSet<String>,
}

/// The cache that a push goes to.
pub struct Destination {
    /// The public half of the key that signs.
    pub key: Option<String>,
    /// Its own signer, if its records are accepted unsigned.
    pub unsigned: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pass {
    Signed,
    /// It goes back to the unsigned cache that its inputs came from.
    Unsigned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftOut {
    Untracked,
    ManifestKey,
    UnsignedCache,
    Downloaded,
    Unconfirmed,
    Headers,
}

impl LeftOut {
    pub fn why(self) -> &'static str {
        match self {
            Self::Untracked => "that rest on --kernels, on an unsplit nvcc call, or on a step that no sandbox confined",
            Self::ManifestKey => "that rest on a key which neither your configuration nor --trust names",
            Self::UnsignedCache => "that rest on an unsigned cache",
            Self::Downloaded => "that were not built here, but came from a cache under another key",
            Self::Unconfirmed => "that rest on a fingerprint of device code",
            Self::Headers => "that hold preprocessed text or NVIDIA's headers",
        }
    }
}

impl Trust {
    pub fn vouch_for(&mut self, signer: String) {
        self.vouched.insert(signer);
    }

    pub fn accept(&mut self, signer: String) {
        self.accepted.insert(signer);
    }

    /// Those that the user vouches for come first.
    pub fn signers(&self) -> impl Iterator<Item = &str> {
        self.vouched.iter().chain(&self.accepted).map(String::as_str)
    }

    pub fn may_use(&self, record: &Record) -> bool {
        let is_known = |signer| self.vouched.contains(signer) || self.accepted.contains(signer);
        record.provenance.reuse != Reuse::Never && record.provenance.signers.iter().all(is_known)
    }

    /// Readers of an unsigned cache or of a cluster take every writer's word, so those get no more than a key signs.
    pub fn may_push(&self, record: &Record, to: &Destination) -> Result<Pass, LeftOut> {
        let mut pass = Pass::Signed;
        if record.provenance.reuse != Reuse::Anywhere {
            return Err(LeftOut::Untracked);
        }
        if record.provenance.is_unconfirmed {
            return Err(LeftOut::Unconfirmed);
        }
        for signer in &record.provenance.signers {
            if Some(signer) == to.unsigned.as_ref() {
                pass = Pass::Unsigned;
            } else if signer.starts_with(UNSIGNED) {
                return Err(LeftOut::UnsignedCache);
            } else if !self.vouched.contains(signer) {
                return Err(LeftOut::ManifestKey);
            } else if record.is_downloaded && Some(signer) != to.key.as_ref() {
                return Err(LeftOut::Downloaded);
            }
        }
        Ok(pass)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [&str; 7] = ["ours", "colleague", "cluster:c", "stranger", "unknown", "unsigned:to", "unsigned:other"];

    fn trust() -> Trust {
        let set = |signers: &[&str]| signers.iter().map(|signer| signer.to_string()).collect();
        Trust { vouched: set(&ALL[..3]), accepted: set(&["stranger", "unsigned:to", "unsigned:other"]) }
    }

    fn record(signers: &[&str], is_downloaded: bool) -> Record {
        let mut record = Record { is_downloaded, ..Record::default() };
        record.provenance.signers.extend(signers.iter().map(|signer| signer.to_string()));
        record
    }

    fn destination() -> Destination {
        Destination { key: Some("ours".to_owned()), unsigned: Some("unsigned:to".to_owned()) }
    }

    #[test]
    fn each_origin_has_its_rights() {
        for (signers, is_downloaded, may_use, may_push) in [
            (&[][..], false, true, Ok(Pass::Signed)),
            (&["cluster:c", "colleague"], false, true, Ok(Pass::Signed)),
            (&["ours"], true, true, Ok(Pass::Signed)),
            (&["colleague"], true, true, Err(LeftOut::Downloaded)),
            (&["ours", "stranger"], false, true, Err(LeftOut::ManifestKey)),
            (&["unknown"], false, false, Err(LeftOut::ManifestKey)),
            (&["unsigned:to"], false, true, Ok(Pass::Unsigned)),
            (&["unsigned:other"], false, true, Err(LeftOut::UnsignedCache)),
            // How the first release marked what must never be pushed.
            (&["unsplit"], false, false, Err(LeftOut::ManifestKey)),
        ] {
            let record = record(signers, is_downloaded);
            assert_eq!(
                (trust().may_use(&record), trust().may_push(&record, &destination())),
                (may_use, may_push),
                "{signers:?}"
            );
        }
    }

    #[test]
    fn what_no_key_covers_is_never_pushed() {
        for (reuse, may_use) in [(Reuse::ThisMachine, true), (Reuse::Never, false)] {
            let mut record = record(&["ours"], false);
            record.provenance.absorb(&crate::store::Provenance { reuse, ..Default::default() });
            let record: Record = crate::store::decode(&crate::store::encode(&record).unwrap()).unwrap();
            assert_eq!(trust().may_use(&record), may_use);
            assert_eq!(trust().may_push(&record, &destination()), Err(LeftOut::Untracked));
        }
    }

    #[test]
    fn what_rests_on_a_fingerprint_is_never_pushed() {
        let mut record = record(&[], false);
        record.provenance.absorb(&crate::store::Provenance { is_unconfirmed: true, ..Default::default() });
        let record: Record = crate::store::decode(&crate::store::encode(&record).unwrap()).unwrap();
        assert_eq!(trust().may_push(&record, &destination()), Err(LeftOut::Unconfirmed));
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn nothing_that_was_only_accepted_is_signed(signers in proptest::sample::subsequence(ALL.to_vec(), 0..4), is_downloaded: bool) {
            if trust().may_push(&record(&signers, is_downloaded), &destination()) == Ok(Pass::Signed) {
                let allowed = if is_downloaded { &ALL[..1] } else { &ALL[..3] };
                assert!(signers.iter().all(|signer| allowed.contains(signer)));
            }
        }
    }
}
