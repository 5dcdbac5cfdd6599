//! What a released cudabuild stored, and the versions that tell its keys and prefixes from today's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::*;

/// The project, result, store and cache that `tests/fixtures/record` made with a release.
fn released(name: &str) -> Project {
    let mut project = Project::isolated();
    let archive = fs::File::open(repository().join(format!("tests/fixtures/{name}.tar.gz"))).unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(project.home.path()).unwrap();
    project.root = project.home.path().join("app");
    project
}

/// Its sources and its lock, with a store that holds nothing of the release's.
fn released_sources() -> Project {
    let (old, project) = (released("e80a25f"), Project::empty());
    for (path, bytes) in old.files("").into_iter().filter(|(path, _)| !path.starts_with("result")) {
        project.write(path, bytes);
    }
    project.write(
        "../tiny/include/tiny.h",
        fs::read(repository().join("tests/fixtures/project/tiny/include/tiny.h")).unwrap(),
    );
    project
}

#[test]
fn what_the_first_release_stored_opens_whole() {
    assert_opens_whole(released("e80a25f"), true);
}

#[test]
fn what_the_second_release_stored_opens_whole() {
    let project = released("c57734f");
    let lock = project.text("../python/cudabuild.lock");
    assert!(lock.contains("\"version\": 2,"));
    project.run(&["-C", "../python", "lock", "--check", "--offline"]).ok();
    project.run(&["-C", "../python", "lock", "--offline"]).ok();
    assert_eq!(project.text("../python/cudabuild.lock"), lock);
    assert_opens_whole(project, false);
}

/// Its records may be wrong, so they must miss, whether or not a header is edited.
fn assert_opens_whole(project: Project, edits_header: bool) {
    let entries =
        || ["store/v1/records", "store/v1/blobs", "cache"].map(|folder| project.files(&format!("../{folder}")));
    let (lock, before) = (project.text("cudabuild.lock"), entries());
    project.run(&["lock", "--check", "--offline"]).ok();
    assert!(project.run(&["store", "verify", "--json"]).ok().json()["checked"].as_u64() > Some(15));

    // The toolchain goes where that release had it. With no network and no ../tiny, a miss there would be an error.
    let (fetched, today): (Value, _) =
        (serde_json::from_str(&project.text("../fetched.json")).unwrap(), released_sources());
    let tree = |root: &Path| root.parent().unwrap().to_owned();
    for name in ["toolchain", "runtime"] {
        let old = tree(fetched[name].as_str().unwrap().as_ref());
        let place = project.store.join("v1/trees").join(old.file_name().unwrap());
        std::os::unix::fs::symlink(tree(&today.fetched(name)), place).unwrap();
    }
    project.configure_only("");

    // The first release's records do not list this header, which -MMD hid.
    let value = if edits_header { "second" } else { "first" };
    project.edit("value.h", "first", value);
    project.write("result/notes", "mine");
    let key = project.text("../public-key");
    let ran = project.realize(&["value", "--locked", "--offline", "--cache", "../cache", "--trust", key.trim()]);
    assert!(!ran.stderr.contains("warning") && ran.ran("compile") == 1, "{}", ran.stderr);
    let result = project.files("result");
    assert!(String::from_utf8_lossy(&result["lib/libvalue.so"]).contains(&format!("value: {value}")));
    assert!(result["notes"] == b"mine" && !project.path("result/obj").exists());
    assert!(
        project
            .path("result/lib/libstdc++.so.6")
            .canonicalize()
            .unwrap()
            .starts_with(project.root.canonicalize().unwrap())
    );

    assert_eq!(project.text("cudabuild.lock"), lock);
    for (old, new) in before.iter().zip(entries()) {
        assert!(old.iter().all(|(name, bytes)| new.get(name) == Some(bytes)));
    }
    let pruned = project.run(&["cache", "prune", "../cache", "--max-size", "0", "--json"]).ok().json();
    assert_eq!(pruned["removed"], before[2].len());
}

#[test]
fn a_released_result_that_was_moved_keeps_the_trees_that_it_links_into() {
    let project = released("e80a25f");
    let trees = || fs::read_dir(project.store.join("v1/trees")).unwrap().count();
    project.run(&["store", "gc"]).ok();
    assert_eq!(trees(), 1);
    project.run(&["store", "gc", "--max-size", "0"]).ok();
    assert_eq!(trees(), 0);
}

fn constant(file: &str, name: &str) -> String {
    let text = fs::read_to_string(repository().join("src").join(file)).unwrap();
    text.split(&format!("const {name}: &str = \"")).nth(1).unwrap().split('"').next().unwrap().to_owned()
}

/// A step's key names its prefix, so these change the keys too.
fn layouts() -> String {
    let [closed, open] = ["LAYOUT", "OPEN_LAYOUT"].map(|name| constant("toolchain/prefix.rs", name));
    format!("layout-{closed}-open-{open}")
}

/// Holds `found` against the row of `tests/fixtures/pins.toml` for today's versions.
#[track_caller]
fn assert_pinned(row: &str, found: BTreeMap<&str, String>, advice: &str) {
    let pins: toml::Table = fs::read_to_string(repository().join("tests/fixtures/pins.toml")).unwrap().parse().unwrap();
    let hash = |text: String| toml::Value::from(&blake3::hash(text.as_bytes()).to_hex()[..16]);
    let found: toml::Table = found.into_iter().map(|(name, text)| (name.to_owned(), hash(text))).collect();
    match pins.get(row) {
        Some(pinned) => assert_eq!(pinned.as_table().unwrap(), &found, "never edit a row; {advice}"),
        None => panic!("add this row to tests/fixtures/pins.toml:\n\n[{row}]\n{found}"),
    }
}

/// A lock of that release, with every kind of step.
fn with_every_step() -> Option<Project> {
    if std::env::consts::ARCH != "x86_64" || modes().len() < 2 {
        skip("the pins are for x86-64 and the namespaces sandbox");
        return None;
    }
    let mut project = released_sources();
    let targets = "[targets.made]\nkind = 'command'\nrun = 'echo \"int main() {}\" >$OUT/main.cpp'\n\
        [targets.k]\nkind = 'static-library'\nsources = ['k.cu']\nrdc = true\n\
        [targets.p]\nkind = 'executable'\nsources = ['made:main.cpp']\ndeps = ['k', 'value']\n";
    project.add_to_manifest(targets);
    project.write("k.cu", KERNEL);
    project.set("CUDABUILD_SANDBOX", "namespaces");
    Some(project)
}

fn listed(folder: PathBuf) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn document(path: &Path) -> Value {
    serde_json::from_slice(&zstd::decode_all(fs::File::open(path).unwrap()).unwrap()).unwrap()
}

#[test]
fn keys_and_their_records_change_only_with_a_version() {
    let Some(project) = with_every_step() else { return };
    // On idle cores, further steps may run.
    project.realize(&["--locked", "-j1"]);
    let records = listed(project.store.join("v1/records")).into_iter().filter(|path| path.extension().is_none());
    let (keys, outputs): (String, String) = records
        .map(|path| (path.file_name().unwrap().display().to_string(), document(&path)["outputs"].to_string()))
        .unzip();
    assert_pinned(
        &format!(
            "format-{}-planner-{}-{}-{}",
            constant("exec/step.rs", "FORMAT"),
            constant("plan/request.rs", "PLANNER"),
            constant("compiler/text/trim/mod.rs", "TRIMMER").replace(' ', "-"),
            layouts()
        ),
        [("keys", keys), ("outputs", outputs)].into(),
        "raise PLANNER if a target gets other steps, FORMAT if a step runs differently, or TRIMMER if a text does",
    );
}

#[test]
fn a_prefixs_layout_changes_only_with_its_version() {
    // A shared store would still hold the prefixes as an earlier build laid them out.
    let Some(project) = with_every_step().map(Project::with_own_store) else { return };
    project.realize(&["made", "--locked"]);
    let for_commands =
        listed(project.store.join("v1/trees")).into_iter().find(|tree| tree.join("root/cuda-home").exists());
    let whole = |tree: &Path| format!("{} {}", tree.file_name().unwrap().display(), document(&tree.join("listing")));
    let fetched = |name: &str| whole(project.fetched(name).parent().unwrap());
    // The files of this one hold the store's path, so only their names are pinned.
    let variables = project.run(&["develop", "--print-env", "--json", "--locked"]).ok().json();
    let develop = document(&Path::new(variables["CUDA_HOME"].as_str().unwrap()).join("../../listing"));
    let names = develop.as_object().unwrap().iter().map(|(path, entry)| format!("{path} {}\n", entry["link"]));
    assert_pinned(
        &layouts(),
        [
            ("toolchain", fetched("toolchain")),
            ("runtime", fetched("runtime")),
            ("commands", whole(&for_commands.unwrap())),
            ("develop", names.collect()),
        ]
        .into(),
        "raise LAYOUT, or OPEN_LAYOUT if only `commands` or `develop` differs",
    );
}
