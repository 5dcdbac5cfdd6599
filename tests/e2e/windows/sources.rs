//! A few of the wheels' files, packed as NVIDIA's archives and as conda-forge's packages are.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use sha2::Digest;

use super::{toolkit, wine};
use crate::server::*;
use crate::support::*;

const COMPILER: [&str; 3] = ["bin/nvcc.exe", "bin/nvcc.profile", "include/crt/host_config.h"];
const RUNTIME: [&str; 3] = ["include/cuda.h", "include/cuda_runtime_api.h", "lib/x64/cudart.lib"];

/// Returns the archive's hash and size.
fn publish(path: &Path, bytes: &[u8]) -> (String, usize) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, bytes).unwrap();
    (hex::encode(sha2::Sha256::digest(bytes)), bytes.len())
}

fn nvidias(mirror: &Path, component: &str, files: &[&str]) -> Value {
    let name = format!("{component}-windows-x86_64-13.0.88-archive");
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for file in files {
        archive.start_file(format!("{name}/{file}"), stored).unwrap();
        archive.write_all(&std::fs::read(toolkit().join(file)).unwrap()).unwrap();
    }
    let path = format!("{component}/windows-x86_64/{name}.zip");
    let (sha256, size) = publish(&mirror.join("cuda/redist").join(&path), archive.finish().unwrap().get_ref());
    json!({ "version": "13.0.88", "windows-x86_64": { "relative_path": path, "sha256": sha256, "size": size } })
}

fn condas(mirror: &Path, name: &str, version: &str, files: &[&str], depends: &[&str]) -> (String, Value) {
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_path_with_name(toolkit().join("bin/nvcc.profile"), format!("info/{name}")).unwrap();
    for file in files {
        archive.append_path_with_name(toolkit().join(file), format!("Library/{}", file.replace("x64/", ""))).unwrap();
    }
    let file = format!("{name}-{version}-0.tar.bz2");
    let (sha256, size) = publish(&mirror.join("win-64").join(&file), &archive.into_inner().unwrap());
    let record = json!({
        "name": name, "version": version, "build": "0", "build_number": 0, "subdir": "win-64", "depends": depends,
        "sha256": sha256, "size": size,
    });
    (file, record)
}

/// A project on CUDA 13.0.2, from a mirror of `source`.
pub fn with_small_toolkit(source: &str) -> Option<(Project, Server)> {
    let project =
        wine::project(&format!("cuda = {{ version = '13.0.2', source = '{source}', capabilities = '8.6' }}\n"))?;
    let mirror = project.home.path().join("mirror");
    if source == "nvidia" {
        let components = [("cuda_nvcc", COMPILER), ("cuda_cudart", RUNTIME)];
        let mut manifest = Value::from_iter(components.map(|(name, files)| (name, nvidias(&mirror, name, &files))));
        manifest["release_date"] = "2025-10-09".into();
        publish(&mirror.join("cuda/redist/redistrib_13.0.2.json"), manifest.to_string().as_bytes());
    } else {
        let packages = Value::from_iter([
            condas(&mirror, "cuda-nvcc-tools", "13.0.88", &COMPILER, &[]),
            condas(&mirror, "cuda-nvcc-impl", "13.0.88", &[], &["cuda-cudart-dev"]),
            condas(&mirror, "cuda-cudart-dev", "13.0.96", &RUNTIME, &[]),
            condas(&mirror, "cuda-cudart", "13.0.96", &[], &[]),
            condas(&mirror, "cuda-version", "13.0", &[], &[]),
        ]);
        publish(&mirror.join("win-64/repodata.json"), json!({ "packages": packages }).to_string().as_bytes());
        publish(&mirror.join("noarch/repodata.json"), br#"{ "packages": {} }"#);
    }
    let server = Server::start(move |request| Reply::file(&mirror, request));
    project.configure_only(&format!("mirrors.{source} = '{}'", server.url));
    Some((project, server))
}

#[track_caller]
fn assert_is_as_installed(project: &Project) {
    let root = wine::fetched(project, "toolkit");
    for file in COMPILER.iter().chain(&RUNTIME) {
        assert!(std::fs::read(root.join(file)).unwrap() == std::fs::read(toolkit().join(file)).unwrap(), "{file}");
    }
    assert!(wine::develop(project, &["find-cuda"]).ok().stdout.starts_with("86 "));
}

#[test]
#[ignore = "needs Wine: .ci/windows"]
fn each_source_gives_the_installers_layout() {
    for source in ["nvidia", "conda-forge"] {
        let Some((project, _server)) = with_small_toolkit(source) else { return };
        assert_is_as_installed(&project);
    }
    let Some(project) = wine::project("cuda = { source = { path = '..\\CUDA v13' }, capabilities = '8.6' }") else {
        return;
    };
    for file in COMPILER.iter().chain(&RUNTIME) {
        project.write(format!("../CUDA v13/{file}"), std::fs::read(toolkit().join(file)).unwrap());
    }
    assert_is_as_installed(&project);
}
