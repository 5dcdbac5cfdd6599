//! `max-cache-size`, and what `store gc` keeps of the launcher's entries.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::support::*;

/// The disk blocks of the compile entries. A file that goes while they are counted is left out.
fn size(project: &Project) -> u64 {
    let shelves = ["blobs", "records", "reads", "projects"].map(|shelf| project.store.join("v1").join(shelf));
    let entries: Vec<_> = shelves.iter().flat_map(fs::read_dir).flatten().flatten().collect();
    entries.iter().filter_map(|entry| Some(entry.metadata().ok()?.blocks() * 512)).sum()
}

/// A source whose object holds a text that is its own, and that packs to three quarters of `length`.
fn write_source(project: &Project, name: &str, length: usize) -> String {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut bytes);
    let text: String = bytes.iter().map(|byte| char::from(b'@' + byte % 63).to_string().replace('\\', "0")).collect();
    project.write(format!("{name}.c"), format!("const char {name}[] = \"{text}\";"));
    text
}

fn compile(project: &Project, name: &str) {
    assert_eq!(project.run(&["gcc", "-c", &format!("{name}.c")]).ok().stderr, "");
}

fn is_hit(project: &Project, name: &str) -> bool {
    project.run(&["stats", "--zero"]).ok();
    compile(project, name);
    project.run(&["stats", "--json"]).ok().json()["hits"] == 1
}

fn age(project: &Project, when: &str) {
    run(project.program("find").arg(&project.store).args(["-exec", "touch", "-d", when, "{}", "+"])).ok();
}

#[test]
fn sixteen_callers_write_four_times_the_limit_and_stay_near_it() {
    needs!("gcc");
    const LIMIT: u64 = 2 << 20;
    const EACH: u64 = 12;
    let mut project = Project::isolated();
    project.set("CUDABUILD_MAX_CACHE_SIZE", "2M");
    let (is_done, most) = (AtomicBool::new(false), AtomicU64::new(0));
    let caller = |caller: u64| {
        // The last two come again, and may be hits, or lose their entries at any moment.
        for number in (0..EACH).chain([EACH - 1, EACH - 2]) {
            let name = format!("s{caller}_{number}");
            let text = write_source(&project, &name, 40_000);
            compile(&project, &name);
            let object = project.path(format!("{name}.o"));
            assert!(memchr::memmem::find(&fs::read(&object).unwrap(), text.as_bytes()).is_some(), "{name}");
            fs::remove_file(object).unwrap();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                most.fetch_max(size(&project), Relaxed);
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        });
        let callers = Vec::from_iter((0..16).map(|number| scope.spawn(move || caller(number))));
        let outcomes = Vec::from_iter(callers.into_iter().map(|caller| caller.join()));
        is_done.store(true, Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    assert!(most.load(Relaxed) <= LIMIT + LIMIT / 10, "{most:?}");
    eventually(|| (size(&project) <= LIMIT).then_some(()));
    assert!(size(&project) >= LIMIT - LIMIT / 10, "{}", size(&project));
    let entry = size(&project) / fs::read_dir(project.store.join("v1/blobs")).unwrap().count() as u64;
    assert!(16 * EACH * entry >= 4 * LIMIT, "{entry}");
    assert_eq!(project.run(&["stats", "--json"]).ok().json()["passed"], 0);
    project.run(&["store", "verify"]).ok();
}

#[test]
fn a_build_that_is_larger_than_the_limit_keeps_what_it_needs() {
    let mut project = Project::with("12.9", "8.0", "[targets.p]\nkind = 'executable'\nsources = ['*.c']\n");
    project.set("CUDABUILD_MAX_CACHE_SIZE", "50K");
    project.write("main.c", "int main(void) { return 0; }");
    for length in [100_001, 100_000] {
        (0..8).for_each(|number| drop(write_source(&project, &format!("s{number}"), length)));
        let built = project.realize(&[]);
        assert!(built.ran("compile") >= 8 && !built.stderr.contains("Restarting"), "{}", built.stderr);
    }
    // The result's program and objects stay, which pack to 1.2 MB, and the first build's go.
    eventually(|| (size(&project) < 1_500_000).then_some(()));
    fs::remove_dir_all(project.path("result")).unwrap();
    assert_eq!(project.realize(&[]).ran(""), 0);
}

#[test]
fn entries_that_were_never_counted_are_found() {
    needs!("gcc", "find");
    let mut project = Project::isolated();
    project.set("CUDABUILD_MAX_CACHE_SIZE", "1M");
    write_source(&project, "a", 100);
    compile(&project, "a");
    // As an earlier release would write them: into a store with no count, and into one that it shares.
    for has_count in [false, true] {
        let stray = project.store.join("v1/blobs").join("0".repeat(64));
        fs::write(&stray, write_source(&project, "stray", 2 << 20)).unwrap();
        age(&project, if has_count { "2 days ago" } else { "1 hour ago" });
        if !has_count {
            let _ = fs::remove_file(project.store.join("v1/size-1.json"));
        }
        compile(&project, "a");
        eventually(|| (!stray.exists() && !project.store.join("v1/collector").exists()).then_some(()));
        assert!(is_hit(&project, "a"));
    }
}

#[test]
fn gc_keeps_what_was_used_in_the_last_thirty_days() {
    needs!("gcc", "find");
    let mut project = Project::isolated();
    project.set("CUDABUILD_MAX_CACHE_SIZE", "0");
    for name in ["used", "unused"] {
        write_source(&project, name, 100);
        compile(&project, name);
    }
    age(&project, "31 days ago");
    compile(&project, "used");
    project.run(&["store", "gc"]).ok();
    assert_eq!(["used", "unused"].map(|name| is_hit(&project, name)), [true, false]);
    age(&project, "1 minute ago");
    project.run(&["store", "gc", "--all"]).ok();
    assert_eq!(size(&project), 0);
}

#[test]
fn the_limit_is_a_size_from_the_variable_or_the_configuration() {
    let mut project = Project::isolated();
    let limit = |project: &Project| project.run(&["store", "info", "--json"]).ok().json()["max_cache_size"].as_u64();
    assert_eq!(limit(&project), Some(20 << 30));
    for (text, bytes) in [("'2M'", 2 << 20), ("0", 0)] {
        project.configure(&format!("max-cache-size = {text}"));
        assert_eq!(limit(&project), Some(bytes));
    }
    project.configure("max-cache-size = 'plenty'");
    project.run(&["store", "info"]).fails(2, &["config.toml:2", "max-cache-size", "20G"]);
    project.set("CUDABUILD_MAX_CACHE_SIZE", "-1");
    project.run(&["store", "info"]).fails(2, &["CUDABUILD_MAX_CACHE_SIZE cannot be `-1`"]);
    project.set("CUDABUILD_MAX_CACHE_SIZE", "1K");
    assert_eq!(limit(&project), Some(1024));
}
