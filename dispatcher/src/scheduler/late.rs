//! Calls that succeed after their message has gone on without them.
//!
//! A message with no key does not wait for a call that has timed out. If that call succeeds after
//! all, it takes the message back from wherever it has got to, and finishes it. If the message has
//! died meanwhile, its letter is removed.

use std::time::Instant;

use ferrylog_storage::{Offset, Result};

use super::backlog::{Backlog, Place};
use super::calls::{Fate, Lease, LeaseId};
use super::{Effect, Scheduler};

/// The call that a message has left behind.
pub(super) struct Hanging {
    pub lease: LeaseId,
    /// When the message's latest timer is due, which is how that timer is found.
    pub due: Instant,
}

impl<B: Backlog> Scheduler<B> {
    /// Ends a [detached](Fate::is_detached) lease whose call has returned.
    pub(super) fn end_detached(&mut self, id: LeaseId) -> Result<()> {
        let Some(lease) = self.calls.lease(id) else { return Ok(()) };
        let place = lease.turn.place;
        match lease.fate {
            Fate::LeftHanging if lease.has_succeeded => return self.take_back(id, place),
            Fate::LeftHanging => drop(self.left_hanging.remove(&place)),
            Fate::Outlived { letter } if lease.has_succeeded => {
                (lease.fate, lease.is_being_filed) = (Fate::Superseded, true);
                self.effects.push_back(Effect::CompleteLate { lease: id, place, letter });
                return Ok(());
            }
            _ => {}
        }
        self.calls.end_lease(id);
        Ok(())
    }

    fn take_back(&mut self, id: LeaseId, place: Place) -> Result<()> {
        let has_message =
            |lease: &&mut Lease| lease.turn.place == place && !lease.fate.is_detached();
        let later = self.calls.leases_mut().find(has_message);
        let is_taken = match later {
            // Its letter is being written, and `note_death` comes back to this lease.
            Some(Lease { fate: Fate::Dead { .. }, .. }) => return Ok(()),
            Some(Lease { has_succeeded: true, .. }) => false,
            Some(later) => {
                later.fate = Fate::Superseded;
                true
            }
            None => self.withdraw(place),
        };
        self.left_hanging.remove(&place);
        if let Some(lease) = self.calls.lease(id) {
            lease.fate = if is_taken { Fate::Undecided } else { Fate::Superseded };
        }
        self.end_if_complete(id)
    }

    /// Calls off a message's next attempt. Returns false if it has none, and so is finished.
    fn withdraw(&mut self, place: Place) -> bool {
        if self.staging.turns().any(|turn| turn.place == place) {
            self.unstage();
        }
        let timer = self.left_hanging.get(&place).map(|hanging| (hanging.due, place));
        if timer.is_some_and(|timer| self.timers.remove(&timer).is_some()) {
            return true;
        }
        let position = self.ready.iter().position(|turn| turn.place == place);
        self.taken_from_ready += u64::from(position.is_some());
        position.and_then(|position| self.ready.remove(position)).is_some()
    }

    /// Tells the calls that hang on the message at `place` where its letter is.
    pub(super) fn note_death(&mut self, place: Place, letter: Option<Offset>) -> Result<()> {
        let replaced = place.is_letter.then_some(place.offset);
        if replaced.is_some() && letter.is_some() {
            for lease in self.calls.leases_mut() {
                if let Fate::Dead { letter: known, .. } | Fate::Outlived { letter: known } =
                    &mut lease.fate
                    && (lease.turn.place.queue, *known) == (place.queue, replaced)
                {
                    *known = letter;
                }
            }
        }
        let Some(Hanging { lease: id, .. }) = self.left_hanging.remove(&place) else {
            return Ok(());
        };
        if let Some(lease) = self.calls.lease(id) {
            lease.fate = Fate::Outlived { letter: letter.or(replaced) };
        }
        if self.calls.has_returned(id.0) { self.end_if_complete(id) } else { Ok(()) }
    }
}
