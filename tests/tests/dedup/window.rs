//! Which ids a queue remembers.

use std::time::Duration;

use ferrylog::{Durability, Error, Message, TopicOptions};
use ferrylog_tests::{TOPIC, texts, unsynced};

use crate::rig::{INSTANT, Rig, WINDOW, message, repeat_of, with_and_without_restart};

#[test]
fn a_repeat_gets_the_first_receipt_whatever_else_it_says() {
    with_and_without_restart(|restart| {
        let rig = Rig::new();
        let first = ["a", "b"].map(|id| rig.send(id))[1];
        let rig = restart(rig.at(WINDOW / 2));
        let again = rig.queue().append(Message::new("other").key("k").dedup_id("b")).unwrap();
        assert_eq!((first.duplicate, again), (false, repeat_of(first)));
        assert_eq!(texts(rig.queue()), ["a", "b"]);
    });
}

#[test]
fn ids_are_the_same_only_byte_for_byte_and_an_empty_one_is_none() {
    let (rig, long) = (Rig::new(), "x".repeat(Message::MAX_KEY_BYTES - 1));
    for id in ["a", "A", "a ", "\u{e9}", "e\u{301}", &(long.clone() + "1"), &(long + "2"), "", ""] {
        assert!(!rig.send(id).duplicate, "{id:?}");
    }
}

#[test]
fn an_id_counts_until_just_before_ten_minutes_have_passed() {
    with_and_without_restart(|restart| {
        let rig = Rig::new();
        rig.send("a");
        rig.at(INSTANT).send("b");
        let rig = restart(rig.at(WINDOW - INSTANT));
        assert_eq!(rig.repeats("a b"), "a b");
        let rig = restart(rig.at(WINDOW));
        assert_eq!(rig.repeats("a b"), "b");
    });
}

#[test]
fn an_id_that_is_stored_again_stands_for_the_later_message() {
    with_and_without_restart(|restart| {
        let rig = Rig::new();
        rig.send("a");
        let second = rig.at(WINDOW).send("a");
        assert_eq!(restart(rig.at(2 * WINDOW - INSTANT)).send("a"), repeat_of(second));
    });
}

#[test]
fn only_the_latest_ids_count_and_neither_repeats_nor_other_messages_push_them_out() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(unsynced().dedup_ids(3));
        rig.send_large("a - b c -");
        let rig = restart(&rig);
        assert_eq!(rig.repeats("c b a a d"), "c b a a");
        assert_eq!(restart(&rig).repeats("b c d a"), "b c d");
    });
}

#[test]
fn by_default_300_000_ids_that_are_sent_twice_are_stored_once() {
    with_and_without_restart(|restart| {
        let rig = Rig::new();
        assert_eq!(rig.send_numbers(0..300_000), 0);
        assert_eq!(restart(&rig).send_numbers(0..300_000), 300_000);
    });
}

#[test]
fn by_default_100_000_ids_of_an_endless_window_count() {
    let rig = Rig::with(unsynced().dedup_for(Duration::MAX));
    assert_eq!(rig.topic.options().get_dedup_ids(), 100_000);
    rig.send_numbers(0..100_001);
    assert_eq!(rig.repeats("1 100000"), "1 100000");
    assert_eq!(rig.reopen().repeats("1 100000 0"), "1 100000");
}

#[test]
fn the_default_number_of_ids_follows_the_window_and_a_given_one_does_not() {
    let rig = Rig::new();
    let ids_with = |time| {
        rig.configure(|_| TopicOptions::new().dedup_for(time));
        rig.topic.options().get_dedup_ids()
    };
    assert_eq!([Duration::MAX, WINDOW].map(ids_with), [100_000, 100_000_000]);
    rig.configure(|_| TopicOptions::new().dedup_ids(100_000_000));
    assert_eq!(ids_with(Duration::MAX), 100_000_000);
}

#[test]
fn a_given_number_of_ids_is_exact_however_large() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(unsynced().dedup_ids(150_000));
        rig.send_numbers(0..210_000);
        assert_eq!(restart(&rig).repeats("209999 60000 59999 60001 60000"), "209999 60000 60001");
    });
}

#[test]
fn a_window_of_no_time_or_no_ids_stores_every_repeat() {
    for off in [unsynced().dedup_for(Duration::ZERO), unsynced().dedup_ids(0)] {
        let rig = Rig::with(off);
        assert_eq!(rig.at(WINDOW).repeats("a a"), "");
        assert_eq!(rig.at(Duration::ZERO).reopen().repeats("a"), "");
    }
}

#[test]
fn a_window_without_end_outlasts_a_century() {
    with_and_without_restart(|restart| {
        let rig = Rig::with(unsynced().dedup_for(Duration::MAX));
        rig.send("a");
        assert_eq!(restart(rig.at(Duration::from_secs(100 * 366 * 86_400))).repeats("a"), "a");
    });
}

#[test]
fn an_id_from_before_the_clock_was_set_back_counts_for_one_window_more() {
    with_and_without_restart(|restart| {
        let rig = Rig::new();
        rig.at(10 * WINDOW).send("early");
        rig.at(Duration::ZERO).send("late");
        let rig = restart(rig.at(WINDOW - INSTANT));
        assert_eq!(rig.repeats("early late"), "early late");
        assert_eq!(restart(rig.at(WINDOW)).repeats("early late"), "");
    });
}

#[test]
fn a_clock_that_is_behind_at_a_restart_and_then_put_right_costs_no_id() {
    let rig = Rig::new();
    rig.at(1000 * WINDOW).send("a");
    let rig = rig.at(Duration::ZERO).after_kill();
    assert_eq!(rig.repeats("b a"), "a");
    assert_eq!(rig.at(1000 * WINDOW + WINDOW / 2).repeats("a"), "a");
}

#[test]
fn a_narrower_window_applies_at_once() {
    with_and_without_restart(|restart| {
        let rig = Rig::new();
        rig.send("a");
        rig.at(WINDOW / 2).repeats("b c d");
        rig.configure(|topic| topic.dedup_for(WINDOW / 2));
        let rig = restart(&rig);
        assert_eq!(rig.repeats("b a"), "b");
        rig.configure(|topic| topic.dedup_ids(2));
        assert_eq!(restart(&rig).repeats("d a c"), "d a");
    });
}

#[test]
fn a_wider_window_takes_in_the_ids_that_are_still_in_the_log() {
    let options = TopicOptions::new().durability(Durability::Sync);
    with_and_without_restart(|restart| {
        for narrow in [options.dedup_for(INSTANT), options.dedup_ids(1), options.dedup_ids(0)] {
            let rig = Rig::with(narrow);
            rig.send("a");
            let rig = restart(&rig);
            // These are not even readable yet.
            rig.queue().append_deferred(message("b")).unwrap();
            rig.at(INSTANT).queue().append_deferred(message("c")).unwrap();
            rig.configure(|topic| topic.dedup_for(WINDOW).dedup_ids(10));
            assert_eq!(restart(&rig).repeats("a b c"), "a b c", "{narrow:?}");
        }
    });
}

#[test]
fn each_queue_and_each_topic_has_its_own_ids() {
    let rig = Rig::with(unsynced().queues(2));
    let other = rig.store.ensure_topic("other", unsynced()).unwrap();
    for queue in rig.topic.queues().iter().chain(other.queues()) {
        assert!(!queue.append(message("a")).unwrap().duplicate);
    }
}

#[test]
fn a_deleted_topic_takes_its_ids_with_it() {
    let rig = Rig::new();
    rig.send("a");
    rig.store.delete_topic(TOPIC).unwrap();
    assert!(matches!(rig.queue().append(message("a")), Err(Error::TopicNotFound { .. })));
    let topic = rig.store.ensure_topic(TOPIC, unsynced()).unwrap();
    assert!(!topic.queues()[0].append(message("a")).unwrap().duplicate);
}

#[test]
fn a_closed_or_read_only_store_refuses_a_repeat_too() {
    let rig = Rig::new();
    rig.send("a");
    rig.store.close().unwrap();
    assert!(matches!(rig.queue().append(message("a")), Err(Error::Closed { .. })));
    let view = rig.options().read_only(true).open(rig.store.path()).unwrap().topic(TOPIC).unwrap();
    assert!(matches!(view.queues()[0].append(message("a")), Err(Error::ReadOnly)));
}
