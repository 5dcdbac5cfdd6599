//! conda-forge's index and the conda solver, through the rattler crates.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use rattler_conda_types::{
    Channel, GenericVirtualPackage, MatchSpec, PackageName, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::fetch::CacheAction;
use rattler_repodata_gateway::{ChannelConfig, Gateway, SourceConfig};
use rattler_solve::{SolverImpl, SolverTask, resolvo};

use crate::base::{Platform, Published, Result, Sha256, Version, guard, os, ui};
use crate::config::undated;
use crate::fetch::{Fetcher, Package, Registry};
use crate::store::{Held, access};

#[derive(Default)]
pub struct Index {
    /// It maps the index's files, which Windows then lets no other process replace. So there it holds a lock.
    gateway: tokio::sync::OnceCell<(Gateway, Option<Held>)>,
    /// Packages published later are ignored, in milliseconds since 1970.
    pub cutoff: Option<i64>,
    /// The search comes back with the same problem for each choice that has no part in it.
    solved: Mutex<HashMap<String, Solved>>,
}

/// The input of one solve. It does not depend on this machine: the virtual packages come from the request.
pub struct Problem<'a> {
    pub platform: Platform,
    pub specs: Vec<String>,
    pub glibc: &'a Version,
    pub cuda: &'a Version,
    /// Preferred wherever they satisfy the specs.
    pub pins: Vec<&'a Package>,
    /// Packages whose place is taken by a library from another source, with its version.
    pub stand_ins: BTreeMap<String, Version>,
}

pub struct Solution {
    packages: BTreeMap<String, Package>,
    stand_ins: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Unsolved {
    pub platform: Platform,
    /// The solver's own explanation.
    pub account: String,
    /// Those that some package could have needed.
    pub stand_ins: Vec<String>,
}

type Solved = Result<Arc<Solution>, Unsolved>;

fn parse_spec(text: &str) -> Result<MatchSpec> {
    MatchSpec::from_str(text, ParseStrictness::Lenient)
        .map_err(|error| invalid!("`{text}` is not a conda package: {error}"))
}

/// The package that a spec such as `libgcc >=14` names.
pub fn spec_name(spec: &str) -> String {
    PackageName::from_matchspec_str_unchecked(spec).as_normalized().to_owned()
}

/// A spec for these versions of `name`, if there are any. Listing them leaves the meaning of a range to its own type.
pub fn spec(name: &str, versions: &[Published]) -> Option<String> {
    let listed: BTreeSet<String> = versions.iter().map(|version| format!("=={version}")).collect();
    (!listed.is_empty()).then(|| format!("{name} {}", Vec::from_iter(listed).join("|")))
}

impl Index {
    async fn records(
        &self,
        fetcher: &Fetcher,
        platform: Platform,
        names: Vec<String>,
        recursive: bool,
    ) -> Result<Vec<Arc<RepoDataRecord>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let base = fetcher.base(Registry::CondaForge)?;
        let connect = || async {
            let held =
                if os::IS_WINDOWS { Some(fetcher.store.lock("conda", "conda-forge's index").await?) } else { None };
            fetcher.store.claim(&fetcher.store.own_index("conda"));
            let cache_action =
                if fetcher.net.offline { CacheAction::ForceCacheOnly } else { CacheAction::CacheOrFetch };
            let config = ChannelConfig {
                default: SourceConfig { cache_action, ..SourceConfig::default() },
                per_channel: HashMap::new(),
            };
            let builder =
                Gateway::builder().with_client(fetcher.net.client_for_channel(&base)?).with_channel_config(config);
            Result::<_>::Ok((builder.with_cache_dir(fetcher.store.own_index("conda")).finish(), held))
        };
        let (gateway, _) = self.gateway.get_or_try_init(connect).await?;
        let channel = Channel::from_url(base);
        let specs = names.iter().map(|name| parse_spec(name)).collect::<Result<Vec<_>>>()?;
        let query = gateway.query([channel], [platform.conda().parse()?, Subdir::NoArch], specs).recursive(recursive);
        let found = ui::wait_for("conda-forge's index", query.into_future()).await;
        access::share_all(&fetcher.store.own_index("conda"));
        let found =
            found.map_err(|error| fetcher.net.advise(error.into()).context("cannot read conda-forge's index"))?;
        let in_time = |record: &&Arc<RepoDataRecord>| {
            let published = record.package_record.timestamp.as_ref().map(|time| time.timestamp_millis());
            record.package_record.sha256.is_some()
                && self.cutoff.zip(published).is_none_or(|(cutoff, time)| time <= cutoff)
        };
        Ok(found.iter().flat_map(|subdir| subdir.iter_arc()).filter(in_time).cloned().collect())
    }

    /// In any order, and not distinct.
    pub async fn versions(&self, fetcher: &Fetcher, platform: Platform, name: &str) -> Result<Vec<Published>> {
        let records = self.records(fetcher, platform, strings![name], false).await?;
        Ok(records.iter().map(|one| Published::Conda(Box::new(one.package_record.version.clone()))).collect())
    }

    /// The hashes of those of `pins` that it lists within the cutoff.
    pub async fn listed(&self, fetcher: &Fetcher, pins: &[Package]) -> Result<Vec<Sha256>> {
        let mut hashes = Vec::new();
        for platform in Platform::ALL {
            let own = |pin: &&Package| pin.path.starts_with(&format!("{}/", platform.conda()));
            if pins.iter().any(|pin| pin.source == Registry::CondaForge && own(&pin)) {
                let wanted = pins.iter().filter(|pin| own(pin) || pin.path.starts_with("noarch/"));
                let records = self.records(fetcher, platform, wanted.map(|pin| pin.name.clone()).collect(), false);
                hashes.extend(records.await?.iter().filter_map(|record| Some(package_of(record)?.sha256)));
            }
        }
        Ok(hashes)
    }

    pub async fn solve(&self, fetcher: &Fetcher, mut problem: Problem<'_>) -> Result<Solved> {
        problem.specs = crate::base::unique(problem.specs);
        let names = problem.specs.iter().map(|spec| spec_name(spec)).collect();
        let available = self.records(fetcher, problem.platform, names, true).await?;
        if !problem.stand_ins.is_empty() {
            let depends = available.iter().flat_map(|one| &one.package_record.depends);
            let needed: BTreeSet<String> = depends.chain(&problem.specs).map(|spec| spec_name(spec)).collect();
            problem.stand_ins.retain(|name, _| needed.contains(name));
        }
        let Problem { platform, specs, glibc, cuda, pins, stand_ins } = &problem;
        let pins = Vec::from_iter(pins.iter().map(|pin| &pin.path));
        let key = format!("{platform} {specs:?} {glibc} {cuda} {pins:?} {stand_ins:?} {:?}", self.cutoff);
        if let Some(known) = guard(&self.solved).get(&key) {
            return Ok(known.clone());
        }
        let solved = problem.solve(&available, &fetcher.base(Registry::CondaForge)?)?;
        if let (Ok(solution), Some(_)) = (&solved, self.cutoff) {
            let dateless = available.iter().filter(|record| record.package_record.timestamp.is_none());
            let is_chosen = |one: &Package| solution.packages.get(&one.name).is_some_and(|its| its.path == one.path);
            if let Some(package) = dateless.filter_map(|record| package_of(record)).find(is_chosen) {
                return Err(undated(&package.path));
            }
        }
        Ok(guard(&self.solved).entry(key).or_insert(solved).clone())
    }
}

impl Problem<'_> {
    fn solve(&self, listed: &[Arc<RepoDataRecord>], base: &url::Url) -> Result<Solved> {
        let stand_in = |(name, version): (&String, &Version)| {
            let path = format!("noarch/{name}-{version}-from_another_source.conda");
            record_of(&Package::new(Registry::CondaForge, name, version, path, 0, Sha256([0; 32])), base)
        };
        let stand_ins: Vec<RepoDataRecord> = self.stand_ins.iter().filter_map(stand_in).collect();
        let is_condas =
            |record: &&RepoDataRecord| !self.stand_ins.contains_key(record.package_record.name.as_normalized());
        let available: Vec<&RepoDataRecord> =
            listed.iter().map(|record| &**record).filter(is_condas).chain(&stand_ins).collect();
        let mut pins = Vec::new();
        for pin in self.pins.iter().filter(|pin| !self.stand_ins.contains_key(&pin.name)) {
            let listed = available
                .iter()
                .find(|record| record.package_record.sha256.is_some_and(|hash| hash[..] == pin.sha256.0));
            pins.extend(listed.map(|record| (**record).clone()).or_else(|| record_of(pin, base)));
        }
        let mut virtual_packages = vec![("__cuda", self.cuda.to_string())];
        virtual_packages.extend(match self.platform {
            Platform::Windows => vec![("__win", "10".to_owned())],
            _ => {
                vec![("__unix", "0".to_owned()), ("__linux", "4.18".to_owned()), ("__glibc", self.glibc.to_string())]
            }
        });
        // The processor is the plainest of its family, so that no package is tuned for this machine.
        let family = self.platform.machine();
        let processor =
            GenericVirtualPackage { name: "__archspec".parse()?, version: "1".parse()?, build_string: family.parse()? };
        let virtual_package = |(name, version): (&str, String)| {
            Ok(GenericVirtualPackage { name: name.parse()?, version: version.parse()?, build_string: "0".parse()? })
        };
        let task = SolverTask {
            specs: self.specs.iter().map(|spec| parse_spec(spec)).collect::<Result<_>>()?,
            locked_packages: pins.iter().collect(),
            virtual_packages: virtual_packages
                .into_iter()
                .map(virtual_package)
                .chain([Ok(processor)])
                .collect::<Result<_>>()?,
            ..SolverTask::from_iter([available])
        };
        let stand_ins = self.stand_ins.keys().cloned();
        Ok(match resolvo::Solver.solve(task) {
            Ok(solved) => {
                let packages =
                    solved.records.iter().filter_map(package_of).map(|one| (one.name.clone(), one)).collect();
                Ok(Arc::new(Solution { packages, stand_ins: stand_ins.collect() }))
            }
            Err(error) => {
                Err(Unsolved { platform: self.platform, account: error.to_string(), stand_ins: stand_ins.collect() })
            }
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
        self.packages.get(name).map(Package::numbers)
    }

    /// The packages that `specs` name and all that those depend on, and apart from them the stand-ins.
    pub fn closure(&self, specs: &[String]) -> (Vec<Package>, Vec<String>) {
        let mut found = BTreeMap::new();
        let mut pending: Vec<&String> = specs.iter().collect();
        while let Some(spec) = pending.pop() {
            if let Some(package) = self.packages.get(&spec_name(spec))
                && found.insert(&package.name, package).is_none()
            {
                pending.extend(&package.depends);
            }
        }
        let (stand_ins, packages): (Vec<_>, Vec<_>) =
            found.into_values().cloned().partition(|one| self.stand_ins.contains(&one.name));
        (packages, stand_ins.into_iter().map(|one| one.name).collect())
    }
}
