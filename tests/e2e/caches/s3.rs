//! The S3 server that `.ci/servers` starts. Its region is eu-west-1, and it refuses a request signed for another.

use std::os::unix::fs::PermissionsExt;

use super::small;
use crate::daemon::Daemon;
use crate::server::{Reply, Server};
use crate::support::*;

const KEYS: &str = "aws_access_key_id = cudabuild\naws_secret_access_key = only-for-tests\n";
const WRONG_KEYS: &str = "aws_access_key_id = nobody\naws_secret_access_key = hunter2\n";

struct User {
    project: Project,
    /// Stands for every other host, the metadata address included.
    elsewhere: Server,
}

fn endpoint() -> Option<String> {
    std::env::var("CUDABUILD_TEST_S3").inspect_err(|_| skip("CUDABUILD_TEST_S3 names no S3 server")).ok()
}

impl User {
    /// With a finished build, a home of its own, and the empty variables that CI gives for secrets that are not set.
    fn new() -> Self {
        let (mut project, elsewhere) = (small(), Server::start(|_| Reply::status(500)));
        project.realize(&[]);
        let inherited = std::env::vars().map(|(name, _)| name).filter(|name| name.starts_with("AWS_"));
        let usual = ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "PROFILE", "REGION", "CONFIG_FILE"];
        for name in inherited.chain(usual.map(|name| format!("AWS_{name}"))) {
            project.set(&name, "");
        }
        project.set("HOME", &project.home.path().display().to_string());
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"] {
            project.set(name, &elsewhere.url);
        }
        project.set("NO_PROXY", "127.0.0.1");
        Self { project, elsewhere }
    }

    fn url(&self, query: &str) -> String {
        format!("s3://cache/{}{query}", self.project.home.path().file_name().unwrap().display())
    }

    /// Each push goes to a new directory, so that it must write.
    fn push(&self, query: &str) -> Ran {
        let url = self.url(&format!("/{}{query}", getrandom::u32().unwrap()));
        let ran = self.project.run(&["cache", "push", &url, "--allow-unsigned", &url, "--json"]);
        assert!(ran.code != Some(0) || ran.json()["records"].as_u64() > Some(0));
        assert!(self.elsewhere.paths().is_empty() && !ran.stderr.contains("hunter2"), "{}", ran.stderr);
        ran
    }
}

#[test]
fn each_kind_of_profile_signs() {
    let Some(endpoint) = endpoint() else { return };
    let mut user = User::new();
    let (query, program) = (format!("?endpoint={endpoint}"), user.project.home.path().join("keys"));
    let json = r#"{"Version": 1, "AccessKeyId": "cudabuild", "SecretAccessKey": "only-for-tests"}"#;
    std::fs::write(&program, format!("#!/bin/sh\necho '{json}'")).unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    user.project.write("../.aws/credentials", format!("[default]\n{KEYS}"));
    user.project.write(
        "../.aws/config",
        format!(
            "[profile placed]\n{KEYS}region = eu-west-1\nendpoint_url = {endpoint}\n\
             [profile program]\ncredential_process = {}\n\
             [profile role]\nrole_arn = arn:aws:iam::000000000000:role/any\nsource_profile = default\nregion = eu-west-1\n",
            program.display()
        ),
    );
    user.project.set("AWS_ENDPOINT_URL_STS", &endpoint);
    for (profile, query) in [("", &*query), ("placed", ""), ("program", &query), ("role", &query)] {
        user.project.set("AWS_PROFILE", profile);
        user.push(query).ok();
    }
}

#[test]
fn an_sso_profile_signs_until_its_login_expires() {
    let Some(endpoint) = endpoint() else { return };
    let keys = r#"{"roleCredentials": {"accessKeyId": "cudabuild", "secretAccessKey": "only-for-tests", "expiration": 99999999999000}}"#;
    let portal = Server::start(move |request| match request.headers["x-amz-sso_bearer_token"].as_str() {
        "valid" => Reply::bytes(keys),
        _ => Reply::status(401),
    });
    let mut user = User::new();
    let profile = "sso_start_url = start\nsso_region = eu-west-1\nsso_account_id = 1\nsso_role_name = builder\n";
    user.project.write("../.aws/config", format!("[profile sso]\n{profile}"));
    user.project.set("AWS_PROFILE", "sso");
    user.project.set("AWS_ENDPOINT_URL_SSO", &portal.url);
    let push_with = |token: &str| {
        // It is named by the SHA-1 of `sso_start_url`.
        let login = "../.aws/sso/cache/2b020927d3c6eb407223a1baa3d6ce3597a3f88d.json";
        user.project.write(login, format!(r#"{{"accessToken": "{token}", "expiresAt": "2999-01-01T00:00:00Z"}}"#));
        user.push(&format!("?endpoint={endpoint}"))
    };
    push_with("valid").ok();
    push_with("old").fails(1, &["the profile `sso`", "aws sso login"]);
}

#[test]
fn a_refusal_names_the_credentials_that_were_tried() {
    let Some(endpoint) = endpoint() else { return };
    let (mut user, query) = (User::new(), format!("?endpoint={endpoint}"));
    let tried =
        ["anonymous", "AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", ".aws/credentials", "instance-credentials"];
    assert!(!user.push(&query).fails(1, &tried).stderr.contains("[credentials]"));

    let instance = "role_arn = arn:aws:iam::000000000000:role/any\ncredential_source = Ec2InstanceMetadata";
    user.project.write("../.aws/config", format!("[default]\n{WRONG_KEYS}[profile instance]\n{instance}"));
    user.push(&query).fails(1, &["denies access", "the profile `default`", ".aws/config"]);
    for (profile, words) in [("instance", "needs `instance-credentials = true`"), ("typo", "no such profile")] {
        user.project.set("AWS_PROFILE", profile);
        user.push(&query).fails(1, &[profile, words]);
    }
    user.project.set("AWS_ACCESS_KEY_ID", "cudabuild");
    user.project.set("AWS_SECRET_ACCESS_KEY", "hunter2");
    user.push(&query).fails(1, &["denies access", "from AWS_ACCESS_KEY_ID"]);
}

#[test]
fn a_bucket_is_followed_to_its_region_through_a_proxy_and_pruned_file_by_file() {
    needs!("nginx", "tinyproxy");
    let Some(endpoint) = endpoint() else { return };
    let front = Daemon::nginx(&format!(
        "; if ($request_method = POST) {{ return 501; }} location / {{ proxy_pass {endpoint}; proxy_set_header Host $http_host; }}"
    ));
    let (mut user, proxy) = (User::new(), Daemon::tinyproxy());
    user.project.write("../.aws/credentials", format!("[default]\n{KEYS}"));
    user.project.set("AWS_PROXY_URL", &proxy.url("http").replace("//", "//me:hunter2@"));
    let url = user.url(&format!("?endpoint={}&region=ap-south-1", front.url("http")));
    user.project.run(&["cache", "push", &url, "--allow-unsigned", &url]).ok();
    let prune =
        || user.project.run(&["cache", "prune", &url, "--max-size", "0", "--json"]).ok().json()["removed"].as_u64();
    assert!(prune() > Some(0) && prune() == Some(0));
    assert!(front.log().contains(" 400 ") && proxy.log().contains("DELETE http"), "{}", front.log());
}

#[test]
fn a_public_bucket_is_read_although_it_refuses_the_default_profile() {
    let user = User::new();
    let cache = user.project.home.path().join("bucket");
    user.project.realize(&["--allow-unsigned", cache.to_str().unwrap(), "--push"]);
    let root = user.project.home.path().to_owned();
    let public = Server::start(move |request| match request.headers.contains_key("authorization") {
        true => Reply::status(403),
        false => Reply::file(&root, request),
    });
    user.project.write("../.aws/credentials", format!("[default]\n{WRONG_KEYS}"));
    user.project.empty_store();
    assert_eq!(user.project.realize(&["--allow-unsigned", &format!("s3://bucket?endpoint={}", public.url)]).ran(""), 0);
}
