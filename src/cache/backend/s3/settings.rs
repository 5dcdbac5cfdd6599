//! Where a bucket is, and which credentials it may be sent.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, Certificate, ClientConfigKey, ClientOptions, RetryConfig};

use super::keys::{Keys, Sources};
use super::profile::Profile;
use super::variables::Variables;
use crate::base::http::Patience;
use crate::base::{Result, list};
use crate::config::{CacheConfig, Credential};

const FIRST_REGION: &str = "us-east-1";
/// The settings that say where a bucket is, which are all that a manifest's bucket gets.
const PLACE: [Key; 5] =
    [Key::Region, Key::DefaultRegion, Key::Endpoint, Key::S3Endpoint, Key::VirtualHostedStyleRequest];
const PROXY: [ClientConfigKey; 3] =
    [ClientConfigKey::ProxyUrl, ClientConfigKey::ProxyCaCertificate, ClientConfigKey::ProxyExcludes];

/// A way to sign that variables select.
struct Way {
    /// Messages call it by the first.
    needed: &'static [Key],
    optional: &'static [Key],
}

/// Those that come before a profile, and those that come after it.
const EARLY: [Way; 2] = [
    Way { needed: &[Key::AccessKeyId, Key::SecretAccessKey], optional: &[Key::Token] },
    Way { needed: &[Key::WebIdentityTokenFile, Key::RoleArn], optional: &[] },
];
const LATE: [Way; 2] = [
    Way { needed: &[Key::ContainerCredentialsRelativeUri], optional: &[] },
    Way { needed: &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile], optional: &[] },
];

/// How requests are signed, in words that follow "it denies access".
pub(super) struct Signer {
    words: String,
    /// It is the default profile, which the user did not choose for this bucket.
    pub is_by_default: bool,
}

pub(super) struct Settings {
    pub builder: AmazonS3Builder,
    pub options: ClientOptions,
    pub signer: Signer,
}

impl std::fmt::Display for Signer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.words)
    }
}

fn variable(key: &Key) -> String {
    key.as_ref().to_uppercase()
}

impl Way {
    fn uses(&self, key: &Key) -> bool {
        self.needed.contains(key) || self.optional.contains(key)
    }

    fn first_missing(&self, variables: &Variables) -> Option<&Key> {
        self.needed.iter().find(|key| variables.settings().all(|(set, _)| set != **key))
    }
}

fn options(variables: &Variables, authorities: Option<&str>, patience: Duration) -> Result<ClientOptions> {
    let mut options = ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_connect_timeout(patience);
    for (key, value) in variables.settings() {
        if let Key::Client(key) = key
            && PROXY.contains(&key)
        {
            options = options.with_config(key, value);
        }
    }
    let bundle = authorities.map(fs_err::read).transpose()?.unwrap_or_default();
    Ok(Certificate::from_pem_bundle(&bundle)?.into_iter().fold(options, ClientOptions::with_root_certificate))
}

impl Settings {
    pub async fn read(config: &CacheConfig, variables: &Variables, patience: Duration) -> Result<Self> {
        let profile = config.is_users.then(|| Profile::read(variables));
        let of_profile = |name| profile.as_ref()?.get(name);
        let options = options(variables, variables.get("AWS_CA_BUNDLE").or(of_profile("ca_bundle")), patience)?;
        let mut builder = AmazonS3Builder::new().with_client_options(options.clone());
        for (key, value) in variables.settings() {
            let is_credential = EARLY.iter().chain(&LATE).any(|way| way.uses(&key));
            if PLACE.contains(&key) || config.is_users && !is_credential && !matches!(key, Key::Client(_)) {
                builder = builder.with_config(key, value);
            }
        }
        for (name, value) in config.url.query_pairs() {
            builder = builder.with_config(if name == "endpoint" { Key::S3Endpoint } else { Key::Region }, value);
        }
        if let Some(endpoint) = profile.as_ref().and_then(|profile| profile.endpoint("s3"))
            && builder.get_config_value(&Key::Endpoint).is_none()
        {
            builder = builder.with_endpoint(endpoint);
        }
        if let Some(address) =
            variables.get("AWS_EC2_METADATA_SERVICE_ENDPOINT").filter(|_| config.instance_credentials)
        {
            builder = builder.with_metadata_endpoint(address.trim_end_matches('/'));
        }
        let backoff = BackoffConfig { init_backoff: Patience::CACHE.first_pause, ..BackoffConfig::default() };
        let builder = builder
            .with_config(Key::DefaultRegion, of_profile("region").unwrap_or(FIRST_REGION))
            .with_bucket_name(config.url.host_str().unwrap_or_default())
            .with_retry(RetryConfig {
                max_retries: Patience::CACHE.tries as usize - 1,
                retry_timeout: patience,
                backoff,
            })
            // Some servers lack the request that deletes many files.
            .with_disable_bulk_delete(true)
            .with_skip_signature(false);
        let (builder, signer) = sign(builder, &options, config, variables, profile).await?;
        Ok(Self { builder, options, signer })
    }

    /// The bucket's own.
    pub fn url(&self) -> String {
        let value = |key| self.builder.get_config_value(&key);
        let (bucket, region) = (value(Key::Bucket).unwrap_or_default(), value(Key::Region).unwrap_or_default());
        match value(Key::S3Endpoint).or(value(Key::Endpoint)) {
            Some(endpoint) if value(Key::VirtualHostedStyleRequest).as_deref() == Some("true") => endpoint,
            Some(endpoint) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
            None => format!("https://s3.{region}.amazonaws.com/{bucket}"),
        }
    }
}

pub(super) fn anonymous(builder: AmazonS3Builder) -> AmazonS3Builder {
    // An S3 Express session would look for credentials all the same.
    builder.with_skip_signature(true).with_s3_express(false)
}

/// Gives the client one whole way to sign, or has it sign nothing. With less it would ask the metadata address.
async fn sign(
    builder: AmazonS3Builder,
    options: &ClientOptions,
    config: &CacheConfig,
    variables: &Variables,
    profile: Option<Profile>,
) -> Result<(AmazonS3Builder, Signer)> {
    let signer = |words: String| Signer { words, is_by_default: false };
    let unsigned = |builder, why: String| Ok((anonymous(builder), signer(format!("to an anonymous request: {why}"))));
    if let Some(Credential::Password { user, password }) = &config.credential {
        let builder = builder.with_access_key_id(user).with_secret_access_key(password);
        return Ok((builder, signer("to the keys in its URL".to_owned())));
    }
    let Some(profile) = profile else { return unsigned(builder, "only the manifest names this bucket".to_owned()) };
    let by_variables = |ways: &[Way]| {
        let way = ways.iter().find(|way| way.first_missing(variables).is_none())?;
        let own = variables.settings().filter(|(key, _)| way.uses(key));
        let builder = own.fold(builder.clone(), |builder, (key, value)| builder.with_config(key, value));
        Some((builder, signer(format!("to the credentials from {}", variable(&way.needed[0])))))
    };
    if let Some(chosen) = by_variables(&EARLY) {
        return Ok(chosen);
    }
    let (title, is_chosen) = (profile.to_string(), profile.is_chosen);
    let sources = Sources {
        profile,
        variables: variables.clone(),
        region: builder.get_config_value(&Key::Region).unwrap_or_default(),
        options: options.clone(),
        container: by_variables(&LATE).map(|(builder, _)| builder),
        instance: config.instance_credentials.then(|| builder.clone()),
    };
    let of_profile = match Keys::first(sources).await {
        Ok(Some(keys)) => {
            let signer = Signer { words: format!("to the credentials of {title}"), is_by_default: !is_chosen };
            return Ok((builder.with_credentials(Arc::new(keys)), signer));
        }
        Ok(None) => format!("{title} has no credentials"),
        Err(error) if is_chosen => return Err(error),
        Err(error) => error.to_string(),
    };
    if let Some(chosen) = by_variables(&LATE) {
        return Ok(chosen);
    }
    if config.instance_credentials {
        return Ok((builder, signer("to this machine's credentials from the metadata service".to_owned())));
    }
    let unset = list(EARLY.iter().chain(&LATE).filter_map(|way| way.first_missing(variables)).map(variable));
    unsigned(builder, format!("{unset} are empty or unset, {of_profile}, and `instance-credentials` is off"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No client is built, so no request is sent. `home` holds `.aws/config`.
    async fn read(is_users: bool, variables: &str, profiles: &str) -> Result<Settings> {
        let home = tempfile::tempdir().unwrap();
        crate::base::files::replace(&home.path().join(".aws/config"), profiles.as_bytes()).unwrap();
        let config = CacheConfig { is_users, ..CacheConfig::new("s3://b", ".".as_ref()).unwrap() };
        let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
        let pairs = pairs.map(|(name, value)| (format!("AWS_{name}"), value.to_owned()));
        let variables = pairs.chain([("HOME".to_owned(), home.path().display().to_string())]).collect();
        Settings::read(&config, &variables, Duration::ZERO).await
    }

    fn is_anonymous(settings: &Settings) -> bool {
        settings.builder.get_config_value(&Key::SkipSignature).as_deref() == Some("true")
    }

    const KEYS: &str = "[default]\naws_access_key_id = a\naws_secret_access_key = s\n";

    #[tokio::test]
    async fn half_a_way_to_sign_is_none() {
        for (variables, anonymous) in [
            ("", true),
            ("ACCESS_KEY_ID= SECRET_ACCESS_KEY= PROFILE= CONFIG_FILE=", true),
            ("ACCESS_KEY_ID=a SECRET_ACCESS_KEY=", true),
            ("WEB_IDENTITY_TOKEN_FILE=f", true),
            ("CONTAINER_CREDENTIALS_FULL_URI=u", true),
            ("ACCESS_KEY_ID=a SECRET_ACCESS_KEY=s", false),
            ("WEB_IDENTITY_TOKEN_FILE=f ROLE_ARN=r", false),
            ("CONTAINER_CREDENTIALS_FULL_URI=u CONTAINER_AUTHORIZATION_TOKEN_FILE=f", false),
        ] {
            assert_eq!(is_anonymous(&read(true, variables, "").await.unwrap()), anonymous, "{variables}");
        }
    }

    #[tokio::test]
    async fn credentials_are_taken_in_the_order_of_the_aws_tools() {
        for (variables, profiles, signer) in [
            (
                "ACCESS_KEY_ID=a SECRET_ACCESS_KEY=s WEB_IDENTITY_TOKEN_FILE=f ROLE_ARN=r",
                KEYS,
                "from AWS_ACCESS_KEY_ID",
            ),
            ("WEB_IDENTITY_TOKEN_FILE=f ROLE_ARN=r", KEYS, "from AWS_WEB_IDENTITY_TOKEN_FILE"),
            ("ACCESS_KEY_ID= PROFILE= CONTAINER_CREDENTIALS_RELATIVE_URI=u", KEYS, "of the profile `default`"),
            ("CONTAINER_CREDENTIALS_RELATIVE_URI=u", "[default]\nregion = r", "from AWS_CONTAINER_CREDENTIALS_REL"),
            ("ACCESS_KEY_ID=a", "", "AWS_SECRET_ACCESS_KEY, AWS_WEB_IDENTITY_TOKEN_FILE"),
        ] {
            let words = read(true, variables, profiles).await.unwrap().signer.to_string();
            assert!(words.contains(signer), "{words}");
        }
    }

    #[tokio::test]
    async fn the_region_and_the_endpoint_come_from_variables_and_then_from_the_profile() {
        let profiles = "[profile a]\nregion = of-a\n[profile b]\nendpoint_url = http://any\nservices = s\n\
            [services s]\ns3 =\n  endpoint_url = http://of-b\n";
        for (variables, url) in [
            ("", "https://s3.us-east-1.amazonaws.com/b"),
            ("PROFILE=a REGION=", "https://s3.of-a.amazonaws.com/b"),
            ("PROFILE=a DEFAULT_REGION=second", "https://s3.second.amazonaws.com/b"),
            ("PROFILE=a DEFAULT_REGION=second REGION=first", "https://s3.first.amazonaws.com/b"),
            ("PROFILE=b", "http://of-b/b"),
            ("PROFILE=b ENDPOINT_URL=http://set", "http://set/b"),
        ] {
            assert_eq!(read(true, variables, profiles).await.unwrap().url(), url, "{variables}");
        }
        assert!(read(true, "PROFILE=c", profiles).await.err().unwrap().to_string().contains("profile `c`"));
    }

    #[tokio::test]
    async fn a_manifests_bucket_gets_the_region_and_no_credential() {
        let variables =
            "ACCESS_KEY_ID=a SECRET_ACCESS_KEY=s SESSION_TOKEN=t CONTAINER_CREDENTIALS_RELATIVE_URI=u REGION=r";
        let settings = read(false, variables, KEYS).await.unwrap();
        let keys = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token, Key::Region];
        let values = keys.map(|key| settings.builder.get_config_value(&key));
        assert!(is_anonymous(&settings) && values == [None, None, None, Some("r".to_owned())]);
    }
}
