//! The compatibility tables, and what `lock` makes of them.

use serde_json::Value;

use crate::support::*;

#[test]
fn every_recorded_case_of_the_cudnn_table() {
    let project = Project::isolated();
    for case in serde_json::from_str::<Vec<Value>>(include_str!("../cases/cudnn.json")).unwrap() {
        let found = project.run(&["versions", "--cuda", case["cuda"].as_str().unwrap(), "--json"]).ok().json();
        let offers = |version: &Value| found["cudnn"].as_array().unwrap().contains(version);
        assert!(case["includes"].as_array().unwrap().iter().all(offers), "{case}");
        assert!(!case["excludes"].as_array().unwrap().iter().any(offers), "{case}");
        assert!(case.get("default").is_none_or(|default| *default == found["default"]), "{case}");
    }
}

#[test]
fn a_clash_names_both_sides_and_a_way_out_with_no_network() {
    let (project, arm) = (Project::isolated(), "project.platforms = ['aarch64-linux']\n");
    let said = [
        "cuda.version = '11.5'\nhost.gcc = '11'",
        "cuda = { version = '12.4', capabilities = '12.0' }",
        "cuda = { version = '13', capabilities = '7.0' }",
        "cuda.capabilities = '6.1'\nlibraries.cudnn = '9.11'",
        "cuda.version = '13'\nlibraries.cudnn = '8'",
        "cuda.version = '12.4'\nhost.gcc = '14'",
        "cuda = { version = '13', driver = '550' }",
        &format!("{arm}cuda = {{ version = '12', capabilities = '8.7,8.6' }}"),
        "project.platforms = ['x86_64-linux']\ncuda.capabilities = '8.7'",
        &format!("{arm}cuda.capabilities = '8.7'\nlibraries.cusparselt = '0.6.1'"),
        &format!("{arm}cuda = {{ version = '12.6', capabilities = '8.7' }}\nlibraries.cudnn = '*'"),
        &format!(
            "{arm}cuda = {{ version = '12.6', capabilities = '8.7', source = 'nvidia' }}\n\
             libraries.cudnn.source = 'conda-forge'"
        ),
        "cuda.version = '12.9'\nhost.glibc = '2.41'",
        "cuda.capabilities = '3.5,12.0'",
        "cuda = { version = '13.2', driver = '580' }\ntargets.k = { kind = 'ptx', sources = ['k.cu'] }",
        "cuda = { jetpack = '6.1', version = '12.9' }",
    ]
    .map(|manifest| {
        project.write("cudabuild.toml", manifest);
        let said = project.run(&["lock", "--offline"]).refusal(manifest);
        assert!(!project.path("cudabuild.lock").exists());
        said
    });
    insta::assert_snapshot!(said.concat());
}

fn locked(project: &Project, arguments: &[&str]) -> Value {
    project.run(&[&["lock", "--json"], arguments].concat()).ok().json()["resolutions"][0].clone()
}

#[test]
fn a_package_may_ask_for_the_processors_family_and_no_more() {
    let project = Project::with("12.9", "8.0", "[tools]\n_x86_64-microarch-level = '*'\n");
    project.run(&["lock"]).ok();
    assert_eq!(project.lock()["resolutions"][0]["tools"]["_x86_64-microarch-level"]["version"], "1");
}

#[test]
fn a_static_library_is_locked_with_culibos() {
    let project = Project::empty();
    project.write("cudabuild.toml", "libraries.cufft.static = true");
    let cuda = locked(&project, &[])["cuda"].as_str().unwrap().to_owned();
    assert!(cuda.starts_with("12.") || project.text("cudabuild.lock").contains("culibos"), "{cuda}");
}

#[test]
fn an_old_gpu_gets_the_newest_sound_set_that_runs_on_it() {
    let project = Project::empty();
    project.write("cudabuild.toml", "[cuda]\ncapabilities = ['6.1']\n[libraries]\ncudnn = '*'\n");
    let first = locked(&project, &[]);
    assert!(
        first["cuda"].as_str().unwrap().starts_with("12.6") && first["cudnn"].as_str().unwrap().starts_with("9.10.2"),
        "{first}"
    );
    assert_eq!(first["drivers"].to_string(), r#"{"cubin":"525.60.13","ptx":"560.28.03"}"#);
    let text = project.text("cudabuild.lock");
    assert_eq!(locked(&project, &["--update"]), first);
    assert_eq!((project.text("cudabuild.lock"), text.contains("://")), (text, false));
    assert!(project.run(&["why", "cudnn"]).ok().stdout.contains("cuDNN does not run on capability 6.1"));
    assert!(
        project.run(&["why", "cuda"]).ok().stdout.contains("not 13.0 to 13.5: CUDA cannot compile for capability 6.1")
    );
}

#[test]
fn pins_stay_until_they_are_updated() {
    let project = Project::empty();
    project.write("cudabuild.toml", "cuda.version = '12.8'\nhost.gcc = '13.3'\nlibraries.cudnn = '8'");
    project.run(&["lock", "--check"]).fails(1, &["there is no cudabuild.lock"]);
    let first = locked(&project, &[]);
    project.write("cudabuild.toml", "cuda.version = '12'\nlibraries.cudnn = '*'");
    project.write("overlays/flags.toml", "cuda.capabilities = '8.0'");
    assert_eq!(locked(&project, &["--check", "--offline"]), first);
    project.run(&["lock", "--update", "cudnm"]).fails(2, &["did you mean `cudnn`?"]);
    project.run(&["lock", "--update", "cudnn"]).ok().says(&["cudnn 8.9.7.29 -> 9."]);
    let second = locked(&project, &[]);
    assert_eq!((&second["cuda"], &second["gcc"]), (&first["cuda"], &first["gcc"]));
    assert_eq!(locked(&project, &["--update"])["cuda"], "12.6.3");
}

#[test]
fn exclude_newer_moves_only_the_pins_that_are_too_new() {
    let project = Project::empty();
    project.write("cudabuild.toml", "cuda.version = '12.8'\nhost.gcc = '13.3'");
    let first = locked(&project, &[]);
    project.write("cudabuild.toml", "project.exclude-newer = 2099-01-01");
    project.run(&["lock", "--check"]).fails(1, &["out of date"]);
    assert_eq!(locked(&project, &[]), first);
    project.edit("cudabuild.toml", "2099-01-01", "2024-12-31");
    project.run(&["lock", "--check"]).fails(1, &["out of date"]);
    assert!(locked(&project, &[])["cuda"].as_str().unwrap() < "12.8");
}

#[test]
fn a_release_with_no_known_bug_wins_where_one_fits() {
    let project = Project::empty();
    project.write("cudabuild.toml", "cuda.version = '12'");
    let said = project.run(&["lock"]).ok().says(&["CUDA 12.6.3", "12.0, 12.1 (Blackwell", "run its PTX"]);
    assert!(!said.stderr.contains("warning"), "{}", said.stderr);
    assert!(project.run(&["why", "cuda"]).ok().stdout.contains("not 12.8 to 12.9: it can miscompile"));
    project.add_to_manifest("\ncuda.capabilities = '12.0'");
    let said = project.run(&["lock"]).ok().says(&["CUDA 12.9.1 can miscompile", "has no release without it"]);
    assert!(!said.stderr.contains("PTX"));

    // A pin stays, and `lock` says that it need not.
    project.edit("cudabuild.toml", "12.0", "8.0");
    project.run(&["lock"]).ok().says(&["up to date", "can miscompile", "lock --update cuda"]);
    assert_eq!(locked(&project, &["--update", "cuda"])["cuda"], "12.6.3");
    project.add_to_manifest(
        "\nlibraries.cudnn = '*'\ntables.fault.own = { of = 'cudnn', versions = '>=9', effect = 'is wrong' }",
    );
    assert!(locked(&project, &[])["cudnn"].as_str().unwrap().starts_with("8."));
}

#[test]
fn a_merge_conflict_is_mended_with_our_pins() {
    needs!("git");
    let project = Project::empty();
    let lock_with = |gcc: &str| {
        project.write("cudabuild.toml", format!("cuda.version = '12.9'\nhost.gcc = '{gcc}'"));
        project.run(&["lock", "--update"]).ok();
        project.text("cudabuild.lock")
    };
    let (base, theirs, ours) = (lock_with("14"), lock_with("12"), lock_with("13.3"));
    project.write("base", base);
    project.write("theirs", theirs);
    assert_ne!(
        run(project.program("git").args(["merge-file", "--diff3", "cudabuild.lock", "base", "theirs"])).code,
        Some(0)
    );
    project.write("cudabuild.toml", "cuda.version = '12.9'");
    project.run(&["lock", "--check"]).fails(1, &["merge conflicts"]);
    project.run(&["lock"]).ok();
    assert_eq!(project.text("cudabuild.lock"), ours);
    project.write("cudabuild.lock", &ours[..500]);
    project.run(&["lock"]).fails(2, &["cudabuild.lock is damaged", "cudabuild.lock:"]);
    project.run(&["lock", "--update"]).ok();
    for newer in [r#""version": 3,"#, r#""version": 3, "unknown": 0,"#] {
        project.write("cudabuild.lock", ours.replace(r#""version": 1,"#, newer));
        for arguments in [&["lock"][..], &["lock", "--update"]] {
            project.run(arguments).fails(2, &["has format 3", "upgrade"]);
        }
    }
}

#[test]
fn a_lock_that_disagrees_with_itself_is_mended_with_its_own_pins() {
    let project = Project::empty();
    project.write("cudabuild.toml", "cuda.version = '12.6'\nhost.gcc = '12'");
    project.run(&["lock"]).ok();
    project.write("cudabuild.toml", "");
    let whole = project.text("cudabuild.lock");
    let lock: serde_json::Value = serde_json::from_str(&whole).unwrap();
    let gcc = lock["packages"].as_object().unwrap().keys().find(|id| id.contains("/gcc_impl_")).unwrap();
    let label = |name: &str, wrong: &str| {
        whole.replace(&format!("\"{name}\": {}", lock["resolutions"][0][name]), &format!("\"{name}\": \"{wrong}\""))
    };
    for (damaged, status, why) in [
        (whole.replace(&format!("\"{gcc}\","), ""), 1, "lacks gcc_impl"),
        (label("gcc", "9.9"), 1, "says gcc 9.9"),
        (label("cuda", "13.0"), 1, "says CUDA 13.0"),
        (label("cuda", "12.6.0"), 1, "says CUDA 12.6.0"),
        (whole.replace(&format!("\"{gcc}\":"), "\"other\":"), 2, "does not describe"),
    ] {
        project.write("cudabuild.lock", damaged);
        project.run(&["lock", "--check"]).fails(status, &[why, "run `cudabuild lock`"]);
        project.run(&["flags", "--locked"]).fails(status, &[why]);
        project.run(&["lock"]).ok().says(&[why]);
        assert!(project.text("cudabuild.lock") == whole, "{why}");
    }
}

#[test]
fn a_project_can_correct_the_tables() {
    let project = Project::empty();
    project.write("cudabuild.toml", "cuda.version = '12.9'");
    project.run(&["lock"]).ok().says(&["can miscompile"]);
    project.write(
        "cudabuild.toml",
        "cuda.version = '12.9'\ntables.fault.nested-divergent-branches.ignore = true\ntables.cuda.'12.9'.gcc = '<=12'",
    );
    let ran = project.run(&["lock", "--update", "--json"]).ok();
    assert!(
        !ran.stderr.contains("miscompile") && ran.json()["resolutions"][0]["gcc"].as_str().unwrap().starts_with("12.")
    );
}

#[test]
fn show_names_the_line_behind_each_value() {
    let project = Project::isolated();
    project.write(
        "cudabuild.toml",
        "[cuda]\ncapabilities = [8.0, 8.6]\n[targets.k]\nkind = 'ptx'\nnvcc-flags = ['-O3']\n",
    );
    project.write("overlays/more.toml", "\ncuda.capabilities = { add = ['90'], remove = ['sm_80'] }\n");
    let shown = project.run(&["show", "--overlay", "more", "--overlay", "fast-math", "--json"]).ok().json();
    assert_eq!(
        shown["cuda.capabilities"].to_string(),
        r#"{"from":["cudabuild.toml:2","overlays/more.toml:2"],"value":["8.6","9.0"]}"#
    );
    assert_eq!(shown["targets.k.nvcc-flags"]["value"].to_string(), r#"["-O3","--use_fast_math"]"#);
    for overlay in std::fs::read_dir(repository().join("overlays")).unwrap().flatten() {
        let name = overlay.path().file_stem().unwrap().to_str().unwrap().to_owned();
        let ran = project.run(&["show", "--overlay", &name]);
        assert!(
            ran.stdout.contains(&format!("built-in overlays/{name}.toml")) || ran.stderr.contains("needs a GPU"),
            "{name}"
        );
    }
}

#[test]
fn the_tables_agree_with_each_real_nvcc() {
    let releases = ["12.0", "12.1", "12.2", "12.4", "12.6", "12.8", "12.9", "13.0", "13.1", "13.2"]
        .map(|cuda| (cuda, "conda-forge"));
    for (cuda, source) in releases.into_iter().chain([("13.3", "pypi"), ("13.4", "pypi"), ("13.5", "pypi")]) {
        if !is_tried(cuda) {
            continue;
        }
        if source == "pypi" {
            needs!("python3");
        }
        let project = if source == "pypi" { Project::empty() } else { Project::with(cuda, "8.0", "") };
        project.write("cudabuild.toml", format!("cuda = {{ version = '{cuda}', source = '{source}' }}"));
        let toolchain = project.fetched("toolchain");
        let home = if source == "pypi" { toolchain.join("cuda") } else { toolchain.clone() };
        assert_flags_are_known(&home.join("bin/nvcc"));
        let table = project.run(&["versions", "--cuda", cuda, "--json"]).ok().json();
        let known: Vec<String> = table["capabilities"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| format!("sm_{}", one.as_str().unwrap().replace('.', "")))
            .collect();
        let help = run(project.program(home.join("bin/nvcc")).arg("--help")).ok().stdout;
        let mut real: Vec<&str> =
            help.split('\'').filter(|word| word.starts_with("sm_") && !word.contains([' ', '\n'])).collect();
        real.sort();
        real.dedup();
        let plain = run(project.program(home.join("bin/nvcc")).arg("--list-gpu-code")).ok().stdout;
        let unknown: Vec<&str> =
            plain.split_whitespace().chain(real).filter(|code| !known.iter().any(|one| one == code)).collect();
        assert!(unknown.is_empty(), "the tables lack {unknown:?} for CUDA {cuda}");
        for code in &known {
            run(project.program(home.join("bin/ptxas")).args([&format!("-arch={code}"), "--version"])).ok();
        }
        let header = [home.join(format!("targets/{}-linux", std::env::consts::ARCH)), home]
            .into_iter()
            .find_map(|home| std::fs::read_to_string(home.join("include/crt/host_config.h")).ok());
        let newest = table["gcc"].as_str().unwrap().rsplit('=').next().unwrap();
        assert!(header.unwrap().contains(&format!("gcc versions later than {newest} ")), "gcc for CUDA {cuda}");
    }
}

/// Both spellings of each flag in `--help` find one row, which takes a value just if nvcc asks for one.
fn assert_flags_are_known(nvcc: &std::path::Path) {
    let said = |argument: &str| run(std::process::Command::new(nvcc).arg(argument));
    let help = said("--help").ok().stdout;
    let lines = Vec::from_iter(help.lines().filter(|line| line.starts_with("--")));
    assert!(lines.len() > 100, "{help}");
    for line in lines {
        let words = Vec::from_iter(line.split_whitespace());
        let (long, short) = (words[0], words[words.len() - 1].trim_matches(['(', ')']));
        let takes_value = said(long).stderr.contains("argument expected after");
        for spelling in [long, short] {
            let args = cudabuild::NVCC.parse([spelling]);
            assert_eq!((args.0[0].name(), args.0[0].lacks_value), (short, takes_value), "{spelling} of {nvcc:?}");
        }
    }
}
