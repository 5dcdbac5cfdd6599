mod gpus;
mod system;

use crate::support::*;

fn shell(project: &Project, script: &str) -> Ran {
    project.run(&["develop", "--", "sh", "-ec", script])
}

/// Runs a script under `develop`, and counts the starts of `cicc` and `ptxas`. Needs `strace`.
#[track_caller]
pub fn heavy_phases(project: &Project, options: &[&str], script: &str) -> usize {
    let (trace, mut strace) = (project.home.path().join("trace"), project.program("strace"));
    strace.args(["-f", "--seccomp-bpf", "-qq", "-e", "trace=execve", "-s", "200", "-o"]).arg(&trace);
    run(strace.args([binary(), "develop"]).args(options).args(["--", "sh", "-ec", script])).ok();
    // With `--version`, the loader is asked for the program's libraries.
    let is_run = |line: &str| !line.contains("ENOENT") && !line.contains("\"--version\"");
    let starts = |line: &&str| is_run(line) && ["cicc\"", "ptxas\""].iter().any(|name| line.contains(name));
    std::fs::read_to_string(trace).unwrap().lines().filter(starts).count()
}

#[test]
fn cmake_and_make_build_unchanged_and_then_from_the_store() {
    needs!("cmake", "make", "ninja", "strace");
    let project = Project::example("cmake");
    let multi = ("cmake -G 'Ninja Multi-Config' -B build", "cmake --build build --config Debug", "build/Debug/scale");
    for (configure, build, program) in
        [("cmake -B build", "cmake --build build", "build/scale"), multi, ("true", "make", "build/scale")]
    {
        for is_first in [true, false] {
            shell(&project, &format!("rm -rf build; {configure}")).ok();
            assert_eq!(heavy_phases(&project, &[], build) > 0, is_first, "{build}");
        }
        assert!(images(&project.path(program)).0.contains(&"80".to_owned()));
        assert!(run(&mut project.program(project.path(program))).ok().stdout.contains("GPU"));
    }
    // The depfile of a hit names the header, and nvcc still works once `develop` has ended.
    project.edit("include/scale.h", "#pragma once", "#pragma once\n#error edited");
    shell(&project, "make build/scale.o").fails(2, &["edited"]);
    let nvcc = project.run(&["develop", "--print-env", "--json"]).ok().json()["NVCC"].as_str().unwrap().to_owned();
    project.write("k.cu", KERNEL);
    run(project.program(nvcc).args(["-c", "k.cu"])).ok();
}

#[test]
fn the_older_find_cuda_gets_our_nvcc_too() {
    needs!("cmake", "make", "strace");
    let project = Project::example("cmake");
    let lists = "cmake_minimum_required(VERSION 3.20)\nproject(x CXX)\nfind_package(CUDA REQUIRED)\n\
        include_directories(include)\ncuda_add_library(k scale.cu)\n";
    project.write("CMakeLists.txt", lists);
    let script = "rm -rf build; cmake -B build; cmake --build build";
    assert_eq!([heavy_phases(&project, &[], script), heavy_phases(&project, &[], script)], [2, 0]);
}

#[test]
fn a_call_that_is_passed_on_still_finds_its_precompiled_header() {
    let project = Project::with("12.9", "8.0", "");
    project.write("p.h", "#define X 1\n");
    project.write("u.cpp", "#include \"p.h\"\n");
    shell(&project, "g++ -x c++-header p.h; g++ -H -MD -gsplit-dwarf -c u.cpp").ok().says(&["! p.h.gch"]);
}

#[test]
fn the_calls_that_broke_other_wrappers_build_and_then_hit() {
    needs!("strace", "cmp");
    let project = Project::with("12.9", "8.0", "");
    project.write("inc a/n.h", "#define N 1\n");
    project.write("b/n.h", "#define N 2\n");
    project.write("k.cu", "#include <n.h>\n__global__ void k(int *x) { *x = N; }\nint main() { return N; }\n");
    project.write("options", "-I\"inc a\"");
    let calls = [
        r#"-diag-suppress 1407 -Xcompiler ,"-Wall","-O3" -Xcompiler -DX -Xcompiler -fPIC -Ib -c k.cu"#,
        "--generate-dependencies-with-compile --dependency-output long.d --options-file options -c k.cu -o long.o",
        "-MMD -MP -MT t -Ib --threads 2 -gencode arch=compute_90,code=compute_90 -gencode arch=compute_86,code=sm_86 -c k.cu -o short.o",
        "-Ib --ptx --output-directory b k.cu",
        "-Ib -g -G k.cu -o whole",
    ];
    let script: String = calls.iter().map(|call| format!("nvcc -Wno-deprecated-gpu-targets {call}\n")).collect();
    assert!(heavy_phases(&project, &[], &script) > 0);
    // The real nvcc's link writes its process id into a program.
    let compiled = || project.files("").into_iter().filter(|(name, _)| name != "whole").collect::<Vec<_>>();
    let first = compiled();
    shell(&project, "rm *.o *.d b/k.ptx whole").ok();
    assert_eq!(heavy_phases(&project, &[], &script), 0);
    assert!(compiled() == first);
    assert!(project.text("long.d").starts_with("long.o : k.cu \\\n") && project.text("long.d").contains("inc\\ a/n.h"));
    assert!(project.text("short.d").starts_with("t : k.cu") && project.text("short.d").contains("\nb/n.h:\n"));
    assert_eq!(images(&project.path("short.o")), (vec!["86".to_owned()], vec!["90".to_owned()]));
    assert_eq!(shell(&project, "./whole").code, Some(2));

    let by_options = "nvcc -arch=sm_80 --options-file options k.cu -o p && ./p";
    assert_eq!(shell(&project, by_options).code, Some(1));
    project.write("options", "-Ib");
    assert_eq!(shell(&project, by_options).code, Some(2));
    let plain =
        "nvcc -arch=sm_80 -Ib -ptx k.cu -o ours.ptx; CUDABUILD= nvcc -arch=sm_80 -Ib -ptx k.cu; cmp k.ptx ours.ptx";
    shell(&project, plain).ok();
}

#[test]
fn what_no_key_covers_is_never_served_from_the_store() {
    let project = Project::with("12.9", "8.0", "");
    let embedded = format!(".data\\n.global byte\\nbyte: .incbin \\\"{}\\\"\\n.text", project.path("byte").display());
    project.write("k.cu", format!("asm(\"{embedded}\");\nextern \"C\" char byte;\nint main() {{ return byte; }}\n"));
    project.write("host.cu", "#ifndef __CUDA_ARCH__\nint main() { return N; }\n#endif\n");
    for (value, mode) in [1, 2].into_iter().zip(["portable", ""]) {
        project.write("byte", [value]);
        let script = format!("export CUDABUILD_SANDBOX={mode}; nvcc -arch=sm_80 k.cu; ./a.out");
        assert_eq!(shell(&project, &script).code, Some(value.into()));
        let script = format!("NVCC_APPEND_FLAGS=-DN={value} nvcc -arch=sm_80 host.cu; ./a.out");
        assert_eq!(shell(&project, &script).code, Some(value.into()));
    }
    shell(&project, "nvcc -arch=sm_80 -DN=0 -Xcompiler --coverage -c host.cu; test -s host.gcno").ok();
    shell(&project, "nvcc -arch=sm_80 -DN=0 --keep -c host.cu; test -s host.ptx").ok();
    assert!(shell(&project, "nvcc --version").ok().stdout.contains("release 12.9"));
    shell(&project, "nvcc -arch=sm_80 -c host.cu").fails(2, &["host.cu(2)", "\"N\" is undefined"]);
    shell(&project, "nvcc --no-such-flag -c host.cu").fails(1, &["Unknown option"]);
}

#[test]
fn relocatable_objects_that_differ_only_in_their_names_link() {
    let project = Project::with("12.9", "8.0", "");
    project.write("k.cu", "static __global__ void k() {}\n");
    project.write("main.cpp", "int main() {}");
    let script = "export NVCC_APPEND_FLAGS=-arch=sm_80; mkdir a b; (cd a; nvcc -dc ../k.cu); (cd b; nvcc -dc ../k.cu); nvcc a/k.o b/k.o main.cpp";
    shell(&project, script).ok();
}

#[test]
fn another_store_gets_its_phases_from_a_cache() {
    needs!("strace");
    let project = Project::with("12.9", "8.0", "");
    project.write("k.cu", KERNEL);
    let (options, script) =
        (["--allow-unsigned", "../cache", "--push"], "cd /; nvcc -arch=sm_80 -c \"$OLDPWD/k.cu\" -o \"$OLDPWD/k.o\"");
    assert!(heavy_phases(&project, &options, script) > 0);
    project.empty_store();
    assert_eq!(heavy_phases(&project, &options[..2], script), 0);
    assert!(heavy_phases(&project, &[], script) > 0, "an untrusted record was used");
}

#[test]
fn each_variable_has_its_own_grammar_and_says_what_it_loses() {
    needs!("grep");
    let project = Project::with("12.9", "8.0", "");
    for (list, values, words) in [
        ("8.6", ["86", "8.6+PTX", "86"], &[][..]),
        ("8.6,8.0", ["86-real;80", "8.6;8.0+PTX", "80"], &["CUDA_COMPUTE_CAP=80", "leaves out 8.6"]),
        ("9.0a,80-virtual", ["90a-real;80-virtual", "9.0a;8.0+PTX", "80"], &["no form for PTX alone"]),
        ("9.0a", ["90a", "9.0a+PTX", "90"], &["suffix itself"]),
    ] {
        let ran = project.run(&["develop", "-q", "--print-env", "--json", "--capabilities", list]).ok().says(words);
        assert_eq!(
            ["CUDAARCHS", "TORCH_CUDA_ARCH_LIST", "CUDA_COMPUTE_CAP"].map(|name| ran.json()[name].clone()),
            values
        );
        assert_eq!(ran.stderr.is_empty(), words.is_empty());
    }
    for (cmake, wanted) in [("3.31.7", "100"), ("3.31.8", "100f"), ("4.0.1", "100"), ("4.0.2", "100f")] {
        project.write("../bin/cmake", format!("#!/bin/sh\necho cmake version {cmake}"));
        run(project.program("chmod").args(["+x", "../bin/cmake"])).ok();
        let mut command = project.command(&["develop", "--print-env", "--json", "--capabilities", "10.0f+PTX"]);
        let ran = run(command.env("PATH", project.home.path().join("bin"))).ok().says(&["PyTorch refuses 10.0f"]);
        assert_eq!([&ran.json()["CUDAARCHS"], &ran.json()["TORCH_CUDA_ARCH_LIST"]], [wanted, "10.0+PTX"]);
        assert_eq!(ran.stderr.contains("under [tools]"), wanted == "100");
    }
    let script = "eval \"$(\"$0\" develop --print-env)\"; echo \"$PATH\"; cd \"$CUDA_HOME\"; ls include/cuda_runtime.h lib64/libcudart.so bin/ptxas; \
        echo '#include <math.h>' | \"$CUDAHOSTCXX\" -M -x c++ - | grep -c sysroot/usr/include/math.h";
    let path = format!("{}:/it's $(here)", std::env::var("PATH").unwrap());
    assert!(run(project.program("sh").args(["-ec", script, binary()]).env("PATH", &path)).ok().stdout.contains(&path));
}

#[test]
fn cudnn_loads_by_both_names_from_every_source() {
    needs!("/usr/bin/cc", "python3");
    for variant in [&[][..], &["--variant", "wheels"]].into_iter().take(if is_long() { 2 } else { 1 }) {
        let project = Project::with_real_cudnn();
        project.write(
            "open.c",
            "#include <dlfcn.h>\nint main() { return !dlopen(\"libcudnn.so\", 1) || !dlopen(\"libcudnn.so.9\", 1); }",
        );
        project.write("k.cu", KERNEL);
        let script = "/usr/bin/cc open.c -ldl; ./a.out; test -f $CUDNN_PATH/include/cudnn.h; nvcc -arch=sm_80 k.cu main.cpp -lcudnn; ./a.out";
        assert!(
            project
                .run(&[&["develop"], variant, &["--", "sh", "-ec", script]].concat())
                .ok()
                .stdout
                .contains("running with cuDNN 9")
        );
    }
}

#[test]
#[ignore = "downloads PyTorch, about 3 GB"]
fn a_pytorch_extension_builds_and_imports() {
    needs!("strace");
    let project = Project::example("torch-extension");
    // PyTorch does not quote its own folder, and the project's has a space.
    let script = "python -m venv ../venv; ../venv/bin/pip install -q -r requirements.txt; ../venv/bin/python check.py";
    assert!(shell(&project, script).ok().stdout.contains("imported twice"));
    assert_eq!(heavy_phases(&project, &[], "rm build/twice.cuda.o; ../venv/bin/python check.py"), 0);
}

#[test]
fn a_configured_build_follows_the_lock_or_stops() {
    needs!("cmake", "ninja", "make");
    let project = Project::with("12.9", "8.0", "");
    project.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.24)\nproject(a CUDA)\nadd_executable(a a.cu)\n");
    project.write("a.cu", "int main() { return __CUDACC_VER_MINOR__; }");
    project.write(
        "Makefile",
        "a: a.o\n\tnvcc -arch=sm_80 a.o -o a\na.o: a.cu\n\tnvcc -arch=sm_80 -MD -c a.cu\n-include a.d\n",
    );
    let builds = ["ninja -C ninja", "make -C make"];
    let all = format!("cmake --fresh -B ninja -G Ninja; cmake --fresh -B make; {}; make", builds.join("; "));
    let versions =
        || ["ninja/a", "make/a", "a"].map(|path| run(&mut project.program(project.path(path))).code.unwrap());
    shell(&project, &all).ok();
    assert_eq!(versions(), [9; 3]);
    assert!(shell(&project, builds[0]).ok().stdout.contains("no work to do"));

    project.edit("cudabuild.toml", "12.9", "13.0");
    for build in builds {
        let ran = shell(&project, build);
        assert!(ran.code != Some(0) && (ran.stdout + &ran.stderr).contains("configure afresh"), "{build}");
    }
    shell(&project, "make").ok();
    assert_eq!(versions()[2], 0);
    shell(&project, &all).ok();
    assert_eq!(versions(), [0; 3]);
}

#[test]
fn cmake_finds_only_the_libraries_that_the_locked_gcc_can_use() {
    needs!("cmake", "make", "pkg-config", "git");
    if !std::path::Path::new("/usr/include/openssl/ssl.h").exists() {
        return skip("OpenSSL's headers are not installed");
    }
    let project = Project::with("12.9", "8.0", "[libraries]\nzlib = { package = 'zlib', link = ['z'] }\n");
    let lists = "cmake_minimum_required(VERSION 3.20)\nproject(a C)\nfind_package(Git REQUIRED)\nfind_package(Threads REQUIRED)\n\
        find_package(ZLIB REQUIRED)\nfind_library(MATH m REQUIRED)\nfind_package(OpenSSL)\nfind_package(PkgConfig REQUIRED)\n\
        pkg_check_modules(SSL libssl)\nfind_path(OWN own.h REQUIRED)\nmessage(STATUS \"found: [${OPENSSL_FOUND}] [${SSL_FOUND}]\")\n\
        add_executable(a a.c)\ntarget_link_libraries(a ZLIB::ZLIB ${MATH})\n";
    project.write("CMakeLists.txt", lists);
    project.write("own/include/own.h", "");
    project.write("a.c", "#include <zlib.h>\nint main() { return !zlibVersion(); }");
    let ran = shell(&project, "cmake -B build -DCMAKE_PREFIX_PATH=\"$PWD/own\"; cmake --build build; build/a").ok();
    assert!(ran.stdout.contains("found: [FALSE] []"), "{}", ran.stdout);
    assert!(!project.text("build/CMakeCache.txt").contains("=/usr/lib"));
    let asked = shell(&project, "cmake -B asked -DCMAKE_PREFIX_PATH=\"$PWD/own;/usr/\"").ok();
    assert!(asked.stdout.contains("found: [TRUE] [1]"), "{}", asked.stdout);
}

#[test]
fn host_sources_hit_too_and_so_does_another_store() {
    needs!("cc");
    let project = Project::with("12.9", "8.0", "");
    project.write("k.cu", KERNEL);
    project.write("a.cpp", "#include <vector>\nstd::vector<int> a;");
    let script = "$CXX -MD -c a.cpp; $CUDABUILD g++ -O2 -c a.cpp -o b.o; nvcc -ccbin $CXX -O2 -arch=sm_80 -MD -c k.cu";
    let stats = |project: &Project, options: &[&str]| {
        project
            .run(&[&["develop", "--allow-unsigned", "../cache"], options, &["--", "sh", "-ec", script]].concat())
            .ok();
        project.run(&["stats", "--json", "--zero"]).ok().json()
    };
    assert_eq!([(); 2].map(|()| stats(&project, &["--push"])["hits"].clone()), [0, 3]);
    let first = project.files("");
    let project = project.with_own_store();
    let second = stats(&project, &[]);
    assert_eq!([&second["calls"], &second["hits"]], [3, 3], "{second}");
    assert!(["a.o", "k.o"].iter().all(|name| project.files("")[*name] == first[*name]));
    assert!(project.text("a.d").contains(project.store.join("v1/trees").to_str().unwrap()));
    only_a_link_to_a_toolchains_header_keeps_the_record(project);
}

/// It writes to the toolchain, so `project` has a store of its own.
fn only_a_link_to_a_toolchains_header_keeps_the_record(mut project: Project) {
    project.set("HOOK", project.preload(crate::launcher::CHANGE_DURING_THE_COMPILE).to_str().unwrap());
    let rules = project.text("a.d");
    project.set("H", rules.split_whitespace().find(|path| path.ends_with("/vector")).unwrap());
    project.write("a.c", "#include <vector>\n#include \"own.h\"\n");
    project.write("own.h", "");
    shell(&project, "touch -r $H own.h").ok();
    for (number, (change, hits)) in [
        ("ln $H link", 1),
        ("ln own.h other", 0),
        ("cp -p $H $H.new; mv -f $H.new $H", 0),
        ("chmod u+w $H; echo >> $H", 0),
    ]
    .into_iter()
    .enumerate()
    {
        project.set("CHANGE", change);
        let call = format!("$CXX -DN={number} -c a.c");
        shell(&project, &format!("LD_PRELOAD=$HOOK {call}; CHANGE=: LD_PRELOAD=$HOOK {call}")).ok();
        assert_eq!(project.run(&["stats", "--json", "--zero"]).ok().json()["hits"], hits, "{change}");
    }
}

#[test]
fn nvidias_tools_can_be_had_by_their_own_names() {
    let project = Project::with("12.9", "8.0", "[tools]\ncuobjdump = '*'\nnvdisasm = '*'\ncompute-sanitizer = '*'\n");
    project.write("k.cu", KERNEL);
    let script =
        "nvcc -arch=sm_80 -cubin k.cu; cuobjdump -sass k.cubin; nvdisasm --version; compute-sanitizer --version";
    let said = shell(&project, script).ok().stdout;
    assert!(["EXIT", "release 12.9", "Compute Sanitizer"].iter().all(|word| said.contains(word)), "{said}");
    project.run(&["lock", "--check"]).ok();
}
