//! The status index and the dead letters, without a dispatcher.

use std::fs;
use std::ops::Range;
use std::thread;

use ferrylog::{Message, Offset};
use ferrylog_storage::{Status, Tries, Verdict};
use ferrylog_tests::files::{self, FIRST_POSITION, RECORD_HEAD};
use ferrylog_tests::{Fixture, TOPIC, finish, read_all};

const WORD: usize = 8;

fn unfinished(fixture: &Fixture, group: &str) -> Vec<u64> {
    let progress = fixture.progress(group);
    let offsets = (0..fixture.queue().end().0)
        .filter(|&offset| !progress.status(Offset(offset)).unwrap().is_finished());
    let offsets: Vec<u64> = offsets.collect();
    assert_eq!(fixture.stats(group).pending, offsets.len() as u64);
    offsets
}

fn listed(range: Range<u64>) -> Vec<u64> {
    range.collect()
}

#[test]
fn any_pattern_of_holes_survives_a_kill_and_a_close() {
    let fixture = Fixture::without_flusher();
    fixture.send(vec!["m"; 30_000]);
    finish(&fixture.progress("g"), (0..30_000).step_by(2));
    let odd: Vec<u64> = (1..30_000).step_by(2).collect();
    assert_eq!(unfinished(&fixture.after_crash(|_| {}), "g"), odd);
    let fixture = fixture.reopen();
    assert_eq!(unfinished(&fixture, "g"), odd);
    assert_eq!(unfinished(&fixture, "other").len(), 30_000);
}

#[test]
fn only_a_new_message_is_started_and_the_one_before_is_finished_either_way() {
    let fixture = Fixture::without_flusher();
    fixture.send(vec!["m"; 4]);
    let (progress, in_flight) = (fixture.progress("g"), Status::InFlight(Tries::default()));
    let tried = Status::Waiting { tries: Tries { failed: 1, interrupted: 0 }, next: None };
    progress.set_status(Offset(2), tried).unwrap();

    assert!(progress.start_if_new(Offset(0), None).unwrap());
    assert!(!progress.start_if_new(Offset(0), None).unwrap());
    assert!(progress.start_if_new(Offset(1), Some(Offset(0))).unwrap());
    assert!(!progress.start_if_new(Offset(2), Some(Offset(1))).unwrap());
    assert!(!progress.start_if_new(Offset(1), None).unwrap());
    assert!(progress.start_if_new(Offset(3), None).unwrap());
    let statuses = [0, 1, 2, 3].map(|offset| progress.status(Offset(offset)).unwrap());
    assert_eq!(statuses, [Status::Done, Status::Done, tried, in_flight]);
    assert_eq!(unfinished(&fixture.after_crash(|_| {}), "g"), [2, 3]);
}

#[test]
fn files_below_the_floor_are_removed() {
    let fixture = Fixture::without_flusher();
    fixture.send(vec!["m"; 10_000]);
    finish(&fixture.progress("g"), (0..10_000).rev());
    assert_eq!(files::find(&fixture.path(), &["status"]).len(), 5);
    let fixture = fixture.reopen();
    assert_eq!(files::find(&fixture.path(), &["status"]).len(), 1);
    assert_eq!(fixture.progress("g").floor(), Offset(10_000));
}

#[test]
fn status_never_claims_a_message_that_took_over_a_lost_offset() {
    let fixture = Fixture::without_flusher();
    fixture.send(vec!["m"; 1000]);
    finish(&fixture.progress("g"), 0..1000);
    let recovered = fixture.after_crash(|dir| {
        files::edit(&files::segments(dir)[0], |bytes| {
            bytes.truncate(FIRST_POSITION + 900 * (RECORD_HEAD + 1))
        });
    });
    // The group is not opened until the offsets have been used again.
    recovered.send(vec!["new"; 50]);
    assert_eq!(unfinished(&recovered.reopen(), "g"), listed(900..950));
}

#[test]
fn a_floor_never_claims_messages_sent_after_its_log_was_deleted() {
    let fixture = Fixture::without_flusher();
    fixture.send(vec!["m"; 10]);
    finish(&fixture.progress("g"), 0..10);
    let emptied = fixture
        .reopen()
        .after_crash(|dir| fs::remove_dir_all(dir.join("topics/orders/queues/0")).unwrap());
    emptied.send(vec!["new"; 20]);
    assert_eq!(unfinished(&emptied, "g"), listed(0..20));
}

#[test]
fn a_lost_completion_takes_the_later_ones_with_it_for_good() {
    let fixture = Fixture::without_flusher();
    fixture.send(vec!["m"; 6]);
    finish(&fixture.progress("g"), [5, 0, 1, 2, 3]);
    let recovered = fixture.after_crash(|dir| {
        files::edit(&files::find(dir, &["status"])[0], |bytes| bytes[WORD..2 * WORD].fill(0));
    });
    assert_eq!(unfinished(&recovered, "g"), listed(1..5));
    finish(&recovered.progress("g"), [1]);
    assert_eq!(unfinished(&recovered.after_crash(|_| {}), "g"), listed(2..5));
}

#[test]
fn damaged_status_means_redelivery() {
    let fixture = Fixture::without_flusher();
    fixture.send(vec!["m"; 4]);
    finish(&fixture.progress("g"), [0, 2, 3]);
    let fixture = fixture.reopen();
    let bad_word = fixture.after_crash(|dir| {
        files::edit(&files::find(dir, &["status"])[0], |bytes| bytes[2 * WORD] ^= 8)
    });
    assert_eq!(unfinished(&bad_word, "g"), [1, 2]);
    let garbage = fixture.after_crash(|dir| {
        let words = files::find(dir, &["status"]).remove(0);
        for file in [words.with_file_name("checkpoint"), words] {
            files::edit(&file, |bytes| bytes.fill(0xab));
        }
    });
    assert_eq!(unfinished(&garbage, "g"), listed(0..4));
}

#[test]
fn a_dead_letter_is_a_whole_copy_and_a_crash_before_its_mark_changes_nothing() {
    let fixture = Fixture::without_flusher();
    fixture.send(["first"]);
    let sent =
        fixture.queue().append(Message::new("body").key("k").tag("t").header("h", "v")).unwrap();
    let verdict = Verdict::new(3, "é".repeat(3000)).holding(true);
    fixture.progress("g").bury(&read_all(fixture.queue())[1], &verdict).unwrap();

    let recovered = fixture
        .after_crash(|dir| files::edit(&files::find(dir, &["status"])[0], |bytes| bytes.fill(0)));
    assert_eq!((unfinished(&recovered, "g"), recovered.stats("g").dead), (vec![0], 1));
    let letter = recovered.progress("g").dead_letters().next().unwrap().unwrap();
    let record = &letter.record;
    assert_eq!(
        (record.id(), letter.record.offset(), record.body()),
        (sent.id, Offset(1), &b"body"[..])
    );
    assert_eq!((record.key(), record.tag(), record.header("h")), (Some("k"), Some("t"), Some("v")));
    assert_eq!(letter.verdict, Verdict::new(3, "é".repeat(2048)).holding(true));

    recovered.progress("g").remove_letter(letter.copy.unwrap()).unwrap();
    // Or the reclaimer might remove the letter's segment in the middle of the copy.
    recovered.store.reclaim().unwrap();
    let recovered = recovered.after_crash(|_| {});
    assert_eq!((unfinished(&recovered, "g"), recovered.stats("g").dead), (vec![0], 0));
}

#[test]
fn a_finished_message_stays_finished() {
    let fixture = Fixture::default();
    fixture.send(["a", "b"]);
    let progress = fixture.progress("g");
    finish(&progress, [1, 1]);
    progress.set_status(Offset(1), Status::InFlight(Tries::default())).unwrap();
    assert_eq!(
        (progress.status(Offset(1)).unwrap(), progress.pending_before(Offset(2)).unwrap()),
        (Status::Done, 1)
    );
    assert!(progress.set_status(Offset(2), Status::Done).is_err());
}

#[test]
fn opening_a_claim_twice_at_once_opens_one_index() {
    let fixture = Fixture::default();
    fixture.send(["a", "b"]);
    for group in 0..20 {
        let claim = fixture.store.claim_group(TOPIC, &group.to_string()).unwrap();
        thread::scope(|scope| {
            for offset in [0, 1] {
                let claim = &claim;
                scope.spawn(move || finish(&claim.open().unwrap()[0], [offset]));
            }
        });
        assert_eq!(claim.open().unwrap()[0].floor(), Offset(2));
    }
}

#[test]
fn a_copy_whose_status_is_newer_than_its_log_skips_nothing() {
    let fixture = Fixture::without_flusher();
    fixture.send(["a"]);
    let fixture = fixture.reopen();
    let closed_segment = fs::read(&files::segments(&fixture.path())[0]).unwrap();
    fixture.send(["b"]);
    finish(&fixture.progress("g"), [0, 1]);
    let copy =
        fixture.after_crash(|dir| fs::write(&files::segments(dir)[0], closed_segment).unwrap());
    copy.send(["new"]);
    assert_eq!(unfinished(&copy, "g"), [1]);
}
