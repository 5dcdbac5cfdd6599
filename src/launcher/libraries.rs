//! The shared libraries behind a compiler's programs, as libbfd is behind `as`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use super::answers::Disk;
use crate::base::{Digest, Facts, Result};
use crate::inspect::Linkage;
use crate::store::Question;

/// They promise the same behaviour in every version, and differ between any two machines that could share results.
const RUNTIMES: [&str; 9] =
    ["linux-vdso", "ld-linux", "libc.", "libm.", "libdl.", "librt.", "libpthread.", "libgcc_s.", "libstdc++."];

#[derive(Debug, Default, PartialEq)]
pub struct Libraries {
    loaded: BTreeSet<String>,
    /// Where a new file would take over.
    tried: BTreeSet<String>,
    /// The names that were looked up in `/etc/ld.so.cache`.
    cached: BTreeSet<String>,
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn counts(path: &str) -> bool {
    !RUNTIMES.iter().any(|start| name_of(path).starts_with(start))
}

impl Libraries {
    /// Has the loader list them in place of running the program.
    pub async fn ask(command: Command) -> Result<Self> {
        let program = command.get_program().to_owned();
        let mut command = tokio::process::Command::from(command);
        command.arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_DEBUG", "libs");
        let said = command.env_remove("LD_DEBUG_OUTPUT").stdin(Stdio::null()).kill_on_drop(true).output().await?;
        let [list, search] = [&said.stdout, &said.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        if !list.contains(" (0x") && Linkage::read(program.as_ref())?.is_some_and(|one| !one.needed.is_empty()) {
            return Err(failed!("the loader does not list the compiler's libraries"));
        }
        let mut found = Self::parse(&list, &search);
        found.tried.retain(|path| Path::new(path).parent().is_some_and(Path::exists));
        Ok(found)
    }

    fn parse(list: &str, search: &str) -> Self {
        let loaded = list.lines().filter_map(|line| line.trim_start().rsplit(" => ").next()?.rsplit_once(" (0x"));
        let loaded = loaded.map(|(path, _)| path).filter(|path| counts(path)).map(str::to_owned).collect();
        let (mut found, mut name) = (Self { loaded, ..Self::default() }, "");
        for (what, value) in search.lines().filter_map(|line| line.split_once(":\t")?.1.trim_start().split_once('=')) {
            match what {
                "find library" => name = value.split(" [").next().unwrap_or(value),
                "search cache" if counts(name) => _ = found.cached.insert(name.to_owned()),
                "trying file" if counts(name) => _ = found.tried.insert(value.to_owned()),
                _ => {}
            }
        }
        found
    }

    pub fn absorb(&mut self, other: Self) {
        self.loaded.extend(other.loaded);
        self.tried.extend(other.tried);
        self.cached.extend(other.cached);
    }

    /// Of their content, wherever they lie.
    pub fn digest(&self, disk: &Disk) -> Result<Digest> {
        let mut facts = Facts::default();
        for path in &self.loaded {
            let digest = disk.compiler_file(path)?.ok_or_else(|| failed!("a library of the compiler is gone"))?;
            facts.add(name_of(path), digest);
        }
        Ok(facts.key())
    }

    pub fn questions(self, disk: &Disk) -> Vec<Question> {
        let files = self.loaded.union(&self.tried).map(|path| Question::CompilerFile(disk.roots.hide(path)));
        let names: BTreeSet<String> = self.loaded.iter().map(|path| name_of(path).to_owned()).collect();
        let search = (!names.is_empty()).then_some(Question::Libraries { names, cached: self.cached });
        files.chain(search).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_report_is_read_less_the_runtimes() {
        let list = "\tlinux-vdso.so.1 (0x7f)\n\t/my pre.so (0x7f)\n\tlibz.so.1 => /lib/libz.so.1 (0x7f)\n\
            \tlibc.so.6 => /lib/libc.so.6 (0x7f)\n\t/lib64/ld-linux-x86-64.so.2 (0x7f)\n";
        let search = "  1:\tfind library=libz.so.1 [0]; searching\n  1:\t  trying file=/a=b/libz.so.1\n\
            1:\t search cache=/etc/ld.so.cache\n  1:\tfind library=libc.so.6 [0]; searching\n  1:\t  trying file=/libc.so.6\n";
        let set = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        let (loaded, tried) = (set(&["/my pre.so", "/lib/libz.so.1"]), set(&["/a=b/libz.so.1"]));
        assert_eq!(Libraries::parse(list, search), Libraries { loaded, tried, cached: set(&["libz.so.1"]) });
    }
}
