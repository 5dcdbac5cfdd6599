//! A real server behind a proxy that makes it busy, picky, unreachable or mute.

use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use tonic::Status;

use super::buildbox::{client, start};
use super::count;
use super::proxy::{Fault, Proxy};
use crate::daemon::{Daemon, certificates};
use crate::launcher::{counted, install, toolkits};
use crate::server::Socks;
use crate::support::*;

/// One compile that no server has seen. Its object is too large for one message.
fn fresh() -> Project {
    let project = Project::with("12.9", "8.0", "[targets.o]\nkind = 'object'\nsources = ['o.c']\n");
    let seed = getrandom::u32().unwrap();
    project.write("o.c", format!("unsigned table[1 << 19] = {{ {seed}u, [1 << 18] = {seed}u }};"));
    project
}

/// A build that must give the right bytes, wherever it runs.
fn build(url: &str, settings: &str) -> Ran {
    let client = client(&fresh(), url, &format!("only = true\n{settings}"));
    let ran = client.realize(&[]);
    client.assert_equals_clean_build(&[]);
    ran
}

#[track_caller]
fn assert_went_there(ran: &Ran) {
    assert!(count(ran, "remote") == 1 && !ran.stderr.contains("warning"), "{}", ran.stderr);
}

#[track_caller]
fn assert_stayed_here(ran: Ran, words: &[&str]) -> Ran {
    assert_eq!((count(&ran, "remote"), ran.stderr.matches("warning").count()), (0, 1), "{}", ran.stderr);
    ran.says(words)
}

fn only_for(method: &'static str, fault: fn(usize) -> Fault) -> impl Fn(&str, usize) -> Fault {
    move |called, before| if called == method { fault(before) } else { Fault::None }
}

#[test]
fn a_busy_server_is_tried_again_within_patience() {
    let Some(server) = start() else { return };
    let busy = Proxy::start(server.port, |method, before| match method {
        "GetCapabilities" if before < 4 => Fault::Refuse(Status::unavailable("starting")),
        "Execute" if before < 4 => Fault::Refuse(Status::resource_exhausted("the queue is full")),
        _ => Fault::None,
    });
    assert_went_there(&build(&busy.url, ""));
    let full = Proxy::start(server.port, only_for("Execute", |_| Fault::Refuse(Status::resource_exhausted("no room"))));
    assert_stayed_here(build(&full.url, "patience = 1"), &["it was busy for 1 s", "no room"]);
    assert!(!full.calls("UpdateActionResult").is_empty(), "its cache was given up too");
    let down = Proxy::start(server.port, |_, _| Fault::Refuse(Status::unavailable("starting")));
    assert_stayed_here(build(&down.url, "patience = 1"), &["going on without", "tried for 1 s"]);
}

#[test]
fn a_long_step_outlasts_patience_on_a_server_that_reports_no_stages() {
    let Some(server) = start() else { return };
    let proxy = Proxy::start(server.port, only_for("Execute", |_| Fault::Slow(std::time::Duration::from_secs(4))));
    assert_went_there(&build(&proxy.url, "patience = 1"));
}

#[test]
fn no_such_worker_is_not_taken_for_a_lost_blob() {
    let Some(server) = start() else { return };
    let refusal = |_| Fault::Refuse(Status::failed_precondition("No workers exist for this platform"));
    let proxy = Proxy::start(server.port, only_for("Execute", refusal));
    assert_stayed_here(build(&proxy.url, "properties.gpu = 'h100'"), &["no worker for gpu=h100", "No workers exist"]);
    assert_eq!(proxy.calls("Execute").len(), 2);
}

#[test]
fn a_read_only_cache_gets_no_push() {
    let Some(server) = start() else { return };
    let read_only =
        |cache: &mut api::CacheCapabilities| cache.action_cache_update_capabilities = Some(Default::default());
    let proxy = Proxy::start(server.port, move |method, _| match method {
        "GetCapabilities" => Fault::Offer(read_only),
        _ => Fault::None,
    });
    assert_went_there(&build(&proxy.url, ""));
    fresh()
        .run(&["cache", "push", &proxy.url, "--allow-unsigned", &proxy.url])
        .fails(1, &["does not let this client write"]);
    assert!(proxy.calls("UpdateActionResult").is_empty());
}

#[test]
fn a_file_over_the_servers_limit_is_never_sent() {
    let Some(server) = start() else { return };
    let limited = |_| Fault::Offer(|cache| cache.max_cas_blob_size_bytes = 1 << 20);
    let proxy = Proxy::start(server.port, only_for("GetCapabilities", limited));
    let ran = build(&proxy.url, "").says(&["a file over 1.00 MiB run on this machine", "are not pushed"]);
    assert!(count(&ran, "remote") == 0 && (1..1 << 20).contains(&count(&ran, "uploaded")), "{}", ran.stdout);
}

#[test]
fn a_stream_that_is_cut_is_taken_up_again() {
    let Some(server) = start() else { return };
    // Each download is cut once: the two depfiles, and the object.
    let proxy = Proxy::start(server.port, |method, before| match method {
        "Write" | "Execute" if before == 0 => Fault::Cut,
        "Read" if before < 3 => Fault::Cut,
        _ => Fault::None,
    });
    assert_went_there(&build(&proxy.url, ""));
    let counts = ["Write", "Execute", "WaitExecution", "Read"].map(|method| proxy.calls(method).len());
    assert_eq!(counts, [2, 1, 1, 4]);
}

#[test]
fn a_frozen_server_is_given_up() {
    for moment in ["Write", "Execute"] {
        let Some(server) = start().map(std::sync::Arc::new) else { return };
        let frozen = server.clone();
        let proxy = Proxy::start(server.port, move |method, _| {
            if method == moment {
                frozen.signal(libc::SIGSTOP);
            }
            Fault::None
        });
        assert_stayed_here(build(&proxy.url, "patience = 8"), &["going on without the cluster", "it does not answer"]);
    }
}

#[test]
fn five_hundred_steps_are_in_flight_at_once() {
    let Some(server) = start() else { return };
    let project = Project::with("12.9", "8.0", "[targets.o]\nkind = 'object'\nsources = ['*.c']\n");
    (0..500).for_each(|number| project.write(format!("{number}.c"), format!("int n = {number};")));
    let proxy = Proxy::start(server.port, only_for("Execute", |_| Fault::Hang));
    let client = client(&project, &proxy.url, "only = true\njobs = 500");
    let mut child = client.command(&["realize"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let actions =
        || std::collections::BTreeSet::from_iter(proxy.calls("Execute").into_iter().map(|call| call.about.action_id));
    eventually(|| (actions().len() == 500 || child.try_wait().unwrap().is_some()).then_some(()));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!((actions().len(), proxy.calls("Execute").len()), (500, 500));
    assert!((5..=12).contains(&proxy.connections.load(Relaxed)));
}

#[test]
fn the_launcher_waits_for_a_useless_cluster_once() {
    let proxy = Proxy::start(0, |_, _| Fault::Refuse(Status::unauthenticated("the token expired")));
    let mut client = client(&Project::isolated(), &proxy.url, "");
    install(&mut client, &toolkits()[1]);
    client.write("a.c", "int a = N;");
    assert_eq!(counted(&client, "for n in 1 2 3; do cudabuild gcc -DN=$n -c a.c; done 2> log")["misses"], 3);
    assert_eq!((client.text("log").matches("the token expired").count(), proxy.calls("GetCapabilities").len()), (1, 1));
}

#[test]
fn client_certificates_and_proxies_are_used() {
    needs!("nginx", "openssl", "tinyproxy");
    let Some(server) = start() else { return };
    let keys = certificates();
    let keys = keys.path().display();
    let front = Daemon::nginx(&format!(
        "ssl http2; ssl_certificate {keys}/server.pem; ssl_certificate_key {keys}/server.key; client_max_body_size 0;\n\
         ssl_client_certificate {keys}/ca.pem; ssl_verify_client on; location / {{ grpc_pass 127.0.0.1:{}; }}",
        server.port
    ));
    let authority = format!("authority = '{keys}/ca.pem'\n");
    let identity = |name: &str| format!("{authority}certificate = '{keys}/{name}.pem'\nkey = '{keys}/{name}.key'");
    assert_went_there(&build(&front.url("grpcs"), &identity("client")));
    for settings in [authority.clone(), identity("stranger")] {
        assert_stayed_here(build(&front.url("grpcs"), &settings), &["going on without", "certificates"]);
    }

    let proxy = Daemon::tinyproxy();
    let through = |url: &str, variables: &[(&str, &str)]| {
        let mut client = client(&fresh(), url, &format!("only = true\n{}", identity("client")));
        // A build that needs no download sends nothing else to the proxy.
        for (name, value) in [("NO_PROXY", "no.invalid")].iter().chain(variables) {
            client.set(name, value);
        }
        let before = proxy.log().matches("CONNECT 127.0.0.1").count();
        (client.realize(&[]), proxy.log().matches("CONNECT 127.0.0.1").count() > before)
    };
    let address = proxy.url("http").replace("//", "//me:hunter2@");
    for (url, variables, is_used) in [
        (front.url("grpcs"), &[("HTTPS_PROXY", &*address)][..], true),
        (server.url("grpc"), &[("HTTP_PROXY", &address)], true),
        (front.url("grpcs"), &[("HTTPS_PROXY", &address), ("NO_PROXY", "127.0.0.1")], false),
    ] {
        let (ran, was_used) = through(&url, variables);
        assert_went_there(&ran);
        assert_eq!(was_used, is_used, "{variables:?}");
    }
    let socks = Socks::start();
    assert_went_there(&through(&front.url("grpcs"), &[("ALL_PROXY", &socks.url)]).0);
    assert!(socks.connections() > 0);
    let (ran, _) = through(&front.url("grpcs"), &[("HTTPS_PROXY", &address.replace("me:", "you:"))]);
    assert!(!assert_stayed_here(ran, &[&format!("the proxy 127.0.0.1:{}", proxy.port)]).stderr.contains("hunter2"));
}
