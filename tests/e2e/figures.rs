//! `inspect --kernels` and `--against`, the limits, and `cuda.compress`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const KERNELS: &str = "\
__global__ void plain(int *p) { *p = 1; }
__global__ void tile(float *p) { __shared__ float s[256]; s[threadIdx.x] = p[0]; __syncthreads(); p[1] = s[(int)p[2]]; }
template <int N> __global__ void local(float *p, int n) { float a[N]; for (int i = 0; i < N; i++) a[i] = p[i]; *p = a[n]; }
template __global__ void local<100>(float *, int);
static __global__ void hidden(int *p) { *p = 2; }
void launch() { hidden<<<1, 1>>>(0); }
";

/// Each kernel's architecture, registers, stack, shared and constant memory, and name, by both accounts.
#[track_caller]
fn assert_equals_cuobjdump(project: &Project, file: &Path, has_plain_names: bool) -> usize {
    let (mut theirs, mut arch, mut name) = (Vec::new(), "", "");
    let listing = run(Command::new(cuobjdump()).arg("--dump-resource-usage").arg(file)).ok().stdout;
    for line in listing.lines().map(str::trim) {
        arch = line.strip_prefix("arch = ").unwrap_or(arch);
        name = line.strip_prefix("Function ").map_or(name, |rest| rest.trim_end_matches(':'));
        // Only a kernel has parameters in constant bank 0.
        if line.starts_with("REG:") && line.contains("CONSTANT[0]") {
            let figures = || line.split(' ').filter_map(|field| field.split_once(':'));
            let sum = |what: &str| -> u64 {
                figures().filter(|(key, _)| key.starts_with(what)).map(|(_, value)| value.parse::<u64>().unwrap()).sum()
            };
            let name = has_plain_names.then(|| cpp_demangle::Symbol::new(name).unwrap().demangle().unwrap());
            theirs.push((
                arch.trim_end_matches(['a', 'f']).to_owned(),
                ["REG", "STACK", "SHARED", "CONSTANT"].map(sum),
                name,
            ));
        }
    }
    let found = project.run(&["inspect", "--kernels", "--json", file.to_str().unwrap()]).ok().json();
    let row = |kernel: &Value| {
        let figures = ["registers", "stack", "shared", "constant"].map(|figure| kernel[figure].as_u64().unwrap());
        let name = has_plain_names.then(|| kernel["name"].as_str().unwrap().to_owned());
        (kernel["arch"].as_str().unwrap().trim_end_matches(['a', 'f']).to_owned(), figures, name)
    };
    let cubins = found["kernels"].as_array().unwrap().iter().filter(|kernel| !kernel["registers"].is_null());
    let mut ours: Vec<_> = cubins.map(row).collect();
    ours.sort();
    theirs.sort();
    assert!(ours == theirs, "{}: {:?}", file.display(), ours.iter().zip(&theirs).find(|(a, b)| a != b));
    ours.len()
}

fn compressions(project: &Project, file: &str) -> Value {
    let images = &project.run(&["inspect", "--json", file]).ok().json()["images"];
    json!([images["sm_80"]["compression"], images["compute_80"]["compression"]])
}

#[test]
fn figures_equal_cuobjdumps_with_every_compression() {
    for (cuda, newest, packed) in [("12.0", "9.0", "lz4"), ("12.9", "12.0", "zstd"), (NEWEST, "12.0", "zstd")] {
        if !is_tried(cuda) {
            continue;
        }
        let targets = "[targets.k]\nkind = 'static-library'\nsources = ['k.cu']\n";
        let project = Project::with(cuda, &format!("8.0+PTX,{newest}"), targets);
        project.write("k.cu", KERNELS);
        for (mode, expected) in
            [("none", json!([[], []])), ("size", json!([[packed], [packed]])), ("speed", json!([[], ["lz4"]]))]
        {
            project.realize(&["--set", &format!("cuda.compress='{mode}'")]);
            assert_eq!(compressions(&project, "result/lib/libk.a"), expected, "{cuda} {mode}");
            assert_eq!(assert_equals_cuobjdump(&project, &project.path("result/lib/libk.a"), true), 8);
        }
    }
}

#[test]
fn figures_equal_cuobjdumps_on_cudnns_cublas() {
    let project = Project::with_real_cudnn();
    let library = project.fetched("libraries/cudnn").join("lib/libcublas.so.12");
    assert!(assert_equals_cuobjdump(&project, &library, false) > 10_000);
    let said = project.run(&["inspect", library.to_str().unwrap(), "--gpu", "H100,A100", "--driver", "535"]).ok();
    assert!(said.stdout.contains("runs natively: cuBLAS picks the fatbins that fit"));
}

#[test]
fn compression_is_held_against_the_driver_and_reaches_every_nvcc_call() {
    let targets = "compress = 'size'\n[targets.k]\nkind = 'shared-library'\nsources = ['k.cu']\nrdc = true\n\
        [targets.own]\nkind = 'fatbin'\nsources = ['k.cu']\nnvcc-flags = ['--compress-mode=none']\n";
    let project = Project::with("12.9", "8.0", targets);
    project.write("k.cu", KERNELS);
    assert!(!project.realize(&[]).stderr.contains("redefinition"));
    assert_eq!(compressions(&project, "result/fatbin/own/k.fatbin"), json!([[], []]));
    let on_535 = |file: &str| project.run(&["inspect", file, "--gpu", "8.0", "--driver", "535"]);
    on_535("result/lib/libk.so").fails(1, &["zstd"]);
    project.run(&["develop", "--", "nvcc", "-arch=sm_80", "-c", "k.cu"]).ok();
    on_535("k.o").fails(1, &["zstd"]);

    project.edit("cudabuild.toml", "compress = 'size'", "compress = 'size'\ndriver = '535'");
    project
        .run(&["realize"])
        .fails(2, &["compressed for size does not run on driver 535", "550.54.14", "cudabuild.toml:"]);
    project.edit("cudabuild.toml", "'size'", "'sise'");
    project.run(&["lock"]).fails(2, &["unknown compression `sise`", "did you mean `size`"]);
    project.edit("cudabuild.toml", "'sise'", "'speed'");
    project.edit("cudabuild.toml", "=none", "=size");
    for _ in ["built", "cached"] {
        project.run(&["realize"]).fails(1, &["`own` does not run on 8.0 with driver 535", "zstd", "driver = '535'"]);
    }
    project.realize(&["--set", "cuda.driver='550'"]);
}

#[test]
fn a_change_is_shown_kernel_by_kernel() {
    let targets = "[targets.'*']\nsources = ['*.cu']\n[targets.k]\nkind = 'static-library'\nrdc = true\n[targets.p]\nkind = 'ptx'\n";
    let project = Project::with("12.9", "8.0", targets);
    project.write("k.cu", KERNELS);
    project.realize(&["--copy-to", "old"]);
    project.edit("k.cu", "__global__ void plain(int *p) { *p = 1; }", "__global__ void fresh(long *p) { *p = 7; }");
    project.edit("k.cu", "float a[N]; for (int i = 0; i < N;", "float a[2 * N]; for (int i = 0; i < 2 * N;");
    project.edit("k.cu", "p[1] = s", "p[3] = s");
    std::fs::rename(project.path("k.cu"), project.path("moved.cu")).unwrap();
    project.realize(&[]);
    let expected =
        ["changed void local<100>(float*, int)", "added fresh(long*)", "changed tile(float*)", "removed plain(int*)"];
    let against = |folder: &str, more: &str| {
        project.run(&["inspect", &format!("result/{folder}"), "--against", &format!("old/{folder}"), more]).ok()
    };
    let changes = |folder: &str| -> Vec<String> {
        let said = against(folder, "--json").json();
        let line = |one: &Value| format!("{} {}", one["change"].as_str().unwrap(), one["name"].as_str().unwrap());
        said["against"]["changes"].as_array().unwrap().iter().map(line).collect()
    };
    assert_eq!(changes("lib"), expected);
    let (mut in_ptx, mut sorted) = (changes("ptx"), expected);
    in_ptx.sort();
    sorted.sort();
    assert_eq!(in_ptx, sorted);
    let page = against("lib", "--markdown").stdout;
    assert!(page.starts_with("### Kernels: 2 changed, 1 added, 1 removed, 1 unchanged"), "{page}");
    assert!(page.contains("| 400 → 800 |") && page.contains("| `local<100>(float*, int)` |"), "{page}");
    assert!(!against("lib", "--kernels=tile").stdout.contains("local"));
}

#[test]
fn limits_name_the_culprits_and_never_pass_what_they_cannot_measure() {
    let targets = "[targets.'*']\nsources = ['k.cu']\n[targets.k]\nkind = 'shared-library'\n[targets.p]\nkind = 'ptx'\n\
        [targets.deep]\nkind = 'shared-library'\nsources = ['deep.cu']\nrdc = true\n";
    let project = Project::with("12.9", "8.0", targets);
    project.write("k.cu", KERNELS);
    project.write(
        "deep.cu",
        "__device__ int f(int n, int *p) { return n < 2 ? p[n] : f(n - 1, p) * f(n - 2, p); }\n\
         __global__ void deep(int *p) { *p = f(*p, p); }\nvoid launch() { deep<<<1, 1>>>(0); }",
    );
    project.realize(&[]);
    let inspect =
        |path: &str, flags: &str| project.run(&[&["inspect", path][..], &Vec::from_iter(flags.split(' '))].concat());
    let library = "result/lib/libk.so";
    let listed = inspect(library, "--kernels --max-stack 400 --max-registers 255 --max-size 100M").ok().stdout;
    assert!(listed.lines().nth(3).unwrap().ends_with("local<100>(float*, int)"), "{listed}");
    let ran = inspect(library, "--max-stack 399 --markdown").fails(1, &["in 1 kernel", "400 on sm_80: local<100>"]);
    assert!(ran.stdout.starts_with("### Failed: more than 399 bytes of stack"));
    inspect(library, "--max-stack 0 --kernels=tile").ok();
    inspect(library, "--kernels tile").fails(2, &["write --kernels=tile"]);
    inspect(library, "--max-stack 0 --kernels=tyle").fails(1, &["no kernel has `tyle`"]);
    inspect(library, "--max-registers 1").fails(1, &["more than 1 registers in 4 kernels", "hidden(int*)"]);
    inspect("result/lib", "--max-size 1K")
        .fails(1, &["above 1.00 KiB", "in result/lib/libk.so", "of sm_80", "local<100>"]);
    inspect("result/lib/libdeep.so", "--max-stack 1M").fails(1, &["unbounded on sm_80: deep(int*)"]);
    inspect("result", "--max-registers 255").fails(1, &["cannot be checked", "k.ptx"]);
}
