//! The table of the calls that are out, with their leases and deadlines. It decides nothing.
//!
//! What is to be remembered of an attempt goes in `lease.rs`.

mod lease;
mod timeouts;

use std::collections::BTreeMap;
use std::mem;
use std::time::Instant;

use ferrylog_storage::Tries;

use super::backlog::Place;
use super::outcome::Outcome;
use crate::types::{Failure, Sends};
pub(crate) use lease::{Call, CallState, Claim, Leased};
pub(crate) use timeouts::Timeouts;

/// A token names one call. Once that has ended, the token names nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Token {
    /// No two calls that are out share a slot, and the numbers stay small.
    pub slot: usize,
    serial: u64,
}

/// A call, and the index of one of its messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LeaseId(pub Token, pub usize);

#[derive(Default)]
pub(crate) struct Counts {
    /// The calls that are running and not cancelled.
    pub running: usize,
    /// The retries and the probes are counted only while they run.
    pub retries: usize,
    pub probes: usize,
    /// The calls that have returned, and wait for a commit.
    pub committing: usize,
    pub leases: usize,
    /// The messages that became done or dead in this run.
    pub finished: u64,
}

impl Counts {
    #[inline]
    fn remove(&mut self, call: &Call) {
        self.running -= 1;
        self.retries -= usize::from(call.is_retry);
        self.probes -= usize::from(call.is_probe);
    }
}

#[derive(Default)]
struct Slot {
    serial: u64,
    call: Option<Call>,
    leases: Vec<Option<Leased>>,
    open_leases: usize,
    /// By index, the sends of the leases whose success has not been accepted yet.
    sends: Vec<Sends>,
    /// By index, the failures of the followers that wait for an earlier lease's commit.
    failures: BTreeMap<usize, Failure>,
    /// How many of the leases wait for a commit.
    commits: usize,
}

#[derive(Default)]
pub(crate) struct Calls {
    slots: Vec<Slot>,
    free: Vec<usize>,
    counts: Counts,
    next_deadline: Option<Instant>,
}

impl Calls {
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    pub fn count_finished(&mut self) {
        self.counts.finished += 1;
    }

    /// No running call times out before this.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline
    }

    /// Takes the leases, of which there is at least one, and leaves an empty list in their place.
    #[inline]
    pub fn insert(&mut self, call: Call, leases: &mut Vec<Option<Leased>>) -> Token {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        });
        let slot = &mut self.slots[index];
        self.counts.leases += leases.len();
        slot.open_leases = leases.len();
        slot.leases.clear();
        mem::swap(&mut slot.leases, leases);
        self.begin(index, call)
    }

    #[inline(always)]
    fn begin(&mut self, index: usize, call: Call) -> Token {
        if call.state == CallState::Running {
            self.counts.running += 1;
            self.counts.retries += usize::from(call.is_retry);
            self.counts.probes += usize::from(call.is_probe);
            self.watch(call.deadline);
        }
        let slot = &mut self.slots[index];
        (slot.serial, slot.call) = (slot.serial + 1, Some(call));
        Token { slot: index, serial: slot.serial }
    }

    #[inline(always)]
    fn watch(&mut self, deadline: Instant) {
        if self.next_deadline.is_none_or(|next| deadline < next) {
            self.next_deadline = Some(deadline);
        }
    }

    /// Counts the success of a running call with one message of a queue, if nothing has happened to
    /// either, and returns when it started. The caller must [renew](Self::renew) or end its lease.
    #[inline(always)]
    pub fn succeed_if_plain(&mut self, token: Token) -> Option<(Instant, Claim)> {
        let slot = self.slots.get(token.slot).filter(|slot| slot.serial == token.serial)?;
        let (Some(call), [Some(lease)]) = (&slot.call, slot.leases.as_slice()) else { return None };
        let is_plain = call.state == CallState::Running
            && lease.outcome == Outcome::Undecided
            && !(call.is_probe || lease.claim.place.is_letter)
            && !(lease.has_effect || lease.needs_commit);
        is_plain.then(|| {
            self.counts.remove(call);
            self.counts.finished += 1;
            // It is built anew, since copying it whole just after it was written stalls the CPU.
            let Claim { place, key, .. } = lease.claim;
            (call.started, Claim::new(Place::new(place.queue, place.offset), key))
        })
    }

    /// Gives the slot of a plain call that has succeeded to a message's first attempt.
    #[inline(always)]
    pub fn renew(&mut self, Token { slot, .. }: Token, call: Call, claim: Claim) -> Token {
        self.slots[slot].leases[0] = Some(Leased::new(claim, claim.place.offset, Tries::default()));
        self.begin(slot, call)
    }

    #[inline]
    fn slot(&mut self, token: Token) -> Option<&mut Slot> {
        self.slots.get_mut(token.slot).filter(|slot| slot.serial == token.serial)
    }

    pub fn is(&mut self, token: Token, state: CallState) -> bool {
        self.slot(token).and_then(|slot| slot.call).is_some_and(|call| call.state == state)
    }

    /// Unless the call has returned, changes its state. Returns it as it was, and its batch size.
    #[inline]
    pub fn set_state(&mut self, token: Token, state: CallState) -> Option<(Call, usize)> {
        let slot = self.slot(token)?;
        let call = slot.call.as_mut().filter(|call| call.state != CallState::Returned)?;
        let (before, leases) = (mem::replace(call, Call { state, ..*call }), slot.leases.len());
        if before.state == CallState::Running {
            self.counts.remove(&before);
        }
        Some((before, leases))
    }

    /// Cancels the chosen running calls and returns their leases. All are cancelled before the
    /// caller writes any status, which can fail.
    pub fn cancel(&mut self, is_chosen: impl Fn(Token, &Call) -> bool) -> Vec<(LeaseId, Call)> {
        let chosen = self.in_state(CallState::Running).filter(|(id, call)| is_chosen(*id, call));
        let mut leases = Vec::new();
        for token in Vec::from_iter(chosen.map(|(token, _)| token)) {
            if let Some((call, len)) = self.set_state(token, CallState::Cancelled) {
                leases.extend((0..len).map(|index| (LeaseId(token, index), call)));
            }
        }
        leases
    }

    pub fn cancel_overdue(&mut self, now: Instant) -> Vec<(LeaseId, Call)> {
        if self.next_deadline.is_none_or(|next| now < next) {
            return Vec::new();
        }
        let overdue = self.cancel(|_, call| call.deadline <= now);
        self.next_deadline = self.in_state(CallState::Running).map(|(_, call)| call.deadline).min();
        overdue
    }

    pub fn move_deadline(&mut self, id: Token, to: impl Fn(Instant) -> Instant) -> Option<Instant> {
        let call = self.slot(id)?.call.as_mut().filter(|call| call.state == CallState::Running)?;
        call.deadline = to(call.deadline);
        Some(call.deadline).inspect(|&deadline| self.watch(deadline))
    }

    #[inline]
    pub fn lease(&mut self, LeaseId(token, index): LeaseId) -> Option<&mut Leased> {
        self.slot(token)?.leases.get_mut(index)?.as_mut()
    }

    pub fn attached_lease(&mut self, id: LeaseId) -> Option<&mut Leased> {
        self.lease(id).filter(|lease| !lease.outcome.is_detached())
    }

    /// Ends a lease. The call ends with its last lease.
    #[inline]
    pub fn end_lease(&mut self, LeaseId(token, index): LeaseId) -> Option<Leased> {
        let slot = self.slot(token)?;
        let lease = slot.leases.get_mut(index)?.take()?;
        slot.open_leases -= 1;
        if slot.open_leases == 0 {
            slot.call = None;
            if !slot.sends.is_empty() {
                (slot.sends, slot.failures) = Default::default();
            }
            self.free.push(token.slot);
        }
        self.counts.leases -= 1;
        Some(lease)
    }

    /// Gives the leases of a call that has not returned their sends, by index.
    pub fn attach(&mut self, token: Token, sends: Vec<Sends>) {
        let is_out = |slot: &&mut Slot| slot.call.is_some_and(|it| it.state != CallState::Returned);
        let Some(slot) = self.slot(token).filter(is_out) else { return };
        for (lease, sends) in slot.leases.iter_mut().zip(&sends) {
            lease.iter_mut().for_each(|lease| lease.needs_commit = !sends.list().is_empty());
        }
        slot.sends = sends;
    }

    /// Counts a lease as waiting for its commit, and takes out its sends.
    pub fn begin_commit(&mut self, LeaseId(token, index): LeaseId) -> Sends {
        let slot = &mut self.slots[token.slot];
        self.counts.committing += usize::from(slot.commits == 0);
        slot.commits += 1;
        slot.sends.get_mut(index).map(mem::take).unwrap_or_default()
    }

    /// Undoes the counting of [`Self::begin_commit`], while the lease is still there.
    pub fn end_commit(&mut self, LeaseId(token, _): LeaseId) {
        let slot = &mut self.slots[token.slot];
        slot.commits -= 1;
        self.counts.committing -= usize::from(slot.commits == 0);
    }

    pub fn is_committing(&mut self, token: Token) -> bool {
        self.slot(token).is_some_and(|slot| slot.commits > 0)
    }

    pub fn is_probe(&mut self, token: Token) -> bool {
        self.slot(token).and_then(|slot| slot.call).is_some_and(|call| call.is_probe)
    }

    pub fn keep_failure(&mut self, LeaseId(token, index): LeaseId, failure: Failure) {
        self.slots[token.slot].failures.insert(index, failure);
    }

    pub fn take_failure(&mut self, LeaseId(token, index): LeaseId) -> Option<Failure> {
        self.slot(token)?.failures.remove(&index)
    }

    pub fn in_state(&self, state: CallState) -> impl Iterator<Item = (Token, &Call)> {
        self.slots.iter().enumerate().filter_map(move |(slot, Slot { serial, call, .. })| {
            let call = call.as_ref().filter(|call| call.state == state)?;
            Some((Token { slot, serial: *serial }, call))
        })
    }

    /// Finds a slot that has such a lease. The search starts at `start`, and goes round.
    #[inline]
    pub fn find_slot_from(
        &self,
        start: usize,
        test: impl Fn(&Call, &Leased) -> bool,
    ) -> Option<usize> {
        (start..self.slots.len()).chain(0..start).find(|&index| {
            let Some(Slot { call: Some(call), leases, .. }) = self.slots.get(index) else {
                return false;
            };
            leases.iter().flatten().any(|lease| test(call, lease))
        })
    }

    pub fn leases_mut(&mut self) -> impl Iterator<Item = &mut Leased> {
        self.slots.iter_mut().flat_map(|slot| slot.leases.iter_mut().flatten())
    }

    #[inline]
    pub fn leases(&self) -> impl Iterator<Item = (&Call, &Leased)> {
        let slots = self.slots.iter().filter_map(|slot| Some((slot.call.as_ref()?, &slot.leases)));
        slots.flat_map(|(call, leases)| leases.iter().flatten().map(move |lease| (call, lease)))
    }
}
