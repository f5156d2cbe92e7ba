//! What deduplication costs, and whom. These count; they do not time.

use std::time::Duration;

use ferrylog::{Message, StoreOptions, TopicOptions};
use ferrylog_tests::files::{FIRST_POSITION, RECORD_HEAD};
use ferrylog_tests::{Fixture, unsynced};

use crate::rig::{LARGE, Rig, WINDOW, message};

fn without_flusher(topic: TopicOptions) -> Fixture {
    Fixture::with(StoreOptions::new().flush_interval(Duration::MAX), topic)
}

/// How many operations on the disk the first send after a restart takes, once `fill` has run.
fn operations_after(topic: TopicOptions, fill: impl Fn(&Rig), id: &str) -> u64 {
    let rig = Rig::with(topic);
    fill(&rig);
    let rig = rig.reopen();
    let before = rig.disk.operations();
    rig.send(id);
    rig.disk.operations() - before
}

#[test]
fn an_id_takes_its_bytes_and_one_more_and_no_id_takes_none() {
    let (rig, bytes) = (Rig::new(), |rig: &Rig| rig.topic.stats().unwrap().bytes as usize);
    rig.queue().append(Message::new("").dedup_id("abc")).unwrap();
    assert_eq!(bytes(&rig), RECORD_HEAD + 4);
    rig.queue().append(Message::new("")).unwrap();
    assert_eq!(bytes(&rig), 2 * RECORD_HEAD + 4);
}

#[test]
fn a_message_without_an_id_allocates_nothing_beside_those_with_one() {
    let fixture = without_flusher(unsynced());
    fixture.queue().append(message("an id")).unwrap();
    let sending = allocation_counter::measure(|| {
        for _ in 0..100 {
            fixture.queue().append(Message::new("")).unwrap();
            fixture.queue().append_batch(&[Message::new(""), Message::new("")]).unwrap();
        }
    });
    assert_eq!(sending.count_total, 0);
}

#[test]
fn a_message_without_an_id_has_no_ids_read_back() {
    let [one, many] =
        ["a", "a b c d e"].map(|ids| operations_after(unsynced(), |rig| rig.send_large(ids), ""));
    assert_eq!(one, many);
}

#[test]
fn no_more_segments_are_read_back_than_fill_the_window() {
    let [few, many] = ["d e", "a b c d e"]
        .map(|ids| operations_after(unsynced().dedup_ids(2), |rig| rig.send_large(ids), "d"));
    assert_eq!(few, many);
}

#[test]
fn ids_are_read_back_only_once() {
    let rig = Rig::new();
    rig.send_large("a b c");
    let rig = rig.at(WINDOW / 2).after_kill();
    rig.send("a");
    // Nothing that is still mapped could hide a second reading.
    rig.segments().iter().for_each(|path| rig.disk.write(path, &[0; 64 << 10]));
    assert_eq!(rig.repeats("a b c"), "a b c");
}

#[test]
fn no_segment_that_has_a_table_is_read_back() {
    let [few, many] = ["d e", "a b c d e"]
        .map(|ids| operations_after(unsynced(), |rig| rig.send_large(ids), "e"));
    assert_eq!(few, many);
}

#[test]
fn a_segment_without_ids_is_not_read_before_it_goes() {
    let rig = Rig::with(unsynced());
    rig.configure(|topic| topic.segment_bytes(1 << 20));
    rig.send_large(&["-"; 40].join(" "));
    rig.finish_all();
    let rig = rig.reopen();
    rig.disk.spoil_sector(&rig.segments()[0], FIRST_POSITION + LARGE / 2);
    rig.configure(|topic| topic.keep_bytes(0));
    rig.store.reclaim().unwrap();
    assert_eq!(rig.queue().first().0, 40);
}

#[test]
fn memory_is_bounded_by_the_number_of_ids_however_long_they_are() {
    const IDS: usize = 10_000;
    let fixture = without_flusher(unsynced().dedup_ids(IDS));
    // The first append of a process allocates what all of its stores share.
    fixture.queue().append(Message::new("")).unwrap();
    let sending = allocation_counter::measure(|| {
        for id in 0..5 * IDS {
            fixture.queue().append(Message::new("").dedup_id(format!("{id:300}"))).unwrap();
        }
    });
    assert!(sending.bytes_current < 200 * IDS as i64, "{sending:?}");
}
