//! Keeps the lock up to date with the project, changing no pin that still satisfies it.

use std::collections::BTreeSet;
use std::path::Path;

use super::format::{FILE, Lock, Resolution, Slot};
use super::resolve::{Pins, resolve};
use super::rules::Request;
use super::solve::Index;
use super::sources::Query;
use crate::base::{Error, Kind, Platform, Result, Text, Version, ui};
use crate::config::{Config, Project, Selection};
use crate::fetch::{Fetcher, Registry};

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
    project: &'a Project,
    update: Update,
    index: Index,
    /// As it is on disk.
    pub old: Option<Lock>,
    pub lock: Lock,
    used_inputs: BTreeSet<String>,
    /// An inconsistency in the lock on disk, until it has been repaired.
    damage: Option<Error>,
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
                    stale.source.clear();
                }
            }
        }
        if let Update::Newest(names) = &update {
            lock.inputs
                .retain(|key, _| !names.is_empty() && !names.iter().any(|name| key.split('#').next() == Some(name)));
            lock.resolutions.retain(|one| !one.extra);
            lock.unavailable.clear();
        }
        Ok(Self { fetcher, project, update, index: Index::default(), old, lock, used_inputs: BTreeSet::new(), damage })
    }

    /// Fails if the lock is inconsistent, for commands that may not change it.
    pub fn check_is_whole(&self) -> Result<()> {
        self.damage.clone().map_or(Ok(()), |damage| Err(damage.help("run `cudabuild lock` to fix it")))
    }

    fn stale(&self, why: impl std::fmt::Display) -> Error {
        let error =
            if self.old.is_some() { failed!("{FILE} is out of date: {why}") } else { failed!("there is no {FILE}") };
        error.help("run `cudabuild lock` and commit the result")
    }

    /// The configuration for `selection`, with its inputs pinned.
    pub async fn configure(&mut self, selection: &Selection) -> Result<Config> {
        let mut config = self.project.configure(selection)?;
        loop {
            for (name, input) in &config.inputs {
                if self.update == Update::Never && !self.lock.serves(name, input) {
                    return Err(self.stale(format!("input `{name}` is not pinned")));
                }
                let key = self.lock.pin_input(self.fetcher, name, input).await;
                self.used_inputs.extend(key.map_err(|error| error.at(&input.origin, ""))?);
            }
            let Some(input) = config.next_import().map(str::to_owned) else { return Ok(config) };
            let folder = self.lock.input_folder(self.fetcher, &config, &input).await?;
            config.import(&input, &folder)?;
        }
    }

    fn pins(&self, slot: &Slot, fallback: &[Resolution]) -> Pins {
        let same_pair = |one: &&Resolution| (one.slot.platform, one.slot.build) == (slot.platform, slot.build);
        let own = self.lock.resolutions.iter().find(|one| one.slot == *slot);
        let moving = match &self.update {
            Update::Newest(names) if names.is_empty() => return Pins::default(),
            Update::Newest(names) => names.as_slice(),
            _ => &[],
        };
        let Some(old) = own.or(fallback.iter().find(same_pair)).or(fallback.first()) else { return Pins::default() };
        let moves = |name: &str| moving.iter().any(|one| one == name);
        let components = old.libraries.iter().chain(&old.tools).filter(|(name, _)| moves(name));
        let freed: Vec<&String> =
            components.flat_map(|(_, one)| &one.packages).filter(|id| !old.toolchain.contains(id)).collect();
        let mut packages = self.lock.packages(old.package_ids().filter(|id| !freed.contains(id)));
        packages.retain(|one| {
            let is_gcc = ["gcc", "gxx", "libgcc", "libstdcxx"].iter().any(|start| one.name.starts_with(start));
            !(moves(&one.name) || is_gcc && moves("gcc") || one.name.starts_with("cuda-") && moves("cuda"))
        });
        let libraries = old.libraries.iter().filter(|(name, _)| !moves(name));
        Pins {
            cuda: if moves("cuda") { None } else { Some(old.cuda.clone()) },
            libraries: libraries.map(|(name, one)| (name.clone(), one.version.clone())).collect(),
            packages,
        }
    }

    async fn resolve(&mut self, config: &Config, slot: &Slot, near: &[Resolution]) -> Result<Resolution> {
        let request = Request { config, platform: slot.platform, build: slot.build };
        request.check_tables()?;
        if self.update == Update::Never {
            return Err(self.stale(format!("it has no resolution that satisfies `{}` on {}", slot.name, slot.platform)));
        }
        self.index.cutoff = config.exclude_newer.map(|date| date.as_millisecond());
        let date = config.exclude_newer.map(|date| date.to_string());
        let same_date = self
            .lock
            .resolutions
            .iter()
            .filter(|one| one.slot == *slot)
            .chain(near)
            .next()
            .is_none_or(|one| one.exclude_newer == date);
        let pins = if same_date || date.is_none() { self.pins(slot, near) } else { Pins::default() };
        resolve(Query { request, fetcher: self.fetcher, index: &self.index }, &slot.name, &pins, &mut self.lock).await
    }

    /// Resolves one set of requirements for each of its platforms.
    async fn lock_selection(
        &mut self,
        selection: &Selection,
        done: &mut Vec<Resolution>,
        gaps: &mut Vec<Slot>,
    ) -> Result<()> {
        let config = self.configure(selection).await?;
        let name = selection.name();
        let mut platforms: BTreeSet<Platform> = config.platforms.iter().copied().collect();
        if platforms.is_empty() {
            // Keep the platforms that were locked on other machines.
            let theirs = self.lock.resolutions.iter().filter(|one| !one.extra && one.slot.name == name);
            platforms.extend(theirs.map(|one| one.slot.build).chain([Platform::here()]));
        }
        for platform in platforms {
            let slot = |build| Slot { name: name.clone(), platform, build };
            let mut slots = Vec::new();
            if platform == Platform::ArmLinux && !config.platforms.is_empty() {
                slots.push(slot(Platform::X86Linux));
            }
            slots.push(slot(platform));
            let mut errors = Vec::new();
            let mut served = false;
            let mut moved = false;
            slots.sort_by_key(|slot| self.lock.unavailable.contains(slot));
            for slot in slots {
                let request = Request { config: &config, platform, build: slot.build };
                let kept = self.lock.resolutions.iter().find(|one| one.slot == slot && request.is_exactly(one));
                if let Some(kept) = kept
                    && !matches!(self.update, Update::Newest(_))
                {
                    done.push(Resolution { extra: false, ..kept.clone() });
                } else if !selection.overlays.is_empty() && done.iter().any(|one| request.is_met_by(one)) {
                    // An overlay shares any resolution that already satisfies it.
                } else if !moved && self.lock.unavailable.contains(&slot) && (served || !selection.overlays.is_empty())
                {
                    gaps.push(slot);
                    continue;
                } else {
                    match self.resolve(&config, &slot, done).await {
                        Ok(resolution) => done.push(resolution),
                        Err(error) if error.kind() == Kind::Invalid => {
                            gaps.push(slot.clone());
                            errors.push((slot, error));
                            continue;
                        }
                        Err(error) => return Err(error),
                    }
                    moved = true;
                }
                served = true;
            }
            if !served && !errors.is_empty() {
                let (_, first) = errors.remove(0);
                let others = errors.iter().filter(|(_, other)| other.to_string() != first.to_string());
                return Err(others.fold(first.clone(), |error, (slot, other)| {
                    error.help(format!("building on {} fails too: {other}\n{}", slot.build, other.output()).trim_end())
                }));
            }
            for (slot, error) in errors {
                ui::warn(invalid!("`{name}` for {platform} cannot be built on {}: {error}", slot.build));
            }
        }
        Ok(())
    }

    /// Locks the manifest, each variant and each of the project's overlays.
    pub async fn lock_project(&mut self) -> Result<()> {
        let mut done = Vec::new();
        let mut gaps = Vec::new();
        if self.update != Update::Never
            && let Some(damage) = self.damage.take()
        {
            ui::warn(damage.help("it is solved again, with the pins that remain"));
        }
        if let Update::Newest(names) = &self.update {
            let old = self.old.as_ref().unwrap_or(&self.lock);
            let components = old.resolutions.iter().flat_map(|one| one.libraries.keys().chain(one.tools.keys()));
            let known: Vec<&str> = components
                .chain(old.inputs.keys())
                .chain(old.packages.values().map(|one| &one.name))
                .map(String::as_str)
                .chain(["cuda", "gcc"])
                .collect();
            if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
                return Err(invalid!("the lock has no `{name}` to update").suggest(name, crate::base::unique(known)));
            }
        }
        self.lock_selection(&Selection::default(), &mut done, &mut gaps).await?;
        let variants = self.project.configure(&Selection::default())?.variants;
        for variant in &variants {
            let selection = Selection { variant: Some(variant.clone()), ..Selection::default() };
            let locked = self.lock_selection(&selection, &mut done, &mut gaps).await;
            locked.map_err(|error| error.context(format!("variant `{variant}`")))?;
        }
        for overlay in
            self.project.overlay_names().into_iter().filter(|name| !variants.contains(name) && name != "default")
        {
            let selection = Selection { overlays: vec![overlay.clone()], ..Selection::default() };
            match self.lock_selection(&selection, &mut done, &mut gaps).await {
                // An overlay may make sense only on top of another.
                Err(error) if error.kind() == Kind::Invalid && self.project.stacks(&overlay) => {}
                Err(error) if error.kind() == Kind::Invalid => {
                    ui::warn(error.context(format!("overlay `{overlay}` is left out of the lock")))
                }
                other => other?,
            }
        }
        let extras: Vec<Resolution> = self
            .lock
            .resolutions
            .drain(..)
            .filter(|one| one.extra && !one.source.is_empty() && !done.iter().any(|new| new.slot == one.slot))
            .collect();
        done.extend(extras);
        self.lock.resolutions = done;
        self.lock.unavailable = gaps;
        self.lock.inputs.retain(|key, _| self.used_inputs.contains(key));
        Ok(())
    }

    /// The resolution to build with. The lock is written or extended if none fits.
    pub async fn resolution(
        &mut self,
        config: &Config,
        selection: &Selection,
        platform: Platform,
    ) -> Result<Resolution> {
        let slot = Slot {
            name: selection.name(),
            platform,
            build: if platform.can_be_built() { Platform::here() } else { platform },
        };
        let request = Request { config, platform, build: slot.build };
        let listed =
            config.platforms.contains(&platform) || config.platforms.is_empty() && platform == Platform::here();
        let is_plain = listed && selection.is_plain();
        let base = Selection { variant: selection.variant.clone(), ..Selection::default() }.name();
        let find = |lock: &Lock| {
            let fitting = lock.resolutions.iter().filter(|one| {
                if is_plain { one.slot == slot && request.is_exactly(one) } else { request.is_met_by(one) }
            });
            fitting.min_by_key(|one| (one.extra, one.slot.name != slot.name, one.slot.name != base)).cloned()
        };
        // A build that may not repair the lock only warns, since the damage may not affect it.
        if self.update == Update::Never
            && let Err(damage) = self.check_is_whole()
        {
            ui::warn(damage);
        }
        if let Some(found) = find(&self.lock)
            && (self.damage.is_none() || self.update == Update::Never)
        {
            return Ok(found);
        }
        request.check_tables()?;
        match Box::pin(self.lock_project()).await {
            // The command line may be what makes the project work.
            Err(error) if error.kind() == Kind::Invalid && !is_plain => {}
            other => other?,
        }
        if let Some(found) = find(&self.lock) {
            return Ok(found);
        }
        let near: Vec<Resolution> = self.lock.resolutions.iter().filter(|one| one.slot.name == base).cloned().collect();
        let mut found = self.resolve(config, &slot, &near).await?;
        if is_plain {
            self.lock.unavailable.retain(|gap| *gap != slot);
        } else {
            let taken = |name: &String| self.lock.resolutions.iter().any(|one| one.slot.name == *name);
            let mut names = (1..).map(|count| format!("{}#{count}", slot.name));
            found.slot.name = names.find(|name| !taken(name)).unwrap_or_default();
            found.extra = true;
        }
        self.lock.resolutions.push(found.clone());
        Ok(found)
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

    /// Writes the lock if it changed, and prints the changes.
    pub fn save(&mut self) -> Result<bool> {
        if !self.has_changed()? {
            return Ok(false);
        }
        self.lock.write(&self.project.root)?;
        for (verb, change) in super::changes::between(&self.old.take().unwrap_or_default(), &self.lock) {
            ui::status(verb, change);
        }
        ui::status("Wrote", FILE);
        self.old = Some(self.lock.clone());
        Ok(true)
    }
}
