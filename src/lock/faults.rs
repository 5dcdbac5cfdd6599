//! Warnings about the known bugs of locked releases.

use super::catalog::Offered;
use super::format::Resolution;
use super::requirement::Requirement;
use super::rules::LockRequest;
use super::search::search;
use super::sources::{self, Query};
use crate::base::{Error, Result, Version};
use crate::config::Subject;
use crate::cuda::tables::Fault;

/// Of the releases that the project's source can supply for its GPUs, the first without the bug, or else the last before it.
async fn sound_toolkit(query: Query<'_>, fault: &Fault, locked: &Version) -> Result<Option<Version>> {
    let mut sound = Vec::new();
    for release in sources::of(&query.request.config.source).toolkits(query).await? {
        let has_it = fault.versions.allows(release.likely.as_ref().unwrap_or(&release.cuda));
        if !has_it && query.request.works(&release.cuda, None).is_ok() {
            sound.push(release.cuda);
        }
    }
    sound.sort();
    let (older, newer) = sound.split_at(sound.partition_point(|cuda| cuda < locked));
    for cuda in newer.iter().chain(older.iter().rev()) {
        // An index may list an nvcc before all that it needs.
        if search(&Offered::new(query, None), &[Requirement::exactly(Subject::Cuda, cuda)]).await?.is_ok() {
            return Ok(Some(cuda.clone()));
        }
    }
    Ok(None)
}

/// For a pin that is kept, though the tables know of a sound release that meets every requirement.
pub fn avoidable(request: LockRequest<'_>, locked: &Resolution) -> Vec<Error> {
    let (tables, cuda) = (request.tables, &locked.cuda);
    let serves = |other: &Version| tables.is_sound("cuda", other) && request.works(other, None).is_ok();
    let is_free = || locked.torch.is_none() && request.table_toolkits().iter().any(serves);
    let warning = |fault: &Fault| {
        invalid!("CUDA {cuda} {}", fault.effect)
            .help("`cudabuild lock --update cuda` takes a release without that, if the source has one")
            .help(silencer(fault))
    };
    tables.faults_of("cuda", cuda).filter(|_| is_free()).map(warning).collect()
}

fn silencer(fault: &Fault) -> String {
    format!("set `tables.fault.{}.ignore = true` to silence this", fault.name)
}

pub async fn warnings(query: Query<'_>, locked: &Resolution) -> Vec<Error> {
    let (config, mut warnings) = (query.request.config, Vec::new());
    for fault in &config.tables.faults {
        let is_cuda = fault.of == "cuda";
        let version =
            if is_cuda { Some(&locked.cuda) } else { locked.libraries.get(&fault.of).map(|one| &one.version) };
        let Some(version) = version.filter(|version| fault.versions.allows(version)) else { continue };
        let title = if is_cuda { "CUDA" } else { config.tables.title(&fault.of) };
        let mut help = Vec::from_iter(fault.link.iter().map(|link| format!("see {link}")));
        help.extend(fault.fix.clone());
        if is_cuda && locked.torch.is_some() {
            help.push("CUDA follows torch, so only another torch changes it".to_owned());
        } else if is_cuda && let Ok(sound) = sound_toolkit(query, fault, version).await {
            help.push(match sound {
                Some(sound) => {
                    format!(
                        "{} has CUDA {sound} without this bug: set version = \"{sound}\" under [cuda]",
                        *config.source
                    )
                }
                None => format!("{} has no release without it that suits this project", *config.source),
            });
        }
        help.push(silencer(fault));
        warnings.push(help.into_iter().fold(invalid!("{title} {version} {}", fault.effect), Error::help));
    }
    warnings
}
