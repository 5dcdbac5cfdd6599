//! What goes into a source distribution.

use super::*;

/// Its files, from its top. `has_git` says whether git is on `PATH`.
fn packed(project: &Project, has_git: bool) -> BTreeMap<String, String> {
    let mut command = project.command(&["__pip", "sdist", "--", ".."]);
    let name = run(if has_git { &mut command } else { command.env("PATH", "/nonexistent") }).ok().stdout;
    let file = std::fs::File::open(project.path("..").join(name.trim())).unwrap();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(file));
    let read = |entry: tar::Entry<_>| {
        let name = entry.path().unwrap().to_str().unwrap().split_once('/').unwrap().1.to_owned();
        (name, std::io::read_to_string(entry).unwrap())
    };
    archive.entries().unwrap().map(|entry| read(entry.unwrap())).collect()
}

#[test]
fn what_git_ignores_is_never_packed() {
    needs!("git");
    let project = Project::with("12.9", "8.0", "");
    project.write("pyproject.toml", "[project]\nname = 'p'\nversion = '1'\n");
    project.write(".gitignore", "*.pem\n!public.pem\n/private/\nLICENSE\n");
    project.write("nested/.gitignore", "token\n");
    for path in ["public.pem", "LICENSE", "nested/k.cu"] {
        project.write(path, "public");
    }
    for path in ["a.pem", "private/key", "nested/token"] {
        project.write(path, "secret");
    }
    for (target, link) in [("private", "linked"), ("a.pem", "alias"), ("nested", "again"), ("..", "nested/up")] {
        std::os::unix::fs::symlink(target, project.path(link)).unwrap();
    }
    let check = |has_git| {
        let files = packed(&project, has_git);
        let with = |text: &str| Vec::from_iter(files.iter().filter(|(_, own)| *own == text).map(|(name, _)| name));
        assert_eq!(with("secret"), [""; 0]);
        assert_eq!(with("public"), ["LICENSE", "again/k.cu", "nested/k.cu", "public.pem"]);
        assert!(files["PKG-INFO"].contains("\nDynamic: Requires-Dist\n"));
    };
    check(true);
    let top = project.root.file_name().unwrap().to_str().unwrap();
    let script = "git -C nested init -q; git -C nested add .; git -C nested commit -qm first; git rm -qrf --cached .; \
        echo local >.git/info/exclude; echo own >.git/own; git config core.excludesFile .git/own";
    git(&project, &format!("'{top}'"), script);
    for path in ["local", "own"] {
        project.write(path, "secret");
    }
    check(true);
    check(false);
}
