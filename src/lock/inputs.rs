//! Pins `[inputs]`. A `path` input is read in place, and needs no pin.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;

use super::format::{Lock, LockedInput};
use crate::base::Result;
use crate::config::{Config, Input, Location};
use crate::fetch::{Fetcher, Package, Registry, crates};

/// Identifies an input in the lock. A pin is reused only while this is unchanged.
fn request(input: &Input) -> Option<String> {
    match &input.location {
        Location::Path(_) => None,
        Location::Crate { name, .. } => Some(format!("crate {name}")),
        Location::Git { address, reference } => Some(format!("git {address} {reference}")),
        Location::Url { url, .. } => Some(format!("url {url}")),
    }
}

fn accepts(input: &Input, package: &Package) -> bool {
    match &input.location {
        Location::Crate { version, .. } => version.allows(&package.numbers()),
        Location::Url { sha256, .. } => sha256.is_none_or(|sha256| sha256 == package.sha256),
        _ => true,
    }
}

/// The input that a key of the lock pins. Overlays may point one input at several places, and the later ones have the
/// keys `NAME#2` and so on.
fn route(key: &str) -> &str {
    key.split_once('#').map_or(key, |(route, _)| route)
}

/// The names by which `--update` reaches a pin. `a:b:c` has `a`, `a:b`, `b`, `b:c`, `c` and itself.
fn update_names(key: &str) -> Vec<String> {
    let parts: Vec<&str> = route(key).split(':').collect();
    let ranges = (0..parts.len()).flat_map(|start| (start..parts.len()).map(move |end| start..=end));
    ranges.map(|range| parts[range].join(":")).collect()
}

impl Lock {
    /// The pins that could serve `input`, under any key.
    fn fitting_pins(&self, input: &Input) -> impl Iterator<Item = (&String, &Package)> {
        let request = request(input);
        let pins = self.inputs.iter().filter(move |(_, pin)| Some(&pin.request) == request.as_ref());
        pins.map(|(key, pin)| (key, &self.packages[&pin.package])).filter(|(_, package)| accepts(input, package))
    }

    /// The key and the pin that serve an input.
    pub fn input(&self, name: &str, input: &Input) -> Option<(&String, &Package)> {
        self.fitting_pins(input).find(|(key, _)| route(key) == input.followed.as_deref().unwrap_or(name))
    }

    pub fn serves(&self, name: &str, input: &Input) -> bool {
        request(input).is_none() || self.input(name, input).is_some()
    }

    /// The first release pinned a shared project's inputs once for each route to it, and its locks stay valid.
    pub(super) fn pins_of_other_routes(&self, config: &Config) -> Vec<String> {
        let is_other_route = |(key, pin): &(&String, &LockedInput)| {
            let real = config.real_name(route(key));
            real != route(key) && config.inputs.get(&real).and_then(request).as_ref() == Some(&pin.request)
        };
        self.inputs.iter().filter(is_other_route).map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn input_names(&self) -> impl Iterator<Item = String> {
        self.inputs.keys().flat_map(|key| update_names(key))
    }

    /// Drops the pins of these inputs, of their inputs, and of all that shared one of those.
    pub(super) fn unpin_inputs(&mut self, names: &[String]) {
        let named = self.inputs.iter().filter(|(key, _)| update_names(key).iter().any(|name| names.contains(name)));
        let identity = |pin: &LockedInput| (pin.request.clone(), self.packages[&pin.package].sha256.0);
        let freed: BTreeSet<_> = named.map(|(_, pin)| identity(pin)).collect();
        self.inputs.retain(|_, pin| !freed.contains(&identity(pin)));
    }

    /// Whether the pin of a git input is known to hold Git LFS pointers in place of files.
    pub(super) fn pins_pointers(&self, fetcher: &Fetcher, name: &str, input: &Input) -> Result<bool> {
        let pin = self.input(name, input).filter(|(_, package)| package.source == Registry::Git);
        pin.map_or(Ok(false), |(_, package)| fetcher.has_pointers(package))
    }

    /// Gives a pinned commit its Git LFS content, and unpins a crate that was published after `cutoff`.
    pub(super) async fn mend_input(
        &mut self,
        fetcher: &Fetcher,
        name: &str,
        input: &Input,
        cutoff: Option<Timestamp>,
    ) -> Result<()> {
        let Some((_, old)) = self.input(name, input) else { return Ok(()) };
        let id = old.id();
        if self.pins_pointers(fetcher, name, input)? {
            let new = fetcher.pin_git(&old.name, &old.path, &old.version, None).await?;
            self.inputs.values_mut().filter(|pin| pin.package == id).for_each(|pin| pin.package = new.id());
            self.packages.insert(new.id(), new);
        } else if let Some(cutoff) = cutoff.filter(|_| old.source == Registry::Crates)
            && !crates::is_in_time(fetcher, old, cutoff).await?
        {
            self.inputs.retain(|_, pin| pin.package != id);
        }
        Ok(())
    }

    /// Pins `input` unless it is pinned, and returns its key. `in_use` are the keys that this configuration has so far.
    pub async fn pin_input(
        &mut self,
        fetcher: &Fetcher,
        name: &str,
        input: &Input,
        in_use: &BTreeSet<String>,
        cutoff: Option<Timestamp>,
    ) -> Result<Option<String>> {
        if let Some((key, _)) = self.input(name, input) {
            return Ok(Some(key.clone()));
        }
        // Two routes to one place share a pin, or a branch that moved in between would be built twice.
        let shared = self.fitting_pins(input).min_by_key(|(key, _)| !in_use.contains(*key));
        let package = match (shared, &input.location) {
            (_, Location::Path(_)) => return Ok(None),
            (Some((_, package)), _) => package.clone(),
            (_, Location::Crate { name, version }) => crates::pin(fetcher, name, version, cutoff).await?,
            (_, Location::Git { address, reference }) => fetcher.pin_git(name, address, reference, None).await?,
            (_, Location::Url { url, .. }) => {
                let describe = |sha256, size| Package::new(Registry::Url, name, "0", url.to_string(), size, sha256);
                fetcher.pin_download(url, describe).await?
            }
        };
        if !accepts(input, &package) {
            return Err(failed!("input `{name}` has the SHA-256 {}, not the manifest's", package.sha256)
                .help("check the URL and the hash"));
        }
        let mut keys = [name.to_owned()].into_iter().chain((2..).map(|count| format!("{name}#{count}")));
        let key = keys.find(|key| !self.inputs.contains_key(key)).unwrap_or_default();
        self.inputs
            .insert(key.clone(), LockedInput { request: request(input).unwrap_or_default(), package: package.id() });
        self.packages.insert(package.id(), package);
        Ok(Some(key))
    }

    /// The directory of an input's files, which are fetched if needed.
    pub async fn input_folder(&self, fetcher: &Fetcher, config: &Config, name: &str) -> Result<PathBuf> {
        let input = &config.inputs[name];
        match (&input.location, self.input(name, input)) {
            (Location::Path(path), _) => dunce::canonicalize(config.root.join(path)).map_err(|error| {
                invalid!("cannot read input `{name}`: {error}")
                    .at(&input.origin, "")
                    .help("its path is relative to the manifest's directory")
            }),
            (_, Some((_, package))) => fetcher.input(package).await,
            (_, None) => Err(failed!("input `{name}` is not in the lock")),
        }
    }
}
