//! The digest functions that a server may use, and the blobs that they name.

use std::path::Path;

use serde::{Deserialize, Serialize};
use tonic::Status;

use super::api::digest_function::Value;
use super::{Answer, api};
use crate::base::{Digest, Result, Sha256};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Sha256,
    Blake3,
}

impl Function {
    pub fn of(self, bytes: &[u8]) -> Blob {
        let hash = if self == Self::Sha256 { Digest(Sha256::of(bytes).0) } else { Digest::of(bytes) };
        Blob { hash, size: bytes.len() as u64 }
    }

    pub fn of_file(self, path: &Path) -> Result<Blob> {
        let hash = if self == Self::Sha256 { Digest(Sha256::of_file(path)?.0) } else { Digest::of_file(path)? };
        Ok(Blob { hash, size: fs_err::metadata(path)?.len() })
    }

    pub(super) fn number(self) -> i32 {
        (if self == Self::Sha256 { Value::Sha256 } else { Value::Blake3 }).into()
    }
}

/// A blob's hash, in the server's digest function, and its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub hash: Digest,
    pub size: u64,
}

impl Blob {
    pub(super) fn digest(self) -> api::Digest {
        api::Digest { hash: self.hash.to_string(), size_bytes: self.size as i64 }
    }

    pub(super) fn named_by(digest: Option<&api::Digest>) -> Answer<Self> {
        let read =
            |one: &api::Digest| Some(Self { hash: one.hash.parse().ok()?, size: one.size_bytes.try_into().ok()? });
        digest.and_then(read).ok_or_else(|| Status::data_loss("it sent an invalid digest"))
    }
}
