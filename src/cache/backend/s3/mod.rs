//! An S3 bucket as a cache. Like the AWS tools, it follows a bucket to its region.

mod issuers;
mod keys;
mod profile;
mod settings;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::ObjectStore;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpConnector, HttpRequestBody, ReqwestConnector};
use object_store::prefix::PrefixStore;
use settings::{Settings, anonymous};
use tokio::sync::OnceCell;
use variables::Variables;

use super::storage::{Objects, found};
use crate::base::{Error, Result};
use crate::config::CacheConfig;

pub struct Bucket {
    settings: Settings,
    prefix: String,
    first: Arc<dyn ObjectStore>,
    /// What the server says, once a request has failed. `None` if that is the region in use.
    region: OnceCell<Option<String>>,
    /// Set once a changed client has worked.
    corrected: OnceCell<Arc<dyn ObjectStore>>,
}

fn client(builder: AmazonS3Builder, prefix: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    Ok(Arc::new(PrefixStore::new(builder.build()?, prefix)))
}

fn is_refusal(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. })
        || ["403 Forbidden", "<Code>ExpiredToken", "<Code>InvalidToken"]
            .iter()
            .any(|text| error.to_string().contains(text))
}

/// A message names the endpoint and the proxy as they were given.
fn without_passwords(text: &str) -> String {
    let word = |word: &str| match word.split_once("://").zip(word.rsplit_once('@')) {
        Some(((scheme, _), (_, host))) => format!("{scheme}://{host}"),
        None => word.to_owned(),
    };
    Vec::from_iter(text.split(' ').map(word)).join(" ")
}

impl Bucket {
    pub async fn open(config: &CacheConfig, patience: Duration) -> Result<Self> {
        let settings = Settings::read(config, &Variables::of_process(), patience).await?;
        let prefix = config.url.path().to_owned();
        let first = client(settings.builder.clone(), &prefix)?;
        Ok(Self { settings, prefix, first, region: OnceCell::new(), corrected: OnceCell::new() })
    }

    /// S3 names a bucket's region even when it refuses the request, so this needs no credentials.
    async fn ask_region(&self) -> Option<String> {
        let request = http::Request::head(self.settings.url()).body(HttpRequestBody::empty()).ok()?;
        let response = ReqwestConnector::default().connect(&self.settings.options).ok()?.execute(request).await.ok()?;
        let region = response.headers().get("x-amz-bucket-region")?.to_str().ok()?;
        let is_name = region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let is_new = self.settings.builder.get_config_value(&Key::Region).as_deref() != Some(region);
        (is_name && is_new).then(|| region.to_owned())
    }

    /// A client that works is kept.
    async fn attempt<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        builder: AmazonS3Builder,
        send: impl Fn(Arc<dyn ObjectStore>) -> F,
    ) -> object_store::Result<Option<T>> {
        let other = client(builder, &self.prefix)?;
        found(send(other.clone()).await).inspect(|_| drop(self.corrected.set(other)))
    }

    /// A response can echo the request, so of its body only the error's code is shown.
    fn explain(&self, error: object_store::Error) -> Error {
        let (is_refused, text) = (is_refusal(&error), Error::from(error).to_string());
        let code = issuers::error_code(&text);
        if is_refused {
            return failed!("it denies access ({:.60}) {}", code.unwrap_or("403"), self.settings.signer);
        }
        let start = without_passwords(text.split(['\n', '<']).next().unwrap_or_default());
        failed!("{start:.400}{:.60}", code.unwrap_or_default())
    }
}

#[async_trait]
impl Objects for Bucket {
    async fn request<T: Send, F: Future<Output = object_store::Result<T>> + Send>(
        &self,
        send: impl Fn(Arc<dyn ObjectStore>) -> F + Send + Sync,
    ) -> Result<Option<T>> {
        let mut error = match found(send(self.corrected.get().unwrap_or(&self.first).clone()).await) {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let region = self.region.get_or_init(|| self.ask_region()).await;
        let signed = region.iter().fold(self.settings.builder.clone(), AmazonS3Builder::with_region);
        if region.is_some() || self.corrected.initialized() {
            match self.attempt(signed.clone(), &send).await {
                Ok(answer) => return Ok(answer),
                Err(latest) => error = latest,
            }
        }
        // A public bucket may know nothing of the keys that the user keeps for another.
        if self.settings.signer.is_by_default
            && is_refusal(&error)
            && let Ok(answer) = self.attempt(anonymous(signed), &send).await
        {
            return Ok(answer);
        }
        Err(self.explain(error))
    }
}
