//! Flags that write more than an object, and the ways to call the launcher.

use super::*;

/// A hit leaves just the files that plain gcc does, with their bytes.
#[track_caller]
fn assert_hit_equals_plain(project: &Project, call: &str) {
    let clean = "rm -rf o a.[osd] a.gcno a.dwo a.su; mkdir o";
    let files = |launcher: &str| format!("{clean}; {launcher} {call}; find . -type f | sort | xargs cksum");
    let plain = sh(project, &files("")).ok().stdout;
    assert_eq!(sh(project, &files("cudabuild")).ok().stdout, plain, "{call}");
    assert_eq!(outcome(project, &format!("{clean}; cudabuild {call}")), "hits", "{call}");
    assert_eq!(sh(project, &files("cudabuild")).ok().stdout, plain, "{call}");
}

#[test]
fn files_beside_the_object_and_assembly_are_cached() {
    needs!("gcc", "find");
    let project = machine();
    project.write("src/a.c", "#include \"a.h\"\nint f(int n) { return n > N ? 1 : 2; }");
    project.write("src/a.h", "#define N 1");
    for flags in [
        "-c --coverage -frandom-seed=1",
        "-c -fprofile-arcs -ftest-coverage -fprofile-update=atomic -frandom-seed=1 -MMD",
        "-c -g -gsplit-dwarf -fstack-usage",
        "-c -Wp,-MD,o/.a.d",
        "-c -Wp,-MMD,o/.a.d -MT 'a b' -MP",
        "-S -O2 -MD",
        "-c -flto -ffat-lto-objects -frandom-seed=1",
    ] {
        for output in ["", "-o o/b.c.o", "-o o/c"] {
            assert_hit_equals_plain(&project, &format!("gcc {flags} src/a.c {output}"));
        }
    }
    project.write("src/a.h", "#define N 2");
    assert_hit_equals_plain(&project, "gcc -c -g -gsplit-dwarf -fstack-usage src/a.c");
}

#[test]
fn a_program_with_coverage_counts_into_its_own_checkout() {
    needs!("gcc");
    let mut project = machine();
    let base = project.root.display().to_string();
    project.set("CUDABUILD_BASE_DIR", &base);
    let compile =
        |checkout: &str| outcome(&project, &format!("cd {checkout}; cudabuild gcc --coverage -c \"$PWD/a.c\""));
    for checkout in ["one", "two"] {
        project.write(format!("{checkout}/a.c"), "int main(void) { return 0; }");
        assert!(compile(checkout).starts_with("misses") && compile(checkout) == "hits");
        sh(&project, &format!("gcc --coverage {checkout}/a.o -o app; ./app; test -s {checkout}/a.gcda")).ok();
        assert_eq!(compile(checkout), "passed: its object has coverage counts from an earlier run");
    }
}

#[test]
fn a_source_is_cached_if_its_map_names_no_module() {
    needs!("g++", "find");
    let project = machine();
    let call = "g++ -std=c++20 -MD -MT o/a.o -MF o/a.o.d -fmodules-ts -fmodule-mapper=map -MD -x c++ -o o/a.o -c a.cpp";
    project.write("map", "$root .\n");
    project.write("a.h", "inline int n() { return 1; }");
    project.write("a.cpp", "#include <cstddef>\n#include \"a.h\"\nint f() { return n(); }");
    assert_hit_equals_plain(&project, call);

    sh(&project, "g++ -std=c++20 -fmodules-ts -x c++-header a.h; mv gcm.cache/, .").ok();
    assert_ne!(outcome(&project, &format!("cudabuild {call}")), "hits");
    assert_ne!(outcome(&project, &format!("cudabuild {call}")), "hits");
    project.write("a.cpp", "export module m;");
    assert_ne!(sh(&project, &format!("cudabuild {call}")).code, Some(0));
    project.write("map", "$root .\nm m.gcm\n");
    assert_eq!(outcome(&project, &format!("cudabuild {call}; test -s m.gcm")), "passed: it uses C++ modules");
}

#[test]
fn cmakes_flags_for_gcc_14_are_cached_with_their_file() {
    let project = Project::with("12.9", "8.0", "");
    project.write("map", "$root .\n");
    project.write("a.cpp", "int f() { return 1; }");
    let call = format!(
        "rm -f a.ddi; {} develop -- g++ -std=gnu++20 -MD -MT a.o -MF a.o.d -fmodules-ts -fmodule-mapper=map -MD \
        -fdeps-format=p1689r5 -x c++ -o a.o -c a.cpp; test -s a.ddi",
        binary()
    );
    assert!(outcome(&project, &call).starts_with("misses") && outcome(&project, &call) == "hits");
}

#[test]
fn nvcc_follows_a_name_that_a_macro_builds_through_a_link() {
    needs!("g++");
    let project = machine();
    project.write("k.cu", "#define S(x) #x\n#include S(n.h)\n__global__ void NAME() {}");
    sh(&project, "mkdir i; for n in one two; do echo \"#define NAME $n\" > i/$n.h; done; ln -s one.h i/n.h").ok();
    let call = "cudabuild nvcc -arch=sm_80 -isystem \"$PWD/i\" -ptx k.cu";
    assert!(outcome(&project, call).starts_with("misses") && outcome(&project, call) == "hits");
    sh(&project, &format!("ln -sf two.h i/n.h; {call}")).ok();
    assert!(holds(&project, "k.ptx", "_Z3twov"));
}

#[test]
fn threads_may_be_joined_to_their_flag() {
    needs!("g++");
    let project = machine();
    project.write("k.cu", KERNEL);
    let call = "cudabuild nvcc -gencode arch=compute_80,code=sm_80 -gencode arch=compute_86,code=sm_86 -fatbin k.cu";
    assert!(outcome(&project, &format!("{call} -t2")).starts_with("misses"));
    assert_eq!(outcome(&project, &format!("{call} --threads 0")), "hits");
}

#[test]
fn automatic_colours_reach_a_terminal() {
    needs!("gcc", "script");
    let project = machine();
    project.write("a.c", "void f(void) { int unused; }");
    for (choice, is_coloured) in [("auto", true), ("auto", true), ("never", false)] {
        let call = format!("cudabuild gcc -fdiagnostics-color={choice} -Wall -c a.c");
        let said = sh(&project, &format!("unset GCC_COLORS; TERM=xterm script -qec '{call}' /dev/null")).ok().stdout;
        assert_eq!(said.contains("01;35"), is_coloured, "{said}");
    }
}

#[test]
fn an_object_need_not_fit_in_memory() {
    needs!("gcc");
    let project = machine();
    project.write("a.c", "char large[400000000] = {1};");
    let call = "ulimit -v 350000; cudabuild gcc -c a.c; test $(stat -c %s a.o) -gt 400000000; rm a.o";
    assert!(outcome(&project, call).starts_with("misses") && outcome(&project, call) == "hits");
}

#[test]
fn a_program_runs_if_its_name_or_its_arguments_are_a_compilers() {
    needs!("gcc");
    let project = machine();
    project.write("a.c", "int main(void) { return 0; }");
    for name in ["mpicxx", "nvcc_wrapper", "site-compiler", "lock"] {
        project.write(format!("../bin/{name}"), "#!/bin/sh\nexec gcc \"$@\"");
    }
    sh(&project, "chmod +x ../bin/{m,n,s,l}*; cudabuild mpicxx --version; cudabuild nvcc_wrapper -c a.c").ok();
    sh(&project, "rm a.o; cudabuild site-compiler -c a.c; cudabuild site-compiler a.o -o app; ./app").ok();
    for call in ["rm a.c", "install -c a.c a.o", "site-compiler", "lock -c a.c"] {
        sh(&project, &format!("cudabuild {call}")).fails(2, &["Usage"]);
    }
}

#[test]
fn a_link_that_is_named_like_a_compiler_is_its_launcher() {
    needs!("gcc", "g++", "ccache");
    let project = machine();
    project.write("a.c", "int main(void) { return 0; }");
    project.write("k.cu", KERNEL);
    let links = "for one in gcc g++ nvcc; do ln -s \"$(command -v cudabuild)\" links/$one; done";
    sh(&project, &format!("mkdir links other; {links}; ln -s $(command -v ccache) other/gcc")).ok();
    let on_path = |call: &str| outcome(&project, &format!("PATH=$PWD/links:$PWD/other:$PATH; {call}"));
    for call in ["gcc -c a.c", "nvcc -arch=sm_80 -c k.cu"] {
        assert!(on_path(call).starts_with("misses"), "{call}");
        assert_eq!([on_path(call), on_path(&format!("cudabuild links/{call}"))], ["hits"; 2]);
    }
    assert_eq!(on_path("gcc a.o -o app; ./app"), "passed: it does not stop at an object");
    project.write("before/gcc", "#!/bin/sh\nexec links/gcc \"$@\"");
    assert_eq!(on_path("chmod +x before/gcc; PATH=$PWD/before:$PATH timeout 60 gcc -c a.c"), "hits");
    assert_eq!(outcome(&project, "PATH=$PATH:$PWD/links links/gcc -c a.c"), "hits");
    sh(&project, "PATH=$PWD/links; gcc -c a.c").fails(2, &["there is no program `gcc`"]);
}
