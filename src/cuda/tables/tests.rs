use std::collections::HashSet;

use super::*;

#[test]
fn every_row_names_its_source() {
    let root = Tables::built_in().unwrap();
    let mut rows: Vec<&Node> = ["gpu", "cuda", "jetpack", "fault", "fingerprint", "ptxas", "trim-nvcc", "trim-gcc"]
        .iter()
        .flat_map(|name| root.section(name).unwrap())
        .collect();
    rows.extend(root.section("library").unwrap().into_iter().flat_map(|library| library.section("rows").unwrap()));
    for row in rows {
        assert!(row.get("source").is_some(), "{}", row.key.origin);
    }
}

#[test]
fn toolkits_only_move_forward() {
    let tables = Tables::load(None).unwrap();
    let rows: Vec<_> = tables.cuda.iter().collect();
    for pair in rows.windows(2) {
        let ((_, old), (version, new)) = (pair[0], pair[1]);
        assert!(old.driver < new.driver && old.floor <= new.floor && old.ptx <= new.ptx, "{version}");
        assert!(old.gcc.bounds().max() <= new.gcc.bounds().max(), "{version}");
    }
    for (version, row) in rows {
        assert!(row.floor <= row.driver && !tables.default_capabilities(version).is_empty(), "{version}");
        assert!(
            row.releases.iter().all(|(release, (nvcc, _))| release.starts_with(version) && nvcc.starts_with(version))
        );
    }
}

#[test]
fn library_rows_agree_with_themselves() {
    let tables = Tables::load(None).unwrap();
    let mut hashes = HashSet::new();
    for (name, library) in &tables.libraries {
        assert!(library.needs.iter().all(|need| tables.libraries.contains_key(need.as_str())), "{name}");
        for row in &library.rows {
            assert!(tables.cuda.keys().any(|cuda| row.cuda.allows(cuda)), "{name} {}", row.versions);
            for release in &row.releases {
                assert_eq!(library.row(release).unwrap().versions, row.versions, "{name} {release}");
            }
            for file in &row.files {
                assert!(file.cuda.bounds().all(|cuda| row.cuda.allows(cuda)) && row.versions.allows(&file.version));
                // Half a hash also catches a copy with one letter changed.
                for half in file.sha256.iter().flat_map(|hash| hash.0.chunks(16)) {
                    assert!(hashes.insert(half), "{} repeats a hash", file.path);
                }
            }
        }
        for cuda in tables.cuda.keys() {
            let defaults: Vec<_> = library.releases().into_iter().filter(|one| library.is_default(one, cuda)).collect();
            assert!(defaults.len() <= 1 && defaults.iter().all(|one| library.row(one).unwrap().cuda.allows(cuda)));
        }
    }
}

#[test]
fn jetpacks_hold_sets_that_work() {
    let tables = Tables::load(None).unwrap();
    for (version, pack) in &tables.jetpacks {
        assert!(
            pack.devices.iter().all(|one| tables.is_jetson(*one) && tables.supports(&pack.cuda, *one)),
            "{version}"
        );
        if let Some(cudnn) = &pack.cudnn {
            let row = tables.libraries["cudnn"].row(cudnn).unwrap();
            assert!(row.cuda.allows(&pack.cuda) && pack.devices.iter().all(|one| row.runs_on(*one)), "{version}");
        }
    }
}

#[test]
fn a_library_opens_its_plugins_and_no_lookalike() {
    let tables = Tables::load(None).unwrap();
    let others = ["libcudnn_engines_precompiled", "libnvrtc", "libnvrtc.alt", "libnvblas"];
    assert_eq!(others.map(|other| tables.opens("libcudnn", other)), [true, true, false, false]);
}

#[test]
fn a_release_that_repeats_an_nvcc_and_a_runtime_renames_neither() {
    let tables = Tables::load(None).unwrap();
    for (nvcc, runtimes, release) in [
        ("12.9.86", &["12.9.37", "12.9.79"][..], "12.9.1"),
        ("13.0.88", &["13.0.88", "13.0.96"], "13.0.2"),
        ("13.0.88", &["13.0.88"], "13.0.1"),
        ("13.0.88", &[], "13.0.1"),
        ("13.1.115", &["13.1.80"], "13.1.1"),
        ("13.1.999", &["13.1.80"], "13.1"),
    ] {
        let found = tables.release_of(&Version::leading(nvcc), |one| runtimes.contains(&one.to_string().as_str()));
        assert_eq!(found.to_string(), release, "{nvcc} {runtimes:?}");
    }
}
