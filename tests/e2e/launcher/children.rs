//! Nothing that a command starts outlives it.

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
