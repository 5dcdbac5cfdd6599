use crate::support::*;

#[test]
fn settings_and_links_are_transitive() {
    let project = Project::with(
        "12.9",
        "8.0",
        r#"
        runtime = "shared"
        [inputs]
        common = { path = "../common" }
        [libraries]
        zlib = "*"
        [targets.base]
        kind = "static-library"
        sources = ["common:*.c"]
        exclude = ["common:old*"]
        public-include = ["common:include"]
        public-defines = { TEXT = '"a, \"b\" $HOME"', ON = true, OFF = false }
        deps = ["zlib"]
        [targets.plugin]
        kind = "object"
        sources = ["plugin.cpp"]
        [targets.middle]
        kind = "shared-library"
        sources = ["middle.cu"]
        file-name = "libmiddle.so.1.2"
        soname = "libmiddle.so.1"
        link-flags = ["-Wl,--version-script=tools/exports.map"]
        link-inputs = ["tools/exports.map"]
        deps = ["base", "plugin", "cuda-driver"]
        [targets.app]
        kind = "executable"
        sources = ["app/a b$c.cpp"]
        std = "c++20"
        cxx-flags = ["-march=native"]
        deps = ["middle"]
    "#,
    );
    project.write("../common/include/base.h", "#ifdef __cplusplus\nextern \"C\"\n#endif\nint base(void);");
    project.write(
        "../common/base.c",
        "#include <zlib.h>\nint base(void) { return crc32(0, (const Bytef *)\"a\", 1) & 0xff; }",
    );
    project.write("../common/old.c", "#error");
    project.write("plugin.cpp", "#include <cstdio>\nstatic int registered = printf(\"plugin \");");
    project
        .write("middle.cu", "#include <base.h>\n__global__ void k() {}\nextern \"C\" int middle() { return base(); }");
    project.write("tools/exports.map", "{ global: middle; local: *; };");
    project.write(
        "app/a b$c.cpp",
        "#include <cstdio>\n#if defined(OFF) || __cplusplus < 202002\n#error\n#endif\nextern \"C\" int middle();\n\
        int main(int, char **v) { printf(\"%s %d %d %s %s\", TEXT, ON, middle(), __FILE__, v[1]); }",
    );
    assert_eq!(project.run(&["run", "--", "-x"]).ok().stdout, "plugin a, \"b\" $HOME 1 67 app/a b$c.cpp -x");
    assert!(project.path("result/lib/libcudart.so.12").exists() && !project.path("result/lib/libcuda.so").exists());
    project.edit("tools/exports.map", "global: middle;", "");
    project.run(&["realize"]).fails(1, &["undefined reference to `middle'"]);
}

#[test]
fn relocatable_code_links_in_both_modes() {
    let hidden = "static __device__ int v;\nstatic __global__ void quiet() { v = N; }\nstatic void *keep __attribute__((used)) = (void *)quiet;";
    for setting in ["rdc", "lto"] {
        let first = Project::with(
            "12.9",
            "8.0,8.6",
            &format!(
                r#"
            [targets."*"]
            {setting} = true
            defines = {{ N = 1 }}
            [targets.again]
            kind = "object"
            sources = ["a/k.cu"]
            defines = {{ N = 2 }}
            [targets.twice]
            kind = "static-library"
            sources = ["twice.cu"]
            deps = ["again"]
            [targets.app]
            kind = "executable"
            sources = ["main.cu", "*/k.cu"]
            deps = ["twice"]
        "#
            ),
        );
        first.write("a/k.cu", hidden);
        first.write("b/k.cu", hidden);
        first.write("twice.cu", "__device__ int twice(int x) { return 2 * x; }");
        first.write("main.cu", "__device__ int twice(int);\n__global__ void k(int *x) { *x = twice(*x); }\nint main() { k<<<1, 1>>>(nullptr); }");
        let mut results = Vec::new();
        let mut project = first;
        for mode in modes() {
            project.set("CUDABUILD_SANDBOX", mode);
            project.run(&["run"]).ok();
            let cubins = run(project.program(cuobjdump()).args(["-lelf", "result/bin/app"])).ok().stdout;
            assert!(cubins.contains("sm_80") && cubins.contains("sm_86"), "{cubins}");
            results.push(project.result());
            project.empty_store();
        }
        assert_eq!(results.first(), results.last());
    }
}

#[test]
fn targets_choose_their_capabilities() {
    let project = Project::with(
        "12.9",
        "8.0,12.0a",
        r#"
        [targets."*"]
        kind = "fatbin"
        sources = ["k.cu"]
        [targets.own]
        capabilities = ["7.5"]
        forward-compat = false
        [targets.some]
        only-capabilities = ["12.0a", "9.0"]
        defines = { SPECIAL = true }
        [targets.none]
        only-capabilities = ["9.0"]
    "#,
    );
    project.write(
        "k.cu",
        "__global__ void k() {\n#ifdef SPECIAL\nasm(\"setmaxnreg.inc.sync.aligned.u32 240;\");\n#endif\n}",
    );
    project.realize(&[]).says(&["Skipping none", "12.0a reaches no other GPU family"]);
    assert_eq!(images(&project.path("result/fatbin/own/k.fatbin")), (vec!["75".to_owned()], vec![]));
    assert_eq!(
        images(&project.path("result/fatbin/some/k.fatbin")),
        (vec!["120a".to_owned()], vec!["120a".to_owned()])
    );
}

#[test]
fn results_replace_only_what_is_ours() {
    let project = Project::with(
        "12.9",
        "8.0",
        "[targets.a]\nkind = 'object'\nsources = ['a.c']\n[targets.b]\nkind = 'object'\nsources = ['a.c']\n",
    );
    project.write("a.c", "int a;");
    project.write("mine/notes", "keep");
    project.run(&["realize", "--out-dir", "mine"]).fails(2, &["cudabuild did not make it"]);
    assert_eq!(
        project.run(&["realize", "--dry-run", "b", "--set", "targets.b.defines.X=1"]).ok().stdout,
        "b is out of date\n"
    );
    let before = project.files("");
    project.realize(&["--locked", "--out-dir", "../elsewhere"]);
    assert_eq!(project.files(""), before);
    project.realize(&[]);
    project.write("result/obj/output.csv", "keep");
    project.realize(&["b"]);
    assert_eq!(
        Vec::from_iter(project.files("result").into_keys()),
        [".cudabuild-result", "obj/b/a.o", "obj/output.csv"]
    );
}

#[test]
fn a_file_name_is_one_line() {
    let project = Project::single("shared-library", "file-name = \"liba\\nb.so\"", KERNEL);
    project.run(&["realize"]).fails(2, &["`file-name` holds a newline", "cudabuild.toml:"]);
}
