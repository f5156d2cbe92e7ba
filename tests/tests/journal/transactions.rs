//! A transaction is whole or absent, and unseen until it is committed.

use std::sync::mpsc;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ferrylog_simulation::Call;
use ferrylog_storage::internals::AppendOptions;
use ferrylog_storage::{
    Appended, Error, Message, Offset, Result, Status, StoreTransaction, TopicOptions, WhenFull,
};
use ferrylog_tests::{Fixture, Inbox, SMALL_SEGMENT, TOPIC, texts, unsynced};

use crate::rig::{Rig, cut_at_every_step};

fn send_to_both(rig: &Rig, to_a: Message<'_>, to_b: Message<'_>) -> Result<Vec<Appended>> {
    let (a, b) = (rig.queue("a"), rig.queue("b"));
    rig.store.transaction().append(&a, to_a).append(&b, to_b).commit()
}

#[test]
fn each_message_gets_its_place_in_the_order_given() {
    let rig = Rig::new(0, TopicOptions::new());
    let (a, b) = (rig.queue("a"), rig.queue("b"));
    let mut transaction = rig.store.transaction();
    for (queue, body) in [(&b, "b0"), (&a, "a0"), (&b, "b1"), (&a, "a1"), (&a, "a2")] {
        transaction.append(queue, Message::new(body));
    }
    rig.syncs();
    let places = transaction.commit().unwrap();
    assert_eq!(rig.syncs(), 1);
    assert_eq!(Vec::from_iter(places.iter().map(|place| place.offset.0)), [0, 0, 1, 1, 2]);
    assert_eq!(b.reader(Offset(1)).read().unwrap().unwrap().id(), places[2].id);
    assert_eq!([rig.texts("a").concat(), rig.texts("b").concat()], ["a0a1a2", "b0b1"]);
    assert_eq!(rig.store.transaction().commit().unwrap(), []);
}

#[test]
fn a_cut_at_any_step_leaves_the_completion_with_its_sends_and_its_source_or_neither() {
    // The sizes are copied to the journal, roll a segment, and sync their own file.
    for len in [10, 60_000, 300_000] {
        let prepare = |seed| {
            let rig = Rig::new(seed, unsynced().segment_bytes(SMALL_SEGMENT));
            rig.send("b", &"m".repeat(10_000));
            rig.send("a", "source");
            rig.progress();
            rig
        };
        cut_at_every_step(
            prepare,
            |rig| rig.forward(0, &"m".repeat(len)),
            |rig, has_returned| {
                let (is_done, is_sent) =
                    (rig.progress()[0].floor() == Offset(1), rig.texts("b").len() == 2);
                assert!(is_done == is_sent && is_done >= has_returned);
                assert!(!is_done || rig.texts("a") == ["source"]);
            },
        );
    }
}

#[test]
fn nothing_is_seen_before_the_commit_and_a_kill_then_takes_all_and_what_waits_behind_it() {
    let rig = Rig::new(0, unsynced());
    rig.send("a", "source");
    let (progress, b) = (rig.progress().remove(0), rig.queue("b"));
    rig.send("b", "before");
    rig.store.flush().unwrap();

    let (reached, (release, released)) = (Inbox::default(), mpsc::channel::<()>());
    let (report, released) = (reached.clone(), Arc::new(Mutex::new(Some(released))));
    rig.disk.on_call(move |call| {
        if let Some(released) =
            (call == Call::Write).then(|| released.lock().unwrap().take()).flatten()
        {
            report.put(());
            released.recv().unwrap_err();
        }
        Ok(())
    });
    let mut transaction = rig.store.transaction();
    transaction.complete(&progress, Offset(0)).append(&b, Message::new("undecided").dedup_id("id"));
    let (_, commit) = transaction.start_commit(&AppendOptions::new()).unwrap();
    reached.take();

    assert_eq!((rig.texts("b").len(), rig.read_only().texts("b").len()), (1, 1));
    assert_eq!(progress.status(Offset(0)).unwrap(), Status::NEW);
    let at_once = AppendOptions::new().at_once().deferred();
    for behind in [Message::new("behind"), Message::new("repeat").dedup_id("id")] {
        assert!(matches!(b.append_with(&behind, &at_once), Err(Error::WouldWait { .. })));
    }
    assert!(matches!(transaction.commit(), Err(Error::AlreadyFinished { .. })));

    rig.disk.kill();
    drop(release);
    commit.wait().unwrap_err();
    drop(progress);
    let rig = rig.reopened();
    assert_eq!((rig.texts("b"), rig.progress()[0].floor()), (vec!["before".to_owned()], Offset(0)));
}

#[test]
fn a_finished_message_refuses_the_whole_transaction() {
    let rig = Rig::new(0, TopicOptions::new());
    rig.send("a", "source");
    rig.forward(0, "first").unwrap();
    assert!(matches!(rig.forward(0, "second"), Err(Error::AlreadyFinished { .. })));
    assert!(matches!(rig.forward(1, "beyond"), Err(Error::OffsetNotFound { .. })));
    assert_eq!(rig.after_kill().texts("b"), ["first"]);
}

#[test]
fn a_full_topic_refuses_it_whole_and_leaves_no_trace_in_the_other() {
    for (full, other) in [("a", "b"), ("b", "a")] {
        let rig = Rig::new(0, TopicOptions::new());
        rig.store.ensure_topic(full, TopicOptions::new().max_bytes(256 << 10)).unwrap();
        let message = || Message::new(vec![7; 5000]).dedup_id("id");
        while rig.queue(full).append(Message::new(vec![7; 5000])).is_ok() {}
        let refused = send_to_both(&rig, message(), message());
        assert!(
            matches!(&refused, Err(Error::TopicFull { topic, .. }) if topic == full),
            "{refused:?}"
        );
        assert_eq!(rig.files_named(&format!("/{other}/queues/0/")), []);
        assert!(!rig.queue(other).append(message()).unwrap().duplicate);
        assert_eq!(rig.after_kill().texts(other).len(), 1);
    }
}

#[test]
fn topics_that_drop_their_oldest_each_make_room_for_it() {
    let rig = Rig::new(0, TopicOptions::new().max_bytes(256 << 10).when_full(WhenFull::DropOldest));
    for _ in 0..100 {
        send_to_both(&rig, Message::new(&[1; 20_000]), Message::new(&[2; 20_000])).unwrap();
    }
    let rig = rig.after_power_cut();
    assert!(["a", "b"].iter().all(|topic| rig.queue(topic).first() > Offset(0)));
    assert_eq!([rig.queue("a").end(), rig.queue("b").end()], [Offset(100); 2]);
}

#[test]
fn one_that_is_too_large_is_refused_by_its_limit() {
    let rig = Rig::new(0, TopicOptions::new().queues(2));
    let (topic, body) = (rig.store.topic("a").unwrap(), vec![0; 4 << 20]);
    let commit = |count: usize, body: &[u8]| {
        let mut transaction = rig.store.transaction();
        for queue in topic.queues().iter().cycle().take(count) {
            transaction.append(queue, Message::new(body));
        }
        transaction.commit().unwrap_err()
    };
    let refused = commit(16, &body);
    assert!(
        matches!(refused, Error::TooLarge { limit: StoreTransaction::MAX_BYTES, .. }),
        "{refused}"
    );
    assert!(refused.to_string().contains("transaction"));

    rig.store.ensure_topic("a", TopicOptions::new().max_bytes(1 << 20)).unwrap();
    assert!(matches!(commit(2, &body[..300_000]), Error::TooLarge { limit: 524_288, .. }));
    assert_eq!(topic.stats().unwrap().messages, 0);
}

#[test]
fn a_queue_of_another_store_or_of_a_deleted_topic_is_refused() {
    let (rig, other) = (Rig::new(0, TopicOptions::new()), Rig::new(0, TopicOptions::new()));
    let (own, deleted) = (rig.queue("a"), rig.queue("b"));
    let with = |queue| {
        rig.store
            .transaction()
            .append(&own, Message::new(""))
            .append(queue, Message::new(""))
            .commit()
    };
    let foreign = other.queue("b");
    assert!(matches!(with(&foreign), Err(Error::InvalidSetting { .. })));
    rig.store.delete_topic("b").unwrap();
    assert!(matches!(with(&deleted), Err(Error::TopicNotFound { .. })));
    assert_eq!(own.end(), Offset(0));
    assert!(matches!(rig.read_only().store.transaction().commit(), Err(Error::ReadOnly)));
}

#[test]
fn a_repeat_is_left_out_and_its_first_becomes_as_durable_as_the_rest() {
    for seed in 0..16 {
        let rig = Rig::new(seed, unsynced());
        let first = rig.queue("a").append(Message::new("first").dedup_id("id")).unwrap();
        let [repeat, fresh] =
            [("repeat", "id"), ("fresh", "id")].map(|(body, id)| Message::new(body).dedup_id(id));
        let places = send_to_both(&rig, repeat, fresh).unwrap();
        assert_eq!(
            (places[0].id, places[0].duplicate, places[1].duplicate),
            (first.id, true, false)
        );
        let rig = rig.after_power_cut();
        assert_eq!([rig.texts("a"), rig.texts("b")], [["first"], ["fresh"]]);
        assert!(rig.queue("b").append(Message::new("again").dedup_id("id")).unwrap().duplicate);
    }
}

#[test]
fn threads_that_race_transactions_and_appends_get_one_order_in_every_queue() {
    let options =
        unsynced().queues(4).segment_bytes(SMALL_SEGMENT).dedup_for(Duration::from_secs(60));
    let fixture = Fixture::new(options);
    let (store, queues) = (&fixture.store, fixture.topic.queues());
    thread::scope(|scope| {
        for sender in 0..4 {
            scope.spawn(move || {
                for number in 0..200 {
                    let (text, mut transaction) =
                        (format!("{sender} {number:200}"), store.transaction());
                    for queue in queues.iter().cycle().skip(sender).take(4) {
                        transaction.append(queue, Message::new(&text).dedup_id(&text));
                    }
                    transaction.commit().unwrap();
                    queues[sender].append(Message::new("plain")).unwrap();
                }
            });
        }
    });
    let after = fixture.after_crash(|_| {});
    let orders = Vec::from_iter(after.store.topic(TOPIC).unwrap().queues().iter().map(|queue| {
        let (plain, shared): (Vec<_>, Vec<_>) =
            texts(queue).into_iter().partition(|it| it == "plain");
        assert_eq!((plain.len(), shared.len()), (200, 800));
        shared
    }));
    assert!(orders.iter().all(|order| *order == orders[0]));
}
