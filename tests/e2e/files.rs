//! Which of the user's files a glob matches and a compile gets.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use crate::support::*;

#[test]
fn a_file_that_nothing_names_is_never_touched() {
    needs!("strace");
    let project = Project::program_of("#include \"n.h\"\nint main(void) { return N; }");
    project.edit("cudabuild.toml", "['main.c']", "['*.c']\ninclude = ['.']");
    for name in ["unrelated.log", "unrelated.h", "unrelated/shard.txt"] {
        project.write(name, "");
    }
    for number in [4, 5] {
        project.write("n.h", format!("#define N {number}"));
        let trace = ["-f", "-e", "trace=%file", "-o", "../trace", binary(), "run"];
        run(project.program("strace").args(trace)).fails(number, &[]);
        let calls = project.text("../trace");
        assert!(calls.contains("/n.h") && !calls.contains("unrelated"));
    }
}

#[test]
fn whatever_gcc_would_find_is_included_and_followed() {
    let names = [".hidden/a.h", "build/b.h", "large.tbl", "weights.npy", "../common/c.h"];
    let project = Project::with("12.9", "8.0", "[targets.p]\nkind = 'executable'\nsources = ['src/main.c']\n");
    let lines: String = names.iter().map(|name| format!("#include \"{name}\"\n")).collect();
    project.write("src/main.c", format!("int main(void) {{ return 0\n{lines}; }}"));
    project.write("src/build/CMakeCache.txt", "");
    names.iter().for_each(|name| project.write(format!("src/{name}"), "+ 1"));
    project.run(&["run"]).fails(5, &[]);
    project.write("src/large.tbl", "+ 2".to_owned() + &" ".repeat(5 << 20));
    project.write("common/c.h", "+ 3");
    project.run(&["run"]).fails(8, &[]);
}

#[test]
fn a_header_that_no_scan_finds_is_used_and_then_remembered() {
    let project = Project::program_of(
        "#define S(x) #x\n#define NAME(x) S(gen/x.h)\n#include NAME(one)\n#include <own.h>\nint main(void) { return A + B; }",
    );
    project.write("../own/include/own.h", "#include <user_config.h>");
    project.add_to_manifest("include = ['config']\ndeps = ['own']\n[libraries]\nown.path = '../own'");
    project.write("gen/one.h", "#define A 1");
    project.write("config/user_config.h", "#define B 2");
    project.run(&["run"]).fails(3, &[]);
    project.write("gen/one.h", "#define A 2");
    assert_eq!(project.run(&["run", "-v"]).fails(4, &[]).stderr.matches("-c project/main.c").count(), 1);
    project.edit("main.c", "NAME(one)", "NAME(two)");
    project.run(&["run"]).fails(1, &["gen/two.h: No such file"]);
}

#[test]
fn pragma_once_knows_a_header_by_any_link() {
    let project = Project::program_of("int main(void) { return 0\n#include \"src/one.h\"\n#include <lib/one.h>\n; }");
    project.add_to_manifest("include = ['include']\n");
    project.write("src/one.h", "#pragma once\n+ 1");
    std::fs::create_dir(project.path("include")).unwrap();
    symlink("../src", project.path("include/lib")).unwrap();
    project.run(&["run"]).fails(1, &["Finished"]);
    std::fs::remove_file(project.path("include/lib")).unwrap();
    project.write("include/lib/one.h", project.text("src/one.h"));
    project.run(&["run"]).fails(2, &["Finished"]);
}

#[test]
fn a_directory_that_a_prefix_adds_can_shadow_a_system_header() {
    let project = Project::with("12.9", "8.0", "[targets.p]\nkind = 'executable'\nsources = ['src/main.c']\n");
    project.add_to_manifest("c-flags = ['-iprefix', 'project/', '-iwithprefixbefore', 'own']\n");
    project.write("src/main.c", "#include <errno.h>\nint main(void) { return EPERM; }");
    project.run(&["run"]).fails(1, &["Finished"]);
    for (folder, value) in [("include", 6), ("own", 7)] {
        project.write(format!("{folder}/errno.h"), format!("#define EPERM {value}"));
        project.run(&["run"]).fails(value, &["Finished"]);
    }
}

#[test]
fn a_cuda_source_follows_response_files_and_incbin() {
    let source =
        "extern \"C\" char data; asm(\".data\\ndata: .incbin \\\"d.bin\\\"\\n.text\"); int main() { return data + N; }";
    let project = Project::single("executable", "nvcc-flags = ['-Xcompiler', '@project/n.rsp']", source);
    for (data, number) in [(1, 10), (2, 10), (2, 20)] {
        project.write("d.bin", [data]);
        project.write("n.rsp", format!("-DN={number}"));
        project.run(&["run"]).fails(i32::from(data) + number, &[]);
    }
}

#[test]
fn a_glob_leaves_nothing_out_in_silence() {
    let project = Project::with("12.9", "8.0", "[targets.o]\nkind = 'object'\nsources = ['**/*.c']\n");
    for (name, text) in [("a.c", "int a;"), ("._a.c", "\0Mac OS X"), ("build/CMakeCache.txt", "")] {
        project.write(name, text);
    }
    assert!(!project.realize(&[]).stderr.contains("leaves out"));
    project.write("build/made.c", "int b;");
    project.realize(&[]).says(&["leaves out build/", "build/made.c", "cudabuild.toml:6"]);
    project.add_to_manifest("exclude = ['build']\n");
    assert!(!project.realize(&[]).stderr.contains("leaves out"));
    project.write(OsStr::from_bytes(b"caf\xe9.c"), "int c;");
    project.run(&["realize"]).fails(2, &["caf\\xE9.c", "not UTF-8", "cudabuild.toml:6"]);
    project.realize(&["--set", "targets.o.exclude=['build', 'caf*']"]);
    assert_eq!(Vec::from_iter(project.files("result/obj/o").into_keys()), ["a.o"]);
}

#[test]
fn a_directory_whose_path_is_not_utf8_is_named() {
    let mut project = Project::program_of("int main(void) {}");
    let odd = project.home.path().join(OsStr::from_bytes(b"caf\xe9"));
    run(project.command(&["realize"]).env("CUDABUILD_STORE", odd.with_extension("store"))).fails(2, &["caf\\xE9"]);
    std::fs::rename(&project.root, &odd).unwrap();
    project.root = odd;
    for command in [&["realize"][..], &["develop", "--print-env"], &["compile-commands"]] {
        project.run(command).fails(2, &["caf\\xE9", "not UTF-8"]);
    }
}
