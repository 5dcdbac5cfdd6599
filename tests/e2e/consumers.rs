//! Other tools that use a result: CMake, pkg-config, Cargo and clangd.

use crate::support::*;

fn library() -> Project {
    let targets = r##"
[targets.inner]
kind = "static-library"
sources = ["inner.cpp"]

[targets.k]
kind = "static-library"
sources = ["k.cu"]
public-include = ["api"]
public-defines = { TEXT = '"a $<b> ${c} \\d"', OPEN = '"["', SIGN = '"#"', "TWICE(x)" = 'x x', WORDS = '"e;]"' }
deps = ["inner"]
"##;
    let project = Project::with("12.9", "8.0", targets);
    project.write("inner.cpp", "int inner() { return 3; }");
    project.write("api/k/k.h", "int launch();\n");
    project.write(
        "k.cu",
        format!("#include <k/k.h>\n{KERNEL}int inner();\nint launch() {{ k<<<0, 0>>>(0); return inner(); }}"),
    );
    project.write(
        "user/main.cpp",
        "#include <cstdio>\n#include <k/k.h>\nint main() { printf(\"%s %d\", TEXT OPEN SIGN TWICE(WORDS), launch()); }",
    );
    project
}

#[test]
fn cmake_and_pkg_config_find_a_library_with_all_that_it_needs() {
    needs!("cmake", "make", "pkg-config", "c++");
    let project = library();
    let lists = "cmake_minimum_required(VERSION 3.20)\nproject(user CXX)\nfind_package(k REQUIRED)\n\
        add_executable(user main.cpp)\ntarget_link_libraries(user k::k)\n";
    project.write("user/CMakeLists.txt", lists);
    let script = r#"rm -rf build; cmake -S user -B build -DCMAKE_PREFIX_PATH="$PWD/result" >&2; cmake --build build >&2; build/user
        eval "c++ user/main.cpp $(PKG_CONFIG_PATH=result/lib/pkgconfig pkg-config --cflags --libs k)"; ./a.out"#;
    let expected = "a $<b> ${c} \\d[#e;]e;] 3".repeat(2);
    project.realize(&["k"]);
    assert_eq!(project.run(&["develop", "--", "sh", "-ec", script]).ok().stdout, expected);
    // With the machine's own compiler, and no CUDA.
    project.realize(&["k", "--with-libraries"]);
    assert_eq!(run(project.program("sh").args(["-ec", script])).ok().stdout, expected);
}

#[test]
fn clangd_opens_a_cuda_source() {
    let clangd = if is_installed("clangd-19") { "clangd-19" } else { "clangd" };
    needs!(clangd);
    let project = library();
    project.run(&["compile-commands"]).ok();
    let check = || run(project.program(clangd).args(["--check=k.cu", "--check-lines=1"]));
    check().ok().says(&["0 errors"]);
    project.edit("k.cu", "threadIdx.x", "threadIdx.w");
    assert!(check().stderr.contains("no member named 'w'"));
}

#[test]
fn an_editor_gets_the_paths_and_defines_of_flags_that_nvcc_hands_on() {
    let flags = "defines = { PAIR = 'a,b' }\nnvcc-flags = ['-Xcompiler', '-include,./project/f.h,@project/more.rsp']";
    let project = Project::single("object", flags, KERNEL);
    project.write("f.h", "");
    project.write("more.rsp", "-iquote project/q -DMORE");
    let arguments = project.run(&["compile-commands", "--json"]).ok().json()[0]["arguments"].to_string();
    let root = project.root.display();
    for wanted in ["\"-DPAIR=a,b\"".to_owned(), format!(r#""-include{root}/f.h","-iquote{root}/q","-DMORE""#)] {
        assert!(arguments.contains(&wanted), "{arguments}");
    }
}

#[test]
fn another_build_systems_options_file_is_expanded() {
    let project = Project::with("12.9", "8.0", "");
    project.write("build/includes.rsp", "-I\"/a b\" -isystem=/c");
    let command = "nvcc --options-file includes.rsp '-DQ=\"a,b\",Z=1\\,2,' -Xcompiler=-DX,-Wall --generate-code=arch=compute_80,code=sm_80 -x cu -c k.cpp";
    let entry = serde_json::json!([{ "directory": project.path("build"), "file": "k.cpp", "command": command }]);
    project.write("build/compile_commands.json", entry.to_string());
    let arguments = project.run(&["compile-commands", "--from", "build/compile_commands.json", "--json"]).ok().json()
        [0]["arguments"]
        .to_string();
    assert!(
        arguments.contains(r#""-DX","-I/a b","-isystem/c","-DQ=\"a,b\"","-DZ=1,2","--target"#)
            && arguments.contains("-xcuda")
            && !arguments.contains("compute_80"),
        "{arguments}"
    );
}

fn cargo(project: &Project, arguments: &[&str]) -> Ran {
    run(project
        .program("cargo")
        .args(arguments)
        .env("CUDABUILD", binary())
        .env("CARGO_TARGET_DIR", project.path("target")))
}

#[test]
fn plain_cargo_builds_the_rust_example_and_follows_its_kernels() {
    needs!("cargo", "cc");
    let project = Project::example("rust-kernels");
    project.edit("Cargo.toml", "../../", &format!("{}/", repository().display()));
    let said = cargo(&project, &["run", "--example", "scale"]).ok().stdout;
    assert!(said.contains(".target sm_80") && (said.contains("no GPU") || said.contains("[2.0, 4.0, 6.0]")), "{said}");
    if said.contains("no GPU") {
        skip_for_no_gpu("the kernel was built but not run");
    }
    assert!(!cargo(&project, &["build"]).ok().stderr.contains("Compiling"));
    project.write("kernels/new.cu", "#error a new file");
    cargo(&project, &["build"]).fails(101, &["a new file"]);
}

#[test]
#[ignore = "compiles all of candle, about ten CPU minutes"]
fn a_crate_that_depends_on_candle_builds_under_develop() {
    needs!("cargo", "strace");
    let project = Project::with("12.9", "8.0", "");
    project.write(
        "Cargo.toml",
        "[package]\nname = 'user'\nedition = '2024'\n[dependencies]\ncandle-kernels = '=0.11.1'\n[workspace]\n",
    );
    project.write("src/main.rs", "fn main() { print!(\"{}\", candle_kernels::AFFINE.ptx()); }");
    assert!(project.run(&["develop", "--", "cargo", "run"]).ok().stdout.contains(".target sm_80"));
    assert_eq!(crate::develop::heavy_phases(&project, &[], "cargo clean -p candle-kernels; cargo build"), 0);
}

#[test]
fn the_package_holds_every_file_that_is_built_in() {
    needs!("cargo");
    let listed =
        run(std::process::Command::new("cargo").args(["package", "--list", "--allow-dirty", "-p", "cudabuild"]))
            .ok()
            .stdout;
    let built_in: Vec<_> = ["lock", "overlays", "flake-compat", "examples/saxpy/main.cu"]
        .into_iter()
        .flat_map(|path| walkdir::WalkDir::new(repository().join(path)))
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.is_file())
        .collect();
    assert!(built_in.len() > 20);
    for file in built_in {
        assert!(listed.lines().any(|line| repository().join(line) == file), "no {} in:\n{listed}", file.display());
    }
}
