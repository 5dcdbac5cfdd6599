//! The options that name a Remote Execution cluster, for every command that builds.

use std::num::NonZeroU32;

use clap::Args;
use serde::{Deserialize, Serialize};

use crate::base::Result;
use crate::config::RemoteConfig;

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Remote execution")]
pub struct Remote {
    /// Run steps on this cluster too: grpc://HOST:PORT or grpcs://HOST
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// The cluster's instance name
    #[arg(long, value_name = "NAME")]
    remote_instance: Option<String>,
    /// Run steps remotely, and locally only after a failure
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
    /// A header is usually a token.
    pub fn may_hold_secret(&self) -> bool {
        !self.remote_header.is_empty() || self.remote.as_ref().is_some_and(|url| url.contains('@'))
    }

    /// The user's configuration with these options applied. `None` if that names no cluster.
    pub fn apply_to(&self, usual: &RemoteConfig) -> Result<Option<RemoteConfig>> {
        let mut config = match &self.remote {
            Some(text) => usual.aimed_at(&RemoteConfig::address(text).map_err(|error| error.context("--remote"))?),
            None => usual.clone(),
        };
        if self.no_remote {
            return Ok(None);
        }
        if config.url.is_none() {
            let is_asked = self.remote_only || self.remote_instance.is_some() || !self.remote_header.is_empty();
            let error = invalid!("there is no cluster to use").help("add --remote URL, or `url` under [remote]");
            return if is_asked { Err(error) } else { Ok(None) };
        }
        config.instance = self.remote_instance.clone().unwrap_or(config.instance);
        config.only |= self.remote_only;
        config.jobs = self.remote_jobs.map_or(config.jobs, |jobs| jobs.get() as usize);
        config.headers.extend(pairs("--remote-header", &self.remote_header)?);
        config.properties.extend(pairs("--remote-property", &self.remote_property)?);
        Ok(Some(config))
    }
}
