//! Pauses, proxies, certificates and mirrors.

use std::os::unix::fs::PermissionsExt;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::daemon::{Daemon, certificates};
use crate::server::*;
use crate::support::*;

/// With none of this machine's proxies or settings.
fn on_its_own(mut project: Project) -> Project {
    project.configure_only("");
    let is_setting = |name: &String| name.to_uppercase().ends_with("_PROXY") || name.starts_with("CONDA");
    for name in std::env::vars().map(|(name, _)| name).filter(is_setting) {
        project.set(&name, "");
    }
    project.set("HOME", &project.home.path().display().to_string());
    project
}

fn with_manifest(manifest: &str) -> Project {
    let project = on_its_own(Project::isolated());
    project.write("cudabuild.toml", manifest);
    project
}

/// Its toolkit is locked already.
fn with_input(source: &str) -> Project {
    on_its_own(Project::with("12.9", "8.0", &format!("[inputs]\na = {{ {source} }}")))
}

fn with_archive(server: &Server) -> Project {
    with_input(&format!("url = '{}/a.tar'", server.url))
}

fn archive() -> Reply {
    let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(0);
    builder.append_data(&mut header, "top/a.h", std::io::empty()).unwrap();
    Reply::bytes(builder.into_inner().unwrap())
}

fn busy(status: u16, retry_after: &str) -> Reply {
    Reply { retry_after: Some(retry_after.to_owned()), ..Reply::status(status) }
}

/// An empty channel in a bucket, which refuses what it lacks.
fn channel(request: &Request) -> Reply {
    match request.path.ends_with("/repodata.json") {
        true => Reply::bytes(r#"{"packages": {}, "packages.conda": {}}"#),
        false => Reply::status(403),
    }
}

/// Whether `lock` gets to read the channel that these settings of conda's lead to, and what it says.
fn reads_channel(server: &Server, condarc: &str, variables: &[(&str, &str)]) -> (bool, Ran) {
    let mut project = with_manifest("cuda.version = '12.9'");
    project.write("../.condarc", condarc);
    variables.iter().for_each(|(name, value)| project.set(name, value));
    server.requests.lock().unwrap().clear();
    let ran = project.run(&["lock"]);
    let is_asked = server.paths().iter().any(|path| path.ends_with("/conda-forge/noarch/repodata.json"));
    (is_asked && !ran.stderr.contains("cannot read conda-forge's index"), ran)
}

#[test]
fn a_server_gets_the_pause_that_it_asks_for_within_reason() {
    let first = OnceLock::new();
    let server = Server::start(move |_| match first.get_or_init(Instant::now).elapsed() < Duration::from_secs(3) {
        true => busy(429, "3"),
        false => archive(),
    });
    with_archive(&server).run(&["lock"]).ok();
    assert_eq!(server.paths().len(), 2);

    let server = Server::start(|_| busy(503, "3600"));
    with_archive(&server).run(&["lock"]).fails(1, &["503", "tried again in 3600 s"]);
    assert_eq!(server.paths().len(), 1);
}

#[test]
fn a_cache_that_asks_for_a_long_pause_is_not_waited_for() {
    let server = Server::start(|_| busy(429, "30"));
    with_manifest("").run(&["cache", "prune", &server.url, "--max-size", "0"]).fails(1, &["429"]);
    assert_eq!(server.paths().len(), 1);
}

#[test]
fn a_download_goes_through_a_socks_proxy() {
    let (server, proxy) = (Server::start(|_| archive()), Socks::start());
    let mut project = with_archive(&server);
    project.set("ALL_PROXY", &proxy.url);
    project.run(&["lock"]).ok();
    assert_eq!((proxy.connections(), server.paths().len()), (1, 1));
}

#[test]
fn a_conda_mirror_may_refuse_the_files_that_it_lacks() {
    let server = Server::start(channel);
    let (is_read, ran) = reads_channel(&server, &format!("channel_alias: {}", server.url), &[]);
    assert!(is_read, "{}", ran.stderr);
    let closed = Server::start(|_| Reply::status(403));
    reads_channel(&closed, &format!("channel_alias: {}", closed.url), &[]).1.fails(1, &["403", "repodata.json"]);
}

#[test]
fn condas_proxy_comes_before_the_variables() {
    let (server, wrong) = (Server::start(channel), Server::start(|_| Reply::status(403)));
    for (entries, is_used) in [
        ("{ http: RIGHT, all: WRONG }", true),
        ("{ http: WRONG, 'http://127.0.0.1': RIGHT }", true),
        ("{ https: WRONG, all: RIGHT }", true),
        ("{ https: WRONG }", false),
    ] {
        let proxy = Socks::start();
        let entries =
            entries.replace("RIGHT", &format!("'{}'", proxy.url)).replace("WRONG", &format!("'{}'", wrong.url));
        let condarc = format!("channel_alias: {}\nproxy_servers: {entries}", server.url);
        let (is_read, ran) = reads_channel(&server, &condarc, &[("HTTP_PROXY", &wrong.url), ("NO_PROXY", "127.0.0.1")]);
        assert!(is_read && (proxy.connections() > 0) == is_used, "{entries}: {}", ran.stderr);
    }
    let condarc = format!("channel_alias: {}\nproxy_servers: {{ http: 'ftp://me:hunter2@127.0.0.1' }}", server.url);
    let ran = reads_channel(&server, &condarc, &[]).1.fails(2, &["`proxy_servers`", ".condarc"]);
    assert!(wrong.paths().is_empty() && !ran.stderr.contains("hunter2"));
}

#[test]
fn conda_says_which_certificates_its_channel_may_have() {
    needs!("nginx", "openssl");
    let (server, keys) = (Server::start(channel), certificates());
    let (front, keys) = (Daemon::tls_before(&server.url, keys.path()), keys.path().display());
    for (value, is_accepted, words) in [
        ("true".to_owned(), false, "certificate"),
        ("truststore".to_owned(), false, "certificate"),
        (format!("{keys}/stranger.pem"), false, "certificate"),
        (format!("{keys}/missing.pem"), false, "cannot use conda's `ssl_verify`"),
        (format!("{keys}/ca.pem"), true, ""),
        (keys.to_string(), true, ""),
        ("false".to_owned(), true, "turns off the check"),
    ] {
        let condarc = format!("channel_alias: {}\nssl_verify: {value}", front.url("https"));
        let (is_read, ran) = reads_channel(&server, &condarc, &[]);
        assert_eq!(is_read, is_accepted, "{value}: {}", ran.says(&[words]).stderr);
    }
    let condarc = format!("channel_alias: {}\nssl_verify: false", front.url("https"));
    assert!(!reads_channel(&server, &condarc, &[("CONDA_SSL_VERIFY", "yes")]).0);
}

#[test]
fn a_submodule_may_be_behind_a_tip_that_alone_is_given_out() {
    needs!("git");
    let mut project = with_input("git = '../top', tag = 'v1'");
    // Protocol 0 is how git meets such a server.
    project.write("../gitconfig", "[protocol]\nversion = 0\n[protocol \"file\"]\nallow = always\n");
    project.set("GIT_CONFIG_GLOBAL", &project.path("../gitconfig").display().to_string());
    project.write("../sub/s.h", "pinned");
    git(&project, "sub", "git commit -qm 1");
    project.write("../top/t.h", "");
    git(&project, "top", "git submodule -q add \"file://$HOME/sub\" && git commit -qm 1 && git tag v1");
    git(&project, "sub", "for n in 2 3; do echo $n > s.h && git commit -qam $n; done");
    project.run(&["lock"]).ok();
    assert_eq!(std::fs::read_to_string(project.fetched("inputs/a").join("sub/s.h")).unwrap(), "pinned");
}

#[test]
fn the_default_python_index_is_the_one_that_an_installer_names() {
    let mut project = Project::with("12.9", "8.0", "[libraries]\nnvtx.source = 'pypi'");
    let is_setting = |name: &String| name.starts_with("PIP_") || name.starts_with("UV_");
    for name in std::env::vars().map(|(name, _)| name).filter(is_setting) {
        project.set(&name, "");
    }
    let bin = project.path("../bin").display().to_string();
    for (name, value) in [("PATH", &*bin), ("PIP_CONFIG_FILE", "/dev/null"), ("UV_NO_CONFIG", "1")] {
        project.set(name, value);
    }
    project.run(&["lock"]).fails(1, &["neither pip nor uv", "set PIP_INDEX_URL"]);
    for (program, help) in [("uv", "(by default: <URL/simple>)"), ("python3", "see URL/docs (default URL/simple).")] {
        let closed = format!("https://{}", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        let path = format!("{bin}/{program}");
        project.write(&path, format!("#!/bin/sh\necho '{}'", help.replace("URL", &closed)));
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        project.run(&["lock"]).fails(1, &["pip's default index", &format!("{closed}/simple/")]);
    }
}
