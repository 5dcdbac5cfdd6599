//! A profile's keys: from the file, a program, SSO or a chain of roles, and again when they expire.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::{ClientOptions, CredentialProvider};

use super::issuers::{Issued, Issuers, Proof, is_near, of_program};
use super::profile::{Profile, Section};
use super::variables::Variables;
use crate::base::{Result, ui};

/// A program that gives keys may ask the user for a password.
const GETTING_KEYS: Duration = Duration::from_secs(60);

pub(super) struct Sources {
    pub profile: Profile,
    pub variables: Variables,
    pub region: String,
    pub options: ClientOptions,
    /// Clients that sign as a role's `credential_source` may ask, where that is possible and allowed.
    pub container: Option<AmazonS3Builder>,
    pub instance: Option<AmazonS3Builder>,
}

pub(super) struct Keys {
    sources: Sources,
    latest: tokio::sync::Mutex<Issued>,
}

impl Sources {
    fn issuers(&self) -> Issuers<'_> {
        Issuers { profile: &self.profile, variables: &self.variables, region: &self.region, options: &self.options }
    }

    async fn without_role(&self, section: &Section) -> Result<Option<Issued>> {
        Ok(Some(if section.get("sso_account_id").is_some() {
            self.issuers().sso(section).await.map_err(|error| failed!("{error}; run `aws sso login`"))?
        } else if let Some(command) = section.get("credential_process") {
            of_program(command).await?
        } else if let Some(id) = section.get("aws_access_key_id") {
            Issued::new(id, section.needed("aws_secret_access_key")?, section.get("aws_session_token"))
        } else {
            return Ok(None);
        }))
    }

    async fn of_machine(&self, source: &str) -> Result<Issued> {
        let (client, lack) = match source {
            "Ec2InstanceMetadata" => (
                &self.instance,
                "it asks the metadata service, which needs `instance-credentials = true` under [[caches]]",
            ),
            "EcsContainer" => (&self.container, "the AWS_CONTAINER_CREDENTIALS_* variables are not set"),
            // Keys there come before any profile.
            "Environment" => (&None, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are not set"),
            _ => (&None, "`credential_source` must be Environment, EcsContainer or Ec2InstanceMetadata"),
        };
        let keys = client.clone().ok_or_else(|| invalid!("{lack}"))?.build()?.credentials().get_credential().await?;
        Ok(Issued::new(&keys.key_id, &keys.secret_key, keys.token.as_deref()))
    }

    /// Follows `source_profile` to the first keys, and then assumes each role on the way back.
    async fn through_roles(&self, role: &Section) -> Result<Issued> {
        let (mut roles, mut last) = (Vec::new(), role);
        let mut keys = loop {
            if let Some(file) = last.get("web_identity_token_file") {
                let token = fs_err::read_to_string(self.variables.path(file))?;
                break self.issuers().assume(last, Proof::WebIdentity(token.trim())).await?;
            }
            roles.push(last);
            let name = match (last.get("source_profile"), last.get("credential_source")) {
                (Some(name), None) => name,
                (None, Some(source)) => break self.of_machine(source).await?,
                _ => return Err(invalid!("a role needs either `source_profile` or `credential_source`")),
            };
            let lacks = |what| invalid!("the source profile `{name}` {what}");
            last = self.profile.section("profile", name)?.ok_or_else(|| lacks("does not exist"))?;
            // A source's own keys come before its role, so a profile may be its own source.
            if last.get("role_arn").is_none() || last.get("aws_access_key_id").is_some() {
                break self.without_role(last).await?.ok_or_else(|| lacks("has no credentials"))?;
            }
            if roles.contains(&last) {
                return Err(lacks("leads back to itself"));
            }
        };
        for role in roles.into_iter().rev() {
            keys = self.issuers().assume(role, Proof::Keys(&keys)).await?;
        }
        Ok(keys)
    }

    async fn issue(&self) -> Result<Option<Issued>> {
        let issuing = async {
            match self.profile.section("profile", &self.profile.name)? {
                Some(role) if role.get("role_arn").is_some() => self.through_roles(role).await.map(Some),
                Some(section) => self.without_role(section).await,
                None if self.profile.is_chosen => Err(invalid!("there is no such profile")),
                None => Ok(None),
            }
        };
        let issued = tokio::time::timeout(GETTING_KEYS, ui::wait_for(&self.profile, issuing)).await;
        let issued = issued.unwrap_or_else(|_| Err(failed!("it takes too long")));
        issued.map_err(|why| failed!("{} gives no credentials: {:.400}", self.profile, why.to_string()))
    }
}

impl Keys {
    /// `None` if the profile has none.
    pub async fn first(sources: Sources) -> Result<Option<Self>> {
        Ok(sources.issue().await?.map(|first| Self { sources, latest: first.into() }))
    }
}

impl std::fmt::Debug for Keys {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the keys of {}", self.sources.profile)
    }
}

#[async_trait]
impl CredentialProvider for Keys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut latest = self.latest.lock().await;
        if latest.expiration.is_some_and(is_near) {
            let renewed = self.sources.issue().await;
            let renewed =
                renewed.map_err(|why| object_store::Error::Generic { store: "S3", source: why.to_string().into() })?;
            *latest = renewed.unwrap_or_else(|| latest.clone());
        }
        Ok(Arc::new(latest.credential()))
    }
}
