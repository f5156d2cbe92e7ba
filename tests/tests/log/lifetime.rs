//! Opening and closing.

use std::sync::Arc;
use std::task::Wake;
use std::thread;

use ferrylog::{Durability, Error, Message, Offset, Store, StoreOptions, TopicOptions};
use ferrylog_tests::{Fixture, Inbox, PATIENCE, TOPIC, read_all, texts, unsynced};

#[test]
fn closing_frees_the_lock_while_handles_and_bodies_live() {
    let fixture = Fixture::default();
    fixture.send(["kept"]);
    let body = read_all(fixture.queue())[0].body_bytes();
    fixture.store.close().unwrap();

    let reopened = Store::open(fixture.path()).unwrap();
    reopened.topic(TOPIC).unwrap().queues()[0].append(Message::new("more")).unwrap();
    assert!(matches!(fixture.queue().append(Message::new("late")), Err(Error::Closed { .. })));
    assert!(matches!(fixture.queue().reader(Offset(0)).read(), Err(Error::Closed { .. })));
    assert!(matches!(fixture.store.topic(TOPIC), Err(Error::Closed { .. })));
    drop((fixture, reopened));
    assert_eq!(body, "kept");
}

#[test]
fn a_queue_keeps_its_store_open_and_the_last_handle_closes_it() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("not/yet/there");
    let queue =
        Store::open(&path).unwrap().ensure_topic(TOPIC, unsynced()).unwrap().queues()[0].clone();
    queue.append(Message::new("one")).unwrap();
    drop(queue);
    assert_eq!(texts(&Store::open(&path).unwrap().topic(TOPIC).unwrap().queues()[0]), ["one"]);
}

#[test]
fn closing_under_busy_senders_keeps_exactly_what_was_confirmed() {
    for durability in [Durability::Interval, Durability::Sync] {
        let (fixture, sent) =
            (Fixture::new(TopicOptions::new().durability(durability)), Inbox::default());
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while fixture.queue().append(Message::new(&[7; 500])).is_ok() {
                        sent.put(());
                    }
                });
            }
            (0..300).for_each(|_| sent.take());
            fixture.store.close().unwrap();
        });
        assert_eq!(read_all(fixture.reopen().queue()).len(), 300 + sent.drain().len());
    }
}

#[test]
fn opening_can_wait_for_an_outgoing_owner() {
    let fixture = Fixture::default();
    thread::scope(|scope| {
        let incoming =
            scope.spawn(|| StoreOptions::new().wait_for_owner(PATIENCE).open(fixture.path()));
        fixture.send(["handed over"]);
        fixture.store.flush().unwrap();
        fixture.store.close().unwrap();
        assert_eq!(
            incoming.join().unwrap().unwrap().topic(TOPIC).unwrap().queues()[0].end(),
            Offset(1)
        );
    });
}

#[test]
fn settings_are_stored_and_names_that_differ_in_case_are_two_topics() {
    let fixture = Fixture::default();
    let options = TopicOptions::new().durability(Durability::Sync).max_body_bytes(3);
    fixture.store.ensure_topic(TOPIC, options).unwrap();
    fixture.store.ensure_topic("Orders", unsynced().queues(3)).unwrap();
    assert!(matches!(fixture.queue().append(Message::new("four")), Err(Error::TooLarge { .. })));

    let topics = fixture.reopen().store.topics().unwrap();
    let found: Vec<_> = topics.iter().map(|topic| (topic.name(), topic.options())).collect();
    let changed = options.segment_bytes(ferrylog_tests::SMALL_SEGMENT);
    assert_eq!(found, [("Orders", unsynced().queues(3)), (TOPIC, changed)]);
}

#[test]
fn a_waker_may_use_the_store_that_is_closing() {
    struct Claims(Store, Inbox<bool>);
    impl Wake for Claims {
        fn wake(self: Arc<Self>) {
            self.1.put(self.0.claim_group(TOPIC, "g").is_ok());
        }
    }
    let (fixture, claimed) = (Fixture::default(), Inbox::default());
    let waker = Arc::new(Claims(fixture.store.clone(), claimed.clone())).into();
    assert!(fixture.queue().watch(Offset(0), &waker));
    let store = fixture.store.clone();
    thread::spawn(move || store.close());
    assert!(!claimed.take());
}

#[test]
fn only_a_new_store_reports_that_it_was_created() {
    let fixture = Fixture::default();
    assert!(fixture.store.recovery().was_created);
    assert!(!fixture.after_crash(|_| {}).store.recovery().was_created);
    assert!(!fixture.reopen().store.recovery().was_created);
}
