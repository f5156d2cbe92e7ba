//! Backups during which transactions commit, at every step of the copy.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;

use ferrylog::{Message, Offset, Position, Store};
use ferrylog_simulation::{SimulatedDisk, step_background};
use ferrylog_storage::seams::checkpoint;
use ferrylog_tests::{finish, read_all};

use crate::backup_in_use::{
    MESSAGES, at_every_step, bury, create_a, dead, has_each_message_somewhere, keep_doing,
    keeping_all, keeping_nothing, owner, progress, send, unfinished,
};

/// By name, one comes before the topic `z` and one after it.
pub const OUTPUTS: [&str; 2] = ["a", "zz"];

pub fn create_outputs(store: &Store) {
    OUTPUTS.iter().for_each(|name| _ = store.ensure_topic(name, keeping_all()).unwrap());
}

/// Finishes each of these messages of `z` in a transaction that sends its number to both outputs.
pub fn pass_on(store: &Store, offsets: impl IntoIterator<Item = u64>) {
    let (progress, outputs) = (progress(store, "z"), OUTPUTS.map(|it| store.topic(it).unwrap()));
    for offset in offsets {
        let mut transaction = store.transaction();
        for output in &outputs {
            transaction.append(&output.queues()[0], Message::new(vec![offset as u8; 100]));
        }
        transaction.complete(&progress, Offset(offset)).commit().unwrap();
    }
}

pub fn numbers(store: &Store, topic: &str) -> Vec<u64> {
    let records = store.topic(topic).map_or(Vec::new(), |topic| read_all(&topic.queues()[0]));
    records.iter().map(|record| record.body()[0].into()).collect()
}

/// Whether both outputs have the first so many messages, and just the others are unfinished.
pub fn has_whole_transactions(copy: &Store) -> bool {
    let sent = numbers(copy, "a");
    sent == numbers(copy, "zz")
        && [sent, unfinished(copy, "z")].concat() == Vec::from_iter(0..MESSAGES)
}

fn begin_pipeline(store: &Store) {
    create_outputs(store);
    pass_on(store, [0]);
}

#[test]
fn a_transaction_is_whole_or_absent() {
    let act = |store: &Store| pass_on(store, 1..4);
    at_every_step("/whole", keeping_all(), begin_pipeline, act, has_whole_transactions);
}

#[test]
fn so_it_is_if_a_checkpoint_raises_the_watermarks() {
    let act = |store: &Store| {
        pass_on(store, 1..3);
        checkpoint(store).unwrap();
        pass_on(store, [3]);
    };
    at_every_step("/raised", keeping_all(), begin_pipeline, act, has_whole_transactions);
}

#[test]
fn so_it_is_if_whole_generations_pass_and_retention_follows() {
    let act = |store: &Store| {
        for offset in 1..4 {
            pass_on(store, [offset]);
            checkpoint(store).unwrap();
        }
    };
    at_every_step("/missed", keeping_nothing(), begin_pipeline, act, has_whole_transactions);
}

#[test]
fn so_it_is_with_new_topics_and_with_its_own_topic_deleted() {
    fn act(store: &Store) {
        create_outputs(store);
        pass_on(store, 0..MESSAGES);
    }
    at_every_step("/new", keeping_all(), |_| {}, act, has_whole_transactions);
    let and_delete = |store: &Store| {
        act(store);
        store.delete_topic("z").unwrap();
    };
    at_every_step("/new", keeping_all(), create_outputs, and_delete, has_whole_transactions);
}

#[test]
fn a_send_behind_a_transaction_is_there_if_its_message_is_finished() {
    let act = |store: &Store| {
        pass_on(store, [0]);
        for offset in 1..MESSAGES {
            send(store, "a", offset);
            finish(&progress(store, "z"), [offset]);
        }
    };
    at_every_step("/behind", keeping_all(), create_outputs, act, has_each_message_somewhere);
}

/// Checks the copy for every third step of a backup that the first act can come before. The second
/// comes once the backup has had time to read the first one's commits. Nothing else happens that
/// would force another round.
fn in_two_acts(
    path: &str,
    prepare: fn(&Store),
    acts: [fn(&Store); 2],
    is_right: impl Fn(&Store) -> bool,
) {
    const STEPS_BETWEEN: u64 = 60;
    let copy = format!("{path}-copy");
    for step in (0..).step_by(3) {
        let (disk, (acted, has_acted)) = (SimulatedDisk::new(0), mpsc::channel());
        let store = owner(&disk, path, keeping_all());
        create_outputs(&store);
        prepare(&store);
        let same = (disk.clone(), store.clone());
        disk.interrupt_at(disk.operations() + step, move || {
            let (disk, store) = same;
            acts[0](&store);
            acted.send(()).unwrap();
            disk.interrupt_at(disk.operations() + STEPS_BETWEEN, move || acts[1](&store));
        });
        store.backup(&copy).unwrap();
        disk.interrupt_at(u64::MAX, || {});
        if has_acted.try_recv().is_err() {
            return assert!(step > 50);
        }
        let copy = disk.options().reserve_bytes(0).open(&copy).unwrap();
        assert!(is_right(&copy), "step {step}: {:?}", state(&copy));
    }
}

/// The messages of `z` that are unfinished, that are dead, and that have been passed on.
fn state(copy: &Store) -> [Vec<u64>; 3] {
    [unfinished(copy, "z"), dead(copy), numbers(copy, "a")]
}

#[test]
fn a_transaction_brings_the_plain_completions_and_deaths_before_it() {
    let act = |store: &Store| {
        finish(&progress(store, "z"), [1]);
        bury(&progress(store, "z"), 2, false);
        finish(&progress(store, "z"), [3]);
        pass_on(store, [4]);
    };
    let states = [[vec![1, 2, 3, 4, 5], vec![], vec![0]], [vec![5], vec![2], vec![0, 4]]];
    in_two_acts(
        "/ordered",
        |store| pass_on(store, [0]),
        [act, |_| {}],
        |copy| states.contains(&state(copy)),
    );
}

#[test]
fn a_transaction_brings_the_removal_of_the_letter_that_held_it_back() {
    let act = |store: &Store| {
        progress(store, "z").remove_letter(Offset(0)).unwrap();
        pass_on(store, [1]);
    };
    let prepare = |store: &Store| bury(&progress(store, "z"), 0, true);
    in_two_acts("/freed", prepare, [act, |_| {}], |copy| {
        unfinished(copy, "z").contains(&1) || dead(copy).is_empty()
    });
}

#[test]
fn a_group_that_starts_again_does_not_get_its_earlier_completions() {
    // The messages 2 and 3 share a status file, so that is there again afterwards.
    let seek: fn(&Store) = |store| {
        store.topic("z").unwrap().group("g").unwrap().seek(Position::Earliest).unwrap();
        pass_on(store, [2]);
    };
    let replace: fn(&Store) = |store| {
        store.topic("z").unwrap().delete_group("g").unwrap();
        pass_on(store, [2]);
    };
    let states = [
        [vec![0, 1, 3, 4, 5], vec![], vec![2]],
        [vec![0, 1, 4, 5], vec![], vec![2, 3]],
        [vec![0, 1, 3, 4, 5], vec![], vec![2, 3, 2]],
    ];
    for start_again in [seek, replace] {
        let acts = [|store: &Store| pass_on(store, [3]), start_again];
        in_two_acts(
            "/again",
            |store| pass_on(store, [2]),
            acts,
            |copy| states.contains(&state(copy)),
        );
    }
}

/// Every third message is passed on by plain sends, and the others by transactions. Checkpoints
/// come more often than rounds, each after a pause in which the backup can read the last commits.
#[test]
fn a_busy_pipeline_is_copied_as_of_one_commit() {
    for period in (2..40).step_by(3) {
        let disk = SimulatedDisk::new(0);
        let store = owner(&disk, "/restless", keeping_all().segment_bytes(1 << 20));
        create_outputs(&store);
        let (same, turns, cycle) = (store.clone(), AtomicU64::new(0), 200 / period);
        keep_doing(&disk, period, move || {
            match turns.fetch_add(1, Ordering::Relaxed) % cycle {
                0 => checkpoint(&same).unwrap(),
                turn if turn > cycle / 2 => return,
                _ => {}
            }
            let offset = progress(&same, "z").floor().0;
            same.topic("z").unwrap().queues()[0].append(Message::new("more")).unwrap();
            if offset.is_multiple_of(3) {
                let plain = Message::new(vec![offset as u8]);
                same.topic("a").unwrap().queues()[0].append(plain).unwrap();
                finish(&progress(&same, "z"), [offset]);
            } else {
                pass_on(&same, [offset]);
            }
        });
        let copied = store.backup("/restless-copy");
        disk.interrupt_at(u64::MAX, || {});
        copied.unwrap();

        assert_eq!(disk.options().verify("/restless-copy").unwrap().damage, []);
        let copy = disk.options().reserve_bytes(0).open("/restless-copy").unwrap();
        let progress = progress(&copy, "z");
        let (floor, end) = (progress.floor().0, progress.queue().end().0);
        assert!((floor..end).all(|it| !progress.status(Offset(it)).unwrap().is_finished()));
        let by_transaction = (0..floor).filter(|it| it % 3 != 0).map(|it| it % 256);
        assert_eq!(numbers(&copy, "zz"), Vec::from_iter(by_transaction), "period {period}");
        let sent = numbers(&copy, "a").len() as u64;
        assert!(sent == floor || (sent == floor + 1 && floor.is_multiple_of(3)), "period {period}");
    }
}

#[test]
fn a_backup_at_any_step_of_a_transaction_has_all_of_it_or_none() {
    let mut seen = Vec::new();
    for step in 0.. {
        let disk = SimulatedDisk::new(0);
        let store = owner(&disk, "/midway", keeping_all());
        create_outputs(&store);
        let beside = disk.options().read_only(true).open("/midway").unwrap();
        disk.interrupt_at(disk.operations() + step, move || beside.backup("/midway-copy").unwrap());
        pass_on(&store, 0..2);
        checkpoint(&store).unwrap();
        disk.interrupt_at(u64::MAX, || {});
        let Ok(copy) = disk.options().reserve_bytes(0).create(false).open("/midway-copy") else {
            break;
        };
        assert!(has_whole_transactions(&copy), "step {step}");
        seen.push(numbers(&copy, "a").len());
    }
    seen.dedup();
    assert_eq!(seen, [0, 1, 2]);
}

#[test]
fn a_copy_of_a_crashed_store_has_what_only_its_journal_has_and_changes_nothing() {
    for seed in 0..20 {
        let disk = SimulatedDisk::new(seed);
        let store = owner(&disk, "/crashed", keeping_all());
        create_outputs(&store);
        pass_on(&store, 0..4);
        disk.cut_power();
        drop(store);
        let source = || {
            let files = disk.files().into_iter().filter(|(path, _)| path.starts_with("/crashed"));
            Vec::from_iter(files.map(|(path, _)| (disk.read(&path), path)))
        };
        let before = source();
        disk.options().read_only(true).open("/crashed").unwrap().backup("/restored").unwrap();
        assert!(source() == before);
        let copy = disk.options().reserve_bytes(0).open("/restored").unwrap();
        assert!(has_whole_transactions(&copy) && numbers(&copy, "a").len() == 4, "seed {seed}");
    }
}

/// The owner stands in for release 0.1, under the marker of that release's sample store.
#[test]
fn a_death_holds_back_no_earlier_message_in_a_store_of_format_1() {
    let marker = include_bytes!("../../stores/format-1/store/ferrylog-store");
    for step in 0.. {
        let disk = SimulatedDisk::new(0);
        let store = owner(&disk, "/old", keeping_all());
        create_a(&store);
        disk.write("/old/ferrylog-store", marker);
        let same = store.clone();
        disk.interrupt_at(disk.operations() + step, move || {
            finish(&progress(&same, "z"), 0..3);
            bury(&progress(&same, "z"), 3, true);
            step_background(&same);
        });
        store.backup("/old-copy").unwrap();
        disk.interrupt_at(u64::MAX, || {});
        if dead(&store).is_empty() {
            return assert!(step > 50);
        }
        assert_eq!(disk.read("/old-copy/ferrylog-store").unwrap(), marker);
        let copy = disk.options().reserve_bytes(0).open("/old-copy").unwrap();
        let state = (unfinished(&copy, "z"), dead(&copy));
        let is_alive = |first| state == (Vec::from_iter(first..MESSAGES), vec![]);
        assert!(is_alive(0) || is_alive(3) || state == (vec![4, 5], vec![3]), "step {step}");
    }
}
