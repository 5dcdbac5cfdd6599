//! Ed25519 keys, and records as caches hold them.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use fs_err::os::unix::fs::OpenOptionsExt;
use serde::{Deserialize, Serialize};

use super::trust::Trust;
use crate::base::{Digest, Error, Result};
use crate::store::secret_key::{self, SECRET};
use crate::store::{Provenance, Record};

const PUBLIC: &str = "ed25519:";
const VERSION: u32 = 1;

#[derive(Clone)]
pub struct PublicKey(VerifyingKey);

pub struct SecretKey(SigningKey);

fn bytes<const N: usize>(text: &str) -> Option<[u8; N]> {
    STANDARD.decode(text.trim()).ok()?.try_into().ok()
}

impl FromStr for PublicKey {
    type Err = Error;

    /// The error never quotes the text, which may be a secret key given by mistake.
    fn from_str(text: &str) -> Result<Self> {
        let key =
            text.trim().strip_prefix(PUBLIC).and_then(bytes).and_then(|bytes| VerifyingKey::from_bytes(&bytes).ok());
        key.map(Self).ok_or_else(|| {
            invalid!("this is not a public key")
                .help(format!("give what `cudabuild cache keygen` printed; it starts with `{PUBLIC}`"))
        })
    }
}

impl std::fmt::Display for PublicKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{PUBLIC}{}", STANDARD.encode(self.0.to_bytes()))
    }
}

impl SecretKey {
    /// Never replaces a file, since a lost key cannot be made again.
    pub fn generate(path: &Path) -> Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|error| failed!("there is no source of randomness: {error}"))?;
        let file = fs_err::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
        let mut file = file.map_err(|error| invalid!("{error}").help("name a new file in a directory that exists"))?;
        writeln!(file, "{SECRET}{}", STANDARD.encode(seed))?;
        file.sync_all()?;
        Ok(Self(SigningKey::from_bytes(&seed)))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let help = "give the file that `cudabuild cache keygen` wrote";
        if path.to_string_lossy().contains(SECRET) {
            return Err(invalid!("a secret key was given in place of its file").help(help));
        }
        let text = fs_err::read(path).map_err(|error| invalid!("{error}").help(help))?;
        secret_key::seed(&text)
            .map(|seed| Self(SigningKey::from_bytes(&seed)))
            .ok_or_else(|| invalid!("{} is not a secret key", path.display()).help(help))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    version: u32,
    key: Digest,
    /// As text, so that the bytes that were signed are the bytes that are checked.
    record: String,
    signatures: BTreeMap<String, String>,
}

impl Envelope {
    /// What this machine noted of the record's origin stays here.
    pub fn new(key: Digest, record: &Record) -> Result<Self> {
        let record = serde_json::to_string(&Record {
            provenance: Provenance::default(),
            is_downloaded: false,
            ..record.clone()
        })?;
        Ok(Self { version: VERSION, key, record, signatures: BTreeMap::new() })
    }

    fn message(&self) -> Vec<u8> {
        format!("cudabuild record {}\n{}\n{}", self.version, self.key, self.record).into_bytes()
    }

    fn is_signed_by(&self, signer: &str) -> bool {
        let check = || {
            signer
                .parse::<PublicKey>()
                .ok()?
                .0
                .verify_strict(&self.message(), &Signature::from_bytes(&bytes(self.signatures.get(signer)?)?))
                .ok()
        };
        check().is_some()
    }

    /// Adds a signature, and keeps others' on the same record. False if `there` already says all of that.
    pub fn sign(&mut self, key: Option<&SecretKey>, there: Option<Self>) -> bool {
        let there = there.filter(|there| there.message() == self.message());
        let known = there.map(|there| there.signatures);
        self.signatures = known.clone().unwrap_or_default();
        self.signatures
            .extend(key.map(|key| (key.public().to_string(), STANDARD.encode(key.0.sign(&self.message()).to_bytes()))));
        known.as_ref() != Some(&self.signatures)
    }

    /// The record, marked with who vouches for it. `unsigned` is trusted only if the user opted out for this cache.
    pub fn open(&self, key: Digest, trust: &Trust, unsigned: &str) -> Result<Record, &'static str> {
        if self.version != VERSION || self.key != key {
            return Err("belongs to another key or format");
        }
        let mut claimed = trust.signers().filter(|signer| self.signatures.contains_key(*signer)).peekable();
        let why = match claimed.peek() {
            Some(_) => "has a wrong signature",
            None if self.signatures.is_empty() => "is not signed",
            None => "is signed by no trusted key",
        };
        let signer = claimed
            .find(|signer| self.is_signed_by(signer))
            .or_else(|| trust.signers().find(|signer| *signer == unsigned))
            .ok_or(why)?;
        let record: Record = serde_json::from_str(&self.record).map_err(|_| "is damaged")?;
        let is_plain = |path: &String| path.parse::<crate::base::RelPath>().is_ok_and(|plain| plain.as_str() == path);
        record
            .outputs
            .keys()
            .all(is_plain)
            .then(|| Record { provenance: Provenance::signed_by(signer), is_downloaded: true, ..record })
            .ok_or("names a path outside its directory")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_signatures_still_hold() {
        let (folder, archive) =
            (tempfile::tempdir().unwrap(), std::fs::File::open("tests/fixtures/e80a25f.tar.gz").unwrap());
        tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(&folder).unwrap();
        let mut trust = Trust::default();
        trust.accept(std::fs::read_to_string(folder.path().join("public-key")).unwrap().trim().to_owned());
        let opened = std::fs::read_dir(folder.path().join("cache/v1/records")).unwrap().flatten().map(|entry| {
            let envelope: Envelope = crate::store::decode(&std::fs::read(entry.path()).unwrap()).unwrap();
            envelope.open(entry.file_name().to_str().unwrap().parse().unwrap(), &trust, "").unwrap().outputs.len()
        });
        assert_eq!(Vec::from_iter(opened), [1; 6]);
    }

    #[test]
    fn a_signature_binds_the_key_and_the_record() {
        let (secret, key, other) = (SecretKey(SigningKey::from_bytes(&[1; 32])), Digest::of("a"), Digest::of("b"));
        let mut trusted = Trust::default();
        trusted.accept(secret.public().to_string());
        let mut envelope = Envelope::new(key, &Record::default()).unwrap();
        assert_eq!(envelope.open(key, &trusted, "cache"), Err("is not signed"));
        assert!(envelope.sign(Some(&secret), None));
        assert_eq!(
            envelope.open(key, &trusted, "cache").unwrap().provenance.signers,
            [secret.public().to_string()].into()
        );
        assert_eq!(envelope.open(key, &Trust::default(), "cache"), Err("is signed by no trusted key"));
        envelope.key = other;
        assert_eq!(envelope.open(other, &trusted, "cache"), Err("has a wrong signature"));
        (envelope.key, envelope.record) = (key, r#"{"outputs":{},"logs":{"":"x"}}"#.to_owned());
        assert_eq!(envelope.open(key, &trusted, "cache"), Err("has a wrong signature"));
    }
}
