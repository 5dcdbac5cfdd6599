//! Calls that share caches, connections and cores.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::server::{Reply, Server};

const CALLS: &str = "cudabuild gcc -c a.c; cudabuild nvcc -arch=sm_80 -O2 -c k.cu";

fn with_sources(configuration: &str) -> Project {
    let mut project = machine();
    project.write("a.c", "#include <stdio.h>\nint a;");
    project.write("k.cu", KERNEL);
    project.configure(configuration);
    project.set("AWS_ACCESS_KEY_ID", "cudabuild");
    project.set("AWS_SECRET_ACCESS_KEY", "only-for-tests");
    project
}

/// The relays that a project's calls have started.
fn relays(project: &Project) -> Vec<String> {
    let is_ours = |id: &String| {
        let has = |file: &str, text: &str| {
            std::fs::read_to_string(format!("/proc/{id}/{file}")).is_ok_and(|all| all.contains(text))
        };
        has("cmdline", "__relay") && has("environ", project.store.to_str().unwrap())
    };
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.file_name().into_string().unwrap())
        .filter(is_ours)
        .collect()
}

fn signal_relays(project: &Project, signal: &str) {
    for id in relays(project) {
        sh(project, &format!("kill -{signal} {id}"));
    }
}

/// Passes connections on to a server, and counts them.
fn counting_proxy(server: &str) -> (String, Arc<AtomicUsize>) {
    let (listener, count) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicUsize>::default());
    let (url, server, counter) =
        (format!("http://{}", listener.local_addr().unwrap()), server.replace("http://", ""), count.clone());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            counter.fetch_add(1, Relaxed);
            let far = TcpStream::connect(&server).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), far.try_clone().unwrap()), (far, client)] {
                std::thread::spawn(move || {
                    std::io::copy(&mut from, &mut to).and(to.shutdown(std::net::Shutdown::Write))
                });
            }
        }
    });
    (url, count)
}

#[test]
fn another_machine_hits_what_a_trusted_key_signed() {
    needs!("gcc", "g++");
    let home = machine();
    let key = home.home.path().join("key");
    let public = home.run(&["cache", "keygen", key.to_str().unwrap()]).ok().stdout.trim().to_owned();
    let own = home.home.path().file_name().unwrap().to_str().unwrap().trim_start_matches('.');
    let mut urls = vec![home.home.path().join("cache").display().to_string()];
    for (variable, url) in [
        ("CUDABUILD_TEST_HTTP", format!("SERVER/{own}")),
        ("CUDABUILD_TEST_S3", format!("s3://cache/{own}?endpoint=SERVER")),
    ] {
        match std::env::var(variable) {
            Ok(server) => urls.push(url.replace("SERVER", &server)),
            Err(_) => skip(&format!("{variable} names no server")),
        }
    }
    for url in urls {
        let cache = format!("[[caches]]\nurl = '{url}'\n");
        let [pusher, reader, stranger] =
            [format!("key = {key:?}\npush = true"), format!("trust = ['{public}']"), String::new()]
                .map(|settings| with_sources(&format!("{cache}{settings}")));
        assert_eq!(counted(&pusher, CALLS)["misses"], 2, "{url}");
        assert_eq!(counted(&reader, CALLS)["hits"], 2, "{url}");
        assert!(bytes(&reader, "k.o") == bytes(&pusher, "k.o"));
        let with_own_path = "cudabuild nvcc -arch=sm_80 -O2 -c \"$PWD/k.cu\"";
        sh(&pusher, with_own_path).ok();
        let moved = counted(&reader, with_own_path);
        assert_eq!((moved["partial"].as_u64(), ran(&moved, "cicc"), ran(&moved, "ptxas")), (Some(1), 0, 0), "{url}");
        assert_eq!(counted(&stranger, CALLS)["misses"], 2, "{url}");
        [pusher, reader, stranger].iter().for_each(|project| signal_relays(project, "KILL"));
    }
}

#[test]
fn calls_share_a_connection_through_a_relay_that_may_die() {
    needs!("gcc");
    let Ok(server) = std::env::var("CUDABUILD_TEST_HTTP") else {
        return skip("CUDABUILD_TEST_HTTP names no web server");
    };
    let (url, connections) = counting_proxy(&server);
    let folder = tempfile::tempdir().unwrap();
    let cache =
        format!("[[caches]]\nurl = '{url}/relay{}'\nunsigned = true\n", folder.path().file_name().unwrap().display());
    let calls = |range: &str| format!("for n in {range}; do cudabuild gcc -DN=$n -c a.c; done");
    let (pusher, reader) = (with_sources(&format!("{cache}push = true")), with_sources(&cache));
    sh(&pusher, &calls("{1..16}")).ok();
    signal_relays(&pusher, "KILL");

    let before = connections.load(Relaxed);
    assert_eq!(counted(&reader, &calls("{1..10}"))["hits"], 10);
    assert_eq!((connections.load(Relaxed) - before, relays(&reader).len()), (1, 1));
    // It is refused, so the call makes its own connection.
    assert_eq!(counted(&reader, &format!("export AWS_ACCESS_KEY_ID=other; {}", calls("11")))["hits"], 1);
    assert_eq!(connections.load(Relaxed) - before, 2);
    for (signal, range) in [("STOP", "12"), ("KILL", "13 14")] {
        signal_relays(&reader, signal);
        assert_eq!(counted(&reader, &calls(range))["misses"], 0, "{signal}");
    }
    assert_eq!(relays(&reader).len(), 1);
    if is_long() {
        eventually(|| relays(&reader).is_empty().then_some(()));
    }
    signal_relays(&reader, "KILL");
}

#[test]
fn a_broken_cache_costs_one_warning_for_a_whole_build() {
    needs!("gcc");
    let server = Server::start(|_| Reply::status(500));
    let project = with_sources(&format!("[[caches]]\nurl = '{}'\nunsigned = true", server.url));
    let ran = sh(&project, "for n in 1 2 3 4; do cudabuild gcc -DN=$n -c a.c -o $n.o; test -s $n.o; done").ok();
    signal_relays(&project, "KILL");
    assert_eq!(ran.stderr.matches("going on without the cache").count(), 1, "{}", ran.stderr);
}

#[test]
fn calls_at_once_keep_to_one_budget_of_cores() {
    needs!("gcc", "g++");
    // Logs `+` and `-` around each compiler that works on a source, and makes it last.
    let hook = "#define _GNU_SOURCE\n#include <errno.h>\n#include <fcntl.h>\n#include <string.h>\n#include <unistd.h>\n\
        static int log = -1;\n\
        __attribute__((constructor)) static void start(int n, char **a) {\n\
          while (n-- && !strncmp(program_invocation_short_name, \"cc1\", 3))\n\
            if (log < 0 && (!strcmp(a[n], \"a.c\") || !strcmp(a[n], \"k.cu\"))) log = open(\"log\", O_WRONLY | O_APPEND | O_CREAT, 0666);\n\
          if (log >= 0) { write(log, \"+\", 1); usleep(200000); } }\n\
        __attribute__((destructor)) static void end(void) { write(log, \"-\", 1); }";
    for cores in [1, 2] {
        let mut project = with_sources("");
        project.set("LD_PRELOAD", project.preload(hook).to_str().unwrap());
        project.set("CUDABUILD_JOBS", &cores.to_string());
        let script =
            "for n in 1 2 3 4; do cudabuild gcc -DN=$n -c a.c -o $n.o & done; cudabuild nvcc -arch=sm_80 -c k.cu; wait";
        assert_eq!(counted(&project, script)["misses"], 5);
        let running = project
            .text("log")
            .chars()
            .scan(0, |count, sign| {
                *count += if sign == '+' { 1 } else { -1 };
                Some(*count)
            })
            .collect::<Vec<i32>>();
        assert!(running.len() == 12 && running.iter().all(|count| *count <= cores), "{running:?}");
    }
}

#[test]
fn the_same_call_twice_at_once_runs_each_heavy_phase_once() {
    needs!("gcc", "g++");
    let project = with_sources("");
    let stats = counted(&project, &format!("({CALLS}) & ({CALLS}); wait $!"));
    assert_eq!((stats["passed"].as_u64(), ran(&stats, "cicc"), ran(&stats, "ptxas")), (Some(0), 1, 1), "{stats}");
    assert_eq!(counted(&project, CALLS)["hits"], 2);
}
