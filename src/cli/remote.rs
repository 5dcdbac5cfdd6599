//! The options that name a Remote Execution cluster, for every command that builds.

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::Relaxed;

use clap::Args;
use serde::{Deserialize, Serialize};

use crate::base::{Result, guard, ui};
use crate::config::{CacheConfig, RemoteConfig};
use crate::exec::Engine;

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Remote execution")]
#[serde(default)]
pub struct Remote {
    /// Run steps on this cluster too: grpc://HOST:PORT or grpcs://HOST
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// The cluster's instance
    #[arg(long, value_name = "NAME")]
    remote_instance: Option<String>,
    /// Leave this machine's cores for the steps that fail there
    #[arg(long)]
    remote_only: bool,
    /// Send a header with each request, such as a token
    #[arg(long, value_name = "NAME=VALUE")]
    remote_header: Vec<String>,
    /// Ask for workers with this platform property
    #[arg(long, value_name = "NAME=VALUE")]
    remote_property: Vec<String>,
    /// How many steps may be on the cluster at once [default: 64]
    #[arg(long, value_name = "N")]
    remote_jobs: Option<NonZeroU32>,
    /// Ignore the cluster in your configuration
    #[arg(long, conflicts_with_all = ["remote", "remote_only"])]
    no_remote: bool,
}

fn pairs(flag: &str, texts: &[String]) -> Result<Vec<(String, String)>> {
    let pair = |text: &String| {
        let (name, value) = text.split_once('=').ok_or_else(|| invalid!("{flag} takes NAME=VALUE"))?;
        Ok((name.trim().to_owned(), value.to_owned()))
    };
    texts.iter().map(pair).collect()
}

impl Remote {
    /// The cluster as a cache. To have it run steps is to trust it, so it needs no signatures.
    pub fn as_cache(&self, usual: &RemoteConfig) -> Result<Option<CacheConfig>> {
        let mut config = match &self.remote {
            Some(text) => usual.aimed_at(&RemoteConfig::address(text).map_err(|error| error.context("--remote"))?),
            None => usual.clone(),
        };
        let Some(url) = config.url.clone().filter(|_| !self.no_remote) else {
            let is_asked = self.remote_only || self.remote_instance.is_some() || !self.remote_header.is_empty();
            let error = invalid!("there is no cluster to use").help("add --remote URL, or `url` under [remote]");
            return if is_asked && !self.no_remote { Err(error) } else { Ok(None) };
        };
        config.instance = self.remote_instance.clone().unwrap_or(config.instance);
        config.only |= self.remote_only;
        config.jobs = self.remote_jobs.map_or(config.jobs, |jobs| jobs.get() as usize);
        config.headers.extend(pairs("--remote-header", &self.remote_header)?);
        config.properties.extend(pairs("--remote-property", &self.remote_property)?);
        let cache = CacheConfig::new(&format!("{url}{}", config.instance), ".".as_ref())?;
        Ok(Some(CacheConfig { unsigned: true, remote: Some(config), ..cache }))
    }
}

/// Offers the cluster's cache the objects and targets that were just made. Returns all the bytes sent to it so far.
pub async fn share(engine: &Engine) -> u64 {
    let Some(cluster) = &engine.cluster else { return 0 };
    let backends =
        engine.caches.backends.iter().filter(|backend| backend.config.remote.is_some() && !backend.is_down());
    for backend in backends.filter(|backend| cluster.client.config.push && !backend.config.push) {
        let finished = guard(&engine.finished).clone();
        match engine.caches.push_only(backend, &engine.store, finished).await {
            Ok(pushed) => pushed.report_left_out(),
            Err(_) if backend.is_down() => {}
            Err(error) => ui::warn(
                error
                    .context(format!("cannot push to {backend}"))
                    .help("if clients may not write there, set push = false under [remote]"),
            ),
        }
    }
    cluster.client.uploaded.load(Relaxed)
}
