//! Keeps the lock up to date with the project, changing no pin that still satisfies it.

use std::collections::BTreeSet;
use std::path::Path;

use super::format::{FILE, Lock, Resolution, Slot};
use super::pins::Pins;
use super::resolve::resolve;
use super::rules::LockRequest;
use super::solve::Index;
use super::sources::Query;
use crate::base::{Error, Platform, Result, Text, Version, files, ui};
use crate::config::{Backend, Config, PYTHON, Project, Selection};
use crate::fetch::{Fetcher, Package, Registry};

/// How much the lock may change.
#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// Not at all: a stale lock is an error.
    Never,
    AsNeeded,
    /// These names are also updated to their newest versions. With none, everything is.
    Newest(Vec<String>),
}

pub struct Locker<'a> {
    fetcher: &'a Fetcher,
    pub(super) project: &'a Project,
    pub(super) update: Update,
    index: Index,
    /// As it is on disk.
    pub old: Option<Lock>,
    pub lock: Lock,
    /// Whether the command builds wheels.
    pub is_for_wheels: bool,
    pub(super) used_inputs: BTreeSet<String>,
    /// An inconsistency in the lock on disk, until it has been repaired.
    pub(super) damage: Option<Error>,
    /// The known bugs of the new resolutions, which are told only if those are written.
    faults: Vec<Error>,
    /// Likewise, the GPUs that get only their PTX.
    notes: Vec<String>,
}

/// The lock on disk if it can be read, and the one to start from.
fn read(project: &Path, update: &Update) -> Result<(Option<Lock>, Lock)> {
    if !project.join(FILE).exists() {
        return Ok((None, Lock::default()));
    }
    let text = Text::read(&project.join(FILE), FILE)?;
    let parsed = if *update == Update::Never { Lock::parse(&text) } else { Lock::parse_as_it_is(&text) };
    let error = match parsed {
        Ok(lock) => return Ok((Some(lock.clone()), lock)),
        Err(error) => error,
    };
    let has_no_pin_to_lose = match update {
        Update::Never => false,
        Update::Newest(names) if names.is_empty() => Lock::other_format(&text).is_none(),
        _ => text.body.trim_matches(['\0', '\n']).is_empty(),
    };
    match Lock::read_conflicted(project) {
        Some(_) if *update == Update::Never => {
            Err(failed!("{FILE} has merge conflicts").help("run `cudabuild lock` to fix it"))
        }
        Some(both) => Ok((None, both)),
        None if has_no_pin_to_lose => Ok((None, Lock::default())),
        None => Err(error),
    }
}

impl<'a> Locker<'a> {
    pub async fn open(fetcher: &'a Fetcher, project: &'a Project, update: Update) -> Result<Self> {
        fetcher.project.get_or_init(|| project.root.clone());
        let (old, mut lock) = read(&project.root, &update)?;
        let damage = lock.find_damage(update != Update::Never);
        lock.inputs.retain(|_, pin| lock.packages.contains_key(&pin.package));
        // An installed toolkit or library may have changed under its pin. One that is not on this machine stays pinned.
        for (id, pinned) in lock
            .packages
            .clone()
            .into_iter()
            .filter(|(_, one)| one.source == Registry::Path && project.root.join(&one.path).is_dir())
        {
            if fetcher.pin_folder(&pinned.name, &Version::default(), &pinned.path).await?.sha256 != pinned.sha256 {
                let holders = lock
                    .resolutions
                    .iter_mut()
                    .filter(|one| one.slot.build == Platform::here() && one.package_ids().any(|held| *held == id));
                for stale in holders {
                    stale.is_stale = true;
                }
            }
        }
        if let Update::Newest(names) = &update {
            if names.is_empty() {
                lock.inputs.clear();
            }
            lock.unpin_inputs(names);
            lock.resolutions.retain(|one| !one.extra);
            lock.unavailable.clear();
        }
        Ok(Self {
            fetcher,
            project,
            update,
            index: Index::default(),
            old,
            lock,
            is_for_wheels: false,
            used_inputs: BTreeSet::new(),
            damage,
            faults: Vec::new(),
            notes: Vec::new(),
        })
    }

    /// Fails if the lock is inconsistent, for commands that may not change it.
    pub fn check_is_whole(&self) -> Result<()> {
        self.damage.clone().map_or(Ok(()), |damage| Err(damage.help("run `cudabuild lock` to fix it")))
    }

    fn stale(&self, why: impl std::fmt::Display) -> Error {
        let error =
            if self.old.is_some() { failed!("{FILE} is out of date: {why}") } else { failed!("there is no {FILE}") };
        // `lock` alone does not add a build back end.
        let command = if self.is_for_wheels { "`cudabuild wheel` without --locked," } else { "`cudabuild lock`" };
        error.help(format!("run {command} and commit the result"))
    }

    /// The configuration for `selection`, with its inputs pinned.
    pub async fn configure(&mut self, selection: &Selection) -> Result<Config> {
        let mut config = self.project.configure(selection)?;
        let mut keys = BTreeSet::new();
        loop {
            for (name, input) in config.inputs.iter().filter(|(_, input)| input.followed.is_none()) {
                if self.update != Update::Never {
                    let is_dated = self.old.iter().flat_map(|old| &old.resolutions).any(|one| one.is_within(&config));
                    let cutoff = config.exclude_newer.filter(|_| !is_dated);
                    let mended = self.lock.mend_input(self.fetcher, name, input, cutoff).await;
                    mended.map_err(|error| error.at(&input.origin, ""))?;
                } else if !self.lock.serves(name, input) {
                    return Err(self.stale(format!("input `{name}` is not pinned")));
                } else if self.lock.pins_pointers(self.fetcher, name, input)? {
                    return Err(self.stale(format!("input `{name}` is pinned without its Git LFS content")));
                }
                let key = self.lock.pin_input(self.fetcher, name, input, &keys, config.exclude_newer).await;
                keys.extend(key.map_err(|error| error.at(&input.origin, ""))?);
            }
            let Some(input) = config.next_import() else { break };
            let folder = self.lock.input_folder(self.fetcher, &config, &input).await?;
            config.import(&input, &files::real_path(&folder)?)?;
        }
        self.used_inputs.extend(keys.into_iter().chain(self.lock.pins_of_other_routes(&config)));
        config.finish_imports()?;
        let locked = || self.old.iter().flat_map(|old| &old.resolutions);
        config.settle_libraries(|name| {
            locked().any(|one| one.libraries.get(name).is_some_and(|one| one.request == "conda-forge"))
        });
        config.check_extensions()?;
        // A lock that has done without a back end stays as it is until a wheel is asked for.
        let names = [selection.name(), Selection { variant: selection.variant.clone(), ..Selection::default() }.name()];
        let is_pinned = locked().any(|one| one.backend.is_some() && names.contains(&one.slot.name));
        let is_wanted = self.is_for_wheels || is_pinned || config.torch().is_some();
        if is_wanted && config.extensions().next().is_none() && config.tools.contains_key(PYTHON) {
            config.backend = Backend::read(&config.root)?.filter(|backend| !backend.is_cudabuild());
        }
        Ok(config)
    }

    /// `near` are resolutions to stay close to, if the slot has none of its own.
    async fn pins(&self, config: &Config, slot: &Slot, near: &[Resolution]) -> Result<Pins> {
        let moving = match &self.update {
            Update::Newest(names) if names.is_empty() => return Ok(Pins::default()),
            Update::Newest(names) => names.as_slice(),
            _ => &[],
        };
        let same_pair = |one: &&Resolution| (one.slot.platform, one.slot.build) == (slot.platform, slot.build);
        let own = self.lock.resolutions.iter().find(|one| one.slot == *slot);
        let Some(old) = own.or(near.iter().find(same_pair)).or(near.first()) else { return Ok(Pins::default()) };
        let mut pins = Pins::of(&self.lock, old, own.is_some(), moving, &config.tables);
        if self.update != Update::Never && !old.is_within(config) {
            // A wheel's date is checked whenever it is chosen. NVIDIA's archives are looked up again by their versions.
            let listed = self.index.listed(self.fetcher, &pins.packages).await?;
            pins.packages.retain(|pin| pin.source == Registry::Pypi || listed.contains(&pin.sha256));
        }
        Ok(pins)
    }

    pub(super) async fn resolve(&mut self, config: &Config, slot: &Slot, near: &[Resolution]) -> Result<Resolution> {
        self.index.cutoff = config.exclude_newer.map(|date| date.as_millisecond());
        let (request, pins) =
            (LockRequest::new(config, slot.platform, slot.build), self.pins(config, slot, near).await?);
        request.check_before_solving(&pins.earlier)?;
        if self.update == Update::Never {
            return Err(self.stale(format!("it has no resolution that satisfies `{}` on {}", slot.name, slot.platform)));
        }
        let query =
            Query { request, fetcher: self.fetcher, index: &self.index, pins: &pins, held: None, solved_python: None };
        let resolved = resolve(query, &slot.name).await?;
        if !self.old.iter().any(|old| old.resolutions.contains(&resolved.resolution)) {
            self.faults.extend(super::faults::warnings(query, &resolved.resolution).await);
            self.notes.extend(request.newer_gpus(&resolved.resolution));
        }
        self.lock.packages.extend(resolved.packages);
        request.warnings(&resolved.resolution).into_iter().for_each(ui::warn);
        Ok(resolved.resolution)
    }

    /// Why a resolution that is kept would not be made in the same way today.
    pub(super) fn drift(&self, request: LockRequest, kept: &Resolution) -> Vec<Error> {
        let ids = kept.libraries.values().flat_map(|library| &library.packages);
        let packages: Vec<&Package> = ids.filter_map(|id| self.lock.packages.get(id)).collect();
        request.drift(kept, &packages)
    }

    /// Whether the lock differs from the one on disk. If it may not change, that is an error.
    pub fn has_changed(&mut self) -> Result<bool> {
        self.lock.tidy();
        if self.old.as_ref() == Some(&self.lock) {
            return Ok(false);
        }
        if self.update == Update::Never {
            return Err(self.stale("it has entries that the project no longer needs"));
        }
        Ok(true)
    }

    /// What differs from the lock on disk, as a verb and a text for each line.
    pub fn changes(&self) -> Vec<(&'static str, String)> {
        super::changes::between(self.old.as_ref().unwrap_or(&Lock::default()), &self.lock)
    }

    /// Writes the lock if it changed, and prints the changes.
    pub fn save(&mut self) -> Result<bool> {
        if !self.has_changed()? {
            return Ok(false);
        }
        self.lock.write(&self.project.root)?;
        self.faults.drain(..).for_each(ui::warn);
        for (verb, change) in self.changes() {
            ui::status(verb, change);
        }
        for note in crate::base::unique(self.notes.drain(..)) {
            ui::status("Note", note);
        }
        ui::status("Wrote", FILE);
        self.old = Some(self.lock.clone());
        Ok(true)
    }
}
