//! Backups of a pipeline whose groups leave one segment after another, and remove its status file.

use std::sync::atomic::{AtomicUsize, Ordering};

use ferrylog::{Message, Offset, Position, Store};
use ferrylog_simulation::{SimulatedDisk, step_background};
use ferrylog_storage::Progress;
use ferrylog_tests::finish;

use crate::backup_in_use::{at_every_step, keep_doing, keeping_all, progress, unfinished};
use crate::backup_transactions::{create_outputs, numbers, pass_on};

const QUEUES: usize = 8;
/// Two of them fill a segment.
const MESSAGES: u64 = 40;

/// Finishes the next three messages, and leaves it to the flusher to remove their status files.
/// Those that `is_plain` picks are dropped, and a transaction passes on each of the others.
fn advance(store: &Store, progress: &Progress, queue: usize, is_plain: fn(u64) -> bool) {
    let (output, floor) = (store.topic("out").unwrap(), progress.floor().0);
    for offset in floor..MESSAGES.min(floor + 3) {
        if is_plain(offset) {
            finish(progress, [offset]);
        } else {
            let mut transaction = store.transaction();
            transaction.append(&output.queues()[queue], Message::new("passed"));
            transaction.complete(progress, Offset(offset)).commit().unwrap();
        }
    }
    step_background(store);
}

#[test]
fn a_pipeline_is_copied_while_it_keeps_removing_status_files() {
    let mixes: [fn(u64) -> bool; 2] = [|_| false, |offset| offset % 3 == 0];
    for is_plain in mixes {
        let disk = SimulatedDisk::new(0);
        let store = disk.options().reserve_bytes(0).open("/rolling").unwrap();
        let topic = |name| store.ensure_topic(name, keeping_all().queues(QUEUES as u32)).unwrap();
        let [input, _] = ["in", "out"].map(topic);
        let ledgers = store.claim_group("in", "g").unwrap().open().unwrap();
        for (number, queue) in input.queues().iter().enumerate() {
            (0..MESSAGES).for_each(|_| _ = queue.append(Message::new(vec![0; 25_000])).unwrap());
            advance(&store, &ledgers[number], number, is_plain);
        }
        let (same, turns) = (store.clone(), AtomicUsize::new(0));
        keep_doing(&disk, 150, move || {
            let queue = turns.fetch_add(1, Ordering::Relaxed) % QUEUES;
            advance(&same, &ledgers[queue], queue, is_plain);
        });
        let copied = store.backup("/rolling-copy");
        disk.interrupt_at(u64::MAX, || {});
        copied.unwrap();

        assert_eq!(disk.options().verify("/rolling-copy").unwrap().damage, []);
        let copy = disk.options().reserve_bytes(0).open("/rolling-copy").unwrap();
        let output = copy.topic("out").unwrap();
        let ledgers = copy.claim_group("in", "g").unwrap().open().unwrap();
        for (progress, output) in ledgers.iter().zip(output.queues()) {
            let floor = progress.floor().0;
            assert!(floor < MESSAGES / 2, "no round has ended until the pipeline was at {floor}");
            assert!(
                (floor..MESSAGES).all(|it| !progress.status(Offset(it)).unwrap().is_finished())
            );
            assert_eq!(output.end().0, (0..floor).filter(|&it| !is_plain(it)).count() as u64);
        }
    }
}

fn begin_pipeline(store: &Store) {
    create_outputs(store);
    pass_on(store, [0]);
}

#[test]
fn a_plain_completion_that_only_a_removed_file_had_is_not_left_out() {
    let act = |store: &Store| {
        finish(&progress(store, "z"), 1..4);
        step_background(store);
        pass_on(store, [4]);
    };
    at_every_step("/left", keeping_all(), begin_pipeline, act, |copy| {
        let state = (unfinished(copy, "z"), numbers(copy, "a"));
        state == (vec![5], vec![0, 4]) || (state.1 == [0] && state.0.ends_with(&[4, 5]))
    });
}

#[test]
fn a_seek_does_not_pass_for_the_removal_of_finished_files() {
    let act = |store: &Store| {
        store.topic("z").unwrap().group("g").unwrap().seek(Position::Latest).unwrap();
        store.topic("z").unwrap().queues()[0].append(Message::new(vec![6])).unwrap();
        pass_on(store, [6]);
    };
    at_every_step("/skipped", keeping_all(), begin_pipeline, act, |copy| {
        numbers(copy, "a") == [0] || unfinished(copy, "z").is_empty()
    });
}
