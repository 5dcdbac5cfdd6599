//! What gives out temporary keys: a program, AWS's token service, and the SSO portal.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};
use serde::Deserialize;
use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use url::form_urlencoded;

use super::profile::{Profile, Section};
use super::variables::Variables;
use crate::base::Result;
use crate::base::http::Patience;

/// Keys and logins are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(60);

/// As a program and the token service spell them.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Issued {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    pub expiration: Option<Timestamp>,
}

pub(super) enum Proof<'a> {
    Keys(&'a Issued),
    WebIdentity(&'a str),
}

pub(super) struct Issuers<'a> {
    pub profile: &'a Profile,
    pub variables: &'a Variables,
    pub region: &'a str,
    pub options: &'a ClientOptions,
}

#[derive(Deserialize)]
struct Assumed {
    #[serde(rename = "AssumeRoleResult", alias = "AssumeRoleWithWebIdentityResult")]
    result: Session,
}

#[derive(Deserialize)]
struct Session {
    #[serde(rename = "Credentials")]
    keys: Issued,
}

pub(super) fn is_near(expiry: Timestamp) -> bool {
    expiry < Timestamp::now() + MARGIN
}

/// An answer can echo the request, so of a refusal only this is shown.
pub(super) fn error_code(text: &str) -> Option<&str> {
    Some(text.split_once("<Code>")?.1.split_once('<')?.0)
}

impl Issued {
    pub fn new(id: &str, secret: &str, token: Option<&str>) -> Self {
        let session_token = token.map(str::to_owned);
        Self { access_key_id: id.to_owned(), secret_access_key: secret.to_owned(), session_token, expiration: None }
    }

    pub fn credential(&self) -> AwsCredential {
        let token = self.session_token.clone().filter(|token| !token.is_empty());
        AwsCredential { key_id: self.access_key_id.clone(), secret_key: self.secret_access_key.clone(), token }
    }
}

pub(super) async fn of_program(command: &str) -> Result<Issued> {
    let output = tokio::process::Command::new("sh").args(["-c", command]).kill_on_drop(true).output().await?;
    if !output.status.success() {
        return Err(failed!("its `credential_process` failed: {}", String::from_utf8_lossy(&output.stderr).trim()));
    }
    // The parser's message could quote a secret.
    serde_json::from_slice(&output.stdout).map_err(|_| failed!("its `credential_process` does not print keys as JSON"))
}

fn amazons_endpoint(host: &str, region: &str, is_fips: bool, is_dual_stack: bool) -> String {
    // GovCloud's usual servers are its FIPS ones.
    let fips = if is_fips && (is_dual_stack || !region.starts_with("us-gov-")) { "-fips" } else { "" };
    let domain = match (region.starts_with("cn-"), is_dual_stack) {
        (false, false) => "amazonaws.com",
        (false, true) => "api.aws",
        (true, false) => "amazonaws.com.cn",
        (true, true) => "api.amazonwebservices.com.cn",
    };
    format!("https://{host}{fips}.{region}.{domain}")
}

impl Issuers<'_> {
    fn endpoint(&self, service: &str, host: &str, region: &str) -> String {
        let own = self.variables.get(&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()));
        let is_on = |key: &str| {
            let value = self.variables.get(&format!("AWS_{}", key.to_uppercase())).or(self.profile.get(key));
            value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
        };
        match own.or(self.variables.get("AWS_ENDPOINT_URL")).or(self.profile.endpoint(service)) {
            Some(set) => set.trim_end_matches('/').to_owned(),
            None => amazons_endpoint(host, region, is_on("use_fips_endpoint"), is_on("use_dualstack_endpoint")),
        }
    }

    async fn ask(&self, who: &str, request: HttpRequest) -> Result<String> {
        let client = ReqwestConnector::default().connect(self.options)?;
        let once = || async {
            let (head, body) = client.execute(request.clone()).await?.into_parts();
            Result::<_>::Ok(http::Response::from_parts(head, body.bytes().await?).into())
        };
        let response = Patience::CACHE.begin().send(once).await.map_err(|error| error.context(who))?;
        let (status, text) = (response.status(), response.text().await?);
        let code = error_code(&text).map(|code| format!(" ({code:.60})")).unwrap_or_default();
        if status.is_success() { Ok(text) } else { Err(failed!("{who} answers {status}{code}")) }
    }

    pub async fn assume(&self, role: &Section, proof: Proof<'_>) -> Result<Issued> {
        let action = match proof {
            Proof::Keys(_) => [("Action", Some("AssumeRole")), ("ExternalId", role.get("external_id"))],
            Proof::WebIdentity(token) => {
                [("Action", Some("AssumeRoleWithWebIdentity")), ("WebIdentityToken", Some(token))]
            }
        };
        let common = [
            ("Version", Some("2011-06-15")),
            ("RoleArn", role.get("role_arn")),
            ("RoleSessionName", role.get("role_session_name").or(Some("cudabuild"))),
            ("DurationSeconds", role.get("duration_seconds")),
        ];
        let pairs = action.into_iter().chain(common).filter_map(|(name, value)| Some((name, value?)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let url = url::Url::parse(&self.endpoint("sts", "sts", self.region))?;
        let request = http::Request::post(url.as_str()).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut request = request.body(form.into())?;
        if let Proof::Keys(keys) = proof {
            AwsAuthorizer::new(&keys.credential(), "sts", self.region).try_authorize(&mut request, None)?;
        }
        let assumed = quick_xml::de::from_str::<Assumed>(&self.ask("the token service", request).await?);
        Ok(assumed.map_err(|_| failed!("the token service gives no keys"))?.result.keys)
    }

    /// Renews a login in its file, as the AWS tools do, since its old refresh token may stop working.
    async fn renew(&self, login: &mut Value, file: &Path, region: &str) -> Result<()> {
        let [id, secret, token] = ["clientId", "clientSecret", "refreshToken"].map(|key| &login[key]);
        let grant =
            json!({ "grantType": "refresh_token", "clientId": id, "clientSecret": secret, "refreshToken": token });
        let request = http::Request::post(self.endpoint("sso_oidc", "oidc", region) + "/token");
        let request = request.header(CONTENT_TYPE, "application/json").body(grant.to_string().into())?;
        let answer: Value = serde_json::from_str(&self.ask("the login service", request).await?)?;
        for key in ["accessToken", "refreshToken"].into_iter().filter(|key| answer[key].is_string()) {
            login[key] = answer[key].clone();
        }
        let expiry = Timestamp::now().as_second().saturating_add(answer["expiresIn"].as_i64().unwrap_or(0));
        login["expiresAt"] = Timestamp::from_second(expiry)?.to_string().into();
        // A temporary file is its owner's alone.
        let save = || {
            let mut new = tempfile::NamedTempFile::new_in(file.with_file_name(""))?;
            new.write_all(login.to_string().as_bytes())?;
            Result::<_>::Ok(new.persist(file)?)
        };
        // In a container, the directory is often read-only.
        drop(save());
        Ok(())
    }

    /// The token that `aws sso login` has left under this name.
    async fn login(&self, name: &str, region: &str) -> Result<String> {
        let hash = String::from_iter(Sha1::digest(name).iter().map(|byte| format!("{byte:02x}")));
        let file = self.variables.path(&format!("~/.aws/sso/cache/{hash}.json"));
        let damaged = || failed!("{} holds no login", file.display());
        let mut login: Value = serde_json::from_slice(&fs_err::read(&file)?).map_err(|_| damaged())?;
        let expiry = login["expiresAt"].as_str().and_then(|text| text.parse().ok());
        if expiry.is_some_and(is_near) && login["refreshToken"].is_string() {
            self.renew(&mut login, &file, region).await?;
        }
        Ok(login["accessToken"].as_str().ok_or_else(damaged)?.to_owned())
    }

    pub async fn sso(&self, profile: &Section) -> Result<Issued> {
        let (name, session) = match profile.get("sso_session") {
            Some(name) => (name, self.profile.section("sso-session", name)?),
            None => (profile.needed("sso_start_url")?, Some(profile)),
        };
        let region = session.ok_or_else(|| invalid!("there is no [sso-session {name}]"))?.needed("sso_region")?;
        let role = [("account_id", profile.needed("sso_account_id")?), ("role_name", profile.needed("sso_role_name")?)];
        let url = self.endpoint("sso", "portal.sso", region) + "/federation/credentials";
        let request = http::Request::get(url::Url::parse_with_params(&url, role)?.as_str());
        let request = request.header("x-amz-sso_bearer_token", self.login(name, region).await?);
        let answer = self.ask("the SSO portal", request.body(HttpRequestBody::empty())?).await?;
        let keys = &serde_json::from_str::<Value>(&answer)?["roleCredentials"];
        let text = |key: &str| keys[key].as_str().ok_or_else(|| failed!("the SSO portal gives no keys"));
        let expiration = keys["expiration"].as_i64().and_then(|time| Timestamp::from_millisecond(time).ok());
        Ok(Issued {
            expiration,
            ..Issued::new(text("accessKeyId")?, text("secretAccessKey")?, text("sessionToken").ok())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fips_and_ipv6_have_servers_of_their_own() {
        for (region, is_fips, is_dual_stack, host) in [
            ("us-east-1", false, false, "sts.us-east-1.amazonaws.com"),
            ("us-east-1", true, false, "sts-fips.us-east-1.amazonaws.com"),
            ("us-east-1", true, true, "sts-fips.us-east-1.api.aws"),
            ("us-gov-west-1", true, false, "sts.us-gov-west-1.amazonaws.com"),
            ("cn-north-1", false, false, "sts.cn-north-1.amazonaws.com.cn"),
        ] {
            assert_eq!(amazons_endpoint("sts", region, is_fips, is_dual_stack), format!("https://{host}"));
        }
    }
}
