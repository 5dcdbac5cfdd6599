//! Result folders, and every other file that cudabuild writes among the user's.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Stdio;

use crate::support::*;

const EMPTY: &str = "int main(void) { return 0; }";

/// A program that exits with what its shared library returns.
fn with_library(value: u8) -> Project {
    let project = Project::program_of("int value(void);\nint main(void) { return value(); }");
    project.add_to_manifest("deps = ['l']\n[targets.l]\nkind = 'shared-library'\nsources = ['l.cpp']\n");
    let source = "#include <string>\nextern \"C\" int value() { return std::stoi(\"N\"); }";
    project.write("l.cpp", source.replace('N', &value.to_string()));
    project
}

#[test]
fn the_folder_and_all_that_is_the_users_stay() {
    let project = Project::program_of(EMPTY);
    project.realize(&[]);
    project.write("result/bin/notes", "mine");
    fs::create_dir(project.path("result/runs")).unwrap();
    symlink("nowhere", project.path("result/latest")).unwrap();
    for folder in ["result", "result/bin", "result/runs"] {
        fs::set_permissions(project.path(folder), PermissionsExt::from_mode(0o2710)).unwrap();
    }
    let state = || {
        ["", "bin", "runs", "bin/notes", "latest"]
            .map(|path| project.path("result").join(path).symlink_metadata().map(|one| (one.ino(), one.mode())).ok())
    };
    let before = state();
    project.write("main.c", "int main(void) { return 3; }");
    run(project.command(&["realize", "--out-dir", "."]).current_dir(project.path("result"))).ok();
    assert_eq!((state(), run(&mut project.program(project.path("result/bin/p"))).code), (before, Some(3)));
}

#[test]
fn a_file_in_the_way_is_an_error_that_changes_nothing() {
    let project = Project::program_of(EMPTY);
    project.realize(&["--copy-to", "dist"]);
    project.write("main.c", "int main(void) { return 1; }");
    project.add_to_manifest("[targets.tool]\nkind = 'executable'\nsources = ['main.c']\n");
    project.add_to_manifest("[targets.l]\nkind = 'static-library'\nsources = ['main.c']\n");
    for (file, named) in [("bin/tool", "bin/tool"), ("lib", "lib"), ("bin/tool/inner", "bin/tool/inner")] {
        project.write(format!("result/{file}"), "mine");
        let before = project.files("result");
        project.run(&["realize"]).fails(2, &["did not write", &format!("result/{named}")]);
        assert!(project.files("result") == before, "{file}");
        run(project.program("rm").args(["-rf", "result/bin/tool", "result/lib"])).ok();
    }
    project.write("../elsewhere/libl.a", "mine");
    symlink("../../elsewhere", project.path("result/lib")).unwrap();
    project.run(&["realize"]).fails(2, &["result/lib"]);
    fs::remove_file(project.path("result/lib")).unwrap();
    project.write("dist/bin/tool", "mine");
    project.run(&["realize", "--copy-to", "dist"]).fails(2, &["dist/bin/tool"]);
    assert_eq!([project.text("dist/bin/tool"), project.text("../elsewhere/libl.a")], ["mine"; 2]);
}

#[test]
fn old_outputs_go_unless_they_were_changed() {
    let project = Project::with(
        "12.9",
        "8.0",
        "[tools]\ncoreutils = '*'\n[targets.g]\nkind = 'command'\ntools = ['coreutils']\n",
    );
    let writes = |script: &str| project.realize(&["--set", &format!("targets.g.run='cd $OUT; {script}'")]);
    writes("echo 1 >x; echo 1 >edited");
    project.write("result/gen/g/edited", "mine");
    writes("mkdir x; echo 2 >x/y").says(&["gen/g/edited is no longer built"]);
    assert_eq!(project.text("result/gen/g/x/y"), "2\n");
    writes("echo 3 >x");
    assert_eq!([project.text("result/gen/g/x"), project.text("result/gen/g/edited")], ["3\n", "mine"]);
}

#[test]
fn a_mark_never_reaches_outside_its_folder() {
    let project = Project::program_of(EMPTY);
    project.write("../outside/file", "mine");
    for listed in ["../../outside/file", "link/file"] {
        project.write("result/.cudabuild-result", format!(r#"{{"version":1,"files":["{listed}"]}}"#));
        for name in ["link", ".cudabuild-update"] {
            let _ = symlink("../../outside", project.path("result").join(name));
        }
        symlink("../../outside/file", project.path("result/.cudabuild-lock")).unwrap();
        project.realize(&[]);
        assert_eq!(project.text("../outside/file"), "mine");
        fs::remove_file(project.path("result/bin/p")).unwrap();
    }
    project.write("result/.cudabuild-result", r#"{"version":2,"files":{}}"#);
    project.run(&["realize"]).fails(2, &["has format 2", "upgrade"]);
}

#[test]
fn a_damaged_mark_costs_a_warning_and_no_file() {
    let project = with_library(1);
    project.realize(&[]);
    project.write("result/.cudabuild-result", "");
    project.write("result/bin/mine", "mine");
    project.edit("l.cpp", "1", "2");
    project.realize(&[]).says(&[".cudabuild-result is damaged"]);
    assert_eq!(project.text("result/bin/mine"), "mine");
    fs::remove_file(project.path("result/bin/mine")).unwrap();
    project.assert_equals_clean_build(&[]);
}

#[test]
fn an_update_that_is_killed_at_any_rename_is_completed() {
    needs!("strace");
    let project = with_library(1);
    let sets = |n: u8| [format!("targets.l.file-name=lib{n}.so"), format!("targets.p.c-flags=['-O{n}']")];
    let [old, new] = [1, 2].map(|n| sets(n).map(|set| format!("--set={set}")));
    let (old, new) = (old.each_ref().map(String::as_str), new.each_ref().map(String::as_str));
    project.realize(&new);
    let after = project.result();
    project.realize(&old);
    let before = project.result();
    let mut seen = Vec::new();
    for (call, count) in
        ["rename", "renameat2", "unlink"].into_iter().flat_map(|call| (1..=5).map(move |at| (call, at)))
    {
        let kill = format!("{call}:signal=KILL:when={count}");
        let killed = with_fault(&project, &kill, None, &["realize", new[0], new[1]]).code.is_none();
        assert_eq!(run(&mut project.program(project.path("result/bin/p"))).code, Some(1), "{call} {count}");
        let was_torn = project.result() != before && project.result() != after;
        // Even a build that fails puts the folder right.
        project.run(&["realize", "--set", "targets.p.c-flags=['-no-such']"]).fails(1, &[]);
        assert!([&before, &after].contains(&&project.result()), "{call} {count}");
        seen.push((killed && was_torn, project.result() == after));
        project.realize(&old);
        assert_eq!(project.result(), before);
    }
    assert!(seen.contains(&(true, true)) && seen.contains(&(true, false)), "{seen:?}");
}

#[test]
fn a_running_program_keeps_its_own_files() {
    let source = r#"#include <dlfcn.h>
        #include <stdio.h>
        int main(int count, char **words) {
            char path[4096];
            sprintf(path, "%s.log", words[0]);
            fclose(fopen(path, "w"));
            puts(path), fflush(stdout), getchar();
            printf("%d", ((int (*)(void))dlsym(dlopen("libl.so", RTLD_NOW), "value"))());
        }"#;
    let project = with_library(1);
    project.write("main.c", source);
    let mut first = project.command(&["run", "-q"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut printed, mut written) = (BufReader::new(first.stdout.take().unwrap()), String::new());
    printed.read_line(&mut written).unwrap();

    project.edit("l.cpp", "1", "2");
    assert!(project.run(&["run"]).ok().stdout.ends_with('2'));
    fs::remove_dir_all(project.path("result")).unwrap();
    project.leave_shared_shelves();
    project.run(&["store", "gc"]).ok();
    drop(first.stdin.take());
    let mut rest = String::new();
    printed.read_to_string(&mut rest).unwrap();
    assert_eq!((first.wait().unwrap().code(), &*rest), (Some(0), "1"));

    project.run(&["store", "gc"]).ok().says(&["a program wrote files next to its executable"]);
    assert!(fs::exists(written.trim()).unwrap() && !fs::exists(written.trim().trim_end_matches(".log")).unwrap());
}

#[test]
fn a_sweep_runs_each_program_that_was_asked_for() {
    let project = Project::program_of("int main(void) { return TILE; }");
    project.add_to_manifest("[targets.t]\nkind = 'test'\nsources = ['main.c']\n");
    for _ in 0..5 {
        let start = |(command, tile): (&str, i32)| {
            let set = format!("targets.*.defines.TILE={tile}");
            project
                .command(&[command, "-q", "--set", &set])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        };
        let children = [("run", 3), ("run", 4), ("run", 5), ("test", 0), ("test", 6)].map(start);
        assert_eq!(children.map(|mut child| child.wait().unwrap().code().unwrap()), [3, 4, 5, 0, 1]);
    }
}

#[test]
fn a_result_outlives_a_move_and_its_store() {
    let mut project = with_library(7);
    project.realize(&["--with-libraries"]);
    let moved = project.home.path().join("moved");
    fs::rename(&project.root, &moved).unwrap();
    project.root = moved.canonicalize().unwrap();
    fs::remove_dir_all(&project.store).unwrap();
    for entry in walkdir::WalkDir::new(project.path("result")) {
        assert!(entry.unwrap().path().canonicalize().unwrap().starts_with(&project.root));
    }
    assert_eq!(run(&mut project.program(project.path("result/bin/p"))).code, Some(7));
}

#[test]
fn no_file_of_a_result_has_another_name() {
    let project = with_library(1);
    let (library, shared) = (project.path("result/lib/libstdc++.so.6"), project.path("../shared"));
    let assert_alone = || {
        for entry in walkdir::WalkDir::new(project.path("result")).into_iter().flatten() {
            assert!(!entry.file_type().is_file() || entry.path().metadata().unwrap().nlink() == 1, "{entry:?}");
        }
    };
    project.run(&["run"]).fails(1, &[]);
    assert_alone();
    // The last release linked a result's libraries to a pool in the store.
    fs::hard_link(library.canonicalize().unwrap(), shared).unwrap();
    project.realize(&[]);
    assert_alone();
    let before = library.metadata().unwrap().ino();
    project.realize(&[]);
    assert_eq!(library.metadata().unwrap().ino(), before);
}

#[test]
fn a_changed_header_is_newer_than_what_was_built_from_it() {
    let project = Project::with(
        "12.9",
        "8.0",
        "[targets.l]\nkind = 'static-library'\nsources = ['l.c']\npublic-include = ['.']\n",
    );
    project.write("l.c", "int l;");
    project.write("l.h", "");
    project.realize(&[]);
    let time = |path: &str| project.path(path).metadata().unwrap().modified().unwrap();
    assert!(time("result/include/l/l.h") >= time("l.h"));
}

#[test]
fn commands_that_only_look_write_nothing_in_the_project() {
    let project = Project::program_of(EMPTY);
    let looks: [&[&str]; 5] = [&["flags"], &["show"], &["graph"], &["why", "cuda"], &["realize", "--dry-run"]];
    project.add_to_manifest("[libraries]\nzlib = '*'");
    for has_lock in [true, false] {
        if !has_lock {
            fs::remove_file(project.path("cudabuild.lock")).unwrap();
        }
        let before = project.files("");
        for arguments in looks.iter().take(if has_lock { 5 } else { 1 }) {
            project.run(arguments).ok();
            assert!(project.files("") == before && !project.path("result").exists(), "{arguments:?}");
        }
    }
}

#[test]
fn no_other_command_replaces_a_users_file_or_its_mode() {
    let project = Project::program_of(EMPTY);
    project.realize(&["--timings"]);
    project.realize(&["--timings"]);
    let cases: [(&str, &[&str]); 3] = [
        ("result/trace.json", &["realize", "--timings"]),
        ("nix/cudabuild/default.nix", &["flake", "export"]),
        ("notes.txt", &["store", "export", "notes.txt"]),
    ];
    for (path, arguments) in cases {
        project.write(path, r#"{"traceEvents":[{"name":"mine"}]}"#);
        project.run(arguments).fails(2, &[path]);
        assert!(project.text(path).contains("mine"));
        fs::remove_file(project.path(path)).unwrap();
    }

    project.run(&["flake", "export"]).ok();
    project.edit("flake.nix", "outputs =", "inputs.mine.url = \"path:mine\";\n  outputs =");
    project.write("compile_commands.json", r#"[{"directory":"/","file":"mine.c","command":"cc mine.c"}]"#);
    let hashed = format!("../cache/v1/models/{}", "a".repeat(64));
    project.write(&hashed, "mine");
    fs::set_permissions(project.path("cudabuild.lock"), PermissionsExt::from_mode(0o660)).unwrap();
    let commands: [&[&str]; 5] = [
        &["flake", "export"],
        &["compile-commands", "--from", "compile_commands.json"],
        &["compile-commands"],
        &["cache", "prune", "../cache", "--max-size", "0"],
        &["lock", "--set", "libraries.zlib='*'"],
    ];
    for arguments in commands {
        project.run(arguments).ok();
    }
    let kept: BTreeMap<_, _> =
        ["flake.nix", "compile_commands.json.orig", &hashed].map(|path| (path, project.text(path))).into();
    assert!(
        kept.values().all(|text| text.contains("mine")) && !project.path("compile_commands.json.orig2").exists(),
        "{kept:?}"
    );
    assert!(project.text("cudabuild.lock").contains("\"zlib\""));
    assert_eq!(project.path("cudabuild.lock").metadata().unwrap().mode() & 0o777, 0o660);
}
