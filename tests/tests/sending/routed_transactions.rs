//! Transactions through a producer that has a name server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ferrylog::broker::{Answer, Broker, Lookup, Part, Request, TransactionRequest};
use ferrylog::testing::{ManualClock, TempStore};
use ferrylog::{Appended, Brokers, Error, Message, Producer, QueueId, Result, Store, Target};
use ferrylog_tests::staged::unreachable_peer;
use ferrylog_tests::{Inbox, TOPIC};

use crate::remote::Remote;
use crate::transactions::{OTHER, WAYS, both, pair};
use crate::{
    TIMEOUT, assert_fails, assert_holds_nothing, ended, is_unknown, message, options, synced,
};

/// A store that is reached by calls. Its script is told the number of each transaction, from 1.
struct Scripted<F> {
    store: Store,
    calls: AtomicUsize,
    script: F,
}

impl<F> Broker for Scripted<F>
where
    F: Fn(usize, &Store, &TransactionRequest) -> Result<Vec<Appended>> + Send + Sync,
{
    fn queue_count(&self, lookup: &Lookup) -> Result<u32> {
        self.store.queue_count(lookup)
    }

    fn send(&self, request: &Request) -> Result<Vec<Answer>> {
        self.store.send(request)
    }

    fn commit(&self, transaction: &TransactionRequest) -> Result<Vec<Appended>> {
        (self.script)(self.calls.fetch_add(1, SeqCst) + 1, &self.store, transaction)
    }
}

fn scripted(
    script: impl Fn(usize, &Store, &TransactionRequest) -> Result<Vec<Appended>> + Send + Sync + 'static,
) -> (TempStore, Producer, Arc<ManualClock>) {
    let (store, clock) = (TempStore::new().unwrap(), ManualClock::new());
    let broker = Scripted { store: Store::clone(&store), calls: AtomicUsize::new(0), script };
    let brokers = Brokers::new().with("remote", broker).unwrap();
    (store, Producer::with_name_server(brokers, options().clock(clock.clone())), clock)
}

fn two_stores() -> ([TempStore; 2], Producer) {
    let stores = [(); 2].map(|()| TempStore::new().unwrap());
    let [a, b] = stores.each_ref().map(|store| Store::clone(store));
    let brokers = Brokers::new().with("a", a).unwrap().with("b", b).unwrap();
    (stores, Producer::with_name_server(brokers, options()))
}

#[test]
fn messages_that_could_go_anywhere_join_the_others() {
    let (_stores, producer) = two_stores();
    for (commit, bound) in
        WAYS.into_iter().flat_map(|way| [None, Some("a"), Some("b")].map(|it| (way, it)))
    {
        let mut transaction = producer.transaction();
        for topic in [TOPIC, TOPIC, OTHER, OTHER] {
            transaction.send(topic, Message::new("free"));
        }
        if let Some(broker) = bound {
            transaction.send(Target::queue_on(TOPIC, broker, QueueId(0)), message("bound"));
        }
        let brokers = BTreeSet::from_iter(commit(transaction).unwrap().iter().map(|it| it.broker));
        assert_eq!(brokers.len(), 1);
        assert!(bound.is_none_or(|bound| brokers.iter().all(|broker| *broker == bound)));
    }
}

#[test]
fn messages_that_belong_to_different_brokers_are_refused() {
    let (stores, producer) = two_stores();
    for commit in WAYS {
        let mut transaction = producer.transaction();
        transaction.send(Target::queue_on(TOPIC, "a", QueueId(0)), message("m"));
        transaction.send(Target::queue_on(OTHER, "b", QueueId(0)), message("m"));
        let error = commit(transaction).unwrap_err().to_string();
        assert!(error.contains("different brokers"), "{error}");
    }
    assert!(stores.iter().all(|store| both(store) == [[""; 0]; 2]));
}

#[test]
fn a_broker_takes_none_unless_it_says_so() {
    let remote = Remote::new();
    let error = pair(&remote.producer, message("m")).commit().unwrap_err().to_string();
    assert!(error.contains("takes no transactions"), "{error}");
    assert_eq!(remote.stored(), [""; 0]);
}

#[test]
fn a_refusal_is_retried_and_an_unknown_outcome_never() {
    let (store, producer, _) = scripted(|call, store, request| match call {
        1 | 2 => Err(unreachable_peer()),
        4 => store
            .commit(request)
            .and(Err(Error::OutcomeUnknown { cause: Box::new(unreachable_peer()) })),
        5 => store.commit(request).map(|_| Vec::new()),
        6 => store.commit(request).map(|_| panic!("a bug in the broker")),
        _ => store.commit(request),
    });
    pair(&producer, message("retried")).commit().unwrap();
    for label in ["lost", "garbled", "panicked"] {
        assert!(is_unknown(&pair(&producer, message(label)).commit()), "{label}");
    }
    assert_eq!(both(&store), [["retried", "lost", "garbled", "panicked"]; 2]);
}

#[test]
fn nothing_overtakes_one_that_has_timed_out_at_its_broker() {
    let (called, may_go_on) = (Inbox::default(), Inbox::<()>::default());
    let (report, permit) = (called.clone(), may_go_on.clone());
    let (store, producer, clock) = scripted(move |_, store, request| {
        report.put(());
        permit.take();
        // Unlike a store of this process, it stores even what the producer has given up on.
        let append =
            |part: Part<'_>| store.topic(part.topic)?.queue(part.queue)?.append(part.message);
        request.parts().map(append).collect()
    });
    let frozen = pair(&producer, message("frozen")).commit_async();
    called.take();
    let behind = pair(&producer, message("behind")).commit_async();
    clock.advance(TIMEOUT);
    assert!(is_unknown(&ended(frozen)));
    assert_fails!(ended(behind), Error::TimedOut { .. });

    let later = producer.send_async(OTHER, message("later"));
    may_go_on.put(());
    ended(later).unwrap();
    assert_eq!(both(&store), [vec!["frozen"], vec!["frozen", "later"]]);
    assert_holds_nothing(&producer);
}

#[test]
fn keys_follow_a_topic_that_has_been_made_again_with_more_queues() {
    let (store, producer, _) = scripted(|_, store, request| store.commit(request));
    pair(&producer, message("before")).commit().unwrap();
    store.delete_topic(OTHER).unwrap();
    store.ensure_topic(OTHER, synced().queues(64)).unwrap();
    let receipts = pair(&producer, message("after")).commit().unwrap();
    let of_key = Producer::new(&store).send(OTHER, message("m")).unwrap().queue;
    assert_eq!((receipts[1].queue, of_key == QueueId(0)), (of_key, false));
}
