//! What an edit rebuilds below the file, and that nothing which rests on a fingerprint leaves the machine.

use std::collections::BTreeSet;

use crate::develop::heavy_phases;
use crate::support::*;

const SOURCE: &str = "// TOP
__device__ float scale(float a) { float unused; return a * 2; }
__global__ void k(float *x, const float *__restrict__ y) { x[threadIdx.x] = scale(*y); }
void launch(float *x) { k<<<1, 32>>>(x, x); }
";

fn built(settings: &str, source: &str) -> Project {
    let project = Project::single("object", settings, source);
    project.realize(&[]);
    project
}

fn eager(mut project: Project) -> Project {
    project.set("CUDABUILD_REUSE_DEVICE_CODE", "always");
    project
}

fn add_above(project: &Project, line: &str) {
    project.edit("k.cu", "// TOP", &format!("// TOP\n{line}"));
}

fn compilers(ran: &Ran) -> [u64; 3] {
    ["cicc", "ptxas", "host"].map(|kind| ran.ran(kind))
}

fn why(project: &Project) -> String {
    project.run(&["why", "k"]).ok().stdout
}

#[test]
fn each_edit_runs_only_the_compiler_that_it_reaches() {
    let project = eager(built("", SOURCE));
    add_above(&project, "// A comment.");
    assert_eq!(compilers(&project.realize(&[]).says(&["k.cu(3): warning #177-D"])), [0, 0, 0]);
    for ground in [
        "reused cicc of k.cu for compute_80: by fingerprint: only comments and layout differ",
        "reused host of k.cu: the host code is unchanged",
        "reused ptxas of k.cu for sm_80: its command and its inputs are unchanged",
    ] {
        assert!(why(&project).contains(ground), "{}", why(&project));
    }
    project.assert_equals_clean_build(&[]);

    add_above(&project, "int added(int a) { return a + 1; }");
    assert_eq!(compilers(&project.realize(&[]).says(&["k.cu(4): warning #177-D"])), [0, 0, 1]);
    project.assert_equals_clean_build(&[]);

    // The call makes the front end number its temporaries differently, in the stub too.
    project.edit("k.cu", "a * 2", "fmaxf(a + 1, a * a)");
    assert_eq!(compilers(&project.realize(&[])), [1, 1, 0]);
    assert!(
        why(&project).contains("1 of 1 kernels were compiled, and 0 reused, as the edit reached most"),
        "{}",
        why(&project)
    );
    project.assert_equals_clean_build(&[]);
}

#[test]
fn a_light_file_is_fingerprinted_only_if_its_code_just_moved() {
    let project = built("", SOURCE);
    add_above(&project, "");
    assert_eq!(project.realize(&[]).ran("cicc"), 0);
    add_above(&project, "int added;");
    let ran = project.realize(&[]);
    assert_eq!((ran.ran("cicc"), ran.ran("front-end")), (1, 0));
    assert!(why(&project).contains("would cost more than it can save"));
}

#[test]
fn a_heavy_file_is_fingerprinted_unless_the_edit_lies_in_code_that_most_kernels_have() {
    let source = "// TOP\n__device__ inline float idle(float a) { return a + 5; }\n\
        __device__ inline float step(float a) { return sinf(a) + 7; }\n\
        __global__ void k(float *x) {\n#pragma unroll\nfor (int i = 0; i < 300; ++i) x[i] = step(x[i + 1]); }\n";
    let project = Project::single("ptx", "", source);
    assert_eq!(project.realize(&["-j1"]).ran("front-end"), 0, "a first build on a full machine pays nothing");
    project.edit("k.cu", "+ 7", "+ 8");
    let ran = project.realize(&["-j1"]);
    assert_eq!((ran.ran("cicc"), ran.ran("front-end")), (1, 0));
    assert!(why(&project).contains("the edit reached most of them"), "{}", why(&project));
    project.edit("k.cu", "+ 5", "+ 6");
    assert_eq!(project.realize(&[]).ran("cicc"), 0);
    project.edit("k.cu", "+ 8", "+ 9");
    assert_eq!(
        project.realize(&["-j1"]).ran("front-end"),
        0,
        "the edit is measured from the last text, not the last full run"
    );
}

#[test]
fn cudafe_is_spared_only_for_an_edit_that_the_host_cannot_see() {
    let project = built("", &SOURCE.replace("float unused; ", ""));
    for (old, new, runs) in
        [("a * 2", "a * (a + 3)", 0), ("+ 3", "+ 4", 0), ("1, 32", "1, 64", 1), ("+ 4", "+ sinf(a)", 1)]
    {
        project.edit("k.cu", old, new);
        assert_eq!(project.realize(&[]).ran("cudafe++"), runs, "{new}");
        project.assert_equals_clean_build(&[]);
    }
    project.edit("k.cu", "sinf(a)", "sinf(7)");
    assert_eq!(project.realize(&[]).ran("cudafe++"), 0);
    assert_eq!(project.realize(&["--copy-to", "../copy"]).ran("cudafe++"), 1);
}

#[test]
fn cudafe_runs_where_only_it_can_tell() {
    let lambda = "template <class F> __global__ void each(F f) { f(); }\n\
        void go(int a, int b) { each<<<1, 1>>>([=, c = int{2}] __device__ () {\nprintf(\"%d\", a * b + c);\n}); }";
    let (device, host) = ("#ifdef __CUDA_ARCH__", "#else");
    for (source, old, new) in [
        (lambda, "a * b", "b * a"),
        (
            "__host__ __device__ int f(int);\n__device__ int f(int a) {\nreturn a * 3;\n}\nint g(int a) { return f(a); }",
            "3",
            "5",
        ),
        (
            "__host__ __device__ int f(int);\n__device__ int d() { return 1; } __device__ int f(int a) {\nreturn a * 3;\n}\nint g(int a) { return f(a); }",
            "3",
            "5",
        ),
        (
            &format!(
                "{device}\n#define S \"device\"\n{host}\n#define S \"\"\n#endif\n__global__ void w(int *x) {{ *x /= sizeof S + 1; }}"
            ),
            "+ 1",
            "+ 2",
        ),
        ("__device__ struct __align__(16) { int a[4]; } v;\nint size() { return sizeof v; }", "[4]", "[8]"),
        (
            &format!(
                "{device}\nconst int W = 9;\n{host}\nconst int W = 1;\n#endif\n__global__ void w(int *x) {{ *x /= (W); }}"
            ),
            "(W)",
            "(W - 1)",
        ),
        (
            &format!("__device__ int f(int a) {{\n{device}\nreturn a + 1;\n{host}\nreturn a + 2;\n#endif\n}}"),
            "+ 2",
            "+ 3",
        ),
    ] {
        let project =
            built("nvcc-flags = ['-w', '--extended-lambda']", &format!("#include <cstdio>\n{source}\n{KERNEL}"));
        project.edit("k.cu", old, new);
        assert_eq!(project.realize(&[]).ran("cudafe++"), 1, "{new}");
    }
}

#[test]
fn another_list_of_architectures_spares_the_old_ones_and_the_host() {
    let listed = "// TOP\nconstexpr int list[] = {__CUDA_ARCH_LIST__};\nint count() { return sizeof list; }";
    let project = built("", &SOURCE.replace("// TOP", listed));
    assert_eq!(compilers(&project.realize(&["--capabilities", "8.0,9.0"])), [1, 1, 1]);
    project.assert_equals_clean_build(&["--capabilities", "8.0,9.0"]);
    add_above(&project, "int added;");
    assert_eq!(project.realize(&[]).ran("front-end"), 0, "an edit of a light file is no change of the list");

    // With no other global symbol, gcc names the initialiser after the file, whose name holds an architecture.
    let project = Project::with("12.9", "8.0,8.6", "[targets.k]\nkind = 'object'\nsources = ['a-b.cu']\n");
    project.write("a-b.cu", "#include <cstdlib>\nstatic int n = std::rand();\nstatic __global__ void k() {}");
    project.realize(&[]);
    for change in [&["--capabilities", "8.0"][..], &["--no-forward-compat"]] {
        assert_eq!(compilers(&project.realize(change)), [0, 0, 0]);
        project.assert_equals_clean_build(change);
    }
}

#[test]
fn host_code_that_records_its_position_is_compiled_again() {
    for (settings, code) in [
        ("nvcc-flags = ['-g']", ""),
        ("nvcc-flags = ['-O0']", ""),
        ("nvcc-flags = ['-Xcompiler', '-fsanitize=undefined']", "int at(int *p) { return *p; }"),
        ("", "int line() { return __builtin_LINE(); }"),
        ("nvcc-flags = ['-Xcompiler', '-Wall']", "bool less(int a, unsigned b) { return a < b; }"),
    ] {
        let project = built(settings, &format!("{SOURCE}{code}"));
        add_above(&project, "");
        let (ran, clean) = (project.realize(&[]), project.clone_files());
        assert_eq!(ran.sorted_messages(), clean.realize(&[]).sorted_messages(), "{settings} {code}");
        assert!(ran.ran("host") > 0 && project.result() == clean.result(), "{settings} {code}");
    }
    let project = built("", &format!("{SOURCE}void f() {{ asm(\".warning\"); }}"));
    add_above(&project, "");
    project.realize(&[]).says(&["k.cu:6: Warning"]);
}

#[test]
fn a_setting_a_check_or_a_copy_has_cicc_confirm() {
    let mut project = built("", SOURCE);
    let unlisted = "tables.fingerprint={ '12.9.86' = { platforms = [] } }";
    for options in
        [&["--set", "cuda.reuse-device-code=false"][..], &["--check"], &["--copy-to", "../copy"], &["--set", unlisted]]
    {
        add_above(&project, "");
        assert_eq!(project.realize(&[]).ran("cicc"), 0);
        let ran = project.realize(options);
        assert!(compilers(&ran) == [1, 0, 0] && !ran.stderr.contains("wrong"), "{options:?}: {}", ran.stdout);
    }
    project.set("CUDABUILD_REUSE_DEVICE_CODE", "0");
    assert_eq!(project.realize(&[]).ran("cicc"), 1);
    project.set("CUDABUILD_REUSE_DEVICE_CODE", "no");
    project.run(&["realize"]).fails(2, &["CUDABUILD_REUSE_DEVICE_CODE", "0, 1 or always"]);
}

#[test]
fn a_push_confirms_first() {
    let project = built("", SOURCE);
    add_above(&project, "");
    assert_eq!(project.realize(&[]).ran("cicc"), 0);
    let cache = project.home.path().join("cache").display().to_string();
    let pushed = project.realize(&["--allow-unsigned", &cache, "--push"]);
    assert!(pushed.ran("cicc") == 1 && !pushed.stderr.contains("Left out"), "{}", pushed.stderr);
    let mut other = project.clone_files();
    other.set("CUDABUILD_REUSE_DEVICE_CODE", "0");
    assert_eq!(other.realize(&["--allow-unsigned", &cache]).ran(""), 0);
}

#[test]
fn develop_reuses_too_and_pushes_none_of_it() {
    needs!("strace");
    let project = Project::single("object", "", SOURCE);
    let cache = project.home.path().join("cache");
    let options = ["--allow-unsigned", cache.to_str().unwrap(), "--push"];
    let pushed = || BTreeSet::from_iter(project.files("../cache").into_keys());
    let compile = "nvcc -O2 -arch=sm_80 -c k.cu";
    assert_eq!(heavy_phases(&project, &options, compile), 2);
    let (first, object) = (pushed(), project.files("").remove("k.o"));
    add_above(&project, "");
    let ran = project.run(&[&["develop", "-v"], &options[..], &["--", "sh", "-c", compile]].concat()).ok();
    assert!(ran.stderr.contains("k.cu(3): warning") && !ran.stderr.contains("-o out/k.ptx"), "{}", ran.stderr);
    assert!(!first.is_empty() && pushed() == first && project.files("").remove("k.o") == object);
    assert_eq!(heavy_phases(&project, &["--set", "cuda.reuse-device-code=false"], compile), 1);
}

#[test]
fn a_refuted_fingerprint_is_reported_and_mended() {
    let project = built("", SOURCE);
    let list = std::fs::read_dir(project.store.join("v1/records")).unwrap().flatten().map(|entry| entry.path());
    let list = list.into_iter().find(|path| path.extension().is_some_and(|end| end == "runs")).unwrap();
    project.edit("k.cu", "a * 2", "a * 3");
    project.realize(&[]);
    // Gives the newer run the older one's PTX, as a blind fingerprint would.
    let mut runs: serde_json::Value =
        serde_json::from_slice(&zstd::decode_all(&*std::fs::read(&list).unwrap()).unwrap()).unwrap();
    runs["runs"][0]["ptx"] = runs["runs"][1]["ptx"].clone();
    std::fs::write(&list, zstd::encode_all(runs.to_string().as_bytes(), 1).unwrap()).unwrap();
    add_above(&project, "");
    assert_eq!(project.realize(&[]).ran("cicc"), 0);
    project.realize(&["--copy-to", "../copy"]).says(&["reused the wrong device code for k.cu"]);
    project.realize(&[]);
    project.assert_equals_clean_build(&[]);
}

#[test]
fn share_ptx_goes_by_the_fingerprint_whatever_was_built_before() {
    let project =
        Project::with("12.9", "8.0,8.6", "share-ptx = true\n[targets.k]\nkind = 'object'\nsources = ['k.cu']\n");
    project.write(
        "k.cu",
        format!("#if __CUDA_ARCH__ == 860\n__device__ inline int idle() {{ return 1; }}\n#endif\n{SOURCE}"),
    );
    assert_eq!(compilers(&project.realize(&[])), [1, 2, 1]);
    assert!(
        why(&project).contains("shares the PTX of compute_80, as the fingerprint is the same"),
        "{}",
        why(&project)
    );
    assert_eq!(images(&project.path("result/obj/k/k.o")), (vec!["80".into(), "86".into()], vec!["86".into()]));
    let unconfirmed = project.result();
    assert_eq!(compilers(&project.realize(&["--set", "cuda.reuse-device-code=false"])), [1, 0, 0]);
    assert_eq!(project.result(), unconfirmed);
    project.write("k.cu", "#if __CUDA_ARCH__ == 860\n__maxnreg__(40)\n#endif\n__global__ void k() {}");
    assert_eq!(project.realize(&[]).ran("cicc"), 2);
}
