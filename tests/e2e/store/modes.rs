//! Who may read and write a store.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::support::*;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

fn under_umask(project: &Project, umask: &str, arguments: &[&str]) {
    let script = format!("umask {umask}; exec \"$0\" \"$@\"");
    run(project.program("sh").args(["-c", &script, binary()]).args(arguments)).ok();
}

/// Directories and files that their owner may change must be as open to the group. Packages' files are read-only.
#[track_caller]
fn assert_shared(project: &Project) {
    for entry in walkdir::WalkDir::new(project.store.join("v1")).into_iter().flatten() {
        let (path, mode) = (entry.path(), entry.path().symlink_metadata().unwrap().mode());
        assert!((mode >> 3) & 0o7 == (mode >> 6) & 0o7, "{mode:o} {}", path.display());
        assert!(!entry.file_type().is_dir() || mode & 0o2000 != 0, "{mode:o} {}", path.display());
    }
}

#[test]
fn a_store_is_its_owners_alone_until_its_top_is_shared() {
    needs!("gcc");
    let project = Project::isolated();
    project.write("a.c", "int a;");
    under_umask(&project, "022", &["gcc", "-c", "a.c"]);
    let root = project.store.join("v1");
    assert_eq!([&project.store, &root, &project.path("a.o")].map(|path| mode(path) & 0o777), [0o700, 0o700, 0o644]);

    // As the first release left it.
    [&project.store, &root].into_iter().for_each(|path| set_mode(path, 0o755));
    project.run(&["stats"]).ok();
    assert_eq!(mode(&root), 0o700);

    set_mode(&project.store, 0o2775);
    project.run(&["stats"]).ok();
    assert_eq!(mode(&root), 0o2770);
    assert_shared(&project);
}

#[test]
fn a_shared_store_shares_all_that_is_made_in_it_whatever_the_umask() {
    needs!("gcc");
    let project = Project::program_of("int main(void) { return 0; }");
    set_mode(&project.store, 0o770);
    under_umask(&project, "077", &["run"]);
    under_umask(&project, "077", &["gcc", "-c", "main.c"]);
    under_umask(&project, "077", &["wrap", "gcc"]);
    assert_eq!([mode(&project.path("main.o")), mode(&project.path("result")) & 0o777], [0o600, 0o700]);
    assert_shared(&project);
}
