//! The paths of a manifest, and short names for the outputs of sources.

/// The input that a path of the manifest reads from, and the rest of it.
pub fn split_path(written: &str) -> (&str, &str) {
    written.rsplit_once(':').filter(|(name, _)| !name.contains('/')).unwrap_or(("", written))
}

/// For each path, its stem with as much of the path as tells it from the others.
pub fn short_names(paths: &[&str]) -> Vec<String> {
    fn tail(path: &str, depth: usize) -> &str {
        path.rmatch_indices('/').nth(depth).map_or(path, |(at, _)| &path[at + 1..])
    }
    let stems: Vec<&str> = paths.iter().map(|path| path.rsplit_once('.').map_or(*path, |(stem, _)| stem)).collect();
    let mut names: Vec<Option<&str>> = vec![None; paths.len()];
    let deepest = paths.iter().map(|path| path.matches('/').count()).max().unwrap_or(0);
    for (full, depth) in [&stems, paths].into_iter().flat_map(|full| (0..=deepest).map(move |depth| (full, depth))) {
        if names.iter().all(Option::is_some) {
            break;
        }
        let mut counts = std::collections::HashMap::<&str, usize>::new();
        let taken = full.iter().map(|path| tail(path, depth));
        for name in taken.chain(names.iter().flatten().copied()) {
            *counts.entry(name).or_default() += 1;
        }
        for (name, path) in names.iter_mut().zip(full) {
            if name.is_none() && counts[tail(path, depth)] == 1 {
                *name = Some(tail(path, depth));
            }
        }
    }
    names.into_iter().zip(paths).map(|(name, path)| name.unwrap_or(path).to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_only_what_tells_them_apart() {
        assert_eq!(
            short_names(&["p/a/k.cu", "p/b/k.cu", "p/m.cu", "p/u.cu", "p/u.cpp"]),
            ["a/k", "b/k", "m", "u.cu", "u.cpp"]
        );
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn names_never_collide(paths in proptest::collection::btree_set("p/([ap]/){0,2}[kp]\\.(cu|c)", 1..8)) {
            let names = short_names(&paths.iter().map(String::as_str).collect::<Vec<_>>());
            assert_eq!(std::collections::BTreeSet::from_iter(&names).len(), paths.len());
        }
    }
}
