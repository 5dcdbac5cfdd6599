//! `inspect` never passes what it did not see.

use super::{runs, write_wheel};
use crate::support::*;

fn shell(project: &Project, script: &str) {
    run(project.program("sh").args(["-ec", script])).ok();
}

/// `bin/m` loads `libhost.so`, which loads `libk.so`.
fn program_with_libraries() -> Project {
    let settings = "[targets.host]\nkind = 'shared-library'\nsources = ['host.c']\ndeps = ['k']\n\
        [targets.m]\nkind = 'executable'\nsources = ['m.c']\ndeps = ['host']";
    let source = format!("{KERNEL}extern \"C\" void launch() {{ k<<<1, 1>>>(0); }}");
    let project = Project::single("shared-library", settings, &source);
    project.write("host.c", "void launch(void); void go(void) { launch(); }");
    project.write("m.c", "void go(void); int main() { go(); }");
    project.realize(&[]);
    project
}

#[test]
fn a_program_is_judged_with_the_libraries_that_it_loads() {
    let mut project = program_with_libraries();
    assert_eq!(["7.5", "8.0", "9.0"].map(|gpu| runs(&project, "result/bin/m", gpu)), ["no", "native", "jit"]);
    project.run(&["inspect", "result/bin/m", "--gpu", "T4"]).fails(1, &["result/lib/libk.so: does not run"]);

    shell(&project, "ln -s result/bin/m link; mkdir away; mv result/lib/libk.so away");
    let on_a100 =
        |project: &Project, more: &[&str]| project.run(&[&["inspect", "link", "--gpu", "8.0"], more].concat());
    on_a100(&project, &[]).fails(1, &["cannot be known", "it needs libk.so, which was not found"]);
    on_a100(&project, &["--allow-missing"]).fails(1, &["cannot be known"]);
    on_a100(&project, &["--allow-missing=libk.so"]).ok();
    on_a100(&project, &["away/libk.so"]).ok();
    project.set("LD_LIBRARY_PATH", &project.path("away").display().to_string());
    assert_eq!(["7.5", "8.0"].map(|gpu| runs(&project, "link", gpu)), ["no", "native"]);

    // A flag that gates needs no `--gpu` beside it.
    let alone = |flag: &str, value: &str| project.run(&["inspect", "link", flag, value]);
    alone("--driver", "535").ok();
    alone("--driver", "470").fails(1, &["libk.so on 8.0", "CUDA 12 needs driver 525"]);
    alone("--platform", &format!("{}-linux", std::env::consts::ARCH)).ok();
    alone("--platform", "ppc64le-linux").fails(1, &["not ppc64le"]);
}

#[test]
fn a_library_with_the_name_of_a_runtime_is_read_too() {
    let program = "file-name = 'libomp.so'\n[targets.m]\nkind = 'executable'\nsources = ['m.c']\ndeps = ['k']";
    let project = Project::single("shared-library", program, &format!("{KERNEL}extern \"C\" void go() {{}}"));
    project.write("m.c", "void go(void); int main() { go(); }");
    project.realize(&[]);
    project.run(&["inspect", "result/bin/m", "--gpu", "T4"]).fails(1, &["libomp.so: does not run"]);
}

#[test]
fn code_as_data_an_archive_and_a_bundled_driver_cannot_be_known() {
    needs!("cc", "tar", "gzip");
    let project = Project::single("fatbin", "", KERNEL);
    project.realize(&[]);
    let sources = [
        ("text", r#"const char ptx[] = ".version 8.8\n.target sm_90\n";"#, "it holds PTX as data"),
        ("data", r#"__asm__(".data\n.incbin \"result/fatbin/k/k.fatbin\"\n.text");"#, "it holds a fatbin as data"),
        ("file", "int cuModuleLoad(); int f() { return cuModuleLoad(); }", "it loads device code at run time"),
    ];
    for (name, source, why) in sources {
        project.write("s.c", source);
        shell(&project, &format!("cc -shared -fPIC s.c -o {name}.so"));
        for flag in ["--gpu=8.0", "--driver=580"] {
            project.run(&["inspect", &format!("{name}.so"), flag]).fails(1, &[why]);
        }
    }
    project.run(&["inspect", "text.so", "--gpu", "8.0", "--allow-missing=text.so"]).ok();

    shell(&project, "cp -r result/fatbin dist; tar czf dist/source.tar.gz k.cu");
    assert_eq!(runs(&project, "dist", "8.0"), "native");
    shell(&project, "tar czf dist/more.tar.gz k.cu text.so");
    project.run(&["inspect", "dist", "--gpu", "8.0"]).fails(1, &["cannot be known", "more.tar.gz is an archive"]);
    let files = project.files("");
    write_wheel(&project, "a.whl", &[("k.fatbin", &files["dist/k/k.fatbin"]), ("more", &files["dist/more.tar.gz"])]);
    assert_eq!(runs(&project, "a.whl", "8.0"), "unknown");

    project.write("driver.c", "int cuInit(unsigned flags) { return 0; }");
    project.write("user.c", "int cuInit(unsigned); int go() { return cuInit(0); }");
    for (soname, folder, verdict) in [
        ("libcuda.so.1", "stubs", "native"),
        ("libcuda.so.1", "p.libs", "unknown"),
        ("libcuda-1a2b3c4d.so.1", "p.libs", "unknown"),
    ] {
        let link = "cc -shared -fPIC user.c ./driver.so -Wl,-rpath,'$ORIGIN/../p.libs' -o user.so";
        shell(&project, &format!("cc -shared -fPIC driver.c -Wl,-soname,{soname} -o driver.so; {link}"));
        let [user, driver] = ["user.so", "driver.so"].map(|name| std::fs::read(project.path(name)).unwrap());
        write_wheel(&project, "p.whl", &[("p/user.so", &user), (&format!("{folder}/{soname}"), &driver)]);
        assert_eq!(runs(&project, "p.whl", "8.0"), verdict, "{folder}/{soname}");
    }
}
