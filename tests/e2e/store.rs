//! The store under crashes, full disks, crowds and meddling.

mod limit;
mod modes;

use std::process::Stdio;
use std::time::Duration;

use crate::server::*;
use crate::support::*;

/// A seeded generator, so that a failure can be run again.
struct Dice(u64);

impl Dice {
    fn roll(&mut self, sides: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % sides
    }
}

/// `CUDABUILD_TEST_ROUNDS=200` gives the long form of the random tests.
fn rounds(usual: u64) -> u64 {
    std::env::var("CUDABUILD_TEST_ROUNDS").map_or(usual, |text| text.parse().unwrap())
}

const MANIFEST: &str = "[libraries]\nzlib = '*'\n[targets.lib]\nkind = 'static-library'\nsources = ['lib/*.c']\n\
    [targets.p]\nkind = 'executable'\nsources = ['main.c']\ndeps = ['lib', 'zlib']\n";

/// A program that prints the number in `lib/n.h`, with a store of its own.
fn numbered() -> Project {
    let (template, project) = (Project::with("12.9", "8.0", MANIFEST), Project::isolated());
    template.files("").into_iter().for_each(|(path, bytes)| project.write(path, bytes));
    project.write("lib/n.h", "#define N 0\n");
    (0..4).for_each(|at| {
        project.write(format!("lib/{at}.c"), format!("#include \"n.h\"\nint f{at}(void) {{ return N; }}"))
    });
    project.write(
        "main.c",
        "#include <stdio.h>\n#include <zlib.h>\nint f3(void);\nint main() { printf(\"%d\", f3() + !zlibVersion()); }",
    );
    project
}

fn tree_of(project: &Project, package: &str) -> std::path::PathBuf {
    let lock = project.lock();
    let found = lock["packages"].as_object().unwrap().values().find(|one| one["name"] == package).unwrap();
    project.store.join("v1/trees").join(found["sha256"].as_str().unwrap())
}

/// Runs `mishap` on a fetch, a build, a push or a collection, and checks that nothing is the worse for it.
fn survives(seed: u64, mut mishap: impl FnMut(&Project, &mut Dice, &[&str])) {
    let (project, mut dice) = (numbered(), Dice(seed));
    project.realize(&[]);
    let (reference, downloads) = (project.clone_files(), shared("downloads"));
    let lock = project.lock();
    let mirror = Server::start(move |request| {
        let package = &lock["packages"][format!("conda-forge{}", request.path)];
        Reply::bytes(std::fs::read(downloads.join(package["sha256"].as_str().unwrap())).unwrap())
    });
    project.configure_only(&format!("mirrors.conda-forge = '{}'", mirror.url));
    let cache = project.home.path().join("cache").display().to_string();
    for round in 1..=rounds(8) {
        [&project, &reference].iter().for_each(|one| one.write("lib/n.h", format!("#define N {round}\n")));
        let arguments: &[&str] = match round % 4 {
            0 => {
                let library = project.fetched("libraries/zlib");
                [library.parent().unwrap(), &tree_of(&project, "zlib"), &tree_of(&project, "libzlib")]
                    .iter()
                    .for_each(|tree| drop(std::fs::remove_dir_all(tree)));
                &["fetch"]
            }
            1 => &["realize"],
            2 => &["cache", "push", &cache, "--allow-unsigned", &cache],
            _ => &["store", "gc"],
        };
        if round % 4 >= 2 {
            project.realize(&[]);
        }
        mishap(&project, &mut dice, arguments);
        project.realize(&[]);
        reference.empty_store();
        assert!(
            !reference.realize(&["--allow-unsigned", &cache]).stderr.contains("warning: in the cache"),
            "round {round}"
        );
        assert_eq!(project.result(), reference.result(), "round {round}");
        assert_eq!(run(&mut project.program(project.path("result/bin/p"))).ok().stdout, round.to_string());
        project.run(&["store", "verify"]).ok();
    }
}

#[test]
fn a_kill_at_any_moment_does_no_harm() {
    // For each command, a time within which it is usually still running.
    let (mut reach, mut killed) = (std::collections::HashMap::<String, u64>::new(), 0);
    survives(1, |project, dice, arguments| {
        let micros = reach.entry(arguments[0].to_owned()).or_insert(100_000);
        let mut child = project.command(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_micros(dice.roll(*micros)));
        child.kill().unwrap();
        let was_running = child.wait().unwrap().code().is_none();
        *micros = if was_running { *micros * 21 / 20 } else { *micros * 2 / 3 + 1000 };
        killed += u64::from(was_running);
    });
    eprintln!("{killed} kills hit a running process");
    assert!(killed > 0);
}

const FULL_DISK: &str = r#"
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
static long writes;
ssize_t write(int fd, const void *bytes, size_t count) {
  struct stat about;
  if (fstat(fd, &about) || !S_ISREG(about.st_mode) || __sync_fetch_and_add(&writes, 1) < atol(getenv("WRITES"))) return syscall(SYS_write, fd, bytes, count);
  syscall(SYS_write, fd, bytes, count / 2);
  errno = ENOSPC;
  return -1;
}"#;

#[test]
fn a_full_disk_does_no_harm() {
    needs!("cc");
    let (home, mut refused) = (Project::isolated(), 0);
    let shim = home.preload(FULL_DISK);
    survives(2, |project, dice, arguments| {
        let ran = run(project.command(arguments).env("LD_PRELOAD", &shim).env("WRITES", dice.roll(24).to_string()));
        assert!(ran.code == Some(0) || ran.code == Some(1) && ran.stderr.contains("No space left"), "{}", ran.stderr);
        refused += u32::from(ran.code == Some(1));
    });
    assert!(refused > 0);
}

#[test]
fn a_tool_that_cannot_write_leaves_no_record() {
    let project = Project::single("object", "", &format!("{KERNEL}__device__ char table[3000000] = {{1}};"));
    for blocks in [1000, 4000, 12000] {
        let limited = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" realize");
        assert_eq!(run(project.program("sh").args(["-c", &limited, binary()])).code, Some(1));
    }
    project.realize(&[]);
    project.assert_equals_clean_build(&[]);
}

#[test]
fn a_crowd_shares_one_store_and_repeats_nothing() {
    let first = numbered();
    // More sources than cores, so that one process often reaches a step whose input another has made.
    for at in 0..4 {
        first.write(format!("lib/k{at}.cu"), format!("__global__ void k{at}(int* p) {{ *p = {at}; }}"));
    }
    first.edit("cudabuild.toml", "lib/*.c'", "lib/*.c*'");
    first.run(&["lock"]).ok();
    let alone = first.clone_files().realize(&[]).ran("");
    let (lock, downloads): (serde_json::Value, _) =
        (serde_json::from_str(&first.text("cudabuild.lock")).unwrap(), shared("downloads"));
    let mirror = Server::start(move |request| {
        Reply::bytes(
            std::fs::read(
                downloads.join(lock["packages"][format!("conda-forge{}", request.path)]["sha256"].as_str().unwrap()),
            )
            .unwrap(),
        )
    });
    let crowd = [(); 8].map(|()| {
        let mut one = first.clone_files();
        one.store = first.store.clone();
        one.configure_only(&format!("mirrors.conda-forge = '{}'", mirror.url));
        one
    });
    let mut children: Vec<_> = crowd
        .iter()
        .map(|one| {
            one.command(&["realize", "--json", "-j2"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        })
        .collect();
    eventually(|| (std::fs::read_dir(first.store.join("v1/scratch")).ok()?.count() >= 8).then_some(()));
    while children.iter_mut().any(|child| child.try_wait().unwrap().is_none()) {
        first.run(&["store", "gc"]).ok();
        std::thread::sleep(Duration::from_millis(500));
    }
    let ran: u64 = children.into_iter().map(|child| Ran::from(child.wait_with_output().unwrap()).ok().ran("")).sum();
    let mut fetched = mirror.paths();
    fetched.sort();
    assert!(ran == alone && fetched.windows(2).all(|pair| pair[0] != pair[1]), "{ran} of {alone} steps; {fetched:?}");
    assert!(crowd.iter().all(|one| one.result() == crowd[0].result()));
}

/// Stops a build once it has recorded the step whose output it has just named after a digest, for others to copy.
const STOP_WHILE_HOLDING: &str = r#"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
int rename(const char *from, const char *to) {
  static int held, stopped;
  int status = renameat(AT_FDCWD, from, AT_FDCWD, to);
  held |= strstr(to, "/scratch/") && strlen(strrchr(to, '.')) == 65;
  if (held && strstr(to, "/reads/") && !stopped++) raise(SIGSTOP);
  return status;
}"#;

/// Stops a build as it is about to copy such a file.
const STOP_BEFORE_COPYING: &str = r#"
#include <fcntl.h>
#include <signal.h>
#include <string.h>
int open64(const char *path, int flags, int mode) {
  static int stopped;
  if (strstr(path, "/scratch/") && strlen(strrchr(path, '.')) == 65 && !stopped++) raise(SIGSTOP);
  return openat(AT_FDCWD, path, flags, mode);
}"#;

#[test]
fn a_file_that_its_holder_lets_go_too_soon_is_not_made_again() {
    needs!("cc");
    for reuse in ["0", "always"] {
        let holder = Project::single("ptx", "", KERNEL);
        let mut follower = holder.clone_files();
        follower.store = holder.store.clone();
        let stopped = [(&holder, STOP_WHILE_HOLDING), (&follower, STOP_BEFORE_COPYING)].map(|(project, shim)| {
            let mut command = project.command(&["realize", "--json"]);
            command.env("LD_PRELOAD", project.preload(shim)).env("CUDABUILD_REUSE_DEVICE_CODE", reuse);
            let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            let status = format!("/proc/{}/status", child.id());
            eventually(|| std::fs::read_to_string(&status).unwrap().contains("(stopped)").then_some(()));
            child
        });
        let [first, second] = stopped.map(|child| {
            run(holder.program("sh").args(["-c", "kill -CONT $0", &child.id().to_string()])).ok();
            Ran::from(child.wait_with_output().unwrap()).ok()
        });
        assert_eq!((first.ran("cicc"), second.ran("")), (1, 0), "{reuse}: {}", second.stdout);
        assert_eq!(holder.result(), follower.result());
    }
}

#[test]
fn an_unrelated_build_does_not_wait() {
    let manifest =
        "[targets.k]\nkind = 'object'\nsources = ['k.cpp']\ncxx-flags = ['-fconstexpr-ops-limit=99999999999']\n";
    let slow = Project::with("12.9", "8.0", manifest);
    slow.write("k.cpp", "constexpr long g() { long s = 0; for (long i = 0; i < 200000; i++) for (long j = 0; j < 200000; j++) s += j; return s; }\nconstexpr long x = g();");
    let mut child = slow.command(&["realize"]).stderr(Stdio::null()).spawn().unwrap();
    eventually(|| processes_in(&slow.store).iter().any(|line| line.contains("cc1plus")).then_some(()));
    let mut quick = slow.clone_files();
    quick.store = slow.store.clone();
    quick.write("k.cpp", "int k;");
    quick.realize(&[]);
    assert!(child.try_wait().unwrap().is_none());
    child.kill().and(child.wait()).unwrap();
}

#[test]
fn meddling_cannot_reach_the_store_and_upkeep_keeps_what_is_needed() {
    let project = numbered();
    project.realize(&[]);
    let good = project.result();
    for path in ["result/bin/p", "result/lib/liblib.a", "lib/3.c"] {
        let original = std::fs::read(project.path(path)).unwrap();
        project.write(path, "scribble");
        project.run(&["store", "verify"]).ok();
        if path.ends_with(".c") {
            project.write(path, original);
        }
        assert_eq!((project.realize(&[]).ran(""), project.result()), (0, good.clone()));
    }

    for blob in std::fs::read_dir(project.store.join("v1/blobs")).unwrap().flatten() {
        std::fs::write(blob.path(), "rot").unwrap();
    }
    let header = tree_of(&project, "zlib").join("root/include/zlib.h");
    run(project.program("sh").args(["-c", "chmod u+w \"$0\" && echo rot >> \"$0\""]).arg(&header)).ok();
    project.run(&["store", "verify"]).fails(1, &["--repair"]);
    project.run(&["store", "verify", "--repair"]).ok();
    project.run(&["store", "verify"]).ok();
    project.realize(&["--out-dir", "other"]);
    assert_eq!(project.files("other"), project.files("result"));

    let size = |arguments: &[&str]| {
        project.run(&[&["store"], arguments, &["--json"]].concat()).ok().json()["size"].as_u64().unwrap()
    };
    let full = size(&["info"]);
    assert_eq!(size(&["gc", "--older-than", "1h"]), full);
    project.edit("lib/n.h", "0", "1");
    project.realize(&[]);
    size(&["gc"]);
    assert_eq!(project.realize(&["--set", "targets.p.link-flags=['-s']", "--offline"]).ran(""), 1);
    assert!(size(&["gc", "--max-size", "100M"]) < 100 << 20);
    assert_eq!((project.run(&["run", "--set", "targets.p.link-flags=['-s']"]).ok().says(&["0 run"]).stdout), "1");
    ["result", "other"].iter().for_each(|folder| std::fs::remove_dir_all(project.path(folder)).unwrap());
    assert_eq!(size(&["gc", "--all"]), 0);
}

#[test]
fn a_plain_build_replaces_many_damaged_blobs() {
    let project = Project::with("12.9", "8.0", "[targets.o]\nkind = 'object'\nsources = ['*.c']\n");
    for number in 0..8 {
        project.write(format!("{number}.c"), format!("int n{number} = {number};"));
    }
    project.realize(&[]);
    let good = project.result();
    for damage in ["", "rot"] {
        let blobs: Vec<_> = std::fs::read_dir(project.store.join("v1/blobs")).unwrap().flatten().collect();
        assert!(blobs.len() >= 8);
        for blob in blobs {
            std::fs::write(blob.path(), damage).unwrap();
        }
        // Each object must now come out of the store, with no `store verify --repair` before.
        std::fs::remove_dir_all(project.path("result")).unwrap();
        assert_eq!((project.realize(&[]).ran("compile"), project.result()), (8, good.clone()));
        std::fs::remove_dir_all(project.path("result")).unwrap();
        assert_eq!((project.realize(&[]).ran(""), project.result()), (0, good.clone()));
    }
}

#[test]
fn a_bundle_builds_with_no_network() {
    let project = numbered();
    project.write("../own/include/own.h", "#define OWN 1");
    project.edit("cudabuild.toml", "zlib = '*'", "zlib = '*'\nown.path = '../own'");
    project.edit("cudabuild.toml", "'zlib']", "'zlib', 'own']");
    project.realize(&[]);
    let bundle = project.home.path().join("bundle.tar").display().to_string();
    project.run(&["store", "export", &bundle]).ok();

    let far = Project::isolated();
    far.configure_only("mirrors.conda-forge = 'file:///nowhere'");
    project
        .files("")
        .into_iter()
        .filter(|(path, _)| !path.starts_with("result"))
        .for_each(|(path, bytes)| far.write(path, bytes));
    far.run(&["store", "import", "main.c"]).fails(2, &["is not a bundle"]);
    far.write("../cut.tar", &std::fs::read(&bundle).unwrap()[..200_000]);
    assert_eq!(far.run(&["store", "import", "../cut.tar"]).code, Some(1));
    far.run(&["store", "import", &bundle]).ok();
    far.realize(&["--offline", "--locked"]);
    assert_eq!(far.result(), project.result());
}

#[test]
fn after_random_edits_the_result_is_a_clean_builds() {
    let manifest = "[targets.lib]\nkind = 'static-library'\nsources = ['src/**/*.c']\npublic-include = ['one', 'two']\n\
        [targets.gpu]\nkind = 'ptx'\nsources = ['k.cu']\ninclude = ['one', 'two']\n[targets.p]\nkind = 'shared-library'\nsources = ['main.c']\ndeps = ['lib']\n";
    let (project, mut dice) = (Project::with("12.9", "8.0", manifest), Dice(3));
    let user = |name: &str, header: u64| {
        format!(
            "#include \"h{header}.h\"\n#if __has_include(<extra.h>)\n#include <extra.h>\n#else\n#define E 0\n#endif\n{name} = H + E + FLAG;\n"
        )
    };
    (0..3).for_each(|at| project.write(format!("two/h{at}.h"), format!("#define H {at}\n")));
    project.write("one/keep.h", "");
    project.write("src/keep.c", user("int keep", 0));
    project.write("main.c", user("extern int keep; int *p = &keep, m", 1));
    project.write("k.cu", user("__device__ int d", 2));
    project.write("overlays/o.toml", "targets.'*'.defines.FLAG = 0");
    let (mut results, mut capabilities) = (std::collections::BTreeSet::new(), "8.0");
    for round in 0..rounds(20) {
        for _ in 0..=dice.roll(2) {
            let (number, slot, folder) = (dice.roll(3), dice.roll(3), ["one", "src", "src/sub"][dice.roll(3) as usize]);
            let (header, source) = (format!("{folder}/h{slot}.h"), |slot| project.path(format!("src/sub/s{slot}.c")));
            match dice.roll(9) {
                0 => project.write(header, format!("#define H {}\n", 10 + number)),
                1 => project.write(format!("two/h{slot}.h"), format!("#define H {number} // {round}\n")),
                2 => drop(std::fs::remove_file(project.path(header))),
                3 => project.write(source(slot), user("__attribute__((used)) static int s", number)),
                4 => drop(std::fs::rename(source(slot), source(number))),
                5 => drop(std::fs::remove_file(source(slot))),
                6 if number == 0 => drop(std::fs::remove_file(project.path("one/extra.h"))),
                6 => project.write("one/extra.h", format!("#define E {number}\n")),
                7 => project.write(
                    "overlays/o.toml",
                    format!("[targets.'*']\ndefines.FLAG = {number}\nc-flags = ['-O{slot}']"),
                ),
                _ => capabilities = ["8.0", "8.6", "8.0,8.6"][number as usize],
            }
        }
        let arguments = ["--overlay", "o", "--capabilities", capabilities];
        project.realize(&arguments);
        project.assert_equals_clean_build(&arguments);
        results.insert(project.result());
    }
    assert!(results.len() > 3);
}
