//! What flags, macros and sandboxes make a tool read.

use crate::support::*;

#[track_caller]
fn exits(project: &Project, flags: &str, status: i32) -> Ran {
    let sets = ["c-flags", "cxx-flags"].map(|key| format!("--set=targets.p.{key}=[{flags}]"));
    project.run(&["run", &sets[0], &sets[1]]).fails(status, &[])
}

/// `-MMD` leaves out whatever a system header includes.
fn behind_a_system_header(project: &Project, source: &str) {
    project.write("quiet.h", "#pragma GCC system_header\n#include \"n.h\"\n");
    project.write(source, "#include \"quiet.h\"\nint main(void) { return N; }");
}

#[test]
fn no_dependency_flag_hides_a_header() {
    let project = Project::program_of("");
    behind_a_system_header(&project, "main.c");
    project.write("deps.rsp", "-MMD -MF tmp/mine.d -Wp,-MMD,tmp/other.d");
    for flags in [
        "'-MMD'",
        "'--write-user-dependencies', '-MP', '-MT', 'x'",
        "'-Wp,-MMD,tmp/mine.d'",
        "'-Xpreprocessor', '-MMD', '-Xpreprocessor', 'tmp/mine.d'",
        "'@project/deps.rsp'",
    ] {
        for number in [4, 5] {
            project.write("n.h", format!("#define N {number}"));
            exits(&project, flags, number);
        }
    }
}

#[test]
fn no_comment_or_macro_hides_a_test_for_a_header() {
    for condition in ["1 /* two\n lines */ && __has_include(S(n.h))", "J(__has_, include)(S(n.h))"] {
        let macros = "#define S(x) #x\n#define J(a, b) a##b\n";
        let project = Project::program_of(&format!(
            "{macros}int main(void) {{\n#if {condition}\nreturn 5;\n#endif\nreturn 4; }}"
        ));
        exits(&project, "", 4);
        project.write("n.h", "");
        exits(&project, "", 5);
    }
}

#[test]
fn nor_does_one_in_cxx_or_cuda() {
    for (source, setting) in [("k.cpp", "cxx-flags = ['-MMD']"), ("k.cu", "nvcc-flags = ['-Xcompiler=-MMD']")] {
        let project = Project::with(
            "12.9",
            "8.0",
            &format!("[targets.p]\nkind = 'executable'\nsources = ['{source}']\n{setting}"),
        );
        behind_a_system_header(&project, source);
        for number in [4, 5] {
            project.write("n.h", format!("#define N {number}"));
            project.run(&["run"]).fails(number, &[]);
        }
    }
}

#[test]
fn response_files_and_specs_are_followed_to_the_end() {
    let project = Project::program_of("int main(void) { return N; }");
    project.write("outer.rsp", "'@project/sub/../a=b, c.rsp'");
    project.write("a=b, c.rsp", "-Wp,@/proc/self/cwd/project/sub/inner.rsp");
    project.write("outer.specs", "*cpp:\n+ @project/sub/inner.rsp\n\n");
    for flags in ["'@project/outer.rsp'", "'-specs=project/outer.specs'"] {
        for number in [4, 5] {
            project.write("sub/inner.rsp", format!("-DN={number}"));
            exits(&project, flags, number);
        }
    }
    project.write("notes.txt", "");
    let again = project.realize(&["--set", "targets.p.c-flags=['@project/outer.rsp']"]);
    assert_eq!((again.ran(""), again.json()["inputs"].as_array().unwrap().len()), (0, 4));
}

const NUMBER_IF_THERE: &str =
    "#if __has_include(\"n.h\")\n#include \"n.h\"\n#else\n#define N 3\n#endif\nint main(void) { return N; }";

#[test]
fn an_include_flag_may_lead_through_a_directory_and_out_again() {
    for flag in ["-iquote", "-idirafter"] {
        let (project, flags) = (Project::program_of(NUMBER_IF_THERE), format!("'{flag}', 'project/a/../b'"));
        project.write("b/n.h", "#define N 4");
        exits(&project, &flags, 3);
        project.write("a/other.txt", "");
        exits(&project, &flags, 4);
        project.write("deep/b/n.h", "#define N 5");
        std::fs::rename(project.root.join("a"), project.root.join("deep/a")).unwrap();
        std::os::unix::fs::symlink("deep/a", project.root.join("a")).unwrap();
        exits(&project, &flags, 5);
    }
    let project = Project::program_of(NUMBER_IF_THERE);
    project.add_to_manifest("c-flags = ['-fprofile-use=project/a/../p']\n");
    project.run(&["realize"]).fails(2, &["project/a/../p", "without `..`", "cudabuild.toml:"]);
}

#[test]
fn nvccs_options_files_add_to_the_include_path() {
    let project = Project::single("executable", "nvcc-flags = ['-optf', 'project/outer.rsp']", NUMBER_IF_THERE);
    project.write("outer.rsp", "--options-file=project/flags/inner.rsp");
    project.write("flags/inner.rsp", "-Iproject/a");
    project.run(&["run"]).fails(3, &[]);
    project.write("a/n.h", "#define N 4");
    project.run(&["run"]).fails(4, &[]);
    project.write("b c/n.h", "#define N 5");
    project.write("flags/inner.rsp", "-DTEXT=\"x\" -I\"project/b c\"");
    project.run(&["run"]).fails(5, &[]);
}

#[test]
fn a_profile_is_followed_into_its_folder() {
    let source = "#include <stdlib.h>\nint main(int n, char **v) { for (int i = atoi(v[1]); i--;) n += rand() % 3 ? rand() : 1; return !n; }";
    let project = Project::program_of(source);
    project.realize(&[
        "--set",
        "targets.p.c-flags=['-fprofile-generate=prof']",
        "--set",
        "targets.p.link-flags=['-lgcov']",
        "--out-dir",
        "../training",
    ]);
    let (using, mut results) = (["--set", "targets.p.c-flags=['-fprofile-use=project/prof']"], Vec::new());
    for count in [None, Some("0"), Some("100000")] {
        if let Some(count) = count {
            run(project.program(project.home.path().join("training/bin/p")).arg(count)).ok();
        }
        project.realize(&using);
        project.assert_equals_clean_build(&using);
        results.push(project.result());
    }
    assert!(results[0] != results[1] && results[1] != results[2]);
}

#[test]
fn any_new_file_may_answer_a_has_include_that_macros_build() {
    let (macros, test) = (
        "#define S(x) #x\n#define HAS(x) __has_include(S(x))\n",
        "#if HAS(tune.tbl)\n#define N 5\n#else\n#define N 4\n#endif\n",
    );
    for (head, flags) in [(macros, ""), ("#include <has.h>\n", ""), ("", "'-DS(x)=#x', '-DHAS(x)=__has_include(S(x))'")]
    {
        let project = Project::program_of(&format!("{head}{test}int main(void) {{ return N; }}"));
        project.write("../own/include/has.h", macros);
        project.add_to_manifest("deps = ['own']\n[libraries]\nown.path = '../own'");
        exits(&project, flags, 4);
        project.write("tune.tbl", "");
        exits(&project, flags, 5);
        project.edit("main.c", "tune.tbl", "tune.log");
        exits(&project, flags, 4);
        project.write("tune.log", "");
        exits(&project, flags, 5);
    }
}

#[test]
fn native_reaches_the_key_from_a_response_file_and_from_a_link() {
    needs!("mount");
    if modes().len() < 2 {
        return;
    }
    let project = Project::program_of("int main(void) { return 0; }");
    project.write("native.rsp", "-march=native");
    project.write("../cpuinfo", "model name : another\n");
    for (setting, kind) in
        [("c-flags=['@project/native.rsp']", "compile"), ("link-flags=['-flto', '-march=native']", "link")]
    {
        let arguments = ["realize", "--json", "--set", &format!("targets.p.{setting}")];
        project.run(&arguments).ok();
        let script = "mount --bind ../cpuinfo /proc/cpuinfo && CUDABUILD_SANDBOX=portable exec \"$@\"";
        let elsewhere =
            run(project.program("unshare").args(["-Urm", "sh", "-c", script, "sh", binary()]).args(arguments));
        assert_eq!(elsewhere.ok().ran(kind), 1, "{setting}");
    }
}

#[test]
fn with_no_sandbox_a_flag_that_reads_outside_is_never_cached() {
    needs!("strace");
    let mut project = Project::program_of("int main(void) { return N; }");
    project.set("CUDABUILD_SANDBOX", "portable");
    let flag = format!("targets.p.c-flags=['@{}']", project.home.path().join("outside.rsp").display());
    for number in [4, 5] {
        project.write("../outside.rsp", format!("-DN={number}"));
        with_fault(&project, "landlock_create_ruleset:error=ENOSYS", None, &["run", "--set", &flag])
            .fails(number, &["built without the cache", "outside.rsp"]);
    }
}

#[test]
fn a_commands_key_covers_its_sandbox() {
    let mut project = Project::with("12.9", "8.0", "[targets.g]\nkind = 'command'\nrun = 'echo $PWD {a,b} >$OUT/x'");
    for expected in [1, 0] {
        for mode in modes() {
            project.set("CUDABUILD_SANDBOX", mode);
            assert_eq!(project.realize(&[]).ran("command"), expected, "{mode}");
            assert_eq!(project.text("result/gen/g/x") == "/work/project a b\n", mode == "namespaces");
        }
    }
}

#[test]
fn a_lock_with_no_shell_never_changes_the_sandbox_in_silence() {
    if modes().len() < 2 {
        return;
    }
    let mut project = Project::with("12.9", "8.0", "[targets.g]\nkind = 'command'\nrun = 'echo >$OUT/x'");
    let mut lock = project.lock();
    let is_kept = |id: &str| !["/bash-", "/readline-", "/ncurses-"].iter().any(|name| id.contains(name));
    lock["resolutions"][0]["toolchain"].as_array_mut().unwrap().retain(|id| is_kept(id.as_str().unwrap()));
    project.write("cudabuild.lock", lock.to_string());
    project.run(&["realize", "--dry-run"]).ok().says(&["holds no bash", "portable sandbox"]);
    project.set("CUDABUILD_SANDBOX", "namespaces");
    project.run(&["realize"]).fails(1, &["needs bash"]);
}

#[test]
fn a_folder_that_cannot_be_read_is_named() {
    needs!("strace");
    let project = Project::with("12.9", "8.0", "[targets.o]\nkind = 'object'\nsources = ['**/*.c']\n");
    project.write("a.c", "int a;");
    project.write("private/b.c", "int b;");
    let realize = |more: &[&str]| {
        with_fault(&project, "openat:error=EACCES", Some(&project.path("private")), &[&["realize"], more].concat())
    };
    realize(&[]).fails(1, &["private", "Permission denied", "cudabuild.toml:6", "`exclude`"]);
    for setting in ["targets.o.exclude=['private']", "targets.o.sources=['*.c']"] {
        assert!(!realize(&["--set", setting]).ok().stderr.contains("warning"));
    }
    project.write("a.c", "#include \"private/b.c\"");
    let (included, arguments) = (project.path("private/b.c"), ["realize", "--set", "targets.o.sources=['a.c']"]);
    with_fault(&project, "statx:error=EACCES", Some(&included), &arguments).fails(1, &["it may lie here", "private"]);
    let unreadable = || with_fault(&project, "openat:error=EACCES", Some(&included), &arguments);
    unreadable().fails(1, &["private/b.c", "Permission denied"]);
    project.write("a.c", "#if 0\n#include \"private/b.c\"\n#endif\nint a;");
    unreadable().ok();
}
