mod keys;
mod leaks;
mod s3;
mod web;

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::server::*;
use crate::support::*;

/// Returns the secret key's file and the public key.
pub fn keygen(project: &Project, name: &str) -> (String, String) {
    let file = project.home.path().join(name).display().to_string();
    let public = project.run(&["cache", "keygen", &file]).ok().stdout.trim().to_owned();
    (file, public)
}

fn folder(project: &Project) -> String {
    project.home.path().join("cache").display().to_string()
}

/// The same files on a machine with nothing at all, and no way to a compiler.
fn new_machine(project: &Project) -> Project {
    let mut machine = Project::isolated();
    project
        .files("")
        .into_iter()
        .filter(|(path, _)| !path.starts_with("result"))
        .for_each(|(path, bytes)| machine.write(path, bytes));
    machine.configure("mirrors.conda-forge = 'file:///nowhere'");
    machine.env = project.env.clone();
    machine
}

/// A folder, and the real servers that `.ci/run` starts.
pub fn each_kind_of_cache_serves_a_new_machine(project: &mut Project, arguments: &[&str]) {
    let (key, public) = keygen(project, "key");
    let own = project.home.path().file_name().unwrap().to_str().unwrap().trim_start_matches('.').to_owned();
    let mut urls = vec![folder(project)];
    match std::env::var("CUDABUILD_TEST_HTTP") {
        Ok(server) => urls.push(format!("{server}/{own}")),
        Err(_) => skip("CUDABUILD_TEST_HTTP names no web server"),
    }
    match std::env::var("CUDABUILD_TEST_S3") {
        Ok(server) => urls.push(format!("s3://cache/{own}?endpoint={server}")),
        Err(_) => skip("CUDABUILD_TEST_S3 names no S3 server"),
    }
    project.set("AWS_ACCESS_KEY_ID", "cudabuild");
    project.set("AWS_SECRET_ACCESS_KEY", "only-for-tests");
    for url in urls {
        let push = || project.run(&[&["cache", "push", &url, "--key", &key, "--json"], arguments].concat()).ok().json();
        assert!(push()["records"].as_u64() > Some(0));
        assert_eq!(push()["bytes"], 0, "{url}");
        let machine = new_machine(project);
        let ran = machine.realize(&[&["--cache", &url, "--trust", &public], arguments].concat());
        assert_eq!((ran.ran(""), machine.result()), (0, project.result()), "{url}");
        // The one tree is the crate that the sources come from.
        assert_eq!(std::fs::read_dir(machine.store.join("v1/trees")).unwrap().count(), 1);
        if !url.starts_with("http") {
            let pruned = |limit: [&str; 2]| {
                project.run(&[&["cache", "prune", &url, "--json"], &limit[..]].concat()).ok().json()["removed"]
                    .as_u64()
                    .unwrap()
            };
            assert!(
                pruned(["--older-than", "1d"]) == 0
                    && pruned(["--max-size", "0"]) > 0
                    && pruned(["--max-size", "0"]) == 0,
                "{url}"
            );
        }
    }
}

pub fn small() -> Project {
    let project = Project::with("12.9", "8.0", "[targets.p]\nkind = 'executable'\nsources = ['*.c']\n");
    project.write("n.h", "#define N 1\n");
    project.write("a.c", "#include \"n.h\"\nint a(void) { return N; }");
    project.write("main.c", "#include <stdio.h>\nint a(void);\nint main() { printf(\"%d\", a()); }");
    project
}

pub fn entries(cache: &str, shelf: &str) -> Vec<PathBuf> {
    std::fs::read_dir(Path::new(cache).join("v1").join(shelf)).unwrap().flatten().map(|entry| entry.path()).collect()
}

fn assert_holds_no_headers(cache: &str) {
    for blob in entries(cache, "blobs") {
        let text = String::from_utf8_lossy(&zstd::decode_all(std::fs::File::open(blob).unwrap()).unwrap()).into_owned();
        assert!(!text.contains("cudaErrorInvalidValue"), "NVIDIA's headers were pushed");
    }
}

#[test]
fn the_text_that_is_kept_for_fingerprints_is_not_pushed() {
    let project = Project::single("static-library", "", KERNEL);
    let (key, cache) = (keygen(&project, "key").0, folder(&project));
    for top in ["", "\n"] {
        project.write("k.cu", format!("{top}{KERNEL}"));
        project.realize(&[]);
        project.run(&["cache", "push", &cache, "--key", &key]).ok();
        assert_holds_no_headers(&cache);
    }
}

#[test]
fn a_colleagues_cubins_serve_a_wider_build() {
    let theirs = Project::single("static-library", "", KERNEL);
    let ((key, public), cache) = (keygen(&theirs, "key"), folder(&theirs));
    theirs.realize(&["--cache", &cache, "--key", &key, "--push"]);
    assert!(!Path::new(&cache).join("v1/packages").exists());
    assert_holds_no_headers(&cache);
    let served = Path::new(&cache).to_owned();
    let server = Server::start(move |request| Reply::file(&served, request));
    let mine = theirs.clone_files();
    mine.write("notes.txt", "only mine");
    mine.realize(&["--cache", &server.url, "--trust", &public]);
    assert_eq!(server.paths().len(), 4, "{:?}", server.paths());
    let wider = mine.realize(&["--cache", &server.url, "--trust", &public, "--capabilities", "8.0,9.0"]);
    assert_eq!((wider.ran("cicc"), wider.ran("ptxas")), (1, 1));
    mine.assert_equals_clean_build(&["--capabilities", "8.0,9.0"]);
}

#[test]
fn a_faulty_cache_costs_one_warning() {
    let good = small();
    let ((key, public), cache) = (keygen(&good, "key"), folder(&good));
    good.run(&["cache", "push", &cache, "--key", &key]).ok();
    type Fault = fn(&Request, Reply, &str) -> Reply;
    fn flip(mut reply: Reply) -> Reply {
        let middle = reply.body.len() / 2;
        reply.body.iter_mut().skip(middle).take(1).for_each(|byte| *byte ^= 1);
        reply
    }
    let faults: [(&str, Fault); 10] = [
        ("403", |_, _, _| Reply::status(403)),
        ("429", |_, _, _| Reply::status(429)),
        ("500", |_, _, _| Reply::status(500)),
        ("too slow", |_, reply, _| {
            std::thread::sleep(Duration::from_secs(600));
            reply
        }),
        ("without the cache", |_, reply, _| Reply { cut: Some(0), ..reply }),
        ("without the cache", |request, reply, _| Reply { cut: request.path.contains("blobs").then_some(9), ..reply }),
        (
            "does not match its digest",
            |request, reply, _| if request.path.contains("blobs") { flip(reply) } else { reply },
        ),
        ("is damaged", |_, reply, _| flip(reply)),
        ("another key", |request, reply, cache| {
            match entries(cache, "records").into_iter().find(|other| !other.ends_with(&request.path[4..])) {
                Some(other) if request.path.contains("records") => Reply::bytes(std::fs::read(other).unwrap()),
                _ => reply,
            }
        }),
        ("wrong signature", |request, reply, _| {
            let Some(text) = zstd::decode_all(reply.body.as_slice())
                .ok()
                .filter(|_| request.path.contains("records") && reply.status == 200)
            else {
                return reply;
            };
            Reply::bytes(
                zstd::encode_all(String::from_utf8(text).unwrap().replace("size\\\":", "size\\\":1").as_bytes(), 0)
                    .unwrap(),
            )
        }),
    ];
    let servers = faults.map(|(word, fault)| {
        let cache = cache.clone();
        (word, Server::start(move |request| fault(request, Reply::file(Path::new(&cache), request), &cache)).url)
    });
    let closed = format!("http://{}", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    for (word, url) in servers.into_iter().chain([("without the cache", closed)]) {
        let project = good.clone_files();
        let ran =
            project.realize(&["--cache", &url.replace("//", "//me:hunter2@"), "--trust", &public, "-v"]).says(&[word]);
        assert_eq!(
            (ran.stderr.matches("warning").count(), ran.stderr.contains("hunter2")),
            (1, false),
            "{}",
            ran.stderr
        );
        assert_eq!(project.result(), good.result(), "{word}");
    }
}

#[test]
fn trust_belongs_to_a_project_and_follows_what_is_built() {
    let stranger = small();
    let ((key, public), cache) = (keygen(&stranger, "key"), folder(&stranger));
    stranger.run(&["cache", "push", &cache]).fails(2, &["needs a key"]);
    stranger.run(&["cache", "push", &cache, "--key", &key]).ok();
    let secret = std::fs::read_to_string(&key).unwrap();
    assert!(
        !stranger
            .run(&["realize", "--trust", secret.trim()])
            .fails(2, &["not a public key"])
            .stderr
            .contains(&secret[30..50])
    );
    stranger.run(&["cache", "keygen", &key]).fails(2, &["exists"]);

    let project = stranger.clone_files();
    let plain = project.text("cudabuild.toml");
    project.write("cudabuild.toml", format!("{plain}[[caches]]\nurl = '{cache}'\nunsigned = true"));
    project.run(&["realize"]).fails(2, &["a project cannot set `unsigned`"]);
    project.write("cudabuild.toml", format!("{plain}[[caches]]\nurl = '{cache}'\ntrust = ['{public}']"));
    assert_eq!(project.realize(&[]).ran(""), 0);
    project.edit("n.h", "1", "2");
    assert_eq!(project.realize(&[]).ran("compile"), 1);

    // The same store, without that key: the stranger's object and the link made from it are both built again.
    project.write("cudabuild.toml", &plain);
    let again = project.realize(&[]);
    assert_eq!((again.ran("compile"), again.ran("link")), (1, 1));
    assert!(stranger.clone_files().realize(&["--cache", &cache]).says(&["signed by no trusted key"]).ran("") > 0);
}

#[test]
fn unsigned_records_need_the_users_consent() {
    let first = small();
    let cache = folder(&first);
    first.realize(&["--allow-unsigned", &cache, "--push"]);
    assert!(first.clone_files().realize(&["--cache", &cache]).says(&["is not signed"]).ran("") > 0);
    let second = first.clone_files();
    second.configure(&format!("[[caches]]\nurl = '{cache}'\nunsigned = true"));
    assert_eq!(second.realize(&[]).ran(""), 0);
}

#[test]
fn what_one_nvcc_call_made_is_never_pushed() {
    let project = Project::single("static-library", "nvcc-flags = ['--generate-dependencies-with-compile']", KERNEL);
    let cache = folder(&project);
    assert_eq!(project.run(&["cache", "push", &cache, "--allow-unsigned", &cache, "--json"]).ok().json()["records"], 0);
}

#[test]
fn check_names_the_first_step_that_differs() {
    let project = small();
    project.realize(&["--check"]).says(&["3 steps gave the same bytes"]);
    // Two compiles swap their outputs, as a bad cache could have made them.
    let text =
        |path: &PathBuf| String::from_utf8(zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap()).unwrap();
    let records = entries(project.store.to_str().unwrap(), "records");
    let of = |name: &str| records.iter().find(|path| text(path).contains(name)).unwrap();
    std::fs::write(
        of("out/a.o"),
        zstd::encode_all(text(of("out/main.o")).replace("main.o", "a.o").as_bytes(), 0).unwrap(),
    )
    .unwrap();
    project.run(&["realize", "--check"]).fails(1, &["first at compile of a.c", "result-check"]);
    let kept = project.files("result-check");
    assert_ne!(kept["cached/a.o"], kept["rebuilt/a.o"]);
}
