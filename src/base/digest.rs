//! Content digests, and cache keys computed from named facts.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;

use sha2::Digest as _;

use super::{Error, Result};

macro_rules! digest_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; 32]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&blake3::Hash::from_bytes(self.0).to_hex())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{self:.12}")
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let hash = blake3::Hash::from_hex(text).map_err(|_| invalid!("`{text}` is not 64 hexadecimal digits"))?;
                Ok(Self(hash.into()))
            }
        }

        serde_as_text!($name);
    };
}

digest_type!(
    /// BLAKE3, which names everything in the store.
    Digest
);
digest_type!(
    /// SHA-256, which publishers give for their packages.
    Sha256
);

impl Digest {
    /// For where a collision costs only time or a hint.
    pub fn short(self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|at| self.0[at]))
    }

    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(blake3::hash(bytes.as_ref()).into())
    }

    /// Hashes the path's text, not the file's content.
    pub fn of_name(path: &Path) -> Self {
        Self::of(path.as_os_str().as_encoded_bytes())
    }

    pub fn of_reader(reader: impl io::Read) -> io::Result<Self> {
        Ok(Self(blake3::Hasher::new().update_reader(reader)?.finalize().into()))
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        Ok(Self::of_reader(fs_err::File::open(path)?)?)
    }
}

impl Sha256 {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(sha2::Sha256::digest(bytes).into())
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        let mut file = fs_err::File::open(path)?;
        let mut hasher = sha2::Sha256::new();
        let mut buffer = vec![0; 1 << 18];
        loop {
            match io::Read::read(&mut file, &mut buffer)? {
                0 => return Ok(Self(hasher.finalize().into())),
                count => hasher.update(&buffer[..count]),
            }
        }
    }
}

/// A writer that digests what passes through it.
pub struct Hashing<W> {
    inner: W,
    hasher: blake3::Hasher,
}

impl<W> Hashing<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hasher: blake3::Hasher::new() }
    }

    pub fn finish(self) -> (Digest, W) {
        (Digest(self.hasher.finalize().into()), self.inner)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// The named inputs of a cache key. Both the key and the explanation of a rebuild are derived from them.
#[derive(Clone, Debug, Default)]
pub struct Facts(pub Vec<(String, Digest)>);

impl Facts {
    pub fn add(&mut self, name: impl Into<String>, digest: Digest) -> &mut Self {
        self.0.push((name.into(), digest));
        self
    }

    pub fn words<T: AsRef<[u8]>>(&mut self, name: &str, words: impl IntoIterator<Item = T>) -> &mut Self {
        let mut hasher = blake3::Hasher::new();
        for word in words {
            hasher.update(&(word.as_ref().len() as u64).to_le_bytes()).update(word.as_ref());
        }
        self.add(name, Digest(hasher.finalize().into()))
    }

    pub fn key(&self) -> Digest {
        let mut bytes = Vec::with_capacity(self.0.len() * 80);
        for (name, digest) in &self.0 {
            bytes.extend((name.len() as u64).to_le_bytes());
            bytes.extend(name.as_bytes());
            bytes.extend(digest.0);
        }
        Digest::of(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn word_boundaries_reach_the_key() {
        let key = |words: &[&str]| Facts::default().words("argv", words).key();
        assert_ne!(key(&["ab", "c"]), key(&["a", "bc"]));
        assert_ne!(key(&["a", ""]), key(&["a"]));
    }
}
