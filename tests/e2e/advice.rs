//! Errors that name the fix.

use crate::support::*;

#[test]
fn a_missing_name_leads_to_its_library_step_by_step() {
    let project =
        Project::program_of("#include <nvml.h>\nint cuInit(int);\nint main() { return nvmlInit() + cuInit(0); }");
    let fails = |words: &[&str]| project.run(&["realize"]).fails(1, words);
    let ran =
        fails(&["nvml.h belongs to NVML: add nvml = \"*\" under [libraries], and \"nvml\" to `deps` of target `p`"]);
    assert!(!ran.stderr.contains("png"));
    project.add_to_manifest("deps = []\n[libraries]\nnvml = '*'\n");
    fails(&["nvml.h belongs to NVML: add \"nvml\" to `deps` of target `p`"]);
    project.edit("cudabuild.toml", "deps = []", "deps = ['nvml']");
    fails(&["`cuInit` belongs to the driver: add \"cuda-driver\" to `deps`"]);
    project.edit("cudabuild.toml", "['nvml']", "['nvml', 'cuda-driver']");
    project.realize(&["--with-libraries"]);
    assert!(project.path("result/lib/stubs/libnvidia-ml.so").exists());
    assert!(!project.path("result/lib/libnvidia-ml.so").exists());
}

#[test]
fn a_header_that_exists_is_named_with_its_directory() {
    let project = Project::program_of("#include \"util/x.h\"\nint main() {}");
    project.write("lib/inc/util/x.h", "");
    project.write("lib/l.c", "int l;");
    let fails = |words: &[&str]| drop(project.run(&["realize", "p"]).fails(1, words));
    fails(&["util/x.h is in \"lib/inc\": add that to `include` of target `p`"]);
    project
        .add_to_manifest("deps = ['l']\n[targets.l]\nkind = 'object'\nsources = ['lib/l.c']\ninclude = ['lib/inc']\n");
    fails(&["move that from `include` to `public-include` in target `l`"]);
    project.edit("cudabuild.toml", "include =", "public-include =");
    project.edit("cudabuild.toml", "deps = ['l']", "");
    fails(&["add \"l\" to `deps` of target `p`"]);
    project.write("../common/y.h", "");
    project.write("main.c", "#include \"../common/y.h\"");
    fails(&["common/y.h is outside the project"]);
}

#[test]
fn cuda_in_the_wrong_place_names_the_key() {
    let project = Project::with("12.9", "8.0", "[targets.k]\nkind = 'object'\nsources = ['k.cpp']\n");
    project.write("k.cpp", "__device__ void f();\n__global__ void k() { f(); }");
    project.run(&["realize"]).fails(1, &["list it under `cuda-sources`"]);
    project.run(&["realize", "--set", "targets.k.nvcc-flags=['-x', 'cu']"]).fails(2, &["k.cpp", "`cuda-sources`"]);
    project.add_to_manifest("cuda-sources = ['*.cpp']\n");
    project.run(&["realize"]).fails(1, &["needs `rdc = true`"]);
    project.realize(&["--set", "targets.k.rdc=true"]);
    assert_eq!(Vec::from_iter(project.files("result/obj").into_keys()), ["k/k.o"]);
    assert_eq!(images(&project.path("result/obj/k/k.o")).0, ["80"]);

    project.write(
        "../user/cudabuild.toml",
        "cuda = { version = '12.9', capabilities = '8.0' }\ninputs.p.path = '../my project'\n\
        targets.all = { kind = 'static-library', deps = ['p:k'] }",
    );
    project.write("k.cpp", KERNEL);
    project.run(&["-C", "../user", "realize", "p:k"]).ok();
    assert_eq!(images(&project.path("../user/result/obj/p@k/k.o")).0, ["80"]);
}

#[test]
fn develop_names_the_library_too() {
    let project = Project::with("12.9", "8.0", "");
    project.write("k.cu", "#include <cublas_v2.h>");
    project.write("h.c", "#include <cufft.h>");
    project.write("m.c", "int cuInit(int);\nint main() { return cuInit(0); }");
    let cases = [
        ("nvcc -arch=sm_80 -c k.cu", "cublas_v2.h belongs to cuBLAS: add cublas = \"*\" under [libraries]"),
        ("gcc -c h.c", "add cufft = \"*\""),
        ("gcc m.c", "`cuInit` belongs to the driver: link with -lcuda"),
        ("nvcc -arch=sm_110 -c k.cu", "set version = \">=13.0\""),
        ("gcc m.c -lnvidia-ml", "-lnvidia-ml belongs to NVML: add nvml"),
    ];
    for (command, words) in cases {
        let ran = project.run(&["develop", "--", "sh", "-c", command]).fails(1, &[words]);
        assert!(!ran.stderr.contains("miscompile"));
    }
    project.run(&["develop", "--", "gcc", "m.c", "-lcuda"]).ok();

    needs!("script");
    for (command, words) in cases {
        let on_terminal = format!("'{}' develop -- {command}", binary());
        let ran = run(project.program("script").args(["-qec", &on_terminal, "/dev/null"]).env("TERM", "xterm"));
        assert!(ran.stdout.contains(words), "{}", ran.stdout);
    }
}

#[test]
fn what_comes_with_nvcc_locks_nothing_and_every_name_is_listed() {
    let project = Project::single(
        "object",
        "deps = ['thrust', 'cub']",
        "#include <thrust/version.h>\n#include <cub/version.cuh>",
    );
    let before = project.text("cudabuild.lock");
    project.add_to_manifest("[libraries]\nthrust = '*'\n");
    project.realize(&[]);
    assert_eq!(project.text("cudabuild.lock"), before);
    project.run(&["realize", "--set", "targets.k.deps=['cuda']"]).fails(2, &["did you mean `cuda-driver`?"]);
    project.run(&["lock", "--set", "libraries.optix='*'"]).fails(2, &["no source has OptiX's headers"]);
    let listed = project.run(&["libraries", "--json"]).ok().json();
    let of = |name: &str| listed["libraries"].as_array().unwrap().iter().find(|one| one["name"] == name).unwrap();
    assert_eq!([&of("nvshmem")["entry"], &of("nvshmem")["sources"][0]], ["nvshmem = \"*\"", "pypi"]);
    assert!(of("thrust")["entry"].is_null());
}

#[test]
fn a_name_that_is_locked_from_conda_keeps_its_meaning() {
    let project = Project::isolated();
    project.write(
        "cudabuild.toml",
        "cuda = { version = '13.0', source = 'pypi' }\nlibraries.thrust = { source = 'conda-forge' }",
    );
    project.run(&["lock"]).ok();
    project.edit("cudabuild.toml", "{ source = 'conda-forge' }", "'*'");
    project.run(&["lock", "--check"]).ok();
    assert!(project.lock()["resolutions"][0]["libraries"]["thrust"].is_object());
}

#[test]
fn header_only_libraries_need_only_their_names() {
    let source = "#include <cutlass/version.h>\n#include <cudnn_frontend_version.h>\nint both = CUTLASS_MAJOR + CUDNN_FRONTEND_VERSION;";
    let settings = "deps = ['cutlass', 'cudnn-frontend']\n[libraries]\ncutlass = '*'\ncudnn-frontend = '*'";
    let project = Project::single("object", settings, source);
    assert!(!project.realize(&[]).stderr.contains("not a known library"));
    project.run(&["develop", "--", "nvcc", "-arch=sm_80", "-c", "k.cu"]).ok();
}

#[test]
fn a_known_bug_is_told_when_the_lock_changes() {
    let project = Project::isolated();
    project.write("cudabuild.toml", "[cuda]\nversion = '12.9'\ncapabilities = '7.0'\n");
    let is_told = |arguments: &[&str]| project.run(arguments).ok().stderr.contains("miscompile");
    assert!(!is_told(&["flags"]));
    // No later release compiles for Volta.
    project.run(&["lock"]).ok().says(&["miscompile", "see https://", "conda-forge has CUDA 12.6"]);
    assert!(!is_told(&["lock"]) && !is_told(&["lock", "--update"]));
    project.edit("cudabuild.toml", "7.0'", "8.0'\n[libraries]\nzlib = '*'");
    let said = project.run(&["lock"]).ok().stderr;
    let sound = said.split("set version = \"").nth(1).unwrap().split('"').next().unwrap();
    project.edit("cudabuild.toml", "12.9", sound);
    assert!(!is_told(&["lock"]));
}

#[test]
fn why_asks_the_source() {
    let project = Project::with("12.9", "8.0", "");
    project.write(
        "cudabuild.toml",
        "[cuda]\ncapabilities = '8.0'\n[tables.cuda.'99.0']\ndriver = '1'\nfloor = '1'\nptx = '1'\ngcc = '*'",
    );
    let said = project.run(&["why", "cuda"]).ok().stdout;
    assert!(said.contains("it can miscompile") && said.contains("99.0: conda-forge has no such CUDA"), "{said}");
    project.add_to_manifest("\n[tables.fault.nested-divergent-branches]\nignore = true");
    assert!(project.run(&["why", "cuda"]).ok().stdout.contains("it can be locked now"));
}
