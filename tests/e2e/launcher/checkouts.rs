//! What another checkout, another toolkit's place or another store shares, and what it must not.

use super::*;

const TWO: &str = "-O2 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_86,code=sm_86";

/// Two checkouts, `one` and `the other`, each with a build directory.
fn checkouts(files: &[(&str, &str)]) -> Project {
    let project = machine();
    for top in ["one", "the other"] {
        project.write(format!("{top}/build/build.ninja"), "");
        files.iter().for_each(|(path, text)| project.write(format!("{top}/{path}"), text));
    }
    project
}

/// With absolute paths, as CMake calls it.
fn call_in(top: &str, compiler: &str, source: &str) -> String {
    format!(
        "cd '{top}'; top=$PWD; cd build; cudabuild {compiler} -I\"$top/inc\" -MD -c \"$top/{source}\" -o k.o 2> log"
    )
}

#[track_caller]
fn assert_names_only_its_own_paths(project: &Project) {
    for file in ["k.o", "k.d", "log"] {
        let path = format!("the other/build/{file}");
        assert!(!holds(project, &path, "/one") && !holds(project, &path, "CUDABUILD_"), "{file}");
    }
}

#[test]
fn another_checkout_shares_the_device_code_unless_that_holds_a_path() {
    needs!("gcc", "g++");
    let header = ("inc/n.h", "__device__ inline int n() { int unused; return 1; }\n");
    let kernel = "#include <n.h>\n#include <cstdio>\n__global__ void k(int *x) { *x = n(); }\n";
    for (more, flags, heavy, names_itself) in [
        ("", "", 0, false),
        ("", "-g", 0, true),
        ("", "-dc", 0, false),
        ("const char *file() { return __FILE__; }", "", 0, true),
        ("__global__ void file() { printf(__FILE__); }", "", 2, true),
        ("__device__ char file[] = __FILE__;", "", 2, true),
        ("__global__ void length(int *x) { *x = sizeof(__FILE__); }", "", 2, false),
        ("__global__ void __launch_bounds__(sizeof(__FILE__)) bounded() {}", "", 2, false),
        ("__global__ void file(const char **x) { *x = __builtin_FILE(); }", "", 2, true),
        ("", "-lineinfo", 2, true),
    ] {
        let project = checkouts(&[header, ("k.cu", &format!("{kernel}{more}\n"))]);
        let nvcc = format!("nvcc {TWO} --no-compress {flags}");
        sh(&project, &call_in("one", &nvcc, "k.cu")).ok();
        let stats = counted(&project, &call_in("the other", &nvcc, "k.cu"));
        let optimised = ran(&stats, "cicc") + ran(&stats, "cicc-part");
        // A variable's value comes from a run that leaves every kernel out.
        let expected = if more.starts_with("__device__") { 0 } else { heavy };
        assert_eq!([optimised, ran(&stats, "ptxas")], [expected, heavy], "{more} {flags}: {stats}");
        assert_names_only_its_own_paths(&project);
        assert!(holds(&project, "the other/build/log", "the other/inc/n.h(1): warning"));
        assert!(holds(&project, "the other/build/k.d", "the\\ other/inc/n.h"));
        assert_eq!(holds(&project, "the other/build/k.o", "/the other"), names_itself, "{more} {flags}");
    }
}

#[test]
fn with_a_base_directory_whole_calls_hit() {
    needs!("gcc", "g++");
    let source = "#include <n.h>\nconst char *file = __FILE__;\nint f() { int unused; return N; }\n";
    let kernel = format!("{source}{KERNEL}");
    let mut project = checkouts(&[("inc/n.h", "#define N 1\n"), ("k.cu", &kernel), ("k.cpp", source)]);
    let calls = [("nvcc -arch=sm_80 -g -lineinfo", "k.cu"), ("g++ -g -Wall", "k.cpp")];
    let is_hit =
        |project: &Project, top, (compiler, source)| outcome(project, &call_in(top, compiler, source)) == "hits";
    assert_eq!(["one", "the other"].map(|top| is_hit(&project, top, calls[1])), [false, false]);
    assert!(holds(&project, "the other/build/k.o", "the other/k.cpp"));

    project.configure("base-dir = '.'");
    for call in calls {
        assert_eq!(["one", "the other"].map(|top| is_hit(&project, top, call)), [false, true], "{call:?}");
        assert_names_only_its_own_paths(&project);
        assert!(
            holds(&project, "the other/build/k.d", " ../inc/n.h") && holds(&project, "the other/build/log", "../k.c")
        );
    }
    project.configure("");
    project.set("CUDABUILD_BASE_DIR", project.root.clone().to_str().unwrap());
    sh(&project, "ln -s 'the other' linked").ok();
    assert!(is_hit(&project, "linked", calls[1]));
    project.write("the other/inc/n.h", "#define N 2\n");
    assert!(calls.iter().all(|call| !is_hit(&project, "the other", *call)));
}

#[test]
fn equal_commands_in_two_directories_get_their_own_headers_and_paths() {
    needs!("gcc", "cmp");
    let project = checkouts(&[("inc/n.h", "#define N 1\n"), ("build/k.c", "#include <n.h>\nint n = N;\n")]);
    // gcc names a system header by its absolute path if that is shorter.
    let long = format!("..{}/inc", "/build/..".repeat(40));
    for (flags, is_shared) in [("-I../inc", true), ("-I../inc -g", false), (&format!("-isystem {long}"), false)] {
        let call = |top: &str| {
            let gcc = format!("gcc {flags} -MD -c k.c");
            format!(
                "cd '{top}/build'; {gcc}; mv k.o plain.o; mv k.d plain.d; cudabuild {gcc}; cmp k.o plain.o; cmp k.d plain.d"
            )
        };
        sh(&project, &call("one")).ok();
        assert_eq!(outcome(&project, &call("the other")) == "hits", is_shared, "{flags}");
    }
}

#[test]
fn a_toolkit_in_another_place_hits_unless_the_output_names_it() {
    needs!("gcc", "g++");
    let mut project = machine();
    project.write("k.cu", KERNEL);
    for name in ["first", "second"] {
        run(Command::new("cp").arg("-R").arg(&toolkits()[0]).arg(project.home.path().join(name))).ok();
    }
    project.set("TOP", project.home.path().to_owned().to_str().unwrap());
    for (flags, is_shared) in [("-O2", true), ("-g", false)] {
        let call = |name: &str| format!("cudabuild $TOP/{name}/bin/nvcc -arch=sm_80 {flags} -MD -c k.cu");
        sh(&project, &call("first")).ok();
        let stats = counted(&project, &call("second"));
        assert_eq!((stats["hits"] == 1, ran(&stats, "cicc")), (is_shared, 0), "{flags}");
        assert!(
            holds(&project, "k.d", "/second/")
                && !holds(&project, "k.d", "/first/")
                && !holds(&project, "k.o", "/first/")
        );
    }
    sh(&project, "echo '#error edited' | tee -a $TOP/second/targets/*/include/vector_types.h").ok();
    sh(&project, "cudabuild $TOP/second/bin/nvcc -arch=sm_80 -O2 -MD -c k.cu").fails(1, &["edited"]);
}

#[test]
fn a_path_below_the_installation_is_not_shared_however_gcc_encodes_it() {
    needs!("gcc", "cmp");
    let project = machine();
    let install = "mkdir -p ../$e/bin ../$e/include; cp $(readlink -f $(command -v gcc)) ../$e/bin/gcc; \
        ln -s /usr/lib /usr/libexec ../$e; echo 'static int n = sizeof(__FILE__) + __FILE__[sizeof(__FILE__) - 15];' > ../$e/include/n.h";
    sh(&project, &format!("for e in one two; do {install}; done")).ok();
    for (source, is_shared) in [
        ("int puts(const char *); void f(void) { char path[] = DATA; puts(path); }", false),
        ("const void *wide = L\"\" DATA;", false),
        ("#include <n.h>\nint f(void) { return n; }", false),
        ("#include <stdio.h>\nint n;", true),
    ] {
        project.write("a.c", source);
        let call = |name: &str| {
            let gcc = "$top/bin/gcc -O2 -DDATA=\\\"$top/share\\\" -I$top/include -c a.c";
            format!("top=$(realpath ../{name}); cudabuild {gcc}; {gcc} -o plain.o; cmp a.o plain.o")
        };
        sh(&project, &call("one")).ok();
        assert_eq!(outcome(&project, &call("two")) == "hits", is_shared, "{source}");
    }
}
