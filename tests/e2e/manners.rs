//! Signals, exits, waits and output.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[test]
fn a_failed_write_to_stdout_fails_and_a_closed_pipe_does_not() {
    let project = Project::with("12.9", "8.0", "");
    for arguments in [&["sbom"][..], &["flags"], &["show", "--json"], &["--help"], &["--version"], &["man"]] {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        run(project.command(arguments).stdout(full)).fails(1, &["cannot write to standard output", "No space"]);
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(run(project.command(arguments).stdout(writer)).ok().stderr, "");
    }
}

#[test]
fn a_signal_ends_a_command_that_is_blocked() {
    let project = Project::empty();
    run(project.program("mkfifo").arg("bundle")).ok();
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut child = project.command(&["store", "import", "bundle"]).spawn().unwrap();
        // This returns once the command has opened the other end, where it then reads for ever.
        let _writer = std::fs::File::options().write(true).open(project.path("bundle")).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(eventually(|| child.try_wait().unwrap()).code(), Some(status));
    }
}

/// glibc's `pthread_detach` can crash on a thread that is ending.
#[test]
fn no_thread_is_detached() {
    needs!("cc");
    let project = Project::program_of("int main(void) { return 0; }");
    let shim = project.preload("#include <unistd.h>\nint pthread_detach(unsigned long thread) { _exit(99); }");
    run(project.command(&["realize"]).env("LD_PRELOAD", shim)).ok();
}

#[test]
fn a_build_says_whom_it_waits_for() {
    let project = Project::with("12.9", "8.0", "[targets.g]\nkind = 'command'\nrun = 'while :; do :; done'");
    let log = |name: &str| std::fs::File::create(project.home.path().join(name)).unwrap();
    let mut first = project.command(&["realize", "-v"]).stderr(log("first")).spawn().unwrap();
    let is_its_command = |line: &str| line.contains("Running") && line.contains("while :");
    eventually(|| project.text("../first").lines().any(is_its_command).then_some(()));
    kill_process(Pid::from_child(&first), Signal::STOP).unwrap();
    let mut second = project.command(&["realize"]).stderr(log("log")).spawn().unwrap();
    let wanted = format!("Waiting for process {}, which is working on command of g", first.id());
    let has_said = std::panic::catch_unwind(|| eventually(|| project.text("../log").contains(&wanted).then_some(())));
    for child in [&mut second, &mut first] {
        child.kill().and(child.wait()).unwrap();
    }
    assert!(has_said.is_ok(), "{}", project.text("../log"));
}

/// CI runners and daemons start their jobs so, with no shell above them.
#[test]
fn a_compile_sends_no_hangup_to_an_orphaned_process_group() {
    needs!("cc");
    let project = Project::isolated();
    project.write("a.c", "int a;");
    let script = "sleep 600 >&- 2>&- & trap 'kill -KILL $!' EXIT; kill -STOP $!
        until grep -q stopped /proc/$!/status; do :; done
        \"$0\" cc -c a.c; grep State /proc/$!/status";
    let ran = run(project.program("setsid").args(["--wait", "sh", "-ec", script]).arg(binary())).ok();
    assert_eq!(ran.stdout, "State:\tT (stopped)\n");
}

#[test]
fn a_source_that_speaks_of_memory_is_not_out_of_it() {
    let project = Project::program_of("#error out of memory\nint main() { puts(\"gpu: out of memory\") }");
    assert!(!project.run(&["realize"]).fails(1, &["expected ';'"]).stderr.contains("seems to have run out"));
}

#[test]
fn floods_of_text_are_cut_short() {
    let script = "echo first; for i in {1..20}; do printf \"%1000000s\\n\" x; done; echo last; echo >$OUT/x";
    let project =
        Project::with("12.9", "8.0", &format!("[targets.g]\nkind = 'command'\nrun = ['bash', '-c', '{script}']"));
    project.realize(&[]);
    let log = project.run(&["log"]).ok().stdout;
    assert!(log.len() < 3 << 20 && log.starts_with("first") && log.ends_with("last\n") && log.contains("left out"));

    let project = Project::program_of(&format!("char table[] = {{{}oops}};", "1,".repeat(100_000)));
    assert!(project.run(&["realize"]).fails(1, &["'oops' undeclared", "left out"]).stderr.len() < 20_000);
}

#[test]
fn a_huge_glob_is_an_error_that_names_its_line() {
    let project = Project::program_of("");
    let manifest = project.text("cudabuild.toml");
    for glob in [format!("{}*.c", "x".repeat(400_000)), format!("{}a{}", "{a,".repeat(50_000), "}".repeat(50_000))] {
        project.write("cudabuild.toml", format!("{manifest}exclude = ['{glob}']"));
        let said = project.run(&["realize", "--dry-run"]).fails(2, &["is not a glob", "cudabuild.toml:7"]).stderr;
        assert!(said.len() < 20_000);
    }
}
