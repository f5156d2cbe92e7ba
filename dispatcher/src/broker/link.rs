//! A producer's way to one topic on one broker, whether that is a local store or not.

use std::sync::Arc;

use ferrylog_storage::{Error, Result, Topic};

use super::errors::{guarded, unavailable};
use super::local::{self, Answers, Written};
use super::{Answer, Broker, Holder, Parcel, Request, Route, TransactionRequest};

pub(crate) enum Link {
    Local(Topic),
    Remote(Arc<dyn Broker>),
}

impl Link {
    /// A store whose topic does not match the route counts as remote, so a send to it learns why.
    pub fn to(holder: &Holder, topic: &str) -> Arc<Self> {
        let local = holder.broker.as_store().and_then(|store| store.topic(topic).ok());
        let local = local.filter(|topic| topic.queues().len() == holder.queues as usize);
        Arc::new(local.map_or_else(|| Self::Remote(holder.broker.clone()), Self::Local))
    }

    pub fn write(&self, request: &Request) -> Result<Answers> {
        let broker = match self {
            Self::Local(topic) => return Ok(local::write(topic, request)),
            Self::Remote(broker) => broker,
        };
        let answers =
            guarded("the broker", || broker.send(request)).map_err(Error::into_unknown)??;
        let fits = |(parcel, answer): (&Parcel, &Answer)| {
            answer.as_ref().ok().is_none_or(|places| places.len() == parcel.messages().len())
        };
        let parcels = request.parcels();
        if !(1..=parcels.len()).contains(&answers.len()) || !parcels.iter().zip(&answers).all(fits)
        {
            return Err(mismatch());
        }
        let written = |answer: Answer| answer.map(|places| Written { places, commit: None });
        Ok(answers.into_iter().map(written).collect())
    }

    pub fn local(&self) -> Option<&Topic> {
        if let Self::Local(topic) = self { Some(topic) } else { None }
    }

    pub fn is_deleted(&self) -> bool {
        self.local().is_some_and(Topic::is_deleted)
    }
}

/// Hands a transaction to the broker that holds all its topics.
pub(crate) fn write_transaction(holder: &Holder, request: &TransactionRequest) -> Result<Written> {
    if let Some(store) = holder.broker.as_store() {
        return local::write_transaction(store, request);
    }
    if !request.payload.begin(0) {
        return Err(Error::TimedOut { what: "the broker", after: request.timeout });
    }
    let commit = || holder.broker.commit(request);
    let places = guarded("the broker", commit).map_err(Error::into_unknown)??;
    if places.len() != request.places.len() {
        return Err(mismatch());
    }
    Ok(Written { places, commit: None })
}

fn mismatch() -> Error {
    unavailable("the broker", "its answers do not match what it was sent").into_unknown()
}

/// A route that has been checked, with a link to each of its brokers.
pub(crate) struct LinkedRoute {
    pub holders: Vec<(Arc<Link>, Holder)>,
    /// Why the route may lack some of the queues that keys belong to.
    pub gap: Option<Error>,
}

impl LinkedRoute {
    pub fn new(route: Route, topic: &str) -> Result<Self> {
        route.check().map_err(|detail| unavailable(&format!("topic {topic:?}"), detail))?;
        let holders = route.holders.into_iter().map(|holder| (Link::to(&holder, topic), holder));
        Ok(Self { holders: holders.collect(), gap: route.gap })
    }
}
