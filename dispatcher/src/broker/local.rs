//! A store in this process as a broker.
//!
//! [`write()`] leaves the syncs to the store's next commit, so that no send waits behind a sync that
//! it did not ask for, and no thread waits for one.

use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::internals::{AppendOptions, Commit};
use ferrylog_storage::{Appended, AppendedBatch, Error, Result, Store, Topic, WhenFull};

use super::transaction::{TransactionRequest, stage};
use super::{Answer, Broker, BrokerName, Holder, Lookup, NameServer, Parcel, Request, Route};

/// A parcel or a transaction that a broker has taken.
pub(crate) struct Written {
    pub places: Vec<Appended>,
    /// The commit that it has yet to wait for, which only a local store leaves to the producer.
    pub commit: Option<Commit>,
}

impl Written {
    pub fn wait(self) -> Answer {
        self.commit.map_or(Ok(()), |commit| commit.wait()).map_err(Error::into_unknown)?;
        Ok(self.places)
    }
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
        let topic = topic_with(self, request.topic(), request.queues)?;
        let batches = append_all(&topic, request);
        let owes_sync =
            |batch: &Result<AppendedBatch>| batch.as_ref().is_ok_and(|it| it.owes_sync());
        let owing = request.parcels().iter().zip(&batches).filter(|(_, batch)| owes_sync(batch));
        // This thread waits anyway, so it asks for all the queues at once and leads their commit.
        let synced = topic.sync_queues(owing.map(|(parcel, _)| parcel.queue()));
        let answer = |(parcel, batch): (&Parcel, Result<AppendedBatch>)| {
            // The failure may be another queue's.
            if synced.is_err() && owes_sync(&batch) {
                topic.sync_queues([parcel.queue()]).map_err(Error::into_unknown)?;
            }
            Ok(batch?.collect())
        };
        Ok(request.parcels().iter().zip(batches).map(answer).collect())
    }

    fn commit(&self, transaction: &TransactionRequest) -> Result<Vec<Appended>> {
        write_transaction(self, transaction)?.wait()
    }

    fn as_store(&self) -> Option<&Store> {
        Some(self)
    }
}

/// The topic, if it has as many queues as its sender has picked from.
fn topic_with(store: &Store, name: &str, queues: u32) -> Result<Topic> {
    let topic = store.topic(name)?;
    if topic.options().get_queues() != queues {
        let detail = format!("it has {}, and not {queues}", topic.queues().len());
        return Err(Error::QueueNotFound { topic: name.to_owned(), detail });
    }
    Ok(topic)
}

/// Appends the parcels up to one that is refused. Only the first waits for room, or the answers to
/// those before it would wait too.
fn append_all(topic: &Topic, request: &Request) -> Vec<Result<AppendedBatch>> {
    let mut results = Vec::with_capacity(request.parcels().len());
    let blocks = || matches!(topic.options().get_when_full(), WhenFull::Block(_));
    for parcel in request.parcels() {
        let wanted = parcel.max_wait_for_room();
        let may_wait = if results.is_empty() { wanted } else { Duration::ZERO };
        match append(topic, parcel, may_wait) {
            Ok(batch) => results.push(Ok(batch)),
            Err(Error::TopicFull { .. }) if may_wait < wanted && blocks() => break,
            Err(error) => {
                results.push(Err(error));
                break;
            }
        }
    }
    results
}

/// Appends the parcels, and only then starts their syncs, so that they can share a commit.
pub(super) fn write(topic: &Topic, request: &Request) -> Answers {
    let start_sync = |(parcel, batch): (&Parcel, Result<AppendedBatch>)| {
        let (batch, queue) = (batch?, topic.queue(parcel.queue())?);
        let commit = batch.owes_sync().then(|| queue.start_sync()).transpose();
        Ok(Written { places: batch.collect(), commit: commit.map_err(Error::into_unknown)? })
    };
    request.parcels().iter().zip(append_all(topic, request)).map(start_sync).collect()
}

fn append(topic: &Topic, parcel: &Parcel, may_wait: Duration) -> Result<AppendedBatch> {
    if topic.is_deleted() {
        return Err(Error::TopicNotFound { topic: topic.name().to_owned() });
    }
    let begin = || match parcel.begin() {
        true => Ok(()),
        false => Err(Error::TimedOut { what: "the disk", after: parcel.time_left }),
    };
    let options = AppendOptions::new().leave_sync().max_wait_for_room(may_wait).last_check(&begin);
    let options = if parcel.is_deferred() { options.deferred() } else { options };
    topic.queue(parcel.queue())?.append_batch_with(parcel.messages(), &options)
}

pub(super) fn write_transaction(store: &Store, request: &TransactionRequest) -> Result<Written> {
    let topics = request.topics.iter().map(|(name, queues)| topic_with(store, name, *queues));
    let topics = topics.collect::<Result<Vec<Topic>>>()?;
    let begin = || match request.payload.begin(0) {
        true => Ok(()),
        false => Err(Error::TimedOut { what: "the disk", after: request.timeout }),
    };
    let options =
        AppendOptions::new().max_wait_for_room(request.max_wait_for_room).last_check(&begin);
    let (places, commit) =
        stage(store, &Vec::from_iter(&topics), &request.places, &request.payload.messages)?
            .start_commit(&options)?;
    Ok(Written { places, commit: Some(commit) })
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
