//! The messages that have been read and are not leased, and the choice of the next call's.
//!
//! Each place where a message can wait is a type of its own. [`Pending`] moves messages between
//! them: towards a call in `gather.rs` and `admit.rs`, and in this file when a lease ends or others
//! change a queue. A new place to wait must also be known to `idle.rs` and to `tracked`.

mod admit;
mod batch;
mod delays;
mod gather;
mod idle;
mod keys;
mod letters;
mod lines;
mod retries;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use ferrylog_storage::internals::GroupEvents;
use ferrylog_storage::{Clock, Offset, QueueId, Record, Result, Status, Tries};

use super::backlog::{Backlog, Place};
use super::calls::{Claim, Leased};
use super::key::{Key, KeyMaker};
use crate::types::{Batching, Order, SubscriptionStats};
use batch::NextBatch;
pub(crate) use batch::{Gathered, Offer};
use delays::Delays;
pub(crate) use gather::Limits;
pub(crate) use idle::{Wait, WaitUntil};
use keys::{Hold, Keys};
use letters::Letters;
use retries::Retries;

/// The scheduler uses the public parts directly, for what concerns only one of them.
pub(crate) struct Pending<B: Backlog> {
    pub backlog: B,
    pub delays: Delays,
    pub retries: Retries,
    pub batch: NextBatch,
    clock: Arc<dyn Clock>,
    keys: Keys,
    letters: Letters,
    ready: VecDeque<Claim>,
    /// A wait tells from this count whether a message that it saw in `ready` is still there.
    taken_from_ready: u64,
    /// So many messages at the front of `ready` go before those of any other source.
    put_first: usize,
    /// Redriven letters that found their keys free are a separate source, and so hold up nothing.
    ready_letters: VecDeque<Claim>,
    /// The sources of messages are asked in rotation, from this one on.
    next_source: usize,
    /// The next call is for a consumer that has one already, and works on one at a time.
    is_looking_behind: bool,
    /// The last step has found this message to have been in flight at too many crashes.
    pub poison: Option<Box<(Leased, Record)>>,
}

impl<B: Backlog> Pending<B> {
    pub fn new(backlog: B, clock: Arc<dyn Clock>, maker: KeyMaker, batching: Batching) -> Self {
        Self {
            backlog,
            keys: Keys::new(maker),
            delays: Delays::new(clock.clone(), B::DELAYS_IN_MEMORY),
            clock,
            letters: Letters::default(),
            retries: Retries::default(),
            batch: NextBatch::new(batching),
            ready: VecDeque::new(),
            taken_from_ready: 0,
            put_first: 0,
            ready_letters: VecDeque::new(),
            next_source: 0,
            is_looking_behind: false,
            poison: None,
        }
    }

    /// Starts reading a queue, and returns whether it may have dead letters.
    pub fn open_queue(&mut self, queue: QueueId) -> Result<bool> {
        for (key, origin) in self.stored_holds(queue)? {
            self.keys.hold(key, queue, origin);
        }
        let letters = self.backlog.open_letters(queue);
        if !letters.is_empty() {
            self.note_redriven(queue, letters.clone());
        }
        self.read_on_unless_blocked(queue);
        Ok(!letters.is_empty())
    }

    /// Lets go of a message that needs no more attempts, and lets the next of its key go.
    #[inline]
    pub fn retire(&mut self, Claim { place, key, .. }: Claim) -> Result<()> {
        self.letters.forget(place);
        key.map_or(Ok(()), |key| self.release(key, place.queue))
    }

    #[inline]
    fn release(&mut self, key: Key, queue: QueueId) -> Result<()> {
        if let Some(place) = self.keys.release(key, &mut self.backlog)? {
            self.ready.push_back(Claim::new(place, Some(key)));
        }
        if self.keys.order() == Order::Queue {
            self.read_on_unless_blocked(queue);
        }
        Ok(())
    }

    /// Has a message that was leased behind another of its key wait for the key again.
    pub fn put_back(&mut self, lease: &Leased, tries: Tries) -> Result<()> {
        self.keys.put_back(lease.claim, lease.origin);
        self.backlog.set_waiting(lease.claim.place, tries)
    }

    /// Has a message whose call was cancelled at no cost to it go next.
    pub fn resume(&mut self, claim: Claim) {
        self.undo_batch();
        self.begin_next_batch_with(Claim::new(claim.place, claim.key));
    }

    /// Calls off a message's next attempt. Returns false if it has none, and so is finished.
    pub fn withdraw(&mut self, place: Place) -> bool {
        if self.batch.leases().any(|lease| lease.claim.place == place) {
            self.undo_batch();
        }
        if self.retries.cancel_ahead_of_hanging(place) {
            return true;
        }
        let position = self.ready.iter().position(|claim| claim.place == place);
        self.taken_from_ready += u64::from(position.is_some());
        position.and_then(|position| self.ready.remove(position)).is_some()
    }

    /// Holds the key of a message that has died, or ends its hold. Anyone may have purged or
    /// redriven its letter since that was written.
    pub fn follow_death(&mut self, dead: &Leased, holds: bool, copy: Option<Offset>) -> Result<()> {
        let (Claim { place: leased, key, .. }, queue) = (dead.claim, dead.claim.place.queue);
        let place = copy.map_or(leased, |copy| Place::letter(queue, copy));
        let status = self.backlog.status(place)?;
        let is_gone = copy.is_some() && status.is_finished();
        match key {
            Some(key) if holds && !is_gone => self.keys.hold(key, queue, dead.origin),
            Some(key) => drop(self.keys.end_hold(key, dead.origin)),
            None => {}
        }
        // A message that got no letter at first may have got one since, or be gone.
        if holds && copy.is_none() && status.is_finished() {
            self.review_holds(queue)?;
        }
        // A letter was passed over if it was redriven while this lease had it.
        if place == leased && place.is_letter && status.is_redriven() {
            self.note_redriven(queue, place.offset..place.offset + 1);
        }
        Ok(())
    }

    /// Takes in what others have done to a queue. A lost message that is leased keeps its key until
    /// its call returns. One that is ready, or behind its key, is passed over when it comes up.
    #[cold]
    pub fn follow(&mut self, queue: QueueId, changes: GroupEvents) -> Result<()> {
        if let Some(letters) = changes.redriven {
            self.note_redriven(queue, letters);
        }
        if !changes.freed.is_empty() {
            let freed = BTreeSet::from_iter(changes.freed);
            self.end_holds(queue, |(_, origin)| freed.contains(origin))?;
        }
        if changes.losses.is_empty() {
            return Ok(());
        }
        self.undo_batch();
        self.delays.forget(&changes.losses, &self.backlog)?;
        self.read_on_unless_blocked(queue);
        let is_lost = |&(_, Claim { place, .. }): &(_, Claim)| {
            place.queue == queue && self.backlog.status(place).is_ok_and(Status::is_finished)
        };
        for (due, claim) in Vec::from_iter(self.retries.iter().filter(is_lost)) {
            self.retries.remove(due, claim.place);
            self.retire(claim)?;
        }
        self.review_holds(queue)
    }

    fn note_redriven(&mut self, queue: QueueId, letters: Range<Offset>) {
        self.undo_batch();
        self.letters.add_unread(queue, letters);
    }

    /// The holds that the store has. This reads every letter of the queue.
    fn stored_holds(&self, queue: QueueId) -> Result<BTreeSet<Hold>> {
        let mut holds = BTreeSet::new();
        self.backlog.each_holder(queue, |holder| {
            holds.extend(self.keys.of(queue, holder.key_bytes()).map(|key| (key, holder.offset())));
        })?;
        Ok(holds)
    }

    /// Ends the holds of the dead messages that are gone.
    fn review_holds(&mut self, queue: QueueId) -> Result<()> {
        if self.keys.holds(queue).next().is_none() {
            return Ok(());
        }
        let stored = self.stored_holds(queue)?;
        self.end_holds(queue, |hold| !stored.contains(hold))
    }

    fn end_holds(&mut self, queue: QueueId, is_over: impl Fn(&Hold) -> bool) -> Result<()> {
        for (key, origin) in Vec::from_iter(self.keys.holds(queue).filter(is_over)) {
            if self.keys.end_hold(key, origin) {
                self.release(key, queue)?;
            }
        }
        Ok(())
    }

    pub fn describe(&mut self, stats: &mut SubscriptionStats) -> Result<()> {
        stats.delayed = self.delays.most_waiting();
        self.keys.describe(stats, &mut self.backlog)
    }
}
