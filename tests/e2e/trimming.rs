//! Trimmed headers give what whole ones do. `CUDABUILD_TEST_CUDA` and `CUDABUILD_TEST_GCC` choose the locked compilers.

mod generator;

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::launcher::{counted, machine, sh};
use crate::support::*;

const SAY: &str = "extern \"C\" int printf(const char *, ...);\ninline int say(int n) { return printf(\"%d \", n); }\n";
/// Large enough to be trimmed by default.
const HEAVY: &str = "#include <functional>\n#include <iostream>\n#include <map>\n#include <random>\n#include <regex>\n";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    library: String,
    top: String,
    main: String,
    prints: String,
    cuda: bool,
    kernels: usize,
}

fn cases(cuda: bool) -> BTreeMap<String, Case> {
    let mut all: BTreeMap<String, Case> = toml::from_str(include_str!("../cases/trimming.toml")).unwrap();
    all.retain(|_, case| case.cuda == cuda);
    all
}

fn write(project: &Project, name: &str, ending: &str, Case { library, top, main, .. }: &Case) {
    project.write(format!("site-packages/lib/{name}.h"), format!("{library}\n"));
    project.write(format!("{name}.{ending}"), format!("{SAY}#include <{name}.h>\n{top}\nint main() {{\n{main}\n}}\n"));
}

fn locked(targets: &str) -> Project {
    let variable = |name: &str, usual: &str| std::env::var(name).unwrap_or(usual.to_owned());
    let mut project = Project::with("12.9", "8.0", targets);
    if let Ok(cuda) = std::env::var("CUDABUILD_TEST_CUDA") {
        let gcc = variable("CUDABUILD_TEST_GCC", "*");
        project
            .write("cudabuild.toml", format!("[host]\ngcc = '{gcc}'\n[cuda]\ncapabilities = '8.0'\n{cuda}\n{targets}"));
    }
    project.set("CUDABUILD_TRIM_HEADERS", "always");
    project
}

/// A build in which every text is trimmed, and none is compiled whole after all.
#[track_caller]
fn realize_trimmed(project: &Project, arguments: &[&str]) -> Ran {
    let ran = project.realize(&[&["-v"], arguments].concat());
    assert!(ran.ran("trim") > 0 && !ran.stderr.contains("Untrimmed"), "{}", ran.stderr);
    ran
}

fn printed(project: &Project, program: &str) -> String {
    run(&mut project.program(project.path(program))).ok().stdout.trim().to_owned()
}

fn target(name: &str, kind: &str, ending: &str, more: &str) -> String {
    format!(
        "[targets.{name}]\nkind = '{kind}'\nsources = ['{name}.{ending}']\ninclude = ['site-packages/lib']\n{more}\n"
    )
}

#[test]
fn what_acts_without_being_named_stays() {
    let cases = cases(false);
    let project = locked(&String::from_iter(
        cases.keys().map(|name| target(name, "executable", "cpp", "cxx-flags = ['-O0', '-w', '-std=c++20']")),
    ));
    cases.iter().for_each(|(name, case)| write(&project, name, "cpp", case));
    let check = || {
        for (name, case) in &cases {
            assert_eq!(printed(&project, &format!("result/bin/{name}")), case.prints, "{name}");
        }
    };
    assert_eq!(realize_trimmed(&project, &[]).ran("trim"), cases.len() as u64);
    check();
    let whole = run(project.command(&["realize", "--json"]).env("CUDABUILD_TRIM_HEADERS", "0")).ok();
    assert_eq!((whole.ran("trim"), whole.ran("compile")), (0, cases.len() as u64));
    check();
}

#[test]
fn kernels_and_device_variables_are_those_of_the_whole_text() {
    let cases = cases(true);
    let project =
        locked(&String::from_iter(cases.keys().map(|name| target(name, "executable", "cu", "forward-compat = true"))));
    cases.iter().for_each(|(name, case)| write(&project, name, "cu", case));
    let ptx = |name: &str| run(project.program(cuobjdump()).arg("-ptx").arg(format!("result/bin/{name}"))).ok().stdout;
    realize_trimmed(&project, &[]);
    let trimmed = Vec::from_iter(cases.keys().map(|name| ptx(name)));
    run(project.command(&["realize"]).env("CUDABUILD_TRIM_HEADERS", "0")).ok();
    for ((name, case), trimmed) in cases.iter().zip(trimmed) {
        assert_eq!(trimmed, ptx(name), "{name}");
        assert_eq!(trimmed.matches(".entry").count(), case.kernels, "{name}");
    }
}

#[test]
fn thrust_is_trimmed_by_default_and_passes_the_check() {
    let mut project =
        locked("[targets.k]\nkind = 'object'\nsources = ['k.cu']\nnvcc-flags = ['--extended-lambda', '-lineinfo']");
    project.env.clear();
    project.write(
        "k.cu",
        "#include <thrust/device_vector.h>\n#include <thrust/transform.h>\nint f(thrust::device_vector<int> &all) {\n\
        thrust::transform(all.begin(), all.end(), all.begin(), [] __device__(int a) { return 2 * a; });\nreturn all[0]; }\n",
    );
    assert_eq!(realize_trimmed(&project, &[]).ran("trim"), 2);
    project.realize(&["--check"]);
    project.add_to_manifest("\ntrim-headers = false\n");
    let whole = project.realize(&[]);
    assert_eq!((whole.ran("trim"), whole.ran("cudafe++"), whole.ran("ptxas")), (0, 1, 0));
}

#[test]
fn a_small_source_and_flags_that_show_unused_code_get_the_whole_text() {
    for (source, flags) in [("", ""), (HEAVY, "'-G'"), (HEAVY, "'-Xcompiler=-fkeep-inline-functions'")] {
        let project = Project::single("object", &format!("nvcc-flags = [{flags}]"), &format!("{source}{KERNEL}"));
        assert_eq!(project.realize(&[]).ran("trim"), 0, "{flags}");
    }
    let project = Project::single("object", "", KERNEL);
    run(project.command(&["realize"]).env("CUDABUILD_TRIM_HEADERS", "no"))
        .fails(2, &["CUDABUILD_TRIM_HEADERS", "0, 1 or always"]);
}

#[test]
fn a_cut_that_fails_is_compiled_whole_and_errors_are_the_compilers() {
    let project = locked(&[target("k", "object", "cu", ""), target("p", "ptx", "cu", "")].concat());
    // The stub names a variable that only the device's text makes a device variable.
    let library = "struct Thing { int n; };\n#ifdef __CUDA_ARCH__\n__device__\n#endif\nconstexpr Thing one{1};";
    write(&project, "k", "cu", &Case { library: library.to_owned(), ..Case::default() });
    project.write("p.cu", KERNEL);
    project.realize(&["-v"]).says(&["Untrimmed", "k.cu, as the trimmed text does not compile"]);

    // Whatever keeps a kernel from `cicc`, the host's code must not be left to launch nothing.
    let launch = "#ifndef __CUDA_ARCH__\nk<<<1, 1>>>(1);\n#endif";
    project.write("k.cu", format!("template <class T> __global__ void k(T) {{}}\nvoid f() {{\n{launch}\n}}\n"));
    project.realize(&["-v"]).says(&["Untrimmed", "k.cu, as the trimmed text does not compile"]);

    project.write("k.cu", "#include <vector>\nint f(std::vector<int> all) { return all.sise(); }\n");
    let [trimmed, whole] = ["always", "0"]
        .map(|how| run(project.command(&["realize"]).env("CUDABUILD_TRIM_HEADERS", how)).fails(1, &["sise"]));
    // Either front end may be the first to fail.
    let said = |ran: &Ran| {
        Vec::from_iter(
            ran.sorted_messages().into_iter().filter(|line| !line.contains("failed with")).map(str::to_owned),
        )
    };
    assert_eq!(said(&trimmed), said(&whole));
}

#[test]
fn edits_to_a_kernel_and_to_unused_declarations_compile_little() {
    let mut project = machine();
    project.set("CUDABUILD_TRIM_HEADERS", "always");
    project.write("site-packages/lib/lib.h", "inline int unused() { return 1; }\ninline int used() { return 2; }\n#ifdef __CUDA_ARCH__\nextern int on_one_side;\n#endif\n");
    project.write("k.cu", format!("#include <lib.h>\n{KERNEL}int f() {{ return used(); }}\n"));
    project.write("h.cpp", "#include <lib.h>\nint g() { return used(); }\n");
    let ran = |script: &str| {
        let stats = counted(&project, &format!("cudabuild {script} -Isite-packages/lib -O2 -c"));
        ["trim", "cudafe++", "cicc", "host", "compile"].map(|kind| stats["run_by_kind"][kind].as_u64().unwrap_or(0))
    };
    let (nvcc, gcc) = ("nvcc -arch=sm_80 k.cu", "g++ h.cpp");
    assert_eq!([ran(nvcc), ran(gcc)], [[2, 1, 1, 1, 0], [1, 0, 0, 0, 1]]);
    project.edit("site-packages/lib/lib.h", "return 1;", "return 10 + 1;");
    assert_eq!([ran(nvcc), ran(gcc)], [[2, 0, 0, 0, 0], [1, 0, 0, 0, 0]]);
    project.edit("site-packages/lib/lib.h", "inline int unused", "struct New;\n\ninline int unused");
    assert_eq!(ran(gcc), [1, 0, 0, 0, 0]);
    ran(nvcc);
    project.edit("k.cu", "*= 2", "*= 3");
    assert_eq!(ran(nvcc), [2, 0, 1, 0, 0]);
    project.edit("site-packages/lib/lib.h", "return 2;", "return 3;");
    assert_eq!(ran(gcc), [1, 0, 0, 0, 1]);
}

#[test]
fn gccs_messages_are_those_for_the_source() {
    let project = machine();
    project.write("site-packages/lib/lib.h", "#include <stdint.h>\nextern int shadowed;\n#define TWO(a) a++; a++\nstatic int helper() { return 1; }\ninline int unused() { return helper(); }\n");
    let bodies = [
        "return n;",
        "int never;\n  return n;",
        "if (n)\n    n++;\n    n++;\n  return n;",
        "if (n)\n    TWO(n);\n  return n;",
        "switch (n) {\n  case 1:\n    n++;\n    // fall through\n  default:\n    return n;\n  }",
        "/* /* */\n  return n;",
        "int shadowed = n;\n  return shadowed;",
        "return SIZE_MAX;",
        "return nothing;",
        "return n;\n}\nnamespace shadowed {",
    ];
    for (at, body) in bodies.iter().enumerate() {
        project.write("h.cpp", format!("#include <lib.h>\nint f(int n) {{\n  {body}\n}}\n"));
        for strict in ["", "-Werror"] {
            let call = format!("g++ -Wall -Wextra -Wshadow {strict} -I\"$PWD/site-packages/lib\" -MD -c h.cpp");
            let [plain, ours] =
                ["", "cudabuild"].map(|launcher| (sh(&project, &format!("{launcher} {call}")), project.text("h.d")));
            assert_eq!((&ours.0.code, &ours.0.stderr, &ours.1), (&plain.0.code, &plain.0.stderr, &plain.1), "{body}");
            assert_eq!(plain.0.stderr.is_empty(), [0, 4].contains(&at), "{body}");
        }
    }
    let trims = project.run(&["stats", "--json"]).ok().json()["run_by_kind"]["trim"].as_u64();
    assert!(trims >= Some(6), "{trims:?}");
}

#[test]
fn a_warning_on_a_line_that_preprocessing_leaves_alone_costs_no_second_compile() {
    let project = machine();
    project.write("site-packages/lib/lib.h", "#include <vector>\n[[deprecated]] int old();\n#define ONE 1\n");
    let quiet =
        "#ifdef BY_OPERATOR\n_Pragma(\"GCC system_header\")\n#else\n#pragma GCC system_header\n#endif\nint other;\n";
    project.write("src/quiet.h", quiet);
    let cases = [
        ("int never; // why", "", 1),
        ("int never; // why not", "", 1),
        ("\tint never;", "-g -fdiagnostics-color=always", 1),
        ("for (int i = 0; i <\n all.size(); i++) {}", "", 1),
        ("old();", "", 1),
        ("int  never;", "", 2),
        ("int never = ONE;", "", 2),
        ("int never;", "-Werror", 2),
        ("int SELF;", "-DSELF=SELF", 2),
        ("int never;\n#include \"quiet.h\"", "", 2),
        ("int never;\n#include \"quiet.h\"", "-DBY_OPERATOR", 2),
        ("int never; switch (all[0]) { case 1: old(); /* fall through */ default: break; }", "-Wextra", 2),
        ("int never;", "-Wno-such-thing", 2),
    ];
    for (body, flags, compiles) in cases {
        project.write("src/h.cpp", format!("#include <lib.h>\nvoid f(std::vector<int> all) {{\n{body}\n}}\n"));
        let call = format!("g++ -Wall {flags} -Isite-packages/lib -c src/h.cpp");
        let plain = sh(&project, &call);
        let stats = counted(&project, &format!("cudabuild {call} 2>miss || true"));
        let hit = sh(&project, &format!("cudabuild {call}"));
        assert_eq!([&project.text("miss"), &hit.stderr], [&plain.stderr; 2], "{body}");
        assert_eq!((hit.code, &stats["run_by_kind"]["compile"]), (plain.code, &compiles.into()), "{body}");
        assert!(plain.stderr.contains("h.cpp:3:"), "{body}");
    }
}

#[test]
fn code_that_moves_to_a_header_gets_a_headers_warnings() {
    let (project, code) = (machine(), "namespace { struct A {}; }\nstruct B { A a; };\n");
    let call = "CUDABUILD_TRIM_HEADERS=always cudabuild g++ -Werror -c h.cpp";
    project.write("h.cpp", code);
    assert_eq!(counted(&project, call)["run_by_kind"]["trim"], 1);
    project.write("h.h", code);
    project.write("h.cpp", "#include \"h.h\"\n");
    sh(&project, call).fails(1, &["subobject-linkage"]);
}

#[test]
fn code_that_asks_where_it_stands_is_told_the_same() {
    let mut project = machine();
    project.set("CUDABUILD_VERBOSE", "1");
    let library = "#include <cstdio>\n#include <source_location>\n#define ALL(...) __VA_ARGS__\n#define LOG() \\\n  at(\"\")\n\
        inline void at(const char *, int line = __builtin_LINE(), const char *file = __builtin_FILE()) {\n\
        printf(\"%s:%d \", file, line); }\nstruct Unused {\n};\ninline void within() { at(\"\"); }\n";
    project.write("site-packages/lib/lib.h", library);
    let cases = [
        ("at(\"\"); within();", true),
        ("\nat(\"\"); within();", true),
        ("at\n(\n\"\"\n)\n; at(/*\n*/\"\"); at(R\"(\n)\"); LOG(\n); at( \\\n\"\");", true),
        ("ALL(\nat(\"\");\nLOG();\n)at(\"\");\n#line 70 \"other\"\nat(\"\");", true),
        ("at(\"a\\\nb\");", false),
        ("at(\"a\\\r\nb\");", false),
        ("at(\\\n\"\");", false),
        ("printf(  \"%d\", std::source_location::current().column());", false),
    ];
    for (body, is_trimmed) in cases {
        project.write("src/h.cpp", format!("#include <lib.h>\nint main() {{\n{body}\n}}\n"));
        let call = "g++ -std=c++20 -fmacro-prefix-map=src=moved -Isite-packages/lib -c src/h.cpp; g++ h.o; ./a.out";
        let [plain, ours] = ["", "cudabuild"].map(|launcher| sh(&project, &format!("{launcher} {call}")).ok());
        assert_eq!((ours.stdout, !ours.stderr.contains("Untrimmed")), (plain.stdout, is_trimmed), "{body}");
    }
}

#[test]
fn nvccs_warnings_stay_when_only_a_librarys_template_uses_the_code() {
    let library = "template <class T> void run(T a) { visit(a); }\ntemplate <class T> void go(T a) { a.go(); }\n\
        template <class T> void call(T a) { a(); }\ntemplate <class T> int value() { return T::value; }\n\
        int host();\ninline int unused() { return LIMIT + hook(); }\n";
    let first = "const int LIMIT = 3;\nstatic inline int hook() { return 1; }\n#include <lib.h>";
    let cases = [
        ("struct A {}; static void visit(A) {} void f() { run(A()); }", ""),
        ("namespace { struct A { static const int value = 1; }; } int f() { return value<A>(); }", ""),
        ("struct A {}; template <class T> void visit(T) { int never; } void f() { run(A()); }", "#177"),
        ("template <class T> struct A { void go() { int never; } }; void f() { go(A<int>()); }", "#177"),
        ("void f() { call([](auto... a) { int never; }); }", "#177"),
        ("struct A { BOTH void go() { host(); } }; void f() { go(A()); }", "#20011"),
        ("inline BOTH void both() { host(); } void f() { call([] { both(); }); }", "#20011"),
        ("inline BOTH void both() { host(); } void f() { struct A { void go() { both(); } }; go(A()); }", "#20011"),
        ("void f() { call([] BOTH { host(); }); }", "#20011"),
    ];
    let project = locked(&target("k", "ptx", "cu", "nvcc-flags = ['--extended-lambda']"));
    project.write("site-packages/lib/lib.h", library);
    for (code, warning) in cases {
        project.write("k.cu", format!("{first}\n{}\n", code.replace("BOTH", "__host__ __device__")));
        let whole = run(project.command(&["realize"]).env("CUDABUILD_TRIM_HEADERS", "0")).ok();
        let warnings = |ran: Ran| String::from_iter(ran.stderr.lines().filter(|line| line.starts_with("k.cu(")));
        let [whole, trimmed] = [whole, realize_trimmed(&project, &[])].map(warnings);
        assert!(whole.contains(warning) && whole.is_empty() == warning.is_empty(), "{code}: {whole}");
        assert_eq!(trimmed, whole, "{code}");
    }
}

#[test]
fn libtorch_and_pythons_packages_have_cxx_trimmed_by_default() {
    let project = machine();
    project.write("h.cpp", "#include <vector>\n");
    for (header, trims) in [("libtorch/ATen/ATen.h", 1), ("site-packages/lib/a.h", 1), ("other/lib/a.h", 0)] {
        project.write(header, "");
        let directory = header.split('/').next().unwrap();
        let stats = counted(&project, &format!("cudabuild g++ -isystem {directory}/ -c h.cpp"));
        assert_eq!(stats["run_by_kind"]["trim"].as_u64().unwrap_or(0), trims, "{header}");
    }
}

#[test]
fn random_programs_do_what_they_do_whole() {
    let mut project = machine();
    project.set("CUDABUILD_VERBOSE", "1");
    let (mut valid, mut numbers, count) = (0, 0, if is_long() { 1500 } else { 40 });
    for seed in 0..count {
        let generator::Program { library, main } = generator::program(seed);
        write(&project, "p", "cpp", &Case { library, main, ..Case::default() });
        let build = |launcher: &str| {
            sh(&project, &format!("{launcher} g++ -w -isystem \"$PWD/site-packages/lib\" -c p.cpp; gcc p.o; ./a.out"))
        };
        let whole = build("");
        if whole.code == Some(0) {
            let trimmed = build("cudabuild").ok().says(&["c++-cpp-output"]);
            assert!(
                trimmed.stdout == whole.stdout && !trimmed.stderr.contains("Untrimmed"),
                "seed {seed}: {}",
                trimmed.stderr
            );
            (valid, numbers) =
                (valid + 1, numbers + whole.stdout.split(' ').filter(|one| !one.is_empty() && *one != "-1").count());
        }
    }
    assert!(valid > count * 3 / 4 && numbers > count as usize, "{valid} were valid, and found {numbers} things");
}
