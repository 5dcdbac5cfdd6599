//! What the project says of GPUs reaches every call of nvcc, and every build directory.

use super::shell;
use crate::support::*;

const CMAKE: &str = "cmake_minimum_required(VERSION 3.24)\nproject(a CUDA)\nadd_library(k STATIC k.cu)\n";

fn with_kernel(capabilities: &str) -> Project {
    let mut project = Project::with("12.9", capabilities, "");
    project.write("k.cu", KERNEL);
    // It hides any GPU that the machine has.
    project.set("CUDA_VISIBLE_DEVICES", "");
    project
}

fn program(project: &mut Project, name: &str, script: &str) {
    project.write(format!("../bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    run(project.program("chmod").args(["+x", &format!("../bin/{name}")])).ok();
    let path = format!("{}:{}", project.home.path().join("bin").display(), std::env::var("PATH").unwrap());
    project.set("PATH", &path);
}

fn cubins(project: &Project, file: &str) -> String {
    images(&project.path(file)).0.join(" ")
}

#[test]
fn a_call_that_names_no_architecture_gets_the_projects() {
    let mut project = with_kernel("8.0,9.0");
    program(&mut project, "nvidia-smi", "echo 8.6");
    project.write("native", "-O2 -arch native");
    project.write("own", "-arch=sm_75");
    project.write("main.cpp", "int main() {}");
    let script = "nvcc -c k.cu; nvcc --keep -c k.cu -o kept.o; nvcc -arch=native -c k.cu -o flag.o; \
        nvcc -optf native -c k.cu -o file.o; NVCC_APPEND_FLAGS=-arch=native nvcc -c k.cu -o variable.o; \
        nvcc -dc k.cu -o part.o; nvcc -dlink part.o -o linked.o; nvcc -dlto -dc k.cu -o ir.o; nvcc -dlto ir.o main.cpp; \
        nvcc -optf own -c k.cu -o own.o; nvcc -ptx k.cu -o one.ptx";
    let said = shell(&project, script).ok().stderr;
    assert!(!said.contains("nvcc warning") && !said.contains("gets no code"), "{said}");
    for file in ["k.o", "kept.o", "flag.o", "file.o", "variable.o", "linked.o"] {
        assert_eq!(cubins(&project, file), "80 90", "{file}");
    }
    project.run(&["inspect", "a.out", "--gpu", "8.0,9.0", "--require-device-code"]).ok();
    assert_eq!(cubins(&project, "own.o"), "75");
    assert!(project.text("one.ptx").contains(".target sm_80"));
}

#[test]
fn flags_that_leave_a_capability_out_get_one_warning_for_each_build() {
    let project = with_kernel("8.0,8.6");
    project.write("CMakeFiles/CMakeScratch/probe.cu", KERNEL);
    let count = |ran: Ran| ran.ok().stderr.matches("gets no code for capability 8.0,").count();
    let covered = "nvcc -gencode arch=compute_80,code=sm_80 -ptx k.cu; nvcc -arch=compute_75 -ptx k.cu; \
        nvcc -arch=sm_90 -ptx CMakeFiles/*/probe.cu";
    let twice = "nvcc -arch=sm_86 -ptx k.cu & nvcc -arch=sm_86 --keep -ptx k.cu -o kept.ptx; wait";
    assert_eq!([covered, twice, twice].map(|script| count(shell(&project, script))), [0, 1, 1]);
    project.write("build.sh", twice);
    let at_a_prompt = "printf 'sh build.sh\\nsh build.sh\\n' | SHELL=/bin/sh \"$0\" develop";
    assert_eq!(count(run(project.program("sh").args(["-ec", at_a_prompt, binary()]))), 2);
}

#[test]
fn a_build_directory_follows_the_capabilities_or_stops() {
    needs!("cmake", "ninja", "make", "meson");
    let project = with_kernel("8.0");
    project.write("CMakeLists.txt", CMAKE);
    project.write("meson.build", "project('a', 'cpp', 'cuda')\nstatic_library('k', 'k.cu')\n");
    project.write("Makefile", "k.o: k.cu\n\tnvcc --keep -MD -c k.cu\n-include k.d\n");
    let following = "ninja -C native; ninja -C meson; make";
    let all = || ["native/libk.a", "meson/libk.a.p/k.cu.o", "k.o"].map(|file| cubins(&project, file));
    let configure =
        "cmake -B build -G Ninja; cmake -B native -G Ninja -DCMAKE_CUDA_ARCHITECTURES=native; meson setup meson";
    shell(&project, &format!("{configure}; ninja -C build; {following}")).ok();
    assert_eq!(all(), ["80"; 3]);

    let for_turing = |script: &str| project.run(&["develop", "--capabilities", "7.5", "--", "sh", "-ec", script]);
    for_turing("ninja -C build >&2").fails(1, &["before the capabilities became 7.5", "configure afresh"]);
    assert!(shell(&project, "ninja -C native").ok().stdout.contains("no work to do"));
    for_turing(following).ok();
    assert_eq!(all(), ["75"; 3]);
    for_turing("cmake -B build -DCMAKE_CUDA_ARCHITECTURES=75; ninja -C build").ok();
    assert_eq!(cubins(&project, "build/libk.a"), "75");

    // What the user then configures on purpose is built.
    project.edit("cudabuild.toml", "8.0", "8.6");
    shell(&project, "rm build/CMakeCache.txt; cmake -B build -G Ninja -DCMAKE_CUDA_ARCHITECTURES=90; ninja -C build")
        .ok();
    assert_eq!(cubins(&project, "build/libk.a"), "90");
}

#[test]
fn no_other_cache_answers_for_our_compilers() {
    needs!("ccache", "python3");
    let mut project = with_kernel("8.0");
    program(&mut project, "sccache", "echo cached $1");
    project.write("m.c", "int m;");
    project.write("setup.py", "from setuptools import *\nsetup(name='m', ext_modules=[Extension('m', ['m.c'])])\n");
    project.write("users.cfg", "[build]\nbuild_base = own\n[build_ext]\ndefine = OWN\n");
    project.set("DIST_EXTRA_CONFIG", project.path("users.cfg").to_str().unwrap());
    project.set("CCACHE_DIR", project.path("../ccache").to_str().unwrap());
    run(project.program("python3").args(["-m", "venv", "../venv"])).ok();
    run(project.program(project.path("../venv/bin/pip")).args(["install", "-q", "setuptools>=70"])).ok();
    let script = "ccache $NVCC -c k.cu; sccache $NVCC -c k.cu -o other.o; sccache rustc; \
        test -n \"$TORCH_NO_COMPILER_WRAPPER\"; ../venv/bin/python setup.py build_ext";
    for (capability, cubin) in [("8.0", "80"), ("8.6", "86")] {
        let said = project.run(&["develop", "--capabilities", capability, "--", "sh", "-ec", script]).ok().stdout;
        assert_eq!(["k.o", "other.o"].map(|file| cubins(&project, file)), [cubin; 2]);
        assert!(["cached rustc", "-DOWN", "-c m.c -o own/"].iter().all(|word| said.contains(word)), "{said}");
    }
}

#[test]
fn a_shell_of_another_version_is_refused() {
    let script = "CUDABUILD_DEVELOP='{\"project\": \".\"}' nvcc -c k.cu";
    shell(&with_kernel("8.0"), script).fails(1, &["start `cudabuild develop` again"]);
}
