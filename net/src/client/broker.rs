//! The client as a producer's broker.

use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferrylog::broker::{Broker, Lookup, Origin, Parcel, Part, Request, TransactionRequest};
use ferrylog::{Appended, Durability};
use hyper::Method;

use super::{Client, TRANSACTIONS, check_messages, check_transaction, encode, topic_path};
use crate::api::envelopes::Receipts;
use crate::api::error::LIMITED;
use crate::api::parcels::{self, Answer, Answers, Call, Route};
use crate::api::text::millis;
use crate::api::{
    MAX_WAIT, Receipt, SendBatch, SendTransaction, TopicInfo, TopicSend, TopicSettings, transaction,
};
use crate::{Code, Error, Result};

/// Between attempts to reach a broker that may be restarting.
const PAUSE: Duration = Duration::from_millis(50);

impl Broker for Client {
    fn queue_count(&self, lookup: &Lookup) -> ferrylog::Result<u32> {
        let (topic, deadline) = (&lookup.topic, Instant::now() + lookup.timeout);
        let (path, route_path) = (topic_path(topic, "")?, topic_path(topic, "/route")?);
        let route = || self.call_by::<Route>(Method::GET, &route_path, Bytes::new(), deadline);
        let found = route().or_else(|error| {
            let options = lookup.create.filter(|_| error.code() == Code::TopicNotFound);
            let settings = encode(Some(&TopicSettings::stated_in(options.ok_or(error)?)))?;
            match self.call_by::<TopicInfo>(Method::PUT, &path, settings, deadline) {
                Err(error) if error.code() != Code::Conflict => Err(error),
                _ => route(),
            }
        });
        found.map(|route| route.queues).map_err(|error| match error.code() {
            // No message was at stake.
            Code::OutcomeUnknown => self.unavailable(&error),
            _ => self.for_producer(error, topic),
        })
    }

    fn send(&self, request: &Request) -> ferrylog::Result<Vec<ferrylog::broker::Answer>> {
        let (all, deadline) = (request.parcels(), Instant::now() + request.timeout());
        let mut messages = 0;
        let fits = |parcel: &&Parcel| {
            let is_first = messages == 0;
            messages += parcel.messages().len();
            (is_first || messages <= SendBatch::MAX_MESSAGES)
                && check_messages(parcel.messages()).is_ok()
        };
        let fit = all.iter().take_while(fits).count();
        if let (0, Some(first)) = (fit, all.first()) {
            return Ok(vec![check_messages(first.messages()).map(|()| Vec::new())]);
        }
        let mut parcels = &all[..fit];
        let answers = loop {
            match self.call_with(request, parcels, deadline) {
                Err(error) if error.code() == Code::TooLarge && parcels.len() > 1 => {
                    parcels = &parcels[..parcels.len() / 2];
                }
                // It is the first parcel's own fault, and not that of those behind it.
                Err(error) if error.code() == Code::TooLarge => break vec![Answer::Error(error)],
                answers => {
                    break answers.map_err(|error| self.for_producer(error, request.topic()))?;
                }
            }
        };
        let convert = |answer: Answer| match answer {
            Answer::Receipts(receipts) => Ok(receipts.into_iter().map(place).collect()),
            Answer::Error(error) => Err(self.for_producer(error, request.topic())),
        };
        Ok(answers.into_iter().map(convert).collect())
    }

    fn commit(&self, request: &TransactionRequest) -> ferrylog::Result<Vec<Appended>> {
        let (deadline, patience) =
            (Instant::now() + request.timeout(), request.max_wait_for_room());
        let mut transaction = wrap_transaction(request);
        let receipts = check_transaction(&transaction).and_then(|()| {
            despite_restart(patience, |waited| {
                transaction.wait_ms = Some(millis(patience.saturating_sub(waited)));
                self.call_by(Method::POST, TRANSACTIONS, encode(Some(&transaction))?, deadline)
            })
        });
        let Receipts { receipts } = receipts.map_err(|error| {
            let topic = error.topic.clone().unwrap_or_default();
            self.for_producer(error, &topic)
        })?;
        Ok(receipts.into_iter().map(place).collect())
    }
}

impl Client {
    /// For settings that are to be passed on, so none may read as its default for being unknown.
    #[cfg(feature = "etcd")]
    pub(crate) fn topic_by(&self, topic: &str, deadline: Instant) -> Result<TopicInfo> {
        use serde_json::{Map, Value, json};
        let given: Map<String, Value> =
            self.call_by(Method::GET, &topic_path(topic, "")?, Bytes::new(), deadline)?;
        let is_whole = |info: &TopicInfo| {
            let known = json!(info);
            given.iter().all(|(name, value)| known.get(name).is_none_or(|known| known == value))
        };
        let later =
            || Error::new(Code::Failed, format!("topic {topic:?} has a later release's settings"));
        serde::Deserialize::deserialize(&given).ok().filter(is_whole).ok_or_else(later)
    }

    fn call_with(
        &self,
        request: &Request,
        parcels: &[Parcel],
        deadline: Instant,
    ) -> Result<Vec<Answer>> {
        let path = topic_path(request.topic(), "/parcels")?;
        let patience = parcels.iter().map(Parcel::max_wait_for_room).min().unwrap_or_default();
        let Origin { producer, call, settled_below, .. } = request.origin();
        let answers = despite_restart(patience, |waited| {
            let parcels = parcels.iter().map(|parcel| wrap(parcel, waited)).collect();
            let call = Call { producer, call, settled_below, queues: request.queues(), parcels };
            self.call_by(Method::POST, &path, encode(Some(&call))?, deadline)
        });
        answers.map(|Answers { answers }| answers)
    }

    /// The error that a store in this process would have given.
    fn for_producer(&self, error: Error, topic: &str) -> ferrylog::Error {
        use ferrylog::Error as Cause;
        let (topic, limit) = (topic.to_owned(), error.limit.clone().unwrap_or_default());
        let size = |bytes: u64| bytes.try_into().unwrap_or(usize::MAX);
        match error.code() {
            Code::Invalid => Cause::InvalidSetting { setting: "request", rule: error.to_string() },
            Code::ContainsNul => Cause::ContainsNul { what: "message" },
            Code::TooLarge => Cause::TooLarge {
                what: (LIMITED.iter().find(|(name, _)| *name == limit.what))
                    .map_or("message", |(_, words)| words),
                bytes: size(limit.bytes.unwrap_or(0)),
                limit: size(limit.max_bytes),
            },
            Code::TopicNotFound => Cause::TopicNotFound { topic },
            Code::QueueNotFound => Cause::QueueNotFound { topic, detail: error.to_string() },
            Code::TopicFull => {
                let pinned = limit.pinned.map(|pinned| Box::new(pinned.into()));
                Cause::TopicFull { topic, max_bytes: limit.max_bytes, pinned }
            }
            Code::DiskFull => Cause::DiskFull { action: "send to", path: self.name().into() },
            Code::Closed => Cause::Closed { what: "broker" },
            Code::OutcomeUnknown => self.unavailable(&error).into_unknown(),
            _ => self.unavailable(&error),
        }
    }

    fn unavailable(&self, error: &Error) -> ferrylog::Error {
        let (name, detail) = (self.name(), error.to_string());
        ferrylog::Error::Unavailable { detail: detail.replace(&name, "it"), what: name }
    }
}

/// A send that has nowhere else to go waits for a broker that is restarting, as it would for room.
/// `call` is told how long it has waited so far.
fn despite_restart<T>(
    patience: Duration,
    mut call: impl FnMut(Duration) -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match call(started.elapsed()) {
            Err(error)
                if matches!(error.code(), Code::Unreachable | Code::Closed | Code::Busy)
                    && started.elapsed() + 2 * PAUSE < patience.min(MAX_WAIT) =>
            {
                thread::sleep(PAUSE);
            }
            answer => return answer,
        }
    }
}

fn place(receipt: Receipt) -> Appended {
    Appended::new(receipt.id, receipt.queue, receipt.duplicate)
}

fn wrap_transaction(request: &TransactionRequest) -> SendTransaction {
    let mut sends: Vec<TopicSend> = Vec::new();
    for Part { topic, queues, queue, message, .. } in request.parts() {
        match sends.last_mut() {
            Some(last) if last.topic == topic && last.queue == Some(queue) => {
                last.messages.push(message.clone());
            }
            _ => sends.push(TopicSend {
                queue: Some(queue),
                queues: Some(queues),
                ..TopicSend::new(topic, vec![message.clone()])
            }),
        }
    }
    let Origin { producer, call, .. } = request.origin();
    let origin = Some(transaction::Origin { producer, call });
    SendTransaction { sends, wait_ms: None, must_exist: true, origin }
}

fn wrap(parcel: &Parcel, waited: Duration) -> parcels::Parcel {
    let asks_for_sync =
        parcel.messages().iter().any(|one| one.get_durability() == Durability::Sync);
    parcels::Parcel {
        number: parcel.number(),
        in_doubt_since: parcel.in_doubt_since(),
        queue: parcel.queue().0,
        messages: parcel.messages().into(),
        sync: if parcel.is_deferred() { Some(false) } else { asks_for_sync.then_some(true) },
        wait_ms: millis(parcel.max_wait_for_room().saturating_sub(waited)),
    }
}
