//! Files that are compiled kernel by kernel, and must give a whole run's bytes and messages.

use std::collections::BTreeSet;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::edits::start_editing;
use crate::launcher::{counted, install, toolkits};
use crate::support::*;

/// Enough PTX for a file to be cut.
const BALLAST: &str = "template <int N> __global__ void __launch_bounds__(64) ballast(float *x) {\n#pragma unroll\n\
    for (int i = 0; i < 150; ++i) x[i] = x[i + N] * x[i + 7] + N;\n  if constexpr (N == 2) {\n    *x = 1234;\n  }\n}\n\
    template __global__ void ballast<1>(float *); template __global__ void ballast<2>(float *);\n\
    template __global__ void ballast<3>(float *); template __global__ void ballast<4>(float *);\n";

fn why(project: &Project) -> String {
    project.run(&["why", "k"]).ok().stdout
}

#[track_caller]
fn assert_why(project: &Project, line: &str) {
    assert!(why(project).contains(line), "{}", why(project));
}

fn less_times(ran: &Ran) -> Vec<&str> {
    let is_message = |line: &&str| line.contains("ptxas") || line.contains("stack frame");
    ran.stderr.lines().filter(is_message).filter(|line| !line.contains("Compile time")).collect()
}

/// A release of `ptxas` must pass this to be listed in `lock/ptxas.toml`. `CUDABUILD_TEST_CUDA` is as for the mutation suite.
#[test]
fn joined_cubins_equal_whole_ones_whatever_the_kernels_use() {
    compare_joined_cubins("");
}

#[test]
fn joined_cubins_equal_whole_ones_with_line_tables() {
    compare_joined_cubins("'-lineinfo'");
}

fn compare_joined_cubins(flags: &str) {
    let mut project = Project::empty();
    project.set("CUDABUILD_REUSE_DEVICE_CODE", "0");
    let cuda = std::env::var("CUDABUILD_TEST_CUDA").unwrap_or("version = '12.9'".to_owned());
    project.write("cudabuild.toml", format!("[cuda]\n{cuda}\ncapabilities = '8.0'\n"));
    let said = project.run(&["develop", "--", "ptxas", "--version"]).ok().stdout;
    let release = said.split(", V").nth(1).unwrap().lines().next().unwrap();
    let (capabilities, least_joined) = if release < "12.8" { ("'8.0,9.0a'", 1) } else { ("'8.0,9.0a,12.0'", 2) };
    project.edit("cudabuild.toml", "'8.0'", capabilities);
    project.add_to_manifest(&format!("[tables.ptxas.'{release}']\nplatforms = ['{}-linux']\n", std::env::consts::ARCH));
    project.add_to_manifest(&format!(
        "[targets.k]\nkind = 'object'\nsources = ['k.cu']\nnvcc-flags = ['-Xptxas', '-v,-warn-spills', {flags}]\n",
    ));

    let features = std::fs::read_to_string(repository().join("tests/cases/features.cu")).unwrap();
    let (start, rest) = features.split_once("\n//: ").unwrap();
    // Some releases warn of recursion, and such a file runs whole.
    let mut left_out = Vec::from_iter(rest.split("\n//: ").filter(|section| !section.starts_with("recursion")));
    let (mut random, mut sections) = (TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]), Vec::new());
    let mut below = |end: usize| random.next_u32() as usize % end;
    let (rounds, mut joined, mut whole) = (if is_long() { 60 } else { 8 }, 0, BTreeSet::new());
    for round in 0..rounds {
        for _ in 0..below(3).min(sections.len()) {
            left_out.push(sections.remove(below(sections.len())));
        }
        for _ in 0..(1 + below(if round < 8 { 9 } else { 2 })).min(left_out.len()) {
            sections.insert(below(sections.len() + 1), left_out.remove(below(left_out.len())));
        }
        // Templates come last in the PTX, so these are made plain kernels, and any feature can be the first that is compiled.
        let ballast = (1..5).map(|n| format!("__global__ void ballast{n}(float *x) {{\n#pragma unroll\nfor (int i = 0; i < 150; ++i) x[i] = x[i + {n}] * x[i + 7]; }}\n"));
        project.write("k.cu", format!("{start}\n{}\n//: {}\n", String::from_iter(ballast), sections.join("\n//: ")));
        let (ran, clean) = (project.realize(&[]), project.clone_files());
        assert_eq!(less_times(&ran), less_times(&clean.realize_whole(&[])), "round {round}");
        assert_eq!(project.result(), clean.result(), "round {round}");
        let why = why(&project);
        joined += why.lines().filter(|line| line.contains("reused ptxas of") && line.contains("kernels were")).count();
        whole.extend(why.lines().filter_map(|line| Some(line.split_once("it runs whole")?.1.to_owned())));
    }
    println!("ptxas {release} gave {joined} joined cubins");
    assert!(whole.is_empty() && joined >= least_joined * (rounds - 1), "{joined}: {whole:?}");
}

#[test]
fn an_edit_of_a_real_file_compiles_only_the_kernels_that_it_reached() {
    let project = Project::single("object", "nvcc-flags = ['-std=c++17', '-O3', '--expt-relaxed-constexpr']", "");
    let candle = Project::example("candle-kernels").fetched("inputs/candle").canonicalize().unwrap();
    project.write("k.cu", std::fs::read(candle.join("src/mmvq_gguf.cu")).unwrap());
    project.realize(&[]);
    let text = project.text("k.cu").replacen("int sumi = ", "int sumi = 1 + ", 1);
    project.write("k.cu", &text);
    let ran = project.realize(&["-j1"]);
    assert_eq!(
        ["cicc", "cicc-part", "front-end", "ptxas", "ptxas-part", "host"].map(|kind| ran.ran(kind)),
        [0, 1, 0, 0, 1, 0]
    );
    assert_why(
        &project,
        "reused cicc of k.cu for compute_80: by fingerprint: 24 of 243 kernels were compiled, and 219 reused",
    );
    assert_why(&project, "reused ptxas of k.cu for sm_80: 24 of 243 kernels were compiled, and 219 reused");

    // The first one gives the file another module id, and the last one decides the layout of the cubin.
    let kernel = |name: &str| format!("extern \"C\" __global__ void {name}(float *x) {{ *x = 1; }}\n");
    project.write("k.cu", [kernel("first"), text, kernel("last")].concat());
    project.realize(&[]);
    assert_why(&project, "by fingerprint: 2 of 245 kernels were compiled");
    assert_why(&project, "reused ptxas of k.cu for sm_80: 3 of 245 kernels were compiled");
    project.assert_equals_clean_build(&[]);
}

#[test]
fn a_kernels_code_serves_another_file_and_another_list_of_architectures() {
    let listed = "__global__ void listed(int *x) { int list[] = {__CUDA_ARCH_LIST__}; *x = sizeof list; }\n";
    let mut project = Project::single("object", "", &format!("{listed}{BALLAST}"));
    project.set("CUDABUILD_REUSE_DEVICE_CODE", "0");
    project.realize(&[]);
    project.realize(&["--capabilities", "8.0,9.0"]);
    assert_why(&project, "reused ptxas of k.cu for sm_80: 1 of 5 kernels were compiled");
    project.assert_equals_clean_build(&["--capabilities", "8.0,9.0"]);

    project.write(
        "other.cu",
        format!("#include <cstdio>\n__device__ int n; __global__ void own() {{ printf(\"%d\", n); }}\n{BALLAST}"),
    );
    project.edit("cudabuild.toml", "\"k.cu\"", "\"other.cu\"");
    project.realize(&[]);
    assert_why(&project, "reused ptxas of other.cu for sm_80: 2 of 5 kernels were compiled");
    project.assert_equals_clean_build(&[]);
}

#[test]
fn what_is_not_understood_runs_whole_and_says_why() {
    let pointer = "__device__ int f() { return 1; } __device__ int (*p)() = f; __global__ void k(int *x) { *x = p(); }";
    for (settings, code, reason) in [
        ("", pointer, "it calls a function through a pointer"),
        ("", "__device__ void f() {} __global__ void k(void **x) { *x = (void *)f; }", "it takes a function's address"),
        ("nvcc-flags = ['-Xptxas', '-lineinfo']", "", "ptxas adds line information that its PTX lacks"),
        ("rdc = true", "", "ptxas gets `--compile-only`"),
        ("nvcc-flags = ['-Xptxas', '-warn-double-usage']", "", "ptxas gets `-warn-double-usage`"),
        ("[tables.ptxas.'12.9.86']\nplatforms = []", "", "lock/ptxas.toml does not list this release"),
    ] {
        let project = Project::single("object", settings, &format!("{code}\n{BALLAST}"));
        project.realize(&[]);
        project.edit("k.cu", "1234", "4321");
        let ran = project.realize(&[]);
        assert_eq!([ran.ran("ptxas"), ran.ran("ptxas-part")], [1, 0], "{reason}");
        assert_why(&project, &format!("it runs whole, as {reason}"));
    }
}

#[test]
fn an_error_in_a_part_reads_as_the_whole_runs() {
    for error in
        ["asm(\"nonsense;\");", "__shared__ volatile float s[99999]; s[int(*x)] = 1; *x = s[1];", "*x = missing;"]
    {
        let mut project = Project::single("object", "", BALLAST);
        project.set("CUDABUILD_REUSE_DEVICE_CODE", "always");
        project.realize(&[]);
        project.edit("k.cu", "*x = 1234;", error);
        let (ours, clean) = (project.run(&["realize"]), project.clone_files().run(&["realize", "-j1"]));
        assert!(ours.code == Some(1) && !ours.stderr.contains("part"), "{}", ours.stderr);
        // Either of two front ends may be the first to fail.
        let said = |ran: &Ran| {
            Vec::from_iter(
                ran.sorted_messages().into_iter().filter(|line| !line.starts_with("error: ")).map(str::to_owned),
            )
        };
        assert_eq!(said(&ours), said(&clean));
    }
}

#[test]
fn a_first_build_is_sharded_only_on_idle_cores_and_only_if_it_stays_here() {
    let mut project = Project::single("object", "nvcc-flags = ['-std=c++17', '-O3', '--expt-relaxed-constexpr']", "");
    project.set("CUDABUILD_REUSE_DEVICE_CODE", "always");
    project.write("k.cu", start_editing(&project, 0, "mmvq_gguf.cu").text());
    let cache = project.home.path().join("cache").display().to_string();
    let runs = |options: &[&str]| {
        project.empty_store();
        let ran = project.realize(options);
        (["cicc", "cicc-part"].map(|kind| ran.ran(kind)), project.result())
    };
    let (one_core, whole) = runs(&["-j1"]);
    assert_eq!(one_core, [1, 0]);
    // A step of the host's side may still hold a core when the shards are counted.
    let (four_cores, sharded) = runs(&["-j4"]);
    assert!(matches!(four_cores, [0, 2..=4]), "{four_cores:?}");
    assert_eq!(sharded, whole);
    assert_eq!(project.realize(&["--check"]).ran("ptxas-part"), 0);
    assert_eq!(runs(&["-j4", "--allow-unsigned", &cache, "--push"]), ([1, 0], whole.clone()));
    assert_eq!(runs(&["-j4", "--copy-to", "../copy"]), ([1, 0], whole));
    assert_eq!(runs(&["-j2", "--capabilities", "8.0,8.6,9.0"]).0, [3, 0]);
}

#[test]
fn the_launcher_compiles_by_kernel_too() {
    let mut project = Project::isolated();
    install(&mut project, &toolkits()[1]);
    project.set("CUDABUILD_REUSE_DEVICE_CODE", "always");
    project.set("CUDABUILD_JOBS", "4");
    project.write("k.cu", format!("static __device__ void never_called() {{}}\n{BALLAST}"));
    let warned = run(project.program("cudabuild").args(["nvcc", "-arch=sm_80", "-ptx", "k.cu"])).ok();
    warned.says(&["k.cu(1): warning #177-D"]);
    // Debug information holds the names in the stub.
    let compile = "cudabuild nvcc -arch=sm_80 -O2 -g -c k.cu";
    let first = counted(&project, compile);
    assert!(first["misses"] == 1 && first["run_by_kind"]["cicc-part"].as_u64() > Some(1), "{first}");
    project.edit("k.cu", "1234", "4321");
    let edit = counted(&project, &format!("{compile} && mv k.o parts.o"));
    let runs = ["cicc", "cicc-part", "ptxas", "ptxas-part"].map(|kind| edit["run_by_kind"][kind].as_u64());
    assert!(edit["partial"] == 1 && runs == [None, Some(1), None, Some(1)], "{edit}");
    counted(
        &project,
        &format!("CUDABUILD_STORE=$PWD/whole CUDABUILD_REUSE_DEVICE_CODE=0 {compile} && cmp k.o parts.o"),
    );
}

#[test]
fn line_information_follows_the_kernels_that_an_edit_only_moved() {
    let mut project = Project::isolated();
    install(&mut project, &toolkits()[1]);
    project.set("CUDABUILD_REUSE_DEVICE_CODE", "always");
    project.write("src/k.cu", format!("__global__ void own(float *x) {{\n  *x = 7;\n}}\n{BALLAST}"));
    let compile = "nvcc -arch=sm_80 -lineinfo -cubin src/k.cu";
    counted(&project, &format!("cudabuild {compile}"));
    for (old, new) in [("*x = 7;", "*x = 7;\n  x[1] = __expf(x[2]);"), ("*x = 7;", "*x = 8;\n\n\n")] {
        project.edit("src/k.cu", old, new);
        let edit =
            counted(&project, &format!("cudabuild {compile} && {compile} -o plain.cubin && cmp k.cubin plain.cubin"));
        let runs = ["cicc", "cicc-part", "ptxas", "ptxas-part"].map(|kind| edit["run_by_kind"][kind].as_u64());
        assert_eq!(runs, [None, Some(1), None, Some(1)], "{edit}");
    }
}

#[test]
fn the_script_for_a_gpu_builds_what_it_would_launch() {
    let mut project = Project::isolated();
    install(&mut project, &toolkits()[1]);
    let said = run(&mut project.program(repository().join("tests/gpu/run"))).ok().stdout;
    assert_eq!(
        said.lines().filter(|line| line.starts_with("ok ") || line.starts_with("SKIPPED ")).count(),
        7,
        "{said}"
    );
    if said.contains("there is no GPU") {
        skip_for_no_gpu("tests/gpu/run launched nothing");
    }
}
