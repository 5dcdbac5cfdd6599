//! A lock outlives corrections of the tables, and later versions of cudabuild.

use crate::support::*;

#[test]
fn every_examples_lock_passes_as_it_is_with_no_network() {
    for example in std::fs::read_dir(repository().join("examples")).unwrap() {
        let project = Project::example(example.unwrap().file_name().to_str().unwrap());
        assert!(!project.run(&["lock", "--locked", "--offline"]).ok().stderr.contains("warning"));
    }
}

#[test]
fn a_corrected_table_of_gpus_changes_no_architecture_until_an_update() {
    let project = Project::empty();
    let manifest = "cuda.version = '12.9'\n";
    project.write("cudabuild.toml", manifest);
    project.run(&["lock"]).ok();
    assert_eq!(project.lock()["resolutions"][0]["gpus"]["default"], "7.5 8.0 8.6 8.9 9.0 10.0 10.3 12.0 12.1");
    let words = ["", "all", "all-major", "Ampere", "Turing"];
    let flags = |word: &str| project.run(&["flags", "--locked", "--capabilities", word]).ok();
    let before = words.map(|word| flags(word).stdout);
    let corrected =
        "tables.gpu = { '7.5'.last = '12.8', '5.0'.last = '12.8', '8.5' = { name = 'Ampere', first = '12.0' } }\n";
    project.write("cudabuild.toml", format!("{manifest}{corrected}"));
    assert_eq!(words.map(|word| flags(word).says(&["until `cudabuild lock --update`"]).stdout), before);
    project.run(&["lock", "--check"]).ok().says(&["builds for 7.5, 8.0, 8.6", "today's tables give 8.0, 8.5, 8.6"]);
    project.add_to_manifest("libraries.zlib = '*'");
    project.run(&["lock"]).ok().says(&["zlib"]);
    assert_eq!(flags("").stdout, before[0]);

    let lock = project.text("cudabuild.lock");
    assert!(project.run(&["lock", "--update", "--dry-run"]).ok().stdout.contains("-> 8.0, 8.5, 8.6"));
    assert_eq!(project.run(&["lock", "--update", "--dry-run", "--json"]).ok().json()["changed"], true);
    assert_eq!(project.text("cudabuild.lock"), lock);
    project.run(&["lock", "--update"]).ok();
    let after = flags("");
    assert!(after.stdout.contains("sm_85") && !after.stdout.contains("sm_75") && after.stderr.is_empty());
}

#[test]
fn a_corrected_table_only_warns_of_what_it_would_now_reject() {
    let project = Project::empty();
    let manifest = "cuda = { version = '12', capabilities = '7.0', driver = '535' }\nlibraries.cudnn = '*'\n";
    project.write("cudabuild.toml", manifest);
    let pins = |arguments: &[&str]| {
        let found = &project.run(&[&["lock", "--json"], arguments].concat()).ok().json()["resolutions"][0];
        [&found["cuda"], &found["gcc"], &found["cudnn"]].map(Clone::clone)
    };
    let (before, lock) = (pins(&[]), project.text("cudabuild.lock"));
    let row = "library.cudnn.rows.'>=9.7,<=9.10'";
    for (correction, said) in [
        ("cuda.'12.9'.gcc = '<=12'".to_owned(), "does not accept gcc 14"),
        ("cuda.'12.9'.floor = '575'".to_owned(), "does not run on driver 535"),
        ("gpu.'7.0'.last = '12.8'".to_owned(), "cannot compile for capability 7.0"),
        (format!("{row}.gpus = '>=7.5'"), "does not run on capability 7.0"),
        (format!("{row}.cuda = '11'"), "does not work with CUDA 12.9"),
    ] {
        project.write("cudabuild.toml", format!("{manifest}tables.{correction}\n"));
        project.write("cudabuild.lock", &lock);
        project.run(&["lock", "--check", "--offline"]).ok().says(&[said]);
        project.make_lock_a_released_one();
        project.run(&["lock", "--check", "--offline"]).ok().says(&[said]);
        // What the lock never accepted is still refused.
        project.run(&["graph", "--locked", "--set", "cuda.driver=470"]).fails(2, &["driver 470"]);
        project.add_to_manifest("libraries.zlib = '*'");
        assert_eq!(pins(&[]), before, "{correction}");
        assert_eq!(pins(&["--check"]), before, "{correction}");
        assert_ne!(pins(&["--update"]), before, "{correction}");
    }
}

#[test]
fn a_project_for_another_cudabuild_stops_before_its_other_keys_are_read() {
    let project = Project::isolated();
    project.write("cudabuild.toml", "future = 1\n[project]\nlater = 2\nrequires-cudabuild = '>=99'");
    project.run(&["lock"]).fails(2, &["needs cudabuild >=99", env!("CARGO_PKG_VERSION"), "cudabuild.toml:4"]);
    project.write("../a/cudabuild.toml", project.text("cudabuild.toml"));
    let manifest = format!("project.requires-cudabuild = '>={}'\ninputs.a.path = '../a'\n", env!("CARGO_PKG_VERSION"));
    project.write("cudabuild.toml", manifest + "targets.t = { kind = 'object', deps = ['a:t'] }");
    project.run(&["show"]).ok();
    project.run(&["lock"]).fails(2, &["needs cudabuild >=99", "a:cudabuild.toml:4"]);
}
