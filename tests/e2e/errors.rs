use crate::server::*;
use crate::support::*;

#[test]
fn a_bad_manifest_points_at_its_line() {
    let project = Project::isolated();
    let target = "[targets.k]\nkind = 'object'\nsources = ['k.cu']\n";
    let cases: [(&str, &[&str]); 10] = [
        ("[cuda]\ncapabilites = ['8.0']", &["cudabuild.toml:2:1", "did you mean `capabilities`?"]),
        ("[cuda]\ncapabilities = '8.0, Amper'", &["cudabuild.toml:2:22", "did you mean `Ampere`?"]),
        ("[cuda]\ncapabilities = [8,6]", &["cudabuild.toml:2:17", "give the minor number too"]),
        ("[cuda]\nversion = 12.9.1", &["cudabuild.toml:2", "double quotes"]),
        ("[cuda]\nforward-compat = 'no'", &["cudabuild.toml:2:18", "true or false"]),
        ("[cuda]\ncapabilities = ['10.3', '10.3f']", &["cannot compile 10.3 beside 10.3f"]),
        ("[targets.k]\nkind = 'exectuable'", &["cudabuild.toml:2:8", "did you mean `executable`?"]),
        ("[targets.'../k']\nkind = 'object'", &["cannot be a name"]),
        (&format!("{target}deps = ['cudnn']"), &["cudabuild.toml:4:9", "add cudnn = \"*\" under [libraries]"]),
        ("[project]\noverlays = ['debgu']", &["cudabuild.toml:2:13", "did you mean `debug`?"]),
    ];
    for (manifest, words) in cases {
        project.write("cudabuild.toml", manifest);
        project.run(&["realize", "--offline"]).fails(2, words);
    }
}

#[test]
fn failures_leave_the_lock_and_the_last_result_whole() {
    let project = Project::with(
        "12.9",
        "8.0",
        "[targets.a]\nkind = 'static-library'\nsources = ['a.c']\n[targets.b]\nkind = 'static-library'\nsources = ['a.c']\ndeps = ['a']\n",
    );
    project.write("a.c", "int a;");
    project.realize(&[]);
    let before = project.files("");
    let cases: [(&str, &[&str]); 6] = [
        ("targets.a.deps=['b']", &["the targets form a cycle", "a -> b -> a"]),
        ("targets.a.sources=['src/*.cu']", &["`src/*.cu` matches no file"]),
        (
            "cuda.capabilities=['3.5']",
            &["CUDA 12.9 cannot compile for capability 3.5 (Kepler)", "needs CUDA 11.8 or earlier"],
        ),
        ("cuda.capabilities=['8.3']", &["no GPU has capability 8.3"]),
        ("targets.a.include=['/usr/include']", &["absolute path", "[libraries]"]),
        ("targets.a.nvcc-flags=['-arch=sm_80']", &["use `capabilities`"]),
    ];
    for (setting, words) in cases {
        project.run(&["realize", "--set", setting]).fails(2, words);
        assert!(project.files("") == before, "{setting}");
    }
    project.run(&["realize", "--platform", "x86_64-windows"]).fails(2, &["can be locked but not built"]);
    assert_eq!(project.realize(&[]).ran(""), 0);
}

#[test]
fn a_corrupt_download_is_refused_and_forgotten() {
    let built = Project::single("ptx", "", KERNEL);
    built.realize(&[]);
    let project = Project::isolated();
    built.files("").into_iter().for_each(|(path, bytes)| project.write(path, bytes));
    let before = project.files("");
    let mirror = Server::start(|_| Reply::bytes("not what was locked"));
    project.configure_only(&format!("mirrors.conda-forge = '{}'", mirror.url));
    project.run(&["realize"]).fails(1, &["is corrupt", "SHA-256", &mirror.url]);
    assert!(project.files("") == before);
    assert_eq!(std::fs::read_dir(project.store.join("v1/trees")).unwrap().count(), 0);
    project.configure("");
    project.realize(&[]);
    assert_eq!(project.result(), built.result());
}
