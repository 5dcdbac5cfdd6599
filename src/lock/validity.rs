//! Whether a locked resolution still serves a configuration. Whatever the project states can make it stale; a correction
//! of the built-in tables only warns.

use super::drivers::OldestDriver;
use super::format::{Component, FILE, Resolution};
use super::rules::{LockRequest, library_request, wants_tileiras};
use super::sources;
use crate::base::{Error, Result, Version, VersionReq, list};
use crate::config::{Config, InputRange, Library, Source, Subject};
use crate::cuda::{Capability, GpuSets, Redist, Tables};
use crate::fetch::Package;

const UPDATE: &str = "the lock stays as it is until `cudabuild lock --update`";

impl Resolution {
    /// Whether it was solved for the configuration's `exclude-newer`, if that has one.
    pub(super) fn is_within(&self, config: &Config) -> bool {
        config.exclude_newer.is_none_or(|date| self.exclude_newer == Some(date.to_string()))
    }

    fn version_of(&self, subject: &Subject) -> Option<&Version> {
        match subject {
            Subject::Cuda => Some(&self.cuda),
            Subject::Library(name) => self.libraries.get(name).map(|one| &one.version),
            Subject::Tool(name) => self.tools.get(name).map(|one| &one.version),
        }
    }
}

impl Component {
    /// The GPUs that it ran on by the table's row, when it was locked.
    fn gpus(&self) -> Option<VersionReq> {
        self.row.as_ref()?.rsplit_once(", GPUs ")?.1.parse().ok()
    }
}

impl LockRequest<'_> {
    /// Whether it is for these platforms and this source, with a gcc and a glibc that the manifest allows.
    fn has_same_setting(&self, locked: &Resolution) -> bool {
        let config = self.config;
        (locked.slot.platform, locked.slot.build) == (self.platform, self.build)
            && locked.source == config.source.to_string()
            && locked.gcc.as_ref().is_none_or(|gcc| config.gcc.allows(gcc))
            && locked.glibc.as_ref().is_none_or(|glibc| *glibc == *config.glibc)
    }

    fn is_in_own_ranges(&self, locked: &Resolution) -> bool {
        let config = self.config;
        let has_library = |(name, wanted): (&String, &Library)| {
            let found = locked.libraries.get(name);
            found.is_some_and(|found| found.request == library_request(wanted) && wanted.version.allows(&found.version))
        };
        // A directory is locked whole.
        let has_tileiras = matches!(*config.source, Source::Path(_))
            || locked.held.iter().any(|(name, _)| sources::TILEIRAS.contains(&name.as_str()));
        self.has_same_setting(locked)
            && !locked.is_stale
            && locked.exclude_newer == config.exclude_newer.map(|date| date.to_string())
            && config.cuda.allows(&locked.cuda)
            && (has_tileiras || !wants_tileiras(config, &locked.cuda))
            && config.libraries.iter().all(has_library)
            && (config.torch().is_none() || locked.torch.is_some())
            && self
                .backend()
                .is_none_or(|wanted| locked.backend.as_ref().is_some_and(|one| one.requires == wanted.request()))
            && config
                .tools
                .iter()
                .all(|(name, wanted)| locked.tools.get(name).is_some_and(|one| wanted.allows(&one.version)))
    }

    fn is_in_inputs_ranges(&self, locked: &Resolution) -> bool {
        let holds = |one: &InputRange| locked.version_of(&one.subject).is_none_or(|version| one.range.allows(version));
        self.config.input_ranges.iter().all(holds)
    }

    /// The capabilities of each list, if its words mean `gpus`.
    fn built(&self, gpus: Option<&GpuSets>, cuda: &Version) -> Vec<Vec<Capability>> {
        LockRequest { gpus, ..*self }.lists(cuda).iter().map(|(arches, _)| arches.capabilities()).collect()
    }

    /// Whether the project's tables give a locked library another package than the lock has.
    fn has_other_package(&self, locked: &Resolution, name: &str, built_in: &Tables) -> bool {
        let Some(library) = self.config.libraries.get(name).filter(|library| library.package.is_none()) else {
            return false;
        };
        let package = |tables: &Tables| match (&*library.source, tables.libraries.get(name)?) {
            (Source::CondaForge, known) => known.conda.clone(),
            (Source::Nvidia, known) => known.component.clone(),
            (Source::Pypi, known) => known.pypi.clone(),
            (Source::Path(_), _) => None,
        };
        let is_held = |stated: &String| {
            locked.held.iter().any(|(held, _)| held == stated || held.starts_with(&format!("{stated}-cu")))
        };
        package(self.tables).is_some_and(|stated| !is_held(&stated) && package(built_in) != Some(stated))
    }

    /// Whether the project's tables say that a locked library loads another, which the lock lacks.
    fn lacks_own_need(&self, locked: &Resolution) -> bool {
        let tables = self.tables;
        let is_held =
            |name: &&str| locked.held.iter().any(|(held, _)| held == name || tables.library_of(held) == Some(name));
        let declared = self.config.libraries.iter();
        let declared = declared.filter(|(name, one)| sources::of_library(name, one).needs_the_tables());
        let is_from_same_source = |name: &&str| {
            !self.config.libraries.contains_key(*name)
                && tables.libraries.get(*name).is_some_and(|known| known.is_nvidias())
        };
        let users = declared.flat_map(|(name, _)| {
            tables.needs(name).into_iter().filter(is_from_same_source).filter(is_held).chain([name.as_str()])
        });
        users.flat_map(|name| tables.own_needs(name).unwrap_or_default()).any(|need| !is_held(&need))
    }

    /// Whether the project's own rows have something against a resolution that the built-in tables do not.
    fn breaks_own_tables(&self, locked: &Resolution, gpus: &GpuSets) -> bool {
        if ["gpu", "cuda", "library"].iter().all(|table| self.tables.own_rows(table).is_empty()) {
            return false;
        }
        let Ok(built_in) = Tables::load(None) else { return true };
        let (plain, cuda) = (LockRequest { tables: &built_in, ..*self }, &locked.cuda);
        let corrections: Vec<String> = plain.objections(locked, gpus).iter().map(Error::to_string).collect();
        let drivers = self.drivers(locked);
        self.objections(locked, gpus).iter().any(|objection| !corrections.contains(&objection.to_string()))
            || drivers != locked.drivers && drivers != plain.drivers(locked)
            || locked.gpus.as_ref().is_some_and(|held| self.built(Some(held), cuda) != self.built(Some(gpus), cuda))
            || self.tables.own_rows("library").iter().any(|name| self.has_other_package(locked, name, &built_in))
            || self.lacks_own_need(locked)
    }

    /// What today's tables have against a resolution.
    fn objections(&self, locked: &Resolution, gpus: &GpuSets) -> Vec<Error> {
        let (request, cuda) = (LockRequest { gpus: Some(gpus), ..*self }, &locked.cuda);
        let mut found = Vec::new();
        match request.toolkit(cuda) {
            Ok(redist) if redist == locked.redist => {}
            Ok(redist) => found.push(invalid!("these GPUs take packages for {}", redist.name())),
            Err(clash) => found.push(clash.error),
        }
        if let Some(gcc) = locked.gcc.as_ref().filter(|gcc| !self.gcc_range(cuda).allows(gcc)) {
            found.push(invalid!("CUDA {cuda} does not accept gcc {gcc}"));
        }
        for (name, wanted) in &self.config.libraries {
            let same = locked.libraries.get(name).filter(|one| one.request == library_request(wanted));
            let checked = same.map(|one| request.library(name, wanted, &one.version, cuda, locked.redist));
            found.extend(checked.and_then(Result::err).map(|clash| clash.error));
        }
        found
    }

    /// Whether the GPUs and the driver that are asked for fit what the tables said when the resolution was made.
    /// Nothing else that the tables judge can change without a change of range.
    fn fitted_when_locked(&self, locked: &Resolution, gpus: &GpuSets) -> bool {
        let (request, tables) = (LockRequest { gpus: Some(gpus), ..*self }, self.tables);
        let lists = request.lists(&locked.cuda);
        let codes: Vec<_> = lists.iter().flat_map(|(arches, _)| arches.codes.clone()).collect();
        let driver = if lists.iter().any(|(_, jit)| *jit) { &locked.drivers.ptx } else { &locked.drivers.cubin };
        // A lock that records no GPUs was made before their drivers counted.
        let has_driver = |oldest: OldestDriver| {
            oldest.is_at_least(driver)
                && oldest.check_compression(&locked.cuda).is_ok()
                && (locked.gpus.is_none() || oldest.check_gpus().is_ok())
        };
        let runs = |(name, one): (&String, &Component)| {
            let known = tables.libraries.get(name).filter(|known| known.row(&one.version).is_none());
            let nearest = known.and_then(|known| known.nearest_row(&one.version)).map(|row| row.gpus.clone());
            let range = one.gpus().or(nearest).unwrap_or_default();
            lists.iter().flat_map(|(arches, _)| arches.chosen()).all(|code| range.allows(&code.capability.version()))
        };
        codes.iter().all(|code| gpus.supports(code.capability))
            && lists.iter().all(|(arches, _)| arches.check().is_ok())
            && Redist::choose(&codes, self.platform, &locked.cuda, tables).is_ok_and(|redist| redist == locked.redist)
            && request.oldest_driver(&locked.cuda).is_none_or(has_driver)
            && locked.libraries.iter().filter(|(name, _)| self.config.libraries.contains_key(*name)).all(runs)
    }

    /// Whether a locked resolution satisfies this configuration.
    pub fn is_met_by(&self, locked: &Resolution) -> bool {
        let gpus = locked.gpu_sets(self.tables);
        self.is_in_own_ranges(locked)
            && self.is_in_inputs_ranges(locked)
            && LockRequest { gpus: Some(&gpus), ..*self }.check_brought_drivers(locked).is_ok()
            && !self.breaks_own_tables(locked, &gpus)
            && (self.fitted_when_locked(locked, &gpus) || self.objections(locked, &gpus).is_empty())
    }

    /// Whether only a correction of the built-in tables stands against a resolution's CUDA, gcc and libraries.
    pub(super) fn outlives_a_correction(&self, locked: &Resolution) -> bool {
        let gpus = locked.gpu_sets(self.tables);
        self.has_same_setting(locked)
            && self.config.allows(&Subject::Cuda, &locked.cuda)
            && self.fitted_when_locked(locked, &gpus)
            && !self.objections(locked, &gpus).is_empty()
            && !self.breaks_own_tables(locked, &gpus)
    }

    /// The checks that need no network. The tables' are left out where they would reject what is to be kept.
    pub fn check_before_solving<'r>(&self, locked: impl IntoIterator<Item = &'r Resolution>) -> Result<()> {
        if locked.into_iter().any(|one| self.outlives_a_correction(one)) {
            self.check_ranges()
        } else {
            self.check_tables()
        }
    }

    /// Like `is_met_by`, but the resolution must have no other library or tool.
    pub fn is_exactly(&self, locked: &Resolution) -> bool {
        self.is_met_by(locked)
            && locked.libraries.len() == self.config.libraries.len()
            && locked.tools.len() == self.config.tools.len()
            && locked.backend.is_some() == self.backend().is_some()
    }

    /// For a resolution that is met, why it would not be made in the same way today. `packages` are its libraries'.
    pub(super) fn drift(&self, locked: &Resolution, packages: &[&Package]) -> Vec<Error> {
        let (tables, cuda) = (self.tables, &locked.cuda);
        let gpus = locked.gpu_sets(tables);
        let corrected = |error: Error| error.context("by today's compatibility tables");
        let mut found: Vec<Error> = self.objections(locked, &gpus).into_iter().map(corrected).collect();
        if gpus != GpuSets::of(&tables.gpus, cuda) {
            let mut lists = self.built(Some(&gpus), cuda).into_iter().zip(self.built(None, cuda));
            if let Some((held, now)) = lists.find(|(held, now)| held != now) {
                found.push(invalid!("{FILE} builds for {}, where today's tables give {}", list(held), list(now)));
            }
        }
        let held: Vec<(&str, Version)> =
            packages.iter().filter_map(|one| Some((tables.library_in(&one.name)?, one.numbers()))).collect();
        for (at, (name, version)) in held.iter().enumerate() {
            if let Some((_, other)) = held[..at].iter().find(|(other, its)| other == name && its != version) {
                let (title, older, newer) = (tables.title(name), other.min(version), other.max(version));
                found.push(invalid!("{FILE} has both {title} {older} and {newer}, and a program gets only one"));
            }
        }
        found.into_iter().map(|warning| warning.help(UPDATE)).collect()
    }
}
