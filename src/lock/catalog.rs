//! What the sources offer for one request, as the tables and the pins filter and order it.

use std::collections::BTreeSet;

use super::clash::{Clash, Fit, Stage, clash};
use super::complete::{Completed, Completer, Picked};
use super::format::Resolution;
use super::requirement::Requirement;
use super::search::{Candidate, Catalog, DeadEnd, Offer};
use super::sources::{self, ChosenToolkit, Query, Release, Supply, Wanted};
use crate::base::{Published, Result, Spanned, Version, list, os};
use crate::config::{Library, Source, Subject, TORCH};
use crate::cuda::Provider;

/// The programs that `[tools]` knows by their own names, with their packages.
const NVIDIA_TOOLS: [(&str, &str); 3] =
    [("cuobjdump", "cuda-cuobjdump"), ("nvdisasm", "cuda-nvdisasm"), ("compute-sanitizer", "cuda-sanitizer-api")];

pub struct Offered<'a> {
    query: Query<'a>,
    /// The earlier resolution, if it fitted the tables of its day. Today's do not move its pins.
    accepted: Option<&'a Resolution>,
    completer: Completer<'a>,
}

fn tool_package(name: &str) -> &str {
    NVIDIA_TOOLS.iter().find(|(program, _)| *program == name).map_or(name, |(_, package)| package)
}

fn toolkit_of(chosen: &[Candidate<Picked>]) -> Result<&ChosenToolkit> {
    chosen.first().and_then(|cuda| cuda.supply.toolkit.as_ref()).ok_or_else(|| failed!("CUDA is not chosen yet"))
}

impl<'a> Offered<'a> {
    pub fn new(query: Query<'a>, accepted: Option<&'a Resolution>) -> Self {
        Self { query, accepted, completer: Completer::new(query, accepted) }
    }

    fn accepted_with(&self, cuda: &Version) -> Option<&'a Resolution> {
        self.accepted.filter(|_| self.query.pins.has_cuda(cuda))
    }

    /// A library that is only another's dependency comes from where that one does.
    fn library(&self, name: &str) -> Library {
        let config = self.query.request.config;
        if let Some(declared) = config.libraries.get(name) {
            return declared.clone();
        }
        let is_nvidias = config.tables.libraries.get(name).is_some_and(|known| known.is_nvidias());
        let brings_it = |(user, library): &(&String, &Library)| {
            sources::of(&library.source).needs_the_tables() && config.tables.needs(user).contains(&name)
        };
        let source = match config.libraries.iter().find(brings_it) {
            _ if !is_nvidias => Spanned::default(),
            Some((_, user)) => user.source.clone(),
            None => Spanned::by_default(Source::Pypi),
        };
        Library::from_source(source)
    }

    async fn releases(&self) -> Result<Vec<Offer<Option<Release>>>> {
        let (config, pins) = (self.query.request.config, self.query.pins);
        let mut releases = sources::of(&config.source).toolkits(self.query).await?;
        releases.sort_by(|a, b| b.order().cmp(&a.order()));
        releases.dedup();
        // "12.9.0" is not met by a later patch that is known only as 12.9.
        let allows = |cuda: &Version| config.allows(&Subject::Cuda, cuda);
        releases.retain(|one| !allows(&one.cuda) || one.likely.iter().all(allows));
        releases.sort_by_key(|one| {
            let is_near = pins.cuda.as_ref().is_some_and(|pin| one.cuda.starts_with(pin));
            (!one.is_pinned, !pins.has_cuda(&one.cuda), !is_near, !config.tables.is_sound("cuda", &one.cuda))
        });
        let offer = |one: Release| Offer { versions: vec![Published::Numbers(one.cuda.clone())], detail: Some(one) };
        Ok(releases.into_iter().map(offer).collect())
    }

    async fn toolkit(&self, release: &Release) -> Result<Fit<Picked>> {
        let (request, cuda) = (self.query.request_for(&release.cuda), &release.cuda);
        let redist = match (request.toolkit(cuda), self.accepted_with(cuda)) {
            (_, Some(accepted)) => accepted.redist,
            (Ok(redist), None) => redist,
            (Err(clash), None) => return Ok(Err(clash)),
        };
        let (config, toolkit) =
            (request.config, ChosenToolkit { cuda: cuda.clone(), nvcc: release.nvcc.clone(), redist });
        let Some((supply, runtime)) = sources::of(&config.source).toolkit(self.query, &toolkit).await? else {
            let error = invalid!("{} has no CUDA {cuda} for {}", *config.source, redist.name());
            return Ok(clash(Stage::Source, error.at(&config.cuda.origin, "")));
        };
        Ok(Ok(Picked { toolkit: Some(toolkit), supply, runtime }))
    }

    /// The pinned version, those with no known bug, the tables' default, and then the source's own order.
    async fn library_versions(&self, name: &str, toolkit: &ChosenToolkit) -> Result<Vec<Vec<Published>>> {
        let (tables, pins, library) = (&self.query.request.config.tables, self.query.pins, self.library(name));
        let (source, known) = (sources::of_library(name, &library), tables.libraries.get(name));
        let mut versions = source.versions(self.query, toolkit, Wanted { name, library: &library }).await?;
        let moves_with_cuda = known.is_some_and(|known| known.is_in_toolkit()) && library.version.is_any();
        let keeps_pin = !moves_with_cuda || pins.has_cuda(&toolkit.cuda);
        let rank = |version: &Published| {
            let (numbers, text) = (version.numbers(), version.to_string());
            let is_pinned = pins.libraries.get(name).is_some_and(|pin| pin.starts_with(&numbers));
            let is_file = pins
                .packages
                .iter()
                .any(|one| one.version == text && tables.library_in(&one.name).unwrap_or(&one.name) == name);
            let is_default =
                library.version.is_any() && known.is_some_and(|known| known.is_default(&numbers, &toolkit.cuda));
            [keeps_pin && is_pinned, keeps_pin && is_file, tables.is_sound(name, &numbers), is_default]
                .map(|is_preferred| !is_preferred)
        };
        versions.sort_by_cached_key(rank);
        if !source.leaves_versions_to_the_solver() {
            return Ok(versions.into_iter().map(|version| vec![version]).collect());
        }
        // The solver keeps pins by itself, but knows of no default and no bug.
        let group = |is_wanted: fn([bool; 2]) -> bool| {
            let is_in = |version: &&Published| {
                let [pinned, file, sound, default] = rank(version).map(|is_last| !is_last);
                pinned || file || is_wanted([sound, default])
            };
            Vec::from_iter(versions.iter().filter(is_in).cloned())
        };
        let has_default = versions.iter().any(|version| !rank(version)[3]);
        let defaults = has_default.then(|| group(|[sound, default]| sound && default));
        let mut groups = Vec::from_iter(defaults.into_iter().chain([group(|[sound, _]| sound), group(|_| true)]));
        groups.dedup();
        Ok(groups)
    }

    async fn library_candidate(
        &self,
        name: &str,
        offered: &[Published],
        toolkit: &ChosenToolkit,
    ) -> Result<Fit<Option<Candidate<Picked>>>> {
        let (request, library) = (self.query.request_for(&toolkit.cuda), self.library(name));
        let (subject, tables) = (Subject::Library(name.to_owned()), &request.config.tables);
        let accepted = self.accepted_with(&toolkit.cuda).and_then(|accepted| accepted.libraries.get(name));
        let accepted = accepted.filter(|one| one.request == super::rules::library_request(&library));
        let accepted = accepted.and(self.query.pins.libraries.get(name));
        let (mut versions, mut best) = (Vec::new(), None);
        for version in offered.iter().rev().filter(|version| request.config.allows(&subject, &version.numbers())) {
            match request.library(name, &library, &version.numbers(), &toolkit.cuda, toolkit.redist) {
                Err(found) if !accepted.is_some_and(|pin| pin.starts_with(&version.numbers())) => {
                    super::clash::keep_best(&mut best, found, ());
                }
                _ => versions.push(version.clone()),
            }
        }
        if versions.is_empty() {
            return Ok(best.map_or(Ok(None), |(found, ())| Err(found)));
        }
        let (source, wanted) = (sources::of_library(name, &library), Wanted { name, library: &library });
        let Some(mut supply) = source.library(self.query, toolkit, wanted, &versions).await? else {
            return Ok(Ok(None));
        };
        if let Some(built_for) = supply.built_for.take().filter(|cuda| *cuda != Some(toolkit.cuda.first(2))) {
            return Ok(Err(request.other_cuda(&library, &versions[0], built_for)));
        }
        match supply.lacks.take() {
            Some(error) if self.query.pins.has_cuda(&toolkit.cuda) => supply.warnings.push(error),
            Some(error) => return Ok(clash(Stage::Library, error)),
            None => {}
        }
        // A release's label may be shorter than the version of its archive.
        if let (Some(package), [Published::Numbers(label)]) = (supply.packages.first(), &mut versions[..]) {
            *label = package.numbers();
        }
        let mut requires = std::mem::take(&mut supply.requires);
        // torch loads what it pins, whether or not the project declares that.
        for one in requires.iter().filter(|one| one.is_constraint) {
            if let (Subject::Library(loaded), Some(oldest)) = (&one.subject, one.range.oldest())
                && let Err(found) = request.library_driver(loaded, &oldest, &toolkit.cuda, &library.version.origin)
            {
                return Ok(clash(found.stage, one.label(found.error)));
            }
        }
        for need in
            tables.libraries.get(name).filter(|_| source.needs_the_tables()).into_iter().flat_map(|one| &one.needs)
        {
            // What this CUDA release does not have is not needed by it, unless the project says so.
            if !self.library_versions(need, toolkit).await?.concat().is_empty()
                || tables.own_needs(name)?.contains(&need.as_str())
            {
                let any = Spanned::new(Default::default(), &need.origin);
                requires.push(Requirement::new(Subject::Library(need.value.clone()), &any, tables.title(name)));
            }
        }
        Ok(Ok(Some(Candidate { subject, versions, requires, supply: Picked { supply, ..Picked::default() } })))
    }

    fn missing_library(
        &self,
        name: &str,
        wanted: &Requirement,
        offered: &[Published],
        toolkit: &ChosenToolkit,
    ) -> crate::base::Error {
        let (tables, library) = (&self.query.request.config.tables, self.library(name));
        let (title, cuda, place) = (tables.title(name), &toolkit.cuda, toolkit.redist.name());
        let error = invalid!("{} has no {title} {} for CUDA {cuda} on {place}", *library.source, wanted.range);
        let error = if wanted.origin.place().is_some() {
            wanted.label(error)
        } else {
            wanted.label(error.at(&library.origin, ""))
        };
        if let Some(advice) = Provider::of_name(tables, name).and_then(|provider| provider.advice.as_ref()) {
            return error.help(advice);
        }
        if !offered.is_empty() {
            let newest = list(BTreeSet::from_iter(offered).iter().rev().take(20));
            return error.help(format!("for any CUDA it lists {newest}"));
        }
        let provider = Provider::of_name(tables, name).filter(|_| !tables.libraries.contains_key(name));
        let error = match (provider, crate::base::nearest(name, tables.libraries.keys().map(String::as_str))) {
            (Some(provider), _) => error.help(format!("write {}", provider.entry())),
            (_, Some(other)) if other != name => error.help(format!("did you mean `{other}`?")),
            _ => error.help("specify its conda-forge package with `package = \"...\"`, or choose another `source`"),
        };
        error.help("`cudabuild libraries` lists the known ones")
    }
}

impl Catalog for Offered<'_> {
    type Detail = Option<Release>;
    type Supply = Picked;
    type Solution = Completed;

    async fn offers(&self, subject: &Subject, chosen: &[Candidate<Picked>]) -> Result<Vec<Offer<Self::Detail>>> {
        let groups = match subject {
            Subject::Cuda => return self.releases().await,
            Subject::Library(name) => self.library_versions(name, toolkit_of(chosen)?).await?,
            Subject::Tool(name) => vec![self.query.conda_versions(self.query.request.build, tool_package(name)).await?],
        };
        if let Some(torch) =
            self.query.request.config.torch().filter(|_| *subject == Subject::Library(TORCH.to_owned()))
            && !groups.concat().iter().any(|version| torch.version.allows(&version.numbers()))
        {
            return Err(sources::torch::missing(self.query, torch).await?);
        }
        Ok(groups.into_iter().map(|versions| Offer { versions, detail: None }).collect())
    }

    async fn candidate(
        &self,
        subject: &Subject,
        offer: &Offer<Self::Detail>,
        chosen: &[Candidate<Picked>],
    ) -> Result<Fit<Option<Candidate<Picked>>>> {
        let picked = match (subject, &offer.detail) {
            (Subject::Library(name), _) => {
                return self.library_candidate(name, &offer.versions, toolkit_of(chosen)?).await;
            }
            (Subject::Tool(name), _) => {
                let supply = Supply { solved: Some(tool_package(name).to_owned()), ..Supply::default() };
                Ok(Picked { supply, ..Picked::default() })
            }
            (Subject::Cuda, Some(release)) => self.toolkit(release).await?,
            (Subject::Cuda, None) => return Ok(Ok(None)),
        };
        let (subject, versions) = (subject.clone(), offer.versions.clone());
        Ok(picked.map(|supply| Some(Candidate { subject, versions, requires: Vec::new(), supply })))
    }

    fn missing(&self, wanted: &Requirement, offered: &[Published], chosen: &[Candidate<Picked>]) -> Clash {
        let (request, range) = (self.query.request, &wanted.range);
        let error = match (&wanted.subject, toolkit_of(chosen)) {
            (Subject::Library(name), Ok(toolkit)) => self.missing_library(name, wanted, offered, toolkit),
            (Subject::Tool(name), _) => {
                wanted.label(invalid!("conda-forge has no {name} {range} for {}", request.build))
            }
            _ => {
                let source = &*request.config.source;
                let mut error = wanted.label(invalid!("{source} has no CUDA {range} that runs on {}", request.build));
                if !offered.is_empty() {
                    error = error.help(format!("it has {}", list(BTreeSet::from_iter(offered))));
                }
                error.help(format!(
                    "other sources have other releases: source = \"nvidia\" from 11.4, \"pypi\" from 13.0, \
                     or {{ path = \"{}\" }}",
                    os::EXAMPLE_TOOLKIT
                ))
            }
        };
        Clash { stage: Stage::Index, error }
    }

    async fn finish(&self, chosen: Vec<Candidate<Picked>>) -> Result<Result<Completed, DeadEnd>> {
        self.completer.complete(toolkit_of(&chosen)?.clone(), chosen).await
    }
}
