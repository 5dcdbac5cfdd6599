//! What is only accepted is never vouched for, and secrets stay here.

use serde_json::{Value, json};

use crate::caches::{entries, keygen, small};
use crate::server::*;
use crate::support::*;

fn folder(project: &Project, name: &str) -> String {
    project.home.path().join(name).display().to_string()
}

/// Pushes with a new key, and returns the report and how many steps a machine that trusts only that key runs.
fn push_as_team(project: &Project, more: &[&str]) -> (Value, u64) {
    let name = format!("team{}", std::fs::read_dir(project.home.path()).unwrap().count());
    let ((key, public), cache) = (keygen(project, &format!("{name}.key")), folder(project, &name));
    let pushed = project.run(&[&["cache", "push", &cache, "--key", &key, "--json"], more].concat()).ok();
    assert_eq!(pushed.stderr.contains("Left out"), pushed.json()["left_out"] != json!({}), "{}", pushed.stderr);
    let colleague = project.clone_files();
    colleague.write("cudabuild.toml", project.text("cudabuild.toml").split("[[caches]]").next().unwrap());
    (pushed.json()["left_out"].clone(), colleague.realize(&["--cache", &cache, "--trust", &public]).ran(""))
}

#[test]
fn a_push_signs_nothing_that_was_only_accepted() {
    let stranger = small();
    let ((key, public), cache) = (keygen(&stranger, "key"), folder(&stranger, "cache"));
    stranger.run(&["cache", "push", &cache, "--key", &key]).ok();
    let by_manifest = format!("[[caches]]\nurl = '{cache}'\ntrust = ['{public}']");
    // Of two compiles and a link, how many a colleague must still run once one source was compiled here.
    let ways: [(&str, &[&str], &str, u64); 3] = [
        (&by_manifest, &[], "manifest_key", 2),
        ("", &["--allow-unsigned", &cache], "unsigned_cache", 2),
        ("", &["--cache", &cache, "--trust", &public], "downloaded", 0),
    ];
    for (manifest, arguments, reason, after_an_edit) in ways {
        let project = stranger.clone_files();
        project.add_to_manifest(manifest);
        assert_eq!(push_as_team(&project, arguments), (json!({ reason: 2 }), 3));
        project.edit("n.h", "1", "2");
        assert_eq!(push_as_team(&project, arguments).1, after_an_edit, "{reason}");
    }

    // A runner that starts empty passes on what its own key has signed.
    let (runner, mirror) = (stranger.clone_files(), folder(&stranger, "mirror"));
    runner.run(&["cache", "push", &mirror, "--key", &key, "--cache", &cache]).ok().says(&["0 run"]);
    assert_eq!(stranger.clone_files().realize(&["--cache", &mirror, "--trust", &public]).ran(""), 0);
}

#[test]
fn nor_what_was_compiled_from_a_strangers_generated_source() {
    let manifest = "[targets.g]\nkind = 'command'\nrun = 'echo \"int g = $$;\" >$OUT/g.h'\n\
        [targets.o]\nkind = 'object'\nsources = ['o.c']\ninclude = ['g:.']\n";
    let stranger = Project::with("12.9", "8.0", manifest);
    stranger.write("o.c", "#include <g.h>");
    let cache = folder(&stranger, "cache");
    stranger.realize(&["g", "--allow-unsigned", &cache, "--push"]);
    assert_eq!(
        push_as_team(&stranger.clone_files(), &["--allow-unsigned", &cache]),
        (json!({ "unsigned_cache": 3 }), 2)
    );
}

#[test]
fn a_manifests_bucket_gets_keys_only_if_the_user_names_it_too() {
    let (mut project, server) = (small(), Server::start(|_| Reply::status(403)));
    let url = format!("s3://bucket/cache?endpoint={}", server.url);
    project.add_to_manifest(&format!("[[caches]]\nurl = '{url}'"));
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"] {
        project.set(name, "the-users-own");
    }
    let has_keys = || {
        let requests = std::mem::take(&mut *server.requests.lock().unwrap());
        assert!(!requests.is_empty());
        format!("{requests:?}").contains("the-users-own")
    };
    project.realize(&[]).says(&["gets no AWS_* keys"]);
    assert!(!has_keys());
    project.empty_store();
    project.realize(&["--cache", &url]);
    assert!(has_keys());
}

#[test]
fn no_step_sees_a_secret_key() {
    let manifest = "[targets.g]\nkind = 'command'\nsources = ['*']\nrun = 'for file in *; do read -r line <$file || :; echo $line; done >$OUT/all'\n\
        [targets.o]\nkind = 'object'\nsources = ['o.c']\n";
    let project = Project::with("12.9", "8.0", manifest);
    project.write("o.c", "asm(\".incbin \\\"team.key\\\"\");");
    project.run(&["cache", "keygen", "team.key"]).ok().says(&["team.key is a secret", "inside the project"]);
    assert_eq!(project.run(&["cache", "keygen", "../team.key"]).ok().stderr, "");
    let cache = folder(&project, "cache");
    project.run(&["cache", "push", &cache, "g", "--key", "team.key"]).ok().says(&["team.key is a secret key"]);
    for blob in entries(&cache, "blobs") {
        let text = String::from_utf8(zstd::decode_all(std::fs::File::open(blob).unwrap()).unwrap()).unwrap();
        assert!(text.contains("[cuda]") && !text.contains(project.text("team.key").trim()));
    }
    project.run(&["realize", "o"]).fails(2, &["team.key is a secret key"]);
    let link = ["realize", "o", "--set=targets.o.kind=shared-library", "--set=targets.o.link-inputs=['team.key']"];
    project.write("o.c", "int o;");
    project.run(&link).fails(2, &["no step may read"]);
}
