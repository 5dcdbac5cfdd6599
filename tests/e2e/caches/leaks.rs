//! What must reach no cache, and what must reach no terminal.

use super::{folder, keygen};
use crate::server::{Reply, Server};
use crate::support::*;

/// Pushes, and checks that no entry declares a function of the runtime's that no source here names.
fn push(project: &Project) -> (serde_json::Value, String) {
    let (key, public) = keygen(project, "key");
    let pushed = project.run(&["cache", "push", &folder(project), "--key", &key, "--json"]).ok().json();
    assert!(pushed["blobs"].as_u64() > Some(0));
    for (name, bytes) in project.files("../cache") {
        let text = zstd::decode_all(&bytes[..]).unwrap();
        assert!(memchr::memmem::find(&text, b"cudaMallocPitch").is_none(), "{name} has a header's text");
    }
    (pushed, public)
}

#[test]
fn the_files_that_a_compiler_keeps_stay_here_and_a_colleague_makes_them_again() {
    let targets = "cxx-flags = ['-save-temps']\nnvcc-flags = ['-Xcompiler', '-save-temps']\n\
        [targets.c]\nkind = 'object'\nsources = ['c.c']\nc-flags = ['-aux-info', 'c.txt']\n";
    let project = Project::single("object", targets, KERNEL);
    project.edit("cudabuild.toml", "\"k.cu\"", "\"k.cu\", \"h.cpp\"");
    for source in ["h.cpp", "c.c"] {
        project.write(source, "#include <cuda_runtime_api.h>\n");
    }
    let (_, public) = push(&project);
    let colleague = project.clone_files();
    let built = colleague.realize(&["--cache", &folder(&project), "--trust", &public]);
    assert_eq!((built.ran("cicc"), colleague.result()), (0, project.result()));
    assert!(project.result().keys().any(|path| path.ends_with(".ii")));
}

#[test]
fn headers_that_a_command_writes_or_prints_stay_here() {
    let project = Project::with("12.9", "8.0", "");
    let include = "-I$CUDA_HOME/include -include cuda_runtime_api.h -x c /dev/null";
    for (name, script) in [
        ("marked", format!("gcc -E {include} -o $OUT/a")),
        ("bare", format!("gcc -E -P {include} -o $OUT/a")),
        ("copied", "while read -r line; do echo \"$line\"; done <$CUDA_HOME/include/cuda_runtime_api.h >$OUT/a".into()),
        ("precompiled", format!("gcc {} -o $OUT/a", include.replace("-x c", "-x c-header"))),
        ("printed", format!("gcc -E -P {include} >&2; echo >$OUT/a")),
        ("harmless", "echo cudaErrorMissingConfiguration >$OUT/a".into()),
    ] {
        project.add_to_manifest(&format!("[targets.{name}]\nkind = 'command'\nrun = '{script}'\n"));
    }
    assert!(push(&project).0["left_out"]["headers"].as_u64() >= Some(4));
}

#[test]
fn an_error_gives_no_password_of_an_endpoint() {
    let (mut project, server) = (Project::isolated(), Server::start(|_| Reply::status(400)));
    project.set("AWS_ACCESS_KEY_ID", "id");
    project.set("AWS_SECRET_ACCESS_KEY", "only-for-tests");
    let url = format!("s3://cache/a?endpoint={}", server.url.replace("://", "://me:hunter2@"));
    let ran = project.run(&["cache", "prune", &url, "--max-size", "0"]).fails(1, &["400"]);
    assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
}

#[test]
fn develop_prints_no_password_of_a_cache() {
    let project = Project::with("12.9", "8.0", "");
    for option in [
        "--cache=http://me:hunter2@127.0.0.1:1/c",
        "--allow-unsigned=http://127.0.0.1:1/c?token=hunter2",
        "--remote-header=authorization=hunter2",
    ] {
        let ran = project.run(&["develop", "--print-env", "--offline", option]).fails(2, &["[credentials]"]);
        assert!(!ran.stdout.contains("hunter2") && !ran.stderr.contains("hunter2"));
    }
}
