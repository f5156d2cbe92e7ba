//! Dead letters: the keys that they hold, and their way back to a handler.
//!
//! Letters lie in the order of their deaths, and go back in that of their sends. So all that have
//! been redriven are read before another call is gathered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use ferrylog_storage::{Offset, QueueId, Result};

use super::backlog::{Backlog, Envelope, Place};
use super::key_hash::Key;
use super::{Effect, Scheduler, Turn};

/// A sweep reads every letter, so there are at most this many in one wait of the schedule.
const MAX_SWEEPS: u32 = 8;

#[derive(Default)]
pub(super) struct Letters {
    /// Where there may be redriven letters that have not been read.
    unread: BTreeMap<QueueId, Range<Offset>>,
    /// Those that have been read, and are not finished.
    pub taken: BTreeSet<Place>,
    /// Those that found their keys free. They take turns with other messages, and hold up none.
    pub ready: VecDeque<Turn>,
    /// When the schedule may have letters to redrive.
    pub next_sweep: Option<Instant>,
    pub is_sweeping: bool,
}

impl<B: Backlog> Scheduler<B> {
    pub(super) fn open_letters(&mut self, queue: QueueId) -> Result<()> {
        self.backlog.each_holder(queue, |holder| {
            if let Some(key) = self.keys.of(queue, holder.key()) {
                self.keys.hold(key, queue, holder.offset());
            }
        })?;
        let open = self.backlog.open_letters(queue);
        if !open.is_empty() {
            self.note_redriven(queue, open);
            self.sweep_in(Duration::ZERO);
        }
        Ok(())
    }

    pub(super) fn note_redriven(&mut self, queue: QueueId, letters: Range<Offset>) {
        self.unstage();
        let unread = self.letters.unread.entry(queue).or_insert(letters.clone());
        *unread = unread.start.min(letters.start)..unread.end.max(letters.end);
    }

    /// They have a limit of their own, as only they can free the keys that fill the other.
    #[inline]
    pub(super) fn has_letters_to_read(&self) -> bool {
        // With nothing under way, all that were read are held, and may be by one that is unread.
        let under_way = || {
            let ready = self.ready.len() + self.letters.ready.len();
            ready + self.timers.len() + self.staging.len() + self.calls.len()
        };
        let Letters { unread, taken, .. } = &self.letters;
        !unread.is_empty() && (taken.len() < self.policy.max_tracked || under_way() == 0)
    }

    pub(super) fn read_letter(&mut self) -> Result<()> {
        let Some(mut unread) = self.letters.unread.first_entry() else { return Ok(()) };
        let place = Place::letter(*unread.key(), unread.get().start);
        unread.get_mut().start = place.offset + 1;
        if unread.get().is_empty() {
            unread.remove();
        }
        if !self.backlog.status(place)?.is_redriven() || self.letters.taken.contains(&place) {
            return Ok(());
        }
        let Some((message, _)) = self.fetch_unsettled(place)? else { return Ok(()) };
        self.letters.taken.insert(place);
        let key = self.keys.of(place.queue, message.key());
        let ready = match key {
            None => Some(place),
            Some(key) if self.keys.add_letter(key, message.offset(), place) => {
                self.keys.release(key, &mut self.backlog)?
            }
            Some(_) => None,
        };
        self.letters.ready.extend(ready.map(|place| Turn::new(place, key)));
        Ok(())
    }

    pub(super) fn end_holds_of(&mut self, queue: QueueId, mut purged: Vec<Offset>) -> Result<()> {
        if purged.is_empty() {
            return Ok(());
        }
        purged.sort_unstable();
        let holds =
            self.keys.holders(queue).filter(|(_, origin)| purged.binary_search(origin).is_ok());
        self.end_holds(queue, holds.collect())
    }

    /// Ends the holds of the dead messages that are gone. It reads every letter of the queue.
    pub(super) fn review_holds(&mut self, queue: QueueId) -> Result<()> {
        let mut unfounded: BTreeSet<(Key, Offset)> = self.keys.holders(queue).collect();
        if !unfounded.is_empty() {
            self.backlog.each_holder(queue, |holder| {
                if let Some(key) = self.keys.of(queue, holder.key()) {
                    unfounded.remove(&(key, holder.offset()));
                }
            })?;
        }
        self.end_holds(queue, unfounded)
    }

    fn end_holds(&mut self, queue: QueueId, holds: BTreeSet<(Key, Offset)>) -> Result<()> {
        for (key, origin) in holds {
            if self.keys.end_hold(key, origin) {
                self.release(key, queue)?;
            }
        }
        Ok(())
    }

    /// Has the letters looked at no later than this, if there is a schedule.
    pub(super) fn sweep_in(&mut self, wait: Duration) {
        if self.policy.redrive.is_some() {
            let at = self.clock.monotonic() + wait;
            self.letters.next_sweep =
                Some(self.letters.next_sweep.map_or(at, |other| other.min(at)));
        }
    }

    pub(super) fn sweep_if_due(&mut self, now: Instant) {
        if self.letters.next_sweep.take_if(|at| *at <= now).is_some()
            && let Some(schedule) = self.policy.redrive.filter(|_| !self.pace.is_stopped)
        {
            if self.letters.is_sweeping {
                self.sweep_in(schedule.after / MAX_SWEEPS);
            } else {
                self.letters.is_sweeping = true;
                self.effects.push_back(Effect::Redrive(schedule));
            }
        }
    }

    /// Says that a [`Effect::Redrive`] is done, and how long the next letter has yet to wait.
    pub fn redriven(&mut self, wait: Option<Duration>) {
        self.letters.is_sweeping = false;
        if let Some((wait, schedule)) = wait.zip(self.policy.redrive) {
            self.sweep_in(wait.max(schedule.after / MAX_SWEEPS));
        }
    }
}
