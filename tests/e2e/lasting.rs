//! A lock outlives corrections of the built-in tables, and later versions of cudabuild. It does not outlive
//! the project's own rows. So a correction is played by rows that the lock is made with, and that are then removed.

use serde_json::Value;

use crate::support::*;

#[test]
fn every_examples_lock_passes_as_it_is_with_no_network() {
    for example in std::fs::read_dir(repository().join("examples")).unwrap() {
        let project = Project::example(example.unwrap().file_name().to_str().unwrap());
        assert!(!project.run(&["lock", "--locked", "--offline"]).ok().stderr.contains("warning"));
    }
}

const OTHER_GPUS: &str =
    "tables.gpu = { '7.5'.last = '12.8', '5.0'.last = '12.8', '8.5' = { name = 'Ampere', first = '12.0' } }\n";

fn pins(project: &Project, arguments: &[&str]) -> [Value; 3] {
    let found = &project.run(&[&["lock", "--json"], arguments].concat()).ok().json()["resolutions"][0];
    [&found["cuda"], &found["gcc"], &found["cudnn"]].map(Clone::clone)
}

#[test]
fn a_corrected_table_of_gpus_changes_no_architecture_until_an_update() {
    let project = Project::empty();
    let manifest = "cuda.version = '12.9'\n";
    project.write("cudabuild.toml", format!("{manifest}{OTHER_GPUS}"));
    project.run(&["lock"]).ok();
    assert_eq!(project.lock()["resolutions"][0]["gpus"]["default"], "8.0 8.5 8.6 8.9 9.0 10.0 10.3 12.0 12.1");
    let words = ["", "all", "all-major", "Ampere"];
    let flags = |word: &str| project.run(&["flags", "--locked", "--capabilities", word]).ok();
    let before = words.map(|word| flags(word).stdout);
    project.write("cudabuild.toml", manifest);
    assert_eq!(words.map(|word| flags(word).says(&["until `cudabuild lock --update`"]).stdout), before);
    project.run(&["lock", "--check"]).ok().says(&["builds for 8.0, 8.5, 8.6", "today's tables give 7.5, 8.0, 8.6"]);
    project.add_to_manifest("libraries.zlib = '*'");
    project.run(&["lock"]).ok().says(&["zlib"]);
    assert_eq!(flags("").stdout, before[0]);

    let lock = project.text("cudabuild.lock");
    assert!(project.run(&["lock", "--update", "--dry-run"]).ok().stdout.contains("-> 7.5, 8.0, 8.6"));
    assert_eq!(project.run(&["lock", "--update", "--dry-run", "--json"]).ok().json()["changed"], true);
    assert_eq!(project.text("cudabuild.lock"), lock);
    project.run(&["lock", "--update"]).ok();
    let after = flags("");
    assert!(after.stdout.contains("sm_75") && !after.stdout.contains("sm_85") && after.stderr.is_empty());
}

#[test]
fn a_corrected_table_only_warns_of_what_it_would_now_reject() {
    let (project, row) = (Project::empty(), "library.cudnn.rows.'>=9.7,<=9.10'");
    for (cuda, former, said) in [
        ("capabilities = '8.0', driver = '520'", "cuda.'12.9'.floor = '520'".to_owned(), "does not run on driver 520"),
        ("capabilities = '3.5'", format!("gpu.'3.5'.last = '12.9'\ntables.{row}.gpus = '*'"), "for capability 3.5"),
    ] {
        let manifest = format!("cuda = {{ version = '12.9', {cuda} }}\nlibraries.cudnn = '9.10'\n");
        project.write("cudabuild.toml", format!("{manifest}tables.{former}\n"));
        let before = pins(&project, &["--update"]);
        // Rows that have nothing against the lock do not turn a correction into the project's own.
        project.write("cudabuild.toml", manifest + "tables.cuda.'13.0'.gcc = '<=12'\n");
        project.run(&["lock", "--check", "--offline"]).ok().says(&[said]);
        // What the lock never accepted is still refused.
        project.run(&["graph", "--locked", "--set", "cuda.driver=390"]).fails(2, &[]);
        project.add_to_manifest("libraries.zlib = '*'");
        assert_eq!(pins(&project, &[]), before, "{former}");
        assert_eq!(pins(&project, &["--check"]), before, "{former}");
        project.run(&["lock", "--update"]).fails(2, &[said]);
    }
}

#[test]
fn a_lock_that_breaks_the_projects_own_rows_is_mended_with_the_fewest_changes() {
    let project = Project::empty();
    let manifest = "cuda = { version = '12', capabilities = '7.0', driver = '535' }\nlibraries.cudnn = '*'\n";
    project.write("cudabuild.toml", manifest);
    let (before, lock) = (pins(&project, &[]), project.text("cudabuild.lock"));
    // conda-forge's CUDA 12.4 takes an older gcc.
    for (row, moves) in [
        ("cuda.'12.6'.gcc = '<=12'", [false, true, false]),
        ("cuda.'12.6'.floor = '530'", [false, false, false]),
        ("cuda.'12.6'.floor = '560'", [true, true, false]),
        ("gpu.'7.0'.last = '12.4'", [true, true, false]),
        ("library.cudnn.rows.'>=9.7,<=9.10'.gpus = '>=7.5'", [false, false, true]),
        ("library.cudnn.conda = 'libcudnn-jit'", [false, false, false]),
    ] {
        project.write("cudabuild.toml", format!("{manifest}tables.{row}\n"));
        project.write("cudabuild.lock", &lock);
        for _ in ["as it is", "with no GPUs recorded"] {
            for command in [["lock", "--check"], ["flags", "--locked"]] {
                project.run(&[&command[..], &["--offline"]].concat()).fails(1, &["out of date"]);
            }
            project.make_lock_a_released_one();
        }
        if !row.contains("conda") {
            let after = pins(&project, &[]);
            assert_eq!([0, 1, 2].map(|at| after[at] != before[at]), moves, "{row}");
            project.run(&["lock", "--check", "--offline"]).ok();
        }
    }
}

#[test]
fn the_projects_own_gpus_join_the_default_set() {
    let project = Project::with("12.9", "", "");
    project.run(&["lock", "--check"]).ok();
    project.add_to_manifest(&OTHER_GPUS.replace("tables.", "[tables]\n"));
    project.run(&["flags", "--locked"]).fails(1, &["out of date"]);
    project.run(&["lock"]).ok().says(&["-> 8.0, 8.5, 8.6"]);
    let flags = project.run(&["flags", "--locked"]).ok();
    assert!(flags.stdout.contains("sm_85") && !flags.stdout.contains("sm_75") && flags.stderr.is_empty());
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

#[test]
fn a_library_gets_what_the_projects_own_row_says_it_loads() {
    let project = Project::empty();
    let manifest = "cuda = { version = '12.9', capabilities = '8.0' }\nlibraries.cusparse.source = 'pypi'\n";
    project.write("cudabuild.toml", manifest);
    project.run(&["lock"]).ok();
    let lock = project.text("cudabuild.lock");
    for row in ["cusparse.needs = ['nvjitlink', 'curand']", "nvjitlink.needs = ['curand']", "cusparse.needs = ['zlib']"]
    {
        project.write("cudabuild.toml", format!("{manifest}tables.library.{row}\n"));
        project.write("cudabuild.lock", &lock);
        let is_new = row.contains("curand");
        if is_new {
            project.run(&["lock", "--check", "--offline"]).fails(1, &["out of date"]);
        }
        project.run(&["lock"]).ok();
        assert_eq!(project.text("cudabuild.lock").contains("curand"), is_new, "{row}");
        project.run(&["lock", "--check", "--offline"]).ok();
    }
    project.write("cudabuild.toml", format!("{manifest}tables.library.cusparse.needs = ['curnad']\n"));
    project.run(&["lock"]).fails(2, &["curnad"]);
}
