//! `--kernels`, `-DCUDABUILD_KERNELS` and the `quick` overlay.

use std::collections::BTreeMap;
use std::path::Path;

use object::{Object, ObjectSection};

use crate::support::*;

const SOURCE: &str = r#"#include <cstdio>
__device__ int first, second;
__constant__ int table[4], other_table[4];
__device__ __noinline__ float sum(const float *p, int n) { float s = 0; for (int i = 0; i < n; ++i) s += p[i] * i; return s; }
extern "C" __global__ void sharing(float *x, int n) { __shared__ float s[32]; s[n] = n; *x = sum(s, n) + first + table[n]; }
extern "C" __global__ void __launch_bounds__(64) calling(float *x) { *x = sum(x, 5) + second + other_table[1]; }
extern "C" __global__ void plain(int *x) { int unused; x[threadIdx.x] = second++ + other_table[*x]; }
namespace n { template <class T, int N> __global__ void fill(T *x) { x[N] = N; } }
int main(int count, char **) {
  if (float *x; count > 1 && !cudaMalloc(&x, 64)) { n::fill<int, 3><<<1, 1>>>((int *)x); n::fill<float, 4><<<2, 64>>>(x); }
  printf("%s", cudaGetErrorName(cudaDeviceSynchronize()));
}
"#;
const CUBIN: &str = "result/cubin/k/sm_80/k.cubin";

/// Each kernel's machine code, with that of the functions that it calls.
fn machine_code(cubin: &Path) -> BTreeMap<String, Vec<u8>> {
    let bytes = std::fs::read(cubin).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let code = |section: object::Section| {
        Some((section.name().ok()?.strip_prefix(".text.")?.to_owned(), section.data().ok()?.to_vec()))
    };
    file.sections().filter_map(code).collect()
}

fn compare_with_a_full_build(cuda: &str, source: &str) {
    let project = Project::with(cuda, "8.0", "[targets.k]\nkind = 'cubin'\nsources = ['k.cu']\n");
    project.write("k.cu", source);
    let (whole, full) = (project.realize(&[]), machine_code(&project.path(CUBIN)));
    for (texts, chosen, runs) in
        [(&["plain", "int N = 3]"][..], &["_ZN1n4fillIiLi3EEEvPT_", "plain"][..], 1), (&["calling"], &["calling"], 2)]
    {
        let options: Vec<&str> = texts.iter().flat_map(|text| ["--kernels", text]).collect();
        let ran = project.realize(&options).says(&[&format!("{} of 5 kernels", chosen.len())]);
        assert_eq!((ran.ran("cicc"), ran.ran("cicc-kernels")), (0, runs));
        assert_eq!(ran.sorted_messages(), whole.sorted_messages());
        let trimmed = machine_code(&project.path(CUBIN));
        assert_eq!(Vec::from_iter(full.keys().filter(|name| trimmed[*name] == full[*name])), chosen);
    }
}

#[test]
fn chosen_kernels_get_the_machine_code_of_a_full_build() {
    compare_with_a_full_build("12.9", SOURCE);
    // The last kernel prints, and a wanted one uses a table of libdevice's.
    let source =
        SOURCE.replace("x[N] = N;", "x[N] = N; printf((char *)x);").replace("sum(x, 5)", "sum(x, 5) + sinf(*x)");
    // The text is then beyond the first 128 characters of its kernel's name.
    let long = format!("<class T{0}, int N> __global__ void fill(T{0} *x)", "o".repeat(100));
    compare_with_a_full_build("12.9", &source.replace("<class T, int N> __global__ void fill(T *x)", &long));
}

#[test]
fn and_so_they_do_on_the_newest() {
    compare_with_a_full_build(">=13", SOURCE);
}

#[test]
fn a_text_that_matches_nothing_lists_the_nearest_names() {
    let project = Project::single("ptx", "", SOURCE);
    project.write("j.cu", "__global__ void elsewhere() {}");
    project.write("none.cu", "int host;");
    project.add_to_manifest("[targets.j]\nkind = 'ptx'\nsources = ['j.cu', 'none.cu']\n");
    project.realize(&["--kernels", "elsewhere"]);
    let (result, ptx) = (project.result(), project.text("result/ptx/k/compute_80/k.ptx"));
    assert_eq!(ptx.matches("trap;").count(), 5);
    // The second time, all comes from records.
    for _ in 0..2 {
        let said = project.run(&["realize", "--kernels", "plain", "--kernels", "Caling\"*/"]);
        said.fails(2, &["no kernel's name contains `Caling\"*/`", "6 names are:\n  void calling(float *)"]);
    }
    assert_eq!(project.result(), result);
    project.run(&["realize", "--kernels="]).fails(2, &["--kernels"]);
    project.edit("k.cu", "{ int unused;", "{ undeclared;");
    project.run(&["realize", "k", "--kernels", "plain"]).fails(1, &["k.cu(7): error", "(int *x) { undeclared;"]);
}

#[track_caller]
fn assert_marked(project: &Project, path: &str) {
    assert_eq!(project.run(&["inspect", path, "--json"]).ok().json()["partial"], true, "{path}");
    let ran = project.run(&["inspect", path, "--gpu", "8.0"]).fails(1, &["was built with --kernels"]);
    assert!(ran.stdout.contains("partial"));
}

#[test]
fn the_mark_is_in_every_kind_of_output_and_survives_stripping() {
    let project = Project::single("executable", "link-flags = ['-s', '-Wl,--gc-sections']", SOURCE);
    project.write("j.cu", KERNEL);
    for (name, settings) in [
        ("ptx", "kind = 'ptx'"),
        ("cubin", "kind = 'cubin'"),
        ("fatbin", "kind = 'fatbin'\nnvcc-flags = ['-lineinfo', '-Xfatbin=-compress-all']"),
        ("rdc", "kind = 'shared-library'\nrdc = true\nlink-flags = ['-s', '-Wl,--gc-sections']"),
        ("lto", "kind = 'shared-library'\nlto = true"),
    ] {
        project.add_to_manifest(&format!("[targets.{name}]\nsources = ['j.cu']\n{settings}\n"));
    }
    project.realize(&["--kernels", "N = 3"]);
    for path in [
        "bin/k",
        "ptx/ptx/compute_80/j.ptx",
        "cubin/cubin/sm_80/j.cubin",
        "fatbin/fatbin/j.fatbin",
        "lib/librdc.so",
        "lib/liblto.so",
    ] {
        assert_marked(&project, &format!("result/{path}"));
    }
    let said = project.run(&["run", "--kernels", "N = 3", "--", "launch"]).ok().stdout;
    if Path::new("/dev/nvidiactl").exists() {
        assert!(said.contains("cudaError"), "{said}");
    } else {
        skip_for_no_gpu("no kernel that was left out was launched");
    }
    assert_eq!(project.realize(&["k"]).ran("host"), 0);
    assert_eq!(project.run(&["inspect", "result/bin/k", "--gpu", "8.0", "--json"]).ok().json()["partial"], false);
}

#[test]
fn a_partial_build_is_neither_pushed_nor_shipped() {
    let project = Project::single("executable", "", SOURCE);
    let cache = project.home.path().join("cache").display().to_string();
    let (chosen, sharing) = (["--kernels", "plain"], ["--allow-unsigned", &cache]);
    project.run(&[&["realize", "--copy-to", "../copy"], &chosen[..]].concat()).fails(2, &["leave out --kernels"]);
    project.run(&[&["cache", "push", &cache], &chosen[..], &sharing].concat()).fails(2, &["leave out --kernels"]);
    project.realize(&[&chosen[..], &sharing, &["--push"]].concat()).says(&["records that rest on --kernels"]);
    let blobs = project.files("../cache/v1/blobs");
    let is_marked =
        |blob: &Vec<u8>| memchr::memmem::find(&zstd::decode_all(&**blob).unwrap(), b"__cudabuild_").is_some();
    assert!(!blobs.is_empty() && !blobs.values().any(is_marked));
}

#[test]
fn a_define_chooses_kernels_under_develop() {
    let project = Project::with(
        "12.9",
        "8.0",
        "[targets.p]\nkind = 'executable'\nsources = ['main.cu']\nlink-inputs = ['k.o']\nlink-flags = ['project/k.o']\n",
    );
    project.write("k.cu", KERNEL);
    project.write("main.cu", "int main() {}");
    let nvcc =
        |flags: &str| project.run(&["develop", "--", "sh", "-c", &format!("nvcc -arch=sm_80 k.cu {flags}")]).ok();
    for (flags, traps) in
        [("-DCUDABUILD_KERNELS=none -D 'CUDABUILD_KERNELS=void k'", false), ("-DCUDABUILD_KERNELS=none", true)]
    {
        assert_eq!(nvcc(&format!("-ptx {flags}")).stderr, "");
        assert_eq!(project.text("k.ptx").contains("trap;"), traps, "{flags}");
    }
    nvcc("-c -DCUDABUILD_KERNELS=none");
    assert_marked(&project, "k.o");
    project.run(&["realize", "--copy-to", "../copy"]).fails(2, &["bin/p cannot be shipped"]);
}

#[test]
fn quick_builds_every_kernel_with_no_ptx_and_keeps_the_host_compile() {
    let project = Project::single("object", "", SOURCE);
    project.realize(&[]);
    let ran = project.realize(&["--overlay", "quick", "-v"]).says(&["--Ofast-compile=max"]);
    assert_eq!((ran.ran("cicc"), ran.ran("host")), (1, 0));
    assert_eq!(images(&project.path("result/obj/k/k.o")), (vec!["80".to_owned()], vec![]));
}
