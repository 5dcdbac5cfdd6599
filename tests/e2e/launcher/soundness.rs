//! A hit starts nothing, and comes only when the real compiler would give the same.

use super::*;

const CHANGED: &str = "misses: a header, a lookup or a compiler's file changed";
const NEW: &str = "misses: its command or its environment is new";
/// `value` is 1 until a header says otherwise.
const TAIL: &str = "\n#ifndef N\n#define N 1\n#endif\nint value = N;\n";

/// Compiles `a.c` twice, makes a change that must give another object, and compiles twice more.
#[track_caller]
fn check_change(setup: &str, source: &str, flags: &str, change: &str, expected: &str) {
    let project = machine();
    project.write("a.c", format!("{source}{TAIL}"));
    sh(&project, &format!("mkdir first second; : > env; {setup}")).ok();
    let call = format!(". ./env; cudabuild gcc {flags} -c a.c");
    assert_eq!([outcome(&project, &call), outcome(&project, &call)], [NEW, "hits"], "{source}");
    let before = bytes(&project, "a.o");
    sh(&project, change).ok();
    assert_eq!([outcome(&project, &call), outcome(&project, &call)], [expected, "hits"], "{change}");
    sh(&project, &format!(". ./env; gcc {flags} -c a.c -o plain.o; cmp a.o plain.o")).ok();
    assert!(bytes(&project, "a.o") != before, "{change} changes nothing");
}

#[test]
fn each_lookup_that_failed_is_checked_again() {
    needs!("gcc", "cmp");
    let (both, empty) =
        ("-Ifirst -Isecond", "mkdir second/sub; : > second/n.h; echo '#include \"n.h\"' > second/sub/s.h");
    let wrapper = "#define HAS(x) __has_include(x)\n#define HAS_NEW HAS(<new.h>)\n";
    for (source, flags, new) in [
        ("#include <n.h>", both, "second/n.h"),
        ("#include <n.h>", both, "first/n.h"),
        ("#include <n.h>", "-Iabsent/below -Isecond", "absent/below/n.h"),
        ("#include <n.h>", "-MMD -isystem second", "second/n.h"),
        ("#include \"n.h\"", both, "n.h"),
        ("#include \"n.h\"", "-iquote first -Isecond", "first/n.h"),
        ("#include <sub/s.h>", both, "second/sub/n.h"),
        ("#include <sub/s.h>", both, "first/sub/s.h"),
        ("#include <stddef.h>", both, "first/stddef.h"),
        ("#include <stdint.h>", both, "first/bits/wchar.h"),
        ("#include <n.h>", "-Bfirst -idirafter second", "first/include/n.h"),
        ("", both, "first/stdc-predef.h"),
        ("", "-include n.h -Isecond", "n.h"),
        ("#include NAME", "-DNAME='\"n.h\"' -Isecond", "n.h"),
        ("#define S(x) #x\n#include S(n.h)", both, "first/n.h"),
        ("#include_next \"n.h\"", "-w -Ifirst -Isecond", "n.h"),
        ("/* a */ # /* b */ include \"n.h\"\n#include <n.h>", both, "n.h"),
        ("#if __has_include(<new.h>)\n#define N 2\n#endif", both, "second/new.h"),
        ("#if __has_include(\"deep/new.h\")\n#define N 2\n#endif", "", "deep/new.h"),
        (&format!("{wrapper}#if HAS_NEW\n#define N 2\n#endif"), both, "first/new.h"),
        (&format!("{wrapper}#define ALIAS HAS\n#if ALIAS(<new.h>)\n#define N 2\n#endif"), both, "first/new.h"),
        (&format!("{wrapper}#if 1 /* two\n lines */ && HAS(\"new,1.h\")\n#define N 2\n#endif"), "", "new,1.h"),
    ] {
        check_change(empty, source, flags, &format!("mkdir -p $(dirname {new}); echo '#define N 2' > {new}"), CHANGED);
    }
    let (computed, two) = ("#define S(x) #x\n#include S(n.h)", "echo '#define N 2' > second/two.h");
    let linked = format!("{two}; : > second/one.h; ln -s one.h second/n.h");
    check_change(&linked, computed, "-isystem \"$PWD/second\"", "ln -sf two.h second/n.h", CHANGED);
    let copied = "echo '#pragma once' > one.h; cp -p one.h n.h";
    check_change(copied, &format!("#include \"one.h\"\n{computed}"), "", "echo '#define N 2' > n.h", CHANGED);
    let repeated = "echo '#define N 2' > second/n.h; : > first/n.h; ln -s second link";
    check_change(repeated, "#include <n.h>", "-Ilink -Ifirst -isystem second", "rm link; cp -r second link", CHANGED);
    let gone = "#if !__has_include(<n.h>)\n#define N 2\n#endif";
    check_change(empty, gone, both, "rm second/n.h", CHANGED);
    let next = ": > second/n.h; echo '#include_next <n.h>' > first/n.h; mkdir between";
    check_change(next, "#include <n.h>", "-Ifirst -Ibetween -Isecond", "echo '#define N 2' > between/n.h", CHANGED);
    let twins = "echo '#pragma once' > first/n.h; cp -p first/n.h second/m.h";
    check_change(twins, "#include <n.h>\n#include <m.h>", both, "echo '#define N 2' > second/m.h", CHANGED);
    let link = ": > first/n.h; echo '#define N 2' > second/n.h; ln -s first a-link-with-a-very-long-name";
    check_change(link, "#include <n.h>", "-isystem \"$PWD\"/a-link*", "ln -sfn second a-link*", CHANGED);
}

#[test]
fn a_system_header_that_becomes_a_link_has_other_neighbours() {
    needs!("gcc", "cmp");
    let setup = "mkdir -p second/longer; echo '#include \"n.h\"' | tee first/s.h > second/longer/s.h; \
        : > second/longer/n.h; echo '#define N 2' > first/n.h";
    let flags = "-isystem \"$PWD\"/second";
    check_change(setup, "#include <longer/s.h>", flags, "ln -sf ../../first/s.h second/longer", CHANGED);
    let named = "mkdir second/longer; echo 'char file[] = __FILE__;' > second/longer/s.h";
    check_change(named, "#include <longer/s.h>", flags, "mv second/longer d; ln -s ../d second/longer", CHANGED);
}

#[test]
fn the_libraries_behind_gccs_programs_count() {
    needs!("gcc", "cmp");
    let library = |directory: &str, release: u8| {
        format!("echo 'char *flag = \"--defsym=release={release}\";' | gcc -xc -shared - -o {directory}/libas.so")
    };
    let assembler = "printf '#include <unistd.h>\\nextern char *flag; int main(int n, char **a) { char *b[99] = {\"as\", flag}; \
        for (int i = 1; i < n; i++) b[i + 1] = a[i]; return execv(\"/usr/bin/as\", b); }' \
        | gcc -xc - -o first/as -Lsecond -las -Wl,--enable-new-dtags,-rpath,\"$PWD/first:$PWD/second\"";
    let setup = format!("{}; {assembler}; echo 'PATH=first:$PATH' > env; mkdir third", library("second", 1));
    let by_variable = format!("{}; echo export LD_LIBRARY_PATH=third >> env", library("third", 2));
    for change in [library("second", 2), library("first", 2), by_variable] {
        check_change(&setup, "", "", &change, CHANGED);
    }
}

#[test]
fn no_hit_comes_where_gcc_would_complain() {
    needs!("gcc");
    for (source, flags, change) in [
        ("", "-Werror=missing-include-dirs", "rmdir first"),
        ("", "-Wmissing-include-dirs", "rmdir first"),
        ("", "", "rmdir first; : > first"),
        ("#include <stddef.h>", "", "ln -s stddef.h first"),
        ("#pragma GCC dependency \"g.y\"", "", "rm g.y"),
        ("_Pragma(\"GCC dependency \\\"g.y\\\"\")", "", "touch -d tomorrow g.y"),
    ] {
        let (project, call) = (machine(), format!("gcc -Ifirst {flags} -c a.c"));
        project.write("a.c", format!("{source}{TAIL}"));
        sh(&project, &format!("mkdir first; touch -d 2001-01-01 g.y; cudabuild {call}; {change}")).ok();
        let [ours, plain] = ["cudabuild ", ""].map(|launcher| sh(&project, &format!("{launcher}{call}")));
        assert!(!plain.stderr.is_empty(), "{change}");
        assert_eq!((ours.code, ours.stderr), (plain.code, plain.stderr), "{change}");
    }
}

#[test]
fn the_assembler_may_read_a_file_that_has_the_sources_name() {
    needs!("gcc", "cmp");
    let project = machine();
    project.write("sub/a.c", "asm(\".INC\" \"BIN \\\"a.c\\\"\");");
    sh(
        &project,
        "for n in 1 2; do echo $n > a.c; cudabuild gcc -c sub/a.c; gcc -c sub/a.c -o plain.o; cmp a.o plain.o; done",
    )
    .ok();
}

#[test]
fn names_like_our_own_stay_as_the_user_spelt_them() {
    needs!("gcc", "g++");
    let project = machine();
    let value = |source: &str, flags: &str| {
        project.write("k.cu", format!("#include <cstdio>\n#define S(x) #x\n#define T(x) S(x)\n{KERNEL}{source}"));
        sh(&project, &format!("cudabuild nvcc -arch=sm_80 -O2 {flags} -c ./k.cu; nvcc -arch=sm_80 k.o; ./a.out"))
            .ok()
            .stdout
    };
    for name in ["CUDABUILD_HOST_FILE", "CUDABUILD_DIRECTORY_source", "CUDABUILD_FILE"] {
        assert_eq!(value("int main() { printf(T(NAME)); }", &format!("-DNAME={name}")), name);
    }
    for (name, length) in [("__T9", "5"), ("__T10", "6")] {
        let source =
            format!("static int {name}() {{ return sizeof(__func__); }}\nint main() {{ printf(\"%d\", {name}()); }}");
        assert_eq!(value(&source, ""), length);
    }
}

#[test]
fn the_environment_and_the_programs_behind_gcc_count() {
    needs!("gcc", "g++", "cmp");
    let headers = ": > first/n.h; echo '#define N 2' > second/n.h";
    for variable in ["CPATH", "C_INCLUDE_PATH"] {
        let setup = format!("{headers}; echo export {variable}=first > env");
        check_change(&setup, "#include <n.h>", "", "sed -i s/first/second/ env", NEW);
    }
    check_change("echo -DN=1 > flags", "", "@flags", "echo -DN=2 > flags", NEW);
    check_change("", "", "-Bfirst/", "printf '*cpp:\\n+ -DN=2\\n' > first/specs", CHANGED);

    // A compiled program that adds a flag, and starts the real one.
    let program = |name: &str, real: &str, flag: &str| {
        format!(
            "printf '#include <unistd.h>\\nint main(int n, char **a) {{ char *b[99] = {{\"%s\", \"{flag}\"}}; \
             for (int i = 1; i < n; i++) b[i + 1] = a[i]; return execv(b[0], b); }}' {real} | gcc -x c - -o first/{name}"
        )
    };
    let (cc1, assembler) = ("$(gcc -print-prog-name=cc1)", "/usr/bin/as");
    check_change("", "", "-Bfirst/", &program("cc1", cc1, "-DN=2"), CHANGED);
    check_change(&program("cc1", cc1, "-DN=3"), "", "-Bfirst/", &program("cc1", cc1, "-DN=2"), CHANGED);
    check_change("echo 'PATH=first:$PATH' > env", "", "", &program("as", assembler, "--defsym=new=1"), CHANGED);
    check_change("echo 'PATH=first:$PATH' > env", "", "", &program("gcc", "/usr/bin/gcc", "-DN=2"), NEW);
}

#[test]
fn what_no_record_can_cover_never_hits() {
    needs!("gcc", "cmp");
    let project = machine();
    project.write("data", "1");
    project.write("n.h", "// __DATE__ in a comment does not count\n");
    project.write("script/gcc", "#!/bin/sh\nexec /usr/bin/gcc $EXTRA \"$@\"\n");
    sh(&project, "chmod +x script/gcc; mkdir other; ln -s /usr/bin/env other/gcc").ok();
    for (source, call, expected) in [
        ("char *d = __DATE__;", "gcc", "misses: it uses __DATE__"),
        ("char *d = T;", "gcc -DT=__TIMESTAMP__", "misses: it uses __DATE__"),
        ("char *d = \"see \\\nhttp://a\" __TIME__;", "gcc", "misses: it uses __DATE__"),
        ("#define J(a, b) a##b\nint n = sizeof(J(__TIME, STAMP__));", "gcc", "misses: it uses __DATE__"),
        (
            "#define H(x) __has_include(x)\n#define A(f, x) f(x)\n#if A(H, <n.h>)\n#endif",
            "gcc",
            "misses: a macro gives __has_include",
        ),
        ("#define J(a, b) a##b\n#if J(__has_, include)(N)\n#endif", "gcc -DN='<n.h>'", "misses: a macro gives"),
        ("asm(\".incbin \\\"data\\\"\");", "gcc", "misses: the assembler reads"),
        ("asm(\".INC\" \"BIN \\\"data\\\"\");", "gcc", "misses: the assembler reads"),
        ("asm(\".INC\" \"BIN \\\"data\\\"\");", "gcc -flto -ffat-lto-objects", "misses: the assembler reads"),
        ("#define S(x) #x\n#if __has_include(S(n.h))\n#endif", "gcc", "misses: a macro gives __has_include"),
        ("int a;", "script/gcc", "passed: the compiler is an unknown script"),
        ("int a;", "other/gcc gcc", "passed: the compiler is a link to another program"),
        ("int a;", "/usr/bin/env gcc", "passed: the compiler is not nvcc or gcc"),
        ("int f(void) { return 1; }", "gcc --coverage -fcallgraph-info", "passed: it has -fcallgraph-info"),
    ] {
        project.write("a.c", source);
        for _ in 0..2 {
            let said = outcome(&project, &format!("rm -f a.o; cudabuild {call} -c a.c; test -s a.o"));
            assert!(said.starts_with(expected), "{source}: {said}");
        }
    }
    assert!(project.path("a.gcno").exists());
    project.write("specs/specs", "*cc1:\n+ -fstack-usage\n");
    let beside = outcome(&project, "cudabuild gcc -Bspecs/ -c a.c; test -s a.su");
    assert_eq!(beside, "passed: a flag writes a file beside the object");

    project.write("a.c", format!("#include \"n.h\"{TAIL}"));
    let call = "cudabuild gcc -c a.c; gcc -c a.c -o plain.o; cmp a.o plain.o";
    assert_eq!([outcome(&project, call).split(':').next().unwrap(), &outcome(&project, call)], ["misses", "hits"]);
    sh(&project, "echo '#define N 2' > p.h; gcc -x c-header p.h -o n.h.gch").ok();
    assert_eq!([outcome(&project, call), outcome(&project, call)], ["misses: it has a precompiled header"; 2]);
}

#[test]
fn a_file_that_changes_during_the_compile_leaves_no_record() {
    needs!("gcc", "cmp");
    for change in [
        "echo '#define N 2' > second/n.h",
        "echo '#define N 2' > second/n.h; touch -d 2001-01-01 second/n.h",
        "echo '#define N 2' > first/n.h",
        "sed -i 's/N 1/N 2/' a.c",
        "mv second old; mv spare second",
        "rm first/tested.h",
    ] {
        let mut project = machine();
        project.write("a.c", format!("#include <n.h>\n#if !__has_include(<tested.h>)\n#define N 2\n#endif{TAIL}"));
        for (path, text) in [("first/tested.h", ""), ("second/n.h", ""), ("spare/n.h", "#define N 2")] {
            project.write(path, text);
        }
        project.set("HOOK", project.preload(CHANGE_DURING_THE_COMPILE).to_str().unwrap());
        project.set("CHANGE", change);
        let call = "cudabuild gcc -Ifirst -Isecond -c a.c";
        assert_eq!(
            outcome(&project, &format!("LD_PRELOAD=$HOOK {call}")),
            "misses: a file changed during the compile",
            "{change}"
        );
        let during = bytes(&project, "a.o");
        sh(
            &project,
            &format!("CHANGE=: LD_PRELOAD=$HOOK {call}; gcc -Ifirst -Isecond -c a.c -o plain.o; cmp a.o plain.o"),
        )
        .ok();
        assert!(bytes(&project, "a.o") != during, "{change}");
    }
}

#[test]
fn a_message_quotes_todays_text_of_a_file_that_only_a_line_directive_names() {
    needs!("gcc", "cmp");
    let project = machine();
    for colours in ["never", "always"] {
        project.write("a.c", format!("#line 1 \"{colours}:1.y\"\nvoid f(void) {{ int unused; }}\n"));
        let call = format!("gcc -Wall -fdiagnostics-color={colours} -c a.c");
        sh(&project, &format!("cudabuild {call}")).ok();
        for text in ["one", "two"] {
            project.write(format!("{colours}:1.y"), format!("void f(void) {{ int unused; }} // {text}\n"));
            sh(&project, &format!("{call} 2> plain; cudabuild {call} 2> ours; cmp plain ours")).ok();
        }
        assert_eq!(outcome(&project, &format!("cudabuild {call}")), "hits");
    }
}

#[test]
fn a_hit_starts_no_program_and_repeats_the_messages() {
    needs!("gcc", "g++", "strace", "cmp");
    for toolkit in toolkits() {
        let mut project = Project::isolated();
        install(&mut project, &toolkit);
        project.write("k.cu", "#include <vector>\n__global__ void k() { int unused; }\n");
        project.write("a.cpp", b"#include <vector>\nvoid f() { int unused; asm(\"nop\"); } // caf\xe9\n");
        for call in ["nvcc -arch=sm_80 -MD -c k.cu -o a.o", "c++ -Wall -MD -MP -c a.cpp"] {
            sh(&project, &format!("cudabuild {call} 2> first; mv a.o first.o; rm a.d")).ok();
            let traced = format!("strace -f -qq -e trace=execve -o trace cudabuild {call} 2> second");
            assert_eq!(outcome(&project, &traced), "hits");
            assert_eq!(project.text("trace").matches("execve(").count(), 1, "{}", project.text("trace"));
            assert!(holds(&project, "second", "unused"));
            sh(&project, &format!("cmp first second; cmp first.o a.o; mv a.d ours.d; {call} 2> plain; cmp a.d ours.d"))
                .ok();
        }
        assert!(bytes(&project, "plain") == bytes(&project, "second"));
    }
}

#[test]
fn nvccs_architectures_variables_and_programs_count() {
    needs!("gcc", "g++");
    let mut project = Project::isolated();
    let own = project.home.path().join("cuda");
    run(Command::new("cp").arg("-RH").arg(&toolkits()[1]).arg(&own)).ok();
    install(&mut project, &own);
    let source = "#if __CUDA_ARCH__ == 860\n#include \"only86.h\"\n#endif\n#ifndef N\n#define N 1\n#endif\n\
        __global__ void k(int *x) { *x = N; }\n";
    project.write("k.cu", source);
    project.write("only86.h", "");
    project.write("env", "");
    let call =
        ". ./env; cudabuild nvcc -gencode arch=compute_80,code=sm_80 -gencode arch=compute_86,code=sm_86 -fatbin k.cu";
    assert_eq!(outcome(&project, call), NEW);
    // Bytes after the end of a program change its digest and nothing else.
    let touch_up = |path: &str| format!("echo >> ../cuda/{path}");
    for (change, is_visible, runs) in [
        ("echo '#define N 2' > only86.h".to_owned(), true, [1, 1]),
        (": > only86.h; echo export NVCC_PREPEND_FLAGS=-DN=3 > env".to_owned(), true, [2, 2]),
        ("echo export NVCC_APPEND_FLAGS=-DN=4 > env".to_owned(), true, [2, 2]),
        ("echo export PTXAS_FLAGS=-O0 >> env".to_owned(), true, [0, 2]),
        (": > env; sed -i 's/^INCLUDES +=/& -DN=5/' ../cuda/bin/nvcc.profile".to_owned(), true, [2, 2]),
        (touch_up("bin/ptxas"), false, [0, 2]),
        (touch_up("nvvm/bin/cicc"), false, [2, 0]),
        (touch_up("bin/fatbinary"), false, [0, 0]),
        (touch_up("bin/nvcc"), false, [0, 0]),
        ("cp ../cuda/bin/ptxas ../cuda/nvvm/bin; echo >> ../cuda/nvvm/bin/ptxas".to_owned(), false, [0, 2]),
    ] {
        assert_eq!(outcome(&project, call), "hits", "before {change}");
        let before = bytes(&project, "k.fatbin");
        let stats = counted(&project, &format!("{change}; {call}"));
        assert_eq!((stats["hits"].as_u64(), [ran(&stats, "cicc"), ran(&stats, "ptxas")]), (Some(0), runs), "{change}");
        assert_eq!(bytes(&project, "k.fatbin") != before, is_visible, "{change}");
    }

    // With no GPU here, the program that names the GPUs is replaced.
    project.write("../cuda/bin/__nvcc_device_query", "#!/bin/sh\nprintf %s \"$GPU\"\n");
    let native = |gpu: &str| {
        outcome(&project, &format!("GPU={gpu} cudabuild nvcc -arch=native -ptx k.cu; grep 'target sm_{gpu}' k.ptx"))
    };
    assert_eq!(["80", "80", "90", "80"].map(|gpu| native(gpu) == "hits"), [false, true, false, true]);
}

#[test]
fn another_processor_misses_only_for_native() {
    needs!("gcc", "unshare", "mount");
    if !modes().contains(&"namespaces") {
        return;
    }
    let project = machine();
    project.write("a.c", "int a;");
    project.write("cpuinfo", "model name : another\n");
    let native = if cfg!(target_arch = "aarch64") { "-mcpu=native" } else { "-march=native" };
    for (flag, expected) in [("-O1", "hits"), (native, CHANGED)] {
        let call = format!("cudabuild gcc {flag} -c a.c");
        assert_eq!([outcome(&project, &call), outcome(&project, &call)], [NEW, "hits"]);
        assert_eq!(
            outcome(&project, &format!("unshare -Urm sh -ec 'mount --bind cpuinfo /proc/cpuinfo; {call}'")),
            expected
        );
    }
}

#[test]
fn a_broken_store_or_configuration_fails_no_build() {
    needs!("gcc", "g++", "cmp", "find");
    let project = machine();
    project.write("a.c", "int a = 1;");
    project.write("k.cu", KERNEL);
    let calls = "rm -f a.o k.ptx; cudabuild gcc -c a.c; cudabuild nvcc -arch=sm_80 -ptx k.cu; cmp a.o plain.o; cmp k.ptx plain.ptx";
    sh(&project, &format!("gcc -c a.c -o plain.o; nvcc -arch=sm_80 -ptx k.cu -o plain.ptx; {calls}")).ok();
    for shelf in ["blobs", "records", "reads", "projects", "."] {
        let damage = format!("find ../store/v1/{shelf} -type f -exec sh -c 'echo damaged > $0' {{}} ';'");
        assert_eq!(sh(&project, &format!("{damage}; {calls}; {calls}")).ok().stderr, "", "{shelf}");
        assert_eq!(counted(&project, calls)["hits"], 2, "{shelf}");
    }
    sh(&project, &format!("export CUDABUILD_STORE=a.c/store; {calls}")).ok().says(&["without its cache", "a.c/store"]);
    sh(&project, &format!("rm -r ../store/v1/blobs; ln -s /proc ../store/v1/blobs; {calls}")).ok();
    project.configure("no such key = [");
    sh(&project, calls).ok().says(&["without its cache", "config.toml"]);
}

#[test]
fn a_failure_is_the_real_compilers_own() {
    needs!("gcc", "g++");
    let project = machine();
    project.write("a.c", "int a = missing;");
    project.write("good.c", "int a;");
    project.write("k.cu", "__global__ void k() { missing(); }");
    for call in [
        "gcc -c a.c",
        "gcc -c none.c",
        "gcc -c good.c -o none/a.o",
        "gcc -c good.c -o good.c",
        "gcc -fno-such-flag -c good.c",
        "nvcc -arch=sm_80 -c k.cu",
        "nvcc -arch=sm_11 -c k.cu",
    ] {
        let [ours, plain] = ["cudabuild ", ""].map(|launcher| sh(&project, &format!("{launcher}{call}")));
        let without_temporary_names =
            |ran: &Ran| ran.stderr.lines().filter(|line| !line.contains("/tmp/cc")).collect::<String>();
        assert!(plain.code != Some(0), "{call}");
        assert_eq!(
            (ours.code, without_temporary_names(&ours)),
            (plain.code, without_temporary_names(&plain)),
            "{call}"
        );
    }
    assert_eq!(project.text("good.c"), "int a;");
    project.run(&["g++-99", "-c", "a.c"]).fails(2, &["no program `g++-99`"]);
    let stats = project.run(&["stats"]).ok().stdout;
    assert!(stats.contains("the compile failed") && stats.contains("its source is not a file"), "{stats}");
}
