mod buildbox;
mod faults;
mod proxy;

use std::os::unix::fs::PermissionsExt;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::launcher::{counted, install, toolkits};
use crate::support::*;

/// The folder of the BuildGrid that `tests/cluster/start` runs.
struct Cluster(PathBuf);

impl Cluster {
    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.join(name)).unwrap().trim().to_owned()
    }

    fn commands(&self) -> String {
        self.read("worker1.log") + &self.read("worker2.log")
    }

    fn kill(&self, name: &str) {
        run(std::process::Command::new("sh").args(["-c", "kill -9 $0", &self.read(&format!("{name}.pid"))])).ok();
    }

    /// The same files, with nothing built and this cluster in the user's configuration.
    fn client(&self, project: &Project, settings: &str) -> Project {
        let client = project.clone_files();
        std::fs::set_permissions(client.home.path(), PermissionsExt::from_mode(0o700)).unwrap();
        client.configure(&format!("[remote]\nurl = '{}'\ninstance = 'main'\n{settings}", self.read("url")));
        client
    }

    /// Stops the server, or else a worker, while that worker runs `cicc` for a source that it has not seen.
    fn interrupt(&self, server: bool) -> Ran {
        let project = small();
        project.write("k.cu", format!("#include <cuda_bf16.h>\n__global__ void k(bool *x) {{ *x = {server}; }}"));
        let logs = || ["worker1", "worker2"].map(|name| (name, self.read(&format!("{name}.log"))));
        let (client, before) = (self.client(&project, "only = true"), logs());
        let child = client.command(&["realize"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let is_busy = |(now, before): &((&str, String), &(&str, String))| now.1[before.1.len()..].contains("/cicc ");
        let ((worker, _), _) = eventually(|| logs().into_iter().zip(&before).find(is_busy));
        self.kill(if server { "server" } else { worker });
        let ran = Ran::from(child.wait_with_output().unwrap()).ok();
        client.assert_equals_clean_build(&[]);
        ran
    }
}

fn small() -> Project {
    let project =
        Project::with("12.9", "8.0,8.6", "[targets.p]\nkind = 'executable'\nsources = ['*.cu', '*.cpp']\nrdc = true\n");
    project.write("k.cu", KERNEL);
    project.write("main.cpp", "int main() {}");
    project
}

fn count(ran: &Ran, name: &str) -> u64 {
    ran.json()["steps"][name].as_u64().unwrap()
}

fn the_launcher_sends_its_device_phases(cluster: &Cluster) {
    let mut client = cluster.client(&Project::isolated(), "only = true");
    install(&mut client, &toolkits()[1]);
    client.write("k.cu", "__global__ void launched(int *x) { *x = 14; }");
    let call = "cudabuild nvcc -arch=sm_80 -O2 -c k.cu 2> log";
    assert_eq!([counted(&client, call)["misses"].clone(), counted(&client, call)["hits"].clone()], [1, 1]);
    assert_eq!(
        (cluster.commands().matches("installed/nvvm/bin/cicc ").count(), client.text("log")),
        (1, String::new())
    );
    let mut local = client.clone_files();
    install(&mut local, &toolkits()[1]);
    counted(&local, call);
    assert!(local.files("") == client.files(""));
}

fn candle_builds_there_once(cluster: &Cluster) {
    let (local, light) = (Project::example("candle-kernels"), crate::examples::light());
    let first = cluster.client(&local, "");
    let ran = first.realize(&[&light[..], &["--remote-only"]].concat());
    // One source is large enough to be trimmed, which cudabuild does itself.
    let built_in = ran.ran("trim") + ran.ran("trim-guard");
    assert!(!ran.stderr.contains("cluster grpc") && count(&ran, "remote") + built_in == ran.ran(""), "{}", ran.stderr);
    assert_eq!(cluster.commands().matches("/cicc ").count() as u64, ran.ran("cicc"));
    for (kind, count) in ran.json()["steps"]["run_by_kind"].as_object().unwrap() {
        let is_one =
            |line: &&str| line.contains("Received request") && line.contains(&format!("action_mnemonic=\"{kind}\""));
        let sent = if kind.starts_with("trim") { 0 } else { count.as_u64().unwrap() as usize };
        assert_eq!(cluster.read("server.log").lines().filter(is_one).count(), sent, "{kind}");
    }
    assert!(["worker1.log", "worker2.log"].iter().all(|log| cluster.read(log).contains("/cicc ")));
    assert_eq!(first.result(), *crate::examples::light_candle());
    // Only the results came down.
    assert!(std::fs::read_dir(first.store.join("v1/blobs")).unwrap().count() <= first.result().len() + 4);

    for settings in ["", "only = true"] {
        let second = cluster.client(&local, settings);
        assert_eq!((second.realize(&light).ran(""), second.result()), (0, first.result()));
    }
}

fn an_edit_sends_little_and_a_cache_alone_serves(cluster: &Cluster) {
    let project = small();
    let mixed = cluster.client(&project, "");
    let ran = mixed.realize(&["-j1"]);
    assert!((1..ran.ran("")).contains(&count(&ran, "remote")), "{}", ran.stdout);
    mixed.assert_equals_clean_build(&[]);
    assert_eq!(cluster.client(&project, "").realize(&[]).ran(""), 0);
    assert!(mixed.realize(&["--no-remote"]).ran("") > 0, "what the cluster made was used without it");

    mixed.edit("k.cu", "2", "3");
    let ran = mixed.realize(&["--remote-only"]);
    assert!(ran.ran("compile") == 0 && ran.ran("cicc") == 2 && count(&ran, "uploaded") < 1_000_000, "{}", ran.stdout);

    let (url, before) = (cluster.read("url") + "/main", cluster.commands());
    project.write("main.cpp", "int main() { return 1; }");
    assert!(project.realize(&["--allow-unsigned", &url, "--push"]).ran("") > 0);
    assert_eq!((project.clone_files().realize(&["--allow-unsigned", &url]).ran(""), cluster.commands()), (0, before));
}

fn tls_and_tokens_are_checked(cluster: &Cluster) {
    let project = Project::with("12.9", "8.0", "[targets.o]\nkind = 'object'\nsources = ['o.c']\n");
    let trusted = format!("authority = {:?}", cluster.0.join("tls.pem"));
    for (authority, token, works) in
        [(&*trusted, "only-for-tests", true), (&trusted, "a-wrong-token", false), ("", "only-for-tests", false)]
    {
        project.write("o.c", format!("char text[] = {:?};", format!("{authority}{token}")));
        let mut client = project.clone_files();
        let url = cluster.read("tls-url");
        client.configure(&format!(
            "[remote]\nurl = '{url}'\ninstance = 'main'\nheaders.x-token.env = 'TOKEN'\n{authority}"
        ));
        client.set("TOKEN", token);
        let ran = client.realize(&["--remote-only", "-v"]);
        assert_eq!((count(&ran, "remote") == 1, ran.stderr.contains("warning")), (works, !works), "{}", ran.stderr);
        assert!(!ran.stderr.contains(token));
    }
}

fn what_a_worker_would_get_wrong_runs_here(cluster: &Cluster) {
    let project = Project::with("12.9", "8.0", "[targets.p]\nkind = 'executable'\nsources = ['main.c']\n");
    for (folder, value) in [("a", 1), ("b", 2)] {
        project.write(format!("{folder}/twin.h"), "#pragma once\n#include \"value.h\"\n");
        project.write(format!("{folder}/value.h"), format!("+ {value}\n"));
    }
    project.write("main.c", "int main(void) { return 0\n#include \"a/twin.h\"\n#include \"b/twin.h\"\n; }");
    let client = cluster.client(&project, "only = true");
    assert_eq!(client.run(&["run"]).code, Some(3));
    client.write("main.c", "#include \"/etc/passwd\"");
    client.run(&["realize"]).fails(1, &["main.c"]);
    client.write("main.c", "#include \"/usr/include/alloca.h\"\nint main(void) {}");
    client.run(&["realize"]).fails(1, &["alloca.h"]);
}

fn it_gets_no_secret_and_no_strangers_work(cluster: &Cluster) {
    let project = Project::program_of("int main(void) { return\n#include \"sum.tbl\"\n+ N; }");
    project.write("sum.tbl", "41");
    project.write("n.rsp", "-DN=2");
    project.write("token.txt", "a token that nothing includes");
    project.add_to_manifest("c-flags = ['@project/n.rsp']\n");
    project.run(&["cache", "keygen", "team.key"]).ok();
    let client = cluster.client(&project, "only = true");
    client.run(&["run"]).fails(43, &["2 run (2 on the cluster)"]);
    let blobs = walkdir::WalkDir::new(cluster.0.join("data/blobs")).into_iter().flatten();
    let small = blobs.filter(|one| one.file_type().is_file() && one.metadata().unwrap().len() < 100);
    let sent: Vec<Vec<u8>> = small.map(|one| std::fs::read(one.path()).unwrap()).collect();
    let was_sent = |name: &str| sent.contains(&project.text(name).into_bytes());
    assert_eq!(["n.rsp", "token.txt", "team.key"].map(was_sent), [true, false, false]);

    // What ran there may be signed. A file that was held back must not change an answer.
    let cache = client.home.path().join("cache").display().to_string();
    let pushed = client.run(&["cache", "push", &cache, "--key", "team.key", "--json"]).ok().json();
    assert!(pushed["records"].as_u64() > Some(0) && pushed["left_out"] == serde_json::json!({}), "{pushed}");
    client
        .write("main.c", "#define T \"token.txt\"\nint main(void) { return 4\n#if __has_include(T)\n+ 1\n#endif\n; }");
    client.run(&["run"]).fails(5, &[]);

    let stranger = crate::caches::small();
    let ((key, public), cache) = (crate::caches::keygen(&stranger, "key"), stranger.home.path().join("cache"));
    stranger.run(&["cache", "push", cache.to_str().unwrap(), "--key", &key]).ok();
    stranger.edit("n.h", "1", "2");
    let cloned = cluster.client(&stranger, "");
    cloned.write(
        "cudabuild.toml",
        stranger.text("cudabuild.toml") + &format!("[[caches]]\nurl = {cache:?}\ntrust = ['{public}']"),
    );
    cloned.realize(&[]).says(&["Left out 2 records"]);
    assert!(cluster.client(&stranger, "").realize(&[]).ran("compile") > 0);
}

fn evicted_blobs_are_sent_or_made_again(cluster: &Cluster) {
    let (project, since) = (small(), std::time::SystemTime::now());
    project.edit("k.cu", "2", "4");
    cluster.client(&project, "only = true\npush = false").realize(&[]);
    let is_new = |path: &Path| path.is_file() && path.metadata().unwrap().modified().unwrap() > since;
    let blobs: Vec<_> = walkdir::WalkDir::new(cluster.0.join("data/blobs"))
        .into_iter()
        .flatten()
        .filter(|one| is_new(one.path()))
        .collect();
    assert!(blobs.len() > 10);
    // The folders of the sources stay, so that the client takes their files to be there too.
    let is_source = |blob: &Path| std::fs::read(blob).unwrap() == project.text("k.cu").as_bytes();
    let gone =
        blobs.iter().map(|blob| blob.path()).filter(|blob| blob.metadata().unwrap().len() > 2000 || is_source(blob));
    gone.for_each(|blob| std::fs::remove_file(blob).unwrap());
    let client = cluster.client(&project, "only = true");
    assert!(count(&client.realize(&[]), "remote") > 0);
    client.assert_equals_clean_build(&[]);
}

fn a_cluster_with_no_fitting_worker_is_given_up(cluster: &Cluster) {
    let project = Project::with("12.9", "8.0", "[targets.p]\nkind = 'executable'\nsources = ['main.c']\n");
    project.write("main.c", "int main(void) { return 4; }");
    let client = cluster.client(&project, "only = true\npatience = 2\nproperties.OSFamily = 'plan9'");
    client.run(&["run"]).fails(4, &["no worker took one for 2 s"]);
    let client = cluster.client(&project, "only = true\npush = false\nproperties.gpu = 'h100'");
    client.write("main.c", "int main(void) { return 5; }");
    client.run(&["run"]).fails(5, &["it has no worker for gpu=h100"]);
}

fn a_lost_worker_costs_a_warning(cluster: &Cluster) {
    cluster.interrupt(false).says(&["warning", "lost a worker"]);
}

fn a_lost_server_costs_a_warning(cluster: &Cluster) {
    cluster.interrupt(true).says(&["warning", "going on without the cluster"]);
}

/// Runs a scenario, and gives its name if it failed.
fn failure_of<F: Fn(&Cluster) + RefUnwindSafe>(scenario: F, cluster: &Cluster) -> Option<&'static str> {
    let name = std::any::type_name::<F>();
    eprintln!("scenario {name}");
    catch_unwind(|| scenario(cluster)).is_err().then_some(name)
}

/// One test, because the scenarios share a cluster and the harness cannot order tests. The first counts every command
/// that the workers have run, and the last two kill a worker and the server. One that fails does not stop the rest.
#[test]
fn a_real_cluster_builds_the_same_bytes_whatever_befalls_it() {
    let Some(cluster) = std::env::var_os("CUDABUILD_TEST_CLUSTER").map(|folder| Cluster(folder.into())) else {
        return skip("CUDABUILD_TEST_CLUSTER names no cluster");
    };
    eventually(|| cluster.0.join("url").exists().then_some(()));
    let failures = [
        failure_of(candle_builds_there_once, &cluster),
        failure_of(an_edit_sends_little_and_a_cache_alone_serves, &cluster),
        failure_of(the_launcher_sends_its_device_phases, &cluster),
        failure_of(tls_and_tokens_are_checked, &cluster),
        failure_of(what_a_worker_would_get_wrong_runs_here, &cluster),
        failure_of(it_gets_no_secret_and_no_strangers_work, &cluster),
        failure_of(evicted_blobs_are_sent_or_made_again, &cluster),
        failure_of(a_cluster_with_no_fitting_worker_is_given_up, &cluster),
        failure_of(a_lost_worker_costs_a_warning, &cluster),
        failure_of(a_lost_server_costs_a_warning, &cluster),
    ];
    let failed: Vec<&str> = failures.into_iter().flatten().collect();
    assert!(failed.is_empty(), "these scenarios failed: {failed:#?}");
}

#[test]
fn a_server_that_is_down_or_silent_costs_one_warning() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for address in [closed, silent.local_addr().unwrap()] {
        let project = Project::with("12.9", "8.0", "[targets.p]\nkind = 'executable'\nsources = ['main.c']\n");
        project.write("main.c", "int main(void) { return 3; }");
        let ran = project
            .run(&["run", "--remote", &format!("grpc://{address}"), "--remote-only"])
            .fails(3, &["without the cluster"]);
        assert_eq!(ran.stderr.matches("warning").count(), 1, "{}", ran.stderr);
    }
}

#[test]
fn bad_remote_settings_are_named_and_secrets_are_not() {
    let project = Project::single("object", "", KERNEL);
    project.run(&["realize", "--remote-only"]).fails(2, &["--remote URL"]);
    let said =
        project.run(&["realize", "--remote", "grpc://me:hunter2@127.0.0.1:1"]).fails(2, &["grpcs://HOST"]).stderr;
    assert!(!said.contains("hunter2"));
    project.run(&["realize", "--remote", "grpc://127.0.0.1:1", "--remote-header", "a b=c"]).fails(2, &["`a b`"]);
    project.configure("[remote]\njobs = 0");
    project.run(&["realize"]).fails(2, &["config.toml:3"]);
}
