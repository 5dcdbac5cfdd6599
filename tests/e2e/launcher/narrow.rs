//! `CUDABUILD_CAPABILITIES`: of a call's architectures, only those that the GPUs would load.

use super::*;

const PROGRAM: &str = "__global__ void k(float *x) { *x = 1; }\nint main() {}\n";

fn gencode(codes: &str) -> String {
    let flag = |code: &str| format!(" -gencode arch=compute_{},code={code}", code.split_once('_').unwrap().1);
    codes.split(' ').map(flag).collect()
}

/// The distinct cubins and PTX of a file, as nvcc names them.
fn codes(project: &Project, file: &str) -> String {
    let (mut cubins, mut ptx) = images(&project.path(file));
    cubins.dedup();
    ptx.dedup();
    let names = cubins.iter().map(|one| format!("sm_{one}")).chain(ptx.iter().map(|one| format!("compute_{one}")));
    Vec::from_iter(names).join(" ")
}

#[test]
fn an_object_is_that_of_nvcc_for_the_architectures_that_stay() {
    needs!("gcc", "g++");
    let project = machine();
    project.write("k.cu", KERNEL);
    project.write("flags", gencode("sm_75 sm_80"));
    for (gpus, flags, expected) in [
        ("8.9", gencode("sm_75 sm_80 sm_86 sm_90 compute_90"), "sm_86"),
        ("8.0", gencode("sm_70 compute_70 sm_90"), "compute_70"),
        ("9.0", gencode("sm_80 sm_90 sm_90a compute_80"), "sm_90a compute_80"),
        ("10.3", gencode("sm_90 sm_100a sm_100f"), "sm_100f"),
        ("8.6;12.1", "-arch=all".to_owned(), "sm_86 sm_121 compute_120"),
        ("8.6", "-arch=all-major".to_owned(), "sm_80"),
        ("8.0", "--options-file flags".to_owned(), "sm_80"),
        ("8.0", gencode("sm_90 compute_90"), "sm_90 compute_90"),
    ] {
        sh(&project, &format!("CUDABUILD_CAPABILITIES='{gpus}' cudabuild nvcc {flags} -c k.cu; mv k.o narrowed.o"))
            .ok();
        sh(&project, &format!("nvcc {} -c k.cu", gencode(expected))).ok();
        assert_eq!(codes(&project, "narrowed.o"), codes(&project, "k.o"), "{gpus}: {flags}");
    }
    let stats = counted(
        &project,
        &format!(
            "export CUDABUILD_CAPABILITIES=8.0; cudabuild nvcc {} -c k.cu; cudabuild nvcc -arch=sm_90 -c k.cu",
            gencode("sm_75 sm_80")
        ),
    );
    assert_eq!(
        [&stats["narrowed"], &stats["dropped"]["sm_75"], &stats["why_not_narrowed"]["it has no code for those GPUs"]],
        [1, 1, 1]
    );
    sh(&project, "CUDABUILD_CAPABILITIES=8 cudabuild nvcc -c k.cu").fails(2, &["CUDABUILD_CAPABILITIES", "\"8.0\""]);
}

#[test]
fn relocatable_code_and_lto_link_without_a_warning() {
    needs!("gcc", "g++");
    let mut project = machine();
    project.set("CUDABUILD_CAPABILITIES", "8.6");
    project.write("f.cu", "__device__ int f() { return 3; }");
    project.write("k.cu", "__device__ int f();\n__global__ void k(int *x) { *x = f(); }\nint main() {}");
    let all = gencode("sm_75 sm_80 sm_86 sm_90");
    for (compile, link, expected) in [
        (all.clone(), all.clone(), "sm_86"),
        (all.clone(), gencode("sm_80"), "sm_80"),
        (gencode("lto_75 lto_86 lto_90"), format!("-dlto {all}"), "sm_86"),
        ("-dlto -arch=all".to_owned(), "-dlto -arch=all".to_owned(), "sm_86"),
    ] {
        let script = format!(
            "nvcc {compile} -dc f.cu k.cu; nvcc {link} -dlink f.o k.o -o link.o; nvcc {link} f.o k.o -o app; ./app"
        );
        assert_eq!(project.run(&["launch", "--", "sh", "-ec", &script]).ok().stderr, "");
        assert_eq!(codes(&project, "link.o"), expected, "{script}");
    }
}

#[test]
fn native_needs_a_gpu_or_a_manifest() {
    needs!("gcc", "g++");
    let mut project = machine();
    project.set("CUDABUILD_CAPABILITIES", "native");
    project.write("k.cu", KERNEL);
    let build = format!("cudabuild launch -- nvcc {} -c k.cu", gencode("sm_75 sm_80 sm_90"));
    let stand_in = |text: &str| {
        sh(&project, &format!("printf '#!/bin/sh\\n{text}' > ../bin/nvidia-smi; chmod +x ../bin/nvidia-smi")).ok()
    };
    stand_in("exit 9");
    sh(&project, &build).fails(2, &["needs a GPU", "CUDABUILD_CAPABILITIES=8.6"]);
    project.write("cudabuild.toml", "[cuda]\ncapabilities = '7.5'");
    sh(&project, &build).ok();
    assert_eq!(codes(&project, "k.o"), "sm_75");
    stand_in("echo 9.0");
    sh(&project, &build).ok();
    assert_eq!(codes(&project, "k.o"), "sm_90");
}

#[test]
fn make_compiles_again_what_was_narrowed_for_other_gpus() {
    needs!("gcc", "g++", "make");
    let mut project = machine();
    project.root = project.home.path().join("project");
    project.write("k.cu", PROGRAM);
    project.write("Makefile", format!("k.o: k.cu\n\tnvcc {} -MD -c k.cu\n-include k.d\n", gencode("sm_75 sm_80")));
    for (gpus, calls, expected) in
        [("8.0", 1, "sm_80"), ("8.0", 0, "sm_80"), ("7.5", 1, "sm_75"), ("", 1, "sm_75 sm_80")]
    {
        assert_eq!(
            counted(&project, &format!("CUDABUILD_CAPABILITIES={gpus} cudabuild launch -- make"))["calls"],
            calls
        );
        assert_eq!(codes(&project, "k.o"), expected);
    }
}

#[test]
fn so_does_meson_and_its_directory_needs_no_launch() {
    needs!("gcc", "g++", "meson", "ninja");
    let project = machine();
    project.write("k.cu", PROGRAM);
    project
        .write("meson.build", "project('p', 'cpp', 'cuda')\nexecutable('app', 'k.cu', cuda_args: '-arch=all-major')");
    let no_ccache = "mkdir ../usr; ln -s /usr/bin/* ../usr; rm -f ../usr/ccache\n\
        PATH=$(echo $PATH | sed -E \"s#:(/usr|/usr/local)?/s?bin##g\"):$(realpath ../usr); ! command -v ccache || exit 1";
    sh(&project, &format!("{no_ccache}; cudabuild launch -- meson setup b; ! grep -w ccache b/build.ninja")).ok();
    for (gpus, expected) in [("8.6", "sm_80"), ("7.5", "sm_70")] {
        sh(&project, &format!("CUDABUILD_CAPABILITIES={gpus} cudabuild launch -- ninja -C b")).ok();
        assert_eq!(codes(&project, "b/app.p/k.cu.o"), expected);
    }
}

#[test]
fn a_narrowed_wheel_enters_no_cache_of_pip_or_uv() {
    needs!("gcc", "g++", "python3", "tar");
    let mut project = machine();
    let home = project.home.path().to_owned();
    for (name, value) in [("PIP_CACHE_DIR", "cache/pip"), ("UV_CACHE_DIR", "cache/uv")] {
        project.set(name, home.join(value).to_str().unwrap());
    }
    project.set("UV_PYTHON_DOWNLOADS", "never");
    project.write("app-1/k.cu", KERNEL);
    let compile = format!("cudabuild nvcc {} -fatbin k.cu -o app/k.fatbin", gencode("sm_75 sm_80"));
    project.write("app-1/app/__init__.py", "");
    project.write(
        "app-1/setup.py",
        format!("import os, setuptools\nassert not os.system('{compile}')\nsetuptools.setup(name='app', version='1', packages=['app'], package_data={{'app': ['*.fatbin']}})"),
    );
    sh(
        &project,
        "tar czf app-1.tar.gz app-1; python3 -m venv ../venv; ../venv/bin/pip install -q --no-cache-dir uv wheel",
    )
    .ok();
    for install in ["pip install --force-reinstall", "uv pip install --reinstall -p ../venv"] {
        let installed = |start: &str| {
            let install =
                format!("{start} ../venv/bin/{install} -q --no-build-isolation --no-index --find-links . app");
            sh(&project, &format!("{install}; cp ../venv/lib/*/site-packages/app/k.fatbin .")).ok();
            codes(&project, "k.fatbin")
        };
        assert_eq!(installed("rm -rf ../cache; CUDABUILD_CAPABILITIES=8.0 cudabuild launch --"), "sm_80");
        assert!(!home.join("cache").exists());
        assert_eq!(installed("CUDABUILD_CAPABILITIES=7.5 cudabuild launch --"), "sm_75");
        assert_eq!(installed("CUDABUILD_CAPABILITIES=8.0"), "sm_75 sm_80");
    }
    project.run(&["store", "gc", "--all"]).ok();
    assert!(!project.store.join("v1/narrowed-wheels").exists());
}
