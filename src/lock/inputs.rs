//! Pins `[inputs]`. A `path` input is read where it lies, and needs no pin.

use super::format::{Lock, LockedInput};
use crate::base::{Result, Version};
use crate::config::Input;
use crate::fetch::{Fetcher, crates};

fn request(input: &Input) -> Option<String> {
    match input {
        Input::Path(_) => None,
        Input::Crate { name, .. } => Some(format!("crate {name}")),
    }
}

impl Lock {
    /// The key and the pin that serve `input`. Overlays may point one name at several places.
    pub fn input(&self, name: &str, input: &Input) -> Option<(&String, &LockedInput)> {
        self.inputs.iter().find(|(key, locked)| {
            let version = || Version::leading(&self.packages[&locked.package].version);
            key.split('#').next() == Some(name)
                && Some(&locked.request) == request(input).as_ref()
                && !matches!(input, Input::Crate { version: wanted, .. } if !wanted.allows(&version()))
        })
    }

    pub fn serves(&self, name: &str, input: &Input) -> bool {
        request(input).is_none() || self.input(name, input).is_some()
    }

    /// Pins `input` unless it is pinned, and returns its key.
    pub async fn pin_input(&mut self, fetcher: &Fetcher, name: &str, input: &Input) -> Result<Option<String>> {
        if let Some((key, _)) = self.input(name, input) {
            return Ok(Some(key.clone()));
        }
        let (package, Some(request)) = (
            match input {
                Input::Path(_) => return Ok(None),
                Input::Crate { name, version } => crates::pin(fetcher, name, version).await?,
            },
            request(input),
        ) else {
            return Ok(None);
        };
        let mut keys = [name.to_owned()].into_iter().chain((2..).map(|count| format!("{name}#{count}")));
        let key = keys.find(|key| !self.inputs.contains_key(key)).unwrap_or_default();
        self.inputs.insert(key.clone(), LockedInput { request, package: package.id() });
        self.add([package]);
        Ok(Some(key))
    }
}
