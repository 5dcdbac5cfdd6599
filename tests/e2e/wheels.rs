//! Python extensions and their wheels.

mod installed;
mod sdists;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::support::*;

const MODULE: &str = r#"#include <Python.h>
#include <iostream>
#include <stdexcept>
int gpus();
int helped(int);
static PyObject *check(PyObject *, PyObject *) {
  try { helped(-1); } catch (const std::exception &error) { std::cout << error.what() << std::endl; }
  return PyLong_FromLong(helped(21) + (gpus() < 0));
}
static PyMethodDef methods[] = {{"check", check, METH_NOARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
"#;
const HELPER: &str =
    "#include <stdexcept>\nint helped(int x) { if (x < 0) throw std::domain_error(\"negative\"); return 2 * x; }\n";
const GPUS: &str = "__global__ void k() {}\nint gpus() { int count = 0; cudaGetDeviceCount(&count); return count; }\n";
const PYPROJECT: &str = "[build-system]\nrequires = ['cudabuild']\nbuild-backend = 'cudabuild'\n\
    [project]\nname = 'My-Pkg'\nversion = '1.0'\nreadme = 'README.md'\nlicense = 'MIT'\n\
    description = \"one\\nRequires-Dist: evil\"\nscripts = { greet = 'pkg:main' }\noptional-dependencies = { more = ['six'] }\n";
const TARGETS: &str = "[targets.helper]\nkind = 'shared-library'\nsources = ['helper.cpp']\n\
    [targets.ext]\nkind = 'python-extension'\nmodule = 'pkg._C'\nsources = ['module.cpp', 'gpus.cu']\ndeps = ['helper']\n";
const SAID: &str = "negative\n42\n";

fn own_python() -> String {
    let ask = ["-c", "import sys; print('%d.%d' % sys.version_info[:2], end='')"];
    run(std::process::Command::new("python3").args(ask)).ok().stdout
}

fn with_sources(rest: &str) -> Project {
    let project = Project::with("12.9", "8.0", &format!("[tools]\npython = '{}'\n{rest}", own_python()));
    let package = "from ._C import check\ndef main():\n    print(check())\n";
    for (path, text) in
        [("module.cpp", MODULE), ("helper.cpp", HELPER), ("gpus.cu", GPUS), ("src/pkg/__init__.py", package)]
    {
        project.write(path, text);
    }
    project
}

fn with_targets() -> Project {
    let project = with_sources(TARGETS);
    for (path, text) in [("pyproject.toml", PYPROJECT), ("README.md", "# Read me\n"), ("LICENSE", "Free\n")] {
        project.write(path, text);
    }
    project
}

fn wheel_of(ran: &Ran, variant: &str) -> PathBuf {
    ran.json()["wheels"][variant].as_str().unwrap().into()
}

fn members(wheel: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(wheel).unwrap()).unwrap();
    let read = |index| {
        let (mut entry, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (entry.name().unwrap().into_owned(), bytes)
    };
    (0..zip::ZipArchive::new(std::fs::File::open(wheel).unwrap()).unwrap().len()).map(read).collect()
}

fn metadata(wheel: &Path) -> String {
    String::from_utf8(members(wheel).into_iter().find(|(name, _)| name.ends_with("/METADATA")).unwrap().1).unwrap()
}

/// Installs a wheel by itself, and runs Python code with it.
fn with_installed(project: &Project, wheel: &Path, code: &str) -> String {
    let site = tempfile::tempdir_in(project.home.path()).unwrap();
    run(project
        .program("python3")
        .args(["-m", "pip", "install", "-q", "--no-index", "--no-deps", "--target"])
        .arg(site.path())
        .arg(wheel))
    .ok();
    run(project.program("python3").args(["-c", code]).current_dir(site.path())).ok().stdout
}

#[test]
fn a_matrix_compiles_its_kernels_once_and_its_wheels_import() {
    needs!("python3", "readelf");
    let project = with_targets();
    project.add_to_manifest("[variants]\nother = ['other']\nfast = ['fast-math']\n");
    project.write(
        "overlays/other.toml",
        format!("[tools]\npython = '{}'\n", if own_python() == "3.12" { "3.13" } else { "3.12" }),
    );
    for stray in [
        "src/pkg/.env",
        "src/pkg/_C.cpython-39-x86_64-linux-gnu.so",
        "src/pkg/__pycache__/x.pyc",
        "src/pkg/data/ü ,.txt",
    ] {
        project.write(stray, "stray");
    }
    let first = project.run(&["wheel", "--json"]).ok().says(&["leaves out", "src/pkg/.env", "_C.cpython-39"]);
    assert_eq!(first.ran("cicc"), 1);
    assert_eq!(project.run(&["wheel", "--variant", "other", "--json"]).ok().ran("cicc"), 0);
    let all = project.run(&["wheel", "--all-variants", "--json"]).ok();
    assert!(wheel_of(&all, "fast").to_string_lossy().contains("+cu129.fast-"));

    let (wheel, tag) = (wheel_of(&first, "default"), own_python().replace('.', ""));
    assert_eq!(wheel, project.path(format!("dist/my_pkg-1.0+cu129-cp{tag}-cp{tag}-manylinux_2_28_x86_64.whl")));
    let extension = format!("pkg/_C.cpython-{tag}-x86_64-linux-gnu.so");
    let names = Vec::from_iter(members(&wheel).into_keys().filter(|name| !name.contains(".dist-info/")));
    assert!(names[0].starts_with("my_pkg.libs/libhelper-") && names[0].ends_with(".so"), "{names:?}");
    assert_eq!(names[1..], [&extension, "pkg/__init__.py", "pkg/data/ü ,.txt"]);
    assert!(members(&wheel).keys().any(|name| name.ends_with("/licenses/LICENSE")));
    let requirements =
        Vec::from_iter(metadata(&wheel).lines().filter(|line| line.starts_with("Requires-Dist")).map(str::to_owned));
    assert_eq!(requirements, ["Requires-Dist: six ; extra == 'more'"]);
    assert_eq!(
        with_installed(&project, &wheel, "import runpy; runpy.run_path('bin/greet', run_name='__main__')"),
        SAID
    );
    project.write("../e.so", &members(&wheel)[&extension]);
    assert!(
        run(project.program("readelf").args(["-d", "../e.so"]))
            .ok()
            .stdout
            .contains("runpath: [$ORIGIN/../my_pkg.libs]")
    );
    assert!(!project.path("result").exists());

    let clone = project.clone_files();
    assert!(
        std::fs::read(wheel_of(&clone.run(&["wheel", "--json"]).ok(), "default")).unwrap()
            == std::fs::read(&wheel).unwrap()
    );

    let flags = project.run(&["compile-commands", "--json"]).ok().json()[2]["arguments"].clone();
    let mut directories = flags.as_array().unwrap().iter().filter_map(|flag| flag.as_str()?.strip_prefix("-isystem/"));
    assert!(directories.any(|directory| Path::new("/").join(directory).join("Python.h").exists()), "{flags}");

    project.realize(&[]);
    let import = ["-c", "import sys; sys.path[0] = 'result/python'; import pkg._C; print(pkg._C.check())"];
    assert_eq!(run(project.program("python3").args(import)).ok().stdout, SAID);
    project.run(&["doctor", "--python", "python3", wheel.to_str().unwrap()]).ok();
    project
        .run(&["doctor", "--python", "python3", wheel_of(&all, "other").to_str().unwrap()])
        .fails(1, &["it is built for Python 3.", "imports no file that ends in"]);
}

#[test]
fn what_would_not_import_is_never_written() {
    needs!("python3");
    let project = with_targets();
    project.write("helper.cpp", format!("{HELPER}int absent(char);\nint f() {{ return absent(1); }}\n"));
    project.run(&["wheel"]).fails(1, &["libhelper-", ".so would not import", "absent(char)"]);
    project.write(
        "helper.cpp",
        format!("{HELPER}#include <memory_resource>\nvoid *f() {{ return std::pmr::get_default_resource(); }}\n"),
    );
    project.run(&["wheel"]).fails(
        1,
        &["needs GLIBCXX_3.4.26, which manylinux_2_28_x86_64 lacks", "get_default_resource", "glibc = \"2.31\""],
    );
    project.write("helper.cpp", HELPER);
    project.write("src/pkg/paths.py", format!("HOME = '{}/v1/trees'", project.store.display()));
    project.run(&["wheel"]).fails(1, &["pkg/paths.py holds a path of the store"]);
    assert!(project.files("dist").is_empty());
}

#[test]
fn bad_input_is_refused_before_anything_is_built() {
    needs!("python3");
    let project = with_targets();
    for (file, old, new, words) in [
        (
            "pyproject.toml",
            "version = '1.0'",
            "dynamic = ['version']",
            &["runs no code to learn `version`", "pyproject.toml:6"][..],
        ),
        ("pyproject.toml", "'1.0'", "'one'", &["[project] in pyproject.toml is not valid", "pyproject.toml:6"]),
        ("pyproject.toml", "'My-Pkg'", "'../up'", &["cannot have this name", "pyproject.toml:5"]),
        ("pyproject.toml", "README.md", "MISSING.md", &["cannot read MISSING.md", "pyproject.toml:7"]),
        ("pyproject.toml", "license = 'MIT'", "requires-python = '<3'", &["requires Python <3", "cudabuild.toml:5"]),
        ("cudabuild.toml", "pkg._C", "pkg/../_C", &["cannot import a module named"]),
        ("cudabuild.toml", "python = ", "ninja = ", &["needs a locked Python", "under [tools]"]),
        ("cudabuild.toml", "'python-extension'", "'shared-library'", &["only a Python extension has `module`"]),
        ("cudabuild.toml", "deps = ['helper']", "torch-stable-abi = true", &["the project has no torch"]),
    ] {
        let before = project.text(file);
        project.edit(file, old, new);
        assert!(!project.run(&["wheel"]).fails(2, words).stderr.contains("Compiling"));
        project.write(file, before);
    }
}

#[test]
fn abi3_and_nvidias_wheels_show_in_the_tag_and_the_requirements() {
    needs!("python3", "readelf");
    let project = with_targets();
    // The path is dropped, though the linker has stored the name `PyInit__C` as its end.
    project.add_to_manifest("abi3 = true\nlink-flags = ['-Wl,-rpath,/opt/PyInit__C']\n");
    project.write("module.cpp", format!("{MODULE}static_assert(Py_LIMITED_API >> 16 == PY_VERSION_HEX >> 16);\n"));
    let wheel = wheel_of(
        &project.run(&["wheel", "--json", "--no-local-version", "--set", "cuda.runtime=shared"]).ok(),
        "default",
    );
    assert!(wheel.ends_with(format!("my_pkg-1.0-cp{}-abi3-manylinux_2_28_x86_64.whl", own_python().replace('.', ""))));
    assert!(metadata(&wheel).contains("Requires-Dist: nvidia-cuda-runtime-cu12>=12.9,<13\n"));
    run(project.program("python3").args(["-m", "pip", "install", "-q", "--target", "../site"]).arg(&wheel)).ok();
    let import = ["-c", "import pkg; pkg.main()"];
    assert_eq!(run(project.program("python3").args(import).current_dir(project.path("../site"))).ok().stdout, SAID);
}

#[test]
fn a_projects_own_back_end_runs_with_what_is_locked() {
    needs!("python3");
    let project = with_sources("");
    let setup = "import subprocess\nfrom setuptools import setup, Extension\n\
        subprocess.run('nvcc -arch=sm_80 -Xcompiler -fPIC -c gpus.cu -o gpus.o', shell=True, check=True)\n\
        setup(name='pkg', version='2+own', package_dir={'': 'src'}, packages=['pkg'], ext_modules=[\
        Extension('pkg._C', ['module.cpp', 'helper.cpp'], extra_objects=['gpus.o'], libraries=['cudart_static', 'rt'], undef_macros=['NDEBUG'])])\n";
    project.write("setup.py", setup);
    // Python's headers write their own paths into an assertion.
    project.write("module.cpp", format!("{MODULE}long size(PyObject *list) {{ return PyList_GET_SIZE(list); }}\n"));
    project.run(&["lock"]).ok();
    assert_eq!(project.lock()["version"], 1);
    project.run(&["wheel", "--locked"]).fails(1, &["`cudabuild wheel` without --locked"]);
    let clone = project.clone_files();

    let wheel = wheel_of(&project.run(&["wheel", "--json"]).ok(), "default");
    assert!(
        wheel.to_string_lossy().contains("/pkg-2+own.cu129-cp3")
            && wheel.to_string_lossy().ends_with("-manylinux_2_28_x86_64.whl")
    );
    assert_eq!(with_installed(&project, &wheel, "import pkg; pkg.main()"), SAID);
    assert!(
        project.lock()["resolutions"][0]["backend"]["packages"][0].as_str().unwrap().starts_with("pypi/setuptools/")
    );
    assert!(!project.path("build").exists() && !project.path(".cudabuild-wheel").exists());
    project.run(&["lock", "--check"]).ok();

    project.run(&["stats", "--zero"]).ok();
    project.run(&["wheel", "--locked", "--offline"]).ok();
    let stats = project.run(&["stats", "--json"]).ok().json();
    assert!(stats["hits"].as_u64() >= Some(3) && stats["misses"] == 0 && stats["partial"] == 0, "{stats}");
    assert!(
        std::fs::read(wheel_of(&clone.run(&["wheel", "--json"]).ok(), "default")).unwrap()
            == std::fs::read(&wheel).unwrap()
    );

    project.write("setup.py", "import numpy\n");
    project.run(&["wheel"]).fails(1, &["No module named 'numpy'", "[build-system]"]);
    for (requires, words) in [
        ("torch", "under [libraries]"),
        ("setuptools>9999", "no wheel of setuptools >9999"),
        ("a b", "cannot be locked"),
    ] {
        project.write("pyproject.toml", format!("[build-system]\nrequires = ['{requires}']\n"));
        project.run(&["wheel"]).fails(2, &[words, "pyproject.toml:2"]);
    }
}

/// `pip` installs the project into its own environment twice.
fn check_pip_install(project: &Project, pip: impl Fn() -> std::process::Command) {
    project.edit(
        "cudabuild.toml",
        &format!("'{}'", own_python()),
        if own_python() == "3.12" { "'3.13'" } else { "'3.12'" },
    );
    project.run(&["lock"]).ok();
    let (lock, building) = (project.text("cudabuild.lock"), format!("Building for Python {}", own_python()));
    for says in ["Compiling gpus.cu", "Finished 0 run"] {
        run(pip().args(["-v", "--force-reinstall", "."])).ok().says(&[says, &building]);
        assert_eq!(run(&mut project.program(project.path("../venv/bin/greet"))).ok().stdout, SAID);
    }
    assert_eq!(project.text("cudabuild.lock"), lock);
}

fn venv_pip(project: &Project) -> std::process::Command {
    let mut command = project.program(project.path("../venv/bin/python"));
    command.args(["-B", "-m", "pip", "install"]);
    command
}

#[test]
fn pip_builds_through_the_back_end_for_its_own_python() {
    needs!("python3");
    let mut project = with_targets();
    let path = format!("{}:{}", Path::new(binary()).parent().unwrap().display(), std::env::var("PATH").unwrap());
    project.set("PATH", &path);
    project.set("PYTHONPATH", repository().join("python").to_str().unwrap());
    project.set("PYTHONDONTWRITEBYTECODE", "1");
    run(project.program("python3").args(["-m", "venv", "../venv"])).ok();
    let pip = || {
        let mut command = venv_pip(&project);
        command.args(["--no-index", "--no-build-isolation"]);
        command
    };
    check_pip_install(&project, pip);

    let sdist =
        run(project.program("python3").args(["-c", "import cudabuild; print(cudabuild.build_sdist('..'), end='')"]))
            .ok()
            .stdout;
    assert_eq!(sdist, "my_pkg-1.0.tar.gz");
    let said =
        run(pip().args(["-v", "--force-reinstall", &format!("../{sdist}")])).ok().says(&["Finished 0 run"]).stdout;
    assert!(said.to_lowercase().replace('_', "-").contains("installed my-pkg-1.0\n"), "{said}");
}

#[test]
#[ignore = "builds cudabuild for release"]
fn pip_install_works_from_cudabuilds_own_wheel() {
    needs!("python3");
    let project = with_targets();
    run(project.program("python3").args(["-m", "venv", "../venv"])).ok();
    run(project
        .program(project.path("../venv/bin/python"))
        .args(["-m", "pip", "wheel", "-w", "../wheels"])
        .arg(repository()))
    .ok();
    check_pip_install(&project, || {
        let mut command = venv_pip(&project);
        command.args(["--no-index", "--find-links", "../wheels"]);
        command
    });
}

#[test]
fn an_extension_on_torchs_stable_abi_is_built_from_the_real_wheel() {
    let project = Project::example("torch-wheels");
    project.run(&["lock", "--check"]).ok();
    let source = "#include <torch/csrc/stable/library.h>\n#include <torch/csrc/stable/tensor.h>\n\
        static int64_t count(torch::stable::Tensor input) { return input.numel(); }\n\
        STABLE_TORCH_LIBRARY(scaled, m) { m.def(\"count(Tensor input) -> int\"); }\n\
        STABLE_TORCH_LIBRARY_IMPL(scaled, CPU, m) { m.impl(\"count\", TORCH_BOX(&count)); }\n";
    project.write("stable.cpp", source);
    project.edit(
        "cudabuild.toml",
        "sources = [\"csrc/*.cu\", \"csrc/*.cpp\"]",
        "sources = ['stable.cpp']\nabi3 = true\ntorch-stable-abi = true",
    );
    let wheel = wheel_of(&project.run(&["wheel", "--json", "--locked"]).ok(), "default");
    assert!(wheel.ends_with("scaled-0.1.0+cu130torch2.12-cp313-abi3-manylinux_2_28_x86_64.whl"));
    assert!(metadata(&wheel).contains("Requires-Dist: torch>=2.12\n") && !metadata(&wheel).contains("nvidia"));
    // This torch brings the runtime, but a later one need not.
    project.write("stable.cpp", format!("{source}#include <cuda_runtime.h>\nint f() {{ return cudaFree(0); }}\n"));
    let wheel = wheel_of(&project.run(&["wheel", "--json"]).ok(), "default");
    assert!(metadata(&wheel).contains("Requires-Dist: nvidia-cuda-runtime>=13.0,<14\n"));

    project.write(
        "stable.cpp",
        format!("{source}namespace at {{ int get_num_threads(); }}\nint f() {{ return at::get_num_threads(); }}\n"),
    );
    project.run(&["wheel"]).fails(1, &["outside torch's stable ABI", "at::get_num_threads()"]);
    project.write("stable.cpp", format!("{source}namespace at {{ int gone(); }}\nint f() {{ return at::gone(); }}\n"));
    project.run(&["wheel"]).fails(1, &["torch 2.12.1, Python 3.13", "at::gone()"]);
    project.run(&["wheel", "--variant", "torch28"]).fails(2, &["torch 2.8.0 has no stable ABI"]);
}

/// Makes `../venv` with a variant's locked Python, and installs into it.
fn install_with_torch(project: &Project, variant: &[&str], wheel: &Path) {
    let python = project.run(&[&["develop", "--print-env", "--json"], variant].concat()).ok().json();
    let python = Path::new(python["CUDA_HOME"].as_str().unwrap()).join("../bin/python");
    run(project.program(python).args(["-B", "-m", "venv", "--clear", "../venv"])).ok();
    run(venv_pip(project).arg("-q").arg(wheel)).ok();
}

#[test]
#[ignore = "installs PyTorch four times, about 3 GB each"]
fn the_examples_wheels_import_beside_each_torch() {
    let project = Project::example("torch-wheels");
    let all = project.run(&["wheel", "--all-variants", "--json", "--locked"]).ok();
    // One source, for two GPUs, on two CUDA releases.
    assert_eq!(all.ran("cicc"), 4);
    project.write("../check.py", project.text("check.py"));
    for variant in ["default", "py312", "torch28", "torch28-py312"] {
        let (wheel, selection) = (wheel_of(&all, variant), ["--variant", variant]);
        install_with_torch(&project, if variant == "default" { &[] } else { &selection }, &wheel);
        let said = run(project.program(project.path("../venv/bin/python")).arg("../check.py")).ok().stdout;
        assert!(
            said.contains("[2, 3] on cpu\nTypeError: scale takes float32, not Long\nValueError: the tensor is empty\n"),
            "{said}"
        );
        if said.contains("there is no GPU") {
            skip_for_no_gpu("the kernel was built but not run");
        } else {
            assert!(said.contains("the GPU gives 42.0"), "{said}");
        }
        project.run(&["doctor", "--python", "../venv", wheel.to_str().unwrap()]).ok();
    }
    project
        .run(&["doctor", "--python", "../venv", wheel_of(&all, "py312").to_str().unwrap()])
        .fails(1, &["built for torch 2.12"]);
}

#[test]
#[ignore = "downloads PyTorch, and compiles for ten minutes or more"]
fn torch_scatters_sdist_gives_a_wheel_that_imports() {
    needs!("tar");
    let project = Project::with("12.8", "8.0", "[tools]\npython = '3.12'\n[libraries]\ntorch = '2.8'\n");
    // pip runs setup.py even to download an sdist, and this one imports torch.
    install_with_torch(&project, &[], "torch==2.8.0".as_ref());
    let download = "../venv/bin/python -m pip download -q --no-deps --no-binary :all: --no-build-isolation torch-scatter==2.1.2 -d ..";
    run(project
        .program("sh")
        .args(["-ec", &format!("{download}; tar xf ../torch_scatter*.tar.gz --strip-components=1")]))
    .ok();
    run(venv_pip(&project).arg(wheel_of(&project.run(&["wheel", "--json"]).ok(), "default"))).ok();
    let code = "import torch, torch_scatter; print(torch_scatter.scatter_max(torch.tensor([1., 5., 3.]), torch.tensor([0, 0, 1]))[0], torch.ops.torch_scatter.cuda_version())";
    assert_eq!(
        run(project.program(project.path("../venv/bin/python")).args(["-I", "-c", code])).ok().stdout,
        "tensor([5., 3.]) 12080\n"
    );
}
