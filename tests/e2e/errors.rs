use crate::server::*;
use crate::support::*;

#[test]
fn a_bad_manifest_points_at_its_line() {
    let project = Project::isolated();
    let target = "[targets.k]\nkind = 'object'\nsources = ['k.cu']\n";
    let said = [
        "[cuda]\ncapabilites = ['8.0']",
        "[cuda]\ncapabilities = '8.0, Amper'",
        "[cuda]\ncapabilities = [8,6]",
        "[cuda]\nversion = 12.9.1",
        "[cuda]\nforward-compat = 'no'",
        "[cuda]\ncapabilities = ['10.3', '10.3f']",
        "[targets.k]\nkind = 'exectuable'",
        "[targets.'../k']\nkind = 'object'",
        &format!("{target}deps = ['cudnn']"),
        "[project]\noverlays = ['debgu']",
    ]
    .map(|manifest| {
        project.write("cudabuild.toml", manifest);
        project.run(&["realize", "--offline"]).refusal(manifest)
    });
    insta::assert_snapshot!(said.concat());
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
    let said = [
        "targets.a.deps=['b']",
        "targets.a.sources=['src/*.cu']",
        "cuda.capabilities=['3.5']",
        "cuda.capabilities=['8.3']",
        "targets.a.include=['/usr/include']",
        "targets.a.nvcc-flags=['-arch=sm_80']",
    ]
    .map(|setting| {
        let said = project.run(&["realize", "--set", setting]).refusal(setting);
        assert!(project.files("") == before, "{setting}");
        said.replace(project.root.canonicalize().unwrap().to_str().unwrap(), "PROJECT")
    });
    insta::assert_snapshot!(said.concat());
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
