//! The tables keep up with NVIDIA's releases, and so do the programs that a toolkit is locked with.

use serde_json::json;

use crate::python_index::wheel;
use crate::server::*;
use crate::support::*;

const TILES: &str = "[targets.k]\nkind = 'object'\nsources = ['k.cu']\nstd = 'c++20'\nnvcc-flags = ['--enable-tile']\n";

#[test]
fn conda_forges_nvcc_is_known_by_its_patch_release() {
    let project = Project::empty();
    project.write("cudabuild.toml", "cuda.version = '13.1.1'");
    project.run(&["lock"]).ok();
    assert_eq!(project.lock()["resolutions"][0]["cuda"], "13.1.1");
    assert!(project.text("cudabuild.lock").contains("cuda-nvcc-tools-13.1.115"));

    // As it was locked before the tables had that release.
    project.write("cudabuild.toml", "cuda.version = '13.1'");
    project.edit("cudabuild.lock", "\"cuda\": \"13.1.1\"", "\"cuda\": \"13.1\"");
    let stored = project.text("cudabuild.lock");
    project.run(&["lock", "--check"]).ok();
    project.run(&["lock"]).ok();
    assert_eq!(project.text("cudabuild.lock"), stored);
}

#[test]
fn the_tables_have_recent_cudnn_and_cutensor() {
    needs!("python3");
    let libraries = "cudnn = { version = '9.28', source = 'pypi' }\ncutensor = { version = '2.8', source = 'pypi' }";
    let project = Project::with("12.9", "8.0", &format!("[libraries]\n{libraries}"));
    let said = project.run(&["lock"]).ok().stderr;
    assert!(!said.contains("not in the compatibility tables"), "{said}");
    let locked = &project.lock()["resolutions"][0]["libraries"];
    assert!(locked["cudnn"]["row"].is_string() && locked["cutensor"]["row"].is_string(), "{locked}");
}

#[test]
fn the_script_prints_the_rows_that_the_tables_lack() {
    needs!("python3");
    let toolkit = |release: &str, nvcc: &str| {
        let pins = [format!("nvidia-cuda-nvcc=={nvcc}.*; extra == 'nvcc'"), "nvidia-cuda-runtime==13.99.7.*".into()];
        wheel(&format!("cuda_toolkit-{release}-py3-none-any.whl"), &[&pins[0], &pins[1]], &[])
    };
    let library = |name: &str| wheel(&format!("{name}-py3-none-any.whl"), &[], &[]);
    let files = [
        toolkit("12.9.1", "12.9.86"),
        toolkit("13.99.10.0", "13.99.50"),
        toolkit("13.99.2", "13.99.8"),
        toolkit("13.99.3", "13.99.9"),
        toolkit("13.99.4rc1", "13.99.9"),
        library("nvidia_cudnn_cu12-9.10.2.21"),
        library("nvidia_cudnn_cu12-9.99.0.1"),
        library("nvidia_cudnn_cu13-9.99.0.1"),
        library("cutensor_cu13-2.99.1"),
    ];
    let server = Server::start(move |request| {
        let Some(project) = request.path.strip_suffix('/').and_then(|path| path.strip_prefix("/simple/")) else {
            let file = files.iter().find(|(name, _)| request.path == format!("/files/{name}"));
            return file.map_or(Reply::status(404), |(_, bytes)| Reply::bytes(bytes.clone()));
        };
        let own = files.iter().filter(|(name, _)| name.starts_with(&project.replace('-', "_")));
        let page = String::from_iter(own.map(|(name, _)| {
            let yanked = if name.contains("13.99.3") { "data-yanked" } else { "" };
            format!("<a href='../../files/{name}#sha256=0' {yanked}>{name}</a>")
        }));
        if page.is_empty() { Reply::status(404) } else { Reply::bytes(page) }
    });
    let (project, index) = (Project::isolated(), format!("{}/simple", server.url));
    let script = |arguments: &[&str]| {
        let mut python = project.program("python3");
        run(python.arg(repository().join("lock/missing_rows.py")).args(arguments).env("PIP_INDEX_URL", &index))
    };
    let rows = script(&["--index", &index]).fails(1, &[]).stdout;
    insta::assert_snapshot!(rows);
    script(&["--index", &server.url]).fails(1, &["the index has no cuda-toolkit"]);
    if run(project.program("python3").args(["-c", "import pip"])).code != Some(0) {
        return skip("pip is not installed");
    }
    assert_eq!(script(&[]).stdout, rows);
}

#[test]
fn tileiras_is_locked_only_for_a_project_that_asks_for_it() {
    needs!("python3");
    for (source, version, package) in
        [("pypi", "13.5", "nvidia_cuda_tileiras"), ("conda-forge", "13.2", "cuda-tileiras")]
    {
        let (project, head) = (Project::empty(), format!("[cuda]\nversion = '{version}'\nsource = '{source}'\n"));
        let is_locked_for = |rest: &str| {
            let _ = std::fs::remove_file(project.path("cudabuild.lock"));
            project.write("cudabuild.toml", format!("{head}{rest}"));
            project.run(&["lock"]).ok();
            project.text("cudabuild.lock").contains(package)
        };
        assert_eq!(["tile = true", ""].map(is_locked_for), [true, false], "{source}");

        let before = project.lock();
        project.add_to_manifest(TILES);
        project.run(&["lock", "--check", "--set", "cuda.tile=false"]).ok();
        project.run(&["lock", "--check"]).fails(1, &["out of date"]);
        project.run(&["lock"]).ok();
        project.run(&["lock", "--check"]).ok();
        let ids = |lock: &serde_json::Value| Vec::from_iter(lock["packages"].as_object().unwrap().keys().cloned());
        let (added, kept): (Vec<_>, Vec<_>) = ids(&project.lock()).into_iter().partition(|id| id.contains(package));
        assert_eq!((added.len(), kept), (1, ids(&before)), "{source}");
    }
}

#[test]
fn nvidias_archives_give_tileiras_from_a_release_that_has_it() {
    let server = Server::start(|request| {
        let components: &[&str] = match request.path.as_str() {
            "/cuda/redist/redistrib_13.3.0.json" => &["cuda_nvcc", "cuda_cudart", "cuda_tileiras"],
            "/cuda/redist/redistrib_13.3.1.json" => &["cuda_nvcc", "cuda_cudart"],
            _ => return Reply::status(404),
        };
        let entry = |name: &&str| {
            let file = json!({ "relative_path": format!("{name}.tar.xz"), "sha256": "0".repeat(64), "size": "1" });
            (name.to_string(), json!({ "version": "13.3.33", "linux-all": file }))
        };
        Reply::bytes(serde_json::Value::from_iter(components.iter().map(entry)).to_string())
    });
    let project = Project::empty();
    project.configure(&format!("mirrors.nvidia = '{}'", server.url));
    project.write("cudabuild.toml", format!("[cuda]\nversion = '13.3'\nsource = 'nvidia'\n{TILES}"));
    assert_eq!(project.run(&["lock", "--json"]).ok().json()["resolutions"][0]["cuda"], "13.3.0");
    assert!(project.text("cudabuild.lock").contains("cuda_tileiras.tar.xz"));
}

#[test]
#[ignore = "downloads CUDA 13.5"]
fn a_tile_kernel_builds() {
    needs!("python3");
    for mode in modes() {
        let mut project = Project::empty();
        project.set("CUDABUILD_SANDBOX", mode);
        project.write(
            "cudabuild.toml",
            format!("[cuda]\nversion = '13.5'\nsource = 'pypi'\ncapabilities = '9.0'\n{TILES}"),
        );
        project.write("k.cu", format!("{KERNEL}__tile_global__ void tiled(float *x) {{ *x = 2; }}\n"));
        assert_eq!(project.realize(&[]).ran("nvcc"), 1);
        assert!(project.run(&["inspect", "result/obj/k/k.o", "--kernels"]).ok().stdout.contains("tiled"), "{mode}");
        assert_eq!(project.realize(&[]).ran(""), 0);
    }
}
