//! `bundle`, for what another build made.

use crate::launcher::{machine, sh};
use crate::support::*;

/// Runs a bundle's program in a root that has only glibc.
fn run_bare(project: &Project, program: &str) -> Ran {
    let script = format!(
        "rm -rf ../bare; mkdir ../bare; cp -a out ../bare/moved\n\
        cp --parents -L $(ldd /bin/true | grep -o '/[^ ]*') $(ls $(dirname $(ldd /bin/true | grep -o '/[^ ]*libc.so.6'))/lib{{m.so.6,dl.so.2,rt.so.1,pthread.so.0}}) ../bare\n\
        exec bwrap --bind ../bare / --proc /proc --clearenv --chdir / /moved/{program}"
    );
    sh(project, &script)
}

#[test]
fn what_develop_built_runs_with_no_store() {
    needs!("bwrap", "readelf");
    let project = Project::with("12.9", "8.0", "");
    project.write("LICENSE", "ours");
    project.write("license.key", "secret");
    project.write("k.cu", format!("#include <string>\n{KERNEL}int k() {{ return std::to_string(123).size(); }}"));
    project.write("plugin.c", "int plugin(void) { return 4; }");
    project.write(
        "m.cpp",
        "#include <dlfcn.h>\nint k();\nint main() { return k() + ((int (*)())dlsym(dlopen(\"libplugin.so\", RTLD_NOW), \"plugin\"))(); }",
    );
    let build = "mkdir -p build/deep; nvcc -shared -cudart shared -Xcompiler -fPIC k.cu -Xlinker -soname=libk.so.1 -o build/deep/libk.so.1.2\n\
        ln -s libk.so.1.2 build/deep/libk.so.1; gcc -shared -fPIC plugin.c -o build/deep/libplugin.so\n\
        g++ m.cpp build/deep/libk.so.1 -ldl \"-Wl,-rpath,$PWD/build/deep\" -o build/app";
    project.run(&["develop", "--", "sh", "-ec", build]).ok();
    let before = project.files("build");
    for given in ["build/app", "build"] {
        let bundled =
            project.run(&["bundle", given, "--out-dir", "out"]).ok().says(&["for capability 8.0", "glibc 2."]);
        assert!(!bundled.stderr.contains("warning"), "{}", bundled.stderr);
        assert_eq!(run_bare(&project, "bin/app").code, Some(7), "{given}");
        let files = project.files("out");
        assert!(
            files.keys().any(|path| path.starts_with("share/licenses/cuda-cudart"))
                && files.keys().any(|path| path.contains("libstdcxx/"))
        );
        assert_eq!(files["share/licenses/my project/LICENSE"], b"ours");
        assert!(!files.keys().any(|path| path.ends_with("license.key")));
        assert_eq!(files.keys().filter(|path| path.contains("libk.so")).count(), 1);
        assert!(!sh(&project, "readelf -d out/bin/app out/*/lib*.so* 2>&1 | grep PATH").stdout.contains("[/"));
    }
    assert_eq!(project.files("build"), before);
    let other_gpu = ["bundle", "build/app", "--out-dir", "other", "--capabilities", "7.5"];
    project.run(&other_gpu).fails(1, &["does not run on capability 7.5", "libk.so.1"]);
    assert!(!project.path("other").exists());
}

#[test]
fn the_machines_libraries_come_along_and_its_glibc_is_checked() {
    needs!("gcc", "bwrap");
    let project = machine();
    project.write(
        "m.c",
        "#include <openssl/crypto.h>\nint own(void);\nint main() { return own() + !OpenSSL_version_num(); }",
    );
    project.write("own.c", "int own(void) { return 5; }");
    sh(&project, "gcc -shared -fPIC own.c -o libown.so; gcc m.c \"$PWD/libown.so\" -lcrypto -o app").ok();
    project
        .run(&["bundle", "app", "--out-dir", "out"])
        .ok()
        .says(&["no GPU was checked", "no licence was found for libown.so"]);
    assert_eq!(run_bare(&project, "bin/app").code, Some(5));
    assert!(project.files("out/share/licenses").keys().any(|path| path.starts_with("libssl")));
    project
        .run(&["bundle", "app", "--out-dir", "out", "--set", "host.glibc=2.28"])
        .fails(1, &["needs glibc 2.3", "host.glibc="]);
    sh(&project, "gcc m.c -L. -lown -lcrypto -o lost").ok();
    project.run(&["bundle", "lost", "--out-dir", "out"]).fails(1, &["needs libown.so", "name that file too"]);
    project.run(&["bundle", "lost", "libown.so", "--out-dir", "out"]).ok();
    assert_eq!(run_bare(&project, "bin/lost").code, Some(5));
    assert!(!project.path("out/bin/app").exists());
}

#[test]
fn no_file_of_the_users_is_replaced() {
    let project = Project::isolated();
    for path in ["a/data", "b/data", "mine/notes"] {
        project.write(path, path);
    }
    project.run(&["bundle", "a/data", "--out-dir", "mine"]).fails(2, &["did not make it"]);
    project.run(&["bundle", "a/data", "b/data", "--out-dir", "out"]).fails(2, &["would be bin/data"]);
    project.run(&["bundle", "nothing", "--out-dir", "out"]).fails(2, &["nothing", "build it first"]);
    for _ in 0..2 {
        project.run(&["bundle", "a", "--out-dir", "a/out"]).ok();
    }
    assert_eq!(project.files("a/out/bin").into_keys().collect::<Vec<_>>(), ["data"]);
    project.run(&["bundle", "a/out/bin/data", "--out-dir", "a/out"]).fails(2, &["lies in the bundle itself"]);
    project.write("a/out/bin/notes", "mine");
    project.run(&["bundle", "mine", "--out-dir", "a/out"]).fails(2, &["would replace"]);
    assert_eq!(project.text("a/out/bin/notes"), "mine");
    project.write("a/out/bin/data", "edited");
    project.run(&["bundle", "a", "--out-dir", "a/out"]).fails(2, &["your changes to a/out/bin/data"]);
    project.write("a/data", "edited");
    project.run(&["bundle", "a", "--out-dir", "a/out"]).ok();
}

#[test]
fn a_directory_keeps_its_plugins_its_links_and_its_secrets() {
    needs!("gcc", "bwrap");
    let project = machine();
    project.write("p.c", "");
    project
        .write("m.c", "#include <dlfcn.h>\nint main(int n, char **all) { return dlopen(all[1], RTLD_NOW) ? 3 : 1; }");
    let build = "umask 022; mkdir -p b/plugins b/keys d; gcc -shared p.c -o b/plugins/any.so; gcc -shared p.c -o d/libd.so\n\
        gcc m.c -ldl \"-Wl,--no-as-needed,-rpath,$PWD/b/plugins\" -Ld -ld -o b/app; ln -s . b/self\n\
        touch b/key b/keys/one b/open; chmod 600 b/key; chmod 700 b/keys\n\
        LD_LIBRARY_PATH=d cudabuild bundle b --out-dir out >&2; cd out/bin; stat -c %a key keys/one open app; readlink self";
    assert_eq!(sh(&project, build).ok().stdout, "600\n600\n644\n755\n.\n");
    assert_eq!(run_bare(&project, "bin/app any.so").code, Some(3));
    sh(&project, "ln -s gone b/link; cudabuild bundle b --out-dir out").fails(2, &["b/link: No such file"]);
}
