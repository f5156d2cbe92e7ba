//! For a [`Broker`] or a [`NameServer`] of your own.
//!
//! A broker, such as a [`Store`], holds queues. A name server, such as [`Brokers`](crate::Brokers),
//! says which brokers hold a topic. Most programs need nothing from here.

// A producer reaches every broker through a `Link`. How a store in this process writes is
// in `local.rs`. The crate root exports `Brokers` and `BrokerName`.

mod errors;
mod link;
pub(crate) mod list;
mod local;
pub(crate) mod name;
mod name_server;
mod request;
mod transaction;

use std::sync::Arc;

use ferrylog_storage::{Appended, Error, Result, Store};

pub(crate) use errors::{Remedy, guarded, is_unknown, unavailable};
pub(crate) use link::{Link, LinkedRoute, write_transaction};
pub(crate) use local::{Answers, SingleStore, Written};
pub(crate) use name::BrokerName;
pub(crate) use name_server::RouteListener;
pub use name_server::{Holder, NameServer, Route, RouteChanges};
pub(crate) use request::Payload;
pub use request::{Lookup, Origin, Parcel, Request};
pub use transaction::{Part, TransactionRequest};
pub(crate) use transaction::{Place, stage};

/// Where each message of a [`Parcel`] was stored, or why none was.
pub type Answer = Result<Vec<Appended>>;

/// Anything that holds queues. A [`Store`] is one, and so can a client of another process be.
///
/// A producer calls it on threads of its own, so the methods may block. They should return by the
/// timeout that they are given; the producer's senders stop waiting then in any case.
pub trait Broker: Send + Sync {
    /// How many queues the topic has here, after creating it if that is asked for.
    ///
    /// # Errors
    ///
    /// [`Error::TopicNotFound`] only if it is known not to be here.
    fn queue_count(&self, lookup: &Lookup) -> Result<u32>;

    /// Stores the parcels in order, each whole or not at all, and as durably as the topic and its
    /// messages ask. A producer makes one call at a time for each topic, which is what keeps order.
    ///
    /// It must stop at the first parcel that it does not store. Otherwise, were the answers lost,
    /// the retry would put that parcel behind later ones.
    ///
    /// The answers are in the same order. There may be fewer, but at least one: the other parcels
    /// must then be untouched, and come again.
    ///
    /// # Errors
    ///
    /// An error of the call counts for every parcel. Wherever a parcel may have been stored, now or
    /// later, the error must be [`Error::OutcomeUnknown`].
    /// [`Error::QueueNotFound`] if the topic does not have
    /// [`Request::queues`].
    fn send(&self, request: &Request) -> Result<Vec<Answer>>;

    /// Stores all of a transaction or none, and returns once it is on the disk, with the place of
    /// each message. No other call for any of its topics is under way. By default it is refused.
    ///
    /// # Errors
    ///
    /// As for [`Self::send`]. The producer does not try again after [`Error::OutcomeUnknown`].
    fn commit(&self, _transaction: &TransactionRequest) -> Result<Vec<Appended>> {
        let rule = "its broker takes no transactions".into();
        Err(Error::InvalidSetting { setting: "transaction", rule })
    }

    /// The local store behind the broker, if any. A producer appends to it, in place of `send`.
    #[doc(hidden)]
    fn as_store(&self) -> Option<&Store> {
        None
    }
}

impl<B: Broker + ?Sized> Broker for Arc<B> {
    fn queue_count(&self, lookup: &Lookup) -> Result<u32> {
        (**self).queue_count(lookup)
    }

    fn send(&self, request: &Request) -> Result<Vec<Answer>> {
        (**self).send(request)
    }

    fn commit(&self, transaction: &TransactionRequest) -> Result<Vec<Appended>> {
        (**self).commit(transaction)
    }

    fn as_store(&self) -> Option<&Store> {
        (**self).as_store()
    }
}
