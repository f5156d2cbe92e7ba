//! What readers and groups do at damage.

use std::fs;

use ferrylog::{
    Dispatcher, Error, Failure, LossCause, Message, Offset, OnDamage, Order, Subscription,
};
use ferrylog_tests::files::{self, FIRST_POSITION, RECORD_HEAD};
use ferrylog_tests::{
    Fixture, GROUP, Inbox, PATIENCE, PER_SEGMENT, TOPIC, Watched, append_numbered, finish,
    numbered, read_all, read_past_damage, subscription, unsynced,
};

use crate::{MESSAGES, RECORD, all_but, flip, three_segments};

#[test]
fn a_flipped_bit_in_a_body_or_any_byte_of_a_head_costs_that_record_alone() {
    let fixture = three_segments();
    for byte in (0..RECORD_HEAD).chain([500]) {
        let damaged = fixture.after_crash(|dir| {
            flip(dir, 7, byte);
            flip(dir, PER_SEGMENT - 1, byte);
            // With no index to help.
            fs::remove_file(&files::find(dir, &["idx"])[0]).unwrap();
        });
        let mut found = Default::default();
        let heap = allocation_counter::measure(|| found = read_past_damage(damaged.queue()));
        assert_eq!(
            found,
            (all_but(&[7, PER_SEGMENT - 1]), vec![7..8, PER_SEGMENT - 1..PER_SEGMENT]),
            "byte {byte}"
        );
        assert!(heap.bytes_max < 1 << 20);
    }
}

#[test]
fn a_ruined_header_page_costs_no_record() {
    let fixture = three_segments();
    for segment in 0..3 {
        let damaged = fixture.after_crash(|dir| {
            files::edit(&files::segments(dir)[segment], |bytes| bytes[..FIRST_POSITION].fill(0xa5))
        });
        assert_eq!(read_past_damage(damaged.queue()), (all_but(&[]), vec![]));
    }
}

#[test]
fn a_hole_costs_the_records_that_it_touches() {
    let hole = FIRST_POSITION + 10 * RECORD + 100..FIRST_POSITION + 14 * RECORD + 1;
    // The last byte is of a CRC, so it may already have any value that is written over it.
    let invert = |bytes: &mut Vec<u8>| bytes[hole].iter_mut().for_each(|byte| *byte = !*byte);
    let damaged =
        three_segments().reopen_after(|dir| files::edit(&files::segments(dir)[0], invert));
    assert_eq!(read_past_damage(damaged.queue()), (all_but(&[10, 11, 12, 13, 14]), vec![10..15]));
}

#[test]
fn a_segment_deleted_by_hand_is_named_and_its_offsets_are_not_given_out_again() {
    let fixture = three_segments();
    for (segment, lost) in
        [(0, 0..PER_SEGMENT), (1, PER_SEGMENT..2 * PER_SEGMENT), (2, 2 * PER_SEGMENT..MESSAGES)]
    {
        let damaged =
            fixture.after_crash(|dir| fs::remove_file(&files::segments(dir)[segment]).unwrap());
        // Opening looks at the two ends only.
        assert_eq!(damaged.store.recovery().damage.len(), usize::from(segment != 1));
        assert_eq!(damaged.queue().append(Message::new("next")).unwrap().offset, Offset(MESSAGES));
        assert_eq!(read_past_damage(damaged.reopen().queue()).1, [lost]);
    }
}

#[test]
fn a_group_records_the_loss_reports_it_and_goes_on_in_every_queue() {
    for order in [Order::Key, Order::Queue] {
        let fixture = Fixture::still(unsynced().queues(2));
        for queue in fixture.topic.queues() {
            append_numbered(queue, 0..MESSAGES);
        }
        let damaged = fixture.reopen_after(|dir| {
            [7, MESSAGES - 1].into_iter().for_each(|offset| flip(dir, offset, 500))
        });
        let watched = Watched::new(&damaged, subscription().order(order), |_| Ok(()));
        watched.dispatcher.wait_drained(PATIENCE).unwrap();

        let losses = watched.losses.drain();
        let named: Vec<_> = losses
            .iter()
            .map(|loss| (loss.queue.0, loss.offsets.start.0, loss.messages, loss.cause))
            .collect();
        assert_eq!(named, [7, MESSAGES - 1].map(|offset| (0, offset, 1, LossCause::Damaged)));
        assert_eq!(watched.calls.drain().len() as u64, 2 * MESSAGES - 2);
        let stats = damaged.after_crash(|_| {}).stats(GROUP);
        assert_eq!((stats.pending, stats.losses), (0, losses));
    }
}

#[test]
fn damage_to_what_a_group_has_finished_is_no_loss_and_stops_nothing() {
    let fixture = three_segments();
    finish(&fixture.progress(GROUP), [7]);
    let damaged = fixture.reopen_after(|dir| flip(dir, 7, 500));
    let watched = Watched::new(&damaged, subscription().on_damage(OnDamage::Stop), |_| Ok(()));
    watched.dispatcher.wait_drained(PATIENCE).unwrap();
    assert_eq!((watched.calls.drain().len() as u64, damaged.stats(GROUP).lost), (MESSAGES - 1, 0));
}

#[test]
fn a_damaged_dead_letter_is_a_loss_and_holds_its_key_no_longer() {
    let fixture = Fixture::without_flusher();
    fixture.send(["a:first", "b:second", "a:third", "b:fourth"]);
    let watched = Watched::new(&fixture, subscription().workers(1).max_attempts(1), |_| {
        Err(Failure::from("no"))
    });
    assert_eq!(watched.dispatcher.wait_drained(PATIENCE).unwrap().held, 2);
    watched.dispatcher.shutdown(PATIENCE).unwrap();
    let damaged = fixture.reopen_after(|dir| {
        files::edit(&files::segments(&dir.join("topics/orders/groups"))[0], |bytes| {
            let at = bytes.windows(5).position(|window| window == b"first").unwrap();
            bytes[at] ^= 1;
        });
    });
    let watched = Watched::new(&damaged, subscription(), |_| Ok(()));
    assert_eq!(watched.dispatcher.wait_drained(PATIENCE).unwrap().held, 1);
    assert_eq!(
        (watched.calls.drain(), watched.losses.take().cause),
        (vec!["third#1".into()], LossCause::DamagedDeadLetters)
    );
    assert_eq!((damaged.stats(GROUP).dead, damaged.stats(GROUP).lost), (1, 1));
}

#[test]
fn damage_to_a_first_dead_letter_is_reported_by_the_subscription_that_wrote_it() {
    let fixture = Fixture::without_flusher();
    fixture.send(["a:first", "a:second"]);
    let watched = Watched::new(&fixture, subscription().max_attempts(1), |delivery| {
        if delivery.body() == b"first" { Err("no".into()) } else { Ok(()) }
    });
    assert_eq!(watched.dispatcher.wait_drained(PATIENCE).unwrap().held, 1);
    files::edit(&files::segments(&fixture.path().join("topics/orders/groups"))[0], |bytes| {
        let at = bytes.windows(5).position(|window| window == b"first").unwrap();
        bytes[at] ^= 1;
    });
    assert_eq!(fixture.topic.group(GROUP).unwrap().redrive(|_| true).unwrap(), 0);
    assert_eq!(watched.dispatcher.wait_drained(PATIENCE).unwrap().held, 0);
    assert_eq!(watched.calls.drain(), ["first#1", "second#1"]);
    assert_eq!(watched.losses.take().cause, LossCause::DamagedDeadLetters);
}

#[test]
fn the_report_gives_the_last_surviving_offset_after_an_unclean_end() {
    let fixture = Fixture::without_flusher();
    assert!(fixture.store.recovery().was_closed);
    fixture.send(numbered(0..MESSAGES));
    let recovered = fixture.after_crash(|dir| flip(dir, 70, 500));
    let (report, queue) = (recovered.store.recovery(), &recovered.store.recovery().queues[0]);
    assert!(!report.was_closed && report.damage.is_empty());
    assert_eq!(
        (queue.last, queue.salvaged, queue.torn, queue.discarded_segments),
        (Some(Offset(69)), 70, true, 1)
    );
    assert_eq!(read_all(recovered.queue()).len(), 70);
    assert!(recovered.reopen().store.recovery().was_closed);
}

#[test]
fn damaged_settings_or_a_damaged_marker_are_reported_and_keep_no_message_from_anyone() {
    let fixture = three_segments();
    for file in ["topics/orders/settings", "ferrylog-store"] {
        for damaged in [
            fixture.after_crash(|dir| files::edit(&dir.join(file), |bytes| bytes[8] ^= 2)),
            fixture.after_crash(|dir| fs::remove_file(dir.join(file)).unwrap()),
        ] {
            assert!(
                matches!(&damaged.store.recovery().damage[..], [Error::Damaged { path, .. }] if path.ends_with(file))
            );
            assert_eq!(read_all(damaged.queue()).len() as u64, MESSAGES);
        }
    }
}

#[test]
fn a_record_that_goes_bad_just_ahead_of_a_resting_reader_is_not_read() {
    let fixture = three_segments();
    let mut reader = fixture.queue().reader(Offset(0));
    for _ in 0..2 {
        reader.read_ref().unwrap().unwrap();
    }
    flip(&fixture.path(), 2, 100);
    assert!(matches!(reader.read_ref(), Err(Error::DamagedRecords { .. })));
}

#[test]
fn a_message_that_goes_bad_during_the_call_before_it_is_not_delivered() {
    let fixture = three_segments();
    let dir = fixture.path();
    let watched = Watched::new(&fixture, subscription().workers(1), move |delivery| {
        if delivery.offset() == Offset(2) {
            flip(&dir, 3, 100);
        }
        Ok(())
    });
    watched.handle.wait_idle(PATIENCE).unwrap();
    assert_eq!(watched.calls.drain().len() as u64, MESSAGES - 1);
    assert_eq!(watched.losses.take().cause, LossCause::Damaged);
}

#[test]
fn a_loss_is_reported_even_if_the_program_stops_as_soon_as_it_has_pulled_past_it() {
    let fixture = three_segments().reopen_after(|dir| flip(dir, 1, 500));
    let (dispatcher, losses) = (Dispatcher::new(&fixture.store), Inbox::default());
    for round in 0..50 {
        let noted = losses.clone();
        let subscription = Subscription::new(TOPIC, round.to_string());
        let receiver = dispatcher.subscribe_pull(subscription.on_loss(move |_| noted.put(())));
        let receiver = receiver.unwrap();
        receiver.receive(PATIENCE).unwrap().unwrap().ack().unwrap();
        receiver.handle().unsubscribe();
        receiver.handle().wait_stopped(PATIENCE).unwrap();
        let lost = fixture.stats(&round.to_string()).lost;
        assert_eq!((lost, losses.drain().len()), (1, 1), "round {round}");
    }
}
