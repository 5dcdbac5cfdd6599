//! Projects as inputs of one another.

use crate::server::*;
use crate::support::*;

const MAIN: &str = "#include <stdio.h>\nint a(void), b(void);\nint main(void) { a(); printf(\"%d\", b()); }";

fn counter(step: u32) -> String {
    format!("static int count;\nint next(void) {{ return count += {step}; }}")
}

fn write_common(project: &Project, folder: &str, step: u32) {
    project.write(format!("../{folder}/cudabuild.toml"), "targets.c = { kind = 'object', sources = ['c.c'] }");
    project.write(format!("../{folder}/c.c"), counter(step));
}

/// A program on `a` and `b`, which each count once with their `common`. `commons` say where those two are.
fn diamond(inputs: &str, commons: [&str; 2]) -> Project {
    let program = "[targets.p]\nkind = 'executable'\nsources = ['p.c']\ndeps = ['a:x', 'b:x']";
    let project = Project::with("12.9", "8.0", &format!("{program}\n[inputs]\n{inputs}\n"));
    project.write("p.c", MAIN);
    for (name, common) in ["a", "b"].into_iter().zip(commons) {
        let target = "targets.x = { kind = 'static-library', sources = ['x.c'], deps = ['common:c'] }";
        project.write(format!("../{name}/cudabuild.toml"), format!("inputs.common = {{ {common} }}\n{target}\n"));
        project.write(format!("../{name}/x.c"), format!("int next(void);\nint {name}(void) {{ return next(); }}"));
    }
    write_common(&project, "common", 1);
    project
}

const BOTH: &str = "a.path = '../a'\nb.path = '../b'";

fn prints(project: &Project, arguments: &[&str]) -> String {
    project.run(&[&["run"], arguments].concat()).ok().stdout
}

#[test]
fn a_diamond_has_one_copy_of_a_device_variable() {
    let project = diamond(BOTH, ["path = '../common'", "path = '../b/../common/'"]);
    let library = "targets.c = { kind = 'object', sources = ['c.cu'], rdc = true }";
    project.write("../common/cudabuild.toml", library);
    project.write("../common/c.cu", format!("__device__ int total;\nextern \"C\" {{\n{}\n}}", counter(1)));
    for name in ["a", "b"] {
        project.edit(&format!("../{name}/cudabuild.toml"), "['x.c']", "['x.c', 'k.cu'], rdc = true");
        project.write(
            format!("../{name}/k.cu"),
            format!("extern __device__ int total;\n__global__ void k{name}() {{ total++; }}"),
        );
    }
    assert_eq!(project.realize(&[]).ran("cicc"), 3);
    assert_eq!(prints(&project, &[]), "2");
    for (old, new) in [("'object'", "'static-library'"), ("'static-library'", "'object'")] {
        project.edit("../common/cudabuild.toml", old, new);
        assert_eq!(prints(&project, &[]), "2");
    }
    // Either route names the shared target, on the command line and in an overlay.
    assert_eq!(project.realize(&["b:common:c"]).ran(""), 0);
    assert!(project.run(&["graph", "b:common:c"]).ok().stdout.contains("a:common:c"));
    project.edit("../common/c.cu", "+= 1", "+= STEP");
    assert_eq!(prints(&project, &["--set", "targets.'b:common:c'.defines.STEP=4"]), "8");
}

#[test]
fn shared_libraries_of_one_name_from_two_inputs_are_both_loaded() {
    let project = diamond(BOTH, ["path = '../common'"; 2]);
    project.edit("../common/cudabuild.toml", "'object'", "'shared-library'");
    for name in ["a", "b"] {
        project.edit(
            &format!("../{name}/cudabuild.toml"),
            "'static-library'",
            "'shared-library', soname = 'libx.so.1'",
        );
    }
    assert_eq!(prints(&project, &[]), "2");
    assert!(["liba@x.so", "libb@x.so", "libc.so"].iter().all(|name| project.path("result/lib").join(name).exists()));
}

#[test]
fn follows_and_override_input_redirect_a_shared_input() {
    let inputs = "common.path = '../ours'\na = { path = '../a', follows.common = 'common' }\n\
                  b = { path = '../b', follows = { common = 'common' } }";
    let project = diamond(inputs, ["path = '../common'", "git = '../nowhere'"]);
    write_common(&project, "ours", 10);
    write_common(&project, "trial", 100);
    assert_eq!(prints(&project, &[]), "20");
    let lock = project.text("cudabuild.lock");
    project.write("../trial/cudabuild.toml", project.text("../ours/cudabuild.toml") + "\nlibraries.zlib = '*'");
    assert_eq!(prints(&project, &["--override-input", "common", "../trial"]), "200");
    project.run(&["lock", "--override-input", "common", "../trial"]).ok().says(&["was not written"]);
    assert_eq!(project.text("cudabuild.lock"), lock);
    project.run(&["run", "--override-input", "comon", "../trial"]).fails(2, &["did you mean `common`?"]);
    project.run(&["run", "--override-input", "common", "../absent"]).fails(2, &["../absent"]);
    for (old, new, said) in [
        ("follows.common = 'common'", "follows.common = 'comon'", "no input `comon` to follow"),
        ("follows.common", "follows.comon", "input `a` has no input `comon`"),
    ] {
        project.edit("cudabuild.toml", old, new);
        project.run(&["lock"]).fails(2, &[said, "cudabuild.toml:", "did you mean `common`?"]);
        project.edit("cudabuild.toml", new, old);
    }

    let project = diamond(BOTH, ["git = '../nowhere'"; 2]);
    assert_eq!(prints(&project, &["--override-input", "common", "../common"]), "2");
}

#[test]
fn inputs_of_inputs_share_a_pin_and_are_updated_together() {
    needs!("git");
    let project = diamond(BOTH, ["git = '../common'"; 2]);
    let commit = |step: u32| {
        write_common(&project, "common", step);
        git(&project, "common", "git commit -qm next");
    };
    commit(1);
    project.edit("cudabuild.toml", ", 'b:x'", "");
    project.run(&["lock"]).ok();
    commit(2);
    project.edit("cudabuild.toml", "'a:x'", "'a:x', 'b:x'");
    assert_eq!(prints(&project, &[]), "2");
    for (step, name) in [(3, "common"), (4, "b:common"), (5, "a")] {
        commit(step);
        let lock = project.text("cudabuild.lock");
        assert!(project.run(&["lock", "--update", name, "--dry-run"]).ok().stdout.contains("Input a:common"));
        assert_eq!(project.text("cudabuild.lock"), lock);
        project.run(&["lock", "--update", name]).ok();
        assert_eq!(prints(&project, &["--locked", "--offline"]), (2 * step).to_string(), "{name}");
    }
}

#[test]
fn an_inputs_ranges_join_the_projects() {
    let project = diamond(BOTH, ["path = '../common'"; 2]);
    let (own, common) = (project.text("cudabuild.toml"), project.text("../common/cudabuild.toml"));
    let require = |ours: &str, theirs: &str| {
        project.write("cudabuild.toml", format!("{ours}\n{own}"));
        project.write("../common/cudabuild.toml", format!("{theirs}\n{common}"));
    };
    project.run(&["lock", "--update"]).ok();
    let lock = project.text("cudabuild.lock");
    for (ours, theirs, said) in [
        ("libraries.cudnn = '8'", "libraries.cudnn = '>=9'", "no version of cudnn meets \"8\" and \">=9\""),
        ("tools.cmake = '<4'", "tools.cmake = '4'", "no version of cmake"),
        ("", "cuda.version = '>=13'", "no version of CUDA"),
        ("libraries.cudnn = { static = true }", "libraries.cudnn = '8.9'", "does not work with CUDA 12.9"),
    ] {
        require(ours, theirs);
        project.run(&["lock", "--offline"]).fails(2, &[said, "─ cudabuild.toml:", "─ a:common:cudabuild.toml:1"]);
        assert_eq!(project.text("cudabuild.lock"), lock);
    }
    let cudnn = || project.run(&["lock", "--json"]).ok().json()["resolutions"][0]["cudnn"].as_str().unwrap().to_owned();
    require("libraries.cudnn = '*'", "libraries.cudnn = '<9'");
    assert!(cudnn().starts_with("8."));
    assert!(project.run(&["why", "cudnn"]).ok().stdout.contains("a:common:cudabuild.toml:1 asks for \"<9\""));

    require("libraries.cudnn = '*'", "libraries.cudnn = '>=9'");
    project.run(&["lock", "--check"]).fails(1, &["out of date"]);
    let ignoring = ["flags", "--locked", "--set", "inputs.a.ignore-requirements=true"];
    project.run(&ignoring).fails(1, &["out of date"]);
    project.run(&[&ignoring[..], &["--set", "inputs.b.ignore-requirements=true"]].concat()).ok();
    project.make_lock_a_released_one();
    project.run(&["lock", "--check"]).fails(1, &["out of date"]);
    assert!(cudnn().starts_with("9."));
}

#[test]
fn a_cudnn_that_only_an_input_declares_is_held_to_the_jetpack() {
    let project = Project::isolated();
    let target = "targets.t = { kind = 'object', deps = ['a:t'] }";
    project.write("cudabuild.toml", format!("cuda.jetpack = '6.1'\ninputs.a.path = '../a'\n{target}"));
    project.write("../a/cudabuild.toml", "libraries.cudnn = '>=9.8'\ntargets.t.kind = 'object'");
    project
        .run(&["lock", "--offline"])
        .fails(2, &["this JetPack requires cudnn 9.3", "input `a` requires cudnn >=9.8"]);
}

#[test]
fn a_cycle_of_projects_is_named_and_leaves_the_lock() {
    let project = diamond(BOTH, ["path = '../b'", "path = '../a'"]);
    let lock = project.text("cudabuild.lock");
    project.run(&["lock", "--offline"]).fails(2, &["in a cycle: a -> b -> a", "b:cudabuild.toml:1"]);
    project.edit("../a/cudabuild.toml", "../b", "../my project");
    project.run(&["realize", "--offline"]).fails(2, &["in a cycle: this project -> a -> this project"]);
    assert_eq!(project.text("cudabuild.lock"), lock);
}

#[test]
fn a_fetched_input_reads_nothing_outside_its_tree() {
    let project = Project::with("12.9", "8.0", "[targets.p]\nkind = 'object'\ndeps = ['a:t']\n");
    let (own, secret) = (project.text("cudabuild.toml"), project.home.path().join("secret"));
    project.write("../secret/x.toml", "");
    let secret = secret.display();
    let outside = [
        format!("inputs.s.path = '{secret}'"),
        "inputs.s.path = '../../..'".to_owned(),
        "inputs.s.path = 'sub/here/..'".to_owned(),
        format!("inputs.s.url = 'file://{secret}/x.toml'"),
        format!("inputs.s.git = '{secret}'"),
        format!("project.overlays = ['{secret}/x.toml']"),
        "project.overlays = ['../../x']".to_owned(),
        "inputs.s.path = 'sub'\ntargets.u = { kind = 'object', deps = ['s:t'] }".to_owned(),
    ];
    let cases = outside.iter().map(|text| (text.as_str(), false)).chain([("inputs.s.path = 'sub/../sub'", true)]);
    for (manifest, is_allowed) in cases {
        let (target, mut archive) = ("targets.t.kind = 'object'", tar::Builder::new(Vec::new()));
        for (path, text) in [("top/cudabuild.toml", manifest), ("top/sub/cudabuild.toml", "inputs.up.path = '../..'")] {
            let (text, mut header) = (format!("{text}\n{target}"), tar::Header::new_gnu());
            header.set_size(text.len() as u64);
            archive.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
        let mut link = tar::Header::new_gnu();
        link.set_entry_type(tar::EntryType::Symlink);
        link.set_size(0);
        archive.append_link(&mut link, "top/sub/here", "..").unwrap();
        let bytes = archive.into_inner().unwrap();
        let server = Server::start(move |_| Reply::bytes(bytes.clone()));
        project.write("cudabuild.toml", format!("{own}[inputs]\na.url = '{}/a.tar'", server.url));
        match is_allowed {
            true => project.run(&["lock"]).ok(),
            false => project.run(&["lock"]).fails(2, &["cannot read outside its own files", "cudabuild.toml:1"]),
        };
    }
}

#[test]
fn equal_bytes_under_two_names_are_two_files() {
    let server = Server::start(|_| Reply::bytes("#define SAME_BYTES 0\n"));
    let project = Project::program_of("#include <a.h>\n#include <b.h>\nint main(void) { return SAME_BYTES; }");
    let url = &server.url;
    project.add_to_manifest(&format!("include = ['a:.', 'b:.']\n[inputs]\na.url = '{url}/a.h'\nb.url = '{url}/b.h'"));
    project.run(&["run"]).ok();
    let names = |input: &str| std::fs::read_dir(project.fetched(input)).unwrap().map(|one| one.unwrap().file_name());
    assert!(names("inputs/a").eq(["a.h"]) && names("inputs/b").eq(["b.h"]));
}

#[test]
fn a_released_lock_that_pins_an_input_for_each_route_stays_valid() {
    let server = Server::start(|_| Reply::bytes("data"));
    let project = diamond(BOTH, ["path = '../common'"; 2]);
    let common = project.text("../common/cudabuild.toml");
    project.write("../common/cudabuild.toml", format!("{common}\ninputs.data.url = '{}/data'", server.url));
    project.run(&["lock"]).ok();
    let mut lock = project.lock();
    lock["inputs"]["b:common:data"] = lock["inputs"]["a:common:data"].clone();
    project.write("cudabuild.lock", lock.to_string());
    project.run(&["lock", "--check", "--offline"]).ok();
    project.run(&["lock", "--update"]).ok();
    assert_eq!(project.lock()["inputs"].as_object().unwrap().len(), 1);
}
