//! Pins `[inputs]`. A `path` input is read in place, and needs no pin.

use std::path::PathBuf;

use super::format::{Lock, LockedInput};
use crate::base::{Result, Spanned, Version};
use crate::config::{Config, Input};
use crate::fetch::{Fetcher, Package, Registry, crates};

/// Identifies an input in the lock. A pin is reused only while this is unchanged.
fn request(input: &Input) -> Option<String> {
    match input {
        Input::Path(_) => None,
        Input::Crate { name, .. } => Some(format!("crate {name}")),
        Input::Git { address, reference } => Some(format!("git {address} {reference}")),
        Input::Url { url, .. } => Some(format!("url {url}")),
    }
}

fn accepts(input: &Input, package: &Package) -> bool {
    match input {
        Input::Crate { version, .. } => version.allows(&Version::leading(&package.version)),
        Input::Url { sha256, .. } => sha256.is_none_or(|sha256| sha256 == package.sha256),
        _ => true,
    }
}

impl Lock {
    /// The key and the pin that serve `input`. Overlays may point one name at several places.
    fn input(&self, name: &str, input: &Input) -> Option<(&String, &Package)> {
        let pins = self
            .inputs
            .iter()
            .filter(|(key, pin)| key.split('#').next() == Some(name) && Some(&pin.request) == request(input).as_ref());
        pins.map(|(key, pin)| (key, &self.packages[&pin.package])).find(|(_, package)| accepts(input, package))
    }

    pub fn serves(&self, name: &str, input: &Input) -> bool {
        request(input).is_none() || self.input(name, input).is_some()
    }

    /// Pins `input` unless it is pinned, and returns its key.
    pub async fn pin_input(&mut self, fetcher: &Fetcher, name: &str, input: &Input) -> Result<Option<String>> {
        if let Some((key, _)) = self.input(name, input) {
            return Ok(Some(key.clone()));
        }
        let package = match input {
            Input::Path(_) => return Ok(None),
            Input::Crate { name, version } => crates::pin(fetcher, name, version).await?,
            Input::Git { address, reference } => fetcher.pin_git(name, address, reference).await?,
            Input::Url { url, .. } => {
                fetcher
                    .pin_download(url, |sha256, size| {
                        Package::new(Registry::Url, name, "0", url.to_string(), size, sha256)
                    })
                    .await?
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
        self.add([package]);
        Ok(Some(key))
    }

    /// The directory of an input's files, which are fetched if needed.
    pub async fn input_folder(&self, fetcher: &Fetcher, config: &Config, name: &str) -> Result<PathBuf> {
        let input: &Spanned<Input> = &config.inputs[name];
        match (&input.value, self.input(name, input)) {
            (Input::Path(path), _) => std::fs::canonicalize(config.root.join(path)).map_err(|error| {
                invalid!("cannot read input `{name}`: {error}")
                    .at(&input.origin, "")
                    .help("its path is relative to the manifest's directory")
            }),
            (_, Some((_, package))) => fetcher.input(package).await,
            (_, None) => Err(failed!("input `{name}` is not in the lock")),
        }
    }
}
