//! The mutation suite, which an nvcc release must pass to be listed in `lock/fingerprints.toml`.
//!
//! `CUDABUILD_TEST_CUDA` gives the `[cuda]` settings to try, as in `version = "13.0"`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::support::*;

/// With a kernel that no edit reaches, the others are compiled in part and spliced.
const BYSTANDER: &str = "\n__global__ void bystander(int *x) { if (*x) x[1] = 7; }\n";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    source: Option<String>,
    body: Option<String>,
    fills: Vec<String>,
    reuse: Option<String>,
    #[serde(default)]
    target: toml::Table,
    since: Option<String>,
}

impl Case {
    fn text(&self, round: usize) -> Option<String> {
        let kernel = |body| format!("__global__ void k(float *x, const float *y, int n) {{ {body} }}");
        let source = self.source.clone().or(self.body.as_ref().map(kernel)).unwrap();
        Some(source.replace('@', self.fills.get(round)?) + BYSTANDER)
    }
}

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map(|part| part.parse().unwrap()).collect()
}

struct Suite {
    project: Project,
    cases: BTreeMap<String, Case>,
    nvcc: String,
    refused: Vec<String>,
    against_the_rule: Vec<String>,
    edits: usize,
    reused: usize,
}

impl Suite {
    fn new(cuda: &str, flags: &str) -> Self {
        let mut project = Project::empty();
        project.set("CUDABUILD_REUSE_DEVICE_CODE", "always");
        project.write("cudabuild.toml", format!("[cuda]\ncapabilities = '9.0'\n{cuda}\n"));
        let said = project.run(&["develop", "--", "nvcc", "--version"]).ok().stdout;
        let nvcc = said.split(", V").nth(1).unwrap().lines().next().unwrap().to_owned();
        let platform = format!("{}-linux", std::env::consts::ARCH);
        project.add_to_manifest(&format!("[tables.fingerprint.'{nvcc}']\nplatforms = ['{platform}']\n"));

        project.add_to_manifest(&format!("[targets.'*']\nnvcc-flags = [{flags}]\n"));

        let mut cases: BTreeMap<String, Case> =
            toml::from_str(&std::fs::read_to_string(repository().join("tests/cases/mutations.toml")).unwrap()).unwrap();
        cases.retain(|_, case| case.since.as_ref().is_none_or(|since| numbers(since) <= numbers(&nvcc)));
        // The lock refuses these GPUs before 12.8, and nvcc refuses this flag before 12.9.
        cases.retain(|name, _| numbers(&nvcc) >= numbers("12.8") || !name.starts_with("blackwell"));
        cases.retain(|name, _| numbers(&nvcc) >= numbers("12.9") || name != "fast-compile");
        for (name, case) in &mut cases {
            case.reuse.take_if(|_| !flags.is_empty());
            let settings = format!("[targets.{name}]\nkind = 'ptx'\nsources = ['{name}.cu']\n{}", case.target);
            project.add_to_manifest(&settings);
        }
        Self { project, cases, nvcc, refused: Vec::new(), against_the_rule: Vec::new(), edits: 0, reused: 0 }
    }

    /// Builds `targets`, less those whose fill nvcc refuses. Returns those whose edit ran `cicc` whole.
    fn build(&mut self, targets: &mut Vec<String>, round: usize) -> (Ran, BTreeSet<String>) {
        let mut full = BTreeSet::new();
        loop {
            let ran = run(self.project.command(&["realize", "-k"]).args(&*targets));
            let has_run_whole = |name: &&String| {
                let why = self.project.run(&["why", name]).ok().stdout;
                why.lines().any(|line| line.trim_start().starts_with(&format!("cicc of {name}.cu")))
            };
            full.extend(targets.iter().filter(|_| round > 0).filter(has_run_whole).cloned());
            if ran.code == Some(0) {
                return (ran, full);
            }
            let has_failed = |target: &mut String| ran.stderr.contains(&format!("error: {target}.cu"));
            let failed: Vec<String> = targets.extract_if(.., has_failed).collect();
            assert!(!failed.is_empty(), "{}", ran.stderr);
            self.refused.extend(failed.iter().map(|name| format!("{name} {round}")));
        }
    }

    /// Puts each case's next fill into its hole. `false` once none is left.
    fn play(&mut self, round: usize) -> bool {
        let mut targets = Vec::new();
        for (name, text) in self.cases.iter().filter_map(|(name, case)| Some((name, case.text(round)?))) {
            self.project.write(format!("{name}.cu"), text);
            targets.push(name.clone());
        }
        if targets.is_empty() {
            return false;
        }
        let (ran, full) = self.build(&mut targets, round);
        let result = self.project.result();
        let proof =
            run(self.project.command(&["realize", "-q"]).args(&targets).env("CUDABUILD_REUSE_DEVICE_CODE", "0"));
        assert_eq!(ran.sorted_messages(), proof.ok().sorted_messages(), "round {round}");
        assert_eq!(result, self.project.result(), "round {round}");
        for name in targets.iter().filter(|_| round > 0) {
            let is_reused = !full.contains(name);
            if self.cases[name].reuse.as_ref().is_some_and(|rule| is_reused != (rule == "always")) {
                self.against_the_rule.push(format!("{name} {round}"));
            }
            (self.edits, self.reused) = (self.edits + 1, self.reused + usize::from(is_reused));
        }
        true
    }
}

fn play_all(flags: &str) {
    let mut suite = Suite::new(&std::env::var("CUDABUILD_TEST_CUDA").unwrap_or("version = '12.9'".to_owned()), flags);
    // The short form makes each case's first two edits.
    for round in (0..).take_while(|round| *round < 3 || is_long()) {
        if !suite.play(round) {
            break;
        }
    }
    let Suite { nvcc, edits, reused, refused, against_the_rule, .. } = suite;
    println!("nvcc {nvcc} {flags} passed {edits} edits, {reused} of them with no whole run. It refused: {refused:?}");
    assert_eq!(against_the_rule, [""; 0], "these break their case's `reuse`");
    assert!(refused.is_empty() || numbers(&nvcc) < numbers("12.9") && refused.len() * 10 < edits);
}

#[test]
fn no_edit_fools_the_fingerprint() {
    play_all("");
}

#[test]
#[ignore = "slow: the mutation suite once more"]
fn nor_does_one_with_line_information() {
    play_all("'-lineinfo'");
}
