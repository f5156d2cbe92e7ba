//! A store as a broker. It writes and then syncs, and a producer runs the two steps apart, so that
//! no send waits behind a sync that it did not ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use crate::producer::errors::{is_unknown, unknown};
use crate::{
    Answer, AppendOptions, Appended, AppendedBatch, Broker, BrokerName, Durability, Error, Holder,
    Lookup, Message, NameServer, Parcel, QueueId, Request, Result, Route, Store, Topic, WhenFull,
};

const MAX_RUN_PARCELS: usize = 64;
/// Well under the least that a segment or a cap has room for, so that a run costs no more than its
/// parts.
const MAX_RUN_BYTES: usize = 32 << 10;

/// A parcel that a broker has taken.
pub(in crate::producer) struct Written {
    pub places: Vec<Appended>,
    pub owes_sync: bool,
}

impl Written {
    fn take(batch: &mut AppendedBatch, parcel: &Parcel) -> Self {
        Self { owes_sync: batch.owes_sync(), places: batch.take(parcel.messages().len()).collect() }
    }
}

impl Broker for Store {
    fn queue_count(&self, lookup: &Lookup) -> Result<u32> {
        let topic = match (self.topic(&lookup.topic), lookup.create) {
            (Err(Error::TopicNotFound { .. }), Some(options)) => {
                self.topic_or_create(&lookup.topic, options)
            }
            (found, _) => found,
        };
        Ok(topic?.options().get_queues())
    }

    fn send(&self, request: &Request) -> Result<Vec<Answer>> {
        let topic = self.topic(request.topic())?;
        if topic.options().get_queues() != request.queues {
            let detail = format!("it has {}, and not {}", topic.queues().len(), request.queues);
            return Err(Error::NoSuchQueue { topic: topic.name().to_owned(), detail });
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
pub(in crate::producer) fn write(topic: &Topic, request: &Request) -> Vec<Result<Written>> {
    let mut results: Vec<Result<Written>> = Vec::with_capacity(request.parcels().len());
    let runs = request.parcels().chunk_by(|one, next| manner(one) == manner(next));
    for run in runs.flat_map(|run| run.chunks(MAX_RUN_PARCELS)) {
        // Together they take one system call. If that is refused, each finds out for itself.
        match (run.len() > 1 && is_small(run)).then(|| append(topic, run, Duration::ZERO)) {
            Some(Ok(mut batch)) => {
                results.extend(run.iter().map(|parcel| Ok(Written::take(&mut batch, parcel))));
                continue;
            }
            Some(Err(error)) if is_unknown(&error) => {
                results.extend(run.iter().map(|_| Err(error.clone())));
                return results;
            }
            _ => {}
        }
        for parcel in run {
            let wanted = parcel.max_wait_for_room();
            let may_wait = if results.is_empty() { wanted } else { Duration::ZERO };
            match append(topic, slice::from_ref(parcel), may_wait) {
                Ok(mut batch) => results.push(Ok(Written::take(&mut batch, parcel))),
                Err(Error::TopicFull { .. }) if may_wait < wanted && blocks(topic) => {
                    return results;
                }
                Err(refusal) => {
                    results.push(Err(refusal));
                    return results;
                }
            }
        }
    }
    results
}

/// What parcels must have in common to be appended together.
fn manner(parcel: &Parcel) -> (QueueId, bool, bool) {
    let is_raised = |message: &Message<'_>| message.get_durability() == Durability::Sync;
    (parcel.queue(), parcel.is_deferred(), parcel.messages().iter().any(is_raised))
}

fn is_small(run: &[Parcel]) -> bool {
    run.iter().flat_map(Parcel::messages).map(Message::stored_bytes).sum::<usize>() <= MAX_RUN_BYTES
}

fn blocks(topic: &Topic) -> bool {
    matches!(topic.options().get_when_full(), WhenFull::Block(_))
}

/// The parcels have one [`manner`].
fn append(topic: &Topic, parcels: &[Parcel], may_wait: Duration) -> Result<AppendedBatch> {
    let commit = || match parcels.iter().find(|parcel| !parcel.commit()) {
        Some(late) => Err(Error::TimedOut { what: "the disk", after: late.time_left }),
        None => Ok(()),
    };
    let (queue, is_deferred, _) = parcels.first().map(manner).unwrap_or_default();
    let options = AppendOptions::new().leave_sync().max_wait_for_room(may_wait).last_check(&commit);
    let options = if is_deferred { options.deferred() } else { options };
    let messages = Vec::from_iter(parcels.iter().flat_map(Parcel::messages));
    topic.queue(queue)?.append_batch_with(&messages, &options)
}

/// Returns the error for the sends to each queue that could not be synced.
pub(in crate::producer) fn sync(
    topic: &Topic,
    queues: BTreeSet<QueueId>,
) -> BTreeMap<QueueId, Error> {
    let queues = Vec::from_iter(queues);
    let results = queues.iter().zip(topic.sync_each(&queues));
    results.filter_map(|(&queue, result)| Some((queue, unknown(result.err()?)))).collect()
}

/// The name server of a producer that has one store.
pub(in crate::producer) struct Sole(pub Store);

impl NameServer for Sole {
    fn route(&self, lookup: &Lookup) -> Result<Route> {
        let queues = self.0.queue_count(lookup)?;
        Ok(Route::new([Holder::new(BrokerName::LOCAL, Arc::new(self.0.clone()), queues)]))
    }
}
