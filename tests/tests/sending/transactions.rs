//! Transactions through a producer for one store.

use ferrylog::{
    Error, Message, Producer, QueueId, Receipt, Result, Store, Target, Transaction, WhenFull,
};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_tests::{Hold, PATIENCE, SMALL_SEGMENT, TOPIC, unsynced};

use crate::durability::plain;
use crate::form::Form;
use crate::rig::{FILLER, Rig, capped, fill};
use crate::{
    TIMEOUT, assert_fails, assert_holds_nothing, await_waiting, ended, in_background, is_unknown,
    labels, message, one_at_a_time, options, sized, synced,
};

pub const OTHER: &str = "shipments";

type Way = fn(Transaction<'static>) -> Result<Vec<Receipt>>;
pub const WAYS: [Way; 2] = [Transaction::commit, |transaction| ended(transaction.commit_async())];

/// A transaction of one message for each of the two topics.
pub fn pair(producer: &Producer, sent: Message<'static>) -> Transaction<'static> {
    let mut transaction = producer.transaction();
    transaction.send(TOPIC, sent.clone()).send(OTHER, sent);
    transaction
}

/// The first queue of each of the two topics. One that is missing is empty.
pub fn both(store: &Store) -> [Vec<String>; 2] {
    store.flush().unwrap();
    [TOPIC, OTHER].map(|name| store.topic(name).map_or(Vec::new(), |it| labels(&it.queues()[0])))
}

/// The producer knows both topics, and each has room in a segment.
fn with_both(rig: Rig) -> Rig {
    rig.store.ensure_topic(OTHER, synced().segment_bytes(SMALL_SEGMENT)).unwrap();
    pair(&rig.producer, message(FILLER)).commit().unwrap();
    rig
}

#[test]
fn it_picks_queues_and_creates_topics_as_sends_do_and_gives_receipts_in_order() {
    for commit in WAYS {
        let rig = Rig::with(unsynced().queues(4), options().create_topics(synced().queues(2)));
        let of_key = rig.producer.send(TOPIC, message(FILLER)).unwrap().queue;
        let mut transaction = rig.producer.transaction();
        transaction.send(TOPIC, message("keyed"));
        transaction.send(OTHER, Message::new("one")).send(OTHER, Message::new("other"));
        transaction.send(Target::queue(TOPIC, QueueId(3)), message("named"));
        transaction.send(Target::selected(TOPIC, |_, _, index| index, 2), message("selected"));
        let receipts = commit(transaction).unwrap();

        let queues = Vec::from_iter(receipts.iter().map(|receipt| receipt.queue.0));
        assert_eq!([queues[0], queues[1] + queues[2], queues[3], queues[4]], [of_key.0, 1, 3, 2]);
        let topics = [TOPIC, OTHER, OTHER, TOPIC, TOPIC].map(|name| rig.store.topic(name).unwrap());
        let found = topics.iter().zip(&receipts).map(|(topic, receipt)| {
            let record = topic.queue(receipt.queue).unwrap().reader(receipt.offset).read();
            let record = record.unwrap().unwrap();
            assert_eq!(record.id(), receipt.id);
            str::from_utf8(record.body()).unwrap().trim_end().to_owned()
        });
        assert_eq!(Vec::from_iter(found), ["keyed", "one", "other", "named", "selected"]);
        assert_holds_nothing(&rig.producer);
    }
}

#[test]
fn one_that_is_empty_or_dropped_sends_nothing() {
    let rig = Rig::new(synced());
    drop(pair(&rig.producer, message("dropped")));
    assert!(WAYS.iter().all(|commit| commit(rig.producer.transaction()).unwrap().is_empty()));
    assert_eq!(both(&rig.store), [[""; 0]; 2]);
}

#[test]
fn it_survives_a_power_cut_whatever_its_topics_ask_for() {
    for (seed, commit) in (0..6).zip(WAYS.iter().cycle()) {
        let rig =
            Rig::on(SimulatedDisk::new(seed), unsynced(), options().create_topics(unsynced()));
        commit(pair(&rig.producer, plain("m"))).unwrap();
        rig.disk.cut_power();
        assert_eq!(both(&rig.disk.options().open(rig.store.path()).unwrap()), [["m"]; 2]);
    }
}

#[test]
fn a_repeated_dedup_id_is_left_out() {
    let rig = Rig::new(synced());
    for (commit, is_repeat) in WAYS.into_iter().zip([false, true]) {
        let receipts = commit(pair(&rig.producer, message("m").dedup_id("1"))).unwrap();
        assert!(receipts.iter().all(|receipt| receipt.duplicate == is_repeat));
    }
    assert_eq!(both(&rig.store), [["m"]; 2]);
}

#[test]
fn one_bad_message_refuses_all_and_leaves_no_topic_behind() {
    let faults = [
        (TOPIC, sized("large", 101), "too large"),
        ("new", sized("large", 1001), "too large"),
        ("new", message("nul").tag("\0"), "NUL"),
        ("no/name", message("m"), "invalid topic name"),
    ];
    for ((topic, bad, cause), commit) in faults.iter().flat_map(|it| WAYS.map(|way| (it, way))) {
        let new_topics = synced().max_body_bytes(1000);
        let rig = Rig::with(synced().max_body_bytes(100), options().create_topics(new_topics));
        let mut transaction = pair(&rig.producer, message("good"));
        transaction.send(*topic, bad.clone());
        let error = commit(transaction).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_holds_nothing(&rig.producer);
        assert_eq!((rig.store.topics().unwrap().len(), rig.stored().len()), (1, 0));
    }
}

#[test]
fn a_missing_topic_refuses_all_if_none_may_be_created() {
    let rig = Rig::with(synced(), options().create_topics(None));
    for commit in WAYS {
        assert_fails!(commit(pair(&rig.producer, message("m"))), Error::TopicNotFound { .. });
    }
    assert_eq!(rig.stored(), [""; 0]);
}

#[test]
fn one_that_is_too_large_is_refused_whether_or_not_its_topics_are_known() {
    let part = Message::new(vec![0; Transaction::MAX_BYTES / 128]);
    for rig in [Rig::new(synced()), with_both(Rig::new(synced()))] {
        let topics = rig.store.topics().unwrap().len();
        for commit in WAYS {
            let mut transaction = rig.producer.transaction();
            for topic in [TOPIC, OTHER].repeat(64) {
                transaction.send(topic, part.clone());
            }
            assert_fails!(commit(transaction), Error::TooLarge { what: "transaction", .. });
        }
        assert_eq!(both(&rig.store), [[""; 0]; 2]);
        assert_eq!(rig.store.topics().unwrap().len(), topics);
    }
}

#[test]
fn a_full_topic_refuses_all() {
    let rig = with_both(Rig::new(capped(WhenFull::Reject)));
    rig.fill();
    for commit in WAYS {
        let mut transaction = rig.producer.transaction();
        transaction.send(OTHER, message("m")).send(TOPIC, message("m"));
        assert_fails!(commit(transaction), Error::TopicFull { .. });
    }
    assert_eq!(both(&rig.store), [[""; 0]; 2]);
}

#[test]
fn while_it_waits_for_room_it_holds_up_its_own_topics_and_no_other() {
    for later in Form::ALL {
        let rig = Rig::new(unsynced());
        let other = rig.store.ensure_topic(OTHER, capped(WhenFull::Block(PATIENCE))).unwrap();
        fill(&other.queues()[0], &message(FILLER));
        let first = pair(&rig.producer, message("first")).commit_async();
        let sent = later.spawn(&rig.producer, message("later"));
        await_waiting(&rig.producer, 2);
        rig.producer.send_async("third", message("m")).wait().unwrap();
        rig.store.ensure_topic(OTHER, unsynced().max_bytes(64 << 20)).unwrap();
        assert!(ended(first).is_ok() && sent.take().is_ok());
        assert_eq!(both(&rig.store), [vec!["first", "later"], vec!["first"]], "{later:?}");
    }
}

#[test]
fn it_stays_behind_a_send_to_any_of_its_topics() {
    for commit in WAYS {
        let rig = with_both(Rig::new(unsynced()));
        let hold = Hold::at(&rig.disk, 0);
        drop(rig.producer.send_async(OTHER, sized("first", SMALL_SEGMENT)));
        hold.await_call();
        let transaction = pair(&rig.producer, message("second"));
        let committed = in_background(move || commit(transaction));
        await_waiting(&rig.producer, 2);
        drop(hold);
        committed.take().unwrap();
        assert_eq!(both(&rig.store), [vec!["second"], vec!["first", "second"]]);
    }
}

#[test]
fn it_keeps_its_place_among_all_forms_however_small_the_buffer() {
    for options in [options(), one_at_a_time()] {
        let (rig, mut sendings) = (Rig::with(synced(), options), Vec::new());
        let mut numbers = 0..;
        let mut next = || sized(&numbers.next().unwrap().to_string(), 5000);
        for form in Form::Try.all_but().cycle().take(70) {
            sendings.push(form.start(&rig.producer, next()));
            sendings.push(Box::pin(pair(&rig.producer, next()).commit_async()));
            if form.is_batch() {
                pair(&rig.producer, next()).commit().unwrap();
            }
        }
        sendings.into_iter().for_each(|sending| drop(ended(sending).unwrap()));
        assert_eq!(rig.stored(), Vec::from_iter((0..numbers.start).map(|it| it.to_string())));
        assert_holds_nothing(&rig.producer);
    }
}

#[test]
fn a_timeout_at_any_step_of_the_disk_leaves_it_out_unless_it_says_unknown() {
    let rig = || with_both(Rig::new(synced()));
    let commit = |rig: &Rig| pair(&rig.producer, sized("m", SMALL_SEGMENT)).commit_async();
    let mut unknowns = Vec::new();
    for step in rig().steps(|rig| assert!(commit(rig).wait().is_ok())) {
        let rig = rig();
        let (hold, sending) = (Hold::at(&rig.disk, step), commit(&rig));
        hold.await_call();
        rig.clock.advance(TIMEOUT);
        let result = ended(sending);
        drop(hold);
        pair(&rig.producer, message(FILLER)).commit().unwrap();
        let [one, other] = both(&rig.store);
        assert_eq!(one, other, "at step {step}");
        if !is_unknown(&result) {
            assert_fails!(&result, Error::TimedOut { .. }, step);
            assert_eq!(one, [""; 0], "at step {step}");
        }
        unknowns.push(is_unknown(&result));
    }
    unknowns.dedup();
    assert_eq!(unknowns, [false, true]);
}

#[test]
fn it_goes_on_without_its_future_and_its_failure_is_told_by_wait_idle() {
    let rig = Rig::new(synced().max_body_bytes(100));
    drop(pair(&rig.producer, message("good")).commit_async());
    drop(pair(&rig.producer, sized("large", 101)).commit_async());
    assert_fails!(rig.producer.wait_idle(PATIENCE), Error::DroppedSends { count: 1, .. });
    assert_eq!(both(&rig.store), [["good"]; 2]);
}

#[test]
fn it_follows_a_topic_that_has_been_made_again() {
    for commit in WAYS {
        let rig = with_both(Rig::new(synced()));
        rig.store.delete_topic(OTHER).unwrap();
        commit(pair(&rig.producer, message("m"))).unwrap();
        assert_eq!(both(&rig.store), [["m"]; 2]);
    }
}
