//! What follows when a call returns, up to the end of its leases.

use ferrylog_storage::{Offset, Result, Status};

use super::backlog::{Backlog, Place};
use super::calls::{CallState, Fate, Lease, LeaseId, Token};
use super::late::Hanging;
use super::{Effect, Scheduler, Turn, waiting};
use crate::types::{Failure, FailureKind, OnTimeout};

impl<B: Backlog> Scheduler<B> {
    /// Takes a handler's answer for each message of a call, by its index. Returns false if that
    /// counts for nothing, since the token is stale, answered or recalled.
    pub fn returned(
        &mut self,
        token: Token,
        mut outcome_of: impl FnMut(usize) -> Result<(), Failure>,
    ) -> Result<bool> {
        let is_void = self.policy.is_pulled && self.is_answer_void(token)?;
        let unanswered =
            self.calls.call(token).filter(|(call, _)| call.state != CallState::Returned);
        let Some((call, leases)) = unanswered else { return Ok(false) };
        let (was_running, is_probe, started) =
            (call.state == CallState::Running, call.is_probe, call.started);
        call.state = CallState::Returned;
        if was_running {
            self.pace.count_end(call);
        }
        let (mut any_succeeded, mut is_unavailable) = (false, false);
        for id in (0..leases).map(|index| LeaseId(token, index)) {
            let Some(lease) = self.calls.lease(id) else { continue };
            let outcome = outcome_of(id.1);
            lease.has_succeeded = outcome.is_ok();
            any_succeeded |= outcome.is_ok();
            // A follower that is still one waits for the pardon of a message before it.
            if lease.is_follower || (lease.next.is_some() && self.pass_to_follower(id)?) {
                continue;
            }
            // A cancelled call's failure has been dealt with already.
            if let Err(failure) = outcome
                && was_running
            {
                is_unavailable |= failure.kind() == FailureKind::Unavailable;
                self.fail(id, failure)?;
            }
            self.end_if_complete(id)?;
        }
        // Its timeout was taken for an outage, and the destination was only slow.
        let was_only_late =
            !was_running && any_succeeded && self.policy.on_timeout == OnTimeout::Unavailable;
        if (was_running && is_probe && !is_unavailable) || was_only_late {
            self.end_outage();
        }
        if any_succeeded {
            self.note_success(started);
        }
        Ok(!is_void)
    }

    /// For a message with more of its key behind it in the call. If it is simply done, the next one
    /// has the key, and this returns true. If it has failed, they all come again, whatever their
    /// answers.
    fn pass_to_follower(&mut self, id: LeaseId) -> Result<bool> {
        let Some(lease) = self.calls.lease(id) else { return Ok(false) };
        let (place, mut next) = (lease.turn.place, lease.next);
        if lease.has_succeeded {
            match lease.fate {
                Fate::Dead { .. } => return Ok(false),
                Fate::Pardoned => {}
                _ => self.backlog.set_status(place, Status::Done)?,
            }
            self.finished += 1;
            if let Some(follower) = next.and_then(|index| self.calls.lease(LeaseId(id.0, index))) {
                follower.is_follower = false;
            }
            return Ok(self.calls.end_lease(id).is_some());
        }
        lease.next = None;
        let followers: Vec<Lease> = std::iter::from_fn(|| {
            self.calls.end_lease(LeaseId(id.0, next?)).inspect(|follower| next = follower.next)
        })
        .collect();
        for follower in followers.iter().rev() {
            let Turn { place, key, .. } = follower.turn;
            self.backlog.set_status(place, waiting(place, follower.unspent()))?;
            key.into_iter().for_each(|key| self.keys.give_back(key, place));
        }
        Ok(false)
    }

    /// Says that a lease's effect is done, and where the dead letter is if it wrote one.
    pub fn failure_recorded(&mut self, id: LeaseId, letter: Option<Offset>) -> Result<()> {
        let has_returned = self.calls.has_returned(id.0);
        let Some(lease) = self.calls.lease(id).filter(|lease| lease.is_being_filed) else {
            return Ok(());
        };
        let turn @ Turn { place, key, .. } = lease.turn;
        lease.is_being_filed = false;
        match lease.fate {
            // With no key to hold, the retry need not wait for a call that hangs. It does wait for
            // a second, or one message could come to take every slot.
            Fate::Retry { due }
                if key.is_none() && !has_returned && !self.left_hanging.contains_key(&place) =>
            {
                lease.fate = Fate::LeftHanging;
                self.left_hanging.insert(place, Hanging { lease: id, due });
                self.set_timer(turn, due);
            }
            Fate::Dead { holds, .. } if letter.is_none() => {
                self.backlog
                    .set_status(place, Status::Condemned { tries: lease.spent(), holds })?;
                self.note_death(place, None)?;
            }
            Fate::Dead { holds, .. } => {
                lease.fate = Fate::Dead { holds, letter };
                self.policy.redrive.into_iter().for_each(|schedule| self.sweep_in(schedule.after));
                self.note_death(place, letter)?;
            }
            _ => {}
        }
        if has_returned { self.end_if_complete(id) } else { Ok(()) }
    }

    /// Ends a lease whose call has returned, once its effects are done.
    #[inline]
    pub(super) fn end_if_complete(&mut self, id: LeaseId) -> Result<()> {
        let Some(lease) = self.calls.lease(id).filter(|lease| !lease.is_being_filed) else {
            return Ok(());
        };
        let Lease { turn, has_succeeded, fate, .. } = *lease;
        if has_succeeded && fate == Fate::Undecided && !turn.place.is_letter {
            self.calls.end_lease(id);
            return self.finish(turn);
        }
        self.end_otherwise(id)
    }

    #[inline]
    fn finish(&mut self, turn: Turn) -> Result<()> {
        self.backlog.set_status(turn.place, Status::Done)?;
        self.finished += 1;
        self.retire(turn)
    }

    #[cold]
    fn end_otherwise(&mut self, id: LeaseId) -> Result<()> {
        let Some(lease) = self.calls.lease(id) else { return Ok(()) };
        let Lease { turn, origin, has_succeeded, fate, .. } = *lease;
        let Turn { place, key, .. } = turn;
        if fate.is_detached() {
            return self.end_detached(id);
        }
        if fate == Fate::Pardoned && lease.next.is_some() {
            return self.end_run(id);
        }
        let letter = if let Fate::Dead { letter, .. } = fate { Some(letter) } else { None };
        if has_succeeded && fate != Fate::Pardoned && (letter.is_some() || place.is_letter) {
            (lease.fate, lease.is_being_filed) = (Fate::Pardoned, true);
            self.effects.push_back(Effect::CompleteLate {
                lease: id,
                place,
                letter: letter.flatten(),
            });
            return Ok(());
        }
        self.calls.end_lease(id);
        match fate {
            Fate::Pardoned => self.end_as_dead(turn, origin, false, None),
            _ if has_succeeded => self.finish(turn),
            Fate::Dead { holds, letter } => self.end_as_dead(turn, origin, holds, letter),
            Fate::Retry { due } if !self.backlog.status(place)?.is_finished() => {
                self.set_timer(turn, due);
                Ok(())
            }
            // Its call was cancelled at no cost to it.
            Fate::Undecided => {
                self.unstage();
                self.begin_next_call_with(Turn::new(place, key));
                Ok(())
            }
            _ => self.retire(turn),
        }
    }

    /// Takes up the answers of the messages that waited in a call for this one's pardon.
    fn end_run(&mut self, mut id: LeaseId) -> Result<()> {
        while let Some(next) = self.calls.lease(id).and_then(|lease| lease.next)
            && self.pass_to_follower(id)?
        {
            id.1 = next;
        }
        self.end_if_complete(id)
    }

    /// Anyone may have purged or redriven the letter since it was written.
    fn end_as_dead(
        &mut self,
        turn: Turn,
        origin: Offset,
        holds: bool,
        letter: Option<Offset>,
    ) -> Result<()> {
        let (queue, place) = (
            turn.place.queue,
            letter.map_or(turn.place, |copy| Place::letter(turn.place.queue, copy)),
        );
        let status = self.backlog.status(place)?;
        let is_gone = letter.is_some() && status.is_finished();
        match turn.key {
            Some(key) if holds && !is_gone => self.keys.hold(key, queue, origin),
            Some(key) => drop(self.keys.end_hold(key, origin)),
            None => {}
        }
        // With no letter at first, it may have got one since, or be gone.
        if holds && letter.is_none() && status.is_finished() {
            self.review_holds(queue)?;
        }
        // It was passed over if it was redriven while this lease had it.
        if place == turn.place && place.is_letter && status.is_redriven() {
            self.note_redriven(queue, place.offset..place.offset + 1);
        }
        self.finished += 1;
        self.retire(turn)
    }
}
