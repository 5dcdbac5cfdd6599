use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::store::{Id, MARK, Reads, Record, Root};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const NOTHING_FITS: Limits = Limits { max_size: Some(0), older_than: None };

struct Fixture {
    store: Store,
    home: tempfile::TempDir,
}

fn last_used_days_ago(entry: &Path, days: u32) {
    File::open(entry).unwrap().set_modified(SystemTime::now() - days * DAY).unwrap();
}

fn id(record: usize) -> Id {
    let key = Digest::of(format!("record {record}"));
    Id { base: key, key }
}

impl Fixture {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        Self { store: Store::open(&home.path().join("store")).unwrap(), home }
    }

    /// An entry of 100 bytes. The collector never reads a blob, so it need not be valid.
    fn blob(&self, name: &str, days: u32) -> PathBuf {
        let path = self.store.path(Shelf::Blobs, Digest::of(name));
        self.store.write(&path, &[0; 100]).unwrap();
        last_used_days_ago(&path, days);
        path
    }

    /// A record and its one output, both a day old.
    fn record(&self, number: usize, output: &str, parts: &[Id]) -> [PathBuf; 2] {
        let file = crate::store::FileRef { digest: Digest::of(output), size: 100, executable: false, private: false };
        let record = Record { outputs: [("out".to_owned(), file)].into(), ..Record::default() };
        self.store.put_record(id(number), &record, &Reads::default()).unwrap();
        self.store.put_parts(id(number).key, parts).unwrap();
        let path = self.store.path(Shelf::Records, id(number).key);
        last_used_days_ago(&path, 1);
        [path, self.blob(output, 1)]
    }

    /// A day-old tree with one file.
    fn tree(&self, name: &str, content: &str) -> PathBuf {
        let mut writer = self.store.new_tree().unwrap();
        writer.add_file(&"file".parse().unwrap(), content.as_bytes(), false).unwrap();
        writer.finish(name).unwrap();
        let path = self.store.path(Shelf::Trees, name);
        last_used_days_ago(&path, 1);
        path
    }

    /// Registers a result, and returns the file whose presence keeps it alive.
    fn result(&self, project: &str, root: Root) -> PathBuf {
        let mark = self.home.path().join(project).join("result").join(MARK);
        crate::base::files::create_parent(&mark).unwrap();
        std::fs::write(&mark, "").unwrap();
        self.store.put_root(&Root { mark: mark.clone(), is_self_contained: true, ..root }).unwrap();
        mark
    }

    fn collect(&self, limits: &Limits) -> Collected {
        self.store.collect(limits).unwrap()
    }
}

#[test]
fn a_size_limit_removes_the_least_recently_used_first() {
    let fixture = Fixture::new();
    let blobs = [2, 4, 1, 3].map(|days| fixture.blob(&days.to_string(), days));
    let each = os::disk_size(&blobs[0].metadata().unwrap());
    let done = fixture.collect(&Limits { max_size: Some(2 * each + each / 2), older_than: None });
    assert_eq!(blobs.map(|blob| blob.exists()), [true, false, true, false]);
    assert_eq!((done.removed, done.freed, done.size), (2, 2 * each, 2 * each));
}

#[test]
fn with_no_limit_recent_compile_entries_stay_unless_all_must_go() {
    let fixture = Fixture::new();
    let entries = [fixture.blob("recent", 29), fixture.blob("old", 31), fixture.tree("unused", "file")];
    fixture.collect(&Limits::default());
    assert_eq!(entries.each_ref().map(|entry| entry.exists()), [true, false, false]);
    assert_eq!(fixture.store.collect_all().unwrap().size, 0);
}

#[test]
fn an_age_limit_removes_only_what_is_older() {
    let fixture = Fixture::new();
    let blobs = [1, 10].map(|days| fixture.blob(&days.to_string(), days));
    fixture.collect(&Limits { max_size: None, older_than: Some(5 * DAY) });
    assert_eq!(blobs.map(|blob| blob.exists()), [true, false]);
}

#[test]
fn what_a_running_build_has_used_stays_until_it_ends() {
    let fixture = Fixture::new();
    let [used, unused] = [fixture.blob("used", 3), fixture.blob("unused", 3)];
    let build = Store::open(&fixture.home.path().join("store")).unwrap();
    assert!(build.claim(&used));
    // The build began two days ago and used the blob one day ago, long before the collector started.
    last_used_days_ago(&build.path(Shelf::Locks, build.scratch.file_name().unwrap().display()), 2);
    last_used_days_ago(&used, 1);
    fixture.collect(&NOTHING_FITS);
    assert!(used.exists() && !unused.exists());
    drop(build);
    fixture.collect(&NOTHING_FITS);
    assert!(!used.exists());
}

#[test]
fn a_use_by_another_user_counts() {
    let fixture = Fixture::new();
    let blob = fixture.blob("shared", 3);
    let note = fixture.store.use_path(&blob);
    fixture.store.write(&note, b"").unwrap();
    fixture.collect(&NOTHING_FITS);
    assert!(blob.exists());
    last_used_days_ago(&note, 1);
    fixture.collect(&NOTHING_FITS);
    assert!(!blob.exists() && !note.exists());
}

#[tokio::test]
async fn a_leased_tree_stays_and_a_shared_file_goes_with_its_last_tree() {
    let fixture = Fixture::new();
    let [leased, other] = ["leased", "other"].map(|name| fixture.tree(name, "the same file"));
    let pooled = || fixture.store.entries(Shelf::Files).unwrap().len();
    let lease = fixture.store.lease_tree(&leased.join("root")).await.unwrap();
    fixture.collect(&NOTHING_FITS);
    assert!(leased.exists() && !other.exists() && pooled() == 1);
    drop(lease);
    assert_eq!(fixture.collect(&NOTHING_FITS).size, 0);
    assert!(!leased.exists() && pooled() == 0);
}

#[test]
fn a_limit_takes_intermediate_steps_and_toolchains_but_not_results() {
    let fixture = Fixture::new();
    let object = fixture.record(0, "object", &[]);
    let program = fixture.record(1, "program", &[id(0)]);
    let [library, toolchain] = ["library", "toolchain"].map(|name| fixture.tree(name, name));
    let root =
        Root { records: vec![id(1)], linked: strings!["library"], toolchain: strings!["toolchain"], ..Root::default() };
    let mark = fixture.result("project", root);
    let left = || [&program[0], &program[1], &library, &object[0], &object[1], &toolchain].map(|path| path.exists());

    fixture.store.collect_all().unwrap();
    assert_eq!(left(), [true; 6]);
    fixture.collect(&NOTHING_FITS);
    assert_eq!(left(), [true, true, true, false, false, false]);
    std::fs::remove_file(mark).unwrap();
    fixture.store.collect_all().unwrap();
    assert_eq!(left(), [false; 6]);
}

const RECORDS: usize = 6;
const TREES: usize = 3;

#[derive(Debug)]
struct ModelRoot {
    exists: bool,
    records: Vec<usize>,
    linked: Vec<usize>,
    toolchain: Vec<usize>,
}

fn some_of(count: usize) -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(0..count, 0..3)
}

fn model_root() -> impl Strategy<Value = ModelRoot> {
    (any::<bool>(), some_of(RECORDS), some_of(TREES), some_of(TREES))
        .prop_map(|(exists, records, linked, toolchain)| ModelRoot { exists, records, linked, toolchain })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::base::seeded() })]

    /// Records share outputs, and their parts may form any graph, cycles included.
    #[test]
    fn nothing_rooted_is_ever_removed(
        graph in prop::collection::vec((0..4usize, some_of(RECORDS)), RECORDS),
        roots in prop::collection::vec(model_root(), 0..4),
        max_size in prop::option::of(0..60_000u64),
        days in prop::option::weighted(0.3, 0..3u32),
    ) {
        let fixture = Fixture::new();
        let ids = |records: &[usize]| records.iter().copied().map(id).collect::<Vec<_>>();
        let names = |trees: &[usize]| trees.iter().map(usize::to_string).collect();
        let mut records = Vec::new();
        for (number, (output, parts)) in graph.iter().enumerate() {
            records.push(fixture.record(number, &output.to_string(), &ids(parts)));
        }
        let trees: Vec<PathBuf> = (0..TREES).map(|tree| fixture.tree(&tree.to_string(), "file")).collect();
        let limits = Limits { max_size, older_than: days.map(|days| days * DAY) };

        let mut rooted = BTreeSet::new();
        for (number, model) in roots.iter().enumerate() {
            let root = Root {
                records: ids(&model.records),
                linked: names(&model.linked),
                toolchain: names(&model.toolchain),
                ..Root::default()
            };
            let mark = fixture.result(&number.to_string(), root);
            if !model.exists {
                std::fs::remove_file(mark).unwrap();
                continue;
            }
            let mut reached = BTreeSet::from_iter(model.records.clone());
            if limits.is_empty() {
                for _ in 0..RECORDS {
                    reached.extend(reached.clone().into_iter().flat_map(|record| graph[record].1.clone()));
                }
                rooted.extend(model.toolchain.iter().map(|tree| &trees[*tree]));
            }
            rooted.extend(model.linked.iter().map(|tree| &trees[*tree]));
            rooted.extend(reached.into_iter().flat_map(|record| &records[record]));
        }

        let done = if limits.is_empty() { fixture.store.collect_all().unwrap() } else { fixture.collect(&limits) };
        let must_be_minimal = limits.is_empty() || max_size.is_some_and(|most| done.size > most);
        for entry in records.iter().flatten().chain(&trees) {
            if rooted.contains(entry) {
                prop_assert!(entry.exists(), "{} was removed", entry.display());
            } else if must_be_minimal {
                prop_assert!(!entry.exists(), "{} was kept", entry.display());
            }
        }
    }
}

#[test]
fn a_store_opens_while_it_is_collected() {
    let folder = tempfile::tempdir().unwrap();
    let collector = Store::open(folder.path()).unwrap();
    std::thread::scope(|scope| {
        let opener = scope.spawn(|| (0..2000).try_for_each(|_| Store::open(folder.path()).map(drop)));
        while !opener.is_finished() {
            collector.sweep_leftovers(&[], SystemTime::now()).unwrap();
        }
        opener.join().unwrap().unwrap();
    });
}

#[test]
fn nothing_is_claimed_while_the_collector_holds_the_gate() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let gate = File::open(store.root().join("gate")).unwrap();
    assert!(gate.metadata().unwrap().is_file(), "NFS does not share a directory's lock");
    store.discard_if(&store.path(Shelf::Blobs, "any"), || {
        assert!(gate.try_lock_shared().is_err());
        false
    });
    gate.try_lock().unwrap();
}
