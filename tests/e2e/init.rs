use crate::support::*;

fn init(files: &[(&str, &str)], arguments: &[&str]) -> (Project, toml::Value, Vec<String>) {
    let project = Project::empty();
    // Otherwise this repository would count as the enclosing project.
    project.write("../.git/HEAD", "");
    for (path, text) in files {
        project.write(path, text);
    }
    let ran = project.run(&[&["init", "--json", "--capabilities", "8.0"], arguments].concat()).ok();
    let manifest = toml::Value::Table(project.text("cudabuild.toml").parse().unwrap());
    (project, manifest, serde_json::from_value(ran.json()["next"].clone()).unwrap())
}

fn keys(manifest: &toml::Value, section: &str) -> Vec<String> {
    manifest.get(section).map(|table| table.as_table().unwrap().keys().cloned().collect()).unwrap_or_default()
}

fn list<'a>(manifest: &'a toml::Value, target: &str, key: &str) -> Vec<&'a str> {
    let items = manifest["targets"][target].get(key).into_iter().flat_map(|list| list.as_array().unwrap());
    items.map(|item| item.as_str().unwrap()).collect()
}

/// Keeps to the toolchain that the other tests have fetched.
fn pin(project: &Project) {
    let text = project.text("cudabuild.toml");
    let lines = Vec::from_iter(text.lines().filter(|line| !line.starts_with("version")));
    project.write("cudabuild.toml", lines.join("\n").replace("[cuda]", "[cuda]\nversion = '12.9'") + "\n");
}

#[test]
fn an_empty_directory_gets_a_starter() {
    let (project, _, next) = init(&[], &[]);
    assert_eq!(next, ["cudabuild run"]);
    project.run(&["init"]).fails(2, &["already exists"]);
    assert!(project.run(&["run", "--set", "cuda.version=12.9"]).ok().stdout.starts_with("saxpy:"));
}

#[test]
fn an_installed_release_with_a_known_bug_is_only_an_upper_bound() {
    for (installed, range) in [("12.6.3", "12.6"), ("12.9.1", "<=12.9")] {
        let mut project = Project::empty();
        project.write("../cuda/bin/nvcc", "");
        project.write("../cuda/version.json", format!(r#"{{"cuda": {{"version": "{installed}"}}}}"#));
        project.set("PATH", &project.path("../cuda/bin").display().to_string());
        project.run(&["init"]).ok();
        assert!(project.text("cudabuild.toml").contains(&format!("\nversion = \"{range}\"")));
        assert!(!project.run(&["lock"]).ok().says(&["CUDA 12.6.3"]).stderr.contains("warning"));
    }
}

#[test]
fn each_program_gets_only_what_it_uses() {
    let files = [
        (".gitignore", "*.o"),
        (
            "include/two.h",
            "int two();\n#ifdef MULTI_GPU\n#include <nccl.h>\n#endif\n#ifdef __CUDACC__\n__global__ void t();\n#endif",
        ),
        ("src/two \"2\".cpp", "int two() { return 2; }"),
        ("src/twice.cu", "__device__ int twice(int x) { return 2 * x; }"),
        ("src/unrelated.cpp", "#include <cudnn.h>\nint other() { return 0; }"),
        ("windows/unistd.h", "#error"),
        ("a.cpp", "#include <unistd.h>\n#include <two.h>\n#ifndef TESTING\nint main() { return two(); }\n#endif"),
        ("test_a.cpp", "#define TESTING\n#include \"a.cpp\"\nint main() { return two() + 1; }"),
        ("b.c", "// int main()\n#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }"),
        ("k.cpp", "__device__ int twice(int);\n__global__ void k(int *x) { *x = twice(*x); }\nint main() {}"),
    ];
    let (project, manifest, _) = init(&files, &[]);
    assert_eq!(keys(&manifest, "targets"), ["a", "b", "k", "test_a", "two--2"]);
    assert!(keys(&manifest, "libraries").is_empty());
    assert_eq!([list(&manifest, "a", "deps"), list(&manifest, "a", "include")], [["two--2"], ["include"]]);
    assert_eq!([list(&manifest, "k", "sources"), list(&manifest, "k", "cuda-sources")], [["src/twice.cu"], ["k.cpp"]]);
    assert!(list(&manifest, "a", "cuda-sources").is_empty());
    assert_eq!(project.text(".gitignore"), "*.o\n/result/\n/result-*/\n");
    pin(&project);
    project.realize(&[]);
    let status = |name: &str| run(&mut project.program(project.path("result/bin").join(name))).code.unwrap();
    assert_eq!(["a", "test_a", "b", "k"].map(status), [2, 3, 0, 0]);
    std::fs::remove_file(project.path("cudabuild.toml")).unwrap();
    project.run(&["init"]).ok().says(&["no program seems to use src/unrelated.cpp"]);
    assert_eq!(project.text(".gitignore"), "*.o\n/result/\n/result-*/\n");
}

#[test]
fn a_directory_of_a_larger_project_takes_its_headers() {
    for include in ["\"helper.h\"", "\"../common/helper.h\""] {
        let files = [
            ("CMakeLists.txt", "add_example(main.cpp)"),
            ("main.cpp", &format!("#include {include}\nint main() {{ return VALUE; }}")),
            ("../common/helper.h", "#include <cutlass/value.h>"),
            ("../include/cutlass/value.h", "#define VALUE 7"),
        ];
        let (project, manifest, _) = init(&files, &[]);
        assert_eq!((keys(&manifest, "inputs").len(), keys(&manifest, "libraries").len()), (1, 0));
        pin(&project);
        assert_eq!(project.run(&["run"]).code, Some(7));
    }
}

#[test]
fn a_build_system_keeps_its_job() {
    let kernel =
        ("gpu/k.cu", "#include <curand_kernel.h>\n#include <vulkan/vulkan.h>\n#if USE_NCCL\n#include <nccl.h>\n#endif");
    let cmake = [
        kernel,
        ("pyproject.toml", "[project]\nname = 'scripts'"),
        ("build/CMakeCache.txt", ""),
        (
            "CMakeLists.txt",
            "project(p)\noption(P_CUDA \"\" OFF)\noption(P_STATIC \"\")\nfind_package(Boost REQUIRED)\n\
            find_package(NCCL)\nif(MULTINODE)\nfind_package(MPI REQUIRED)\nendif()\n# CUDA::npps",
        ),
        (
            "gpu/CMakeLists.txt",
            "if(P_STATIC)\ntarget_link_libraries(p CUDA::cublas_static)\nelseif(P_CUDA)\n\
            target_link_libraries(p CUDA::cublas CUDA::cufft_static CUDA::cudart m)\nendif()",
        ),
    ];
    let (_, manifest, next) = init(&cmake, &[]);
    assert_eq!(keys(&manifest, "libraries"), ["boost", "cublas", "cufft", "curand"]);
    assert_eq!(
        [&manifest["libraries"]["cublas"], &manifest["libraries"]["cufft"]].map(toml::Value::is_table),
        [false, true]
    );
    assert_eq!(next, ["cudabuild task build"]);
    assert_eq!(manifest["tasks"]["configure"].as_str().unwrap(), "cmake -B build-locked -G Ninja -DP_CUDA=ON");
    assert!(keys(&manifest, "targets").is_empty());
    assert_eq!(keys(&init(&cmake, &["--targets"]).1, "targets"), ["my-project"]);

    let meson = (
        "meson.build",
        "project('p')\nd = dependency('cuda',\n modules: ['cusparse'])\ndependency('mpi', required: false)",
    );
    let python = ("setup.py", "from torch.utils import cpp_extension\nsetup(ext_modules=[E(libraries=['cufft'])])");
    let cargo = ("Cargo.toml", "[features]\ncuda = []\n[dependencies]\ncudarc = { features = ['std', 'cublas'] }");
    let cases = [
        (
            [meson, ("meson.options", "option('use_cuda', type: 'feature')")],
            "curand cusparse",
            "setup build -Duse_cuda=enabled -Dcuda_args={capabilities:gencode}",
        ),
        ([python, ("CMakeLists.txt", "project(p)")], "cufft curand torch", "cudabuild wheel"),
        (
            [cargo, ("build.rs", "println!(\"cargo:rustc-link-lib=dylib=nvrtc\");")],
            "cublas curand nvrtc",
            "build --features cuda",
        ),
    ];
    for ([first, second], libraries, command) in cases {
        let (project, manifest, next) = init(&[kernel, first, second], &[]);
        assert_eq!(keys(&manifest, "libraries").join(" "), libraries);
        let first_task = manifest.get("tasks").map(|tasks| tasks.get("configure").unwrap_or(&tasks["build"]));
        assert!(first_task.map_or(&*next[0], |task| task.as_str().unwrap()).ends_with(command), "{manifest}");
        project.run(&["show"]).ok();
    }
}

#[test]
fn the_printed_commands_build_a_cmake_project() {
    let lists = "cmake_minimum_required(VERSION 3.20)\nproject(p CUDA)\nfind_package(CUDAToolkit REQUIRED)\n\
        add_executable(p p.cu)\ntarget_link_libraries(p CUDA::nvml)\n";
    let source = format!("#include <nvml.h>\n{KERNEL}int main() {{ return nvmlInit(); }}");
    let (project, _, next) = init(&[("CMakeLists.txt", lists), ("p.cu", &source)], &[]);
    pin(&project);
    let words = |command: &String| Vec::from_iter(command.split(' ').skip(1).map(str::to_owned));
    for command in &next {
        run(project.program(binary()).args(words(command))).ok();
    }
    assert_eq!(images(&project.path("build/p")).1, ["80"]);
    project.edit("CMakeLists.txt", "CUDA::nvml", "CUDA::nvml CUDA::cufft_static");
    run(project.program(binary()).args(words(&next[0]))).fails(1, &["add cufft = { static = true }"]);
}

#[test]
fn a_makefile_is_given_the_toolkit_the_gpu_and_its_switch() {
    let makefile = "TOOLKIT = /usr/local/cuda\nSM ?= 52\nGPU = 0\nall: app\nifeq ($(GPU), 1)\nLIBS = -lnvidia-ml\nendif\n\
        ifdef MULTI\nLIBS += -lnccl\nendif\napp: k.cu\n\t$(TOOLKIT)/bin/nvcc -arch=sm_$(SM) $< -o $@ $(LIBS)\n";
    let source = format!("{KERNEL}int main() {{}}");
    let (project, manifest, next) =
        init(&[("Makefile", makefile), ("k.cu", &source), ("win/main.cpp", "int main() {}")], &[]);
    assert_eq!(keys(&manifest, "libraries"), ["nvml"]);
    assert_eq!(manifest["tasks"]["build"].as_str().unwrap(), "make all GPU=1 TOOLKIT={cuda}");
    assert_eq!(next, ["cudabuild task build"]);
    pin(&project);
    project.run(&["task", "build"]).ok();
    assert_eq!(images(&project.path("app")), (vec!["80".to_owned(); 2], vec!["80".to_owned()]));
}

#[test]
fn a_project_gets_the_cuda_that_it_states_and_no_library_of_an_unused_file() {
    let lists = "project(p)\n#[=[\n]] CUDA::cufft ]=]\nfind_package(CUDAToolkit 12.6 EXACT)\ninclude(cmake/used.cmake)\n\
        option(MULTI \"\" OFF)\nif(MULTI)\nfind_package(NCCL)\nendif()";
    let cmake = [
        ("CMakeLists.txt", lists),
        ("cmake/used.cmake", "link_libraries(CUDA::cublas)"),
        ("cmake/unused.cmake", "link_libraries(CUDA::cusparse)"),
        ("multi.cu", "#include <nccl.h>"),
    ];
    let cargo = [("Cargo.toml", "[dependencies]\ncudarc = { features = ['cublas', 'cuda-12060'] }")];
    let make = [("Makefile", "CUDA ?= /usr/local/cuda-12.6\na:\n\t$(CUDA)/bin/nvcc -lcublas")];
    let old = [("CMakeLists.txt", "project(p)\nfind_package(CUDA 12.6 EXACT)\ncuda_add_cublas_to_target(a)")];
    for files in [&cmake[..], &cargo, &make, &old] {
        let (_, manifest, _) = init(files, &[]);
        assert_eq!(manifest["cuda"]["version"].as_str().unwrap(), "12.6");
        assert_eq!(keys(&manifest, "libraries"), ["cublas"]);
    }
}

#[test]
fn a_back_end_is_told_to_use_cuda() {
    let lists = ("CMakeLists.txt", "project(p)\nset_property(CACHE BACKEND PROPERTY STRINGS cpu cuda)");
    let (_, manifest, _) =
        init(&[lists, ("pyproject.toml", "[build-system]\nbuild-backend = 'scikit_build_core.build'")], &[]);
    assert_eq!(manifest["wheel"]["config-settings"]["cmake.define.BACKEND"].as_str().unwrap(), "cuda");
    let setup = ("setup.py", "F = os.getenv('P_FORCE_BUILD', 'FALSE') == 'TRUE'\nsetup(cmake_args=[])");
    let env = &init(&[lists, setup], &[]).1["env"];
    assert_eq!(["CMAKE_ARGS", "P_FORCE_BUILD"].map(|name| env[name].as_str().unwrap()), ["-DBACKEND=cuda", "TRUE"]);
}

#[test]
fn a_build_file_that_cannot_be_parsed_is_named() {
    for (name, text) in
        [("pyproject.toml", "[a]\nb\u{a0}= 1"), ("Cargo.toml", "\n[a"), ("CMakeLists.txt", "project(p)\nif(")]
    {
        let project = Project::empty();
        project.write("k.cu", KERNEL);
        project.write(name, text);
        project.run(&["init"]).fails(2, &[&format!("{name}:2:"), "help:"]);
        assert!(!project.path("cudabuild.toml").exists());
    }
    let project = Project::empty();
    project.write("CMakeLists.txt", "project(p)");
    project.write("cmake/odd.cmake", "\n@INIT@");
    project.run(&["init"]).ok().says(&["warning", "cmake/odd.cmake:2:"]);
}
