//! Which caches a build uses, and whom it trusts, from the command line, the manifest and the user's configuration.

use std::path::Path;

use super::Caches;
use super::signing::{PublicKey, SecretKey};
use crate::base::Result;
use crate::config::{CacheConfig, RemoteConfig, Settings};

/// What the command line says.
#[derive(Default)]
pub struct Choice<'a> {
    pub signed: &'a [String],
    pub unsigned: &'a [String],
    pub trusted_keys: &'a [String],
    pub secret_key: Option<&'a Path>,
    /// To the first cache.
    pub push: bool,
    pub cluster: Option<RemoteConfig>,
}

impl Choice<'_> {
    /// The command line's caches come first, then the project's, then the user's, and last a cluster's.
    fn configs(&self, project: &[CacheConfig], settings: &Settings) -> Result<Vec<CacheConfig>> {
        let named = |url: &str| CacheConfig::new(url, ".".as_ref());
        let mut all = Vec::new();
        for (urls, unsigned) in [(self.signed, false), (self.unsigned, true)] {
            for url in urls {
                all.push(CacheConfig { unsigned, ..named(url)? });
            }
        }
        all.extend(project.iter().chain(&settings.caches).cloned());
        // To have a cluster run steps is to trust it, so its cache needs no signatures.
        if let Some(cluster @ RemoteConfig { url: Some(url), instance, .. }) = &self.cluster {
            all.push(CacheConfig {
                unsigned: true,
                remote: Some(cluster.clone()),
                ..named(&format!("{url}{instance}"))?
            });
        }
        let mut all = CacheConfig::merge(all);
        if let Some(key) = self.secret_key {
            for cache in &mut all {
                cache.key = Some(key.to_owned());
            }
        }
        if self.push {
            all.first_mut().ok_or_else(|| invalid!("there is no cache to push to").help("add --cache URL"))?.push =
                true;
        }
        Ok(all)
    }

    pub fn open(&self, project: &[CacheConfig], settings: &Settings, offline: bool) -> Result<Caches> {
        let mut caches = Caches::open(&self.configs(project, settings)?, settings, offline)?;
        for key in self.trusted_keys {
            caches.trust.vouch_for(key.parse::<PublicKey>().map_err(|error| error.context("--trust"))?.to_string());
        }
        if let Some(file) = self.secret_key {
            caches.trust.vouch_for(SecretKey::read(file)?.public().to_string());
        }
        for backend in caches.backends.iter().filter(|backend| backend.config.push) {
            backend.check_can_push()?;
        }
        Ok(caches)
    }
}
