//! conda-forge's index and the conda solver, through the rattler crates.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rattler_conda_types::{Channel, GenericVirtualPackage, MatchSpec, ParseStrictness, RepoDataRecord, Subdir};
use rattler_repodata_gateway::fetch::CacheAction;
use rattler_repodata_gateway::{ChannelConfig, Gateway, SourceConfig};
use rattler_solve::{SolverImpl, SolverTask, resolvo};

use crate::base::{Platform, Result, Sha256, Version, ui};
use crate::fetch::{Fetcher, Package, Registry};
use crate::store::Shelf;

#[derive(Default)]
pub struct Index {
    gateway: tokio::sync::OnceCell<Gateway>,
    /// Packages published later are ignored, in milliseconds since 1970.
    pub cutoff: Option<i64>,
}

/// The input of one solve. It does not depend on this machine: the virtual packages come from the request.
pub struct Problem<'a> {
    pub platform: Platform,
    pub specs: Vec<String>,
    pub glibc: &'a Version,
    pub cuda: &'a Version,
    /// Preferred wherever they satisfy the specs.
    pub pins: &'a [Package],
}

pub struct Solution(BTreeMap<String, Package>);

fn parse_spec(text: &str) -> Result<MatchSpec> {
    MatchSpec::from_str(text, ParseStrictness::Lenient)
        .map_err(|error| invalid!("`{text}` is not a conda package: {error}"))
}

/// The package that a spec such as `libgcc >=14` names.
pub fn spec_name(spec: &str) -> &str {
    spec.split([' ', '=', '<', '>', '!', '[']).next().unwrap_or(spec)
}

fn version_of(record: &RepoDataRecord) -> Version {
    Version::leading(&record.package_record.version.as_str())
}

impl Index {
    async fn records(
        &self,
        fetcher: &Fetcher,
        platform: Platform,
        names: Vec<&str>,
        recursive: bool,
    ) -> Result<Vec<Arc<RepoDataRecord>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let connect = || async {
            fetcher.store.claim(&fetcher.store.path(Shelf::Index, "conda"));
            let cache_action =
                if fetcher.net.offline { CacheAction::ForceCacheOnly } else { CacheAction::CacheOrFetch };
            let config = ChannelConfig {
                default: SourceConfig { cache_action, ..SourceConfig::default() },
                per_channel: HashMap::new(),
            };
            let builder = Gateway::builder().with_client(fetcher.net.client()?.clone()).with_channel_config(config);
            Result::<Gateway>::Ok(builder.with_cache_dir(fetcher.store.path(Shelf::Index, "conda")).finish())
        };
        let gateway = self.gateway.get_or_try_init(connect).await?;
        let channel = Channel::from_url(fetcher.base(Registry::CondaForge)?);
        let specs = names.into_iter().map(parse_spec).collect::<Result<Vec<_>>>()?;
        let query = gateway.query([channel], [platform.conda().parse()?, Subdir::NoArch], specs).recursive(recursive);
        let found = ui::wait_for("conda-forge's index", query.into_future()).await;
        let found =
            found.map_err(|error| fetcher.net.advise(error.into()).context("cannot read conda-forge's index"))?;
        let in_time = |record: &&Arc<RepoDataRecord>| {
            let published = record.package_record.timestamp.as_ref().map(|time| time.timestamp_millis());
            record.package_record.sha256.is_some()
                && self.cutoff.zip(published).is_none_or(|(cutoff, time)| time <= cutoff)
        };
        Ok(found.iter().flat_map(|subdir| subdir.iter_arc()).filter(in_time).cloned().collect())
    }

    pub async fn versions(&self, fetcher: &Fetcher, platform: Platform, name: &str) -> Result<Vec<Version>> {
        let mut versions: Vec<Version> =
            self.records(fetcher, platform, vec![name], false).await?.iter().map(|one| version_of(one)).collect();
        versions.sort();
        versions.dedup();
        Ok(versions)
    }

    /// A spec for the versions of `name` that `allows` accepts, if there are any. Listing them leaves
    /// the meaning of a requirement to `VersionReq` alone.
    pub async fn spec(
        &self,
        fetcher: &Fetcher,
        platform: Platform,
        name: &str,
        allows: impl Fn(&Version) -> bool,
    ) -> Result<Option<String>> {
        let records = self.records(fetcher, platform, vec![name], false).await?;
        let allowed = records.iter().filter(|record| allows(&version_of(record)));
        let versions: std::collections::BTreeSet<String> =
            allowed.map(|record| format!("=={}", record.package_record.version)).collect();
        Ok((!versions.is_empty()).then(|| format!("{name} {}", Vec::from_iter(versions).join("|"))))
    }

    /// The inner error is the solver's explanation of why no solution exists.
    pub async fn solve(&self, fetcher: &Fetcher, problem: Problem<'_>) -> Result<Result<Solution, String>> {
        let specs = crate::base::unique(problem.specs);
        let available =
            self.records(fetcher, problem.platform, specs.iter().map(|spec| spec_name(spec)).collect(), true).await?;
        let base = fetcher.base(Registry::CondaForge)?;
        let here = |pin: &&Package| {
            [problem.platform.conda(), "noarch"].iter().any(|subdir| pin.path.starts_with(&format!("{subdir}/")))
        };
        let mut pins = Vec::new();
        for pin in problem.pins.iter().filter(|pin| pin.source == Registry::CondaForge).filter(here) {
            let listed = available
                .iter()
                .find(|record| record.package_record.sha256.is_some_and(|hash| hash[..] == pin.sha256.0));
            pins.extend(listed.map(|record| (**record).clone()).or_else(|| record_of(pin, &base)));
        }
        let mut virtual_packages = vec![("__cuda", problem.cuda.to_string())];
        virtual_packages.extend(match problem.platform {
            Platform::Windows => vec![("__win", "10".to_owned())],
            _ => {
                vec![("__unix", "0".to_owned()), ("__linux", "4.18".to_owned()), ("__glibc", problem.glibc.to_string())]
            }
        });
        let virtual_package = |(name, version): (&str, String)| {
            Ok(GenericVirtualPackage { name: name.parse()?, version: version.parse()?, build_string: "0".parse()? })
        };
        let task = SolverTask {
            specs: specs.iter().map(|spec| parse_spec(spec)).collect::<Result<_>>()?,
            locked_packages: pins.iter().collect(),
            virtual_packages: virtual_packages.into_iter().map(virtual_package).collect::<Result<_>>()?,
            ..SolverTask::from_iter([available.iter().map(|record| &**record).collect::<Vec<_>>()])
        };
        Ok(match resolvo::Solver.solve(task) {
            Ok(solved) => {
                Ok(Solution(solved.records.iter().filter_map(package_of).map(|one| (one.name.clone(), one)).collect()))
            }
            Err(error) => Err(error.to_string()),
        })
    }
}

fn package_of(record: &RepoDataRecord) -> Option<Package> {
    let about = &record.package_record;
    let path = format!("{}/{}", about.subdir, record.identifier);
    let sha256 = Sha256(about.sha256?[..].try_into().ok()?);
    let package = Package::new(
        Registry::CondaForge,
        about.name.as_normalized(),
        &about.version,
        path,
        about.size.unwrap_or(0),
        sha256,
    );
    Some(Package {
        license: about.license.clone(),
        depends: about.depends.clone(),
        constrains: about.constrains.clone(),
        ..package
    })
}

/// Rebuilds the index record of a pinned package from the lock, for one that was removed from the index.
fn record_of(pin: &Package, base: &url::Url) -> Option<RepoDataRecord> {
    let (subdir, file) = pin.path.split_once('/')?;
    let build = file.trim_end_matches(".conda").trim_end_matches(".tar.bz2").rsplit('-').next()?;
    let record = serde_json::json!({
        "name": pin.name, "version": pin.version, "build": build, "build_number": 0, "subdir": subdir, "fn": file,
        "url": base.join(&pin.path).ok()?.as_str(), "channel": base.as_str(), "size": pin.size, "sha256": pin.sha256,
        "license": pin.license, "depends": pin.depends, "constrains": pin.constrains,
    });
    serde_json::from_str(&record.to_string()).ok()
}

impl Solution {
    pub fn version(&self, name: &str) -> Option<Version> {
        self.0.get(name).map(|package| Version::leading(&package.version))
    }

    /// The packages that `specs` name, and all that those depend on.
    pub fn closure(&self, specs: &[String]) -> Vec<Package> {
        let mut found = BTreeMap::new();
        let mut pending: Vec<&String> = specs.iter().collect();
        while let Some(spec) = pending.pop() {
            if let Some(package) = self.0.get(spec_name(spec))
                && found.insert(&package.name, package).is_none()
            {
                pending.extend(&package.depends);
            }
        }
        found.into_values().cloned().collect()
    }
}
