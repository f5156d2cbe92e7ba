//! Readers that retention gets ahead of.

use std::ops::Range;
use std::time::Duration;

use ferrylog::{Error, Offset, Reader, StoreOptions};
use ferrylog_tests::{Fixture, PER_SEGMENT, TOPIC, finish, numbered, unsynced};

const KEPT: u64 = 2 * PER_SEGMENT;

fn three_segments() -> Fixture {
    let fixture = Fixture::still(unsynced().keep_for(Duration::ZERO));
    fixture.send(numbered(0..KEPT + 10));
    fixture
}

fn remove_before(fixture: &Fixture, end: u64) {
    finish(&fixture.progress("g"), 0..end);
    fixture.store.reclaim().unwrap();
    assert_eq!(fixture.queue().first(), Offset(end));
}

/// The next record's offset, or the range that is named as removed.
fn next(reader: &mut Reader) -> Result<Option<u64>, Range<u64>> {
    match reader.read() {
        Err(Error::Removed { offsets, .. }) => Err(offsets.start.0..offsets.end.0),
        read => Ok(read.unwrap().map(|record| record.offset().0)),
    }
}

#[test]
fn a_reader_that_starts_or_seeks_before_the_oldest_message_is_told_once() {
    let fixture = three_segments();
    remove_before(&fixture, KEPT);
    let mut reader = fixture.queue().reader(Offset(5));
    assert_eq!([next(&mut reader), next(&mut reader)], [Err(5..KEPT), Ok(Some(KEPT))]);
    reader.seek(Offset(7));
    assert_eq!([next(&mut reader), next(&mut reader)], [Err(7..KEPT), Ok(Some(KEPT))]);
}

#[test]
fn a_reader_that_is_overtaken_gets_each_offset_or_is_told_of_it() {
    let fixture = three_segments();
    let beside = StoreOptions::new().read_only(true).open(fixture.path()).unwrap();
    let mut readers = [&fixture.store, &beside]
        .map(|store| store.topic(TOPIC).unwrap().queues()[0].reader(Offset(0)));
    readers.iter_mut().for_each(|reader| assert_eq!(next(reader), Ok(Some(0))));
    remove_before(&fixture, KEPT);
    for reader in &mut readers {
        // It still has the first segment open.
        (1..PER_SEGMENT).for_each(|offset| assert_eq!(next(reader), Ok(Some(offset))));
        assert_eq!([next(reader), next(reader)], [Err(PER_SEGMENT..KEPT), Ok(Some(KEPT))]);
    }
}

#[test]
fn a_reader_is_told_even_if_no_message_is_left() {
    let fixture = three_segments();
    let mut reader = fixture.queue().reader(Offset(0));
    remove_before(&fixture, KEPT + 10);
    let error = reader.read_timeout(Duration::ZERO).unwrap_err();
    assert!(error.to_string().contains("removed offsets 0 to 129"), "{error}");
    assert_eq!(next(&mut reader), Ok(None));
}
