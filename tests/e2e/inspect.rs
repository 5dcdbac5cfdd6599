//! `inspect`'s verdicts, on what the real nvcc makes.

mod unseen;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde_json::json;

use crate::support::*;

fn write_wheel(project: &Project, name: &str, members: &[(&str, &[u8])]) {
    let mut wheel = zip::ZipWriter::new(std::fs::File::create(project.path(name)).unwrap());
    for (name, bytes) in members {
        wheel.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        wheel.write_all(bytes).unwrap();
    }
    wheel.finish().unwrap();
}

/// Checks the count of each kind of image against cuobjdump's. Suffixes are checked apart: it prints no `f`,
/// drops the `a` after a device link on 12.0, and finds an `sm_50a` in cuBLAS.
#[track_caller]
pub fn agrees_with_cuobjdump(project: &Project, file: &Path) {
    let found = project.run(&["inspect", "--json", file.to_str().unwrap()]).ok().json();
    let (mut ours, mut theirs) = (BTreeMap::<String, u64>::new(), BTreeMap::new());
    for (name, image) in found["images"].as_object().unwrap() {
        *ours.entry(name.trim_end_matches(['a', 'f']).to_owned()).or_default() += image["count"].as_u64().unwrap();
    }
    let (cubins, ptx) = images(file);
    let names = cubins.iter().map(|arch| format!("sm_{arch}")).chain(ptx.iter().map(|arch| format!("compute_{arch}")));
    names.for_each(|name| *theirs.entry(name.trim_end_matches(['a', 'f']).to_owned()).or_default() += 1);
    assert_eq!(ours, theirs, "{}", file.display());
}

fn runs(project: &Project, file: &str, gpu: &str) -> String {
    let ran = project.run(&["inspect", file, "--gpu", gpu, "--json"]);
    let verdict = ran.json()["gpus"][gpu]["runs"].as_str().unwrap().to_owned();
    assert_eq!(ran.code, Some(i32::from(!["native", "jit"].contains(&verdict.as_str()))));
    verdict
}

#[test]
fn inspect_agrees_with_cuobjdump_on_our_outputs() {
    let targets = "[targets.'*']\nsources = ['k.cu']\n[targets.a]\nkind = 'static-library'\n[targets.b]\nkind = 'shared-library'\nrdc = true\n\
        nvcc-flags = ['-Xfatbin=-compress-all']\n[targets.c]\nkind = 'fatbin'\nnvcc-flags = ['--no-compress']\n[targets.d]\nkind = 'cubin'\n[targets.e]\nkind = 'ptx'\n";
    for (cuda, capabilities) in [("12.0", "8.0+PTX,9.0a"), ("12.9", "8.0+PTX,10.0f"), (NEWEST, "8.0+PTX,10.0f")] {
        if !is_tried(cuda) {
            continue;
        }
        let project = Project::with(cuda, capabilities, targets);
        project.write("k.cu", KERNEL);
        project.realize(&[]);
        let special = capabilities.rsplit(',').next().unwrap().replace('.', "");
        for file in ["lib/liba.a", "lib/libb.so", "fatbin/c/k.fatbin"].map(|file| format!("result/{file}")) {
            agrees_with_cuobjdump(&project, &project.path(&file));
            assert_eq!(
                project.run(&["inspect", &file, "--json"]).json()["cubins"][1],
                format!("sm_{special}"),
                "{cuda} {file}"
            );
            assert_eq!(
                ["7.5", "8.6", "8.7", "12.0"].map(|gpu| runs(&project, &file, gpu)),
                ["no", "native", if file.ends_with("fatbin") { "jit" } else { "no" }, "jit"],
                "{cuda} {file}"
            );
        }
        assert_eq!(
            runs(&project, "result/cubin/d/sm_80/k.cubin", "8.7"),
            if cuda == NEWEST { "not-guaranteed" } else { "no" }
        );
        assert_eq!(
            runs(&project, &format!("result/cubin/d/sm_{special}/k.cubin"), "10.7"),
            if cuda == "12.0" { "no" } else { "native" }
        );
        let old_driver = project.run(&["inspect", "result/ptx/e/compute_80/k.ptx", "--gpu", "9.0", "--driver", "550"]);
        assert_eq!(old_driver.code, Some(i32::from(cuda != "12.0")));
    }
}

#[test]
fn one_object_without_the_architecture_fails_a_wheel() {
    let targets = "[targets.old]\nkind = 'object'\nsources = ['old.cu']\nonly-capabilities = '7.5'\n[targets.k]\nkind = 'static-library'\nsources = ['k.cu']\ndeps = ['old']\n";
    let project = Project::with("12.9", "7.5,8.0", &format!("forward-compat = false\n{targets}"));
    project.write("k.cu", KERNEL);
    project.write("old.cu", KERNEL.replace(" k(", " old("));
    project.realize(&[]);
    let library = &project.files("result")["lib/libk.a"];
    write_wheel(&project, "k.whl", &[("k/libk.a", library)]);
    assert_eq!(runs(&project, "k.whl", "7.5"), "native");
    project
        .run(&["inspect", "k.whl", "--gpu", "8.0"])
        .fails(1, &["1 of 2 fatbins lack it", "k/libk.a(old.o) has sm_75 for old(float*)"]);

    project.write("cut.a", &library[..library.len() / 2 + 1]);
    project.run(&["inspect", "cut.a"]).fails(2, &["cut.a", "cut short or damaged"]);
    project.run(&["inspect", "k.cu"]).fails(2, &["it is not a binary, an archive, a fatbin, PTX or a wheel"]);
}

#[test]
fn a_program_that_nvcc_linked_is_not_failed_for_its_empty_fatbin() {
    let project = Project::single("object", "", &format!("{KERNEL}int main() {{}}"));
    let toolchain = project.fetched("toolchain");
    ["toolchain", "tools"].iter().for_each(|name| std::os::unix::fs::symlink(&toolchain, project.path(name)).unwrap());
    let nvcc = format!("toolchain/bin/nvcc -ccbin toolchain/bin/{}-conda-linux-gnu-g++", std::env::consts::ARCH);
    run(project.program("sh").args(["-c", &format!("{nvcc} -arch=sm_80 -c k.cu && {nvcc} k.o -o theirs")])).ok();
    assert_eq!(["8.0", "9.0"].map(|gpu| runs(&project, "theirs", gpu)), ["native", "jit"]);
}

#[test]
fn the_toolkit_the_gpu_the_compression_and_the_processor_all_count() {
    let targets = "forward-compat = false\n[targets.'*']\nsources = ['k.cu']\n[targets.k]\nkind = 'shared-library'\n\
        [targets.small]\nkind = 'fatbin'\nnvcc-flags = ['--compress-mode=size']\n\
        [targets.ir]\nkind = 'static-library'\nrdc = true\nlto = true\n[targets.linked]\nkind = 'shared-library'\nrdc = true\nlto = true\n";
    let project = Project::with("12.9", "7.0,8.0,12.0", targets);
    project.write("k.cu", KERNEL);
    project.realize(&[]);
    let on = |file: &str, gpu: &str, driver: &str| project.run(&["inspect", file, "--gpu", gpu, "--driver", driver]);
    let (library, small) = ("result/lib/libk.so", "result/fatbin/small/k.fatbin");
    on(library, "V100,A100", "535.104.05").ok();
    on(library, "8.0", "470").fails(1, &["CUDA 12 needs driver 525.60.13"]);
    on(library, "RTX 5090", "535").fails(1, &["Blackwell needs driver 570"]);
    on(library, "7.0 8.0", "590").fails(1, &["on 7.0", "Volta ends at driver 580"]);
    on(library, "Orin", "540.4.0").fails(1, &["it is for x86_64, not aarch64", "--platform aarch64-linux"]);
    on(library, "Spark", "580").fails(1, &["it is for x86_64"]);
    on(small, "8.0", "535").fails(1, &["zstd compression needs driver 550.54.14"]);
    on(small, "8.0", "550").ok();
    on("result/lib/libir.a", "8.0", "580").fails(1, &["cannot be known", "LTO IR"]);
    on("result/lib/liblinked.so", "8.0", "580").ok();
    on(library, "H10", "580").fails(2, &["`H10` is not", "did you mean `H100`"]);
    project.run(&["inspect", library, "--gpu", "8.0", "--platform", "aarch64-linux"]).fails(1, &["it is for x86_64"]);

    let table = project.run(&["inspect", library]).ok().stdout;
    let row = |start: &str| table.lines().find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("{table}"));
    assert!(row("GPU").ends_with("verdict") && row("3.0 to 6.1").contains("does not run"));
    assert!(row("7.0").contains("driver 525.60.13 to 580") && row("7.5 to 8.9").ends_with("runs natively"));

    let mut unknown = std::fs::read(project.path(small)).unwrap();
    let mut at = 16;
    while at < unknown.len() {
        unknown[at] = 0x77;
        let number = |at: usize| u32::from_le_bytes(unknown[at..at + 4].try_into().unwrap()) as usize;
        at += number(at + 4) + number(at + 8);
    }
    project.write("unknown.fatbin", unknown);
    assert_eq!(runs(&project, "unknown.fatbin", "8.0"), "unknown");
}

#[test]
fn a_library_that_may_pick_among_fatbins_passes_only_when_that_is_known() {
    let targets = "[targets.hopper]\nkind = 'object'\nsources = ['hopper.cu']\ncapabilities = '9.0a'\nforward-compat = false\n\
        [targets.'k']\nkind = 'shared-library'\nsources = ['k.cu']\ndeps = ['hopper']\nrdc = true\n";
    let project = Project::with("12.9", "8.0,9.0", targets);
    project.write("k.cu", format!("{KERNEL}void launch() {{ k<<<1, 1>>>(0); }}"));
    project.write("hopper.cu", KERNEL.replace(" k(", " wgmma("));
    project.realize(&[]);
    let library = "result/lib/libk.so";
    // The driver can link the relocatable kernel again for 12.0, which does nothing for the other one.
    assert_eq!(
        ["9.0", "8.0", "12.0", "7.5"].map(|gpu| runs(&project, library, gpu)),
        ["native", "unknown", "unknown", "no"]
    );
    let on = |gpu: &str, more: &str| project.run(&["inspect", library, "--gpu", gpu, more]);
    on("8.0", "--allow-missing=other").fails(1, &["may pick among them", "has sm_90a for wgmma(float*)"]);
    let said = on("8.0", "--json").json();
    assert_eq!(said["files"][0]["gpus"]["8.0"]["lacking_kernels"], json!(["wgmma(float*)"]));
    on("8.0,12.0", "--allow-missing=wgmma").ok();
    on("7.5", "--allow-missing").fails(1, &["no code for this GPU"]);
    on("8.0", "--set=tables.library.mine.picks-fatbins=['k']").ok();
}

#[test]
fn each_file_of_a_folder_or_a_wheel_has_its_own_verdict() {
    let targets = "forward-compat = false\n[targets.'*']\nkind = 'shared-library'\nsources = ['k.cu']\n\
        [targets.k_sm75]\ncapabilities = '7.5'\n[targets.k_sm80]\nlink-flags = ['-Wl,-rpath,/opt/mine']\n\
        [targets.host]\nsources = ['host.cpp']\n";
    let project = Project::with("12.9", "8.0", targets);
    project.write("k.cu", KERNEL);
    project.write("host.cpp", "#include <string>\nstd::string twice(std::string s) { return s + s; }");
    project.realize(&[]);
    let files = project.files("result");
    let [old, new, host] = ["k_sm75", "k_sm80", "host"].map(|name| &files[&format!("lib/lib{name}.so")][..]);
    project.write("dist/notes.txt", "text");
    let wheel = "dist/k-1-py3-none-manylinux2014_x86_64.whl";
    write_wheel(&project, wheel, &[("k/sm75.so", old), ("k/sm80.so", new), ("k/host.so", host), ("k/a.py", b"")]);
    std::os::unix::fs::symlink(".", project.path("dist/loop")).unwrap();
    std::os::unix::fs::symlink(project.path(wheel), project.path("dist/again.whl")).unwrap();

    let ran = project.run(&["inspect", "dist", "--gpu", "8.0", "--json"]);
    let ran = ran.fails(1, &["1 of 2 files fail", "k/sm75.so: does not run", "tagged for glibc 2.17, but k/host.so"]);
    let said = ran.json();
    let verdicts = said["files"].as_array().unwrap().iter().map(|file| file["gpus"]["8.0"]["runs"].clone());
    assert_eq!(json!(Vec::from_iter(verdicts)), json!(["no", "native", "native"]));
    assert_eq!(
        json!([said["gpus"]["8.0"]["runs"], said["machine"], said["glibcxx"], said["manylinux"]]),
        json!(["unknown", "x86_64", "3.4.21", "manylinux_2_24_x86_64"])
    );
    assert!(said["rpath"].as_array().unwrap().contains(&json!("/opt/mine")));
    let allowing = ["inspect", "dist", "--gpu", "7.5", "--gpu", "8.0", "--allow-missing=k/sm"];
    project.run(&allowing).fails(1, &["tagged for glibc 2.17"]);
    std::fs::remove_file(project.path("dist/again.whl")).unwrap();
    let [for_arm, honest] =
        ["aarch64", "x86_64"].map(|tag| project.path(format!("dist/k-1-py3-none-manylinux_2_28_{tag}.whl")));
    std::fs::rename(project.path(wheel), &for_arm).unwrap();
    project.run(&allowing).fails(1, &["tagged for aarch64-linux"]);
    std::fs::rename(for_arm, honest).unwrap();
    project.run(&allowing).ok();
    project.run(&["inspect", "dist", "--gpu", "9.0", "--allow-missing=k/sm"]).fails(1, &["2 of 2 files fail"]);

    let host_only = ["inspect", "result/lib/libk_sm80.so", "result/lib/libhost.so", "--gpu", "8.0"];
    project.run(&host_only).ok();
    project.run(&[&host_only[..], &["--require-device-code"]].concat()).fails(1, &["libhost.so has no device code"]);

    project.write("messy/notes.txt", "text");
    project.run(&["inspect", "messy", "--gpu", "8.0"]).fails(1, &["messy has no binary"]);
    project.write("messy/good.so", new);
    project.write("messy/win.obj", b"\0\0\xff\xff\x01\0\x64\x86");
    project
        .run(&["inspect", "messy", "--gpu", "8.0"])
        .fails(1, &["win.obj: cannot be known: it was compiled with /GL"]);
    project.write("messy/cut.so", &new[..new.len() / 2]);
    let ran = project.run(&["inspect", "messy"]).fails(2, &["cut.so: it is cut short"]);
    assert!(ran.stdout.contains("good.so"));
}

#[test]
fn a_wheel_that_claims_to_be_huge_is_not_unpacked() {
    let project = Project::empty();
    write_wheel(&project, "bomb.whl", &[("bomb.so", &[&b"\x7fELF"[..], &[0; 1 << 13]].concat())]);
    let mut bytes = std::fs::read(project.path("bomb.whl")).unwrap();
    let entry = bytes.windows(4).position(|window| window == b"PK\x01\x02").unwrap();
    bytes[entry + 24..entry + 28].copy_from_slice(&(3u32 << 30).to_le_bytes());
    project.write("bomb.whl", &bytes);
    project.run(&["inspect", "bomb.whl"]).fails(2, &["bomb.whl/bomb.so", "decompression bomb"]);
    bytes[entry + 24..entry + 28].copy_from_slice(&100u32.to_le_bytes());
    project.write("bomb.whl", &bytes);
    project.run(&["inspect", "bomb.whl"]).fails(2, &["bomb.whl/bomb.so"]);
}

#[test]
fn the_lock_holds_the_driver_against_the_gpus() {
    let project = Project::with("12.9", "8.0,12.0", "driver = '535'\n");
    project.run(&["lock"]).ok();
    project.edit("cudabuild.toml", "8.0,", "");
    project.run(&["lock"]).fails(2, &["none of these GPUs works with driver 535", "Blackwell needs driver 570"]);
    project
        .run(&["lock", "--capabilities", "7.0", "--set", "cuda.driver='590'"])
        .fails(2, &["Volta ends at driver 580"]);
    project.make_lock_a_released_one();
    for _ in 0..2 {
        project.run(&["lock"]).ok().says(&["Blackwell needs driver 570", "until `cudabuild lock --update`"]);
    }
}

#[test]
fn doctor_knows_jetsons_and_says_what_it_could_not_check() {
    let mut project = Project::with("12.9", "8.0", "");
    project.run(&["lock"]).ok();
    project.set("PATH", &project.home.path().join("bin").display().to_string());
    let doctor = |gpu: &str| {
        project.write("../bin/nvidia-smi", format!("#!/bin/sh\necho '{gpu}'\n"));
        let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        std::fs::set_permissions(project.path("../bin/nvidia-smi"), executable).unwrap();
        project.run(&["doctor"])
    };
    assert!(doctor("8.0, 535.104.05, NVIDIA A100").ok().stdout.ends_with("No problems found.\n"));
    doctor("8.7, 540.4.0, Orin (nvgpu)").fails(1, &["needs JetPack 7.2 for this lock", "cuda.driver = \"560\""]);
    let said = doctor("").ok().stdout;
    assert!(said.contains("Not checked: whether anything runs here") && !said.contains("No problems"), "{said}");
}

#[test]
fn plain_code_with_the_same_kernel_is_not_taken_for_a_device_link() {
    let settings = "deps = ['hopper']\nforward-compat = false\n\
        [targets.hopper]\nkind = 'object'\nsources = ['k.cu']\nrdc = true\ncapabilities = ['9.0']\nonly-capabilities = ['9.0']";
    let project = Project::single("static-library", settings, KERNEL);
    project.realize(&["k"]);
    project.run(&["inspect", "result/lib/libk.a", "--gpu", "8.0"]).fails(1, &["sm_90"]);
}
