//! An unfinished message keeps only itself.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferrylog::testing::ManualClock;
use ferrylog::{
    Delivery, Dispatcher, Error, Failure, Message, Offset, Position, Store, StoreOptions, WhenFull,
};
use ferrylog_simulation::{Fault, SimulatedDisk};
use ferrylog_storage::Status;
use ferrylog_tests::{
    Fixture, GROUP, PATIENCE, PER_SEGMENT, SMALL_SEGMENT, TOPIC, Watched, append_numbered, finish,
    numbered, read_all, subscription, unsynced,
};

use crate::{CAP, bury, capped};

const WEEK: Duration = Duration::from_secs(7 * 86_400);

fn offsets(fixture: &Fixture) -> Vec<u64> {
    read_all(fixture.queue()).iter().map(|record| record.offset().0).collect()
}

/// Has five segments, of whose messages the group has finished all but these.
fn with_stragglers(stragglers: &[u64]) -> Fixture {
    let fixture = Fixture::still(unsynced().keep_for(Duration::ZERO));
    append_numbered(fixture.queue(), 0..5 * PER_SEGMENT);
    finish(&fixture.progress(GROUP), (0..5 * PER_SEGMENT).filter(|it| !stragglers.contains(it)));
    fixture.topic.compact().unwrap();
    fixture
}

#[test]
fn a_delay_a_held_key_and_a_dead_letter_stay_whole_while_ten_times_the_cap_flows_past() {
    let (clock, is_mended) = (ManualClock::new(), Arc::new(AtomicBool::new(false)));
    let fixture = Fixture::with(StoreOptions::new().clock(clock.clone()), capped(WhenFull::Reject));
    let watch = |fixture: &Fixture| {
        let is_mended = is_mended.clone();
        Watched::new(fixture, subscription(), move |delivery| match delivery.key() {
            Some("held") if !is_mended.load(SeqCst) => Err(Failure::give_up("no answer")),
            _ => Ok(()),
        })
    };
    let (queue, watched) = (fixture.queue(), watch(&fixture));
    let reminder = queue.append(Message::new("reminder").delay(WEEK)).unwrap().id;
    for round in 0..10 * CAP / 1024 / 50 {
        if round % 40 == 0 {
            queue.append(Message::new(format!("held-{}", round / 40)).key("held")).unwrap();
        }
        append_numbered(queue, 0..50);
        watched.dispatcher.wait_idle(PATIENCE).unwrap();
    }
    assert_eq!(fixture.topic.stats().unwrap().dropped, 0);
    drop(watched);

    let fixture = fixture.reopen();
    assert_eq!(fixture.topic.get(reminder).unwrap().unwrap().record.body(), b"reminder");
    is_mended.store(true, SeqCst);
    fixture.topic.group(GROUP).unwrap().redrive(|_| true).unwrap();
    let watched = watch(&fixture);
    watched.dispatcher.wait_idle(PATIENCE).unwrap();
    assert_eq!(watched.calls.drain(), ["held-0#1", "held-1#1", "held-2#1"]);
    clock.advance(WEEK);
    assert_eq!(watched.calls.take(), "reminder#1");
}

#[test]
fn a_sender_with_dead_keys_passes_twenty_times_its_cap_and_they_get_theirs_in_order() {
    const KEYS: u64 = 500;
    const MESSAGES: u64 = 20 * 4 * CAP / 1024;
    let fixture = Fixture::with(StoreOptions::new(), unsynced().max_bytes(4 * CAP));
    let (is_mended, late) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let (mended, noted) = (is_mended.clone(), late.clone());
    let dispatcher = Dispatcher::new(&fixture.store);
    let handler = move |delivery: &Delivery| {
        let key: u64 = delivery.key().unwrap().parse()?;
        match key.is_multiple_of(50) {
            true if mended.load(SeqCst) => noted.lock().unwrap().push((key, delivery.offset().0)),
            true => return Err(Failure::give_up("no answer")),
            false => {}
        }
        Ok(())
    };
    dispatcher.subscribe(subscription(), handler).unwrap();
    let key_of = |number: u64| number * 37 % KEYS;
    for (number, body) in (0..).zip(numbered(0..MESSAGES)) {
        fixture.queue().append(Message::new(body).key(key_of(number).to_string())).unwrap();
        if number % 100 == 0 {
            dispatcher.wait_idle(PATIENCE).unwrap();
        }
    }
    dispatcher.wait_idle(PATIENCE).unwrap();

    is_mended.store(true, SeqCst);
    fixture.topic.group(GROUP).unwrap().redrive(|_| true).unwrap();
    dispatcher.wait_drained(PATIENCE).unwrap();
    let all = (0..MESSAGES).map(|number| (key_of(number), number));
    let (mut expected, mut late) =
        (Vec::from_iter(all.filter(|(key, _)| key % 50 == 0)), late.lock().unwrap().clone());
    [&mut expected, &mut late].into_iter().for_each(|list| list.sort_by_key(|&(key, _)| key));
    assert_eq!(late, expected);
}

#[test]
fn stragglers_keep_their_ids_and_status_and_little_room() {
    let fixture = Fixture::still(unsynced().keep_for(Duration::ZERO));
    append_numbered(fixture.queue(), 0..5 * PER_SEGMENT);
    let (before, stragglers) = (read_all(fixture.queue()), [3, 5, 200]);
    let in_flight = Status::InFlight(Default::default());
    fixture.progress(GROUP).set_status(Offset(5), in_flight).unwrap();
    finish(&fixture.progress(GROUP), (0..300).filter(|offset| !stragglers.contains(offset)));
    assert!(fixture.topic.stats().unwrap().reclaimable_bytes > 290 << 10);
    fixture.topic.compact().unwrap();

    for fixture in [&fixture.after_crash(|_| {}), &fixture] {
        let facts = |it: &ferrylog::Record| (it.id(), it.timestamp(), it.body().to_vec());
        let expected = stragglers.map(|offset| facts(&before[offset as usize]));
        assert_eq!(Vec::from_iter(read_all(fixture.queue()).iter().map(facts)), expected);
        assert_eq!(fixture.progress(GROUP).status(Offset(5)).unwrap(), in_flight);
        let stats = fixture.topic.stats().unwrap();
        assert_eq!((stats.messages, stats.groups[0].pending, stats.reclaimable_bytes), (3, 3, 0));
        assert!(stats.file_bytes < 8 << 10, "{stats:?}");
    }
}

#[test]
fn a_reader_is_told_of_all_the_holes_once() {
    let fixture = with_stragglers(&[0, 200, 205]);
    let mut reader = fixture.queue().reader(Offset(0));
    let reads = std::iter::from_fn(|| match reader.read() {
        Err(Error::Removed { offsets, .. }) => Some(Err(offsets.start.0..offsets.end.0)),
        read => read.unwrap().map(|record| Ok(record.offset().0)),
    });
    assert_eq!(Vec::from_iter(reads), [Ok(0), Err(1..200), Ok(200), Ok(205)]);
}

#[test]
fn a_new_group_and_a_seek_get_just_the_messages_that_are_left() {
    let fixture = with_stragglers(&[3, 5, 200]);
    for _ in 0..2 {
        let subscription = ferrylog::Subscription::new(TOPIC, "late").workers(1);
        let watched = Watched::new(&fixture, subscription, |_| Ok(()));
        watched.dispatcher.wait_drained(PATIENCE).unwrap();
        assert_eq!(watched.calls.drain(), ["3#1", "5#1", "200#1"]);
        assert_eq!((fixture.stats("late").pending, fixture.stats("late").lost), (0, 0));
        watched.dispatcher.shutdown(PATIENCE).unwrap();
        fixture.topic.group("late").unwrap().seek(Position::Earliest).unwrap();
    }
    finish(&fixture.progress("late"), [3, 5, 200]);
    finish(&fixture.progress(GROUP), [3, 200]);
    fixture.topic.compact().unwrap();
    assert_eq!(offsets(&fixture), [5]);
}

#[test]
fn a_hole_at_the_start_is_not_kept_for_replay() {
    let fixture = with_stragglers(&[3]);
    fixture.store.ensure_topic(TOPIC, unsynced().keep_for(WEEK)).unwrap();
    fixture.queue().truncate_before(Offset(PER_SEGMENT)).unwrap();
    fixture.store.reclaim().unwrap();
    assert_eq!(fixture.queue().first(), fixture.queue().end());
}

#[test]
fn an_old_dead_letter_keeps_none_of_the_later_ones() {
    let fixture = Fixture::still(capped(WhenFull::Reject));
    let progress = fixture.progress(GROUP);
    for offset in 0..5 * CAP / 1024 {
        append_numbered(fixture.queue(), offset..offset + 1);
        let letter = bury(&progress, offset).unwrap();
        if offset > 0 {
            progress.remove_letter(letter).unwrap();
        }
    }
    let letters = progress.dead_letters().map(|letter| letter.unwrap().record.offset());
    assert_eq!(Vec::from_iter(letters), [Offset(0)]);
}

#[test]
fn a_thinning_that_is_cut_short_hides_nothing_that_is_sent_after_a_restart() {
    for step in 0.. {
        let (disk, path) = (SimulatedDisk::new(step), format!("/thinning/{step}"));
        let open = || disk.options().open(&path).unwrap();
        let progress = |store: &Store| store.claim_group(TOPIC, GROUP).unwrap().open().unwrap();
        let store = open();
        let options = unsynced().queues(2).segment_bytes(SMALL_SEGMENT).max_bytes(CAP);
        append_numbered(&store.ensure_topic(TOPIC, options).unwrap().queues()[0], 0..10);
        finish(&progress(&store)[0], 1..10);
        store.close().unwrap();

        // A send that the other queue refuses has the first one's last segment thinned.
        let store = open();
        let other = store.topic(TOPIC).unwrap().queues()[1].clone();
        disk.fail_at(disk.operations() + step, Fault::Crash);
        let _ = [200_000, 240_000].map(|bytes| other.append(Message::new(vec![7; bytes])));
        let has_crashed = disk.has_crashed();
        disk.kill();

        let store = open();
        let queue = store.ensure_topic(TOPIC, options.max_bytes(None)).unwrap().queues()[0].clone();
        let sent = queue.append(Message::new("new")).unwrap().offset;
        assert_eq!(progress(&store)[0].status(sent).unwrap(), Status::NEW, "step {step}");
        if !has_crashed {
            return assert_eq!(read_all(&queue).len(), 2, "it was never thinned");
        }
    }
}
