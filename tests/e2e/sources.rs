//! NVIDIA's archives, wheels and installed folders.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::Digest;

use crate::server::*;
use crate::support::*;

const PROGRAM: &str = "[targets.k]\nkind = 'executable'\nsources = ['k.cu']\nlto = true\n";
const MAIN: &str = "#include <cstdio>\n#include <cuda/std/array>\n__global__ void k() {}\nint main() { int v; cudaRuntimeGetVersion(&v); printf(\"%d\", CUDART_VERSION); }";

fn wheels(cuda: &str, rest: &str) -> Project {
    let project = Project::empty();
    project
        .write("cudabuild.toml", format!("[cuda]\nversion = '{cuda}'\nsource = 'pypi'\ncapabilities = '8.0'\n{rest}"));
    project
}

/// Serves NVIDIA's real manifests, if they are beside the repository.
fn manifests() -> Option<(Server, PathBuf)> {
    let data = repository().join("../shared/data/redist");
    if !data.is_dir() {
        skip("NVIDIA's manifests are not in ../shared/data");
        return None;
    }
    let folder = data.clone();
    let server = Server::start(move |request| {
        let path = folder.join(request.path.replacen("/redist/", "/", 1).trim_start_matches('/'));
        match std::fs::read_dir(&path) {
            Ok(entries) => Reply::bytes(
                entries
                    .flatten()
                    .map(|entry| format!("<a href='{}'>", entry.file_name().display()))
                    .collect::<String>(),
            ),
            Err(_) => std::fs::read(path).map_or(Reply::status(404), Reply::bytes),
        }
    });
    Some((server, data))
}

fn paths(project: &Project, manifest: &str) -> (Value, Vec<String>) {
    project.write("cudabuild.toml", manifest);
    let resolutions = project.run(&["lock", "--json"]).ok().json()["resolutions"].clone();
    let lock = project.lock();
    let packages = lock["packages"].as_object().unwrap().values().filter(|package| package["source"] == "nvidia");
    (resolutions, packages.map(|package| package["path"].as_str().unwrap().to_owned()).collect())
}

#[test]
#[ignore = "needs NVIDIA's manifests in ../shared/data/redist"]
fn every_real_manifest_locks() {
    let Some((server, data)) = manifests() else { return };
    let project = Project::empty();
    project.configure(&format!("mirrors.nvidia = '{}'", server.url));
    for file in walkdir::WalkDir::new(&data).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let product = file.path().parent().unwrap().file_name().unwrap().to_str().unwrap();
        let release = file.file_name().to_str().unwrap().trim_start_matches("redistrib_").trim_end_matches(".json");
        let wanted = if product == "cuda" {
            format!("cuda.version = '{release}'\nlibraries.cublas = '*'")
        } else {
            let json: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
            let entry = ["cudnn", "libcutensor", "libcusparse_lt"].iter().find_map(|name| json.get(name)).unwrap();
            format!("libraries.{product} = {}", entry["version"])
        };
        // Windows needs no solve, and the tables' zlib is only for Linux's cuDNN.
        let head = "project.platforms = ['x86_64-windows']\ncuda.source = 'nvidia'\ntables.library.cudnn.needs = []";
        let _ = std::fs::remove_file(project.path("cudabuild.lock"));
        let (_, paths) = paths(&project, &format!("{head}\n{wanted}"));
        assert!(
            paths.iter().any(|path| path.starts_with(product) && path.contains("windows-x86_64")),
            "{product} {release}"
        );
        assert!(server.paths().contains(&format!("/{product}/redist/redistrib_{release}.json")), "{product} {release}");
    }
}

#[test]
#[ignore = "needs NVIDIA's manifests in ../shared/data/redist"]
fn jetsons_and_servers_take_their_own_archives() {
    let Some((server, _)) = manifests() else { return };
    let project = Project::empty();
    project.configure(&format!("mirrors.nvidia = '{}'", server.url));
    let arm = |cuda: &str, capabilities: &str| {
        let manifest = format!(
            "project.platforms = ['aarch64-linux']\ncuda = {{ source = 'nvidia', version = '{cuda}', capabilities = '{capabilities}' }}\nlibraries.cudnn = '*'"
        );
        let (_, paths) = paths(&project, &manifest);
        ["linux-aarch64", "linux-sbsa"].map(|name| paths.iter().any(|path| path.contains(name)))
    };
    assert_eq!(
        [arm("12.6", "8.7"), arm("12.6", "9.0"), arm("13.0", "8.7,11.0,9.0")],
        [[true, false], [false, true], [false, true]]
    );

    let (resolutions, _) = paths(&project, "cuda.jetpack = '6.1'\nlibraries.cudnn = '*'");
    assert_eq!(
        [&resolutions[0]["cuda"], &resolutions[0]["cudnn"], &resolutions[0]["redist"]],
        ["12.6.3", "9.3.0.75", "linux-aarch64"]
    );
    // A mirror may have no ARM gcc as old as this CUDA needs.
    let oldest = "cuda.jetpack = '6.0'\nlibraries.cudnn = '*'\ntables.cuda.'12.2'.gcc = '<=13'";
    assert_eq!(paths(&project, oldest).0[0]["cudnn"], "8.9.5.30");
    let dated = "project = { platforms = ['x86_64-windows'], exclude-newer = 2023-05-20 }\ncuda.source = 'nvidia'\n\
        libraries.cudnn = '*'\ntables.library.cudnn.needs = []";
    assert_eq!(paths(&project, dated).0[0]["cudnn"], "8.9.1.23");
    let (resolutions, paths) = paths(
        &project,
        "project.platforms = ['x86_64-linux', 'ppc64le-linux']\ncuda = { source = 'nvidia', version = '11.4' }\nlibraries.cudnn = '*'",
    );
    assert_eq!((&resolutions[0]["cudnn"], &resolutions[1]["redist"]), (&json!("8.3.2.44"), &json!("linux-ppc64le")));
    assert!(
        paths.iter().any(|path| path.starts_with("redist/cudnn/v8.3.2/"))
            && !project.text("cudabuild.lock").contains("127.0.0.1")
    );
}

/// Packs parts of a real toolkit as NVIDIA does, and returns the manifest's entry.
fn pack(mirror: &Path, toolkit: &Path, component: &str, parts: &[&str]) -> Value {
    let name = format!("{component}-linux-x86_64-13.0.88-archive");
    let mut archive = tar::Builder::new(Vec::new());
    archive.follow_symlinks(false);
    for part in parts {
        archive.append_dir_all(format!("{name}/{part}"), toolkit.join(part)).unwrap();
    }
    let mut bytes = archive.into_inner().unwrap();
    if bytes.len() < 100 << 20 && component == "cuda_cudart" {
        bytes = liblzma::encode_all(bytes.as_slice(), 0).unwrap();
    }
    let path = format!("{component}/linux-x86_64/{name}.tar.xz");
    std::fs::create_dir_all(mirror.join(&path).parent().unwrap()).unwrap();
    std::fs::write(mirror.join(&path), &bytes).unwrap();
    let file = json!({ "relative_path": path, "sha256": hex::encode(sha2::Sha256::digest(&bytes)), "size": bytes.len().to_string() });
    json!({ "version": "13.0.88", "linux-x86_64": file })
}

#[test]
fn nvidias_layout_and_a_folder_give_what_the_wheels_give() {
    needs!("python3");
    let from_wheels = wheels("13.0", PROGRAM);
    from_wheels.write("k.cu", MAIN);
    assert_eq!(from_wheels.run(&["run"]).ok().stdout, "13000");
    let toolkit = from_wheels.fetched("toolchain").join("cuda");

    let project = from_wheels.clone_files();
    let mirror = project.home.path().join("mirror");
    let redist = mirror.join("cuda/redist");
    let manifest = json!({
        "cuda_nvcc": pack(&redist, &toolkit, "cuda_nvcc", &["bin"]),
        "libnvvm": pack(&redist, &toolkit, "libnvvm", &["nvvm", "lib"]),
        "cuda_cudart": pack(&redist, &toolkit, "cuda_cudart", &["include"]),
    });
    std::fs::write(redist.join("redistrib_13.0.2.json"), manifest.to_string()).unwrap();
    let server = Server::start(move |request| Reply::file(&mirror, request));
    project.configure_only(&format!("mirrors.nvidia = '{}'", server.url));
    project.edit("cudabuild.toml", "'pypi'", "'nvidia'");
    project.realize(&[]);
    assert_eq!(project.result(), from_wheels.result());

    project.edit("cudabuild.toml", "'nvidia'", &format!("{{ path = {toolkit:?} }}"));
    project.realize(&[]);
    assert_eq!(project.result(), from_wheels.result());
}

#[test]
#[ignore = "slow: downloads the newest nvcc, and compares every kind of compile with it"]
fn the_split_equals_nvcc_on_the_newest_wheel() {
    needs!("python3");
    crate::split::compare_all(&wheels("*", crate::split::OBJECT));
}

#[test]
#[ignore = "takes three releases of cuDNN, about 10 GB"]
fn cudnn_comes_from_each_source() {
    needs!("python3");
    let project = Project::with_real_cudnn();
    assert_eq!(project.realize(&["--all-variants", "--locked"]).json()["outputs"].as_object().unwrap().len(), 3);
    let prints = |folder: &str, version: &str| {
        let said = run(&mut project.program(project.path(folder).join("bin/cudnn-version"))).ok().stdout;
        assert_eq!(said, format!("compiled against cuDNN {version}\nrunning with cuDNN {version}\n"));
    };
    [("result", "9.10.2"), ("result-cudnn8", "8.9.7"), ("result-wheels", "9.20.0")]
        .into_iter()
        .for_each(|(folder, version)| prints(folder, version));

    // A local copy, beside a toolkit given by path.
    let places = project.run(&["fetch", "--json", "--variant", "wheels"]).ok().json();
    let place = |name: &str| Path::new(places[name].as_str().unwrap());
    let copy = "mkdir -p ../cudnn/include ../cudnn/lib && cp \"$0\"/include/cudnn* ../cudnn/include && cp -P \"$0\"/lib/libcudnn.so* \"$0\"/lib/libcudnn_graph* ../cudnn/lib";
    run(project.program("sh").args(["-c", copy]).arg(place("libraries/cudnn"))).ok();
    project.write(
        "overlays/local.toml",
        format!(
            "cuda = {{ version = '13', source.path = {:?} }}\nlibraries.cudnn.path = '../cudnn'",
            place("toolchain").join("cuda")
        ),
    );
    project.realize(&["--overlay", "local"]);
    prints("result", "9.20.0");
    let header = project.text("../cudnn/include/cudnn_version.h");
    std::fs::remove_file(project.path("../cudnn/include/cudnn_version.h")).unwrap();
    project.write("../cudnn/include/cudnn_version.h", header + "#warning patched\n");
    project.run(&["realize", "--overlay", "local", "--locked"]).fails(1, &["out of date"]);
    project
        .realize(&["--overlay", "local", "--set", "targets.*.cxx-flags=['-Wsystem-headers']"])
        .says(&["other content", "patched"]);
}

#[test]
fn a_release_newer_than_the_tables_locks_with_a_warning() {
    needs!("python3");
    let project = Project::with("12.9", "8.0", "[libraries]\ncudnn.path = '../cudnn'");
    let version = "#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 99\n#define CUDNN_PATCHLEVEL 0\n";
    project.write("../cudnn/include/cudnn_version.h", version);
    project.run(&["lock"]).ok().says(&["cuDNN 9.99.0 is not in the compatibility tables"]);
    let project = Project::with("12.9", "8.0", "[libraries]\ncudnn = { version = '9.10', source = 'pypi' }");
    project.run(&["lock"]).ok();
    assert!(
        ["nvidia_cudnn_cu12-9.10", "nvidia_cublas_cu12-12.9", "cuda-nvcc-tools-12.9"]
            .iter()
            .all(|name| project.text("cudabuild.lock").contains(name))
    );
}
