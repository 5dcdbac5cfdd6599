//! Windows' packages and binaries as Linux reads them. The modules run `cudabuild.exe`, and `.ci/windows` starts them.

mod commands;
mod develop;
mod sources;
mod store;
mod wine;

use std::io::Write;
use std::path::PathBuf;

use crate::support::*;

const MANIFEST: &str = "project.platforms = ['x86_64-windows']\nlibraries.nvjpeg = '*'\n\
    cuda = { version = '13.0', source = 'pypi', capabilities = ['8.6', '9.0'] }\n";
const NVJPEG: &str = "bin/x64/nvjpeg64_13.dll";

/// NVIDIA's real Windows files, fetched on Linux.
fn toolkit() -> PathBuf {
    static PATH: std::sync::OnceLock<PathBuf> = std::sync::OnceLock::new();
    let fetch = || {
        let project = Project::empty();
        project.write("cudabuild.toml", MANIFEST);
        let places = project.run(&["fetch", "--json"]).ok().json();
        assert_eq!(Vec::from_iter(places.as_object().unwrap().keys()), ["toolkit"]);
        PathBuf::from(places["toolkit"].as_str().unwrap()).canonicalize().unwrap()
    };
    PATH.get_or_init(fetch).clone()
}

/// A repository at `../lib` with all that Windows' files lack, and a manifest that takes it as an input.
fn add_awkward_input(project: &mut Project) {
    for (name, value) in [("COUNT", "1"), ("KEY_0", "protocol.file.allow"), ("VALUE_0", "always")] {
        project.set(&format!("GIT_CONFIG_{name}"), value);
    }
    project.write("../sub/run", "sub\n");
    git(project, "sub", "chmod +x run && ln -s run again && git add -A && git commit -qm one");
    for (name, text) in [
        (".gitattributes", "* text=auto\n*.bat text eol=crlf\n"),
        ("include/k.h", "one\ntwo\n"),
        ("Include/other.h", "other\n"),
        ("GO.bat", "upper\n"),
        ("go.bat", "lower\n"),
        ("tool.sh", "true\n"),
    ] {
        project.write(format!("../lib/{name}"), text);
    }
    let links = "ln -s include/k.h k.h && ln -s tool.sh K.H && ln -s include headers && ln -s ../.. outside";
    let rest = "git submodule -q add ../sub && git add -A && git commit -qm one";
    git(project, "lib", &format!("chmod +x tool.sh && {links} && {rest}"));
    project.add_to_manifest("inputs.lib.git = '../lib'\n");
}

#[test]
fn a_checkout_keeps_the_hash_that_locks_already_hold() {
    needs!("git");
    let mut project = Project::with("12.9", "8.0", "");
    project.write("cudabuild.toml", "cuda = { version = '12.9', capabilities = '8.0' }\n");
    add_awkward_input(&mut project);
    project.run(&["lock"]).ok();
    let lock = project.lock();
    let pinned = &lock["packages"][lock["inputs"]["lib"]["package"].as_str().unwrap()];
    assert_eq!(pinned["sha256"], "fd96e10e1895117d5f7bd03d3c9ac5715861471bfc5856da33e38f5dc5a5a57c");
}

#[test]
fn inspect_reads_dlls_libraries_objects_and_wheels() {
    let (project, toolkit) = (Project::empty(), toolkit());
    let inspect = |path: &str| project.run(&["inspect", "--json", path]).ok().json();
    let dll = std::fs::read(toolkit.join(NVJPEG)).unwrap();
    project.write("k.dll", &dll);
    let found = inspect("k.dll");
    assert_eq!((&found["windows"], &found["machine"]), (&true.into(), &"x86_64".into()));
    assert!(found["manylinux"].is_null() && found["gpus"]["9.0"]["runs"] == "native", "{found}");
    project.run(&["inspect", "k.dll", "--gpu", "7.0"]).fails(1, &["no code for this GPU"]);
    project.run(&["inspect", "k.dll", "--gpu", "9.0", "--platform", "x86_64-linux"]).fails(1, &["Windows, not Linux"]);
    assert!(project.run(&["inspect", "k.dll", "--kernels"]).ok().stdout.contains("nvjpeg::"));

    let mut wheel = zip::ZipWriter::new(std::fs::File::create(project.path("k-win_amd64.whl")).unwrap());
    wheel.start_file("k/_C.pyd", zip::write::SimpleFileOptions::default()).unwrap();
    wheel.write_all(&dll).unwrap();
    wheel.finish().unwrap();
    assert_eq!(inspect("k-win_amd64.whl")["images"], found["images"]);

    let library = std::fs::read(toolkit.join("lib/x64/cudadevrt.lib")).unwrap();
    for (at, member) in object::read::archive::ArchiveFile::parse(&*library).unwrap().members().enumerate() {
        project.write(format!("objects/{at}.obj"), member.unwrap().data(&*library).unwrap());
    }
    project.write("k.lib", &library);
    assert!(
        inspect("k.lib")["images"]["sm_90"]["count"] == 1 && inspect("objects")["images"] == inspect("k.lib")["images"]
    );

    // A program that has nothing to do with CUDA does not make a folder one for Windows.
    project.write("site/launcher.exe", std::fs::read(toolkit.join("bin/bin2c.exe")).unwrap());
    project.write("site/libc.so", std::fs::read("/bin/sh").unwrap());
    assert!(inspect("site")["windows"].is_null() && inspect("site")["manylinux"].is_string());
    project.write("cut.dll", &dll[..dll.len() / 2]);
    project.run(&["inspect", "cut.dll"]).fails(2, &["cut.dll: it is cut short"]);
}
