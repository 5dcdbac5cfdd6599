//! Outputs are opened, replaced and removed as the real tools do it.

use super::*;

/// Each file's name, kind, mode, link count and whether it still has its old content.
const LISTING: &str = "for f in out* kept*; do echo $(stat -c '%n %F %a %h' $f) $(grep -c ^old $f); done 2>&1";

#[track_caller]
fn assert_leaves_the_same_files(project: &Project, before: &str, call: &str) {
    let left = |launcher: &str| {
        let script = format!("rm -f out* kept*; {before}; {launcher} {call} -o out -MD -MF out.d || true; {LISTING}");
        sh(project, &script).ok().stdout
    };
    let plain = left("");
    assert_eq!([left("cudabuild"), left("cudabuild")], [plain.clone(), plain], "{before}: {call}");
}

#[test]
fn links_and_modes_fare_as_with_the_real_tools() {
    needs!("gcc", "g++", "grep");
    let project = machine();
    project.write("a.c", "int a;");
    project.write("k.cu", KERNEL);
    let each = |script: &str| format!("for e in '' .d; do {script}; done");
    let cases = [
        each("echo old > kept$e; ln -s kept$e out$e"),
        each("echo old > kept$e; chmod 600 kept$e; ln kept$e out$e"),
        each(": > kept$e; chmod 600 kept$e; ln kept$e out$e"),
        each("ln -s kept$e out$e"),
    ];
    cases.iter().for_each(|before| assert_leaves_the_same_files(&project, before, "gcc -c a.c"));
    for call in ["nvcc -arch=sm_80 -c k.cu", "nvcc -arch=sm_80 -ptx k.cu"] {
        cases[..2].iter().for_each(|before| assert_leaves_the_same_files(&project, before, call));
    }
}

#[test]
fn a_failure_leaves_what_gccs_own_does() {
    needs!("gcc", "grep");
    let project = machine();
    for source in ["int a = unknown;", "#include \"missing.h\"", "asm(\"nonsense\");"] {
        project.write("a.c", source);
        for call in ["gcc -c a.c", "gcc -pipe -c a.c"] {
            assert_leaves_the_same_files(&project, "echo old | tee out > out.d", call);
        }
    }
}

#[test]
fn a_depfile_has_the_real_tools_name_and_target() {
    needs!("gcc", "g++", "cmp");
    let project = machine();
    project.write("a.c", "int a;");
    sh(&project, "gcc -MD -c a.c -o .//a.o; mv a.d plain.d; cudabuild gcc -MD -c a.c; cudabuild gcc -MD -c a.c -o .//a.o; cmp a.d plain.d").ok();
    project.write("k.cu", KERNEL);
    project.write("k.d", "mine");
    sh(&project, "cudabuild nvcc -arch=sm_80 -Xcompiler -MD -c k.cu -o other.o").ok();
    assert_eq!(project.text("k.d"), "mine");
    for flags in ["-ptx", "-cubin", "-fatbin", "-ptx -o 'a b#.ptx'", "-c", "-ptx -MMD", "-ptx -MMD -MD"] {
        let call = format!("nvcc -arch=sm_80 -MD -MF k.d {flags} k.cu");
        sh(&project, &format!("{call}; mv k.d plain.d; cudabuild {call}; cmp k.d plain.d")).ok();
    }
}
