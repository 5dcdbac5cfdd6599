//! Nothing that a command starts outlives it.

use std::io::Read;
use std::net::TcpListener;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

#[test]
fn a_compiler_ends_with_its_call_however_that_is_killed() {
    needs!("gcc");
    for signal in [Signal::TERM, Signal::KILL] {
        let project = machine();
        // The compiler waits for a writer that never comes.
        project.write("a.c", "#include \"pipe\"");
        sh(&project, "mkfifo pipe").ok();
        let mut call = project.command(&["gcc", "-c", "a.c"]).spawn().unwrap();
        let is_compiling = |line: &String| line.contains("cc1") && line.contains("a.c");
        eventually(|| processes_in(&project.root.canonicalize().unwrap()).into_iter().find(is_compiling));
        kill_process(Pid::from_child(&call), signal).unwrap();
        call.wait().unwrap();
        eventually(|| processes_in(&project.root.canonicalize().unwrap()).is_empty().then_some(()));
    }
}

#[test]
fn a_command_leaves_nothing_running_in_either_sandbox() {
    for mode in modes() {
        let script = "(while :; do :; done; : left-behind) & echo > $OUT/x";
        let mut project = Project::with("12.9", "8.0", &format!("[targets.g]\nkind = 'command'\nrun = '{script}'"));
        project.set("CUDABUILD_SANDBOX", mode);
        project.realize(&[]);
        eventually(|| {
            (!processes_in(&project.store.canonicalize().unwrap()).concat().contains("left-behind")).then_some(())
        });
    }
}

#[test]
fn a_download_by_git_ends_with_its_command() {
    needs!("git");
    for signal in [Signal::TERM, Signal::KILL] {
        let (project, silent) = (Project::empty(), TcpListener::bind("127.0.0.1:0").unwrap());
        project.write("cudabuild.toml", format!("inputs.lib.git = 'http://{}/lib.git'", silent.local_addr().unwrap()));
        let mut lock = project.command(&["lock"]).env("no_proxy", "127.0.0.1").spawn().unwrap();
        silent.set_nonblocking(true).unwrap();
        let (mut connection, _) = eventually(|| silent.accept().ok());
        kill_process(Pid::from_child(&lock), signal).unwrap();
        lock.wait().unwrap();
        connection.set_nonblocking(true).unwrap();
        eventually(|| (connection.read(&mut [0; 4096]).ok() == Some(0)).then_some(()));
    }
}

#[test]
fn a_helper_that_git_leaves_stays_and_a_missing_git_is_named() {
    needs!("git");
    let project = Project::empty();
    project.write("cudabuild.toml", "inputs.lib.git = 'ssh://127.0.0.1/lib.git'");
    // It stands for ssh, and leaves a helper behind as a shared connection does.
    let ssh = "(until [ -e $HOME/go ]; do sleep 0.1; done; : >$HOME/stayed) >/dev/null 2>&1 </dev/null & false";
    run(project.command(&["lock"]).env("GIT_SSH_COMMAND", ssh).env("HOME", project.home.path()))
        .fails(1, &["git fetch failed"]);
    std::fs::write(project.home.path().join("go"), "").unwrap();
    eventually(|| project.home.path().join("stayed").exists().then_some(()));
    run(project.command(&["lock"]).env("PATH", "/nowhere")).fails(1, &["cannot run git", "install git"]);
}
