//! The launcher in each build system: by `launch`, and by the other ways of docs/launcher.md.

use super::*;

const LAUNCH: &str = "cudabuild launch --";

fn project() -> Project {
    let mut project = Project::isolated();
    // Not every build system can quote a space.
    project.root = project.home.path().join("project");
    install(&mut project, &toolkits()[1]);
    project.write("inc/k.h", "#define N 7\nextern \"C\" int k();\n");
    project.write("k.cu", format!("#include <k.h>\n{KERNEL}int k() {{ return N; }}\n"));
    project.write("main.cpp", "#include <k.h>\nint main() { return k(); }\n");
    project
}

/// Builds `k.cu` and `main.cpp` twice from nothing, and then again after an edit of their header.
#[track_caller]
fn check(project: &Project, configure: &str, build: &str) {
    for expected in ["misses", "hits"] {
        sh(project, &format!("rm -rf build; {configure}")).ok();
        let stats = counted(project, build);
        assert_eq!(stats[expected], 2, "{configure}: {stats}");
    }
    assert_eq!(sh(project, "build/app").code, Some(7));
    project.edit("inc/k.h", "7", "8");
    assert_eq!(sh(project, &format!("{build}; build/app")).code, Some(8));
}

#[test]
fn cmake_with_ninja_and_with_make() {
    needs!("gcc", "g++", "cmake", "ninja", "make");
    let by_hand = "cmake -DCMAKE_{C,CXX,CUDA}_COMPILER_LAUNCHER=cudabuild";
    for (cmake, generator) in [("cudabuild launch -- cmake", "Ninja"), (by_hand, "'Unix Makefiles'")] {
        let mut project = project();
        let lists = "cmake_minimum_required(VERSION 3.20)\nproject(app CXX CUDA)\ninclude_directories(inc)\nadd_executable(app main.cpp k.cu)\n";
        project.write("CMakeLists.txt", lists);
        let configure = format!("{cmake} -B build -G {generator} -DCMAKE_CUDA_ARCHITECTURES=80");
        check(&project, &configure, "cmake --build build -j2");

        project.set("CUDABUILD_BASE_DIR", project.home.path().to_owned().to_str().unwrap());
        sh(
            &project,
            &format!("rm -r build; cp -R . ../second; {configure}; cmake --build build; cd ../second; {configure}"),
        )
        .ok();
        assert_eq!(counted(&project, "cmake --build ../second/build")["hits"], 2);
        project.edit("../second/inc/k.h", "8", "9");
        assert_eq!(sh(&project, "cmake --build ../second/build; ../second/build/app").code, Some(9));
    }
}

#[test]
fn plain_make() {
    needs!("gcc", "g++", "make");
    let rules = "NVCC ?= nvcc\nbuild/app: build/k.o build/main.o\n\t$(NVCC) -arch=sm_80 $^ -o $@\n\
        build/k.o: k.cu\n\t$(NVCC) -arch=sm_80 -Iinc -MMD -c $< -o $@\n\
        build/main.o: main.cpp\n\t$(CXX) -Iinc -MMD -c $< -o $@\n-include build/*.d\n";
    for make in ["cudabuild launch -- make -j2", "make NVCC='cudabuild nvcc' CXX=$(cudabuild wrap g++) -j2"] {
        let project = project();
        project.write("Makefile", rules);
        check(&project, "mkdir build", make);
    }
}

#[test]
fn meson() {
    needs!("gcc", "g++", "meson", "ninja");
    let project = project();
    let build = "project('app', 'cpp', 'cuda')\nexecutable('app', 'main.cpp', 'k.cu', include_directories: 'inc', cuda_args: '-arch=sm_80')\n";
    project.write("meson.build", build);
    // Meson 1.0 asks nvcc for no depfile.
    check(
        &project,
        &format!("{LAUNCH} meson setup build"),
        &format!("if [ inc/k.h -nt k.cu ]; then touch k.cu; fi; {LAUNCH} ninja -C build"),
    );
}

#[test]
fn cargos_cc() {
    needs!("gcc", "g++", "cargo");
    let project = project();
    project.write(
        "Cargo.toml",
        "[package]\nname = 'app'\nedition = '2024'\n[build-dependencies]\ncc = '1'\n[workspace]\n",
    );
    let build = "fn main() { cc::Build::new().cuda(true).flag(\"-arch=sm_80\").include(\"inc\").file(\"k.cu\").compile(\"k\"); }";
    project.write("build.rs", build);
    project.write("src/main.rs", "unsafe extern \"C\" { safe fn k() -> i32; }\nfn main() { assert_eq!(k(), 7); }");
    for [hits, misses] in [[0, 2], [2, 0]] {
        let script = format!("export CARGO_TARGET_DIR=target; touch build.rs; {LAUNCH} cargo build; target/debug/app");
        let stats = counted(&project, &script);
        // The other compile tests a flag.
        assert_eq!([&stats["hits"], &stats["misses"]], [hits, misses], "{stats}");
    }
}

/// Installs a source distribution, which pip unpacks into a new temporary directory each time.
#[track_caller]
fn pip_hits(project: &Project, options: &str) -> [u64; 2] {
    let install =
        format!("{LAUNCH} ../venv/bin/pip install -q --no-cache-dir --force-reinstall --no-deps {options} ../app.tar");
    sh(project, "tar cf ../app.tar -C .. project").ok();
    [(); 2].map(|()| counted(project, &install)["hits"].as_u64().unwrap())
}

#[test]
fn pip_hits_in_its_random_directories() {
    needs!("gcc", "g++", "python3", "tar");
    let project = project();
    project.write(
        "pyproject.toml",
        "[build-system]\nrequires = ['setuptools', 'pybind11>=3']\n[project]\nname = 'app'\nversion = '1'\n",
    );
    let setup = "import pybind11, setuptools\n\
        extension = setuptools.Extension('app', ['app.cpp', 'c.c'], include_dirs=[pybind11.get_include()], extra_compile_args=['-g'])\n\
        setuptools.setup(ext_modules=[extension], packages=[])\n";
    project.write("setup.py", setup);
    project.write(
        "app.cpp",
        "#include <pybind11/conduit/pybind11_platform_abi_id.h>\nconst char *id = PYBIND11_PLATFORM_ABI_ID;\n",
    );
    project.write("c.c", "const char *file = __FILE__;\n");
    sh(&project, "python3 -m venv ../venv").ok();
    assert_eq!(pip_hits(&project, ""), [0, 2]);
}

#[test]
#[ignore = "downloads PyTorch, about 3 GB"]
fn pip_hits_for_a_pytorch_extension() {
    needs!("gcc", "g++", "python3", "tar", "ninja");
    let mut project = project();
    for name in ["module.cpp", "twice.cu"] {
        project.write(name, std::fs::read(repository().join("examples/torch-extension").join(name)).unwrap());
    }
    let setup = "from setuptools import setup\nfrom torch.utils.cpp_extension import BuildExtension, CUDAExtension\n\
        import glob, torch\ninclude = glob.glob(torch.__path__[0] + '/../nvidia/cu[bs]*/include')\n\
        setup(name='twice', packages=[], ext_modules=[CUDAExtension('twice', ['module.cpp', 'twice.cu'], include_dirs=include)], cmdclass={'build_ext': BuildExtension})\n";
    project.write("setup.py", setup);
    project.set("TORCH_CUDA_ARCH_LIST", "8.0");
    sh(&project, "python3 -m venv ../venv; ../venv/bin/pip install -q torch==2.8.0 numpy setuptools wheel").ok();
    assert_eq!(pip_hits(&project, "--no-build-isolation"), [0, 2]);
    sh(&project, "../venv/bin/python -c 'import torch, twice'").ok();
}
