//! Filling the next batch, one step at a time.

use std::time::Instant;

use ferrylog_storage::{Offset, Record, Result, Status, Tries};

use super::Pending;
use crate::scheduler::backlog::{Backlog, tries_so_far};
use crate::scheduler::calls::{Claim, Leased};
use crate::scheduler::key::Key;
use crate::scheduler::pace::earlier;
use crate::types::Order;

/// What the policy and the calls that are out allow at this moment.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// How many more messages may be leased.
    pub messages: u64,
    pub max_tracked: usize,
    /// Retries have under half of the workers. Slow failures would otherwise come to fill them all.
    pub has_retry_share: bool,
    pub has_calls: bool,
    /// The handler runs in another process, so no crash of this one is held against a message.
    pub is_out_of_process: bool,
}

/// The first four steps each take a message from a source. The other two come before any of those.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Retry,
    Ready,
    Unread,
    Letter,
    ReadLetter,
    EndDelay,
}

const SOURCES: [Step; 4] = [Step::Retry, Step::Ready, Step::Unread, Step::Letter];

impl<B: Backlog> Pending<B> {
    #[inline(always)]
    pub fn next_step(&self, limits: Limits) -> Option<Step> {
        if self.has_letters_to_read(limits) {
            Some(Step::ReadLetter)
        } else if self.has_delay_to_end() {
            // Delays end first, so that nothing sent after a message fell due gets ahead of it.
            Some(Step::EndDelay)
        } else if self.retries.len() + self.ready.len() + self.ready_letters.len() == 0 {
            // Mostly there are only unread messages.
            (self.may_read(limits) && self.takes_new(limits)).then_some(Step::Unread)
        } else {
            self.next_among_sources(limits)
        }
    }

    fn next_among_sources(&self, limits: Limits) -> Option<Step> {
        let rotation = SOURCES.into_iter().cycle().skip(self.next_source);
        rotation.take(SOURCES.len()).find(|source| match source {
            Step::Retry => self.has_retry_to_give(limits),
            Step::Ready => !self.ready.is_empty() && self.takes_new(limits),
            Step::Letter => !self.ready_letters.is_empty() && self.takes_new(limits),
            _ => self.may_read(limits) && self.takes_new(limits),
        })
    }

    #[inline(always)]
    fn may_read(&self, limits: Limits) -> bool {
        self.backlog.has_unread() && self.tracked() < limits.max_tracked
    }

    /// Letters have a limit of their own, as only they can free the keys that fill the other.
    #[inline]
    pub(super) fn has_letters_to_read(&self, limits: Limits) -> bool {
        // With nothing under way, all that were read are held, and may be by one that is unread.
        let is_stuck =
            || !self.is_under_way(limits) && self.ready_letters.len() + self.retries.len() == 0;
        self.letters.has_unread() && (self.letters.len() < limits.max_tracked || is_stuck())
    }

    #[inline]
    fn has_retry_to_give(&self, limits: Limits) -> bool {
        self.next_retry(limits).is_some_and(|due| {
            (limits.has_retry_share || !self.has_fresh(limits)) && due <= self.clock.monotonic()
        })
    }

    /// Whether some message is leased, or only waits for a worker.
    pub(super) fn is_under_way(&self, limits: Limits) -> bool {
        limits.has_calls || self.ready.len() + self.batch.len() > 0
    }

    /// Whether the limit on messages allows another. One on a retry timer is counted already.
    #[inline]
    pub(super) fn takes_new(&self, limits: Limits) -> bool {
        ((self.batch.len() + self.retries.len()) as u64) < limits.messages
    }

    #[inline]
    fn next_retry(&self, limits: Limits) -> Option<Instant> {
        self.retries.next_due().filter(|_| (self.batch.len() as u64) < limits.messages)
    }

    fn has_fresh(&self, limits: Limits) -> bool {
        let is_ready = self.ready.len() + self.ready_letters.len() > 0;
        (is_ready || self.may_read(limits)) && self.takes_new(limits)
    }

    /// Whether any message is gathered or fresh, or waits for `key`.
    pub fn has_more(&self, key: Option<Key>, limits: Limits) -> bool {
        let is_awaited = |key| {
            self.keys.lines.has_line(key) == Some(true) || self.keys.beside(key).next().is_some()
        };
        self.batch.len() > 0 || self.has_fresh(limits) || key.is_some_and(is_awaited)
    }

    /// When time alone gives a step to take, given that no call starts before `not_before`.
    #[inline]
    pub fn next_start(&self, not_before: Option<Instant>, limits: Limits) -> Option<Instant> {
        let timers = earlier(self.next_retry(limits), self.delays.next_end());
        let timers = earlier(timers, self.batch.closes_at());
        let is_closed = self.batch.closed().is_some();
        // A batch that is closed lacks only a taker.
        let Some(end) = not_before else { return timers.filter(|_| !is_closed) };
        let has_step = is_closed || self.has_fresh(limits) || self.has_letters_to_read(limits);
        if has_step { Some(end) } else { timers.map(|due| due.max(end)) }
    }

    #[inline]
    pub fn take_step(&mut self, step: Step, limits: Limits) -> Result<()> {
        if SOURCES.contains(&step) {
            self.next_source = step as usize + 1;
        }
        let claim = match step {
            Step::Unread => return self.take_unread(limits),
            Step::Retry => self.retries.pop(),
            Step::Letter => self.ready_letters.pop_front(),
            Step::Ready => {
                self.taken_from_ready += 1;
                self.put_first = self.put_first.saturating_sub(1);
                if self.put_first > 0 {
                    self.next_source = Step::Ready as usize;
                }
                self.ready.pop_front()
            }
            Step::ReadLetter => {
                self.ready_letters.extend(self.letters.read(&mut self.keys, &mut self.backlog)?);
                None
            }
            Step::EndDelay => {
                self.end_next_delay();
                None
            }
        };
        claim.map_or(Ok(()), |claim| self.take(claim, limits))
    }

    fn take(&mut self, claim: Claim, limits: Limits) -> Result<()> {
        let Some((message, status)) = self.backlog.fetch_unsettled(claim.place)? else {
            return self.retire(claim);
        };
        match claim.key {
            Some(key) if self.keys.has_letter_before(key, message.offset(), claim.place) => {
                self.keys.put_back(claim, message.offset());
                self.release(key, claim.place.queue)
            }
            _ => self.take_up(claim, message, status, limits),
        }
    }

    /// Adds a message that has its key to the batch, unless an earlier run left it to wait.
    #[inline]
    pub(super) fn take_up(
        &mut self,
        claim: Claim,
        message: Record,
        status: Status,
        limits: Limits,
    ) -> Result<()> {
        let lease = lease_on(claim, &message, status, limits);
        if let (Status::Retry(_, due), false) = (status, claim.has_waited) {
            self.retries.set(claim, self.clock.monotonic() + due.remaining(self.clock.wall()));
        } else if lease.is_poison() {
            self.poison = Some(Box::new((lease, message)));
        } else if !self.batch.has_room_for(&lease, &message) {
            self.begin_next_batch_with(claim);
            self.batch.close();
        } else {
            self.batch.push(lease, message, &*self.clock);
            return claim.key.map_or(Ok(()), |key| self.add_followers(key, limits));
        }
        Ok(())
    }

    /// If the batch has a message of `key`, adds as many as fit of those that wait behind it.
    #[inline]
    pub(super) fn add_followers(&mut self, key: Key, limits: Limits) -> Result<()> {
        while self.batch.takes_more_of(key)
            && self.takes_new(limits)
            && self.keys.may_share_call(key)
            && let Some((lease, message, is_retry)) = self.next_of_key(key, None, limits)?
        {
            if is_retry || !self.batch.has_room_for(&lease, &message) {
                self.keys.put_back(lease.claim, lease.origin);
                self.batch.close();
            } else {
                self.batch.push(Leased { is_follower: true, ..lease }, message, &*self.clock);
            }
        }
        Ok(())
    }

    /// Marks in flight and returns the message that gets `key` after the one at `origin`, unless it
    /// must wait or anything could come before it.
    pub fn successor(
        &mut self,
        key: Key,
        origin: Offset,
        limits: Limits,
    ) -> Result<Option<(Leased, Record)>> {
        if self.takes_new(limits)
            && self.batch.len() == 0
            && !(self.has_letters_to_read(limits) || self.has_delay_to_end())
            && let Some((lease, message, is_retry)) = self.next_of_key(key, Some(origin), limits)?
        {
            if !(is_retry || lease.is_suspect()) {
                self.backlog.set_status(lease.claim.place, Status::InFlight(lease.tries))?;
                return Ok(Some((lease, message)));
            }
            self.keys.put_back(lease.claim, lease.origin);
        }
        Ok(None)
    }

    /// Takes the next message that waits for `key`, and says whether it also waits for a retry.
    fn next_of_key(
        &mut self,
        key: Key,
        after: Option<Offset>,
        limits: Limits,
    ) -> Result<Option<(Leased, Record, bool)>> {
        while let Some(place) = self.keys.take_next(key, after, &mut self.backlog)? {
            if self.keys.order() == Order::Queue {
                self.read_on_unless_blocked(place.queue);
            }
            if let Some((message, status)) = self.backlog.fetch_unsettled(place)? {
                let lease = lease_on(Claim::new(place, Some(key)), &message, status, limits);
                return Ok(Some((lease, message, matches!(status, Status::Retry(..)))));
            }
            self.letters.forget(place);
        }
        Ok(None)
    }

    pub fn prefer_retry(&mut self, limits: Limits) {
        if !self.batch.has_retry() && self.has_retry_to_give(limits) {
            self.undo_batch();
            self.next_source = Step::Retry as usize;
        }
    }

    /// Puts a message first. Otherwise others could get into each batch, and it would never fit.
    pub(super) fn begin_next_batch_with(&mut self, claim: Claim) {
        self.ready.push_front(claim);
        self.put_first += 1;
        self.next_source = Step::Ready as usize;
    }

    /// Has the batch gathered afresh, since some of it may be lost or finished.
    pub(super) fn undo_batch(&mut self) {
        for lease in self.batch.take(&mut Vec::new()).drain(..).flatten().rev() {
            match lease.claim {
                claim if lease.is_follower => self.keys.put_back(claim, lease.origin),
                // A retry would otherwise count as fresh work, and pass the limit on retries.
                claim if claim.has_waited => self.retries.set(claim, self.clock.monotonic()),
                claim => self.ready.push_front(claim),
            }
        }
    }
}

#[inline]
fn lease_on(claim: Claim, message: &Record, status: Status, limits: Limits) -> Leased {
    let tries = tries_so_far(status);
    let interrupted = if limits.is_out_of_process { 0 } else { tries.interrupted };
    Leased::new(claim, message.offset(), Tries { interrupted, ..tries })
}
