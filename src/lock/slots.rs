//! Which resolutions a project's lock has, and which of them a build uses.

use std::collections::BTreeSet;

use super::format::{Drivers, Resolution, Slot};
use super::rules::LockRequest;
use super::update::{Locker, Update};
use crate::base::{Error, Kind, Platform, Result, ui};
use crate::config::{Config, Selection};

/// The lock's resolutions and its unavailable slots, as they are gathered.
#[derive(Default)]
struct Gathered {
    resolutions: Vec<Resolution>,
    gaps: Vec<Slot>,
}

/// The first error, with what is different about the others.
fn no_way_to_build(first: &Error, others: &[(Slot, Error)]) -> Error {
    let others = others.iter().filter(|(_, other)| other.to_string() != first.to_string());
    others.fold(first.clone(), |error, (slot, other)| {
        error.help(format!("building on {} fails too: {other}\n{}", slot.build, other.output()).trim_end())
    })
}

impl Locker<'_> {
    fn is_updating(&self) -> bool {
        matches!(self.update, Update::Newest(_))
    }

    fn platforms(&self, config: &Config, name: &str) -> BTreeSet<Platform> {
        if !config.platforms.is_empty() {
            return config.platforms.iter().copied().collect();
        }
        // Keep the platforms that were locked on other machines.
        let theirs = self.lock.resolutions.iter().filter(|one| !one.extra && one.slot.name == name);
        theirs.map(|one| one.slot.build).chain([Platform::here()]).collect()
    }

    /// An overlay shares any resolution that satisfies it. One that is new must satisfy its tables too.
    fn can_share(&self, request: LockRequest, one: &Resolution) -> bool {
        let is_old = || !self.is_updating() && self.old.as_ref().is_some_and(|old| old.resolutions.contains(one));
        request.is_met_by(one) && (is_old() || self.drift(request, one).is_empty())
    }

    /// Locks a configuration for one platform, from each that can build for it. One of those must succeed.
    async fn lock_platform(
        &mut self,
        config: &Config,
        selection: &Selection,
        platform: Platform,
        all: &mut Gathered,
    ) -> Result<()> {
        let (name, is_overlay) = (selection.name(), !selection.overlays.is_empty());
        let cross = (platform == Platform::ArmLinux && !config.platforms.is_empty()).then_some(Platform::X86Linux);
        let slot = |build| Slot { name: name.clone(), platform, build };
        let mut slots: Vec<Slot> = cross.into_iter().chain([platform]).map(slot).collect();
        slots.sort_by_key(|slot| self.lock.unavailable.contains(slot));
        let (mut errors, mut is_served, mut has_moved) = (Vec::new(), false, false);
        for slot in slots {
            let request = LockRequest::new(config, platform, slot.build);
            let kept = self.lock.resolutions.iter().find(|one| one.slot == slot && request.is_exactly(one));
            let resolution = match kept.filter(|_| !self.is_updating()) {
                Some(kept) => {
                    super::faults::avoidable(request, kept).into_iter().for_each(ui::warn);
                    Resolution { extra: false, ..kept.clone() }
                }
                None if is_overlay && all.resolutions.iter().any(|one| self.can_share(request, one)) => {
                    is_served = true;
                    continue;
                }
                None if !has_moved && self.lock.unavailable.contains(&slot) && (is_served || is_overlay) => {
                    all.gaps.push(slot);
                    continue;
                }
                None => match self.resolve(config, &slot, &all.resolutions).await {
                    Ok(resolution) => {
                        has_moved = true;
                        resolution
                    }
                    Err(error) if error.kind() == Kind::Invalid => {
                        all.gaps.push(slot.clone());
                        errors.push((slot, error));
                        continue;
                    }
                    Err(error) => return Err(error),
                },
            };
            self.drift(request, &resolution).into_iter().for_each(ui::warn);
            all.resolutions.push(resolution);
            is_served = true;
        }
        if let Some(((_, first), others)) = errors.split_first().filter(|_| !is_served) {
            return Err(no_way_to_build(first, others));
        }
        for (slot, error) in errors {
            ui::warn(invalid!("`{name}` for {platform} cannot be built on {}: {error}", slot.build));
        }
        Ok(())
    }

    async fn lock_selection(&mut self, selection: &Selection, all: &mut Gathered) -> Result<()> {
        let config = self.configure(selection).await?;
        for platform in self.platforms(&config, &selection.name()) {
            self.lock_platform(&config, selection, platform, all).await?;
        }
        Ok(())
    }

    fn check_names_to_update(&self) -> Result<()> {
        let Update::Newest(names) = &self.update else { return Ok(()) };
        let old = self.old.as_ref().unwrap_or(&self.lock);
        let components = old.resolutions.iter().flat_map(|one| one.libraries.keys().chain(one.tools.keys()));
        let packages = old.packages.values().map(|one| &one.name);
        let known = components.chain(packages).cloned().chain(old.input_names()).chain(strings!["cuda", "gcc"]);
        let known = crate::base::unique(known);
        match names.iter().find(|name| !known.contains(name)) {
            Some(name) => {
                Err(invalid!("the lock has no `{name}` to update").suggest(name, known.iter().map(String::as_str)))
            }
            None => Ok(()),
        }
    }

    /// Locks the manifest, each variant and each of the project's overlays.
    pub async fn lock_project(&mut self) -> Result<()> {
        let mut all = Gathered::default();
        if self.update != Update::Never
            && let Some(damage) = self.damage.take()
        {
            ui::warn(damage.help("it is solved again, with the pins that remain"));
        }
        self.check_names_to_update()?;
        self.lock_selection(&Selection::default(), &mut all).await?;
        let variants = self.project.configure(&Selection::default())?.variants;
        for variant in &variants {
            let selection = Selection { variant: Some(variant.clone()), ..Selection::default() };
            let locked = self.lock_selection(&selection, &mut all).await;
            locked.map_err(|error| error.context(format!("variant `{variant}`")))?;
        }
        for overlay in
            self.project.overlay_names().into_iter().filter(|name| !variants.contains(name) && name != "default")
        {
            let selection = Selection { overlays: vec![overlay.clone()], ..Selection::default() };
            match self.lock_selection(&selection, &mut all).await {
                // An overlay may make sense only on top of another.
                Err(error) if error.kind() == Kind::Invalid && self.project.stacks(&overlay) => {}
                Err(error) if error.kind() == Kind::Invalid => {
                    ui::warn(error.context(format!("overlay `{overlay}` is left out of the lock")))
                }
                other => other?,
            }
        }
        let mut extras = std::mem::take(&mut self.lock.resolutions);
        extras.retain(|one| one.extra && !one.is_stale && !all.resolutions.iter().any(|new| new.slot == one.slot));
        self.lock.resolutions = [all.resolutions, extras].concat();
        self.lock.unavailable = all.gaps;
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
        let build = platform.builder();
        let request = LockRequest::new(config, platform, build);
        let mut found = self.find_or_add(request, selection).await?;
        // A lock may record the drivers of the declared libraries alone.
        if !found.libraries.is_empty() {
            let Drivers { cubin, ptx } = request.drivers(&found);
            found.drivers = Drivers { cubin: cubin.max(found.drivers.cubin), ptx: ptx.max(found.drivers.ptx) };
        }
        self.drift(request, &found).into_iter().for_each(ui::warn);
        Ok(found)
    }

    async fn find_or_add(&mut self, request: LockRequest<'_>, selection: &Selection) -> Result<Resolution> {
        let LockRequest { config, platform, build, .. } = request;
        let slot = Slot { name: selection.name(), platform, build };
        let is_listed =
            config.platforms.contains(&platform) || config.platforms.is_empty() && platform == Platform::here();
        let is_plain = is_listed && selection.is_plain();
        let base = Selection { variant: selection.variant.clone(), ..Selection::default() }.name();
        let find = |resolutions: &[Resolution]| {
            let fitting = resolutions.iter().filter(|one| {
                if is_plain { one.slot == slot && request.is_exactly(one) } else { request.is_met_by(one) }
            });
            fitting.min_by_key(|one| (one.extra, one.slot.name != slot.name, one.slot.name != base)).cloned()
        };
        if self.update == Update::Never {
            self.check_is_whole()?;
        }
        if let Some(found) = find(&self.lock.resolutions).filter(|_| self.damage.is_none()) {
            return Ok(found);
        }
        request.check_before_solving(&self.lock.resolutions)?;
        // An input that is overridden may be out of reach, and the lock is not written anyway.
        if selection.input_overrides.is_empty() {
            match Box::pin(self.lock_project()).await {
                // The command line may be what makes the project work.
                Err(error) if error.kind() == Kind::Invalid && !is_plain => {}
                other => other?,
            }
            if let Some(found) = find(&self.lock.resolutions) {
                return Ok(found);
            }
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
}
