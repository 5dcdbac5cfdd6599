//! For machines that forbid user namespaces: a private root of links, and Landlock where the kernel has it.
//! Without Landlock, the check of each step's depfile is what finds a read from outside.

use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

use super::Job;
use crate::base::{Result, files};

/// What the machine's own `/bin/sh` needs to start.
const SHELL: [&str; 8] =
    ["/bin", "/usr/bin", "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/nix/store"];

pub fn enter(job: &Job) -> Result<()> {
    for (path, folder) in &job.mounts {
        files::create_parent(&job.root.join(path))?;
        fs_err::os::unix::fs::symlink(folder, job.root.join(path))?;
    }
    std::env::set_current_dir(&job.root)?;
    let (all, read) = (AccessFs::from_all(ABI::V2), AccessFs::from_read(ABI::V2));
    let system = SHELL.iter().filter(|_| job.shell).chain(&["/proc"]);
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
