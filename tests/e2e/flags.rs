use serde_json::Value;

use crate::support::*;

#[test]
fn every_recorded_case_of_format_capabilities() {
    let project = Project::isolated();
    for case in serde_json::from_str::<Vec<Value>>(include_str!("../cases/flags.json")).unwrap() {
        let text = |name: &str| case[name].as_str().unwrap();
        let capabilities: Vec<&str> =
            case["capabilities"].as_array().unwrap().iter().map(|one| one.as_str().unwrap()).collect();
        let forward = if case["forwardCompat"] == true { "--forward-compat" } else { "--no-forward-compat" };
        let ran = project.run(&[
            "flags",
            "--json",
            "--cuda",
            text("cuda"),
            "--platform",
            text("platform"),
            "--capabilities",
            &capabilities.join(","),
            forward,
        ]);
        match case["expect"].as_object() {
            Some(expected) => {
                expected.iter().for_each(|(name, value)| assert_eq!(&ran.json()[name], value, "{name} in {case}"))
            }
            None => drop(ran.fails(2, &[text("error")])),
        }
    }
}

#[test]
fn surprises_are_warnings() {
    let project = Project::isolated();
    let flags = |list| project.run(&["flags", "--cuda", "12.4", "--capabilities", list]).ok();
    flags("8.6,7.5").says(&["not the highest", "put 8.6 last"]);
    flags("9.0a").says(&["reaches no other GPU family", "compute_90"]);
    let ran = flags("12.0").says(&["CUDA 12.4 cannot compile for capability 12.0"]);
    assert_eq!(ran.stdout, "-gencode=arch=compute_120,code=sm_120 -gencode=arch=compute_120,code=compute_120\n");
}

#[test]
fn layers_apply_in_order() {
    let project = Project::isolated();
    project.write(
        "cudabuild.toml",
        "[project]\noverlays = ['a']\n[cuda]\ncapabilities = [7.5, 8.0]\n[variants]\nv = ['b']\n",
    );
    project.write("overlays/a.toml", "cuda.capabilities = { add = ['86'] }");
    project.write("overlays/b.toml", "cuda.capabilities = { add = ['9.0'], remove = ['sm_80'] }");
    project.write("other.toml", "cuda.capabilities.add = ['8.9']");
    let arches = |more: &[&str]| {
        project.run(&[&["flags", "--cuda", "12.9", "--json"], more].concat()).ok().json()["arches"].to_string()
    };
    assert_eq!(arches(&[]), r#"["sm_75","sm_80","sm_86","compute_86"]"#);
    assert_eq!(
        arches(&["--overlay", "other.toml", "--variant", "v"]),
        r#"["sm_75","sm_86","sm_90","sm_89","compute_89"]"#
    );
    assert_eq!(arches(&["--set", "cuda.capabilities=Hopper", "--overlay", "no-ptx"]), r#"["sm_90"]"#);
    assert_eq!(arches(&["--capabilities", "70", "--set", "cuda.capabilities=[9.0]"]), r#"["sm_70","compute_70"]"#);
}

#[test]
fn native_asks_the_driver_and_needs_a_gpu() {
    let mut project = Project::isolated();
    project.set("PATH", &project.path("bin").display().to_string());
    project
        .run(&["flags", "--cuda", "12.9", "--capabilities", "native"])
        .fails(2, &["needs a GPU", "--capabilities 8.6"]);
    project.write("bin/nvidia-smi", "#!/bin/sh\necho 8.9; echo 8.6; echo 8.9\n");
    run(std::process::Command::new("chmod").arg("+x").arg(project.path("bin/nvidia-smi"))).ok();
    let flags = project.run(&["flags", "--cuda", "12.9", "--overlay", "native", "--json"]).ok().json();
    assert_eq!(flags["arches"].to_string(), r#"["sm_86","sm_89"]"#);
}
