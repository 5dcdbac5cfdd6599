//! `[env]`, `[tasks]`, `cuda.narrow` and `[wheel.config-settings]`: a clone and one command give the same build.

use crate::support::*;

fn project(rest: &str) -> Project {
    Project::with("12.9", "8.0;9.0a", &format!("forward-compat = false\n{rest}"))
}

#[test]
fn a_value_stays_one_word_and_each_task_runs_once() {
    let project = project(
        r#"
[env]
NOTE = "$(touch ran) {capabilities:digits} {{cuda}}"
HOME_IS = "{cuda}"
[tasks]
first = 'printf "%s|" {capabilities} "{capabilities:cmake}" {capabilities:torch} {capabilities:gencode} "$NOTE"; test $HOME_IS = $CUDA_HOME'
second = { run = ["printf", "%s|", "$NOTE {capabilities}"], after = ["first"] }
last = { run = "test -f cudabuild.toml; printf '%s|'", after = ["second", "first"] }
other = "touch ran"
"#,
    );
    project.write("below/file", "");
    let said = project.run(&["-C", "below", "task", "last", "-x", "a b", "$(touch ran)"]).ok().stdout;
    let gencode = "-gencode=arch=compute_80,code=sm_80|-gencode=arch=compute_90a,code=sm_90a";
    assert_eq!(
        said,
        format!(
            "8.0;9.0a|80-real;90a-real|8.0;9.0a|{gencode}|$(touch ran) 80;90a {{cuda}}|$NOTE 8.0;9.0a|-x|a b|$(touch ran)|"
        )
    );
    assert_eq!(project.run(&["task", "--json"]).ok().json()["last"]["after"][0], "second");
    assert!(project.run(&["task"]).ok().stdout.contains("touch ran"));
    project.write("env.sh", project.run(&["develop", "--print-env"]).ok().stdout);
    assert!(run(project.program("sh").args(["-ec", ". ./env.sh; echo \"$NOTE\""])).ok().stdout.starts_with("$(touch"));
    assert!(!project.path("ran").exists());
}

#[test]
fn overlays_change_them_and_a_failure_stops_the_rest() {
    let mut project = project(
        "[variants]\nv = ['o']\n[env]\nA = 'a'\nB = 'b'\nPATH = '/own'\n[tasks]\nfirst = 'true'\n\
        show = { run = 'echo old', after = ['first'] }\nall = { after = ['show'] }\n",
    );
    project.set("A", "the shell's");
    project.write("overlays/o.toml", "[env]\nB = false\n[tasks]\nshow = 'echo $A $B; command -v nvcc; echo $PATH'");
    let said = project.run(&["task", "all", "--variant", "v"]).ok().says(&["task first"]).stdout;
    assert!(
        said.starts_with("a\n") && said.contains("cuda-home/bin/nvcc\n") && said.contains("/root/bin:/own:"),
        "{said}"
    );
    let failed = project.run(&["task", "all", "--set", "tasks.first=exit 5"]).fails(5, &["task `first` failed"]);
    assert_eq!(failed.stdout, "");
    project.run(&["task", "shwo"]).fails(2, &["did you mean `show`"]);
    project.run(&["task", "all", "x"]).fails(2, &["no command to take"]);
}

#[test]
fn a_fault_in_them_names_its_line() {
    for (text, word) in [
        ("[env]\n'a b' = 'c'", "not a variable's name"),
        ("[env]\nBASH_ENV = 'x.sh'", "would run code"),
        ("[env]\nCUDABUILD_STORE = 'x'", "not the project's"),
        ("[env]\nA = '{capabilities:cmak}'", "capabilities:cmake"),
        ("[tasks]\na = ' '", "nothing to run"),
        ("[tasks]\na = { run = 'x', after = ['b'] }", "no task `b`"),
        ("[tasks]\na = { run = 'x', after = ['a'] }", "after itself"),
        ("[tasks]\na = { cmd = 'x' }", "unknown key `cmd`"),
    ] {
        let project = Project::empty();
        project.write("cudabuild.toml", text);
        project.run(&["task"]).fails(2, &["cudabuild.toml:2:", word]);
    }
}

#[test]
fn ctrl_c_is_for_the_task_and_a_slow_compile_is_named() {
    let project = project(
        "[tasks]\nrepl = \"trap 'echo caught' INT; kill -INT 0; sleep 1; echo went on\"\n\
        slow = 'mkfifo wait.h; gcc -c slow.c & until grep -q Comp[i]ling said; do sleep 0.1; done; kill $!'\n",
    );
    let mut alone = project.command(&["task", "repl"]);
    assert_eq!(run(std::os::unix::process::CommandExt::process_group(&mut alone, 0)).ok().stdout, "caught\nwent on\n");
    project.write("slow.c", "#include \"wait.h\"\n");
    run(project.program("sh").args(["-c", "exec timeout 100 \"$0\" task slow 2>said", binary()]));
    assert!(project.text("said").contains("Compiling slow.c"), "{}", project.text("said"));
}

#[test]
fn a_cmake_project_is_narrowed_and_follows_the_manifest() {
    needs!("cmake", "ninja");
    let tasks = "[tasks]\nconfigure = 'cmake -B build -G Ninja'\nbuild = { run = 'cmake --build build', after = ['configure'] }";
    let project = Project::with("12.9", "8.0", &format!("narrow = true\n{tasks}"));
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(p CUDA)\nadd_executable(p k.cu f.cu)\n\
        set_target_properties(p PROPERTIES CUDA_ARCHITECTURES \"75-real;80-real;90\" CUDA_SEPARABLE_COMPILATION ON)",
    );
    project.write("f.cu", "__device__ int f() { return 3; }");
    project.write("k.cu", "__device__ int f();\n__global__ void k(int *x) { *x = f(); }\nint main() {}");
    let cubins = |options: &[&str]| {
        let built = project.run(&[&["task", "build", "--timings"], options].concat()).ok();
        assert!(!built.stdout.contains("warning"), "{}", built.stdout);
        let mut cubins = images(&project.path("build/p")).0;
        cubins.dedup();
        cubins.join(" ")
    };
    assert_eq!(cubins(&[]), "80");
    assert!(project.text("timings.html").contains("cicc of f.cu"));
    assert_eq!(cubins(&["--set", "cuda.narrow=false"]), "75 80 90");
}

#[test]
fn a_back_end_gets_its_settings_and_variables_and_is_narrowed() {
    let manifest = "narrow = true\n[tools]\npython = '3.12'\n[env]\nGPUS = '{capabilities}'\n\
        [wheel.config-settings]\n'a.b' = '{capabilities:digits}'\nc.d = true\nreplaced = ['x', 'y']\n";
    let project = Project::with("12.9", "8.0", manifest);
    project.write(
        "pyproject.toml",
        "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'own'\nbackend-path = ['.']\n[project]\nname = 'app'\nversion = '1'\n\
        [tool.setuptools]\npackages = ['app']\npackage-data = { app = ['*.so'] }",
    );
    project.write("app/__init__.py", "");
    project.write("k.cu", KERNEL);
    project.write(
        "own.py",
        "import json, os\nfrom setuptools import build_meta\ndef build_wheel(directory, config_settings=None):\n    \
        json.dump([config_settings, os.environ['GPUS']], open('seen', 'w'))\n    \
        assert not os.system('nvcc -arch=all-major -lineinfo -shared -Xcompiler -fPIC k.cu -o app/k.so')\n    \
        return build_meta.build_wheel(directory)\n",
    );
    let settings = ["replaced=z", "e=1=2", "e=$x"].map(|one| format!("--config-setting={one}"));
    project.run(&["wheel", "--timings", &settings[0], &settings[1], &settings[2]]).ok().says(&["timings.html"]);
    let seen: serde_json::Value = serde_json::from_str(&project.text("seen")).unwrap();
    assert_eq!(seen, serde_json::json!([{ "a.b": "80", "c.d": "true", "replaced": "z", "e": ["1=2", "$x"] }, "8.0"]));
    assert_eq!(images(&project.path("app/k.so")).0, ["80", "80"]);
    assert!(project.text("timings.html").contains("ptxas of k.cu"));
}
