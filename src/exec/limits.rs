//! The processor, and the cores, memory and open files that this process may use, a container's limits included.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::base::{Digest, Facts, Result, ui};

/// The share of the memory that steps get. The rest is for the page cache and everything else.
const SHARE: f64 = 0.85;

/// This process's control groups and all above them, in both versions' layouts.
fn groups(root: &Path) -> Vec<PathBuf> {
    let memberships = std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let folders = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let top = root.join("sys/fs/cgroup").join(controllers);
        Some(Path::new(path.trim_start_matches('/')).ancestors().map(|part| top.join(part)).collect::<Vec<_>>())
    });
    folders.flatten().collect()
}

fn numbers(path: PathBuf) -> Vec<u64> {
    std::fs::read_to_string(path).unwrap_or_default().split_whitespace().map_while(|word| word.parse().ok()).collect()
}

fn memory_limit(root: &Path) -> Option<u64> {
    let machine = std::fs::read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    let total =
        machine.lines().find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok());
    let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
    groups(root)
        .iter()
        .flat_map(|group| files.map(|file| numbers(group.join(file))))
        .flatten()
        .chain(total.map(|kib| kib * 1024))
        .min()
}

pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Makes room for the open files of the running steps, and puts the limit back when dropped, for the programs that
/// `run` and `test` start.
pub struct OpenFiles {
    before: Rlimit,
    /// How many steps can run at once within the limit.
    pub jobs: usize,
}

impl OpenFiles {
    const FOR_EACH_STEP: u64 = 7;
    const FOR_THE_REST: u64 = 128;

    pub fn reserve(jobs: usize) -> Self {
        let before = getrlimit(Resource::Nofile);
        let needed = (jobs as u64).saturating_mul(Self::FOR_EACH_STEP).saturating_add(Self::FOR_THE_REST);
        let mut limit = before.current.unwrap_or(u64::MAX);
        let raised = needed.min(before.maximum.unwrap_or(u64::MAX));
        if raised > limit && setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..before }).is_ok() {
            limit = raised;
        }
        let fitting = (limit.saturating_sub(Self::FOR_THE_REST) / Self::FOR_EACH_STEP).max(1);
        if fitting < jobs as u64 {
            let warning = failed!("the limit of {limit} open files lets only {fitting} of {jobs} steps run at once");
            ui::warn(warning.help("raise it with `ulimit -n`, or lower -j"));
        }
        Self { before, jobs: fitting.min(jobs as u64) as usize }
    }
}

impl Drop for OpenFiles {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::Nofile, self.before);
    }
}

/// Differs wherever `-march=native` could.
pub fn processor() -> Result<Digest> {
    const STABLE: [&str; 7] = ["vendor_id", "cpu family", "model", "cache size", "flags", "Features", "CPU "];
    static KNOWN: OnceLock<Result<Digest>> = OnceLock::new();
    let read = || {
        let text = fs_err::read_to_string("/proc/cpuinfo")?;
        let lines: BTreeSet<&str> =
            text.lines().filter(|line| STABLE.iter().any(|start| line.starts_with(start))).collect();
        Ok(Facts::default().words("", lines).key())
    };
    KNOWN.get_or_init(read).clone()
}

pub fn memory() -> u64 {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| memory_limit(Path::new("/")).unwrap_or(8 << 30));
    (*LIMIT as f64 * SHARE) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:  1000 kB\n")].iter().chain(files) {
            crate::base::files::replace(&root.path().join(path), text.as_bytes()).unwrap();
        }
        memory_limit(root.path())
    }

    #[test]
    fn the_tightest_group_above_us_counts() {
        let second = [
            ("proc/self/cgroup", "0::/pod/job\n"),
            ("sys/fs/cgroup/pod/job/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "4096\n"),
        ];
        assert_eq!(limits(&second), Some(4096));
        let first = [
            ("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_eq!(limits(&first), Some(1_024_000));
        assert_eq!(limits(&[]), Some(1_024_000));
    }
}
