//! A store in this process as a broker.
//!
//! [`write()`] and [`sync`] are all that the producer's pipeline does to a store. They are separate
//! steps, so that no send waits behind a sync that it did not ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::internals::AppendOptions;
use ferrylog_storage::{
    Appended, AppendedBatch, Durability, Error, Message, QueueId, Result, Store, Topic, WhenFull,
};

use super::errors::is_unknown;
use super::{Answer, Broker, BrokerName, Holder, Lookup, NameServer, Parcel, Request, Route};

/// A run of parcels must fit in any segment, so this is half of the least size that one can have.
const MAX_RUN_BYTES: usize = 16 << 10;

/// A parcel that a broker has taken.
pub(crate) struct Written {
    pub places: Vec<Appended>,
    pub owes_sync: bool,
}

/// A broker's answers to a prefix of a request's parcels.
pub(crate) type Answers = Vec<Result<Written>>;

impl Broker for Store {
    fn queue_count(&self, lookup: &Lookup) -> Result<u32> {
        let name = &lookup.topic;
        let topic = match (self.topic(name), lookup.create) {
            (Err(Error::TopicNotFound { .. }), Some(new)) => self.topic_or_create(name, new),
            (found, _) => found,
        };
        Ok(topic?.options().get_queues())
    }

    fn send(&self, request: &Request) -> Result<Vec<Answer>> {
        let topic = self.topic(request.topic())?;
        if topic.options().get_queues() != request.queues {
            let detail = format!("it has {}, and not {}", topic.queues().len(), request.queues);
            return Err(Error::QueueNotFound { topic: topic.name().to_owned(), detail });
        }
        let written = write(&topic, request);
        let parcels = || request.parcels().iter().map(Parcel::queue);
        let owing = (parcels().zip(&written))
            .filter(|(_, written)| written.as_ref().is_ok_and(|written| written.owes_sync));
        let failures = sync(&topic, owing.map(|(queue, _)| queue).collect());
        let answer = |(queue, written): (QueueId, Result<Written>)| {
            let Written { places, owes_sync } = written?;
            failures.get(&queue).filter(|_| owes_sync).cloned().map_or(Ok(places), Err)
        };
        Ok(parcels().zip(written).map(answer).collect())
    }

    fn as_store(&self) -> Option<&Store> {
        Some(self)
    }
}

/// Appends the parcels up to one that is refused. Only the first waits for room, or the answers to
/// those before it would wait too.
pub(super) fn write(topic: &Topic, request: &Request) -> Answers {
    let mut results = Vec::with_capacity(request.parcels().len());
    let blocks = || matches!(topic.options().get_when_full(), WhenFull::Block(_));
    // A run takes one system call. If it is refused, each parcel up to its end is tried alone.
    let mut alone_until = 0;
    while let rest @ [first, ..] = &request.parcels()[results.len()..] {
        let run = &rest[..if results.len() < alone_until { 1 } else { run_len(rest) }];
        let wanted = first.max_wait_for_room();
        let may_wait = if results.is_empty() && run.len() == 1 { wanted } else { Duration::ZERO };
        match append(topic, run, may_wait) {
            Ok(mut batch) => results.extend(run.iter().map(|parcel| {
                let places = batch.by_ref().take(parcel.messages().len()).collect();
                Ok(Written { places, owes_sync: batch.owes_sync() })
            })),
            Err(error) if run.len() > 1 && !is_unknown(&error) => {
                alone_until = results.len() + run.len();
            }
            Err(Error::TopicFull { .. }) if may_wait < wanted && blocks() => break,
            Err(error) => {
                results.extend(run.iter().map(|_| Err(error.clone())));
                break;
            }
        }
    }
    results
}

/// What parcels must have in common to be appended together.
fn run_key(parcel: &Parcel) -> (QueueId, bool, bool) {
    let wants_sync = |message: &Message<'_>| message.get_durability() == Durability::Sync;
    (parcel.queue(), parcel.is_deferred(), parcel.messages().iter().any(wants_sync))
}

/// How many of the first parcels can be appended together.
fn run_len(parcels: &[Parcel]) -> usize {
    let (key, mut bytes) = (parcels.first().map(run_key), 0);
    let joins = |parcel: &&Parcel| {
        bytes += parcel.messages().iter().map(Message::stored_bytes).sum::<usize>();
        bytes <= MAX_RUN_BYTES && Some(run_key(parcel)) == key
    };
    parcels.iter().take_while(joins).count().max(1)
}

/// Appends parcels that have one [`run_key`].
fn append(topic: &Topic, parcels: &[Parcel], may_wait: Duration) -> Result<AppendedBatch> {
    if topic.is_deleted() {
        return Err(Error::TopicNotFound { topic: topic.name().to_owned() });
    }
    let commit = || match parcels.iter().find(|parcel| !parcel.commit()) {
        Some(late) => Err(Error::TimedOut { what: "the disk", after: late.time_left }),
        None => Ok(()),
    };
    let (queue, is_deferred, _) = parcels.first().map(run_key).unwrap_or_default();
    let options = AppendOptions::new().leave_sync().max_wait_for_room(may_wait).last_check(&commit);
    let options = if is_deferred { options.deferred() } else { options };
    let messages = Vec::from_iter(parcels.iter().flat_map(Parcel::messages));
    topic.queue(queue)?.append_batch_with(&messages, &options)
}

/// Syncs the queues, and returns the error for the sends to each queue that failed.
pub(super) fn sync(topic: &Topic, queues: BTreeSet<QueueId>) -> BTreeMap<QueueId, Error> {
    let queues = Vec::from_iter(queues);
    let results = queues.iter().zip(topic.sync_each(&queues));
    results.filter_map(|(&queue, result)| Some((queue, result.err()?.into_unknown()))).collect()
}

/// The name server of a producer that has one store.
#[derive(Clone)]
pub(crate) struct SingleStore(pub Store);

impl NameServer for SingleStore {
    fn route(&self, lookup: &Lookup) -> Result<Route> {
        let queues = self.0.queue_count(lookup)?;
        Ok(Route::new([Holder::new(BrokerName::LOCAL, Arc::new(self.0.clone()), queues)]))
    }
}
