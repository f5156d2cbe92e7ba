//! When a stored message is due.

use std::time::{Duration, SystemTime};

use ferrylog::{Error, Message, Record};
use ferrylog_tests::{Fixture, SetClock, read_all, unsynced};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_record_is_due_after_its_delay_or_at_its_time_unless_that_has_come() {
    let (clock, options) = SetClock::with_options();
    let (fixture, now) = (Fixture::with(options, unsynced()), clock.set(1000));
    let message = || Message::new("remind").key("k").header("h", "v");
    let batch = [
        message().delay(MINUTE),
        message().delay_until(now + 2 * MINUTE),
        message(),
        message().delay(Duration::ZERO),
        message().delay_until(now),
        message().delay_until(SystemTime::UNIX_EPOCH - MINUTE),
    ];
    fixture.queue().append_batch(&batch).unwrap();
    let records = read_all(fixture.reopen().queue());
    let due = Vec::from_iter(records.iter().map(Record::due));
    assert_eq!(due, [Some(now + MINUTE), Some(now + 2 * MINUTE), None, None, None, None]);
    assert!(records.iter().all(|read| read.body() == b"remind" && read.header("h") == Some("v")));
}

#[test]
fn a_delay_too_long_to_store_lasts_for_centuries() {
    let (now, century) = (SystemTime::now(), Duration::from_secs(100 * 365 * 86_400));
    let message = || Message::new("");
    for message in [message().delay(Duration::MAX), message().delay_until(now + 50 * century)] {
        assert!(Record::try_from(message).unwrap().due().unwrap() > now + century);
    }
}

#[test]
fn a_record_can_be_made_from_a_valid_message_with_no_store() {
    let message = || Message::new("paid").key("k").tag("t").header("h", "v").delay(MINUTE);
    let record = Record::try_from(message()).unwrap();
    assert_eq!((record.key(), record.tag(), record.header("h")), (Some("k"), Some("t"), Some("v")));
    assert_eq!((record.body(), record.due()), (&b"paid"[..], Some(record.timestamp() + MINUTE)));
    assert_ne!(record.id(), Record::try_from(message()).unwrap().id());
    assert!(matches!(Record::try_from(message().key("\0")), Err(Error::ContainsNul { .. })));
}
