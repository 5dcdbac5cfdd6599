//! Types and helpers that know nothing of CUDA or of builds.

#[macro_use]
mod error;
mod digest;
mod encoding;
pub mod files;
pub mod http;
pub mod os;
mod path;
mod platform;
mod published;
pub mod secrets;
mod size;
mod text;
pub mod tree;
pub mod ui;
mod version;

pub use digest::{Digest, Facts, Hashing, Sha256};
pub use encoding::decode;
pub use error::{Error, Kind, Result, nearest};
pub use path::RelPath;
pub use platform::Platform;
pub use published::Published;
pub use size::parse_size;
pub use text::{Origin, Spanned, Text};
pub use version::{Version, VersionReq};

/// Runs blocking work off the threads that drive the build.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Locks a mutex. Its data stays valid even if a holder panicked.
pub fn guard<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A glob in which `*` does not match `/`.
pub fn glob(pattern: &str, origin: &Origin) -> Result<globset::GlobSet> {
    // globset recurses into braces, and would overflow the stack.
    const MOST_BRACES: usize = 200;
    let bad = |why: &dyn std::fmt::Display| invalid!("this is not a glob: {why}").at(origin, "");
    let depths = pattern.chars().scan(0usize, |depth, c| {
        *depth = (*depth + usize::from(c == '{')).saturating_sub(usize::from(c == '}'));
        Some(*depth)
    });
    if depths.max() > Some(MOST_BRACES) {
        return Err(bad(&"its braces nest too deeply").help("write several simpler globs"));
    }
    let glob = globset::GlobBuilder::new(pattern).literal_separator(true).build().map_err(|error| bad(error.kind()))?;
    globset::GlobSet::new([glob]).map_err(|_| bad(&"it is too long").help("write several shorter globs"))
}

pub fn replaced(bytes: &[u8], old: &str, new: &[u8]) -> Vec<u8> {
    let mut done = Vec::with_capacity(bytes.len());
    let mut from = 0;
    for at in memchr::memmem::find_iter(bytes, old) {
        done.extend_from_slice(&bytes[from..at]);
        done.extend_from_slice(new);
        from = at + old.len();
    }
    done.extend_from_slice(&bytes[from..]);
    done
}

/// Joins values for a message: `a, b, c`.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The same for at most `most` of them: `a, b and 5 more`.
pub fn list_some<T: ToString>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = list(items.by_ref().take(most));
    match items.count() {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

/// Removes duplicates, keeping the first of each in order.
pub fn unique<T: std::hash::Hash + Eq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().collect::<indexmap::IndexSet<T>>().into_iter().collect()
}

#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
