use crate::support::*;

/// Each folder of `src/` may import only from those before it.
const LAYERS: &[&str] = &[
    "base", "cuda", "config", "inspect", "store", "remote", "cache", "fetch", "lock", "exec", "plan", "realize",
    "develop", "nix", "cli",
];

#[test]
fn imports_point_one_way() {
    for folder in std::fs::read_dir(repository().join("src")).unwrap().flatten().filter(|entry| entry.path().is_dir()) {
        let at = LAYERS.iter().position(|layer| folder.file_name() == *layer).expect("a folder that is not in LAYERS");
        for file in
            walkdir::WalkDir::new(folder.path()).into_iter().flatten().filter(|entry| entry.file_type().is_file())
        {
            let text = std::fs::read_to_string(file.path()).unwrap();
            for later in &LAYERS[at + 1..] {
                assert!(!text.contains(&format!("crate::{later}::")), "{} imports {later}", file.path().display());
            }
        }
    }
}
