//! Backups during which groups make progress, at every step of the copy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrylog::{Error, Message, Offset, Position, Store, TopicOptions, WhenFull};
use ferrylog_simulation::{SimulatedDisk, step_background};
use ferrylog_storage::{Progress, Verdict};
use ferrylog_tests::{SMALL_SEGMENT, finish, read_all, unsynced};

pub const MESSAGES: u64 = 6;

pub fn progress(store: &Store, topic: &str) -> Progress {
    store.claim_group(topic, "g").unwrap().open().unwrap().remove(0)
}

/// Two messages fill a segment.
pub fn send(store: &Store, topic: &str, number: u64) {
    let topic = store.topic_or_create(topic, keeping_nothing()).unwrap();
    topic.queues()[0].append(Message::new(vec![number as u8; 25_000]).key("k")).unwrap();
}

pub fn keeping_nothing() -> TopicOptions {
    unsynced().segment_bytes(SMALL_SEGMENT).keep_for(Duration::ZERO)
}

pub fn bury(progress: &Progress, offset: u64, holds: bool) {
    let record = progress.queue().reader(Offset(offset)).read().unwrap().unwrap();
    progress.bury(&record, &Verdict::new(1, "no").holding(holds)).unwrap();
}

/// Passes on all that is unfinished, as a handler would.
fn forward(store: &Store, from: &str, to: &str) {
    let progress = progress(store, from);
    for offset in progress.floor().0..progress.queue().end().0 {
        send(store, to, offset);
        finish(&progress, [offset]);
    }
}

/// The numbers of the messages that a topic's group has yet to finish.
pub fn unfinished(store: &Store, topic: &str) -> Vec<u64> {
    if store.topic(topic).is_err() {
        return Vec::new();
    }
    let progress = progress(store, topic);
    let mut records = read_all(progress.queue());
    records.retain(|record| !progress.status(record.offset()).unwrap().is_finished());
    records.iter().map(|record| record.body()[0].into()).collect()
}

pub fn dead(store: &Store) -> Vec<u64> {
    progress(store, "z").dead_letters().map(|letter| letter.unwrap().record.offset().0).collect()
}

/// A store whose topic `z` has a group and [`MESSAGES`] messages.
pub fn owner(disk: &SimulatedDisk, path: &str, options: TopicOptions) -> Store {
    let store = disk.options().reserve_bytes(0).open(path).unwrap();
    store.ensure_topic("z", options).unwrap();
    progress(&store, "z");
    (0..MESSAGES).for_each(|number| send(&store, "z", number));
    store
}

/// Checks the copy once for each step of a backup that `act` can come before.
pub fn at_every_step(
    path: &str,
    options: TopicOptions,
    prepare: fn(&Store),
    act: fn(&Store),
    is_right: impl Fn(&Store) -> bool,
) {
    for step in 0.. {
        let (disk, copy) = (SimulatedDisk::new(0), format!("{path}-copy"));
        let (store, has_acted) = (owner(&disk, path, options), Arc::new(AtomicBool::new(false)));
        prepare(&store);
        let beside = disk.options().read_only(true).open(path).unwrap();
        let (same, acted) = (store.clone(), has_acted.clone());
        disk.interrupt_at(disk.operations() + step, move || {
            act(&same);
            step_background(&same);
            acted.store(true, Ordering::Relaxed);
        });
        beside.backup(&copy).unwrap();
        disk.interrupt_at(u64::MAX, || {});
        if !has_acted.load(Ordering::Relaxed) {
            return assert!(step > 50);
        }
        disk.cut_power();
        assert_eq!(disk.options().verify(&copy).unwrap().damage, [], "step {step}");
        assert!(is_right(&disk.options().reserve_bytes(0).open(&copy).unwrap()), "step {step}");
    }
}

pub fn has_each_message_somewhere(copy: &Store) -> bool {
    let found = ["a", "m", "z"].map(|topic| unfinished(copy, topic)).concat();
    (0..MESSAGES).all(|number| found.contains(&number))
}

pub fn keeping_all() -> TopicOptions {
    keeping_nothing().keep_for(Duration::MAX)
}

pub fn create_a(store: &Store) {
    store.ensure_topic("a", keeping_nothing()).unwrap();
}

#[test]
fn what_is_finished_has_what_it_sent() {
    let act = |store: &Store| forward(store, "z", "a");
    at_every_step("/passed", keeping_all(), create_a, act, has_each_message_somewhere);
}

#[test]
fn so_it_has_through_new_topics_and_retention() {
    let act = |store: &Store| {
        forward(store, "z", "m");
        forward(store, "m", "a");
    };
    at_every_step("/chained", keeping_nothing(), |_| {}, act, has_each_message_somewhere);
    at_every_step("/chained", keeping_nothing(), create_a, act, has_each_message_somewhere);
}

#[test]
fn so_it_has_if_its_topic_is_then_deleted_or_replaced() {
    let delete = |store: &Store| {
        forward(store, "z", "a");
        store.delete_topic("z").unwrap();
    };
    at_every_step("/drained", keeping_all(), create_a, delete, has_each_message_somewhere);
    let replace = |store: &Store| {
        forward(store, "z", "a");
        store.delete_topic("z").unwrap();
        (100..110).for_each(|number| send(store, "z", number));
    };
    at_every_step("/drained", keeping_all(), create_a, replace, |copy| {
        let in_z = unfinished(copy, "z");
        let is_one_topic = [0..0, 0..MESSAGES, 100..110].map(Vec::from_iter).contains(&in_z);
        is_one_topic && has_each_message_somewhere(copy)
    });
}

#[test]
fn a_death_holds_back_no_earlier_message() {
    let act = |store: &Store| {
        let progress = progress(store, "z");
        finish(&progress, 0..3);
        bury(&progress, 3, true);
    };
    at_every_step("/died", keeping_nothing(), create_a, act, |copy| {
        let state = (unfinished(copy, "z"), dead(copy));
        let is_alive = |first| state == (Vec::from_iter(first..MESSAGES), vec![]);
        is_alive(0) || is_alive(3) || state == (vec![4, 5], vec![3])
    });
}

#[test]
fn a_message_that_dies_and_is_purged_does_not_return_behind_later_ones() {
    let act = |store: &Store| {
        let progress = progress(store, "z");
        bury(&progress, 1, true);
        bury(&progress, 2, false);
        progress.remove_letter(Offset(0)).unwrap();
        finish(&progress, [3]);
    };
    at_every_step("/purged", keeping_all(), create_a, act, |copy| {
        let unfinished = unfinished(copy, "z");
        unfinished.contains(&1) == unfinished.contains(&3)
    });
}

#[test]
fn a_letter_that_dies_again_or_is_passed_on_is_in_one_place() {
    let prepare = |store: &Store| {
        create_a(store);
        (0..2).for_each(|offset| bury(&progress(store, "z"), offset, true));
    };
    let act = |store: &Store| {
        store.topic("z").unwrap().group("g").unwrap().redrive(|_| true).unwrap();
        let progress = progress(store, "z");
        send(store, "a", 0);
        progress.remove_letter(Offset(0)).unwrap();
        progress.replace_letter(Offset(1), &Verdict::new(1, "no").holding(true)).unwrap();
    };
    at_every_step("/redriven", keeping_nothing(), prepare, act, |copy| {
        dead(copy) == [0, 1] || (dead(copy) == [1] && unfinished(copy, "a") == [0])
    });
}

#[test]
fn a_seek_leaves_a_dead_message_its_letter_or_its_turn() {
    fn seek(store: &Store) {
        store.topic("z").unwrap().group("g").unwrap().seek(Position::Earliest).unwrap();
    }
    let is_right = |copy: &Store| unfinished(copy, "z").contains(&1) != dead(copy).contains(&1);
    let above_the_floor = |store: &Store| bury(&progress(store, "z"), 1, false);
    let seek_and_go_on = |store: &Store| {
        seek(store);
        finish(&progress(store, "z"), [0]);
    };
    at_every_step("/sought", keeping_all(), above_the_floor, seek_and_go_on, is_right);
    let below_the_floor = |store: &Store| {
        bury(&progress(store, "z"), 1, false);
        finish(&progress(store, "z"), 0..MESSAGES);
        step_background(store);
    };
    at_every_step("/sought", keeping_all(), below_the_floor, seek, is_right);
}

#[test]
fn what_a_cap_drops_is_counted() {
    let options = keeping_nothing().max_bytes(256 << 10).when_full(WhenFull::DropOldest);
    let act = |store: &Store| (MESSAGES..20).for_each(|number| send(store, "z", number));
    at_every_step("/dropped", options, create_a, act, |copy| {
        let stats = copy.topic("z").unwrap().stats().unwrap();
        stats.groups[0].pending + stats.groups[0].lost == stats.queues[0].end.0
    });
}

/// Runs `act` after every `period` operations, from now on.
pub fn keep_doing(disk: &SimulatedDisk, period: u64, act: impl Fn() + Send + 'static) {
    let same = disk.clone();
    disk.interrupt_at(disk.operations() + period, move || {
        act();
        keep_doing(&same, period, act);
    });
}

#[test]
fn a_stream_of_deaths_does_not_keep_a_backup_from_ending() {
    for holds in [false, true] {
        let disk = SimulatedDisk::new(0);
        let store = owner(&disk, "/dying", keeping_all().segment_bytes(1 << 20));
        let progress = progress(&store, "z");
        keep_doing(&disk, 5, move || {
            let sent = progress.queue().append(Message::new("poison")).unwrap();
            bury(&progress, sent.offset.0, holds);
        });
        let copied = store.backup("/dying-copy");
        disk.interrupt_at(u64::MAX, || {});
        copied.unwrap();
        let stats =
            disk.options().open("/dying-copy").unwrap().topic("z").unwrap().stats().unwrap();
        assert_eq!(stats.groups[0].pending + stats.groups[0].dead, stats.queues[0].end.0);
    }
}

#[test]
fn idle_queues_do_not_let_a_busy_topic_outrun_a_backup() {
    let ring = keeping_nothing().max_bytes(256 << 10).when_full(WhenFull::DropOldest);
    for (options, finishes) in [(keeping_nothing(), true), (ring, false)] {
        let disk = SimulatedDisk::new(0);
        let store = owner(&disk, "/busy", options);
        // By name, one comes before the busy topic and one after it.
        for idle in ["a", "zz"] {
            let topic = store.ensure_topic(idle, unsynced().queues(64)).unwrap();
            topic.queues().iter().for_each(|queue| _ = queue.append(Message::new("m")).unwrap());
            progress(&store, idle);
        }
        let same = store.clone();
        keep_doing(&disk, 300, move || {
            (0..12).for_each(|number| send(&same, "z", number));
            if finishes {
                let progress = progress(&same, "z");
                finish(&progress, progress.floor().0..progress.queue().end().0);
            }
            step_background(&same);
        });
        let copied = store.backup("/busy-copy");
        disk.interrupt_at(u64::MAX, || {});
        copied.unwrap();
        assert_eq!(disk.options().verify("/busy-copy").unwrap().damage, []);
    }
}

#[test]
fn a_group_whose_topic_was_created_meanwhile_is_deleted_with_it() {
    let prepare = |store: &Store| store.await_topic("a", "g").unwrap();
    at_every_step("/awaited", keeping_all(), prepare, create_a, |copy| {
        let groups = || copy.ensure_topic("a", unsynced()).unwrap().stats().unwrap().groups.len();
        let before = groups();
        copy.delete_topic("a").unwrap();
        (before, groups()) == (1, 0)
    });
}

#[test]
fn a_backup_that_is_always_outrun_fails_and_leaves_no_store() {
    let disk = SimulatedDisk::new(0);
    let store = owner(&disk, "/outrun", keeping_all());
    let same = store.clone();
    finish(&progress(&store, "z"), [1]);
    keep_doing(&disk, 5, move || {
        same.topic("z").unwrap().group("g").unwrap().seek(Position::Earliest).unwrap();
        finish(&progress(&same, "z"), [1]);
    });
    let copied = store.backup("/outrun-copy");
    disk.interrupt_at(u64::MAX, || {});
    assert!(matches!(copied, Err(Error::KeptChanging { .. })), "{copied:?}");
    assert!(disk.options().create(false).open("/outrun-copy").is_err());
}
