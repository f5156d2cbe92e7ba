//! Topics that keep every message: for ever, and with no limit on bytes.

use ferrylog::{Error, Message, Offset, TopicOptions, WhenFull};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_storage::{Status, Tries};
use ferrylog_tests::{Fixture, SMALL_SEGMENT, TOPIC, finish, numbered, read_all, unsynced};

use crate::{CAP, bury, capped, send_until_refused};

fn keeping_all(options: TopicOptions) -> TopicOptions {
    options.keep_for(TopicOptions::FOREVER).keep_bytes(u64::MAX)
}

#[test]
fn a_full_disk_refuses_sends_and_takes_no_history() {
    for disk in [SimulatedDisk::new(1), SimulatedDisk::copy_on_write(1)] {
        disk.set_capacity(4 << 20);
        let store = disk.options().open("/history").unwrap();
        let options = keeping_all(unsynced().segment_bytes(SMALL_SEGMENT));
        let queue = store.ensure_topic(TOPIC, options).unwrap().queues()[0].clone();
        let other = store.ensure_topic("other", unsynced()).unwrap().queues()[0].clone();
        let progress = store.claim_group(TOPIC, "g").unwrap().open().unwrap().remove(0);
        send_until_refused(&queue);
        finish(&progress, 0..queue.end().0);
        for sender in [&queue, &other] {
            assert!(matches!(send_until_refused(sender), Error::DiskFull { .. }));
        }
        store.reclaim().unwrap();
        assert_eq!(read_all(&queue).len() as u64, queue.end().0);

        store.ensure_topic(TOPIC, TopicOptions::new().keep_bytes(1 << 20)).unwrap();
        queue.append(Message::new("there is room again")).unwrap();
    }
}

#[test]
fn a_cap_refuses_sends_and_blames_no_group() {
    let fixture = Fixture::still(keeping_all(capped(WhenFull::Reject)));
    let progress = fixture.progress("g");
    send_until_refused(fixture.queue());
    finish(&progress, 0..fixture.queue().end().0 - 1);
    let error = send_until_refused(fixture.queue());
    assert_eq!(fixture.queue().first(), Offset(0));
    assert!(error.to_string().contains("keeps every message"), "{error}");
}

#[test]
fn dead_letters_take_the_room_of_no_message() {
    let fixture = Fixture::still(keeping_all(capped(WhenFull::Reject)));
    let progress = fixture.progress("g");
    send_until_refused(fixture.queue());
    let end = fixture.queue().end().0;
    // From the newest back, so that the oldest segment is kept only by one that has no letter.
    let refused = (1..end).rev().find(|&offset| bury(&progress, offset).is_err()).unwrap();
    finish(&progress, 1..=refused);
    let condemned = Status::Condemned { tries: Tries::default(), holds: false };
    progress.set_status(Offset(0), condemned).unwrap();
    fixture.store.reclaim().unwrap();
    assert_eq!((fixture.queue().first(), fixture.stats("g").dead), (Offset(0), end - refused));
}

#[test]
fn dropping_the_oldest_takes_only_what_the_cap_needs() {
    let fixture = Fixture::still(keeping_all(capped(WhenFull::DropOldest)));
    let progress = fixture.progress("g");
    for (body, offset) in numbered(0..1000).zip(0..) {
        fixture.send([body]);
        finish(&progress, [offset]);
    }
    fixture.store.reclaim().unwrap();
    let kept = 1000 - fixture.queue().first().0;
    assert!((CAP / 2048..CAP / 1024).contains(&kept), "{kept} are kept");
}
