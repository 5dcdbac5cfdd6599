//! Completes a choice of CUDA, libraries and tools with the host compiler, and with all that conda's packages need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::clash::{Clash, Fit, Stage, clash};
use super::format::Resolution;
use super::search::{Candidate, DeadEnd};
use super::solve::{Problem, Solution, spec, spec_name};
use super::sources::{Query, Supply, Toolkit};
use crate::base::{Platform, Published, Result, Version, list};
use crate::config::Subject;

/// What a candidate brings. Only CUDA's has a toolkit and a runtime.
#[derive(Clone, Default)]
pub struct Picked {
    pub toolkit: Option<Toolkit>,
    pub supply: Supply,
    pub runtime: Supply,
}

pub struct Completed {
    pub toolkit: Toolkit,
    /// CUDA's comes first. Each has the specs that were solved.
    pub chosen: Vec<Candidate<Picked>>,
    pub gcc: Option<Version>,
    pub for_build: Arc<Solution>,
    pub for_target: Arc<Solution>,
    /// conda's names for the libraries that come from elsewhere.
    pub stand_ins: BTreeMap<String, Subject>,
}

struct Host {
    /// The compiler comes first.
    specs: Vec<String>,
    sysroot: Version,
}

pub struct Completer<'a> {
    query: Query<'a>,
    accepted: Option<&'a Resolution>,
}

impl<'a> Completer<'a> {
    pub fn new(query: Query<'a>, accepted: Option<&'a Resolution>) -> Self {
        Self { query, accepted }
    }

    pub async fn complete(
        &self,
        toolkit: Toolkit,
        mut chosen: Vec<Candidate<Picked>>,
    ) -> Result<Result<Completed, DeadEnd>> {
        let (query, request, cuda) = (self.query, self.query.request, &toolkit.cuda);
        let host = match self.host(cuda).await? {
            Ok(host) => Some(host),
            // Nothing is built for these, so a lock without a compiler is still of use.
            Err(_) if !request.platform.can_be_built() => None,
            Err(clash) => return Ok(Err(DeadEnd { clash, blames: [Subject::Cuda].into() })),
        };
        if let Some(host) = &host {
            chosen[0].supply.supply.specs.extend(host.specs.clone());
            chosen[0].supply.runtime.specs.extend(strings!["libstdcxx", "libgcc"]);
        }
        let (mut for_build, mut for_target) = (Vec::new(), chosen[0].supply.runtime.specs.clone());
        let (mut stand_ins, mut versions) = (BTreeMap::new(), BTreeMap::new());
        for one in &mut chosen {
            let supply = &mut one.supply.supply;
            supply.specs.splice(..0, supply.solved.as_ref().and_then(|package| spec(package, &one.versions)));
            let Subject::Library(name) = &one.subject else {
                for_build.extend(supply.specs.clone());
                continue;
            };
            for_target.extend(supply.specs.clone());
            let known = request.config.tables.libraries.get(name).filter(|known| known.is_nvidias());
            for package in known.filter(|_| supply.solved.is_none()).into_iter().flat_map(|known| known.conda_names()) {
                stand_ins.insert(package.to_owned(), one.subject.clone());
                versions.insert(package.to_owned(), one.versions[0].numbers());
            }
        }
        if request.build == request.platform {
            for_build.append(&mut for_target);
        }
        let glibc = host.as_ref().map_or(&*request.config.glibc, |host| &host.sysroot);
        let mut solutions = Vec::new();
        for (platform, specs) in [(request.build, for_build), (request.platform, for_target)] {
            if specs.is_empty() && !solutions.is_empty() {
                break;
            }
            let stand_ins_here = if platform == request.platform { versions.clone() } else { BTreeMap::new() };
            let pins = query.pins.conda(platform).collect();
            let problem = Problem { platform, specs, glibc, cuda, pins, stand_ins: stand_ins_here };
            match query.index.solve(query.fetcher, problem).await? {
                Ok(solution) => solutions.push(solution),
                Err(unsolved) => {
                    let involved = unsolved.stand_ins.iter().filter_map(|package| stand_ins.get(package)).collect();
                    return Ok(Err(self.dead_end(platform, unsolved.account, involved, &chosen)));
                }
            }
        }
        let (for_build, for_target) = (solutions[0].clone(), solutions[solutions.len() - 1].clone());
        let gcc = host.and_then(|host| for_build.version(&spec_name(&host.specs[0])));
        Ok(Ok(Completed { toolkit, chosen, gcc, for_build, for_target, stand_ins }))
    }

    fn dead_end(
        &self,
        platform: Platform,
        account: String,
        stand_ins: BTreeSet<&Subject>,
        chosen: &[Candidate<Picked>],
    ) -> DeadEnd {
        let (config, cuda) = (self.query.request.config, list(&chosen[0].versions));
        let mut error = invalid!("conda-forge's packages for CUDA {cuda} on {platform} have conflicting dependencies");
        let mut blames = BTreeSet::from([Subject::Cuda]);
        for one in chosen {
            let supply = &one.supply.supply;
            let is_named = match &supply.solved {
                Some(package) => account.contains(package.as_str()),
                None => one.subject == Subject::Cuda || stand_ins.contains(&one.subject),
            };
            for range in config.ranges(&one.subject).filter(|_| is_named) {
                if !error.points_at(&range.origin) {
                    error = error.at(&range.origin, "");
                }
            }
            if supply.solved.is_some() || stand_ins.contains(&one.subject) {
                blames.insert(one.subject.clone());
            }
        }
        let error = error.with_output(account).help("loosen a version under [cuda], [host], [libraries] or [tools]");
        DeadEnd { clash: Clash { stage: Stage::Index, error }, blames }
    }

    async fn host(&self, cuda: &Version) -> Result<Fit<Host>> {
        let (query, request, config) = (self.query, self.query.request, self.query.request.config);
        if request.platform == Platform::Windows {
            return Ok(clash(Stage::Index, invalid!("Windows has no locked host compiler")));
        }
        let (target, range) = (request.platform.conda(), request.gcc_range(cuda));
        let package = format!("gxx_impl_{target}");
        let is_pinned = query.pins.has_cuda(cuda) && query.pins.conda(request.build).any(|pin| pin.name == package);
        let accepted = self.accepted.filter(|_| is_pinned).and_then(|accepted| accepted.gcc.as_ref());
        let mut compilers = query.conda_versions(request.build, &package).await?;
        compilers.retain(|one| {
            let gcc = one.numbers();
            config.gcc.allows(&gcc) && (range.allows(&gcc) || accepted == Some(&gcc))
        });
        let Some(gcc) = spec(&package, &compilers) else {
            let error = invalid!(
                "conda-forge has no gcc {} that CUDA {cuda} accepts, to build for {} on {}",
                *config.gcc,
                request.platform,
                request.build
            );
            return Ok(clash(Stage::Index, error.at(&config.gcc.origin, "")));
        };
        let sysroots = query.conda_versions(request.build, &format!("sysroot_{target}")).await?;
        let Some(sysroot) = sysroots.iter().map(Published::numbers).find(|version| *version <= *config.glibc) else {
            let error = invalid!("conda-forge has no glibc as old as {}", *config.glibc).at(&config.glibc.origin, "");
            return Ok(clash(Stage::Index, error.help(format!("it has {}", list(sysroots.iter().rev())))));
        };
        // The tools themselves run on the build platform's sysroot, and nvcc probes gcc through a shell.
        let own = format!("sysroot_{} =={sysroot}", request.build.conda());
        let shell = spec("bash", &query.conda_versions(request.build, "bash").await?);
        let specs = [gcc, format!("sysroot_{target} =={sysroot}"), own].into_iter().chain(shell).collect();
        Ok(Ok(Host { specs, sysroot }))
    }
}
