//! The user's AWS profile. The AWS SDK reads it, and gets its keys: from the file, a program, SSO or a role.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileSet};
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_runtime::env_config::property::PropertiesKey;
use aws_types::os_shim_internal::{Env, Fs};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;

use super::variables::Variables;
use crate::base::{Error, Result, list, ui};

/// A program that gives keys may ask the user for a password.
const GETTING_KEYS: Duration = Duration::from_secs(60);
/// Keys are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(60);

pub(super) struct Profile {
    name: String,
    /// Whether `AWS_PROFILE` names it.
    pub is_chosen: bool,
    paths: Vec<PathBuf>,
    files: EnvConfigFiles,
    /// An error matters only if the profile is needed.
    all: Result<ProfileSet>,
}

#[derive(Debug)]
pub(super) struct Keys {
    provider: ProfileFileCredentialsProvider,
    latest: tokio::sync::Mutex<Credentials>,
}

impl std::fmt::Display for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the profile `{}` in {}", self.name, list(self.paths.iter().map(|path| path.display())))
    }
}

impl Profile {
    /// The files are named outright, as the SDK would take an empty variable for a name.
    pub async fn read(variables: &Variables) -> Self {
        let home = Path::new(variables.get("HOME").unwrap_or("/"));
        let (mut files, mut paths) =
            (EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Config, ""), Vec::new());
        for (kind, variable, usual) in [
            (EnvConfigFileKind::Config, "AWS_CONFIG_FILE", "~/.aws/config"),
            (EnvConfigFileKind::Credentials, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        ] {
            let name = variables.get(variable).unwrap_or(usual);
            let path = name.strip_prefix("~/").map_or(name.into(), |rest| home.join(rest));
            if path.is_file() {
                files = files.with_file(kind, &path);
            }
            paths.push(path);
        }
        let chosen = variables.get("AWS_PROFILE").or(variables.get("AWS_DEFAULT_PROFILE"));
        let (name, files) = (chosen.unwrap_or("default").to_owned(), files.build());
        let all =
            aws_config::profile::load(&Fs::real(), &Env::from_slice(&[]), &files, Some(name.clone().into())).await;
        Self { name, is_chosen: chosen.is_some(), paths, files, all: all.map_err(Error::from) }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all.as_ref().ok()?.get(key).filter(|value| !value.is_empty())
    }

    pub fn endpoint(&self) -> Option<&str> {
        let of_s3 = || {
            let key = PropertiesKey::builder().section_key("services").section_name(self.get("services")?);
            let key = key.property_name("s3").sub_property_name("endpoint_url").build().ok()?;
            self.all.as_ref().ok()?.other_sections().get(&key).map(String::as_str)
        };
        of_s3().or(self.get("endpoint_url"))
    }

    /// `None` if it has none.
    pub async fn credentials(&self, region: String, may_ask_metadata: bool) -> Result<Option<Keys>> {
        let failure = |why: &dyn std::fmt::Display| failed!("{self} gives no credentials: {why:.300}");
        if self.all.as_ref().map_err(|error| failure(error))?.get_profile(&self.name).is_none() {
            return if self.is_chosen { Err(failure(&"there is no such profile")) } else { Ok(None) };
        }
        let sdk = ProviderConfig::without_region().with_region(Some(Region::new(region)));
        let mut provider = ProfileFileCredentialsProvider::builder()
            .configure(&sdk.with_behavior_version(Some(BehaviorVersion::latest())))
            .profile_files(self.files.clone())
            .profile_name(&self.name);
        if !may_ask_metadata {
            let why = "it asks the metadata service, which needs `instance-credentials = true` under [[caches]]";
            let refuse = move || async move { Err(CredentialsError::invalid_configuration(why)) };
            provider = provider.with_custom_provider("Ec2InstanceMetadata", provide_credentials_fn(refuse));
        }
        let provider = provider.build();
        let first = tokio::time::timeout(GETTING_KEYS, ui::wait_for(self, provider.provide_credentials())).await;
        match first.map_err(|_| failure(&"it takes too long"))? {
            Ok(first) => Ok(Some(Keys { provider, latest: first.into() })),
            Err(CredentialsError::CredentialsNotLoaded(_)) if self.get("role_arn").is_none() => Ok(None),
            Err(error) => {
                let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |one| one.source()).last();
                let advice = self.get("sso_account_id").map_or("", |_| "; run `aws sso login`");
                Err(failure(&format!("{}{advice}", cause.unwrap_or(&error))))
            }
        }
    }
}

#[async_trait]
impl CredentialProvider for Keys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut latest = self.latest.lock().await;
        if latest.expiry().is_some_and(|expiry| expiry < SystemTime::now() + MARGIN) {
            let renewed = self.provider.provide_credentials().await;
            *latest = renewed.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        }
        Ok(Arc::new(AwsCredential {
            key_id: latest.access_key_id().to_owned(),
            secret_key: latest.secret_access_key().to_owned(),
            token: latest.session_token().map(str::to_owned),
        }))
    }
}
