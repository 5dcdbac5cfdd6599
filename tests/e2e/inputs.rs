//! Inputs, and the network that they come over.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::server::*;
use crate::support::*;

const PRINTER: &str = "#include <stdio.h>\nint value(void);\nint main() { printf(\"%d\", value()); }";

#[test]
fn a_git_project_offers_its_targets() {
    needs!("git");
    let manifest = "[inputs]\nlib = { git = '../lib', branch = 'work' }\n[targets.p]\nkind = 'executable'\nsources = ['p.c']\ndeps = ['lib:value']\n";
    let mut project = Project::with("12.9", "8.0", manifest);
    for (name, value) in
        [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "protocol.file.allow"), ("GIT_CONFIG_VALUE_0", "always")]
    {
        project.set(name, value);
    }
    project.write("p.c", PRINTER);
    project.write("../sub/n.h", "#define N 1");
    git(&project, "sub", "git commit -qm one");
    project.write(
        "../lib/value.c",
        "#include <n.h>\n#ifndef MORE\n#define MORE 0\n#endif\nint value(void) { return N + MORE; }",
    );
    let theirs = "cuda.capabilities = '3.0'\ninputs.own.path = 'sub'\ntargets.headers = { kind = 'object', public-include = ['own:.'] }\n";
    project.write(
        "../lib/cudabuild.toml",
        format!("{theirs}targets.value = {{ kind = 'static-library', sources = ['*.c'], deps = ['headers'] }}"),
    );
    git(&project, "lib", "git checkout -qb work && git submodule -q add ../sub && git commit -qm one");
    assert_eq!(project.run(&["run"]).ok().stdout, "1");
    assert_eq!(project.run(&["run", "--set", "targets.*.defines.MORE=10"]).ok().stdout, "11");

    project.edit("../lib/value.c", "N + MORE", "N + MORE + 1");
    git(&project, "lib", "git commit -qm two");
    let lock = project.lock();
    let tree = lock["packages"][lock["inputs"]["lib"]["package"].as_str().unwrap()]["sha256"].as_str().unwrap();
    std::fs::remove_dir_all(project.store.join("v1/trees").join(tree)).unwrap();
    assert_eq!(project.run(&["run", "--locked"]).ok().stdout, "1");
    project.run(&["lock", "--update", "lib"]).ok().says(&["Input lib"]);
    assert_eq!(project.run(&["run", "--offline"]).ok().stdout, "2");
}

#[test]
fn a_git_input_has_its_lfs_content_also_where_it_was_pinned_without() {
    needs!("git", "git-lfs");
    let project = Project::with(
        "12.9",
        "8.0",
        "[inputs]\nlib.git = '../lib'\n[targets.p]\nkind = 'executable'\nsources = ['p.c', 'lib:*.c']\n",
    );
    project.write("p.c", PRINTER);
    project.write("../lib/.gitattributes", "*.c filter=lfs -text\n");
    git(&project, "lib", "git lfs install --local");
    let source = format!("int value(void) {{ return 5; }} // {}", project.home.path().display());
    project.write("../lib/value.c", &source);
    git(&project, "lib", "git commit -qm one && git show HEAD:value.c >../pointer");
    assert_eq!(project.run(&["run"]).ok().stdout, "5");

    // The same commit, as a release pinned it.
    let (whole, mut lock) = (project.text("cudabuild.lock"), project.lock());
    let line = |name: &str, text: &str| format!("{name}\0file\0{}\0", blake3::hash(text.as_bytes()));
    let listing =
        line(".gitattributes", &project.text("../lib/.gitattributes")) + &line("value.c", &project.text("../pointer"));
    let hash = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(listing));
    _ = std::fs::remove_dir_all(project.store.join("v1/trees").join(&hash));
    let (old, id) = (lock["inputs"]["lib"]["package"].take(), format!("git/lib-{}", &hash[..12]));
    lock["packages"][&id] = lock["packages"].as_object_mut().unwrap().remove(old.as_str().unwrap()).unwrap();
    (lock["packages"][&id]["sha256"], lock["inputs"]["lib"]["package"]) = (hash.into(), id.clone().into());
    project.write("cudabuild.lock", lock.to_string());
    project.write("../lib/value.c", source.replace("return 5", "return 6"));
    git(&project, "lib", "git commit -qm two");
    project.run(&["fetch", "--locked"]).fails(1, &["Git LFS pointers in place of value.c"]);
    project.run(&["lock", "--check", "--offline"]).fails(1, &["without its Git LFS content"]);
    project.run(&["lock"]).ok();
    assert_eq!(project.text("cudabuild.lock"), whole);

    std::fs::remove_dir_all(project.path("../lib/.git/lfs/objects")).unwrap();
    project.run(&["lock", "--update", "lib"]).fails(1, &["cannot fetch value.c from Git LFS"]);
    let packed = archive(&[("top/value.c", &project.text("../pointer"))]);
    let server = Server::start(move |_| Reply::bytes(packed.clone()));
    with_url(&server.url).run(&["realize"]).fails(1, &["Git LFS pointers in place of top/value.c"]);
}

#[test]
fn a_crate_is_held_to_exclude_newer() {
    let file = |version: &str| archive(&[("abcd/version", version)]);
    let server = Server::start(move |request| {
        let release = |(version, date): (&str, Option<&str>)| {
            let hash = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(file(version)));
            let line = serde_json::json!({
                "name": "abcd", "vers": version, "deps": [], "features": {}, "cksum": hash, "yanked": false, "pubtime": date,
            });
            format!("{line}\n")
        };
        let releases =
            [("0.1.0", None), ("1.0.0", Some("2025-01-01T00:00:00Z")), ("1.1.0", Some("2098-01-01T00:00:00Z"))];
        match &request.path[1..] {
            "config.json" => Reply::bytes(format!(r#"{{"dl": "http://{}/{{version}}"}}"#, request.headers["host"])),
            "ab/cd/abcd" => Reply::bytes(releases.map(release).concat()),
            version => Reply::bytes(file(version)),
        }
    });
    let project = Project::with("12.9", "8.0", "[inputs]\nc = { crate = 'abcd', version = '*' }\n");
    project.configure(&format!("mirrors.crates = '{}'", server.url));
    project.run(&["lock"]).ok().says(&["abcd 1.1.0"]);
    project.add_to_manifest("[project]\nexclude-newer = 2097-01-01\n");
    project.run(&["lock"]).ok().says(&["abcd 1.1.0 -> 1.0.0"]);
    project.edit("cudabuild.toml", "'*'", "'0.1'");
    project.run(&["lock"]).fails(2, &["the source of abcd 0.1.0 does not say when"]);
}

/// Entries are a name, and content or `-> target`. Names are written raw, as no honest packer would.
fn archive(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in entries {
        let mut header = tar::Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        let content = content.strip_prefix("-> ").map_or(*content, |target| {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name(target).unwrap();
            ""
        });
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn with_url(url: &str) -> Project {
    let manifest = format!(
        "[inputs]\ndata.url = '{url}/data.tar'\n[targets.p]\nkind = 'executable'\nsources = ['p.c', 'data:*.c']\n"
    );
    let project = Project::with("12.9", "8.0", &manifest);
    project.write("p.c", PRINTER);
    project
}

#[test]
fn a_download_survives_refusals_and_cuts() {
    let (bytes, count) = (archive(&[("top/v.c", "int value(void) { return 7; }")]), AtomicUsize::new(0));
    let server = Server::start(move |request| {
        let from: usize = request.headers.get("range").map_or(0, |range| range[6..range.len() - 1].parse().unwrap());
        match count.fetch_add(1, SeqCst) {
            _ if request.headers.get("authorization").is_none_or(|token| token != "Bearer hunter2") => {
                Reply::status(401)
            }
            1 => Reply::status(503),
            2 => Reply::status(429),
            // One answer ignores the range, as some servers do.
            4 => Reply { cut: Some(900), ..Reply::bytes(bytes.clone()) },
            _ => Reply {
                status: if from > 0 { 206 } else { 200 },
                body: bytes[from..].to_vec(),
                cut: Some(700),
                ..Reply::default()
            },
        }
    });
    let mut project = with_url(&server.url);
    project.run(&["realize", "--offline"]).fails(1, &["--offline"]);
    project.run(&["realize"]).fails(1, &["401", "[credentials]"]);
    project.configure(&format!("credentials.'{}'.token-env = 'MY_TOKEN'", server.url));
    project.set("MY_TOKEN", "hunter\n2");
    assert!(!project.run(&["lock"]).fails(2, &["has a line break"]).stderr.contains("hunter"));
    project.set("MY_TOKEN", "hunter2\n");
    let ran = project.run(&["run", "-v"]).ok();
    assert_eq!(ran.stdout, "7");
    assert!(
        server
            .requests
            .lock()
            .unwrap()
            .iter()
            .any(|request| request.headers.get("range").is_some_and(|range| range == "bytes=900-"))
    );
    assert!(!ran.stderr.contains("hunter2") && !project.text("cudabuild.lock").contains("hunter2"));
}

#[test]
fn a_proxy_and_a_mirrors_password_are_used_but_never_shown() {
    let proxy = Server::start(|_| Reply::status(403));
    let mut project = Project::isolated();
    project.write("cudabuild.toml", "inputs.c.crate = 'abcd'");
    project.configure("mirrors.crates = 'http://me:hunter2@127.0.0.1:9/index'");
    for (name, value) in
        [("HTTP_PROXY", proxy.url.as_str()), ("http_proxy", &proxy.url), ("NO_PROXY", ""), ("no_proxy", "")]
    {
        project.set(name, value);
    }
    assert!(!project.run(&["lock"]).fails(1, &["403"]).stderr.contains("hunter2"));
    let request = proxy.requests.lock().unwrap()[0].clone();
    assert_eq!(
        (&*request.path, &*request.headers["authorization"]),
        ("http://127.0.0.1:9/index/ab/cd/abcd", "Basic bWU6aHVudGVyMg==")
    );
    project.configure("credentials.'http://x'.token = hunter2");
    assert!(!project.run(&["lock"]).fails(2, &["config.toml:2"]).stderr.contains("hunter2"));
}

#[test]
fn archives_that_climb_or_swell_are_refused() {
    let mut header = tar::Header::new_ustar();
    header.set_size(300 << 20);
    let mut bomb = tar::Builder::new(zstd::Encoder::new(Vec::new(), 1).unwrap());
    bomb.append_data(&mut header, "zeros", std::io::Read::take(std::io::repeat(0), 300 << 20)).unwrap();
    let cases = [
        (archive(&[("../escaped", "x")]), "escapes its directory"),
        (archive(&[("/escaped", "x")]), "absolute path"),
        (archive(&[("link", "-> ../.."), ("link/escaped", "x")]), "points out of its directory"),
        (archive(&[("a/b", "-> .."), ("c", "-> a/b/..")]), "points out of its directory"),
        (bomb.into_inner().unwrap().finish().unwrap(), "expands to more than"),
    ];
    for (bytes, why) in cases {
        let server = Server::start(move |_| Reply::bytes(bytes.clone()));
        let project = with_url(&server.url);
        let before = project.text("cudabuild.lock");
        project.run(&["lock"]).fails(1, &[why]);
        assert_eq!(project.text("cudabuild.lock"), before);
        assert!(
            !walkdir::WalkDir::new(project.home.path())
                .into_iter()
                .flatten()
                .any(|entry| entry.file_name() == "escaped")
        );
    }
}
