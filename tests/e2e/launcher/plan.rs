//! Every output is what nvcc's own plan gives with our module id.

use super::*;
use crate::edits::{SOURCES, start_editing};

/// Runs the lines of nvcc's dry run in a shell, with the module id written beforehand.
const PLAN: &str = r#"
rm -rf out; mkdir out; printf %s "$ID" > out/k.module_id
nvcc "$@" --dryrun --keep --keep-dir out 2>&1 | sed -n 's/^#\$ //p' | sed 's/--gen_module_id_file//' > out/plan
sed -n -E 's/^(PATH|CICC_PATH|NVVMIR_LIBRARY_DIR)=(.*)/export \1="\2"/p' out/plan > out/script
grep -v -E '^[A-Z_]+=' out/plan >> out/script
sh -e out/script
"#;

/// A hit does not work it out, so then the call is repeated with another store.
fn module_id(project: &Project, flags: &str, log: &str) -> String {
    let find = |log: &str| log.lines().find_map(|line| line.trim().strip_prefix("Module id ")).map(str::to_owned);
    let again = format!("CUDABUILD_STORE=$(mktemp -d -p ..) CUDABUILD_VERBOSE=1 cudabuild nvcc {flags} -o ours");
    find(log).or_else(|| find(&sh(project, &format!("cp ours kept; {again}; mv kept ours")).stderr)).unwrap()
}

/// Returns the statistics of the launcher's call, or `None` if nvcc refuses the source too.
#[track_caller]
fn compare(project: &Project, flags: &str, what: &str) -> Option<Value> {
    let call = format!("CUDABUILD_VERBOSE=1 cudabuild nvcc {flags} -o ours 2> log || ! nvcc {flags} -o plain");
    let stats = counted(project, &format!("rm -f ours; {call}"));
    if !project.path("ours").exists() {
        return None;
    }
    let log = project.text("log");
    let id = module_id(project, flags, &log);
    let said = sh(project, &format!("ID={id}; set -- {flags} -o plain; {PLAN}")).ok().stderr;
    assert!(bytes(project, "ours") == bytes(project, "plain"), "{what}");
    let warnings = |text: &str| {
        std::collections::BTreeSet::from_iter(text.lines().filter(|line| line.contains("warning")).map(str::to_owned))
    };
    assert_eq!(warnings(&log), warnings(&said), "{what}");
    Some(stats)
}

#[test]
fn each_kind_of_output_equals_the_plans() {
    needs!("gcc", "g++", "sed", "grep");
    let source = "#include <cassert>\n#include <n.h>\nnamespace { __device__ int v; __global__ void k() { assert(v); v = n(); } }\n\
        void f() { int unused; k<<<1, 1>>>(); }\n";
    let two = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=[sm_90,compute_90]";
    // A step has a `tmp` of its own, which must not be taken for this one.
    for (toolkit, path) in toolkits().iter().zip(["tmp/k.cu", "\"$PWD/tmp/k.cu\""]) {
        let mut project = Project::isolated();
        install(&mut project, toolkit);
        project.write("tmp/k.cu", source);
        project.write("inc/n.h", "__device__ inline int n() { return 1; }\n");
        for flags in [
            &format!("-c -O2 -Xcompiler -Wall {two}"),
            &format!("-dc {two}"),
            &format!("-c -lineinfo {two}"),
            "-c -g -G -arch=sm_80",
            "-c -O2 -g -arch=sm_80",
            "-cubin -arch=sm_80",
            "-ptx -lineinfo -arch=sm_80",
        ] {
            let stats = compare(&project, &format!("{flags} -Iinc {path}"), flags).unwrap();
            assert_eq!(stats["passed"], 0, "{flags}: {stats}");
        }
        // `ptxas` records the times of the sources.
        sh(&project, "touch -d 2001-01-01 tmp/k.cu").ok();
        let stats = compare(&project, &format!("-c -lineinfo {two} -Iinc {path}"), "touched").unwrap();
        assert_eq!([ran(&stats, "cicc"), ran(&stats, "ptxas")], [0, 2]);
    }
}

#[test]
fn random_edits_give_what_the_plan_gives() {
    needs!("gcc", "g++", "sed", "grep");
    let (seeds, edits) = if is_long() { (4, 25) } else { (1, 6) };
    let mut skipped = [0, 0];
    for seed in 0..seeds {
        let (mut project, (path, kind)) = (machine(), SOURCES[usize::from(seed) % SOURCES.len()]);
        project.set("CUDABUILD_REUSE_DEVICE_CODE", "always");
        let mut editor = start_editing(&project, 100 + seed, path);
        let mode = if kind == "object" { "c" } else { kind };
        let flags = format!("-{mode} -arch=sm_80 -std=c++17 -O3 --expt-relaxed-constexpr \"$PWD/k.cu\"");
        for round in 0..=edits {
            // An edit that does not compile is taken back, and another is made.
            let stats = loop {
                let before = editor.lines.clone();
                let edit = if round == 0 { "none" } else { editor.edit() };
                project.write("k.cu", editor.text());
                match compare(&project, &flags, &format!("{path}, seed {seed}, edit {round}: {edit}")) {
                    Some(stats) => break stats,
                    None => assert!(round > 0),
                }
                editor.lines = before;
            };
            skipped[0] += usize::from(ran(&stats, "cicc") == 0);
            skipped[1] += usize::from(kind == "object" && ran(&stats, "host") == 0);
        }
    }
    println!(
        "of {} edits, {} skipped cicc and {} the host compile",
        usize::from(seeds) * edits,
        skipped[0],
        skipped[1]
    );
    assert!(skipped.iter().all(|count| *count > 0), "{skipped:?}");
}
