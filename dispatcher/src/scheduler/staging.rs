//! The messages that are gathered for the next call, and the start of that call.
//!
//! A single message is a batch of one. Nothing is marked in flight before the call starts.

use std::mem;
use std::time::Instant;

use ferrylog_storage::{QueueId, Result, Status, Tries};

use super::backlog::{Backlog, Envelope, Place};
use super::calls::{Call, CallState, Lease, Token};
use super::gather::Gathered;
use super::key_hash::{Key, KeyMap};
use super::{Scheduler, Turn, tries_so_far};
use crate::types::{Batching, Order};

/// A message that was in flight at this many crashes runs alone.
const SUSPECT_AT: u8 = 2;
/// At this many it is a dead letter.
const GUILTY_AT: u8 = 5;

/// One message of a call.
pub(crate) struct Offer<M> {
    pub queue: QueueId,
    pub message: M,
    pub attempt: u32,
}

pub(super) struct Staging<M> {
    batching: Batching,
    offers: Vec<Offer<M>>,
    leases: Vec<Option<Lease>>,
    body_bytes: usize,
    pub has_retry: bool,
    /// Where each key's last message is, if more of that key may follow it.
    runs: KeyMap<usize>,
    /// When a batch that is not full stops waiting for more.
    pub closes_at: Option<Instant>,
    /// What it has become, once it takes no more.
    pub closed: Option<Gathered>,
}

impl<M: Envelope> Staging<M> {
    pub fn new(batching: Batching) -> Self {
        Self {
            batching,
            offers: Vec::new(),
            leases: Vec::new(),
            body_bytes: 0,
            has_retry: false,
            runs: KeyMap::default(),
            closes_at: None,
            closed: None,
        }
    }

    #[inline]
    pub fn takes_many(&self) -> bool {
        self.batching.max_messages > 1
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.leases.len()
    }

    pub fn turns(&self) -> impl Iterator<Item = Turn> {
        self.leases.iter().flatten().map(|lease| lease.turn)
    }

    #[inline]
    pub fn close(&mut self) {
        let is_suspect = self
            .leases
            .first()
            .and_then(Option::as_ref)
            .is_some_and(|lease| is_suspect(lease.tries));
        (self.closed, self.closes_at) = (Some(Gathered::Call { is_suspect }), None);
    }

    #[inline]
    fn has_room_for(&self, message: &M, tries: Tries) -> bool {
        self.leases.is_empty()
            || (!is_suspect(tries)
                && self.body_bytes + message.body_len() <= self.batching.max_bytes)
    }

    #[inline]
    fn push(&mut self, lease: Lease, message: M) {
        let (queue, attempt, is_alone) =
            (lease.turn.place.queue, lease.attempt(), is_suspect(lease.tries));
        self.body_bytes += message.body_len();
        self.offers.push(Offer { queue, message, attempt });
        self.leases.push(Some(lease));
        let Batching { max_messages, max_bytes, .. } = self.batching;
        if self.leases.len() >= max_messages || self.body_bytes >= max_bytes || is_alone {
            self.close();
        }
    }

    /// Makes it ready for the next call, but for the lists of offers and leases.
    #[inline]
    fn reset(&mut self) {
        (self.body_bytes, self.has_retry, self.closed, self.closes_at) = (0, false, None, None);
        if !self.runs.is_empty() {
            self.runs.clear();
        }
    }
}

#[inline]
pub(super) fn is_suspect(tries: Tries) -> bool {
    tries.interrupted >= SUSPECT_AT
}

impl<B: Backlog> Scheduler<B> {
    /// Adds a message that has its key, and may be tried now, to the next call.
    #[inline]
    pub(super) fn stage(&mut self, turn: Turn, message: B::Message, status: Status) -> Result<()> {
        let tries = self.tries_held_against(status);
        let lease = Lease::new(turn, message.offset(), tries);
        if tries.interrupted >= GUILTY_AT {
            self.condemn_interrupted(lease, message);
            return Ok(());
        }
        if !self.staging.has_room_for(&message, tries) {
            self.begin_next_call_with(turn);
            self.staging.close();
            return Ok(());
        }
        self.staging.has_retry |= turn.has_waited;
        self.staging.push(lease, message);
        if self.staging.closed.is_some() { Ok(()) } else { self.await_more(turn) }
    }

    #[inline]
    pub(super) fn tries_held_against(&self, status: Status) -> Tries {
        let tries = tries_so_far(status);
        if self.policy.is_out_of_process { Tries { interrupted: 0, ..tries } } else { tries }
    }

    fn await_more(&mut self, last: Turn) -> Result<()> {
        let staging = &mut self.staging;
        staging.closes_at.get_or_insert_with(|| self.clock.monotonic() + staging.batching.max_wait);
        // A letter is durably finished before its key goes on.
        let Some(key) = last.key.filter(|_| !last.place.is_letter) else { return Ok(()) };
        staging.runs.insert(key, staging.leases.len() - 1);
        self.lengthen_run(key)
    }

    /// If the next call has a message of `key`, adds as many as fit of those that wait behind it.
    #[inline]
    pub(super) fn lengthen_run(&mut self, key: Key) -> Result<()> {
        while self.staging.closed.is_none()
            && let Some(&last) = self.staging.runs.get(&key)
            && self.is_below_limit(self.timers.len())
            && let Some(place) = self.keys.follow(key, &mut self.backlog)?
        {
            if self.policy.order == Order::Queue {
                self.read_on_unless_blocked(place.queue);
            }
            let Some((message, status)) = self.fetch_unsettled(place)? else { continue };
            let (tries, staging) = (self.tries_held_against(status), &mut self.staging);
            if matches!(status, Status::Retry(..)) || !staging.has_room_for(&message, tries) {
                self.keys.give_back(key, place);
                staging.close();
                break;
            }
            let index = staging.leases.len();
            staging.runs.insert(key, index);
            staging.leases[last].iter_mut().for_each(|lease| lease.next = Some(index));
            let lease = Lease::new(Turn::new(place, Some(key)), place.offset, tries);
            staging.push(Lease { is_follower: true, ..lease }, message);
        }
        Ok(())
    }

    /// Starts the call that [`Self::gather`] has said is ready. Its messages go to `offers`, which
    /// is empty. Returns its token and deadline.
    #[inline]
    pub fn start(&mut self, offers: &mut Vec<Offer<B::Message>>) -> Result<(Token, Instant)> {
        for Lease { turn, tries, .. } in self.staging.leases.iter().flatten() {
            self.backlog.set_status(turn.place, Status::InFlight(*tries))?;
        }
        Ok(self.start_marked(offers))
    }

    /// The one message of the next call and its tries, if [`Self::gather`] would say at once that
    /// the call is ready, and nothing has happened that could change it.
    pub fn ready_message(&self) -> Option<(Place, Tries)> {
        let [Some(lease)] = self.staging.leases.as_slice() else { return None };
        let is_ready = self.staging.closed.is_some() && !self.backlog.may_have_changes();
        is_ready.then_some((lease.turn.place, lease.tries))
    }

    /// As [`Self::start`], for messages that the caller has marked in flight.
    #[inline]
    pub fn start_marked(&mut self, offers: &mut Vec<Offer<B::Message>>) -> (Token, Instant) {
        let leases = self.staging.leases.iter().flatten();
        let failures = leases.map(|lease| lease.tries.failed).max().unwrap_or(0);
        let call = self.begin_call(self.staging.leases.len(), failures, self.staging.has_retry);
        self.staging.reset();
        mem::swap(offers, &mut self.staging.offers);
        (self.calls.insert(call, &mut self.staging.leases), call.deadline)
    }

    /// For messages that are marked in flight, so that waiting for the disk comes out of no
    /// handler's time.
    #[inline(always)]
    pub(super) fn begin_call(&mut self, messages: usize, failures: u16, is_retry: bool) -> Call {
        let started = self.clock.monotonic();
        let deadline = started + self.timeout(failures);
        if self.policy.rate.is_finite() {
            self.spend_rate(started, messages);
        }
        let is_probe = self.pace.outage.is_some();
        let call = Call { state: CallState::Running, started, deadline, is_retry, is_probe };
        self.pace.count_start(&call);
        if self.timeouts.earliest.is_none_or(|earliest| deadline < earliest) {
            self.timeouts.earliest = Some(deadline);
        }
        call
    }

    /// Has what is staged gathered afresh, since some of it may be lost or finished.
    pub(super) fn unstage(&mut self) {
        for Lease { turn, is_follower, .. } in
            mem::take(&mut self.staging.leases).into_iter().flatten().rev()
        {
            match turn.key.filter(|_| is_follower) {
                Some(key) => self.keys.give_back(key, turn.place),
                // Or it would count as fresh work, and pass the limit on retries.
                None if turn.has_waited => self.set_timer(turn, self.clock.monotonic()),
                None => self.ready.push_front(turn),
            }
        }
        self.staging.offers.clear();
        self.staging.reset();
    }
}
