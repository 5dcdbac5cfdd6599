//! BuildBox's executor, which lays out every input of every step, and runs it with that as `/`.

use std::collections::BTreeMap;
use std::process::Command;

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use prost::Message;

use super::count;
use super::proxy::{Fault, Proxy};
use crate::daemon::Daemon;
use crate::launcher::{counted, install, toolkits};
use crate::support::*;

const DEVICE_PHASES: [&str; 5] = ["cudafe++", "cicc", "ptxas", "fatbinary", "nvlink"];

/// `None` if it cannot run here, which counts as a skip.
pub fn start() -> Option<Daemon> {
    if !["bwrap", "python3", "flock"].into_iter().all(has_program) || !modes().contains(&"namespaces") {
        return None;
    }
    Some(Daemon::start(|folder, port| {
        let mut command = Command::new(repository().join("tests/cluster/buildbox"));
        command.arg(shared("buildbox")).arg(folder.join("data")).arg(port.to_string());
        command
    }))
}

/// The same files, with nothing built and a cluster in the user's configuration.
pub fn client(project: &Project, url: &str, settings: &str) -> Project {
    let client = project.clone_files();
    client.configure(&format!("[remote]\nurl = '{url}'\n{settings}"));
    client
}

fn stored<M: Message + Default>(server: &Daemon, hash: &str) -> M {
    let path = server.path(&format!("data/cas/objects/{}/{}", &hash[..2], &hash[2..]));
    M::decode(&std::fs::read(path).unwrap_or_default()[..]).unwrap()
}

/// Links count too.
fn files_below(server: &Daemon, directory: Option<api::Digest>) -> usize {
    let directory: api::Directory = stored(server, &directory.unwrap().hash);
    let below: usize = directory.directories.into_iter().map(|inner| files_below(server, inner.digest)).sum();
    below + directory.files.len() + directory.symlinks.len()
}

/// The most input files that a step of each kind had.
fn input_files(server: &Daemon, proxy: &Proxy) -> BTreeMap<String, usize> {
    let mut most = BTreeMap::<String, usize>::new();
    for call in proxy.calls("Execute") {
        let files = files_below(server, stored::<api::Action>(server, &call.about.action_id).input_root_digest);
        let known = most.entry(call.about.action_mnemonic).or_default();
        *known = files.max(*known);
    }
    println!("input files: {most:?}");
    most
}

/// Returns the result's digests.
fn build_all_there(server: &Daemon, project: &Project, arguments: &[&str]) -> BTreeMap<String, String> {
    let proxy = Proxy::start(server.port, |_, _| Fault::None);
    let client = client(project, &proxy.url, "only = true");
    let ran = client.realize(&[arguments, &["-v"]].concat());
    assert!(!ran.stderr.contains("the cluster grpc") && !ran.stderr.contains("Running"), "{}", ran.stderr);
    assert_eq!(count(&ran, "remote"), ran.ran(""));
    let files = input_files(server, &proxy);
    assert!(files.contains_key("cicc") && files["preprocess"] < 3000);
    assert!(
        DEVICE_PHASES.iter().filter_map(|kind| files.get(*kind)).all(|files| (2..=50).contains(files)),
        "{files:?}"
    );
    client.result()
}

#[test]
fn every_step_of_saxpy_runs_there_with_the_local_bytes() {
    let Some(server) = start() else { return };
    let saxpy = Project::example("saxpy");
    saxpy.realize(&[]);
    assert_eq!(build_all_there(&server, &saxpy, &[]), saxpy.result());
}

#[test]
#[ignore = "slow: BuildGrid builds the same"]
fn every_step_of_candle_runs_there_with_the_local_bytes() {
    let Some(server) = start() else { return };
    let candle = build_all_there(&server, &Project::example("candle-kernels"), &crate::examples::light());
    assert_eq!(candle, *crate::examples::light_candle());
}

/// Debug information and LTO record the working directory, Thrust builds its include lines with macros, and each link
/// takes other libraries.
#[test]
fn each_kind_of_step_is_sent_all_that_it_needs() {
    let Some(server) = start() else { return };
    let manifest = "[libraries]\nzlib = { version = '*', link = ['z'] }\n\
        [targets.a]\nkind = 'static-library'\nsources = ['a.cu']\nrdc = true\nlto = true\n\
        [targets.k]\nkind = 'shared-library'\nsources = ['k.cu']\ndeps = ['a']\nrdc = true\nlto = true\nnvcc-flags = ['-g', '-lineinfo']\n\
        [targets.p]\nkind = 'executable'\nsources = ['p.cpp', 'c.c']\ndeps = ['k', 'zlib']\n\
        cxx-flags = ['-g', '-flto', '-fopenmp', '-fsanitize=undefined']\nlink-flags = ['-flto']\n";
    let project = Project::with("12.9", "8.0", manifest);
    project.write("a.cu", "__device__ float f(float x) { return sinf(x); }");
    project.write(
        "k.cu",
        "#include <thrust/device_allocator.h>\n__device__ float f(float);\n__global__ void k(float *x) { *x = f(*x); }",
    );
    project
        .write("p.cpp", "#include <omp.h>\nextern \"C\" int c();\nint main() { return c() + omp_get_thread_num(); }");
    project.write("c.c", "#include <zlib.h>\nint c(void) { return *zlibVersion(); }");
    project.realize(&[]);
    assert_eq!(build_all_there(&server, &project, &[]), project.result());
}

#[test]
fn a_locked_header_that_no_scan_finds_brings_the_step_back_in_silence() {
    let Some(server) = start() else { return };
    let string = "#define S(x) #x\n#define HEADER(name) S(name.h)\n";
    let included = "#include HEADER(glob)\nint n = 1;";
    let tested = "#if __has_include(HEADER(glob))\nint n = 2;\n#else\nint n = 3;\n#endif";
    for (source, status) in [(included, 1), (tested, 2)] {
        let project = Project::program_of(&format!("{string}{source}\nint main(void) {{ return n; }}"));
        let client = client(&project, &server.url("grpc"), "only = true");
        let ran = client.run(&["run"]).fails(status, &["2 run (1 on the cluster)"]);
        assert!(!ran.stderr.contains("the cluster grpc"), "{}", ran.stderr);
    }
}

#[test]
fn a_file_from_a_flag_that_is_not_known_to_write_one_is_kept() {
    let Some(server) = start() else { return };
    let project = Project::program_of("int main(void) {}");
    project.add_to_manifest("link-flags = ['-Wl,--out-implib=imports.o']\n");
    project.realize(&[]);
    let client = client(&project, &server.url("grpc"), "only = true");
    client.realize(&["-v"]).says(&["a flag made it write another file"]);
    assert!(client.result() == project.result() && client.result().keys().any(|path| path.ends_with("imports.o")));
}

#[test]
fn a_parallel_ninja_sends_the_phases_that_find_no_core() {
    needs!("ninja");
    let Some(server) = start() else { return };
    let (project, proxy) = (Project::isolated(), Proxy::start(server.port, |_, _| Fault::None));
    let mut rules = "rule nvcc\n  command = cudabuild nvcc -arch=sm_80 -O2 -c $in -o $out\n".to_owned();
    for number in 0..4 {
        project.write(format!("k{number}.cu"), format!("__global__ void k(int *x) {{ *x = {number}; }}"));
        rules += &format!("build objects/k{number}.o: nvcc k{number}.cu\n");
    }
    project.write("build.ninja", rules);
    let (mut local, mut shared) = (project.clone_files(), project.clone_files());
    shared.configure(&format!("[remote]\nurl = '{}'", proxy.url));
    shared.set("CUDABUILD_JOBS", "1");
    for machine in [&mut local, &mut shared] {
        install(machine, &toolkits()[1]);
        let stats = counted(machine, "ninja -j64 > log");
        assert!(stats["run_by_kind"]["cicc"] == 4 && stats["passed"] == 0, "{stats}");
        assert!(!machine.text("log").contains("warning"), "{}", machine.text("log"));
    }
    assert!(local.files("objects") == shared.files("objects"));
    let files = input_files(&server, &proxy);
    assert!(files.contains_key("cicc") && files.values().all(|files| *files <= 50), "{files:?}");
    // cicc, libnvvm, ptxas and cudafe++ go up once, whichever call needs them first.
    assert!(proxy.calls("Write").len() <= 4);
}
