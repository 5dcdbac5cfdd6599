//! conda-forge's packages of CUDA and its libraries. The solver picks their builds and dependencies.

use async_trait::async_trait;

use super::{Catalog, Query, Supply, Toolkit};
use crate::base::{Platform, Result, Version};
use crate::cuda::Redist;

pub struct CondaForge;

const NVCC: &str = "cuda-nvcc-tools";

fn package(query: Query<'_>, name: &str) -> String {
    let config = query.request.config;
    let known = config.tables.libraries.get(name).and_then(|known| known.conda.clone());
    config.libraries.get(name).and_then(|library| library.package.clone()).or(known).unwrap_or_else(|| name.to_owned())
}

/// Keeps every CUDA package of a solve on one release and one ARM variant (SBSA or Tegra).
fn pins(toolkit: Toolkit<'_>) -> Vec<String> {
    let mut specs = vec![format!("cuda-version {}.*", toolkit.cuda.first(2))];
    if toolkit.redist == Redist::Tegra {
        specs.push("arm-variant * tegra".to_owned());
    }
    specs
}

impl CondaForge {
    /// Each nvcc, with the release that it belongs to.
    async fn releases(query: Query<'_>) -> Result<Vec<(Version, Version)>> {
        let tables = &query.request.config.tables;
        let build = query.request.build;
        let runtimes = query.index.versions(query.fetcher, build, "cuda-cudart").await?;
        let compilers = query.index.versions(query.fetcher, build, NVCC).await?;
        Ok(compilers
            .into_iter()
            .map(|nvcc| (tables.release_of(&nvcc, |cudart| runtimes.contains(cudart)), nvcc))
            .collect())
    }
}

#[async_trait]
impl Catalog for CondaForge {
    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Version>> {
        Ok(Self::releases(query).await?.into_iter().map(|(release, _)| release).collect())
    }

    async fn toolkit(&self, query: Query<'_>, toolkit: Toolkit<'_>) -> Result<Option<(Supply, Supply)>> {
        let releases = Self::releases(query).await?;
        let Some(nvcc) = releases.iter().filter(|(release, _)| release == toolkit.cuda).map(|(_, nvcc)| nvcc).max()
        else {
            return Ok(None);
        };
        let platform = query.request.platform;
        let target = query.request.platform.conda();
        let mut specs = strings![format!("{NVCC} =={nvcc}"), format!("cuda-nvcc-impl =={nvcc}")];
        if platform != query.request.build {
            specs.extend([format!("cuda-nvcc-dev_{target} =={nvcc}"), format!("cuda-cudart-dev_{target}")]);
        }
        if platform != Platform::Windows {
            specs.push(format!("cuda-driver-dev_{target}"));
        }
        specs.extend(pins(toolkit));
        let runtime = [strings!["cuda-cudart"], pins(toolkit)].concat();
        Ok(Some((Supply { specs, ..Supply::default() }, Supply { specs: runtime, ..Supply::default() })))
    }

    async fn versions(&self, query: Query<'_>, _: Toolkit<'_>, name: &str) -> Result<Vec<Version>> {
        query.index.versions(query.fetcher, query.request.platform, &package(query, name)).await
    }

    async fn library(
        &self,
        query: Query<'_>,
        toolkit: Toolkit<'_>,
        name: &str,
        versions: &[Version],
    ) -> Result<Option<Supply>> {
        let config = query.request.config;
        let known = config.tables.libraries.get(name);
        let Some(spec) = query
            .index
            .spec(query.fetcher, query.request.platform, &package(query, name), |one| versions.contains(one))
            .await?
        else {
            return Ok(None);
        };
        let mut specs = vec![spec];
        if config.libraries.get(name).is_some_and(|library| library.is_static) {
            let missing = || {
                invalid!("conda-forge has no static {}", config.tables.title(name))
                    .at(&config.libraries[name].origin, "")
            };
            match known.and_then(|known| known.conda_static.clone()) {
                Some(package) => specs.push(package),
                None if known.is_some_and(|known| known.product.is_some()) => {
                    return Err(missing().help("add source = \"nvidia\""));
                }
                None => {}
            }
        }
        if known.is_some_and(|known| known.product.is_some() || known.pypi.is_some()) {
            specs.extend(pins(toolkit));
        }
        Ok(Some(Supply { specs, ..Supply::default() }))
    }
}
