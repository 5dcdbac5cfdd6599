use crate::support::*;

const TWICE: &str = "__device__ int twice(int x) { return 2 * x; }";
const CALLER: &str = "__device__ int twice(int);\n__global__ void k(int *x) { *x = twice(*x); }\n\
    extern \"C\" void launch() { k<<<1, 1>>>(nullptr); }\n";
const MAIN: &str = "void launch(void);\nint main() { launch(); }";

#[test]
fn prebuilt_device_code_reaches_the_device_link() {
    let project = Project::with(
        "12.9",
        "8.0",
        r#"
        [targets.pre]
        kind = "command"
        run = "nvcc -arch=sm_80 -Xcompiler -fPIC -dc twice.cu caller.cu && ar rc $OUT/libpre.a twice.o caller.o"
        sources = ["*.cu"]
        [targets.app]
        kind = "executable"
        sources = ["main.c"]
        deps = ["pre"]
    "#,
    );
    for (path, text) in [("twice.cu", TWICE), ("caller.cu", CALLER), ("main.c", MAIN)] {
        project.write(path, text);
    }
    assert_eq!(project.realize(&[]).ran("nvlink"), 1);
    run(&mut project.program(project.path("result/bin/app"))).ok();

    project.write("vendor/libpre.a", std::fs::read(project.path("result/gen/pre/libpre.a")).unwrap());
    project.edit(
        "cudabuild.toml",
        "deps = [\"pre\"]",
        "link-inputs = ['vendor/*.a']\nlink-flags = ['-Lvendor', '-lpre']",
    );
    project.run(&["run"]).ok();
    let lacks = "vendor/libpre.a has no device code for capability 7.5";
    project.run(&["realize", "app", "--capabilities", "7.5"]).fails(1, &[lacks]);
    project.run(&["realize", "app", "--capabilities", "7.5,8.0"]).fails(1, &[lacks]);
    project.write("main.c", "int main() {}");
    project.realize(&["app", "--capabilities", "7.5"]);
}

#[test]
fn an_archive_with_its_own_device_link_suits_any_linker() {
    let project = Project::with(
        "12.9",
        "8.0",
        r#"
        [targets.twice]
        kind = "static-library"
        sources = ["twice.cu"]
        lto = true
        [targets.whole]
        kind = "static-library"
        sources = ["caller.cu"]
        device-link = true
        lto = true
        nvcc-flags = ["-Xptxas", "-v", "--maxrregcount=24"]
        deps = ["twice"]
        [targets.app]
        kind = "executable"
        sources = ["main.c"]
        deps = ["whole"]
    "#,
    );
    for (path, text) in [("twice.cu", TWICE), ("caller.cu", CALLER), ("main.c", MAIN)] {
        project.write(path, text);
    }
    project.realize(&[]).says(&["registers"]);
    run(&mut project.program(project.path("result/bin/app"))).ok();
    assert_eq!(images(&project.path("result/lib/libwhole.a")).0, ["80"]);
    project.run(&["inspect", "result/lib/libwhole.a", "--gpu", "8.0"]).ok();
    let link = "gcc main.c result/lib/libwhole.a result/lib/libtwice.a -lcudart -lstdc++ -o outside && ./outside";
    project.run(&["develop", "--", "sh", "-c", link]).ok();

    // As a prebuilt file it needs no second device link.
    for name in ["libwhole.a", "libtwice.a"] {
        project.write(name, std::fs::read(project.path("result/lib").join(name)).unwrap());
    }
    project.edit(
        "cudabuild.toml",
        "deps = [\"whole\"]",
        "link-inputs = ['*.a']\nlink-flags = ['libwhole.a', 'libtwice.a']",
    );
    assert_eq!(project.realize(&["app"]).ran("nvlink"), 0);
    project.run(&["realize", "--set", "targets.whole.kind=ptx"]).fails(2, &["has no device link"]);
}

#[test]
#[ignore = "downloads 600 MB"]
fn nvidias_archives_reach_the_device_link() {
    let cases = [
        (
            "cufft",
            "{ static = true }",
            "",
            "#include <cufft.h>\nint main() { cufftHandle plan; cufftPlan1d(&plan, 8, CUFFT_C2C, 1); }",
        ),
        (
            "nvshmem",
            "'*'",
            "rdc = true",
            "#include <nvshmem.h>\n__global__ void k(int *x) { nvshmem_int_p(x, 1, 0); }\nint main(int n, char **) { if (n > 1) nvshmem_init(); }",
        ),
    ];
    for (name, entry, settings, source) in cases {
        let project = Project::single(
            "executable",
            &format!("{settings}\ndeps = ['{name}']\n[libraries]\n{name} = {entry}"),
            source,
        );
        assert_eq!(project.realize(&[]).ran("nvlink"), 1);
    }
}

#[test]
fn kernels_bind_within_their_library_and_other_functions_stay_replaceable() {
    let library = |name: &str| {
        format!(
            "[targets.{name}]\nkind = 'shared-library'\nsources = ['k.cu', 'host.cpp']\ndefines = {{ NAME = '{name}' }}\n"
        )
    };
    let program = "[targets.app]\nkind = 'executable'\nsources = ['main.cpp']\ndeps = ['a', 'b']\n";
    let project = Project::with("12.9", "8.0", &[&library("a"), &library("b"), program].concat());
    project.write("host.cpp", "int plain() { return 0; }");
    project.write(
        "k.cu",
        r#"template <class T> __global__ void twin(T *) {}
        extern "C" __global__ void same() {}
        template <class T> __attribute__((noinline)) void *launcher() { return (void *)twin<T>; }
        __attribute__((weak)) int hook() { return 0; }
        inline int &counter() { static int count; return count; }
        template <class T> void tag() {}
        int plain();
        int NAME(void **stubs) {
            stubs[3] = (void *)tag<int>;
            stubs[0] = (void *)twin<int>, stubs[1] = (void *)same, stubs[2] = launcher<char>();
            return 100 * ++counter() + hook() + plain();
        }"#,
    );
    project.write(
        "main.cpp",
        r#"#include <cstdio>
        int a(void **), b(void **);
        int hook() { return 10; }
        int plain() { return 1; }
        template <class T> void tag() {}
        int main() {
            void *x[4], *y[4];
            int first = a(x), second = b(y);
            printf("%d %d, %d %d %d", first, second, x[0] != y[0], x[1] != y[1], x[2] != y[2]);
            return x[3] != (void *)tag<int>;
        }"#,
    );
    assert_eq!(project.run(&["run"]).ok().stdout, "111 211, 1 1 1");
    let symbolic = project.run(&["run", "--set", "targets.a.link-flags=['-Wl,-Bsymbolic-functions']"]);
    assert_eq!(symbolic.stdout, "100 211, 1 1 1");
}

#[test]
fn optix_ir_is_made_for_the_lowest_capability() {
    let project = Project::single(
        "optix-ir",
        "",
        "#if __CUDA_ARCH__ != 750\n#error\n#endif\nextern \"C\" __global__ void __raygen__r() {}",
    );
    assert_eq!(project.realize(&["--capabilities", "8.6,7.5"]).ran("cicc"), 1);
    assert!(project.files("result")["optix-ir/k/k.optixir"].starts_with(b"\xedCN\x7f"));
}
