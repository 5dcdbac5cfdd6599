//! nginx's and Apache's WebDAV, with nothing set but WebDAV itself.

use std::process::{Command, Stdio};

use super::{keygen, new_machine};
use crate::daemon::Daemon;
use crate::support::*;

const NGINX: &str = "; dav_methods PUT DELETE MKCOL; dav_ext_methods PROPFIND OPTIONS;";

fn apache() -> Daemon {
    Daemon::start(|folder, port| {
        let modules = ["mpm_event", "authz_core", "dav", "dav_fs"]
            .map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"));
        let text = format!(
            "{}ServerName localhost\nListen 127.0.0.1:{port}\nUser #65534\nGroup #65534\nPidFile pid\nErrorLog log\n\
             DefaultRuntimeDir .\nDavLockDB www/locks\nDocumentRoot www\n<Location />\nDav On\n</Location>\n",
            modules.concat()
        );
        std::fs::write(folder.join("apache.conf"), text).unwrap();
        let mut command = Command::new("apache2");
        command.args(["-DFOREGROUND", "-f", "apache.conf", "-d"]).arg(folder);
        command
    })
}

/// Its object is above nginx's limit on a request, even compressed.
fn large() -> Project {
    let project = Project::with("12.9", "8.0", "[targets.o]\nkind = 'object'\nsources = ['*.c']\n");
    let mut noise = vec![0; 2_500_000];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    project.write("noise.bin", noise);
    project.write("large.c", "asm(\".incbin \\\"noise.bin\\\"\");");
    (0..8).for_each(|number| project.write(format!("{number}.c"), format!("int n = {number};")));
    project
}

fn files_on(server: &Daemon) -> Vec<std::path::PathBuf> {
    let entries = walkdir::WalkDir::new(server.path("www/team")).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

fn push_read_and_prune(url: &str, server: &Daemon) {
    let (project, url) = (large(), format!("{url}/team/cuda"));
    let (key, public) = keygen(&project, "key");
    project.realize(&[]);
    let prune = |limit: [&str; 2]| {
        project.run(&[&["cache", "prune", &url, "--json"], &limit[..]].concat()).ok().json()["removed"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(prune(["--max-size", "0"]), 0);

    // The first pushes race to make the directories.
    let push = || project.command(&["cache", "push", &url, "--key", &key, "--json"]);
    for child in [(); 3].map(|()| push().stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()) {
        Ran::from(child.wait_with_output().unwrap()).ok();
    }
    assert_eq!(run(&mut push()).ok().json()["bytes"], 0);
    for cache in [url.clone(), server.path("www/team/cuda").display().to_string()] {
        let machine = new_machine(&project);
        assert_eq!(
            (machine.realize(&["--cache", &cache, "--trust", &public]).ran(""), machine.result()),
            (0, project.result())
        );
    }

    let notes = server.path("www/team/cuda/v1/blobs/notes.txt");
    std::fs::write(&notes, "not an entry").unwrap();
    assert_eq!(prune(["--older-than", "1d"]), 0);
    assert!(prune(["--max-size", "0"]) > 18);
    assert_eq!(files_on(server), [notes]);
}

#[test]
fn nginx_takes_pushes_and_is_pruned() {
    needs!("nginx");
    let server = Daemon::nginx(NGINX);
    push_read_and_prune(&server.url("http"), &server);
    assert!(server.log().contains(" 413 "));
}

#[test]
fn apache_takes_pushes_and_is_pruned() {
    needs!("apache2");
    let server = apache();
    push_read_and_prune(&server.url("http"), &server);
}

#[test]
fn a_proxy_may_leave_out_every_length() {
    needs!("nginx", "apache2", "curl");
    let server = apache();
    // A filter that changes nothing still makes nginx forget the length.
    let filter = "sub_filter_types *; sub_filter 'never in a body' 'never in a body';";
    let front = Daemon::nginx(&format!(
        "; client_max_body_size 0; location / {{ proxy_pass {}; {filter} }}",
        server.url("http")
    ));
    std::fs::write(server.path("www/file"), "text").unwrap();
    let answer = run(Command::new("curl").args(["-si", "--noproxy", "*", &(front.url("http") + "/file")])).stdout;
    assert!(answer.contains("chunked") && !answer.contains("Content-Length"), "{answer}");
    push_read_and_prune(&front.url("http"), &server);
}

#[test]
fn a_lost_part_is_built_and_pushed_again() {
    needs!("nginx");
    let (server, project) = (Daemon::nginx(NGINX), large());
    let url = server.url("http") + "/team";
    project.realize(&["--allow-unsigned", &url, "--push"]);
    let all = files_on(&server);
    std::fs::remove_file(all.iter().find(|path| path.extension().is_some_and(|end| end == "1")).unwrap()).unwrap();
    let other = project.clone_files();
    other.realize(&["--allow-unsigned", &url, "--push"]).says(&["does not match its digest"]);
    assert_eq!((other.result(), files_on(&server)), (project.result(), all));
}

#[test]
fn a_server_that_lacks_a_method_is_told_so() {
    needs!("nginx");
    let (server, project) = (Daemon::nginx("; dav_methods PUT;"), super::small());
    let url = server.url("http") + "/team?token=hunter2";
    let pushed = project.run(&["cache", "push", &url, "--allow-unsigned", &url]).fails(1, &["must allow MKCOL"]);
    let pruned = project.run(&["cache", "prune", &url, "--max-size", "0"]).fails(1, &["pruning needs WebDAV"]);
    assert!(server.log().contains("?token=hunter2") && !(pushed.stderr + &pruned.stderr).contains("hunter2"));
}
