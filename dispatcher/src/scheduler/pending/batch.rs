//! The messages that are gathered for the next call. A single message is a batch of one.

use std::mem;
use std::time::Instant;

use ferrylog_storage::{Clock, QueueId, Record};

use crate::scheduler::calls::Leased;
use crate::scheduler::key::{Key, KeyMap};
use crate::types::Batching;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gathered {
    /// There is nothing to do before an answer, an append or the scheduler's next timer.
    Nothing,
    /// Let others at the scheduler, then ask again.
    Yield,
    /// A call is ready to start. A suspect may be what crashed the process, so it is to run alone.
    Call { is_suspect: bool },
}

/// One message of a call.
pub(crate) struct Offer {
    pub queue: QueueId,
    pub message: Record,
    pub attempt: u32,
}

impl Offer {
    #[inline]
    pub fn new(lease: &Leased, message: Record) -> Self {
        Self { queue: lease.claim.place.queue, message, attempt: lease.attempt() }
    }
}

pub(crate) struct NextBatch {
    batching: Batching,
    offers: Vec<Offer>,
    leases: Vec<Option<Leased>>,
    body_bytes: usize,
    /// The index of each key's last message, if more of that key may follow it.
    last_of_key: KeyMap<usize>,
    closes_at: Option<Instant>,
    is_closed: bool,
}

impl NextBatch {
    pub fn new(batching: Batching) -> Self {
        let (offers, leases, body_bytes, last_of_key, closes_at, is_closed) = Default::default();
        Self { batching, offers, leases, body_bytes, last_of_key, closes_at, is_closed }
    }

    #[inline]
    pub fn takes_many(&self) -> bool {
        self.batching.max_messages > 1
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.leases.len()
    }

    pub fn leases(&self) -> impl Iterator<Item = &Leased> {
        self.leases.iter().flatten()
    }

    pub fn has_retry(&self) -> bool {
        self.leases().any(|lease| lease.claim.has_waited)
    }

    /// When a batch that is not full stops waiting for more.
    pub fn closes_at(&self) -> Option<Instant> {
        self.closes_at
    }

    #[inline]
    pub fn has_waited(&self, clock: &dyn Clock) -> bool {
        self.closes_at.is_some_and(|end| end <= clock.monotonic())
    }

    #[inline]
    pub fn close(&mut self) {
        (self.is_closed, self.closes_at) = (true, None);
    }

    /// The call that the batch has become, once it takes no more.
    #[inline]
    pub fn closed(&self) -> Option<Gathered> {
        let is_suspect = || self.leases().next().is_some_and(Leased::is_suspect);
        self.is_closed.then(|| Gathered::Call { is_suspect: is_suspect() })
    }

    #[inline]
    pub fn takes_more_of(&self, key: Key) -> bool {
        !self.is_closed && self.last_of_key.contains_key(&key)
    }

    #[inline]
    pub fn has_room_for(&self, lease: &Leased, message: &Record) -> bool {
        let fits = || self.body_bytes + message.body().len() <= self.batching.max_bytes;
        self.leases.is_empty() || (!lease.is_suspect() && fits())
    }

    #[inline]
    pub fn push(&mut self, lease: Leased, message: Record, clock: &dyn Clock) {
        let index = self.leases.len();
        // A letter has no followers, since it is durably finished before its key goes on.
        let key = lease.claim.key.filter(|_| self.takes_many() && !lease.claim.place.is_letter);
        if let Some(last) = key.and_then(|key| self.last_of_key.insert(key, index))
            && let Some(last) = &mut self.leases[last]
        {
            last.next = Some(index);
        }
        self.body_bytes += message.body().len();
        self.offers.push(Offer::new(&lease, message));
        self.leases.push(Some(lease));
        let Batching { max_messages, max_bytes, max_wait } = self.batching;
        if self.leases.len() >= max_messages || self.body_bytes >= max_bytes || lease.is_suspect() {
            self.close();
        } else {
            self.closes_at.get_or_insert_with(|| clock.monotonic() + max_wait);
        }
    }

    /// Swaps the messages into `offers`, which is empty. The caller must empty the returned list.
    #[inline]
    pub fn take(&mut self, offers: &mut Vec<Offer>) -> &mut Vec<Option<Leased>> {
        (self.body_bytes, self.is_closed, self.closes_at) = (0, false, None);
        if !self.last_of_key.is_empty() {
            self.last_of_key.clear();
        }
        mem::swap(offers, &mut self.offers);
        &mut self.leases
    }
}
