//! Real Nix builds the targets of an exported flake, in its sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::server::*;
use crate::support::*;

/// An export whose archives come from the tests' own downloads, over loopback.
struct Flake {
    project: Project,
    server: Server,
}

impl Flake {
    fn of(project: Project) -> Option<Self> {
        if !(has_program("nix") && has_program("git") && modes().contains(&"namespaces")) {
            return None;
        }
        // Nix 2.8 takes no space in a flake's path.
        let root = project.home.path().join("project");
        std::fs::rename(&project.root, &root).unwrap();
        let lock = root.join("cudabuild.lock");
        let server = Server::start(move |request| {
            let lock: Value = serde_json::from_slice(&std::fs::read(&lock).unwrap()).unwrap();
            let hash = lock["packages"][&request.path[1..]]["sha256"].as_str().unwrap();
            std::fs::read(shared("downloads").join(hash)).map_or(Reply::status(404), Reply::bytes)
        });
        Some(Self { project: Project { root, ..project }, server })
    }

    fn export(&self) {
        let (project, url) = (&self.project, &self.server.url);
        project.write(".gitignore", "result*\n*.so*\n");
        project.run(&["flake", "export"]).ok();
        let mut exported: Value = serde_json::from_str(&project.text("nix/cudabuild/project.json")).unwrap();
        exported["sources"]["conda-forge"] = format!("{url}/conda-forge").into();
        for (id, address) in exported["addresses"].as_object_mut().unwrap() {
            *address = format!("{url}/{id}").into();
        }
        project.write("nix/cudabuild/project.json", exported.to_string());
        git(project, "project", "true");
    }

    fn store(&self) -> PathBuf {
        self.project.home.path().canonicalize().unwrap().join("nix-root")
    }

    fn nix(&self, arguments: &[&str]) -> Ran {
        let (home, mut command) = (self.project.home.path(), self.project.program("nix"));
        let settings = "experimental-features = nix-command flakes\nsubstituters =\nbuild-users-group =\n\
                        sandbox = true\nsandbox-fallback = false\nsandbox-paths =\nflake-registry = /dev/null";
        command.env("NIX_CONFIG", format!("{settings}\nstore = {}", self.store().display()));
        run(command.env("HOME", home).env("XDG_CACHE_HOME", home.join("cache")).args(arguments))
    }

    /// Returns the output's path, after checking that it holds what `realize` gives, byte for byte.
    fn builds_as_realize(&self, installable: &[&str], arguments: &[&str]) -> PathBuf {
        self.project.realize(&[arguments, &["--out-dir", "result-own"]].concat());
        let built = self.nix(&[&["build", "--json", "--no-link", "-L"], installable].concat()).ok().json();
        let out = self.store().join(&built[0]["outputs"]["out"].as_str().unwrap()[1..]);
        let digests = |folder: &str| -> BTreeMap<_, _> {
            let files = self.project.files(folder).into_iter().filter(|(path, _)| path != ".cudabuild-result");
            files.map(|(path, bytes)| (path, blake3::hash(&bytes))).collect()
        };
        assert_eq!(digests(out.to_str().unwrap()), digests("result-own"));
        out
    }
}

impl Drop for Flake {
    /// Nix makes its directories read-only.
    fn drop(&mut self) {
        run(self.project.program("chmod").args(["-R", "u+w"]).arg(self.store()));
    }
}

#[test]
fn nix_builds_saxpy_and_gives_a_shell_with_its_toolchain() {
    needs!("python3");
    let Some(flake) = Flake::of(Project::example("saxpy")) else { return };
    flake.export();
    let out = flake.builds_as_realize(&[".#saxpy"], &[]);
    assert!(run(&mut flake.project.program(out.join("bin/saxpy"))).ok().stdout.contains("CUDA 12.6"));
    let script = "echo $CUDAARCHS && nvcc -arch=sm_80 main.cu -o ../by-hand && ../by-hand";
    let said = flake.nix(&["develop", "-c", "sh", "-c", script]).ok().stdout;
    assert!(said.starts_with("75-real;80-real;90\n") && said.contains("CUDA 12.6"), "{said}");
    if is_long() {
        flake.builds_as_realize(&[".#arm-saxpy"], &["--variant", "arm"]);
    }
}

#[test]
fn nix_builds_with_inputs_and_commands() {
    let project = Project::program_of(
        "#include <stdio.h>\n#include <made.h>\nint a(void), b(void);\nint main() { printf(\"%d\", a() + b() + MADE); }",
    );
    let repository = project.home.path().join("a");
    project.add_to_manifest(&format!(
        "include = ['made:.']\ndeps = ['a:x', 'b:x']\n[targets.made]\nkind = 'command'\nrun = 'echo \"#define MADE 4\" >$OUT/made.h'\n\
         [inputs]\na.git = {repository:?}\nb.path = '../b'"
    ));
    for (name, value) in [("a", 1), ("b", 2)] {
        project
            .write(format!("../{name}/cudabuild.toml"), "targets.x = { kind = 'shared-library', sources = ['x.c'] }");
        project.write(format!("../{name}/x.c"), format!("int {name}(void) {{ return {value}; }}"));
    }
    let Some(flake) = Flake::of(project) else { return };
    git(&flake.project, "a", "git commit -qm one");
    flake.export();
    flake.nix(&["build", ".#p"]).fails(1, &["cannot reach the input `b`", "overrideInputs"]);
    let expression = "(import ./nix/cudabuild { overrideInputs.b = ../b; }).targets.p";
    let out = flake.builds_as_realize(&["--impure", "--expr", expression], &["p"]);
    assert_eq!(run(&mut flake.project.program(out.join("bin/p"))).ok().stdout, "7");
    flake.project.write("main.c", "int broken");
    flake.nix(&["build", "-L", "--impure", "--expr", expression]).fails(1, &["Compiling main.c", "> main.c:1:"]);
}

#[test]
#[ignore = "slow: Nix unpacks and copies two releases of cuDNN"]
fn nix_builds_the_cudnn_example() {
    needs!("python3");
    // Nix is served what `realize` downloads, which leaves out what another test has unpacked.
    let Some(flake) = Flake::of(Project::example("cudnn-version").with_own_store()) else { return };
    flake.export();
    for (name, arguments, version) in
        [(".#cudnn-version", &[][..], "9.10.2"), (".#wheels-cudnn-version", &["--variant", "wheels"], "9.20.0")]
    {
        let program = flake.builds_as_realize(&[name], arguments).join("bin/cudnn-version");
        assert!(
            run(&mut flake.project.program(program)).ok().stdout.ends_with(&format!("running with cuDNN {version}\n"))
        );
    }
}
