//! The processor, and the cores and the memory that this process may use, a container's limits included.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::base::{Digest, Facts, Result};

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

fn cpu_limit(root: &Path) -> Option<usize> {
    let limit = |group: &PathBuf| match [
        numbers(group.join("cpu.max")),
        numbers(group.join("cpu.cfs_quota_us")),
        numbers(group.join("cpu.cfs_period_us")),
    ]
    .concat()[..]
    {
        [quota, period] if period > 0 => Some(quota.div_ceil(period).max(1) as usize),
        _ => None,
    };
    groups(root).iter().filter_map(limit).min()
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
    let allowed = rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count() as usize);
    cpu_limit(Path::new("/")).map_or(allowed, |limit| limit.min(allowed))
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
    (memory_limit(Path::new("/")).unwrap_or(8 << 30) as f64 * SHARE) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(files: &[(&str, &str)]) -> (Option<usize>, Option<u64>) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:  1000 kB\n")].iter().chain(files) {
            crate::base::files::replace(&root.path().join(path), text.as_bytes()).unwrap();
        }
        (cpu_limit(root.path()), memory_limit(root.path()))
    }

    #[test]
    fn the_tightest_group_above_us_counts() {
        let second = [
            ("proc/self/cgroup", "0::/pod/job\n"),
            ("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n"),
            ("sys/fs/cgroup/pod/job/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/cpu.max", "250000 100000\n"),
            ("sys/fs/cgroup/pod/memory.max", "4096\n"),
        ];
        assert_eq!(limits(&second), (Some(3), Some(4096)));
        let first = [
            ("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(limits(&first), (Some(1), Some(1_024_000)));
        assert_eq!(limits(&[]), (None, Some(1_024_000)));
    }
}
