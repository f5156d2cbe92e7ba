//! Retention removes only what its user can expect to go, and a truncation what it is told to.

use std::time::Duration;

use ferrylog::{Error, LossCause, Offset, Position, WhenFull};
use ferrylog_simulation::{Fault, SimulatedDisk};
use ferrylog_storage::{Status, Tries};
use ferrylog_tests::{
    Fixture, GROUP, PER_SEGMENT, SMALL_SEGMENT, SetClock, TOPIC, append_numbered, finish, read_all,
    unsynced,
};

use crate::{capped, send_until_refused};

const HOURS: u64 = 3600;
const MESSAGES: u64 = 5 * PER_SEGMENT;

fn kept(fixture: &Fixture) -> u64 {
    fixture.store.reclaim().unwrap();
    read_all(fixture.queue()).len() as u64
}

#[test]
fn history_stays_when_the_first_group_starts_after_it_until_a_group_finishes_it() {
    let fixture = Fixture::still(unsynced().keep_for(Duration::ZERO).keep_bytes(0));
    append_numbered(fixture.queue(), 0..MESSAGES - 10);
    fixture.topic.ensure_group(GROUP, Position::Latest).unwrap();
    append_numbered(fixture.queue(), MESSAGES - 10..2 * MESSAGES);
    finish(&fixture.progress(GROUP), MESSAGES - 10..2 * MESSAGES);
    let fixture = fixture.reopen();
    // The rest of the last segment of the history is not worth a rewrite.
    assert_eq!((kept(&fixture), fixture.queue().first()), (MESSAGES, Offset(0)));

    fixture.topic.group(GROUP).unwrap().seek(Position::Earliest).unwrap();
    let fixture = fixture.reopen();
    finish(&fixture.progress(GROUP), 0..MESSAGES);
    assert_eq!(kept(&fixture), 0);
}

#[test]
fn two_groups_in_turn_both_get_a_backlog_that_is_older_than_the_time_for_replay() {
    let (clock, options) = SetClock::with_options();
    let fixture = Fixture::with(options, unsynced().segment_bytes(SMALL_SEGMENT));
    append_numbered(fixture.queue(), 0..MESSAGES);
    clock.run_until(73 * HOURS);
    finish(&fixture.progress("first"), 0..MESSAGES);
    let fixture = fixture.reopen();
    clock.run_until(100 * HOURS);
    assert_eq!(kept(&fixture), MESSAGES);

    finish(&fixture.progress("second"), 0..MESSAGES);
    let fixture = fixture.reopen();
    for (now, left) in [(172 * HOURS - 1, MESSAGES), (172 * HOURS, 0)] {
        clock.run_until(now);
        assert_eq!(kept(&fixture), left);
    }
}

#[test]
fn a_topic_that_is_full_of_history_suggests_the_truncation_that_makes_room() {
    let fixture = Fixture::still(capped(WhenFull::Reject));
    send_until_refused(fixture.queue());
    fixture.topic.ensure_group(GROUP, Position::Latest).unwrap();
    let error = send_until_refused(fixture.queue());
    assert!(error.to_string().contains("truncate"), "{error}");
    fixture.queue().truncate_before(Offset(200)).unwrap();
    append_numbered(fixture.queue(), 0..100);
    assert_eq!(fixture.stats(GROUP).lost, 0);
}

#[test]
fn a_truncation_is_exact_and_durable_and_each_group_counts_what_it_had_not_finished() {
    for before in [1, PER_SEGMENT, PER_SEGMENT + 7, MESSAGES - 1, MESSAGES] {
        let fixture = Fixture::without_flusher();
        append_numbered(fixture.queue(), 0..MESSAGES);
        finish(&fixture.progress("odd"), (0..MESSAGES).filter(|offset| offset % 2 == 1));
        finish(&fixture.progress("all"), 0..MESSAGES);
        let beyond = fixture.queue().truncate_before(Offset(MESSAGES + 1));
        assert!(matches!(beyond, Err(Error::OffsetNotFound { .. })));
        fixture.queue().truncate_before(Offset(before)).unwrap();

        for fixture in [&fixture.after_crash(|_| {}), &fixture] {
            let offsets = read_all(fixture.queue()).into_iter().map(|record| record.offset().0);
            assert_eq!(Vec::from_iter(offsets), Vec::from_iter(before..MESSAGES));
            let (odd, all) = (fixture.stats("odd"), fixture.stats("all"));
            assert_eq!((odd.lost, all.lost), (before.div_ceil(2), 0));
            assert_eq!((odd.lost + odd.pending, odd.losses[0].cause), (150, LossCause::Truncated));
        }
    }
}

#[test]
fn a_truncation_that_meets_an_error_loses_no_dead_message_whose_letter_has_room() {
    for step in 0.. {
        let disk = SimulatedDisk::new(step);
        let store = disk.options().open(format!("/truncation/{step}")).unwrap();
        let topic = store.ensure_topic(TOPIC, unsynced()).unwrap();
        let progress = store.claim_group(TOPIC, GROUP).unwrap().open().unwrap().remove(0);
        append_numbered(progress.queue(), 0..2);
        let uncopied = Status::Condemned { tries: Tries::default(), holds: false };
        progress.set_status(Offset(0), uncopied).unwrap();
        let struck = disk.operations() + step;
        disk.fail_at(struck, Fault::Once);
        let is_truncated = progress.queue().truncate_before(Offset(1)).is_ok();
        let was_struck = disk.operations() > struck;
        disk.fail_at(u64::MAX, Fault::Once);
        if is_truncated {
            let group = topic.stats().unwrap().groups.remove(0);
            assert_eq!((group.dead, group.lost), (1, 0), "step {step}");
        }
        if !was_struck {
            return assert!(is_truncated);
        }
    }
}
