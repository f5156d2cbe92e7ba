//! A store as a broker. It writes and then syncs, and a producer runs the two steps apart, so that
//! no send waits behind a sync that it did not ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::producer::errors::unknown;
use crate::{
    Answer, AppendOptions, Appended, Broker, BrokerName, Error, Holder, Lookup, NameServer, Parcel,
    QueueId, Request, Result, Route, Store, Topic, WhenFull,
};

/// A parcel that a broker has taken.
pub(in crate::producer) struct Written {
    pub places: Vec<Appended>,
    pub owes_sync: bool,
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
    for parcel in request.parcels() {
        let may_wait = if results.is_empty() { parcel.max_wait_for_room() } else { Duration::ZERO };
        match append(topic, parcel, may_wait) {
            Err(Error::TopicFull { .. })
                if may_wait < parcel.max_wait_for_room()
                    && matches!(topic.options().get_when_full(), WhenFull::Block(_)) =>
            {
                break;
            }
            Err(refusal) => {
                results.push(Err(refusal));
                break;
            }
            Ok(written) => results.push(Ok(written)),
        }
    }
    results
}

fn append(topic: &Topic, parcel: &Parcel, may_wait: Duration) -> Result<Written> {
    let timed_out = Error::TimedOut { what: "the disk", after: parcel.time_left };
    let commit = || if parcel.commit() { Ok(()) } else { Err(timed_out.clone()) };
    let options = AppendOptions::new().leave_sync().max_wait_for_room(may_wait).last_check(&commit);
    let options = if parcel.is_deferred() { options.deferred() } else { options };
    let batch = topic.queue(parcel.queue())?.append_batch_with(parcel.messages(), &options)?;
    Ok(Written { owes_sync: batch.owes_sync(), places: batch.collect() })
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
