//! Shared libraries load with the oldest libstdc++ that `host.glibc` implies.

use crate::support::{Project, needs, run};

const SOURCE: &str = include_str!("../cases/new-libstdcxx.cpp");
const STATEFUL: &str = "#include <memory_resource>\nvoid *f() { return std::pmr::get_default_resource(); }\n";

/// The newest version of a family that a file needs.
fn newest(project: &Project, file: &str, family: &str) -> Vec<u32> {
    let listing = run(project.program("readelf").args(["-V", file])).ok().stdout;
    let versions = listing.split_whitespace().filter_map(|word| word.strip_prefix(family));
    versions.filter_map(|version| version.split('.').map(|part| part.parse().ok()).collect()).max().unwrap()
}

#[test]
fn a_library_runs_on_an_older_libstdcxx_and_shares_its_state() {
    needs!("cc", "readelf");
    let project =
        Project::with("12.9", "8.0", "[targets.e]\nkind = 'shared-library'\nsources = ['e.cpp']\nstd = '20'\n");
    project.write("e.cpp", SOURCE);
    project.write("main.c", "void run(void);\nint main() { run(); return 1; }\n");
    assert!(!project.realize(&[]).stderr.contains("GLIBCXX"));
    project.write("realized/libe.so", &project.files("result/lib")["libe.so"]);
    project.write("developed/.keep", "");
    let link = ["develop", "--", "g++", "-std=c++20", "-O2", "-fPIC", "-shared", "e.cpp", "-o", "developed/libe.so"];
    project.run(&link).ok();
    for directory in ["realized", "developed"] {
        let file = format!("{directory}/libe.so");
        assert!(newest(&project, &file, "GLIBCXX_") <= vec![3, 4, 24]);
        assert!(newest(&project, &file, "CXXABI_") <= vec![1, 3, 11]);
        assert!(newest(&project, &file, "GCC_") <= vec![7, 0, 0]);
        // The machine's own libstdc++ is loaded first, as under PyTorch.
        run(project.program("cc").args(["main.c", "-Wl,--no-as-needed", "-l:libstdc++.so.6", &file, "-o", "main"]))
            .ok();
        let said = run(project.program(project.path("main")).env("LD_LIBRARY_PATH", directory).env("LD_BIND_NOW", "1"))
            .ok()
            .stdout;
        assert_eq!(said, "1.5 2.00 3 thrown \"missing\" listed\nterminated\n");
        let symbols = run(project.program("readelf").args(["-sW", &file])).ok().stdout;
        for state in ["_ZSt4cout", "_ZNSt6locale7classicEv", "_ZSt13set_terminatePFvvE", "__terminate_handler"] {
            assert!(symbols.lines().filter(|line| line.contains(state)).all(|line| line.contains(" UND ")), "{state}");
        }
    }
}

#[test]
#[ignore = "downloads another gcc"]
fn no_symbol_that_one_release_exports_by_accident_is_needed() {
    needs!("cc");
    let rest = "[host]\ngcc = '11'\n[targets.e]\nkind = 'shared-library'\nsources = ['e.cpp']\n";
    let project = Project::with("12.9", "8.0", rest);
    project.write("e.cpp", "#include <filesystem>\nbool f() { return std::filesystem::canonical(\".\").empty(); }\n");
    project.write("main.c", "int main() {}");
    project.realize(&[]);
    project.write("libe.so", &project.files("result/lib")["libe.so"]);
    run(project.program("cc").args(["main.c", "-Wl,--no-as-needed", "-l:libstdc++.so.6", "libe.so", "-o", "main"]))
        .ok();
    run(project.program(project.path("main")).env("LD_LIBRARY_PATH", ".").env("LD_BIND_NOW", "1")).ok();
}

#[test]
fn code_that_cannot_meet_the_floor_is_named_with_what_to_set() {
    let project = Project::with("12.9", "8.0", "[targets.p]\nkind = 'shared-library'\nsources = ['p.cpp']\n");
    project.write("p.cpp", STATEFUL);
    let words = ["std::pmr::get_default_resource() needs GLIBCXX_3.4.26", "set glibc = \"2.31\""];
    project.realize(&[]).says(&words);
    project.run(&["develop", "--", "g++", "-fPIC", "-shared", "p.cpp", "-o", "p.so"]).ok().says(&words);
    assert!(!project.realize(&["--set", "host.glibc=2.31"]).stderr.contains("GLIBCXX"));
}
