use super::*;
use crate::config::{MANIFEST, Project, Selection};
use crate::lock::LockRequest;

const SAXPY: &str = "examples/saxpy";

fn saxpy() -> Lock {
    Lock::read(Path::new(SAXPY)).unwrap().unwrap()
}

#[test]
fn reading_and_writing_changes_no_byte() {
    let copy = tempfile::tempdir().unwrap();
    for example in std::fs::read_dir("examples").unwrap().map(|entry| entry.unwrap().path()) {
        let mut lock = Lock::read(&example).unwrap().unwrap();
        lock.resolutions.reverse();
        lock.tidy();
        lock.write(copy.path()).unwrap();
        let [old, new] = [&example, copy.path()].map(|project| std::fs::read(project.join(FILE)).unwrap());
        assert!(old == new, "{}", example.display());
    }
}

#[test]
fn a_lock_that_cannot_be_used_says_why() {
    let error = |text: &str| Lock::parse(&Text::new(FILE, text)).unwrap_err().to_string();
    assert!(error(r#"{"version": 3, "unknown": 1}"#).contains("has format 3"));
    assert!(error(r#"{"version": 1, "resolutions": ["#).contains("is damaged"));
    let mut lock = saxpy();
    lock.packages.pop_first();
    assert!(error(&serde_json::to_string(&lock).unwrap()).contains("names a package"));
}

#[test]
fn a_merge_conflict_keeps_the_pins_of_both_sides() {
    let project = tempfile::tempdir().unwrap();
    let side = |cuda: &str| {
        let mut lock = saxpy();
        lock.resolutions.truncate(1);
        lock.resolutions[0].cuda = Version::leading(cuda);
        serde_json::to_string_pretty(&lock).unwrap()
    };
    let text =
        format!("<<<<<<< ours\n{}\n||||||| base\n{{}}\n=======\n{}\n>>>>>>> theirs\n", side("12.4"), side("12.6"));
    std::fs::write(project.path().join(FILE), text).unwrap();
    let both = Lock::read_conflicted(project.path()).unwrap();
    assert_eq!(crate::base::list(both.resolutions.iter().map(|one| &one.cuda)), "12.4, 12.6");
    assert!(Lock::read_conflicted(Path::new(SAXPY)).is_none());
}

#[test]
fn a_lock_is_stale_only_when_a_requirement_excludes_it() {
    let project = Project::open(Path::new(SAXPY), MANIFEST).unwrap();
    let locked = &saxpy().resolutions[0];
    for (setting, is_current) in [
        ("project.name=other", true),
        ("cuda.version=*", true),
        ("cuda.capabilities=9.0", true),
        ("targets.*.defines.NEW=1", true),
        ("cuda.version=11.8", false),
        ("cuda.capabilities=3.5", false),
        ("cuda.driver=470", false),
        ("cuda.source=nvidia", false),
        ("host.gcc=8", false),
        ("host.glibc=2.34", false),
        ("libraries.cudnn=9", false),
        ("tools.cmake=*", false),
        ("project.exclude-newer=2024-01-01", false),
    ] {
        let config = project.configure(&Selection { sets: strings![setting], ..Selection::default() }).unwrap();
        let request = LockRequest::new(&config, locked.slot.platform, locked.slot.build);
        assert_eq!(request.is_exactly(locked), is_current, "{setting}");
    }
}
