//! Ids at a cap and on a full disk. As a rule they stay, and a send is refused until they expire.

use std::thread;
use std::time::Duration;

use ferrylog::{Error, Message, TopicOptions, WhenFull};
use ferrylog_simulation::Fault;
use ferrylog_storage::Verdict;
use ferrylog_tests::{Fixture, GROUP, Inbox, PATIENCE, TOPIC, Watched, subscription, unsynced};

use crate::rig::{Rig, WINDOW, keeping_nothing, large, message, with_and_without_restart};

const CAP: u64 = 512 << 10;

/// Sends the ids from 0 until one is refused, and returns that with the error.
fn send_until_refused(rig: &Rig) -> (String, Error) {
    let refusal = |id: String| rig.queue().append(large(&id)).err().map(|error| (id, error));
    (0..1000).map(|id| id.to_string()).find_map(refusal).unwrap()
}

/// Sends and finishes the ids from 0, a hundred at a time, until some are refused or there are
/// `most`. Returns how many there were, and any refusal.
fn churn(rig: &Rig, most: u32) -> (u32, Option<Error>) {
    for first in (0..most).step_by(100) {
        let ids = Vec::from_iter((first..first + 100).map(|id| id.to_string()));
        let batch = Vec::from_iter(ids.iter().map(|id| message(id)));
        if let Err(refusal) = rig.queue().append_batch(&batch) {
            return (first, Some(refusal));
        }
        rig.finish_all();
        if let Some(cap) = rig.topic.options().get_max_bytes() {
            assert!(rig.topic.stats().unwrap().file_bytes <= cap);
        }
    }
    (most, None)
}

fn dropping() -> TopicOptions {
    unsynced().max_bytes(CAP).when_full(WhenFull::DropOldest)
}

#[test]
fn a_full_topic_answers_a_repeat_and_does_not_remember_what_it_refused() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(unsynced().max_bytes(CAP));
        rig.finish_all();
        let (refused, error) = send_until_refused(&rig);
        assert!(matches!(error, Error::TopicFull { .. }), "{error}");
        let rig = restart(&rig);
        assert!(rig.queue().append(large("0")).unwrap().duplicate);
        let mixed = rig.queue().append_batch(&[large("0"), large(&refused)]);
        assert!(matches!(mixed, Err(Error::TopicFull { .. })));
        rig.finish_all();
        rig.send_large(&refused);
    });
}

#[test]
fn a_topic_that_drops_drops_nothing_for_a_repeat() {
    let rig = Rig::with(unsynced().max_bytes(CAP).when_full(WhenFull::DropOldest));
    (0..30).for_each(|id| rig.send_large(&id.to_string()));
    let before = rig.stored();
    assert!((0..30).all(|id| rig.queue().append(large(&id.to_string())).unwrap().duplicate));
    assert!(rig.stored() == before && !before.starts_with("0 "));
}

#[test]
fn a_full_disk_answers_a_repeat() {
    let rig = Rig::new();
    rig.disk.set_capacity(2 << 20);
    let (_, error) = send_until_refused(&rig);
    assert!(matches!(error, Error::DiskFull { .. }), "{error}");
    assert!(rig.queue().append(large("0")).unwrap().duplicate);
}

#[test]
fn the_ids_of_many_times_the_room_are_all_known_after_a_power_cut() {
    let blocking = dropping().when_full(WhenFull::Block(PATIENCE));
    for topic in [unsynced(), unsynced().max_bytes(CAP), blocking, dropping()] {
        let (rig, ids) = (Rig::with(topic), Vec::from_iter((0..200).map(|id| id.to_string())));
        rig.disk.set_capacity(2 << 20);
        for id in &ids {
            rig.send_large(id);
            if topic != dropping() {
                rig.finish_all();
            }
        }
        rig.store.flush().unwrap();
        assert_eq!(rig.after_power_cut().send_numbers(0..200), 200, "{topic:?}");
    }
}

#[test]
fn a_topic_that_is_full_of_ids_refuses_sends_until_they_expire() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(unsynced().max_bytes(CAP));
        let (sent, refusal) = churn(&rig, 20_000);
        assert!(sent > 7000 && matches!(refusal, Some(Error::TopicFull { .. })), "{sent}");
        let rig = restart(&rig);
        assert_eq!(rig.send_numbers(0..sent), sent as usize);
        assert!(matches!(rig.queue().append(large("new")), Err(Error::TopicFull { .. })));
        rig.at(WINDOW).send_large("new");
    });
}

#[test]
fn a_disk_that_is_full_of_ids_is_drained_and_refuses_sends_until_they_expire() {
    let rig = Rig { reserve_bytes: 256 << 10, ..Rig::with(keeping_nothing()) }.reopen();
    rig.disk.set_capacity(1280 << 10);
    let (sent, refusal) = churn(&rig, 50_000);
    assert!(sent > 10_000 && matches!(refusal, Some(Error::DiskFull { .. })), "{sent}");
    rig.drain();
    assert_eq!(rig.send_numbers(0..sent), sent as usize);
    rig.at(WINDOW).send_large("new");
}

#[test]
fn ids_with_no_room_for_their_table_get_that_of_their_segments() {
    let rig = Rig::with(keeping_nothing());
    rig.send_large("a b c");
    rig.finish_all();
    rig.store.flush().unwrap();
    rig.disk.set_capacity(rig.disk.used());
    assert_eq!(rig.kept(), "");
    assert_eq!(rig.after_power_cut().repeats("a b c"), "a b c");
}

#[test]
fn the_oldest_ids_give_way_in_a_topic_that_drops_and_in_an_endless_window() {
    let endless = unsynced().max_bytes(CAP).dedup_for(Duration::MAX);
    for topic in [dropping(), endless, endless.when_full(WhenFull::Block(PATIENCE))] {
        let rig = Rig::with(topic);
        assert!(matches!(churn(&rig, 30_000), (_, None)), "{topic:?}");
        let rig = rig.reopen();
        assert_eq!((rig.send_numbers(27_000..30_000), rig.send_numbers(0..1)), (3000, 0));
        let largest = [Message::new(vec![7; 250_000])];
        assert!(!rig.queue().is_full_for(&largest));
        rig.finish_all();
        rig.queue().append_batch(&largest).unwrap();
    }
}

#[test]
fn an_endless_window_gives_up_no_id_for_a_backlog() {
    let topic = unsynced().dedup_for(Duration::MAX);
    for topic in [topic, topic.max_bytes(CAP)] {
        let rig = Rig::with(topic);
        rig.disk.set_capacity(2 << 20);
        churn(&rig, 1000);
        (0..1000).find(|_| rig.queue().append(large("")).is_err()).unwrap();
        assert_eq!(rig.reopen().send_numbers(0..1000), 1000);
    }
}

#[test]
fn an_endless_window_that_fills_the_disk_gives_up_its_oldest_ids() {
    let rig = Rig::with(keeping_nothing().dedup_for(Duration::MAX).dedup_ids(100_000_000));
    rig.disk.set_capacity(12 << 20);
    for first in (0..300_000).step_by(10_000) {
        rig.send_numbers(first..first + 10_000);
        rig.drain();
    }
    assert_eq!((rig.send_numbers(200_000..300_000), rig.send_numbers(0..1)), (100_000, 0));
}

#[test]
fn a_dead_letter_has_room_in_a_topic_that_is_full_of_ids() {
    let rig = Rig::with(unsynced().max_bytes(CAP));
    churn(&rig, 5000);
    let sent = rig.queue().append(large("dead")).unwrap();
    (0..1000).find(|id| rig.queue().append(large(&format!("more {id}"))).is_err()).unwrap();
    let record = rig.queue().reader(sent.offset).read().unwrap().unwrap();
    let progress = rig.store.claim_group(TOPIC, GROUP).unwrap().open().unwrap().remove(0);
    progress.bury(&record, &Verdict::new(1, "no")).unwrap();
    assert_eq!(rig.send_numbers(0..5000), 5000);
}

#[test]
fn a_sender_that_waits_gets_the_room_of_ids_once_they_expire() {
    let topic = unsynced().max_bytes(CAP).when_full(WhenFull::Block(Duration::MAX));
    for window in [Duration::from_millis(300), Duration::MAX] {
        let (fixture, sent) = (Fixture::new(topic.dedup_for(window)), Inbox::default());
        let _watched = Watched::new(&fixture, subscription(), |_| Ok(()));
        let (queue, noted) = (fixture.queue().clone(), sent.clone());
        thread::spawn(move || {
            let send = |id: u32| queue.append(message(&id.to_string())).map(drop);
            noted.put((0..20_000).try_for_each(send));
        });
        sent.take().unwrap();
    }
}

#[test]
fn senders_that_wait_do_not_keep_waking_each_other_for_room_that_cannot_be_freed() {
    let rig = Rig::with(unsynced().max_bytes(CAP));
    send_until_refused(&rig);
    rig.configure(|topic| topic.when_full(WhenFull::Block(Duration::from_millis(300))));
    rig.finish_all();
    rig.store.flush().unwrap();
    let before = rig.disk.operations();
    rig.disk.fail_at(before, Fault::ForGood);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| rig.queue().append(large("")).unwrap_err());
        }
    });
    let operations = rig.disk.operations() - before;
    assert!(operations < 50, "{operations}");
}

#[test]
fn a_batch_is_refused_whose_ids_would_exceed_the_cap() {
    let rig = Rig::with(unsynced().max_bytes(CAP));
    let ids = Vec::from_iter((0..7000).map(|id| id.to_string()));
    let batch = Vec::from_iter(ids.iter().map(|id| message(id)));
    assert!(matches!(rig.queue().append_batch(&batch), Err(Error::TooLarge { .. })));
    rig.queue().append_batch(&batch[..3000]).unwrap();
    assert!(matches!(rig.queue().append_batch(&batch[4000..]), Err(Error::TopicFull { .. })));
}

/// Commits these numbers as ids, which take the topic's queues in turn.
fn transact(rig: &Rig, numbers: std::ops::Range<usize>) -> ferrylog::Result<()> {
    let (ids, queues) = (Vec::from_iter(numbers.map(|id| id.to_string())), rig.topic.queues());
    let mut transaction = rig.store.transaction();
    for (id, queue) in ids.iter().zip(queues.iter().cycle()) {
        transaction.append(queue, message(id));
    }
    transaction.commit().map(drop)
}

#[test]
fn the_ids_of_a_transaction_are_held_to_the_cap_together() {
    let rig = Rig::with(unsynced().queues(4).max_bytes(4 * CAP));
    assert!(matches!(transact(&rig, 0..22_000), Err(Error::TopicFull { .. })));
    transact(&rig, 0..10_000).unwrap();
}

#[test]
fn a_topic_that_drops_gives_up_old_ids_for_those_of_a_transaction() {
    let rig = Rig::with(dropping());
    churn(&rig, 4400);
    transact(&rig, 10_000..13_000).unwrap();
}
