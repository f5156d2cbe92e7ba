//! Repeats through a producer: its forms, its routing and its retries.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier};
use std::thread;

use ferrylog::testing::ManualClock;
use ferrylog::{
    Brokers, Durability, Error, Message, Producer, ProducerOptions, QueueId, Receipt, Store,
    StoreOptions, Target, TopicOptions,
};
use ferrylog_tests::staged::{Act, Staged};
use ferrylog_tests::{Fixture, Inbox, SMALL_SEGMENT, TOPIC, unsynced};

use crate::rig::{Rig, message};

type Form = fn(&Producer, Message<'_>) -> Receipt;

/// All but the first are as durable as they ask.
const FORMS: [Form; 8] = [
    |producer, message| producer.send_deferred(TOPIC, message).unwrap(),
    |producer, message| producer.send(TOPIC, message).unwrap(),
    |producer, message| producer.send_async(TOPIC, message).wait().unwrap(),
    |producer, message| producer.try_send(TOPIC, message).unwrap().wait().unwrap(),
    |producer, message| producer.send_batch(TOPIC, &[message]).unwrap()[0],
    |producer, message| producer.send_batch_async(TOPIC, vec![message]).wait().unwrap()[0],
    |producer, message| producer.send_each(TOPIC, [message]).remove(0).unwrap(),
    |producer, message| {
        let results = Inbox::default();
        let noted = results.clone();
        producer.send_then(TOPIC, message, move |result| noted.put(result)).unwrap();
        results.take().unwrap()
    },
];

/// On a clock that stands still, so that no id ends and no send times out.
fn timeless(topic: TopicOptions) -> Fixture {
    Fixture::with(StoreOptions::new().clock(ManualClock::new()), topic.segment_bytes(SMALL_SEGMENT))
}

fn staged_pair() -> (Producer, [Arc<Staged>; 2]) {
    let clock = ManualClock::new();
    let [a, b] = [(); 2].map(|()| Staged::new(&clock));
    let brokers = Brokers::new().with("a", a.clone()).unwrap().with("b", b.clone()).unwrap();
    (Producer::with_name_server(brokers, ProducerOptions::new().clock(clock)), [a, b])
}

fn messages(store: &Store) -> u64 {
    store.topic(TOPIC).unwrap().stats().unwrap().messages
}

fn repeat_of(mut first: Receipt) -> Receipt {
    assert!(!first.duplicate);
    first.duplicate = true;
    first
}

#[test]
fn every_form_knows_what_any_form_has_sent_even_as_the_first_send_after_a_restart() {
    for durability in [Durability::Interval, Durability::Sync] {
        let mut fixture = timeless(TopicOptions::new().queues(3).durability(durability));
        let (producer, ids) = (Producer::new(&fixture.store), "abcdefgh".split_inclusive(|_| true));
        let firsts =
            Vec::from_iter(ids.zip(FORMS).map(|(id, form)| (id, form(&producer, message(id)))));
        for form in FORMS {
            let producer = Producer::new(&fixture.store);
            for &(id, first) in &firsts {
                assert_eq!(form(&producer, message(id)), repeat_of(first));
            }
            fixture = fixture.reopen();
        }
        assert_eq!(messages(&fixture.store), 8);
    }
}

#[test]
fn in_every_form_a_repeat_that_asks_for_a_sync_makes_its_first_durable() {
    for (index, form) in FORMS.iter().enumerate().skip(1) {
        for seed in 0..10 {
            let rig = Rig::seeded(seed, unsynced());
            let producer = Producer::new(&rig.store);
            let first = producer.send_deferred(TOPIC, message("a")).unwrap();
            let again = form(&producer, message("a").durability(Durability::Sync));
            assert_eq!(again, repeat_of(first));
            assert_eq!(rig.after_power_cut().stored(), "a", "form {index}, seed {seed}");
        }
    }
}

#[test]
fn threads_that_race_with_the_same_ids_store_one_copy_and_agree_on_it() {
    const IDS: usize = 200;
    for durability in [Durability::Interval, Durability::Sync] {
        let fixture = timeless(TopicOptions::new().queues(2).durability(durability));
        // So that they also race to read the ids back.
        fixture.send(["old"; 2]);
        let (fixture, start) = (fixture.reopen(), Barrier::new(FORMS.len()));
        let race = |form: Form| {
            let producer = Producer::new(&fixture.store);
            Vec::from_iter((0..IDS).map(|id| {
                start.wait();
                let message = Message::new(&[7; 1000]).dedup_id(id.to_string());
                // A thread that ended here would leave the others at the barrier for good.
                catch_unwind(AssertUnwindSafe(|| form(&producer, message))).ok()
            }))
        };
        let by_thread = thread::scope(|scope| {
            FORMS.map(|form| scope.spawn(move || race(form))).map(|thread| thread.join().unwrap())
        });
        for id in 0..IDS {
            let mut receipts = by_thread.each_ref().map(|receipts| receipts[id].unwrap());
            receipts.sort_by_key(|receipt| receipt.duplicate);
            assert_eq!(receipts[1..], [repeat_of(receipts[0]); FORMS.len() - 1]);
        }
        assert_eq!(messages(&fixture.store), 2 + IDS as u64);
    }
}

#[test]
fn a_message_without_a_key_goes_where_its_id_would_as_a_key() {
    let fixture = timeless(unsynced().queues(4));
    let producer = Producer::new(&fixture.store);
    let queues = BTreeSet::from_iter((0..40).map(|id| id.to_string()).map(|id| {
        let queue = producer.send(TOPIC, message(&id)).unwrap().queue;
        assert_eq!(queue, producer.send(TOPIC, Message::new("").key(&id)).unwrap().queue);
        queue
    }));
    assert_eq!(queues.len(), 4);
}

#[test]
fn a_key_or_a_named_queue_comes_before_the_id_so_a_repeat_elsewhere_is_stored() {
    let fixture = timeless(unsynced().queues(10));
    let producer = Producer::new(&fixture.store);
    let sent = [
        producer.send(TOPIC, message("21")),
        producer.send(TOPIC, message("21").key("abc")),
        producer.send(Target::queue(TOPIC, QueueId(3)), message("21")),
    ];
    let places = sent.map(Result::unwrap).map(|sent| (sent.queue.0, sent.duplicate));
    assert_eq!(places, [(0, false), (7, false), (3, false)]);
}

#[test]
fn a_batch_of_several_ids_needs_one_key_or_a_named_queue() {
    let fixture = timeless(unsynced().queues(2));
    let (producer, batch) = (Producer::new(&fixture.store), ["a", "b"].map(message));
    let error = producer.send_batch(TOPIC, &batch).unwrap_err();
    assert!(error.to_string().contains("different keys or dedup ids"), "{error}");
    let sent = producer.send_batch(TOPIC, &batch.clone().map(|message| message.key("k"))).unwrap();
    let again = producer.send_batch(Target::queue(TOPIC, sent[0].queue), &batch).unwrap();
    assert_eq!(again, Vec::from_iter(sent.into_iter().map(repeat_of)));
}

#[test]
fn a_retry_after_a_lost_reply_stays_with_its_broker_and_stores_one_copy() {
    for form in FORMS {
        let (producer, brokers) = staged_pair();
        for broker in &brokers {
            broker.then(Act::LoseReply);
        }
        assert!(form(&producer, message("a")).duplicate);
        brokers.iter().for_each(|broker| broker.store.flush().unwrap());
        let mut seen = brokers.map(|broker| (broker.calls(), messages(&broker.store)));
        seen.sort_unstable();
        assert_eq!(seen, [(0, 0), (2, 1)]);
    }
}

#[test]
fn a_send_whose_outcome_stayed_unknown_can_be_made_again() {
    let (producer, brokers) = staged_pair();
    for broker in &brokers {
        broker.then(Act::LoseReply).then(Act::LoseReply).then(Act::LoseReply);
    }
    let batch = ["a", "b"].map(|id| message(id).key("k"));
    assert!(matches!(producer.send_batch(TOPIC, &batch), Err(Error::OutcomeUnknown { .. })));
    assert!(producer.send_batch(TOPIC, &batch).unwrap().iter().all(|sent| sent.duplicate));
    assert_eq!(brokers.iter().map(|broker| messages(&broker.store)).sum::<u64>(), 2);
}
