//! Refuses a wheel that is sure not to run on one of the project's GPUs, or on its driver.

use std::path::Path;

use super::archive::{Content, Member};
use crate::base::{Result, files};
use crate::inspect::Inspection;
use crate::project::Setup;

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
    let mut inspection = Inspection::of(&[scratch.to_owned()], None)?;
    for scan in &mut inspection.files {
        scan.name = scan.name.strip_prefix(scratch).unwrap_or(&scan.name).to_owned();
    }
    let Some(error) = inspection.refusal("the wheel", config, &config.arches(&setup.resolution.cuda))? else {
        return Ok(());
    };
    Err(error
        .help("have the project's build take its architectures from CUDAARCHS or TORCH_CUDA_ARCH_LIST, or name none")
        .help(
            "if such a file is loaded only on the GPUs that it has code for, list it in `allow-missing` under [wheel]",
        ))
}
