//! Redriving and purging dead letters, and their dying again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Duration;

use ferrylog::{Error, Message, Offset, Verdict};
use ferrylog_storage::internals::GroupEvents;
use ferrylog_storage::{Status, Tries};
use ferrylog_tests::{TOPIC, unsynced};

use crate::rig::State::{Finished, Redriven, Standing};
use crate::rig::{CONDEMNED, LARGE, Rig, TRIES, holders, of, record, verdict};

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn with_letters(letters: u64) -> Rig {
    let rig = Rig::new();
    rig.send(letters as usize, 10);
    rig.bury(0..letters);
    rig
}

#[test]
fn a_letter_keeps_its_message_through_every_round_but_not_its_delay() {
    let rig = Rig::new();
    rig.send(1, 10);
    let sent_at = rig.clock.set(50);
    let message = Message::new("paid").key("k").tag("t").header("h", "v");
    let sent = rig.queue().append(message.delay(Duration::from_secs(1))).unwrap();
    let (first, mut last) = (rig.bury([1])[0], Verdict::new(7, "é".repeat(3000)));
    last.is_final = true;
    rig.group().redrive(|_| true).unwrap();
    let died_at = rig.clock.set(90);
    let second = rig.progress().replace_letter(first, &last).unwrap();

    let letters: Vec<_> = rig.after_power_cut().group().dead_letters().flatten().collect();
    let [letter] = &letters[..] else { panic!("{letters:?}") };
    last.reason.truncate(4 << 10);
    assert_eq!((letter.rounds, letter.copy, letter.copied_at), (1, Some(second), Some(died_at)));
    assert_eq!(letter.verdict, last);
    let record = &letter.record;
    assert_eq!((record.id(), record.offset(), record.timestamp()), (sent.id, Offset(1), sent_at));
    assert_eq!((record.key(), record.tag(), record.header("h")), (Some("k"), Some("t"), Some("v")));
    assert_eq!((record.body(), record.due()), (&b"paid"[..], None));
}

#[test]
fn a_redriven_letter_is_pending_and_holds_its_key_until_it_is_finished() {
    let rig = with_letters(2);
    assert_eq!(rig.group().redrive(of(1)).unwrap(), 1);
    let (progress, copy) = (rig.progress(), Offset(1));
    assert_eq!(progress.letter_status(copy).unwrap(), Status::Redriven(Tries::default()));
    progress.set_letter_status(copy, Status::InFlight(TRIES)).unwrap();
    let stats = rig.group().stats().unwrap();
    assert_eq!((stats.pending, stats.in_flight, stats.dead), (1, 1, 1));
    assert_eq!((rig.listed(), holders(&progress)), (vec![0], vec![0, 1]));
    assert_eq!((rig.group().redrive(of(1)).unwrap(), rig.group().purge(of(1)).unwrap()), (0, 0));

    progress.remove_letter(copy).unwrap();
    assert_eq!((rig.group().stats().unwrap().pending, holders(&progress)), (0, vec![0]));
    assert!(progress.letter(copy).unwrap().is_none());
    assert!(matches!(progress.replace_letter(copy, &verdict()), Err(Error::OffsetNotFound { .. })));
}

#[test]
fn a_letter_that_dies_again_with_no_room_stands_where_it_is() {
    let rig = with_letters(1);
    rig.group().redrive(|_| true).unwrap();
    let progress = rig.progress();
    progress
        .set_letter_status(Offset(0), Status::Condemned { tries: TRIES, holds: false })
        .unwrap();
    let letter = rig.group().dead_letters().next().unwrap().unwrap();
    assert_eq!((letter.rounds, letter.verdict.is_final, holders(&progress)), (1, true, vec![]));
    assert_eq!(rig.group().redrive(|_| true).unwrap(), 1);
}

#[test]
fn a_subscription_is_woken_by_a_change_and_by_nothing_less() {
    let rig = with_letters(4);
    let (progress, wakes) = (rig.progress(), Arc::new(Wakes::default()));
    let watch = || progress.take_events(&Waker::from(wakes.clone()));
    watch();
    assert_eq!((progress.redrive(|_| false).unwrap(), rig.group().purge(of(9)).unwrap()), (0, 0));
    assert_eq!(wakes.0.load(Relaxed), 0);

    rig.group().redrive(of(3)).unwrap();
    progress.redrive(of(1)).unwrap();
    let events = watch();
    assert_eq!((events.redriven, events.freed), (Some(Offset(1)..Offset(4)), vec![]));
    progress.redrive(of(2)).unwrap();
    watch();
    rig.group().purge(of(0)).unwrap();
    assert_eq!((wakes.0.load(Relaxed), watch().freed.len()), (3, 1));
    assert_eq!(watch(), GroupEvents::default());
}

#[test]
fn a_message_with_no_room_for_its_letter_is_redriven_once_there_is_some() {
    let rig = Rig::too_full_for_letters();
    assert_eq!(rig.group().redrive(|_| false).unwrap(), 0);
    assert!(matches!(rig.group().redrive(of(0)), Err(Error::TopicFull { .. })));
    assert_eq!(rig.progress().redrive(|letter| panic!("{letter:?} is not copied")).unwrap(), 0);
    assert_eq!(rig.states(), [Standing; 2]);

    rig.store.ensure_topic(TOPIC, rig.topic.options().max_bytes(None)).unwrap();
    assert_eq!(rig.group().redrive(of(0)).unwrap(), 1);
    assert_eq!(rig.states(), [Redriven, Standing]);
}

#[test]
fn purging_a_message_with_no_letter_frees_its_key_and_its_room() {
    let rig = Rig::too_full_for_letters();
    assert_eq!(rig.group().purge(|letter| letter.copy.is_none()).unwrap(), 2);
    rig.topic.delete_group("slow").unwrap();
    assert_eq!(rig.progress().take_events(Waker::noop()).freed, [Offset(0), Offset(1)]);
    rig.send(2, 200_000);
    assert_eq!(rig.after_power_cut().states()[..2], [Finished; 2]);
}

#[test]
fn a_purge_gives_room_back_to_a_disk_with_no_byte_free() {
    let rig = Rig::new();
    rig.store.close().unwrap();
    let store = rig.options().reserve_bytes(256 << 10).open(rig.store.path()).unwrap();
    let rig = Rig { topic: store.topic(TOPIC).unwrap(), store, ..rig };
    rig.send(6, LARGE);
    rig.bury(0..6);
    rig.disk.set_capacity(rig.disk.used());
    assert_eq!(rig.group().purge(|_| true).unwrap(), 6);
    rig.store.reclaim().unwrap();
    assert_eq!((rig.files(".log").len(), rig.disk.signals()), (0, 0));
}

#[test]
fn power_loss_makes_no_redriven_letter_stand_because_another_was_finished_first() {
    for seed in 0..60 {
        let rig = Rig::with(seed, unsynced());
        // The words of the first and the last are in different sectors.
        rig.send(65, 10);
        rig.store.flush().unwrap();
        let progress = rig.progress();
        (0..65).for_each(|offset| progress.set_status(Offset(offset), CONDEMNED).unwrap());
        rig.group().redrive(|_| true).unwrap();
        // As two calls of `remove_letter` at once do, before either syncs.
        progress.set_letter_status(Offset(0), Status::Done).unwrap();
        progress.set_letter_status(Offset(64), Status::Done).unwrap();
        drop(progress);
        assert!(!rig.after_power_cut().states().contains(&Standing), "seed {seed}");
    }
}

#[test]
fn a_closed_group_does_not_pass_for_one_with_no_letters() {
    let rig = with_letters(1);
    let (progress, group) = (rig.progress(), rig.group());
    let message = record(rig.queue(), 0).unwrap();
    rig.store.close().unwrap();
    for result in [
        progress.letter(Offset(0)).map(drop),
        progress.each_holder(|_| {}),
        progress.dead_letters().try_for_each(|letter| letter.map(drop)),
        progress.redrive(|_| true).map(drop),
        progress.bury(&message, &verdict()).map(drop),
        progress.replace_letter(Offset(0), &verdict()).map(drop),
        group.dead_letters().try_for_each(|letter| letter.map(drop)),
        group.purge(|_| true).map(drop),
    ] {
        assert!(matches!(result, Err(Error::Closed { .. })), "{result:?}");
    }
}
