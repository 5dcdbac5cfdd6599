//! For machines that forbid user namespaces: a private root of links, and Landlock where the kernel has it.
//! Without Landlock, the check of each step's depfile is what finds a read from outside.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::OnceLock;

use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

use super::job::SandboxJob;
use crate::base::{Digest, Facts, Result, files};

/// What the machine's own `/bin/sh` needs to start.
const SHELL: [&str; 8] =
    ["/bin", "/usr/bin", "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/nix/store"];

/// The starts of the names of glibc's own libraries, and of what a shell adds to them.
const GLIBC: [&str; 12] = [
    "ld-",
    "libc.",
    "libc-",
    "libm.",
    "libm-",
    "libmvec",
    "libdl",
    "librt",
    "libpthread",
    "libutil",
    "libresolv",
    "libtinfo",
];

/// A user's command may look anywhere, so it gets the machine's shell and glibc and nothing more.
fn for_commands() -> Vec<PathBuf> {
    let multiarch = format!("/lib/{}-linux-gnu", std::env::consts::ARCH);
    let entries = ["/lib", "/lib64", "/usr/lib64", &multiarch].map(std::fs::read_dir).into_iter().flatten().flatten();
    let is_glibc = |name: &str| name.contains(".so") && GLIBC.iter().any(|start| name.starts_with(start));
    let libraries = entries.flatten().filter(|entry| is_glibc(&entry.file_name().to_string_lossy()));
    let programs = ["/bin/sh", "/bin/bash", "/usr/bin/env", "/etc/ld.so.cache", "/nix/store"].map(PathBuf::from);
    libraries.map(|entry| entry.path()).chain(programs).collect()
}

/// The content of all that a command borrows from this machine, and whether it is kept from the rest.
pub fn identity() -> Result<Digest> {
    static KNOWN: OnceLock<Result<Digest>> = OnceLock::new();
    let read = || {
        let borrowed = for_commands().into_iter().filter(|path| path.is_file() && !path.ends_with("ld.so.cache"));
        let files: BTreeSet<PathBuf> = borrowed.filter_map(|path| path.canonicalize().ok()).collect();
        let mut facts = Facts::default();
        // bash is among the files whether or not it is also `sh`.
        let shell = std::fs::canonicalize("/bin/sh").unwrap_or_default();
        facts.words("portable", [shell.display().to_string(), has_landlock().to_string()]);
        for path in files {
            facts.add(path.to_string_lossy(), Digest::of_file(&path)?);
        }
        Ok(facts.key())
    };
    KNOWN.get_or_init(read).clone()
}

pub fn enter(job: &SandboxJob) -> Result<()> {
    for (path, folder) in &job.mounts {
        files::create_parent(&job.root.join(path))?;
        fs_err::os::unix::fs::symlink(folder, job.root.join(path))?;
    }
    std::env::set_current_dir(job.root.join(job.folder.as_deref().unwrap_or_default()))?;
    let (all, read) = (AccessFs::from_all(ABI::V2), AccessFs::from_read(ABI::V2));
    let mut system = vec![PathBuf::from("/proc")];
    if job.folder.is_some() {
        system.extend(for_commands());
    } else if job.shell {
        system.extend(SHELL.map(PathBuf::from));
    }
    Ruleset::default()
        .handle_access(all)?
        .create()?
        .add_rules(path_beneath_rules([&job.root], all))?
        .add_rules(path_beneath_rules(["/dev/null", "/dev/zero", "/dev/urandom"], all))?
        .add_rules(path_beneath_rules(job.mounts.iter().map(|(_, folder)| folder), read))?
        .add_rules(path_beneath_rules(system, read))?
        .restrict_self()?;
    Ok(())
}

pub fn has_landlock() -> bool {
    let strict = landlock::Compatible::set_compatibility(Ruleset::default(), landlock::CompatLevel::HardRequirement);
    strict.handle_access(AccessFs::from_all(ABI::V1)).and_then(Ruleset::create).is_ok()
}
