//! What makes builds fast, and what shows why they are not. Nothing here is timed.

use std::process::Stdio;

use serde_json::Value;

use crate::support::*;

/// The most of a measure that the steps in a trace took at one time.
fn peak(project: &Project, measure: impl Fn(&Value) -> u64) -> u64 {
    let trace: Value = serde_json::from_str(&project.text("result/trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let span =
        |event: &Value| event["ts"].as_u64().unwrap()..event["ts"].as_u64().unwrap() + event["dur"].as_u64().unwrap();
    events
        .iter()
        .map(|at| events.iter().filter(|other| span(other).contains(&span(at).start)).map(&measure).sum())
        .max()
        .unwrap()
}

fn many(count: usize) -> Project {
    let project = Project::with("12.9", "8.0", "[targets.k]\nkind = 'static-library'\nsources = ['*.cpp']\n");
    (0..count).for_each(|at| {
        project.write(
            format!("{at}.cpp"),
            format!("#include <vector>\nint f{at}() {{ return std::vector<int>(N).size(); }}"),
        )
    });
    project
}

#[test]
fn share_ptx_runs_cicc_once_where_the_text_allows() {
    let project =
        Project::with("12.9", "8.0,8.6,9.0", "share-ptx = true\n[targets.k]\nkind = 'fatbin'\nsources = ['k.cu']\n");
    project.write("k.cu", KERNEL);
    let ran = project.realize(&[]);
    assert_eq!((ran.ran("cicc"), ran.ran("ptxas")), (2, 3));
    let two = ["--capabilities", "8.0,8.6"];
    assert_eq!(project.realize(&two).ran("cicc"), 0);
    assert_eq!(
        images(&project.path("result/fatbin/k/k.fatbin")),
        (vec!["80".to_owned(), "86".to_owned()], vec!["86".to_owned()])
    );
    project.assert_equals_clean_build(&two);
    project.write("k.cu", "__global__ void k(int *x) { *x = __CUDA_ARCH__; }");
    assert_eq!(project.realize(&two).ran("cicc"), 2);
}

#[test]
fn why_names_the_input_and_graph_the_edges() {
    let project = Project::with(
        "12.9",
        "8.0",
        "[targets.k]\nkind = 'static-library'\nsources = ['*.c']\n[targets.p]\nkind = 'shared-library'\ndeps = ['k']\n",
    );
    project.write("n.h", "#define N 1");
    project.write("a.c", "#include \"n.h\"\nint a = N;");
    project.write("<b>.c", "int b;");
    project.realize(&["--timings"]);
    assert!(
        project.text("result/timings.html").contains("&lt;b&gt;.c")
            && !project.text("result/timings.html").contains("<b>")
    );
    project.edit("n.h", "1", "2");
    project.realize(&[]);
    let why = project.run(&["why", "k"]).ok().stdout;
    assert!(
        why.starts_with("2 steps") && why.contains("compile of a.c: n.h changed\n  archive of k: obj/k/a.o changed"),
        "{why}"
    );
    assert!(project.run(&["graph"]).ok().stdout.contains("\"p\" -> \"k\";"));
    assert!(project.run(&["graph", "--format", "mermaid"]).ok().stdout.contains("n0 --> n1"));
}

#[test]
fn steps_stay_within_the_memory_budget() {
    let project = many(8);
    let build = |number: u32, memory: &str| {
        project.realize(&["-j8", "--timings", "--memory", memory, "--set", &format!("targets.k.defines.N={number}")])
    };
    build(1, "200M");
    assert_eq!(peak(&project, |_| 1), 1, "a first build is cautious");
    build(2, "200M");
    assert!(
        peak(&project, |_| 1) > 1 && peak(&project, |event| event["args"]["memory"].as_u64().unwrap()) <= 200 << 20
    );
}

#[test]
fn makes_jobserver_is_honoured() {
    needs!("make");
    let project = many(6);
    project.write(
        "Makefile",
        format!("all:\n\t+{:?} realize -j8 --memory 99G --timings --set targets.k.defines.N=1\n", binary()),
    );
    let said = run(project.program("make").arg("-j2")).ok().stderr;
    assert!(!said.contains("jobserver") && peak(&project, |_| 1) == 2);
}

#[test]
fn a_step_that_is_killed_runs_again_alone() {
    let project = Project::with("12.9", "8.0", "[targets.k]\nkind = 'object'\nsources = ['k.cpp']\n");
    project.write("k.cpp", "#include <regex>\nstd::regex r(\"a\");");
    let child = project
        .command(&["realize"])
        .env("CUDABUILD_SANDBOX", "portable")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let is_compiler = |entry: &std::fs::DirEntry| {
        let is_ours = std::fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(&project.store));
        is_ours && std::fs::read_to_string(entry.path().join("comm")).is_ok_and(|name| name == "cc1plus\n")
    };
    let compiler = eventually(|| {
        std::fs::read_dir("/proc").unwrap().flatten().find(is_compiler)?.file_name().to_str()?.parse().ok()
    });
    rustix::process::kill_process(rustix::process::Pid::from_raw(compiler).unwrap(), rustix::process::Signal::KILL)
        .unwrap();
    Ran::from(child.wait_with_output().unwrap()).ok().says(&["runs again alone"]);
}
