//! A project in a temporary folder. Projects share downloads and unpacked toolchains, and nothing that was built.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

pub const KERNEL: &str = "__global__ void k(float *x) { x[threadIdx.x] *= 2; }\n";
pub const NEWEST: &str = ">=13";
const SHARED_SHELVES: [&str; 3] = ["trees", "files", "index"];

/// `CUDABUILD_TEST_BINARY` points the tests at another build, such as a release.
pub fn binary() -> &'static str {
    static PATH: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    PATH.get_or_init(|| std::env::var("CUDABUILD_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_cudabuild").to_owned()))
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Kept between runs, under `target/` or `CUDABUILD_TEST_SHARED`.
pub fn shared(name: &str) -> PathBuf {
    let top = std::env::var_os("CUDABUILD_TEST_SHARED").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    let folder = Path::new(&top).join(name);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Says why a test, or a part of it, did not run. Under `CI=true` the test fails instead.
#[track_caller]
pub fn skip(why: &str) {
    let is_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    assert!(!is_ci, "a test may not be skipped under CI=true: {why}");
    report_skip(why);
}

/// The one skip that CI allows.
pub fn skip_for_no_gpu(what_is_left_out: &str) {
    report_skip(&format!("there is no GPU, so {what_is_left_out}"));
}

/// Writes to the stream itself, as the harness hides what a passing test prints.
fn report_skip(why: &str) {
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED {name}: {why}\n").as_bytes()).unwrap();
}

/// Whether a program is on `PATH`, or at an absolute path.
pub fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(program).is_file())
}

/// Whether a test can use a program. If not, that counts as a [`skip`].
#[track_caller]
pub fn has_program(program: &str) -> bool {
    if !is_installed(program) {
        skip(&format!("{program} is not installed"));
        return false;
    }
    // Some containers forbid ptrace.
    if program == "strace" && run(Command::new(program).args(["-o", "/dev/null", "true"])).code != Some(0) {
        skip("strace cannot trace a process here");
        return false;
    }
    true
}

/// Skips the rest of a test unless these programs are installed. Only `sh` and coreutils are taken for granted.
macro_rules! needs {
    ($($program:expr),+) => {
        if !($($crate::support::has_program($program))&&+) {
            return;
        }
    };
}
pub(crate) use needs;

/// Whether to run the long forms of the slowest tests, which do not fit in CI.
pub fn is_long() -> bool {
    std::env::var_os("CUDABUILD_TEST_LONG").is_some()
}

/// Whether to try a CUDA release. Each takes a download and a gcc of its own, so most are left to the long tests.
pub fn is_tried(cuda: &str) -> bool {
    is_long() || ["12.9", NEWEST].contains(&cuda)
}

pub struct Project {
    pub home: tempfile::TempDir,
    pub root: PathBuf,
    pub store: PathBuf,
    pub env: BTreeMap<String, String>,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self.says(words)
    }

    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in:\n{}", self.stderr);
        }
        self
    }

    /// A refusal of bad input, under the input, as a part of a snapshot.
    #[track_caller]
    pub fn refusal(self, input: &str) -> String {
        let quoted = String::from_iter(input.lines().map(|line| format!("> {line}\n")));
        format!("{quoted}{}\n", self.fails(2, &[]).stderr)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}\n{}", self.stdout, self.stderr))
    }

    /// The lines on stderr but for status lines. Their order depends on which source ends first.
    pub fn sorted_messages(&self) -> Vec<&str> {
        let is_status = |line: &str| {
            ["Fetching ", "Waiting ", "Running ", "Compiling ", "Linking ", "Finished ", "Kept "]
                .iter()
                .any(|verb| line.trim_start().starts_with(verb))
        };
        let mut lines: Vec<&str> = self.stderr.lines().filter(|line| !is_status(line)).collect();
        lines.sort_unstable();
        lines
    }

    /// How many steps of a kind ran, or of all kinds for "".
    pub fn ran(&self, kind: &str) -> u64 {
        let steps = &self.json()["steps"];
        if kind.is_empty() { &steps["run"] } else { &steps["run_by_kind"][kind] }.as_u64().unwrap_or(0)
    }
}

pub fn run(command: &mut Command) -> Ran {
    command.output().unwrap_or_else(|error| panic!("{command:?}: {error}")).into()
}

impl Project {
    /// With a store that is really empty.
    pub fn isolated() -> Self {
        let home = tempfile::tempdir_in(shared("projects")).unwrap();
        let (root, store) = (home.path().join("my project"), home.path().join("store"));
        fs::create_dir(&root).unwrap();
        // Or module ids would hold its place in this repository.
        fs::write(home.path().join("PKG-INFO"), "").unwrap();
        let project = Self { home, root, store, env: BTreeMap::new() };
        project.configure("");
        project
    }

    pub fn empty() -> Self {
        let project = Self::isolated();
        project.empty_store();
        project
    }

    /// The same, with a store that shares nothing, for a test that collects or damages it.
    pub fn with_own_store(self) -> Self {
        fs::remove_dir_all(&self.store).unwrap();
        self
    }

    /// Forgets all that was built.
    pub fn empty_store(&self) {
        let _ = fs::remove_dir_all(&self.store);
        fs::create_dir_all(self.store.join("v1")).unwrap();
        for shelf in SHARED_SHELVES {
            std::os::unix::fs::symlink(shared(&format!("store/{shelf}")), self.store.join("v1").join(shelf)).unwrap();
        }
    }

    /// `rest` goes on from the `[cuda]` table.
    pub fn with(cuda: &str, capabilities: &str, rest: &str) -> Self {
        let project = Self::empty();
        let head = format!("[cuda]\nversion = \"{cuda}\"\ncapabilities = \"{capabilities}\"\n");
        project.write("cudabuild.toml", &head);
        // Solving once for each toolkit saves every test a second or two.
        let lock = shared("locks").join(format!("{}.lock", cuda.replace('*', "newest")));
        if fs::copy(&lock, project.path("cudabuild.lock")).is_err() {
            project.run(&["lock"]).ok();
            let aside = project.home.path().join("lock");
            fs::copy(project.path("cudabuild.lock"), &aside).unwrap();
            fs::rename(aside, lock).unwrap();
        }
        project.write("cudabuild.toml", head + rest);
        project
    }

    /// One target of a kind, `k`, from `k.cu`, for one GPU on CUDA 12.9.
    pub fn single(kind: &str, settings: &str, source: &str) -> Self {
        let project =
            Self::with("12.9", "8.0", &format!("[targets.k]\nkind = \"{kind}\"\nsources = [\"k.cu\"]\n{settings}\n"));
        project.write("k.cu", source);
        project
    }

    /// One program, `p`, from `main.c`. Text that is added to its manifest goes on from that target.
    pub fn program_of(source: &str) -> Self {
        let project = Self::with("12.9", "8.0", "[targets.p]\nkind = 'executable'\nsources = ['main.c']\n");
        project.write("main.c", source);
        project
    }

    /// A library for `LD_PRELOAD`, to inject a fault. Needs `cc`.
    pub fn preload(&self, source: &str) -> PathBuf {
        self.write("../preload.c", source);
        run(self.program("cc").args(["-shared", "-fPIC", "../preload.c", "-o", "../preload.so"])).ok();
        self.home.path().join("preload.so")
    }

    pub fn example(name: &str) -> Self {
        let (project, from) = (Self::empty(), repository().join("examples").join(name));
        let is_source = |entry: &walkdir::DirEntry| {
            !["result", "target", "build", "dist"]
                .iter()
                .any(|made| entry.file_name().to_string_lossy().starts_with(made) && entry.file_type().is_dir())
        };
        for entry in walkdir::WalkDir::new(&from)
            .into_iter()
            .filter_entry(is_source)
            .flatten()
            .filter(|entry| entry.file_type().is_file())
        {
            project.write(entry.path().strip_prefix(&from).unwrap(), fs::read(entry.path()).unwrap());
        }
        project
    }

    /// The example, for a test that fetches its gigabytes. The test's name must have `cudnn`, for `.ci/run`.
    pub fn with_real_cudnn() -> Self {
        assert!(std::thread::current().name().unwrap().contains("cudnn"));
        let project = Self::example("cudnn-version");
        project.configure_only("");
        project
    }

    /// Takes the shared toolchains out of its store, so that a test can collect or verify the rest.
    pub fn leave_shared_shelves(&self) {
        SHARED_SHELVES.iter().for_each(|shelf| fs::remove_file(self.store.join("v1").join(shelf)).unwrap());
    }

    /// The same files in another folder, with nothing built.
    pub fn clone_files(&self) -> Self {
        let other = Self::empty();
        self.files("")
            .into_iter()
            .filter(|(path, _)| !path.starts_with("result"))
            .for_each(|(path, bytes)| other.write(path, bytes));
        other
    }

    /// Writes the user's configuration.
    pub fn configure(&self, text: &str) {
        fs::write(self.home.path().join("config.toml"), format!("downloads = {:?}\n{text}", shared("downloads")))
            .unwrap();
    }

    /// The same, with no shared downloads.
    pub fn configure_only(&self, text: &str) {
        fs::write(self.home.path().join("config.toml"), text).unwrap();
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) {
        let text = self.text(path);
        assert!(text.contains(old), "no {old:?} in {path}");
        self.write(path, text.replace(old, new));
    }

    pub fn lock(&self) -> Value {
        serde_json::from_str(&self.text("cudabuild.lock")).unwrap()
    }

    /// Makes the lock one that records no GPUs, as the first release wrote them.
    pub fn make_lock_a_released_one(&self) {
        let mut lock = self.lock();
        for resolution in lock["resolutions"].as_array_mut().unwrap() {
            resolution.as_object_mut().unwrap().remove("gpus");
        }
        self.write("cudabuild.lock", lock.to_string());
    }

    pub fn add_to_manifest(&self, text: &str) {
        self.write("cudabuild.toml", self.text("cudabuild.toml") + text);
    }

    /// The plain files under a folder.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let root = self.path(folder);
        let files = walkdir::WalkDir::new(&root).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        files
            .map(|entry| {
                (entry.path().strip_prefix(&root).unwrap().display().to_string(), fs::read(entry.path()).unwrap())
            })
            .collect()
    }

    /// The digests of the files in `result/`, which print better than their bytes.
    #[track_caller]
    pub fn result(&self) -> BTreeMap<String, String> {
        let files = self.files("result");
        assert!(files.len() > 1, "the result is empty");
        files.into_iter().map(|(path, bytes)| (path, blake3::hash(&bytes).to_hex()[..12].to_owned())).collect()
    }

    /// Any program, in the project's folder and environment.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).env_remove("CUDABUILD_SANDBOX").env("CUDABUILD_STORE", &self.store);
        // `.ci/run` sets these for our own build.
        command.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("RUSTC_BOOTSTRAP");
        command.env("CUDABUILD_CONFIG", self.home.path().join("config.toml")).envs(&self.env);
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(binary());
        command.args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn realize(&self, arguments: &[&str]) -> Ran {
        self.run(&[&["realize", "--json"], arguments].concat()).ok()
    }

    /// With an empty store, this compiles no file in parts.
    #[track_caller]
    pub fn realize_whole(&self, arguments: &[&str]) -> Ran {
        let one_core: &[&str] = if arguments.iter().any(|one| one.starts_with("-j")) { &[] } else { &["-j1"] };
        let mut command = self.command(&[&["realize", "--json"], one_core, arguments].concat());
        run(command.env("CUDABUILD_REUSE_DEVICE_CODE", "0")).ok()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.insert(name.to_owned(), value.to_owned());
    }

    /// A folder that `fetch` reports.
    pub fn fetched(&self, name: &str) -> PathBuf {
        self.run(&["fetch", "--json"]).ok().json()[name].as_str().unwrap().into()
    }

    /// Builds the same files from nothing, and checks that the result is the same.
    #[track_caller]
    pub fn assert_equals_clean_build(&self, arguments: &[&str]) {
        let clean = self.clone_files();
        clean.realize_whole(arguments);
        assert_eq!(self.result(), clean.result());
    }
}

/// The sandbox modes that work on this machine. Leaving one out counts as a [`skip`].
#[track_caller]
pub fn modes() -> Vec<&'static str> {
    let why = if !is_installed("unshare") {
        "unshare is not installed"
    } else if run(Command::new("unshare").args(["-Urmpf", "--mount-proc", "true"])).code != Some(0) {
        "user namespaces do not work here"
    } else {
        return vec!["portable", "namespaces"];
    };
    skip(&format!("{why}, so only the portable sandbox is tried"));
    vec!["portable"]
}

pub fn cuobjdump() -> PathBuf {
    static PATH: std::sync::OnceLock<PathBuf> = std::sync::OnceLock::new();
    let fetch = || {
        let project = Project::with("12.9", "8.0", "[tools]\ncuda-cuobjdump = \"*\"\n");
        project.fetched("tools/cuda-cuobjdump").join("bin/cuobjdump").canonicalize().unwrap()
    };
    PATH.get_or_init(fetch).clone()
}

/// The architectures of the cubins and of the PTX in a file, by cuobjdump's account, one entry for each image.
pub fn images(file: &Path) -> (Vec<String>, Vec<String>) {
    let list = |flag: &str| {
        let listing = run(Command::new(cuobjdump()).args(["-all", flag]).arg(file)).stdout;
        let mut arches: Vec<String> =
            listing.lines().filter_map(|line| Some(line.rsplit_once("sm_")?.1.split('.').next()?.to_owned())).collect();
        arches.sort();
        arches
    };
    (list("-lelf"), list("-lptx"))
}

/// Waits for something that must happen, without timing it.
#[track_caller]
pub fn eventually<T>(mut found: impl FnMut() -> Option<T>) -> T {
    for _ in 0..12_000 {
        if let Some(value) = found() {
            return value;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("it never happened");
}

/// The command lines of the processes that work in or on a folder.
pub fn processes_in(folder: &Path) -> Vec<String> {
    let inside = |entry: &fs::DirEntry| {
        let mounts = fs::read_to_string(entry.path().join("mountinfo")).unwrap_or_default();
        let name = folder.parent().unwrap().file_name().unwrap().to_str().unwrap();
        fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(folder)) || mounts.contains(name)
    };
    let lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(inside)
        .filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
    lines.filter(|line| !line.is_empty()).collect()
}

/// Runs cudabuild while one system call fails, for one path or for all. Needs `strace`.
pub fn with_fault(project: &Project, fault: &str, path: Option<&Path>, arguments: &[&str]) -> Ran {
    let mut strace = project.program("strace");
    strace.args(["-f", "-qq", "-o", "/dev/null", "-e", &format!("inject={fault}")]);
    if let Some(path) = path {
        strace.arg("-P").arg(path);
    }
    run(strace.arg(binary()).args(arguments))
}

/// Runs a script in a directory beside the project, after adding its files to a repository there.
pub fn git(project: &Project, folder: &str, script: &str) {
    let script = format!("cd ../{folder} && git init -q && git add -A && {script}");
    let identity = ["AUTHOR", "COMMITTER"]
        .iter()
        .flat_map(|role| [(format!("GIT_{role}_NAME"), "test"), (format!("GIT_{role}_EMAIL"), "test@example.org")]);
    run(project.program("sh").args(["-c", &script]).envs(identity)).ok();
}
