//! The sends of one topic to one broker.
//!
//! An outbox makes one call at a time, with all the sends that have gathered. It stays busy until
//! that call returns, even if all its sends have timed out. So nothing overtakes a send that the
//! broker may yet store. Sends wait here only while the broker is in the topic's route.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrylog_storage::{Appended, Error, QueueId, Result};

use super::actions::JobKind;
use super::context::Context;
use super::pending::PendingSend;
use crate::broker::{BrokerName, Link, Request, Written};
use crate::routing::{Member, RouteTable};

const MAX_PARCELS: usize = 1024;
const MAX_REQUEST_BYTES: usize = 4 << 20;

pub(crate) struct BrokerCall {
    pub broker: BrokerName,
    pub link: Arc<Link>,
    pub request: Request,
    pub started: Duration,
}

/// A send that a local store has written.
pub(super) struct Unsynced {
    /// This very store must sync, whatever a later route has under its name.
    link: Arc<Link>,
    pub places: Vec<Appended>,
    since: Duration,
}

#[derive(Default)]
pub(super) struct Outbox {
    /// This flag opens the direct path. Each table of the topic shares it.
    pub is_clear: Arc<AtomicBool>,
    /// The numbers of the sends to write, with whether each is unordered.
    waiting: BTreeMap<u64, bool>,
    is_writing: bool,
    /// Whether a waiting send needs no sync, or was left behind by a call.
    must_write: bool,
    /// How many sends the next call may carry, once the broker has left some untouched.
    max_parcels: Option<usize>,
    /// What the broker said last, if that was a lack of room. It explains a timeout.
    refusal: Option<Error>,
    unsynced: BTreeMap<u64, Unsynced>,
    /// The sends that the sync in progress covers.
    syncing: BTreeMap<u64, Unsynced>,
    /// When the oldest send of the sync in progress was handed to the store.
    syncing_since: Option<Duration>,
}

impl Outbox {
    pub fn add(&mut self, send: &PendingSend) {
        self.must_write |= send.payload.is_deferred;
        self.waiting.insert(send.number, send.is_unordered());
    }

    /// Takes a send out. What is returned may be the last handle to a store.
    pub fn remove(&mut self, number: u64) -> Option<Unsynced> {
        self.waiting.remove(&number);
        self.unsynced.remove(&number).or_else(|| self.syncing.remove(&number))
    }

    pub fn waiting(&self) -> impl Iterator<Item = u64> {
        self.waiting.keys().copied()
    }

    /// Cancels an attempt whose time is up. Its outcome is unknown if it has begun to store.
    pub fn time_out(&self, send: &PendingSend, after: Duration) -> Error {
        let timed_out = Error::TimedOut { what: "the broker", after };
        let has_send = |sends: &BTreeMap<u64, Unsynced>| sends.contains_key(&send.number);
        match send.cancel_attempt() || has_send(&self.unsynced) || has_send(&self.syncing) {
            true => timed_out.into_unknown(),
            false => self.refusal.clone().unwrap_or(timed_out),
        }
    }

    /// The next send to write, unless it must stay behind one that waits for a route.
    fn next(&self, unrouted: &BTreeSet<u64>) -> Option<u64> {
        let (&number, &is_unordered) = self.waiting.first_key_value()?;
        (is_unordered || unrouted.first().is_none_or(|&first| number < first)).then_some(number)
    }

    /// Asks for the sync and the write that can start now. It also opens or closes the direct path,
    /// which a send that has yet to pick its broker closes to all of them.
    pub fn plan(
        &mut self,
        broker: BrokerName,
        member: Option<&Member>,
        unrouted: &BTreeSet<u64>,
        all_have_picked: bool,
        mut start: impl FnMut(JobKind),
    ) {
        if let (None, Some(oldest)) = (self.syncing_since, self.unsynced.values().next()) {
            self.syncing_since = Some(oldest.since);
            start(JobKind::Sync(broker));
        }
        self.must_write &= !self.waiting.is_empty();
        // Sends that need the next sync gain nothing by being written during this one. Left to
        // gather, they take one call, and wake no thread.
        let syncs_all = || member.is_some_and(|member| member.link.syncs_all());
        let gathers = || self.syncing_since.is_some() && !self.must_write && syncs_all();
        if !self.is_writing && self.next(unrouted).is_some() && !gathers() {
            self.is_writing = true;
            start(JobKind::Write(broker));
        }
        let has_written_all = all_have_picked && self.waiting.is_empty() && !self.is_writing;
        self.is_clear.store(member.is_some() && has_written_all, Ordering::Release);
    }

    /// Returns `None` if no send is left to write, which ends the job.
    pub fn start_write(
        &mut self,
        broker: BrokerName,
        sends: &mut BTreeMap<u64, Box<PendingSend>>,
        unrouted: &BTreeSet<u64>,
        table: Option<&RouteTable>,
        cx: &mut Context,
    ) -> Option<BrokerCall> {
        self.is_writing = false;
        let (topic, Member { link, holder, .. }) = (table?.topic.clone(), table?.member(&broker)?);
        let max_parcels = self.max_parcels.unwrap_or(MAX_PARCELS);
        let origin = cx.next_origin(sends.keys().next().copied().unwrap_or_default());
        let (mut parcels, mut bytes) = (Vec::new(), 0);
        while let Some(number) = self.next(unrouted).filter(|_| parcels.len() < max_parcels)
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
                parcel.commit();
                send.note_call(origin.call);
            }
            parcels.push(parcel);
        }
        (self.is_writing, self.must_write) = (!parcels.is_empty(), !self.waiting.is_empty());
        let request = Request { topic, queues: holder.queues, parcels, origin };
        self.is_writing.then(|| BrokerCall { broker, link: link.clone(), request, started: cx.now })
    }

    pub fn end_write(&mut self, call: &BrokerCall, answers: &[Result<Written>]) {
        self.is_writing = false;
        let is_full = |error: &_| matches!(error, Error::TopicFull { .. } | Error::DiskFull { .. });
        self.refusal = answers.last().and_then(|last| last.as_ref().err().cloned()).filter(is_full);
        let is_partial = answers.len() < call.request.parcels.len();
        self.must_write |= is_partial;
        let doubled = self.max_parcels.map(|max| MAX_PARCELS.min(2 * max));
        self.max_parcels = if is_partial { Some(answers.len()) } else { doubled };
    }

    pub fn add_unsynced(&mut self, number: u64, places: Vec<Appended>, call: &BrokerCall) {
        let send = Unsynced { link: call.link.clone(), places, since: call.started };
        self.unsynced.insert(number, send);
    }

    /// Returns the store and the queues to sync, or `None` if no send is left, which ends the job.
    pub fn start_sync(&mut self) -> Option<(Arc<Link>, BTreeSet<QueueId>)> {
        let oldest = self.unsynced.values().next();
        self.syncing_since = oldest.map(|oldest| oldest.since);
        let link = oldest?.link.clone();
        self.syncing = mem::take(&mut self.unsynced);
        let is_here = |send: &Unsynced| Arc::ptr_eq(&send.link, &link);
        if !self.syncing.values().all(is_here) {
            let sends = mem::take(&mut self.syncing).into_iter();
            (self.syncing, self.unsynced) = sends.partition(|(_, send)| is_here(send));
        }
        let queues = self.syncing.values().filter_map(|send| Some(send.places.first()?.queue));
        Some((link, queues.collect()))
    }

    /// Returns when the sync's oldest send was handed to the store, and the sends that it covered.
    pub fn end_sync(&mut self) -> (Option<Duration>, BTreeMap<u64, Unsynced>) {
        (self.syncing_since.take(), mem::take(&mut self.syncing))
    }

    pub fn is_busy(&self) -> bool {
        self.is_writing || self.syncing_since.is_some()
    }

    pub fn is_idle(&self) -> bool {
        !self.is_busy() && self.waiting.is_empty() && self.unsynced.is_empty()
    }
}
