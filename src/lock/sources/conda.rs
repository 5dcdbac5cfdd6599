//! conda-forge's packages of CUDA and its libraries. The solver picks their builds and dependencies.

use async_trait::async_trait;

use super::source::{ChosenToolkit, LibrarySource, PackageSource, Query, Release, Supply, Wanted};
use crate::base::{Platform, Published, Result, Version};
use crate::cuda::{Redist, Tables};

pub struct CondaForge;

const NVCC: &str = "cuda-nvcc-tools";
pub const TILEIRAS: &str = "cuda-tileiras";
/// Before CUDA 13 it is a part of the runtime's packages.
const CULIBOS: &str = "cuda-culibos-static";

fn package(query: Query<'_>, wanted: Wanted) -> String {
    let known = query.request.config.tables.libraries.get(wanted.name).and_then(|known| known.conda.clone());
    wanted.library.package.clone().or(known).unwrap_or_else(|| wanted.name.to_owned())
}

/// Keeps every CUDA package of a solve on one release and one ARM variant (SBSA or Tegra).
fn same_release(toolkit: &ChosenToolkit) -> Vec<String> {
    let mut specs = vec![format!("cuda-version {}.*", toolkit.cuda.first(2))];
    if toolkit.redist == Redist::Tegra {
        specs.push("arm-variant * tegra".to_owned());
    }
    specs
}

/// A release for each nvcc. Both lists are oldest first.
fn releases(tables: &Tables, compilers: Vec<Published>, runtimes: &[Version]) -> Vec<Release> {
    let mut releases: Vec<Release> = Vec::new();
    for nvcc in compilers {
        let cuda = tables.release_of(&nvcc.numbers(), |cudart| runtimes.contains(cudart));
        let before = releases.last().map(|one| one.likely.as_ref().unwrap_or(&one.cuda));
        let patch = before.filter(|before| before.first(2) == cuda.first(2)).map_or(0, |before| before.part(2) + 1);
        let likely = (cuda.precision() < 3).then(|| Version::from_parts(vec![cuda.part(0), cuda.part(1), patch]));
        releases.push(Release { cuda, likely, nvcc: Some(nvcc), is_pinned: false });
    }
    releases
}

#[async_trait]
impl PackageSource for CondaForge {
    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Release>> {
        let (build, pins) = (query.request.build, query.pins);
        let runtimes: Vec<Version> =
            query.conda_versions(build, "cuda-cudart").await?.iter().map(Published::numbers).collect();
        let compilers = query.conda_versions(build, NVCC).await?.into_iter().rev().collect();
        let mut all = releases(&query.request.config.tables, compilers, &runtimes);
        // The pinned nvcc keeps the release that it was locked as, though the tables may know it better by now.
        let nvcc = pins.conda(build).find(|pin| pin.name == NVCC).map(|pin| pin.published());
        if let Some((cuda, nvcc)) =
            pins.cuda.clone().zip(nvcc).filter(|(cuda, nvcc)| cuda.first(2) == nvcc.numbers().first(2))
        {
            all.push(Release { cuda, likely: None, nvcc: Some(nvcc), is_pinned: true });
        }
        Ok(all)
    }

    async fn toolkit(&self, query: Query<'_>, toolkit: &ChosenToolkit) -> Result<Option<(Supply, Supply)>> {
        let Some(nvcc) = &toolkit.nvcc else { return Ok(None) };
        let platform = query.request.platform;
        let target = query.request.platform.conda();
        let mut specs = strings![format!("{NVCC} =={nvcc}"), format!("cuda-nvcc-impl =={nvcc}")];
        if platform != query.request.build {
            specs.extend([format!("cuda-nvcc-dev_{target} =={nvcc}"), format!("cuda-cudart-dev_{target}")]);
        }
        if platform != Platform::Windows {
            specs.push(format!("cuda-driver-dev_{target}"));
        }
        if query.wants_tileiras(toolkit) {
            specs.push(TILEIRAS.to_owned());
        }
        specs.extend(same_release(toolkit));
        let runtime = [strings!["cuda-cudart"], same_release(toolkit)].concat();
        Ok(Some((Supply { specs, ..Supply::default() }, Supply { specs: runtime, ..Supply::default() })))
    }
}

#[async_trait]
impl LibrarySource for CondaForge {
    fn leaves_versions_to_the_solver(&self) -> bool {
        true
    }

    async fn versions(&self, query: Query<'_>, _: &ChosenToolkit, wanted: Wanted<'_>) -> Result<Vec<Published>> {
        query.conda_versions(query.request.platform, &package(query, wanted)).await
    }

    async fn library(
        &self,
        query: Query<'_>,
        toolkit: &ChosenToolkit,
        wanted: Wanted<'_>,
        _: &[Published],
    ) -> Result<Option<Supply>> {
        let mut specs = Vec::new();
        if let Some(known) = query.request.config.tables.libraries.get(wanted.name) {
            if wanted.library.is_static && known.conda_static.is_none() && known.product.is_some() {
                let error = invalid!("conda-forge has no static {}", known.title).at(&wanted.library.origin, "");
                return Err(error.help("add source = \"nvidia\""));
            }
            specs.extend(known.conda_static.clone().filter(|_| wanted.library.is_static));
            if known.is_nvidias() {
                specs.extend(same_release(toolkit));
            }
        }
        let mut lacks = None;
        if toolkit.cuda.major() >= 13 && wanted.library.link.iter().any(|name| name == "culibos") {
            let versions = query.conda_versions(query.request.platform, CULIBOS).await?;
            if versions.iter().any(|version| version.numbers().starts_with(&toolkit.cuda.first(2))) {
                specs.push(CULIBOS.to_owned());
            } else {
                let error = invalid!(
                    "conda-forge has no culibos for CUDA {}, and a static {} needs it",
                    toolkit.cuda,
                    wanted.name
                );
                let help = "set version = \"12\" or source = \"nvidia\" under [cuda]";
                lacks = Some(error.at(&wanted.library.origin, "").help(help));
            }
        }
        Ok(Some(Supply { solved: Some(package(query, wanted)), specs, lacks, ..Supply::default() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_nvcc_that_the_tables_lack_is_not_taken_for_the_first_patch() {
        let compilers = ["12.9.41", "12.9.86", "12.9.99", "99.2.51", "99.2.78"];
        let compilers = compilers.map(|text| Published::Numbers(Version::leading(text))).to_vec();
        let found = releases(&Tables::load(None).unwrap(), compilers, &[]);
        let shown = found.iter().map(|one| format!("{} {}", one.cuda, crate::base::list(&one.likely)));
        assert_eq!(crate::base::list(shown), "12.9.0 , 12.9.1 , 12.9 12.9.2, 99.2 99.2.0, 99.2 99.2.1");
    }
}
