//! A wheel that is written works once it is installed: beside other wheels, on each Python and on each GPU.

use super::*;

const ANSWER: &str = r#"#include <Python.h>
int answer(void);
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C(void) {
  PyObject *made = PyModule_Create(&module);
  PyModule_AddIntConstant(made, "answer", answer());
  return made;
}
"#;
/// A back end that packs what `build.sh` leaves in `out/`.
const BACKEND: &str = r#"import os, pathlib, subprocess, sysconfig, zipfile
def build_wheel(directory):
    os.environ["CPATH"] = sysconfig.get_path("include")
    subprocess.run("rm -rf out; mkdir -p out/$NAME; . ./build.sh", shell=True, check=True)
    name = "{NAME}-1-{TAGS}-linux_x86_64.whl".format(**os.environ)
    with zipfile.ZipFile(os.path.join(directory, name), "w") as wheel:
        wheel.writestr("a-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: {NAME}\nVersion: 1\n".format(**os.environ))
        for path in pathlib.Path("out").rglob("*.*"):
            wheel.write(path, path.relative_to("out"))
    return name
"#;

fn with_backend(script: &str) -> Project {
    let mut project = with_sources("");
    project.write("pyproject.toml", "[build-system]\nrequires = []\nbuild-backend = 'own'\nbackend-path = ['.']\n");
    for (path, text) in [("own.py", BACKEND), ("build.sh", script), ("m.c", ANSWER), ("k.cu", KERNEL)] {
        project.write(path, text);
    }
    project.set("NAME", "a");
    project.set("TAGS", &format!("cp{0}-cp{0}", own_python().replace('.', "")));
    project
}

fn unpack(project: &Project, wheel: &Path) {
    run(project.program("python3").args(["-m", "zipfile", "-e"]).arg(wheel).arg("../site")).ok();
}

fn answers(project: &Project) -> String {
    let code = "import a._C, b._C; print(a._C.answer, b._C.answer)";
    run(project.program("python3").args(["-c", code]).current_dir(project.path("../site"))).ok().stdout
}

#[test]
fn two_wheels_keep_their_bundled_libraries_apart() {
    needs!("python3");
    // `front` is the same in both, and has symbol versions.
    let project = with_sources(
        "[targets.kernels]\nkind = 'shared-library'\nsources = ['k.c']\n\
        [targets.front]\nkind = 'shared-library'\nsources = ['front.c']\ndeps = ['kernels']\nlink-flags = ['-Wl,--default-symver']\n\
        [targets.e]\nkind = 'python-extension'\nmodule = 'a._C'\nsources = ['m.c']\ndeps = ['front']\n",
    );
    project.write("m.c", ANSWER);
    project.write("front.c", "int inner(void);\nint answer(void) { return inner(); }\n");
    for (name, number) in [("a", 1), ("b", 2)] {
        project.write("pyproject.toml", format!("[project]\nname = '{name}'\nversion = '1'\n"));
        project.write("k.c", format!("int inner(void) {{ return {number}; }}\n"));
        let module = format!("targets.e.module={name}._C");
        unpack(&project, &wheel_of(&project.run(&["wheel", "--json", "--set", &module]).ok(), "default"));
    }
    assert_eq!(answers(&project), "1 2\n");
}

#[test]
fn a_packages_own_libraries_and_those_with_no_room_for_a_new_name_load_too() {
    needs!("python3", "/usr/bin/cc", "strip");
    // The machine's compiler leaves no room in a search path, and this link none in the dynamic section.
    let mut project = with_backend(
        "/usr/bin/cc -shared -fPIC -DN=$N k.c -o out/$NAME/libk.so -Wl,-soname,libk.so,--spare-dynamic-tags=0 \
            $CUDA_HOME/../lib/libgomp.so.1\n\
        $CC -shared -fPIC m.c -o out/$NAME/_C.so -Lout/$NAME -lk",
    );
    project.write("k.c", "int omp_get_num_threads(void);\nint answer(void) { return N * omp_get_num_threads(); }\n");
    for (name, number) in [("a", "1"), ("b", "2")] {
        project.set("NAME", name);
        project.set("N", number);
        let wheel = wheel_of(&project.run(&["wheel", "--json"]).ok(), "default");
        let names = Vec::from_iter(members(&wheel).into_keys());
        assert!(names.iter().any(|one| one.starts_with(&format!("{name}.libs/libgomp-"))), "{names:?}");
        assert!(names.contains(&format!("{name}/libk.so")));
        project.run(&["doctor", "--python", "python3", wheel.to_str().unwrap()]).ok();
        unpack(&project, &wheel);
    }
    assert_eq!(answers(&project), "1 2\n");
    run(project.program("sh").args(["-c", "strip ../site/*/*.so*"])).ok();
    assert_eq!(answers(&project), "1 2\n");
}

#[test]
fn a_packages_own_libraries_with_symbol_versions_stay_apart() {
    needs!("python3");
    let mut project = with_backend(
        "$CC -shared -fPIC -DN=$N k.c -o out/$NAME/libk.so -Wl,-soname,libk.so,--default-symver\n\
        $CC -shared -fPIC m.c -o out/$NAME/_C.so -Lout/$NAME -lk",
    );
    project.write("k.c", "int answer(void) { return N; }\n");
    for (name, number) in [("a", "1"), ("b", "2")] {
        project.set("NAME", name);
        project.set("N", number);
        let wheel = wheel_of(&project.run(&["wheel", "--json"]).ok(), "default");
        project.run(&["doctor", "--python", "python3", wheel.to_str().unwrap()]).ok();
        project.run(&["inspect", "--gpu", "A100", wheel.to_str().unwrap()]).ok();
        unpack(&project, &wheel);
    }
    assert_eq!(answers(&project), "1 2\n");
}

#[test]
fn a_program_starts_once_installed_and_copies_of_a_library_load_once() {
    needs!("python3");
    let project = with_backend(
        "$CC -shared -fPIC k.c -o out/a/libk.so.1 -Wl,-soname,libk.so.1; cp out/a/libk.so.1 out/a/libk.so\n\
        $CC -shared -fPIC m.c -o out/a/_C.so -Lout/a -lk\n\
        mkdir -p out/a-1.data/scripts; $CC tool.c -o out/a-1.data/scripts/tool.bin -Lout/a -lk",
    );
    project.write("k.c", "static int n = 7;\nvoid set(int x) { n = x; }\nint answer(void) { return n; }\n");
    project.write("tool.c", "int answer(void);\nint main(int n, char **a) { return answer() + n; }\n");
    project.edit("own.py", "\"out\").rglob(\"*.*\"):\n", "\"out\").rglob(\"*.*\"):\n          if path.is_file():\n");
    let wheel = wheel_of(&project.run(&["wheel", "--json"]).ok(), "default");
    run(project.program("python3").args(["-m", "venv", "../venv"])).ok();
    run(project.program("../venv/bin/pip").args(["install", "-q", "--no-index", "--no-deps"]).arg(wheel)).ok();
    assert_eq!(run(project.program("../venv/bin/tool.bin").arg("one")).code, Some(9));
    let code = "import a, ctypes; ctypes.CDLL(a.__path__[0] + '/libk.so').set(42); import a._C; print(a._C.answer)";
    assert_eq!(run(project.program("../venv/bin/python").args(["-c", code])).ok().stdout, "42\n");
}

#[test]
fn an_abi3_tag_is_checked_against_the_stable_abi() {
    needs!("python3");
    let mut project = with_backend("$CC -w -shared -fPIC -DUSED=$USED m.c used.c -o out/a/_C.$SUFFIX.so");
    project.write("used.c", "void *USED();\nint answer(void) { return !USED(); }\n");
    let mut build = |tags: &str, used: &str, suffix: &str| {
        for (name, value) in [("TAGS", tags), ("USED", used), ("SUFFIX", suffix)] {
            project.set(name, value);
        }
        project.run(&["wheel"])
    };
    build("cp38-abi3", "PyInterpreterState_Get", "abi3")
        .fails(1, &["_Get is stable only from Python 3.9", "0x03080000"]);
    build("cp39-abi3", "PyCode_NewEmpty", "abi3").fails(1, &["PyCode_NewEmpty is outside the stable ABI"]);
    build("cp39-abi3", "PyInterpreterState_Get", "cpython-39-x86_64-linux-gnu").fails(1, &["NAME.abi3.so"]);
    build("cp39-abi3", "PyInterpreterState_Get", "abi3").ok();
}

#[test]
fn a_wheel_that_does_not_run_on_the_projects_gpus_is_not_written() {
    needs!("python3");
    let project = with_backend(
        "nvcc -shared -Xcompiler -fPIC k.cu -o out/a/all.so\n\
        nvcc -shared -Xcompiler -fPIC -gencode arch=compute_90,code=compute_90 k.cu -o out/a/hopper.so",
    );
    let refused = project.run(&["wheel"]).fails(1, &["does not run on capability 8.0: a/hopper.so", "allow-missing"]);
    assert!(!refused.stderr.contains("all.so") && !project.path("dist").exists());
    let old_driver = ["wheel", "--capabilities", "9.0", "--set", "cuda.driver=535"];
    project.run(&old_driver).fails(1, &["9.0 with driver 535: a/hopper.so (its PTX"]);

    project.add_to_manifest("[wheel]\nallow-missing = ['hop*.so']\n");
    project.run(&["wheel"]).ok();
    // Whether a program picks among such files cannot be known.
    project.write("build.sh", "for sm in 80 90; do nvcc -cubin -arch=sm_$sm k.cu -o out/a/k$sm.cubin; done");
    project.run(&["wheel"]).ok();
}

#[test]
fn the_next_wheel_removes_what_a_killed_one_left() {
    needs!("python3", "strace");
    let project = with_backend("touch out/a/a.py");
    project.run(&["wheel"]).ok();
    let mut strace = project.program("strace");
    // Only the wheel is synced now that the lock is written.
    strace.args([
        "-f",
        "-qq",
        "-o",
        "/dev/null",
        "-e",
        "trace=fsync",
        "-e",
        "inject=fsync:signal=KILL",
        binary(),
        "wheel",
    ]);
    assert_ne!(run(&mut strace).code, Some(0));
    assert_eq!(project.files("dist").len(), 2);
    project.run(&["wheel"]).ok();
    assert_eq!(project.files("dist").len(), 1);
}

#[test]
fn uv_installs_all_that_a_wheel_requires_or_nothing() {
    needs!("python3");
    let mut project = with_targets();
    let path = format!("{}:{}", Path::new(binary()).parent().unwrap().display(), std::env::var("PATH").unwrap());
    project.set("PATH", &path);
    project.set("PYTHONPATH", repository().join("python").to_str().unwrap());
    project.set("PYTHONDONTWRITEBYTECODE", "1");
    project.set("UV_PYTHON_DOWNLOADS", "never");
    project.edit("cudabuild.toml", "[cuda]", "[cuda]\nruntime = 'shared'");
    run(project.program("python3").args(["-m", "venv", "../venv"])).ok();
    run(venv_pip(&project).args(["-q", "uv"])).ok();
    let install = || {
        let arguments = ["pip", "install", "--no-cache", "--python", "../venv", "--no-build-isolation", "."];
        run(project.program(project.path("../venv/bin/uv")).args(arguments))
    };
    install().fails(1, &["nvidia-cuda-runtime-cu12>=12.9,<13, which uv would not", "dynamic = [\"dependencies\"]"]);
    project.edit("pyproject.toml", "[project]", "[project]\ndependencies = ['six']\ndynamic = ['dependencies']");
    install().ok().says(&["+ six", "+ nvidia-cuda-runtime-cu12"]);
    assert_eq!(run(&mut project.program(project.path("../venv/bin/greet"))).ok().stdout, SAID);
    run(venv_pip(&project).args(["--no-build-isolation", "-e", "."])).fails(1, &["no editable installs"]);
}
