//! The leases of a consumer's running calls, and how long each is known to last.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use ferrylog::MessageId;
use parking_lot::Mutex;

use crate::api::{LeaseToken, Leased};

#[derive(Debug, Default)]
pub(super) struct Held(Mutex<HashMap<LeaseToken, Call>>);

#[derive(Debug)]
struct Call {
    id: MessageId,
    /// `None` until the call begins.
    deadline: Option<Instant>,
    lease_end: Instant,
}

impl Held {
    /// Any other lease on the same message is void, as after a restart of the broker.
    pub fn add(&self, messages: &[Leased], lease_end: Instant) {
        let call = |message: &Leased| Call { id: message.record.id(), deadline: None, lease_end };
        let ids: HashSet<MessageId> = messages.iter().map(|one| one.record.id()).collect();
        let mut calls = self.0.lock();
        calls.retain(|_, call| !ids.contains(&call.id));
        calls.extend(messages.iter().map(|message| (message.lease, call(message))));
    }

    pub fn set_deadline(&self, messages: &[Leased], deadline: Instant) {
        let mut calls = self.0.lock();
        for message in messages {
            calls.entry(message.lease).and_modify(|call| call.deadline = Some(deadline));
        }
    }

    pub fn has(&self, lease: LeaseToken) -> bool {
        self.0.lock().get(&lease).is_some_and(|call| Instant::now() < call.lease_end)
    }

    /// Those whose calls are within their timeout.
    pub fn worth_extending(&self) -> Vec<LeaseToken> {
        let (now, calls) = (Instant::now(), self.0.lock());
        let in_time = calls.iter().filter(|(_, call)| call.deadline.is_none_or(|end| now < end));
        in_time.map(|(&lease, _)| lease).collect()
    }

    pub fn extend(&self, leases: &[LeaseToken], lease_end: Instant) {
        let mut calls = self.0.lock();
        for lease in leases {
            calls.entry(*lease).and_modify(|call| call.lease_end = call.lease_end.max(lease_end));
        }
    }

    pub fn remove(&self, leases: &[LeaseToken]) {
        let mut calls = self.0.lock();
        for lease in leases {
            calls.remove(lease);
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
