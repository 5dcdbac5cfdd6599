//! The commands that are the same on both systems, and those that Windows lacks.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpListener;

use super::wine::{self, cudabuild, linux_path, windows_path};
use super::{MANIFEST, NVJPEG, add_awkward_input, toolkit};
use crate::support::*;

/// Answers `tests/windows/git.rs`, as a user whose git converts line ends.
fn relay_git(project: &mut Project) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    project.set("GIT_RELAY", &listener.local_addr().unwrap().to_string());
    project.write("../gitconfig", "[core]\nautocrlf = true\neol = crlf\nfilemode = false\n");
    let (settings, variables) = (project.home.path().join("gitconfig"), project.env.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut call = String::new();
            stream.read_to_string(&mut call).unwrap();
            let mut words =
                call.split('\0').map(|word| if word.starts_with("Z:") { linux_path(word) } else { word.into() });
            let mut git = std::process::Command::new("git");
            git.current_dir(words.next().unwrap()).args(words).envs(&variables).env("GIT_CONFIG_GLOBAL", &settings);
            let output = git.output().unwrap();
            let said = if output.status.success() { output.stdout } else { output.stderr };
            stream.write_all(&[&[u8::from(!output.status.success())], &said[..]].concat()).unwrap();
        }
    });
}

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn a_lock_is_the_same_bytes_on_both_systems() {
    let manifest = MANIFEST.replace("['x86_64-windows']", "['x86_64-linux', 'x86_64-windows']");
    let Some(mut project) = wine::project(&manifest) else { return };
    add_awkward_input(&mut project);
    relay_git(&mut project);
    project.run(&["lock"]).ok();
    let from_linux = project.text("cudabuild.lock");
    std::fs::remove_file(project.path("cudabuild.lock")).unwrap();
    project.write("cudabuild.toml", project.text("cudabuild.toml").replace('\n', "\r\n"));
    cudabuild(&project, &["lock"]).ok().says(&["Windows cannot hold every name", "go.bat"]);
    assert_eq!(project.text("cudabuild.lock"), from_linux);

    let checked_out = from_linux.replace('\n', "\r\n");
    project.write("cudabuild.lock", &checked_out);
    cudabuild(&project, &["lock", "--check"]).ok();
    for platform in ["x86_64-linux", "x86_64-windows"] {
        for command in [&["flags"][..], &["sbom"], &["show"], &["why", "cuda"], &["versions"], &["lock", "--json"]] {
            let arguments = [command, &["--platform", platform]].concat();
            assert_eq!(cudabuild(&project, &arguments).ok().stdout, project.run(&arguments).ok().stdout, "{command:?}");
        }
    }
    assert_eq!(project.text("cudabuild.lock"), checked_out);

    // Nothing is lost on Windows, though its directory cannot show all of it.
    cudabuild(&project, &["store", "verify"]).ok();
    cudabuild(&project, &["store", "export", "inputs.tar", "--platform", "ppc64le-linux"]).ok();
    project.store = project.home.path().join("another store");
    assert!(project.run(&["store", "import", "inputs.tar"]).ok().stdout.contains("1 packages"));
}

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn every_command_works_or_says_to_use_wsl2() {
    let Some(project) = wine::project("") else { return };
    let commands = |help: String| -> Vec<String> {
        let lines = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
        lines.filter_map(|line| Some(line.strip_prefix("  ")?.split(' ').next()?.to_owned())).collect()
    };
    let here = commands(cudabuild(&project, &["--help"]).ok().stdout);
    let lacking = commands(project.run(&["--help"]).ok().stdout).into_iter().filter(|one| !here.contains(one));
    for command in lacking.filter(|one| !one.is_empty()).chain(["realize", "wheel"].map(String::from)) {
        cudabuild(&project, &[&command, "--keep-going", "k"])
            .fails(2, &[&format!("`{command}` needs Linux"), "use WSL2"]);
    }

    std::fs::remove_file(project.path("cudabuild.toml")).unwrap();
    project.write("src/deep/main.cu", "#include \"k.cuh\"\r\n#include <cudnn.h>\r\nint main() {}\r\n");
    project.write("include/k.cuh", KERNEL);
    project.run(&["init"]).ok();
    let from_linux = project.text("cudabuild.toml");
    std::fs::remove_file(project.path("cudabuild.toml")).unwrap();
    cudabuild(&project, &["init"]).ok().says(&["cudabuild run (in WSL2)"]);
    assert_eq!(project.text("cudabuild.toml"), from_linux);
}

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn inspect_agrees_with_cuobjdump_on_nvidias_files() {
    let Some(project) = wine::project("") else { return };
    let download = "-m pip download -q --no-deps --only-binary=:all: --platform win_amd64 nvidia-cuda-cuobjdump";
    run(project.program("python3").args(download.split(' '))).ok();
    let wheel = project.files("").into_iter().find(|(name, _)| name.ends_with(".whl")).unwrap().1;
    zip::ZipArchive::new(std::io::Cursor::new(wheel)).unwrap().extract(&project.root).unwrap();
    for file in [NVJPEG, "lib/x64/cudadevrt.lib"].map(|file| toolkit().join(file)) {
        let path = windows_path(&file);
        let dump =
            |flag| run(&mut wine::program(&project, &[r"nvidia\cu13\bin\cuobjdump.exe", "-all", flag, &path])).stdout;
        let mut theirs = BTreeMap::<String, u64>::new();
        for (flag, kind) in [("-lelf", "sm"), ("-lptx", "compute")] {
            for arch in dump(flag).lines().filter_map(|line| line.rsplit_once("sm_")?.1.split('.').next()) {
                *theirs.entry(format!("{kind}_{arch}")).or_default() += 1;
            }
        }
        let found = cudabuild(&project, &["inspect", "--json", &path]).ok().json();
        let images = found["images"].as_object().unwrap().iter();
        let ours = BTreeMap::from_iter(images.map(|(name, image)| (name.clone(), image["count"].as_u64().unwrap())));
        assert!(ours.len() > 5 && ours == theirs, "{ours:?}\n{theirs:?}");
        assert_eq!(project.run(&["inspect", "--json", file.to_str().unwrap()]).ok().json()["gpus"], found["gpus"]);
    }
}

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn inspect_expands_the_wildcards_that_the_shell_leaves() {
    let Some(project) = wine::project("") else { return };
    for (name, arch) in [("out [1]/a.ptx", 75), ("out [1]/B.PTX", 86), ("out [1]/c.txt", 90), ("out 1/d.ptx", 90)] {
        project.write(name, format!(".version 8.0\n.target sm_{arch}\n.visible .entry k() {{ ret; }}\n"));
    }
    let absolute = windows_path(project.path("out [1]/?.ptx"));
    for pattern in [r"out [1]\*.ptx", r".\OUT [1]/*.ptx", &absolute] {
        let found = cudabuild(&project, &["inspect", "--json", pattern]).ok().json();
        assert_eq!(found["ptx"], serde_json::json!(["compute_75", "compute_86"]), "{pattern}");
    }
    cudabuild(&project, &["inspect", r"out [1]\*.ptx", "*.dll"])
        .fails(2, &["cannot inspect *.dll: no file matches it"]);
}
