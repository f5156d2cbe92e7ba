//! The sends of one topic to one broker.
//!
//! An outbox makes one call at a time, with all the sends that have gathered. It stays busy until
//! that call returns, even if all its sends have timed out. So nothing overtakes a send that the
//! broker may yet store.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrylog_storage::{Appended, Error, QueueId, Result};

use super::context::Context;
use super::effects::Step;
use super::pending::Pending;
use crate::broker::{BrokerName, Holder, Link, Request, Written};
use crate::routing::{Health, Member, RouteTable};

const MAX_PARCELS: usize = 1024;
const MAX_REQUEST_BYTES: usize = 4 << 20;

/// A call to a broker.
pub(crate) struct Call {
    pub link: Arc<Link>,
    pub request: Request,
    started: Duration,
}

/// A send that a local store has written.
struct Unsynced {
    /// This very store must sync, whatever a later route has under its name.
    link: Arc<Link>,
    places: Vec<Appended>,
    since: Duration,
}

pub(super) struct Outbox {
    link: Arc<Link>,
    /// How many queues the route says that the topic has here.
    queues: u32,
    health: Arc<Health>,
    is_clear: Arc<AtomicBool>,
    /// The numbers of the sends to write, with whether each is unordered.
    waiting: BTreeMap<u64, bool>,
    is_writing: bool,
    /// Whether a waiting send needs no sync, or was left behind by a call.
    must_write: bool,
    /// How many sends the next call may carry. It shrinks while the broker leaves some untouched.
    max_parcels: usize,
    /// What the broker said last, if that was a lack of room. It explains a timeout.
    refusal: Option<Error>,
    unsynced: BTreeMap<u64, Unsynced>,
    /// The sends that the sync in progress covers.
    syncing: BTreeMap<u64, Unsynced>,
    /// When the oldest send of the sync in progress was handed to the store.
    syncing_since: Option<Duration>,
}

impl Outbox {
    pub fn new(link: Arc<Link>, health: Arc<Health>) -> Self {
        Self {
            link,
            queues: 0,
            health,
            is_clear: Arc::default(),
            waiting: BTreeMap::new(),
            is_writing: false,
            must_write: false,
            max_parcels: MAX_PARCELS,
            refusal: None,
            unsynced: BTreeMap::new(),
            syncing: BTreeMap::new(),
            syncing_since: None,
        }
    }

    /// Follows a new route, and returns the broker's entry in that route's table.
    pub fn relink(&mut self, link: Arc<Link>, holder: Holder, cx: &mut Context) -> Member {
        cx.effects.drop_later(mem::replace(&mut self.link, link.clone()));
        self.queues = holder.queues;
        Member { holder, link, health: self.health.clone(), is_clear: self.is_clear.clone() }
    }

    pub fn add(&mut self, number: u64, send: &Pending) {
        self.must_write |= send.payload().is_deferred;
        self.waiting.insert(number, send.is_unordered());
    }

    /// Takes a send out. Returns whether it had been written.
    pub fn remove(&mut self, number: u64) -> bool {
        self.waiting.remove(&number);
        self.unsynced.remove(&number).or_else(|| self.syncing.remove(&number)).is_some()
    }

    pub fn waiting(&self) -> impl Iterator<Item = u64> {
        self.waiting.keys().copied()
    }

    pub fn refusal(&self) -> Option<Error> {
        self.refusal.clone()
    }

    /// The next send to write, unless it must stay behind one that waits for a route.
    fn next(&self, unrouted: &BTreeSet<u64>) -> Option<u64> {
        let (&number, &is_unordered) = self.waiting.first_key_value()?;
        (is_unordered || unrouted.first().is_none_or(|&first| number < first)).then_some(number)
    }

    /// Asks for the sync and the write that can start now. It also opens the direct path, if that is
    /// allowed and no send is left to write, and otherwise closes it.
    pub fn plan(
        &mut self,
        broker: BrokerName,
        unrouted: &BTreeSet<u64>,
        allows_direct: bool,
        mut start: impl FnMut(Step),
    ) {
        if let (None, Some(oldest)) = (self.syncing_since, self.unsynced.values().next()) {
            self.syncing_since = Some(oldest.since);
            start(Step::Sync(broker));
        }
        self.must_write &= !self.waiting.is_empty();
        // Sends that need the next sync gain nothing by being written during this one. Left to
        // gather, they take one call, and wake no thread.
        let gathers = || self.syncing_since.is_some() && !self.must_write && self.link.syncs_all();
        if !self.is_writing && self.next(unrouted).is_some() && !gathers() {
            self.is_writing = true;
            start(Step::Write(broker));
        }
        let has_written_all = self.waiting.is_empty() && !self.is_writing;
        self.is_clear.store(allows_direct && has_written_all, Ordering::Release);
    }

    /// Returns `None` if no send is left to write, which ends the job.
    pub fn start_write(
        &mut self,
        topic: &Arc<str>,
        sends: &mut BTreeMap<u64, Box<Pending>>,
        unrouted: &BTreeSet<u64>,
        table: Option<&RouteTable>,
        cx: &mut Context,
    ) -> Option<Call> {
        let origin = cx.next_origin(sends.keys().next().copied().unwrap_or_default());
        let (mut parcels, mut bytes) = (Vec::new(), 0);
        while let Some(number) = self.next(unrouted).filter(|_| parcels.len() < self.max_parcels)
            && let Some(send) = sends.get_mut(&number)
        {
            bytes += send.bytes();
            if bytes > MAX_REQUEST_BYTES && !parcels.is_empty() {
                break;
            }
            self.waiting.pop_first();
            let parcel = send.parcel(number, table, cx);
            // Only a call to a local store can be cancelled once it has been made.
            if let Link::Remote(_) = *self.link {
                parcel.commit();
                send.note_call(origin.call);
            }
            parcels.push(parcel);
        }
        (self.is_writing, self.must_write) = (!parcels.is_empty(), !self.waiting.is_empty());
        let request = Request { topic: topic.clone(), queues: self.queues, parcels, origin };
        self.is_writing.then(|| Call { link: self.link.clone(), request, started: cx.now })
    }

    pub fn end_write(&mut self, call: &Call, answers: &[Result<Written>], now: Duration) {
        self.is_writing = false;
        self.health.note_latency(now.saturating_sub(call.started), now);
        self.refusal = (answers.last().and_then(|last| last.as_ref().err()))
            .filter(|error| matches!(error, Error::TopicFull { .. } | Error::DiskFull { .. }))
            .cloned();
        let is_partial = answers.len() < call.request.parcels.len();
        self.must_write |= is_partial;
        self.max_parcels =
            if is_partial { answers.len() } else { MAX_PARCELS.min(2 * self.max_parcels) };
    }

    pub fn add_unsynced(&mut self, number: u64, places: Vec<Appended>, call: &Call) {
        self.unsynced
            .insert(number, Unsynced { link: call.link.clone(), places, since: call.started });
    }

    /// Returns the store and the queues to sync, or `None` if no send is left, which ends the job.
    pub fn start_sync(&mut self) -> Option<(Arc<Link>, BTreeSet<QueueId>)> {
        let oldest = self.unsynced.values().next();
        self.syncing_since = oldest.map(|oldest| oldest.since);
        let link = oldest?.link.clone();
        self.syncing = mem::take(&mut self.unsynced);
        if self.syncing.values().any(|send| !Arc::ptr_eq(&send.link, &link)) {
            let sends = mem::take(&mut self.syncing).into_iter();
            (self.syncing, self.unsynced) =
                sends.partition(|(_, send)| Arc::ptr_eq(&send.link, &link));
        }
        let queues = self.syncing.values().filter_map(|send| Some(send.places.first()?.queue));
        Some((link, queues.collect()))
    }

    /// Returns the sends that the sync has covered.
    pub fn end_sync(
        &mut self,
        now: Duration,
    ) -> impl Iterator<Item = (u64, Vec<Appended>)> + use<> {
        let since = self.syncing_since.take().unwrap_or(now);
        self.health.note_latency(now.saturating_sub(since), now);
        mem::take(&mut self.syncing).into_iter().map(|(number, send)| (number, send.places))
    }

    /// Whether a write or a sync is in progress.
    pub fn is_busy(&self) -> bool {
        self.is_writing || self.syncing_since.is_some()
    }

    pub fn is_idle(&self) -> bool {
        !self.is_busy() && self.waiting.is_empty() && self.unsynced.is_empty()
    }

    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }
}
