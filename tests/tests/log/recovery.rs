//! Opening files as a crash, a power cut or a bad disk may leave them.

use std::fs;

use ferrylog::{Error, Message, Offset};
use ferrylog_storage::seams::checkpoint;
use ferrylog_tests::files::{self, FIRST_POSITION, RECORD_HEAD};
use ferrylog_tests::{Fixture, read_all, texts};

/// The size of a record with a one-letter body.
const RECORD: usize = RECORD_HEAD + 1;

#[test]
fn a_tail_cut_at_any_byte_keeps_whole_batches_only() {
    let fixture = Fixture::without_flusher();
    fixture.send(["a"]);
    fixture.store.flush().unwrap();
    fixture.send(["b"]);
    fixture.queue().append_batch(&[Message::new("c"), Message::new("d")]).unwrap();
    for cut in RECORD..=4 * RECORD {
        let kept = [1, 2, 2, 4][cut / RECORD - 1];
        let truncated = |bytes: &mut Vec<u8>| bytes.truncate(FIRST_POSITION + cut);
        let zeroed = |bytes: &mut Vec<u8>| bytes[FIRST_POSITION + cut..].fill(0);
        for harm in [&truncated as &dyn Fn(&mut Vec<u8>), &zeroed] {
            let recovered = fixture.after_crash(|dir| files::edit(&files::segments(dir)[0], harm));
            assert_eq!(texts(recovered.queue()), ["a", "b", "c", "d"][..kept], "cut at {cut}");
        }
    }
}

#[test]
fn a_stale_record_behind_a_gap_never_returns_and_no_id_is_reused() {
    let fixture = Fixture::without_flusher();
    fixture.send(["a", "b", "c"]);
    let recovered = fixture.after_crash(|dir| {
        files::edit(&files::segments(dir)[0], |bytes| {
            bytes[FIRST_POSITION + RECORD..][..RECORD].fill(0)
        });
    });
    let replacement = recovered.queue().append(Message::new("x")).unwrap();
    assert_eq!(replacement.offset, Offset(1));
    assert_ne!(replacement.id, read_all(fixture.queue())[1].id());
    assert_eq!(files::segments(&recovered.path()).len(), 2);
    assert_eq!(texts(recovered.after_crash(|_| {}).queue()), ["a", "x"]);
}

#[test]
fn a_later_segment_never_outlives_a_hole_in_an_earlier_one() {
    let fixture = Fixture::without_flusher();
    let bodies = ["a", "b", "c", "d", "e"].map(|letter| letter.repeat(30_000));
    fixture.send(&bodies);
    for (segment, position, kept) in [(0, 40_000, 1), (1, 3, 2), (1, 5_000, 2), (1, 40_000, 3)] {
        let recovered = fixture.after_crash(|dir| {
            files::edit(&files::segments(dir)[segment], |bytes| bytes[position] = 0)
        });
        assert_eq!(texts(recovered.queue()), bodies[..kept]);
        assert_eq!(files::segments(&recovered.path()).len(), kept.div_ceil(2));
    }
}

#[test]
fn a_clean_close_lets_the_segment_go_on() {
    let mut fixture = Fixture::default();
    for body in ["a", "b", "c"] {
        fixture.send([body]);
        fixture = fixture.reopen().reopen();
    }
    assert_eq!(texts(fixture.queue()), ["a", "b", "c"]);
    assert_eq!(files::segments(&fixture.path()).len(), 1);
}

#[test]
fn an_unclean_end_is_remembered_through_a_run_that_appends_nothing() {
    let fixture = Fixture::without_flusher();
    fixture.send(["a"]);
    let fixture = fixture.reopen();
    fixture.send(["b"]);
    let recovered = fixture.after_crash(|_| {}).reopen();
    recovered.send(["c"]);
    assert_eq!(files::segments(&recovered.path()).len(), 2);
}

#[test]
fn a_closed_store_that_is_rolled_back_in_place_gives_out_new_ids() {
    let fixture = Fixture::without_flusher();
    fixture.send(["a"]);
    let fixture = fixture.reopen();
    let segment = files::segments(&fixture.path()).remove(0);
    let (snapshot, extent) = (fs::read(&segment).unwrap(), files::extent(&fixture.path()));
    let undone = fixture.queue().append(Message::new("b")).unwrap();
    fixture.store.close().unwrap();
    fs::write(segment, snapshot).unwrap();
    fs::rename(files::extent(&fixture.path()), extent).unwrap();

    let again = fixture.reopen().queue().append(Message::new("b")).unwrap();
    assert_eq!(again.offset, undone.offset);
    assert_ne!(again.id, undone.id);
}

#[test]
fn damage_to_the_first_batch_of_a_named_segment_is_reported() {
    let fixture = Fixture::without_flusher();
    fixture.queue().append_batch(&["a", "b", "c"].map(Message::new)).unwrap();
    fixture.store.flush().unwrap();
    checkpoint(&fixture.store).unwrap();
    let damaged = fixture.after_crash(|dir| {
        files::edit(&files::segments(dir)[0], |bytes| bytes[FIRST_POSITION + RECORD] ^= 1)
    });
    assert!(matches!(damaged.queue().reader(Offset(1)).read(), Err(Error::DamagedRecords { .. })));
}

#[test]
fn stray_files_are_ignored() {
    let fixture = Fixture::without_flusher().after_crash(|dir| {
        for place in ["", "topics", "topics/orders/groups", "topics/orders/queues/0"] {
            fs::write(dir.join(place).join("notes.log"), "mine").unwrap();
        }
    });
    assert_eq!(
        (fixture.store.topics().unwrap().len(), fixture.topic.stats().unwrap().groups),
        (1, vec![])
    );
}

#[test]
fn damage_to_what_was_durable_is_reported_and_is_not_taken_for_the_end() {
    let fixture = Fixture::without_flusher();
    fixture.send(["a", "b", "c"]);
    let fixture = fixture.reopen();
    for position in RECORD..2 * RECORD {
        let damaged = fixture.after_crash(|dir| {
            files::edit(&files::segments(dir)[0], |bytes| bytes[FIRST_POSITION + position] ^= 0x10);
        });
        assert_eq!(damaged.queue().end(), Offset(3));
        let mut reader = damaged.queue().reader(Offset(0));
        assert_eq!(reader.read().unwrap().unwrap().body(), b"a");
        let error = reader.read().unwrap_err();
        assert!(
            matches!(error, Error::DamagedRecords { .. }) && error.to_string().contains("offset 1"),
            "{error}"
        );
    }
}

#[test]
fn a_missing_or_shortened_segment_is_reported() {
    let fixture = Fixture::without_flusher();
    fixture.send(["a", "b", "c"].map(|letter| letter.repeat(40_000)));
    let fixture = fixture.reopen();
    let missing = fixture.after_crash(|dir| fs::remove_file(&files::segments(dir)[1]).unwrap());
    let shortened = fixture
        .after_crash(|dir| files::edit(&files::segments(dir)[1], |bytes| bytes.truncate(9000)));
    for damaged in [missing, shortened] {
        assert!(matches!(
            damaged.queue().reader(Offset(1)).read(),
            Err(Error::DamagedRecords { .. })
        ));
        assert_eq!(damaged.queue().reader(Offset(2)).read().unwrap().unwrap().body()[0], b'c');
    }
}
