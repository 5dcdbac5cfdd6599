use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::support::*;

#[test]
fn saxpy_builds_and_runs() {
    let project = Project::example("saxpy");
    let Ran { stdout: said, stderr, .. } = project.run(&["run", "--locked"]).ok();
    assert!(!stderr.contains("warning") && said.starts_with("saxpy:"), "{stderr}");
    if said.contains("there is no GPU") {
        skip_for_no_gpu("the kernel was built but not run");
    } else {
        assert!(said.contains("1048576 of 1048576 results are right"), "{said}");
    }
    needs!("readelf");
    let dynamic = run(project.program("readelf").args(["-d", "result/bin/saxpy"])).ok().stdout;
    assert!(!dynamic.contains("PATH") && !dynamic.contains("libstdc++"), "{dynamic}");
}

#[test]
fn cudnn_version_prints_the_locked_version_twice() {
    let project = Project::with_real_cudnn();
    let locked =
        project.run(&["lock", "--check", "--json"]).ok().json()["resolutions"][0]["cudnn"].as_str().unwrap().to_owned();
    let version = locked.rsplit_once('.').unwrap().0;
    assert_eq!(
        project.run(&["run"]).ok().stdout,
        format!("compiled against cuDNN {version}\nrunning with cuDNN {version}\n")
    );
    needs!("readelf");
    let dynamic = run(project.program("readelf").args(["-d", "result/bin/cudnn-version"])).ok().stdout;
    assert!(dynamic.contains("runpath: [$ORIGIN/../lib]"), "{dynamic}");
}

/// The short form leaves out their slowest files too.
pub fn light() -> Vec<&'static str> {
    let modules = match is_long() {
        true => "targets.modules.exclude.add=['candle:src/quantized.cu']",
        false => "targets.modules.sources=['candle:src/{affine,fill,ternary}.cu']",
    };
    let moe = if is_long() { "targets.moe.exclude=[]" } else { "targets.moe.exclude=['candle:src/moe/moe_wmma*']" };
    vec!["--locked", "modules", "moe", "--set", modules, "--set", moe]
}

/// candle's light targets, built and checked once for all the tests that need their digests.
pub fn light_candle() -> &'static BTreeMap<String, String> {
    static RESULT: OnceLock<BTreeMap<String, String>> = OnceLock::new();
    RESULT.get_or_init(build_light_candle)
}

#[test]
fn candle_holds_exactly_what_was_asked_and_travels_through_caches() {
    assert!(light_candle().contains_key("lib/libmoe.a"));
}

fn build_light_candle() -> BTreeMap<String, String> {
    let mut project = Project::example("candle-kernels");
    project.realize(&light());
    let (objects, sources) = if is_long() { (4, 10) } else { (2, 3) };
    let each = |arch: &str| vec![arch.to_owned(); objects];
    assert_eq!(images(&project.path("result/lib/libmoe.a")), ([each("80"), each("90")].concat(), each("90")));
    let modules = project.files("result/ptx/modules");
    assert_eq!(modules.len(), 2 * sources);
    assert!(String::from_utf8_lossy(&modules["compute_90/affine.ptx"]).contains(".target sm_90"));
    crate::caches::each_kind_of_cache_serves_a_new_machine(&mut project, &light());
    project.result()
}

#[test]
fn saxpy_is_on_a_release_with_no_known_bug() {
    let project = Project::example("saxpy");
    project.write("cudabuild.toml", project.text("cudabuild.toml").split("[variants]").next().unwrap());
    std::fs::remove_dir_all(project.path("overlays")).unwrap();
    std::fs::remove_file(project.path("cudabuild.lock")).unwrap();
    assert!(!project.run(&["lock"]).ok().stderr.contains("warning"));
}
