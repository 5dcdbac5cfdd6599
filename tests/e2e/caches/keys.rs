//! Each source of S3 keys, against one stand-in for the bucket and for all that gives out keys.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::daemon::{Daemon, certificates};
use crate::server::*;
use crate::support::*;

const LATER: &str = "2999-01-01T00:00:00Z";
const OWN: &str = "aws_access_key_id = own\naws_secret_access_key = hunter2";

fn signer(request: &Request) -> Option<&str> {
    request.headers.get("authorization")?.split_once("Credential=")?.1.split('/').next()
}

/// The keys that it gives are named after all that they were asked for with.
fn answer(request: &Request) -> Reply {
    let form: HashMap<_, _> = url::form_urlencoded::parse(&request.body)
        .chain(url::form_urlencoded::parse(request.path.split_once('?').unwrap_or_default().1.as_bytes()))
        .collect();
    let of_machine = |id: &str| {
        Reply::bytes(
            json!({ "AccessKeyId": id, "SecretAccessKey": "s", "Token": "t", "Expiration": LATER }).to_string(),
        )
    };
    match request.path.split('?').next().unwrap() {
        "/" if form["RoleArn"] == "denied" => Reply { status: 403, ..Reply::bytes("<Code>AccessDenied</Code>hunter2") },
        "/" => {
            let given = ["WebIdentityToken", "RoleArn", "ExternalId", "DurationSeconds"]
                .map(|key| form.get(key).map(|one| &**one));
            let (id, action) = (
                Vec::from_iter(signer(request).into_iter().chain(given.into_iter().flatten())).join("-"),
                &form["Action"],
            );
            Reply::bytes(format!(
                "<{action}Response><{action}Result><Credentials><AccessKeyId>{id}</AccessKeyId>\
                 <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>{LATER}</Expiration>\
                 </Credentials></{action}Result></{action}Response>"
            ))
        }
        "/token" => {
            let old = serde_json::from_slice::<Value>(&request.body).unwrap()["refreshToken"].take();
            Reply::bytes(json!({ "accessToken": old, "refreshToken": "next", "expiresIn": 3600 }).to_string())
        }
        "/federation/credentials" => {
            let id =
                format!("{}-{}-{}", request.headers["x-amz-sso_bearer_token"], form["account_id"], form["role_name"]);
            let keys =
                json!({ "accessKeyId": id, "secretAccessKey": "s", "sessionToken": "t", "expiration": 1u64 << 45 });
            Reply::bytes(json!({ "roleCredentials": keys }).to_string())
        }
        "/container" => of_machine(&request.headers["authorization"]),
        "/latest/api/token" | "/latest/meta-data/iam/security-credentials/" => Reply::bytes("name"),
        "/latest/meta-data/iam/security-credentials/name" => of_machine("instance"),
        _ => Reply::bytes("<ListBucketResult></ListBucketResult>"),
    }
}

struct User {
    project: Project,
    server: Server,
}

impl User {
    /// Every address leads to the stand-in. `~/token` holds `jwt`.
    fn new(config: &str) -> Self {
        let (mut project, server) = (Project::isolated(), Server::start(answer));
        for name in std::env::vars().map(|(name, _)| name).filter(|name| name.starts_with("AWS_")) {
            project.set(&name, "");
        }
        for name in [
            "HTTP_PROXY",
            "HTTPS_PROXY",
            "AWS_ENDPOINT_URL",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT",
            "AWS_METADATA_ENDPOINT",
        ] {
            project.set(name, &server.url);
        }
        project.set("NO_PROXY", "127.0.0.1");
        project.set("HOME", &project.home.path().display().to_string());
        project.set("AWS_PROFILE", "p");
        project.write("../.aws/config", format!("[profile p]\n{config}"));
        project.write("../token", "jwt");
        Self { project, server }
    }

    fn list(&self) -> Ran {
        self.server.requests.lock().unwrap().clear();
        let ran = self.project.run(&["cache", "prune", "s3://bucket", "--max-size", "0"]);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
        ran
    }

    /// The keys that the bucket's requests were signed with, in order.
    fn signers(&self) -> Vec<String> {
        self.list().ok();
        let requests = self.server.requests.lock().unwrap();
        let to_bucket = requests.iter().filter(|request| request.path.starts_with("/bucket"));
        let mut signers = Vec::from_iter(to_bucket.map(|request| signer(request).unwrap_or("nobody").to_owned()));
        signers.dedup();
        signers
    }

    fn set_token_file(&mut self, variable: &str) {
        self.project.set(variable, &self.project.path("../token").display().to_string());
    }
}

#[test]
fn a_role_is_assumed_with_the_keys_of_its_source() {
    let program = r#"credential_process = echo '{"Version": 1, "AccessKeyId": "run", "SecretAccessKey": "s"}'"#;
    let through = |source: &str| format!("role_arn = a\nsource_profile = q\n[profile q]\n{source}");
    for (config, expected) in [
        (format!("role_arn = a\nsource_profile = p\nexternal_id = x\nduration_seconds = 900\n{OWN}"), "own-a-x-900"),
        (through(&format!("role_arn = b\nsource_profile = default\n[default]\n{OWN}")), "own-b-a"),
        (through(program), "run-a"),
        (through("role_arn = b\nweb_identity_token_file = ~/token"), "jwt-b-a"),
    ] {
        assert_eq!(User::new(&config).signers(), [expected], "{config}");
    }
}

#[test]
fn a_profile_that_gives_no_keys_says_why() {
    for (config, words) in [
        ("role_arn = a", "`source_profile` or `credential_source`"),
        ("role_arn = a\nsource_profile = q", "`q` does not exist"),
        ("role_arn = a\nsource_profile = q\n[profile q]\nrole_arn = b\nsource_profile = p", "leads back to itself"),
        ("role_arn = a\ncredential_source = EcsContainer", "AWS_CONTAINER_CREDENTIALS_*"),
        (&format!("role_arn = denied\nsource_profile = p\n{OWN}"), "403 Forbidden (AccessDenied)"),
        ("credential_process = echo locked >&2 && false", "failed: locked"),
        ("credential_process = echo '\"hunter2\"'", "does not print keys"),
        ("aws_access_key_id = a", "`aws_secret_access_key` is missing"),
        ("sso_account_id = 1\nsso_session = s", "no [sso-session s]"),
        ("hunter2", "config:2"),
    ] {
        User::new(config).list().fails(1, &["the profile `p`", words]);
    }
}

#[test]
fn keys_that_expire_are_fetched_again() {
    let user = User::new("credential_process = sh ~/keys");
    let keys = |id, end| json!({ "Version": 1, "AccessKeyId": id, "SecretAccessKey": "s", "Expiration": end });
    let (old, new) = (keys("old", "2001-01-01T00:00:00+00:00"), keys("new", LATER));
    user.project.write("../keys", format!("echo >> ~/runs; if mkdir ~/ran; then echo '{old}'; else echo '{new}'; fi"));
    assert_eq!(user.signers(), ["new"]);
    assert_eq!(user.project.text("../runs").lines().count(), 2);
}

#[test]
fn an_sso_session_is_renewed_once() {
    let user =
        User::new("sso_session = start\nsso_account_id = 1\nsso_role_name = r\n[sso-session start]\nsso_region = a");
    // It is named by the SHA-1 of the session's name.
    let file = "../.aws/sso/cache/2b020927d3c6eb407223a1baa3d6ce3597a3f88d.json";
    user.list().fails(1, &["aws sso login"]);
    let login =
        json!({ "accessToken": "old", "expiresAt": "2001-01-01T00:00:00Z", "refreshToken": "fresh", "clientId": "c" });
    user.project.write(file, login.to_string());
    for renewals in [1, 0] {
        assert_eq!(user.signers(), ["fresh-1-r"]);
        assert_eq!(user.server.paths().iter().filter(|path| *path == "/token").count(), renewals);
    }
    let login: Value = serde_json::from_str(&user.project.text(file)).unwrap();
    assert_eq!((&login["refreshToken"], &login["clientId"]), (&json!("next"), &json!("c")));
    assert_eq!(user.project.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_container_and_an_instance_sign_or_assume_a_role() {
    for (role, end) in [("", ""), ("role_arn = a\ncredential_source = SOURCE", "-a")] {
        let mut user = User::new(&format!("region = r\n{}", role.replace("SOURCE", "EcsContainer")));
        user.project.set("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("{}/container", user.server.url));
        user.set_token_file("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
        assert_eq!(user.signers(), [format!("jwt{end}")]);

        let user = User::new(&format!("region = r\n{}", role.replace("SOURCE", "Ec2InstanceMetadata")));
        user.project.configure("[[caches]]\nurl = 's3://bucket'\ninstance-credentials = true");
        assert_eq!(user.signers(), [format!("instance{end}")]);
    }
}

#[test]
fn a_web_identity_comes_before_the_profile() {
    needs!("nginx", "openssl");
    let (mut user, keys) = (User::new(OWN), certificates());
    let front = Daemon::tls_before(&user.server.url, keys.path());
    user.project.set("AWS_ENDPOINT_URL_STS", &front.url("https"));
    user.project.set("AWS_CA_BUNDLE", &keys.path().join("ca.pem").display().to_string());
    user.project.set("AWS_ROLE_ARN", "a");
    user.set_token_file("AWS_WEB_IDENTITY_TOKEN_FILE");
    assert_eq!(user.signers(), ["jwt-a-3600"]);
}
