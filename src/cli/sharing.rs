//! The options that name caches and keys, for every command that builds.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::base::{Result, ui};
use crate::cache::{Backend, Caches, PublicKey, SecretKey};
use crate::config::{CacheConfig, Config};
use crate::store::Id;

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Caches")]
pub struct Sharing {
    /// Read from a cache: a folder, https://HOST/PATH, s3://BUCKET/PATH or grpcs://HOST/INSTANCE
    #[arg(long = "cache", value_name = "URL")]
    pub caches: Vec<String>,
    /// Accept records that this public key signed, also as inputs of what you push
    #[arg(long, value_name = "KEY")]
    trust: Vec<String>,
    /// Sign pushes with the secret key in FILE
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Read from this cache, and accept its records unsigned
    #[arg(long, value_name = "URL")]
    allow_unsigned: Vec<String>,
    /// Push the results to the first cache
    #[arg(long)]
    push: bool,
    #[command(flatten)]
    remote: super::remote::Remote,
}

impl Sharing {
    /// The same, with whole paths.
    pub fn for_any_folder(&self) -> Result<Self> {
        let mut whole = Self { key: self.key.as_ref().map(std::path::absolute).transpose()?, ..self.clone() };
        for folder in whole.caches.iter_mut().chain(&mut whole.allow_unsigned).filter(|one| !one.contains("://")) {
            *folder = std::path::absolute(&folder)?.display().to_string();
        }
        Ok(whole)
    }

    /// The command line's caches come first, then the project's, then the user's, and last a cluster's.
    pub fn open(&self, context: &Context, config: Option<&Config>) -> Result<Arc<Caches>> {
        let fetcher = context.fetcher()?;
        if let Some(caches) = fetcher.caches.get() {
            return Ok(caches.clone());
        }
        let named = self.caches.iter().map(|url| (url, false)).chain(self.allow_unsigned.iter().map(|url| (url, true)));
        let named: Vec<CacheConfig> = named
            .map(|(url, unsigned)| Ok(CacheConfig { unsigned, ..CacheConfig::new(url, ".".as_ref())? }))
            .collect::<Result<_>>()?;
        let project = config.into_iter().flat_map(|config| config.caches.clone());
        let users = fetcher.settings.caches.iter().cloned().chain(self.remote.as_cache(&fetcher.settings.remote)?);
        let mut all = CacheConfig::merge(named.into_iter().chain(project).chain(users));
        for (at, cache) in all.iter_mut().enumerate() {
            cache.key = self.key.clone().or(cache.key.take());
            cache.push |= self.push && at == 0;
        }
        if self.push && all.is_empty() {
            return Err(invalid!("there is no cache to push to").help("add --cache URL"));
        }
        let mut caches = Caches::open(&all, &fetcher.settings, fetcher.net.offline)?;
        for key in &self.trust {
            caches.trust.vouch_for(key.parse::<PublicKey>().map_err(|error| error.context("--trust"))?.to_string());
        }
        if let Some(file) = &self.key {
            caches.trust.vouch_for(SecretKey::read(file)?.public().to_string());
        }
        caches.backends.iter().filter(|backend| backend.config.push).try_for_each(Backend::check_can_push)?;
        Ok(fetcher.caches.get_or_init(|| Arc::new(caches)).clone())
    }

    /// A build that succeeded stays a success if its push fails.
    pub async fn push(&self, context: &Context, records: &[Id]) -> Result<()> {
        let (caches, store) = (self.open(context, None)?, &context.fetcher()?.store);
        for backend in caches.backends.iter().filter(|backend| backend.config.push && !backend.is_down()) {
            match caches.push(backend, store, records).await {
                Ok(pushed) => pushed.report(backend),
                Err(error) => ui::warn(error.context(format!("cannot push to {backend}"))),
            }
        }
        Ok(())
    }
}
