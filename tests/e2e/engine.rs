//! The graph of steps: what waits for what, and what it holds meanwhile.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::*;

/// Reads a build's messages until it has said all of `words`, and then stops it.
fn stop_once_said(command: &mut std::process::Command, words: &[&str]) -> String {
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let (mut messages, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    while !words.iter().all(|word| said.contains(word)) {
        assert!(messages.read_line(&mut said).unwrap() > 0, "it ended after:\n{said}");
    }
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    child.wait().unwrap();
    said
}

#[test]
fn an_endless_command_stalls_only_what_needs_it() {
    let project = Project::program_of("int main(void) {}");
    project.add_to_manifest(
        "[targets.slow]\nkind = 'command'\nrun = 'while :; do :; done'\n\
        [targets.links]\nkind = 'executable'\nsources = ['links.c']\ndeps = ['slow']\n",
    );
    project.write("links.c", "int main(void) { return 1; }");
    let mut command = project.program("timeout");
    command.args(["--foreground", "120", binary(), "realize", "-v", "-j2", "--memory", "99G"]);
    let said = stop_once_said(&mut command, &["Generating slow", "-o out/p ", "-c project/links.c"]);
    assert!(!said.contains("Linking bin/links"), "{said}");
}

fn with_generator() -> Project {
    let project = Project::with(
        "12.9",
        "8.0",
        "[targets.value]\nkind = 'shared-library'\nsources = ['value.cpp']\nsoname = 'libvalue.so.1'\n\
        [targets.write]\nkind = 'executable'\nsources = ['write.cpp']\ndeps = ['value']\n\
        [targets.made]\nkind = 'command'\nrun = 'write >$OUT/main.c'\ntools = ['write']\n\
        [targets.app]\nkind = 'executable'\nsources = ['made:main.c']\n",
    );
    project.write("value.cpp", "#include <string>\nstd::string value() { return \"4\"; }");
    project.write(
        "write.cpp",
        "#include <iostream>\nstd::string value();\nint main() { std::cout << \"int main(void) { return \" << value() << \"; }\"; }",
    );
    project
}

#[test]
fn a_command_runs_a_compiled_target() {
    for mode in modes() {
        let mut project = with_generator();
        project.set("CUDABUILD_SANDBOX", mode);
        project.run(&["run", "app"]).fails(4, &[]);
        let again = project.realize(&["app"]);
        assert_eq!((again.ran(""), &again.json()["inputs"]), (0, &json!(["value.cpp", "write.cpp"])));
        assert_eq!(Vec::from_iter(project.files("result").into_keys()), [".cudabuild-result", "bin/app"]);
        project.edit("value.cpp", "4", "5");
        assert_eq!(project.realize(&["app", "--dry-run"]).json()["pending"], json!(["app"]));
        project.run(&["run", "app"]).fails(5, &[]);
    }
}

#[test]
fn a_cross_build_makes_its_tools_for_this_machine() {
    needs!("python3");
    let project = with_generator();
    project.write("overlays/grace.toml", "cuda = { version = '13.0', source = 'pypi', capabilities = '9.0' }");
    project.add_to_manifest("[variants]\narm = { overlays = ['grace'], platforms = ['aarch64-linux'] }\n");
    let built = project.realize(&["app", "--variant", "arm"]).json();
    let program = std::fs::read(built["outputs"]["app"]["path"].as_str().unwrap()).unwrap();
    const AARCH64: u8 = 183;
    assert_eq!(program[18], AARCH64);
    assert_eq!(project.realize(&["app", "--variant", "arm", "--locked"]).ran(""), 0);
}

#[test]
fn a_bad_tool_points_at_its_line() {
    let said = [
        ("['write']", "['value']"),
        ("['write']", "['app']"),
        ("['write.cpp']", "['write.cpp']\nonly-capabilities = ['9.0']"),
        ("tools =", "only-capabilities = ['9.0']\ntools ="),
    ]
    .map(|(old, new)| {
        let project = with_generator();
        project.edit("cudabuild.toml", old, new);
        project.run(&["realize", "app"]).refusal(new)
    });
    insta::assert_snapshot!(said.concat());
}

#[test]
fn a_target_above_a_skipped_command_is_still_built() {
    let project = Project::with(
        "12.9",
        "8.0",
        "[targets.a]\nkind = 'command'\nrun = 'echo >$OUT/a'\nonly-capabilities = ['9.0']\n\
        [targets.b]\nkind = 'command'\ndeps = ['a']\nrun = 'echo \"int main() { return 6; }\" >$OUT/m.c'\n\
        [targets.app]\nkind = 'executable'\nsources = ['b:*.c']\n",
    );
    project.run(&["run"]).fails(6, &[]);
}

#[test]
fn the_steps_that_are_known_are_shown_and_none_runs() {
    let project = Project::single("static-library", "", KERNEL);
    let pending = |more: &[&str]| {
        let ran = project.realize(&[&["--dry-run"], more].concat());
        assert_eq!(ran.ran(""), 0);
        let steps = ran.json()["pending_steps"].as_array().unwrap().clone();
        let name =
            |step: &serde_json::Value| format!("{} {}", step["kind"].as_str().unwrap(), step["arch"].as_str().unwrap());
        Vec::from_iter(steps.iter().map(|step| name(step).trim().to_owned()))
    };
    assert_eq!(pending(&[]), ["nvcc", "archive"]);
    project.realize(&[]);
    assert!(pending(&[]).is_empty());

    let graph = project.run(&["graph", "--steps", "--json"]).ok().json();
    let steps = graph["steps"].as_array().unwrap();
    let needs = |kind: &str| {
        let needs = steps.iter().find(|step| step["kind"] == kind).unwrap()["needs"].as_array().unwrap();
        Vec::from_iter(needs.iter().map(|at| steps[at.as_u64().unwrap() as usize]["kind"].as_str().unwrap()))
    };
    assert_eq!([needs("cicc"), needs("ptxas"), needs("archive")], [["preprocess"], ["cicc"], ["host"]]);
    assert!(steps.iter().all(|step| step["cached"] == true));

    // Another source has recorded the dry run for these flags, so this one's phases are known.
    project.write("other.cu", KERNEL);
    project.realize(&["--no-forward-compat", "--set", "targets.k.sources=['other.cu']"]);
    let left = pending(&["--no-forward-compat"]);
    assert!(left.contains(&"fatbinary".to_owned()) && !left.contains(&"cicc compute_80".to_owned()), "{left:?}");
    project.run(&["realize", "--dry-run", "--no-forward-compat"]).ok().says(&["May run fatbinary of k.cu"]);
}

#[test]
fn a_sources_name_stays_text_in_a_drawing() {
    let project = Project::with("12.9", "8.0", "[targets.o]\nkind = 'object'\nsources = ['*.c']\n");
    project.write("\"<b>.c", "");
    assert!(project.run(&["graph", "--steps"]).ok().stdout.contains(r#"[label="\"<b>.c\ncompile"]"#));
    assert!(project.run(&["graph", "--steps", "--format", "mermaid"]).ok().stdout.contains("#34;#60;b#62;.c<br>"));
}

#[test]
fn steps_that_wait_hold_no_files_open() {
    let project = Project::with("12.9", "7.5,8.0,8.6,8.9,9.0", "[targets.k]\nkind = 'object'\nsources = ['*.cu']\n");
    (0..12).for_each(|at| project.write(format!("k{at}.cu"), format!("__global__ void k{at}() {{}}")));
    project.fetched("toolchain");
    let mut command = project.program("sh");
    command.args(["-c", "ulimit -n 48 && exec \"$@\"", "sh", binary(), "realize", "-v", "-j8"]);
    let said = stop_once_said(&mut command, &["only 1 of 8 steps", "/ptxas "]);
    assert!(!said.contains("Too many"), "{said}");
}

#[test]
fn a_program_gets_the_limit_on_open_files_that_the_user_set() {
    let project = Project::program_of(
        "#include <sys/resource.h>\nint main(void) { struct rlimit l; getrlimit(RLIMIT_NOFILE, &l); return l.rlim_cur; }",
    );
    project.fetched("toolchain");
    let script = "ulimit -Sn 100 && exec \"$@\"";
    let ran = run(project.program("sh").args(["-c", script, "sh", binary(), "run", "-j64"])).fails(100, &[]);
    assert!(!ran.stderr.contains("open files"), "{}", ran.stderr);
}
