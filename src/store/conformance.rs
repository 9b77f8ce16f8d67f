//! The test suite that every back end must pass.

use super::backend::{Batch, Operation, RECORD_OVERHEAD_BYTES, Record, StateStore, Write};
use super::memory::MemoryStore;
use super::sqlite::SqliteStore;
use crate::util::{ids, seeded};
use std::collections::BTreeMap;
use std::path::PathBuf;

const PATHS: [&str; 5] = ["a/1", "a/10", "a/2", "a.b/1", "b/1"];

/// For each owner and path, the value and its expiry time.
type Model = BTreeMap<(String, String), (String, u64)>;

fn run_suite(store: &dyn StateStore) {
    assert_random_operations_match_model(store);
    assert_one_concurrent_swap_succeeds(store);
    assert_eviction_takes_earliest_expiry_first(store);
}

fn assert_random_operations_match_model(store: &dyn StateStore) {
    let (mut model, mut now) = (Model::new(), 1_800_000_000_000);
    seeded::check_property(|random| {
        now += 1;
        let key = (
            random.choose_item(&["x", "y:é"]).to_string(),
            random.choose_item(&PATHS).to_string(),
        );
        let (owner, expires_at, text) = (
            &key.0,
            now + random.generate_below(40) as u64,
            random.generate_text(),
        );
        let current = model
            .get(&key)
            .filter(|(_, expiry)| *expiry > now)
            .map(|(value, _)| value.clone());
        let write = |operation| {
            store
                .write(
                    &Batch::from([(
                        key.clone(),
                        Write {
                            operation,
                            expires_at,
                        },
                    )]),
                    now,
                )
                .unwrap();
        };
        let new_value = match random.generate_below(4) {
            0 => {
                write(Operation::Put(format!("text {text}")));
                Some(format!("text {text}"))
            }
            1 => {
                write(Operation::Increment(-3));
                Some((current.and_then(|value| value.parse().ok()).unwrap_or(0) - 3).to_string())
            }
            2 => {
                write(Operation::Touch);
                model.get(&key).map(|(value, _)| value.clone())
            }
            _ => {
                let expected = [None, Some("other"), current.as_deref()][random.generate_below(3)];
                let record = Record {
                    path: key.1.clone(),
                    value: "7".into(),
                    expires_at,
                };
                let is_swapped = store
                    .compare_and_swap(owner, expected, &record, now)
                    .unwrap();
                assert_eq!(is_swapped, expected == current.as_deref());
                is_swapped.then_some(record.value)
            }
        };
        model.extend(new_value.map(|value| (key.clone(), (value, expires_at))));
        assert_store_matches_model(store, &model, owner, now);
    });
}

fn assert_store_matches_model(store: &dyn StateStore, model: &Model, owner: &str, now: u64) {
    let owned = || model.iter().filter(|((other, _), _)| other == owner);
    let expected = owned()
        .rev()
        .filter(|((_, path), (_, expiry))| path.starts_with("a/") && *expiry > now);
    let expected = expected.map(|((_, path), (value, expiry))| Record {
        path: path.clone(),
        value: value.clone(),
        expires_at: *expiry,
    });
    assert_eq!(
        store
            .list(owner, &("a/".into().."a0".into()), 2, now)
            .unwrap(),
        Vec::from_iter(expected.take(2))
    );
    let bytes: usize = owned()
        .map(|((_, path), (value, _))| RECORD_OVERHEAD_BYTES + path.len() + value.len())
        .sum();
    assert_eq!(
        BTreeMap::from_iter(store.list_usage().unwrap())
            .get(owner)
            .unwrap_or(&0),
        &bytes
    );
}

fn assert_one_concurrent_swap_succeeds(store: &dyn StateStore) {
    let record = Record {
        path: "claim".into(),
        value: String::new(),
        expires_at: 2,
    };
    let success_count = std::thread::scope(|scope| {
        let threads = [(); 8]
            .map(|()| scope.spawn(|| store.compare_and_swap("race", None, &record, 1).unwrap()));
        threads
            .map(|thread| usize::from(thread.join().unwrap()))
            .iter()
            .sum::<usize>()
    });
    assert_eq!(success_count, 1);
}

fn assert_eviction_takes_earliest_expiry_first(store: &dyn StateStore) {
    let build_write = |expires_at| Write {
        operation: Operation::Put("value".into()),
        expires_at,
    };
    let entries = [
        ("old", "d", 1),
        ("old", "b", 5),
        ("old", "a", 6),
        ("other", "a", 5),
    ];
    store
        .write(
            &entries
                .map(|(owner, path, expiry)| ((owner.into(), path.into()), build_write(expiry)))
                .into(),
            0,
        )
        .unwrap();
    let list_paths = |owner| {
        String::from_iter(
            store
                .list(owner, &("a".into().."z".into()), 9, 0)
                .unwrap()
                .into_iter()
                .map(|record| record.path),
        )
    };
    assert_eq!(
        (store.evict("old", 0, 1).unwrap(), list_paths("old")),
        (1, "ba".into())
    );
    assert_eq!(
        (store.evict("old", 1, 1).unwrap(), list_paths("old")),
        (1, "a".into())
    );
    assert_eq!(
        (
            store.evict("old", usize::MAX, 1).unwrap(),
            list_paths("other")
        ),
        (1, "a".into())
    );
    assert!(
        store
            .list_usage()
            .unwrap()
            .iter()
            .all(|(owner, _)| owner != "old")
    );
}

/// Runs `test` with the path of a new directory, which it then deletes.
fn with_directory(test: impl FnOnce(PathBuf)) {
    let directory = std::env::temp_dir().join(ids::generate_id("flybridge-test-"));
    std::fs::create_dir(&directory).unwrap();
    test(directory.clone());
    std::fs::remove_dir_all(directory).unwrap();
}

#[test]
fn memory_store_passes_the_suite() {
    run_suite(&MemoryStore::default());
}

#[test]
fn sqlite_store_passes_the_suite() {
    with_directory(|directory| run_suite(&SqliteStore::new(&directory.join("state.db"))));
}

#[test]
#[cfg(feature = "valkey")]
fn valkey_store_passes_the_suite() {
    struct Server(std::process::Child);
    impl Drop for Server {
        fn drop(&mut self) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
    with_directory(|directory| {
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let mut command = std::process::Command::new("redis-server");
        command.args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--logfile",
            "log",
            "--port",
            &port.to_string(),
        ]);
        let _server = Server(
            command
                .current_dir(directory)
                .spawn()
                .expect("redis-server on the PATH"),
        );
        let store = super::valkey::ValkeyStore::new(&format!("redis://127.0.0.1:{port}")).unwrap();
        let timeout = crate::util::cancel::Cancel::from_timeout(std::time::Duration::from_secs(20));
        while store.list_usage().is_err() {
            timeout.sleep(std::time::Duration::from_millis(10)).unwrap();
        }
        run_suite(&store);
    });
}
