//! The machine's own compiler and libraries: used with `gcc = "system"`, and else kept away with an error that says so.

use super::*;

const USES_OPENSSL: &str = "#include <openssl/crypto.h>\nint main() { return !OpenSSL_version_num(); }\n";

#[test]
fn the_systems_gcc_builds_with_its_own_libraries_and_the_locked_cuda() {
    needs!("gcc", "g++", "pkg-config", "cmake", "make", "mpicxx");
    let project = Project::with("12.9", "8.0", "[host]\ngcc = 'system'\n");
    project.write("k.cu", format!("{KERNEL}{USES_OPENSSL}"));
    project.write(
        "m.cpp",
        "#include <mpi.h>\n#include <cuda_runtime.h>\nint main() { int v; return cudaRuntimeGetVersion(&v) * 0; }",
    );
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(p CXX CUDA)\nfind_package(OpenSSL REQUIRED)\n\
        add_executable(p k.cu)\ntarget_link_libraries(p OpenSSL::Crypto)",
    );
    let script = "nvcc k.cu $(pkg-config --cflags --libs openssl) -o k; mpicxx -c m.cpp; mpicxx m.o -lcudart -o m\n\
        cmake -B build; cmake --build build; test \"$(g++ --version)\" = \"$(/usr/bin/g++ --version)\"";
    shell(&project, script).ok();
    run(project.program("sh").args(["-ec", "./k; ./m; build/p"])).ok();
    assert_eq!(images(&project.path("build/p")).1, ["80"]);
    assert_eq!(crate::launcher::counted(&project, &format!("{} develop -- mpicxx -c m.cpp", binary()))["hits"], 1);
}

#[test]
fn the_locked_gcc_is_offered_nothing_that_it_cannot_use() {
    needs!("gcc", "pkg-config");
    let project = Project::with("12.9", "8.0", "");
    assert_eq!(shell(&project, "pkg-config --exists openssl").code, Some(1));
    project.write("s.c", USES_OPENSSL);
    shell(&project, "gcc -c s.c").fails(1, &["gcc = \"system\""]);
    project.write("new.c", "#include <pthread.h>\nint start(void) { return pthread_create(0, 0, 0, 0); }");
    project.write("m.c", "int start(void);\nint main() { return start(); }");
    run(project.program("gcc").args(["-w", "-shared", "-fPIC", "new.c", "-o", "libnew.so"])).ok();
    shell(&project, "gcc m.c -L. -lnew").fails(1, &["built for GLIBC 2.34", "gcc = \"system\""]);
}
