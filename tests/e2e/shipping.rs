//! Knowing where a binary runs before it is shipped.

use crate::inspect::agrees_with_cuobjdump;
use crate::support::*;

#[test]
fn saxpy_cross_builds_for_arm_servers_and_jetsons() {
    needs!("python3");
    let project = Project::example("saxpy");
    for (variant, code) in [("arm", "sm_90"), ("orin", "sm_87")] {
        let built = project.realize(&["--locked", "--variant", variant]).json()["outputs"]["saxpy"]["path"]
            .as_str()
            .unwrap()
            .to_owned();
        assert_eq!(project.run(&["inspect", &built, "--json"]).ok().json()["cubins"], serde_json::json!([code]));
        let toolchain = project.run(&["fetch", "--json", "--variant", variant]).ok().json()["toolchain"]
            .as_str()
            .unwrap()
            .to_owned();
        if has_program("qemu-aarch64-static") {
            let sysroot = format!("{toolchain}/aarch64-conda-linux-gnu/sysroot");
            let said = run(project.program("qemu-aarch64-static").args(["-L", &sysroot, &built])).ok().stdout;
            assert!(said.starts_with("saxpy: built with CUDA 13.0, but there is no GPU"));
        }
    }
}

#[test]
fn cudnn_is_checked_before_a_program_starts() {
    needs!("python3");
    let mut project = Project::with_real_cudnn();
    project.write("overlays/newer.toml", "libraries.cudnn = { version = '9.20', source = 'pypi' }");
    project.write("include/cudnn_frontend_version.h", "#define CUDNN_FRONTEND_MAJOR_VERSION 1\n#define CUDNN_FRONTEND_MINOR_VERSION 12\n#define CUDNN_FRONTEND_PATCH_VERSION 0\n");
    project.write("main.cpp", project.text("main.cpp") + "#include \"include/cudnn_frontend_version.h\"\n");
    project.realize(&[]);
    let built = project.result();
    assert_eq!(
        project.run(&["run", "--overlay", "newer"]).ok().stdout,
        "compiled against cuDNN 9.10.2\nrunning with cuDNN 9.20.0\n"
    );
    assert_eq!(project.result(), built);
    assert_eq!(
        project.run(&["run", "--overlay", "cudnn8"]).fails(1, &["cuDNN mismatch", "9.10.2", "not 8.9.7"]).stdout,
        ""
    );
    project.write("overlays/older.toml", "libraries.cudnn = { version = '9.3', source = 'pypi' }");
    project
        .run(&["run", "--overlay", "older"])
        .fails(1, &["cuDNN mismatch", "needs 9.10 or a later 9.x, and not 9.3.0"]);

    let report = project.run(&["doctor", "--json"]).ok().json();
    let cudnn = report["cudnn"].as_object().unwrap().values().next().unwrap();
    assert_eq!(cudnn["built"].to_string(), r#"{"cudnn":"9.10.2","cudnn_frontend":"1.12.0"}"#);
    assert!(
        cudnn["parts"].as_array().unwrap().len() >= 8
            && cudnn["parts"].as_array().unwrap().iter().all(|part| part["version"] == "9.10.2")
    );
    let library = project.fetched("libraries/cudnn");
    ["lib/libcudnn_ops.so.9", "lib/libcudnn_engines_precompiled.so.9", "lib/libcublas.so.12"]
        .iter()
        .for_each(|file| agrees_with_cuobjdump(&project, &library.join(file)));

    // Another copy's main library on the loader's path finds some parts there, and the rest elsewhere.
    let other = project.run(&["fetch", "--json", "--overlay", "newer"]).ok().json()["libraries/cudnn"]
        .as_str()
        .unwrap()
        .to_owned();
    let mix = "mkdir ../mix && ln -s \"$0\"/lib/libcudnn.so.9 \"$0\"/lib/libcudnn_graph.so.9 ../mix";
    run(project.program("sh").args(["-c", mix, &other])).ok();
    project.set(
        "LD_LIBRARY_PATH",
        &format!("{}:{}", project.home.path().join("mix").display(), library.join("lib").display()),
    );
    project
        .run(&["doctor", "result/bin/cudnn-version"])
        .fails(1, &["libcudnn_ops is 9.10.2", "but libcudnn is 9.20.0"]);
    project.run(&["run"]).fails(1, &["cuDNN mismatch"]);
}

#[test]
fn a_cudnn_that_lacks_a_capability_is_named() {
    let project = Project::with_real_cudnn();
    assert!(!project.realize(&[]).stderr.contains("no cubin"));
    project
        .realize(&[
            "--variant",
            "cudnn8",
            "--capabilities",
            "12.0",
            "--set",
            "tables.library.cudnn.rows.\"8.9\".gpus='*'",
        ])
        .says(&["cuDNN has no cubin for capability 12.0"]);
}

#[test]
fn a_copied_folder_with_cudnn_needs_no_store() {
    let project = Project::with_real_cudnn();
    project.edit("main.cpp", "int main() {", "#include <dlfcn.h>\nint main(int count, char **names) {\nwhile (--count) if (!dlopen(names[count], RTLD_NOW)) return puts(dlerror());");
    project.realize(&["--copy-to", "../shipped"]);
    let (shipped, library) = (project.home.path().join("shipped"), project.fetched("libraries/cudnn"));
    let graph = "lib/libcudnn_graph.so.9";
    assert!(std::fs::read(shipped.join(graph)).unwrap() == std::fs::read(library.join(graph)).unwrap());
    assert!(shipped.join("share/licenses/libcudnn").read_dir().unwrap().count() > 0);
    // The tests share their unpacked packages, which outlive this store, so no link may leave the folder.
    let mut entries = walkdir::WalkDir::new(&shipped).into_iter().flatten();
    assert!(entries.all(|entry| entry.path().canonicalize().unwrap().starts_with(shipped.canonicalize().unwrap())));
    std::fs::remove_dir_all(&project.store).unwrap();
    let parts = ["graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"]
        .map(|part| format!("libcudnn_{part}.so.9"));
    let ran = run(project
        .program(shipped.join("bin/cudnn-version"))
        .args(parts)
        .args(["libcublasLt.so.12", "libnvrtc.so.12"]))
    .ok();
    assert!(ran.stdout.ends_with("running with cuDNN 9.10.2\n"));
}

#[test]
fn tests_are_counted_and_77_is_a_skip() {
    let targets = ["good", "bad", "gpu"]
        .map(|name| format!("[targets.{name}]\nkind = 'test'\nsources = ['{name}.c']\n"))
        .concat();
    let project = Project::with("12.9", "8.0", &targets);
    for (name, status) in [("good", 0), ("bad", 3), ("gpu", 77)] {
        project.write(
            format!("{name}.c"),
            format!("#include <stdio.h>\nint main() {{ puts(\"said {status}\"); return {status}; }}"),
        );
    }
    assert_eq!(
        project.run(&["test"]).fails(1, &["bad: failed\n  said 3", "gpu: skipped"]).stdout,
        "1 passed, 1 failed, 1 skipped\n"
    );
    assert_eq!(project.run(&["test", "good", "gpu"]).ok().stdout, "1 passed, 0 failed, 1 skipped\n");
}

#[test]
fn doctor_holds_the_driver_against_the_lock_and_init_proposes_what_is_installed() {
    let mut project = Project::with("13.0", "8.0", "");
    project.write("../cuda/bin/nvcc", "");
    project.write("../cuda/include/cuda_runtime_api.h", "#define CUDART_VERSION 12060\n");
    project.write(
        "../cuda/bin/nvidia-smi",
        "#!/bin/sh\necho '8.0, 550.54.15, NVIDIA A100'; echo '7.5, 550.54.15, Tesla T4'\n",
    );
    run(project.program("chmod").args(["+x", "../cuda/bin/nvidia-smi"])).ok();
    project.set("PATH", &project.home.path().join("cuda/bin").display().to_string());
    let ran =
        project.run(&["doctor"]).fails(1, &["NVIDIA A100 needs driver 580", "cuda_compat", "no code for Tesla T4"]);
    assert!(ran.stdout.contains("CUDA 12.6 in") && ran.stdout.contains("sandbox"), "{}", ran.stdout);
    std::fs::remove_file(project.path("cudabuild.toml")).unwrap();
    project.run(&["init"]).ok();
    assert!(project.text("cudabuild.toml").contains("\nversion = \"12.6\""));
}

#[test]
fn the_sbom_tells_what_ships_from_what_only_builds() {
    let sbom = Project::example("cudnn-version").run(&["sbom", "--locked"]).ok().json();
    let of = |name: &str| sbom["components"].as_array().unwrap().iter().find(|one| one["name"] == name).unwrap();
    assert_eq!(
        [&sbom["bomFormat"], &of("libcudnn")["scope"], &of("cuda-nvcc-tools")["scope"]],
        ["CycloneDX", "required", "excluded"]
    );
    assert!(of("libcudnn")["purl"].as_str().unwrap().starts_with("pkg:conda/libcudnn@9.10.2.21?build="));
}

#[test]
fn a_result_that_does_not_run_on_its_own_gpus_is_refused() {
    let targets = "[targets.part]\nkind = 'static-library'\nsources = ['part.cu']\ncapabilities = '8.0'\n\
        [targets.app]\nkind = 'executable'\nsources = ['main.cu']\ndeps = ['part']\n";
    let project = Project::with("12.9", "7.5,8.0", targets);
    project.write("part.cu", "__global__ void late() {}\nvoid launch() { late<<<1, 1>>>(); }");
    project.write("main.cu", format!("{KERNEL}void launch();\nint main() {{ launch(); }}"));
    let lacks = ["`app` does not run on 7.5", "sm_80 for late()"];
    for more in [&[][..], &["--copy-to", "shipped"], &["--set", "targets.part.kind='shared-library'"]] {
        project.run(&[&["realize"], more].concat()).fails(1, &lacks);
    }
    assert!(!project.path("result/bin/app").exists() && !project.path("shipped/bin").exists());
    project.realize(&["--set", "targets.part.only-capabilities='8.0'"]);

    std::fs::copy(project.path("result/lib/libpart.a"), project.path("libpart.a")).unwrap();
    project.edit("cudabuild.toml", "deps = ['part']", "link-inputs = ['libpart.a']\nlink-flags = ['libpart.a']");
    project.run(&["realize"]).fails(1, &lacks);

    // A part that is meant for the same GPU excuses only its own code.
    project.write("other.cu", "__global__ void other() {}");
    project.add_to_manifest(
        "deps = ['other']\n[targets.other]\nkind = 'static-library'\nsources = ['other.cu']\nonly-capabilities = '8.0'",
    );
    project.run(&["realize", "app"]).fails(1, &lacks);
}

#[test]
fn a_copied_folder_has_what_a_commands_program_loads() {
    let script = "gcc -shared -fPIC -fopenmp own.c -lcudart -o $OUT/libown.so; \
        gcc main.c -L$OUT -lown -o $OUT/prog";
    let target = format!("[targets.p]\nkind = 'command'\nsources = ['*.c']\nrun = '{script}'\n");
    let project = Project::with("12.9", "8.0", &target);
    project.write(
        "own.c",
        "#include <cuda_runtime_api.h>\n#include <omp.h>\n\
         int version() { int v = 0; cudaRuntimeGetVersion(&v); return v + omp_get_thread_num(); }",
    );
    project.write("main.c", "#include <stdio.h>\nint version();\nint main() { printf(\"%d\", version()); }");
    project.realize(&["--copy-to", "shipped"]);
    assert!(project.path("shipped/lib/libgomp.so.1").exists());
    assert_eq!(
        run(project.program(project.path("shipped/gen/p/prog")).env_remove("LD_LIBRARY_PATH")).ok().stdout,
        "12090"
    );

    project.edit("cudabuild.toml", "-o $OUT/libown.so", "-o libown.so");
    project.edit("cudabuild.toml", "-L$OUT", "-L.");
    project.run(&["realize", "--copy-to", "shipped"]).fails(1, &["gen/p/prog cannot be shipped", "loads libown.so"]);
}
