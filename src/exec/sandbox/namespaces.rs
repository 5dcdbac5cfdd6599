//! User, mount, PID and network namespaces over a root that holds only the step's own files.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind_recursive, mount_change, mount_remount};
use rustix::process::{chdir, chroot, getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::job::SandboxJob;
use crate::base::Result;
use crate::toolchain::LOADER;

/// Serves `#!/usr/bin/env python` where coreutils is not among the tools.
const ENV: &str = r#"#!/bin/sh
[ -x /work/tools/bin/env ] && exec /work/tools/bin/env "$@"
case $1 in "-S "*) words=${1#-S }; shift; exec $words "$@" ;; esac
exec "$@"
"#;

pub fn enter(job: &SandboxJob, folder: &Path, command: &mut Command) -> Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let flags = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWNET;
    // SAFETY: this process has one thread, and its file descriptors are not unshared.
    unsafe { unshare_unsafe(flags) }.map_err(|error| failed!("unshare: {error}"))?;
    fs_err::write("/proc/self/setgroups", "deny")?;
    // Not root, so that the tool loses the power to mount when it starts.
    fs_err::write("/proc/self/uid_map", format!("1000 {user} 1"))?;
    fs_err::write("/proc/self/gid_map", format!("1000 {group} 1"))?;

    let jail = folder.join("jail");
    fs_err::create_dir(&jail)?;
    populate(job, &jail).map_err(|error| failed!("mount: {error}"))?;
    let (is_probe, start) = (job.argv.is_empty(), Path::new("/work").join(job.folder.as_deref().unwrap_or_default()));
    let in_child = move || {
        let hidden = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("proc", jail.join("proc"), "proc", hidden, None)?;
        chroot(&jail)?;
        chdir(&start)?;
        if is_probe {
            std::process::exit(0);
        }
        Ok(())
    };
    // SAFETY: the parent has one thread, so the child may allocate. Only a member of the new PID namespace
    // can mount its /proc.
    unsafe { command.pre_exec(in_child) };
    Ok(())
}

fn populate(job: &SandboxJob, jail: &Path) -> std::io::Result<()> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount("tmpfs", jail, "tmpfs", MountFlags::NOSUID, None)?;
    for folder in ["work", "proc", "dev", "tmp", "bin"] {
        std::fs::create_dir(jail.join(folder))?;
    }
    mount_bind_recursive(&job.root, jail.join("work"))?;
    for (path, folder) in &job.mounts {
        let place = jail.join("work").join(path);
        std::fs::create_dir_all(&place)?;
        mount_bind_recursive(folder, &place)?;
        // A remount must repeat the flags that the outer namespace set.
        let locked = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        let kept = MountFlags::from_bits_truncate(rustix::fs::statvfs(&place)?.f_flag.bits() as u32) & locked;
        mount_remount(&place, MountFlags::BIND | MountFlags::RDONLY | kept, "")?;
    }
    for device in ["dev/null", "dev/zero", "dev/urandom"] {
        std::fs::File::create(jail.join(device))?;
        mount_bind_recursive(Path::new("/").join(device), jail.join(device))?;
    }
    if job.folder.is_some() {
        std::fs::create_dir_all(jail.join("usr/bin"))?;
        std::fs::write(jail.join("usr/bin/env"), ENV)?;
        std::fs::set_permissions(jail.join("usr/bin/env"), PermissionsExt::from_mode(0o755))?;
        symlink("sh", jail.join("bin/bash"))?;
    }
    let loader = format!("/work/{LOADER}");
    let links =
        [("lib", &*loader), ("lib64", &loader), ("bin/sh", "/work/tools/bin/bash"), ("dev/fd", "/proc/self/fd")];
    links.into_iter().try_for_each(|(link, target)| symlink(target, jail.join(link)))
}
