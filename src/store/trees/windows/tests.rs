use super::*;
use crate::store::windows_names::Names;

/// A text that starts with `>` is a link's target.
fn as_on_windows(store: &Store, entries: &[(&str, &str)]) -> Result<PathBuf> {
    let mut tree = TreeWriter { names: Some(Names::default()), ..store.new_tree()? };
    for (path, text) in entries {
        match text.strip_prefix('>') {
            Some(target) => tree.add_link(&path.parse()?, target)?,
            None => drop(tree.add_file(&path.parse()?, text.as_bytes(), false)?),
        }
    }
    tree.finish("tree")
}

fn contents(root: &Path) -> String {
    let entries = walkdir::WalkDir::new(root).sort_by_file_name().into_iter().flatten();
    let shown = entries.filter(|entry| !entry.file_type().is_dir()).map(|entry| {
        assert!(!entry.path_is_symlink());
        let text = std::fs::read_to_string(entry.path()).unwrap();
        format!("{}={text}", entry.path().strip_prefix(root).unwrap().display())
    });
    crate::base::list(shown)
}

#[test]
fn on_windows_links_become_files() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let entries = [
        ("a", ">lib64/k.so"),
        ("lib/k.so", ">k.so.1"),
        ("lib/k.so.1", "1"),
        ("lib/self", ">."),
        ("lib-old/x", "2"),
        ("lib64", ">lib"),
        ("loop", ">loop"),
        ("nowhere", ">gone"),
    ];
    let root = as_on_windows(&store, &entries).unwrap();
    assert_eq!(
        contents(&root),
        "a=1, lib/k.so=1, lib/k.so.1=1, lib/self/k.so=1, lib/self/k.so.1=1, lib-old/x=2, lib64/k.so=1, lib64/k.so.1=1"
    );
    assert!(store.verify(false).unwrap().1.is_empty());
    assert_eq!(store.original(&root).unwrap().iter().filter(|(_, entry, _)| is_link(entry)).count(), 6);
    assert!(as_on_windows(&store, &[("d/up", ">.."), ("out", ">d/up/..")]).is_err());
}

#[test]
fn on_windows_a_file_with_no_name_is_still_part_of_its_package() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let entries = [(r"..\x", "1"), ("README", "2"), ("aux.h", "3"), ("readme", "4"), ("to", ">readme")];
    let root = as_on_windows(&store, &entries).unwrap();
    assert_eq!(contents(&root), "README=2, to=4");
    assert!(store.verify(false).unwrap().1.is_empty());
    for ((path, text), (found, entry, place)) in entries.iter().zip(store.original(&root).unwrap()) {
        assert_eq!(found.as_str(), *path);
        assert!(is_link(&entry) || std::fs::read_to_string(place).unwrap() == *text);
    }
}
