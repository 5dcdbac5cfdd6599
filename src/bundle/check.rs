//! Refuses a bundle that is sure not to run where the project says.

use std::path::Path;

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};

use super::contents::Contents;
use crate::base::{Result, Spanned, Version};
use crate::config::Config;
use crate::cuda::Arches;
use crate::inspect::{Floors, Inspection, Scan, is_partial};

/// Where every distribution has glibc's loader.
const LOADERS: [&str; 2] = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1"];

fn loader_of(program: &Path) -> Option<String> {
    let data = ReadCache::new(std::fs::File::open(program).ok()?);
    let segments = FileHeader64::<LE>::parse(&data).ok()?.program_headers(LE, &data).ok()?;
    let path = segments.iter().find_map(|segment| segment.interpreter(LE, &data).ok()?)?;
    Some(String::from_utf8_lossy(path).into_owned())
}

/// Its files go by their places in the bundle.
pub fn inspect(contents: &Contents) -> Result<Inspection> {
    let mut inspection = Inspection::default();
    for (place, path) in contents.files() {
        let Some(scan) = Scan::of_file(path) else { continue };
        if is_partial(&scan.units) {
            let error = invalid!(
                "{} cannot be shipped, as it holds code that was built with only some kernels",
                path.display()
            );
            return Err(error.help("build it without --kernels or -DCUDABUILD_KERNELS"));
        }
        if let Some(loader) = loader_of(path).filter(|loader| !LOADERS.contains(&loader.as_str())) {
            let error = failed!("{} starts through {loader}, which other machines lack", path.display());
            return Err(error.help("build it under `cudabuild develop`, or with the distribution's own gcc"));
        }
        inspection.files.push(Scan { name: place.as_str().into(), ..scan });
    }
    Ok(inspection)
}

pub fn check_gpus(inspection: &Inspection, config: &Config, arches: &Arches) -> Result<()> {
    let help = "build it for that GPU too, or name the GPUs that it is for with --capabilities";
    inspection.refusal("the bundle", config, arches)?.map_or(Ok(()), |error| Err(error.help(help)))
}

/// Returns the oldest glibc that it runs on.
pub fn check_glibc(inspection: &Inspection, promised: Option<&Spanned<Version>>) -> Result<Option<Version>> {
    let needs = inspection.files.iter().filter_map(|scan| Some((Floors::of(scan.units.iter()).glibc?, &scan.name)));
    let Some((glibc, file)) = needs.max() else { return Ok(None) };
    match promised.filter(|promised| glibc.first(2) > promised.value) {
        Some(promised) => {
            Err(failed!("{} needs glibc {glibc}, and the project is for {}", file.display(), promised.value)
                .at(&promised.origin, "")
                .help("build it with the locked gcc and libraries under `cudabuild develop`")
                .help(format!("or leave out older systems, with --set host.glibc={}", glibc.first(2))))
        }
        None => Ok(Some(glibc)),
    }
}
