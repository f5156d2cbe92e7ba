//! Backups, read-only stores and `verify` beside a pipeline that runs on real threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use ferrylog::{Message, Offset, Store, StoreOptions};
use ferrylog_storage::seams::checkpoint;
use ferrylog_tests::{SMALL_SEGMENT, finish, unsynced, until};

const QUEUES: usize = 2;
const LOOKS: usize = 20;
const OUTPUTS: [&str; 2] = ["a", "zz"];

/// Each turn finishes one message plainly, and the next in a transaction that sends to both outputs.
fn run_queue(
    store: &Store,
    progress: &ferrylog_storage::Progress,
    queue: usize,
    stop: &AtomicBool,
) {
    let outputs = OUTPUTS.map(|name| store.topic(name).unwrap());
    while !stop.load(Ordering::Relaxed) {
        let send = || progress.queue().append(Message::new(vec![0; 200])).unwrap().offset;
        let (plain, offset) = (send(), send());
        finish(progress, [plain.0]);
        let mut transaction = store.transaction();
        for output in &outputs {
            transaction.append(&output.queues()[queue], Message::new(vec![0; 200]));
        }
        transaction.complete(progress, offset).commit().unwrap();
    }
}

fn end(store: &Store, topic: &str, queue: usize) -> u64 {
    store.topic(topic).unwrap().queues()[queue].end().0
}

/// Runs `look` again and again, with more transactions before each.
fn beside_a_pipeline(look: impl Fn(&Store) + Send) {
    let (dir, stop) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
    let store = Store::open(&dir).unwrap();
    let options = unsynced().queues(QUEUES as u32).segment_bytes(SMALL_SEGMENT);
    store.ensure_topic("in", options.keep_for(Duration::ZERO)).unwrap();
    OUTPUTS.iter().for_each(|name| _ = store.ensure_topic(name, options).unwrap());
    let progress = store.claim_group("in", "g").unwrap().open().unwrap();
    thread::scope(|scope| {
        let (store, stop) = (&store, &stop);
        for (queue, progress) in progress.iter().enumerate() {
            scope.spawn(move || run_queue(store, progress, queue, stop));
        }
        let has_passed = |mark| end(store, "a", 0) > mark || stop.load(Ordering::Relaxed);
        scope.spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                let mark = end(store, "a", 0) + 50;
                until(|| has_passed(mark));
                checkpoint(store).unwrap();
            }
        });
        let looks = scope.spawn(move || {
            for _ in 0..LOOKS {
                let mark = end(store, "a", 0) + 10;
                until(|| has_passed(mark));
                look(store);
            }
        });
        let looked = looks.join();
        stop.store(true, Ordering::Relaxed);
        looked.unwrap();
    });
}

#[test]
fn a_backup_of_a_running_pipeline_forwards_each_message_once() {
    beside_a_pipeline(|store| {
        let (dir, before) = (tempfile::tempdir().unwrap(), end(store, "a", 0));
        store.backup(&dir).unwrap();
        assert_eq!(StoreOptions::new().verify(&dir).unwrap().damage, []);
        let copy = StoreOptions::new().reserve_bytes(0).open(&dir).unwrap();
        assert!(end(&copy, "a", 0) >= before);
        for (queue, progress) in
            copy.claim_group("in", "g").unwrap().open().unwrap().iter().enumerate()
        {
            let (floor, last) = (progress.floor().0, progress.queue().end().0);
            assert_eq!(OUTPUTS.map(|topic| end(&copy, topic, queue)), [floor / 2; 2]);
            assert!((floor..last).all(|it| !progress.status(Offset(it)).unwrap().is_finished()));
        }
    });
}

#[test]
fn a_reader_beside_a_running_pipeline_sees_whole_transactions_and_no_damage() {
    beside_a_pipeline(|store| {
        for _ in 0..10 {
            let before = end(store, "a", 0);
            let beside = StoreOptions::new().read_only(true).open(store.path()).unwrap();
            assert!(beside.recovery().damage.is_empty(), "{:?}", beside.recovery().damage);
            assert!(end(&beside, "a", 0) >= before);
            (0..QUEUES).for_each(|it| assert_eq!(end(&beside, "a", it), end(&beside, "zz", it)));
        }
        assert_eq!(StoreOptions::new().verify(store.path()).unwrap().damage, []);
    });
}
