use super::*;
use crate::config::{Location, Source};

/// Configures a project that has these overlays in `overlays/`.
fn configure(manifest: &str, overlays: &[(&str, &str)], selection: &Selection) -> Result<Config> {
    let root = tempfile::tempdir()?;
    std::fs::write(root.path().join(MANIFEST), manifest)?;
    std::fs::create_dir(root.path().join("overlays"))?;
    for (name, text) in overlays {
        std::fs::write(root.path().join(format!("overlays/{name}.toml")), text)?;
    }
    Project::open(root.path(), MANIFEST)?.configure(selection)
}

fn with_sets(manifest: &str, sets: &[&str]) -> Config {
    let sets = sets.iter().map(ToString::to_string).collect();
    configure(manifest, &[], &Selection { sets, ..Selection::default() }).unwrap()
}

#[test]
fn layers_apply_from_the_manifest_to_the_command_line() {
    let manifest = "project.overlays = ['always']\nvariants.v = ['first', 'second']\n\
                    targets.t = { kind = 'object', link-flags = ['manifest'] }";
    let names = ["always", "first", "second", "asked"];
    let texts = names.map(|name| format!("targets.t.link-flags.add = ['{name}']"));
    let overlays: Vec<(&str, &str)> = names.into_iter().zip(texts.iter().map(String::as_str)).collect();
    let selection = Selection {
        variant: Some("v".to_owned()),
        overlays: strings!["asked"],
        sets: strings!["targets.t.link-flags.add=['set']"],
        ..Selection::default()
    };
    let config = configure(manifest, &overlays, &selection).unwrap();
    assert_eq!(config.targets["t"].link_flags, ["manifest", "always", "first", "second", "asked", "set"]);
}

#[test]
fn a_list_is_edited_or_replaced() {
    let manifest = "targets.t = { kind = 'object', link-flags = ['a', 'b', 'a'] }";
    let cases: [(&[&str], &[&str]); 4] = [
        (&["{ remove = ['a', 'absent'] }"], &["b"]),
        (&["{ add = ['a'], remove = ['a'] }"], &["b", "a"]),
        (&["{ add = ['c'] }", "['z']"], &["z"]),
        (&["[]", "{ add = ['c'] }"], &["c"]),
    ];
    for (values, expected) in cases {
        let sets: Vec<String> = values.iter().map(|value| format!("targets.t.link-flags={value}")).collect();
        let config = configure(manifest, &[], &Selection { sets, ..Selection::default() }).unwrap();
        assert_eq!(config.targets["t"].link_flags, expected, "{values:?}");
    }
}

#[test]
fn a_target_wins_over_the_wildcard_of_its_own_layer_only() {
    let manifest = "[targets]\n'*' = { kind = 'object', std = 14 }\nown = { std = 17 }\nplain = {}";
    let standards = |config: Config| ["own", "plain"].map(|name| config.targets[name].std.clone().unwrap());
    assert_eq!(standards(with_sets(manifest, &[])), ["c++17", "c++14"]);
    assert_eq!(standards(with_sets(manifest, &["targets.*.std=20"])), ["c++20", "c++20"]);
}

#[test]
fn a_new_location_replaces_an_entry_and_a_version_merges_into_it() {
    let manifest = "inputs.i = { git = 'repo', tag = 'v1' }\nlibraries.cudnn = { source = 'nvidia', static = true }";
    let config = with_sets(manifest, &["inputs.i.path=here", "libraries.cudnn=9"]);
    assert_eq!(config.inputs["i"].location, Location::Path("here".to_owned()));
    let cudnn = &config.libraries["cudnn"];
    assert!(cudnn.is_static && *cudnn.source == Source::Nvidia && cudnn.version.to_string() == "9");
    assert!(!with_sets(manifest, &["libraries.cudnn.source=pypi"]).libraries["cudnn"].is_static);
}

#[test]
fn a_projects_overlay_hides_the_built_in_one_and_cannot_nest() {
    let selection = Selection { overlays: strings!["cuda12"], ..Selection::default() };
    let cuda = |overlays| configure("", overlays, &selection).map(|config| config.cuda.to_string());
    assert_eq!(cuda(&[]).unwrap(), "12");
    assert_eq!(cuda(&[("cuda12", "cuda.version = '12.4'")]).unwrap(), "12.4");
    assert!(cuda(&[("cuda12", "project.overlays = ['debug']")]).is_err());
}
