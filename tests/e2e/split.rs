//! The phases give the bytes of one real nvcc call.

use std::os::unix::fs::symlink;

use crate::support::*;

const LISTED: &str = "__device__ int list[] = {__CUDA_ARCH_LIST__};\n__global__ void k(int *x) { *x = list[1]; }\n";
const THRUST: &str = "#include <thrust/execution_policy.h>\n#include <thrust/fill.h>\nvoid f(int *x) { thrust::fill(thrust::device, x, x + 9, 1); }\n";
const HIDDEN: &str = "#include <cstdlib>\nstatic int r = std::rand();\nnamespace { __device__ int v; __global__ void k() { v = 1; } }\nvoid f() { k<<<1, 1>>>(); }\n";

/// Lays out a folder as a step's root is, and calls nvcc there once. Returns what it made, and its module id.
fn plain_nvcc(project: &Project, flags: &[&str], extension: &str) -> (Vec<u8>, String) {
    let root = tempfile::tempdir_in(project.home.path()).unwrap();
    let (root, toolchain) = (root.path(), project.fetched("toolchain"));
    symlink(&toolchain, root.join("toolchain")).unwrap();
    symlink(&toolchain, root.join("tools")).unwrap();
    ["project", "out"].iter().for_each(|folder| std::fs::create_dir(root.join(folder)).unwrap());
    std::fs::copy(project.path("k.cu"), root.join("project/k.cu")).unwrap();
    let nvcc =
        ["toolchain/bin/nvcc", "toolchain/cuda/bin/nvcc"].into_iter().find(|path| root.join(path).exists()).unwrap();
    let mut command = std::process::Command::new(nvcc);
    command.current_dir(root).env("PWD", "/proc/self/cwd");
    command.args([
        "-ccbin",
        &format!("toolchain/bin/{}-conda-linux-gnu-g++", std::env::consts::ARCH),
        "--keep",
        "--keep-dir",
        "out",
        "-O2",
    ]);
    command
        .args(["-Xcompiler", "-no-canonical-prefixes,-fno-canonical-system-headers,-fPIC,-ffile-prefix-map=project/="]);
    run(command.args(flags).args(["project/k.cu", "-o", &format!("out/k.{extension}")])).ok();
    (
        std::fs::read(root.join(format!("out/k.{extension}"))).unwrap(),
        std::fs::read_to_string(root.join("out/k.module_id")).unwrap_or("_unused".to_owned()),
    )
}

pub fn compare_all(project: &Project) {
    let two = [
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90,code=sm_90",
        "-gencode=arch=compute_90,code=compute_90",
    ];
    let virtuals = [
        "-gencode=arch=compute_86,code=sm_86",
        "-gencode=arch=compute_80,code=compute_80",
        "-gencode=arch=compute_90,code=compute_90",
    ];
    let lto = ["-rdc=true", "-gencode=arch=compute_80,code=lto_80", "-gencode=arch=compute_80,code=compute_80"];
    // ptxas records the time of each source that it can open, and cudabuild gives it none to open.
    let unopenable = format!("#line 1 \"elsewhere.cu\"\n{KERNEL}");
    let cases: [(&str, &str, &str, &str, Vec<&str>); 9] = [
        ("plain", HIDDEN, "8.0,9.0", "rdc=false", two.into()),
        ("-O0", HIDDEN, "8.0,9.0", "nvcc-flags=['-Xcompiler=-O0']", [&["-Xcompiler=-O0"], &two[..]].concat()),
        ("the list", LISTED, "8.0,9.0", "rdc=false", two.into()),
        ("Thrust", THRUST, "8.0", "rdc=false", vec![two[0], lto[2]]),
        ("PTX alone", KERNEL, "80-virtual;86-real;90-virtual", "rdc=false", virtuals.into()),
        ("-G", &unopenable, "8.0,9.0", "nvcc-flags=['-G']", [&["-G"], &two[..]].concat()),
        ("-lineinfo", &unopenable, "8.0,9.0", "nvcc-flags=['-lineinfo']", [&["-lineinfo"], &two[..]].concat()),
        ("rdc", HIDDEN, "8.0,9.0", "rdc=true", [&["-rdc=true"], &two[..]].concat()),
        ("lto", KERNEL, "8.0", "lto=true", lto.into()),
    ];
    for (name, source, capabilities, setting, flags) in cases {
        project.write("k.cu", source);
        let (expected, id) = plain_nvcc(project, &[&["-c"], &flags[..]].concat(), "o");
        let ran = project.realize(&[
            "--capabilities",
            capabilities,
            "--set",
            &format!("targets.k.{setting}"),
            "--module-id",
            &id,
        ]);
        assert!(
            ran.ran("preprocess") > 0 && ran.ran("assemble") == 1 && ran.ran("nvcc") == 0,
            "{name} was not split: {}",
            ran.stdout
        );
        assert!(project.files("result")["obj/k/k.o"] == expected, "{name} differs");
    }
}

pub const OBJECT: &str = "[targets.k]\nkind = 'object'\nsources = ['k.cu']\n";

#[test]
fn equals_nvcc_on_12_9() {
    compare_all(&Project::with("12.9", "8.0", OBJECT));
}

#[test]
fn equals_nvcc_on_the_newest() {
    compare_all(&Project::with(NEWEST, "8.0", OBJECT));
}

#[test]
fn host_debug_builds_equal_nvccs() {
    let project = Project::single("object", "nvcc-flags = ['-g']", HIDDEN);
    let both = |capabilities: &str, codes: &[&str]| {
        let (expected, id) = plain_nvcc(&project, &[&["-c", "-g"], codes].concat(), "o");
        project.realize(&["--capabilities", capabilities, "--no-forward-compat", "--module-id", &id]);
        [project.files("result")["obj/k/k.o"].clone(), expected]
    };
    let codes = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"];
    let [ours, nvccs] = both("8.0", &codes[..1]);
    assert!(ours == nvccs, "one architecture differs");

    needs!("objcopy");
    let [ours, nvccs] = both("8.0,9.0", &codes).map(|object| {
        project.write("copy.o", object);
        run(project.program("objcopy").args(["--strip-debug", "copy.o"])).ok();
        std::fs::read(project.path("copy.o")).unwrap()
    });
    assert!(ours == nvccs, "two architectures differ outside the debug information");
}

#[test]
fn one_source_as_every_kind_in_one_store() {
    let project = Project::single("object", "", KERNEL);
    for (kind, code, path) in [
        ("ptx", "compute_80", "ptx/k/compute_80/k.ptx"),
        ("cubin", "sm_80", "cubin/k/sm_80/k.cubin"),
        ("fatbin", "sm_80", "fatbin/k/k.fatbin"),
    ] {
        let (expected, id) =
            plain_nvcc(&project, &[&format!("-{kind}"), &format!("-gencode=arch=compute_80,code={code}")], kind);
        let settings = ["--set", &format!("targets.k.kind={kind}"), "--module-id", &id, "--no-forward-compat"];
        project.realize(&settings);
        assert!(project.files("result")[path] == expected, "{kind} differs");
        // The cubin's PTX for 8.6 serves the fatbin too, under its own module id.
        let ran = project.realize(&[&settings[..], &["--capabilities", "8.0,8.6"]].concat());
        assert_eq!(ran.ran("cicc"), u64::from(kind != "fatbin"), "{kind}");
    }
}

#[test]
fn a_ptx_only_architecture_is_still_checked() {
    let project = Project::with(NEWEST, "80-virtual;86-real;90-virtual", OBJECT);
    project.write("k.cu", "__global__ void k() {\n#if __CUDA_ARCH__ == 900\nasm(\"nonsense;\");\n#endif\n}");
    project.run(&["realize"]).fails(1, &["ptxas", "nonsense"]);
    project.write("k.cu", KERNEL);
    project.realize(&[]);
    assert_eq!(images(&project.path("result/obj/k/k.o")), (vec!["86".into()], vec!["80".into(), "90".into()]));
}

#[test]
fn a_plan_that_is_not_understood_runs_as_one_step() {
    let settings = "nvcc-flags = ['--generate-dependencies-with-compile']\ndefines = { WORD = '\"$(a),`b`\"' }";
    for mode in modes() {
        let mut project = Project::single(
            "executable",
            settings,
            "#include <cstdio>\n#include \"n.h\"\nint main() { printf(\"%s %d\", WORD, N); }",
        );
        project.set("CUDABUILD_SANDBOX", mode);
        for number in ["1", "2"] {
            project.write("n.h", format!("#define N {number}"));
            assert_eq!(project.realize(&[]).says(&["is not understood"]).ran("nvcc"), 1);
            assert_eq!(project.run(&["run"]).ok().stdout, format!("$(a),`b` {number}"));
        }
        project.assert_equals_clean_build(&[]);
    }
}

#[test]
fn odd_spellings_of_flags_build_and_then_hit() {
    let project = Project::single("object", "", "#ifndef X\n#error\n#endif\n__global__ void k() { int unused; }");
    let with = |flags: &str| {
        let ran = project.realize(&[
            "--set",
            &format!("targets.k.nvcc-flags=['-Xcompiler', ',\"-Wall\",\"-O3\"', '-Xcompiler', '-DX', {flags}]"),
        ]);
        assert!(!ran.stderr.contains("unused"), "{}", ran.stderr);
        (ran.ran("cicc"), project.result())
    };
    let (_, first) = with("'-diag-suppress', '177'");
    assert_eq!(with("'-diag-suppress=177'"), (0, first.clone()));
    assert_eq!(with("'-diag-suppress=177', '--threads', '4'"), (0, first));
}
