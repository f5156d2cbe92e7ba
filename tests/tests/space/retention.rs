//! What is kept for replay, and for how long.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use ferrylog::{Error, Message, Offset, StoreOptions, TopicOptions};
use ferrylog_simulation::{Fault, SimulatedDisk};
use ferrylog_tests::{
    Fixture, Inbox, PER_SEGMENT, SMALL_SEGMENT, SetClock, TOPIC, files, finish, numbered, read_all,
    unsynced,
};

use crate::bury;

const HOURS: u64 = 3600;

fn keeping_nothing() -> TopicOptions {
    unsynced().keep_for(Duration::ZERO)
}

fn first_after_reclaiming(fixture: &Fixture) -> u64 {
    fixture.store.reclaim().unwrap();
    fixture.queue().first().0
}

#[test]
fn a_segment_is_kept_for_72_hours_after_the_last_group_finished_it() {
    let (clock, options) = SetClock::with_options();
    let fixture = Fixture::with(options, unsynced().segment_bytes(SMALL_SEGMENT));
    fixture.send(numbered(0..100));
    let (quick, slow) = (fixture.progress("quick"), fixture.progress("slow"));
    finish(&quick, 0..100);
    for (hours, offsets) in [(5, 0..1), (10, 1..PER_SEGMENT), (20, PER_SEGMENT..100)] {
        clock.set(hours * HOURS);
        finish(&slow, offsets);
        fixture.store.reclaim().unwrap();
    }
    drop((quick, slow));
    let fixture = fixture.reopen();
    for (now, first) in
        [(82 * HOURS - 1, 0), (82 * HOURS, PER_SEGMENT), (0, PER_SEGMENT), (92 * HOURS, 100)]
    {
        clock.set(now);
        assert_eq!(first_after_reclaiming(&fixture), first, "at {now}");
    }
    assert_eq!(fixture.topic.stats().unwrap().dropped, 0);
}

#[test]
fn only_so_many_bytes_are_kept_and_the_oldest_of_any_queue_go_first() {
    let (clock, options) = SetClock::with_options();
    let topic =
        unsynced().queues(2).segment_bytes(SMALL_SEGMENT).keep_bytes(2 * SMALL_SEGMENT as u64);
    let fixture = Fixture::with(options, topic);
    for (time, queue) in (1..).zip([1, 1, 0, 1]) {
        clock.set(time);
        fixture.topic.queues()[queue]
            .append_batch(&Vec::from_iter(numbered(0..PER_SEGMENT).map(Message::new)))
            .unwrap();
    }
    for progress in fixture.store.claim_group(TOPIC, "g").unwrap().open().unwrap().iter().rev() {
        finish(progress, 0..progress.queue().end().0);
    }
    assert_eq!(
        (first_after_reclaiming(&fixture), fixture.topic.queues()[1].first().0),
        (0, 2 * PER_SEGMENT)
    );
}

#[test]
fn nothing_goes_while_there_is_no_group_or_any_group_needs_it() {
    let fixture = Fixture::new(keeping_nothing());
    fixture.send(numbered(0..200));
    assert_eq!(first_after_reclaiming(&fixture), 0);
    let (slow, fast) = (fixture.progress("slow"), fixture.progress("fast"));
    finish(&slow, (0..200).filter(|&offset| offset != PER_SEGMENT + 1));
    drop((slow, fast));
    // The slow group is not opened in this run.
    let fixture = fixture.reopen();
    finish(&fixture.progress("fast"), 0..200);
    assert_eq!(first_after_reclaiming(&fixture), PER_SEGMENT);
}

#[test]
fn offsets_go_on_after_every_record_is_removed_and_the_process_killed() {
    let fixture = Fixture::still(keeping_nothing());
    fixture.send(numbered(0..200));
    let held = read_all(fixture.queue()).remove(7);
    finish(&fixture.progress("g"), 0..200);
    assert_eq!(first_after_reclaiming(&fixture), 200);
    assert!(files::find(&fixture.path(), &["log", "new", "idx", "status"]).is_empty());
    assert!(held.body().starts_with(b"7 "));

    let recovered = fixture.after_crash(|_| {});
    assert_eq!(recovered.store.recovery().queues[0].last, Some(Offset(199)));
    assert_eq!(recovered.queue().append(Message::new("next")).unwrap().offset, Offset(200));
    assert_eq!(recovered.stats("g").pending, 1);
}

#[test]
fn segments_go_without_being_asked() {
    struct Removed(Inbox<()>);
    impl Wake for Removed {
        fn wake(self: Arc<Self>) {
            self.0.put(());
        }
    }
    // The time runs out only after the last write.
    let fixture = Fixture::new(unsynced().keep_for(Duration::from_millis(500)));
    let (progress, removed) = (fixture.progress("g"), Inbox::default());
    progress.take_events(&Waker::from(Arc::new(Removed(removed.clone()))));
    fixture.send(["m"]);
    finish(&progress, [0]);
    removed.take();
    assert_eq!(fixture.queue().first(), Offset(1));
}

#[test]
fn a_dead_letter_pins_no_segment_and_takes_no_room_once_removed() {
    let fixture = Fixture::still(keeping_nothing());
    fixture.send(numbered(0..1));
    let progress = fixture.progress("g");
    let letter = bury(&progress, 0).unwrap();
    assert_eq!((first_after_reclaiming(&fixture), fixture.stats("g").dead), (1, 1));
    progress.remove_letter(letter).unwrap();
    fixture.store.reclaim().unwrap();
    assert!(files::segments(&fixture.path()).is_empty());
}

#[test]
fn a_read_only_store_goes_on_after_what_the_owner_removes() {
    let fixture = Fixture::still(keeping_nothing());
    fixture.send(numbered(0..200));
    let progress = fixture.progress("g");
    let beside =
        StoreOptions::new().read_only(true).open(fixture.path()).unwrap().topic(TOPIC).unwrap();
    finish(&progress, 0..150);
    assert_eq!(first_after_reclaiming(&fixture), 2 * PER_SEGMENT);
    let mut reader = beside.queues()[0].reader(Offset(0));
    assert!(matches!(reader.read(), Err(Error::Removed { .. })));
    assert_eq!(reader.read().unwrap().unwrap().offset(), Offset(2 * PER_SEGMENT));
    assert_eq!(beside.stats().unwrap().groups[0].pending, 50);
}

#[test]
fn a_passing_fault_does_not_make_a_young_segment_look_old() {
    let before = SimulatedDisk::new(0);
    let store = before.options().open("/young").unwrap();
    let topic = store.ensure_topic(TOPIC, unsynced().segment_bytes(SMALL_SEGMENT)).unwrap();
    for _ in 0..2 {
        topic.queues()[0].append(Message::new(vec![0; 40_000])).unwrap();
    }
    finish(&store.claim_group(TOPIC, "g").unwrap().open().unwrap()[0], 0..2);
    store.close().unwrap();
    for step in 0..10 {
        let disk = before.snapshot();
        let store = disk.options().open("/young").unwrap();
        disk.fail_at(disk.operations() + step, Fault::Once);
        let _ = store.reclaim();
        assert_eq!(store.topic(TOPIC).unwrap().queues()[0].first(), Offset(0), "step {step}");
    }
}
