//! Refuses a wheel that is sure not to run on one of the project's GPUs, or on its driver.

use std::path::Path;

use super::archive::{Content, Member};
use crate::base::{Result, files, list_some};
use crate::cuda::GpuDrivers;
use crate::inspect::{Inspection, Judge, Verdict};
use crate::project::Setup;

const SHOWN: usize = 5;

/// Lays the members out in `scratch`, which must not exist, and judges them as `inspect` would.
pub fn check_gpus<'a>(
    members: impl Iterator<Item = (&'a String, &'a Member)>,
    setup: &Setup,
    scratch: &Path,
) -> Result<()> {
    let config = &setup.config;
    fs_err::create_dir_all(scratch)?;
    for (name, member) in members.filter(|(name, _)| !config.wheel.allows_missing(name)) {
        let path = scratch.join(name);
        files::create_parent(&path)?;
        match &member.content {
            Content::File(file) => fs_err::os::unix::fs::symlink(std::path::absolute(file)?, path)?,
            Content::Bytes(bytes) => fs_err::write(path, bytes)?,
        }
    }
    let inspection = Inspection::of(&[scratch.to_owned()], None)?;
    for code in config.arches(&setup.resolution.cuda).codes {
        let gpu = code.capability.plain();
        // A GPU that is newer than the driver comes with a newer one.
        let driver = config.driver.as_ref().filter(|one| GpuDrivers::of(&config.tables, gpu).mismatch(one).is_none());
        let judge =
            Judge { tables: &config.tables, driver: driver.map(|one| &one.value), platform: None, may_lack: &[] };
        let outcome = inspection.judge(&judge, gpu)?;
        if outcome.whole.verdict != Verdict::No {
            continue;
        }
        let reasons = outcome.failing.iter().filter(|at| outcome.files[**at].verdict == Verdict::No).map(|at| {
            let name = &inspection.files[*at].name;
            let reason = outcome.files[*at].reason.as_deref().unwrap_or_default();
            format!("{} ({reason})", name.strip_prefix(scratch).unwrap_or(name).display())
        });
        let with = driver.map(|driver| format!(" with driver {}", driver.value)).unwrap_or_default();
        let error = failed!("the wheel does not run on capability {gpu}{with}: {}", list_some(reasons, SHOWN));
        return Err(error
            .at(&code.origin, "")
            .help("have the project's build take its architectures from CUDAARCHS or TORCH_CUDA_ARCH_LIST, or name none")
            .help("if such a file is loaded only on the GPUs that it has code for, list it in `allow-missing` under [wheel]"));
    }
    Ok(())
}
