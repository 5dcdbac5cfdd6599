//! One version of each library, whichever sources and packages ask for it, and pins that stay.

use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::json;
use sha2::Digest;

use crate::server::*;
use crate::support::*;

/// The locked files whose names start with one of `starts`.
fn files(project: &Project, starts: &[&str]) -> Vec<String> {
    let lock = project.lock();
    let names = lock["packages"].as_object().unwrap().keys().map(|id| id.rsplit('/').next().unwrap().to_owned());
    names.filter(|name| starts.iter().any(|start| name.starts_with(start))).collect()
}

#[test]
fn cudnn_takes_the_cublas_that_the_project_pins_from_any_source() {
    needs!("python3");
    for (cudnn, cublas, expected) in [
        ("'pypi'", "{ version = '12.4', source = 'pypi' }", "nvidia_cublas_cu12-12.4"),
        ("'conda-forge'", "{ version = '12.4', source = 'pypi' }", "nvidia_cublas_cu12-12.4"),
        ("'pypi'", "'*'", "libcublas-12.9"),
    ] {
        let libraries = format!("[libraries]\ncudnn = {{ version = '9.10', source = {cudnn} }}\ncublas = {cublas}");
        let project = Project::with("12.9", "8.0", &libraries);
        project.run(&["lock"]).ok();
        let found = files(&project, &["nvidia_cublas", "libcublas-1"]);
        assert!(found.len() == 1 && found[0].starts_with(expected), "{found:?}");
        assert!(project.lock()["resolutions"][0]["libraries"]["cudnn"].to_string().contains(expected));
        project.run(&["lock", "--check", "--offline"]).ok();
    }
}

#[test]
fn no_part_of_condas_cudnn_joins_one_from_a_wheel() {
    needs!("python3");
    let libraries = "[libraries]\ncudnn = { version = '9.10', source = 'pypi' }\nlibcudnn-dev = '*'";
    let project = Project::with("12.9", "8.0", libraries);
    project.run(&["lock"]).ok();
    assert_eq!(files(&project, &["nvidia_cudnn", "libcudnn", "cudnn"]).len(), 1);
    project.run(&["lock", "--check"]).ok();
}

#[test]
fn a_conda_packages_range_on_a_wheel_moves_cuda_or_is_named() {
    needs!("python3");
    let project = Project::empty();
    let libraries =
        "libraries.cusolver = '*'\nlibraries.zlib = '*'\nlibraries.cublas = { version = '12.4', source = 'pypi' }";
    project.write("cudabuild.toml", format!("cuda.version = '12.4|12.9'\n{libraries}"));
    project.run(&["lock"]).ok().says(&["CUDA 12.4"]);
    project.edit("cudabuild.toml", "12.4|", "");
    let said = project.run(&["lock"]).fails(2, &["2 │ libraries.cusolver", "4 │ libraries.cublas", "another source"]);
    assert_eq!(said.stderr.matches('^').count(), "'12.9''*''12.4'".len(), "{}", said.stderr);
}

#[test]
fn nvcc_stays_when_its_release_has_a_newer_one() {
    let project = Project::empty();
    // Without these rows both are known only as 12.9, as every nvcc of a recent release is.
    let unlisted = "[tables.cuda.'12.9'.releases]\n'12.9.0'.nvcc = '12.9.1'\n'12.9.1'.nvcc = '12.9.2'\n\
        '12.9.2'.nvcc = '12.9.2'";
    let nvcc = |settings: &str, arguments: &[&str]| {
        project.write("cudabuild.toml", format!("{settings}\n{unlisted}"));
        project.run(&[&["lock"], arguments].concat()).ok();
        assert_eq!(project.lock()["resolutions"][0]["cuda"], "12.9");
        files(&project, &["cuda-nvcc-tools"]).concat()
    };
    assert!(nvcc("cuda.version = '12.9.0'", &[]).contains("12.9.41"));
    assert!(nvcc("cuda.version = '12.9'\nlibraries.zlib = '*'", &[]).contains("12.9.41"));
    assert!(nvcc("cuda.version = '12.9'\nlibraries.zlib = '*'", &["--update", "zlib", "gcc"]).contains("12.9.41"));
    assert!(nvcc("cuda.version = '12.9'", &["--update", "cuda"]).contains("12.9.86"));
}

struct Wheel {
    name: String,
    bytes: Vec<u8>,
    is_yanked: bool,
}

/// Too large to be downloaded for its metadata, which lies in its middle.
fn wheel(project: &str, version: &str, requires: &str) -> Wheel {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let metadata = format!("Metadata-Version: 2.1\nVersion: {version}\n{requires}").into_bytes();
    for (path, bytes) in [("a", vec![0; 5 << 20]), ("x.dist-info/METADATA", metadata), ("b", vec![0; 4 << 20])] {
        archive.start_file(path, stored).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    let name = format!("nvidia_{project}_cu12-{version}-py3-none-any.whl");
    Wheel { name, bytes: archive.finish().unwrap().into_inner(), is_yanked: false }
}

fn index(wheels: Arc<Mutex<Vec<Wheel>>>, answers_ranges: bool) -> Server {
    Server::start(move |request| {
        let wheels = wheels.lock().unwrap();
        if let Some(project) = request.path.strip_suffix('/') {
            let own = wheels.iter().filter(|one| one.name.starts_with(&project[1..].replace('-', "_")));
            let file = |one: &Wheel| {
                let hashes = json!({ "sha256": hex::encode(sha2::Sha256::digest(&one.bytes)) });
                json!({ "filename": one.name, "url": one.name, "size": one.bytes.len(), "hashes": hashes, "yanked": one.is_yanked })
            };
            return Reply::bytes(json!({ "files": Vec::from_iter(own.map(file)) }).to_string());
        }
        let Some(one) = wheels.iter().find(|one| request.path.ends_with(&one.name)) else { return Reply::status(404) };
        match request.headers.get("range").and_then(|range| range[6..].split_once('-')).filter(|_| answers_ranges) {
            Some((from, to)) => {
                Reply { status: 206, ..Reply::bytes(&one.bytes[from.parse().unwrap()..=to.parse().unwrap()]) }
            }
            None => Reply::bytes(one.bytes.clone()),
        }
    })
}

fn with_index(server: &Server, libraries: &str) -> Project {
    let project = Project::with("12.9", "8.0", &format!("[libraries]\n{libraries}\n"));
    project.configure(&format!("mirrors.pypi = '{}'", server.url));
    project
}

#[test]
fn a_wheels_requirements_count_and_are_read_without_downloading_it() {
    let wheels = Arc::new(Mutex::new(vec![
        wheel("cublas", "12.4.5+cu124", ""),
        wheel("cublas", "12.9.1", ""),
        wheel("cudnn", "9.8.0", "Requires-Dist: nvidia-cublas-cu12>=12.9; sys_platform == 'win32'"),
        wheel("cudnn", "9.9.0", "Requires-Dist: NVIDIA_cublas_cu12 (>=12.8)"),
    ]));
    let server = index(wheels.clone(), true);
    let project = with_index(
        &server,
        "cudnn = { version = '9', source = 'pypi' }\ncublas = { version = '12.4', source = 'pypi' }",
    );
    project.run(&["lock"]).ok().says(&["cublas 12.4.5, cudnn 9.8.0"]);
    let lock = project.text("cudabuild.lock");
    project.edit("cudabuild.toml", "'9'", "'9.9'");
    project
        .run(&["lock"])
        .fails(2, &["nvidia_cudnn_cu12-9.9.0-py3-none-any.whl requires cublas >=12.8", "cudabuild.toml:6"]);
    assert_eq!(project.text("cudabuild.lock"), lock);

    // A pin stays though it is yanked, or published again.
    project.edit("cudabuild.toml", "'9.9'", "'9'");
    project.add_to_manifest("zlib = '*'");
    wheels.lock().unwrap()[2].is_yanked = true;
    wheels.lock().unwrap().push(wheel("cublas", "12.4.5.post1", ""));
    project.run(&["lock"]).ok();
    assert_eq!(files(&project, &["nvidia_cublas_cu12-12.4.5+cu124", "nvidia_cudnn_cu12-9.8.0"]).len(), 2);
    project.run(&["lock", "--update", "cublas"]).ok().says(&["12.4.5+cu124 -> 12.4.5.post1"]);
}

#[test]
fn a_wheel_is_downloaded_for_its_requirements_if_the_index_cannot_tell_them() {
    let wheels = vec![wheel("nccl", "2.0.1", "Requires-Dist: cuda-toolkit>=13")];
    let server = index(Arc::new(Mutex::new(wheels)), false);
    with_index(&server, "nccl.source = 'pypi'").run(&["lock"]).fails(2, &["requires CUDA >=13"]);
}

#[test]
fn a_released_lock_with_two_versions_of_cublas_is_mended() {
    needs!("python3");
    let libraries =
        "[libraries]\ncudnn = { version = '9.10', source = 'pypi' }\ncublas = { version = '12.4', source = 'pypi' }";
    let project = Project::with("12.9", "8.0", libraries);
    project.run(&["lock"]).ok();
    let mut lock = project.lock();
    let id = lock["resolutions"][0]["libraries"]["cublas"]["packages"][0].as_str().unwrap().to_owned();
    let newer =
        |text: String| serde_json::from_str::<serde_json::Value>(&text.replace("12.4.5.8", "12.9.1.4")).unwrap();
    lock["packages"][id.replace("12.4.5.8", "12.9.1.4")] = newer(lock["packages"][&id].to_string());
    let cudnn = &mut lock["resolutions"][0]["libraries"]["cudnn"];
    *cudnn = newer(cudnn.to_string());
    project.write("cudabuild.lock", lock.to_string());
    project.make_lock_a_released_one();
    project.run(&["lock", "--check"]).fails(1, &["both cuBLAS 12.4.5.8 and 12.9.1.4"]);
    project.run(&["lock"]).ok();
    assert_eq!(files(&project, &["nvidia_cublas"]).len(), 1);
}
