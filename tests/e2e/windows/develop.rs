//! `develop` with NVIDIA's real programs, and with a stand-in for Visual Studio.

use std::path::Path;

use super::sources::with_small_toolkit;
use super::wine::{self, cudabuild, develop, windows_path};
use super::{MANIFEST, NVJPEG};
use crate::support::*;

const PTX: &str = ".version 8.0\n.target sm_86\n.address_size 64\n.visible .entry twice() { ret; }\n";
const USES_NVJPEG: &str = "#include <stdio.h>\n__declspec(dllimport) int nvjpegGetProperty(int, int *);\n\
    int main() { int major = 0; nvjpegGetProperty(0, &major); printf(\"%d\", major); }";

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn a_toolkit_is_fetched_and_found_and_runs() {
    let Some(project) = wine::project(MANIFEST) else { return };
    run(&mut wine::program(&project, &["find-cuda"])).says(&["no CUDA in the standard locations"]);
    cudabuild(&project, &["lock"]).ok();
    let versions = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| develop(&project, &["nvcc", "--version"]))).map(|one| one.join().unwrap())
    });
    for ran in versions {
        assert!(ran.ok().says(&["there is no MSVC"]).stdout.contains("release 13.0"));
    }
    let toolkit = wine::fetched(&project, "toolkit");
    let header = windows_path(toolkit.join("include/cuda.h"));
    assert_eq!(develop(&project, &["find-cuda"]).ok().stdout, format!("86 {header}"));
    assert!(!walkdir::WalkDir::new(&project.store).into_iter().any(|entry| entry.unwrap().path_is_symlink()));

    project.write("k.ptx", PTX);
    develop(&project, &["ptxas", "-arch=sm_86", "k.ptx", "-o", "k.cubin"]).ok();
    let found = cudabuild(&project, &["inspect", "k.cubin", "--kernels", "--gpu", "8.6", "--json"]).ok().json();
    assert_eq!((&found["kernels"][0]["name"], &found["kernels"][0]["arch"]), (&"twice".into(), &"sm_86".into()));

    // The wheel has no `nvjpeg.lib`.
    project.write("main.c", USES_NVJPEG);
    run(project.program("x86_64-w64-mingw32-gcc").arg("main.c").arg(toolkit.join("lib/x64/nvjpeg.lib"))).ok();
    assert_eq!(develop(&project, &[".\\a.exe"]).ok().stdout, "13");
    assert_eq!(cudabuild(&project, &["inspect", "a.exe", "--json"]).ok().json()["libraries"][0], "nvjpeg64_13.dll");
    cudabuild(&project, &["doctor", "a.exe"]).fails(1, &["loads nvjpeg64_13.dll, which is not on PATH"]);
    assert!(develop(&project, &[&wine::exe(), "doctor", "a.exe"]).stdout.contains(&windows_path(toolkit.join(NVJPEG))));
    assert!(develop(&project, &[&wine::exe(), "nvcc", "--version"]).ok().stdout.contains("release 13.0"));
}

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn commands_and_scripts_get_the_variables() {
    let Some((mut project, _server)) = with_small_toolkit("nvidia") else { return };
    project.store = project.home.path().join("R&D (x86) ^ 100%");
    let home = windows_path(wine::fetched(&project, "toolkit"));
    project.write("my build.cmd", "@set CUDA_PATH_V\r\n@exit /b 7\r\n");
    let ran = develop(&project, &[".\\my build"]);
    assert_eq!((ran.code, ran.stdout.trim()), (Some(7), &*format!("CUDA_PATH_V13_0={home}")));
    develop(&project, &["absent"]).fails(2, &["cannot start `absent`"]);

    project.write("env.cmd", cudabuild(&project, &["develop", "--print-env", "--shell", "cmd"]).ok().stdout);
    project.write("both.cmd", "@call env.cmd\r\n@find-cuda\r\n");
    let found = run(&mut wine::program(&project, &["cmd", "/c", "both.cmd"])).ok().stdout;
    assert_eq!(found, format!("86 {home}\\include\\cuda.h"));
    let script = cudabuild(&project, &["develop", "--print-env"]).ok().stdout;
    assert!(script.contains(&format!("$env:CUDA_PATH = \"{home}\"")), "{script}");
    assert!(script.contains("$env:CUDAARCHS = \"86\"") && script.contains("$env:TORCH_CUDA_ARCH_LIST = \"8.6+PTX\""));
}

fn install_visual_studio(project: &mut Project, toolset: &str) {
    let _ = std::fs::remove_dir_all(project.path("../vs"));
    project.write(format!("../vs/VC/Tools/MSVC/{toolset}/bin/HostX64/x64/cl.exe"), "");
    project.write("../vs/VC/Auxiliary/Build/Microsoft.VCToolsVersion.default.txt", toolset);
    project.write("../sdk/lib/10.0.22621.0/ucrt/x64/ucrt.lib", "");
    project.set("TEST_VISUAL_STUDIO", &windows_path(project.home.path().join("vs")));
    let drive = Path::new(&std::env::var("WINEPREFIX").unwrap()).join("drive_c");
    let installer = drive.join("Program Files (x86)/Microsoft Visual Studio/Installer");
    std::fs::create_dir_all(&installer).unwrap();
    std::fs::copy(drive.join("windows/system32/vswhere.exe"), installer.join("vswhere.exe")).unwrap();
    let (key, sdk) =
        (r"HKLM\SOFTWARE\Microsoft\Windows Kits\Installed Roots", windows_path(project.home.path().join("sdk")));
    for view in ["/reg:32", "/reg:64"] {
        run(&mut wine::program(project, &["reg", "add", key, "/v", "KitsRoot10", "/d", &sdk, "/f", view])).ok();
    }
}

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn msvc_is_found_and_held_against_the_toolkit() {
    let Some((mut project, _server)) = with_small_toolkit("nvidia") else { return };
    let environment = |project: &Project| cudabuild(project, &["develop", "--print-env", "--json"]).ok();
    assert!(environment(&project).says(&["there is no MSVC"]).json()["CC"].is_null());
    cudabuild(&project, &["doctor"]).fails(1, &["there is no MSVC", "Build Tools"]);

    install_visual_studio(&mut project, "14.44.35207");
    let ran = environment(&project);
    assert!(!ran.stderr.contains("MSVC"), "{}", ran.stderr);
    let has = |name: &str, part: &str| assert!(ran.json()[name].as_str().unwrap().contains(part), "{}", ran.stdout);
    has("PATH", r"14.44.35207\bin\HostX64\x64;");
    has("INCLUDE", r"14.44.35207\include;");
    has("LIB", r"10.0.22621.0\ucrt\x64");
    has("CMAKE_GENERATOR", "NMake");
    assert!(cudabuild(&project, &["doctor"]).ok().stdout.contains("14.44"));

    install_visual_studio(&mut project, "14.50.35717");
    project.set("CMAKE_GENERATOR", "Ninja Multi-Config");
    let too_new = "MSVC 14.50 is too new for CUDA 13.0.2, whose nvcc takes 14.20 to 14.49";
    assert!(environment(&project).says(&[too_new]).json()["CMAKE_GENERATOR"].is_null());
    cudabuild(&project, &["doctor"]).fails(1, &[too_new]);
}
