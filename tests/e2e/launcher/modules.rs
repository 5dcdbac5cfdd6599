//! Objects that nvcc's module ids keep apart stay apart, wherever they are compiled.

use super::*;

const MAIN: &str = "#include <cstdio>\nint a(), b();\nint main() { printf(\"%d %d\", a(), b()); }\n";

fn tile(function: &str, size: u8) -> String {
    format!(
        "namespace {{ struct Tile {{ int size(); }}; }}\nint Tile::size() {{ return {size}; }}\nint {function}() {{ return Tile().size(); }}\n"
    )
}

#[test]
fn sources_of_one_name_keep_their_anonymous_namespaces() {
    needs!("gcc", "g++");
    for (setup, flags) in [
        ("mkdir .git", "-c"),
        ("mkdir a/.git b/.git", "-dc"),
        (
            "mkdir a/.git b/.git; for d in a b; do mv $d/util.cu $d/impl.h; echo '#include \"impl.h\"' > $d/util.cu; done",
            "-c",
        ),
    ] {
        let project = machine();
        project.write("main.cpp", MAIN);
        project.write("a/util.cu", tile("a", 16));
        project.write("b/util.cu", tile("b", 32));
        let compile = format!("for d in a b; do (cd $d; cudabuild nvcc -arch=sm_80 {flags} util.cu); done");
        assert_eq!(counted(&project, &format!("{setup}; {compile}"))["passed"], 0);
        assert_eq!(
            sh(&project, "nvcc -arch=sm_80 a/util.o b/util.o main.cpp; ./a.out").ok().stdout,
            "16 32",
            "{setup}"
        );
    }
}

#[test]
fn so_do_sources_whose_first_definitions_are_spelt_alike() {
    needs!("gcc", "g++");
    for first in [
        "typedef @ real; void fill(real *) {}",
        "template <int> __global__ void k() {} template __global__ void k<1>();",
    ] {
        let project = machine();
        project.write("main.cpp", MAIN);
        project.write("a/util.cu", first.replace('@', "float") + &tile("a", 16));
        project.write("b/util.cu", first.replace('@', "double") + &tile("b", 32));
        let compile = "for d in a b; do (cd $d; mkdir .git; cudabuild nvcc -arch=sm_80 -c util.cu); done";
        let link = "nvcc -arch=sm_80 a/util.o b/util.o main.cpp; ./a.out";
        assert_eq!(sh(&project, &format!("{compile}; {link}")).ok().stdout, "16 32", "{first}");
    }
}

#[test]
fn copies_of_a_source_that_defines_nothing_link_outside_any_checkout() {
    needs!("gcc", "g++");
    let (mut project, outside) = (machine(), tempfile::tempdir().unwrap());
    project.root = outside.path().to_owned();
    project.write("main.cpp", "int main() {}");
    for path in ["a/util.cu", "b/util.cu"] {
        project.write(path, "#include <cstdio>\nnamespace { int n = printf(\"x\"); }");
    }
    let script = "for d in a b; do (cd $d; cudabuild nvcc -arch=sm_80 -dc util.cu); done";
    assert_eq!(
        sh(&project, &format!("{script}; nvcc -arch=sm_80 a/util.o b/util.o main.cpp; ./a.out")).ok().stdout,
        "xx"
    );
}

#[test]
fn an_id_survives_edits_and_a_move() {
    needs!("gcc", "g++");
    let project = machine();
    let id = |directory: &str, before: &str| {
        project.write(format!("{directory}/sub/k.cu"), format!("{before}{KERNEL}"));
        let call = format!(
            "mkdir -p {directory}/.git; cd {directory}/sub; CUDABUILD_VERBOSE=1 cudabuild nvcc -arch=sm_80 -c k.cu"
        );
        sh(&project, &call).ok().stderr.lines().find(|line| line.contains("Module id")).unwrap().to_owned()
    };
    assert_eq!(id("one", ""), id("two", "int host() { return 1; }\n"));
}

#[test]
fn two_projects_of_one_name_keep_their_anonymous_namespaces() {
    needs!("g++");
    let project = machine();
    project.write("main.cpp", MAIN);
    for (function, size) in [("a", 16), ("b", 32)] {
        let settings = format!("nvcc-flags = ['-O0']\ndefines = {{ NAME = '{function}', SIZE = {size} }}");
        let library = Project::single("static-library", &settings, &tile("NAME", 0).replace("return 0", "return SIZE"));
        library.realize(&[]);
        project.write(format!("lib{function}.a"), bytes(&library, "result/lib/libk.a"));
    }
    assert_eq!(sh(&project, "nvcc -arch=sm_80 main.cpp liba.a libb.a; ./a.out").ok().stdout, "16 32");
}
