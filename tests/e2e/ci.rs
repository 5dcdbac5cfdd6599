//! The build scripts of `integrations/ci`, as a trusted branch and then a pull request run them.

use crate::caches::keygen;
use crate::launcher::{install, toolkits};
use crate::support::*;

/// A recipe's blocks of several lines: that of `realize`, and that of the launcher.
fn scripts(recipe: &str) -> [String; 2] {
    let text = std::fs::read_to_string(repository().join("integrations/ci").join(recipe)).unwrap();
    let block = |rest: &str| {
        let indent = &rest[..rest.len() - rest.trim_start().len()];
        rest.lines().map_while(|line| line.strip_prefix(indent)).collect::<Vec<_>>().join("\n")
    };
    text.split(" |\n").skip(1).map(block).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn a_pull_request_reuses_what_the_main_branch_pushed() {
    needs!("gcc", "g++", "cmake", "ninja");
    let project = Project::single("static-library", "", KERNEL);
    project.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.20)\nproject(k CUDA)\nadd_library(k k.cu)\n");
    project.run(&["lock"]).ok();
    let (key, public) = keygen(&project, "key");
    // GitHub gives a secret's text, and GitLab a file that holds it.
    for (recipe, secret) in [("github.yml", std::fs::read_to_string(&key).unwrap()), ("gitlab.yml", key.clone())] {
        let on_new_runner = |script: &str, secret: &str| {
            let mut runner = project.clone_files();
            install(&mut runner, &toolkits()[1]);
            let mut shell = runner.program("sh");
            shell.env("CACHE_URL", project.home.path().join(recipe)).env("PUBLIC_KEY", &public);
            shell.env("SIGNING_KEY", secret).env("RUNNER_TEMP", runner.home.path());
            let ran = run(shell.args(["-ec", script])).ok();
            ran.stdout + &ran.stderr
        };
        let [realize, launcher] = scripts(recipe);
        assert!(on_new_runner(&realize, &secret).contains("Pushed"));
        assert!(on_new_runner(&realize, "").contains("Finished 0 run"));
        assert!(on_new_runner(&launcher, &secret).contains("1  misses"));
        assert!(on_new_runner(&launcher, "").contains("1  hits"));
    }
}

#[test]
fn a_tool_is_fetched_without_the_toolchain() {
    let project = Project::with("12.9", "8.0", "[tools]\nninja = '*'\n").with_own_store();
    let places = project.run(&["fetch", "--json", "tools/ninja"]).ok().json();
    assert_eq!(Vec::from_iter(places.as_object().unwrap().keys()), ["tools/ninja"]);
    let ninja = std::path::Path::new(places["tools/ninja"].as_str().unwrap()).join("bin/ninja");
    run(project.program(ninja).arg("--version")).ok();
    assert!(!walkdir::WalkDir::new(&project.store).into_iter().flatten().any(|entry| entry.file_name() == "nvcc"));
    project.run(&["fetch", "ninja"]).fails(2, &["the lock has no `ninja`", "it has toolchain, runtime, tools/ninja"]);
}

#[test]
fn actionlint_accepts_the_workflow() {
    let project = Project::with("12.9", "8.0", "[tools]\nactionlint = '*'\n");
    let actionlint = project.fetched("tools/actionlint").join("bin/actionlint");
    let workflow = std::fs::read_to_string(repository().join("integrations/ci/github.yml")).unwrap();
    for (text, status) in [(workflow.clone(), 0), (workflow.replace("needs: install", "needs: typo"), 1)] {
        project.write("workflow.yml", text);
        let ran = run(project.program(&actionlint).arg("workflow.yml"));
        assert_eq!(ran.code, Some(status), "{}{}", ran.stdout, ran.stderr);
    }
}
