//! `cudabuild COMPILER`, with no manifest, on installed toolkits and the machine's gcc.

mod checkouts;
mod children;
mod flags;
mod launch;
mod modules;
mod narrow;
mod outputs;
mod plan;
mod recipes;
mod sharing;
mod soundness;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use crate::support::*;

/// Copies conda's toolkit, and lays it out again as NVIDIA's installer does. They are copies, since another test that
/// links to a package's file would change its times in the middle of a compile.
const INSTALL: &str = r#"
target=targets/$(uname -m)-linux
mkdir -p conda/bin conda/lib usr/local/cuda-12.9/bin/crt usr/local/cuda-12.9/$target
cp -R "$0/targets" "$0/nvvm" conda/
cp -R "$0"/bin/nvcc "$0"/bin/nvcc.profile "$0"/bin/crt "$0"/bin/ptxas "$0"/bin/cudafe++ "$0"/bin/fatbinary \
    "$0"/bin/nvlink "$0"/bin/__nvcc_device_query conda/bin/
chmod -R u+w conda
cd usr/local
ln -s cuda-12.9 cuda
cp -Rl ../../conda/bin ../../conda/nvvm cuda/
cp -Rl ../../conda/$target/include ../../conda/$target/lib cuda/$target/
ln -s $target/include cuda/include
ln -s $target/lib cuda/lib64
rm cuda/bin/nvcc.profile
cat > cuda/bin/nvcc.profile <<'END'
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
LD_LIBRARY_PATH += $(TOP)/lib:
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/$(_TARGET_DIR_)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/$(_TARGET_DIR_)/lib/stubs" "-L$(TOP)/$(_TARGET_DIR_)/lib"
END
"#;

/// CUDA 12.9 as conda lays it out, and as `/usr/local/cuda` is.
pub fn toolkits() -> [PathBuf; 2] {
    static TOP: OnceLock<PathBuf> = OnceLock::new();
    let top = TOP.get_or_init(|| {
        let top = shared("installed").join(&blake3::hash(INSTALL.as_bytes()).to_hex()[..8]);
        if !top.exists() {
            let draft = tempfile::tempdir_in(shared("installed")).unwrap();
            let toolchain = Project::with("12.9", "8.0", "").fetched("toolchain").canonicalize().unwrap();
            run(Command::new("sh").args(["-ec", INSTALL]).arg(toolchain).current_dir(&draft)).ok();
            std::fs::rename(draft.keep(), &top).unwrap();
        }
        top
    });
    [top.join("conda"), top.join("usr/local/cuda")]
}

/// Puts cudabuild and a toolkit on a project's `PATH`.
pub fn install(project: &mut Project, toolkit: &Path) {
    let bin = project.home.path().join("bin");
    std::fs::create_dir_all(&bin).unwrap();
    let _ = symlink(binary(), bin.join("cudabuild"));
    project.set("PATH", &format!("{}:{}/bin:{}", bin.display(), toolkit.display(), std::env::var("PATH").unwrap()));
}

/// An empty directory and an empty store, on a machine with CUDA installed.
pub fn machine() -> Project {
    let mut project = Project::isolated();
    install(&mut project, &toolkits()[1]);
    project
}

pub fn sh(project: &Project, script: &str) -> Ran {
    run(project.program("bash").args(["-ec", script]))
}

/// The statistics of a script that must succeed.
#[track_caller]
pub fn counted(project: &Project, script: &str) -> Value {
    project.run(&["stats", "--zero"]).ok();
    sh(project, script).ok();
    project.run(&["stats", "--json"]).ok().json()
}

/// What became of a script's one call, as in `hits` or `misses: the reason`.
#[track_caller]
pub fn outcome(project: &Project, script: &str) -> String {
    let stats = counted(project, script);
    assert_eq!(stats["calls"], 1, "{script}: {stats}");
    let kind = ["hits", "partial", "misses", "passed"].into_iter().find(|kind| stats[kind] == 1).unwrap();
    let mut reasons = ["why_missed", "why_passed"].into_iter().flat_map(|name| stats[name].as_object().unwrap().keys());
    reasons.next().map_or(kind.to_owned(), |why| format!("{kind}: {why}"))
}

fn ran(stats: &Value, kind: &str) -> u64 {
    stats["run_by_kind"][kind].as_u64().unwrap_or(0)
}

fn bytes(project: &Project, path: &str) -> Vec<u8> {
    std::fs::read(project.path(path)).unwrap()
}

fn holds(project: &Project, path: &str, text: &str) -> bool {
    memchr::memmem::find(&bytes(project, path), text.as_bytes()).is_some()
}

/// A library to preload. It runs the shell command in `CHANGE` once gcc has read `a.c` and its headers.
/// `LD_PRELOAD` is part of the key, so a call that looks for the record must load it too.
pub const CHANGE_DURING_THE_COMPILE: &str = r#"
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
static int compiles;
__attribute__((constructor)) static void start(int n, char **a) { while (n--) compiles |= !strcmp(a[n], "a.c"); }
__attribute__((destructor)) static void end(void) {
  if (compiles && !strncmp(program_invocation_short_name, "cc1", 3)) { unsetenv("LD_PRELOAD"); system(getenv("CHANGE")); }
}"#;
