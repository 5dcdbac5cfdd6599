//! `cudabuild launch`: every way in which a build may find a compiler leads to the launcher.

use super::*;

fn project() -> Project {
    let project = machine();
    project.write("k.cu", KERNEL);
    project.write("a.cpp", "int a() { return 1; }\n");
    project
}

fn launched(project: &Project, script: &str) -> Value {
    project.write("build.sh", script);
    counted(project, "cudabuild launch -- sh -e build.sh")
}

#[test]
fn each_way_to_name_a_compiler_is_one_call_and_hits() {
    needs!("gcc", "g++", "ccache");
    let mut project = project();
    let toolkit = toolkits()[1].display().to_string();
    for (name, value) in [("CUDA_HOME", &*toolkit), ("CUDA_ROOT", &toolkit), ("CXX", "/usr/bin/g++ -O1")] {
        project.set(name, value);
    }
    let of_nvcc = [
        "nvcc",
        "$CUDA_HOME/bin/nvcc",
        "$CUDA_ROOT/bin/nvcc",
        "$PYTORCH_NVCC",
        "$DG_JIT_NVCC_COMPILER",
        "$FLASHINFER_NVCC_LAUNCHER $CUDA_HOME/bin/nvcc",
        "ccache base_dir=/ $CMAKE_CUDA_COMPILER_LAUNCHER nvcc",
        "cudabuild launch -- nvcc",
    ];
    sh(&project, "cudabuild nvcc -arch=sm_80 -I$CUDA_HOME/include -c k.cu; cudabuild $CXX -c a.cpp").ok();
    let calls = of_nvcc.map(|nvcc| format!("{nvcc} -arch=sm_80 -I$CUDA_HOME/include -c k.cu\n")).concat();
    let stats = launched(&project, &format!("{calls}$CXX -c a.cpp; ccache --version; ls $CUDA_HOME/bin/ptxas"));
    assert_eq!([&stats["calls"], &stats["hits"]], [9, 9], "{stats}");
    assert!(stats["seconds_saved"].as_f64().unwrap() > 0.0);
    assert_eq!(project.run(&["launch", "--", "sh", "-c", "exit 7"]).code, Some(7));
    project.run(&["launch", "--", "no-such"]).fails(2, &["cannot start `no-such`"]);
}

#[test]
fn no_output_names_the_store() {
    needs!("gcc", "g++");
    let mut project = project();
    project.set("CUDA_HOME", toolkits()[1].to_str().unwrap());
    project.write(
        "m.cpp",
        "#include <cuda_runtime.h>\nconst char *at = AT;\nint main() { return cudaPeekAtLastError() < 0; }",
    );
    launched(
        &project,
        r#"g++ -g -I$CUDA_HOME/include -DAT=\"$CUDA_HOME/lib64\" m.cpp -L$CUDA_HOME/lib64 -Wl,-rpath,$CUDA_HOME/lib64 -lcudart"#,
    );
    assert!(!holds(&project, "a.out", "/wrappers/"));
    sh(&project, "rm -r $CUDABUILD_STORE; ./a.out").ok();
}

#[test]
fn the_compilers_behind_wrappers_are_cached() {
    needs!("gcc", "g++", "mpicxx");
    let project = project();
    project.write("m.cpp", "#include <mpi.h>\nint main() { return MPI_Init(0, 0); }\n");
    project.write("../bin/nvcc_wrapper", "#!/bin/sh\nnvcc -x cu -arch=sm_80 \"$@\"; exit\n");
    // As a site's MPI does, this one has its gcc's whole path.
    project.write("../site/bin/mpicxx", "#!/bin/sh\nOMPI_CXX=${OMPI_CXX-/usr/bin/g++} exec /usr/bin/mpicxx \"$@\"\n");
    sh(&project, "chmod +x ../bin/nvcc_wrapper ../site/bin/mpicxx").ok();
    for start in ["cudabuild", "cudabuild launch --", "PATH=$PWD/../site/bin:$PATH cudabuild launch --"] {
        for call in ["mpicxx -c m.cpp", "nvcc_wrapper -c a.cpp"] {
            sh(&project, &format!("{start} {call}")).ok();
            assert_eq!(counted(&project, &format!("{start} {call}"))["hits"], 1, "{start} {call}");
        }
    }
}

#[test]
fn a_jit_builders_folder_may_move() {
    needs!("gcc", "g++");
    let project = project();
    let build = |cache: &str| {
        let script = "mkdir -p $TORCH_EXTENSIONS_DIR/k; cp k.cu $TORCH_EXTENSIONS_DIR/k; cd $TORCH_EXTENSIONS_DIR/k\n\
            cudabuild launch -- nvcc -arch=sm_80 -c $PWD/k.cu -o k.cuda.o";
        outcome(&project, &format!("export TORCH_EXTENSIONS_DIR={}/{cache}; {script}", project.home.path().display()))
    };
    assert!(build("first").starts_with("misses"));
    assert_eq!(build("second"), "hits");
}

#[test]
fn timings_have_each_phase_and_the_link() {
    needs!("gcc", "g++");
    let project = project();
    let build = [
        "launch",
        "--timings",
        "--",
        "sh",
        "-c",
        "nvcc -arch=sm_80 -c k.cu; g++ -c a.cpp; g++ -shared a.o -o a.so; exit 3",
    ];
    project.run(&build).fails(3, &["timings.html"]);
    let trace: Value = serde_json::from_str(&project.text("trace.json")).unwrap();
    let names =
        Vec::from_iter(trace["traceEvents"].as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap()));
    assert!(
        names.contains(&"ptxas of k.cu for sm_80") && names.ends_with(&["compile of a.cpp", "link of a.so"]),
        "{names:?}"
    );
    project.write("trace.json", "mine");
    project.run(&build).fails(2, &["would replace"]);
}

#[test]
fn clangd_gets_each_source_that_a_build_compiles_or_finds_cached() {
    needs!("gcc", "g++", "clangd-19");
    let project = project();
    project.write("inc/n.h", "#include <vector>\n#include <cuda_fp16.h>\nconstexpr int n = N;");
    project.write("w.cpp", "#include <n.h>\n__global__ void w(half *x) { x[threadIdx.x] = n; }\nstd::vector<int> v;");
    let describe = |script: &str| project.run(&["compile-commands", "--", "sh", "-ec", script]);
    let files = || {
        let entries: Vec<Value> = serde_json::from_str(&project.text("compile_commands.json")).unwrap();
        Vec::from_iter(entries.iter().map(|entry| entry["file"].as_str().unwrap().to_owned()))
    };
    describe("true").fails(1, &["compiled nothing"]);
    let wrapped = "nvcc -arch=sm_80 -x cu -Iinc -DN=2 -c w.cpp";
    sh(&project, &format!("cudabuild {wrapped}")).ok();
    describe(&format!("{wrapped}; cp a.cpp gone.cpp; g++ -c gone.cpp; rm gone.cpp; g++ -E a.cpp")).ok();
    assert_eq!(files(), ["w.cpp"]);
    describe("g++ -c a.cpp; exit 4").fails(4, &["2 sources"]);
    assert_eq!(files(), ["a.cpp", "w.cpp"]);
    for file in files() {
        run(project.program("clangd-19").args([format!("--check={file}"), "--tweaks=".into()]))
            .ok()
            .says(&["0 errors"]);
    }
}
