use std::process::Stdio;

use crate::support::*;

/// A C program that prints `VALUE`, as C compiles in a tenth of CUDA's time.
fn printer(head: &str) -> Project {
    let project = Project::with(
        "12.9",
        "8.0",
        "[targets.p]\nkind = 'executable'\nsources = ['src/*.c']\ninclude = ['first', 'second']\n",
    );
    project.write("src/main.c", format!("#include <stdio.h>\n{head}\nint main() {{ printf(\"%d\", VALUE); }}"));
    project.write("first/unused.h", "");
    project.write("second/value.h", "#define VALUE 1\n");
    project
}

#[track_caller]
fn prints(project: &Project, expected: &str) {
    assert_eq!(project.run(&["run"]).ok().stdout, expected);
}

#[test]
fn a_second_build_starts_no_process() {
    let project = Project::single("static-library", "", KERNEL);
    project.realize(&[]);
    if has_program("strace") {
        let (trace, mut strace) = (project.home.path().join("trace"), project.program("strace"));
        run(strace.args(["-f", "-e", "trace=execve,connect", "-o"]).arg(&trace).args([binary(), "realize"])).ok();
        let trace = std::fs::read_to_string(trace).unwrap();
        assert_eq!((trace.matches("execve(").count(), trace.matches("connect(").count()), (1, 0), "{trace}");
    }
    let again = project.realize(&[]);
    assert_eq!((again.ran(""), again.json()["inputs"].to_string()), (0, r#"["k.cu"]"#.to_owned()));
}

#[test]
fn a_new_architecture_compiles_alone() {
    let project = Project::single("object", "", KERNEL);
    project.realize(&[]);
    for list in ["8.0,8.6", "7.5,8.0,8.6"] {
        let added = project.realize(&["--capabilities", list]);
        assert_eq!((added.ran("cicc"), added.ran("ptxas")), (1, 1), "{list}");
    }
    project.assert_equals_clean_build(&["--capabilities", "7.5,8.0,8.6"]);
    assert_eq!(project.realize(&["--capabilities", "7.5,8.6", "--no-forward-compat"]).ran("cicc"), 0);
    assert_eq!(project.realize(&[]).ran(""), 0);
}

#[test]
fn a_header_reruns_only_what_read_it() {
    let project = Project::with("12.9", "8.0", "[targets.k]\nkind = 'static-library'\nsources = ['*.cu', '*.cpp']\n");
    project.write("a.h", "#define A 1 // one\n");
    project.write("a.cu", "#include \"a.h\"\n__global__ void a(int *x) { *x = A; }");
    project.write("b.cu", KERNEL);
    project.write("c.cpp", "int c;");
    project.realize(&[]);
    project.write("notes.txt", "unrelated");
    project.write("unrelated.h", "");
    assert_eq!(project.realize(&[]).ran(""), 0);
    project.edit("a.h", "one", "a comment");
    assert_eq!(project.realize(&[]).json()["steps"]["run_by_kind"].to_string(), r#"{"preprocess":2}"#);
    project.edit("a.h", "A 1", "A 2");
    let edited = project.realize(&[]);
    assert_eq!((edited.ran("preprocess"), edited.ran("cicc"), edited.ran("compile")), (2, 1, 0));
}

#[test]
fn edits_that_one_pass_cannot_see_are_noticed() {
    let source = "#ifndef __CUDA_ARCH__\nint host = 11;\n#elif __CUDA_ARCH__ == 800\n#include \"old.h\"\n#else\n#define N 33\n#endif\n\
        __global__ void k(int *x) {\n#ifdef __CUDA_ARCH__\n*x = N;\n#endif\n}";
    let (project, two) = (Project::single("object", "", source), ["--capabilities", "8.0,8.6"]);
    project.write("old.h", "#define N 22\n");
    project.realize(&two);
    for (file, old, new) in [("k.cu", "11", "12"), ("old.h", "22", "23"), ("k.cu", "33", "34")] {
        let before = project.result();
        project.edit(file, old, new);
        project.realize(&two);
        assert_ne!(project.result(), before, "{old}");
    }
    project.assert_equals_clean_build(&two);
}

#[test]
fn a_header_that_shadows_another_is_noticed() {
    let project = printer("#include \"value.h\"");
    prints(&project, "1");
    project.write("first/value.h", "#define VALUE 2\n");
    prints(&project, "2");
    project.write("src/value.h", "#define VALUE 3\n");
    prints(&project, "3");
    project.write("first/bits/wordsize.h", "#error shadowed\n");
    project.run(&["realize"]).fails(1, &["first/bits/wordsize.h:1", "shadowed"]);
}

#[test]
fn a_header_that_answers_has_include_is_noticed() {
    for test in ["__has_include(<sub/maybe.h>)", "HAS(maybe)"] {
        let macros = "#define TEXT(x) #x\n#define HAS(x) __has_include(TEXT(sub/x.h))\n";
        let project = printer(&format!(
            "{}#if {test}\n#define VALUE 2\n#else\n#define VALUE 1\n#endif",
            if test.starts_with('H') { macros } else { "" }
        ));
        prints(&project, "1");
        project.write("second/notes.md", "");
        assert_eq!(project.realize(&[]).ran(""), 0);
        project.write("second/sub/maybe.h", "");
        prints(&project, "2");
        std::fs::remove_file(project.path("second/sub/maybe.h")).unwrap();
        prints(&project, "1");
    }
}

#[test]
fn twin_headers_and_embedded_files_are_followed() {
    let project = printer(
        "#include \"a/twin.h\"\n#include \"b/twin.h\"\nextern char data; asm(\"data: .incbin \\\"src/data.bin\\\"\");\n#define VALUE A + B + data",
    );
    for (folder, name) in [("a", "A"), ("b", "B")] {
        project.write(format!("src/{folder}/twin.h"), "#pragma once\n#include \"own.h\"\n");
        project.write(format!("src/{folder}/own.h"), format!("#define {name} 1\n"));
    }
    project.write("src/data.bin", [1]);
    prints(&project, "3");
    project.write("src/data.bin", [5]);
    prints(&project, "7");
}

#[test]
fn an_edit_that_keeps_size_and_time_is_noticed() {
    let project = printer("#include <value.h>");
    // Only a file that has aged is remembered by its metadata.
    std::thread::sleep(std::time::Duration::from_millis(3100));
    prints(&project, "1");
    let time = project.path("second/value.h").metadata().unwrap().modified().unwrap();
    project.edit("second/value.h", "1", "2");
    std::fs::File::open(project.path("second/value.h")).unwrap().set_modified(time).unwrap();
    prints(&project, "2");
}

#[test]
fn an_edit_during_the_build_is_noticed_and_poisons_nothing() {
    let project =
        Project::single("executable", "", "#include <cstdio>\n#include \"n.h\"\nint main() { printf(\"%d\", N); }");
    project.write("n.h", "#define N 1\n");
    let mut child = project.command(&["realize", "-v", "-j1"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap())).map(Result::unwrap);
    lines.find(|line| line.contains(" -E ")).unwrap();
    project.write("n.h", "#define N 2\n");
    assert!(lines.collect::<String>().contains("n.h changed during the build"));
    assert!(child.wait().unwrap().success());
    prints(&project, "2");
    project.write("n.h", "#define N 1\n");
    assert_eq!(project.realize(&[]).ran(""), 0);
    prints(&project, "1");
}

#[test]
fn messages_come_once_with_the_users_paths_and_again_when_cached() {
    let project = Project::with("12.9", "7.5,8.0,8.6", "[targets.k]\nkind = 'object'\nsources = ['src/k.cu']\n");
    project.write("src/k.cu", "#warning look here\n__global__ void k() { int unused; }");
    for _ in 0..2 {
        let said = project.realize(&[]).stderr;
        assert_eq!(
            (said.matches("\nsrc/k.cu(2): warning").count(), said.matches("warning: #warning look here").count()),
            (1, 1),
            "{said}"
        );
        assert!(!said.contains("project/"), "{said}");
    }
    assert!(project.run(&["log", "k.cu"]).ok().stdout.contains("src/k.cu(2): warning"));
    project.write("src/k.cu", "__global__ void k() { oops; }");
    assert_eq!(project.run(&["realize", "--keep-going"]).fails(1, &[]).stderr.matches("src/k.cu(1): error").count(), 1);
    assert!(project.run(&["log", "k"]).ok().stdout.contains("\"oops\" is undefined"));
}

#[test]
fn a_file_that_only_a_flag_names_is_followed() {
    let project = printer("");
    project.edit("cudabuild.toml", "include =", "c-flags = ['@project/src/flags.txt']\ninclude =");
    for value in ["4", "5"] {
        project.write("src/flags.txt", format!("-DVALUE={value}"));
        prints(&project, value);
    }
}
