//! Keeps other tools from answering for our compilers. They do not see the lock, the capabilities or `cuda.compress`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::guard::{kept_file, write_if_changed};
use crate::base::{Digest, Result, files};
use crate::launcher::program_outside;
use crate::store::{Store, access};

const SWITCHES: [&str; 3] = ["CCACHE_DISABLE", "BUILDCACHE_DISABLE", "TORCH_NO_COMPILER_WRAPPER"];
const SETUPTOOLS: &str = "DIST_EXTRA_CONFIG";

/// sccache has no switch, and should go on caching rustc. So a script of its name takes our compilers' calls from it.
fn sccache_bypass(store: &Store) -> Result<Option<PathBuf>> {
    let Some(real) = program_outside(store, "sccache") else { return Ok(None) };
    let text = format!(
        "#!/bin/sh\ncase ${{1##*/}} in nvcc | cc | c++ | gcc | g++) exec \"$@\" ;; esac\nexec {} \"$@\"\n",
        shlex::try_quote(&real.to_string_lossy())?
    );
    let directory = kept_file(store, &text, "bin")?;
    if !directory.join("sccache").exists() {
        let script = store.temp();
        fs_err::write(&*script, text)?;
        files::set_executable(&script, true)?;
        access::create_directory(&directory)?;
        store.install(&script, &directory.join("sccache"))?;
    }
    Ok(Some(directory))
}

/// setuptools keeps an extension that is newer than its sources, whatever else has changed.
fn setuptools_settings(store: &Store) -> Result<PathBuf> {
    let users = std::env::var_os(SETUPTOOLS).and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
    let (mut lines, mut is_within) = (vec!["[build_ext]", "force = 1"], false);
    for line in users.lines() {
        if line.starts_with('[') {
            is_within = line.starts_with("[build_ext]");
        }
        // Python refuses a section or a key that comes twice.
        if !is_within {
            lines.push(line);
        } else if !line.starts_with("[build_ext]") && !line.starts_with("force") {
            lines.insert(lines.iter().position(|one| *one == "force = 1").unwrap_or(1), line);
        }
    }
    let text = lines.join("\n") + "\n";
    let path = kept_file(store, &text, "cfg")?;
    write_if_changed(store, &path, &text).map(|()| path)
}

/// `stamp` stands for all that those tools do not see.
pub fn keep_other_caches_out(store: &Store, stamp: &Path, variables: &mut BTreeMap<String, String>) -> Result<()> {
    variables.extend(SWITCHES.map(|name| (name.to_owned(), "1".to_owned())));
    if let Some(directory) = sccache_bypass(store)? {
        variables.entry("PATH".to_owned()).or_default().insert_str(0, &format!("{}:", directory.display()));
    }
    // For an sccache that is called by its whole path.
    variables.insert("SCCACHE_C_CUSTOM_CACHE_BUSTER".to_owned(), Digest::of_name(stamp).to_string());
    variables.insert(SETUPTOOLS.to_owned(), setuptools_settings(store)?.display().to_string());
    Ok(())
}
