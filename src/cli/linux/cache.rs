use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::Context;
use super::realize::{Building, Goal};
use super::store::LimitOptions;
use crate::base::{Result, ui, unique};
use crate::cache::{Backend, SecretKey, prune};
use crate::config::{CacheConfig, MANIFEST};

#[derive(Subcommand)]
#[command(
    after_help = "Examples:\n  cudabuild cache keygen ~/team.key\n  cudabuild cache push s3://bucket/cuda --key ~/team.key\n  \
    cudabuild realize --cache s3://bucket/cuda --trust ed25519:..."
)]
pub enum Cache {
    /// Build the targets, and push the results and their intermediate outputs to a cache
    #[command(after_help = "Example:\n  cudabuild cache push s3://bucket/cache --key ~/team.key")]
    Push(Box<Push>),
    /// Generate a signing key: write the secret key to FILE, and print the public key
    #[command(after_help = "Example:\n  cudabuild cache keygen ~/team.key")]
    Keygen { file: PathBuf },
    /// Remove a cache's oldest entries
    #[command(after_help = "Example:\n  cudabuild cache prune /shared/cache --max-size 50G")]
    Prune {
        url: String,
        #[command(flatten)]
        limits: LimitOptions,
    },
}

#[derive(Args)]
pub struct Push {
    /// A directory, https://HOST/PATH or s3://BUCKET/PATH
    url: String,
    /// The targets to push [default: all]
    targets: Vec<String>,
    /// Also push the locked packages. NVIDIA's licence limits who may receive them
    #[arg(long)]
    packages: bool,
    #[command(flatten)]
    build: Building,
}

impl Cache {
    pub async fn run(self, context: &Context) -> Result<()> {
        let summary = match self {
            Self::Keygen { file } => {
                let public = SecretKey::generate(&file)?.public().to_string();
                let whole = fs_err::canonicalize(&file)?;
                if let Some(project) = whole.ancestors().skip(1).find(|folder| folder.join(MANIFEST).is_file()) {
                    let warning =
                        failed!("{} is a secret key, and is inside the project {}", file.display(), project.display());
                    ui::warn(warning.help("move it out, so that it is never committed or copied with the sources"));
                }
                if !context.global.json {
                    ui::out(&public);
                }
                serde_json::json!({ "public_key": public })
            }
            Self::Prune { url, limits } => {
                let limits = limits.limits();
                let settings = &context.fetcher()?.settings;
                if limits.is_empty() {
                    return Err(invalid!("`cache prune` needs a limit").help("add --max-size or --older-than"));
                }
                let named = CacheConfig::merge(
                    [CacheConfig::new(&url, ".".as_ref())?].into_iter().chain(settings.caches.clone()),
                );
                let (removed, freed) = prune(&Backend::new(&named[0], settings)?, &limits).await?;
                ui::status("Removed", format!("{removed} entries, {}", ui::size(freed)));
                serde_json::json!({ "removed": removed, "freed": freed })
            }
            Self::Push(push) => push.run(context).await?,
        };
        if context.global.json { ui::json(&summary) } else { Ok(()) }
    }
}

impl Push {
    async fn run(mut self, context: &Context) -> Result<serde_json::Value> {
        self.build.sharing.caches.insert(0, self.url);
        let caches = self.build.sharing.open(context, Some(&context.project()?.configure(&context.selection())?))?;
        let backend = caches.backends.first().ok_or_else(|| invalid!("--offline forbids pushing to a server"))?;
        backend.check_can_push()?;
        let built = self.build.build(context, &[context.selection()], &self.targets, Goal::Push).await?;
        let fetcher = context.fetcher()?;
        let push = async {
            if backend.is_down() {
                return Err(failed!("it cannot be read"));
            }
            let mut pushed = caches.push(backend, &fetcher.store, &built.report.records).await?;
            if !self.packages {
                return Ok(pushed);
            }
            let toolchains = built.setups.iter().flat_map(|setup| setup.resolution.package_ids());
            let ids = unique(toolchains.chain(built.lock.inputs.values().map(|one| &one.package)));
            for package in built.lock.packages(ids).iter().filter(|package| !package.is_folder()) {
                if !backend.has(&format!("packages/{}", package.sha256)).await? {
                    let push = async |path: &Path| backend.push_package(package.sha256, path).await;
                    pushed.bytes += fetcher.with_archive(package, push).await?.unwrap_or(0);
                    pushed.packages += 1;
                }
            }
            Ok(pushed)
        };
        let pushed = push.await.map_err(|error| error.context(format!("cannot push to {backend}")))?;
        pushed.report(backend);
        Ok(serde_json::to_value(pushed)?)
    }
}
