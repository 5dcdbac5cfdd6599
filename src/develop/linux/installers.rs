//! Keeps narrowed wheels out of pip's and uv's own caches, where a machine with another GPU would find them.

use std::collections::BTreeMap;
use std::path::Path;

use super::builds::{ancestors, variable_of, words_of};
use crate::base::{Digest, Result};
use crate::compiler::nvcc::Narrowing;
use crate::config::pip_cache;
use crate::launcher::Compiler;
use crate::store::{NARROWED_WHEELS, Store, access};

struct Installer {
    name: &'static str,
    cache: &'static str,
    no_cache: &'static str,
}

const PIP: Installer = Installer { name: "pip", cache: "PIP_CACHE_DIR", no_cache: "PIP_NO_CACHE_DIR" };
const UV: Installer = Installer { name: "uv", cache: "UV_CACHE_DIR", no_cache: "UV_NO_CACHE" };
/// pip's downloads, which stay shared.
const DOWNLOADS: [&str; 2] = ["http", "http-v2"];

/// Gives them caches for these GPUs alone.
pub fn set_caches_apart(store: &Store, narrowing: &Narrowing, variables: &mut BTreeMap<String, String>) -> Result<()> {
    let (shelf, name) = (store.root().join(NARROWED_WHEELS), Digest::of(serde_json::to_vec(narrowing)?));
    let top = shelf.join(format!("{name:.16}"));
    for Installer { name, cache, .. } in [PIP, UV] {
        access::create_directory(&top.join(name))?;
        variables.insert(cache.to_owned(), top.join(name).display().to_string());
    }
    let Some(own) = pip_cache().filter(|own| own.is_absolute() && !own.starts_with(&shelf)) else { return Ok(()) };
    for name in DOWNLOADS.into_iter().filter(|name| own.join(name).is_dir()) {
        // It fails if an earlier build has made either a link or a folder, and both serve.
        let _ = std::os::unix::fs::symlink(own.join(name), top.join(PIP.name).join(name));
    }
    Ok(())
}

fn installer(words: &[String]) -> Option<Installer> {
    let names = Vec::from_iter(words.iter().take(4).map(|word| word.rsplit('/').next().unwrap_or_default()));
    let is_pip = |name: &&str| name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "pip";
    match names.first() {
        Some(&"uv" | &"uvx") => Some(UV),
        _ => names.iter().any(|name| is_pip(name) || ["-mpip", "__pip-runner__.py"].contains(name)).then_some(PIP),
    }
}

fn uses_own_cache(process: &str) -> bool {
    let words = words_of(process, "cmdline");
    let Some(Installer { cache, no_cache, .. }) = installer(&words) else { return false };
    let has_flag = |start: &str| words.iter().any(|word| word.starts_with(start));
    let is_off = variable_of(process, no_cache).is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value));
    let is_apart =
        variable_of(process, cache).is_some_and(|path| Path::new(&path).iter().any(|one| one == NARROWED_WHEELS));
    !has_flag("--no-cache") && (has_flag("--cache-dir") || has_flag("--isolated") || !is_off && !is_apart)
}

/// Whether this call is for a build of theirs that `set_caches_apart` has not reached.
pub fn would_keep_the_wheel() -> bool {
    let marks = Vec::from_iter(
        [Compiler::DEVELOP, Compiler::LAUNCH].into_iter().filter(|name| std::env::var_os(name).is_some()),
    );
    // What started `launch` or `develop`, as `uv run` may, builds no wheel here.
    let is_within = |process: &String| marks.iter().all(|name| variable_of(process, name).is_some());
    ancestors().skip(1).take_while(is_within).any(|process| uses_own_cache(&process))
}
