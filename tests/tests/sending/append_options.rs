//! What a sender that is built on a queue can ask of an append.

use std::cell::Cell;
use std::time::Duration;

use ferrylog::{AppendedBatch, Error, Message, Result, WhenFull};
use ferrylog_storage::internals::AppendOptions;
use ferrylog_tests::{SMALL_SEGMENT, unsynced};

use crate::rig::{Rig, capped};
use crate::{
    TIMEOUT, assert_fails, in_background, labels, message, outgrowing, raised, sized, synced,
};

const CALLED_OFF: Error = Error::Closed { what: "test" };

fn append(rig: &Rig, message: Message<'_>, options: AppendOptions<'_>) -> Result<AppendedBatch> {
    rig.queue().append_batch_with(&[message], &options)
}

#[test]
fn at_once_appends_what_needs_only_memory() {
    let rig = Rig::new(unsynced());
    append(&rig, message("plain"), AppendOptions::new().at_once()).unwrap();
    append(&rig, raised("deferred"), AppendOptions::new().at_once().deferred()).unwrap();
    append(&rig, raised("owing"), AppendOptions::new().at_once().leave_sync()).unwrap();
    assert_eq!(rig.stored(), ["plain", "deferred", "owing"]);
}

#[test]
fn at_once_would_wait_for_a_sync_or_a_new_segment_and_leaves_the_disk_alone() {
    for (topic, sent) in [
        (synced(), message("m")),
        (unsynced(), raised("m")),
        (unsynced(), sized("m", SMALL_SEGMENT)),
    ] {
        let rig = Rig::new(topic);
        let steps = rig.steps(|rig| {
            let appended = append(rig, sent, AppendOptions::new().at_once());
            assert_fails!(appended, Error::WouldWait { .. });
        });
        assert_eq!((steps.end, rig.stored().len()), (0, 0));
    }
}

#[test]
fn at_once_would_wait_for_the_file_to_grow() {
    let rig = Rig::new(unsynced());
    let topic = rig.store.ensure_topic("large", unsynced()).unwrap();
    let queue = &topic.queues()[0];
    queue.append(message("first")).unwrap();
    let appended = queue.append_batch_with(&[sized("m", 1 << 20)], &AppendOptions::new().at_once());
    assert_fails!(appended, Error::WouldWait { what: "the disk" });
    assert_eq!(labels(queue), ["first"]);
}

#[test]
fn at_once_would_wait_on_a_full_topic() {
    let rig = Rig::new(capped(WhenFull::Block(TIMEOUT)));
    rig.fill();
    let appended = append(&rig, message("m"), AppendOptions::new().at_once());
    assert_fails!(appended, Error::WouldWait { .. });
}

#[test]
fn at_once_would_wait_for_an_append_that_the_disk_holds_up() {
    let rig = Rig::new(unsynced());
    let (hold, queue) = (rig.hold_write(), rig.queue().clone());
    let held = in_background(move || queue.append(outgrowing("held")));
    hold.await_call();
    let appended = append(&rig, message("m"), AppendOptions::new().at_once());
    assert_fails!(appended, Error::WouldWait { what: "another append" });
    drop(hold);
    held.take().unwrap();
    assert_eq!(rig.stored(), ["held"]);
}

#[test]
fn leave_sync_owes_exactly_the_syncs_that_were_asked_for() {
    let leaving = AppendOptions::new().leave_sync();
    for (topic, sent, options, owes) in [
        (synced(), message("m"), leaving, true),
        (unsynced(), raised("m"), leaving, true),
        (unsynced(), message("m"), leaving, false),
        (synced(), raised("m"), leaving.deferred(), false),
        (synced(), message("m"), AppendOptions::new(), false),
    ] {
        let appended = append(&Rig::new(topic), sent, options).unwrap();
        assert_eq!(appended.owes_sync(), owes, "{options:?}");
    }
}

#[test]
fn a_message_whose_sync_is_owed_is_readable_and_durable_once_the_caller_syncs() {
    let rig = Rig::new(synced());
    append(&rig, sized("m", 20_000), AppendOptions::new().leave_sync()).unwrap();
    assert_eq!(labels(rig.queue()), [""; 0]);
    rig.queue().sync().unwrap();
    assert_eq!(labels(rig.queue()), ["m"]);
    assert_eq!(rig.after_power_cut(), ["m"]);
}

#[test]
fn a_last_check_that_fails_stores_nothing_and_leaves_no_gap() {
    for bytes in [100, SMALL_SEGMENT] {
        let rig = Rig::new(synced());
        let (end, options) = (rig.queue().end(), AppendOptions::new());
        let appended = append(&rig, sized("m", bytes), options.last_check(&|| Err(CALLED_OFF)));
        assert_fails!(appended, Error::Closed { what: "test" });
        assert_eq!(rig.queue().append(message("next")).unwrap().offset, end);
        assert_eq!(rig.after_power_cut(), ["next"]);
    }
}

#[test]
fn the_last_check_is_made_only_once_there_is_room() {
    let (rig, checks) = (Rig::new(capped(WhenFull::Reject)), Cell::new(0));
    let check = || {
        checks.set(checks.get() + 1);
        Ok(())
    };
    let options = AppendOptions::new().last_check(&check);
    rig.fill();
    assert_fails!(append(&rig, message("m"), options), Error::TopicFull { .. });
    assert_eq!(checks.get(), 0);
    rig.consume();
    append(&rig, message("m"), options).unwrap();
    assert_eq!(checks.get(), 1);
}

#[test]
fn the_wait_for_room_is_the_shorter_of_the_topics_and_the_callers() {
    let moment = Duration::from_millis(1);
    for (of_topic, of_caller) in [(TIMEOUT, moment), (moment, TIMEOUT)] {
        let rig = Rig::new(capped(WhenFull::Block(of_topic)));
        rig.fill();
        let appended = in_background(move || {
            append(&rig, message("m"), AppendOptions::new().max_wait_for_room(of_caller))
        });
        assert_fails!(appended.take(), Error::TopicFull { .. });
    }
}
