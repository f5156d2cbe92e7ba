//! Ids are stored only in their messages, so retention waits for them, unless room is short.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use ferrylog::{Clock, Error, Message, Offset, StoreOptions, TopicOptions, WhenFull};
use ferrylog_simulation::Fault;
use ferrylog_storage::{Progress, Record, Status, Tries, Verdict};
use ferrylog_tests::{
    Fixture, GROUP, Inbox, PATIENCE, TOPIC, Watched, finish, subscription, unsynced,
};

use crate::rig::{INSTANT, Rig, WINDOW, large, message, with_and_without_restart};

const CAP: u64 = 512 << 10;

fn keeping_nothing() -> TopicOptions {
    unsynced().keep_for(Duration::ZERO)
}

/// Sends the ids from 0 until one is refused, and returns that with the error.
fn send_until_refused(rig: &Rig) -> (String, Error) {
    let refusal = |id: String| rig.queue().append(large(&id)).err().map(|error| (id, error));
    (0..1000).map(|id| id.to_string()).find_map(refusal).unwrap()
}

#[test]
fn a_finished_segment_stays_for_as_long_as_an_id_in_it_counts() {
    with_and_without_restart(|restart| {
        for topic in [keeping_nothing(), unsynced().keep_bytes(0)] {
            let rig = Rig::with(topic);
            rig.send_large("- a -");
            rig.at(WINDOW / 2).send_large("b -");
            rig.finish_all();
            let rig = restart(rig.at(WINDOW - INSTANT));
            assert_eq!(rig.kept(), "a - b -");
            let rig = restart(&rig);
            assert_eq!(rig.repeats("a b"), "a b");
            let rig = restart(rig.at(WINDOW));
            assert_eq!(rig.kept(), "b -");
            assert_eq!(restart(rig.at(WINDOW / 2 * 3)).kept(), "");
        }
    });
}

#[test]
fn a_segment_goes_once_later_ids_have_pushed_out_its_own() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(keeping_nothing().dedup_ids(2));
        rig.send_large("a b c d");
        rig.finish_all();
        assert_eq!(restart(&rig).kept(), "c d");
    });
}

#[test]
fn turning_the_window_off_lets_segments_go() {
    let rig = Rig::with(keeping_nothing());
    rig.send_large("a b");
    rig.finish_all();
    rig.configure(|topic| topic.dedup_for(Duration::ZERO));
    assert_eq!(rig.kept(), "");
}

#[test]
fn a_wider_window_keeps_the_segments_that_it_takes_in() {
    let rig = Rig::with(keeping_nothing().dedup_ids(1));
    rig.send_large("a b c");
    rig.configure(|topic| topic.dedup_ids(2));
    rig.finish_all();
    assert_eq!(rig.kept(), "b c");
}

#[test]
fn an_id_from_before_the_clock_was_set_back_keeps_its_segment_for_one_window_more() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(keeping_nothing());
        rig.at(1000 * WINDOW).send_large("ahead");
        rig.at(Duration::ZERO).send_large("- -");
        rig.finish_all();
        assert_eq!(rig.kept(), "ahead - -");
        let rig = restart(rig.at(WINDOW - INSTANT));
        assert_eq!(rig.kept(), "ahead - -");
        assert_eq!(restart(rig.at(WINDOW)).kept(), "");
    });
}

#[test]
fn a_full_topic_answers_a_repeat_and_does_not_remember_what_it_refused() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(unsynced().max_bytes(CAP));
        rig.finish_all();
        let (refused, error) = send_until_refused(&rig);
        assert!(matches!(error, Error::TopicFull { .. }), "{error}");
        let rig = restart(&rig);
        assert!(rig.queue().append(large("0")).unwrap().duplicate);
        let mixed = rig.queue().append_batch(&[large("0"), large(&refused)]);
        assert!(matches!(mixed, Err(Error::TopicFull { .. })));
        rig.finish_all();
        rig.send_large(&refused);
    });
}

#[test]
fn a_topic_that_drops_drops_nothing_for_a_repeat() {
    let rig = Rig::with(unsynced().max_bytes(CAP).when_full(WhenFull::DropOldest));
    (0..30).for_each(|id| rig.send_large(&id.to_string()));
    let before = rig.stored();
    assert!((0..30).all(|id| rig.queue().append(large(&id.to_string())).unwrap().duplicate));
    assert!(rig.stored() == before && !before.starts_with("0 "));
}

/// Sends and finishes 100 messages, far more than fit. After each, the latest `known` are in the
/// log.
fn churn(rig: &Rig, known: u64) {
    for id in 0..100 {
        rig.at(INSTANT * id).send_large(&id.to_string());
        rig.finish_all();
        rig.store.reclaim().unwrap();
        assert!(
            rig.queue().first() <= Offset((u64::from(id) + 1).saturating_sub(known)),
            "at {id}"
        );
    }
}

#[test]
fn the_oldest_ids_are_evicted_at_a_cap_and_are_then_known_only_until_a_restart() {
    for when_full in [WhenFull::Reject, WhenFull::Block(PATIENCE), WhenFull::DropOldest] {
        let rig = Rig::with(unsynced().max_bytes(CAP).when_full(when_full));
        churn(&rig, 8);
        assert!(!rig.queue().is_full_for(&[large("new")]));
        rig.configure(|topic| topic.dedup_for(2 * WINDOW));
        assert_eq!(rig.repeats("0 92 99"), "0 92 99");
        assert_eq!(rig.reopen().repeats("92 99 0"), "92 99");
    }
}

#[test]
fn the_oldest_ids_are_evicted_on_a_full_disk() {
    let rig = Rig::new();
    rig.disk.set_capacity(2 << 20);
    churn(&rig, 20);
    assert_eq!(rig.reopen().repeats("80 99 0"), "80 99");
}

#[test]
fn a_full_disk_answers_a_repeat() {
    let rig = Rig::new();
    rig.disk.set_capacity(2 << 20);
    let (_, error) = send_until_refused(&rig);
    assert!(matches!(error, Error::DiskFull { .. }), "{error}");
    assert!(rig.queue().append(large("0")).unwrap().duplicate);
}

#[test]
fn on_a_full_disk_the_oldest_ids_of_any_topic_are_evicted_first() {
    let rig = Rig::new();
    let other = rig.store.ensure_topic("z", rig.topic.options()).unwrap();
    other.queues()[0].append(large("oldest")).unwrap();
    finish(&rig.store.claim_group("z", GROUP).unwrap().open().unwrap()[0], 0..1);
    rig.at(INSTANT).send_large("a");
    rig.finish_all();
    rig.disk.set_capacity(2 << 20);
    while other.queues()[0].first() == Offset(0) {
        assert_eq!(rig.queue().first(), Offset(0));
        rig.send_large("-");
    }
}

#[test]
fn a_sender_that_waits_takes_the_room_of_ids_once_they_are_finished() {
    let topic = unsynced().max_bytes(CAP).when_full(WhenFull::Block(Duration::MAX));
    let (fixture, sent) = (Fixture::new(topic.dedup_for(Duration::MAX)), Inbox::default());
    let _watched = Watched::new(&fixture, subscription(), |_| Ok(()));
    let (queue, noted) = (fixture.queue().clone(), sent.clone());
    thread::spawn(move || {
        noted.put((0..100).try_for_each(|id| queue.append(large(&id.to_string())).map(drop)));
    });
    sent.take().unwrap();
}

#[test]
fn senders_that_wait_do_not_keep_waking_each_other_for_room_that_cannot_be_freed() {
    let rig = Rig::with(unsynced().max_bytes(CAP));
    send_until_refused(&rig);
    rig.configure(|topic| topic.when_full(WhenFull::Block(Duration::from_millis(300))));
    rig.finish_all();
    rig.store.flush().unwrap();
    let before = rig.disk.operations();
    rig.disk.fail_at(before, Fault::ForGood);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| rig.queue().append(large("")).unwrap_err());
        }
    });
    let operations = rig.disk.operations() - before;
    assert!(operations < 50, "{operations}");
}

/// A topic that is full of finished ids, and then a message whose letter has no room beside them.
fn with_a_message_to_bury() -> (Rig, Progress, Record) {
    let rig = Rig::with(unsynced().max_bytes(CAP));
    churn(&rig, 8);
    let (progress, record) = send_to_bury(&rig, 150_000);
    (rig, progress, record)
}

fn send_to_bury(rig: &Rig, bytes: usize) -> (Progress, Record) {
    let sent = rig.queue().append(Message::new(vec![7; bytes])).unwrap();
    let record = rig.queue().reader(sent.offset).read().unwrap().unwrap();
    let progress = rig.store.claim_group(TOPIC, GROUP).unwrap().open().unwrap().remove(0);
    (progress, record)
}

#[test]
fn ids_are_evicted_for_a_dead_letter() {
    let (rig, progress, record) = with_a_message_to_bury();
    progress.bury(&record, &Verdict::new(1, "no")).unwrap();
    assert!(rig.kept().ends_with("99 -"));
}

#[test]
fn ids_are_evicted_for_a_dead_letter_that_is_copied_in_the_background() {
    let (rig, progress, record) = with_a_message_to_bury();
    let condemned = Status::Condemned { tries: Tries::default(), holds: false };
    progress.set_status(record.offset(), condemned).unwrap();
    assert!(rig.kept().ends_with("99 -"));
    assert_eq!(progress.floor(), rig.queue().end());
}

fn dropping() -> TopicOptions {
    unsynced().max_bytes(CAP).when_full(WhenFull::DropOldest)
}

#[test]
fn ids_are_evicted_for_a_dead_letter_within_its_share_of_a_topic_that_drops() {
    let rig = Rig::with(dropping());
    churn(&rig, 8);
    let (progress, record) = send_to_bury(&rig, 120_000);
    let first = rig.queue().first();
    progress.bury(&record, &Verdict::new(1, "no")).unwrap();
    assert!(rig.queue().first() > first);
}

#[test]
fn no_id_is_evicted_for_a_dead_letter_that_is_over_its_share() {
    let rig = Rig::with(dropping());
    rig.send_large("a b");
    rig.finish_all();
    let (progress, record) = send_to_bury(&rig, 150_000);
    let refused = progress.bury(&record, &Verdict::new(1, "no"));
    assert!(matches!(refused, Err(Error::TopicFull { .. })), "{refused:?}");
    assert_eq!(rig.stored(), "a b -");
    let condemned = Status::Condemned { tries: Tries::default(), holds: false };
    progress.set_status(record.offset(), condemned).unwrap();
    assert_eq!(rig.kept(), "a b -");
}

#[test]
fn an_id_whose_segment_has_given_way_keeps_no_other() {
    let rig = Rig::with(keeping_nothing().max_bytes(CAP).when_full(WhenFull::DropOldest));
    rig.send("dropped");
    (0..30).for_each(|_| rig.send_large("-"));
    rig.configure(|topic| topic.max_bytes(None));
    rig.finish_all();
    assert_eq!(rig.kept(), "");
}

/// A millisecond passes whenever it is read.
#[derive(Debug, Default)]
struct Ticking(AtomicU64);

impl Clock for Ticking {
    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.0.fetch_add(1, Relaxed))
    }

    fn monotonic(&self) -> Instant {
        Instant::now()
    }
}

struct Removed(Inbox<()>);

impl Wake for Removed {
    fn wake(self: Arc<Self>) {
        self.0.put(());
    }
}

#[test]
fn a_segment_goes_without_being_asked_at_whatever_moment_its_last_id_ends() {
    for millis in 30..36 {
        let options = StoreOptions::new().flush_interval(Duration::from_millis(1));
        let topic = keeping_nothing().dedup_for(Duration::from_millis(millis));
        let fixture = Fixture::with(options.clock(Arc::new(Ticking::default())), topic);
        let (progress, removed) = (fixture.progress(GROUP), Inbox::default());
        progress.take_events(&Waker::from(Arc::new(Removed(removed.clone()))));
        fixture.queue().append_batch(&[message("a"), Message::new("")]).unwrap();
        finish(&progress, 0..2);
        removed.take();
        assert_eq!(fixture.queue().first().0, 2);
    }
}

/// Holds up the append that wakes it.
struct Slow {
    woken: Inbox<()>,
    released: Inbox<()>,
}

impl Wake for Slow {
    fn wake(self: Arc<Self>) {
        self.woken.put(());
        self.released.take();
    }
}

#[test]
fn retention_does_not_wait_for_an_append_with_an_id_that_is_held_up() {
    let rig = Rig::with(keeping_nothing());
    rig.send_large("a");
    rig.finish_all();
    let slow = Arc::new(Slow { woken: Inbox::default(), released: Inbox::default() });
    assert!(rig.queue().watch(Offset(1), &Waker::from(slow.clone())));
    thread::scope(|scope| {
        scope.spawn(|| rig.send_large("b"));
        slow.woken.take();
        assert_eq!(rig.kept(), "a b");
        slow.released.put(());
    });
}

#[test]
fn a_sender_that_is_held_up_while_it_evicts_holds_up_none_to_another_topic() {
    let rig = Rig::with(unsynced().max_bytes(CAP));
    let other =
        Rig { topic: rig.store.ensure_topic("z", rig.topic.options()).unwrap(), ..rig.clone() };
    let [progress, _] = [&rig, &other].map(|rig| {
        let claim = rig.store.claim_group(rig.topic.name(), GROUP).unwrap();
        let progress = claim.open().unwrap().remove(0);
        send_until_refused(rig);
        finish(&progress, 0..rig.queue().end().0);
        progress
    });
    let slow = Arc::new(Slow { woken: Inbox::default(), released: Inbox::default() });
    progress.take_events(&Waker::from(slow.clone()));
    thread::scope(|scope| {
        scope.spawn(|| rig.send_large("new"));
        slow.woken.take();
        other.send_large("new");
        slow.released.put(());
    });
}
