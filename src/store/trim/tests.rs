use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::base::Digest;
use crate::store::{Id, Reads, Record, Root};

/// Bytes that no file system can compress.
fn noise(seed: &str, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

fn age(entry: &Path, hours: u64) {
    os::set_modified(entry, SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
}

fn entry(store: &Store, shelf: Shelf, name: &str, length: usize, hours: u64) -> PathBuf {
    let path = store.path(shelf, name);
    store.write(&path, &noise(name, length)).unwrap();
    age(&path, hours);
    path
}

fn size(entry: &Path) -> u64 {
    entry.metadata().map_or(0, |file| os::disk_size(&file))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::base::seeded() })]

    #[test]
    fn the_least_recently_used_go_and_no_more(
        entries in prop::collection::vec((0..4usize, 1..20_000usize, prop::bool::weighted(0.2)), 0..30),
        limit in 1..200_000u64,
        most in 1..40usize,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let [store, build] = [(); 2].map(|()| Store::open(folder.path()).unwrap());
        build.start_pinning();
        let (mut pinned, mut newest_first) = (Vec::new(), Vec::new());
        for (at, (shelf, length, is_pinned)) in entries.into_iter().enumerate() {
            let path = entry(&store, Shelf::OF_COMPILES[shelf], &at.to_string(), length, 1);
            prop_assert!(!is_pinned || build.claim(&path));
            age(&path, 1 + at as u64);
            if is_pinned { &mut pinned } else { &mut newest_first }.push((size(&path), path));
        }
        let total: u64 = pinned.iter().chain(&newest_first).map(|(size, _)| size).sum();
        prop_assert!(store.tally().written >= total);

        while store.trim(limit, total > limit, most).unwrap().removed > 0 {}
        let mut kept: u64 = pinned.iter().map(|(size, _)| size).sum();
        prop_assert!(pinned.iter().all(|(_, path)| path.exists()));
        for (size, path) in newest_first {
            kept += size;
            prop_assert_eq!(path.exists(), total <= limit || kept <= target(limit));
        }
    }
}

#[test]
fn packages_and_results_neither_count_nor_go() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store")).unwrap();
    let (file, id) = (store.put_bytes(&noise("p", 90_000)).unwrap(), Id { base: Digest::of(""), key: Digest::of("") });
    let record = Record { outputs: [("p".to_owned(), file)].into(), ..Record::default() };
    store.put_record(id, &record, &Reads::default()).unwrap();
    store.put_root(&Root { mark: folder.path().to_owned(), records: vec![id], ..Root::default() }).unwrap();
    let program = store.path(Shelf::Blobs, file.digest);
    age(&program, 9);
    let download = entry(&store, Shelf::Downloads, "package", 90_000, 9);
    let [old, new] = [("old", 2), ("new", 1)].map(|(name, hours)| entry(&store, Shelf::Blobs, name, 20_000, hours));

    Store::keep_within(store.root(), 30_000).unwrap();
    assert_eq!([&program, &download, &old, &new].map(|path| path.exists()), [true, true, false, true]);
    assert_eq!((store.tally().left, store.tally().written, store.roots().unwrap().len()), (Some(size(&new)), 0, 1));
}

#[test]
fn a_long_build_holds_only_its_own_entries_and_only_while_it_runs() {
    let folder = tempfile::tempdir().unwrap();
    let [build, other] = [(); 2].map(|()| Store::open(folder.path()).unwrap());
    build.start_pinning();
    let own = entry(&build, Shelf::Blobs, "own", 50_000, 0);
    let others = entry(&other, Shelf::Blobs, "other", 50_000, 0);
    std::thread::scope(|scope| {
        let collector = scope.spawn(|| Store::keep_within(other.root(), 30_000));
        while other.tally().written > 0 {
            std::thread::sleep(PAUSE);
        }
        let seen = (own.exists(), others.exists(), collector.is_finished());
        drop(build);
        assert_eq!(seen, (true, false, false));
        collector.join().unwrap().unwrap();
    });
    assert!(!own.exists());
}
