//! Which endpoint an S3 cache has, and which credentials it may be sent.

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

use crate::config::{CacheConfig, Credential};

/// The settings that say where a bucket is. All others may be credentials, or lead to some.
const PLACE: [Key; 5] =
    [Key::Region, Key::DefaultRegion, Key::Endpoint, Key::S3Endpoint, Key::VirtualHostedStyleRequest];

/// The client queries the instance metadata service unless one of these sets is complete.
const WAYS_TO_SIGN: [&[Key]; 4] = [
    &[Key::AccessKeyId],
    &[Key::WebIdentityTokenFile, Key::RoleArn],
    &[Key::ContainerCredentialsRelativeUri],
    &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
];

pub fn settings(config: &CacheConfig, environment: impl Iterator<Item = (String, String)>) -> AmazonS3Builder {
    let mut builder = AmazonS3Builder::new();
    for (name, value) in environment.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty()) {
        if let Ok(key) = name.to_ascii_lowercase().parse::<Key>()
            && (config.is_users || PLACE.contains(&key))
        {
            builder = builder.with_config(key, value);
        }
    }
    builder = builder.with_bucket_name(config.url.host_str().unwrap_or_default());
    for (name, value) in config.url.query_pairs() {
        builder = match &*name {
            "endpoint" => builder.with_endpoint(&*value).with_config(Key::S3Endpoint, value),
            _ => builder.with_region(value),
        };
    }
    if let Some(Credential::Password { user, password }) = &config.credential {
        builder = builder.with_access_key_id(user).with_secret_access_key(password);
    }
    let can_sign = WAYS_TO_SIGN.iter().any(|way| way.iter().all(|key| builder.get_config_value(key).is_some()));
    if !can_sign && !config.instance_credentials {
        // An S3 Express session would look for credentials all the same.
        builder = builder.with_skip_signature(true).with_s3_express(false);
    } else {
        builder = builder.with_skip_signature(false);
    }
    builder
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No client is built, so no request is sent.
    fn parsed(is_users: bool, variables: &str) -> AmazonS3Builder {
        let config =
            CacheConfig { is_users, ..CacheConfig::new("s3://b?endpoint=http://127.0.0.1:1", ".".as_ref()).unwrap() };
        let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
        settings(&config, pairs.map(|(name, value)| (format!("AWS_{name}"), value.to_owned())))
    }

    fn is_anonymous(builder: &AmazonS3Builder) -> bool {
        builder.get_config_value(&Key::SkipSignature).as_deref() == Some("true")
    }

    #[test]
    fn half_a_way_to_sign_is_none() {
        for (variables, anonymous) in [
            ("", true),
            ("ACCESS_KEY_ID= SECRET_ACCESS_KEY=", true),
            ("WEB_IDENTITY_TOKEN_FILE=f", true),
            ("CONTAINER_CREDENTIALS_FULL_URI=u", true),
            ("ACCESS_KEY_ID=a SECRET_ACCESS_KEY=s", false),
            ("WEB_IDENTITY_TOKEN_FILE=f ROLE_ARN=r", false),
            ("CONTAINER_CREDENTIALS_FULL_URI=u CONTAINER_AUTHORIZATION_TOKEN_FILE=f", false),
        ] {
            assert_eq!(is_anonymous(&parsed(true, variables)), anonymous, "{variables}");
        }
    }

    #[test]
    fn a_manifests_bucket_gets_the_region_and_no_credential() {
        let builder = parsed(
            false,
            "ACCESS_KEY_ID=a SECRET_ACCESS_KEY=s SESSION_TOKEN=t CONTAINER_CREDENTIALS_RELATIVE_URI=u REGION=r",
        );
        let values =
            [Key::AccessKeyId, Key::SecretAccessKey, Key::Token, Key::Region].map(|key| builder.get_config_value(&key));
        assert!(is_anonymous(&builder) && values == [None, None, None, Some("r".to_owned())]);
    }
}
