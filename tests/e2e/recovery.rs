//! A store that was changed, has lost parts, or is collected under a shell.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::*;

#[test]
fn a_store_that_lost_any_folder_mends_itself() {
    let project = Project::program_of("int main(void) { return 3; }");
    project.run(&["run"]).fails(3, &[]);
    for shelf in ["blobs", "records", "reads", "projects", "downloads", "locks", "scratch", "runs"] {
        let _ = fs::remove_dir_all(project.store.join("v1").join(shelf));
        fs::remove_dir_all(project.path("result")).unwrap();
        project.run(&["run"]).fails(3, &[]);
    }
}

/// One test, as it needs a toolchain of its own to damage.
#[test]
fn no_write_to_a_toolchain_reaches_a_build() {
    let source = "#include <stdlib.h>\n#ifndef PATCHED\n#define PATCHED N\n#endif\nint main(void) { return PATCHED; }";
    let project = Project::program_of(source).with_own_store();
    let builds = |number: i32, more: &[&str]| {
        project.run(&[&["run", "--set", &format!("targets.p.defines.N={number}")], more].concat()).fails(number, &[])
    };
    let header = "x86_64-conda-linux-gnu/sysroot/usr/include/stdlib.h";
    let patch =
        |folder: &str| format!("chmod u+w \"{folder}/{header}\"; echo '#define PATCHED 99' >>\"{folder}/{header}\"");
    builds(3, &[]);

    // With no way to fetch again, only a toolchain that was never touched can serve.
    project.run(&["develop", "--", "sh", "-ec", &patch("$CUDA_HOME/..")]).ok();
    project.configure_only("");
    assert!(!builds(4, &["--offline"]).stderr.contains("warning"));

    // The first release made such a prefix from the very files of the toolchain.
    let toolchain = project.fetched("toolchain");
    let as_released = format!("cd $CUDA_HOME/..; rm ../copied; ln -f \"$0/{header}\" {header}");
    project.run(&["develop", "--", "sh", "-ec", &as_released, toolchain.to_str().unwrap()]).ok();
    project.run(&["develop", "--", "sh", "-ec", &patch("$CUDA_HOME/..")]).ok();
    assert!(!builds(8, &["--offline"]).stderr.contains("warning"));

    fs::remove_dir_all(toolchain.join("libexec")).unwrap();
    builds(5, &["--offline"]).says(&["libexec", "changed or lost"]);
    run(project.program("touch").arg(toolchain.join(header))).ok();
    assert!(!builds(6, &["--offline"]).stderr.contains("warning"));
    project.configure("");
    run(project.program("sh").args(["-ec", &patch(toolchain.to_str().unwrap())])).ok();
    builds(7, &[]).says(&["stdlib.h was changed"]);
}

#[test]
fn the_collector_spares_a_live_shell_and_every_prefix_of_a_project() {
    let project = Project::with("12.9", "8.0", "[libraries]\nown.path = '../own'\n").with_own_store();
    let home = |number: u8| {
        project.write("../own/include/own.h", [number]);
        project.run(&["develop", "--print-env", "--json"]).ok().json()["CUDA_HOME"].as_str().unwrap().to_owned()
    };
    let homes = [1, 2, 3, 4, 5].map(home);
    let script = "echo ready; read -r line; gcc --version";
    let mut shell = project
        .command(&["develop", "--", "sh", "-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut printed = BufReader::new(shell.stdout.take().unwrap()).lines();
    printed.next();
    project.run(&["store", "gc"]).ok();
    assert!(homes.iter().all(|home| fs::exists(home).unwrap()));

    fs::remove_file(project.path("cudabuild.toml")).unwrap();
    project.run(&["store", "gc", "--max-size", "0"]).ok();
    assert_eq!(homes.each_ref().map(|home| fs::exists(home).unwrap()), [false, false, false, false, true]);
    drop(shell.stdin.take());
    assert!(printed.next().unwrap().unwrap().contains("conda-forge") && shell.wait().unwrap().success());
    assert_eq!(project.run(&["store", "gc", "--all", "--json"]).ok().json()["size"], 0);
}

#[test]
fn an_entry_that_cannot_be_opened_just_now_is_not_missing_or_damaged() {
    needs!("strace");
    let project = Project::program_of("int main(void) { return 0; }");
    project.realize(&[]);
    project.leave_shared_shelves();
    for shelf in ["blobs", "records"] {
        let entry = fs::read_dir(project.store.join("v1").join(shelf)).unwrap().next().unwrap().unwrap().path();
        with_fault(&project, "openat:error=EMFILE", Some(&entry), &["store", "verify", "--repair"])
            .fails(1, &["Too many open files", "ulimit"]);
        assert!(entry.exists());
    }
}

#[test]
fn using_another_users_entry_keeps_it_from_the_collector() {
    needs!("strace", "find");
    let project = Project::program_of("int main(void) { return 0; }");
    project.realize(&[]);
    project.leave_shared_shelves();
    run(project.program("find").arg(&project.store).args(["-exec", "touch", "-d", "2 days ago", "{}", "+"])).ok();
    // Only an entry's owner, or whoever may write to it, can change its time.
    with_fault(&project, "utimensat:error=EACCES", None, &["realize"]).ok();
    fs::remove_dir_all(project.path("result")).unwrap();
    project.run(&["store", "gc", "--older-than", "1d"]).ok();
    assert_eq!(project.realize(&["--dry-run"]).json()["pending"], serde_json::json!([]));
}
