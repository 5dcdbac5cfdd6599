//! The options that name caches and keys, for every command that builds.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::base::Result;
use crate::cache::{Caches, Choice};
use crate::config::Config;

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Caches")]
pub struct Sharing {
    /// Read from a cache: a directory, https://HOST/PATH, s3://BUCKET/PATH or grpcs://HOST/INSTANCE
    #[arg(long = "cache", value_name = "URL")]
    pub caches: Vec<String>,
    /// Trust this public key: use the records that it signed, and push what is built from them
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
    /// The same, with absolute paths.
    pub fn for_any_folder(&self) -> Result<Self> {
        let mut whole = Self { key: self.key.as_ref().map(std::path::absolute).transpose()?, ..self.clone() };
        for folder in whole.caches.iter_mut().chain(&mut whole.allow_unsigned).filter(|one| !one.contains("://")) {
            *folder = std::path::absolute(&folder)?.display().to_string();
        }
        Ok(whole)
    }

    /// For a command that is about to print these options.
    pub fn expect_no_secret(&self) -> Result<()> {
        let has_secret =
            |url: &String| url.contains("://") && (url.contains('@') || url.contains('?') && !url.starts_with("s3://"));
        if self.caches.iter().chain(&self.allow_unsigned).any(has_secret) || self.remote.may_hold_secret() {
            let error = invalid!("--print-env would print the password, token or header that an option holds");
            return Err(error.help("set it in your own configuration, under [credentials], [[caches]] or [remote]"));
        }
        Ok(())
    }

    pub fn open(&self, context: &Context, config: Option<&Config>) -> Result<Arc<Caches>> {
        let fetcher = context.fetcher()?;
        if let Some(caches) = fetcher.caches.get() {
            return Ok(caches.clone());
        }
        let choice = Choice {
            signed: &self.caches,
            unsigned: &self.allow_unsigned,
            trusted_keys: &self.trust,
            secret_key: self.key.as_deref(),
            push: self.push,
            cluster: self.remote.apply_to(&fetcher.settings.remote)?,
        };
        let caches =
            choice.open(config.map_or(&[], |config| &config.caches), &fetcher.settings, fetcher.net.offline)?;
        Ok(fetcher.caches.get_or_init(|| Arc::new(caches)).clone())
    }
}
