//! Carrying out the outcome of an attempt, up to the end of its lease.
//!
//! An outcome is recorded first: its status is written, and an [`Effect`] does what is slow. The
//! lease ends once that effect is done and the call has returned, in either order, and only then
//! does the key go on. `record` gives a lease its [`Outcome`]. Each step here lists every outcome,
//! so that the compiler asks what to do with a new one.
//!
//! A message with no key does not wait for a call that has timed out. If that call succeeds after
//! all, it takes the message back from wherever it has got to, and finishes it. If the message has
//! died meanwhile, its letter is removed.
//!
//! A success that has sends is accepted at the point where any other would finish its message. So
//! only one attempt's are, but for a dead message, where the store lets only one transaction in.

use std::collections::VecDeque;
use std::iter;
use std::time::Instant;

use ferrylog_storage::{Offset, Result, Status, Tries};

use super::backlog::{Backlog, Place};
use super::calls::{CallState, Calls, Claim, LeaseId, Leased, Token};
use super::commits::{Accepted, Commits};
use super::effect::{Effect, FailedCall};
use super::outcome::Outcome;
use super::pending::Pending;
use super::successors::Successors;
use crate::types::Next;

/// The parts of a scheduler that an outcome changes, borrowed for one step. It knows no policy.
pub(super) struct Settlement<'a, B: Backlog> {
    pub calls: &'a mut Calls,
    pub commits: &'a mut Commits,
    pub successors: &'a mut Successors,
    pub pending: &'a mut Pending<B>,
    pub effects: &'a mut VecDeque<Effect>,
}

impl<B: Backlog> Settlement<'_, B> {
    pub fn recall_successor(&mut self, id: LeaseId) -> Result<()> {
        let recalled = self.successors.recall(id, self.calls);
        recalled.map_or(Ok(()), |lease| self.pending.put_back(&lease, lease.tries))
    }

    /// Whether an answer counts for nothing. A successor that is answered out of order is recalled.
    pub fn is_answer_void(&mut self, token: Token) -> Result<bool> {
        let id = LeaseId(token, 0);
        if self.successors.is_successor(token, self.calls) {
            self.recall_successor(id)?;
        }
        Ok(self.calls.lease(id).is_some_and(|lease| lease.outcome == Outcome::Recalled))
    }

    /// Deals with a message that has more of its key behind it. If it is simply done, the next has
    /// the key, and this returns true. If it has failed, they all come again, even after a success.
    pub fn pass_key_on(&mut self, id: LeaseId) -> Result<bool> {
        let Some(lease) = self.calls.lease(id) else { return Ok(false) };
        let mut next = lease.next;
        if lease.has_succeeded {
            match lease.outcome {
                _ if lease.needs_commit => return Ok(false),
                Outcome::Dead { .. } => return Ok(false),
                Outcome::Completed => {}
                _ => self.pending.backlog.set_status(lease.claim.place, Status::Done)?,
            }
            self.calls.count_finished();
            if let Some(follower) = next.and_then(|index| self.calls.lease(LeaseId(id.0, index))) {
                follower.is_follower = false;
            }
            return Ok(self.calls.end_lease(id).is_some());
        }
        lease.next = None;
        let followers = Vec::from_iter(iter::from_fn(|| {
            self.calls.end_lease(LeaseId(id.0, next?)).inspect(|follower| next = follower.next)
        }));
        for follower in followers.iter().rev() {
            self.pending.put_back(follower, follower.unspent())?;
        }
        Ok(false)
    }

    /// Gives a lease the outcome of its failure at `now`, and has an effect record that.
    pub fn record(&mut self, failed: FailedCall, now: Instant) {
        let Some(lease) = self.calls.lease(failed.lease) else { return };
        lease.outcome = match failed.next {
            Next::Retry(wait) | Next::Pause(wait) | Next::PauseKey(wait) => {
                Outcome::Retry(now + wait)
            }
            Next::Dead { holds } => Outcome::Dead { holds, letter: None },
        };
        lease.has_effect = true;
        self.effects.push_back(Effect::RecordFailure(Box::new(failed)));
    }

    /// Goes on with a lease whose effect is done, and has written this dead letter if any.
    pub fn recorded(&mut self, id: LeaseId, letter: Option<Offset>) -> Result<()> {
        use Outcome::*;
        let has_returned = self.calls.is(id.0, CallState::Returned);
        let Some(lease) = self.calls.lease(id).filter(|lease| lease.has_effect) else {
            return Ok(());
        };
        let claim @ Claim { place, key, .. } = lease.claim;
        lease.has_effect = false;
        // With no key to hold, a retry need not wait for a call that hangs.
        let may_go = key.is_none() && !has_returned;
        match lease.outcome {
            Retry(due) if may_go && self.pending.retries.set_ahead_of(id, claim, due) => {
                lease.outcome = LeftHanging;
            }
            Dead { holds, .. } => {
                lease.outcome = Dead { holds, letter };
                if letter.is_none() {
                    let status = Status::Condemned { tries: lease.spent(), holds };
                    self.pending.backlog.set_status(place, status)?;
                }
                self.note_death(place, letter)?;
            }
            Undecided | Retry(_) | Completed | Lost => {}
            LeftHanging | DiedElsewhere(_) | Superseded | Recalled => {}
        }
        if has_returned { self.end_if_complete(id) } else { Ok(()) }
    }

    #[inline]
    pub fn end_if_complete(&mut self, id: LeaseId) -> Result<()> {
        let Some(lease) = self.calls.lease(id).filter(|lease| !lease.has_effect) else {
            return Ok(());
        };
        let Leased { claim, has_succeeded, needs_commit, outcome, .. } = *lease;
        if has_succeeded && needs_commit {
            return self.accept_if_first(id);
        }
        if has_succeeded && outcome == Outcome::Undecided && !claim.place.is_letter {
            self.calls.end_lease(id);
            return self.finish(claim);
        }
        self.end_otherwise(id)
    }

    /// Has a success with sends committed, unless its message has gone on without it.
    fn accept_if_first(&mut self, id: LeaseId) -> Result<()> {
        use Outcome::*;
        let Some(lease) = self.calls.lease(id) else { return Ok(()) };
        let (place, is_dead) = match (lease.outcome, lease.claim.place) {
            (Dead { letter, .. } | DiedElsewhere(letter), place) => {
                (letter.map_or(place, |copy| Place::letter(place.queue, copy)), true)
            }
            (Undecided | Retry(_) | Lost, place) => (place, false),
            (LeftHanging | Completed | Superseded | Recalled, _) => return self.end_otherwise(id),
        };
        let mut next = self.accept(id, place, is_dead || place.is_letter)?;
        // Those of its key that have succeeded behind it share the commit, and are not done before.
        while let Some(id) = next.map(|index| LeaseId(id.0, index))
            && let Some(follower) = self.calls.lease(id).filter(|lease| lease.has_succeeded)
        {
            let place = follower.claim.place;
            next = self.accept(id, place, place.is_letter)?;
        }
        Ok(())
    }

    /// Puts one success in the next round, and returns the index of the lease's follower.
    fn accept(&mut self, id: LeaseId, place: Place, is_contested: bool) -> Result<Option<usize>> {
        let Some(lease) = self.calls.lease(id) else { return Ok(None) };
        if lease.outcome == Outcome::Undecided {
            let status = self.pending.backlog.status(place)?;
            // Later attempts may have failed while this one hung.
            let failed = status.tries().failed.max(lease.tries.failed);
            lease.tries = Tries { failed, interrupted: 0 };
            // The call has returned, so a crash before the commit is not held against the message.
            if matches!(status, Status::InFlight(_)) {
                self.pending.backlog.set_waiting(place, lease.tries)?;
            }
        }
        (lease.needs_commit, lease.has_effect) = (true, true);
        let (is_follower, next) = (lease.is_follower, lease.next);
        let sends = self.calls.begin_commit(id);
        self.commits.push(Accepted { lease: id, place, sends, is_follower, is_contested });
        Ok(next)
    }

    /// Ends a lease, unless its late success must first be carried out.
    #[cold]
    fn end_otherwise(&mut self, id: LeaseId) -> Result<()> {
        use Outcome::*;
        let Some(lease) = self.calls.lease(id) else { return Ok(()) };
        let place = lease.claim.place;
        match (lease.outcome, lease.has_succeeded) {
            (LeftHanging, true) => self.take_back(id, place)?,
            (Completed, _) if lease.next.is_some() => self.end_followers(id)?,
            (Dead { letter, .. } | DiedElsewhere(letter), true) => self.complete_late(id, letter),
            (Undecided | Retry(_) | Lost, true) if place.is_letter => self.complete_late(id, None),
            (Undecided | Retry(_) | Lost | Completed | Superseded | Recalled, true)
            | (_, false) => self.end_lease(id)?,
        }
        Ok(())
    }

    fn end_lease(&mut self, id: LeaseId) -> Result<()> {
        use Outcome::*;
        let Some(lease @ Leased { claim, .. }) = self.calls.end_lease(id) else { return Ok(()) };
        match lease.outcome {
            LeftHanging => _ = self.pending.retries.take_hanging(claim.place),
            DiedElsewhere(_) | Superseded | Recalled => {}
            Completed => self.end_as_dead(&lease, false, None)?,
            _ if lease.has_succeeded => self.finish(claim)?,
            Dead { holds, letter } => self.end_as_dead(&lease, holds, letter)?,
            Retry(due) if !self.pending.backlog.status(claim.place)?.is_finished() => {
                self.pending.retries.set(claim, due)
            }
            Undecided => self.pending.resume(claim),
            Retry(_) | Lost => self.pending.retire(self.successors.hand_over(claim))?,
        }
        Ok(())
    }

    /// Takes up the answers of the messages that waited in a call for this one's late completion.
    fn end_followers(&mut self, mut id: LeaseId) -> Result<()> {
        while let Some(next) = self.calls.lease(id).and_then(|lease| lease.next)
            && self.pass_key_on(id)?
        {
            id.1 = next;
        }
        self.end_if_complete(id)
    }

    #[inline]
    fn finish(&mut self, claim: Claim) -> Result<()> {
        self.pending.backlog.set_status(claim.place, Status::Done)?;
        self.calls.count_finished();
        self.pending.retire(self.successors.hand_over(claim))
    }

    fn end_as_dead(&mut self, lease: &Leased, holds: bool, letter: Option<Offset>) -> Result<()> {
        self.pending.follow_death(lease, holds, letter)?;
        self.calls.count_finished();
        self.pending.retire(self.successors.hand_over(lease.claim))
    }

    /// Has an effect finish the lease's message durably, and remove its letter.
    fn complete_late(&mut self, id: LeaseId, letter: Option<Offset>) {
        let Some(lease) = self.calls.lease(id) else { return };
        let (place, is_detached) = (lease.claim.place, lease.outcome.is_detached());
        lease.outcome = if is_detached { Outcome::Superseded } else { Outcome::Completed };
        lease.has_effect = true;
        self.effects.push_back(Effect::CompleteLate { lease: id, place, letter });
    }

    fn take_back(&mut self, id: LeaseId, place: Place) -> Result<()> {
        let has_message = |it: &&mut Leased| it.claim.place == place && !it.outcome.is_detached();
        let later = self.calls.leases_mut().find(has_message);
        let is_taken = match later {
            // The message's letter is being written, and `note_death` comes back to this lease.
            Some(Leased { outcome: Outcome::Dead { .. }, .. }) => return Ok(()),
            Some(Leased { has_succeeded: true, .. }) => false,
            Some(later) => {
                later.outcome = Outcome::Superseded;
                true
            }
            None => self.pending.withdraw(place),
        };
        self.pending.retries.take_hanging(place);
        if let Some(lease) = self.calls.lease(id) {
            lease.outcome = if is_taken { Outcome::Undecided } else { Outcome::Superseded };
        }
        self.end_if_complete(id)
    }

    /// Tells the calls that hang on the message at `place` where its letter is.
    fn note_death(&mut self, place: Place, letter: Option<Offset>) -> Result<()> {
        let replaced = place.is_letter.then_some(place.offset);
        if replaced.is_some() && letter.is_some() {
            for lease in self.calls.leases_mut() {
                if let Outcome::Dead { letter: known, .. } | Outcome::DiedElsewhere(known) =
                    &mut lease.outcome
                    && (lease.claim.place.queue, *known) == (place.queue, replaced)
                {
                    *known = letter;
                }
            }
        }
        let Some(id) = self.pending.retries.take_hanging(place) else { return Ok(()) };
        if let Some(lease) = self.calls.lease(id) {
            lease.outcome = Outcome::DiedElsewhere(letter.or(replaced));
        }
        if self.calls.is(id.0, CallState::Returned) { self.end_if_complete(id) } else { Ok(()) }
    }
}
