//! The sends of one topic to one broker.
//!
//! An outbox makes one call at a time, with all the sends that have gathered. It stays busy until
//! that call returns, even if all its sends have timed out. So nothing overtakes a send that the
//! broker may yet store. Sends wait here only while the broker is in the topic's route.

use std::collections::BTreeMap;
use std::collections::btree_map::OccupiedEntry;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use ferrylog_storage::internals::Commit;
use ferrylog_storage::{Appended, Error, Result};

use super::context::Context;
use super::pending::PendingSend;
use crate::broker::{BrokerName, Link, Request, Written};
use crate::routing::{Gate, Member, RouteTable};

const MAX_PARCELS: usize = 1024;
const MAX_REQUEST_BYTES: usize = 4 << 20;

pub(crate) struct BrokerCall {
    pub broker: BrokerName,
    pub link: Arc<Link>,
    pub request: Request,
    pub started: Duration,
}

/// The numbers of a topic's first send that waits for a route, and of its first transaction.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    pub unrouted: Option<u64>,
    pub transaction: Option<u64>,
}

impl Ahead {
    pub fn is_any(self) -> bool {
        self.unrouted.or(self.transaction).is_some()
    }
}

/// A send that a local store has written.
pub(super) struct Unsynced {
    pub commit: Commit,
    pub places: Vec<Appended>,
    /// When it was handed to the store.
    pub since: Duration,
}

#[derive(Default)]
pub(super) struct Outbox {
    /// Each table of the topic shares it.
    pub gate: Arc<Gate>,
    /// The numbers of the sends to write, with whether each is unordered.
    waiting: BTreeMap<u64, bool>,
    is_writing: bool,
    /// How many sends the next call may carry, once the broker has left some untouched.
    max_parcels: Option<usize>,
    /// What the broker said last, if that was a lack of room. It explains a timeout.
    refusal: Option<Error>,
    unsynced: BTreeMap<u64, Unsynced>,
    /// The last commit at whose end a job has been asked for.
    watched: Option<Commit>,
}

impl Outbox {
    pub fn add(&mut self, send: &PendingSend) {
        self.waiting.insert(send.number, send.is_unordered());
    }

    pub fn remove(&mut self, number: u64) {
        self.waiting.remove(&number);
        self.unsynced.remove(&number);
    }

    pub fn waiting(&self) -> impl Iterator<Item = u64> {
        self.waiting.keys().copied()
    }

    /// Cancels an attempt whose time is up. Its outcome is unknown if it has begun to store.
    pub fn time_out(&self, send: &PendingSend, after: Duration) -> Error {
        let timed_out = Error::TimedOut { what: "the broker", after };
        match send.cancel_attempt() || self.unsynced.contains_key(&send.number) {
            true => timed_out.into_unknown(),
            false => self.refusal.clone().unwrap_or(timed_out),
        }
    }

    /// The next send to write, unless it must stay behind what is ahead.
    fn next(&self, ahead: Ahead) -> Option<u64> {
        let (&number, &is_unordered) = self.waiting.first_key_value()?;
        let precedes = |other: Option<u64>| other.is_none_or(|other| number < other);
        ((is_unordered || precedes(ahead.unrouted)) && precedes(ahead.transaction))
            .then_some(number)
    }

    pub fn has_written_before(&self, number: u64) -> bool {
        !self.is_writing && self.waiting().next().is_none_or(|first| number < first)
    }

    /// Returns whether a write is to start now. It also opens or closes the direct path, which a send
    /// that has yet to pick its broker closes to all of them.
    pub fn plan(&mut self, ahead: Ahead, may_open: bool) -> bool {
        let starts = !self.is_writing && self.next(ahead).is_some();
        self.is_writing |= starts;
        self.gate.set(may_open && self.waiting.is_empty() && !self.is_writing);
        starts
    }

    /// Returns `None` if no send is left to write, which ends the job.
    pub fn start_write(
        &mut self,
        broker: BrokerName,
        sends: &mut BTreeMap<u64, Box<PendingSend>>,
        ahead: Ahead,
        table: Option<&RouteTable>,
        cx: &mut Context,
    ) -> Option<BrokerCall> {
        self.is_writing = false;
        let (topic, Member { link, holder, .. }) = (table?.topic.clone(), table?.member(&broker)?);
        let max_parcels = self.max_parcels.unwrap_or(MAX_PARCELS);
        let origin = cx.next_origin(sends.keys().next().copied().unwrap_or_default());
        let (mut parcels, mut bytes) = (Vec::new(), 0);
        while let Some(number) = self.next(ahead).filter(|_| parcels.len() < max_parcels)
            && let Some(send) = sends.get_mut(&number)
        {
            bytes += send.bytes;
            if bytes > MAX_REQUEST_BYTES && !parcels.is_empty() {
                break;
            }
            self.waiting.pop_first();
            let parcel = send.parcel(table, cx);
            // Only a call to a local store can be cancelled once it has been made.
            if let Link::Remote(_) = **link {
                parcel.begin();
                send.note_call(origin.call);
            }
            parcels.push(parcel);
        }
        self.is_writing = !parcels.is_empty();
        let request = Request { topic, queues: holder.queues, parcels, origin };
        self.is_writing.then(|| BrokerCall { broker, link: link.clone(), request, started: cx.now })
    }

    pub fn end_write(&mut self, call: &BrokerCall, answers: &[Result<Written>]) {
        self.is_writing = false;
        let is_full = |error: &_| matches!(error, Error::TopicFull { .. } | Error::DiskFull { .. });
        self.refusal = answers.last().and_then(|last| last.as_ref().err().cloned()).filter(is_full);
        let is_partial = answers.len() < call.request.parcels.len();
        if !is_partial && self.refusal.is_none() && !self.waiting.is_empty() {
            self.gate.expect_to_open();
        }
        let doubled = self.max_parcels.map(|max| MAX_PARCELS.min(2 * max));
        self.max_parcels = if is_partial { Some(answers.len()) } else { doubled };
    }

    /// Returns the send's commit, unless a job will run at its end already.
    pub fn add_unsynced(&mut self, number: u64, send: Unsynced) -> Option<Commit> {
        let is_watched = (self.watched.as_ref())
            .is_some_and(|watched| watched.is(&send.commit) && watched.outcome().is_none());
        let to_watch = (!is_watched).then(|| self.watched.insert(send.commit.clone()).clone());
        self.unsynced.insert(number, send);
        to_watch
    }

    /// Takes out the sends whose commits have ended, up to one that still waits. So they end in order.
    pub fn take_committed(&mut self) -> Vec<(u64, Unsynced)> {
        let has_ended = |first: &OccupiedEntry<_, Unsynced>| first.get().commit.outcome().is_some();
        let next = || Some(self.unsynced.first_entry().filter(has_ended)?.remove_entry());
        iter::from_fn(next).collect()
    }

    pub fn is_busy(&self) -> bool {
        self.is_writing || !self.unsynced.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        !self.is_busy() && self.waiting.is_empty()
    }
}
