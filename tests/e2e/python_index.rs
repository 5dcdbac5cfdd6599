//! torch in the lock, and Python package indexes, against a small index on loopback.

mod settings;

use std::collections::BTreeMap;
use std::io::Write;

use base64::Engine;
use serde_json::{Value, json};
use sha2::Digest;

use crate::server::{Reply, Request, Server};
use crate::support::*;

type Files = BTreeMap<String, Vec<u8>>;

const CMAKE: &str =
    "set(TORCH_CXX_FLAGS \"-D_GLIBCXX_USE_CXX11_ABI=0\")\nset_target_properties(torch PROPERTIES CXX_STANDARD 20)";
const OBJECT: &str = "[targets.o]\nkind = 'object'\nsources = ['o.cpp']\ndeps = ['torch']\n";
const SOURCE: &str = "#include <torch/all.h>\nstatic_assert(FROM_CUSPARSE == 1258 && __cplusplus == 202002 && !_GLIBCXX_USE_CXX11_ABI);\n";

/// It is too large to be simply downloaded.
pub fn wheel(name: &str, requires: &[&str], files: &[(&str, &str)]) -> (String, Vec<u8>) {
    let stem = name.splitn(3, '-').take(2).collect::<Vec<_>>().join("-");
    let metadata: String = requires.iter().map(|one| format!("Requires-Dist: {one}\n")).collect();
    let mut all: Vec<(String, Vec<u8>)> =
        files.iter().map(|(path, text)| (path.to_string(), text.as_bytes().to_vec())).collect();
    all.push(("large/lib/libunused.so".to_owned(), vec![0; 9 << 20]));
    all.push((format!("{stem}.dist-info/METADATA"), format!("Metadata-Version: 2.1\n{metadata}").into_bytes()));
    let hash = |bytes: &[u8]| base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(sha2::Sha256::digest(bytes));
    let record: String =
        all.iter().map(|(path, bytes)| format!("{path},sha256={},{}\n", hash(bytes), bytes.len())).collect();
    all.push((format!("{stem}.dist-info/RECORD"), format!("{record}{stem}.dist-info/RECORD,,\n").into_bytes()));
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (path, bytes) in all {
        archive
            .start_file(path, zip::write::SimpleFileOptions::DEFAULT.compression_method(zip::CompressionMethod::Stored))
            .unwrap();
        archive.write_all(&bytes).unwrap();
    }
    (format!("{name}.whl"), archive.finish().unwrap().into_inner())
}

/// `mark` makes the wheels new to the stores that tests share.
fn wheels(mark: &str) -> Files {
    let torch = |name: &str, requires: &[&str]| {
        let header = format!("#include <cusparse.h>\n// {mark}\n");
        wheel(
            name,
            requires,
            &[
                ("torch/share/cmake/Torch/TorchConfig.cmake", CMAKE),
                ("torch/include/torch/csrc/api/include/torch/all.h", &header),
            ],
        )
    };
    let cusparse = |version: &str, number: u32| {
        let header = format!("#define FROM_CUSPARSE {number}\n// {mark}\n");
        wheel(
            &format!("nvidia_cusparse_cu12-{version}-py3-none-manylinux2014_x86_64"),
            &[],
            &[("nvidia/cusparse/include/cusparse.h", &header)],
        )
    };
    let for_12 = [
        "nvidia-cuda-runtime-cu12==12.9.79",
        "nvidia-cusparse-cu12==12.5.8; platform_system == 'Linux'",
        "nvidia-cusparselt-cu12==0.7.1",
    ];
    Files::from([
        torch("torch-2.8.0+cu129-cp312-cp312-manylinux_2_28_x86_64", &for_12),
        torch("torch-2.12.0-cp312-cp312-manylinux_2_28_x86_64", &["nvidia-cuda-runtime==13.0.96"]),
        torch("torch-2.7.0+cpu-cp312-cp312-manylinux_2_28_x86_64", &[]),
        cusparse("12.5.8", 1258),
        cusparse("12.5.10", 12510),
    ])
}

/// Serves `/json/`, `/html/` and the files. `/moved/` redirects to `/html/`, whose links are relative.
fn answer(files: &Files, request: &Request) -> Reply {
    let parts: Vec<&str> = request.path.split('/').collect();
    let of_project = || files.iter().filter(|(name, _)| name.split('-').next() == Some(&parts[2].replace('-', "_")));
    let hash = |bytes: &[u8]| hex::encode(sha2::Sha256::digest(bytes));
    match parts[1] {
        "json" => {
            let file = |(name, bytes): (&String, &Vec<u8>)| {
                json!({
                    "filename": name, "url": format!("/files/{name}"), "hashes": { "sha256": hash(bytes) }, "size": bytes.len(),
                    "upload-time": "2025-08-01T00:00:00Z",
                })
            };
            Reply::bytes(json!({ "files": Vec::from_iter(of_project().map(file)) }).to_string())
        }
        "html" => {
            let link = |(name, bytes): (&String, &Vec<u8>)| {
                format!("<a href='../../files/{}#sha256={}'></a>", name.replace('+', "%2B"), hash(bytes))
            };
            Reply::bytes(of_project().map(link).collect::<String>())
        }
        "moved" => Reply { location: Some(format!("/html/{}/", parts[3])), ..Reply::status(302) },
        _ => match (files.get(&parts[2].replace("%2B", "+")), request.headers.get("range")) {
            (None, _) => Reply::status(404),
            (Some(bytes), None) => Reply::bytes(bytes.clone()),
            (Some(bytes), Some(range)) => {
                let (from, to) = range.trim_start_matches("bytes=").split_once('-').unwrap();
                Reply { status: 206, ..Reply::bytes(&bytes[from.parse().unwrap()..=to.parse().unwrap()]) }
            }
        },
    }
}

fn with_index(rest: &str) -> (Project, Server) {
    let mut project = Project::with("12.9", "8.0", rest);
    let files = wheels(&project.home.path().display().to_string());
    let server = Server::start(move |request| answer(&files, request));
    project.set("PIP_INDEX_URL", &format!("{}/json", server.url));
    project.configure_only("");
    project.write("o.cpp", SOURCE);
    (project, server)
}

fn whole_downloads(server: &Server) -> usize {
    let is_whole =
        |one: &&Request| one.method == "GET" && one.path.ends_with(".whl") && !one.headers.contains_key("range");
    server.requests.lock().unwrap().iter().filter(is_whole).count()
}

#[test]
fn torch_binds_cuda_its_libraries_and_its_flags_with_no_wheel_downloaded() {
    let (project, server) = with_index(&format!("[libraries]\ntorch = '2.8'\ncusparse = '*'\n{OBJECT}"));
    // cuSPARSELt does not run on 7.5, but torch does.
    project.edit("cudabuild.toml", "version = \"12.9\"\ncapabilities = \"8.0\"", "capabilities = '7.5'");
    project.realize(&[]);
    let lock = project.lock();
    let locked = &lock["resolutions"][0];
    assert_eq!(
        [&lock["version"], &locked["cuda"], &locked["libraries"]["cusparse"]["version"]],
        [&json!(2), &json!("12.9.1"), &json!("12.5.8")]
    );
    for (name, reason) in [
        ("cuda", "torch 2.8.0 is built for CUDA 12.9"),
        ("cusparse", "torch 2.8.0 requires nvidia-cusparse-cu12==12.5.8"),
    ] {
        assert!(project.run(&["why", name]).ok().stdout.contains(reason), "{name}");
    }
    project.run(&["lock", "--check", "--offline"]).ok();
    assert_eq!(whole_downloads(&server), 0);

    project.edit("cudabuild.toml", &format!("torch = '2.8'\ncusparse = '*'\n{OBJECT}"), "");
    project.run(&["lock"]).ok();
    assert_eq!(project.lock()["version"], 1);
}

#[test]
fn a_clash_with_torch_is_said_in_the_manifests_terms() {
    let (project, server) = with_index("[tools]\npython = '3.12'\n[libraries]\ntorch = '2.8'\n");
    for (sets, words) in [
        (
            "libraries.torch='2.12'",
            &["torch 2.12.0 is built for CUDA 13.0, and the project asks for CUDA 12.9", "cudabuild.toml:2", "`index`"]
                [..],
        ),
        (
            "libraries.torch='2.12' cuda.version='*' cuda.capabilities='6.1'",
            &["cannot compile for capability 6.1", "torch 2.12.0 is built for CUDA 13.0"],
        ),
        ("tools.python='3.13'", &["torch 2.8 has no wheel for Python 3.13", "cudabuild.toml:7", "one of 3.12"]),
        ("host.glibc='2.17'", &["torch 2.8 does not run on glibc 2.17", "glibc = \"2.28\""]),
        ("libraries.torch='2.7'", &["torch 2.7.0+cpu for x86_64-linux is built without CUDA"]),
        ("libraries.torch='3'", &["the index has no torch 3", "2.12.0, 2.8.0+cu129"]),
        ("libraries.cusparse='12.5.10'", &["torch 2.8.0+cu129 requires cusparse ==12.5.8"]),
        ("libraries.torch.index='http://me:secret@127.0.0.1/'", &["would record the password", "[credentials]"]),
    ] {
        let arguments = Vec::from_iter(["lock"].into_iter().chain(sets.split(' ').flat_map(|one| ["--set", one])));
        assert!(!project.run(&arguments).fails(2, words).stderr.contains("secret"));
    }
    assert_eq!(whole_downloads(&server), 0);
}

#[test]
fn every_form_of_an_index_gives_the_same_lock() {
    let (mut project, server) = with_index("[libraries]\ntorch = '2.8'\n");
    let mut locks = Vec::new();
    for form in ["json", "html", "moved/deeper"] {
        project.set("PIP_INDEX_URL", &format!("{}/{form}", server.url));
        let dated = project.run(&["lock", "--dry-run", "--set", "project.exclude-newer=2099-01-01"]);
        _ = if form == "json" { dated.ok() } else { dated.fails(2, &["`exclude-newer` is set", "does not say when"]) };
        project.run(&["lock", "--update"]).ok();
        locks.push(project.text("cudabuild.lock"));
        std::fs::remove_file(project.path("cudabuild.lock")).unwrap();
    }
    assert!(locks.iter().all(|lock| *lock == locks[0]) && !locks[0].contains("\"size\": 0"));
}

#[test]
fn a_named_index_is_locked_and_fetched_from() {
    let (mut project, server) = with_index(OBJECT);
    project.add_to_manifest(&format!("[libraries]\ntorch = {{ version = '2.8', index = '{}/html/' }}\n", server.url));
    let empty = Server::start(|_| Reply::status(404));
    project.set("PIP_INDEX_URL", &empty.url);
    project.realize(&[]);
    let lock = project.lock();
    let wheels = lock["packages"].as_object().unwrap().values().filter(|one| one["source"] == "pypi");
    assert_eq!(
        Vec::from_iter(wheels.map(|one| one["index"].clone())),
        vec![Value::from(format!("{}/html", server.url)); 2]
    );
}

#[test]
fn a_wheel_is_locked_and_fetched_with_no_python() {
    let (mut project, _server) = with_index("[libraries]\ntorch = '2.8'\n");
    project.set("PATH", "/nonexistent");
    assert!(project.fetched("libraries/torch").read_dir().unwrap().next().is_some());
}

#[test]
fn a_part_of_a_wheel_is_held_to_the_lock() {
    let (mut project, _server) = with_index(&format!("[libraries]\ntorch = '2.8'\n{OBJECT}"));
    project.run(&["lock"]).ok();
    let honest = wheels(&project.home.path().display().to_string());
    // This index still claims the locked hashes, but one header differs.
    let changed = Server::start(move |request| {
        let mut reply = answer(&honest, request);
        if let Some(at) = memchr::memmem::find(&reply.body, b"FROM_CUSPARSE 1258") {
            reply.body[at] = b'X';
        }
        reply
    });
    project.set("PIP_INDEX_URL", &format!("{}/json", changed.url));
    project.run(&["realize", "--locked"]).fails(1, &["is corrupt", "nvidia_cusparse"]);

    let installed = ".venv/lib/python3.12/site-packages/nvidia/cusparse/include/cusparse.h";
    let header = format!("#define FROM_CUSPARSE 1258\n// {}\n", project.home.path().display());
    project.write(installed, header.replace("1258", "1259"));
    project.run(&["realize", "--locked"]).fails(1, &["is corrupt"]);
    project.write(installed, header);
    project.realize(&["--locked"]).says(&["the headers of nvidia-cusparse-cu12 12.5.8 from a Python environment"]);
}

#[test]
fn the_driver_of_torchs_own_cudnn_counts() {
    let mut project = Project::with("12.9", "8.0", "[libraries]\ntorch = '*'\n");
    let torch = |version: &str, cudnn: &str| {
        let requires = ["nvidia-cuda-runtime-cu12==12.9.79", &format!("nvidia-cudnn-cu12=={cudnn}")];
        let name = format!("torch-{version}-cp312-cp312-manylinux_2_28_x86_64");
        wheel(&name, &requires, &[("torch/share/cmake/Torch/TorchConfig.cmake", CMAKE)])
    };
    let cudnn = |version: &str| wheel(&format!("nvidia_cudnn_cu12-{version}-py3-none-any"), &[], &[]);
    let files = Files::from([torch("2.8.0", "9.10.2"), torch("2.9.0", "9.11.0"), cudnn("9.10.2"), cudnn("9.11.0")]);
    let server = Server::start(move |request| answer(&files, request));
    project.set("PIP_INDEX_URL", &format!("{}/json", server.url));
    project.add_to_manifest("[tables.library.cudnn.rows.'9.11']\ndriver.12 = '570'\n");
    project.run(&["lock"]).ok().says(&["torch 2.9.0"]);
    assert_eq!(project.lock()["resolutions"][0]["drivers"]["cubin"], "570");
    project.edit("cudabuild.toml", "[cuda]", "[cuda]\ndriver = '550'");
    project.run(&["lock", "--check"]).fails(1, &["out of date"]);
    project.run(&["lock"]).ok().says(&["torch 2.8.0"]);
    project.edit("cudabuild.toml", "'*'", "'2.9'");
    project.run(&["lock"]).fails(2, &["cuDNN 9.11.0 does not run on driver 550", "torch 2.9.0 requires cudnn"]);
}

#[test]
fn a_torch_from_conda_forge_keeps_its_meaning() {
    let project = Project::with("12.9", "8.0", "[libraries]\ntorch = { package = 'zlib' }\n");
    project.run(&["lock"]).ok();
    assert_eq!(project.lock()["version"], 1);
    project.edit("cudabuild.toml", "{ package = 'zlib' }", "'*'");
    project.edit("cudabuild.lock", "\"conda-forge zlib\"", "\"conda-forge\"");
    project.run(&["lock", "--check", "--offline"]).ok();
}
